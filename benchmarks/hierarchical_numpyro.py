"""NumPyro's default run on one model of the hierarchical suite, as a process of its own: MODEL TABLE."""

import json
import sys

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, sample
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS


def eight_schools(table):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * sample("standard", dist.Normal().expand([len(table)])))
    sample("y", dist.Normal(theta, table["sigma"]), obs=table["y"])


def radon_varying_intercept(table):
    mu, beta = sample("mu_alpha", dist.Normal(0, 10)), sample("beta", dist.Normal(0, 10))
    spread, noise = sample("sigma_alpha", dist.HalfNormal(1)), sample("sigma_y", dist.HalfNormal(1))
    county = table["county"].astype(int)
    alpha = sample("alpha", dist.Normal(mu, spread).expand([county.max() + 1]))
    sample("y", dist.Normal(alpha[county] + beta * table["floor"], noise), obs=table["log_radon"])


def logistic(table):
    x = np.column_stack([table[f"x{column}"] for column in range(10)])
    sample("y", dist.Bernoulli(logits=x @ sample("w", dist.Normal(0, 2.5).expand([10]))), obs=table["y"])


def main(case, path):
    model = {own.__name__: own for own in (eight_schools, radon_varying_intercept, logistic)}[case]
    table = np.genfromtxt(path, delimiter=",", names=True)
    mcmc = MCMC(NUTS(lambda: model(table)), num_warmup=1000, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0))
    summaries = {}
    for name, draws in mcmc.get_samples().items():
        cells = np.asarray(draws, float).reshape(1000, -1)
        error = cells.std(axis=0) / np.sqrt(effective_sample_size(cells[None]))
        summaries[name] = {"mean": cells.mean(axis=0).tolist(), "error": error.tolist()}
    print(json.dumps(summaries))


if __name__ == "__main__":
    main(*sys.argv[1:])
