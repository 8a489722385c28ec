"""Cuts, messages and branch and bound, against enumeration, scipy's maximum flow and toulbar2."""

import itertools

import numpy as np
import pytest

import plates
from plates import limits
from plates.errors import ImpossibleEvidence, QueryError, TooLarge
from plates.exact.fields import maximum
from plates.exact.fields.cuts import best_by_cut, expanded
from plates.exact.fields.field import Field
from plates.exact.fields.search import Search
from tests.methods import planted

GRAPH = """
plate n in N { var x[n] : index[K]; input h[n] : real[K]; factor own[n] = exp(h[n][x[n]]) }
plate e in E {
  input a[e] : index[N]; input b[e] : index[N]; input w[e] : real
  factor tie[e] = exp(w[e] * (x[a[e]] == x[b[e]]))
}
"""


def graph_model(edges, weights, own):
    return plates.parse(GRAPH).observe(h=own).observe(a=edges[0], b=edges[1], w=weights)


def graph_score(x, edges, weights, own):
    return own[np.arange(len(x)), x].sum() + weights @ (x[edges[0]] == x[edges[1]])


def lattice(side):
    at = np.arange(side * side).reshape(side, side)
    return np.concatenate(
        [[at[1:].ravel(), at[:-1].ravel()], [at[:, 1:].ravel(), at[:, :-1].ravel()]], axis=1
    )


def enumerated(sizes, scopes, logs):
    states = np.indices(sizes).reshape(len(sizes), -1)
    return sum(log[tuple(states[list(scope)])] for scope, log in zip(scopes, logs, strict=True))


@pytest.mark.parametrize("seed", range(150))
def test_a_search_proves_the_enumerated_maximum(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, rng.integers(2, 10)).tolist()
    scopes = [tuple(rng.integers(len(sizes), size=rng.integers(1, 4))) for _ in range(rng.integers(1, 25))]
    logs = [rng.normal(size=[sizes[atom] for atom in scope]).round(seed % 3 * 4) for scope in scopes]
    logs = [np.where(rng.random(log.shape) < seed % 4 * 0.06, -np.inf, log) for log in logs]
    best, search = enumerated(sizes, scopes, logs).max(), Search(Field.of_tables(sizes, scopes, logs))
    search.go_on(1)
    assert search.log - 1e-9 <= best <= search.ceiling + 1e-6
    assert search.go_on(1e8, thorough=seed % 2) and search.log == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_a_cut_is_the_enumerated_maximum(seed):
    rng = np.random.default_rng(seed)
    pairs = [pair for pair in itertools.combinations(range(10), 2) if rng.random() < 0.4]
    swapped, logs = rng.random(10) < seed % 2 * 0.5, [rng.normal(size=2) * 3 for _ in range(10)]
    for pair in pairs:
        log = rng.random((2, 2)) + np.eye(2)
        log[0, 1] = -np.inf if rng.random() < 0.1 else log[0, 1] - 1
        logs.append(np.flip(log, tuple(np.flatnonzero(swapped[list(pair)]))))
    scopes = [(atom,) for atom in range(10)] + pairs
    field = Field.of_tables([2] * 10, scopes, logs)
    assert field.score(best_by_cut(field)) == pytest.approx(enumerated([2] * 10, scopes, logs).max())


def test_no_expansion_can_improve_on_the_expanded():
    rng, edges = np.random.default_rng(0), lattice(3).T.tolist()
    field = Field.of_tables(
        [4] * 9, [[n] for n in range(9)] + edges, [*rng.normal(size=(9, 4)), *[np.eye(4)] * 12]
    )
    found = expanded(field, np.zeros(9, int))
    for state, moved in itertools.product(range(4), itertools.product([False, True], repeat=9)):
        assert field.score(np.where(moved, state, found)) <= field.score(found) + 1e-12


@pytest.mark.parametrize("side", [30, 150])
def test_a_segmentation_is_scipys_minimum_cut(side):
    y = planted.noisy_disc(side)
    found = plates.parse(planted.SEGMENTATION).observe(y=y).map(method="exact")
    assert found.method == "exact" and found.error == 0 and "not divided by Z" in found.notes[0]
    assert found.log_prob == pytest.approx(planted.segmentation_score(found["x"], y))
    assert found.log_prob == pytest.approx(planted.segmentation_score(planted.minimum_cut(y), y), abs=1e-3)


def test_known_pixels_and_summed_ones():
    text = planted.SEGMENTATION.replace(
        "observed y[i, j] ~ Normal(x[i, j], 1)",
        "u[i, j] ~ Normal(x[i, j], 0.6); observed y[i, j] ~ Normal(u[i, j], 0.8)",
    )
    y = planted.noisy_disc(30)
    found = plates.parse(text).observe(y=y).query("map(x | x[0, 0] = 1)")
    y[0, 0] = 100
    assert found.method == "exact" and np.array_equal(found["x"], planted.minimum_cut(y))


def test_several_labels_agree_with_toulbar2():
    toulbar2 = pytest.importorskip("pytoulbar2")
    rng, edges = np.random.default_rng(1), lattice(12)
    weights, own = rng.random(edges.shape[1]) * 1.5, rng.normal(size=(144, 5))
    problem = toulbar2.CFN(1e6, resolution=7)
    for atom, logs in enumerate(own):
        problem.AddVariable(f"v{atom}", range(5))
        problem.AddFunction([atom], (-logs).tolist())
    for pair, weight in zip(edges.T.tolist(), weights, strict=True):
        problem.AddFunction(pair, (-weight * np.eye(5)).ravel().tolist())
    found = graph_model(edges, weights, own).map()
    assert found.method == "exact"
    assert graph_score(found["x"], edges, weights, own) == pytest.approx(-problem.Solve()[1], abs=1e-4)


def test_an_unproven_map_states_a_true_bound(monkeypatch):
    rng, edges = np.random.default_rng(0), lattice(14)
    weights, own = rng.normal(size=edges.shape[1]) * 3, rng.normal(size=(196, 2)) / 4
    model = graph_model(edges, weights, own)
    best = graph_score(model.map()["x"], edges, weights, own)
    monkeypatch.setattr(limits, "work", 1_000)
    monkeypatch.setattr(limits, "memory", 2**20)
    monkeypatch.setattr(maximum, "_FIRST_EFFORT", 1)
    monkeypatch.setattr(maximum, "_WHOLE_EFFORT", 1)
    for method in "auto", "propagation":
        found = model.map(method=method, seed=0)
        assert found.method == "propagation" and np.isnan(found.error) and "at most" in str(found)
        assert found.log_prob == pytest.approx(graph_score(found["x"], edges, weights, own))
        assert found.log_prob - 1e-9 <= best <= found.log_prob + found.diagnostics["gap"]
    with pytest.raises(TooLarge, match="at most"):
        model.map(method="exact")


def test_a_wide_contradiction_is_proven():
    model = plates.parse(
        planted.SEGMENTATION.replace("exp(1) if", "1 if").replace(
            "== x[i, j-1] else 1", "< x[i, j-1] else j == 0"
        )
    )
    with pytest.raises(ImpossibleEvidence):
        model.observe(y=np.zeros((40, 40))).map()


def test_wide_graphs_are_refused_without_unrolling_and_narrow_ones_are_not():
    rng = np.random.default_rng(0)
    for edges in lattice(40), rng.integers(1_600, size=(2, 8_000)):
        with pytest.raises(TooLarge, match="every elimination order"):
            graph_model(edges, np.ones(edges.shape[1]), np.zeros((1_600, 2))).query("log_z()", method="exact")
    tree = np.array([np.arange(1, 600), rng.integers(np.arange(1, 600))])
    assert graph_model(tree, np.ones(599), np.zeros((600, 2))).query("log_z()") == pytest.approx(
        np.log(2) + 599 * np.log(1 + np.e)
    )


def test_propagation_is_exact_on_a_tree():
    rng = np.random.default_rng(0)
    tree = np.array([np.arange(1, 40), rng.integers(np.arange(1, 40))])
    model = graph_model(tree, rng.normal(size=39) * 2, rng.normal(size=(40, 3)))
    for query in "P(x | x[3] = 1)", "P(x[5] == 2)", "E(sum(x == 1))":
        found, exact = model.query(query, method="propagation"), model.query(query)
        assert getattr(found, "probs", found) == pytest.approx(getattr(exact, "probs", exact), abs=1e-7)
        assert found.method == "propagation" and np.isnan(found.error).all() and "unknown" in repr(found)


def test_propagation_on_one_loop_is_the_known_fixed_point():
    """Weiss (2000): the belief is the product of the leading eigenvectors of the matrix round the loop."""
    rng = np.random.default_rng(0)
    weights, own = rng.normal(size=4) * 2, rng.normal(size=(4, 3))
    found = graph_model(np.array([[0, 1, 2, 3], [1, 2, 3, 0]]), weights, own).query(
        "P(x[0])", method="propagation"
    )
    loop = np.linalg.multi_dot(
        [np.exp(h[:, None] + w * np.eye(3)) for h, w in zip(own, weights, strict=True)]
    )
    power = np.diag(np.linalg.matrix_power(loop / np.trace(loop), 200))
    assert found.probs == pytest.approx(power / power.sum(), abs=1e-7)


def test_what_propagation_refuses():
    model = plates.parse(
        "a ~ Bernoulli(0.3); b ~ Bernoulli(0.2 + a / 2); c ~ Bernoulli(0.9 * b); x ~ Normal(c, 1)"
    )
    assert model.query("P(* | x = 2)", method="propagation")["a"].probs == pytest.approx(
        model.query("P(a | x = 2)").probs
    )
    for query, words in [
        ("P(a, b)", "several together"),
        ("P(a == b)", "several together"),
        ("P(a | x > 2)", "no exact answer"),
        ("log_evidence(x = 1)", "not the evidence"),
        ("P(a | b = 0, c = 1)", "impossible"),
    ]:
        with pytest.raises(QueryError, match=words):
            model.query(query, method="propagation")
