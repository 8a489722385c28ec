"""Vectors with a cell for each row, such as a Gaussian process, which grow with the new rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from plates.density.held import Held, unknowns
from plates.density.holding import plain_values
from plates.errors import DataError
from plates.evaluation.branches import branches
from plates.evaluation.elements.frame import frame_at
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.problem import Problem
from plates.language.program import Declaration
from plates.record.node import plain
from plates.runtime.arrays import Array


@np.errstate(all="ignore")
def require_same_story(old: Problem, new: Problem) -> None:
    """Each old distribution's arguments must begin the new one's, as is tried at one arbitrary point."""
    names = unknowns(old)
    held = plain_values(new, names, 1, np.random.default_rng(0))
    cut = {
        name: _leading(plain(own), (1, old.bound.domain_of(name).count, *old.bound.shape(name)))
        for name, own in held.items()
    }
    for item in (item for item in old.relevant() if item.in_joint):
        count = old.bound.domain_of(item.name).count
        pairs = zip_longest(_arguments(old, item, cut, count), _arguments(new, item, held, count))
        if not item.distribution or not all(_begins(*pair) for pair in pairs):
            raise DataError(
                f"new rows would change what the model says of {item.name} in the old ones: "
                "add them to the data with blank outcomes, and query those"
            )


def _arguments(problem: Problem, item: Declaration, held: Held, count: int) -> Iterator[Array]:
    """At its first so many elements."""
    frame = frame_at(problem.bound, item.plates, np.arange(count))
    for branch in branches(Evaluator(Environment(problem.bound, held, strict=False), frame), item):
        yield from (plain(value.array) for value in branch.arguments.values())


def _leading(array: Array, shape: tuple[int, ...]) -> Array:
    return array[tuple(map(slice, shape))]


def _begins(old: Array | None, new: Array | None) -> bool:
    if old is None or new is None or old.ndim != new.ndim:
        return False
    return bool(np.allclose(old, _leading(new, old.shape), 1e-6, 1e-9, equal_nan=True))
