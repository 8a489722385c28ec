"""The few numbers that have no closed-form update, such as a noise's scale or a Dirichlet's concentration.

The bound is linear in the summands' arrays, which are recorded as functions of these numbers. So Newton's method
needs no pass over the data. A latent among them gets the Gaussian at the peak, in its free coordinates.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from plates.builtins.numerics import LOG_TWO_PI
from plates.density.density import batched_replay
from plates.density.held import Held, possible
from plates.density.layout import Layout
from plates.evaluation.problem import Problem
from plates.methods.variational.ascent.marginals import Mode
from plates.methods.variational.ascent.summands import Summand
from plates.native.program import NativeRecord
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Operand, plain, variable, varies
from plates.runtime.arrays import Array, Generator

_STEP = 1e-5  # of the differences of gradients
_LONGEST_MOVE = 3.0  # of a logarithm
_NEWTON_STEPS = 40
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
_PROPOSALS = 32


class Leftovers:
    """`held` has their recorded values. The `points` are params, or anything else that stands at its peak."""

    def __init__(self, problem: Problem, names: Sequence[str], points: Collection[str]) -> None:
        self.layout = layout = Layout(problem, names)
        self._input = variable((1, layout.size))
        self.held, logs = layout.constrain(self._input)
        spread = [name for name in layout.names if name not in points]
        self._jacobian = sum(
            (log.sum() for name, log in zip(layout.names, logs, strict=True) if name in spread), 0.0
        )
        self._spread, self._logged = np.zeros((2, layout.size), bool)
        for name, span in layout.slices.items():
            self._spread[span] = name in spread
            self._logged[span] = problem.declarations[name].type.kind != "real"
        self.has_latents = bool(spread)
        self._generic = np.random.default_rng(0).uniform(0.1, 0.5, (1, layout.size))
        self.point, self._root, self.entropy = np.zeros(layout.size), np.zeros((layout.size, 0)), 0.0

    def known(self, array: Operand) -> Array:
        if not varies(array):
            return plain(array)
        return batched_replay([self._input], [array[None]])(self._generic)[0][0]

    def attach(self, summands: Sequence[Summand]) -> None:
        self._slots = [(own, n) for own in summands for n, array in enumerate(own.arrays) if varies(array)]
        arrays = [own.arrays[n][None] for own, n in self._slots]
        slopes = [variable(array.shape) for array in arrays]
        pairs = zip(slopes, arrays, strict=True)
        products = (np.where(slope != 0, slope * array, 0.0).sum() for slope, array in pairs)
        total = (sum(products) + self._jacobian) * np.ones(1)
        self._forward = batched_replay([self._input], [self._jacobian * np.ones(1), *arrays])
        if self.layout.size:
            record = NativeRecord([self._input, *slopes], [total.sum(), gradient(total, [self._input])[0][0]])
            self._objective = partial(record, record.memory())
        for summand in summands:
            summand.numbers = [array if varies(array) else plain(array) for array in summand.arrays]

    def start(self, params: Mapping[str, Array]) -> None:
        """At the params' values, and at the origin for the others."""
        held = self.layout.values(np.zeros((1, self.layout.size))) | {
            n: own[None] for n, own in params.items()
        }
        farthest = np.where(self._logged, 30, np.inf)
        self.stand_at(np.clip(self.layout.free(held)[0], -farthest, farthest))

    def stand_at(self, point: Array, root: Array | None = None) -> None:
        """With a `root`, the numbers are averages over that spread, by quadrature along each of its axes."""
        self.point, self._root = point, self._root[:, :0] if root is None else root
        axes = self._root.shape[1]
        cloud = np.vstack([point, *(point + _NODES[:, None] * axis for axis in self._root.T)])
        weights = np.concatenate([[1 - axes], np.tile(_NODE_WEIGHTS / _NODE_WEIGHTS.sum(), axes)])
        found = self._forward(cloud)
        jacobian, *means = (np.tensordot(weights, own, 1) if len(own) > 1 else own[0] for own in found)
        for (summand, n), mean in zip(self._slots, means, strict=True):
            summand.numbers = [*summand.numbers[:n], mean, *summand.numbers[n + 1 :]]
        lengths = np.linalg.slogdet(self._root[self._spread])[1] if axes else 0.0
        self.entropy = float(jacobian + lengths + axes * (LOG_TWO_PI + 1) / 2)

    def update(self, mode: Mode) -> None:
        if not self.layout.size:
            return
        slopes = [summand.slopes()[n][None] for summand, n in self._slots]
        peak, curvature = self._peak(slopes)
        if mode == "mean" or not self._spread.any():
            self.stand_at(peak)
            return
        root = np.zeros((len(peak), self._spread.sum()))
        root[self._spread] = np.linalg.cholesky(np.linalg.inv(curvature[np.ix_(self._spread, self._spread)]))
        if isinstance(mode, str):
            self.stand_at(peak, root)
        else:
            self.stand_at(self._resampled(peak, root, slopes, mode))

    def _peak(self, slopes: Sequence[Array]) -> tuple[Array, Array]:
        point, size = self.point, len(self.point)
        for _ in range(_NEWTON_STEPS):
            _, gradients = self._objective(np.vstack([point, point + _STEP * np.eye(size)]), *slopes)
            hessian = np.nan_to_num(gradients[0] - gradients[1:]) / _STEP
            heights, axes = np.linalg.eigh(hessian + hessian.T)
            heights = np.maximum(abs(heights) / 2, 1e-12 * abs(heights).max() + 1e-200)
            step = axes @ (gradients[0] @ axes / heights)
            if not step @ gradients[0] > 1e-8:
                break
            step /= max(abs(step[self._logged]).max(initial=0) / _LONGEST_MOVE, 1)
            trials = point + np.array([0, 4, 2, 1, 0.3, 0.1, 0.01, 1e-4])[:, None] * step
            if not (best := possible(self._objective(trials, *slopes)[0]).argmax()):
                break
            point = trials[best]
            if step @ gradients[0] < 1:  # the next step would gain far less
                break
        return point, (axes * heights) @ axes.T

    def _resampled(self, peak: Array, root: Array, slopes: Sequence[Array], rng: Generator) -> Array:
        """One of the current point and some draws from a Student's t about the peak, by their importance weights."""
        degrees, size = 5, root.shape[1]
        white = rng.standard_normal((_PROPOSALS, size))
        white /= np.sqrt(rng.chisquare(degrees, (_PROPOSALS, 1)) / degrees)
        white[0] = np.linalg.solve(root[self._spread], (self.point - peak)[self._spread])
        points = peak + white @ root.T
        logs = possible(self._objective(points, *slopes)[0])
        logs += (degrees + size) / 2 * np.log1p((white**2).sum(axis=1) / degrees)
        return points[(logs + rng.gumbel(size=_PROPOSALS)).argmax()]

    def values(self, count: int = 1, rng: Generator | None = None) -> Held:
        """Draws, or with no `rng` where they stand."""
        axes = self._root.shape[1]
        white = rng.standard_normal((count, axes)) if rng else np.zeros((1, axes))
        found = self.layout.values(self.point + white @ self._root.T)
        return {name: plain(own) for name, own in found.items()}
