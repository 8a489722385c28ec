"""The search for the most probable values, against a minimum cut, scipy's optimiser and elimination."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import plates
from plates.errors import QueryError
from tests.methods import planted
from tests.methods.coverage import SCALES


def test_annealing_nearly_finds_the_minimum_cut():
    y = planted.noisy_disc(40)
    found = plates.parse(planted.SEGMENTATION).observe(y=y).map(method="gibbs", seed=0)
    score = planted.segmentation_score(found["x"], y)
    assert (
        found.method != "exact" and "approximate" in found.notes[0] and "not divided by Z" in found.notes[1]
    )
    assert found.log_prob == pytest.approx(score)
    assert 0 <= planted.segmentation_score(planted.minimum_cut(y), y) - score + 1e-3 < 1


def test_hard_constraints_are_kept():
    lines = [f"var c{i} : {{red, green, blue}}; factor w{i} = [1, {1 + i % 4}, 2.5][c{i}]" for i in range(20)]
    lines += [f"factor e{i}_{j} = c{i} != c{(i + j) % 20}" for i in range(20) for j in (1, 5)]
    model = plates.parse("\n".join(lines))
    assert model.map(method="gibbs", seed=0).log_prob == pytest.approx(model.map().log_prob)


def test_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 3)) * [1, 10, 0.1] + [0, 20, 0]
    y = rng.logistic(size=80) < x[:, 0]
    text = """w : real[3] ~ Normal(0, 2)
    plate n in N { input x[n] : real[3]; observed y[n] ~ Bernoulli(sigmoid(w @ x[n])) }"""
    found = plates.parse(text).observe(x=x, y=y * 1).map(seed=0)
    best = optimize.minimize(
        lambda w: -stats.norm.logpdf(w, 0, 2).sum() - special.log_expit((2 * y - 1) * (x @ w)).sum(),
        np.zeros(3),
    )
    assert found["w"] == pytest.approx(best.x, abs=1e-3) and found.log_prob == pytest.approx(-best.fun)
    assert "approximate" in found.notes[0]


def test_a_mixture():
    groups, x = planted.clusters(60)
    found = plates.parse(planted.MIXTURE).set(K=3).observe(x=x).map(seed=0)
    order = np.argsort(found["mu"])
    assert np.array_equal(order[groups], found["z"])
    assert found["pi"][order] == pytest.approx(np.bincount(groups) / 60, abs=1e-4)


def test_a_scale_with_the_rest_summed_out():
    y = np.array([60, 9, -40, 6, 0, -25, 17, 31])
    found = plates.parse(SCALES).observe(y=y).map("tau", seed=0)

    def loss(tau):
        covariance = 25 + (tau**2 + 100) * np.eye(8)
        return -stats.halfcauchy.logpdf(tau, 0, 5) - stats.multivariate_normal.logpdf(y, cov=covariance)

    best = optimize.minimize_scalar(loss, bounds=(1, 100))
    assert found["tau"] == pytest.approx(best.x, rel=1e-4) and found.log_prob == pytest.approx(-best.fun)


def test_the_peak_of_a_marginal_that_has_no_formula():
    model = plates.parse(SCALES)
    found, posterior = model.map("mu", seed=0), model.query("P(mu)")
    assert found["mu"] == pytest.approx(posterior.mean, abs=0.25 * posterior.sd)
    assert found.log_prob == pytest.approx(
        model.log_evidence() + stats.norm.logpdf(0, 0, posterior.sd), abs=0.15
    )


def test_a_long_funnel_has_no_peak_though_the_climb_down_it_is_slow():
    model = plates.parse("""
        m ~ Normal(0, 3); r ~ Uniform(-1, 1); s ~ HalfNormal(1)
        plate t in T {
          h[t] ~ Normal(0, 1) if t == 0 else Normal(r * h[t-1], s)
          observed y[t] ~ Poisson(exp(m + h[t]))
        }""")
    y = np.random.default_rng(0).poisson(np.exp(1.5 + np.sin(np.arange(400) / 9) / 2))
    with pytest.raises(QueryError, match="s has no most probable value"):
        model.observe(y=y).map(seed=0)


def test_a_density_with_no_bound_has_no_peak():
    with pytest.raises(QueryError, match="tau has no most probable value"):
        plates.parse(SCALES).map(seed=0)
