"""One table of checks against scipy.stats for every family."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from plates.builtins.families import FAMILIES
from plates.builtins.supports import messages
from plates.errors import LimitError

pytestmark = pytest.mark.filterwarnings("error")

P = np.array([0.2, 0.5, 0.3])
MANY = np.arange(40) % 7 / np.sum(np.arange(40) % 7)
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
CUTS = np.array([-1.0, 0.5, 2.0])
ORDINAL = np.diff([0, *stats.logistic.cdf(CUTS - 0.4), 1])
LEVELS = np.array([0.013, 0.31, 0.52, 0.77, 0.993])


@dataclass
class Case:
    name: str
    arguments: tuple
    peer: object
    keywords: tuple = ()

    @property
    def family(self):
        return FAMILIES[self.name].for_keywords(self.keywords).sized((3, 3))

    def draws(self, count):
        return self.family.sample(np.random.default_rng(0), (count,), *self.arguments)

    def peer_log_density(self, x):
        if self.family.rank == 2:
            x = np.moveaxis(x, 0, -1)
        elif self.name == "Dirichlet":
            x = x.T
        return self.peer.logpmf(x) if hasattr(self.peer, "logpmf") else self.peer.logpdf(x)


SCALARS = [
    Case("Bernoulli", (0.3,), stats.bernoulli(0.3)),
    Case("Categorical", (P,), stats.rv_discrete(values=(range(3), P))),
    Case("Categorical", (MANY,), stats.rv_discrete(values=(range(40), MANY))),
    Case("Binomial", (12, 0.3), stats.binom(12, 0.3)),
    Case("Poisson", (3.4,), stats.poisson(3.4)),
    Case("Geometric", (0.3,), stats.geom(0.3, loc=-1)),
    Case("NegativeBinomial", (2.5, 0.3), stats.nbinom(2.5, 0.3)),
    Case("DiscreteUniform", (-2, 4), stats.randint(-2, 5)),
    Case("Normal", (1.5, 2.0), stats.norm(1.5, 2)),
    Case("Beta", (9, 5), stats.beta(9, 5)),
    Case("Gamma", (2.5, 4.0), stats.gamma(2.5, scale=0.25)),
    Case("InverseGamma", (4.5, 2.0), stats.invgamma(4.5, scale=2)),
    Case("Exponential", (4.0,), stats.expon(scale=0.25)),
    Case("Uniform", (-1.0, 3.0), stats.uniform(-1, 4)),
    Case("LogNormal", (0.5, 0.7), stats.lognorm(0.7, scale=np.exp(0.5))),
    Case("StudentT", (4.5, 1.0, 2.0), stats.t(4.5, 1, 2)),
    Case("Laplace", (1.0, 2.0), stats.laplace(1, 2)),
    Case("Cauchy", (1.0, 2.0), stats.cauchy(1, 2)),
    Case("HalfNormal", (2.0,), stats.halfnorm(scale=2)),
    Case("HalfCauchy", (2.0,), stats.halfcauchy(scale=2)),
    Case("Weibull", (1.7, 2.0), stats.weibull_min(1.7, scale=2)),
    Case("Logistic", (1.0, 2.0), stats.logistic(1, 2)),
    Case("Gumbel", (1.0, 2.0), stats.gumbel_r(1, 2)),
    Case("Pareto", (1.5, 3.0), stats.pareto(3, scale=1.5)),
    Case("SkewNormal", (1.0, 2.0, 3.0), stats.skewnorm(3, 1, 2)),
    Case("BetaBinomial", (12, 2.5, 4.0), stats.betabinom(12, 2.5, 4)),
    Case("NegativeBinomial", (3.3, 2.5), stats.nbinom(2.5, 2.5 / 5.8), ("mean", "shape")),
    Case("OrderedLogistic", (0.4, CUTS), stats.rv_discrete(values=(range(4), ORDINAL))),
]
ARRAYS = [
    Case("Multinomial", (7, P), stats.multinomial(7, P)),
    Case("MvNormal", (P, COV), stats.multivariate_normal(P, COV)),
    Case("Dirichlet", (10 * P,), stats.dirichlet(10 * P)),
    Case("Wishart", (5.5, COV), stats.wishart(5.5, COV)),
    Case("InverseWishart", (14.5, COV), stats.invwishart(14.5, COV)),
]
# scipy lacks these, or their summaries: `test_other_families.py` has their checks.
OTHERS = [
    Case("HalfStudentT", (4.5, 2.0), None),
    Case("VonMises", (1.0, 2.5), None),
    Case("MvStudentT", (5.5, P, COV), None),
    Case("DirichletMultinomial", (7, 10 * P), None),
    Case("LKJ", (2.5,), None),
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def test_the_table_covers_every_family():
    assert {case.name for case in SCALARS + ARRAYS + OTHERS} == set(FAMILIES) - {"Flat"}


@each(SCALARS)
def test_scalar_density_inside_and_outside_the_support(case):
    x = np.concatenate([case.draws(20), [-np.inf, -3, -0.5, 0, 0.5, 1, 2.5, 41]])
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(case.peer_log_density(x), nan=-np.inf, neginf=-np.inf)
    assert_allclose(case.family.log_density(x, *case.arguments), expected, rtol=1e-11)
    assert case.family.log_density(np.inf, *case.arguments) == -np.inf


@each(SCALARS)
def test_scalar_summaries(case):
    family, arguments, peer = case.family, case.arguments, case.peer
    x = np.concatenate([case.draws(20), [-np.inf, -3, 0, 0.5, 41, np.inf]])
    assert_allclose(family.mean(*arguments), peer.mean())
    assert_allclose(family.variance(*arguments), peer.var())
    assert_allclose(family.cdf(x, *arguments), peer.cdf(x), atol=1e-14)
    assert_allclose(family.quantile(LEVELS, *arguments), peer.ppf(LEVELS))
    assert_allclose(family.bounds(*arguments), peer.support())
    assert_allclose(family.quantile([0, 1, 2], *arguments), [*peer.support(), np.nan])


@each(SCALARS + ARRAYS + OTHERS)
def test_draws_follow_the_cdf_of_each_cell(case):
    draws = case.draws(20_000)
    assert (draws.dtype.kind == "i") == (case.family.kind in ("int", "index"))
    for x in draws[:8]:
        assert_allclose((draws <= x).mean(axis=0), case.family.cdf(x, *case.arguments), atol=0.015)


@each(ARRAYS)
def test_array_density_and_summaries(case):
    family, arguments, peer = case.family, case.arguments, case.peer
    x = case.draws(10)
    assert_allclose(family.log_density(x, *arguments), case.peer_log_density(x))
    assert_allclose(family.mean(*arguments), peer.mean() if callable(peer.mean) else peer.mean)
    variance = peer.var() if hasattr(peer, "var") else np.diag(peer.cov() if callable(peer.cov) else peer.cov)
    assert_allclose(family.variance(*arguments), variance)
    theirs = peer.rvs(20_000, random_state=0)
    quantile = family.quantile(0.3, *arguments)
    assert ((theirs < quantile).mean(axis=0) < 0.315).all()
    assert ((theirs <= quantile).mean(axis=0) > 0.285).all()


@each(SCALARS + ARRAYS)
def test_no_draw_is_denser_than_the_mode(case):
    mode = case.family.mode(*case.arguments)
    if "Uniform" in case.name or case.name in ("SkewNormal", "OrderedLogistic") or case.arguments[0] is MANY:
        assert np.isnan(mode)
    else:
        densities = case.family.log_density(case.draws(2000), *case.arguments)
        assert densities.max() <= case.family.log_density(mode, *case.arguments) + 1e-12


@each(SCALARS + ARRAYS + OTHERS)
def test_arguments_broadcast(case):
    family = case.family
    x = case.draws(5)
    for slot, argument in enumerate(case.arguments):
        arguments = list(case.arguments)
        arguments[slot] = np.broadcast_to(argument, (2, 1, *np.shape(argument)))
        expected = np.broadcast_to(family.log_density(x, *case.arguments), (2, 5))
        assert_allclose(family.log_density(x, *arguments), expected, strict=True)
        assert family.mean(*arguments).shape == (2, 1, *x.shape[1:])
        assert family.cdf(x, *arguments).shape == (2, *x.shape)
        for shape in [(3, 2, 5), (2, 0)]:
            draws = family.sample(np.random.default_rng(0), shape, *arguments)
            assert draws.shape == shape + x.shape[1:]
            assert np.isfinite(family.log_density(draws, *arguments)).all()


@pytest.mark.parametrize(
    ("name", "arguments", "certain"),
    [
        ("Bernoulli", (0,), 0),
        ("Bernoulli", (1,), 1),
        ("Binomial", (2, 0), 0),
        ("Binomial", (2, 1), 2),
        ("Binomial", (0, 0.5), 0),
        ("Poisson", (0,), 0),
        ("Geometric", (1,), 0),
        ("NegativeBinomial", (2, 1), 0),
        ("Categorical", ([0, 1, 0],), 1),
        ("DiscreteUniform", (2, 2), 2),
    ],
)
def test_point_masses(name, arguments, certain):
    family, x = FAMILIES[name], np.arange(4)
    assert_allclose(np.exp(family.log_density(x, *arguments)), x == certain, atol=1e-15)
    assert (family.sample(np.random.default_rng(0), (50,), *arguments) == certain).all()
    assert family.mode(*arguments) == family.quantile(0.5, *arguments) == certain


def test_narrow_integers_do_not_wrap_round():
    assert_allclose(FAMILIES["Poisson"].log_density(np.uint8([255]), 200), stats.poisson(200).logpmf(255))


def test_data_far_from_the_origin_loses_no_accuracy():
    near = np.array([0.25, -1.5, 0.75])
    far = FAMILIES["MvNormal"].log_density(near + 1e8, np.full(3, 1e8), COV)
    assert_allclose(far, stats.multivariate_normal(cov=COV).logpdf(near), rtol=1e-13)
    assert_allclose(FAMILIES["Normal"].log_density(near + 1e8, 1e8, 1), stats.norm.logpdf(near))


@pytest.mark.parametrize("rows", [(), (4,), (2, 1, 1)])
@pytest.mark.parametrize("matrices", [(), (4,), (3, 1)])
def test_each_vector_meets_its_own_covariance(rows, matrices):
    rng = np.random.default_rng(0)
    x, cov = rng.normal(size=(*rows, 3)), FAMILIES["Wishart"].sample(rng, matrices, 6, COV)
    expected = np.vectorize(
        lambda x, cov: stats.multivariate_normal(P, cov).logpdf(x), signature="(d),(d,d)->()"
    )
    assert_allclose(FAMILIES["MvNormal"].log_density(x, P, cov), expected(x, cov))


def test_tiny_concentrations_give_draws_inside_the_support():
    rng = np.random.default_rng(0)
    corners = FAMILIES["Dirichlet"].sample(rng, (20_000,), 1e-6 * P)
    assert_allclose(corners.sum(axis=-1), 1)
    assert_allclose(corners.mean(axis=0), P, atol=0.015)
    for name in ("Gamma", "InverseGamma", "Beta"):
        draws = FAMILIES[name].sample(rng, (1000,), 1e-4, 1e-4)
        assert np.isfinite(FAMILIES[name].log_density(draws, 1e-4, 1e-4)).all()


def test_counts_too_large_to_draw_are_refused():
    for name, argument in [("Poisson", 1e30), ("Geometric", 1e-30)]:
        with pytest.raises(LimitError, match="too large"):
            FAMILIES[name].sample(np.random.default_rng(0), (3,), argument)


def test_alternative_keywords():
    normal = FAMILIES["Normal"]
    assert normal.canonical({"mean": 1, "var": 4}) == normal.canonical({"mean": 1, "precision": 0.25})
    assert normal.canonical({"mean": 1, "var": 4}) == (1, 2)
    assert_allclose(FAMILIES["MvNormal"].canonical({"mean": P, "precision": np.linalg.inv(COV)})[1], COV)
    assert_allclose(FAMILIES["Categorical"].canonical({"p": [0.3333] * 3})[0], 1 / 3)


@each(SCALARS + ARRAYS)
def test_only_invalid_arguments_are_faults(case):
    named = {slot.name: value for slot, value in zip(case.family.parameters, case.arguments, strict=True)}
    assert not case.family.broken_rules(named)
    for name, value in named.items():
        broken = case.family.broken_rules(named | {name: np.stack([value, np.nan * value])})
        assert broken[0].broken.tolist() == [False, True]
        assert name in messages(broken)


@pytest.mark.parametrize(
    ("name", "named", "reason"),
    [
        ("Normal", {"mean": 0, "var": -1}, "var must be positive and finite, not -1"),
        ("Categorical", {"p": [0.5, 0.3, 0.1]}, "p must sum to 1, not 0.9"),
        ("Binomial", {"n": 2.5, "p": 0.5}, "n must be a whole number"),
        ("Geometric", {"p": 0}, "p must be above 0"),
        ("Uniform", {"low": 1, "high": 1}, "low must be below high"),
        ("MvNormal", {"mean": [0, 0], "cov": [[1, 1], [1, 1]]}, "positive definite"),
        ("MvNormal", {"mean": [0, 0], "precision": [[1, 0.5], [0, 1]]}, "precision must be symmetric"),
        ("Wishart", {"df": 2, "scale": COV}, "df must be above 2"),
    ],
)
def test_faults_name_their_cause(name, named, reason):
    assert reason in messages(FAMILIES[name].broken_rules(named))


def test_a_covariance_may_mix_units():
    assert not FAMILIES["MvNormal"].broken_rules({"mean": 0, "cov": np.diag([1e-20, 1e20])})


def test_a_beta_density_needs_no_scipy():
    program = (
        "import sys; from plates.builtins.families import FAMILIES;"
        "FAMILIES['Beta'].log_density(0.5, 9, 5); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
