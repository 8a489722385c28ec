"""Which variables are left to eliminate, and of what kind each is."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from plates.builtins.families.flat import Flat
from plates.builtins.pairings import PRIORS
from plates.builtins.priors import Prior
from plates.builtins.supports import REAL
from plates.data.bound import Bound
from plates.errors import Improper, NoExactRoute
from plates.evaluation.branches import branches, named_arrays
from plates.evaluation.elements.frame import Frame, in_parts, whole_frame
from plates.evaluation.elements.picks import find
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.problem import Problem, has_blank_cells
from plates.evaluation.trace import element_reads
from plates.evaluation.values import constant, position_among
from plates.exact.factors.factor import Variable
from plates.exact.lowering.symbols import Opaque, Scaled, plain
from plates.language.program import Declaration
from plates.language.syntax import Number
from plates.record.node import varies
from plates.runtime.budget import Budget
from plates.runtime.caching import kept

EvaluatorAt: TypeAlias = Callable[[Frame], Evaluator]
_WIDENINGS = 20  # rounds in which a chain of bounded counts must settle on its range
_PLAIN_WIDENINGS = 4  # of them, before a range is doubled
_MOST_DOUBLED, _DOUBLED_CELLS = 2**11, 2**22  # states, and states times elements


def unknown_names(
    problem: Problem, relevant: Sequence[Declaration], read: Collection[str], held: Collection[str]
) -> list[str]:
    """The random variables that must be eliminated. Missing elements that nothing reads just drop out."""
    found, read = [], {*read, *(p.name for item in relevant for p in item.parents if p.name != item.name)}
    for declaration in relevant:
        name = declaration.name
        if not declaration.random or name in held or problem.complete(name):
            continue
        values = problem.bound.values.get(name)
        coupled = values is not None and has_blank_cells(values.array)
        coupled = coupled and any(node.family.rank for node in declaration.distributions)
        if (
            values is None
            or name in read
            or coupled
            or declaration.distribution is None
            or _has_gaps(problem.bound, name)
        ):
            found.append(name)
    return found


@kept
def _has_gaps(bound: Bound, name: str) -> bool:
    """Whether some known element of a chain looks back at a missing one, as none does before a forecast."""
    if not any(parent.name == name for parent in bound.program.declarations[name].parents):
        return False
    at, reads = bound.values[name].at, (read for read in element_reads(bound, name) if read.name == name)
    return (
        at is None
        or has_blank_cells(bound.values[name].array)
        or any((find(at, read.readers)[1] & ~find(at, read.elements)[1]).any() for read in reads)
    )


def conjugate_prior(declaration: Declaration) -> Prior | None:
    """The one that every branch of its distribution is a case of."""
    priors = set()
    for node in declaration.distributions:
        row, written = PRIORS.get(node.family), [argument for _, argument in node.arguments]
        fits = row and row.eliminable and (row.only is None or written == list(map(Number, row.only)))
        priors.add(row.prior if row and fits else None)
    return priors.pop() if len(priors) == 1 else None


def is_normal(declaration: Declaration) -> bool:
    """A flat prior on the real line is the limit of a Normal."""
    families = (node.family for node in declaration.distributions)
    return {(own.gaussian and own.support is REAL) or own == Flat() for own in families} == {True}


def has_closed_form(declaration: Declaration) -> bool:
    """Whether a continuous variable is Gaussian or conjugate."""
    return is_normal(declaration) or conjugate_prior(declaration) is not None


def require_informed(problem: Problem, declarations: Iterable[Declaration]) -> None:
    for item in (item for item in declarations if item.improper):
        if all(other.name != item.name for other in problem.relevant()):
            raise Improper(
                f"{item.name} ~ Flat() is improper, and no data or evidence bears on it, so it has no distribution: "
                "give data, or use a proper prior"
            )


def declare(
    problem: Problem,
    names: list[str],
    variables: dict[str, Variable],
    evaluator_at: EvaluatorAt,
    budget: Budget,
) -> None:
    """Fill `variables`, which the evaluators read as it grows."""
    declarations = [problem.declarations[name] for name in names]
    require_informed(problem, declarations)
    for declaration in declarations:
        if not declaration.distributions and declaration.distribution is not None:
            next(branches(evaluator_at(whole_frame(problem.bound, ())), declaration))  # explains `p(…)`
    blocked = [item for item in declarations if not item.type.discrete and not has_closed_form(item)]
    if blocked:
        described = (
            f"{d.name} ({' or '.join(dict.fromkeys(n.family.name for n in d.distributions))})"
            for d in blocked[:8]
        )
        raise NoExactRoute(
            f"no exact answer: {', '.join(described)} cannot be eliminated in closed form, "
            "being neither finite, Gaussian nor of a conjugate family",
            tuple(item.name for item in blocked),
        )
    for declaration in declarations:
        variables[declaration.name] = _variable(problem, declaration, budget)
    _bound_counts(
        problem, [item for item in declarations if item.type.kind == "int"], variables, evaluator_at, budget
    )
    for variable in variables.values():
        if variable.name in problem.bound.values:
            _attach_data(problem, variable)


def _variable(problem: Problem, declaration: Declaration, budget: Budget) -> Variable:
    bound, name, type_ = problem.bound, declaration.name, declaration.type
    elements, shape = bound.domain(declaration.plates).count, bound.shape(name)
    cells = math.prod(shape)
    budget.afford(float(elements) * cells, lambda: (name,))
    if type_.discrete:
        if type_.kind == "finite":
            states = np.arange(len(type_.states)) if type_.named else np.array(type_.states)
        else:
            states = np.arange(1 if type_.size is None else bound.size(type_.size))
        return Variable(name, elements * cells, len(states), states, parts=cells)
    if (prior := conjugate_prior(declaration)) is None:
        return Variable(name, elements, cells)
    parts = math.prod(shape[: len(shape) - prior.rank])
    return Variable(name, elements * parts, shape[-1] if prior.rank else 1, prior=prior, parts=parts)


def _bound_counts(
    problem: Problem,
    counts: list[Declaration],
    variables: dict[str, Variable],
    evaluator_at: EvaluatorAt,
    budget: Budget,
) -> None:
    """Give each integer variable the states that its distribution can reach.

    A range that keeps growing along a chain is doubled, until a step stays within it and so can only narrow it.
    """
    in_chain = any(parent.lags for declaration in counts for parent in declaration.parents)
    for turn in range(_WIDENINGS):
        changed, grown = False, []
        for declaration in counts:
            variable, (low, high) = variables[declaration.name], reach(problem, declaration, evaluator_at)
            before, ceiling = variable.states, problem.bound.ceilings.get(declaration.name, math.inf)
            assert before is not None
            if low < before[0] or min(high, ceiling) > before[-1]:
                grown.append(variable.name)
                room = min(_MOST_DOUBLED, _DOUBLED_CELLS / max(variable.count, 1))
                if turn >= _PLAIN_WIDENINGS and len(before) < room:
                    low -= len(before) * (low < before[0])
                    high += len(before) * (high > before[-1])
            high = min(high, max(ceiling, low))
            if not math.isfinite(high - low):
                raise NoExactRoute(
                    f"no exact answer: {variable.name} has infinitely many values", (variable.name,)
                )
            budget.afford(high - low + 1, lambda: (declaration.name,))  # noqa: B023
            states = np.arange(int(low), int(high) + 1)
            changed |= not np.array_equal(states, before)
            variable.states, variable.size = states, len(states)
        if not (changed and in_chain):
            return
    if grown:
        raise NoExactRoute(
            f"no exact answer: the range of {', '.join(grown)} grows along its chain", tuple(grown)
        )


def reach(problem: Problem, declaration: Declaration, evaluator_at: EvaluatorAt) -> tuple[float, float]:
    """The least and greatest value that a variable's distribution allows."""

    def ends(frame: Frame) -> list[float]:
        evaluator, found = evaluator_at(frame), []
        for branch in branches(evaluator, declaration):
            arguments = {keyword: plain(value) for keyword, value in branch.arguments.items()}
            named = {keyword: value.array for keyword, value in arguments.items()}
            if branch.family.rank:  # an unknown vector of chances has no bearing on the range
                for keyword, value in branch.arguments.items():
                    if isinstance(value, Scaled):
                        arguments[keyword] = constant(np.full(value.shape, 1 / value.shape[-1]))
                named = named_arrays(evaluator, branch, arguments)[0]
            low, high = map(np.asarray, branch.family.bounds(*branch.family.canonical(named)))
            taken = low <= high
            if branch.mask is not None and not (varies(branch.mask) or problem.bound.shape(declaration.name)):
                taken = taken & branch.mask
            if taken.any():
                found += [
                    float(np.where(taken, low, np.inf).min()),
                    float(np.where(taken, high, -np.inf).max()),
                ]
        return found

    try:
        found = [
            end for _, part in in_parts(whole_frame(problem.bound, declaration.plates), ends) for end in part
        ]
    except Opaque as opaque:
        raise opaque.explained(f"the distribution of {declaration.name}") from None
    values = problem.bound.values.get(declaration.name)
    if declaration.name in problem.intervened and values is not None:
        found += [float(values.array.min()), float(values.array.max())]
    return min(found, default=0), max(found, default=0)


def _attach_data(problem: Problem, variable: Variable) -> None:
    """Mark the atoms that have data."""
    values, shape = problem.bound.values[variable.name], problem.bound.shape(variable.name)
    data = np.full((variable.count // variable.parts, *shape), np.nan)
    data[slice(None) if values.at is None else values.at] = values.array
    known = ~np.isnan(data)
    data = np.where(known, data, 0.0)
    if variable.states is not None:
        variable.known = known.ravel()
        variable.data = position_among(variable.states.tolist(), data.ravel())
    elif variable.prior is None:
        variable.known, variable.data = known.reshape(variable.count, -1), data.reshape(variable.count, -1)
    else:
        own = shape[len(shape) - variable.prior.rank :]
        by_atom = known.reshape(variable.count, -1)
        if (by_atom.any(axis=1) != by_atom.all(axis=1)).any():
            raise NoExactRoute(f"no exact answer: {variable.name} is only partly known", (variable.name,))
        variable.known, variable.data = by_atom.all(axis=1), data.reshape(variable.count, *own)
