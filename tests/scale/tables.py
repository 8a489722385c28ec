"""Models, and simulated Parquet tables for them."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MIXTURE = """
const K = 3
param pi : simplex[K]
plate k in K { param mu[k] : real[D]; param Sigma[k] : cov[D] }
plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ MvNormal(mu[z[n]], Sigma[z[n]]) }
data x = columns[a, b]
"""
GROUPS = """
mu ~ Normal(0, 10)
b ~ Normal(0, 10)
plate j in J { effect[j] ~ Normal(mu, 2) }
plate n in N {
  input county[n] : index[J]
  input u[n] : real
  observed y[n] ~ Normal(effect[county[n]] + b * u[n], 1)
}
"""


def clusters(count, seed=0):
    """Sorted by cluster, so that no one part shows them all."""
    rng = np.random.default_rng(seed)
    z = np.sort(rng.choice(3, count, p=[0.5, 0.3, 0.2]))
    return {"a": rng.normal(4.0 * z, 1), "b": rng.normal(-3.0 * (z == 1), 1)}


def counties(count, seed=0):
    """The last county is only in the last row, and the order of appearance is not that of the alphabet."""
    rng = np.random.default_rng(seed)
    county, u = np.append(rng.integers(3, size=count - 1), 3), rng.normal(size=count)
    names = np.array(["Scott", "Anoka", "Pine", "Cook"])[county].tolist()
    return {"county": names, "u": u, "y": county + 0.5 * u + rng.normal(size=count)}


def write_parts(folder, columns, parts=3):
    table = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
    folder.mkdir()
    for number, (start, stop) in enumerate(
        itertools.pairwise(np.linspace(0, len(table), parts + 1, dtype=int))
    ):
        pq.write_table(table.slice(start, stop - start), folder / f"part-{number}.parquet")
    return folder


def assert_same_fit(found, expected, tolerance):
    assert found.observations == expected.observations
    np.testing.assert_allclose(found.log_likelihood, expected.log_likelihood, rtol=1e-9)
    for name, value in expected.params.items():
        np.testing.assert_allclose(found.params[name], value, atol=tolerance, rtol=0)
