"""Several rows for a model without plates: each is a case, and the model is put inside a plate of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plates.data.binding.assembly import Assembly, Settled
from plates.data.binding.entries import Entry, Placement
from plates.data.bound import Bound, Values
from plates.errors import DataError
from plates.language.checking.checker import check
from plates.language.checking.editing import inside_plate
from plates.language.program import Program


def case_program(program: Program) -> tuple[Program, str]:
    """A model without plates inside a plate of rows, and that plate's index."""
    index, size = "row", "rows"
    while {index, size} & {*program.declarations, *program.sizes} or any(
        {index, size}.intersection(item.type.states) for item in program.declarations.values()
    ):
        index, size = index + "_", size + "_"
    return check(inside_plate(program, index, size)), index


def bind_cases(
    program: Program, entries: Sequence[Entry], count: int, settled: Settled | None = None
) -> Bound:
    """The `case_program` with this many rows, which the entries fill."""
    plated, index = case_program(program)
    rows = [replace(entry.rows, plates=(index,), keys=(None,), repeats=False) for entry in entries]
    placed = [
        replace(entry, declaration=plated.declarations[entry.declaration.name], rows=own)
        for entry, own in zip(entries, rows, strict=True)
    ]
    return Assembly(
        plated, placed, [] if rows else [Placement("", count, (index,), (None,))], settled
    ).bound()


def in_every_case(cases: Bound, single: Bound, without: Sequence[str] = ()) -> Bound:
    """With the data of `single` repeated in each row, but for these variables."""
    repeated = {
        name: Values(np.repeat(known.array, cases.domain(plates).count, axis=0))
        for name, known in single.values.items()
        if (plates := cases.program.declarations[name].plates) and name not in without
    }
    sizes, labels = {**single.sizes, **cases.sizes}, {**single.labels, **cases.labels}
    return replace(cases, sizes=sizes, labels=labels, values={**repeated, **cases.values})


def with_cases(program: Program, entries: Sequence[Entry]) -> Bound:
    """The entries of one row bind the model itself, and the others its `cases`."""
    several = [entry for entry in entries if entry.rows.count != 1]
    if not several[0].rows.count:
        raise DataError(f"{several[0].rows.source} has no rows")
    cases = bind_cases(program, several, several[0].rows.count)
    sizes = {
        name: size for name, size in cases.sizes.items() if name in program.sizes and isinstance(size, int)
    }
    once = [entry for entry in entries if entry.rows.count == 1]
    single = Assembly(program, once, settled=Settled(sizes, cases.labels)).bound()
    single = replace(single, labels={**cases.labels, **single.labels})
    return replace(single, cases=in_every_case(cases, single))
