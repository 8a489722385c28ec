"""Held variables as one vector of free numbers, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from plates.builtins.families.family import Family
from plates.builtins.numerics import diagonal
from plates.builtins.supports import SUPPORTS, UNIT, between, logs_between
from plates.density.held import Held, State, data_with_gaps
from plates.errors import NotConverged
from plates.evaluation.branches import branches, named_arrays
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import sources, through_lets
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value
from plates.graph.pruning import stages
from plates.language.program import Declaration, Distribution, Program
from plates.language.syntax import Expression, Number
from plates.language.trees import with_leaves
from plates.record.node import Operand, formula, plain, settled, varies
from plates.runtime.arrays import Array, broadcast_shapes

_quiet = np.errstate(all="ignore")
_LARGEST_COUNT = 2.0**52

# From a variable's share of some other vector to its free numbers, with the log Jacobian of each.
Shift: TypeAlias = "Callable[[Environment, str, Array], tuple[Array, Array]]"


def cell_by_cell(
    environment: Environment,
    name: str,
    read: Callable[[Family, tuple[Array, ...]], Sequence[Operand]],
    rank: int = 0,
    declaration: Declaration | None = None,
) -> list[Array]:
    """What `read` makes of the family and arguments at each cell, as (batch or 1, elements, *shape, *`rank` axes)."""
    declaration, shape = declaration or environment.declarations[name], environment.bound.shape(name)
    shape += shape[-1:] * rank

    def read_at(frame: Frame) -> list[Array]:
        evaluator, found = Evaluator(environment, frame), list[Array]()
        for branch in branches(evaluator, declaration):
            own = read(branch.family, branch.family.canonical(named_arrays(evaluator, branch)[0]))
            if found and branch.mask is not None:
                own = [
                    np.where(Value(branch.mask).padded(len(shape)), *pair)
                    for pair in zip(own, found, strict=True)
                ]
            found = [np.broadcast_to(x, broadcast_shapes(np.shape(x), (1, frame.count, *shape))) for x in own]
        return found

    parts = list(in_parts(whole_frame(environment.bound, declaration.plates), read_at))
    if len(parts) == 1:
        return parts[0][1]
    order = np.argsort(np.concatenate([picks.as_array(instances) for instances, _ in parts]))
    return [
        np.concatenate([np.broadcast_to(x, (environment.batch, *x.shape[1:])) for x in own], axis=1)[:, order]
        for own in zip(*(found for _, found in parts), strict=True)
    ]


def is_located(declaration: Declaration) -> bool:
    """Whether its free numbers always have a location and a scale."""
    return all(
        family.has_location_and_scale
        and family.kind == declaration.type.kind
        and not family.bounded_by_arguments
        for family in (node.family for node in declaration.distributions)
    )


def location_and_scale(environment: Environment, name: str) -> tuple[Operand, Operand]:
    """For each cell, as (batch or 1, cells); the scale as its logarithm."""

    def read(family: Family, arguments: tuple[Array, ...]) -> tuple[Array, Array]:
        location, scale = (arguments[family.slot(role) or 0] for role in ("location", "scale"))
        return location, np.log(diagonal(scale)) / 2 if family.rank else np.log(scale)

    location, log_scale = cell_by_cell(environment, name, read)
    return settled(location).reshape(len(location), -1), settled(log_scale).reshape(len(log_scale), -1)


class LayoutPiece:
    """One variable's unknown atoms: its cells, or its whole simplices or matrices.

    If it is `bounded`, its cells lie between ends that its distribution's arguments give. They must be `known`.
    """

    def __init__(self, problem: Problem, name: str, known: Collection[str]) -> None:
        self.name, self._bounding = name, _bounding(problem, name, known)
        self.bounded = self._bounding is not None
        self.support = SUPPORTS[problem.declarations[name].type.kind]
        self.data = data_with_gaps(problem, name)
        outer = self.data.ndim - self.support.rank
        self.atom, self.side = self.data.shape[outer:], self.data.shape[-1]
        gaps = np.isnan(self.data).reshape(math.prod(self.data.shape[:outer]), math.prod(self.atom))
        if (gaps.any(axis=1) != gaps.all(axis=1)).any():
            raise NotConverged(f"{name} is only partly known: give all of its entries, or none")
        self.open = np.flatnonzero(gaps.any(axis=1))
        self.partial, self.width = len(self.open) < len(gaps), self.support.freedom(self.side)
        self.size = len(self.open) * self.width
        if self.size and any(node.family.has_atoms for node in problem.declarations[name].distributions):
            raise NotConverged(
                f"{name} is censored, so where it has no data it can be drawn but has no density"
            )

    @property
    def elements(self) -> Array:
        """The element that each of its free numbers belongs to."""
        atoms = max(math.prod(self.data.shape[1:]) // math.prod(self.atom), 1)
        return np.repeat(self.open // atoms, self.width)

    def _opened(self, array: Array) -> Array:
        """From (batch, elements, *shape) to (batch, open atoms, *atom)."""
        atoms = array.reshape(len(array), self.data.size // math.prod(self.atom), *self.atom)
        return atoms[:, self.open] if self.partial else atoms

    def _ends(self, environment: Environment) -> list[Array]:
        ends = cell_by_cell(
            environment, self.name, lambda family, own: family.bounds(*own), 0, self._bounding
        )
        return [self._opened(settled(end)) for end in ends]

    def constrain(self, environment: Environment, free: Array) -> tuple[Array, Array]:
        """The values, and the log Jacobian of each open atom. Values that have lost digits come as a formula."""
        logs = self.support.to_logs(free.reshape(len(free), len(self.open), self.width), self.side)
        if not varies(logs) and (np.abs(logs) > (UNIT if self.bounded else self.support).exact_logs).any():
            logs = formula(logs)
        if self.support.discrete:
            whole = np.floor(
                np.clip(np.where(np.isnan(logs), -1, logs), -_LARGEST_COUNT, _LARGEST_COUNT) + 0.5
            )
            atoms, log = whole.astype(int), np.zeros(whole.shape)
        elif self.bounded and self.size:
            logs, rising = self.support.constrain(logs) if self.support.rank else (logs, 0.0)
            atoms, log = between(logs, *self._ends(environment))
            log = log.sum(axis=-1) + rising if self.support.rank else log
        else:
            atoms, log = self.support.constrain(logs)
        if self.partial:
            data = self.data.reshape(-1, *self.atom)
            slots = np.zeros(len(data), int)
            slots[self.open] = np.arange(len(self.open))
            known = np.nan_to_num(data).astype(atoms.dtype)
            atoms = np.where(np.isnan(data), atoms[:, slots] if self.size else 1, known[None])
            atoms = np.broadcast_to(atoms, (len(free), *data.shape))
        return atoms.reshape(len(free), *self.data.shape), settled(log)

    def unconstrain(self, environment: Environment) -> Array:
        atoms = self._opened(environment.held[self.name])
        bounded = self.bounded and self.size
        logs = logs_between(atoms, *self._ends(environment)) if bounded else self.support.unconstrain(atoms)
        logs = self.support.unconstrain(plain(logs)) if bounded and self.support.rank else logs
        free = self.support.to_free(plain(logs)).reshape(len(logs), self.size)
        return np.broadcast_to(free, (environment.batch, self.size))


class Layout:
    """Cells with data keep it, and take no place in the vector. Counts come first, and are rounded.

    The `given` unknowns are held by the caller, who passes their values as `beside`.
    """

    def __init__(self, problem: Problem, names: Collection[str], given: Collection[str] = ()) -> None:
        self.problem, program = problem, problem.bound.program
        if finite := [name for name in names if program.declarations[name].type.has_states]:
            raise NotConverged(f"the states of {', '.join(finite[:3])} are too many to sum over")
        self.pieces: dict[str, LayoutPiece] = {}
        self.slices: dict[str, slice] = {}
        self.size, known = 0, set(given)
        ordered = sorted(names, key=problem.place)
        if any(parent.lags for name in names for parent in program.declarations[name].parents):
            ordered = [
                name for stage in stages(program, {*names, *_sources(program, names)}) for name in stage
            ]
        for name in sorted(
            filter(set(names).__contains__, ordered),
            key=lambda name: not program.declarations[name].type.discrete,
        ):
            self.pieces[name] = piece = LayoutPiece(problem, name, known)
            self.slices[name] = slice(self.size, self.size + piece.size)
            self.size += piece.size
            known.add(name)
        self.names = list(self.pieces)
        self.counts = sum(piece.size for piece in self.pieces.values() if piece.support.discrete)

    @_quiet
    def constrain(
        self, free: Array, beside: Held | None = None, shift: Shift | None = None
    ) -> tuple[State, list[Array]]:
        """From (batch, size) to held values, `beside` included, and each variable's log Jacobians.

        They are for its atoms, and then for its numbers if it is shifted.
        """
        held, logs = dict(beside or {}), list[Operand]()
        for name, piece in self.pieces.items():
            environment = Environment(self.problem.bound, held, strict=False, formulas=True)
            own, stretch = (
                shift(environment, name, free[:, self.slices[name]])
                if shift
                else (free[:, self.slices[name]], 0)
            )
            held[name], log = piece.constrain(environment, own)
            logs += [log, stretch] if np.ndim(stretch) else [log]
        return held, logs

    def values(self, free: Array, beside: Held | None = None) -> State:
        return self.constrain(free, beside)[0]

    def jacobians(self, free: Array, beside: Held) -> tuple[State, Array]:
        """The held values, and each free number's share of the log Jacobian."""
        held, logs = self.constrain(free, beside)
        shares = [
            np.repeat(log / max(p.width, 1), p.width, axis=1)
            for log, p in zip(logs, self.pieces.values(), strict=True)
        ]
        return held, np.concatenate([np.zeros((len(free), 0)), *shares], axis=1)

    @_quiet
    def free(self, held: Held) -> Array:
        """From held values to (batch, size); a value on the edge of its support is infinite."""
        environment = Environment(self.problem.bound, held, strict=False, formulas=True)
        parts = [piece.unconstrain(environment) for piece in self.pieces.values()]
        return np.concatenate([np.zeros((environment.batch, 0)), *parts], axis=1)


def _sources(program: Program, names: Collection[str]) -> list[str]:
    return through_lets(program, [read for name in names for read in program.declarations[name].parent_names])


def _bounding(problem: Problem, name: str, known: Collection[str]) -> Declaration | None:
    """The declaration with only the arguments that bound it, if some do.

    Ends that depend on what is not yet held leave it the whole of its type.
    """
    program = problem.bound.program
    declaration = program.declarations[name]
    bounded = any(node.family.bounded_by_arguments for node in declaration.distributions)
    if not bounded or declaration.type.discrete or declaration.type.rank > 1 or not declaration.distribution:
        return None

    def ends_only(node: Expression) -> Expression:
        if not isinstance(node, Distribution):
            return node
        if node.family.bounded_by_arguments and node.family.slot("end") is None and not node.family.rank:
            return node  # it does not say which they are
        pairs = zip(node.family.parameters, node.arguments, strict=True)
        kept = ((keyword, value if slot.role == "end" else Number(1)) for slot, (keyword, value) in pairs)
        return replace(node, arguments=tuple(kept))

    law = with_leaves(declaration.distribution, ends_only)
    unknown = (other for other in sources(program, [law]) if program.declarations[other].random)
    if all(other in known or problem.complete(other) for other in unknown):
        return replace(declaration, distribution=law)
    return None
