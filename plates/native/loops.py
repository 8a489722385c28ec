"""The code of one fused loop, which takes a chunk of up to `LANES` cells at a time.

Chunks are cut where a group or a row ends, if that costs few lanes. Within each, a read or write then has one
position for all its cells or a run of them, and is a single instruction. Any other goes lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from plates.compiler.code import NUMBERS, PLACES, SUFFIX, TRUTHS, Code, Vector, literal, pointer
from plates.compiler.elementary import COSTLY, SHORT, computed
from plates.compiler.machine import LANES
from plates.native.strands import NEUTRAL, Compute, Known, Load, Operation, Store, Strand
from plates.runtime.arrays import Array

_MOST_CHUNKS = 1.35  # times the least number
_HOT = 24  # chunks from which a loop's long functions are written out
_MOST_WRITTEN_OUT = 24


def _chunk_starts(cuts: Array) -> Array:
    """`cuts` tells which cells must begin a chunk."""
    cells = np.arange(len(cuts))
    return np.flatnonzero((cells - np.maximum.accumulate(cells * cuts)) % LANES == 0)


def _chunked(length: int, accesses: Sequence[Load | Store]) -> Array:
    """The first cell of each chunk."""
    cuts, most = np.zeros(length, bool), _MOST_CHUNKS * -(-length // LANES)
    steps = [np.diff(own.positions) for own in accesses if len(own.positions) > 1]
    breaks = [min(own != 0, own != 1, key=np.count_nonzero) for own in steps]
    for own in sorted(filter(np.any, breaks), key=np.count_nonzero):
        trial = cuts | np.append(False, own)
        if np.count_nonzero(trial) < most and len(_chunk_starts(trial)) <= most:
            cuts = trial
    return _chunk_starts(cuts)


class Loop:
    """`shared` has the strands of length one so far. `keep` gives the address of a lasting copy of an array, and
    lanes that hold no cell write to the position `spare`."""

    def __init__(
        self,
        code: Code,
        steps: Sequence[Operation],
        shared: dict[Strand, Vector],
        keep: Callable[[Array], int],
        spare: int,
    ) -> None:
        self._code, self._keep, self._spare, self._length = code, keep, spare, steps[0].length
        reads = [own for step in steps for own in step.operands if isinstance(own, Load)]
        starts = _chunked(self._length, [*reads, *(step for step in steps if isinstance(step, Store))])
        self._counts = np.diff(starts, append=self._length)
        self._cells = starts[:, None] + np.minimum(np.arange(LANES), self._counts[:, None] - 1)
        self._used = np.arange(LANES) < self._counts[:, None]
        self._values = shared if self._length == 1 else dict(shared)
        self._totals: dict[Store, tuple[Vector, Vector]] = {}  # before and after a chunk
        self._chunk = "0"
        for read in reads:  # what is the same for every chunk is read beforehand
            if len(read.positions) == 1:
                self._value(read)
        (self._repeat if len(starts) > 1 else self._once)(steps)
        for write, (_, total) in self._totals.items():
            self._update(write, str(write.buffer.start + write.positions[0]), self._folded(write, total))

    def _once(self, steps: Sequence[Operation]) -> None:
        costly = sum(isinstance(step, Compute) and step.name in COSTLY for step in steps)
        inline = len(self._cells) >= _HOT and costly <= _MOST_WRITTEN_OUT
        for step in steps:
            if isinstance(step, Compute):
                self._values[step] = computed(step.name, list(map(self._value, step.operands)), inline)
            elif isinstance(step, Store):
                self._write(step, self._value(step.operands[0]).numbers)

    def _repeat(self, steps: Sequence[Operation]) -> None:
        code = self._code
        before, inside, after, written = code.block, code.fresh(), code.fresh(), dict(code.written)
        code.do(f"br label %{inside}")
        code.begin(inside)
        self._chunk, top = f"%{code.fresh()}", len(code.lines)
        self._once(steps)
        following = code(f"add nuw nsw i64 {self._chunk}, 1")
        code.do(
            f"br i1 {code(f'icmp ult i64 {following}, {len(self._cells)}')}, label %{inside}, label %{after}"
        )
        carried = [f"{self._chunk} = phi i64 [0, %{before}], [{following}, %{inside}]"]
        for write, (old, new) in self._totals.items():
            first = code.lift(NEUTRAL[write.combine]).name
            carried.append(f"{old.name} = phi {NUMBERS} [{first}, %{before}], [{new.name}, %{inside}]")
        code.lines[top:top], code.written = carried, written
        code.begin(after)

    # What differs from chunk to chunk.

    def _row(self, table: Array, kind: str) -> str:
        """The chunk's own row of a table."""
        address = self._code(f"getelementptr {kind}, ptr {pointer(self._keep(table))}, i64 {self._chunk}")
        return self._code(f"load {kind}, ptr {address}")

    def _position(self, positions: Array) -> str:
        if len(positions) == 1:
            return str(positions[0])
        if (np.diff(positions) == (stride := positions[1] - positions[0])).all():
            return self._code(f"add i64 {self._code(f'mul i64 {self._chunk}, {stride}')}, {positions[0]}")
        return self._code(f"zext i32 {self._row(positions.astype(np.int32), 'i32')} to i64")

    def _address(self, position: str) -> str:
        return "ptr " + self._code(f"getelementptr double, ptr %memory, i64 {position}")

    def _masked(self, value: Vector, otherwise: Vector | float) -> Vector:
        """`otherwise` in the lanes that hold no cell."""
        if self._used.all():
            return value
        count = (
            literal(self._counts[0]) if len(self._counts) == 1 else self._row(self._counts * 1.0, "double")
        )
        numbers = Vector(self._code, f"<{', '.join(f'double {literal(lane)}' for lane in range(LANES))}>")
        return (numbers < self._code.spread(count)).where(value, otherwise)

    def _placed(self, access: Load | Store) -> tuple[Array, int | None]:
        """Its positions in memory as (chunks, lanes), and their stride within every chunk if that is 0 or 1."""
        positions = access.buffer.start + access.positions[self._cells]
        offsets = positions - positions[:, :1]
        strides = [
            stride
            for stride in (0, 1)
            if np.array_equal(offsets, stride * (self._cells - self._cells[:, :1]))
        ]
        return positions, (strides[0] if strides else None)

    # Reading.

    def _value(self, strand: Strand) -> Vector:
        if strand not in self._values:
            assert not isinstance(strand, Compute)
            self._values[strand] = self._known(strand) if isinstance(strand, Known) else self._read(strand)
        return self._values[strand]

    def _known(self, known: Known) -> Vector:
        if len(known.values) == 1:
            return self._code.lift(known.values[0])
        return Vector(self._code, self._row(known.values[self._cells], NUMBERS))

    def _read(self, read: Load) -> Vector:
        code = self._code
        single = len(read.positions) == 1
        positions, stride = (read.buffer.start + read.positions[:, None], 0) if single else self._placed(read)
        if stride is None:
            addresses = code(
                f"getelementptr double, ptr %memory, {PLACES} {self._row(positions.astype(np.int32), PLACES)}"
            )
            arguments = (
                (f"<{LANES} x ptr>", addresses),
                ("i32", "8"),
                (TRUTHS, "splat (i1 true)"),
                (NUMBERS, "poison"),
            )
            return Vector(code, code.builtin(f"masked.gather.{SUFFIX}.v{LANES}p0", NUMBERS, *arguments))
        address = self._address(self._position(positions[:, 0]))
        return (
            code.vector(f"load {NUMBERS}, {address}, align 8")
            if stride
            else code.spread(code(f"load double, {address}"))
        )

    # Writing.

    def _write(self, write: Store, value: Vector) -> None:
        code, (positions, stride) = self._code, self._placed(write)
        if stride is None:
            table = np.where(self._used, positions, self._spare).astype(np.int32)
            row = code(f"getelementptr {PLACES}, ptr {pointer(self._keep(table))}, i64 {self._chunk}")
            for lane in range(self._counts.max()):
                position = code(f"load i32, ptr {code(f'getelementptr i32, ptr {row}, i64 {lane}')}")
                self._update(write, code(f"zext i32 {position} to i64"), value, lane)
        elif stride:
            address = self._address(self._position(positions[:, 0]))
            old = Vector(code, code.once_more(f"load {NUMBERS}, {address}, align 8"))
            new = SHORT[write.combine](old, value) if write.combine else value
            code.do(f"store {self._masked(new, old)}, {address}, align 8")
        elif len(positions) > 1 and not np.ptp(positions):  # one total, which stays in a register
            old = Vector(code, f"%{code.fresh()}")
            self._totals[write] = old, self._masked(SHORT[write.combine](old, value), old)
        else:
            if self._counts.max() > 1:
                value = self._folded(write, self._masked(value, NEUTRAL[write.combine]))
            self._update(write, self._position(positions[:, 0]), value)

    def _folded(self, write: Store, value: Vector) -> Vector:
        """With all its lanes combined in the first."""
        for halving in range(1, LANES.bit_length()):
            value = SHORT[write.combine](value, value.rotated(LANES >> halving))
        return value

    def _update(self, write: Store, position: str, value: Vector, lane: int = 0) -> None:
        code, address, new = self._code, self._address(position), value.lane(lane)
        if write.combine:
            old = code.once_more(f"load double, {address}")
            add = write.combine == "add"
            new = (
                code(f"fadd double {old}, {new}")
                if add
                else SHORT[write.combine](code.spread(old), code.spread(new)).lane()
            )
        code.do(f"store double {new}, {address}")
