"""From a query's evidence to the problem that it poses."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.data.bound import Bound, Values
from plates.errors import ImpossibleEvidence, QueryError
from plates.evaluation.branches import integer_states
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import frame_at
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import Problem, has_blank_cells, is_complete
from plates.evaluation.traps import integer_labels, refuse_bare_state
from plates.exact.lowering.equations import Equation
from plates.exact.lowering.unknowns import is_normal
from plates.language import syntax
from plates.language.diagnostics import counted
from plates.language.parsing.parser import parse_expression
from plates.language.program import Declaration, Dependency, Evidence, Position, Program, Reference, Type
from plates.language.syntax import Expression, Given
from plates.methods.targets.binning import with_bins
from plates.methods.targets.censoring import with_hidden_draws
from plates.methods.targets.elementwise import is_fixed, named_elements, outside_plates
from plates.methods.targets.interventions import require_no_data_below, with_data_kept
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    import networkx as nx


def is_blank(value: object) -> bool:
    if type(value).__name__ == "NAType":  # pandas' missing value, told without importing pandas
        return True
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


def written_name(program: Program, text: str) -> Expression:
    """A name as Python passes it, which needs no backticks, or else any expression."""
    return syntax.Name(text) if text in program.declarations else parse_expression(text)


def given_items(bound: Bound, given: Mapping[str, Any]) -> tuple[Given, ...]:
    """Python's `given={…}` as a query would write it."""
    items, program = [], bound.program
    for key, value in given.items():
        if not is_blank(value):
            subject = written_name(program, str(key))
            base = subject.base if isinstance(subject, syntax.Index) else subject
            declaration = program.declarations.get(base.name) if isinstance(base, syntax.Name) else None
            type_ = declaration.type if declaration else Type("real")
            if (labels := integer_labels(bound, type_.size)) is not None:  # an integer is then a label
                type_ = replace(type_, states=tuple(map(str, labels)))
            items.append(Given("value", subject, _literal(value, type_)))
    return tuple(items)


def _literal(value: Any, type_: Type) -> Expression:
    if is_blank(value):
        return syntax.Missing()
    if type(value) is np.ndarray and value.dtype.kind in "iuf" and value.ndim and not type_.named:
        return syntax.Numbers(value)
    if hasattr(value, "tolist"):
        return _literal(value.tolist(), type_)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return syntax.ListOf(tuple(_literal(item, type_) for item in value))
    if isinstance(value, float) and value.is_integer() and type_.discrete:
        value = int(value)
    for state in type_.states:
        if str(state) == str(value) or (isinstance(value, bool) and str(state) == str(value).lower()):
            return syntax.Text(state) if isinstance(state, str) else syntax.Number(state)
    if isinstance(value, str):
        whole = value.removeprefix("-").isdecimal() and not type_.named
        return syntax.Number(int(value)) if whole else syntax.Text(value)
    if not isinstance(value, int | float) or sys.float_info.max < abs(value) < math.inf:
        raise QueryError(
            f"{value!r} cannot be given as evidence: use a number, a state's name or a list of them"
        )
    return syntax.Number(int(value) if isinstance(value, bool) else value)


def without_data(bound: Bound) -> Bound:
    """With its inputs and sizes, but nothing observed."""
    declarations = bound.program.declarations
    kept = {name: values for name, values in bound.values.items() if not declarations[name].random}
    return bound if len(kept) == len(bound.values) else replace(bound, values=kept)


def describe_given(bound: Bound, given: Sequence[str]) -> str:
    parts, declarations = [], bound.program.declarations
    for name, values in bound.values.items():
        declaration = declarations[name]
        if declaration.random and len(values.array):
            parts.append(
                f"{counted(len(values.array), 'value')} of {name}"
                if declaration.plates
                else _single_value(declaration, values.array[0])
            )
    inputs = [name for name in bound.values if declarations[name].role == "input"]
    if inputs and any(item.role == "factor" for item in declarations.values()):  # they act as evidence there
        parts.append(f"the input {', '.join(inputs)}")
    if len(parts) > 6:
        parts = [f"the data on {len(parts)} variables"]
    return ", ".join([*parts, *(bound.remarks if parts else ()), *given])


def _single_value(declaration: Declaration, value: Array) -> str:
    if value.ndim or declaration.type.kind == "index":
        return f"the data on {declaration.name}"
    return f"{declaration.name} = {declaration.type.states[int(value)] if declaration.type.named else value}"


def pose(bound: Bound, graph: nx.Graph, given: Sequence[Evidence]) -> Problem:
    """Values join the data, `do` also cuts a variable from its parents, and other evidence becomes factors."""
    if not given:
        return with_bins(with_hidden_draws(Problem(bound, graph)))
    values = dict(bound.values)
    settings: dict[str, Values] = {}  # they replace data, but must agree with each other
    conditions: list[Declaration] = []
    intervened: dict[str, Array | None] = {}
    for item in sorted(given, key=lambda item: item.kind != "do"):
        name = mentioned(item.subject.expression)[0] if item.kind in ("value", "do") else ""
        if name and not all(is_fixed(bound, index) for index in _subscripts(item.subject.expression)):
            if item.kind == "do":
                raise QueryError(f"{item.text} must name a fixed element, but its index is random")
            name = ""
        if not name or (item.kind == "value" and bound.program.declarations[name].role == "let"):
            conditions.append(condition_of(bound, item))
            continue
        stated = _stated(bound, name, item)
        if item.kind == "do" or bound.program.declarations[name].role == "input":
            _check_setting(bound, graph, name, stated, item)
            settings[name] = _merged(bound, name, settings.get(name), stated, item.text, overrides=False)
            values[name] = _merged(bound, name, values.get(name), stated, item.text, overrides=True)
        else:
            values[name] = _merged(bound, name, values.get(name), stated, item.text, overrides=False)
        if item.kind == "do":
            intervened[name] = settings[name].at
    changed = any(values[name] is not bound.values.get(name) for name in values)
    problem = Problem(
        replace(bound, values=values) if changed else bound, graph, tuple(conditions), intervened
    )
    return with_bins(with_hidden_draws(with_data_kept(problem, bound)))


def _subscripts(node: Expression) -> list[Expression]:
    if isinstance(node, syntax.Index):
        return [*_subscripts(node.base), *node.indices]
    return list(node.indices) if isinstance(node, Reference) else []


def condition_of(bound: Bound, item: Evidence) -> Declaration:
    """Evidence that is no plain value, as a factor."""
    potential, program = item.subject.expression, bound.program
    read = [program.declarations[name] for name in sources(program, [potential])]
    unknown = [one for one in read if one.random and not is_complete(bound, one.name)]
    kind = Declaration
    if item.kind == "likelihood":
        assert item.value is not None
        states = (
            _counts(bound, item) if item.subject.type.kind == "int" else integer_states(item.subject.type)
        )
        potential = syntax.Index(item.value, (Position(potential, states) if states else potential,))
    elif item.value is None:
        pass
    elif not item.subject.type.discrete and any(not one.type.discrete for one in unknown):
        kind, potential = Equation, syntax.Operation((potential, item.value), ("-",))
    else:
        potential = syntax.Operation((potential, item.value), ("==",))
        for _ in np.shape(getattr(item.value, "values", 0)):
            potential = syntax.Call("min", (potential,))
    parents, statement = tuple(map(Dependency, mentioned(potential))), syntax.Declare("factor", item.text)
    condition = kind(item.text, "factor", (), Type("real"), None, potential, parents, statement)
    if isinstance(condition, Equation) and not all(map(is_normal, unknown)):
        raise condition.no_density()
    return condition


def _counts(bound: Bound, item: Evidence) -> tuple[int, ...]:
    """The values of a bounded count, which must be as many as the weights that it is given."""
    name, at = named_elements(bound, item.subject.expression) or ("", None)
    declaration, ends = bound.program.declarations.get(name), [np.nan]
    if declaration and (nodes := declaration.distributions):
        frame = frame_at(bound, declaration.plates, np.ravel(0 if at is None else at))
        evaluator, ends = Evaluator(Environment(bound), frame), []
        for node in nodes:
            arguments = [_if_known(evaluator, argument) for _, argument in node.arguments]
            ends += [float(np.ravel(end)[0]) for end in node.family.bounds(*arguments)]
    if not np.isfinite(ends).all():
        raise QueryError(
            f"{item.subject.text} has no fixed range, so its values cannot each be given a weight"
        )
    low, high = int(min(ends)), int(max(ends))
    if high - low + 1 != np.size(getattr(item.value, "values", 0)):
        raise QueryError(
            f"{item.subject.text} needs a list with one weight for each value from {low} to {high}"
        )
    return tuple(range(low, high + 1))


def _if_known(evaluator: Evaluator, node: Expression) -> Array:
    try:
        return evaluator.value(node).array
    except QueryError:
        return np.full(1, np.nan)


def _stated(bound: Bound, name: str, item: Evidence) -> Values:
    """The elements that one piece of evidence gives."""
    assert item.value is not None
    refuse_bare_state(bound, item.subject.expression, item.value)
    declaration, shape = bound.program.declarations[name], bound.shape(name)
    count, cells = bound.domain(declaration.plates).count, math.prod(shape)
    value = outside_plates(bound).value(item.value).array[0]
    if found := named_elements(bound, item.subject.expression):
        elements = np.arange(count) if found[1] is None else found[1].ravel()
        places = elements[:, None] * cells + np.arange(cells)
    else:  # some cells of a vector: see which by evaluating the subject on the cells' own numbers
        numbers = np.arange(count * cells).reshape(1, count, *shape)
        places = outside_plates(bound, {name: numbers}).value(item.subject.expression).array
    if places.size != value.size:
        raise QueryError(
            f"{item.subject.text} has {counted(places.size, 'value')}, but is given {value.size}"
        )
    known = ~np.isnan(value.ravel())
    at, slots = np.unique(places.ravel()[known] // cells, return_inverse=True)
    array = np.full((len(at), cells), np.nan)
    array[slots, places.ravel()[known] % cells] = value.ravel()[known]
    if (array[slots, places.ravel()[known] % cells] != value.ravel()[known]).any():
        raise ImpossibleEvidence(f"the evidence {item.text} is impossible: it gives one element two values")
    if declaration.type.discrete and (np.abs(array) > 2**53).any():
        raise QueryError(f"{item.text}: a whole number can be at most 2^53")
    if (
        declaration.type.size is not None
        and ((array < 0) | (array >= bound.size(declaration.type.size))).any()
    ):
        raise QueryError(
            f"{item.text}: {name} has only the states 0 to {bound.size(declaration.type.size) - 1}"
        )
    return _tidy(bound, name, array.reshape(len(at), *shape), at)


def _tidy(bound: Bound, name: str, array: Array, at: Array) -> Values:
    declaration = bound.program.declarations[name]
    if declaration.type.discrete and not np.isnan(array).any():
        array = array.astype(np.int64)
    return Values(array, None if len(at) == bound.domain(declaration.plates).count else at)


def _merged(bound: Bound, name: str, old: Values | None, new: Values, text: str, overrides: bool) -> Values:
    if old is None or (overrides and new.at is None):
        return new
    old_at, new_at = old.positions, new.positions
    at = old_at if old.at is None else np.union1d(old_at, new_at)
    array = np.full((len(at), *new.array.shape[1:]), np.nan)
    array[picks.find(at, old_at)[0]] = old.array
    slots = picks.find(at, new_at)[0]
    before = array[slots]
    if not overrides and (np.abs(before - new.array) > 0).any():
        raise ImpossibleEvidence(
            f"the evidence {text} is impossible: it contradicts the data or other evidence on {name}"
        )
    array[slots] = np.where(np.isnan(new.array), before, new.array)
    return _tidy(bound, name, array, at)


def _check_setting(bound: Bound, graph: nx.Graph, name: str, stated: Values, item: Evidence) -> None:
    """For `do`, and for a value of an input, which changes the model in the same way if it has one already."""
    changed, data = stated.positions, bound.values.get(name)
    if item.kind == "do":
        if stated.at is not None and not bound.program.declarations[name].random:
            raise QueryError(f"{item.text}: set the whole of {name}, or a random variable's element")
        if has_blank_cells(stated.array):
            raise QueryError(f"{item.text}: a vector is set whole, so none of its cells can be missing")
    elif data is None or not len(data.array):
        return
    else:
        slots, found = picks.find(data.positions, changed)
        differs = (np.abs(data.array[slots] - stated.array) > 0).reshape(len(changed), -1).any(axis=1)
        changed = changed[found & differs]
    if len(changed):
        require_no_data_below(bound, graph, name, changed, item.text)
