"""Which elements of other declarations each element of one declaration reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from plates.data.bound import Bound
from plates.errors import LimitError
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import mentioned, through_lets
from plates.evaluation.values import Value, check_cells
from plates.language.program import Reference
from plates.language.syntax import Conditional, Expression, Index, Slice, Switch
from plates.language.trees import children
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Read:
    """Element `readers[i]` of the traced declaration reads element `elements[i]` of `name`."""

    name: str
    readers: Array
    elements: Array


class _Tracer(Evaluator):
    """Follows the guards and indices that are fixed; any other may go every way."""

    def separates(self, node: Expression) -> bool:
        return True

    def fixed(self, node: Expression) -> bool:
        declarations = self.environment.declarations
        return all(
            declarations[name].role in ("const", "input", "let")
            and (self.environment.has(name) or declarations[name].value is not None)
            for name in through_lets(self.bound.program, mentioned(node))
        )

    def visit(self, node: Expression) -> list[Read]:
        below: Sequence[Expression] = children(node)
        if isinstance(node, Conditional | Switch):
            tests = (node.test,) if isinstance(node, Conditional) else node.subjects
            if all(map(self.fixed, tests)):
                below = [*tests, *(result for _, result in self.alternatives(node))]
        elif isinstance(node, Index) and isinstance(node.base, Reference):
            subscripts = (*node.base.indices, *node.indices)
            return [
                self._read(node.base, subscripts),
                *(read for item in subscripts for read in self.visit(item)),
            ]
        own = [self._read(node, node.indices)] if isinstance(node, Reference) else []
        return own + [read for item in below for read in self.visit(item)]

    def _read(self, node: Reference, subscripts: Sequence[Expression]) -> Read:
        depth = len(self.environment.declarations[node.name].plates)
        self.active = np.zeros(1, bool)  # a guard that is not fixed may keep an index in range
        where = self.locate(
            node, [item if self.fixed(item) else Slice(None, None) for item in subscripts[:depth]]
        )
        self.active = None
        elements = where.unbatched() if isinstance(where, Value) else picks.as_array(where)
        readers = picks.as_array(self.frame.at, self.frame.count)[:, None]
        readers, elements = np.broadcast_arrays(readers, elements.reshape(len(elements), -1))
        return Read(node.name, readers.ravel(), elements.ravel())


def element_reads(bound: Bound, name: str) -> list[Read]:
    declaration = bound.program.declarations[name]
    definition = declaration.distribution or declaration.value
    if definition is None:
        return []
    whole = whole_frame(bound, declaration.plates)
    # A frame of its own: here a random index reads a whole plate.
    frame = Frame(whole.domain, whole.at, whole.count)
    environment = Environment(bound)
    return [
        read
        for _, reads in in_parts(frame, lambda part: _Tracer(environment, part).visit(definition))
        for read in reads
    ]


def reads_through_lets(
    bound: Bound, reader: str, name: str, held: Collection[str] = (), above: tuple[str, ...] = ()
) -> Iterator[tuple[Array, Array]]:
    """Pairs of an element of `reader` and one of `name` that it reads, directly or through lets that are not `held`."""
    if reader in above:
        raise LimitError(f"{reader} is computed from itself")
    for read in element_reads(bound, reader):
        if read.name == name:
            yield read.readers, read.elements
        elif read.name not in held and name in through_lets(bound.program, [read.name]):
            for middle, elements in reads_through_lets(bound, read.name, name, held, (*above, reader)):
                order = np.argsort(middle, kind="stable")
                starts, stops = (
                    np.searchsorted(middle[order], read.elements, side) for side in ("left", "right")
                )
                counts = stops - starts
                check_cells(counts.sum(), f"the reads of {name}")
                places = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
                yield np.repeat(read.readers, counts), elements[order[places]]
