"""A continuous latent that the evidence only compares with limits, as in a probit, is drawn after its bin.

The joint stays the same. The bin is finite and can be summed out, which leaves a smooth density where there was a wall
for each row. The latent itself then bears on nothing, and is drawn only if it is asked for.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from plates.builtins.families.binned import Bin, WithinBin
from plates.builtins.families.family import Family
from plates.builtins.families.restricted import CensoredByFlag
from plates.errors import PlatesError
from plates.evaluation.elements.frame import in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import Problem
from plates.graph.compile import shared_graph
from plates.graph.pruning import descendants
from plates.language.graphs import postorder
from plates.language.program import Declaration, Dependency, Distribution, PlateIndex, Program, Type
from plates.language.syntax import Expression, Index, ListOf, Number, Operation, Role
from plates.language.trees import walk, with_leaves
from plates.methods.targets.comparisons import Comparisons, Unsolved, applied, own_element
from plates.runtime.caching import kept

_MOST_LIMITS = 16


def _has_tails(family: Family) -> bool:
    plain = not (family.rank or family.has_atoms or isinstance(family, CensoredByFlag))
    return plain and family.proper and family.has_summaries


@kept
def _compared(program: Program) -> list[str]:
    """The plated continuous numbers that some comparison reads, children first."""
    items = [program.declarations[name] for name in reversed(program.order)]
    numbers = [d for d in items if d.random and d.plates and not (d.type.discrete or d.type.shape)]
    nodes = walk(*(item.distribution or item.value for item in items if numbers))
    read = sources(program, [n for n in nodes if isinstance(n, Operation) and n.operators[0][0] in "<>="])
    return [
        item.name
        for item in numbers
        if item.name in read and item.distributions and all(_has_tails(n.family) for n in item.distributions)
    ]


def with_bins(problem: Problem) -> Problem:
    """Unless the model has guides, which speak of the latents as they were written."""
    program = problem.bound.program
    for name in () if problem.bound.stream or program.guides else _compared(program):
        if name not in problem.bound.values and any(item.name == name for item in problem.relevant()):
            with suppress(Unsolved):
                problem = _Binning(problem, problem.declarations[name]).restated()
    return problem


class _Binning:
    def __init__(self, problem: Problem, variable: Declaration) -> None:
        self._problem, self._variable = problem, variable
        self._below = descendants(problem.graph, [variable.name])
        self._limits: dict[Expression, Declaration] = {}  # each with the `let` that says if it is passed
        self._parents = list(variable.parents)  # and those of its readers
        self._changed: dict[str, Declaration] = {}

    def restated(self) -> Problem:
        problem, program = self._problem, self._problem.bound.program
        comparisons = Comparisons(program, self._variable, self._above)
        # All are restated that can be, so that a bin means the same whatever is observed.
        for item in map(program.declarations.__getitem__, program.order):
            if comparisons.is_read_by(item.parent_names):
                self._restate(item, comparisons)
        counted = (self._changed.get(item.name, item) for item in (*problem.relevant(), *problem.conditions))
        readers = (item for item in counted if item.name not in comparisons.carriers)
        if not self._limits or any(comparisons.is_read_by(item.parent_names) for item in readers):
            raise Unsolved
        declarations = {**program.declarations, **self._changed, **{d.name: d for d in self._two_steps()}}
        edges = {name: [p.name for p in own.parents if not p.lags] for name, own in declarations.items()}
        order = tuple(postorder([*program.order, *declarations], edges))
        program = replace(program, declarations=declarations, order=order)
        return replace(problem, bound=replace(problem.bound, program=program), graph=shared_graph(program))

    def _restate(self, item: Declaration, comparisons: Comparisons) -> None:
        written, plates, before = item.distribution or item.value, self._variable.plates, dict(self._limits)
        if written is None or item is self._variable or not set(plates) <= set(item.plates):
            return
        self._parents += item.parents
        try:
            self._changed[item.name] = _defined(item, comparisons.restated(written), item.parents)
        except (Unsolved, PlatesError):  # a fault of the model is reported as it was written
            self._limits = before
            if item.role == "let" and item.plates == plates and not item.type.shape:
                comparisons.carriers[item.name] = written

    def _above(self, limit: Expression) -> Expression:
        indices = {node.name for node in walk(limit) if isinstance(node, PlateIndex)}
        if not indices <= set(self._variable.plates) or not self._below.isdisjoint(mentioned(limit)):
            raise Unsolved
        if not (shape := self._shape(limit)):
            return self._flag(limit)
        if len(shape) > 1:
            raise Unsolved
        return ListOf(tuple(self._flag(Index(limit, (Number(cell),))) for cell in range(shape[0])))

    @np.errstate(all="ignore")
    def _shape(self, limit: Expression) -> tuple[int, ...]:
        """Found by trying it, which also shows that it is defined at every element."""
        from plates.density.holding import plain_values  # which a small query must not wait to import

        problem, bound = self._problem, self._problem.bound
        read = (problem.declarations[name] for name in sources(bound.program, [limit]))
        open_ = [d.name for d in read if (d.random or d.role == "param") and not problem.complete(d.name)]
        environment = Environment(bound, plain_values(problem, open_, 1, np.random.default_rng(0)))
        frame = whole_frame(bound, self._variable.plates)
        found = [
            value for _, value in in_parts(frame, lambda part: Evaluator(environment, part).value(limit))
        ]
        if len({value.shape for value in found}) != 1 or not all(np.isfinite(v.array).all() for v in found):
            raise Unsolved
        return found[0].shape

    def _flag(self, limit: Expression) -> Expression:
        if limit not in self._limits:
            if len(self._limits) == _MOST_LIMITS:
                raise Unsolved
            self._limits[limit] = self._added(f"above limit {len(self._limits) + 1}", "let", 1)
        return own_element(self._limits[limit])

    def _added(self, what: str, role: Role, most: int) -> Declaration:
        name, type_ = f"{self._variable.name} ({what})", Type("finite", states=tuple(range(most + 1)))
        return replace(self._variable, name=name, role=role, type=type_, distribution=None, implicit=True)

    def _two_steps(self) -> Iterable[Declaration]:
        variable, limits = self._variable, list(self._limits)
        place = own_element(bin_ := self._added("bin", "latent", len(limits)))
        yield _defined(bin_, self._law(Bin, limits), self._parents)
        yield _defined(variable, self._law(WithinBin, [*limits, place]), self._parents)
        for limit, flag in self._limits.items():
            rank: Expression = Number(0)
            for other in (other for other in limits if other is not limit):
                rank = applied(rank, "+", applied(other, "<", limit))
            yield _defined(flag, applied(place, ">", rank), self._parents)

    def _law(self, kind: type[Bin | WithinBin], further: list[Expression]) -> Expression:
        """The variable's distribution as one of this kind, with further arguments."""

        def changed(node: Expression) -> Expression:
            assert isinstance(node, Distribution)
            family = kind(node.family, len(self._limits))
            names = (slot.name for slot in family.parameters[len(node.arguments) :])
            return replace(
                node, family=family, arguments=(*node.arguments, *zip(names, further, strict=True))
            )

        assert self._variable.distribution is not None
        return with_leaves(self._variable.distribution, changed)


def _defined(item: Declaration, node: Expression, written: Sequence[Dependency]) -> Declaration:
    """It depends on all that the node mentions, in each way that was `written`."""
    ways = ([own for own in written if own.name == name] or [Dependency(name)] for name in mentioned(node))
    item = replace(item, parents=tuple(dict.fromkeys(chain.from_iterable(ways))))
    return replace(item, distribution=node) if item.random else replace(item, value=node)
