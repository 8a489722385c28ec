"""Long sums of whole numbers, against numpy's convolutions and against the chain of running totals."""

from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import plates
from plates.exact.factors import reductions
from plates.exact.steps.convolution import ConvolutionStep

MIXED = """
mood ~ Categorical([0.2, 0.5, 0.3]); plate i in N { input p[i] : real[3, 3]; input w[i] : int
  d[i] ~ Categorical(p[i][mood]); observed y[i] ~ Normal(d[i], 2) }
let total = sum(w * d) + 7
observed told ~ Normal(total, 5)
"""


def test_a_thousand_coins_given_a_very_unlikely_total():
    p = np.random.default_rng(0).random(1000)
    model = plates.parse("plate i in N { input p[i]; d[i] ~ Bernoulli(p[i]) }; let total = sum(d)").observe(
        p=p
    )
    rest = reduce(np.convolve, np.column_stack([1 - p, p])[1:])
    whole = np.convolve(rest, [1 - p[0], p[0]])
    assert_allclose(model.query("P(total)").probs, whole, rtol=1e-9, atol=1e-300)
    found = model.query("P(d | total = 800)")
    assert found.method == "exact" and found.mean[0] == pytest.approx(p[0] * rest[799] / whole[800])
    assert found.mean.sum() == pytest.approx(800)
    draws = model.sample(400, given={"total": 800}, seed=0)["d"]
    assert (draws.sum(axis=1) == 800).all() and abs(draws.mean(axis=0) - found.mean).max() < 0.1


def test_a_term_may_come_twice():
    model = plates.parse("plate i in 100 { d[i] ~ Bernoulli(0.3) }; let rest = sum(d) + (0 - d[0])")
    found = model.query("P(rest)")
    assert (found.mean, found.sd**2) == pytest.approx((99 * 0.3, 99 * 0.21))


def test_a_shared_continuous_chance_is_integrated_over():
    model = plates.parse(
        "x ~ Normal(0, 1); plate i in 200 { d[i] ~ Bernoulli(sigmoid(x)) }; let total = sum(d)"
    )
    grid = np.linspace(-3, 3, 4001)
    weights = stats.norm.pdf(grid) * stats.binom.pmf(150, 200, 1 / (1 + np.exp(-grid)))
    found = model.query("P(x | total = 150)", method="quadrature")
    assert found.mean == pytest.approx(weights @ grid / weights.sum(), abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_the_chain(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(3), (14, 3))
    p[3, 0], weights = [0, 1, 0], rng.integers(-2, 4, 14) * (1 + seed)
    data = {"p": p, "w": weights, "y": rng.normal(1, 2, 14), "told": 10.0}
    found, steps = [], []
    forward = ConvolutionStep.forward
    monkeypatch.setattr(ConvolutionStep, "forward", lambda *given: steps.append(1) or forward(*given))
    for cheap in np.inf, 0:
        monkeypatch.setattr(reductions, "_CHEAP_CHAIN", cheap)
        model = plates.parse(MIXED).observe(**data)
        answers = [model.query(f"P({name} | d[5] = 2)").probs for name in ("d", "mood", "total")]
        found.append([*answers, model.log_evidence(), model.map("d", "mood")["d"]])
        assert len(steps) == (0 if cheap else 4)
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14)
    draws = model.sample(4000, seed=0)
    assert_allclose(draws["total"], draws["d"] @ weights + 7)
    assert_allclose(draws["d"].mean(axis=0), model.query("P(d)").mean, atol=0.05)
    assert draws["mood"].mean() == pytest.approx(model.query("P(mood)").mean, abs=0.05)
