"""A `factor` as the product of narrower ones: `exp(a * (b + c))` is `exp(a * b)` times `exp(a * c)`.

A field costs the same whether its pairs are written as many factors, as one energy or as `x @ J @ x`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.expressions import CellOf
from plates.exact.factors.factor import Factor, Ref
from plates.exact.lowering.operands import Irreducible, cell_by_cell, definition, last_step, unwrapped
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.language.program import PlateIndex, Reference
from plates.language.syntax import Call, Conditional, Expression, Number, Operation, Switch, Unary
from plates.language.trees import walk
from plates.record.bounds import is_nonnegative
from plates.record.node import as_operand, plain, settled, varies
from plates.runtime.arrays import Array

_MOST_LETS = 4  # opened inside one another, since each may name the last one several times
_FEW_TABLES, _MANY_INSTANCES = 32, 64
Around = Callable[[Expression], Expression]


class Piece(NamedTuple):
    """The multiplicand `around(node)`. If `added`, a sum in `node` is a product outside it."""

    frame: Frame
    node: Expression
    around: Around = lambda node: node
    added: bool = False
    tied: bool = False  # whether `around` multiplies by an unknown
    lets: int = 0

    def inside(self, node: Expression, around: Around) -> Piece:
        return self._replace(node=node, around=lambda part: self.around(around(part)))


def multiplicands(piece: Piece, evaluator_at: Callable[[Frame], SymbolicEvaluator]) -> Iterator[Piece]:
    """A reduction's terms stay one piece, in a frame with an instance for each of its cells."""
    for instances, opened in in_parts(piece.frame, lambda part: _opened(piece, evaluator_at(part))):
        if opened:
            yield from (found for inner in opened for found in multiplicands(inner, evaluator_at))
        else:
            yield piece._replace(frame=piece.frame.narrow(instances))


def _opened(piece: Piece, evaluator: SymbolicEvaluator) -> list[Piece]:
    """What is directly inside; nothing if it cannot be taken apart."""
    piece, node = piece._replace(frame=evaluator.frame), piece.node
    if not evaluator.is_uncertain(node):
        return []
    match node:
        case Reference() | CellOf() if piece.lets < _MOST_LETS and (value := definition(evaluator, node)):
            return [piece._replace(node=value, lets=piece.lets + 1)]
        case Conditional() | Switch():
            tests = [node.test] if isinstance(node, Conditional) else node.subjects
            taken = [] if any(map(evaluator.is_uncertain, tests)) else list(evaluator.alternatives(node))
            return [piece._replace(node=taken[0][1])] if len(taken) == 1 else []
        case Call(name, (_,)) if name == ("sum" if piece.added else "prod"):
            return _over_cells(piece, evaluator, *unwrapped(node, name))
    return _addends(piece, evaluator) if piece.added else _factors(piece, evaluator)


def _factors(piece: Piece, evaluator: SymbolicEvaluator) -> list[Piece]:
    match piece.node:
        case Call("exp", (power,)):
            return [piece.inside(power, lambda part: Call("exp", (part,)))._replace(added=True)]
        case Operation((base, power), ("^",)) if not evaluator.is_uncertain(base):
            return [piece.inside(power, partial(_after, base, "^"))._replace(added=True)]
        case Operation(operands, operators) if set(operators) <= {"*", "/"}:
            return [
                piece.inside(operand, partial(_after, Number(1), "/"))
                if symbol == "/"
                else piece._replace(node=operand)
                for symbol, operand in zip(("*", *operators), operands, strict=True)
            ]
    return []


def _addends(piece: Piece, evaluator: SymbolicEvaluator) -> list[Piece]:
    match piece.node:
        case Unary("-", operand):
            return [piece.inside(operand, partial(Unary, "-"))]
        case Operation(operands, operators) if set(operators) <= {"+", "-"}:
            return [
                piece._replace(node=Unary("-", operand) if symbol == "-" else operand)
                for symbol, operand in zip(("+", *operators), operands, strict=True)
            ]
        case Call("mean", (_,)):
            cells = _over_cells(piece, evaluator, *unwrapped(piece.node, "mean"))
            each = [(own, Number(own.frame.count // piece.frame.count)) for own in cells if own.frame.count]
            return [own.inside(own.node, partial(_after, symbol="/", right=count)) for own, count in each]
        case Operation(_, (*_, "*" | "/" | "@")):
            left, symbol, right = last_step(piece.node)
            if symbol == "@":
                return _over_cells(piece, evaluator, _after(left, "*", right), 1)
            sides = [(left, right, lambda part: _after(part, symbol, right))]
            sides += [(right, left, lambda part: _after(left, "*", part))] * (symbol == "*")
            for side, other, around in sides:
                tied = piece.tied or evaluator.is_uncertain(other)
                found = [piece.inside(side, around)._replace(tied=tied)]
                while len(found) == 1 and found[0].frame is piece.frame:  # so far only unwrapped
                    found = _opened(found[0], evaluator)
                if found:
                    return found
    return []


def _after(left: Expression, symbol: str, right: Expression) -> Expression:
    return Operation((left, right), (symbol,))


def _over_cells(piece: Piece, evaluator: SymbolicEvaluator, whole: Expression, rank: int) -> list[Piece]:
    if piece.tied and not any(isinstance(part, PlateIndex | CellOf) for part in walk(whole)):
        return []  # a total that all instances share is one chain, where its terms would tie every pair
    frame = evaluator.frame
    elements = picks.as_array(frame.at, frame.count)
    axes = [f"(axis {len(frame.domain.plates) + axis})" for axis in range(rank)]

    def place(inner: Evaluator) -> tuple[Array, ...]:
        owners = picks.as_array(inner.frame.at) // (inner.frame.domain.count // frame.domain.count)
        return np.searchsorted(elements, owners), *map(inner.frame.coordinate, axes)

    try:
        each, shape = cell_by_cell(evaluator, whole, rank, place)
    except Irreducible:
        return []
    domain, cells = frame.domain, math.prod(shape)
    evaluator.budget.afford(float(frame.count) * cells, lambda: evaluator.environment.mentions(whole))
    for axis, length in zip(axes, shape, strict=True):
        domain = domain.inner(axis, length)
    at = picks.simplest((elements[:, None] * cells + np.arange(cells)).ravel())
    return [piece._replace(frame=Frame(domain, at, frame.count * cells), node=each)]


def table_of(piece: Piece, label: str, evaluator: SymbolicEvaluator) -> Factor:
    """Raises `Irreducible` if it is not a valid factor by itself, which the whole may still be."""
    evaluator.weighs_by(node := piece.around(piece.node))
    weights = evaluator.numbers(node)
    log = settled(np.log(as_operand(weights.array, float)))
    valid = is_nonnegative(weights.array) if varies(log) else (log < np.inf).all()
    if weights.rank or evaluator.faults or not valid:
        raise Irreducible
    return evaluator.factor(log, label)


def tidied(tables: Sequence[Factor]) -> list[Factor]:
    """The same product, with a matrix of couplings as one table and without its zeros."""
    alike: dict[object, list[Factor]] = {}
    for table in tables:
        own_logs = table.log.shape == (*table.sizes, table.count) and not varies(table.log)
        alike.setdefault(tuple(ref.variable for ref in table.axes) if own_logs else table, []).append(table)
    groups = ([_stacked(group)] if len(group) > _FEW_TABLES else group for group in alike.values())
    return [part for group in groups for table in group for part in _without_idle(table)]


def _stacked(tables: Sequence[Factor]) -> Factor:
    axes = tuple(
        Ref(ref.variable, np.concatenate([picks.as_array(own.axes[axis].pick, own.count) for own in tables]))
        for axis, ref in enumerate(tables[0].axes)
    )
    log = np.concatenate([plain(table.log) for table in tables], axis=-1)
    return Factor(log.shape[-1], axes, log, label=tables[0].label)


def _without_idle(table: Factor) -> list[Factor]:
    """Instances that weigh all states alike, as a zero coupling does, tie nothing together."""
    if len(table.axes) < 2 or table.log.shape[-1] < _MANY_INSTANCES or varies(table.log):
        return [table]
    entries = plain(table.log).reshape(-1, table.count)
    idle = (entries == entries[0]).all(axis=0)
    if idle.mean() < 0.5:  # too few to give up a regular layout for
        return [table]
    constant = Factor(1, (), entries[0, idle].sum(keepdims=True), label=table.label)
    if idle.all():
        return [constant]
    at = np.flatnonzero(~idle)
    axes = tuple(Ref(ref.variable, picks.narrow(ref.pick, at)) for ref in table.axes)
    return [Factor(len(at), axes, table.log[..., at], label=table.label), constant]
