"""A model with only some of its rows."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from plates.data.bound import Bound, Values
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.runtime.arrays import Array


def take_rows(bound: Bound, index: str, rows: Pick) -> Bound:
    """With only these rows, which must be rising."""
    program = bound.program
    size = str(program.plates[index].size)
    rows = range(rows, rows + 1) if isinstance(rows, int) else rows
    sizes, values = {**bound.sizes, size: len(rows)}, dict(bound.values)
    for plate in program.plates.values():
        lengths = bound.sizes.get(str(plate.size))
        if index in plate.within and isinstance(lengths, np.ndarray):
            sizes[str(plate.size)] = lengths[picks.as_index(elements_in(bound, plate.within, rows))]
    for name, known in bound.values.items():
        plates = program.declarations[name].plates
        if index not in plates:
            continue
        elements = elements_in(bound, plates, rows)
        if known.at is None:
            values[name] = Values(known.array[picks.as_index(elements)])
        else:
            slots, found = picks.find(known.at, picks.as_array(elements))
            values[name] = Values(known.array[slots[found]], None if found.all() else np.flatnonzero(found))
    labels = {name: found for name, found in bound.labels.items() if name != size}
    return replace(bound, sizes=sizes, values=values, labels=labels, rows={}, cases=None)


def elements_in(bound: Bound, plates: tuple[str, ...], rows: range | Array) -> range | Array:
    """The positions of the elements of these plates that lie in the rows."""
    for depth in range(2, len(plates) + 1):
        domain = bound.domain(plates[:depth])
        if isinstance(rows, range):
            rows = range(int(domain.starts[rows.start]), int(domain.starts[rows.stop]))
        else:
            rows = domain.inside(rows)
    return rows


def in_slices(bound: Bound, index: str, count: int) -> list[Bound]:
    """The rows in this many runs of about one length, none of them empty."""
    rows = bound.domain((index,)).count
    count = max(min(count, rows), 1)
    ends = [rows * number // count for number in range(count + 1)]
    return [take_rows(bound, index, range(start, stop)) for start, stop in pairwise(ends)]
