"""Standard errors and the count of free params, against closed forms and the Hessian of queried likelihoods."""

import gc
import json
import pickle

import numpy as np
import pytest

import plates
from plates.fitting.chunk import Chunk
from tests.fitting import models, zoo
from tests.fitting.test_any_model import queried_likelihood

LINE = """
param a; param b; param s : positive
plate n in N { input x[n]; observed y[n] ~ Normal(MEAN, s) }
"""
TWO_WAY = """
param row : real[R]; param column : real[C]
plate n in N {
  input r[n] : index[R]; input c[n] : index[C]
  observed y[n] ~ LAW
}
"""


def flat(values):
    return np.concatenate([np.ravel(value) for value in values.values()])


def moves(model, params):
    """Directions that keep each param in its support, as (cells, directions)."""
    size, start, found = len(flat(params)), 0, []
    for name, value in params.items():
        cells, kind = start + np.arange(np.size(value)), model.program.declarations[name].type.kind
        start, side, unit = start + len(cells), (1, *np.shape(value))[-1], np.eye(size)
        if kind == "simplex":
            found += [unit[cell] - unit[row[-1]] for row in cells.reshape(-1, side) for cell in row[:-1]]
        elif kind == "cov":
            pairs = [
                (m[i, j], m[j, i])
                for m in cells.reshape(-1, side, side)
                for i, j in np.argwhere(np.tri(side))
            ]
            found += [np.maximum(unit[first], unit[second]) for first, second in pairs]
        else:
            found += list(unit[cells])
    return np.transpose(found)


def errors_by_differences(model, params, step=2e-4):
    """From second differences of the likelihood that queries compute, in the params' own units."""
    basis, ends = moves(model, params), np.cumsum([np.size(value) for value in params.values()])

    def at(move):
        return queried_likelihood(
            model, dict(zip(params, np.split(flat(params) + step * move, ends), strict=False))
        )

    centre, sides = at(0), [at(a) + at(-a) for a in basis.T]
    hessian = np.diag(np.array(sides) - 2 * centre)
    for i, j in np.argwhere(np.tri(len(sides), k=-1)):
        both = at(basis[:, i] + basis[:, j]) + at(-basis[:, i] - basis[:, j])
        hessian[i, j] = hessian[j, i] = (both - sides[i] - sides[j]) / 2 + centre
    return np.sqrt(np.diag(basis @ np.linalg.inv(-hessian / step**2) @ basis.T))


@pytest.mark.parametrize(
    "name",
    [
        "stationary",
        "poissons",
        "regressions",
        "factor analysis",
        "switching",
        "random effects",
        "raters",
        "students",
        "crf",
    ],
)
def test_errors_come_from_the_observed_information(name):
    model = zoo.model(name)
    fit = model.fit(restarts=1)
    assert not fit.se_notes and {k: np.shape(v) for k, v in fit.se.items()} == {
        k: np.shape(v) for k, v in fit.params.items()
    }
    np.testing.assert_allclose(flat(fit.se), errors_by_differences(model, fit.params), rtol=2e-3)


@pytest.mark.parametrize("method", ["em", "gradient"])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (20240301, 1), (0, 1e-9), (3e12, 1e9)])
def test_a_line_has_its_textbook_errors_in_any_units(method, offset, unit):
    rng = np.random.default_rng(0)
    x = np.arange(40.0)
    y = 1 + x / 2 + rng.normal(size=40)
    fit = plates.parse(LINE.replace("MEAN", "a + b * x[n]")).observe(x=offset + unit * x, y=y).fit(method)
    s, spread = fit.params["s"], unit * x.std()
    wanted = np.array([np.hypot(1, (offset + unit * x.mean()) / spread), 1 / spread, 0.5**0.5]) * s / 40**0.5
    np.testing.assert_allclose(flat(fit.se), wanted, rtol=1e-4)
    assert fit.free_params == 3


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_product_counts_once_and_leaves_the_noise_its_error(unit):
    rng = np.random.default_rng(1)
    x = rng.normal(size=200)
    model = plates.parse(LINE.replace("MEAN", "a * b * x[n]"))
    fit = model.observe(x=x * unit, y=2 * x + rng.normal(size=200)).fit()
    assert np.isnan([fit.se["a"], fit.se["b"]]).all() and "a, b" in fit.se_notes[0]
    assert fit.se["s"] == pytest.approx(fit.params["s"] / 20, rel=1e-3)
    assert fit.aic == pytest.approx(4 - 2 * fit.log_likelihood)


@pytest.mark.parametrize(
    "law", ["Normal(row[r[n]] + column[c[n]], 1)", "Poisson(exp(row[r[n]] + column[c[n]]))"]
)
def test_two_full_sets_of_effects_share_one_number(law):
    rng = np.random.default_rng(2)
    data = {"r": rng.integers(6, size=300), "c": rng.integers(4, size=300), "y": rng.poisson(5, 300)}
    fit = plates.parse(TWO_WAY.replace("LAW", law)).observe(**data).fit()
    assert fit.free_params == 9 and "row, column" in fit.se_notes[0] and np.isnan(flat(fit.se)).all()


def test_classes_that_two_answers_cannot_identify():
    rng = np.random.default_rng(3)
    x = rng.random((2_000, 2)) < np.where(rng.random((2_000, 1)) < 0.4, 0.8, 0.3)
    fit = plates.parse(models.LATENT_CLASSES).set(K=2).observe(x=x * 1).fit()
    assert fit.free_params == 3 and np.isnan(flat(fit.se)).all()


def test_rotations_of_loadings_leave_the_other_errors():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 9)) + rng.normal(size=(500, 9))
    fit = plates.parse(models.PPCA).set(K=4).observe(x=x).fit()
    assert fit.free_params == 36 - 6 + 9 + 1 and np.isnan(fit.se["W"]).all()
    W, sigma = fit.params["W"], fit.params["sigma"]
    np.testing.assert_allclose(fit.se["mu"], np.sqrt(((W**2).sum(axis=1) + sigma**2) / 500), rtol=1e-4)
    assert fit.se["sigma"] == pytest.approx(sigma / np.sqrt(2 * 500 * 5), rel=1e-3)


def test_a_probability_at_its_edge():
    model = plates.parse("param p : simplex[3]\nplate n in N { observed x[n] ~ Categorical(p) }")
    fit = model.observe(x=[0] * 30 + [1] * 10).fit()
    np.testing.assert_allclose(fit.se["p"], [(0.75 * 0.25 / 40) ** 0.5] * 2 + [np.nan], rtol=1e-6)
    assert "edge" in fit.se_notes[0] and fit.free_params == 2


def test_a_variance_at_its_edge():
    model = plates.parse("""
        param m; param tau : positive; param s : positive
        plate g in G { u[g] ~ Normal(m, tau); plate i in I { observed y[g, i] ~ Normal(u[g], s) } }
    """)
    y = np.random.default_rng(5).normal(size=(20, 5))
    fit = model.observe(y=y - 0.7 * y.mean(axis=1, keepdims=True)).fit()
    assert np.isnan(fit.se["tau"]) and "edge" in fit.se_notes[0] and fit.free_params == 3
    assert fit.se["m"] == pytest.approx(fit.params["s"] / 10, rel=1e-3)


def test_a_singular_covariance_is_at_its_edge():
    model = plates.parse("""
        param m : real[2]; param S : cov[2]; param s : positive
        plate g in G { u[g] ~ MvNormal(m, S); plate i in I { observed y[g, i] ~ Normal(u[g], s) } }
    """)
    rng = np.random.default_rng(5)
    noise = rng.normal(size=(30, 4, 2))
    fit = model.observe(y=rng.normal(size=(30, 1, 1)) + noise - noise.mean(axis=1, keepdims=True) / 2).fit()
    assert fit.se_notes == ("no standard error for S, with values at the edge of their range",)
    wanted = np.sqrt((np.diag(fit.params["S"]) + fit.params["s"] ** 2 / 4) / 30)
    assert fit.se["m"] == pytest.approx(wanted, rel=1e-3) and fit.free_params == 6


def test_a_covariance_has_wishart_errors():
    model = plates.parse(
        "param m : real[3]; param S : cov[3]\nplate n in N { observed x[n] ~ MvNormal(m, S) }"
    )
    fit = model.observe(x=zoo.points).fit()
    S = fit.params["S"]
    np.testing.assert_allclose(fit.se["S"] ** 2, (S**2 + np.outer(np.diag(S), np.diag(S))) / zoo.N, rtol=1e-4)


@pytest.mark.parametrize("options", [{"method": "alt-opt"}, {"max_iter": 1}, {"max_iter": 1, "tol": 0}])
def test_there_are_no_errors_away_from_a_maximum(options):
    x = np.random.default_rng(6).normal(size=300) + np.repeat([0, 2.5], 150)
    fit = plates.parse(models.SCALAR_MIXTURE).set(K=2, mu=[-3, 0]).observe(x=x).fit(restarts=1, **options)
    assert np.isnan(flat(fit.se)).all() and fit.se_notes[0].startswith("there are no standard errors")
    assert fit.free_params == 5


def test_past_the_limit_the_fit_stands(monkeypatch):
    monkeypatch.setattr(plates.limits, "error_params", 2)
    fit = zoo.model("poissons").fit()
    assert np.isnan(flat(fit.se)).all() and "error_params" in fit.se_notes[0] and fit.free_params == 3


def test_errors_are_shown_and_pickled_and_keep_no_chunk_alive():
    def chunks():
        gc.collect()
        return sum(type(each) is Chunk for each in gc.get_objects())

    before, fit = chunks(), zoo.model("exposure").fit()
    assert chunks() == before
    (error,) = pickle.loads(pickle.dumps(fit)).se.values()
    assert f"± {error:.3g}" in repr(fit) and json.loads(json.dumps(fit.to_json()))["se"] == fit.se
