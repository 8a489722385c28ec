"""Estimates and standard errors against statsmodels and direct maximisation, on few rows and on many."""

import gc
import weakref

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_hess

import plates
from plates.fitting import search
from plates.record.derivatives.differentiate import gradient
from plates.record.derivatives.hessian import Hessian
from plates.record.node import variable
from plates.record.replay import Replay
from tests.fitting.test_standard_errors import flat

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = pytest.mark.parametrize("rows", [300, 4_000])  # on either side of where Newton's method takes over


def regression(law, more="", inputs=""):
    law = law.replace("ETA", "w @ x[n]")
    return plates.parse(
        f"param w : real[D]\n{more}\nplate n in N {{\ninput x[n] : real[D]\n{inputs}\nobserved y[n] ~ {law}\n}}"
    )


def design(rows):
    rng = np.random.default_rng(rows)
    x = np.column_stack(
        [np.ones(rows), rng.normal(size=rows), rng.normal(20, 5, rows), rng.random(rows) < 0.2]
    )
    return rng, x, x @ [-0.7, 0.5, 0.05, -0.6]


def assert_close(fit, params, errors):
    assert fit.converged and not fit.notes and not fit.se_notes
    np.testing.assert_allclose(flat(fit.params), params, atol=1e-4)
    np.testing.assert_allclose(flat(fit.se), errors, rtol=1e-4)


@ROWS
@pytest.mark.parametrize(
    ("law", "peer", "draw"),
    [
        ("Bernoulli(sigmoid(ETA))", sm.Logit, lambda rng, eta: 1 * (rng.logistic(eta) > 0)),
        ("Bernoulli(normal_cdf(ETA))", sm.Probit, lambda rng, eta: 1 * (rng.normal(eta) > 0)),
        ("Poisson(exp(ETA))", sm.Poisson, lambda rng, eta: rng.poisson(np.exp(eta))),
    ],
)
def test_links(law, peer, draw, rows):
    rng, x, eta = design(rows)
    wanted = peer(y := draw(rng, eta), x).fit(disp=0)
    assert_close(regression(law).observe(x=x, y=y).fit(), wanted.params, wanted.bse)


@pytest.mark.parametrize("rows", [300, 35_000])
def test_linear(rows):
    rng, x, eta = design(rows)
    wanted = sm.OLS(y := rng.normal(eta), x).fit()
    noise, shrink = np.sqrt(wanted.ssr / rows), np.sqrt(wanted.df_resid / rows)
    fit = regression("Normal(ETA, s)", "param s : positive").observe(x=x, y=y).fit()
    assert_close(fit, [*wanted.params, noise], [*(shrink * wanted.bse), noise / np.sqrt(2 * rows)])


def test_many_wide_rows_start_from_a_sample():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(35_000, 9)) + 1
    wanted = sm.Logit(y := 1 * (rng.logistic(x @ np.linspace(-1, 1, 9)) > 0), x).fit(disp=0)
    assert_close(regression("Bernoulli(sigmoid(ETA))").observe(x=x, y=y).fit(), wanted.params, wanted.bse)


@pytest.mark.parametrize("rows", [300, 4_000, 35_000])
def test_negative_binomial(rows):
    rng, x, eta = design(rows)
    peer = sm.NegativeBinomial(y := rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, rows)), x)
    wanted = peer.fit(peer.fit(disp=0, maxiter=500).params, "newton", disp=0)
    model = regression("NegativeBinomial(mean=exp(ETA), shape=1 / alpha)", "param alpha : positive")
    assert_close(model.observe(x=x, y=y).fit(), wanted.params, wanted.bse)


@ROWS
def test_ordinal(rows):
    rng, x, eta = design(rows)
    peer = OrderedModel(y := np.digitize(rng.logistic(eta), [-1, 0, 1.5]), x[:, 1:], distr="logit")
    wanted = peer.fit(method="newton", disp=0)
    slopes = np.eye(6)  # of the cut points by statsmodels' first one and log gaps
    slopes[3:, 3:] = np.tri(3) * [1, *np.exp(wanted.params[4:])]
    params = [*wanted.params[:3], *peer.transform_threshold_params(wanted.params)[1:-1]]
    fit = regression("OrderedLogistic(ETA, c)", "param c : ordered[3]").observe(x=x[:, 1:], y=y).fit()
    assert_close(fit, params, np.sqrt(np.diag(slopes @ wanted.cov_params() @ slopes.T)))


def maximised(log_likelihood):
    start = [0, 0, 0, 0, 1]
    best = optimize.minimize(lambda p: -log_likelihood(p), start, method="BFGS", jac="3-point", tol=1e-8).x
    return best, np.sqrt(np.diag(np.linalg.inv(-approx_hess(best, log_likelihood))))


@ROWS
def test_tobit(rows):
    rng, x, eta = design(rows)
    y = np.maximum(rng.normal(eta, 1.3), 0)

    def log_likelihood(p):
        law = stats.norm(x @ p[:4], abs(p[4]))
        return np.where(y > 0, law.logpdf(y), law.logcdf(0)).sum()

    fit = regression("Censored(Normal(ETA, s), low=0)", "param s : positive").observe(x=x, y=y).fit()
    assert_close(fit, *maximised(log_likelihood))


@ROWS
def test_weibull_with_censoring(rows):
    rng, x, eta = design(rows)
    life, watched = np.exp(eta) * rng.weibull(1.5, rows), rng.exponential(3, rows)
    y, alive = np.minimum(life, watched), life > watched

    def log_likelihood(p):
        law = stats.weibull_min(abs(p[4]), scale=np.exp(x @ p[:4]))
        return np.where(alive, law.logsf(y), law.logpdf(y)).sum()

    model = regression(
        "Censored(Weibull(k, exp(ETA)), right=c[n])", "param k : positive", "input c[n] : {0, 1}"
    )
    assert_close(model.observe(x=x, y=y, c=alive * 1).fit(), *maximised(log_likelihood))


RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(50, 3)), RNG.integers(4, size=50)
TOTALS = {
    "a predictor and a scale": lambda w, a: np.exp((X @ w[:, 0] + a[0]) / a[1]).sum() * np.log(a[1]),
    "group effects": lambda w, a: np.log1p(np.exp(X @ w[:, 1] + a[GROUP])).sum(),
    "two outputs": lambda w, a: np.log(np.exp(X @ w).sum(axis=1) + a[2]).sum(),
    "two designs": lambda w, a: np.sin((X @ w[:, 0]) * (X[:, :2] ** 2 @ w[0])).sum(),
    "other rows": lambda w, a: np.cos((X @ w[:, 0])[GROUP] * (X @ a[1:])).sum(),
    "a product of inputs": lambda w, a: np.tanh(X @ (w[:, 0] * a[:3])).sum(),
}


@pytest.mark.parametrize("name", TOTALS)
def test_the_exact_hessian_is_the_slope_of_the_gradient(name):
    inputs, point = [variable((3, 2)), variable((4,))], np.random.default_rng(1).uniform(0.5, 1, 10)
    total = TOTALS[name](*inputs)
    hessian, steps = Hessian(total, inputs), point + 1e-5 * np.vstack([np.eye(10), -np.eye(10)])
    _, *found = (
        each[0] for each in Replay(inputs, hessian.outputs)(point[:6].reshape(1, 3, 2), point[None, 6:])
    )
    slopes = Replay(inputs, gradient(total, inputs))(steps[:, :6].reshape(-1, 3, 2), steps[:, 6:])
    slopes = np.hstack([np.broadcast_to(each.reshape(len(each), -1), (20, each[0].size)) for each in slopes])
    np.testing.assert_allclose(
        np.hstack([found[0].ravel(), found[1]]), slopes.mean(axis=0), rtol=1e-6, atol=1e-6
    )
    np.testing.assert_allclose(
        hessian.matrix(found[2:]), (slopes[:10] - slopes[10:]) / 2e-5, rtol=1e-6, atol=1e-6
    )


@pytest.mark.parametrize("case", ["plain", "prior", "date", "collinear", "no events", "rare"])
def test_newton_ends_where_the_general_climb_does(case, monkeypatch):
    rng, x, eta = design(35_000)
    y = rng.poisson(np.exp(eta))
    x[:, 2] += 20240301 * (case == "date")
    x[:, 3] = {"collinear": 2 * x[:, 1], "rare": np.arange(len(x)) % 9_000 == 5}.get(case, x[:, 3])
    y[x[:, 3] == 1] *= case != "no events"
    model = regression("Poisson(exp(ETA))")
    model = plates.parse(model.text.replace("real[D]", "real[D] ~ Normal(0, 0.01)", case == "prior"))
    fit = model.observe(x=x, y=y).fit()
    monkeypatch.setattr(search, "_NEWTON_ROWS", np.inf)
    general = model.observe(x=x, y=y).fit()
    assert (fit.converged, fit.notes, fit.se_notes) == (general.converged, general.notes, general.se_notes)
    assert fit.converged == (case != "no events") and bool(fit.se_notes) == (
        case in ("collinear", "no events")
    )
    assert fit.log_likelihood == pytest.approx(general.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(fit.se["w"], general.se["w"], rtol=2e-3)


@pytest.mark.parametrize("separated", [0, 3, 300, 3000])
def test_a_long_wide_regression_ends_on_a_samples_hessian_unless_a_column_separates(separated, monkeypatch):
    monkeypatch.setattr(search, "_SAMPLE_ROWS", 2_000)
    rng = np.random.default_rng(separated)
    x = rng.normal(size=(64_000, 16))
    y = 1 * (rng.logistic(x @ rng.normal(0, 0.2, 16)) > 0)
    if separated:
        x[:, 0], y[:separated] = np.arange(len(y)) < separated, 1
    else:
        x[:, 1] = x[:, 0] + rng.normal(size=len(y)) / 100  # so that two errors are large
    fit = regression("Bernoulli(sigmoid(ETA))").observe(x=x, y=y).fit()
    if separated:
        assert not fit.converged and "no maximum" in fit.notes[0]
        return
    peer = sm.Logit(y, x).fit(disp=0)
    assert fit.converged and fit.log_likelihood == pytest.approx(peer.llf, abs=1e-5)
    assert fit.params["w"] == pytest.approx(peer.params, abs=1e-4)
    assert fit.se["w"] == pytest.approx(peer.bse, rel=1e-5)


def test_a_fit_lets_go_of_its_copy_of_the_data_without_a_garbage_collection():
    x = np.random.default_rng(0).normal(size=(5_000, 3))
    model = regression("Bernoulli(sigmoid(ETA))").observe(x=x, y=1 * (x[:, 0] > x[::-1, 0]))
    copy = weakref.ref(model.bound)
    gc.disable()
    try:
        assert model.fit().se
        del model
        assert copy() is None
    finally:
        gc.enable()
