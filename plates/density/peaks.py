"""The modes of a density and its spread around each, by Newton's method on differences from many starts."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plates.density.density import Density
from plates.density.holding import prior_values
from plates.density.symmetry.labellings import labellings, relabelled
from plates.errors import NotConverged
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen

_STEP = 0.5  # of the differences, in deviations: wide enough to see past kinks and rounding
_STRIDES = 2.0 ** np.array([-9, -6, -4, -2, -1, 0, 1, 2, 4, 6])  # tried along each Newton direction
_WAY = np.linspace(0, 1, 9)[1:-1]  # where a valley is sought between two points
_ROUNDS = 80
_FEW = 4  # dimensions
_NEGLIGIBLE = 28.0  # nats below the heaviest mode
_RIVAL = 8.0
_MOST_LABELLINGS = 24
_SCAN_WORK = 2**19  # numbers computed in looking for starts
_SCANS = ((_SCAN_WORK // 4, 768), (64 * _SCAN_WORK, 2**20))  # work and points of the first scan, and of all
_HITS = (10, 200)  # scanned points in the support: the fewest that may do, and enough to find its parts


@frozen(eq=False)
class Peak:
    centre: Array
    root: Array  # lower triangular, of the covariance
    height: float

    @property
    def log_mass(self) -> float:
        return self.height + float(np.log(np.diag(self.root)).sum())

    def standardised(self, points: Array) -> Array:
        return np.asarray((points - self.centre) @ np.linalg.inv(self.root).T)

    def distance(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.linalg.norm(self.standardised(points), axis=-1))


@frozen(eq=False)
class Survey:
    """`peaks` come heaviest first; `points` are those scanned, with their log densities."""

    peaks: list[Peak]
    points: Array
    logs: Array
    crowded: bool  # so many starts found a mode of their own that there are probably more
    agreed: bool  # every start reached the same one


def survey(density: Density, patience: float = np.inf) -> Survey:
    """The same every time, and made once. It gives up after `patience` evaluations of the density."""
    if not (found := _surveys(density)):
        with np.errstate(all="ignore"):
            found.append(_survey(density, _Climb(density, patience)))
    return found[0]


@kept
def _surveys(density: Density) -> list[Survey]:
    return []


def _scattered(density: Density, count: int, rng: np.random.Generator) -> Array:
    """Points from the prior, from a wider version of it, and of moderate size."""
    problem, layout = density.problem, density.layout
    drawn = layout.free(prior_values(problem, layout.names, count - count // 4, rng))
    drawn = drawn[np.isfinite(drawn).all(axis=1)]
    if len(drawn):
        middle = np.median(drawn, axis=0)
        drawn[::3] = middle + 4 * (drawn[::3] - middle)
    plain = rng.uniform(-2, 2, (count // 4, layout.size))
    plain[:, : layout.counts] = plain[:, : layout.counts] > 0
    points = np.concatenate([drawn, plain])
    points[:, : layout.counts] = np.rint(points[:, : layout.counts])
    return np.asarray(points)


def _scan(density: Density, rng: np.random.Generator) -> tuple[Array, Array]:
    """Scattered points in the support, highest first. The smaller it is, the more are tried."""
    count, most = (int(np.clip(work // density.cost, 32, top)) for work, top in _SCANS)
    points, logs, tried = np.zeros((0, density.layout.size)), np.zeros(0), 0
    while not tried or (len(logs) < min(tried / 2, _HITS[1]) and tried < most):
        more = _scattered(density, count, rng)
        heights = density.log(more)
        points = np.concatenate([points, more[heights > -np.inf]])
        logs = np.append(logs, heights[heights > -np.inf])
        tried, count = tried + count, min(8 * count, most, 2**17)
    if not len(logs):
        raise density.fault or NotConverged(
            f"none of {tried:,} trial values fits the evidence, which is very unlikely or impossible"
        )
    if len(logs) < _HITS[0]:
        raise NotConverged(
            f"only {len(logs)} of {tried:,} trial values fit the evidence, so others may lie elsewhere"
        )
    order = np.argsort(-logs, kind="stable")[:1024]
    return points[order], logs[order]


def _survey(density: Density, climb: _Climb) -> Survey:
    rng = np.random.default_rng(0)
    points, scanned = _scan(density, rng)
    logs = scanned
    spread = np.maximum(np.median(np.abs(points - np.median(points, axis=0)), axis=0), 1e-6)
    most = int(np.clip(_SCAN_WORK // (density.cost * density.layout.size**2), 3, 32))
    starts = _hilltops(points)[: most + 1]
    climb.explore([Peak(points[0], np.diag(np.minimum(spread, 1.0)), logs[0])])
    first = climb.peaks[0]
    # A model that sees only a square or a product has a mode with the opposite signs.
    mirrored = first.centre * np.concatenate(
        [-np.ones((1, density.layout.size)), 1 - 2 * np.eye(density.layout.size)]
    )
    mirrored = mirrored[density.log(mirrored) > first.height - _NEGLIGIBLE]
    others = np.concatenate([points[starts[1:]], mirrored[first.distance(mirrored) > 4]])
    heights = density.log(others)
    climbers = [Peak(at, first.root, log) for at, log in zip(others, heights, strict=True) if log > -np.inf]
    climb.explore(climbers)
    for _ in range(most):
        if (stray := _beyond_valleys(density, climb.peaks, points, logs)) is None:
            break
        climb.explore([stray])
        logs = np.where((points == stray.centre).all(axis=1), -np.inf, logs)  # it has had its turn
    copies, heaviest = labellings(density.problem), max(peak.log_mass for peak in climb.peaks)
    if 1 < copies <= _MOST_LABELLINGS:
        for peak in [peak for peak in climb.peaks if peak.log_mass > heaviest - _RIVAL]:
            images = density.layout.free(
                relabelled(density.problem, density.layout.values(peak.centre[None]))
            )
            climb.explore([Peak(image, peak.root, peak.height) for image in images])
    peaks = sorted(climb.peaks, key=lambda peak: -peak.log_mass)
    peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE]
    rivals = sum(peak.log_mass > peaks[0].log_mass - _RIVAL for peak in peaks)
    crowded = copies > _MOST_LABELLINGS or rivals > copies * (2 if len(starts) > most else 4)
    return Survey(peaks, points, scanned, crowded, len(climb.peaks) == 1 and not climb.lost)


def _beyond_valleys(density: Density, peaks: list[Peak], points: Array, logs: Array) -> Peak | None:
    """The highest point that a valley parts from every peak: the hill-valley test (Ursem, 1999)."""
    near = np.min([peak.distance(points) for peak in peaks], axis=0) < 1
    high = np.flatnonzero(~near & (logs > max(peak.height for peak in peaks) - _NEGLIGIBLE))
    high = high[:: len(high) * len(_WAY) * len(peaks) * density.cost // _SCAN_WORK + 1]
    for peak in peaks:
        ways = points[high] + _WAY[:, None, None] * (peak.centre - points[high])
        floors = density.log(ways.reshape(-1, points.shape[1])).reshape(ways.shape[:2]).min(axis=0)
        high = high[floors < np.minimum(logs[high], peak.height) - 2]
    return Peak(points[high[0]], peaks[0].root, logs[high[0]]) if len(high) else None


def _hilltops(points: Array) -> Array:
    """Of points in falling order of density, those that stand above all their near neighbours."""
    ranks = np.argsort(np.argsort(points, axis=0), axis=0) * 1.0
    squares = (ranks**2).sum(axis=1)
    distances = squares[:, None] + squares - 2 * ranks @ ranks.T
    places = np.arange(len(points))
    to_higher = np.where(places[:, None] > places, distances, np.inf).min(axis=1)
    return np.flatnonzero((distances < to_higher[:, None]).sum(axis=1) >= min(5, len(points)))


class _Climb:
    """Climbers go together, and each stops at its top or on reaching one of the `peaks` already found."""

    def __init__(self, density: Density, patience: float) -> None:
        self._density, self._patience = density, patience
        self.peaks: list[Peak] = []
        self.lost = False  # whether a climber was given up

    def _logs(self, points: Array) -> Array:
        """For (climbers, points, size)."""
        self._patience -= points.shape[0] * points.shape[1]
        if self._patience < 0:
            raise NotConverged("its search for the posterior's modes did not settle")
        return self._density.log(points.reshape(-1, points.shape[-1])).reshape(points.shape[:2])

    def explore(self, climbers: list[Peak]) -> None:
        for turn in range(_ROUNDS):
            if not climbers:
                break
            # In many dimensions, most steps go without the costly mixed differences.
            mixed = self._density.layout.size <= _FEW or turn > 3 * _FEW or turn % _FEW == _FEW - 1
            steps, climbers = list(self._steps(climbers, mixed)), []
            for moved, gain, steady in steps:
                if any(moved.height < peak.height + 1 and _within(peak, moved) for peak in self.peaks):
                    continue
                outclassed = self.peaks and moved.height + 200 * gain < self.peaks[0].height - 4 * _NEGLIGIBLE
                if turn == _ROUNDS - 1 or (mixed and gain < 0.02 and steady):
                    self.peaks.append(moved)
                elif outclassed and turn > 12:
                    self.lost = True
                else:
                    climbers.append(moved)

    def _steps(self, climbers: list[Peak], mixed: bool) -> Iterator[tuple[Peak, float, bool]]:
        """Each climber after one step, what it gained, and whether its scales stayed about the same."""
        size, counts = self._density.layout.size, self._density.layout.counts
        rows, columns = np.tril_indices(size if mixed else 0, -1)
        ahead = _STEP * np.concatenate([np.eye(size), np.eye(size)[rows] + np.eye(size)[columns]])
        climbers = [_on_whole_steps(climber, counts) for climber in climbers]
        around = np.stack([own.centre + np.concatenate([ahead, -ahead]) @ own.root.T for own in climbers])
        near = self._logs(around)
        models = [_quadratic(logs - own.height, size) for own, logs in zip(climbers, near, strict=True)]
        along = np.stack(
            [
                c.centre + _STRIDES[:, None] * (c.root @ step)
                for c, (step, _) in zip(climbers, models, strict=True)
            ]
        )
        along[..., :counts] = np.rint(along[..., :counts])
        tried = np.concatenate([around, along], 1)
        heights = np.concatenate([near, self._logs(along)], 1)
        for own, (_, rescale), points, logs in zip(climbers, models, tried, heights, strict=True):
            gain, root = logs.max() - own.height, _triangular(own.root @ rescale)
            if not (np.isfinite(root).all() and np.diag(root).min() > 0):
                root = own.root
            centre, height = (points[logs.argmax()], logs.max()) if gain > 0 else (own.centre, own.height)
            change = np.log(np.diag(root) / np.diag(own.root))[counts:]
            yield Peak(centre, root, height), gain, bool((np.abs(change) < 0.35).all())


def _within(peak: Peak, climber: Peak) -> bool:
    """Whether a climber is near a peak, at about the height that the peak's own shape gives there."""
    distance = float(peak.distance(climber.centre))
    return distance < 1 or (distance < 4 and abs(peak.height - distance**2 / 2 - climber.height) < 0.25)


def _triangular(root: Array) -> Array:
    upper = np.asarray(np.linalg.qr(np.nan_to_num(root.T), mode="r"))
    return np.asarray(upper.T * np.sign(np.diag(upper)))


def _on_whole_steps(peak: Peak, counts: int) -> Peak:
    """With a root whose differences land on whole numbers of each count."""
    if not counts:
        return peak
    root, old = peak.root.copy(), peak.root[:counts, :counts]
    new = np.rint(old * _STEP) / _STEP
    np.fill_diagonal(new, np.maximum(np.diag(new), 1 / _STEP))
    root[:, :counts] = root[:, :counts] @ np.linalg.solve(old, new)
    return Peak(peak.centre, root, peak.height)


def _quadratic(rises: Array, size: int) -> tuple[Array, Array]:
    """From the rise at each point of the stencil: Newton's step, and the root of the new covariance."""
    sides = rises.reshape(2, -1)
    # A sudden drop is treated as the edge of the support.
    ahead, behind = sides = np.where(sides < -4 - 20 * np.abs(sides[::-1]), -np.inf, sides)

    def mended(own: Array, opposite: Array) -> Array:
        """Where the support ends, something that falls away."""
        guess = np.where(opposite > -np.inf, np.minimum(opposite, -opposite - _STEP**2), -8.0)
        return np.maximum(np.where(own > -np.inf, own, guess), -1e100)

    walled = np.isinf(sides).any()
    ahead, behind = mended(ahead, behind), mended(behind, ahead)
    slope, bends = (ahead - behind)[:size] / (2 * _STEP), -(ahead + behind) / _STEP**2
    curvature, (rows, columns) = np.diag(bends[:size]), np.tril_indices(size, -1)
    if len(bends) > size and not walled:
        curvature[rows, columns] = (bends[size:] - bends[rows] - bends[columns]) / 2
    values, vectors = np.linalg.eigh(curvature)
    values = np.maximum(np.abs(values), 1e-12 * np.abs(values).max() + 1e-4)
    return vectors @ (slope @ vectors / values), vectors / np.sqrt(np.clip(values, 1 / 64, 1e4))
