"""Fits that are apt to stop short of the maximum, or to have none, against independent answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import plates
from plates.errors import FitError
from tests.fitting import models, zoo

STEPS = np.arange(12.0)
CLASSES = [0, 0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 1]
LOGISTIC = "Bernoulli(sigmoid(a + b * x[n]))"


def fitted(params, law, x, y, **options):
    text = zoo.rows(params, "input x[n] : real", f"observed y[n] ~ {law}")
    return plates.parse(text).observe(x=x, y=y).fit(**options)


@pytest.mark.parametrize("method", ["auto", "em"])
@pytest.mark.parametrize("offset", [0, 20240301, 1.7e9])
@pytest.mark.parametrize("slope", ["real", "positive"])
def test_logistic_regression_on_dates(slope, offset, method):
    fit = fitted(f"param a; param b : {slope}", LOGISTIC, offset + STEPS, CLASSES, method=method)
    assert fit.converged and not fit.notes
    assert (fit.params["b"], fit.log_likelihood) == pytest.approx(
        (0.592560, -5.027135), rel=1e-3 if offset > 1e9 else 1e-4
    )


@pytest.mark.parametrize("offset", [20240301, 1.7e9])
def test_lines_on_dates(offset):
    y = 3 + 0.5 * zoo.u + zoo.v + zoo.group * zoo.u
    text = zoo.rows(
        "param a : real[J]; param b : real[J]; param s",
        "input x[n] : real; input g[n] : index[J]",
        "observed y[n] ~ Normal(a[g[n]] + b[g[n]] * x[n], s)",
    )
    fit = plates.parse(text).observe(x=zoo.u + offset, g=zoo.group, y=y).fit()
    assert fit.converged and not fit.notes
    slopes = [np.polyfit(zoo.u[zoo.group == j], y[zoo.group == j], 1)[0] for j in range(4)]
    assert_allclose(fit.params["b"], slopes, rtol=1e-4)


def test_a_cubic_in_the_year():
    year = np.arange(1990.0, 2025)
    y = 1e-3 * (year - 2005) ** 3 + zoo.u[:35]
    fit = fitted("param b : real[4]; param s", "Normal(b @ [1, x[n], x[n]^2, x[n]^3], s)", year, y)
    assert fit.converged and not fit.notes
    assert fit.params["b"][3] == pytest.approx(np.polyfit(year - 2005, y, 3)[0], rel=1e-4)


def test_an_outlying_input(reference_data):
    table = np.genfromtxt(reference_data / "posteriors/logistic_outlier/data.csv", delimiter=",", names=True)
    x, y = table["x"], table["y"]
    best = optimize.minimize(lambda p: np.logaddexp(0, (1 - 2 * y) * (p[0] + p[1] * x)).sum(), [0, 0])
    fit = fitted("param a; param b", LOGISTIC, x, y)
    assert fit.converged and (fit.params["a"], fit.params["b"]) == pytest.approx(best.x, abs=1e-4)


def test_a_decay_starts_at_the_scale_of_its_data():
    t = np.linspace(100, 1000, 40)
    y = 50 * np.exp(-t / 300) + zoo.u[:40]
    best = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, [50, 1 / 300])[0]
    fit = fitted("param A; param k; param s", "Normal(A * exp(-k * x[n]), s)", t, y)
    assert fit.converged and not fit.notes
    assert (fit.params["A"], fit.params["k"]) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("noise", [1e-3, 1e-6])
@pytest.mark.parametrize(("spread", "power"), [("s", 1), ("var=s", 2), ("precision=s", -2)])
def test_small_noise_is_no_collapse(noise, spread, power):
    x = np.linspace(0, 1000, zoo.N)
    y = 2 + 3 * x + noise * zoo.u
    fit = fitted("param a; param b; param s", f"Normal(a + b * x[n], {spread})", x, y)
    assert fit.converged and not fit.notes
    assert fit.params["s"] == pytest.approx((y - np.polyval(np.polyfit(x, y, 1), x)).std() ** power, rel=1e-3)


def test_a_thin_covariance_is_no_collapse():
    x = np.column_stack([zoo.u, zoo.u + 3e-6 * zoo.v]) * 1000
    text = zoo.rows("param m : real[2]; param S : cov[2]", "observed x[n] ~ MvNormal(m, S)")
    fit = plates.parse(text).observe(x=x).fit()
    assert not fit.notes
    assert [1, -1] @ fit.params["S"] @ [1, -1] == pytest.approx((x[:, 0] - x[:, 1]).var(), rel=1e-2)


def test_an_exact_line_is_a_collapse():
    assert (
        "s collapsed"
        in fitted("param a; param b; param s", "Normal(a + b * x[n], s)", STEPS, STEPS / 3).notes[0]
    )


@pytest.mark.parametrize("time", [4, 3.7])
def test_an_exact_curve_is_a_collapse(time):
    y = 3 * np.exp(-STEPS / time)
    fit = fitted("param A; param k; param s", "Normal(A * exp(-k * x[n]), s)", STEPS, y, restarts=2)
    assert not fit.converged and len(fit.notes) == 1 and "collapsed" in fit.notes[0]
    assert (fit.params["A"], fit.params["k"]) == pytest.approx((3, 1 / time))


def test_a_curve_with_a_logarithm_starts_at_the_scale_of_its_data():
    year = np.arange(1950.0, 2020)
    logs = 20 - np.exp(-0.08 * (year - 1980)) + zoo.u[:70] / 20
    best = optimize.curve_fit(lambda t, c, k, m: c - np.exp(-k * (t - m)), year, logs, [20, 0.08, 1980])[0]
    law = "LogNormal(log(K) - exp(-k * (x[n] - m)), s)"
    fit = fitted("param K : positive; param k; param m; param s", law, year, np.exp(logs))
    assert fit.converged and (np.log(fit.params["K"]), fit.params["k"], fit.params["m"]) == pytest.approx(
        best
    )


@pytest.mark.parametrize("count", [2, 6])
def test_cut_points_start_in_order(count):
    truth, x = np.linspace(-1.5, 1.5, count), 40 + 10 * zoo.u
    y = np.searchsorted(truth, zoo.u + np.random.default_rng(1).logistic(size=zoo.N))
    below = [f"sigmoid(c{k} - b * x[n])" for k in range(count)]
    shares = ", ".join(f"{high} - {low}" for high, low in zip([*below, "1"], ["0", *below], strict=True))
    fit = fitted(
        "param b; " + "; ".join(f"param c{k}" for k in range(count)), f"Categorical([{shares}])", x, y
    )

    def loss(p):
        cuts = np.r_[-np.inf, p[1:], np.inf]
        return -np.log(
            special.expit(cuts[y + 1] - p[0] * zoo.u) - special.expit(cuts[y] - p[0] * zoo.u)
        ).sum()

    with np.errstate(all="ignore"):
        best = optimize.minimize(loss, np.r_[1, truth], method="SLSQP", tol=1e-10)
    assert fit.converged and not fit.notes and fit.log_likelihood == pytest.approx(-best.fun)
    assert fit.params["b"] == pytest.approx(best.x[0] / 10, rel=1e-3)


def test_a_zero_that_is_given_stays_in_every_start():
    counts = np.random.default_rng(0).poisson(np.repeat([2, 9, 2, 9], [30, 5, 3, 30]))
    model = (
        plates.parse(models.POISSON_HMM).set(K=2, start=[1, 0], A=[[0.7, 0.3], [0, 1]]).observe(count=counts)
    )

    def loss(p):
        stay, first, second = special.expit(p[0]), *(stats.poisson.logpmf(counts, np.exp(r)) for r in p[1:])
        logs = [
            first[:k].sum() + second[k:].sum() + (k - 1) * np.log(stay) + (k < len(counts)) * np.log1p(-stay)
            for k in range(1, len(counts) + 1)
        ]
        return -special.logsumexp(logs)

    fit = model.fit()
    assert fit.params["A"][1, 0] == fit.params["start"][1] == 0 and fit.free_params == 3
    assert fit.log_likelihood == pytest.approx(-optimize.minimize(loss, [3, 1, 2]).fun)


def test_a_factor_that_cancels_is_refused():
    text = zoo.rows("param r : positive", "observed y[n] ~ Poisson(r)", "factor f[n] = 1 / (1 - exp(-r))")
    y = np.array([1, 1, 2, 3, 1])
    with pytest.raises(FitError, match="factor f reads r but no random variable, so it cancels"):
        plates.parse(text).observe(y=y).fit()
    advised = zoo.rows(
        "param r : positive; const factorial = [1, 2, 6, 24]",
        "observed var y[n] : {1, 2, 3, 4}",
        "factor f[n] = r^y[n] / factorial[y[n] - 1]",
    )
    best = optimize.minimize_scalar(
        lambda r: (
            len(y) * np.log(stats.poisson.pmf([1, 2, 3, 4], r).sum()) - stats.poisson.logpmf(y, r).sum()
        ),
        bounds=(0.1, 5),
    )
    assert plates.parse(advised).observe(y=y).fit().params["r"] == pytest.approx(best.x, rel=1e-4)


@pytest.mark.parametrize("offset", [0, 20240301])
@pytest.mark.parametrize("slope", ["real", "positive"])
@pytest.mark.parametrize("x", [STEPS, np.r_[STEPS[:6], STEPS[5:-1]]], ids=["complete", "with a tie"])
def test_separation_has_no_maximum(x, slope, offset):
    fit = fitted(f"param a; param b : {slope}", LOGISTIC, x + offset, STEPS > 5)
    assert not fit.converged and "no maximum" in fit.notes[0]


def test_a_group_with_no_events_has_no_maximum():
    y = np.random.default_rng(0).poisson(3 * zoo.z)
    fit = fitted("param a; param b", "Poisson(exp(a + b * x[n]))", 1 - zoo.z, y)
    assert not fit.converged and "rising as b grows" in fit.notes[0]


@pytest.mark.parametrize(
    "law",
    [
        "Normal(c + (a + b) * x[n], 1)",
        "Normal(c + a * x[n] + b * (2 * x[n]), 1)",
        "Normal(c + a * b * x[n], 1)",
        "Bernoulli(sigmoid(a + b + c * x[n]))",
        "Normal(a * exp(b + c * x[n]), 1)",
    ],
)
def test_ridges_are_reported(law):
    fit = fitted("param a; param b; param c", law, zoo.u, 1 * (zoo.u + zoo.v > -0.5))
    assert fit.converged and len(fit.notes) == 1 and "does not determine a, b:" in fit.notes[0]


@pytest.mark.parametrize("rows", [500, 5_000])
@pytest.mark.parametrize("seed", range(4))
def test_a_fit_does_not_wander_along_a_ridge(rows, seed):
    rng = np.random.default_rng(seed)
    x, (a, b) = rng.normal(size=(rows, 2)), rng.integers(10, size=(2, rows))
    z = (x @ rng.normal(size=(2, 3)) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    classes = plates.parse("""param W : real[3, 2]; param c : real[3]
        plate n in N { input x[n] : real[2]; observed z[n] ~ Categorical(softmax(c + W @ x[n])) }""")
    fit = classes.observe(x=x, z=z).fit()
    assert fit.free_params == 6 and max(abs(own).max() for own in fit.params.values()) < 10

    design = np.column_stack([(np.eye(10)[a] - np.eye(10)[b])[:, 1:], np.ones(rows)])
    games = plates.parse("""param s : real[10]; param home
        plate n in N { input a[n] : index[10]; input b[n] : index[10]
          observed y[n] ~ Bernoulli(sigmoid(home + s[a[n]] - s[b[n]])) }""")
    fit = games.observe(a=a, b=b, y=1 * (rng.logistic(size=rows) < design @ rng.normal(0, 0.5, 10))).fit()
    skills = fit.params["s"]
    chances = 1 / (1 + np.exp(-fit.params["home"] - skills[a] + skills[b]))
    information = design.T * chances * (1 - chances) @ design
    assert fit.free_params == 10 and abs(skills).max() < 10
    assert fit.se["home"] == pytest.approx(np.linalg.inv(information)[-1, -1] ** 0.5, rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_ridge_through_summed_effects_leaves_the_other_errors_as_they_are(seed):
    rng = np.random.default_rng(seed)
    x, g, k = rng.normal(size=400), rng.integers(8, size=400), rng.integers(40, size=400)
    y = rng.normal(x + rng.normal(size=40)[k])
    text = """param e : real[8]; param b; param t; param s; {means}; plate j in 40 {{ u[j] ~ Normal(inner, t) }}
        plate n in N {{ input x[n]; input g[n] : index[8]; input k[n] : index[40]
          observed y[n] ~ Normal(outer + e[g[n]] + b * x[n] + u[k[n]], s) }}"""
    spare, plain = (
        plates.parse(text.format(means=means)).observe(x=x, g=g, k=k, y=y).fit()
        for means in ("param inner; param outer", "const inner = 0; const outer = 0")
    )
    assert spare.free_params == plain.free_params == 11
    assert spare.se["b"] == pytest.approx(plain.se["b"], rel=1e-5)


def test_a_saddle_is_left():
    fit = fitted(
        "param a = 0; param b = 0", "Normal(a * tanh(b * x[n]), 1)", zoo.u, 3 * np.tanh(zoo.u), restarts=1
    )
    assert fit.converged and np.abs([*fit.params.values()]) == pytest.approx([3, 1], rel=1e-4)


def group_intercepts(law, count, offset):
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(count), 3), rng.normal(size=3 * count)
    text = zoo.rows(
        "param a : real[J]; param b", "input x[n] : real; input g[n] : index[J]", f"observed y[n] ~ {law}"
    )
    return plates.parse(text).observe(g=g, x=x + offset, y=1 + rng.poisson(3 * np.exp(x / 2))).fit(restarts=1)


def test_dates_among_hundreds_of_params():
    near, far = (
        group_intercepts("Poisson(exp(a[g[n]] + b * x[n]))", 450, offset) for offset in (0, 20240301)
    )
    assert far.converged and far.params["b"] == pytest.approx(near.params["b"], rel=1e-4)


@pytest.mark.parametrize("law", ["Poisson(exp(a[g[n]] + b * x[n]))", "Normal(a[g[n]] + b * x[n], 1)"])
def test_dates_among_too_many_params_are_reported(law):
    assert group_intercepts(law, 2100, 0).converged
    fit = group_intercepts(law, 2100, 20240301)
    assert not fit.converged and "subtract its mean" in fit.notes[0]


def test_priors_with_no_closed_form_and_data_far_away():
    y = 3e6 + 1e3 * zoo.u
    text = zoo.rows(
        "param m ~ Cauchy(0, 1); param s : positive ~ LogNormal(0, 2)", "observed y[n] ~ Normal(m, s)"
    )

    def loss(p):
        m, s = 3e6 + 1e3 * p[0], 1e3 * np.exp(p[1])
        return -stats.norm.logpdf(y, m, s).sum() - stats.cauchy.logpdf(m) - stats.lognorm.logpdf(s, 2)

    fit = plates.parse(text).observe(y=y).fit()
    assert fit.converged and fit.trace[-1] == pytest.approx(-optimize.minimize(loss, [0, 0]).fun)


def test_an_end_comes_to_rest_on_the_data():
    y = 2e5 * (1 + np.random.default_rng(0).pareto(3, 50))

    def fitted(law):
        return plates.parse(zoo.rows("param a; param b", f"observed y[n] ~ {law}")).observe(y=y).fit()

    pareto, uniform, shape = fitted("Pareto(a, b)"), fitted("Uniform(a, b)"), 1 / np.log(y / y.min()).mean()
    assert pareto.converged and uniform.converged and np.isnan(pareto.se["a"])
    assert_allclose([*pareto.params.values(), pareto.se["b"]], [y.min(), shape, shape / 50**0.5], rtol=1e-4)
    assert_allclose([*uniform.params.values()], [y.min(), y.max()])
    assert not fitted("Uniform(a - b, a + b)").converged


@pytest.mark.parametrize("seed", range(3))
def test_the_lasso_has_exact_zeros(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(100, 6))
    y = 2 * x[:, 0] + rng.normal(size=100)
    text = zoo.rows(
        "param w : real[6] ~ Laplace(0, 0.1)", "input x[n] : real[6]", "observed y[n] ~ Normal(w @ x[n], 1)"
    )
    best = np.zeros(6)
    for j in [*range(6)] * 100:  # the lasso by coordinate descent
        pull = x[:, j] @ (y - x @ best + x[:, j] * best[j])
        best[j] = np.sign(pull) * max(abs(pull) - 10, 0) / (x[:, j] @ x[:, j])
    fit = plates.parse(text).observe(x=x, y=y).fit(restarts=1)
    assert fit.converged and not fit.notes
    assert_allclose(fit.params["w"], best, atol=1e-6)
    assert ((fit.params["w"] == 0) == (best == 0)).all() and (np.isnan(fit.se["w"]) == (best == 0)).all()


@pytest.mark.parametrize(("rows", "width", "centre"), [(60, 150, 0), (2_500, 30, 0), (200, 20, 0.5)])
def test_a_logistic_lasso_meets_the_conditions_of_its_optimum(rows, width, centre):
    rng = np.random.default_rng(width)
    x = (rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))) * 10 ** rng.uniform(-1, 1, width)
    y = rng.random(rows) < special.expit(x[:, 0] / x[:, 0].std())
    text = zoo.rows(
        f"param a; param w : real[{width}] ~ Laplace({centre}, 0.1)",
        f"input x[n] : real[{width}]",
        f"observed y[n] ~ Bernoulli(sigmoid(a + (w - {centre}) @ x[n]))",
    )
    fit = plates.parse(text).observe(x=x, y=y).fit()
    moved = fit.params["w"] - centre
    pull = (y - special.expit(fit.params["a"] + x @ moved)) @ x
    assert fit.converged and 0 < np.count_nonzero(moved) < width
    assert_allclose(pull[moved != 0], 10 * np.sign(moved[moved != 0]), atol=0.05)
    assert (abs(pull[moved == 0]) <= 10).all()
