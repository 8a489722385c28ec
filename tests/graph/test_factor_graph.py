"""The plated factor graph, walks over it, and its unrolling."""

import networkx as nx
import pytest

from plates import limits
from plates.errors import DataError, LimitError
from plates.evaluation.unroll import unroll
from plates.graph.compile import FactorNode, compile_graph
from plates.graph.pruning import ancestors, blanket, descendants, stages
from tests.diagram.pictures import bound_of

CHAIN = """
param start : simplex[2]; param A : simplex[2, 2]; param rate : positive[2]
plate t in T {
  z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
  observed x[t] ~ Poisson(rate[z[t]])
}
"""
MIXED = "var a, b : {0, 1}; let s = a + b; factor f = 1 + s; y ~ Normal(b, 1); `factor(y)` ~ Normal(0, 1)"


def graph_of(text):
    return compile_graph(bound_of(text).program)


def test_nodes():
    graph = graph_of(MIXED)
    roles = {node: facts["role"] for node, facts in graph.nodes.items() if facts["kind"] == "variable"}
    assert roles == {"a": "latent", "b": "latent", "s": "let", "y": "latent", "factor(y)": "latent"}
    children = {node.name: facts["child"] for node, facts in graph.nodes.items() if facts["kind"] == "factor"}
    assert children == {"s": "s", "f": None, "y": "y", "factor(y)": "factor(y)"}
    assert nx.is_bipartite(graph)


def test_a_chain_keeps_its_child_and_its_lag():
    graph = graph_of(CHAIN)
    own, emission = graph.edges[FactorNode("z"), "z"], graph.edges[FactorNode("x"), "z"]
    assert (own["child"], own["lags"]) == (True, (("t", 1),))
    assert (emission["child"], emission["lags"], emission["switch"]) == (False, (), True)
    assert graph.nodes["z"]["plates"] == graph.nodes[FactorNode("z")]["plates"] == ("t",)


def test_ancestors_and_descendants():
    graph = graph_of(MIXED)
    assert ancestors(graph, ["f"]) == {"f", "s", "a", "b"}
    assert ancestors(graph, ["y"]) == {"y", "b"}
    assert descendants(graph, ["b"]) == {"b", "s", "f", "y"}


def test_a_blanket_looks_through_lets_but_not_through_variables():
    graph = graph_of(MIXED + "; let t = 2 * s; u ~ Normal(t, 1); v ~ Normal(u + y, 1)")
    assert blanket(graph, ["a"]) == ["f", "u"]
    assert blanket(graph, ["b"]) == ["f", "y", "u"]
    assert blanket(graph, ["u", "y"]) == ["y", "u", "v"]
    assert blanket(graph_of(CHAIN), ["z"]) == ["z", "x"]


def test_variables_that_feed_each_other_along_a_chain_share_a_stage():
    program = bound_of(
        """s ~ Exponential(1)
        plate t in 5 {
          y[t] ~ Normal(b[t], 1)
          a[t] ~ Normal(0, s) if t == 0 else Normal(b[t-1], s)
          let b[t] = a[t] / 2
        }"""
    ).program
    assert stages(program, {"y", "a", "b", "s"}) == [["s"], ["a", "b"], ["y"]]
    assert stages(program, {"y", "b"}) == [["b"], ["y"]]


def test_a_long_chain_of_names_needs_no_recursion():
    graph = graph_of("x0 ~ p()\n" + "\n".join(f"x{k} ~ p(x{k - 1})" for k in range(1, 1500)))
    assert len(ancestors(graph, ["x1499"])) == len(descendants(graph, ["x0"])) == 1500


def test_unrolling_honours_guards():
    graph = unroll(bound_of(CHAIN + "data x = [3, 0, 4]"))
    assert set(graph[FactorNode("z[0]")]) == {"z[0]", "start"}
    assert set(graph[FactorNode("z[2]")]) == {"z[2]", "z[1]", "A"}
    assert graph.nodes["x[1]"]["role"] == "observed"
    assert graph.nodes[FactorNode("x[1]")]["child"] == "x[1]"


def test_unrolling_a_ragged_plate_and_a_random_subscript():
    graph = unroll(
        bound_of(
            """plate k in 2 { rate[k] ~ Exponential(1) }
            plate d in D { z[d] ~ [0.5, 0.5]; plate n in N[d] { observed w[d, n] ~ Poisson(rate[z[d]]) } }
            data w = [[1, 2], [3]]"""
        )
    )
    assert [node for node in graph if str(node).startswith("w")] == ["w[0, 0]", "w[0, 1]", "w[1, 0]"]
    assert set(graph[FactorNode("w[1, 0]")]) == {"w[1, 0]", "z[1]", "rate[0]", "rate[1]"}


def test_unrolling_needs_sizes_within_the_limits(monkeypatch):
    with pytest.raises(DataError, match="size T is unknown"):
        unroll(bound_of(CHAIN))
    with pytest.raises(LimitError, match="unrolled_nodes"):
        unroll(bound_of(CHAIN.replace("in T", "in 10000000")))
    monkeypatch.setattr(limits, "unrolled_edges", 10)
    with pytest.raises(LimitError, match="unrolled_edges"):
        unroll(bound_of(CHAIN.replace("in T", "in 20")))
