"""A sum, product, maximum or minimum of many finite unknowns, as a chain of its running values.

Running values that no later factor can tell apart are merged, as in a trellis (Bahl, Cocke, Jelinek and Raviv, 1974),
so a parity has two. A product of chances that enters linearly is the chance that none of its terms fails, which has
two as well (Heckerman and Breese, 1996).
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

ADDENDS = "(addends)"  # the label of a factor that holds values, and no logarithms
_CHEAP_CHAIN = 2**17  # cells
_MOST_MOVES = 2**15  # from the running values before a term to those after it


class Term(NamedTuple):
    """One more operand for the instances in `rows`."""

    rows: Array
    variables: tuple[Variable, ...]
    atoms: Array  # (variables, rows)
    values: Array  # (*states, rows)

    @staticmethod
    def whole(table: Factor) -> Term:
        count, variables = table.count, tuple(ref.variable for ref in table.axes)
        atoms = np.array([picks.as_array(ref.pick, count) for ref in table.axes], np.intp).reshape(-1, count)
        return Term(
            np.arange(count), variables, atoms, np.broadcast_to(table.log * 1.0, (*table.sizes, count))
        )

    @staticmethod
    def of(table: Factor, neutral: float) -> tuple[Term, Array]:
        """For the instances whose entries differ; and the one entry of each of the others."""
        entries = (term := Term.whole(table)).values.reshape(-1, table.count)
        differ = (entries != entries[0]).any(axis=0)
        return term.at(differ), np.where(differ, neutral, entries[0])

    def at(self, places: Array) -> Term:
        return Term(self.rows[places], self.variables, self.atoms[:, places], self.values[..., places])

    @property
    def axes(self) -> tuple[Ref, ...]:
        return tuple(map(Ref, self.variables, map(picks.simplest, self.atoms)))


@dataclass(eq=False)
class Reduction(Variable):
    """The result. With no `levels` it is 1 if every term succeeds, each with its value as its chance."""

    terms: Sequence[Term] = ()
    operation: np.ufunc = np.multiply
    levels: Sequence[Array] = ()  # the running values before each term, and after the last

    @property
    def random(self) -> bool:
        return not self.levels

    def follows_from(self, names: Collection[str]) -> bool:
        """Whether these variables decide it, so that it can be maximised with them."""
        return not self.random and all(
            own.follows_from(names) if isinstance(own, Reduction) else own.name in names
            for own in {variable for term in self.terms for variable in term.variables}
        )


def is_shared(array: Array) -> bool:
    return bool((array == array[..., :1]).all())


def packed(terms: Iterable[Term]) -> list[Term]:
    """The same operands in the fewest terms: of those on the same variables, each instance's first, then its second."""
    alike: dict[tuple[Variable, ...], list[tuple[Array, ...]]] = {}
    for term in terms:
        alike.setdefault(term.variables, []).append((term.rows, term.atoms, term.values))
    found = []
    for variables, group in alike.items():
        rows, atoms, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*group, strict=True))
        whole = Term(rows, variables, atoms, values).at(np.argsort(rows, kind="stable"))
        ranks = np.arange(len(rows)) - np.searchsorted(whole.rows, whole.rows)
        found += [whole.at(picks.as_array(at)) for at in picks.partition(ranks)]
    return found


def running_values(
    operation: np.ufunc, start: float, terms: Sequence[Term], count: int, states: int
) -> list[Array]:
    """The `levels`; none if they are so many that a table of the terms' joint `states` would cost less."""
    levels = [np.array([start])]
    for term in terms:
        steps = np.unique(np.append(term.values, [start] * (len(term.rows) < count)))
        if len(levels[-1]) * len(steps) > _MOST_MOVES:
            return []
        levels.append(np.unique(operation.outer(levels[-1], steps)))
    return levels if max(map(len, levels)) ** 2 <= states else []


def addends(reduction: Reduction, factors: Iterable[Factor], others: Iterable[Reduction]) -> Factor | None:
    """For a long sum of whole numbers that alone ties its terms together: their values, in place of a chain."""
    (variable, *more), terms = {own for term in reduction.terms for own in term.variables}, reduction.terms
    if more or reduction.count > 1 or reduction.operation is not np.add or variable.count == 1:
        return None
    if len(terms) * reduction.size**2 < _CHEAP_CHAIN or any(len(term.variables) > 1 for term in terms):
        return None
    if any(variable in term.variables for other in others if other is not reduction for term in other.terms):
        return None
    for factor in (own for own in factors if any(ref.variable is variable for ref in own.axes)):
        plated = [ref for ref in factor.axes if ref.variable.count > 1 or isinstance(ref.variable, Reduction)]
        if not factor.table or len(plated) > 1:
            return None
    atoms, values = (np.concatenate(own, axis=1) for own in zip(*(term[2:] for term in terms), strict=True))
    if (values % 1).any() or abs(values).sum() > 2**52 or len(np.unique(atoms)) < len(terms):
        return None
    span = np.ptp(reduction.levels[-1]) / np.gcd.reduce(
        (values - values.min(axis=0)).astype(np.int64), axis=None
    )
    link = Factor(len(terms), (Ref(variable, atoms[0]), Ref(reduction, 0)), values[:, None], label=ADDENDS)
    return link if span < 4 * reduction.size else None


@np.errstate(divide="ignore")
def chains(
    reductions: Sequence[Reduction],
    factors: Sequence[Factor],
    probes: Collection[Factor],
    budget: Budget,
    convolving: bool = False,
) -> tuple[list[Factor], dict[Variable, Reduction]]:
    """The factors that define the reductions which these read, and the variables that they add, with their owners.

    If `convolving`, a sum may be defined by its `addends`, which only a plan that maximises nothing can read.
    """
    links: list[Factor] = []
    added: dict[Variable, Reduction] = {}
    readers: dict[Variable, list[Factor]] = {reduction: [] for reduction in reductions}
    fresh = [*factors, *probes]
    for reduction in reversed(reductions):  # the terms of one may read those made before it
        for factor, variable in ((f, ref.variable) for f in fresh for ref in f.axes):
            readers.get(variable, []).append(factor)
        fresh = []
        own = readers[reduction]
        if own and convolving and (link := addends(reduction, [*factors, *probes], reductions)):
            added[reduction] = reduction
            links.append(link)
        elif own:
            if reduction.random:
                fresh = list(_chances(reduction, own))
            else:
                opaque = any(factor in probes or not factor.table for factor in own)
                tables = None if opaque else [_by_state(factor, reduction) for factor in own]
                fresh = list(_running(reduction, tables, budget))
            running = (ref.variable for factor in fresh for ref in factor.axes if ref.variable.running)
            added |= dict.fromkeys([reduction, *running], reduction)
            links += fresh
    return links, added


def _by_state(factor: Factor, variable: Variable) -> Array:
    """(states, other cells, instances or 1)"""
    log = np.moveaxis(
        factor.log, ([ref.variable for ref in factor.axes].index(variable), len(factor.axes)), (0, -1)
    )
    log = np.broadcast_to(log, (variable.size, *log.shape[1:]))
    return log.reshape(variable.size, -1, log.shape[-1])


def _classes(rows: Array) -> tuple[Array, Array]:
    """The first of each distinct row, and which of those each row is."""
    flat = np.ascontiguousarray(rows.reshape(len(rows), -1))
    keys = flat.view(np.dtype((np.void, flat[0].nbytes))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _running(reduction: Reduction, tables: list[Array] | None, budget: Budget) -> Iterator[Factor]:
    """From the last term to the first, as each class of running values is known by where it can lead."""
    labels, cells = np.arange(reduction.size), 0
    if tables:
        firsts, labels = _classes(
            np.concatenate([table.reshape(reduction.size, -1) for table in tables], axis=1)
        )
        labels = firsts[labels]
    after: Variable = reduction
    for place, term in reversed(list(enumerate(reduction.terms))):
        level, following = reduction.levels[place], reduction.levels[place + 1]
        parts = [term._replace(values=term.values[..., :1]) if is_shared(term.values) else term]
        if len(idle := np.setdiff1d(np.arange(reduction.count), term.rows, assume_unique=True)):
            parts.append(Term(idle, (), np.zeros((0, len(idle)), np.intp), reduction.levels[0]))
        moves = [
            labels[np.searchsorted(following, reduction.operation.outer(level, p.values))] for p in parts
        ]
        firsts, labels = _classes(np.concatenate([move.reshape(len(level), -1) for move in moves], axis=1))
        before = _step(reduction, place, reduction.count, len(firsts))
        for part, move in zip(parts, moves, strict=True):
            cells += len(firsts) * move[0].size * after.size
            budget.afford(
                cells, lambda: (variable.name for term in reduction.terms for variable in term.variables)
            )
            reached = move[firsts][..., None, :] == np.arange(after.size)[:, None]
            yield _link(before, part, picks.simplest(part.rows), after, np.where(reached, 0.0, -np.inf))
        after = before or after


def sure_to_succeed(chance: Reduction, readers: Iterable[Factor]) -> tuple[list[Factor], Array]:
    """Where its readers rule out a failure, as a negative finding does, the terms are just factors of their own.

    Gives those, and a mask of the instances that are left in doubt.
    """
    certain = np.zeros(chance.count, bool)
    for factor in readers:
        certain |= (_by_state(factor, chance)[0] == -np.inf).all(axis=0)
    sure = [own for term in chance.terms if len((own := term.at(certain[term.rows])).rows)]
    with np.errstate(divide="ignore"):
        return [Factor(len(t.rows), t.axes, np.log(t.values), label=chance.name) for t in sure], ~certain


def _chances(reduction: Reduction, readers: Sequence[Factor]) -> Iterator[Factor]:
    sure, in_doubt = sure_to_succeed(reduction, readers)
    yield from sure
    doubtful, slots, before = np.flatnonzero(in_doubt), np.cumsum(in_doubt) - 1, None
    for place, term in enumerate(reduction.terms, 1):
        after = reduction if place == len(reduction.terms) else _step(reduction, place, len(doubtful), 2)
        idle = np.setdiff1d(doubtful, term.rows, assume_unique=True)
        for part in (
            term.at(in_doubt[term.rows]),
            Term(idle, (), np.zeros((0, len(idle)), np.intp), np.ones(1)),
        ):
            if len(part.rows) and after:
                chances = np.stack([np.zeros(part.values.shape), part.values])[0 if before else 1 :]
                log = np.stack([np.log1p(-chances), np.log(chances)], axis=-2)
                yield _link(before, part, picks.simplest(slots[part.rows]), after, log)
        before = after


def _step(reduction: Reduction, place: int, count: int, size: int) -> Variable | None:
    """The running value after so many terms. Before the first there is only one."""
    name = f"{reduction.name}, term {place}"
    return (
        Variable(name, count, size, np.arange(size), origin=reduction.origin, running=True) if place else None
    )


def _link(before: Variable | None, term: Term, at: picks.Pick, after: Variable, log: Array) -> Factor:
    """`log` is (states before, *the term's, states after, rows or 1)."""
    axes = (*term.axes, Ref(after, at if after.running else picks.simplest(term.rows)))
    return Factor(
        len(term.rows),
        (Ref(before, at), *axes) if before else axes,
        log if before else log[0],
        label=after.origin,
    )
