"""Finds the indices that provably leave their range, by trying the values at the edges of what varies."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plates.language.diagnostics import Fault
from plates.language.expressions.constants import fold, fold_integer
from plates.language.expressions.scope import Scope
from plates.language.printer import describe
from plates.language.program import Distribution, PlateIndex, Reference, Size, SizeOf
from plates.language.syntax import Expression, Number, Numbers, State
from plates.language.trees import children, walk

_LARGE = 1_000_003  # stands in for every size that the data will give
_MOST_TRIALS = 200


class Guard(NamedTuple):
    """A condition around an expression: `test` is true (1) or false (0), or picks this row of a switch."""

    test: Expression
    outcome: int
    exact: bool = False


def check_range(index: Expression, size: Size, guards: Sequence[Guard], scope: Scope, slack: int = 0) -> None:
    """Refuse an index that has a witness; the evaluator checks all others. A slice's end has slack 1."""
    length = scope.length(size)
    if isinstance(index, Numbers):
        for value in (index.values.min(), index.values.max()) if index.values.size else ():
            check_range(Number(int(value), span=index.span), size, guards, scope, slack)
        return
    if isinstance(index, Number) and index.value >= 0 and (length is None or index.value < length + slack):
        return
    varying = _varying(index, scope)
    offsets = {abs(int(node.value)) for node in walk(index) if isinstance(node, Number)}
    unknown = _unknown_sizes(index, varying, scope)
    trials = itertools.product(*(_edges(part, offsets, scope) for part in varying))
    for values in itertools.islice(trials, _MOST_TRIALS):
        witness = dict(zip(varying, values, strict=True))
        value = fold_integer(index, scope, witness, _LARGE)
        if value is None:
            continue
        far = any(_is_far(part, number, scope) for part, number in witness.items())
        if value < 0:
            outside = not far and (not unknown or value > -_LARGE // 2)
        elif length is None:
            outside = value >= _LARGE + slack and unknown == {size} and not scope.is_derived(size)
        else:
            outside = value >= length + slack and not far and (not unknown or value < _LARGE // 2)
        if outside and all(_holds(guard, witness, varying, scope) for guard in guards):
            raise _out_of_range(index, size, witness, value, scope)


def _is_far(part: Expression, number: int, scope: Scope) -> bool:
    """Whether a trial value is counted from the end of a size that is not yet known."""
    size = _size_of(part, scope)
    return size is not None and scope.length(size) is None and number > _LARGE // 2


def _out_of_range(
    index: Expression, size: Size, witness: dict[Expression, int], value: int, scope: Scope
) -> Fault:
    when = " and ".join(
        f"{describe(part)} is {_size_of(part, scope)} - {_LARGE - number}"
        if _is_far(part, number, scope)
        else f"{describe(part)} is {_shown(part, number, scope)}"
        for part, number in witness.items()
    )
    problem = "is below 0" if value < 0 else f"is past the end of an axis of size {scope.describe_size(size)}"
    hint = "indices run from 0 to the size less 1, and never wrap round"
    plate = next((part for part in witness if isinstance(part, PlateIndex)), None)
    if plate is not None and plate != index:
        hint = f"guard it, as in '… if {describe(index)} {'>= 0' if value < 0 else f'< {size}'} else …'"
    return Fault(index, f"the index {describe(index)} {problem}{' when ' + when if when else ''}", hint)


def _shown(part: Expression, number: int, scope: Scope) -> State:
    type_ = scope.declarations[part.name].type if isinstance(part, Reference) else None
    return type_.states[number] if type_ and type_.named else number


def _size_of(part: Expression, scope: Scope) -> Size | None:
    if isinstance(part, PlateIndex):
        return scope.plates[part.name].size
    return scope.declarations[part.name].type.size if isinstance(part, Reference) else None


def _unknown_sizes(index: Expression, varying: list[Expression], scope: Scope) -> set[Size]:
    """Those that an index involves. A stand-in proves something only if they are all one size."""
    sizes = [_size_of(part, scope) for part in varying]
    sizes += [
        node.name for node in walk(index) if isinstance(node, SizeOf | Reference) and node.name in scope.sizes
    ]
    return {size for size in sizes if size is not None and scope.length(size) is None}


def _varying(index: Expression, scope: Scope) -> list[Expression]:
    """The plate indices and finite variables that an index is computed from."""
    found, stack = [], [index]
    while stack:
        node = stack.pop()
        declaration = scope.declarations[node.name] if isinstance(node, Reference) else None
        if declaration and declaration.role != "const":
            whole = len(children(node)) == len(declaration.plates) and not declaration.type.shape
            if whole and declaration.type.has_states and not declaration.assumed:
                found.append(node)
        elif isinstance(node, PlateIndex):
            found.append(node)
        else:
            stack.extend(children(node))
    return list(dict.fromkeys(found))


def _edges(part: Expression, offsets: set[int], scope: Scope) -> list[int]:
    if isinstance(part, Reference) and (type_ := scope.declarations[part.name].type).kind == "finite":
        values = range(len(type_.states)) if type_.named else [int(state) for state in type_.states]
        return [min(values), max(values)]
    length = scope.length(_size_of(part, scope))
    length = _LARGE if length is None else length
    near = [0, length - 1, *(value for offset in sorted(offsets) for value in (offset - 1, length - offset))]
    return [value for value in dict.fromkeys(near) if 0 <= value < length]


def _holds(guard: Guard, bound: dict[Expression, int], varying: list[Expression], scope: Scope) -> bool:
    value = fold(guard.test, scope, bound, _LARGE)
    if value is not None:
        return not value.ndim and bool((value if guard.exact else value != 0) == guard.outcome)
    # A condition that cannot be worked out may well be a guard, unless it cannot vary with the index.
    indices = [part for part in varying if isinstance(part, PlateIndex)]
    return len(indices) == len(varying) > 0 and not any(isinstance(n, PlateIndex) for n in walk(guard.test))


def check_comparison(index: PlateIndex, others: Sequence[Expression], ordered: bool, scope: Scope) -> None:
    """Refuse to compare a plate's index with values that all lie outside the plate, such as years."""
    size = scope.plates[index.name].size
    length = scope.length(size)
    last = float("inf") if length is None else length - 1 + ordered
    spans = [_extent(other, scope) for other in others]
    if (
        length != 0
        and spans
        and all(span is not None and (span[1] < -ordered or span[0] > last) for span in spans)
    ):
        end = f"{size} - 1" if length is None else length - 1
        raise Fault(
            others[0],
            f"{index.name} runs from 0 to {end}, and is compared only with values outside that range",
            "a plate's index counts positions, not labels: shift the values, or compare an input instead",
        )


def _extent(expression: Expression, scope: Scope) -> tuple[float, float] | None:
    value = fold(expression, scope)
    if value is not None:
        return (float(value.min()), float(value.max())) if value.size else None
    declaration = scope.declarations[expression.name] if isinstance(expression, Reference) else None
    if declaration and declaration.type.states and not declaration.type.named:
        return min(map(int, declaration.type.states)), max(map(int, declaration.type.states))
    if (
        declaration
        and declaration.type.kind != "index"
        and isinstance(declaration.distribution, Distribution)
    ):
        return support_bounds(declaration.distribution, scope)
    return None


def support_bounds(distribution: Distribution, scope: Scope) -> tuple[float, float]:
    """The least and greatest value of a draw; NaN where that depends on other variables."""
    folded = [fold(argument, scope) for _, argument in distribution.arguments]
    arguments = [np.array(np.nan) if value is None or not value.size else value for value in folded]
    low, high = distribution.family.bounds(*arguments)
    return float(np.min(low)), float(np.max(high))
