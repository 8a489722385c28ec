"""What a query asks about: an expression, and the plate elements at which it is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plates.answers.posterior import SINGLE, Elements
from plates.data.bound import Bound
from plates.data.domain import Domain
from plates.data.writing.tabulate import element_labels, state_labels
from plates.errors import QueryError, TooLarge
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, frame_at, whole_frame
from plates.language.program import Declaration, QueryTerm, Reference, Type
from plates.language.syntax import Expression, ListOf, Numbers, State
from plates.methods.targets.elementwise import each_element, for_one_element, named_elements
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_MOST_JOINT = 30


@frozen(eq=False)
class Target:
    text: str
    expression: Expression  # evaluated at each instance of the frame
    type: Type  # of one instance
    frame: Frame
    elements: Elements
    declaration: Declaration | None = None  # if the target is just some elements of one

    @property
    def whole(self) -> bool:
        return self.declaration is not None and picks.same(
            self.frame.at, picks.everything(self.frame.domain.count)
        )

    def one_by_one(self) -> list[Target]:
        """Each element as a target of its own, for a joint posterior that is small enough to list."""
        if self.frame.count > _MOST_JOINT:
            raise TooLarge(
                f"no exact answer: {self.text} has too many elements to list their joint states", (self.text,)
            )
        return [
            replace(self, frame=self.frame.narrow(slot), elements=SINGLE) for slot in range(self.frame.count)
        ]

    def with_expression(self, expression: Expression, type_: Type) -> Target:
        return replace(self, expression=expression, type=type_, declaration=None)


Group = tuple[Target, ...]  # one target, or several finite ones in one frame, wanted jointly


def states_of(bound: Bound, type_: Type) -> tuple[State, ...] | None:
    """The labels of a finite type's states."""
    if type_.kind == "index":
        return state_labels(bound, type_)
    return type_.states if type_.kind == "finite" else None


def variable_target(
    bound: Bound, name: str, positions: Array | None = None, text: str | None = None
) -> Target:
    """A declaration's elements at `positions`, whose shape the answer takes; by default all of them."""
    declaration = bound.program.declarations[name]
    plates = declaration.plates
    frame = whole_frame(bound, plates) if positions is None else frame_at(bound, plates, positions.ravel())
    elements = _elements(bound, declaration.type, frame, None if positions is None else positions.shape)
    return Target(text or name, each_element(declaration), declaration.type, frame, elements, declaration)


def _elements(bound: Bound, type_: Type, frame: Frame, shape: tuple[int, ...] | None) -> Elements:
    domain = frame.domain
    if not domain.plates and not type_.shape:
        return SINGLE

    def labels() -> dict[str, Array]:
        at = picks.as_index(frame.at)
        return {
            plate: np.asarray(column)[at] for plate, column in element_labels(bound, domain.plates).items()
        }

    def order() -> Array | None:
        rows = bound.rows.get(domain.plates) if shape is None else None
        return None if rows is None else np.concatenate([rows, np.setdiff1d(np.arange(domain.count), rows)])

    whole = (domain.count,) if domain.shape is None else domain.shape
    return Elements(whole if shape is None else shape, labels, order, partial(_cell_labels, bound, type_))


def as_written(bound: Bound, target: Target) -> Target:
    """For showing its answer: where a plate stands for the cells of a vector, they are cells again."""
    plates, shape = target.frame.domain.plates, target.elements.shape
    if (
        not (plates and shape and all(shape) and (last := bound.program.plates[plates[-1]]).cells)
        or target.type.shape
    ):
        return target
    size = bound.size(last.size)
    length = size if target.whole else shape[-1]
    rows = picks.as_array(target.frame.at, target.frame.count).reshape(-1, length) // size
    if (rows != rows[:, :1]).any():
        return target
    type_ = replace(target.type, shape=(last.size if length == size else length,))
    frame = frame_at(bound, plates[:-1], rows[:, 0])
    return replace(
        target,
        type=type_,
        frame=frame,
        elements=_elements(bound, type_, frame, None if target.whole else shape[:-1]),
    )


def _cell_labels(bound: Bound, type_: Type) -> list[list[State]] | None:
    if not all(isinstance(size, int) or size in bound.sizes for size in type_.shape):
        return None
    return [list(state_labels(bound, Type("index", size=size)) or ()) for size in type_.shape] or None


def target_of(bound: Bound, term: QueryTerm) -> Target:
    if found := named_elements(bound, term.expression):
        return variable_target(bound, *found, text=term.text)
    if target := elementwise_target(bound, term):
        return target
    frame = Frame(bound.domain(()), 0, 1)
    return Target(term.text, term.expression, term.type, frame, _elements(bound, term.type, frame, None))


def elementwise_target(bound: Bound, term: QueryTerm) -> Target | None:
    """An expression such as `z == 1` at each element of its plated variables, if it works element by element."""
    found = for_one_element(bound, term.expression)
    if found is None:
        return None
    (expression, first), type_ = found, replace(term.type, shape=())
    return Target(
        term.text, expression, type_, first.frame, _elements(bound, type_, first.frame, first.shape)
    )


def as_vector(targets: tuple[Target, ...]) -> Target:
    """Real targets as the cells of one, for their joint posterior."""
    group, texts = together(targets), [target.text for target in targets]
    cells = ListOf(tuple(target.expression for target in group))
    vector = group[0].with_expression(cells, Type("real", (len(group),)))
    return replace(vector, text=", ".join(texts), elements=replace(vector.elements, cells=lambda: [[*texts]]))


def whole_names(targets: Sequence[Target]) -> list[str]:
    """Of those that are all the elements of a random variable."""
    return [t.declaration.name for t in targets if t.whole and t.declaration and t.declaration.random]


def joint_states(targets: Sequence[Target]) -> bool:
    """Whether each is a single whole number or state, so that together they have a table."""
    return all(target.type.discrete and not target.type.shape for target in targets)


def together(targets: tuple[Target, ...]) -> tuple[Target, ...]:
    """Targets of one joint query, moved to a common frame."""
    plated = [target for target in targets if target.elements.shape]
    first = (plated or targets)[0]
    for other in plated[1:]:
        if other.frame.domain is not first.frame.domain or not picks.same(other.frame.at, first.frame.at):
            raise QueryError(
                f"{first.text} and {other.text} are in different plates: ask about them one at a time"
            )
    frame = first.frame if plated else Frame(Domain(), 0, 1)
    elements = first.elements if plated else SINGLE
    return tuple(
        Target(
            target.text,
            target.expression if target in plated else _pinned(target),
            target.type,
            frame,
            elements,
        )
        for target in targets
    )


def _pinned(target: Target) -> Expression:
    """A single element's expression with its indices written out, so that any frame can evaluate it."""
    if target.declaration is None:
        return target.expression
    indices = (Numbers(target.frame.coordinate(plate).reshape(())) for plate in target.declaration.plates)
    return Reference(target.declaration.name, tuple(indices))
