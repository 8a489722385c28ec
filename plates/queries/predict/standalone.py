"""Whether a prediction can do without the rows that a model was fitted to."""

from typing import Any

from plates.data.binding.assembly import chain_plates
from plates.data.binding.new_rows import closed_sizes, extend
from plates.data.bound import Bound
from plates.data.reading.read import read_table
from plates.language.checking.dependencies import lag, references
from plates.language.expressions.scope import Scope
from plates.language.graphs import postorder
from plates.language.program import PlateIndex, Program, SizeOf
from plates.language.trees import walk


def rows_stand_alone(program: Program, target: str) -> bool:
    """Whether each new row is a new element, shares no unknown, and reads nothing of another row.

    Reading `mean(x)`, the number of rows or the row's position does depend on the old rows.
    """
    declarations, scope = program.declarations, Scope.of(program)
    plates = declarations[target].plates if target in declarations else ()
    sizes = {program.plates[plate].size for plate in plates}
    if not plates or sizes & (closed_sizes(program) | {item.type.size for item in declarations.values()}):
        return False
    chains = chain_plates(program)  # a new sequence starts from position 0
    roots = [target, *(name for name, item in declarations.items() if item.in_joint)]
    for name in postorder(roots, {name: item.parent_names for name, item in declarations.items()}):
        item = declarations[name]
        if item.in_joint and item.plates[: len(plates)] != plates:
            return False
        subscripts: set[int] = set()
        for read in references(scope, item.distribution, item.value):
            steps = dict(zip(declarations[read.name].plates, read.indices, strict=False))
            for plate in set(plates).intersection(declarations[read.name].plates):
                if plate not in steps or (lag(steps[plate], scope) or [None])[0] != plate:
                    return False
                subscripts.add(id(steps[plate]))
        for node in walk(item.distribution, item.value):
            position = isinstance(node, PlateIndex) and node.name in plates and id(node) not in subscripts
            if (position and not chains.intersection(plates)) or (
                isinstance(node, SizeOf) and node.name in sizes
            ):
                return False
    return True


def has_dates(bound: Bound, target: str, rows: Any) -> bool:
    """Whether the rows are a dated sequence. Only the training table knows how long a step is."""
    return bool(chain_plates(bound.program) and extend(bound, target, read_table(rows))[0].steps)
