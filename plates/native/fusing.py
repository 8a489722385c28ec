"""Puts steps in order, in as few loops as can be found greedily.

The shortest steps that are ready go first. So a long plate's loop waits until it can hold the most, which is usually
its density and its gradient together.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from plates.native.strands import Buffer, Compute, Load, Memory, Operation, Store, Whole
from plates.record.replay import needs_first


def _awaited(step: Operation) -> Iterator[Operation]:
    """The steps that write what it reads from memory."""
    buffers = [own.buffer for own in step.operands if isinstance(own, Load)]
    buffers += [own for own in step.arguments if isinstance(own, Buffer)] if isinstance(step, Whole) else []
    return (writer for buffer in buffers for writer in buffer.writers)


def _computed(step: Operation) -> Iterator[Operation]:
    return (own for own in step.operands if isinstance(own, Compute))


def needed(outputs: Iterable[Buffer]) -> list[Operation]:
    writers = (writer for buffer in outputs for writer in buffer.writers)
    return needs_first(writers, lambda step: (*_awaited(step), *_computed(step)))


def fused(steps: list[Operation], memory: Memory) -> list[list[Operation]]:
    """Loops of steps that have one length. Those of length one are no loop, and may read what each other wrote."""
    needs = {step: (set(_computed(step)), set(_awaited(step))) for step in steps}
    loops, done = list[list[Operation]](), set[Operation]()
    while steps:
        for length in sorted({step.length for step in steps}):
            loop, finished = [], set(done)
            for step in steps:
                computed, awaited = needs[step]
                if (
                    step.length == length
                    and computed <= finished
                    and awaited <= (finished if length == 1 else done)
                ):
                    loop.append(step)
                    finished.add(step)
            if loop:
                break
        loops.append(loop)
        steps, done = [step for step in steps if step not in finished], finished
    _pass_through_memory(loops, memory)
    return loops


def _pass_through_memory(loops: list[list[Operation]], memory: Memory) -> None:
    """A strand that a later loop needs is written, and read back."""
    homes = {step: loop for loop in loops for step in loop}
    stored: dict[Compute, Load] = {}
    for step, loop in homes.items():
        for place, own in enumerate(step.operands):
            if isinstance(own, Compute) and own.length > 1 and homes[own] is not loop:
                if own not in stored:
                    stored[own] = Load(memory.allot(own.length), np.arange(own.length))
                    homes[own].append(Store(stored[own].buffer, stored[own].positions, [own]))
                assert not isinstance(step, Whole)
                step.operands[place] = stored[own]
