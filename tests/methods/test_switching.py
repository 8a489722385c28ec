"""Switches that choose a Gaussian's distribution, against a sum over all their states."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

import plates
from plates.density.joint import Joint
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


def selection(spike, count=8):
    """The model, all states, their log joints with the data, and the posterior mean of w at each."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, count))
    x[:, -1] = x[:, 0] + 0.1 * x[:, -1]
    y, states = x[:, :3] @ [1, 0.5, 0.3] + rng.normal(size=20), np.array([*product([0, 1], repeat=count)])
    gains = np.where(states, 1, spike**2)[..., None] * x.T
    covariances = x @ gains + np.eye(20)
    logs = [stats.multivariate_normal.logpdf(y, cov=own) for own in covariances]
    means = (gains @ np.linalg.solve(covariances, y[:, None]))[..., 0]
    model = plates.parse(SELECTION.replace("SPIKE", f"{spike:.12f}")).observe(x=x, y=y)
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
    for _ in range(1_000):
        for move in moves:
            move.update(chains.state, rng)
        drawn.append(np.hstack([chains.state["z"] == 1, chains.state["w"]]))
    batches = np.reshape(drawn[40:], (12, 80, chains.chains, -1)).mean(axis=(1, 2))
    gaps = abs(batches.mean(axis=0) - weights @ np.hstack([states == 1, means]))
    assert (gaps < 4 * stats.sem(batches) + 1e-3).all() and gaps.max() < 0.06
