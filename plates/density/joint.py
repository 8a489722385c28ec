"""The joint density with every unknown held, and the parts of it that some unknowns enter."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from plates.density.holding import Held, batch_of, cells, some, unknowns
from plates.evaluation.branches import branches, log_density, log_potential
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts
from plates.evaluation.elements.picks import Pick
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.language.program import Declaration
from plates.runtime.arrays import Array, Namespace

# Name -> (chains, elements, *shape). Its arrays are replaced, never written to.
State: TypeAlias = "dict[str, Array]"

_CHUNK_CELLS = 2**19  # that one evaluation of several held points may touch


class Term:
    """One declaration's distribution or potential, at the elements where it counts."""

    def __init__(self, problem: Problem, declaration: Declaration, unknown: Collection[str]) -> None:
        self.declaration, name, program = declaration, declaration.name, problem.bound.program
        self.frame = problem.frame(declaration, declaration.random and name not in unknown)
        self.sources = through_lets(program, [parent.name for parent in declaration.parents])
        self.reads = [other for other in dict.fromkeys([name, *self.sources]) if other in unknown]
        lets = [
            program.declarations[other] for other in self.sources if program.declarations[other].role == "let"
        ]
        self.switches = {
            parent.name for item in (declaration, *lets) for parent in item.parents if parent.switch
        }
        self.switches.update(through_lets(program, self.switches))
        shapes = [problem.bound.shape(other) for other in (name, *self.sources) if _has_shape(problem, other)]
        self.cells = self.frame.count * max(
            map(math.prod, shapes), default=1
        )  # roughly, of its largest array

    def logs(self, environment: Environment) -> Iterator[tuple[Pick, Array]]:
        """Some instances at a time, with their logarithms as (batch or 1, instances)."""
        for instances, log in in_parts(self.frame, partial(self._log, environment)):
            log = log.reshape(-1, log.shape[-1])
            yield instances, environment.xp.broadcast_to(log, (len(log), picks.length(instances)))

    def _log(self, environment: Environment, frame: Frame) -> Array:
        evaluator = Evaluator(environment, frame)
        if self.declaration.role == "factor":
            return log_potential(evaluator, self.declaration)
        x = evaluator.read(self.declaration.name, frame.at)
        return sum((log_density(evaluator, b, x) for b in branches(evaluator, self.declaration)), np.zeros(1))


def _has_shape(problem: Problem, name: str) -> bool:
    declaration = problem.bound.program.declarations.get(name)
    return declaration is not None and (declaration.random or name in problem.bound.values)


class Blanket:
    """Some terms of the joint, and the unknowns that they read."""

    def __init__(self, problem: Problem, terms: Sequence[Term]) -> None:
        self.problem, self.terms = problem, terms
        self.reads = list(dict.fromkeys(name for term in terms for name in term.reads))
        self.cells = sum(term.cells for term in terms)
        self.chunk = max(_CHUNK_CELLS // max(self.cells, 1), 1)  # held points to work on at once

    def total(self, held: Held, xp: Namespace = np, strict: bool = False) -> Array:
        """The sum of the terms at each held point."""
        environment = Environment(self.problem.bound, held, xp, strict)
        total: Array = xp.zeros(environment.batch)
        with np.errstate(all="ignore"):
            for term in self.terms:
                for _, log in term.logs(environment):
                    total = total + log.sum(axis=1)
        return total

    def logs(self, held: Held) -> Array:
        """`total` for a batch of any size; what is undefined is impossible."""
        found = [self.total(some(held, members)) for members in chunks(batch_of(held), self.chunk)]
        return possible(np.concatenate(found))


class Joint(Blanket):
    """Of the unknowns that bear on the evidence or on `read`."""

    def __init__(self, problem: Problem, read: Collection[str] = ()) -> None:
        self.read, self.names = read, unknowns(problem, read)
        unknown = set(self.names)
        counted = [
            item
            for item in (*problem.relevant(read), *problem.conditions)
            if item.role == "factor" or (item.random and item.distribution is not None)
        ]
        super().__init__(problem, [Term(problem, item, unknown) for item in counted])
        self.declarations = problem.bound.program.declarations
        self.discrete = [name for name in self.names if self.declarations[name].type.discrete]
        self.continuous = [name for name in self.names if not self.declarations[name].type.discrete]

    @cached_property
    def _readers(self) -> dict[str, list[Term]]:
        readers: dict[str, list[Term]] = {name: [] for name in self.names}
        for term in self.terms:
            for name in term.reads:
                readers[name].append(term)
        return readers

    def around(self, names: Collection[str]) -> Blanket:
        """All that the conditional of these unknowns depends on."""
        return Blanket(
            self.problem, list(dict.fromkeys(term for name in names for term in self._readers[name]))
        )

    def children(self, name: str) -> list[str]:
        """The other unknowns whose distributions read this one."""
        found = (term.declaration.name for term in self._readers[name])
        return [child for child in found if child != name and child in self._readers]

    def size(self, names: Collection[str]) -> int:
        return sum(cells(self.problem, name) for name in names)


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def possible(logs: Array) -> Array:
    return np.where(logs < np.inf, logs, -np.inf)


def merged(mask: Array, new: Array, old: Array) -> Array:
    """The new values for the chains in the mask."""
    return new if mask.all() else np.where(mask.reshape(-1, *(1,) * (old.ndim - 1)), new, old)
