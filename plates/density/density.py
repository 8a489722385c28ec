"""The log joint of whatever is held, with the rest summed out: what every approximation and gradient fit calls.

It is recorded once and then replayed. Where its structure depends on the held values, as when a held count
decides the range of another, the same code runs on the values themselves, and there is no gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from plates.density.covariances import chunk_size, covariance_cells
from plates.density.dense_prior import dense_prior, dense_rows
from plates.density.held import Held, batch_of, chunks, in_chunks, possible, some, stand_ins, unknowns, width
from plates.density.holding import plain_values, point_cost
from plates.density.layout import Layout, Shift
from plates.density.summing import log_sum
from plates.errors import ModelError
from plates.evaluation.elements import picks
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.evaluation.recursion import record_chains
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.language.program import Declaration
from plates.record.algebra import MATMUL
from plates.record.arranging import placed
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Node, Operand, Unrecordable, plain, variable, varies
from plates.record.replay import Replay, in_order
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

_quiet = np.errstate(all="ignore")
_CHECKED = 16  # points at which the model's arguments are checked
_MOST_CELLS = 2**22  # of any step of a record in one batch: a step may be far larger than any variable
_BUSY = 50_000  # cells of a density, whose thousand points take longer than compiling it
_WIDE_PRODUCT = 20  # terms
_FEW_NODES = 400  # a record with more has short steps, and threads would only take turns at the interpreter


class Density:
    """The `free` unknowns or params are laid out as one vector, and the `given` ones are held beside it.

    With `declarations`, only those count. The unknowns that they do not read are then neither held nor summed
    out, as a `lowering` that holds them shows. A batch is worked on `chunk` members at a time.
    """

    def __init__(
        self,
        problem: Problem,
        free: Sequence[str] = (),
        given: Sequence[str] = (),
        *,
        declarations: Sequence[Declaration] | None = None,
        lowering: Lowering | None = None,
        chunk: int | None = None,
    ) -> None:
        self.problem, self.given, self.held = problem, list(given), [*free, *given]
        self.layout = Layout(problem, free, given)
        self._declarations, self._lowering, self._chunk = declarations, lowering, chunk

    # The one definition, for held values that are known or recorded.

    def _counted(self, lowering: Lowering) -> Sequence[Declaration]:
        return lowering.declarations if self._declarations is None else self._declarations

    def lowered(self, held: Held, widest: float = np.inf) -> Lowering:
        base = self._lowering
        lowering = (
            base.holding(held, strict=False) if base else Lowering(self.problem, (), held, strict=False)
        )
        lowering.widest = widest
        if any(map(varies, held.values())):
            parents = [parent.name for item in self._counted(lowering) for parent in item.parents]
            record_chains(lowering.environment, through_lets(self.problem.bound.program, parents))
        return lowering

    def factors(
        self, held: Held, thresholds: bool = True, widest: float = np.inf
    ) -> tuple[Lowering, list[Factor]]:
        """For a caller that has more factors to eliminate them with. Only a `dense_prior` is summed out yet."""
        lowering = self.lowered(held, widest)
        lowering.thresholds = thresholds
        counted, prior = self._counted(lowering), any(map(varies, held.values())) and dense_prior(lowering)
        if prior and prior in counted and (rows := dense_rows(lowering, prior, counted)):
            lowering.variables = {}
            return lowering, rows.summed()
        return lowering, [factor for item in counted for factor in lowering.factors_of(item)]

    def _log_joint(self, held: Held, thresholds: bool = True, native: bool = False) -> Operand:
        lowering, factors = self.factors(held, thresholds, WIDE)
        return log_sum(lowering, factors + lowering.indicators(), native)

    def log_of(
        self, points: Operand, beside: Held, shift: Shift | None = None, native: bool = False
    ) -> Operand:
        """With the Jacobian, for the record of a gradient."""
        held, jacobians = self.layout.constrain(points, beside, shift)
        return self.record(held, native) + sum(log.sum(axis=1) for log in jacobians)

    @_quiet
    def record(self, held: Held, native: bool = False) -> Operand:
        """The log joint of recorded values. Raises `Unrecordable` if it can have no gradient.

        For `native` code, finite sums are written out in primitives that it can compile.
        """
        try:
            return self._log_joint(held, native=native)
        except Unrecordable:
            return self._log_joint(held, False, native)  # a change point's running QR cannot be recorded

    def _with_jacobian(self, points: Operand, *beside: Operand) -> list[Operand]:
        held, jacobians = self.layout.constrain(points, dict(zip(self.given, beside, strict=True)))
        return [self._log_joint(held, native=self._is_busy) + sum(log.sum(axis=1) for log in jacobians)]

    def _by_value(self, *values: Operand) -> list[Operand]:
        return [self._log_joint(dict(zip(self.held, values, strict=True)))]

    def _by_instance(self, *values: Operand) -> list[Operand]:
        return self.by_instance(dict(zip(self.held, values, strict=True)))

    def by_instance(self, held: Held) -> list[Operand]:
        """As `pointwise`, of values that may be recorded."""
        lowering, found = self.lowered(held), []
        for declaration in self._counted(lowering):
            log = np.zeros((lowering.environment.batch, lowering.frame(declaration).count))
            for instances, factor in lowering.parts_of(declaration):
                log = placed(
                    log,
                    (slice(None), picks.as_index(instances)),
                    factor.log.reshape(-1, factor.log.shape[-1]),
                )
            found.append(log)
        return found

    # Staged once, then called many times.

    def inputs(self, names: Collection[str]) -> list[Operand]:
        return stand_ins(self.problem, names)

    def _staged(
        self, function: Callable[..., list[Operand]], inputs: list[Node], busy: bool = False
    ) -> Staged:
        direct = self._chunk or chunk_size(self.problem, self.held)
        recorded = self._chunk or chunk_size(self.problem, self.held, recorded=True)
        return Staged(
            function, inputs, recorded, self.cost if self._declarations is None else 0, busy, direct
        )

    @cached_property
    def _of_points(self) -> Staged:
        inputs = [variable((1, self.layout.size)), *self.inputs(self.given)]
        return self._staged(self._with_jacobian, inputs, self._is_busy)

    @cached_property
    def _is_busy(self) -> bool:
        return self._declarations is None and width(self.problem) > _BUSY

    @cached_property
    def _of_values(self) -> Staged:
        return self._staged(self._by_value, self.inputs(self.held))

    @cached_property
    def _of_instances(self) -> Staged:
        return self._staged(self._by_instance, self.inputs(self.held))

    def log(self, points: Array, beside: Held | None = None) -> Array:
        """From (batch, size) to (batch,), with the Jacobian. What is undefined or overflows is impossible."""
        if not len(points):
            return np.zeros(0)
        return possible(self._of_points(points, *((beside or {})[name] for name in self.given))[0])

    def at(self, held: Held) -> Array:
        """The same at a batch of held values, with no Jacobian."""
        logs = possible(self._of_values(*(held[name] for name in self.held))[0])
        return np.broadcast_to(logs, batch_of(held))

    def pointwise(self, held: Held) -> list[Array]:
        """Each declaration's logarithms as (batch or 1, instances), if nothing is summed out."""
        return self._of_instances(*(held[name] for name in self.held))

    @cached_property
    def gradient(self) -> Callable[..., list[Array]]:
        """From points, and the values of `given`, to the logs with the Jacobian and their gradients."""
        points, given = variable((1, self.layout.size)), self.inputs(self.given)
        log = self.log_of(points, dict(zip(self.given, given, strict=True)))
        return batched_replay([points, *given], [log, *gradient(log, [points])])

    # What callers need to know of it.

    @cached_property
    def cost(self) -> int:
        return point_cost(self.problem, tuple(self.held))

    @_quiet
    def rounded_off(self, points: Array) -> Array:
        """Which points lie so near the edge of a support that floating point can hardly tell them from it."""
        probes = points + np.sign(points) * (np.arange(self.layout.size) >= self.layout.counts)
        held = self.layout.values(probes)
        declarations = self.problem.declarations
        if any(not declarations[name].type.discrete for name in unknowns(self.problem) if name not in held):
            # Gaussians and conjugates use no logs.
            held = {name: plain(array) for name, array in held.items()}
        errors = np.abs(self.layout.free(held) - probes)[:, self.layout.counts :]
        return np.asarray(~(errors < 0.1 + 1e-9 * np.abs(probes[:, self.layout.counts :])).all(axis=1))

    @cached_property
    def fault(self) -> ModelError | None:
        """An argument that leaves its range at moderate values, where the density is then taken as zero."""
        count = min(
            max(_MOST_CELLS // 8 // (width(self.problem) + covariance_cells(self.problem)), 2), _CHECKED
        )
        held = plain_values(self.problem, self.held, count, np.random.default_rng(0))
        try:
            for members in chunks(count, chunk_size(self.problem, self.held)):
                Elimination(Lowering(self.problem, (), some(held, members), widest=WIDE))
        except ModelError as error:
            return error
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        if self.fault is None or "not inf" in str(self.fault):  # an overflow is no fault of the model
            return ()
        return (f"values that make an argument invalid were given no probability ({self.fault})",)


@kept
def density_of(problem: Problem, free: tuple[str, ...]) -> Density:
    """The same object each time, so that later queries reuse its record, its modes and its grids."""
    return Density(problem, free)


def batched_replay(inputs: Sequence[Node], outputs: Sequence[Operand]) -> Callable[..., list[Array]]:
    """For inputs and outputs whose first axis, of length one in the record, is the batch."""
    replay = Replay(inputs, outputs)
    return lambda *arrays: [found[:, 0] for found in replay(*(array[:, None] for array in arrays))]


def _compiled(inputs: Sequence[Node], outputs: Sequence[Operand]) -> Callable[..., list[Array]] | None:
    """The same in native code, one member after another."""
    from plates.native.program import NativeRecord

    def run(*arrays: Array) -> list[Array]:
        members = range(max(map(len, arrays)))
        found = [program.once(*(own[member % len(own)] for own in arrays)) for member in members]
        return [np.concatenate(own) for own in zip(*found, strict=True)]

    return run if (program := NativeRecord(inputs, outputs)).native else None


class Staged:
    """A function of arrays that have a batch axis first, run on at most `chunk` members at a time, or on
    `direct_chunk` if its record cannot serve.

    If the `cost` of one member is given, a large batch is shared among threads. It is compiled if it is `busy`
    enough to repay that, unless numpy's products serve a whole batch better.
    """

    @_quiet
    def __init__(
        self,
        function: Callable[..., list[Operand]],
        inputs: Sequence[Node],
        chunk: int,
        cost: int = 0,
        busy: bool = False,
        direct_chunk: int = 0,
    ) -> None:
        self._direct, self._direct_chunk, self._cost = function, direct_chunk or chunk, 0
        try:
            self._replay = batched_replay(inputs, outputs := function(*inputs))
            nodes = in_order(outputs)
            sizes = [node.size for node in nodes]
            if busy and not any(
                n.primitive is MATMUL and n.operands[0].shape[-1] > _WIDE_PRODUCT for n in nodes
            ):
                self._replay = _compiled(inputs, outputs) or self._replay
            self._cost = cost if len(sizes) < _FEW_NODES else 0
            self._chunk = min(chunk, _MOST_CELLS // max([1, *sizes]) or 1)
        except Unrecordable:
            self._replay = function

    @_quiet
    def __call__(self, *arrays: Array) -> list[Array]:
        # A formula keeps logarithms that its numbers have lost.
        function = self._direct if Node in map(type, arrays) else self._replay

        @_quiet  # in any thread
        def part(members: slice) -> list[Array]:
            found = function(*(array[members] if len(array) > 1 else array for array in arrays))
            return [
                np.broadcast_to(plain(own), (members.stop - members.start, *own.shape[1:])) for own in found
            ]

        chunk, cost = (self._direct_chunk, 0) if function is self._direct else (self._chunk, self._cost)
        parts = list(in_chunks(max(map(len, arrays), default=1), chunk, part, cost))
        return parts[0] if len(parts) == 1 else [np.concatenate(own) for own in zip(*parts, strict=True)]
