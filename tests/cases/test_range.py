"""Numbers that would leave the range of floating point, or cancel, if they were computed as written."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

import plates
from plates.errors import NotConverged, QueryError


def ask(text, query, **options):
    return plates.parse(text).query(query, seed=0, **options)


# Each likelihood is exp(k b) so far out, which moves the prior's mean by k.
TILTS = [
    (-45, "[sigmoid(-b), sigmoid(1 - b) - sigmoid(-b), 1 - sigmoid(1 - b)]", "Categorical(p)", 1, 1),
    (800, "exp([0, b]) / sum(exp([0, b]))", "Categorical(p)", 0, -1),
    (40, "sigmoid(b)", "Bernoulli(p)", 0, -1),
    (40, "1 / (1 + exp(-b))", "Binomial(3, p)", 0, -3),
    (800, "softmax([0, b, 1])", "Categorical(p)", 0, -1),
    (-800, "exp(b)", "Poisson(p)", 2, 2),
    (-800, "sigmoid(b)", "Geometric(p)", 2, 1),
    (50, "sigmoid(b)", "NegativeBinomial(3, p)", 2, -2),
]


@pytest.mark.parametrize("method", ["auto", "importance", "gibbs"])
@pytest.mark.parametrize(("mean", "link", "family", "y", "tilt"), TILTS)
def test_a_likelihood_that_rounds_to_zero_still_pulls(mean, link, family, y, tilt, method):
    text = f"b ~ Normal({mean}, 1); let p = {link}; observed y ~ {family}; data y = {y}"
    found = ask(text, "P(b)", method=method)
    assert found.mean == pytest.approx(mean + tilt, abs=4 * found.error)
    assert found.sd == pytest.approx(1, abs=1e-6 if method == "auto" else 0.1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("observed y ~ Bernoulli(sigmoid(38)); data y = 0", -38),
        ("const p = sigmoid(50); observed y ~ Bernoulli(p); data y = 0", -50),
        ("const p = 1e-20; observed y ~ Bernoulli(1 - (1 - p)^3); data y = 1", math.log(3e-20)),
        ("const p = 1e-20; observed y ~ Bernoulli(1 - (1 - p) * (1 - 2 * p)); data y = 1", math.log(3e-20)),
        ("observed y ~ Poisson(1e15); data y = 1000000000000000", -math.log(2e15 * math.pi) / 2),
        ("p ~ Beta(1e15, 1e15); observed y ~ Bernoulli(p); data y = 1", -math.log(2)),
        ("p ~ Dirichlet([1e18, 1e18, 2e18]); observed y ~ Categorical(p); data y = 0", -math.log(4)),
        ("r ~ Gamma(1e16, 5e15); observed y ~ Poisson(r); data y = 3", stats.poisson.logpmf(3, 2)),
        (
            "v ~ InverseGamma(1e16, 4e16); observed y ~ Normal(0, var=v); data y = 3",
            stats.norm.logpdf(3, 0, 2),
        ),
        ("p ~ Beta(1, 1); observed y ~ Binomial(10^15, p); data y = 300000000000000", -math.log(1e15)),
        ("r ~ Gamma(1, 1e-15); observed y ~ Poisson(r); data y = 1000000000000000", -math.log(1e15) - 1),
    ],
)
def test_evidence_keeps_its_digits(text, expected):
    assert ask(text, "log_evidence()") == pytest.approx(expected, abs=1e-6)


def test_huge_counts_choose_between_models():
    text = """
    z ~ Bernoulli(0.5); p ~ Beta(1 + z, 1)
    observed y ~ Binomial(10^15, p); data y = 300000000000000
    """
    assert ask(text, "P(z == 1)") == pytest.approx(0.6 / 1.6, abs=1e-6)


def test_a_concentration_may_be_huge():
    counts = [6, 5, 7, 6, 6, 7, 5]
    text = f"""
    k ~ LogNormal(0, 20)
    plate j in J {{ r[j] ~ Gamma(k, k / 6); observed y[j] ~ Poisson(r[j]) }}
    data y = {counts}
    """

    @mpmath.workdps(120)
    def weight(log):
        k = mpmath.exp(log)
        terms = (
            mpmath.rf(k, y) / mpmath.factorial(y) * (k / (k + 6)) ** k * (6 / (k + 6)) ** y for y in counts
        )
        return float(mpmath.fprod(terms)) * stats.norm.pdf(log, 0, 20)

    total = integrate.quad(weight, -20, 160, points=[0, 5, 20])[0]
    assert ask(text, "log_evidence()") == pytest.approx(math.log(total), abs=1e-6)


def test_one_outlying_predictor(reference_data):
    folder = reference_data / "posteriors" / "logistic_outlier"
    table = np.genfromtxt(folder / "data.csv", delimiter=",", names=True)
    a, b = np.meshgrid(np.linspace(-4.6, -1.8, 61), np.linspace(0.5, 1.4, 61))
    logits = (a[..., None] + b[..., None] * table["x"]) * (2 * table["y"] - 1)
    weights = special.softmax(special.log_expit(logits).sum(axis=-1) - (a**2 + b**2) / 200)
    found = plates.load(folder / "model.plate").query("P(b)")
    assert found.mean == pytest.approx((weights * b).sum(), abs=1e-4)
    assert found.sd == pytest.approx(0.051, abs=1e-3)


def test_a_factor_of_powers():
    found = ask("r ~ Exponential(1); factor f = r^254 * exp(-12882 * r)", "P(r)")
    assert (found.mean, found.sd) == pytest.approx((255 / 12883, math.sqrt(255) / 12883), rel=1e-7)


@pytest.mark.parametrize(
    ("text", "query", "sd"),
    [
        ("a ~ Normal(0, 1e6); b ~ Normal(a, 0.001)", "P(b - a)", 0.001),
        ("a ~ Normal(0, 1e6); b ~ Normal(a, 0.003); c ~ Normal(b - a, 0.004)", "P(c)", 0.005),
        (
            "a ~ Normal(0, 1e6); plate j in 3 { b[j] ~ Normal(a, 0.001) }",
            "P(b[0] - mean(b))",
            (2e-6 / 3) ** 0.5,
        ),
        (
            "plate t in 50 { x[t] ~ Normal(0, 1e6) if t == 0 else Normal(x[t-1], 0.001) }",
            "P(x[9] - x[8])",
            0.001,
        ),
        (
            "plate t in 50 { x[t] ~ Normal(0, 1e6) if t == 0 else Normal(x[t-1], 0.001) }",
            "P(x[29] - x[20])",
            0.003,
        ),
    ],
)
def test_a_small_difference_of_vague_gaussians(text, query, sd):
    found = ask(text, query)
    assert found.method == "exact"
    assert found.sd == pytest.approx(sd, rel=1e-6)


SHARP = "a ~ Beta(0.01, 0.01); b ~ Beta(0.01, 0.01)"
SURE = f"{SHARP}; observed y ~ Binomial(10, a); observed z ~ Binomial(10, b); data y = 10; data z = 10"


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("a ~ Beta(0.01, 0.01); observed y ~ Normal(a, 1); data y = 0.5", "a > 0.5"),
        (SURE, "a > b"),
        *((SHARP, event) for event in ("a > b", "a - b > 0", "1 < a / b", "1 - a < 1 - b")),
        ("a ~ Gamma(0.001, 0.001); b ~ Gamma(0.001, 0.001)", "a >= b"),
        ("p : simplex[3] ~ Dirichlet(0.001)", "p[0] > p[1]"),
        *(
            ("a ~ Normal(50, 1); b ~ Normal(50, 1)", f"{f.format('a')} > {f.format('b')}")
            for f in ("sigmoid({})", "exp(20 * {})", "tanh({})")
        ),
    ],
)
def test_rounding_makes_no_ties(text, event):
    found = ask(text, f"P({event})")
    assert found == pytest.approx(0.5, abs=4 * found.error)
    assert found.error < 0.01


def test_draws_that_have_lost_their_digits_are_not_compared():
    with pytest.raises(NotConverged, match="rounding"):
        ask(SURE, "P(a > b)", method="gibbs")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("x ~ Normal(0, 1)", "E(log(x))"),
        ("x ~ Normal(0, 1)", "P(log(x) < 0)"),
        ("x ~ Normal(0, 1); let small = sqrt(x) < 1", "P(small)"),
        ("x ~ Normal(0, 1)", "E(1 if log(x) < 0 else 2)"),
        ("x ~ Normal(0, 1); k ~ Bernoulli(0.5); observed y ~ Cauchy(x + k, 1); data y = 0", "P(log(x) < k)"),
        ("k ~ Binomial(2, 0.5)", "P(log(k - 1) < 0)"),
    ],
)
def test_what_is_undefined_is_not_compared(text, query):
    with pytest.raises(QueryError, match="undefined"):
        ask(text, query)


def test_a_guard_keeps_a_comparison_defined():
    inside = stats.norm.cdf(1) - 0.5
    guarded, given = (
        ask("x ~ Normal(0, 1)", q) for q in ("P(x > 0 and log(x) < 0)", "P(log(x) < 0 | x > 0)")
    )
    assert guarded == pytest.approx(inside, abs=4 * guarded.error)
    assert given == pytest.approx(2 * inside, abs=1e-4)


@pytest.mark.parametrize(("family", "df"), [("Cauchy(0, 2)", 1), ("StudentT(4, 0, 2)", 4)])
def test_heavy_tails_beyond_where_a_square_overflows(family, df):
    expected = stats.t.logpdf(1e100, df, 0, 2) - (df + 1) * math.log(1e200)
    assert ask(f"observed y ~ {family}; data y = -1e300", "log_evidence()") == pytest.approx(expected)
    text = f"m ~ Normal(0, 1); observed y ~ {family.replace('0,', 'm,')}; data y = 1e300"
    assert ask(text, "P(m)").sd == pytest.approx(1, abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_gibbs_is_quiet_on_a_sharp_beta():
    text = "a ~ Beta(0.01, 0.01); observed y ~ Normal(a, 1); data y = 0.5"
    found = ask(text, "P(a > 0.5)", method="gibbs")
    assert found == pytest.approx(0.5, abs=4 * found.error)
