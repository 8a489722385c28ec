"""The families that scipy has only in part, the tails of all, and what is made from them."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from plates.builtins.families import FAMILIES
from plates.builtins.families.ordered import Sorted
from plates.builtins.families.restricted import Censored, CensoredByFlag, Truncated
from plates.builtins.functions import FUNCTIONS
from plates.builtins.supports import CORRELATION, ORDERED
from plates.native.program import NativeRecord
from plates.record.cellwise import log_normal_cdf
from plates.record.node import variable
from tests.builtins.test_families import COV, LEVELS, OTHERS, SCALARS, P, each

RNG = np.random.default_rng(0)
LKJ = FAMILIES["LKJ"]


def test_half_student_t():
    family, peer, x = FAMILIES["HalfStudentT"], stats.t(4.5, 0, 2), np.array([1e-3, 0.5, 3, 50])
    assert_allclose(family.log_density(x, 4.5, 2), np.log(2) + peer.logpdf(x))
    assert_allclose(family.cdf(x, 4.5, 2), 2 * peer.cdf(x) - 1)
    assert_allclose(family.quantile(LEVELS, 4.5, 2), peer.ppf((1 + LEVELS) / 2))
    assert_allclose(family.mean(4.5, 2), mean := 2 * peer.expect(lb=0))
    assert_allclose(family.variance(4.5, 2), peer.var() - mean**2)


@pytest.mark.parametrize("kappa", [0.01, 2.5, 30])
def test_von_mises(kappa):
    family, peer, x = FAMILIES["VonMises"], stats.vonmises(kappa, 1), np.array([-2, 0.3, 1, 1.2, 4])
    assert_allclose(family.log_density(x + 4 * np.pi, 1, kappa), peer.logpdf(x))
    assert_allclose(family.cdf(x, 1, kappa), peer.cdf(x), atol=1e-10)
    spread = integrate.quad(lambda t: t * t * peer.pdf(t + 1), -np.pi, np.pi)[0]
    assert_allclose(family.variance(1, kappa), spread, rtol=1e-8)


def test_vector_densities():
    x = OTHERS[2].draws(5)
    assert_allclose(OTHERS[2].family.log_density(x, 5.5, P, COV), stats.multivariate_t(P, COV, 5.5).logpdf(x))
    x, peer = OTHERS[3].draws(5), stats.dirichlet_multinomial(10 * P, 7)
    assert_allclose(OTHERS[3].family.log_density(x, 7, 10 * P), peer.logpmf(x))
    assert_allclose(OTHERS[3].family.variance(7, 10 * P), peer.var())


@pytest.mark.parametrize("eta", [1.0, 2.5])
def test_lkj_is_normalised_and_drawn_rightly(eta):
    """Against all symmetric matrices with a unit diagonal, drawn evenly."""
    family, matrices = LKJ.sized((4, 4)), np.triu(RNG.uniform(-1, 1, (200_000, 4, 4)), 1)
    matrices = matrices + matrices.mT + np.eye(4)
    weights = np.exp(family.log_density(matrices, eta)) * 2**6
    assert weights.mean() == pytest.approx(1, abs=0.03)
    draws = family.sample(RNG, (50_000,), eta)
    assert np.linalg.det(draws).mean() == pytest.approx(
        np.average(np.linalg.det(matrices), weights=weights), abs=0.01
    )
    assert_allclose(draws.var(axis=0), family.variance(eta), atol=0.005)


@pytest.mark.parametrize("support", [CORRELATION, ORDERED], ids=lambda own: own.kind)
def test_jacobians(support):
    def cells(free):
        values = support.constrain(support.to_logs(free, 4))[0]
        return values[np.tril_indices(4, -1)] if values.ndim == 2 else values

    free = RNG.normal(size=support.freedom(4))
    slopes = [(cells(free + step) - cells(free - step)) / 2e-6 for step in 1e-6 * np.eye(len(free))]
    assert support.constrain(support.to_logs(free, 4))[1] == pytest.approx(
        np.linalg.slogdet(slopes)[1], abs=1e-7
    )


def test_sorted_draws_have_the_density_of_all_orders():
    x, means = np.sort(RNG.normal(size=4)), RNG.normal(size=4)
    orders = sum(
        stats.norm.pdf(x, means[list(order)], 2).prod() for order in itertools.permutations(range(4))
    )
    unlike, alike = (Sorted(FAMILIES["Normal"], own).sized((4,)) for own in (False, True))
    assert unlike.log_density(x, means, np.full(4, 2)) == pytest.approx(np.log(orders))
    assert alike.log_density(x, 0, 2) == pytest.approx(np.log(24) + stats.norm.logpdf(x, 0, 2).sum())
    assert alike.log_density(x[::-1], 0, 2) == -np.inf


def test_the_native_normal_tail():
    x = np.concatenate([np.linspace(-40, 37, 2001), -np.geomspace(40, 1e100, 50), [1e-9, -1e-9]])
    given = variable(x.shape)
    program = NativeRecord([given], [log_normal_cdf(given)])
    assert program.native
    assert_allclose(program(program.memory(), x[None])[0][0], special.log_ndtr(x), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "peer"),
    {
        "softplus": lambda x: np.logaddexp(0, x),
        "relu": lambda x: x * (x > 0),
        "lgamma": special.gammaln,
        "normal_cdf": special.ndtr,
        "logsumexp": lambda x: special.logsumexp(x, axis=0),
        "cumsum": lambda x: np.cumsum(x, axis=0),
        "inverse": np.linalg.inv,
    }.items(),
)
def test_functions(name, peer):
    x = RNG.normal(size=(3, 3)) * 5
    assert_allclose(FUNCTIONS[name].apply(x, 2), peer(x))


# Tails.


@each(SCALARS)
def test_log_tails(case):
    x = np.concatenate([case.draws(20), [-3, 0, 0.5]])
    with np.errstate(all="ignore"):
        for upper, peer in (True, case.peer.sf), (False, case.peer.cdf):
            assert_allclose(np.exp(case.family.log_tail(upper, x, *case.arguments)), peer(x), atol=1e-13)


def beta_tail(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


def gamma_tail(a, low, high):
    return mpmath.gammainc(a, low, high, regularized=True)


FAR = [
    ("Normal", True, 500, (1, 2), lambda: mpmath.ncdf(-249.5)),
    ("LogNormal", False, 1e-40, (1, 2), lambda: mpmath.ncdf((mpmath.log(1e-40) - 1) / 2)),
    ("HalfNormal", True, 300, (2,), lambda: 2 * mpmath.ncdf(-150)),
    ("Gamma", True, 900, (2.5, 4), lambda: gamma_tail(2.5, 3600, mpmath.inf)),
    ("Gamma", False, 1e-3, (300, 1), lambda: gamma_tail(300, 0, 1e-3)),
    ("InverseGamma", False, 1e-3, (3, 2), lambda: gamma_tail(3, 2000, mpmath.inf)),
    ("Beta", False, 0.01, (400, 3), lambda: beta_tail(400, 3, 0.01)),
    ("Beta", True, 0.99, (3, 400), lambda: beta_tail(400, 3, 1 - mpmath.mpf(0.99))),
    ("StudentT", True, 1e30, (20, 0, 1), lambda: beta_tail(10, 0.5, 20 / (20 + mpmath.mpf(1e30) ** 2)) / 2),
    ("Cauchy", True, 1e200, (0, 1), lambda: 1 / mpmath.pi / 1e200),
    ("Poisson", True, 500, (2,), lambda: gamma_tail(501, 0, 2)),
    ("Poisson", False, 100, (5000,), lambda: gamma_tail(101, 5000, mpmath.inf)),
    ("Poisson", True, 0, (1e-30,), lambda: mpmath.mpf(1e-30)),
    ("Binomial", True, 900, (1000, 0.01), lambda: beta_tail(901, 100, 0.01)),
    ("NegativeBinomial", True, 9000, (2.5, 0.3), lambda: beta_tail(9001, 2.5, 0.7)),
    ("Geometric", True, 9999, (0.3,), lambda: mpmath.mpf(0.7) ** 10000),
    ("Exponential", True, 1e4, (3,), lambda: mpmath.exp(-3e4)),
    ("Weibull", False, 1e-30, (20, 1), lambda: mpmath.mpf(1e-30) ** 20),
    ("Gumbel", True, 2000, (0, 1), lambda: mpmath.exp(-2000)),
    ("Laplace", False, -2000, (0, 1), lambda: mpmath.exp(-2000) / 2),
    ("Logistic", True, 2000, (0, 1), lambda: mpmath.exp(-2000)),
    ("Pareto", True, 1e10, (1, 100), lambda: mpmath.mpf(10) ** -1000),
    ("SkewNormal", False, -30, (0, 1, 1), lambda: mpmath.ncdf(-30) ** 2),
    ("SkewNormal", False, -4, (0, 1, 1), lambda: mpmath.ncdf(-4) ** 2),
]


@pytest.mark.parametrize(("name", "upper", "x", "arguments", "exact"), FAR, ids=[row[0] for row in FAR])
def test_far_tails(name, upper, x, arguments, exact):
    with mpmath.workdps(60):
        assert FAMILIES[name].log_tail(upper, x, *arguments) == pytest.approx(
            float(mpmath.log(exact())), abs=1e-8
        )


# Truncation and censoring.


def interval(case):
    return case.peer.ppf([0.25, 0.85])


@pytest.mark.parametrize("sides", [("low",), ("high",), ("low", "high")], ids="-".join)
@each([case for case in SCALARS if case.name not in ("Cauchy", "HalfCauchy")])
def test_truncated(case, sides):
    peer, discrete, given = (
        case.peer,
        case.family.support.discrete,
        dict(zip(("low", "high"), interval(case), strict=True)),
    )
    low, high = (
        given[side] if side in sides else end for side, end in zip(given, peer.support(), strict=True)
    )
    family, arguments = Truncated(case.family, sides), (*case.arguments, *(given[side] for side in sides))
    before = peer.cdf(low - discrete)
    mass, x = peer.cdf(high) - before, case.draws(30)
    with np.errstate(all="ignore"):
        logs = np.where((x >= low) & (x <= high), case.peer_log_density(x) - np.log(mass), -np.inf)
    assert_allclose(family.log_density(x, *arguments), logs, atol=1e-10)
    assert_allclose(family.cdf(x, *arguments), np.clip((peer.cdf(x) - before) / mass, 0, 1), atol=1e-10)
    assert_allclose(family.quantile(LEVELS, *arguments), peer.ppf(before + LEVELS * mass), atol=1e-8)
    if discrete:
        values = np.arange(low, min(high, 500) + 1)
        mean, square = (peer.pmf(values) @ values**power / mass for power in (1, 2))
    else:
        mean, square = (
            peer.expect(lambda x, p=p: x**p, lb=low, ub=high, epsrel=1e-10) / mass for p in (1, 2)
        )
    assert family.mean(*arguments) == pytest.approx(mean, rel=1e-6)
    assert family.variance(*arguments) == pytest.approx(square - mean**2, rel=1e-6, abs=1e-12)
    draws = family.sample(RNG, (4000,), *arguments)
    assert low <= draws.min() and draws.max() <= high
    assert_allclose((draws <= x[:, None]).mean(axis=1), family.cdf(x, *arguments), atol=0.035)


@pytest.mark.parametrize(("low", "high"), [(40, 1e6), (-300, -299.9), (8, 8.000001), (-1e6, 1e6)])
def test_a_normal_truncated_far_out(low, high):
    family, arguments = Truncated(FAMILIES["Normal"], ("low", "high")), (0, 1, low, high)
    peer, draws = stats.truncnorm(low, high), family.sample(RNG, (2000,), *arguments)
    assert_allclose(family.log_density(draws, *arguments), peer.logpdf(draws), atol=1e-7)
    assert stats.kstest(draws, peer.cdf).pvalue > 1e-3
    assert abs(family.mean(*arguments) - draws.mean()) < 4 * np.sqrt(family.variance(*arguments) / 2000)
    assert family.variance(*arguments) == pytest.approx(draws.var(), rel=0.25)


def test_a_truncated_normals_moments():
    low = np.array([-3, 0, 2, 15, 0.5, 25, -19.0])
    high = low + np.array([4, 1e3, 0.06, 3, 0.01, 1, 0.1])
    family, arguments = Truncated(FAMILIES["Normal"], ("low", "high")), (1, 2, 1 + 2 * low, 1 + 2 * high)
    steps = np.linspace(0, np.minimum(high - low, 10), 400_001)
    grid = low + (steps[1:] + steps[:-1]) / 2
    weights = np.exp((low**2 - grid**2) / 2)
    mean = np.average(grid, 0, weights)
    assert_allclose(family.mean(*arguments), 1 + 2 * mean, rtol=1e-8)
    assert_allclose(family.variance(*arguments), 4 * np.average((grid - mean) ** 2, 0, weights), rtol=1e-6)


def test_truncation_keeps_or_removes_heavy_tails():
    half, both = (Truncated(FAMILIES["Cauchy"], sides) for sides in (["low"], ["low", "high"]))
    assert half.mean(0, 1, 0) == np.inf and half.variance(0, 1, 0) == np.inf
    assert both.mean(0, 1, 0, 1) == pytest.approx(np.log(2) * 2 / np.pi)


@each(SCALARS)
def test_censored(case):
    (low, high), peer, discrete = interval(case), case.peer, case.family.support.discrete
    family, x = Censored(case.family, ("low", "high")), np.clip(case.draws(30), low, high)
    logs = np.select(
        [x == low, x == high], np.log([peer.cdf(low), peer.sf(high - discrete)]), case.peer_log_density(x)
    )
    assert_allclose(family.log_density(x, *case.arguments, low, high), logs, atol=1e-10)
    assert family.log_density(high + 1, *case.arguments, low, high) == -np.inf
    draws = family.sample(RNG, (4000,), *case.arguments, low, high)
    assert (draws == low).mean() == pytest.approx(peer.cdf(low), abs=0.035)
    x, side = case.draws(30), np.arange(30) % 3
    expected = np.choose(side, [np.exp(case.peer_log_density(x)), peer.cdf(x - discrete), peer.sf(x)])
    flagged = CensoredByFlag(case.family, ("left", "right"))
    assert_allclose(
        np.exp(flagged.log_density(x, *case.arguments, side == 1, side == 2)), expected, atol=1e-12
    )
