"""Turns written states and labels into their run-time form."""

from __future__ import annotations

from collections.abc import Sequence

from plates.language.diagnostics import Fault, listing, suggestion
from plates.language.expressions.scope import Scope, Typed, describe_type
from plates.language.printer import describe
from plates.language.program import Label, Position, Type
from plates.language.syntax import Expression, Name, Number, State, Text

_TRUTH_WORDS = {"no": 0, "yes": 1, "false": 0, "true": 1}


def resolve_state(
    written: Expression, type_: Type, scope: Scope, owner: Expression | None
) -> Number | Label | None:
    """The state of `type_` that a literal names, or None if it is to be read as an ordinary expression."""
    if not type_.has_states:
        return None
    if isinstance(written, Name):
        key: State = written.name
    elif isinstance(written, Text):
        key = written.value
    elif isinstance(written, Number) and float(written.value).is_integer():
        key = int(written.value)
    else:
        return None
    states = scope.states(type_)
    if type_.kind == "index" and isinstance(key, int):
        _refuse_bare_label(written, key, states, type_)
        return None
    if states is not None and (position := _find(key, states)) is not None:
        by_value = type_.kind == "finite" and not type_.named
        return Number(int(states[position]) if by_value else position, span=written.span)
    if isinstance(written, Name) and scope.knows(written.name):
        return None
    size = None if type_.size is None else scope.settled(type_.size)
    if isinstance(size, str) and size not in scope.labels:
        return Label(size, key, span=written.span) if isinstance(written, Text) or scope.in_query else None
    if scope.in_query and type_.states == (0, 1) and str(key).lower() in _TRUTH_WORDS:
        return Number(_TRUTH_WORDS[str(key).lower()], span=written.span)
    raise not_a_state(written, key, states or (), describe(owner) if owner else describe_type(type_))


def not_a_state(where: Expression, key: object, states: Sequence[State], owner: str) -> Fault:
    near = suggestion(key, states[:1000]) if isinstance(key, str) else None
    hint = f"{near + ' ' if near else ''}the states are {listing(states)}"
    return Fault(where, f"'{key}' is not a state of {owner}", hint)


def _find(key: State, states: Sequence[State]) -> int | None:
    """A state may also be written as its text."""
    if isinstance(states, range):
        return None
    if key in states:
        return states.index(key)
    return next((position for position, state in enumerate(states) if str(state) == str(key)), None)


def _refuse_bare_label(written: Expression, key: int, states: Sequence[State] | None, type_: Type) -> None:
    if states is None or isinstance(states, range) or not all(isinstance(state, int) for state in states):
        return
    if tuple(states) != tuple(range(len(states))):
        label = key if key in states or not 0 <= key < len(states) else states[key]
        raise Fault(
            written,
            f"{key} could be a position or a label, since the labels of {type_.size} are integers",
            f'write the label in quotes: "{label}"',
        )


def by_position(subject: Typed) -> Expression:
    """A finite subject as the position of its state."""
    states = subject.type.states
    if not states or subject.type.named or states == tuple(range(len(states))):
        return subject.expression
    return Position(subject.expression, tuple(map(int, states)), span=subject.expression.span)


def refuse_named(value: Typed, use: str) -> None:
    """A named state is stored as its position, so arithmetic on `{yes, no}` would take yes for 0."""
    if value.type.states and value.type.named:
        text, first = describe(value.expression), describe(Name(str(value.type.states[0])))
        hint = f"compare it with a state, as in ({text} == {first}), or pick a number with a switch"
        raise Fault(value.expression, f"{text} has named states, so it cannot be used {use}", hint)
