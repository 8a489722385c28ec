"""Learnt structures against scores that are counted afresh."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from plates.errors import DataError, FitError
from plates.fitting.structure.learn import learn_network, learn_structure
from plates.language.checking.checker import check


def noisy(rng, values, states, error):
    return np.where(rng.random(len(values)) < error, rng.integers(states, size=len(values)), values % states)


def collider(count, seed=0):
    """a -> c <- b and c -> d, beside an unconnected e."""
    rng = np.random.default_rng(seed)
    a, b, e = rng.integers(2, size=(3, count))
    c = noisy(rng, a + b, 3, 0.2)
    return {"d": noisy(rng, c, 3, 0.3), "c": c, "a": a, "b": b, "e": e}


def tangle(seed, count=400, names="abcd"):
    rng, columns = np.random.default_rng(seed), {}
    for name in names:
        total = sum((own for own in columns.values() if rng.random() < 0.6), np.zeros(count, int))
        columns[name] = noisy(rng, total, rng.integers(2, 4), 0.5)
    return columns


def arcs_of(network):
    return {(parent, table.child) for table in network.tables for parent in table.parents}


def family_score(columns, child, parents, score):
    count, states = len(columns[child]), len(set(columns[child]))
    rows = math.prod(len(set(columns[parent])) for parent in parents)
    cells = Counter(zip(*(columns[name].tolist() for name in (*parents, child)), strict=True))
    totals = Counter(cell[:-1] for cell in cells.elements())
    if score == "bdeu":
        evidence = [
            sum(math.lgamma(n + prior) - math.lgamma(prior) for n in counts.values())
            for counts, prior in [(cells, 1 / rows / states), (totals, 1 / rows)]
        ]
        return evidence[0] - evidence[1]
    fit = sum(n * math.log(n / totals[cell[:-1]]) for cell, n in cells.items())
    return fit - (score == "bic") * math.log(count) / 2 * rows * (states - 1)


def graph_score(columns, arcs, score):
    return sum(family_score(columns, name, [a for a, b in arcs if b == name], score) for name in columns)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_a_collider_is_found(score):
    assert arcs_of(learn_network(collider(3000), score=score)) == {("a", "c"), ("b", "c"), ("c", "d")}


@pytest.mark.parametrize("score", ["bic", "bdeu"])
@pytest.mark.parametrize("seed", range(6))
def test_no_single_change_improves_the_result(score, seed):
    columns = tangle(seed, names="abcde")
    arcs = arcs_of(learn_network(columns, score=score))
    assert nx.is_directed_acyclic_graph(nx.DiGraph(arcs))
    reached = graph_score(columns, arcs, score)
    for a, b in itertools.permutations(columns, 2):
        other = arcs - {(a, b)} if (a, b) in arcs else arcs - {(b, a)} | {(a, b)}
        if nx.is_directed_acyclic_graph(nx.DiGraph(other)):
            assert graph_score(columns, other, score) <= reached + 1e-5


def trees(names):
    for arcs in itertools.combinations(itertools.permutations(names, 2), len(names) - 1):
        if len(graph := nx.DiGraph(arcs)) == len(names) and nx.is_arborescence(graph):
            yield set(arcs)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("required", "forbidden"),
    [(set(), set()), ({("d", "a")}, {("a", "b"), ("c", "b")}), (set(), {("a", "b"), ("b", "a")})],
)
def test_chow_liu_finds_the_best_tree(seed, required, forbidden):
    columns = tangle(seed)
    allowed = [arcs for arcs in trees(columns) if required <= arcs and not forbidden & arcs]
    arcs = arcs_of(learn_network(columns, "chow-liu", required=required, forbidden=forbidden))
    assert arcs in allowed
    best = max(graph_score(columns, tree, "likelihood") for tree in allowed)
    assert_allclose(graph_score(columns, arcs, "likelihood"), best)


def test_constraints_hold():
    network = learn_network(
        collider(3000), required=["e -> d"], forbidden=[("a", "c"), ("c", "a")], max_parents=1
    )
    assert ("e", "d") in arcs_of(network)
    assert not {("a", "c"), ("c", "a")} & arcs_of(network)
    assert max(len(table.parents) for table in network.tables) == 1
    for method in ("hill-climb", "chow-liu"):
        assert not arcs_of(learn_network(collider(300), method, max_parents=0))


@pytest.mark.parametrize("seed", range(3))
def test_blanks_add_no_arcs(seed):
    rng = np.random.default_rng(100 + seed)
    columns = {
        name: np.where(rng.random(8000) < 0.3, np.nan, own) for name, own in collider(8000, seed).items()
    }
    network = learn_network(columns)
    assert arcs_of(network) == {("a", "c"), ("b", "c"), ("c", "d")}
    assert_allclose(network.tables[0].values, 0.1 + 0.7 * np.eye(3), atol=0.04)


def test_tables_are_counts_with_the_prior_spread_over_them():
    columns = dict(zip("ABC", zip("001", "000", "001", "011", "100", strict=True), strict=True))
    arcs = ["A -> C", "B -> C"]
    assert_allclose(
        learn_network(columns, required=arcs, prior=0).tables[2].values[..., 1].flat, [2 / 3, 1, 0, 0.5]
    )
    smoothed = learn_network(columns, required=arcs, prior=8).tables[2].values[..., 1]
    assert_allclose(smoothed.flat, [3 / 5, 2 / 3, 1 / 3, 1 / 2])


@pytest.mark.parametrize("method", ["hill-climb", "chow-liu"])
def test_states_from_a_file(tmp_path, method):
    (tmp_path / "rows.csv").write_text(",sky,dose,level,same\n1,sun,10,1.5,x\n2,rain,9,0.5,x\n3,NA,,1,x\n")
    statements = learn_structure(tmp_path / "rows.csv", method)
    declarations = check(statements).declarations
    assert {name: declaration.type.states for name, declaration in declarations.items()} == {
        "sky": ("sun", "rain"),
        "dose": (9, 10),
        "level": ("0.5", 1, "1.5"),
        "same": ("x",),
    }


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.linspace(0, 1, 300), "300 distinct values it looks continuous"),
        (np.arange(300) % 100, "100 distinct values it looks continuous"),
        ([f"case {number}" for number in range(300)], "like an identifier"),
        ([None] * 300, "every cell is blank"),
    ],
)
def test_columns_that_are_not_finite_are_refused(values, message):
    columns = collider(300) | {"x": values}
    with pytest.raises(DataError, match=f"column x: .*{message}"):
        learn_structure(columns)
    assert list(learn_network(columns, columns=["a", "c"]).variables) == ["a", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "k2"}, "use hill-climb or chow-liu"),
        ({"score": "aic"}, "use bic or bdeu"),
        ({"max_parents": -1}, "max_parents must be"),
        ({"prior": -1}, "at least 0"),
        ({"prior": 0, "score": "bdeu"}, "prior above 0"),
        ({"required": ["a -> z"]}, "'z', which is not among the columns"),
        ({"required": ["a"]}, "an edge is"),
        ({"required": ["a -> b", "b -> a"]}, "cycle"),
        ({"required": ["a -> b"], "forbidden": ["a -> b"]}, "both required and forbidden"),
        ({"required": ["a -> c", "b -> c"], "max_parents": 1}, "2 required parents"),
        ({"required": ["a -> c", "b -> c"], "method": "chow-liu"}, "two parents"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(FitError, match=message):
        learn_structure(collider(50), **options)


def test_an_empty_table_is_refused():
    with pytest.raises(DataError, match="no rows"):
        learn_structure({"a": []})
