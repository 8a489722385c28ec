"""A streamed table as a message: each piece's own unknowns are eliminated, and what is left is multiplied."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from plates import limits
from plates.data.bound import Bound
from plates.data.streaming.stream import Stream, too_large
from plates.errors import NoExactRoute
from plates.evaluation.elements.slicing import in_slices
from plates.evaluation.problem import Problem
from plates.exact.elimination import eliminate
from plates.exact.factors.factor import Factor
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.messages import Message, compressed
from plates.graph.compile import compile_graph
from plates.graph.pruning import reachable
from plates.language.diagnostics import listing
from plates.language.program import Evidence
from plates.methods.targets.evidence import describe_given, pose, without_data
from plates.queries.compiled import CompiledModel
from plates.queries.grouped_vectors import with_vectors_as_plates
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.fold import fold
from plates.runtime.frozen import frozen
from plates.runtime.workers import Workers

Given = tuple[Evidence, ...]
_CHUNK_CELLS = 2**21  # of the data lowered at once, counted once for each held point


class Summarised(CompiledModel):
    """A model in which a `message` stands for the table, given values of globals and whether it is observed."""

    def __init__(
        self, bound: Bound, message: Callable[[Given, bool], Message], rows: str, observed: bool = True
    ) -> None:
        super().__init__(bound)
        self._message, self._rows, self._observed = message, rows, observed

    @cached_property
    def prior(self) -> CompiledModel:
        return Summarised(without_data(self.bound), self._message, "", observed=False)

    def with_bound(self, bound: Bound) -> CompiledModel:
        return Summarised(bound, self._message, self._rows, self._observed)

    def problem(self, given: Sequence[Evidence] = ()) -> Problem:
        problem = super().problem(given)
        values = tuple(item for item in given if item.kind in ("value", "do"))
        return replace(problem, conditions=(*problem.conditions, self._message(values, self._observed)))

    def describe(self, given: Sequence[Evidence]) -> Callable[[], str]:
        texts = [text for text in (self._rows, *(item.text for item in given)) if text]
        return partial(describe_given, self.bound, texts)


@frozen
class _Pass:
    """What a worker needs to make the message of some rows."""

    local: set[str]
    given: Given
    observed: bool
    held: Mapping[str, Array]
    strict: bool

    @np.errstate(all="ignore")
    def __call__(self, bound: Bound) -> list[Factor]:
        problem = pose(
            bound if self.observed else without_data(bound), compile_graph(bound.program), self.given
        )
        lowering, local = Lowering(problem, (), self.held, self.strict), self.local
        factors = [
            f for item in lowering.declarations if item.name in local for f in lowering.factors_of(item)
        ]
        factors += [factor for factor in lowering.indicators() if factor.refs[0].variable.name in local]
        if lowering.faults:
            raise lowering.faults[0].error
        hidden = [variable for name, variable in lowering.variables.items() if name in local]
        try:
            return compressed(eliminate(factors, hidden, lowering.budget, partial=True).left)
        except NoExactRoute as error:
            names = listing([variable.name for variable in hidden])
            raise NoExactRoute(
                f"summing out {names} leaves no closed form over the globals", error.variables
            ) from None


def _chunks(plates: tuple[str, ...], cells_in_row: int, piece: Bound) -> list[Bound]:
    count = math.ceil(piece.domain(plates).count * cells_in_row / _CHUNK_CELLS)
    bound = with_vectors_as_plates(piece)
    return in_slices(bound, plates[0], count) if count > 1 and len(plates) == 1 else [bound]


@np.errstate(all="ignore")
def _product(first: list[Factor], second: list[Factor]) -> list[Factor]:
    return compressed([*first, *second])


def behind_the_data(stream: Stream, observed: bool = True) -> list[str]:
    """The rows' own declarations that bear on the table or on a factor, and the globals that those read."""
    declarations, local = stream.program.declarations, stream.local
    undirected = [
        name
        for name, item in declarations.items()
        if name in local and (item.role == "factor" or (item.random and item.distribution is None))
    ]

    def parents(name: str) -> list[str]:
        return [parent.name for parent in declarations[name].parents if name in local]

    found = reachable([*undirected, *(stream.names if observed else ())], parents)
    return [name for name in declarations if name in found]


@kept
def _messages(bare: Bound) -> dict[bool, list[Factor]]:
    """With nothing held or given, by whether the table is observed."""
    return {}


def summarised(stream: Stream, workers: Workers) -> Summarised:
    """The table is read whenever the message is lowered, except that with nothing held or given it is kept."""
    bare = stream.settled(workers)[1]
    stored = stream.stored
    local = stream.local
    width = stream.pieces[0].width
    rows, cells = f"{stored.length:,} rows of {stored.schema.name}", stored.length * width

    def factors_at(given: Given, observed: bool, held: Mapping[str, Array], strict: bool) -> list[Factor]:
        held = {name: array for name, array in held.items() if name not in local}
        known, key = {} if given or held else _messages(bare), observed
        if key not in known:
            batch = max(map(len, held.values()), default=1)
            if batch > 1 and batch * cells > limits.work:
                raise too_large(
                    stored, f"integrating over {listing(list(held))} would take too long: fit them as params"
                )
            chunks = stream.rows(workers).split(partial(_chunks, stream.plates, width * batch))
            known[key] = fold(chunks, _Pass(local, given, observed, held, strict), _product)
        found: list[Factor] = known[key]
        return found

    def message(given: Given, observed: bool) -> Message:
        reads = [name for name in behind_the_data(stream, observed) if name not in local]
        return Message.of(f"({rows})", reads, partial(factors_at, given, observed), cells)

    return Summarised(with_vectors_as_plates(bare), message, rows)
