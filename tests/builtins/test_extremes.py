"""Log densities and both tails against mpmath, at arguments far from the ordinary."""

import itertools

import mpmath as mp
import numpy as np
import pytest

from plates.builtins.families import FAMILIES
from plates.builtins.families.discrete import BetaBinomial
from plates.builtins.families.predictive import BetaNegativeBinomial, BetaPrime

log, lgamma = mp.log, mp.loggamma
ALL = FAMILIES | {family.name: family for family in (BetaBinomial(), BetaNegativeBinomial(), BetaPrime())}


def log_beta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_choose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def beta_tails(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, 1 - x, regularized=True)


@mp.workdps(40)
def gamma_tails(a, x):
    below = mp.gammainc(a, 0, x, regularized=True)
    return below, 1 - below if below < 0.9 else mp.gammainc(a, x, mp.inf, regularized=True)


def symmetric(tail):
    """Both tails, from the mass beyond |z|."""
    return lambda z: (tail(-z), 1 - tail(-z)) if z < 0 else (1 - tail(z), tail(z))


def lower(cdf):
    return cdf, 1 - cdf


normal_tails = symmetric(lambda z: mp.ncdf(-z))
CHANCES, SCALES = [1e-200, 1e-9, 0.3, 1 - 1e-12], [1e-150, 0.7, 1e150]
SHAPES, HUGE = [1e-3, 2.5, 300], [1e6, 1e15]
AROUND = [-1e140, -1e12, -30, -1e-12, 0.4, 30, 1e12, 1e140]
ABOVE = [1e-140, 1e-9, 0.4, 30, 600, 1e12]

# For each family: its points and arguments, its log density, and its lower and upper tails.
LAWS = {
    "Normal": (
        [(z * s, 0, s) for z in AROUND[1:-1] for s in SCALES],
        lambda x, m, s: -(((x - m) / s) ** 2) / 2 - log(s) - log(2 * mp.pi) / 2,
        lambda x, m, s: normal_tails((x - m) / s),
    ),
    "StudentT": (
        [(z, df, 0, 0.7) for z in AROUND for df in [*SHAPES[:2], 30, 1e15]],
        lambda x, v, m, s: (
            -log_beta(v / 2, 0.5) - log(v * s * s) / 2 - (v + 1) / 2 * log(1 + (x / s) ** 2 / v)
        ),
        lambda x, v, m, s: symmetric(lambda z: beta_tails(v / 2, 0.5, v / (v + z * z))[0] / 2)(x / s),
    ),
    "Laplace": (
        [(z * s, 0, s) for z in AROUND[1:-1] for s in SCALES],
        lambda x, m, s: -abs(x) / s - log(2 * s),
        lambda x, m, s: symmetric(lambda z: mp.exp(-z) / 2)(x / s),
    ),
    "Cauchy": (
        [(z, 0, s) for z in AROUND for s in SCALES[1:]],
        lambda x, m, s: -log(mp.pi * s * (1 + (x / s) ** 2)),
        lambda x, m, s: symmetric(lambda z: mp.acot(z) / mp.pi)(x / s),
    ),
    "Uniform": (
        [(-1e-20, -1, 0), (1e-20, 0, 1), (3, -1e150, 1e150)],
        lambda x, a, b: -log(b - a),
        lambda x, a, b: lower((x - a) / (b - a)),
    ),
    "Beta": (
        [
            *itertools.product(CHANCES, SHAPES, SHAPES),
            *((0.3, 0.3 * k, 0.7 * k) for k in HUGE),
            (1e-15, 2, 1e15),
        ],
        lambda x, a, b: (a - 1) * log(x) + (b - 1) * log(1 - x) - log_beta(a, b),
        lambda x, a, b: beta_tails(a, b, x),
    ),
    "Gamma": (
        [*((z / r, a, r) for z in ABOVE for a in SHAPES for r in SCALES), *((k, k, 1) for k in HUGE)],
        lambda x, a, r: a * log(r) + (a - 1) * log(x) - r * x - lgamma(a),
        lambda x, a, r: gamma_tails(a, r * x),
    ),
    "InverseGamma": (
        [*((s / z, a, s) for z in ABOVE for a in SHAPES for s in SCALES), *((1, k, k) for k in HUGE)],
        lambda x, a, s: a * log(s) - (a + 1) * log(x) - s / x - lgamma(a),
        lambda x, a, s: gamma_tails(a, s / x)[::-1],
    ),
    "Exponential": (
        [(z / r, r) for z in ABOVE for r in SCALES],
        lambda x, r: log(r) - r * x,
        lambda x, r: (-mp.expm1(-r * x), mp.exp(-r * x)),
    ),
    "LogNormal": (
        [(x, m, s) for x in ABOVE for m in (-700, 0) for s in (0.7, 100)],
        lambda x, m, s: -(((log(x) - m) / s) ** 2) / 2 - log(s * x) - log(2 * mp.pi) / 2,
        lambda x, m, s: normal_tails((log(x) - m) / s),
    ),
    "HalfNormal": (
        [(z * s, s) for z in ABOVE for s in SCALES],
        lambda x, s: -((x / s) ** 2) / 2 - log(s) - log(mp.pi / 2) / 2,
        lambda x, s: (mp.erf(x / s / mp.sqrt(2)), mp.erfc(x / s / mp.sqrt(2))),
    ),
    "HalfCauchy": (
        [(z, 0.7) for z in (*ABOVE, 1e140)],
        lambda x, s: -log(mp.pi / 2 * s * (1 + (x / s) ** 2)),
        lambda x, s: (mp.atan(x / s) * 2 / mp.pi, mp.acot(x / s) * 2 / mp.pi),
    ),
    "BetaPrime": (
        [(z, a, b, 1) for z in ABOVE for a in SHAPES for b in SHAPES] + [(2, 1, 1e15, 1e15)],
        lambda x, a, b, s: (a - 1) * log(x / s) - (a + b) * log(1 + x / s) - log_beta(a, b) - log(s),
        lambda x, a, b, s: beta_tails(a, b, x / (s + x)),
    ),
    "Bernoulli": (
        [(0, p) for p in CHANCES],
        lambda x, p: log(1 - p),
        lambda x, p: (1 - p, p),
    ),
    "Binomial": (
        [
            *itertools.product([0, 3, 299], [300], CHANCES),
            *((0.25 * n, n, 0.25) for n in HUGE),
            *((x, 1e15, 1e-15) for x in (0, 3)),
        ],
        lambda x, n, p: log_choose(n, x) + x * log(p) + (n - x) * log(1 - p),
        lambda x, n, p: beta_tails(x + 1, n - x, p)[::-1],
    ),
    "Poisson": (
        [*itertools.product([0, 3, 300], ABOVE), *((k + k**0.5 // 1, k) for k in HUGE), (1e15, 1e-300)],
        lambda x, r: x * log(r) - r - lgamma(x + 1),
        lambda x, r: gamma_tails(x + 1, r)[::-1],
    ),
    "Geometric": (
        list(itertools.product([0, 3, 1e15], CHANCES)),
        lambda x, p: log(p) + x * log(1 - p),
        lambda x, p: lower(1 - (1 - p) ** (x + 1)),
    ),
    "NegativeBinomial": (
        [
            *itertools.product([0, 3, 300], SHAPES, CHANCES),
            (1e15, 2, 1e-15),
            (3, 1e12, 1 - 1e-12),
            (1e15, 1e15, 0.5),
        ],
        lambda x, n, p: log_choose(n + x - 1, x) + n * log(p) + x * log(1 - p),
        lambda x, n, p: beta_tails(n, x + 1, p),
    ),
    "DiscreteUniform": (
        [(0, 0, 1e15), (1e15 - 1, 0, 1e15)],
        lambda x, a, b: -log(b - a + 1),
        lambda x, a, b: lower((x - a + 1) / (b - a + 1)),
    ),
    "BetaBinomial": (
        [(x, 20, a, b) for x in (0, 6, 19) for a in (*SHAPES, 1e15) for b in (*SHAPES, 1e15)],
        lambda x, n, a, b: log_choose(n, x) + log_beta(a + x, b + n - x) - log_beta(a, b),
        None,
    ),
    "BetaNegativeBinomial": (
        [(x, 2, a, b) for x in (0, 6, 300) for a in (*SHAPES, 1e15) for b in (*SHAPES, 1e15)],
        lambda x, n, a, b: log_choose(n + x - 1, x) + log_beta(a + n, b + x) - log_beta(a, b),
        None,
    ),
}


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(400):
        yield


@pytest.mark.parametrize("name", LAWS)
def test_log_densities(name):
    points, reference, _ = LAWS[name]
    for point in points:
        found = ALL[name].log_density(*map(np.float64, point))
        assert found == pytest.approx(float(reference(*map(mp.mpf, point))), rel=1e-9, abs=1e-7), point


@pytest.mark.parametrize("name", [name for name, law in LAWS.items() if law[2]])
def test_both_tails(name):
    points, _, reference = LAWS[name]
    shapes = [
        place
        for place, slot in enumerate(ALL[name].parameters, 1)
        if slot.name in ("a", "b", "df", "shape", "n")
    ]
    for point in points:
        if any(point[place] >= 1e5 for place in (*shapes, *[0] * (name in ("Poisson", "NegativeBinomial")))):
            continue  # mpmath's series do not converge there
        found = [float(side(*map(np.float64, point))) for side in (ALL[name].cdf, ALL[name].survival)]
        expected = [float(side) for side in reference(*map(mp.mpf, point))]
        assert found == pytest.approx(expected, rel=1e-8, abs=1e-290), point


def test_a_categorical_tail():
    assert FAMILIES["Categorical"].survival(np.array(1), np.array([0.5, 0.5, 1e-30])) == pytest.approx(
        1e-30, abs=0
    )


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e15])
def test_densities_of_vectors(size):
    shares = [0.125, 0.375, 0.5]
    alpha, counts = np.multiply(shares, size), np.floor(np.multiply(shares, 8 * size))
    own, whole = list(map(mp.mpf, alpha)), list(map(mp.mpf, counts))
    dirichlet = lgamma(sum(own)) + sum((a - 1) * log(p) - lgamma(a) for a, p in zip(own, shares, strict=True))
    multinomial = lgamma(sum(whole) + 1) + sum(
        k * log(p) - lgamma(k + 1) for k, p in zip(whole, shares, strict=True)
    )
    assert FAMILIES["Dirichlet"].log_density(np.array(shares), alpha) == pytest.approx(float(dirichlet))
    found = FAMILIES["Multinomial"].log_density(counts, counts.sum(), np.array(shares))
    assert found == pytest.approx(float(multinomial))


@pytest.mark.parametrize("unit", [1e-100, 1.0, 1e100])
@pytest.mark.parametrize("df", [1.001, 5.0, 1e6])
def test_densities_with_matrices(unit, df):
    cov = np.array([[2.0, 0.9 * unit], [0.9 * unit, unit**2]])
    x, drawn = np.array([30.0, -unit]), cov * df * np.array([[1.001, 1], [1, 1]])

    def solved(matrix, other):
        (a, b), (_, d) = mp.matrix(matrix.tolist()).tolist()
        return mp.matrix([[d, -b], [-b, a]]) * mp.matrix(other.tolist()) / (a * d - b * b), log(a * d - b * b)

    (white, log_cov), (ratio, _), (back, log_drawn) = solved(cov, x), solved(cov, drawn), solved(drawn, cov)
    v = mp.mpf(df)
    constant = v * log(2) + log(mp.pi) / 2 + lgamma(v / 2) + lgamma((v - 1) / 2)
    expected = {
        "MvNormal": ((x, 0 * x, cov), -(white[0] * x[0] + white[1] * x[1] + log_cov) / 2 - log(2 * mp.pi)),
        "Wishart": (
            (drawn, df, cov),
            ((v - 3) * log_drawn - v * log_cov - ratio[0, 0] - ratio[1, 1]) / 2 - constant,
        ),
        "InverseWishart": (
            (drawn, df, cov),
            (v * log_cov - (v + 3) * log_drawn - back[0, 0] - back[1, 1]) / 2 - constant,
        ),
    }
    for name, (arguments, value) in expected.items():
        assert FAMILIES[name].log_density(*arguments) == pytest.approx(float(value), rel=1e-8), name
