"""Latents that the data only compares with limits, against scipy and against the same models in closed form."""

import numpy as np
import pytest
from scipy import optimize, stats

import plates

X = np.random.default_rng(0).normal(size=60)
Y = (X + np.random.default_rng(1).normal(size=60) > 0).astype(int)
PRIORS, PARAMS = "a ~ Normal(0, 3); b ~ Normal(0, 3)", "param a; param b"
DIRECT = "observed y[n] ~ Bernoulli(normal_cdf(a + b * x[n]))"
LATENT = "z[n] ~ Normal(a + b * x[n], 1); observed y[n] ~ Bernoulli(z[n] > 0)"


def regression(shared, row):
    return plates.parse(f"{shared}\nplate n in N {{ input x[n] : real; {row} }}").observe(x=X, y=Y)


@pytest.mark.parametrize(
    "row",
    [
        LATENT,
        "e[n] ~ Normal(0, 1); observed y[n] ~ Bernoulli(a + b * x[n] - e[n] >= 0)",
        "e[n] ~ Normal(0, var=4); let u[n] = a + e[n] / 2; observed y[n] ~ Bernoulli(not -u[n] > b * x[n])",
        "z[n] ~ Normal(a, 1); let up[n] = -b * x[n] < z[n]; observed y[n] ~ Bernoulli(1) if up[n] else Bernoulli(0)",
    ],
)
def test_a_probit_in_any_spelling(row):
    model, direct = regression(PRIORS, row), regression(PRIORS, DIRECT)
    assert model.query("P(b)").mean == pytest.approx(direct.query("P(b)").mean, abs=1e-5)
    assert float(model.log_evidence()) == pytest.approx(float(direct.log_evidence()), abs=1e-4)
    new = {"x": [-1.0, 0.5]}
    assert model.predict("y", new).probs == pytest.approx(direct.predict("y", new).probs, abs=1e-5)
    fit, wanted = regression(PARAMS, row).fit(), regression(PARAMS, DIRECT).fit()
    assert fit.params == pytest.approx(wanted.params, abs=1e-4)
    assert fit.se == pytest.approx(wanted.se, rel=1e-3)
    assert (fit.log_likelihood, fit.bic) == pytest.approx((wanted.log_likelihood, wanted.bic))


def test_checking_leaves_out_the_row_with_its_latent():
    found, wanted = (regression(PRIORS, row).loo(seed=0) for row in (LATENT, DIRECT))
    assert found.pointwise == pytest.approx(wanted.pointwise, abs=0.1)


@pytest.mark.parametrize(
    ("law", "frozen"), [("Normal(x[n], 2)", stats.norm), ("Logistic(x[n], 2)", stats.logistic)]
)
def test_the_latent_keeps_to_its_side(law, frozen):
    model = regression("", f"z[n] ~ {law}; observed y[n] ~ Bernoulli(z[n] > 0)")
    assert list(model.marginals(seed=0)) == ["z"]
    assert ((model.sample(50, seed=0)["z"] > 0) == Y).all()
    found = model.query("P(z)", seed=0)
    for row in range(4):
        ends = {"lb": 0} if Y[row] else {"ub": 0}
        wanted = frozen.expect(loc=X[row], scale=2, conditional=True, **ends)
        assert found.mean[row] == pytest.approx(wanted, abs=1e-7 if frozen is stats.norm else 0.2)


CONDITIONS = {
    "abs(z[n] - x[n]) < 0.7": lambda z, x: abs(z - x) < 0.7,
    "abs(1 - z[n]) > x[n]": lambda z, x: abs(1 - z) > x,
    "floor(2 * z[n]) == floor(x[n])": lambda z, x: np.floor(2 * z) == np.floor(x),
    "floor(z[n]) == x[n]": lambda z, x: np.floor(z) == x,
    "z[n] > x[n] and z[n] < 1 or z[n] < -x[n]": lambda z, x: (z > x) & (z < 1) | (z < -x),
    "sum(z[n] > [1, -1, 0, 0]) == 3": lambda z, x: (z > 0) & (z < 1),
    "x[n] > 0 and z[n] > log(x[n])": lambda z, x: (x > 0) & (z > np.log(abs(x))),
    "(z[n] * exp(x[n]) > 1) == (x[n] > 0)": lambda z, x: (z * np.exp(x) > 1) == (x > 0),
    "(z[n] < x[n - 1] if n > 0 else z[n] < 0)": lambda z, x: z < np.r_[0, x[:-1]],
    "m - z[n] > x[n] * m": lambda z, x: 0.3 - z > x * 0.3,
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_conditions_against_a_fine_grid(condition):
    row = f"z[n] ~ StudentT(5, m, 1.5); observed y[n] ~ Bernoulli(0.9 if {condition} else 0.2)"
    found = regression("const m = 0.3", row).log_evidence()
    z = stats.t.ppf((np.arange(100_000)[:, None] + 0.5) / 100_000, 5, 0.3, 1.5)
    chance = 0.2 + 0.7 * CONDITIONS[condition](z, X).mean(axis=0)
    assert found.method == "exact"
    assert float(found) == pytest.approx(stats.bernoulli.logpmf(Y, chance).sum(), abs=2e-3)


@pytest.mark.parametrize("row", ["Bernoulli(z[n] * x[n] > 1)", "Bernoulli(sigmoid(z[n]) * (z[n] > -3))"])
def test_other_uses_are_left_as_written(row):
    with pytest.raises(plates.errors.NoExactRoute):
        regression("", f"z[n] ~ Normal(0, 1); observed y[n] ~ {row}").log_evidence(method="exact")


@pytest.mark.parametrize(
    ("cuts", "level"),
    [
        ("param c : ordered[2]", "sum(z[n] > c)"),
        ("param c0; param c1", "0 if z[n] < c0 else 1 if z[n] < c1 else 2"),
    ],
)
def test_fitted_thresholds(cuts, level):
    y = ((X + np.random.default_rng(2).logistic(size=60))[:, None] > [-1, 1]).sum(axis=1)
    latent = f"z[n] ~ Logistic(b * x[n], 1); observed y[n] ~ Categorical(eye(3)[{level}])"
    found, wanted = (
        plates.parse(f"param b; {shared}\nplate n in N {{ input x[n] : real; {row} }}")
        .observe(x=x, y=y)
        .fit()
        for shared, row, x in [
            (cuts, latent, X),
            ("param c : ordered[2]", "observed y[n] ~ OrderedLogistic(b * x[n], c)", X),
        ]
    )
    assert np.hstack(list(found.params.values())) == pytest.approx(
        np.hstack(list(wanted.params.values())), abs=1e-4
    )


@pytest.mark.parametrize("unit", [1, 1e7, 1e-6])
def test_lifetimes_inspected_once(unit):
    at = np.exp(X) * unit
    dead = (1.5 * unit * np.random.default_rng(3).weibull(2, 60) < at).astype(int)
    text = """param k : positive; param s : positive
    plate n in N { input at[n] : positive; life[n] ~ Weibull(k, s); observed dead[n] ~ Bernoulli(life[n] < at[n]) }"""

    def loss(logs):
        law = stats.weibull_min(np.exp(logs[0]), scale=np.exp(logs[1]))
        return -np.where(dead, law.logcdf(at), law.logsf(at)).sum()

    fit = plates.parse(text).observe(at=at, dead=dead).fit()
    assert list(fit.params.values()) == pytest.approx(
        np.exp(optimize.minimize(loss, [0, np.log(unit)]).x), rel=1e-3
    )


def test_games_won_by_the_better_performance():
    rng = np.random.default_rng(4)
    first = rng.integers(6, size=80)
    second = (first + rng.integers(1, 6, size=80)) % 6
    data = {"i": first, "j": second, "won": (first - second + 3 * rng.normal(size=80) > 0).astype(int)}
    rows = [
        "p[g] ~ Normal(s[i[g]], 1); q[g] ~ Normal(s[j[g]], 1); observed won[g] ~ Bernoulli(p[g] > q[g])",
        "observed won[g] ~ Bernoulli(normal_cdf((s[i[g]] - s[j[g]]) / sqrt(2)))",
    ]
    head = """plate k in 6 { s[k] ~ Normal(0, 1) }
    plate g in G { input i[g] : index[6]; input j[g] : index[6]"""
    found, wanted = (plates.parse(f"{head}; {row} }}").observe(data).query("P(s)", seed=0) for row in rows)
    assert (abs(found.mean - wanted.mean) < 4 * np.hypot(found.error, wanted.error)).all()


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("shared", ["m ~ Logistic(0, 1)", "const m = 0.4"])
def test_new_rows_that_compare_a_shared_latent(shared, trained):
    text = (
        shared
        + """
    plate j in 2 { z[j] ~ Normal(m, 1) }
    plate n in N {
      k[n] ~ Bernoulli(0.5)
      plate j in 2 { observed y[n, j] ~ Bernoulli(0.9 if (z[j] > 0) == k[n] else 0.3) }
    }"""
    )
    model, old = plates.parse(text), [[1, 1], [1, 0]] * trained
    found = (model.observe(y=old) if trained else model).predict("k", {"y": [[0, 1]]}, seed=0)
    assert found.probs[0] == pytest.approx(model.observe(y=[*old, [0, 1]]).query("P(k)").probs[-1], abs=0.04)


def test_a_model_without_plates_is_fitted_to_its_rows():
    fit = (
        plates.parse("param m; z ~ Normal(m, 1); observed y ~ Bernoulli(z > 0)")
        .observe({"y": [1, 1, 0, 1]})
        .fit()
    )
    assert fit.params["m"] == pytest.approx(stats.norm.ppf(0.75), abs=1e-5)


def test_a_further_limit_that_is_only_asked_about():
    model = regression(
        "m ~ Normal(0, 1)", "z[n] ~ Normal(m, 1); let high[n] = z[n] > 1; observed y[n] ~ Bernoulli(z[n] > 0)"
    )
    m = np.linspace(-3, 3, 2_001)
    weights = stats.norm.pdf(m) * stats.binom.pmf(Y.sum(), len(Y), stats.norm.cdf(m))
    row, wanted = Y.argmax(), np.average(stats.norm.cdf(m - 1) / stats.norm.cdf(m), weights=weights)
    assert model.marginals()["high"].probs[row, 1] == pytest.approx(wanted, abs=1e-6)
    assert float(model.query(f"P(z[{row}] > 1)")) == pytest.approx(wanted, abs=1e-6)
