"""Compiled kernels do what their text does in Python, bit for bit, at sizes that take every width of vector."""

import numpy as np
import pytest

import plates
from plates.compiler import kernel
from plates.exact.chains import finite_kernels

FINITE = """plate s in S { plate t in T[s] {
  z[s, t] ~ Categorical(start) if t < LAG else Categorical(A[(z[s, t-1] + z[s, t-LAG]) % K])
  observed x[s, t] ~ Normal(z[s, t], SD)
} }
const start : simplex[K]; const A : simplex[K, K]"""
GAUSSIAN = """param a : positive = 1; param b : positive = 0.5
w ~ Normal(0, 1)
plate s in S { plate t in T[s] {
  z[s, t] : real[2] ~ Normal(0, 1) if t < LAG else Normal(z[s, t-1] / 2 - z[s, t-LAG] / 4 + w, a)
  observed x[s, t] ~ Normal(sum(z[s, t]) + w, b)
} }"""


def both_ways(work, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kernel.Kernel, "__call__", lambda self, _, *arguments: self._function(*arguments))
        interpreted = work()
    monkeypatch.setattr(kernel, "_BREAK_EVEN", 0)
    for ours, wanted in zip(work(), interpreted, strict=True):
        np.testing.assert_array_equal(ours, wanted)


def sequences(rng):
    return [list(rng.normal(1, 1, length)) for length in (9, 1, 7)]


@pytest.mark.parametrize(("states", "lag", "sd"), [(3, 2, 1), (3, 2, 0.01), (61, 1, 20), (61, 1, 0.1)])
def test_finite_chains(states, lag, sd, monkeypatch):
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.ones(states), states) * (np.tri(states) if sd < 1 else 1)
    model = plates.parse(FINITE.replace("LAG", str(lag)).replace("SD", str(sd)))
    model = model.set(start=np.ones(states) / states, A=table / table.sum(axis=1, keepdims=True))
    x = sequences(rng)

    def work():
        given = model.observe(x=x)
        return given.query("z[2, 3]").probs, float(given.log_evidence()), given.map()["z"][0]

    both_ways(work, monkeypatch)


@pytest.mark.parametrize("lag", [1, 5])
def test_gaussian_chains(lag, monkeypatch):
    model, x = plates.parse(GAUSSIAN.replace("LAG", str(lag))), sequences(np.random.default_rng(0))

    def work():
        given = model.observe(x=x)
        answer = given.query("z[2, 3]")
        return answer.mean, answer.sd, given.fit(restarts=1, tol=0, max_iter=2).trace

    both_ways(work, monkeypatch)


@pytest.mark.parametrize(("rests", "states"), [(1, 2), (1, 5), (1, 16), (4, 4), (8, 2), (32, 2)])
def test_a_sweep_that_meets_an_impossible_state_says_that_it_gave_up(rests, states, monkeypatch):
    """Processors leave stray bits above a truth value, unless told not to."""
    monkeypatch.setattr(kernel, "_BREAK_EVEN", 0)
    for rest, oldest in np.ndindex(rests, states):
        transitions = np.ones((1, rests, states, states))
        transitions[0, rest, :, oldest] = 0
        chain = np.ones((states, 3)), transitions, np.zeros(3, np.int32), np.arange(3) == 0
        found = np.ones((3, rests, states)), np.ones(3), np.ones(1)
        assert not finite_kernels.backward(1, rests, states, *chain, *found)
