"""From an elimination order to steps that the array routines can run quickly."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from string import ascii_letters

from plates.contraction.ordering import Scope

_SMALL = 2_000  # cells times inputs up to which one `einsum` beats products taken in pairs
_FUSED = 400  # cells times inputs up to which one `einsum` beats two smaller ones
_MOST_INPUTS = 12


@dataclass(slots=True)
class Step:
    """Multiply the tables in the slots `inputs`, eliminate some variables, and fill the slot `output`."""

    inputs: list[int]
    eliminated: list[int]
    scope: Scope  # of the message
    output: int
    cells: int  # of the product
    small: bool  # otherwise there are at most two inputs
    maximise: bool = False
    letters: str = ""  # of the eliminated variables
    subscripts: str = ""  # for `einsum`


class Schedule:
    """The steps of an order. The first slots hold the given tables, and the last step leaves only `keep`.

    With `singly` a step eliminates at most one variable, as drawing and maximising need. Otherwise
    a variable goes as soon as a step holds all its tables, and tiny steps are fused.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        scopes: Sequence[Scope],
        order: Sequence[int],
        keep: Scope,
        maximise: Collection[int],
        singly: bool,
    ) -> None:
        self.scopes = list(scopes)
        self._size_of = sizes.__getitem__
        self._singly = singly
        self._made: dict[int, Step] = {}
        self._unused = set(range(len(scopes)))
        self._holders: dict[int, set[int]] = {variable: set() for variable in order}
        holders = self._holders
        for slot, scope in enumerate(scopes):
            for variable in scope:
                if variable in holders:
                    holders[variable].add(slot)
        for variable in order:
            if variable in holders:
                self._combine(sorted(holders[variable]), variable).maximise = variable in maximise
        last = self._made.get(len(self.scopes) - 1)
        if last is None or len(self._unused) > 1:
            last = self._combine(sorted(self._unused), None)
        last.scope = self.scopes[last.output] = keep
        self.steps = list(self._made.values())

    def _union(self, inputs: Sequence[int]) -> set[int]:
        union: set[int] = set()
        for slot in inputs:
            union.update(self.scopes[slot])
        return union

    def _cells(self, inputs: Sequence[int]) -> int:
        return prod(map(self._size_of, self._union(inputs)))

    def _combine(self, inputs: list[int], variable: int | None) -> Step:
        """Multiply `inputs` and eliminate `variable`, in several steps if they are many or large."""
        while len(inputs) > _MOST_INPUTS:
            inputs = self._multiply_alike(inputs)
        union = self._union(inputs)
        cells = prod(map(self._size_of, union))
        while len(inputs) > 2 and cells * len(inputs) > _SMALL:
            pair = list(min(combinations(inputs, 2), key=self._cells))
            inputs = [slot for slot in inputs if slot not in pair]
            inputs.append(self._add(pair, self._union(pair), self._cells(pair), None).output)
            union = self._union(inputs)
            cells = prod(map(self._size_of, union))
        return self._add(inputs, union, cells, variable)

    def _multiply_alike(self, inputs: list[int]) -> list[int]:
        """Shorten a long list of tables by multiplying runs of small ones with similar scopes."""
        inputs = sorted(inputs, key=lambda slot: (self._cells([slot]), sorted(self.scopes[slot])))
        half = max(len(inputs) // 2, _MOST_INPUTS)
        runs = [inputs[start : min(start + _MOST_INPUTS, half)] for start in range(0, half, _MOST_INPUTS)]
        return [self._combine(run, None).output if len(run) > 1 else run[0] for run in runs] + inputs[half:]

    def _add(self, inputs: list[int], union: set[int], cells: int, variable: int | None) -> Step:
        holders, output, singly = self._holders, len(self.scopes), self._singly
        eliminated, scope = [], []
        for other in union:
            if other in holders:
                left = holders[other]
                left.difference_update(inputs)
                if not left and (other == variable or not singly):
                    del holders[other]
                    eliminated.append(other)
                    continue
                left.add(output)
            scope.append(other)
        self._unused.difference_update(inputs)
        self._unused.add(output)
        step = Step(inputs, eliminated, tuple(scope), output, cells, cells * len(inputs) <= _SMALL)
        if not singly and cells * len(inputs) < _FUSED:
            self._fuse(step)
        self.scopes.append(step.scope)
        self._made[output] = step
        return step

    def _fuse(self, step: Step) -> None:
        """Take over the work of the tiny steps that feed `step`."""
        for slot in step.inputs:
            feeder = self._made.get(slot)
            if feeder is not None:
                cells = step.cells * prod(map(self._size_of, feeder.eliminated))
                count = len(step.inputs) + len(feeder.inputs) - 1
                if cells * count <= _FUSED and count <= _MOST_INPUTS:
                    step.inputs = [other for other in step.inputs if other != slot] + feeder.inputs
                    step.eliminated += feeder.eliminated
                    step.cells = cells
                    del self._made[slot]


def label(steps: Sequence[Step], scopes: Sequence[Scope]) -> list[str]:
    """Write the steps' subscripts, and return each slot's. Variables that never meet share a letter."""
    last = steps[-1]
    letter = dict(zip(last.scope, ascii_letters, strict=False))
    letter_of = letter.__getitem__
    labels = [""] * len(scopes)
    labels[last.output] = ascii_letters[: len(last.scope)]
    for step in reversed(steps):
        kept = labels[step.output]
        free = ascii_letters
        for variable in step.eliminated:
            free = free.lstrip(kept)
            letter[variable] = free[0]
            step.letters += free[0]
            free = free[1:]
        terms = []
        for slot in step.inputs:
            labels[slot] = term = "".join(map(letter_of, scopes[slot]))
            terms.append(term)
        step.subscripts = f"{','.join(terms)}->{kept}"
    return labels
