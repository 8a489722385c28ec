"""A variable's distribution at a frame: its branches, their densities and their draws."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from plates.builtins.families.family import Family, Parameter
from plates.builtins.families.restricted import CensoredByFlag
from plates.builtins.supports import COVARIANCE, messages
from plates.errors import ModelError, QueryError
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.problem import is_complete
from plates.evaluation.values import Value, anywhere, check_cells, constant, position_among
from plates.language.program import Declaration, Distribution, Type, Unspecified
from plates.language.syntax import Conditional, Expression, Switch
from plates.language.trees import walk
from plates.record.node import as_operand, settled, varies
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.frozen import frozen

_BLOCK_CELLS = 2**17


@frozen(eq=False)
class Branch:
    """One distribution that a variable follows where `mask` holds (None: everywhere)."""

    declaration: Declaration
    node: Distribution
    arguments: Mapping[str, Value]
    mask: Array | None
    family: Family  # sized for the variable


def branches(evaluator: Evaluator, declaration: Declaration) -> Iterator[Branch]:
    """While the caller holds a branch, the evaluator's `active` is narrowed to it."""
    assert declaration.distribution is not None
    return _branches_of(evaluator, declaration, declaration.distribution, None)


def _branches_of(
    evaluator: Evaluator, declaration: Declaration, node: Expression, mask: Array | None
) -> Iterator[Branch]:
    if isinstance(node, Conditional | Switch):
        for where, result in evaluator.alternatives(node):
            if where is not None and where.rank:
                raise ModelError(
                    f"{describe_place(node)}a choice between distributions needs a single condition"
                )
            yield from _branches_of(
                evaluator,
                declaration,
                result,
                mask if where is None else where.array if mask is None else mask & where.array,
            )
    elif isinstance(node, Unspecified):
        raise QueryError(
            f"{describe_place(node)}{declaration.name} ~ p(…) can be drawn but not computed with: "
            "give it a distribution"
        )
    else:
        assert isinstance(node, Distribution)
        arguments = {name: evaluator.value(item) for name, item in node.arguments}
        if isinstance(node.family, CensoredByFlag):
            for slot in node.family.parameters[len(node.family.base.parameters) :]:
                arguments[slot.name] = _where_recorded(evaluator, declaration.name, arguments[slot.name])
        family = node.family.sized(evaluator.bound.shape(declaration.name))
        yield Branch(declaration, node, arguments, mask, family)


def _where_recorded(evaluator: Evaluator, name: str, flag: Value) -> Value:
    """A flag speaks of a recorded value. Where there is none, the variable stands for the true value."""
    if is_complete(evaluator.bound, name):
        return flag
    if name not in evaluator.bound.values:
        return constant(0)
    data, absent = Environment(evaluator.bound).fetch(name, evaluator.frame.at)
    rank = len(evaluator.bound.shape(name))
    blank = np.isnan(data) if absent is None else np.isnan(data) | Value(absent).padded(rank)
    return Value(np.where(blank, 0, flag.padded(rank)), rank)


def _harmless(parameter: Parameter, slot: int, array: Array) -> Array:
    """A valid value for an argument, rising with its slot so that a low end stays below a high one."""
    if parameter.support is COVARIANCE:
        return np.eye(array.shape[-1])
    if parameter.support.high == 1:
        return np.asarray(1 / array.shape[-1] if parameter.rank else 0.5)
    return np.asarray(1000 + slot)


def named_arrays(
    evaluator: Evaluator, branch: Branch, arguments: Mapping[str, Value] | None = None
) -> tuple[dict[str, Array], Array | None]:
    """A branch's plain arguments, checked and shaped to meet the variable, and where they were invalid."""
    family, name = branch.family, branch.declaration.name
    shape = evaluator.bound.shape(name)
    cells = len(shape) - family.rank  # axes over which the draw is repeated
    named = {}
    for parameter, (keyword, value) in zip(
        family.parameters, (arguments or branch.arguments).items(), strict=True
    ):
        expected = shape[:cells] + (
            shape[cells:][-1:] * parameter.rank if family.rank else value.shape[-1:] * parameter.rank
        )
        fits = value.rank <= len(expected) and all(
            n in (1, m) for n, m in zip(value.shape[::-1], expected[::-1], strict=False)
        )
        if not fits or (parameter.rank and 0 in expected):
            raise ModelError(
                f"{describe_place(branch.node)}{keyword} in {source_text(branch.node)} has the shape "
                f"{list(value.shape)}, which does not fit {name} of shape {list(shape)}"
            )
        array = value.padded(len(expected))
        if parameter.rank == 1 and array.shape[-1] != expected[-1]:
            array = np.broadcast_to(array, array.shape[:-1] + expected[-1:])
        if parameter.rank and family.extra_states:
            _require_states(evaluator, branch, array.shape[-1] + family.extra_states)
        named[keyword] = array
    if not (broken := family.broken_rules(named)):
        return named, None
    invalid = as_operand(reduce(np.logical_or, (rule.broken for rule in broken)))
    for slot, (parameter, keyword) in enumerate(zip(family.parameters, named, strict=True)):
        if not varies(invalid):  # a record masks whatever comes of invalid arguments, at less cost
            where = invalid.reshape(invalid.shape + (1,) * parameter.rank)
            named[keyword] = np.where(where, _harmless(parameter, slot, named[keyword]), named[keyword])
    invalid = anywhere(invalid, cells)
    if not evaluator.environment.strict:
        evaluator.rule_out(invalid)
        return named, invalid
    place = f"{describe_place(branch.node)}in {name} ~ {source_text(branch.node)}"
    evaluator.fault(invalid, lambda: ModelError(f"{place}, {messages(broken)}"))
    return named, None


def _require_states(evaluator: Evaluator, branch: Branch, drawn: int) -> None:
    name, type_ = branch.declaration.name, branch.declaration.type
    stated = len(type_.states) or (drawn if type_.size is None else evaluator.bound.size(type_.size))
    if stated != drawn:
        raise ModelError(
            f"{describe_place(branch.node)}{name} has {stated} states, but {source_text(branch.node)} gives "
            f"{drawn}: it needs one cut fewer than there are states"
        )


def integer_states(type_: Type) -> tuple[int, ...] | None:
    """A type's states if they stand for values other than their positions."""
    if type_.kind != "finite" or type_.named or type_.states == tuple(range(len(type_.states))):
        return None
    return tuple(int(state) for state in type_.states)


def outcome(branch: Branch, x: Value) -> tuple[Array, Array | None]:
    """A variable's values as its family sees them, and which of its separately drawn parts are blank."""
    array, states = x.array, integer_states(branch.declaration.type)
    blank = None
    if x.rank and isinstance(array, np.ndarray) and array.dtype.kind == "f" and np.isnan(array.sum()):
        blank = ~anywhere(~np.isnan(array), branch.family.rank)
        array = np.where(np.isnan(array), 0, array)
    if states and branch.family.kind == "index":
        array = position_among(states, array)
    return array, blank


def log_density(evaluator: Evaluator, branch: Branch, x: Value) -> Array:
    """The log density of each instance, zero where the branch is not taken; blank cells are left out."""
    family = branch.family
    named, invalid = named_arrays(evaluator, branch)
    array, blank = outcome(branch, x)
    cells = tuple(range(family.rank - x.rank, 0))
    arguments = family.canonical(named)
    if cells and blank is None and not (family.rank or any(slot.rank for slot in family.parameters)):
        log = _summed(family, x.rank, array, *arguments)
    else:
        log = family.log_density(array, *arguments)
        log = log if blank is None else np.where(blank, 0.0, log)
        log = log.sum(axis=cells) if cells else log
    if invalid is not None:
        log = np.where(invalid, -np.inf, log)
    return log if branch.mask is None else np.where(branch.mask, log, 0.0)


def _summed(family: Family, rank: int, *arrays: Array) -> Array:
    """Over each instance's cells. Many states times many instances go a block at a time, within the cache."""
    cells, shape = tuple(range(-rank, 0)), broadcast_shapes(*(np.shape(array) for array in arrays))
    if math.prod(shape) < 16 * _BLOCK_CELLS or any(type(array) is not np.ndarray for array in arrays):
        return family.log_density(*arrays).sum(axis=cells)
    total, count = np.empty(shape[:-rank]), shape[-rank - 1]
    step = max(_BLOCK_CELLS * count // math.prod(shape), 1)
    for first in range(0, count, step):
        block: Any = (..., slice(first, first + step), *[slice(None)] * rank)
        own = [a[block] if a.ndim > rank and a.shape[-rank - 1] > 1 else a for a in arrays]
        total[..., first : first + step] = family.log_density(*own).sum(axis=cells)
    return total


def draw(evaluator: Evaluator, declaration: Declaration, rng: np.random.Generator, draws: int) -> Value:
    """Draws of a variable at every instance, given its parents' held values."""
    shape = evaluator.bound.shape(declaration.name)
    check_cells(float(draws) * evaluator.frame.count * math.prod(shape), f"the draws of {declaration.name}")
    result: Array | None = None
    for branch in branches(evaluator, declaration):
        family = branch.family
        arguments = family.canonical(named_arrays(evaluator, branch)[0])
        drawn = family.sample(
            rng, (draws, evaluator.frame.count, *shape[: len(shape) - family.rank]), *arguments
        )
        states = integer_states(declaration.type)
        if states and family.kind == "index":
            drawn = np.asarray(states)[drawn]
        if result is not None and branch.mask is not None:
            drawn = np.where(Value(branch.mask).padded(len(shape)), drawn, result)
        result = drawn
    assert result is not None
    return Value(result, len(shape))


def log_potential(evaluator: Evaluator, declaration: Declaration) -> Array:
    """The log of a `factor` at each instance."""
    assert declaration.value is not None
    if any(isinstance(node, Unspecified) for node in walk(declaration.value)):
        raise QueryError(
            f"{describe_place(declaration.value)}factor {declaration.name} = p(…) can be drawn and explained, "
            "but not computed with: give it weights"
        )
    log: Array = settled(np.log(as_operand(evaluator.numbers(declaration.value).array, float)))
    if varies(log) or (log < np.inf).all():
        return log
    if evaluator.environment.strict:
        message = (
            f"{describe_place(declaration.value)}factor {declaration.name} is negative, infinite or undefined"
        )
        evaluator.fault(~(log < np.inf), lambda: ModelError(message))
    return np.where(log < np.inf, log, 0.0 if evaluator.environment.strict else -np.inf)
