"""Rows that each have several finite unknowns, against enumeration of a row's joint states."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import plates
from plates.density.density import Density
from plates.evaluation.problem import Problem
from plates.graph.compile import shared_graph
from plates.native import hastened

K, J = 4, 6
STATES = np.array(list(itertools.product([0, 1], repeat=K)))
CHANCES = {
    "all": ("sigmoid(w[j] @ z[n] - 1)", lambda w, z: expit(z @ w.T - 1)),
    "two": (
        "sigmoid(w[j, 0] * z[n, j % 4] - z[n, (j + 3) % 4])",
        lambda w, z: expit(w[:, 0] * z[:, np.arange(J) % 4] - z[:, (np.arange(J) + 3) % 4]),
    ),
    "some impossible": (
        "1 - prod(1 - sigmoid(w[j]) * z[n])",
        lambda w, z: 1 - np.prod(1 - expit(w) * z[:, None], axis=2),
    ),
}


def model(kind, weights="input w[j] : real[4]", priors="input p[k] : unit"):
    return plates.parse(f"""
        plate k in 4 {{ {priors} }}
        plate j in {J} {{ {weights} }}
        plate n in N {{
          plate k in 4 {{ z[n, k] ~ Bernoulli(p[k]) }}
          plate j in {J} {{ observed y[n, j] ~ Bernoulli({CHANCES[kind][0]}) }}
        }}
    """)


def simulated(kind, rows, blanks=0.1):
    rng = np.random.default_rng(0)
    w, p = rng.normal(0, 2, (J, K)), rng.uniform(0.2, 0.5, K)
    z = (rng.random((rows, K)) < p) * 1.0
    y = rng.random((rows, J)) < CHANCES[kind][1](w, z)
    return w, p, z, np.where(rng.random(y.shape) < blanks, np.nan, y)


@np.errstate(divide="ignore")
def joint_logs(kind, w, p, y):
    """As (rows, states)."""
    chances = CHANCES[kind][1](w, STATES)
    each = np.where(y[:, None] == 1, chances, np.where(y[:, None] == 0, 1 - chances, 1))
    return np.log(each).sum(axis=2) + np.log(np.where(STATES, p, 1 - p)).sum(axis=1)


@pytest.mark.parametrize("seen", [0, 0.2], ids=["hidden", "partly seen"])
@pytest.mark.parametrize("kind", CHANCES)
def test_exact_answers(kind, seen):
    w, p, z, y = simulated(kind, 40)
    known = np.random.default_rng(1).random(z.shape) < seen
    posed = model(kind).observe(w=w, p=p, y=y, **({"z": np.where(known, z, np.nan)} if seen else {}))
    logs = np.where((known[:, None] & (z[:, None] != STATES)).any(axis=2), -np.inf, joint_logs(kind, w, p, y))
    weights = softmax(logs, axis=1)
    assert posed.log_evidence(method="exact") == pytest.approx(logsumexp(logs, axis=1).sum(), abs=1e-9)
    assert posed.query("P(z)", method="exact").mean == pytest.approx(weights @ STATES, abs=1e-9)
    assert posed.query("map(z)")["z"].tolist() == STATES[logs.argmax(axis=1)].tolist()
    drawn = np.asarray(posed.sample(4000, seed=0)["z"], float)
    together = (drawn[..., 0] * drawn[..., 3]).mean(axis=0)
    assert together == pytest.approx(weights @ (STATES[:, 0] * STATES[:, 3]), abs=0.04)


@pytest.mark.parametrize("kind", CHANCES)
def test_the_density_of_many_rows_and_its_gradient(kind):
    w, p, _, y = simulated(kind, 1200)
    bound = model(kind, "w[j] : real[4] ~ Normal(0, 1)").observe(p=p, y=y).bound
    density = Density(Problem(bound, shared_graph(bound.program)), ["w"])
    logs, slopes = density.gradient(np.stack([w.ravel(), -w.ravel()]))

    def truth(w):
        return logsumexp(joint_logs(kind, w, p, y), axis=1).sum() - (w**2 + np.log(2 * np.pi)).sum() / 2

    step = np.random.default_rng(2).normal(size=w.shape) * 1e-5
    assert logs == pytest.approx([truth(w), truth(-w)], rel=1e-11)
    assert slopes[0] @ step.ravel() == pytest.approx((truth(w + step) - truth(w - step)) / 2, rel=1e-5)


@pytest.mark.parametrize("kind", ["all", "some impossible"])
def test_a_fit_passes_the_truth_natively_too(kind, monkeypatch):
    monkeypatch.setattr(hastened, "_COMPILING_CELLS", 1_000)
    w, p, _, y = simulated(kind, 600)
    fit = model(kind, "param w[j] : real[4]", "param p[k] : unit").observe(y=y).fit(restarts=1, max_iter=80)
    found = logsumexp(joint_logs(kind, np.asarray(fit.params["w"]), np.asarray(fit.params["p"]), y), axis=1)
    assert fit.log_likelihood == pytest.approx(found.sum(), rel=1e-10)
    assert fit.log_likelihood > logsumexp(joint_logs(kind, w, p, y), axis=1).sum()


def test_em_counts_answers_that_read_several_skills():
    rng, needs = np.random.default_rng(0), np.eye(K)[np.arange(12) % K] + np.eye(K, k=1)[np.arange(12) % 3]
    needs = np.minimum(needs, 1)
    able = ((rng.random((800, K)) < 0.6)[:, None] >= needs).all(axis=2)
    y = rng.random(able.shape) < np.where(able, 0.9, 0.15)
    fit = (
        plates.parse("""
        plate k in 4 { param p[k] : unit }
        plate j in J { param slip[j] : unit; param guess[j] : unit; input needs[j] : real[4] }
        plate n in N {
          plate k in 4 { z[n, k] ~ Bernoulli(p[k]) }
          plate j in J {
            observed y[n, j] ~ Bernoulli(1 - slip[j] if needs[j] @ z[n] == sum(needs[j]) else guess[j])
          }
        }
    """)
        .observe(y=y, needs=needs)
        .fit()
    )
    p, slip, guess = (np.asarray(fit.params[name]) for name in ("p", "slip", "guess"))
    chances = np.where((STATES[:, None] >= needs).all(axis=2), 1 - slip, guess)
    each = np.where(y[:, None], chances, 1 - chances).prod(axis=2) @ np.where(STATES, p, 1 - p).prod(axis=1)
    assert fit.log_likelihood == pytest.approx(np.log(each).sum(), rel=1e-10)
    assert np.r_[slip, guess] == pytest.approx(np.repeat([0.1, 0.15], 12), abs=0.07)


def test_each_answer_is_left_out_given_the_rest_of_its_row():
    w, p, _, y = simulated("all", 30)
    posed, logs = model("all").observe(w=w, p=p, y=y), joint_logs("all", w, p, y)
    rests = [logsumexp(joint_logs("all", w, p, np.where(np.arange(J) == j, np.nan, y)), 1) for j in range(J)]
    left_out = logsumexp(logs, axis=1)[:, None] - np.transpose(rests)
    assert posed.loo().pointwise == pytest.approx(left_out[~np.isnan(y)])
    assert "z" in str(posed.explain("P(z[3, 1])"))
