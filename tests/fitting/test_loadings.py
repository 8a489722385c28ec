"""Params that multiply non-conjugate latents, for which zero is a saddle and a rotation is a ridge."""

import numpy as np
import pytest
from scipy.special import expit, roots_hermitenorm

import plates

ITEMS = """
plate j in J { param w[j] : real[D]; param b[j] }
plate i in I { x[i] : real[D] ~ Normal(0, 1); plate j in J { observed y[i, j] ~ LAW } }
"""


def items(width, law):
    return plates.parse(ITEMS.replace("[D]", f"[{width}]").replace("LAW", law.format("b[j] + w[j] @ x[i]")))


def distance(found, truth):
    """Between the covariances that two sets of loadings give, as a share of the true one."""
    return np.linalg.norm(found @ found.T - truth @ truth.T) / np.linalg.norm(truth @ truth.T)


@pytest.mark.parametrize("guess", [0, 0.2])
def test_item_response_reaches_the_likelihood_of_a_plain_grid(guess):
    rng, (nodes, weights) = np.random.default_rng(0), roots_hermitenorm(80)
    sharp, hard = rng.lognormal(0.3, 0.2, 8), rng.normal(0, 0.7, 8)
    y = 1 * (rng.random((500, 8)) < guess + (1 - guess) * expit(sharp * (rng.normal(size=(500, 1)) - hard)))
    model = plates.parse(f"""
        plate j in J {{ param a[j]; param b[j] }}
        plate i in I {{ x[i] ~ Normal(0, 1); plate j in J {{
          observed y[i, j] ~ Bernoulli({guess} + {1 - guess} * sigmoid(a[j] * (x[i] - b[j])))
        }} }}""")

    def log_likelihood(a, b):
        right = guess + (1 - guess) * expit(np.clip(a * (nodes[:, None] - b), -30, 30))
        return np.log(
            np.exp(y @ np.log(right.T) + (1 - y) @ np.log1p(-right.T)) @ weights / weights.sum()
        ).sum()

    fit = model.observe(y=y).fit()
    assert fit.converged and fit.log_likelihood > log_likelihood(sharp, hard)
    assert fit.log_likelihood == pytest.approx(log_likelihood(**fit.params), abs=0.02)
    assert (fit.params["a"] > 0.5).all()


def test_a_hidden_chain_behind_counts_is_found():
    rng, x = np.random.default_rng(0), [0.0]
    for _ in range(299):
        x.append(rng.normal(0.8 * x[-1], 0.6))
    loadings = rng.normal(0, 0.7, 8)
    model = plates.parse("""
        param w : real[8]; param b : real[8]; param a
        plate t in T {
          x[t] ~ Normal(0, 1) if t == 0 else Normal(a * x[t-1], 0.6)
          observed y[t] ~ Poisson(exp(b + w * x[t]))
        }""")
    fit = model.observe(y=rng.poisson(np.exp(1 + np.outer(x, loadings)))).fit()
    assert distance(fit.params["w"][:, None], loadings[:, None]) < 0.3
    assert fit.params["a"] == pytest.approx(0.8, abs=0.1)


def test_the_bias_is_not_corrected_along_a_rotation():
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.6, (10, 3))
    y = rng.poisson(np.exp(1 + rng.normal(size=(200, 3)) @ loadings.T))
    fit = items(3, "Poisson(exp({}))").observe(y=y).fit()
    assert fit.method == "laplace" and distance(fit.params["w"], loadings) < 0.25


def test_binary_items_on_many_traits_avoid_the_loadings_that_laplace_inflates():
    rng = np.random.default_rng(0)
    loadings = rng.normal(0, 0.9, (16, 4))
    y = 1 * (rng.random((400, 16)) < expit(rng.normal(size=(400, 4)) @ loadings.T))
    fit = items(4, "Bernoulli(sigmoid({}))").observe(y=y).fit()
    assert distance(fit.params["w"], loadings) < 0.5


def test_a_product_that_the_bound_loses_is_sampled():
    rng = np.random.default_rng(0)
    y = rng.random((60, 25)) < expit(rng.normal(0, 1.5, (60, 1)) * rng.normal(size=25))
    model = plates.parse("""
        param s
        plate j in J { v[j] ~ Normal(0, 1) }
        plate i in I { u[i] ~ Normal(0, s); plate j in J { observed y[i, j] ~ Bernoulli(sigmoid(u[i] * v[j])) } }""")
    assert model.observe(y=1 * y).fit().params["s"] == pytest.approx(1.5, abs=0.6)


@pytest.mark.parametrize(("start", "restarts"), [(0, 1), (0, None), (1, 1)])
def test_given_loadings_that_are_alike_do_not_hold_the_fit_on_a_saddle(start, restarts):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 2)) @ rng.normal(size=(2, 6)) + 0.5 * rng.normal(size=(60_000, 6))
    text = f"""param W : real[6, 2] = {start}; param s : positive = 1
    plate n in N {{ z[n] : real[2] ~ Normal(0, 1); observed x[n] : real[6] ~ Normal(W @ z[n], s) }}"""
    fit = plates.parse(text).observe(x=x).fit(restarts=restarts)
    assert fit.params["s"] ** 2 == pytest.approx(np.linalg.eigvalsh(x.T @ x / len(x))[:4].mean(), rel=1e-5)


@pytest.mark.parametrize("start", [0, 0.1])
def test_given_factors_that_are_alike_reach_the_best_low_rank_fit(start):
    rng = np.random.default_rng(1)
    r = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 200)) + 0.3 * rng.normal(size=(300, 200))
    text = f"""param s : positive = 1
    plate j in M {{ param v[j] : real[2] = {start} }}
    plate i in N {{ param u[i] : real[2] = {start}; plate j in M {{ observed r[i, j] ~ Normal(u[i] @ v[j], s) }} }}"""
    left = (np.linalg.svdvals(r)[2:] ** 2).sum() / r.size
    assert plates.parse(text).observe(r=r).fit().params["s"] ** 2 == pytest.approx(left, rel=1e-4)
