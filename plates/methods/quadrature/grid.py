"""Weighted nodes that cover every mode of a density in up to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from plates import limits
from plates.answers.distributions.nodes import Nodes
from plates.density.density import Density
from plates.density.peaks import Peak, survey
from plates.methods.draws.diagnostics import normalised
from plates.methods.quadrature.lattice import Lattice, TooManyNodes
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.progress import progress

DIMENSIONS = 3
DEPTHS = (30.0, 60.0, 120.0)  # nats below the top at which a grid ends; heavy tails call for the later ones
_FIRST_STEPS = (1.0, 1 / 8, 0.45, 0.55)  # in deviations, by the number of continuous dimensions
_VALLEY = 20.0  # nats that part two modes well enough for each to have its own lattice
_NEAR = (0, 200, 20, 0)  # deviations within which modes share one lattice anyway, by dimensions
_MOST_WORK = 2**30  # numbers computed for one grid
_BATCH = 4096


class Grid:
    """`nodes` are those with weight. Each lattice is one patch of them."""

    def __init__(self, density: Density, lattices: Sequence[Lattice], depth: float) -> None:
        self.density, self.lattices, self.depth = density, lattices, depth
        kept = [lattice.heavy(depth) for lattice in lattices]
        pairs = list(zip(lattices, kept, strict=True))
        logs = np.concatenate([lattice.logs[at] for lattice, at in pairs])
        self.log_total = float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))
        self.nodes = Nodes(
            np.concatenate([lattice.coordinates(lattice.keys[at]) for lattice, at in pairs]),
            np.repeat(np.arange(len(kept)), [at.sum() for at in kept]),
            normalised(logs),
            density.layout.counts,
        )
        falls = np.concatenate([lattice.logs.max() - lattice.logs[at] for lattice, at in pairs])
        # 0 is the core, 1 and 2 lie around it.
        self.shells = np.maximum(4 * falls // depth - 1, 0).astype(int)

    def points(self, coordinates: Array, patches: Array) -> Array:
        points = np.empty(coordinates.shape)
        for patch, lattice in enumerate(self.lattices):
            points[patches == patch] = lattice.points(coordinates[patches == patch])
        return points

    @cached_property
    def held(self) -> dict[str, Array]:
        return self.density.layout.values(self.points(self.nodes.coordinates, self.nodes.patches))

    @cached_property
    def lost(self) -> float:
        """About how much of the mass lies where floating point cannot follow it."""
        points = self.points(self.nodes.coordinates, self.nodes.patches)
        return 10 * float(self.nodes.weights[self.density.rounded_off(points)].sum())

    @cached_property
    def error(self) -> float:
        """That of the total, relative to it."""
        return max((abs(coarse.share - 1) for coarse in self.nodes.coarser), default=0.0) + self.lost

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """Independent draws, by rejection under a ceiling that is level in each cell."""
        ceilings = np.concatenate([lattice.ceilings() for lattice in self.lattices])
        cells = np.concatenate([lattice.coordinates(lattice.keys) for lattice in self.lattices]) * 1.0
        patches = np.repeat(np.arange(len(self.lattices)), [len(lattice.keys) for lattice in self.lattices])
        rate = math.exp(self.log_total - ceilings.max()) / np.exp(ceilings - ceilings.max()).sum()
        found = np.zeros((0, self.density.layout.size))
        smooth = np.arange(self.density.layout.size) >= self.density.layout.counts
        while len(found) < count:
            chosen = rng.choice(
                len(cells), int(1.1 * (count - len(found)) / rate) + 16, p=normalised(ceilings)
            )
            places = cells[chosen] + smooth * rng.uniform(-0.5, 0.5, (len(chosen), len(smooth)))
            logs = np.empty(len(chosen))
            for patch, lattice in enumerate(self.lattices):
                logs[patches[chosen] == patch] = lattice.log_weights(places[patches[chosen] == patch])
            kept = ceilings[chosen] - rng.exponential(size=len(chosen)) < logs
            found = np.concatenate([found, self.points(places[kept], patches[chosen[kept]])])
        return self.density.layout.values(found[:count])


def grid(density: Density, level: int = 0, depth: float = DEPTHS[0], turned: bool = False) -> Grid:
    """Each level has half the step of the one before. Grids are kept with the density, and so is a failure."""
    if (found := _grid(density, level, depth, turned)) is None:
        raise TooManyNodes
    return found


@kept
def _grid(density: Density, level: int, depth: float, turned: bool) -> Grid | None:
    most = min(limits.quadrature_nodes, max(_MOST_WORK // density.cost, 1000))
    try:
        if not level:
            return Grid(density, _first_lattices(density, depth, turned, most), depth)
        coarser = grid(density, level - 1, depth, turned).lattices
        return Grid(density, [lattice.halved(depth, most) for lattice in coarser], depth)
    except TooManyNodes:
        return None


def _first_lattices(density: Density, depth: float, turned: bool, most: int) -> list[Lattice]:
    found = survey(density)
    if not found.peaks:
        raise TooManyNodes
    ranges = [found.peaks] if found.crowded else _ranges(density, found.peaks)
    scanned = found.points[found.logs > min(peak.height for peak in found.peaks) - depth]
    lattices = []
    for patch, peaks in enumerate(ranges):
        first_step = _FIRST_STEPS[density.layout.size - density.layout.counts]
        lattice = Lattice(density, peaks[0], first_step, turned, partial(_own_log, density, ranges, patch))
        while max(map(lattice.coarseness, peaks)) > 1 and lattice.step > 1e-6:
            lattice.step /= 2
        lattice.seed(np.concatenate([[peak.centre for peak in peaks], scanned]), most)
        if found.crowded:  # more modes may lie anywhere that the prior allows
            lattice.cover(np.quantile(found.points, [0.01, 0.99], axis=0), most)
        if lattice.logs.max() > -np.inf:
            lattice.spread(depth, most)
            lattices.append(lattice)
    if not lattices:
        raise TooManyNodes
    return lattices


def _ranges(density: Density, peaks: Sequence[Peak]) -> list[list[Peak]]:
    """The modes in groups, with a deep valley between any two groups."""
    ranges = [[peaks[0]]]
    shares = np.linspace(0, 1, 17)[1:-1, None]
    for peak in peaks[1:]:
        others = [min(group, key=lambda other: float(other.distance(peak.centre))) for group in ranges]
        paths = np.concatenate([peak.centre + shares * (other.centre - peak.centre) for other in others])
        floors = density.log(paths).reshape(len(others), -1).min(axis=1)
        floors[[other.distance(peak.centre) < _NEAR[density.layout.size] for other in others]] = np.inf
        if floors.max() > peaks[0].height - _VALLEY:
            ranges[int(floors.argmax())].append(peak)
        else:
            ranges.append([peak])
    return ranges


def _own_log(density: Density, ranges: Sequence[Sequence[Peak]], patch: int, points: Array) -> Array:
    """Each point belongs to the group of the mode whose shape puts it highest."""
    own = np.ones(len(points), bool)
    if len(ranges) > 1:
        with np.errstate(all="ignore"):
            heights = [
                np.max([p.height - p.distance(points) ** 2 / 2 for p in peaks], axis=0) for peaks in ranges
            ]
        own = np.argmax(heights, axis=0) == patch
    logs, members = np.full(len(points), -np.inf), np.flatnonzero(own)
    with progress("integrating", len(members)) as bar:
        for at in np.split(members, range(_BATCH, len(members), _BATCH)):
            logs[at] = density.log(points[at])
            bar.advance(len(at))
    return logs
