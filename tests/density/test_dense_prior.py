"""A long vector with a given covariance, against scipy's density of the rows that read it."""

import numpy as np
import pytest
from scipy import optimize, stats

import plates
from plates.density.density import Density
from plates.evaluation.problem import Problem
from plates.graph.compile import shared_graph

N = 70
_rng = np.random.default_rng(0)
X = np.sort(_rng.uniform(0, 10, N))
SITES, WEIGHTS, NOISE = _rng.integers(N, size=90), _rng.normal(size=(90, N)) / 8, _rng.uniform(0.5, 2, 90)
Y = np.where(np.arange(90) % 11 == 3, np.nan, np.sin(X)[SITES] + _rng.normal(0, 0.3, 90))
PRIOR = """
plate n in N { input x[n] : real; let K[n] = eta^2 * exp(-abs(x[n] - x) / ell) }
f ~ MvNormal(m * ones(N), K)
plate r in R { input site[r] : index[N]; input w[r] : real[N]; input s[r] : real; observed y[r] ~ %s }
"""
READERS = {
    "Normal(f[site[r]], sigma)": (np.eye(N)[SITES], 0, np.ones(90)),
    "Normal(s[r] * f[site[r]] + 1, sigma * s[r])": (NOISE[:, None] * np.eye(N)[SITES], 1, NOISE),
    "Normal(w[r] @ f, sigma)": (WEIGHTS, 0, np.ones(90)),
}
DATA = {"x": X, "site": SITES, "w": WEIGHTS, "s": NOISE, "y": Y}


def log_likelihood(reader, eta, ell, sigma, m):
    design, offset, noise = READERS[reader]
    covariance = (
        design @ (eta**2 * np.exp(-abs(X[:, None] - X) / ell)) @ design.T + np.diag(sigma * noise) ** 2
    )
    seen = ~np.isnan(Y)
    return stats.multivariate_normal.logpdf(
        Y[seen], (m * design.sum(axis=1) + offset)[seen], covariance[seen][:, seen]
    )


@pytest.mark.parametrize("reader", READERS)
def test_the_density_and_its_gradient(reader):
    priors = "eta ~ LogNormal(0, 1); ell ~ LogNormal(0, 1); sigma ~ LogNormal(0, 1); m ~ Normal(0, 1)"
    bound = plates.parse(priors + PRIOR % reader).observe(**DATA).bound
    density = Density(Problem(bound, shared_graph(bound.program)), ["eta", "ell", "sigma", "m"])

    def truth(point):
        return log_likelihood(reader, *np.exp(point[:3]), point[3]) + stats.norm.logpdf(point).sum()

    points = np.random.default_rng(1).normal(size=(3, 4))
    logs, slopes = density.gradient(points)
    assert logs == pytest.approx(list(map(truth, points)), rel=1e-10)
    assert density.log(points) == pytest.approx(logs, rel=1e-12)
    assert slopes[0] == pytest.approx(optimize.approx_fprime(points[0], truth, 1e-7), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("noise", ["param sigma : positive", "const sigma = 0.3"])
def test_a_fit_reaches_the_maximum(noise):
    reader = next(iter(READERS))
    params = f"param eta : positive; param ell : positive; param m : real; {noise}"
    fit = plates.parse(params + PRIOR % reader).observe(**DATA).fit()
    found = {name: float(value) for name, value in fit.params.items()}

    def loss(values):
        return -log_likelihood(reader, **{"sigma": 0.3} | dict(zip(found, values, strict=True)))

    assert fit.converged and fit.log_likelihood == pytest.approx(-loss(found.values()), rel=1e-10)
    assert fit.log_likelihood > -optimize.minimize(loss, list(found.values())).fun - 1e-6


def test_alternating_optimisation_keeps_the_joint_density():
    params = "const eta = 1; const ell = 2; param m : real; const sigma = 0.3"
    fit = plates.parse(params + PRIOR % next(iter(READERS))).observe(**DATA).fit(method="alt-opt")
    f, seen = np.ravel(fit.model.query("P(f)").mean), ~np.isnan(Y)
    prior = stats.multivariate_normal(np.full(N, fit.params["m"]), np.exp(-abs(X[:, None] - X) / 2))
    assert fit.trace[-1] == pytest.approx(prior.logpdf(f) + stats.norm.logpdf(Y, f[SITES], 0.3)[seen].sum())


def test_a_process_around_an_unknown_line_matches_a_grid():
    rng = np.random.default_rng(5)
    x, scales = np.sort(rng.uniform(0, 10, 50)), (np.arange(200) + 0.5) / 10
    gaps, y = abs(x - x[:, None]), 1 + 0.3 * x + np.sin(x) + 0.3 * rng.normal(size=50)
    text = """l ~ Gamma(3, 1); a ~ Normal(0, 2); b ~ Normal(0, 1); input D : real[N, N]
    f ~ MvNormal(zeros(N), exp(-D / l))
    plate n in N { input x[n] : real; observed y[n] ~ Normal(a + b * x[n] + f[n], 0.3) }"""
    spreads = [np.exp(-gaps / scale) + 0.09 * np.eye(50) + 4 + np.outer(x, x) for scale in scales]
    weights = [stats.multivariate_normal.pdf(y, cov=own) for own in spreads] * stats.gamma.pdf(scales, 3)
    slope = np.average([x @ np.linalg.solve(own, y) for own in spreads], 0, weights)
    found = plates.parse(text).observe(D=gaps, x=x, y=y).query("P(b)", seed=0)
    assert abs(found.mean - slope) < 4 * found.error + 1e-6


def test_laplace_keeps_its_digits_under_a_nearly_singular_kernel():
    """Against Rasmussen and Williams's algorithm 3.1, which never inverts the kernel."""
    rng = np.random.default_rng(1)
    x = np.sort(rng.uniform(0, 20, 80))
    squares, y = (x - x[:, None]) ** 2, rng.poisson(np.exp(np.sin(x)))
    text = """param s : positive; param l : positive; input D : real[N, N]
    f ~ MvNormal(zeros(N), s^2 * exp(-D / (2 * l^2)) + 1e-8 * eye(N))
    plate n in N { observed y[n] ~ Poisson(exp(f[n])) }"""

    def loss(logs):
        kernel, f = np.exp(2 * logs[0] - squares / 2 / np.exp(2 * logs[1])) + 1e-8 * np.eye(80), np.zeros(80)
        for _ in range(20):
            inner = np.eye(80) + np.exp(f)[:, None] * kernel
            f = kernel @ (pull := np.linalg.solve(inner, np.exp(f) * (f - 1) + y))
        return pull @ f / 2 - stats.poisson.logpmf(y, np.exp(f)).sum() + np.linalg.slogdet(inner)[1] / 2

    fit, best = plates.parse(text).observe(D=squares, y=y).fit("laplace"), optimize.minimize(loss, [0, 0])
    assert fit.converged and fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert list(fit.params.values()) == pytest.approx(np.exp(best.x), rel=2e-3)


@pytest.mark.parametrize("spread", ["t", "precision=t^-2", "0.1"])
def test_a_regression_with_more_weights_than_rows(spread):
    rng = np.random.default_rng(6)
    x = rng.normal(size=(120, 240))
    y = 1 + x @ rng.normal(0, 0.1, 240) + rng.normal(size=120)
    text = f"""param a; param s : positive; param t : positive = 0.1; w : real[D] ~ Normal(0, {spread})
    plate n in N {{ input x[n] : real[D]; observed y[n] ~ Normal(a + x[n] @ w, s) }}"""

    def loss(theta):
        t = theta[2] if "t" in spread else 0.1
        return -stats.multivariate_normal.logpdf(
            y - theta[0], cov=t**2 * x @ x.T + theta[1] ** 2 * np.eye(120)
        )

    fit, best = plates.parse(text).observe(x=x, y=y).fit(), optimize.minimize(loss, [1, 1, 0.1])
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    assert list(fit.params.values()) == pytest.approx(abs(best.x), abs=1e-3)


def test_the_posterior_of_more_weights_than_rows_matches_a_grid():
    rng = np.random.default_rng(7)
    x, grid = rng.normal(size=(60, 210)), (np.arange(100) + 0.5) / 200
    y = x @ rng.normal(0.05, 0.2, 210) + rng.normal(size=60)
    text = """t ~ HalfNormal(1); w : real[D] ~ Normal(0.05, t)
    plate n in N { input x[n] : real[D]; observed y[n] ~ Normal(x[n] @ w, 1) }"""
    left, spreads = y - 0.05 * x.sum(axis=1), [t**2 * x @ x.T + np.eye(60) for t in grid]
    weights = [stats.multivariate_normal.pdf(left, cov=own) for own in spreads] * stats.halfnorm.pdf(grid)
    means = [0.05 + t**2 * x.T @ np.linalg.solve(own, left) for t, own in zip(grid, spreads, strict=True)]
    found = plates.parse(text).observe(x=x, y=y).query("P(w)", seed=0)
    assert (abs(found.mean - np.average(means, 0, weights)) < 4.5 * found.error).all()
