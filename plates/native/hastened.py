"""A record that is replayed by numpy until that has cost about as much as compiling it, and natively from then on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from plates.record.node import Node, Operand
from plates.record.replay import Replay
from plates.runtime.arrays import Array

_CALL_CELLS = 1_000  # that numpy computes in the time that it takes to start on a node
_COMPILING_CELLS = 400_000  # that it computes in the time that a node takes to compile
_LOADING_NODES = 100  # that could be compiled in the time that the compiler takes to load


class Hastened:
    """Called as a `Replay` is, by one thread at a time. Work is counted and not timed, so results repeat."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Operand]) -> None:
        self._replay = Replay(inputs, outputs)
        self._credit = _COMPILING_CELLS * (len(self._replay.nodes) + _LOADING_NODES)
        self._native: Callable[..., list[Array]] | None = None

    def __call__(self, *arrays: Array) -> list[Array]:
        replay = self._replay
        if self._native is None:
            self._credit -= max(map(len, arrays)) * replay.cells + _CALL_CELLS * len(replay.nodes)
            if self._credit > 0:
                return replay(*arrays)
            from plates.native.program import NativeRecord

            program = NativeRecord(replay.inputs, replay.outputs)
            self._native = partial(program, program.memory()) if program.native else replay
        return self._native(*arrays)
