"""Layout, checked from the SVG alone. `python -m benchmarks diagrams` checks 200 random models."""

from itertools import combinations

import pytest

from docs.make_gallery import GALLERY
from plates import limits
from plates.data.bind import bind
from plates.diagram.render import render
from plates.errors import LimitError, ModelError
from plates.formats import read_network
from plates.language.checking.checker import check
from tests.diagram.pictures import Picture, Shape, bound_of, example, faults_of, picture
from tests.diagram.random_models import random_model

CROSSED = """
plate pupil in P { skill[pupil] ~ Normal(0, 1) }
plate task in T { difficulty[task] ~ Normal(0, 1) }
plate pupil in P { plate task in T { observed score[pupil, task] ~ Normal(skill[pupil] - difficulty[task], 1) } }
"""


@pytest.mark.parametrize("name", GALLERY)
def test_gallery(name):
    assert faults_of(example(name)) == []


@pytest.mark.parametrize("view", ["factor", "undirected", "unrolled"])
@pytest.mark.parametrize("name", ["hmm", "matrix_factorisation", "crf"])
def test_other_views(name, view):
    assert faults_of(example(name), view=view) == []


@pytest.mark.parametrize("seed", range(10))
def test_random_models(seed):
    assert faults_of(random_model(seed)) == []


@pytest.mark.parametrize("plates", [0, 1])
def test_models_that_graphviz_places(plates):
    assert faults_of(random_model(0, 50, plates)) == []


@pytest.mark.parametrize("view", ["plate", "undirected"])
def test_a_real_network(reference_data, view):
    bound = bind(check(read_network(reference_data / "networks" / "alarm.bif.gz")))
    drawn = Picture(render(bound, "svg", view=view).content)
    assert len(drawn.nodes) == 37
    assert len(drawn.edges) == {"plate": 46, "undirected": 65}[view]
    assert drawn.faults(bound.program) == []


def test_the_check_notices_a_misplaced_node():
    drawn = picture(example("coin"))
    drawn.nodes["theta"] = Shape("circle", drawn.nodes["x"].centre + 3, drawn.nodes["x"].half)
    faults = drawn.faults(bound_of(example("coin")).program)
    assert "theta overlaps x" in faults
    assert "theta is in the plates {'n'}" in faults


def test_crossed_plates_are_two_rectangles_that_overlap():
    drawn = picture(CROSSED)
    assert sorted(index for index, _ in drawn.plates) == ["pupil", "task"]
    assert drawn.plates_of("score") == {"pupil", "task"}
    assert (drawn.plates_of("skill"), drawn.plates_of("difficulty")) == ({"pupil"}, {"task"})


def test_a_plate_is_split_when_no_rectangles_exist():
    # Boxes that meet in pairs share a point; ten pairs that each exclude the other three boxes cannot be.
    text = "\n".join(
        f"plate {a} in N {{ plate {b} in N {{ x{a}{b}[{a}, {b}] ~ p() }} }}"
        for a, b in combinations("abcde", 2)
    )
    drawn = picture(text)
    assert len(drawn.plates) > 5
    assert "is split" in drawn.notes[0]
    assert drawn.faults(bound_of(text).program) == []


def test_pins_set_columns_and_rows():
    nodes = picture("a ~ p(); b ~ p(a); c ~ p(b); draw a at (2, 1); draw b at (0, 1); draw c at (0, 0)").nodes
    a, b, c = (nodes[name].centre for name in "abc")
    assert a.imag == b.imag > c.imag
    assert a.real > b.real == c.real


def test_pins_that_leave_no_rectangle_split_the_plate():
    text = "plate n in N { a[n] ~ p(); b[n] ~ p(a[n]) }; c ~ p()\ndraw a at (0, 0); draw c at (1, 0); draw b at (2, 0)"
    assert "pins" in picture(text).notes[0]
    assert faults_of(text) == []


def test_two_pins_in_one_cell():
    with pytest.raises(ModelError, match="both drawn at"):
        picture("a ~ p(); b ~ p(); draw a at (0, 0); draw b at (0, 0)")


@pytest.mark.parametrize("count", [4, 30])
@pytest.mark.parametrize(("direction", "heading"), [("right", 1), ("down", 1j)])
def test_direction(direction, heading, count):
    text = "x0 ~ p()\n" + "\n".join(f"x{k} ~ p(x{(k - 1) // 2})" for k in range(1, count))
    drawn = picture(text, direction=direction)
    assert all(((drawn.nodes[b].centre - drawn.nodes[a].centre) / heading).real > 0 for a, b in drawn.edges)


def test_slices_are_evenly_spaced_columns():
    nodes = picture(example("hmm")).nodes
    z, x = ([nodes[f"{name}{at}"].centre for at in ("[t-1]", "", "[t+1]")] for name in "zx")
    assert z[1] - z[0] == pytest.approx(z[2] - z[1], abs=0.02) == pytest.approx(abs(z[1] - z[0]), abs=0.02)
    assert [centre.real for centre in x] == [centre.real for centre in z]


def test_crossed_plates_unroll_as_a_grid():
    nodes = picture(CROSSED.replace("in P", "in 2").replace("in T", "in 3"), view="unrolled").nodes
    for pupil in range(2):
        assert len({nodes[f"score[{pupil}, {task}]"].centre.imag for task in range(3)}) == 1
    for task in range(3):
        assert len({nodes[f"score[{pupil}, {task}]"].centre.real for pupil in range(2)}) == 1


def test_too_many_nodes(monkeypatch):
    monkeypatch.setattr(limits, "diagram_nodes", 3)
    with pytest.raises(LimitError, match="diagram_nodes"):
        picture(example("coin"))
    assert set(picture(example("coin"), around=["x"]).nodes) == {"theta", "x"}
