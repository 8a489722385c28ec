"""An expression of plated variables or their slices, as in `z[1:9] == z[0:8]`, restated for one element."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from plates.builtins.functions import is_cellwise
from plates.data.bound import Bound
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, frame_at, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import sources
from plates.evaluation.values import Value, check_cells
from plates.language.program import Declaration, PlateIndex, Reference
from plates.language.syntax import Call, Conditional, Expression, Index, Numbers, Operation, Slice, Unary
from plates.language.trees import children, with_children
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


def is_fixed(bound: Bound, expression: Expression) -> bool:
    """Whether it depends on no random variable."""
    return not any(bound.program.declarations[name].random for name in sources(bound.program, [expression]))


def each_element(declaration: Declaration) -> Reference:
    return Reference(declaration.name, tuple(map(PlateIndex, declaration.plates)))


def outside_plates(bound: Bound, held: dict[str, Array] | None = None) -> Evaluator:
    return Evaluator(Environment(bound, held or {}), Frame(bound.domain(()), 0, 1))


def named_elements(bound: Bound, node: Expression) -> tuple[str, Array | None] | None:
    """The declaration and flat positions (None for all), if an expression is only some elements of one."""
    base, subscripts = (node.base, node.indices) if isinstance(node, Index) else (node, ())
    if not isinstance(base, Reference):
        return None
    subscripts = (*base.indices, *subscripts)
    if not subscripts:
        return base.name, None
    plates = bound.program.declarations[base.name].plates
    if len(subscripts) > len(plates) or not all(is_fixed(bound, subscript) for subscript in subscripts):
        return None
    where = outside_plates(bound).locate(base, subscripts)
    return base.name, where.unbatched()[0] if isinstance(where, Value) else picks.as_array(where).reshape(())


@frozen(eq=False)
class Selection:
    """Several elements of a plated variable of single values."""

    declaration: Declaration
    frame: Frame
    shape: tuple[int, ...] | None  # None for all of them

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for selections whose elements pair off."""
        domain = self.frame.domain
        return self.shape or domain.shape or domain.plates


def _selection(bound: Bound, node: Expression) -> Selection | None:
    name, positions = named_elements(bound, node) or ("", None)
    declaration = bound.program.declarations.get(name)
    if declaration is None or not declaration.plates or declaration.type.shape:
        return None
    if positions is None:
        return Selection(declaration, whole_frame(bound, declaration.plates), None)
    frame = frame_at(bound, declaration.plates, positions.ravel())
    return Selection(declaration, frame, positions.shape) if positions.ndim else None


def _operands(node: Expression) -> tuple[Expression, ...]:
    """Those of an operation that works cell by cell; none for any other node."""
    if isinstance(node, Operation):
        return () if "@" in node.operators else node.operands
    if isinstance(node, Call):
        return node.arguments if is_cellwise(node.name) else ()
    return children(node) if isinstance(node, Conditional | Unary) else ()


def _leaves(node: Expression) -> Iterator[Expression]:
    if not (operands := _operands(node)):
        yield node
    for operand in operands:
        yield from _leaves(operand)


def _with_leaves(node: Expression, next_leaf: Callable[[], Expression]) -> Expression:
    return with_children(node, lambda part: _with_leaves(part, next_leaf)) if _operands(node) else next_leaf()


def _is_single(bound: Bound, node: Expression) -> bool:
    """Whether a leaf is surely one value."""
    if is_fixed(bound, node):
        return not isinstance(node, Slice) and not outside_plates(bound).value(node).rank
    base, indices = (node.base, node.indices) if isinstance(node, Index) else (node, ())
    if not isinstance(base, Reference):
        return False
    declaration, indices = bound.program.declarations[base.name], (*base.indices, *indices)
    return len(indices) == len(declaration.plates) + len(declaration.type.shape) and all(
        _is_single(bound, leaf) for index in indices for leaf in _leaves(index)
    )


def _looked_up(frame: Frame, numbers: Array) -> Expression:
    """An expression that gives each instance of the frame its own one of these numbers."""
    plates = frame.domain.plates
    places = tuple(frame.coordinate(plate) for plate in plates)
    shape = [int(place.max(initial=0)) + 1 for place in places]
    check_cells(np.prod(shape, dtype=float), "this expression")
    table = np.zeros(shape, numbers.dtype)
    table[places] = numbers
    return Index(Numbers(table), tuple(map(PlateIndex, plates)))


def _restated(bound: Bound, first: Selection, leaf: Expression, own: Selection | None) -> Expression | None:
    frame = first.frame
    if own and own.frame.domain is frame.domain and picks.same(own.frame.at, frame.at):
        return each_element(own.declaration) if own.layout == first.layout else None
    if own is None and _is_single(bound, leaf):
        return leaf
    if len(np.unique(picks.as_array(frame.at))) < frame.count:
        return None  # an element that is repeated cannot look up what goes with it
    if own:
        indices = (_looked_up(frame, own.frame.coordinate(plate)) for plate in own.declaration.plates)
        return Reference(own.declaration.name, tuple(indices)) if own.layout == first.layout else None
    value = outside_plates(bound).value(leaf) if is_fixed(bound, leaf) else None
    return _looked_up(frame, value.array.ravel()) if value and value.shape == first.layout else None


@np.errstate(all="ignore")
def for_one_element(bound: Bound, node: Expression) -> tuple[Expression, Selection] | None:
    """The expression at each element of its first selection; None if it does not work element by element."""
    leaves = [(leaf, _selection(bound, leaf)) for leaf in _leaves(node)]
    first = next((own for _, own in leaves if own), None)
    if first is None:
        return None
    restated = [found for leaf, own in leaves if (found := _restated(bound, first, leaf, own)) is not None]
    return (_with_leaves(node, iter(restated).__next__), first) if len(restated) == len(leaves) else None
