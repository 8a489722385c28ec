"""Shortcuts that only long plates take: equal rows count once, and rows that are not asked about are not drawn."""

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.record.distinct_rows import over_distinct_rows
from plates.record.node import variable
from plates.record.replay import Replay

ROWS = 3000
_rng = np.random.default_rng(0)
X, GROUP, REAL = _rng.integers(2, size=(ROWS, 3)) * 1.0, _rng.integers(3, size=ROWS), _rng.normal(size=ROWS)
SHORTENED = {
    "product": lambda w: np.exp(X @ w).sum(),
    "picked": lambda w: np.sin(w[GROUP] * X[:, 0]).sum(),
    "transposed": lambda w: np.log(np.exp(X * w).transpose()[::-1].sum(axis=0)).sum(),
    "picked in the row": lambda w: np.sin(X * w)[np.arange(ROWS), GROUP].sum(),
    "by column": lambda w: np.cos(np.sin(X * w).sum(axis=0)).sum(),
}
KEPT = {
    "all distinct": lambda w: np.sin(w[0] * REAL).sum(),
    "reads another row": lambda w: (np.sin(w[0] * X[:, 0])[::-1] * X[:, 1]).sum(),
}


@pytest.mark.parametrize("name", [*SHORTENED, *KEPT])
def test_a_sum_over_distinct_rows_is_the_whole_sum(name):
    function, w, point = (SHORTENED | KEPT)[name], variable((3,)), np.array([0.3, -0.7, 1.1])
    replay = Replay([w], [over_distinct_rows(function(w))])
    assert replay(point[None])[0][0] == pytest.approx(function(point), rel=1e-10)
    assert (replay.cells < ROWS) == (name in SHORTENED)


INFLATED = """
pi ~ Beta(1, 1)
rate ~ Gamma(1, 1)
plate n in N {
  input hours[n] : positive
  fished[n] ~ Bernoulli(pi)
  observed catch[n] ~ Poisson(rate * hours[n] if fished[n] else 0)
}
"""


@pytest.fixture(scope="module")
def inflated():
    """The model, and by a grid of its own the chance of having fished for some hours and caught nothing."""
    hours = GROUP + 1.0
    catch = np.random.default_rng(1).poisson(0.7 * hours) * (REAL < 0.5)
    pi, rate = np.meshgrid(np.linspace(0.55, 0.85, 120), np.linspace(0.55, 0.85, 120))
    logs = -rate
    for (h, c), count in zip(*np.unique(np.c_[hours, catch], axis=0, return_counts=True), strict=True):
        logs = logs + count * np.log(pi * stats.poisson.pmf(c, rate * h) + (1 - pi) * (c == 0))

    def chance(hours, new=False):
        fished = pi * np.exp(-rate * hours)
        weights = special.softmax(logs + new * np.log(fished + 1 - pi))
        return (weights * fished / (fished + 1 - pi)).sum()

    return plates.parse(INFLATED).observe(hours=hours, catch=catch), hours, np.flatnonzero(catch == 0), chance


@pytest.mark.parametrize("method", ["quadrature", "importance", "nuts"])
def test_a_few_rows_of_many(inflated, method):
    model, hours, empty, chance = inflated
    first, last = empty[0], empty[-1]
    one = model.query(f"P(fished[{last}])", method=method, seed=0)
    assert one.probs[1] == pytest.approx(chance(hours[last]), abs=4 * one.error[1] + 1e-7)
    both = model.query(f"E(fished[{last}] - 2 * fished[{first}])", method=method, seed=0)
    assert both == pytest.approx(chance(hours[last]) - 2 * chance(hours[first]), abs=4 * both.error + 1e-7)


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_a_blank_row_with_a_rare_state_keeps_what_the_other_rows_say(method):
    model = plates.parse("""
        mu ~ Logistic(0, 5)
        plate n in N { odd[n] ~ Bernoulli(0.01); observed y[n] ~ Normal(mu + 10 * odd[n], 1) }
    """)
    y = np.random.default_rng(0).normal(7, 1, 600)
    found = model.observe(y=np.append(y, np.nan)).query("P(y[600])", method=method, seed=0)
    assert (found.mean, found.sd) == pytest.approx((y.mean() + 0.1, 2**0.5), abs=0.12)


def test_new_rows_are_classified_together(inflated):
    model, _, _, chance = inflated
    found = model.predict("fished", {"hours": [1, 4, 2] * 400, "catch": [0, 0, 3] * 400}, seed=0)
    expected = np.tile([chance(1, new=True), chance(4, new=True), 1], 400)
    assert (abs(found.probs[:, 1] - expected) < 5 * found.error[:, 1] + 1e-9).all()


def test_a_missing_row_needs_no_draws_of_the_others(monkeypatch):
    text = "b ~ Normal(0, 1)\nplate n in N { input x[n] : real; observed y[n] ~ Poisson(exp(b * x[n])) }"
    y = np.random.default_rng(2).poisson(np.exp(0.5 * X[:, 0])).astype(float)
    y[-1] = np.nan
    model = plates.parse(text).observe(x=np.r_[X[:-1, 0], 2], y=y)
    monkeypatch.setattr(plates.limits, "array_cells", 10**6)
    found = model.query(f"E(y[{ROWS - 1}])", method="nuts", seed=0)
    assert found == pytest.approx(model.query("E(exp(2 * b))"), abs=4 * found.error)


def test_new_rows_each_get_a_copy_of_dependent_unknowns():
    text = """
    m ~ Normal(0, 5)
    plate j in J { u[j] ~ Normal(0, 1) }
    plate n in N { input g[n] : index[J]; z[n] ~ Normal(m + u[g[n]], 1); observed y[n] ~ Normal(z[n], 1) }
    """
    old, new = slice(50), slice(50, 60)
    found = (
        plates.parse(text).observe(g=GROUP[old], y=REAL[old]).predict("z", {"g": GROUP[new], "y": REAL[new]})
    )
    for row, mean in enumerate(found.mean, 50):
        rows = [*range(50), row]
        covariance = 25 + (GROUP[rows, None] == GROUP[rows]) + np.eye(51)
        assert mean == pytest.approx(covariance[-1] @ np.linalg.solve(covariance + np.eye(51), REAL[rows]))
