"""Where chains start. Points are (count, size), and a chain takes the best of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.density.held import Held, State, some
from plates.density.holding import prior_values
from plates.density.joint import Joint
from plates.density.layout import Layout
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.nuts.chain import CompiledDensity, NutsChain
from plates.runtime.arrays import Array

_SPLITS = 16
_APART = 2.0  # posterior deviations by which the halves of a split component move off


def discrete(joint: Joint, chains: int, rng: np.random.Generator) -> tuple[State, list[Move]]:
    """A possible state for each chain, and the moves of the discrete unknowns that are not summed out."""
    from plates.methods.mcmc.gibbs import GibbsChains
    from plates.methods.mcmc.moves.partition import Partition

    gibbs = GibbsChains(joint, rng)
    gibbs.start(np.ones(gibbs.chains, bool))
    state = some(gibbs.state, np.arange(chains) % gibbs.chains)
    moves = Partition(joint, state).discrete(joint.discrete)
    for move in moves:
        move.begin(state, np.ones(chains, bool), rng)
    return state, moves


@np.errstate(all="ignore")
def dispersed(
    target: CompiledDensity, given: Held, count: int, from_prior: bool, rng: np.random.Generator
) -> Array:
    """Around the origin; or with the numbers that are measured from no centre drawn from the prior."""
    layout, applies = target.density.layout, target.centring.applies
    points = rng.uniform(-2, 2, (count, layout.size)) * 0.5 ** (np.arange(count) % 4 * from_prior)[:, None]
    if from_prior:
        names = [name for name, own in layout.slices.items() if not applies[own].any()]
        drawn = layout.free(layout.values(points, given) | prior_values(layout.problem, names, count, rng))
        points[1:] = np.where(applies, points, drawn)[1:]
    for own in layout.slices.values():  # a vector may be constrained to rise
        points[1::3, own] = np.sort(points[1::3, own])
    return points


def split(layout: Layout, chain: NutsChain, counts: Sequence[int], rng: np.random.Generator) -> Array:
    """A chain's point with one component in place of another, as in split-and-merge EM (Ueda and others, 2000).

    It frees a chain that has left a component unused. A variable has components if its first axis has one of
    the `counts` of states. Weights among them start level. There are no points if no variable has any.
    """
    points = []
    for count in (count for count in counts for _ in range(_SPLITS) if count > 1):
        point, pair, changed = chain.position.copy(), rng.choice(count, 2, replace=False), False
        for name, piece in layout.pieces.items():
            own, scales = point[layout.slices[name]], chain.metric.scales[layout.slices[name]]
            if piece.support.kind == "simplex" and piece.side == count:
                own[:] = 0
            elif not piece.partial and next((n for n in piece.data.shape if n > 1), 0) == count:
                rows, scales = own.reshape(count, -1), scales.reshape(count, -1)
                shift = _APART * scales[pair[0]] * rng.standard_normal(rows.shape[1])
                rows[pair], changed = rows[pair[0]] + [shift, -shift], True
        points += [point] * changed
    return np.array(points)
