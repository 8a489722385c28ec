"""Switches that choose a Gaussian's distribution, against a sum over all their states."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.density.joint import Joint
from plates.errors import NotConverged
from plates.methods.mcmc.gibbs import GibbsChains
from plates.methods.mcmc.moves import switching
from plates.methods.mcmc.moves.partition import Partition

SELECTION = """
plate d in D { z[d] ~ Bernoulli(0.3); w[d] ~ Normal(0, 1) if z[d] == 1 else Normal(0, SPIKE) }
plate n in N { input x[n] : real[D]; observed y[n] ~ Normal(x[n] @ w, 1) }
"""
REGIMES = """
const A = [[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]
const drift = [0, 1, 0]; const step = [0.00000001, 0.3, 2]
plate t in T {
  z[t] ~ Categorical([0.2, 0.3, 0.5]) if t == 0 else Categorical(A[z[t-1]])
  w[t] ~ Normal(100, 1) if t == 0 else Normal(w[t-1] + drift[z[t]], step[z[t]])
  observed y[t] ~ Normal(w[t], 0.5)
}
"""


def selection(spike, count=8, text=SELECTION):
    """The model, all states, their log joints with the data, and the posterior mean of w at each."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, count))
    x[:, -1] = x[:, 0] + 0.1 * x[:, -1]
    y, states = x[:, :3] @ [1, 0.5, 0.3] + rng.normal(size=20), np.array([*product([0, 1], repeat=count)])
    gains = np.where(states, 1, spike**2)[..., None] * x.T
    covariances = x @ gains + np.eye(20)
    logs = [stats.multivariate_normal.logpdf(y, cov=own) for own in covariances]
    means = (gains @ np.linalg.solve(covariances, y[:, None]))[..., 0]
    model = plates.parse(text.replace("SPIKE", f"{spike:.12f}")).observe(x=x, y=y)
    return model, states, logs + stats.bernoulli.logpmf(states, 0.3).sum(axis=1), means


def regimes():
    y, states = 100 + np.array([0, 0.3, 1.5, 2, 5, 4.6]), np.array([*product(range(3), repeat=6)])
    moves, sums = np.array([[0.7, 0.3, 0], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]), np.tri(6)
    priors = np.array([0.2, 0.3, 0.5])[states[:, 0]] * moves[states[:, :-1], states[:, 1:]].prod(axis=1)
    states, later = states[priors > 0], np.arange(6) > 0
    centres = 100 + ((states == 1) * later).cumsum(axis=1)
    spreads = sums * np.where(later, np.array([0, 0.09, 4])[states], 1)[:, None] @ sums.T
    covariances = spreads + 0.25 * np.eye(6)
    logs = [stats.multivariate_normal.logpdf(y, *own) for own in zip(centres, covariances, strict=True)]
    means = centres + (spreads @ np.linalg.solve(covariances, (y - centres)[..., None]))[..., 0]
    return plates.parse(REGIMES).observe(y=y), states, logs + np.log(priors[priors > 0]), means


@pytest.mark.parametrize(
    ("case", "cells"),
    [(lambda: selection(1e-9), 24), (lambda: selection(0.1), 3), (regimes, 24), (regimes, 4)],
)
def test_the_move_keeps_the_posterior(case, cells, monkeypatch):
    monkeypatch.setattr(switching, "_WINDOW_CELLS", cells)
    (model, states, logs, means), rng = case(), np.random.default_rng(0)
    joint, weights = Joint(model._compiled.problem()), special.softmax(logs)
    chains = GibbsChains(joint, rng)
    chains.start(np.ones(chains.chains, bool))
    partition, drawn = Partition(joint, chains.state), []
    moves = [partition.exact(["w"]), *partition.switching()]
    for _ in range(520):
        for move in moves:
            move.update(chains.state, rng)
        drawn.append(np.hstack([chains.state["z"] == 1, chains.state["w"]]))
    batches = np.reshape(drawn[40:], (12, 40, chains.chains, -1)).mean(axis=(1, 2))
    gaps = abs(batches.mean(axis=0) - weights @ np.hstack([states == 1, means]))
    assert (gaps < 4 * stats.sem(batches) + 1e-3).all() and gaps.max() < 0.08


@pytest.mark.parametrize(
    "text",
    [
        "z : {0, 1}[D] ~ Bernoulli(0.3); w : real[D] ~ Normal(0, z + SPIKE); let b = w",
        "plate d in D { z[d] ~ Bernoulli(0.3); w[d] ~ Normal(0, 1) }; let b = z * w",
    ],
)
def test_nuts_flips_switches_that_it_cannot_sum_out(text):
    rows = "\nplate n in N { input x[n] : real[D]; observed y[n] ~ Normal(x[n] @ b, 1) }"
    model, states, logs, _ = selection(1e-4, 13, text + rows)
    found = model.query("P(z)", method="nuts", seed=0)
    gaps = abs(found.probs[..., 1] - special.softmax(logs) @ states)
    assert (gaps < 4 * found.error[..., 1] + 0.005).all() and gaps.max() < 0.08


def test_an_intercept_moves_with_the_switches_of_predictors_far_from_zero():
    rng = np.random.default_rng(0)
    x, states = 30 + rng.normal(size=(40, 4)), np.array([*product([0, 1], repeat=4)])
    y = 2 + x @ [1, 0.4, 0.3, 0] + rng.normal(size=40)
    covariances = 1e4 + x * np.where(states, 1, 1e-8)[:, None] @ x.T + np.eye(40)
    logs = [stats.multivariate_normal.logpdf(y, cov=own) for own in covariances]
    weights = special.softmax(logs + stats.bernoulli.logpmf(states, 0.3).sum(axis=1))
    text = "a ~ Normal(0, 100)" + SELECTION.replace("SPIKE", "0.0001").replace("x[n] @", "a + x[n] @")
    found = plates.parse(text).observe(x=x, y=y).query("P(z)", method="gibbs", seed=0)
    assert (abs(found.probs[:, 1] - weights @ states) < 4 * found.error[:, 1] + 0.005).all()


def test_chains_that_are_stuck_apart_are_refused_though_they_agree_on_what_is_asked(monkeypatch):
    monkeypatch.setattr(Partition, "switching", lambda self: [])
    monkeypatch.setattr(plates.limits, "sampling_seconds", 2)
    model = selection(1e-9)[0].observe(y=np.zeros(20))
    for element in range(3):
        with pytest.raises(NotConverged):
            model.query(f"P(z[{element}])", method="gibbs", seed=0)
