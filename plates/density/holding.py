"""What must be held at given values so that elimination can do the rest, and values to hold it at."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np

from plates.density.covariances import covariance_cells, covariances, dense_sum, factorised_cells
from plates.density.dense_prior import dense_prior, factors_under
from plates.density.held import Held, data_with_gaps, freedom, state_values, unknowns, width
from plates.density.layout import Layout
from plates.errors import ModelError, NoExactRoute, TooLarge
from plates.evaluation.problem import Problem
from plates.exact.ancestral import draw_forward
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.exact.lowering.unknowns import has_closed_form
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.caching import kept

_MOST_STATES = 100  # for each number of a model
_UNDER_CEILINGS = 2**19  # states in all, as Gibbs sampling moves counts so slowly
_SUMMING, _FACTORISING = 1.7, 4  # the cost of a cell of a factor that is summed out, and of a covariance
_MOST_LISTED = 2**15  # numbers at each point, past which it pays to hold more
_HANDFUL = 6  # numbers, among which a search finds every mode
_LARGEST_TABLE = 2**22, 1_000  # cells, or if it is more, times the numbers of the model
_COVARIANCES = 16  # or times those of its unknown covariances, which any method must factorise
_CAREFUL_ROUNDS = 10  # after so many single additions, all that an error names is held at once


def _uniform_states(problem: Problem, name: str, count: int, rng: np.random.Generator) -> Array:
    states, data = state_values(problem, name), data_with_gaps(problem, name)
    drawn = states[rng.integers(len(states), size=(count, *data.shape))]
    return np.where(np.isnan(data), drawn, data).astype(int)


def plain_values(
    problem: Problem, names: Collection[str], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Moderate values that owe nothing to the priors: within 2 of the unconstrained origin, and any state."""
    declarations = problem.bound.program.declarations
    states = {n: _uniform_states(problem, n, count, rng) for n in names if declarations[n].type.discrete}
    layout = Layout(problem, [name for name in names if name not in states], states)
    return layout.values(rng.uniform(-2, 2, (count, layout.size)), states)


def prior_values(
    problem: Problem, names: Collection[str], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Draws that ignore the evidence below them; plain values if vague priors give numbers that cannot be used."""
    loose = [name for name in problem.undirected if problem.bound.program.declarations[name].random]
    try:
        held = {name: _uniform_states(problem, name, count, rng) for name in loose}
        flat = [
            item.name for item in problem.relevant(names) if item.improper and not problem.complete(item.name)
        ]
        held |= plain_values(problem, flat, count, rng) if flat else {}
        drawn = draw_forward(problem, names, held, count, rng).held
    except ModelError:
        return plain_values(problem, names, count, rng)
    return {name: np.broadcast_to(drawn[name], (count, *drawn[name].shape[1:])) for name in names}


def repeatable(problem: Problem, read: Collection[str] = (), batch: int = 1) -> Budget:
    """With no room for a table that would be far too slow to make again at every point, for a `batch` of points."""
    (least, times), budget = _LARGEST_TABLE, Budget.from_limits()
    cells = max(least, times * width(problem, read), _COVARIANCES * covariance_cells(problem, read))
    return budget._replace(memory=budget.modest(batch * cells).memory)


def _on_trial(problem: Problem, read: Collection[str], held: Held) -> Lowering:
    budget = repeatable(problem, read) if held else None
    return Lowering(problem, read, held, strict=False, widest=WIDE, budget=budget)


def _is_dense(lowering: Lowering) -> bool:
    """Whether a density would sum out all that is left by one Cholesky factor. To try elimination takes far longer."""
    prior = dense_prior(lowering) if lowering.environment.held else None
    return bool(prior and factors_under(lowering, prior, lowering.declarations))


def _eliminated(lowering: Lowering) -> None:
    """A long vector's children are tried first, as they may refuse before its covariance is factorised."""
    if _is_dense(lowering):
        return
    long = {name for name, _, _ in covariances(lowering.problem)}
    for item in lowering.declarations if long else ():
        if long.intersection(item.parent_names):
            lowering.factors_of(item)
    Elimination(lowering)


def smallest_holding(
    problem: Problem,
    read: Collection[str] = (),
    attempt: Callable[[Held], object] | None = None,
    least: Collection[str] = (),
    most: float = math.inf,
) -> list[str]:
    """Variables with few free numbers in all, `least` among them, whose holding lets `attempt` succeed.

    By default the attempt is to eliminate all the others. Raises `NoExactRoute` as soon as it is plain that
    they have more than `most` free numbers.
    """
    candidates, declarations = unknowns(problem, [*read, *least]), problem.bound.program.declarations
    work = attempt or (lambda held: _eliminated(_on_trial(problem, read, held)))
    sizes = {name: freedom(problem, name) for name in candidates}
    forced = {
        *least,
        *(n for n in candidates if not (declarations[n].type.discrete or has_closed_form(declarations[n]))),
    }

    def try_holding(names: Collection[str]) -> None:
        if attempt or len(names) < len(candidates):
            work(plain_values(problem, names, 2, np.random.default_rng(0)))

    def require_few(names: Collection[str], allowance: int = 1) -> None:
        if sum(sizes[name] for name in names) > allowance * most:
            raise TooLarge("too many numbers cannot be eliminated", tuple(sorted(names)))

    few = dense.held if not attempt and (dense := dense_sum(problem)) else []
    if few and len(few) + 1 == len(candidates) and forced <= set(few) and sum(sizes[n] for n in few) <= most:
        return list(few)
    require_few(forced)
    held, rounds = set(forced), 0
    while True:
        try:
            try_holding(held)
            break
        except NoExactRoute as error:
            left = [name for name in candidates if name not in held]
            if not left:
                raise
            named = [name for name in left if name in error.variables] or left
        added = [min(named, key=sizes.__getitem__)] if rounds < _CAREFUL_ROUNDS else named
        held.update(added)
        require_few({*forced, *added})
        require_few(held, 2)  # some may yet be let go
        rounds += 1
    if 1 < rounds <= _CAREFUL_ROUNDS:
        for name in sorted(held - forced, key=lambda name: (-sizes[name], name)):
            with suppress(NoExactRoute):
                try_holding(held - {name})
                held.remove(name)
    held = held if attempt else _or_all_continuous(problem, held, candidates)
    require_few(held)
    return [name for name in candidates if name in held]


def _or_all_continuous(problem: Problem, held: set[str], candidates: Collection[str]) -> set[str]:
    """To hold a mixture's means too is far cheaper than to list every assignment of its rows."""
    smooth = {name for name in candidates if not problem.declarations[name].type.discrete}
    if held and held < smooth < set(candidates) and sum(freedom(problem, n) for n in smooth) <= _HANDFUL:
        in_order = (tuple(name for name in candidates if name in own) for own in (held, smooth))
        listed, by_row = (
            summed_cells(problem, own) for own in in_order
        )  # which other callers then find kept
        return smooth if listed > max(_MOST_LISTED, 10 * by_row) else held
    return held


@kept
def summed_cells(problem: Problem, held: tuple[str, ...]) -> float:
    """The numbers in the factors on all that is not held, or in a larger step of their sum; infinite without one."""
    if set(held).issuperset(unknowns(problem)):
        return 0
    try:
        lowering = _on_trial(problem, (), plain_values(problem, held, 1, np.random.default_rng(0)))
        if _is_dense(lowering):
            counted = factorised_cells(problem) or ((dense := dense_sum(problem)) and dense.is_pencil)
            return 0 if counted else _FACTORISING * covariance_cells(problem)
        factors = lowering.factors()
        steps = Elimination(lowering, factors=factors).steps
    except NoExactRoute:
        return math.inf
    linked = (factor for factor in lowering.chained(factors, convolving=True)[0] if factor.refs)
    given = sum(array.size for factor in linked for array in factor.arrays())
    return max(given, *(step.enumerated for step in steps))


def point_cost(problem: Problem, held: tuple[str, ...]) -> int:
    """Of the density at one point, in cells that each take some 12 ns in numpy."""
    summed = summed_cells(problem, held)
    factorising = _FACTORISING * factorised_cells(problem, held)
    return width(problem, held) + factorising + (int(_SUMMING * summed) if summed < math.inf else 0)


def sums_cheaply(problem: Problem, held: tuple[str, ...]) -> bool:
    """Whether the rest can be summed out at every step of a sampler."""
    most = _MOST_STATES * max(width(problem), _MOST_STATES)
    return summed_cells(problem, held) <= max(most, _UNDER_CEILINGS * bool(problem.bound.ceilings))
