"""Truncation, censoring, flat priors, ordered and correlation types and functions, through queries and fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import plates
from plates.density.propriety import require_proper
from plates.errors import DataError, Improper, ModelError

RNG = np.random.default_rng(0)
X = RNG.normal(size=50)
Y = 1 + 2 * X + RNG.normal(size=50)
LINE = "plate n in N { input x[n]; observed y[n] ~ Normal(%s, s) }"
LINKED = """plate j in 5 { u[j] ~ Normal(%s) }
plate n in N { input x[n]; observed y[n] ~ Bernoulli(sigmoid(u[n %% 5] + %s)) }"""
LOGIT = "plate n in N { input x[n]; observed y[n] ~ Bernoulli(sigmoid(%s)) }"
GROUPS = "plate j in J { e[j] ~ Normal(%s); observed y[j] ~ Normal(e[j], 1) }"


def model(text, **data):
    return plates.parse(text).observe(data) if data else plates.parse(text)


def mean_under(density, low=-12, high=12):
    total, first = (integrate.quad(lambda x, p=p: x**p * density(x), low, high)[0] for p in (0, 1))
    return first / total


def test_a_truncated_prior_far_in_the_tail():
    found = model("x ~ Truncated(Normal(0, 1), low=40)")
    peer = stats.truncnorm(40, np.inf)
    assert found.query("P(x)").mean == pytest.approx(peer.mean(), abs=1e-8)
    assert found.query("P(x > 40.1)") == pytest.approx(peer.sf(40.1))


@pytest.mark.parametrize("method", ["quadrature", "importance", "nuts", "gibbs"])
def test_a_tobit_mean_under_a_truncated_prior(method):
    y = np.maximum(Y[:12], 0)
    text = "m ~ Truncated(StudentT(3, 0, 2), high=1)\nplate n in N { observed y[n] ~ Censored(Normal(m, 2), low=0) }"
    found = model(text, y=y).query("E(m)", method=method, seed=1)

    def density(m):
        return (
            stats.t.pdf(m, 3, 0, 2)
            * np.where(y > 0, stats.norm.pdf(y, m, 2), stats.norm.cdf(0, m, 2)).prod()
            * 1e9
        )

    assert found == pytest.approx(mean_under(density, high=1), abs=4 * found.error + 1e-7)


def test_a_censored_variable_has_an_atom():
    alone = model("y ~ Censored(Normal(0, 1), low=0)")
    assert alone.query("P(y == 0)") == pytest.approx(0.5)
    assert alone.query("E(y)") == pytest.approx(stats.norm.pdf(0))
    read = model("y ~ Censored(Normal(0, 1), low=0)\nobserved z ~ Normal(y, 1)\ndata z = 0.3")
    atom = stats.norm.pdf(0.3) / 2
    rest = integrate.quad(lambda y: stats.norm.pdf(y) * stats.norm.pdf(0.3, y), 0, 12)[0]
    assert read.query("log_evidence()") == pytest.approx(np.log(atom + rest), abs=1e-6)
    assert read.query("P(y == 0)") == pytest.approx(atom / (atom + rest), abs=1e-4)
    assert read.marginals()["y"].mean == pytest.approx(read.query("E(y)"), abs=1e-5)


def test_a_gap_in_a_censored_chain():
    text = """plate t in 4 { observed y[t] ~ Censored(Normal(y[t-1] - 1, 1), low=0) if t > 0 else Normal(1, 1) }
    data y = [1, ?, 0.5, 0]"""
    atom = 0.5 * stats.norm.pdf(0.5, -1)
    total, first = (
        integrate.quad(lambda y, p=p: y**p * stats.norm.pdf(y) * stats.norm.pdf(0.5, y - 1), 0, 12)[0]
        for p in (0, 1)
    )
    assert model(text).query("E(y[1])") == pytest.approx(first / (total + atom), abs=1e-4)


def test_a_flag_speaks_only_of_a_recorded_value():
    text = """r ~ Gamma(1, 1)
    plate n in 4 { input c[n] : {0, 1}; observed t[n] ~ Censored(Exponential(r), right=c[n]) }
    data t = [1, 2, 3, ?]; data c = [0, 1, 0, 1]"""
    assert model(text).query("E(r)") == pytest.approx(3 / 7)
    assert model(text).query("P(t[3] > 1)") == pytest.approx((7 / 8) ** 3)


def test_censored_and_truncated_counts():
    masses = stats.poisson.pmf(range(5), 2)
    assert_allclose(
        model("k ~ Censored(Poisson(2), high=3)").query("P(k)").probs, [*masses[:3], 1 - masses[:3].sum()]
    )
    found = model("k ~ Truncated(Poisson(2), 1, 4)\nobserved y ~ Binomial(k, 0.5)\ndata y = 1").query("P(k)")
    weights = masses[1:] * stats.binom.pmf(1, range(1, 5), 0.5)
    assert_allclose(found.probs, weights / weights.sum())


def test_data_outside_the_bounds_is_named():
    with pytest.raises(DataError, match="at least its low bound, 1, not 0"):
        model("plate n in N { observed y[n] ~ Truncated(Poisson(2), low=1) }", y=[1, 0]).query(
            "log_evidence()"
        )


def test_a_zero_truncated_fit():
    rate = model(
        "param r\nplate n in N { observed y[n] ~ Truncated(Poisson(r), low=1) }", y=[1, 2, 1, 1, 3]
    ).fit()
    assert rate.params["r"] / -np.expm1(-rate.params["r"]) == pytest.approx(1.6)


@pytest.mark.parametrize("shape", [5, -3])
def test_a_skewed_fit_leaves_the_symmetric_point(shape):
    y = stats.skewnorm(shape, 10, 2).rvs(500, random_state=1)
    fit = model("param m, s, a\nplate n in N { observed y[n] ~ SkewNormal(m, s, a) }", y=y).fit()
    assert_allclose([fit.params[name] for name in "ams"], stats.skewnorm.fit(y), rtol=1e-3)


def test_a_flat_regression_is_exact():
    design = np.c_[np.ones(50), X]
    best, (squares,), *_ = np.linalg.lstsq(design, Y)
    found = model(
        "a, b ~ Flat()\nv ~ InverseGamma(1, 1)\nlet s = sqrt(v)\n" + LINE % "a + b * x[n]", x=X, y=Y
    )
    slope, scale = found.query("P(b)"), (2 + squares) / 50 * np.linalg.inv(design.T @ design)[1, 1]
    assert slope.method == "exact"
    assert_allclose([slope.mean, slope.sd], [best[1], np.sqrt(scale * 50 / 48)])
    restricted = model("a, b ~ Flat()\nparam s : positive\n" + LINE % "a + b * x[n]", x=X + 1e6, y=Y).fit()
    assert restricted.params["s"] == pytest.approx(np.sqrt(squares / 48), rel=1e-5)


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("m : positive ~ Flat()\nplate j in 3 { observed y[j] ~ Poisson(m) }\ndata y = [1, 2, 3]", 7 / 3),
        ("m : unit ~ Flat()\nobserved y ~ Binomial(10, m)\ndata y = 0", 1 / 12),
    ],
)
def test_flat_priors_are_conjugate(text, mean):
    assert model(text).query("E(m)", method="exact") == pytest.approx(mean)


ROWS = "plate n in N { observed y[n] ~ %s }"
MIXTURE = "plate n in N { z[n] ~ [0.5, 0.5]; observed y[n] ~ Normal(a[z[n]], 1) }"
IMPROPER = {
    "collinear": ("a, b, c ~ Flat()\nconst s = 1\n" + LINE % "a + c + b * x[n]", {"x": X, "y": Y}),
    "one row": ("a, b ~ Flat()\nconst s = 1\n" + LINE % "a + b * x[n]", {"x": X[:1], "y": Y[:1]}),
    "scale": ("a, b ~ Flat()\ns : positive ~ Flat()\n" + LINE % "a + b * x[n]", {"x": X[:3], "y": Y[:3]}),
    "separated": ("a, b ~ Flat()\n" + LOGIT % "a + b * x[n]", {"x": X, "y": X > 0.3}),
    "partly separated": (
        "a, b ~ Flat()\n" + LOGIT % "a + b * x[n]",
        {"x": (X > 0) * 1.0, "y": (Y > 2) & (X > 0)},
    ),
    "collinear logit": (
        "a, b, c ~ Flat()\n" + LOGIT % "a + b * x[n] + c * (2 * x[n] + 1)",
        {"x": X, "y": Y > 1},
    ),
    "mixture": ("a : ordered[2] ~ Flat()\n" + MIXTURE, {"y": Y}),
    "two groups": ("a ~ Flat()\nt : positive ~ Flat()\n" + GROUPS % "a, t", {"y": Y[:2]}),
    "log scale": ("a ~ Flat()\n" + GROUPS % "0, exp(a)", {"y": Y[:8]}),
    "log scale under a flat mean": ("a, m ~ Flat()\n" + GROUPS % "m, exp(a)", {"y": Y[:8] / 4}),
    "log scale under a link": ("a, m ~ Flat()\n" + LINKED % ("m, exp(a)", "0"), {"x": X, "y": Y > 1}),
    "two intercepts": ("a, m ~ Flat()\n" + LINKED % ("m, 1", "a"), {"x": X, "y": Y > 1}),
    "separated beside effects": ("a, m ~ Flat()\n" + LINKED % ("m, 1", "a * x[n]"), {"x": X, "y": X > 0.3}),
    "first level without events": (
        "a : real[4] ~ Flat()\n" + LOGIT % "a @ [1, x[n], n % 3 == 1, n % 3 == 2]",
        {"x": X, "y": (Y > 2 * X + 1) & (np.arange(50) % 3 > 0)},
    ),
    "beta-binomial": (
        "a, b : positive ~ Flat()\nplate n in N { p[n] ~ Beta(a, b); observed y[n] ~ Binomial(9, p[n]) }",
        {"y": np.arange(50) % 6},
    ),
    "angle": ("a ~ Flat()\nplate n in N { observed y[n] ~ VonMises(a, 2) }", {"y": Y}),
    "shape and scale": ("a, b : positive ~ Flat()\n" + ROWS % "Weibull(a, b)", {"y": np.exp(Y)}),
    "shape and mean": ("a, b : positive ~ Flat()\n" + ROWS % "Gamma(a, a / b)", {"y": np.exp(Y)}),
    "equal data": ("a, b ~ Flat()\n" + ROWS % "Normal(a, exp(b))", {"y": [0.1] * 7}),
    "data at a known mean": ("a ~ Flat()\n" + ROWS % "Normal(0, exp(a))", {"y": [0.0] * 70}),
    "perfect line": (
        "a, b ~ Flat()\ns : positive ~ Flat()\n" + LINE % "a + b * x[n]",
        {"x": X, "y": 0.3 + 1.1 * X},
    ),
    "no data": ("a ~ Flat()\nb ~ Normal(a, 1)", {}),
}


@pytest.mark.parametrize(("text", "data"), IMPROPER.values(), ids=IMPROPER)
def test_an_improper_posterior_is_refused(text, data):
    for ask in (lambda m: m.query("P(a)"), lambda m: m.sample(5), lambda m: m.explain("P(a)")):
        with pytest.raises(Improper):
            ask(model(text, **data))


def test_a_flat_scale_of_a_long_heavy_tailed_walk_is_proper():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.standard_t(3, 300).cumsum(), 0.3)
    walk = "x[t] ~ Normal(0, 3) if t == 0 else StudentT(3, x[t-1], q); observed y[t] ~ Normal(x[t], 0.3)"
    found = model(f"q : positive ~ Flat()\nplate t in T {{ {walk} }}", y=y).query("P(q)", seed=0)
    assert found.mean == pytest.approx(1, abs=3 * found.sd)


def test_a_flat_scale_of_five_groups_is_proper():
    text = "m ~ Flat()\ns : positive ~ Flat()\n" + LINKED % ("m, s", "0")
    assert require_proper(model(text, x=X, y=Y > 1)._compiled.problem())


def test_a_flat_prior_has_no_evidence_and_no_improper_fit():
    with pytest.raises(Improper, match="loo"):
        model("a ~ Flat()\nconst s = 1\n" + LINE % "a", x=X, y=Y).query("log_evidence()")
    with pytest.raises(Improper, match="a, c"):
        model("a, c ~ Flat()\nparam s : positive\n" + LINE % "a + c", x=X, y=Y).fit()


@pytest.mark.parametrize(
    ("law", "density"),
    [
        ("Cauchy(m, 1)", stats.cauchy.pdf),
        ("Laplace(m, 1)", stats.laplace.pdf),
        ("Logistic(m, 1)", stats.logistic.pdf),
    ],
)
def test_a_proper_posterior_is_not_refused(law, density):
    found = model(f"m ~ Flat()\nplate n in N {{ observed y[n] ~ {law} }}", y=Y[:4] + 1e5).query("E(m)")
    assert found - 1e5 == pytest.approx(
        mean_under(lambda m: 1e4 * density(Y[:4] - m).prod(), -40, 40), abs=1e-4
    )


def test_a_small_noise_and_a_flat_shape_and_rate_are_proper():
    y = 1.7e9 + 1e-3 * Y
    found = model("a, b ~ Flat()\n" + ROWS % "Normal(a, exp(b))", y=y).query("E(exp(2 * b))")
    assert found == pytest.approx(np.var(y) * len(y) / (len(y) - 3), rel=1e-2)
    y = np.exp(Y[:8] / 4)  # the rate is integrated out by hand
    found = model("a, b : positive ~ Flat()\n" + ROWS % "Gamma(a, b)", y=y).query("E(a)", seed=0)
    a = np.linspace(1e-3, 500, 100_000)
    logs = special.gammaln(8 * a + 1) - 8 * special.gammaln(a) + a * (np.log(y).sum() - 8 * np.log(y.sum()))
    assert found == pytest.approx(a @ special.softmax(logs), rel=1e-3)


def test_a_flat_covariance_is_proper():
    y = np.c_[X, Y]
    found = model("s : cov[2] ~ Flat()\nplate n in N { observed y[n] : real[2] ~ MvNormal([0, 0], s) }", y=y)
    assert_allclose(found.query("P(s)", seed=0).mean, y.T @ y / (len(y) - 6), rtol=1e-2)


def test_an_ordered_vector_is_sorted_draws():
    found = model("c : ordered[2] ~ Exponential(1)\nobserved y ~ Normal(c[1], 1)\ndata y = 2")
    largest = mean_under(lambda x: 2 * np.exp(-x) * -np.expm1(-x) * stats.norm.pdf(2, x), 0)
    assert found.query("E(c[1])") == pytest.approx(largest, abs=1e-5)
    assert found.query("E(c[1])", method="nuts", seed=1) == pytest.approx(largest, abs=0.08)


def test_a_correlation():
    y = np.c_[X, Y / 2][:10]
    text = "%s\nplate n in N { observed y[n] ~ MvNormal(0, R) }"

    def likelihood(rho):
        return 1e12 * stats.multivariate_normal.pdf(y, cov=[[1, rho], [rho, 1]]).prod()

    mean = mean_under(lambda rho: (1 - rho**2) * likelihood(rho), -1, 1)
    assert model(text % "R : corr[2] ~ LKJ(2)", y=y).query("E(R[0, 1])") == pytest.approx(mean, abs=1e-6)
    best = max(np.linspace(-0.99, 0.99, 397), key=likelihood)
    assert model(text % "param R : corr[2]", y=y).fit().params["R"][0, 1] == pytest.approx(best, abs=0.005)


def test_a_saturated_probit():
    found = model("observed y ~ Bernoulli(normal_cdf(50))\ndata y = 0").query("log_evidence()")
    assert found == pytest.approx(special.log_ndtr(-50))


def test_linear_functions_stay_exact():
    found = model("e : real[3] ~ Normal(0, 1)\nlet w = cumsum(e)\nlet O = outer(e, [1, 2])")
    assert_allclose(found.query("P(w)", method="exact").sd, np.sqrt([1, 2, 3]))
    assert_allclose(found.query("P(O)", method="exact").sd, [[1, 2]] * 3)


FUNCTIONS = """let line(x, b) = a + b * x
let Noisy(m) = Normal(m, 2)
a ~ Noisy(0)
observed y ~ Noisy(line(b=3, x=line(1, 1)))
"""


def test_functions_are_written_out_told_and_saved(tmp_path):
    found = model(FUNCTIONS)
    assert_allclose([(y := found.query("P(y)", method="exact")).mean, y.sd], [3, np.sqrt(68)])
    assert found.query("E(line(2, 5))") == pytest.approx(10)
    assert "line(x, b) = a + b * x" in found.story()
    found.save(tmp_path / "saved.plate")
    assert plates.load(tmp_path / "saved.plate").query("E(y)") == pytest.approx(3)


DOUBLING = "let f0(x) = x + x\n" + "".join(f"let f{n + 1}(x) = f{n}(f{n}(x))\n" for n in range(8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("let f(x) = g(x)\nlet g(x) = f(x) + 1", "f calls itself"),
        ("let f(x, x) = x", "different names"),
        ("let f(x) = x\nlet f(y) = y", "defined twice"),
        ("let f(x) = x\nlet y = f(1, 2)", "takes 1 argument"),
        ("const f(x) = x", "only a let"),
        (DOUBLING, "too large"),
        ("x ~ Truncated(Normal(0, 1))", "needs a distribution and a bound"),
        ("x ~ Truncated(Gamma(1, 1), high=-1)", "must leave some values"),
        ("x ~ Truncated(Dirichlet([1, 1]), low=0)", "distributions of one number"),
        ("x ~ Truncated(Censored(Normal(0, 1), low=0), high=1)", "outermost"),
        ("x ~ Censored(Normal(0, 1), low=0, right=1)", "limits or flags"),
        ("x : {a, b} ~ OrderedLogistic(0, [0, 1])", "one cut fewer"),
        ("x ~ OrderedLogistic(0, [1, 0])", "must rise"),
        ("x : int ~ Flat()", "continuous types"),
        ("const R : corr[2] = [[2, 0], [0, 1]]", "ones on its diagonal"),
        ("let x = inverse([1, 2])", "square matrix"),
    ],
)
def test_faults(text, message):
    with pytest.raises(ModelError, match=message):
        plates.parse(text)


def test_a_prediction_needs_no_flag_and_an_uncensored_rival_is_marked():
    text = "r ~ Gamma(2, 1)\nplate n in N { input x[n]; input died[n] : {0, 1}; observed y[n] ~ %s }"
    data = {"x": [1, 2, 1], "died": [1, 0, 1], "y": [0.5, 2, 1]}
    censored = model(text % "Censored(Exponential(r * x[n]), right=1 - died[n])", **data)
    found = censored.predict("y", {"x": [2.0]}, seed=0)
    assert found.quantile(0.5) == pytest.approx(stats.lomax(4, scale=6.5 / 2).median(), rel=0.05)
    both = plates.compare({"a": censored, "b": model(text % "Exponential(r * x[n])", **data)}, seed=0)
    assert "censor them all" in both.notes[-1]
