"""Independence, against networkx's d-separation and against joint tables."""

import random
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from plates.graph.compile import compile_graph
from plates.graph.independence import independent
from tests.diagram.pictures import bound_of

NAMES = "abcdef"


def holds(text, a, b, given=""):
    return independent(compile_graph(bound_of(text).program), set(a), set(b), set(given))


def random_parents(rng):
    return {name: [parent for parent in NAMES[:k] if rng.random() < 0.35] for k, name in enumerate(NAMES)}


def directed_text(parents):
    return "\n".join(
        f"{name} ~ Bernoulli(sigmoid({' + '.join(['0', *own])}))" for name, own in parents.items()
    )


def questions():
    for a, b in combinations(NAMES, 2):
        rest = [name for name in NAMES if name not in (a, b)]
        yield from ((a, b, given) for count in range(3) for given in combinations(rest, count))


def test_a_collider_opens_when_it_or_a_descendant_is_given():
    text = "a ~ p(); b ~ p(); c ~ p(a, b); d ~ p(c)"
    assert [holds(text, "a", "b", given) for given in ("", "c", "d")] == [True, False, False]


@pytest.mark.parametrize("seed", range(8))
def test_directed_graphs_agree_with_d_separation(seed):
    parents = random_parents(random.Random(seed))
    graph, dag = compile_graph(bound_of(directed_text(parents)).program), nx.DiGraph(parents).reverse()
    for a, b, given in questions():
        assert independent(graph, {a}, {b}, set(given)) == nx.is_d_separator(dag, {a}, {b}, set(given))


@pytest.mark.parametrize("seed", range(8))
def test_mixed_graphs_agree_with_a_generic_joint_table(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    parents, scopes = random_parents(rng), [rng.sample(NAMES, 2) for _ in range(2)]
    factors = "".join(f"\nfactor g{k} = 1 + {x} * {y}" for k, (x, y) in enumerate(scopes))
    graph = compile_graph(bound_of(directed_text(parents) + factors).program)
    tables = {
        "".join([*own, name]): numbers.dirichlet([1, 1], (2,) * len(own)) for name, own in parents.items()
    }
    weights = [numbers.random((2, 2)) for _ in scopes]
    joint = np.einsum(f"{','.join([*tables, *map(''.join, scopes)])}->{NAMES}", *tables.values(), *weights)
    for a, b, given in questions():
        table = np.einsum(f"{NAMES}->{a}{b}{''.join(given)}", joint)
        factorises = np.allclose(table[0, 0] * table[1, 1], table[0, 1] * table[1, 0], rtol=1e-11, atol=0)
        assert independent(graph, {a}, {b}, set(given)) == factorises


def test_a_let_is_known_once_its_parents_are():
    text = "a ~ Normal(0, 1); b ~ Normal(0, 1); let s = a + b; x ~ Normal(s, 1); y ~ Normal(s, 1)"
    assert [holds(text, "x", "y", given) for given in ("", "a", "ab", "s")] == [False, False, True, True]
    assert not holds(text, "a", "b", "s")


def test_fixed_values_connect_nothing():
    assert holds("const m = 0; param s; let t = 2 * s; x ~ Normal(m, t); y ~ Normal(m, t)", "x", "y")


def test_chains_connect_through_time():
    text = "plate t in T { u[t] ~ p(); z[t] ~ p(u[t]) if t == 0 else p(z[t-1], v[t-1]); v[t] ~ p(); x[t] ~ p(z[t]) }"
    assert holds(text, "u", "v")
    assert not holds(text, "u", "v", "x")
    assert holds(text, "u", "x", "z")


def test_a_variable_depends_on_itself_unless_given():
    assert not holds("a ~ p()", "a", "a")
    assert holds("a ~ p(); b ~ p(a)", "a", "b", "a")
