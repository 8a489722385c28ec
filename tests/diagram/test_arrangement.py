"""What a figure looks like with no hints: order, symmetry, rows of time, crossings and proportions."""

import networkx as nx
import numpy as np
import pytest
from scipy.spatial import Delaunay

import plates
from tests.diagram.pictures import Picture, example, faults_of, picture

TEAMS = "".join(f"skill{k} ~ p(); play{k} ~ p(skill{k})\n" for k in range(5))
TEAMS += "home ~ p(play0, play1); away ~ p(play3, play4); result ~ p(home, play2, away)"
RATINGS = """const scale; a ~ p(scale); b ~ p(scale)
plate i in I { u[i] ~ p(a) }; plate j in J { v[j] ~ p(b) }
plate i in I { plate j in J { observed r[i, j] ~ p(u[i], v[j]) } }"""


def centres(text, **options):
    assert faults_of(text, **options) == []
    return {name: shape.centre for name, shape in picture(text, **options).nodes.items()}


def rising(values):
    return list(values) == sorted(set(values))


def test_peers_keep_their_order():
    at = centres(TEAMS)
    assert rising([at[f"skill{k}"].real for k in range(5)])


def test_unconnected_parts_keep_their_order():
    at = centres("c ~ p(); plate n in N { d[n] ~ p(c) }; a ~ p(); b ~ p(a); e ~ p(a, b)")
    assert max(at[name].real for name in "cd") < min(at[name].real for name in "abe")


@pytest.mark.parametrize(
    ("text", "pairs", "middle"),
    [
        (TEAMS, [("skill0", "skill4"), ("play1", "play3"), ("home", "away"), ("play2", "play2")], "result"),
        (RATINGS, [("a", "b"), ("u", "v"), ("scale", "scale")], "r"),
    ],
    ids=["teams", "ratings"],
)
def test_a_symmetric_model_is_drawn_symmetric(text, pairs, middle):
    at = centres(text)
    offsets = np.array([[at[name] - at[middle] for name in pair] for pair in pairs])
    assert any(np.allclose(offsets[:, 0], sign * offsets[:, 1].conj(), atol=0.02) for sign in (1, -1))


def test_each_variable_of_a_chain_has_a_row():
    at = centres(
        """plate t in T {
          observed load[t] ~ p()
          a[t] ~ p() if t == 0 else p(a[t-1], load[t])
          b[t] ~ p() if t == 0 else p(b[t-1], load[t])
          observed y[t] ~ p(a[t], b[t], load[t])
        }"""
    )
    assert rising([at[name].imag for name in ("load", "a", "b", "y")])
    for suffix in ("[t-1]", "", "[t+1]"):
        assert len({at[name + suffix].real for name in ("load", "a", "b", "y")}) == 1


def test_unrolled_chains_run_side_by_side():
    text = "plate t in 4 { plate k in K { s[t, k] ~ p() if t == 0 else p(s[t-1, k]) }; y[t] ~ p(s[t]) }"
    at = centres(text, view="unrolled")
    for t in range(4):
        column = [*(at[f"s[{t}, {k}]"] for k in range(3)), at[f"y[{t}]"]]
        assert len({place.real for place in column}) == 1
        assert rising([place.imag for place in column])


@pytest.mark.parametrize("view", ["plate", "undirected"])
def test_two_hubs_have_no_crossings(view):
    drawn = picture(example("elimination_order"), view=view)
    assert drawn.crossings() == 0
    assert rising([drawn.nodes[f"Y{k}"].centre.real for k in range(1, 9)])


@pytest.mark.parametrize("view", ["plate", "undirected"])
@pytest.mark.parametrize("count", [9, 14, 24, 40])
def test_planar_graphs_have_no_crossings(count, view):
    rng, graph = np.random.default_rng(count), nx.Graph()
    for triangle in Delaunay(rng.random((count, 2))).simplices.tolist():
        nx.add_cycle(graph, triangle)
    edges = [sorted(edge) for edge in graph.edges if rng.random() < 0.7]
    if view == "plate":
        lines = [f"x{k} ~ p({', '.join(f'x{a}' for a, b in edges if b == k)})" for k in range(count)]
    else:
        lines = [f"var x{k} : {{0, 1}}" for k in range(count)]
        lines += [f"factor f{a}_{b} = 1 + x{a} * x{b}" for a, b in edges]
    assert picture("\n".join(lines), view=view).crossings() == 0
    assert faults_of("\n".join(lines), view=view) == []


def test_the_check_notices_a_crossing():
    text = "a ~ p(); b ~ p(); c ~ p(b); d ~ p(a)\n"
    pins = "draw a at (0, 0); draw b at (1, 0); draw c at (0, 1); draw d at (1, 1)"
    assert picture(text + pins).crossings() == 1


@pytest.mark.parametrize("name", ["hepar2", "win95pts", "hailfinder"])
def test_a_broad_network_fits_a_page(reference_data, name):
    model = plates.load(reference_data / "networks" / f"{name}.bif.gz")
    drawn = Picture(model.render().content)
    assert 0.6 < int(drawn.root.get("width")) / int(drawn.root.get("height")) < 1.6
    assert drawn.faults(model.program) == []
