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
