"""A question about a few of many rows, which needs no other row once the unknowns that they share are held."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from plates.data.streaming.independence import coupling, reads_size
from plates.density.held import unknowns
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import frame_at
from plates.evaluation.elements.slicing import elements_in, take_rows
from plates.evaluation.mentions import mentioned, through_lets
from plates.evaluation.problem import Problem
from plates.language.program import PlateIndex, Reference
from plates.language.syntax import Expression, Numbers
from plates.language.trees import walk, with_children
from plates.methods.targets.elementwise import is_fixed, outside_plates
from plates.methods.targets.target import Group, Target
from plates.runtime.arrays import Array

_FEWEST_ROWS = 500


class _EveryRow(Exception):
    """An expression may read any row, or depends on where its own lies."""


class AskedRows:
    """The `problem` with only the rows of one plate that some targets read, and the `groups` restated for it."""

    def __init__(self, whole: Problem, index: str, groups: Sequence[Group]) -> None:
        self._whole, self.index, self._read = whole, index, list[Array]()
        self._rows = np.zeros(0, int)
        for target in (target for group in groups for target in group):
            self._restated(target.expression)  # notes the rows that it names
            if index in target.frame.domain.plates:
                self._read.append(np.ravel(target.frame.coordinate(index)))
        self._rows = np.unique(np.concatenate([self._rows, *self._read]))
        if not 0 < 2 * len(self._rows) <= whole.bound.domain((index,)).count:
            raise _EveryRow
        self.problem = Problem(take_rows(whole.bound, index, self._rows), whole.graph)
        self.groups = [tuple(map(self._moved, group)) for group in groups]

    def _is_outside(self, name: str) -> bool:
        return self.index not in self._whole.declarations[name].plates

    @property
    def shared(self) -> list[str]:
        """The unknowns outside the plate that its rows read, and that the evidence informs."""
        whole = self._whole
        inside = [item for name, item in whole.declarations.items() if not self._is_outside(name)]
        read = through_lets(whole.bound.program, [name for item in inside for name in item.parent_names])
        return [name for name in unknowns(whole) if name in read and self._is_outside(name)]

    def cut(self, held: Mapping[str, Array]) -> dict[str, Array]:
        """Held values of the whole problem, at these rows."""
        found, whole = dict(held), self._whole
        for name in (name for name in held if not self._is_outside(name)):
            at = elements_in(whole.bound, whole.declarations[name].plates, self._rows)
            found[name] = held[name][:, picks.as_index(at)]
        return found

    def _moved(self, target: Target) -> Target:
        frame, bound, plates = target.frame, self.problem.bound, target.frame.domain.plates
        if self.index in plates:
            rows = np.searchsorted(self._rows, np.broadcast_to(frame.coordinate(self.index), frame.count))
            frame = frame_at(
                bound, plates, bound.domain(plates).locate([rows, *map(frame.coordinate, plates[1:])])[0]
            )
        return replace(target, frame=frame, expression=self._restated(target.expression))

    def _restated(self, node: Expression) -> Expression:
        bound, own = self._whole.bound, PlateIndex(self.index)
        if node == own or reads_size(node, str(bound.program.plates[self.index].size)):
            raise _EveryRow
        if not isinstance(node, Reference) or self._is_outside(node.name):
            return with_children(node, self._restated)
        if not node.indices:
            raise _EveryRow
        row, *others = node.indices
        if row != own:
            if not is_fixed(bound, row) or any(isinstance(part, PlateIndex) for part in walk(row)):
                raise _EveryRow
            value = outside_plates(bound).value(row)
            if value.rank or not 0 <= value.array.item() < bound.domain((self.index,)).count:
                raise _EveryRow
            self._read.append(value.array.ravel().astype(int))
            row = Numbers(np.array(np.searchsorted(self._rows, value.array.item())))
        return replace(node, indices=(row, *map(self._restated, others)))


def asked_rows(problem: Problem, groups: Sequence[Group]) -> AskedRows | None:
    """None unless the targets read at most half the rows of a long plate, whose rows are alike and apart."""
    if problem.conditions or problem.intervened:
        return None
    names = [name for group in groups for target in group for name in mentioned(target.expression)]
    for index in dict.fromkeys(index for name in names for index in problem.declarations[name].plates[:1]):
        if problem.bound.domain((index,)).count >= _FEWEST_ROWS and not coupling(
            problem.bound.program, (index,)
        ):
            with suppress(_EveryRow):
                return AskedRows(problem, index, groups)
    return None
