"""Held continuous variables as one unconstrained vector, and back. It runs under numpy or JAX."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from plates.errors import NotConverged
from plates.evaluation.branches import branches
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value
from plates.exact.lowering.unknowns import distributions_of
from plates.language.program import Declaration
from plates.runtime.arrays import Array, Namespace

_quiet = np.errstate(all="ignore")


class _Support(ABC):
    """Maps (batch, atoms, free numbers) to (batch, atoms, *atom)."""

    rank = 0

    def width(self, side: int) -> int:
        return 1

    @abstractmethod
    def constrain(self, xp: Namespace, free: Any, side: int) -> tuple[Any, Any]:
        """The atoms, and the log Jacobian of each."""

    @abstractmethod
    def unconstrain(self, atoms: Array) -> Any: ...


class _Real(_Support):
    def constrain(self, xp: Namespace, free: Any, side: int) -> tuple[Any, Any]:
        return free[..., 0], xp.zeros(free.shape[:-1])

    def unconstrain(self, atoms: Array) -> Any:
        return atoms[..., None] * 1.0


class _Positive(_Support):
    def constrain(self, xp: Namespace, free: Any, side: int) -> tuple[Any, Any]:
        return xp.exp(free[..., 0]), free[..., 0]

    def unconstrain(self, atoms: Array) -> Any:
        return np.log(atoms)[..., None]


class _Unit(_Support):
    def constrain(self, xp: Namespace, free: Any, side: int) -> tuple[Any, Any]:
        log = -xp.logaddexp(0.0, -free[..., 0])
        return xp.exp(log), 2 * log - free[..., 0]

    def unconstrain(self, atoms: Array) -> Any:
        return (np.log(atoms) - np.log1p(-atoms))[..., None]


class _Simplex(_Support):
    """Isometric log ratios, which favour no entry."""

    rank = 1

    def width(self, side: int) -> int:
        return side - 1

    def constrain(self, xp: Namespace, free: Any, side: int) -> tuple[Any, Any]:
        total, root = free.sum(axis=-1, keepdims=True), math.sqrt(side)
        logs = xp.concatenate([free - total / (side + root), -total / root], axis=-1)
        logs = logs - logs.max(axis=-1, keepdims=True)
        logs = logs - xp.log(xp.exp(logs).sum(axis=-1, keepdims=True))
        return xp.exp(logs), logs.sum(axis=-1) + math.log(root)

    def unconstrain(self, atoms: Array) -> Any:
        logs = np.log(np.maximum(atoms, np.finfo(float).tiny))
        logs -= logs.mean(axis=-1, keepdims=True)
        return logs[..., :-1] - logs[..., -1:] / (math.sqrt(atoms.shape[-1]) + 1)


class _Covariance(_Support):
    """The logs of the Cholesky factor's diagonal, then its other entries relative to their row's diagonal."""

    rank = 2

    def width(self, side: int) -> int:
        return side * (side + 1) // 2

    def constrain(self, xp: Namespace, free: Any, side: int) -> tuple[Any, Any]:
        places, below = np.zeros((side, side), int), np.tri(side, k=-1, dtype=bool)
        places[below] = np.arange(side, self.width(side))
        factor = xp.exp(free[..., :side, None]) * xp.where(below, free[..., places], np.eye(side))
        log = side * math.log(2) + (side + 1) * free[..., :side].sum(axis=-1)
        return factor @ xp.swapaxes(factor, -1, -2), log

    def unconstrain(self, atoms: Array) -> Any:
        factor = np.linalg.cholesky(atoms)
        diagonal, below = np.diagonal(factor, axis1=-2, axis2=-1), np.tri(atoms.shape[-1], k=-1, dtype=bool)
        return np.concatenate([np.log(diagonal), (factor / diagonal[..., None])[..., below]], axis=-1)


_SUPPORTS = {"positive": _Positive(), "unit": _Unit(), "simplex": _Simplex(), "cov": _Covariance()}


def data_with_gaps(problem: Problem, name: str) -> Array:
    """(elements, *shape), NaN where there is no data."""
    bound = problem.bound
    data = np.full((bound.domain(bound.program.declarations[name].plates).count, *bound.shape(name)), np.nan)
    if (values := bound.values.get(name)) is not None:
        data[slice(None) if values.at is None else values.at] = values.array
    return data


class Piece:
    """One variable's unknown atoms: its cells, or its whole simplices or matrices."""

    def __init__(self, problem: Problem, declaration: Declaration, interval: bool) -> None:
        self.declaration, self.interval = declaration, interval
        self.support = _SUPPORTS.get("unit" if interval else declaration.type.kind, _Real())
        self.data = data_with_gaps(problem, declaration.name)
        outer = self.data.ndim - self.support.rank
        self.atom, self.side = self.data.shape[outer:], self.data.shape[-1]
        gaps = np.isnan(self.data).reshape(math.prod(self.data.shape[:outer]), math.prod(self.atom))
        if (gaps.any(axis=1) != gaps.all(axis=1)).any():
            raise NotConverged(f"{declaration.name} is only partly known: give all of its entries, or none")
        self.open = np.flatnonzero(gaps.any(axis=1))
        self.partial = len(self.open) < len(gaps)
        self.size = len(self.open) * self.support.width(self.side)

    def _opened(self, array: Any) -> Any:
        """From (batch, elements, *shape) to (batch, open atoms, *atom)."""
        atoms = array.reshape(len(array), -1, *self.atom)
        return atoms[:, self.open] if self.partial else atoms

    def _ends(self, environment: Environment) -> tuple[Any, Any]:
        """Those of a uniform variable's open atoms."""
        xp, rank = environment.xp, self.data.ndim - 1

        def ends_at(frame: Frame) -> Any:
            found = xp.zeros((2, environment.batch, frame.count, *self.data.shape[1:]))
            for branch in branches(Evaluator(environment, frame), self.declaration):
                own = xp.stack(
                    [xp.broadcast_to(v.padded(rank), found.shape[1:]) for v in branch.arguments.values()]
                )
                found = xp.where(True if branch.mask is None else Value(branch.mask).padded(rank), own, found)
            return found

        parts = list(in_parts(whole_frame(environment.bound, self.declaration.plates), ends_at))
        order = np.argsort(np.concatenate([picks.as_array(instances) for instances, _ in parts]))
        low, high = xp.concatenate([ends for _, ends in parts], axis=2)[:, :, order]
        return self._opened(low), self._opened(high)

    def constrain(self, environment: Environment, free: Any) -> tuple[Any, Any]:
        """The values, and the log Jacobian of each open atom."""
        xp, shape = environment.xp, (len(free), len(self.open), self.support.width(self.side))
        atoms, log = self.support.constrain(xp, free.reshape(shape), self.side)
        if self.interval and self.size:
            low, high = self._ends(environment)
            atoms, log = low + (high - low) * atoms, log + xp.log(xp.maximum(high - low, 0.0))
        if self.partial:
            data = self.data.reshape(-1, *self.atom)
            slots = np.zeros(len(data), int)
            slots[self.open] = np.arange(len(self.open))
            atoms = xp.where(np.isnan(data), atoms[:, slots] if self.size else 1.0, np.nan_to_num(data)[None])
            atoms = xp.broadcast_to(atoms, (len(free), *data.shape))
        return atoms.reshape(len(free), *self.data.shape), log

    def unconstrain(self, environment: Environment) -> Array:
        atoms = self._opened(environment.held[self.declaration.name])
        if self.interval and self.size:
            low, high = self._ends(environment)
            atoms = (atoms - low) / (high - low)
        free: Array = self.support.unconstrain(atoms).reshape(len(atoms), self.size)
        return np.broadcast_to(free, (environment.batch, self.size))


class Transform:
    """For the continuous variables among `names`; cells with data keep it and take no place in the vector.

    The others among `names` are held by the caller, who passes their values as `beside`.
    """

    def __init__(self, problem: Problem, names: Collection[str]) -> None:
        self.problem, program = problem, problem.bound.program
        self.pieces: dict[str, Piece] = {}
        self.slices: dict[str, slice] = {}  # parents first
        self.size = 0
        known = {name for name in names if program.declarations[name].type.discrete}
        for name in (name for name in program.order if name in names and name not in known):
            declaration = program.declarations[name]
            sources = through_lets(program, [parent.name for parent in declaration.parents])
            # Ends that depend on what is not held leave the variable on the whole line.
            interval = all(node.family == "Uniform" for node in distributions_of(declaration)) and all(
                source in known or not program.declarations[source].random or problem.complete(source)
                for source in sources
            )
            piece = self.pieces[name] = Piece(problem, declaration, interval)
            self.slices[name] = slice(self.size, self.size + piece.size)
            self.size += piece.size
            known.add(name)

    @_quiet
    def constrain(
        self, xp: Namespace, free: Array, beside: Mapping[str, Array] | None = None
    ) -> tuple[dict[str, Array], Array]:
        """From (batch, size) to held values, `beside` included, and the log Jacobian (batch,)."""
        held, total = dict(beside or {}), xp.zeros(len(free))
        for name, piece in self.pieces.items():
            environment = Environment(self.problem.bound, held, xp, strict=False)
            held[name], log = piece.constrain(environment, free[:, self.slices[name]])
            total = total + log.sum(axis=1)
        return held, total

    @_quiet
    def unconstrain(self, held: Mapping[str, Array]) -> Array:
        """From held values to (batch, size); a value on the edge of its support is infinite."""
        environment = Environment(self.problem.bound, held, strict=False)
        parts = [piece.unconstrain(environment) for piece in self.pieces.values()]
        return np.concatenate([np.zeros((environment.batch, 0)), *parts], axis=1)
