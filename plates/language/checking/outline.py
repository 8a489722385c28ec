"""The first pass over a model: its plates, the names it declares, and the sizes it mentions."""

from __future__ import annotations

from collections.abc import Iterable

from plates import limits
from plates.language.diagnostics import Diagnostic, Fault, listing, stop_if_swamped
from plates.language.expressions.scope import REAL, Scope
from plates.language.printer import describe
from plates.language.program import Declaration, Plate, Size
from plates.language.syntax import Declare, Define, Index, Name, Number, PlateBlock, Statement
from plates.language.trees import flatten


def outline(statements: Iterable[Statement], scope: Scope, found: list[Diagnostic]) -> list[Statement]:
    """Enter provisional declarations in the scope, and return the statements that declare no variable."""
    others: list[Statement] = []
    depths: dict[Size, int] = {}  # how many indices each plate size takes
    for statement, plates in flatten(statements):
        try:
            if isinstance(statement, Declare):
                _declare(statement, plates, scope)
                continue
            if isinstance(statement, PlateBlock):
                _open(statement, plates, scope, depths)
            if (
                isinstance(statement, Define)
                and scope.functions.setdefault(statement.name, statement) is not statement
            ):
                raise Fault(
                    statement, f"the function {statement.name} is defined twice", "rename one of them"
                )
            others.append(statement)
        except Fault as fault:
            found.append(fault.diagnostic)
            stop_if_swamped(found)
    for name, declaration in scope.declarations.items():
        if name in scope.plates:
            message = f"'{name}' is also the index of a plate"
            found.append(Fault(declaration.statement, message, "rename one of them").diagnostic)
        written = getattr(declaration.statement, "type", None)
        while isinstance(written, Index):
            for size in written.indices:
                if isinstance(size, Name) and size.name not in scope.declarations:
                    scope.sizes.setdefault(size.name, None)
            written = written.base
    return others


def _declare(statement: Declare, plates: tuple[str, ...], scope: Scope) -> None:
    name = statement.name
    if name in scope.declarations:
        line = Diagnostic("", scope.declarations[name].statement.span).line
        first = f", first on line {line}" if line else ""
        raise Fault(statement, f"'{name}' is declared twice{first}", "rename one of them")
    scope.declarations[name] = Declaration(
        name, statement.role, plates, REAL, None, None, (), statement, assumed=True
    )
    scope.unchecked.add(name)
    if statement.indices != plates:
        if not plates:
            hint = f"put it inside 'plate {statement.indices[0]} in N {{ … }}', or give it the type real[N]"
            raise Fault(statement, f"'{name}' has an index, but is inside no plate", hint)
        message = f"'{name}' must carry the indices of the plates around it, outermost first"
        raise Fault(statement, message, f"write {name}[{', '.join(plates)}]")


def _open(block: PlateBlock, around: tuple[str, ...], scope: Scope, depths: dict[Size, int]) -> None:
    written, subscripts = (
        (block.size.base, block.size.indices) if isinstance(block.size, Index) else (block.size, ())
    )
    within = tuple(
        describe(subscript) if not isinstance(subscript, Name) else subscript.name for subscript in subscripts
    )
    size = (
        written.name if isinstance(written, Name) else written.value if isinstance(written, Number) else None
    )
    valid = within == tuple(plate for plate in dict.fromkeys(around) if plate in within) and (
        not within or isinstance(size, str)
    )
    plate = Plate(
        block.index, size if isinstance(size, int | str) else describe(written), within if valid else ()
    )
    earlier = scope.plates.setdefault(block.index, plate)
    if plate.size not in scope.declarations and isinstance(plate.size, str):
        scope.sizes.setdefault(plate.size, None)
    if block.index in around:
        raise Fault(block, f"plate '{block.index}' is inside itself", "give the inner plate another index")
    if len(around) == limits.axes:
        raise Fault(block, f"plates nest more than {limits.axes} deep")
    if not valid:
        hint = f"the plates around it are {listing(around)}" if around else "no plate is around it"
        raise Fault(block.size, "a ragged size is a name indexed by enclosing plates, outermost first", hint)
    for outer in within:
        if not set(scope.plates[outer].within) <= set(within):
            hint = f"write {size}[{', '.join(dict.fromkeys((*scope.plates[outer].within, *within)))}]"
            raise Fault(
                block.size, f"'{outer}' is ragged, so the plates that it is within are needed too", hint
            )
    if earlier != plate:
        size_text = f"{earlier.size}[{listing(earlier.within)}]" if earlier.within else earlier.size
        hint = "opening an index again continues the same plate; use another index for a new one"
        raise Fault(block.size, f"plate '{block.index}' already has the size {size_text}", hint)
    if depths.setdefault(plate.size, len(within)) != len(within):
        raise Fault(
            block.size, f"the size '{plate.size}' is indexed differently elsewhere", "use another name"
        )
