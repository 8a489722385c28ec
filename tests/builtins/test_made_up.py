"""A family and a function that are declared here and nowhere else work with every method and with `fit`."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import plates
from plates.builtins.families import FAMILIES, Family, Parameter
from plates.builtins.functions import FUNCTIONS, cellwise
from plates.builtins.supports import POSITIVE, REAL


class Ramp(Family):
    """A power law that rises from `start` to `start + width`."""

    name, support = "Ramp", REAL
    parameters = (
        Parameter("width", POSITIVE, role="scale"),
        Parameter("start", REAL, role="location"),
        Parameter("power", POSITIVE),
    )

    def bounds(self, width, start, power):
        return start, start + width

    def _log_density(self, x, width, start, power):
        return np.log(power / width) + (power - 1) * np.log((x - start) / width)

    def _sample(self, rng, shape, width, start, power):
        return start + width * rng.random(shape) ** (1 / power)

    def _mean(self, width, start, power):
        return start + width * power / (power + 1)

    def _variance(self, width, start, power):
        return width**2 * power / (power + 2) / (power + 1) ** 2

    def _mode(self, width, start, power):
        return np.where(power > 1, start + width, start)

    def _cdf(self, x, width, start, power):
        return ((x - start) / width) ** power


def squash(x):
    return x / np.sqrt(1 + x * x)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FAMILIES, "Ramp", Ramp())
    monkeypatch.setitem(FUNCTIONS, "squash", cellwise("squash", squash))


MODEL = "x ~ Ramp(3, -1, 2.5); observed y ~ Normal(squash(x), 0.4); data y = 0.1"


def joint(x):
    return stats.powerlaw.pdf(x, 2.5, -1, 3) * stats.norm.pdf(0.1, squash(x), 0.4)


@pytest.mark.parametrize("method", ["auto", "quadrature", "importance", "gibbs", "nuts"])
def test_posteriors(method):
    total, moment = (integrate.quad(lambda x, power=power: x**power * joint(x), -1, 2)[0] for power in (0, 1))
    found = plates.parse(MODEL).query("P(x)", method=method, seed=0)
    assert abs(found.mean - moment / total) <= 4 * found.error + 1e-7
    assert found.quantile(0.0001) >= -1 and found.quantile(0.9999) <= 2


def test_exact_answers_ancestral_draws_and_the_peak():
    prior, peer = plates.parse(MODEL).forget(), stats.powerlaw(2.5, -1, 3)
    found = prior.query("P(x)", method="exact")
    assert (found.mean, found.quantile(0.3)) == pytest.approx((peer.mean(), peer.ppf(0.3)))
    assert prior.log_evidence({"x": 1, "y": 0.1}, method="exact") == pytest.approx(np.log(joint(1)))
    drawn = prior.query("E(squash(x))", method="ancestral", seed=0)
    assert abs(drawn - peer.expect(squash)) <= 4 * drawn.error
    peak = optimize.minimize_scalar(lambda x: -joint(x), bounds=(-1, 2), method="bounded").x
    assert plates.parse(MODEL).map("x", seed=0)["x"] == pytest.approx(peak, abs=1e-4)


def test_fit():
    rng = np.random.default_rng(0)
    u = rng.normal(size=300)
    y = stats.powerlaw.rvs(np.exp(1 + 0.8 * squash(u)), 10, 200, random_state=rng)
    text = """param a; param b
    plate n in N { input u[n] : real; observed y[n] ~ Ramp(200, 10, exp(a + b * squash(u[n]))) }"""
    fit = plates.parse(text).observe(u=u, y=y).fit()
    best = optimize.minimize(
        lambda p: -stats.powerlaw.logpdf(y, np.exp(p[0] + p[1] * squash(u)), 10, 200).sum(), [0, 0], tol=1e-10
    )
    assert fit.converged and (fit.params["a"], fit.params["b"]) == pytest.approx(best.x, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(-best.fun)
