"""Plans are made once for a structure, and never used for another."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import logsumexp

import plates
from plates.exact import planner
from plates.exact.elimination import eliminate
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.steps.rewriting import Unroll
from plates.runtime.budget import Budget
from plates.runtime.cache import Cache

HMM = """
const A = [[{stay}, {leave}], [0.3, 0.7]]
const B = [[0.8, 0.2], [0.1, 0.9]]
plate t in T {{
  z[t] ~ Categorical([0.5, 0.5]) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Categorical(B[z[t]])
}}
"""


def hmm(stay):
    return plates.parse(HMM.format(stay=stay, leave=1 - stay))


def filtered(stay, x):
    step, emit = np.array([[stay, 1 - stay], [0.3, 0.7]]), np.array([[0.8, 0.2], [0.1, 0.9]])
    weights = emit[:, x[0]]
    for seen in x[1:]:
        weights = weights @ step * emit[:, seen]
    return weights / weights.sum()


@pytest.fixture
def made(monkeypatch):
    """The structures that are planned, from an empty cache."""
    structures, make = [], planner._Planner
    monkeypatch.setattr(planner, "_plans", Cache(512, 2**28))
    monkeypatch.setattr(
        planner, "_Planner", lambda structure: structures.append(structure) or make(structure)
    )
    return structures


def test_models_of_one_structure_share_a_plan_across_threads(made):
    cases = list(itertools.product([0.5, 0.75], np.random.default_rng(0).integers(2, size=(20, 20))))

    def answer(case):
        return hmm(case[0]).observe(x=case[1]).query("P(z[19])").probs

    found = [answer(cases[0])]
    with ThreadPoolExecutor(4) as pool:
        found += pool.map(answer, cases[1:])
    np.testing.assert_allclose(found, [filtered(*case) for case in cases], rtol=1e-10)
    assert len(made) == 1


def total(factors, variables):
    return eliminate(factors, variables, Budget.from_limits()).left[0].log.item()


def test_a_long_pick_is_told_from_one_that_differs_anywhere(made):
    rng, z = np.random.default_rng(0), Variable("z", 2_000, 2, np.arange(2))
    pick, log = rng.integers(z.count, size=10_000), rng.normal(size=(2, 10_000))
    for changed in 1, 5_003, 9_998:
        pick[changed] = (pick[changed] + 1) % z.count  # in place, as a user may do to their data
        expected = logsumexp([np.bincount(pick, row, z.count) for row in log], axis=0).sum()
        for same in pick, pick.copy():
            assert total([Factor(len(pick), (Ref(z, same),), log)], [z]) == pytest.approx(expected, abs=1e-9)
    assert len(made) == 3


def test_known_atoms_are_structure_but_their_states_are_not(made):
    first, second = np.triu_indices(4, 1)
    log = np.random.default_rng(0).normal(size=(2, 2, 6))
    for known, data in itertools.product(np.eye(4, dtype=bool)[:2], [np.zeros(4, int), np.ones(4, int)]):
        z = Variable("z", 4, 2, np.arange(2), known=known, data=data)
        w = Variable("w", 6, 2, np.arange(2))
        factor = Factor(6, (Ref(z, first), Ref(z, second), Ref(w, range(6))), log[:, :, None] - np.log(2))
        pinned = Factor(
            1, (Ref(z, int(known.argmax())),), np.where(np.arange(2) == data[0], 0, -np.inf)[:, None]
        )
        states = [s for s in map(np.array, itertools.product([0, 1], repeat=4)) if s[known] == data[known]]
        expected = logsumexp([log[s[first], s[second], np.arange(6)].sum() for s in states])
        tight = Budget.from_limits()._replace(memory=500)  # too little for a chain, so z is unrolled
        run = eliminate([factor, pinned], [z, w], tight)
        assert any(isinstance(step, Unroll) for step in run.plan.steps)
        assert run.left[0].log.item() == pytest.approx(expected)
    assert len(made) == 2


def test_a_variable_that_no_table_varies_with_is_still_summed():
    constant = Factor(1, (), np.array([1.0]))
    assert total([constant], [Variable("z", 1, 3, np.arange(3))]) == pytest.approx(1 + np.log(3))


def test_the_cache_is_bounded_and_spares_what_was_used():
    cache = Cache(count=3, room=10)
    for key in "abc":
        cache.put(key, key, 3)
    cache.get("a")
    cache.put("d", "d", 1)
    assert [cache.get(key) for key in "abcd"] == ["a", None, "c", "d"]
    cache.put("e", "e", 10)
    cache.put("f", "f", 11)
    assert [cache.get(key) for key in "acdef"] == [None, None, None, "e", None]
