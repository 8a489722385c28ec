"""The plate elements at which an expression is evaluated, all at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import field
from typing import Any, TypeVar

import numpy as np

from plates.data.bound import Bound
from plates.data.domain import Domain
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.runtime.arrays import ARITHMETIC, Array, within_limit
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen

Result = TypeVar("Result")


@frozen(eq=False)
class Frame:
    """`count` instances, each standing at an element of a domain."""

    domain: Domain
    at: Pick
    count: int
    # By expression, what no unknown can change.
    fixed: dict[int, Any] = field(default_factory=dict, repr=False)
    # Only the latest split is kept.
    splits: list[tuple[Array, list[tuple[Pick, Frame]]]] = field(default_factory=list, repr=False)

    def coordinate(self, plate: str) -> Array:
        return self.domain.coordinate(plate, picks.as_array(self.at))

    def narrow(self, instances: Pick) -> Frame:
        return Frame(self.domain, picks.narrow(self.at, instances), picks.length(instances))


class Split(Exception):
    """Raised by evaluation that must run apart for instances with different labels."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels


@kept
def whole_frame(bound: Bound, plates: tuple[str, ...]) -> Frame:
    """Every element of these plates."""
    domain = bound.domain(plates)
    within_limit(domain.count, f"plate {', '.join(plates)}", ARITHMETIC)
    return Frame(domain, picks.everything(domain.count), domain.count)


@kept
def data_frame(bound: Bound, name: str) -> Frame:
    """The elements at which a variable has data."""
    plates, at = bound.program.declarations[name].plates, bound.values[name].at
    return whole_frame(bound, plates) if at is None else frame_at(bound, plates, at)


def frame_at(bound: Bound, plates: tuple[str, ...], positions: Array) -> Frame:
    return Frame(bound.domain(plates), picks.simplest(positions), len(positions))


def in_parts(frame: Frame, work: Callable[[Frame], Result]) -> Iterator[tuple[Pick, Result]]:
    """Do `work` on the frame, or on parts of it where it asks for a `Split`; yields (instances, result)."""
    pending: list[tuple[Pick, Frame]] = [(picks.everything(frame.count), frame)] if frame.count else []
    while pending:
        instances, part = pending.pop()
        try:
            with np.errstate(all="ignore"):  # branches that are not chosen may hold anything
                result = work(part)
        except Split as split:
            labels, parts = part.splits[0] if part.splits else (None, [])
            if labels is not split.labels:
                parts = [(at, part.narrow(at)) for at in picks.partition(split.labels)]
                part.splits[:] = [(split.labels, parts)]
            pending.extend((picks.narrow(instances, at), inner) for at, inner in reversed(parts))
        else:
            yield instances, result
