"""What plain draws cannot show: states too rare to be drawn, and digits lost at the edge of a support.

Rare states are sought out by defensive importance sampling (Hesterberg, 1995). Where that cannot be done, the
draws are changed in ways that they could easily have been, and what that does to the answer joins its error.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import numpy as np

from plates.builtins.supports import SUPPORTS
from plates.density.held import Held, data_with_gaps, some, state_values, unknowns
from plates.errors import NotConverged, PlatesError
from plates.evaluation.branches import branches, draw, log_density
from plates.evaluation.elements import picks
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value
from plates.exact.ancestral import LONG_CHAIN, draw_forward
from plates.language.program import Declaration
from plates.record.bounds import BELOW_ONE, TINY
from plates.record.node import plain
from plates.runtime.arrays import Array, Generator

MOST_STATES = 64  # of a variable whose rare states are sought out
_DETOURS = 0.3  # values in each draw that are picked evenly among the rare states
_SELDOM = 30  # sightings of a state, below which its share is not known
_FEW_CELLS, _UNCOMMON = 10, 0.05  # among so few, states this uncommon may be rare together
_MOST_APART = 1000  # elements whose sightings are counted one by one
_PROBES = 256
_STRETCH = 5.0  # of continuous draws about their middle, to reach where they seldom go

Evaluate = Callable[[Held, int], Array]  # a target at so many draws, as (draws, elements, *shape)


def state_chances(evaluator: Evaluator, declaration: Declaration, states: Array) -> Array:
    """A discrete scalar's probabilities given its parents' held values, as (states, batch, instances)."""
    each = Value(states[:, None, None])
    return np.asarray(
        np.exp(sum(log_density(evaluator, branch, each) for branch in branches(evaluator, declaration)))
    )


class Detours:
    """Draws as the model does, but now and then takes one of the `states` whose chance is below `rare`.

    `logs` are the weights that make up for it.
    """

    def __init__(self, problem: Problem, states: Mapping[str, Array], count: int, rare: float) -> None:
        self._states, self._rare, self.logs = states, rare, np.zeros(count)
        self._gaps = {name: np.isnan(data_with_gaps(problem, name)) for name in states}
        self._share = _DETOURS / max(sum(int(gaps.sum()) for gaps in self._gaps.values()), 1)

    def __call__(self, evaluator: Evaluator, declaration: Declaration, rng: Generator, count: int) -> Value:
        usual = draw(evaluator, declaration, rng, count)
        if declaration.name not in self._states:
            return usual
        states, shape = self._states[declaration.name], (count, evaluator.frame.count)
        chances = state_chances(evaluator, declaration, states)
        gaps = self._gaps[declaration.name][picks.as_index(evaluator.frame.at)]
        sought = (chances > TINY) & (chances < self._rare) & gaps
        choices = sought.sum(axis=0)
        share = np.where(choices > 0, self._share, 0.0)
        codes = (np.cumsum(sought, axis=0) < rng.random(shape) * choices).sum(axis=0)
        values = np.where(rng.random(shape) < share, states[codes], usual.array)
        rarity = ((values == states[:, None, None]) * sought / np.where(sought, chances, 1.0)).sum(axis=0)
        self.logs -= np.log(1 - share + share * rarity / np.maximum(choices, 1)).sum(axis=1)
        return Value(values)


def with_rare_states(
    problem: Problem, environment: Environment, read: Collection[str], count: int, rng: Generator
) -> tuple[Environment, Array] | None:
    """If some state on which no evidence bears was seldom drawn: new draws that visit it, and their log weights."""
    # A problem that is cut to a few rows no longer shows what the others inform.
    declarations, informed = environment.declarations, environment.given.union(unknowns(problem))
    behind = [item for item in problem.relevant(read) if item.name in environment.held and item.random]
    free = [item for item in behind if item.name not in informed]
    if any(p.lags and environment.shape_of(item.name)[0] > LONG_CHAIN for item in free for p in item.parents):
        return None
    discrete = [item for item in free if item.type.discrete and not item.type.shape]
    few = sum(environment.shape_of(item.name)[0] for item in discrete) <= _FEW_CELLS
    least = max(_SELDOM, _UNCOMMON * count * few)
    states = {
        item.name: found
        for item in discrete
        if 0 < len(found := _seldom(problem, item, environment.held[item.name], least)) <= MOST_STATES
    }
    if not states:
        return None
    detours = Detours(problem, states, count, least / count)
    held = {n: array for n, array in environment.held.items() if n in informed and declarations[n].random}
    redrawn = draw_forward(problem, read, held, count, rng, detours)
    return (redrawn, detours.logs) if detours.logs.any() else None


def _seldom(problem: Problem, declaration: Declaration, draws: Array, least: float) -> Array:
    """The states that some element took less often. For a count, those next to a value that it nearly always had."""
    draws = draws[:, np.isnan(data_with_gaps(problem, declaration.name))]
    if declaration.type.kind == "int":
        usual = np.median(draws[:9], axis=0).astype(int)
        return np.unique(usual[(draws != usual).sum(axis=0) < least, None] + np.arange(-4, 5))
    states, axis = state_values(problem, declaration.name), 0 if draws.shape[1] <= _MOST_APART else None
    if len(states) > MOST_STATES:
        return states
    return states[[bool(np.any((draws == state).sum(axis=axis) < least)) for state in states]]


@np.errstate(all="ignore")
def unseen_change(
    problem: Problem, held: Held, evaluate: Evaluate, values: Array, has_edge: bool, rng: Generator
) -> Array:
    """For each cell of the `values`, how far one draw unlike all the others might take it.

    Such a draw has another state in a discrete cell that never changed. Where the values all agree, or there is
    an edge that no draw has crossed, it may also be unusual in every variable at once.
    """
    declarations, count = problem.declarations, min(len(values), _PROBES)
    first, change = some(held, slice(count)), np.zeros(values.shape[1:])

    def change_by(altered: Held) -> Array:
        with suppress(PlatesError):  # the model may rule such a draw out
            if altered:
                gaps = np.abs(evaluate({**first, **altered}, count) * 1.0 - values[:count])
                return np.asarray(np.where(np.isfinite(gaps), gaps, 0.0).max(axis=0))
        return np.zeros(())

    discrete = [name for name in held if declarations[name].type.discrete]
    for name in discrete:
        change = np.maximum(change, change_by(_unstuck(problem, name, held[name], count, rng)))
    if (agree := (values == values[0]).all(axis=0) | has_edge).any():
        far = {name: _unusual(problem, name, first[name], rng) for name in held}
        change = np.maximum(change, agree * change_by(far))
    return change


def _unstuck(problem: Problem, name: str, draws: Array, count: int, rng: Generator) -> Held:
    """The first draws, each with another state in one of the cells that never changed; nothing if all did."""
    stuck = np.flatnonzero((draws == draws[0]).all(axis=0) & np.isnan(data_with_gaps(problem, name)))
    if not len(stuck):
        return {}
    changed = np.array(np.broadcast_to(draws[:count], (count, *draws.shape[1:])), order="C")
    cells, at = changed.reshape(count, -1), (np.arange(count), np.resize(rng.permutation(stuck), count))
    is_count = problem.declarations[name].type.kind == "int"
    cells[at] = cells[at] + 1 if is_count else rng.choice(state_values(problem, name), count)
    return {name: changed}


def _unusual(problem: Problem, name: str, draws: Array, rng: Generator) -> Array:
    """Any state, a count that is somewhat larger, or a continuous value far out."""
    type_, draws = problem.declarations[name].type, plain(draws)
    if type_.kind == "int":
        far = draws + rng.integers(2 * draws.max(axis=0).clip(2), size=draws.shape)
    elif type_.discrete:
        far = rng.choice(state_values(problem, name), draws.shape)
    else:
        logs = SUPPORTS[type_.kind].unconstrain(draws)
        middle = np.median(logs, axis=0)
        far = SUPPORTS[type_.kind].constrain(middle + _STRETCH * (logs - middle))[0]
    return np.where(np.isnan(data_with_gaps(problem, name)), far, draws)


@np.errstate(all="ignore")
def require_digits(problem: Problem, held: Held, evaluate: Evaluate, values: Array, rng: Generator) -> None:
    """Refuse values that depend on how draws were rounded to 0 or 1, as a comparison of two such draws does."""
    nudged = {}
    for name, draws in held.items():
        kind = problem.declarations[name].type.kind
        if (
            kind in ("unit", "simplex", "positive") and type(draws) is np.ndarray
        ):  # a formula keeps its digits
            gaps = np.isnan(data_with_gaps(problem, name))
            low, high = (draws <= TINY) & gaps, (draws >= BELOW_ONE) & gaps & (kind != "positive")
            if low.any() or high.any():
                nudge = rng.uniform(1, 64, draws.shape)
                nudged[name] = np.where(low, TINY * 2**nudge, np.where(high, 1 - nudge * 2.0**-53, draws))
    if nudged:
        shift = np.abs(evaluate({**held, **nudged}, len(values)) * 1.0 - values).mean(axis=0)
        if (
            shift > values.std(axis=0) / np.sqrt(len(values)) + 1e-9 * np.abs(values).max(axis=0) + 1e-12
        ).any():
            raise NotConverged(
                f"the answer depends on digits that the draws of {', '.join(nudged)} have lost to rounding"
            )
