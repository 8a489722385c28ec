"""Small fits whose answers are known by hand, and which commonly go wrong."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plates
from tests.fitting import models

TWO_GROUPS = [1, 2, 3, 11, 12, 13]
SIX_POINTS = np.vstack([np.diag([3, 2, 1]), -np.diag([3, 2, 1])])


def two_gaussians(x):
    return plates.parse(models.SCALAR_MIXTURE).set(K=2).observe(x=x)


@pytest.mark.parametrize(
    ("prior", "expected"), [("", [2 / 3, 1, 0, 0.5]), (", prior=1", [3 / 5, 2 / 3, 1 / 3, 1 / 2])]
)
def test_parent_combination_never_seen(prior, expected):
    text = f"A : {{0, 1}} ~ table()\nB : {{0, 1}} ~ table()\nC : {{0, 1}} ~ table(A, B{prior})"
    fit = plates.parse(text).observe({"A": [0, 0, 0, 0, 1], "B": [0, 0, 0, 1, 0], "C": [1, 0, 1, 1, 0]}).fit()
    assert_allclose(fit.params["C.table"][..., 1].ravel(), expected)
    assert fit.converged and any("C.table[1, 1]" in note for note in fit.notes) == (not prior)
    assert fit.model.query("P(C = 1 | A = 0, B = 0)") == pytest.approx(expected[0])


@pytest.mark.parametrize(("prior", "expected"), [("", [0.75, 0.25, 0]), ("prior=1", [4 / 7, 2 / 7, 1 / 7])])
def test_declared_state_never_seen(prior, expected):
    model = plates.parse(f"c : {{red, green, blue}} ~ table({prior})")
    posterior = model.observe({"c": ["red", "red", "green", "red"]}).fit().model.query("c")
    assert list(posterior.states) == ["red", "green", "blue"]
    assert_allclose(posterior.probs, expected)


@pytest.mark.parametrize("seed", range(10))
def test_components_are_distinct_and_in_order(seed):
    fit = two_gaussians(TWO_GROUPS).fit(seed=seed, restarts=None if seed == 0 else 4)
    assert fit.log_likelihood == pytest.approx(-11.456119, abs=1e-6)
    assert_allclose([fit.params[name] for name in ("mu", "v", "pi")], [[2, 12], [2 / 3] * 2, [0.5] * 2])


def test_a_symmetric_start_is_reported():
    model = two_gaussians(TWO_GROUPS).set(pi=[0.5, 0.5], mu=[7, 7], v=[1, 1])
    stuck = model.fit(restarts=1)
    assert stuck.log_likelihood == pytest.approx(-18.249211, abs=1e-6) and "identical" in stuck.notes[0]
    assert model.fit().log_likelihood == pytest.approx(-11.456119, abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "gradient", "alt-opt"])
def test_collapsed_variance(method):
    fit = two_gaussians([5, 5, 5, 5, 20, 21, 22]).fit(method)
    assert_allclose([fit.params["mu"], fit.params["pi"]], [[5, 21], [4 / 7, 3 / 7]], rtol=1e-4)
    assert 0 < fit.params["v"][0] < 1e-6 and fit.params["v"][1] == pytest.approx(2 / 3, rel=1e-4)
    assert "v[0] collapsed" in fit.notes[0] and "floor" in fit.notes[0]


def test_collapsed_covariance():
    rng = np.random.default_rng(0)
    x = np.vstack([np.outer(rng.normal(size=20), [1, 2]), rng.normal(size=(20, 2)) + 30])
    fit = plates.parse(models.MIXTURE).set(K=2).observe(x=x).fit(restarts=1)
    assert fit.converged and "Sigma[0] collapsed" in fit.notes[0]
    assert fit.model.log_evidence() == pytest.approx(fit.log_likelihood, abs=1e-3)


def test_state_with_no_transition_out():
    text = """
    param start : simplex[2]; param A : simplex[2, 2]
    plate t in T { observed s[t] : {a, b} ~ Categorical(start) if t == 0 else Categorical(A[s[t-1]]) }
    """
    fit = plates.parse(text).observe(s=list("aaab")).fit()
    assert_allclose(fit.params["A"], [[2 / 3, 1 / 3], [0.5, 0.5]])
    assert fit.log_likelihood == pytest.approx(-1.909543, abs=1e-6) and "A[1]" in fit.notes[0]


def test_a_seed_fixes_the_result_across_processes():
    script = (
        "import os, numpy, plates; numpy.random.seed(int(os.environ['PYTHONHASHSEED']));"
        f"model = plates.parse({models.SCALAR_MIXTURE!r}).set(K=3).observe(x={[*TWO_GROUPS, 4, 7, 9, 15]});"
        "print(model.fit(seed=5, restarts=4).to_json())"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def test_ppca_averages_the_noise_and_shrinks_the_latent():
    fit = plates.parse(models.PPCA).set(K=1).observe(x=SIX_POINTS).fit()
    assert fit.params["sigma"] ** 2 == pytest.approx(5 / 6, abs=1e-5)
    assert_allclose(fit.params["W"][:, 0], [1.471960, 0, 0], atol=1e-4)
    assert fit.log_likelihood == pytest.approx(-27.742801, abs=1e-6)
    latent = fit.model.query("P(z[0])")
    assert_allclose([latent.mean[0], latent.sd[0] ** 2], [1.471960, 5 / 18], atol=1e-4)


def test_ppca_with_no_noise_left():
    fit = plates.parse(models.PPCA).set(K=2).observe(x=np.random.default_rng(0).normal(size=(3, 5))).fit()
    assert "sigma collapsed" in fit.notes[0] and 0 < fit.params["sigma"] < 1e-4
    assert np.isfinite(fit.params["W"]).all() and np.isfinite(fit.log_likelihood)
