"""Elimination of a group of finite variables, for every element of a plate at once."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from plates.exact.tables.conditioning import Conditioned, run
from plates.exact.tables.ordering import Scope
from plates.exact.tables.passes import Pass
from plates.exact.tables.plan import Task, make_batch_plan
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_MANY = 64  # every plate this long or longer is planned as if it were this long
_EXPECTED_RUNS = 5  # of one plan, which justify a longer search for a good order


class Block:
    """A plan over the variables with several states, and one more that stands for the plate."""

    def __init__(
        self,
        sizes: Scope,
        scopes: tuple[Scope, ...],
        keep: Scope,
        maximise: frozenset[int],
        names: tuple[str, ...],
        order: Scope,
        many: bool,
        budget: Budget,
    ) -> None:
        self.sizes, self.scopes, self.keep, self.maximise = sizes, scopes, keep, maximise
        self.plate = len(sizes)
        self.constants = [variable for variable, size in enumerate(sizes) if size == 1]
        used = set(self.constants).union(*scopes)
        loose = [(variable,) for variable in range(len(sizes)) if variable not in used]
        padding: list[Scope] = [*loose] if scopes or loose else [()]
        self.padding = [np.zeros((*self.shape(scope), 1)) for scope in padding]
        inner = [self._inner(scope) for scope in (*scopes, *padding)]
        maximised = maximise.difference(self.constants, keep)
        task = Task(
            names,
            (*sizes, _MANY if many else 1),
            inner,
            self._inner(keep),
            maximised,
            order,
            runs=_EXPECTED_RUNS,
            budget=budget,
        )
        task.singly = task.retain = task.logs = True
        self.plan, self.chunk = make_batch_plan(task, budget.memory)  # elements that fit together

    def _inner(self, scope: Scope) -> Scope:
        return (*(variable for variable in scope if self.sizes[variable] > 1), self.plate)

    def shape(self, scope: Scope) -> Scope:
        return tuple([self.sizes[variable] for variable in scope])

    def squeeze(self, table: Array) -> Array:
        """The table without the axes of one-state variables."""
        if not self.constants:
            return table
        return table.reshape([length for length in table.shape[:-1] if length > 1] + [table.shape[-1]])

    @property
    def order(self) -> list[int]:
        """The variables as they are eliminated, leaving out those with one state."""
        return [*self.plan.order, *self.plan.cut]


_block = lru_cache(maxsize=256)(Block)


class Eliminated:
    """A block's forward pass, where `logs[i]` has the shape (*sizes of `scopes[i]`, `count` or 1).

    Its arrays may share memory with each other, so do not write to them.
    """

    def __init__(self, block: Block, logs: Sequence[Array], count: int) -> None:
        self._block, self._count = block, count
        self._tables = [*map(block.squeeze, logs), *block.padding]
        self._whole = run(block.plan, self._tables) if count <= block.chunk else None
        if self._whole is not None:
            message = self._whole.message
        else:
            message = _join([_stretch(part.message, span.stop - span.start) for span, part in self._parts()])
        self.message: Array = _stretch(message, count).reshape(*block.shape(block.keep), count)

    def _parts(self) -> Iterator[tuple[slice, Pass | Conditioned]]:
        """The forward pass of each chunk of the plate, computed again if they could not all be kept."""
        if self._whole is not None:
            yield slice(0, self._count), self._whole
            return
        for start in range(0, self._count, self._block.chunk):
            span = slice(start, min(start + self._block.chunk, self._count))
            tables = [table[..., span] if table.shape[-1] != 1 else table for table in self._tables]
            yield span, run(self._block.plan, tables)

    def reverse(self, weights: Array, tables: Iterable[int]) -> dict[int, Array]:
        """Posterior weights (*scope sizes, count) of tables, which are linear in those of the kept variables.

        A maximised variable has all its weight at its best state.
        """
        block, tables = self._block, set(tables)
        if weights.shape != self.message.shape:
            weights = np.broadcast_to(weights, self.message.shape)
        weights = block.squeeze(weights)
        parts = [
            part.reverse(weights[..., span], tables, (), batched=True)[0] for span, part in self._parts()
        ]
        return {
            slot: _join([part[slot] for part in parts]).reshape(*block.shape(block.scopes[slot]), self._count)
            for slot in tables
        }

    def choose(self, kept: Sequence[Array], draws: int, rng: np.random.Generator | None) -> dict[int, Array]:
        """Posterior draws (draws, count) of the eliminated variables, given the kept variables' states.

        Without `rng`, the best states of the maximised variables; the first wins a tie.
        """
        block, shape = self._block, (draws, self._count)
        parts = []
        for span, part in self._parts():
            width = span.stop - span.start
            states = {
                v: np.broadcast_to(state, shape)[:, span] for v, state in zip(block.keep, kept, strict=True)
            }
            states[block.plate] = np.arange(width)[None]
            parts.append(part.choose(states, (draws, width), rng))
        chosen = {
            variable: _join([part[variable] for part in parts]).astype(np.intp) for variable in parts[0]
        }
        for variable in block.constants:
            if variable not in block.keep and (rng is not None or variable in block.maximise):
                chosen[variable] = np.zeros(shape, np.intp)
        return chosen


def _stretch(array: Array, count: int) -> Array:
    return array if array.shape[-1] == count else np.repeat(array, count, -1)


def _join(chunks: Sequence[Array]) -> Array:
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, -1)


def plan_block(
    sizes: Sequence[int],
    scopes: Sequence[Scope],
    keep: Scope,
    count: int,
    budget: Budget,
    *,
    maximise: frozenset[int] = frozenset(),
    names: Sequence[str],
    order: Sequence[int] = (),
) -> Block:
    """Sum out every variable not in `keep`, except that those in `maximise` are maximised after the sums.

    The variables in `order` go first, as far as the sums may precede the maxima.
    """
    return _block(
        tuple(sizes), tuple(scopes), keep, maximise, tuple(names), tuple(order), count >= _MANY, budget
    )
