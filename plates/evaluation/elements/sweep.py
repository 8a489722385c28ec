"""An order in which elements can be computed from their parents, as many at a time as possible."""

from collections.abc import Collection, Iterator

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, whole_frame
from plates.language.program import Program
from plates.runtime.arrays import Array


def lagged_plates(program: Program, stage: Collection[str]) -> list[str]:
    """The plates along which a stage reads itself."""
    parents = (parent for name in stage for parent in program.declarations[name].parents)
    return list(dict.fromkeys(plate for p in parents if p.name in stage for plate, _ in p.lags))


def times(bound: Bound, stage: list[str], name: str) -> Array:
    """For each element of a name, how far it is along the plates that the stage looks back in."""
    frame = whole_frame(bound, bound.program.declarations[name].plates)
    lagged = set(lagged_plates(bound.program, stage)) & set(frame.domain.plates)
    return sum(map(frame.coordinate, lagged), np.zeros(frame.count, np.intp))


def waves(bound: Bound, stage: list[str]) -> Iterator[tuple[str, Frame]]:
    """Each name with some of its elements, such that all they read of the stage came earlier."""
    lagged = lagged_plates(bound.program, stage)
    schedule: list[tuple[int, int, str, Frame, picks.Pick]] = []
    for place, name in enumerate(stage):
        frame = whole_frame(bound, bound.program.declarations[name].plates)
        if not lagged:
            yield name, frame
        elif frame.count:
            own = times(bound, stage, name)
            steps = zip(np.unique(own).tolist(), picks.partition(own), strict=True)
            schedule.extend((time, place, name, frame, at) for time, at in steps)
    for _, _, name, frame, at in sorted(schedule, key=lambda entry: entry[:2]):
        yield name, frame.narrow(at)
