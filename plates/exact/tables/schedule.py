"""From an elimination order to steps that the array routines can run quickly."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from string import ascii_letters

from plates.exact.tables.ordering import Buckets, Scope

_SMALL = 10_000  # cells times inputs up to which one `einsum` beats products taken in pairs
_FUSED = 500  # cells times inputs up to which one `einsum` beats two smaller ones
_MOST_INPUTS = 12


@dataclass(slots=True)
class Contraction:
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
    a step takes over the steps that feed it wherever that is quicker.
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
        self.scopes = scopes = list(scopes)
        self._size_of = size_of = sizes.__getitem__
        made: dict[int, Contraction] = {}
        self._made = made
        buckets = Buckets(scopes, order)
        for variable, inputs in zip(order, buckets.slots, strict=False):
            if len(inputs) == 1 and not singly and inputs[0] in made:
                step = made[inputs[0]]
                step.eliminated.append(variable)
                at = step.scope.index(variable)
                scope = step.scope = scopes[step.output] = step.scope[:at] + step.scope[at + 1 :]
            else:
                union = self._union(inputs)
                cells = prod(map(size_of, union))
                if len(inputs) > 2 and (cells * len(inputs) > _SMALL or len(inputs) > _MOST_INPUTS):
                    inputs = self._fewer(inputs, cells)
                union.remove(variable)
                scope = tuple(union)
                step = self._add(inputs, [variable], scope, cells)
                if singly:
                    step.maximise = variable in maximise
                elif cells * len(inputs) < _FUSED:
                    self._fuse(step)
            buckets.file(step.output, scope)
        left = buckets.slots[-1]
        if len(left) == 1 and left[0] == len(scopes) - 1 and made:
            made[left[0]].scope = scopes[left[0]] = keep
        else:
            cells = prod(map(size_of, keep))
            step = self._add(self._fewer(left, cells), [], keep, cells)
            if not singly:
                self._fuse(step)
        self.steps: list[Contraction] = list(made.values())

    def _union(self, inputs: Sequence[int]) -> set[int]:
        union: set[int] = set()
        for slot in inputs:
            union.update(self.scopes[slot])
        return union

    def _cells(self, inputs: Sequence[int]) -> int:
        return prod(map(self._size_of, self._union(inputs)))

    def _add(self, inputs: list[int], eliminated: list[int], scope: Scope, cells: int) -> Contraction:
        output = len(self.scopes)
        self.scopes.append(scope)
        step = self._made[output] = Contraction(
            inputs, eliminated, scope, output, cells, cells * len(inputs) <= _SMALL
        )
        return step

    def _multiply(self, inputs: list[int]) -> int:
        """The slot of the product of some tables."""
        if len(inputs) == 1:
            return inputs[0]
        scope = tuple(self._union(inputs))
        cells = prod(map(self._size_of, scope))
        return self._add(self._fewer(inputs, cells), [], scope, cells).output

    def _fewer(self, inputs: list[int], cells: int) -> list[int]:
        """Multiply some of the tables, whose product has `cells` cells, until one step can take the rest."""
        while len(inputs) > _MOST_INPUTS:
            inputs = sorted(inputs, key=lambda slot: (self._cells([slot]), sorted(self.scopes[slot])))
            half = max(len(inputs) // 2, _MOST_INPUTS)
            runs = [inputs[start : min(start + _MOST_INPUTS, half)] for start in range(0, half, _MOST_INPUTS)]
            inputs = [*map(self._multiply, runs), *inputs[half:]]
        while len(inputs) > 2 and cells * len(inputs) > _SMALL:
            pair = list(min(combinations(inputs, 2), key=self._cells))
            inputs = [*[slot for slot in inputs if slot not in pair], self._multiply(pair)]
        return inputs

    def _fuse(self, step: Contraction) -> None:
        """Take over the work of the tiny steps that feed `step`."""
        made, inputs = self._made, step.inputs
        for slot in inputs.copy():
            if slot in made:
                feeder = made[slot]
                cells = step.cells * feeder.cells // prod(map(self._size_of, feeder.scope))
                count = len(inputs) + len(feeder.inputs) - 1
                if cells * count <= _FUSED and count <= _MOST_INPUTS:
                    inputs.remove(slot)
                    inputs += feeder.inputs
                    step.eliminated += feeder.eliminated
                    step.cells = cells
                    del made[slot]


def label(steps: Sequence[Contraction], scopes: Sequence[Scope]) -> list[str]:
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
