"""Proof that evidence is possible, from a forward sample in which it occurs.

A part of the network that is separated from a query can change its answer only by making the evidence
impossible. One such draw spares the elimination that would otherwise have to rule that out.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from plates.runtime.arrays import Array

DRAWS = 2**14


class ForwardSample:
    def __init__(self, columns: Sequence[Array]) -> None:
        self._columns = columns
        # For a variable and a state, a bit for each draw that has it.
        self._matching: dict[tuple[int, int], int] = {}

    def contains(self, variables: Iterable[int], evidence: Mapping[int, int]) -> bool:
        """Whether some draw has these variables as the evidence does."""
        draws = -1
        for variable in variables:
            key = variable, evidence[variable]
            if key not in self._matching:
                self._matching[key] = int.from_bytes(np.packbits(self._columns[variable] == key[1]))
            draws &= self._matching[key]
        return draws != 0
