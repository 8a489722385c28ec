"""Published optima under default settings, and the values after plain updates from a fixed start."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plates
from tests.fitting import models

PLAIN = {"method": "em", "restarts": 1, "max_iter": 10, "tol": 0}


@pytest.fixture
def answers(reference_data):
    return json.loads((reference_data / "tables" / "answers.json").read_text())


@pytest.fixture
def columns(reference_data):
    def read(name, which):
        return np.loadtxt(reference_data / "tables" / name, delimiter=",", skiprows=1, usecols=which)

    return read


def assert_updates(fit, answer):
    for update, value in answer["fixed_start"]["log_likelihood_after_updates"].items():
        assert fit.trace[int(update)] == pytest.approx(value, abs=2e-6)
    assert fit.iterations == 10


@pytest.mark.parametrize(
    ("key", "width", "rows"), [("faithful_gmm2", 2, [0, 1]), ("iris_gmm3", 4, [0, 50, 100])]
)
def test_gaussian_mixtures(answers, columns, key, width, rows):
    answer, count = answers[key], len(rows)
    x = columns(answer["data"], range(width))
    model = plates.parse(models.MIXTURE).set(K=count).observe(x=x)
    for seed in range(2):
        fit = model.fit(seed=seed)
        assert fit.converged and not fit.notes
        assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], abs=1e-5)
        assert_allclose(fit.params["pi"], answer["weights"], atol=1e-4)
        assert_allclose(fit.params["mu"], answer["means"], atol=1e-3)
        assert_allclose(fit.params["Sigma"], answer["covariances"], rtol=1e-3)
    started = model.set(pi=[1 / count] * count, mu=x[rows], Sigma=[np.cov(x.T, bias=True)] * count)
    assert_updates(started.fit(**PLAIN), answer)
    reached = answer["fixed_start"]["log_likelihood_at_convergence"]
    assert started.fit(restarts=1).log_likelihood == pytest.approx(reached, abs=1e-5)


def test_ppca(answers, columns):
    answer = answers["iris_ppca2"]
    fit = plates.parse(models.PPCA).set(K=2).observe(x=columns("iris.csv", range(4))).fit()
    loadings, noise = fit.params["W"], fit.params["sigma"] ** 2
    assert fit.converged and fit.free_params == 12
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], abs=1e-6)
    assert_allclose(loadings @ loadings.T + noise * np.eye(4), answer["marginal_covariance"], atol=1e-4)
    assert_allclose(fit.params["mu"], answer["mean"], atol=1e-6)
    assert_allclose(loadings, answer["W"], atol=1e-4)


@pytest.mark.parametrize("count", [2, 3])
def test_hidden_markov_models(answers, columns, count):
    answer = answers[f"earthquakes_hmm{count}"]
    model = plates.parse(models.POISSON_HMM).set(K=count).observe(count=columns("earthquakes.csv", 1))
    fit = model.fit()
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], abs=1e-5)
    assert_allclose(fit.params["rate"], answer["rates"], atol=1e-3)
    assert_allclose(fit.params["A"], answer["transition"], atol=1e-4)
    assert "".join(map(str, fit.model.map()["z"])) == answer["viterbi_path"]
    sticky = 0.1 + np.eye(count) * (1 - 0.1 * count)
    started = model.set(start=[1 / count] * count, A=sticky, rate=np.linspace(10, 30, count))
    assert_updates(started.fit(**PLAIN), answer)


@pytest.mark.parametrize("count", [2, 3])
def test_latent_classes(answers, columns, count):
    answer = answers[f"carcinoma_lca{count}"]
    fit = plates.parse(models.LATENT_CLASSES).set(K=count).observe(x=columns("carcinoma.csv", range(7))).fit()
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], abs=1e-5)
    assert_allclose(fit.params["p"], answer["p_yes"], atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "gradient"])
def test_local_level(answers, columns, method):
    answer = answers["nile_local_level"]["maximum_likelihood"]
    fit = plates.parse(models.LOCAL_LEVEL).observe(flow=columns("nile.csv", 1)).fit(method)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(answer["log_likelihood"], abs=1e-6)
    assert fit.params["q"] == pytest.approx(answer["level_variance"], rel=1e-3)
    assert fit.params["r"] == pytest.approx(answer["observation_variance"], rel=1e-3)
