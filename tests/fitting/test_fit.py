"""What a fit promises: its methods, its independence of units, its honesty, and the model that it returns."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import plates
from plates.errors import FitError, ModelError
from plates.fitting.climbs.objective import Objective
from tests.fitting import models, zoo


def mixture(x, count=2):
    return plates.parse(models.MIXTURE).set(K=count).observe(x=x)


def test_alt_opt_is_k_means():
    text = zoo.mixture("param mu : real[K, D]", "Normal(mu[z[n]], 1)").replace(
        "param pi : simplex[K]", "const pi = [0.5, 0.5]"
    )
    centres = zoo.points[:2]
    fit = plates.parse(text).set(mu=centres).observe(x=zoo.points).fit("alt-opt", restarts=1)
    for _ in range(50):
        nearest = ((zoo.points[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)
        centres = np.array([zoo.points[nearest == k].mean(axis=0) for k in range(2)])
    assert fit.converged and fit.method == "alt-opt"
    assert_allclose(fit.params["mu"], centres)
    assert fit.trace[-1] == pytest.approx(fit.model.map().log_prob)
    assert fit.log_likelihood == pytest.approx(fit.model.log_evidence())


@pytest.mark.parametrize("name", ["switching", "tables", "gammas", "factor analysis", "state space"])
def test_alt_opt_climbs(name):
    fit = zoo.model(name).fit("alt-opt", restarts=1, max_iter=15)
    assert np.diff(fit.trace).min() > -1e-7 and np.isfinite(fit.log_likelihood)
    assert any("scale is held" in note for note in fit.notes) == (name in ("factor analysis", "state space"))


@pytest.mark.parametrize("name", ["tied", "factor analysis", "students", "regressions"])
def test_units_do_not_matter(name):
    text, data = (zoo.CLOSED | zoo.NUMERICAL)[name]
    scale = np.array([1e-6, 1, 1e7, 3])[: data["x"].shape[1]] if data["x"].ndim > 1 else 1e-7
    usual = zoo.model(name).fit(restarts=2)
    scaled = plates.parse(text).observe(**{**data, "x": (data["x"] + 1e3) * scale}).fit(restarts=2)
    assert scaled.converged and not scaled.notes
    assert scaled.log_likelihood + zoo.N * np.log(scale).sum() == pytest.approx(
        usual.log_likelihood, abs=1e-5
    )


def test_components_far_apart():
    x = zoo.u + 1e8 * zoo.z
    fit = plates.parse(models.SCALAR_MIXTURE).set(K=2).observe(x=x).fit(restarts=1)
    assert not fit.notes
    assert_allclose(fit.params["v"], [x[zoo.z == k].var() for k in range(2)], rtol=1e-6)


def test_least_squares_with_inputs_far_from_zero():
    text = zoo.regression("param a; param b; param s", "Normal(a + b * u[n], s)")
    fit = plates.parse(text).observe(u=zoo.u + 1e5, v=zoo.v, x=zoo.drift).fit()
    assert fit.params["b"] == pytest.approx(np.polyfit(zoo.u, zoo.drift, 1)[0], rel=1e-5)


def test_priors_give_the_mode():
    text = zoo.rows(
        "param p ~ Beta(3, 2); param r ~ Gamma(2, 4)",
        "observed x[n] ~ Bernoulli(p)",
        "observed y[n] ~ Poisson(r)",
    )
    fit = plates.parse(text).observe(x=[1, 1, 0], y=[3, 0, 2]).fit()
    assert fit.params == pytest.approx({"p": 4 / 6, "r": 6 / 7})
    prior = stats.beta(3, 2).logpdf(4 / 6) + stats.gamma(2, scale=1 / 4).logpdf(6 / 7)
    assert fit.trace[-1] == pytest.approx(fit.log_likelihood + prior)


@pytest.mark.parametrize("hidden", ["Bernoulli(0.5)", "Normal(0, 1)"])
def test_the_objective_is_the_likelihood_plus_the_prior(hidden):
    text = zoo.rows("param m ~ Normal(0, 2)", f"h[n] ~ {hidden}", "observed x[n] ~ Normal(m + h[n], 1)")
    fit = plates.parse(text).observe(x=[1, 2, 4]).fit(restarts=1)
    assert fit.trace[-1] == pytest.approx(fit.model.log_evidence() + stats.norm(0, 2).logpdf(fit.params["m"]))


def test_logistic_regression_with_inputs_in_any_units():
    text, data = zoo.NUMERICAL["logistic"]
    inputs, sign = np.column_stack([np.ones(zoo.N), zoo.u, zoo.v]), 2 * data["x"] - 1
    best = optimize.minimize(lambda b: np.logaddexp(0, -sign * (inputs @ b)).sum(), np.zeros(3), tol=1e-10)
    fit = plates.parse(text).observe(u=zoo.u * 1e6, v=zoo.v * 1e-5, x=data["x"]).fit()
    assert fit.converged and fit.method == "gradient"
    assert_allclose(fit.params["b"] * [1, 1e6, 1e-5], best.x, atol=1e-4)
    assert fit.bic == pytest.approx(2 * best.fun + 3 * np.log(zoo.N)) and fit.aic == pytest.approx(
        2 * best.fun + 6
    )


def test_a_markov_network_against_enumeration():
    states = np.array(list(itertools.product([0, 1], repeat=3)))
    rows = zoo.ratings[:, :3]

    def features(x):
        return np.column_stack([x[:, 0] == x[:, 1], x[:, 1] == x[:, 2], x[:, 2], x[:, 0] == x[:, 2]])

    best = optimize.minimize(
        lambda w: len(rows) * special.logsumexp(features(states) @ w) - (features(rows) @ w).sum(),
        np.zeros(4),
    )
    fit = plates.parse(zoo.FIELD).observe(dict(zip("abc", rows.T, strict=True))).fit()
    assert fit.log_likelihood == pytest.approx(-best.fun)
    assert_allclose([*fit.params["J"], np.log(fit.params["t"])], best.x, atol=1e-4)


def test_raters_keep_the_meaning_of_their_labels():
    for seed in range(3):
        fit = zoo.model("raters").fit(seed=seed, restarts=2)
        assert (fit.params["theta"].diagonal(0, 1, 2) > 0.6).all()


def test_some_values_given():
    fit = mixture(zoo.points).set(mu=[[5, 5, 5], [0, 0, 0]]).fit(restarts=1)
    assert_allclose(fit.params["mu"], mixture(zoo.points).fit(restarts=1).params["mu"][::-1], atol=1e-4)


def test_given_weights_do_not_leave_the_components_alike():
    assert not mixture(zoo.points).set(pi=[0.3, 0.7]).fit(restarts=1).notes


def test_a_start_inside_a_narrow_prior():
    text = zoo.rows("param m ~ Uniform(5, 9)", "observed x[n] ~ Normal(m, 1)")
    assert plates.parse(text).observe(x=[6, 7]).fit().params["m"] == pytest.approx(6.5)


def test_a_column_with_no_data_is_reported():
    fit = mixture(np.column_stack([zoo.points, np.full(zoo.N, np.nan)])).fit(restarts=1)
    assert "blank in every row" in fit.notes[0]


def test_a_zero_that_is_given_stays():
    counts = np.random.default_rng(0).poisson(np.repeat([2, 9, 2], 20))
    model = plates.parse(models.POISSON_HMM).set(K=2, start=[1, 0], A=[[0.9, 0.1], [0, 1]], rate=[1, 5])
    assert model.observe(count=counts).fit(restarts=1).params["A"][1, 0] == 0


def test_unconverged_fits_say_so():
    fit = zoo.model("state space").fit(max_iter=3, restarts=1)
    assert not fit.converged and "max_iter" in fit.notes[0] and "not converged" in repr(fit)
    separable = plates.parse(zoo.NUMERICAL["logistic"][0]).observe(u=zoo.u, v=zoo.v, x=zoo.u > 0).fit()
    assert not separable.converged and "no maximum" in separable.notes[0]


@pytest.mark.parametrize("passes", [6, 40])
def test_an_interrupt_keeps_the_best_so_far(monkeypatch, passes):
    at, calls = Objective.at, itertools.count()

    def interrupted(self, theta):
        if next(calls) == passes:
            raise KeyboardInterrupt
        return at(self, theta)

    monkeypatch.setattr(Objective, "at", interrupted)
    fit = mixture(zoo.points, 3).fit()
    assert not fit.converged and "interrupted" in fit.notes[0]
    assert fit.model.log_evidence() == pytest.approx(fit.log_likelihood)


def test_a_saved_fit_loads_to_the_same_answers(tmp_path):
    for folder in "models", "out":
        (tmp_path / folder).mkdir()
    rows = [f"{'xyzw'[g]},{a},{b}" for g, (a, b, _) in zip(zoo.group, zoo.points, strict=True)]
    (tmp_path / "models" / "rows.csv").write_text("\n".join(["kind,height,width", *rows]))
    text = zoo.rows(
        "param pi : simplex[J]; plate j in J { param mu[j] : real[D] }; param S : cov[D]",
        "observed kind[n] ~ Categorical(pi)",
        "observed x[n] ~ MvNormal(mu[kind[n]], S)",
    )
    (tmp_path / "models" / "m.plate").write_text(text + '\ndata "rows.csv"\ndata x = columns[height, width]')
    fit = plates.load(tmp_path / "models" / "m.plate").fit()
    fit.model.save(tmp_path / "out" / "fitted.plate")
    loaded = plates.load(tmp_path / "out" / "fitted.plate")
    assert loaded.log_evidence() == pytest.approx(fit.log_likelihood, abs=1e-9)
    new = {"width": [1.0, 4.0], "height": [0.0, 6.0]}
    assert_allclose(loaded.predict("kind", new).probs, fit.model.predict("kind", new).probs)
    one = loaded.observe({"kind": ["w"], "height": [0.0], "width": [0.0]})
    place = list(dict.fromkeys("xyzw"[g] for g in zoo.group)).index("w")
    density = stats.multivariate_normal(fit.params["mu"][place], fit.params["S"]).logpdf([0, 0])
    assert one.log_evidence() == pytest.approx(np.log(fit.params["pi"][place]) + density)


@pytest.mark.parametrize(
    "name", ["tables", "raters", "mixture of ppca", "fixed effects", "field", "outliers"]
)
def test_the_fitted_text_reads_back(name):
    fit = zoo.model(name).fit(restarts=1, max_iter=3)
    data = (zoo.CLOSED | zoo.NUMERICAL)[name][1]
    again = plates.parse(fit.model.text + "\nparam spare").observe(**data).fit(restarts=1, max_iter=0)
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (zoo.rows("", "observed x[n] ~ Normal(0, 1)"), "no param"),
        (zoo.rows("param k : int", "observed x[n] ~ Normal(k, 1)"), "cannot have the type int"),
        (zoo.rows("param c; param s", "observed x[n] ~ Normal(1 if n < c else 2, s)"), "no slope"),
        (zoo.rows("param m = 9", "observed x[n] ~ Uniform(m, 10)"), "probability zero"),
        (
            zoo.rows("h ~ Normal(0, 1); param m ~ Normal(h, 1)", "observed x[n] ~ Normal(m, 1)"),
            "random variable h",
        ),
        (zoo.rows("param p : simplex[4] ~ Dirichlet(0.5)", "observed x[n] ~ Categorical(p)"), "no maximum"),
        (zoo.rows("param s = 1 - 2 * ones(2)[0]", "observed x[n] ~ Normal(0, s)"), "must be"),
    ],
)
def test_what_cannot_be_fitted_is_explained(text, message):
    with pytest.raises((FitError, ModelError), match=message):
        plates.parse(text).observe(x=[1, 2, 2]).fit()


@pytest.mark.parametrize(
    "options", [{"method": "nuts"}, {"restarts": 0}, {"tol": -1}, {"max_iter": 1.5}, {"seed": -1}]
)
def test_bad_options(options):
    with pytest.raises(FitError, match=next(iter(options))):
        mixture(zoo.points).fit(**options)


def test_no_data():
    with pytest.raises(FitError, match="no data"):
        plates.parse(models.MIXTURE).fit()


def test_alt_opt_sums_out_conjugate_latents():
    y = [1, 4, 7, 9, 12, 15, 6, 3]
    text = "param a; param b; plate j in J { p[j] ~ Beta(a, b); observed y[j] ~ Binomial(20, p[j]) }"
    fit = plates.parse(text).observe(y=y).fit("alt-opt")
    best = optimize.minimize(lambda logs: -stats.betabinom.logpmf(y, 20, *np.exp(logs)).sum(), [0, 0])
    assert fit.converged and fit.trace[-1] == pytest.approx(-best.fun)
