"""Dividing, compressing and sampling rows must change nothing but the time."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plates
from plates.data.streaming.independence import row_plate
from plates.fitting import source
from plates.fitting.chunk import EStep
from plates.fitting.em.terms import rows
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from tests.fitting import models, zoo

RAGGED = """
param pi : simplex[2]; param rate : positive[2]
plate d in D {
  z[d] ~ Categorical(pi)
  plate n in N[d] { observed x[d, n] ~ Poisson(rate[z[d]]) }
}
"""


def model_named(name):
    if name == "ragged":
        counts = [
            np.random.default_rng(d).poisson(2 + 6 * z, 1 + d % 3).tolist() for d, z in enumerate(zoo.z)
        ]
        return plates.parse(RAGGED).observe(x=counts)
    return zoo.model(name)


@pytest.mark.parametrize(
    "name",
    [
        "tied",
        "diagonal",
        "raters",
        "ragged",
        "tables",
        "fixed effects",
        "ppca with blanks",
        "factor analysis",
        "field",
        "crf",
        "poissons",
    ],
)
@np.errstate(all="ignore")
def test_statistics_of_parts_add_up(monkeypatch, name):
    bound = model_named(name).bound
    search = Search(bound.cases or bound, Settings(restarts=1, max_iter=2))
    search.run()
    theta, whole = (
        search.best.point.theta,
        source.Likelihood.in_memory(search.problem, search.space, whole=True),
    )
    monkeypatch.setattr(source, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(source, "_FEWEST_ROWS", 2 if name == "crf" else 25)
    monkeypatch.setattr(rows, "_ROWS_FOR_A_CHUNK", 1)
    parts = source.Likelihood.in_memory(search.problem, search.space)
    assert len(parts.chunks) > 1 or parts.chunks[0][1] > 1
    with parts.threaded():
        totals = [pickle.loads(pickle.dumps(each.expect(EStep(theta)))) for each in (whole, parts)]
    objectives = [replace(search.objective, source=each) for each in (whole, parts)]
    assert [total.log for total in totals] == [each.at(theta).log_likelihood for each in objectives]
    points = [each.at(theta) for each in objectives]
    assert points[0].value == pytest.approx(points[1].value, abs=1e-9)
    assert_allclose(*(point.objective.maximised(point) for point in points), atol=1e-9)
    assert_allclose(*(point.objective.slope(point) for point in points), atol=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        models.POISSON_HMM,
        zoo.MIXED,
        zoo.rows("param b", "observed x[n] ~ Normal(b * n, 1)"),
        zoo.rows("param b", "observed x[n] ~ Normal(b / N, 1)"),
        zoo.rows("", "param b[n]", "observed x[n] ~ Normal(b[n], 1)"),
        zoo.rows("param b", "input u[n] : real", "observed x[n] ~ Normal(b * (u[n] - mean(u)), 1)"),
    ],
)
def test_rows_that_depend_on_each_other_or_on_their_place_stay_together(text):
    assert row_plate(plates.parse(text).program) is None


def test_starts_found_on_a_sample_are_finished_on_all_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 2)) + 6 * rng.integers(3, size=(60_000, 1))
    fit = plates.parse(models.MIXTURE).set(K=3).observe(x=x).fit(restarts=2)
    assert fit.converged and fit.log_likelihood == pytest.approx(fit.model.log_evidence())
    assert_allclose(fit.params["mu"], [[0, 0], [6, 6], [12, 12]], atol=0.03)
