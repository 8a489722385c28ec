"""Fits of what neither elimination nor Laplace's method can sum out as it is written."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

import plates
from plates.errors import FitError

SURVEYS = """
param size; param p
plate i in I { n[i] ~ Poisson(size); plate r in R { observed y[i, r] ~ Binomial(n[i], p) } }
"""
WALK = """
param step; param noise
plate t in T {
  x[t] ~ Normal(0, 3) if t == 0 else StudentT(3, x[t-1], step)
  observed y[t] ~ Normal(x[t], noise)
}
"""


def test_an_n_mixture_reaches_the_maximum_of_its_whole_sum():
    rng = np.random.default_rng(0)
    y, n = rng.binomial(rng.poisson(20, (60, 1)), 0.2, (60, 8)), np.arange(400)

    def loss(at):
        logs = stats.poisson.logpmf(n, at[0]) + stats.binom.logpmf(y[..., None], n, at[1]).sum(axis=1)
        return -logsumexp(logs, axis=1).sum()

    best = optimize.minimize(loss, [20, 0.2], method="Nelder-Mead")
    fit = plates.parse(SURVEYS).observe(y=y).fit()
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert list(fit.params.values()) == pytest.approx(best.x, rel=2e-3)


def test_counts_beyond_every_ceiling_are_refused():
    text = "param s\nplate i in I { n[i] ~ Poisson(5000); observed y[i] ~ Normal(n[i], s) }"
    with pytest.raises(FitError, match="sums n up to 320 at most"):
        plates.parse(text).observe(y=[5010.0, 4950.0, 5100.0]).fit()


def test_a_heavy_tailed_walk_is_fitted_near_the_maximum_of_its_likelihood_on_a_grid():
    rng = np.random.default_rng(7)
    y = (0.2 * rng.standard_t(3, 300)).cumsum() + rng.normal(0, 0.5, 300)
    grid, spacing = np.linspace(y.min() - 3, y.max() + 3, 500, retstep=True)

    def loss(at):
        moves, belief, log = (
            stats.t.pdf(grid[:, None], 3, grid, at[0]) * spacing,
            stats.norm.pdf(grid, 0, 3),
            0,
        )
        for seen in stats.norm.pdf(y[:, None], grid, at[1]):
            log += np.log(total := belief @ seen)
            belief = moves @ (belief * seen / total)
        return -log

    best = optimize.minimize(loss, [0.2, 0.5], method="Nelder-Mead", options={"xatol": 2e-3, "fatol": 0.01}).x
    fit = plates.parse(WALK).observe(y=y).fit()
    assert (abs(np.subtract(list(fit.params.values()), best)) < 0.4 * np.array(list(fit.se.values()))).all()
    assert "fitted by sampling; the log likelihood is unknown" in str(fit) and np.isnan(fit.bic)


def test_the_spread_of_latent_scales_is_not_shrunk_by_a_bound():
    rng = np.random.default_rng(7)
    scales = np.exp(rng.normal(-0.5, 0.5, (40, 1, 1)))
    model = plates.parse("""
        param typical; param spread
        plate g in G { l[g] ~ Normal(typical, spread); plate s in S {
          u[g, s] ~ Normal(0, exp(l[g]))
          plate r in R { observed y[g, s, r] ~ Poisson(exp(1 + u[g, s])) }
        } }""")
    fit = model.observe(y=rng.poisson(np.exp(1 + scales * rng.normal(size=(40, 8, 1))), (40, 8, 3))).fit()
    assert fit.params["spread"] == pytest.approx(np.log(scales).std(), abs=2 * fit.se["spread"])


def test_the_prior_of_each_group_s_share_of_a_mixture_is_not_narrowed():
    rng = np.random.default_rng(7)
    shares = rng.beta(1, 2, (100, 1))
    model = plates.parse("""
        param a; param b
        plate g in G { share[g] ~ Beta(a, b); plate l in L {
          z[g, l] ~ Bernoulli(share[g]); observed y[g, l] ~ Normal(3 * z[g, l], 1)
        } }""").observe(y=rng.normal(3 * (rng.random((100, 25)) < shares), 1))
    a, b, *_ = stats.beta.fit(shares, floc=0, fscale=1)
    assert model.fit().params == pytest.approx({"a": a, "b": b}, rel=0.2)
    assert model.fit(method="variational").params == pytest.approx({"a": a, "b": b}, rel=0.4)


def test_sampling_refuses_what_the_data_leaves_open():
    model = plates.parse("param a; param b\nplate n in N { observed y[n] ~ Normal(a + b, 1) }")
    with pytest.raises(FitError, match="improper"):
        model.observe(y=[0.5, 1.0]).fit(method="sampling")
