import tracemalloc

import numpy as np
import pytest

from plates import limits
from plates.errors import TooLarge
from plates.exact.network.network import Network
from plates.exact.network.structure import Potential
from plates.exact.tables.plan import Task, make_plan


def grid_links(rows, columns):
    count = rows * columns
    across = [(v, v + 1) for v in range(count) if (v + 1) % columns]
    return across + [(v, v + columns) for v in range(count - columns)]


def names(count):
    return [f"v{variable}" for variable in range(count)]


@pytest.mark.parametrize(
    "links",
    [
        lambda n: grid_links(1, n),
        lambda n: grid_links(n // 5, 5),
        lambda n: [(0, v) for v in range(1, n)],
        lambda n: [((v - 1) // 2, v) for v in range(1, n)],
    ],
    ids=["chain", "strip", "hub", "tree"],
)
def test_work_grows_linearly(links):
    small, large = (make_plan(Task(names(n), [2] * n, links(n), retain=True)) for n in (1_000, 10_000))
    assert large.work < 12 * small.work and len(large.steps) < 12 * len(small.steps)
    assert max(step.cells for step in large.steps) <= 256


def test_a_grid_is_swept():
    plan = make_plan(Task(names(22 * 22), [2] * 22 * 22, grid_links(22, 22)))
    assert max(step.cells for step in plan.steps) <= 2**24


def test_too_much_work_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "work", 10_000)
    with pytest.raises(TooLarge, match=r"limits\.work") as caught:
        make_plan(Task(names(144), [2] * 144, grid_links(12, 12)))
    assert len(caught.value.variables) > 12


@pytest.mark.parametrize("strength", [1, 300])
@pytest.mark.parametrize(
    ("links", "size"),
    [([(a, b) for a in range(9) for b in range(a)], 5), (grid_links(25, 6), 4)],
    ids=["one wide table, so conditioning", "many tables, so segments"],
)
def test_answers_keep_within_the_memory(links, size, strength, monkeypatch):
    rng, count = np.random.default_rng(0), max(map(max, links)) + 1
    potentials = [Potential(link, rng.normal(0, strength, (size, size)), log=True) for link in links]
    network = Network(names(count), [size] * count, potentials)
    expected, best = network.marginals({}), network.best(None, {})
    monkeypatch.setattr(limits, "memory", 3 * 2**20)
    tracemalloc.start()
    try:
        np.testing.assert_allclose(network.marginals({}), expected, atol=1e-10)
        assert network.best(None, {}) == (best[0], pytest.approx(best[1]))
        assert tracemalloc.get_traced_memory()[1] < limits.memory + 2**19  # the plans themselves
    finally:
        tracemalloc.stop()
