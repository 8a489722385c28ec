"""Fitting a model's params: choosing the method, trying starts, and polishing the best."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from plates.data.bound import Bound
from plates.data.streaming.independence import row_plate
from plates.density.climb import climb
from plates.evaluation.elements.slicing import take_rows
from plates.evaluation.problem import Problem
from plates.exact.factors.factor import Variable
from plates.fitting.chunk import QUADRATURE_REACH, Chunk, Reading
from plates.fitting.climbs.climbing import UNFINISHED, Ascent, accelerated_em, plain_em, with_hard_assignments
from plates.fitting.climbs.newton import by_sample, newton
from plates.fitting.climbs.objective import MATRIX_DEPTH, MOST_MEASURED, Objective, Point
from plates.fitting.components import find_components, has_twins, in_order, on_principal_axes
from plates.fitting.corners import cornered
from plates.fitting.requirements import require_fittable
from plates.fitting.settings import Settings
from plates.fitting.source import Likelihood, widest
from plates.fitting.space import Space
from plates.fitting.starts.impossible import require_possible
from plates.fitting.starts.plateaus import off_plateau
from plates.fitting.starts.starts import Starts
from plates.graph.compile import shared_graph
from plates.methods.targets.evidence import without_data
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar, progress

Source: TypeAlias = Callable[[Space, Reading], Likelihood]  # makes the likelihood of all the data

_SAMPLE_ROWS = 10_000  # that starts are tried on
_NEWTON_ROWS = 2_000
_MOST_STARTS = 20  # miss an optimum that one start in four reaches once in 300 fits
_FEWEST_STARTS = 3
_CURVE_STARTS = 6
_START_CELLS = 600_000  # shared among the starts, each of which costs the size of its widest array
_READER_CELLS = 3_000  # the fixed cost of each declaration that reads a param
_ROUGH_TOLERANCE = 1e-6  # to which each of several starts is climbed
_ROUGH_GAIN = 1e-3  # that is too small to choose between starts, however few the observations
_ROUGH_UPDATES = 150
_STALLED = 0.3  # share of the last change, above which doubling the nodes has not helped
_NODE_UPDATES = 10  # between checks of a quadrature
_QUADRATURE_ERROR = 2e-3  # in a log likelihood, below which no nodes are added


def _written_unknowns(source: Likelihood) -> list[Variable]:
    """Without the bins of compared latents, which make no further maxima."""
    lowering = source.chunks[0].chunk.lowering
    return [
        own for name, own in lowering.variables.items() if not lowering.problem.declarations[name].implicit
    ]


class Search:
    """One fit. `bound` has the data, or a sample of it if `source_for` gives the whole."""

    def __init__(
        self, bound: Bound, settings: Settings, source_for: Source | None = None, reading: Reading = "closed"
    ) -> None:
        self.bound, self.settings, self.reading = bound, settings, reading
        self.problem = Problem(bound, shared_graph(bound.program))
        require_fittable(self.problem)
        self.space = Space(bound)
        self._source_for = source_for
        self.in_memory = Likelihood.in_memory(self.problem, self.space, reading)
        self.variables = _written_unknowns(self.in_memory)
        source = source_for(self.space, reading) if source_for else self.in_memory
        self.objective = Objective(self.space, source, self._priors(), bound)
        self.components = find_components(bound, self.space)
        self.runs: list[Ascent] = []
        self.best: Ascent | None = None  # on all the data
        self.method, self.interrupted = "laplace" if reading in QUADRATURE_REACH else settings.method, False
        self.quadrature_error = 0.0
        self.hessian_spared = False  # whether Newton's method ended on a sample's

    def _priors(self) -> Chunk | None:
        if all(self.bound.program.declarations[name].distribution is None for name in self.space.blocks):
            return None
        # Closed forms cost more, and are of no use where the data leaves none and no Hessian is measured.
        plain = self.space.size > MOST_MEASURED and self.in_memory.chunks[0].chunk.recorded_cells.all()
        problem = Problem(without_data(self.bound), self.problem.graph)
        return Chunk(problem, self.space, "recorded" if plain else "closed", priors=True)

    # Where starts are tried.

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed or 0)

    @cached_property
    def _hidden(self) -> bool:
        """Whether some finite variable has no data at all."""
        return any(v.finite and v.size > 1 and v.name not in self.bound.values for v in self.variables)

    @cached_property
    def _smooth(self) -> bool:
        """Whether there are unknowns, and all are Gaussian."""
        return bool(self.variables) and all(variable.gaussian for variable in self.variables)

    @cached_property
    def _trial(self) -> Objective:
        """On one chunk: all the data if that is small or cannot be divided, and otherwise a sample."""
        chunks, index = self.in_memory.chunks, row_plate(self.bound.program)
        rows = self.in_memory.observations
        long = self._by_newton and index and rows > 3 * _SAMPLE_ROWS and chunks[0].times == 1
        if len(chunks) == 1 and not (long or (self._hidden and chunks[0].times != 1)):
            return replace(self.objective, source=self.in_memory) if self._source_for else self.objective
        assert index is not None
        count = self.bound.domain((index,)).count
        chosen = self._rng.choice(count, min(count, max(_SAMPLE_ROWS, 5 * self.space.size)), replace=False)
        sample = take_rows(self.bound, index, np.sort(chosen))
        reading = "recorded" if self._by_newton and not chunks[0].chunk.readers else self.reading
        source = Likelihood.in_memory(Problem(sample, self.problem.graph), self.space, reading, whole=True)
        return replace(self.objective, source=source, bound=sample)

    @cached_property
    def _heavy_tailed(self) -> bool:
        program = self.bound.program  # a Laplace prior is concave, and makes no further maxima
        items = (item for name, item in program.declarations.items() if name not in cornered(program))
        nodes = (node for item in items for node in item.distributions)
        return any(node.family.heavy_tailed for node in nodes)

    @cached_property
    def _starts(self) -> Starts:
        trial = replace(self._trial, curved=self._by_newton and not self._heavy_tailed)
        variables = _written_unknowns(trial.source)
        if self._heavy_tailed and self.reading not in QUADRATURE_REACH:
            rough = Likelihood.in_memory(
                Problem(trial.bound, self.problem.graph), self.space, "rough", whole=True
            )
            trial = replace(trial, source=rough)
        return Starts(trial, variables)

    @cached_property
    def _start_count(self) -> int:
        if self.settings.restarts is not None:
            return self.settings.restarts
        chunk = self.in_memory.chunks[0][0]
        cells = widest(self._trial.bound if self._hidden else self.bound) + chunk.dense_cells
        if self._hidden:  # only the lowering knows the states of a count
            cells = max(cells, *(own.count * own.size for own in _written_unknowns(self._trial.source)))
        affordable = int(_START_CELLS // (cells + _READER_CELLS * len(chunk.changing)))
        if self._hidden:
            return min(max(affordable, _FEWEST_STARTS), _MOST_STARTS)
        if self._smooth and self.space.given.any():  # from a mean that is far off, EM can stall for good
            affordable = max(affordable, 6)
        if chunk.recorded_cells.any() and affordable >= 6 and self._starts.curved:
            return min(affordable // 6 + 1, _CURVE_STARTS)
        return min(affordable // 6 + 1, _FEWEST_STARTS + 1) if self.variables or self._heavy_tailed else 1

    # Climbing.

    @cached_property
    def _by_newton(self) -> bool:
        """Whether the rows are enough to repay the recording of a Hessian."""
        chunk, rows = self.in_memory.chunks[0].chunk, self.objective.observations
        plain = chunk.recorded_cells.any() and not (chunk.lowering.variables or chunk.approximation)
        wanted = (
            self.settings.method in ("auto", "gradient") and self.space.size <= self.objective.most_measured
        )
        return bool(plain and wanted and rows >= _NEWTON_ROWS and not cornered(self.bound.program))

    def _climb(
        self, objective: Objective, run: Ascent, tol: float, most: int, bar: Bar, last: bool = False
    ) -> None:
        """The `last` climb is checked to end at a maximum, unless closed forms alone make it."""

        def report(point: Point) -> None:
            bar.advance(0, f"log likelihood {point.log_likelihood:,.3f}")

        # Smaller gains would only follow a quadrature's error along a ridge.
        tolerance = tol and max(tol * objective.observations, min(self.quadrature_error, 0.01) / 30)
        if self.method == "auto":
            self.method = "gradient" if objective.numerical.any() else "em"
        if self.method in ("em", "alt-opt"):
            em = plain_em if objective.hard or not tol else partial(accelerated_em, smooth=self._smooth)
            run.follow(em(objective, run.point, tolerance), most, report)
            if objective.hard or not (last and run.ending.converged and objective.numerical.any()):
                return
        elif tol and self._by_newton:
            enough = self.space.size / 10 * (self._sampled and not last and self._start_count == 1)
            run.follow(newton(replace(objective, curved=True), run.point, tolerance, enough), most, report)
            run.point = replace(run.point, objective=objective)
            if run.ending.converged:
                return
        run.follow(climb(objective, run.point, tolerance, checked=last), most, report)

    def run(self) -> None:
        """Leaves `best`, also when interrupted."""
        count = self._start_count
        with progress("fitting", count + 1 if count > 1 else None) as bar:
            try:
                self._search(count, bar)
            except KeyboardInterrupt:
                if not self.runs:
                    raise
                self.interrupted = True
                if self.best is None:
                    self.best = self._on_all_data(self._winner())
                self.best.ending = UNFINISHED

    def _search(self, count: int, bar: Bar) -> None:
        settings, space = self.settings, self.space
        if count == 1 and space.given.all():
            self.runs.append(Ascent(self._require_possible(self.objective.at(space.initial))))
            self.best = self.runs[0]
        else:
            for number in range(count):
                self._try_start(number, count > 1, bar)
                bar.advance()
                if self._exhausted(number):
                    break
            self.best = self._on_all_data(self._winner())
        if self.method == "alt-opt":
            self.objective = with_hard_assignments(self.objective, self.best.point)
            self.best = Ascent(self._require_possible(self.objective.at(self.best.point.theta)))
        if self._most_nodes:
            self._choose_nodes(self.best, bar)
        if not self.hessian_spared:
            self._climb(self.objective, self.best, settings.tol, settings.max_iter, bar, last=True)
        if settings.tol and self.best.ending.converged and not self.objective.hard:
            if space.given.any() and not self._hidden:
                self._try_again(self._starts.untied(self.best.point, self._rng), bar)
            self._try_again(off_plateau(self.best), bar)
        while self._most_nodes and self._add_nodes(self.best):
            self._climb(self.objective, self.best, settings.tol, settings.max_iter, bar, last=True)
        self._put_in_order(self.best)
        point = self.best.point
        if settings.tol and not self.objective.hard and point.floored.any() and not point.collapsed:
            self._pass_the_floors(self.best, bar)

    @property
    def _most_nodes(self) -> int:
        """That a quadrature can afford, or 0 if there is none."""
        return min(filter(None, (each.chunk.most_nodes for each in self.in_memory.chunks)), default=0)

    def _choose_nodes(self, run: Ascent, bar: Bar) -> None:
        """In short climbs, since a long one would find the places where too few nodes err upward."""
        tol, most = max(self.settings.tol, _ROUGH_TOLERANCE), self.settings.max_iter
        while len(run.trace) <= most:
            self._climb(self.objective, run, tol, min(len(run.trace) + _NODE_UPDATES, most), bar)
            if not self._add_nodes(run):
                return

    def _add_nodes(self, run: Ascent) -> bool:
        """Doubles them, unless that hardly changes the log likelihood."""
        if self.objective.nodes >= self._most_nodes:
            return False
        point = replace(self.objective, nodes=2 * self.objective.nodes - 1).at(run.point.theta)
        before, self.quadrature_error = self.quadrature_error or math.inf, abs(point.value - run.point.value)
        if not _QUADRATURE_ERROR < self.quadrature_error < math.inf:
            return False
        if self.quadrature_error > _STALLED * before:
            # Where a latent's peak turns flat, every rule has a spike that would hold the climb.
            aside = point.objective.after(point, point.objective.guessed_deviations(point))
            point = aside if np.isfinite(aside.value) else point
        elif point.objective.nodes >= self._most_nodes and before < math.inf:
            self.quadrature_error *= self.quadrature_error / before  # no finer rule will measure it
        self.objective, run.point, run.trace[-1] = point.objective, point, point.value
        return True

    def _try_again(self, theta: Array | None, bar: Bar) -> None:
        """A whole climb from there, which is kept if it ends higher."""
        if theta is not None and self.best and np.isfinite((point := self.objective.at(theta)).value):
            other, settings = Ascent(point), self.settings
            self._climb(self.objective, other, settings.tol, settings.max_iter, bar, last=True)
            if other.point.value > self.best.point.value + _ROUGH_GAIN:
                self.best, self.hessian_spared = other, False

    def _pass_the_floors(self, run: Ascent, bar: Bar) -> None:
        """For a noise that is small but real. Moments cannot give the smallest, but the recorded residuals can."""
        objective, reading = replace(self.objective, depth=MATRIX_DEPTH), self.reading
        if (run.point.floored & self.space.kinds["positive"]).any():
            reading = "recorded"
            source_for = self._source_for or partial(Likelihood.in_memory, self.problem)
            objective = replace(objective, source=source_for(self.space, reading))
        further = Ascent(objective.at(run.point.theta), list(run.trace), history=run.history)
        if np.isfinite(further.point.value):
            self._climb(objective, further, self.settings.tol, self.settings.max_iter, bar, last=True)
        if further.ending.converged:
            self.objective, self.best, self.reading = objective, further, reading

    def _try_start(self, number: int, several: bool, bar: Bar) -> None:
        space, settings = self.space, self.settings
        theta = space.initial if number == 0 and space.given.all() else self._starts.start(number, self._rng)
        point = None if theta is None else replace(self._trial, curved=self._by_newton).at(theta)
        if point is None or not np.isfinite(point.value):
            if number == 0 and (space.given.any() or theta is None):
                self._require_possible(self.objective.at(space.initial if theta is None else theta))
            return
        run = Ascent(point)
        self.runs.append(run)
        several = several and not (number == 0 and self._exhausted(0))
        if settings.tol and settings.max_iter and (several or self._sampled or self.method == "alt-opt"):
            tol, most = max(settings.tol, self._rough), min(settings.max_iter, _ROUGH_UPDATES)
            self._climb(self._trial, run, tol, most, bar)
        elif several:
            self._climb(self._trial, run, 0, settings.max_iter, bar)

    @property
    def _rough(self) -> float:
        return max(_ROUGH_TOLERANCE, _ROUGH_GAIN / self._trial.observations)

    def _exhausted(self, number: int) -> bool:
        """Whether later starts would be the same as this one, or were only to confirm a peak that two agree on."""
        values, costly = [run.point.value for run in self.runs], self.method == "laplace" and not self._hidden
        plain = self.settings.restarts is None and (self._smooth or costly) and not self._heavy_tailed
        if plain and len(values) == 2 and np.ptp(values) < 10 * _ROUGH_GAIN:
            return costly or not (
                self._starts.curved or any(p.design.expandable for p in self.runs[0].point.moments)
            )
        return not ((number == 0 and self.space.given.any()) or self._starts.varied or self._heavy_tailed)

    @property
    def _sampled(self) -> bool:
        rows, trial = self.in_memory, self._trial.source
        return trial is not rows or rows.observations != self.objective.source.observations

    def _winner(self) -> Ascent:
        """The highest; but a collapsed one only if none has distinct, uncollapsed components."""
        if not self.runs:
            self._require_possible(self.objective.at(self.space.initial))
            return Ascent(self._trial.at(self.space.initial))
        if len(self.runs) == 1:
            return self.runs[0]
        sound = [run for run in self.runs if not run.point.collapsed]
        solid = [run for run in sound if not run.point.rests_on_few_points]
        groups = (group for group in (solid, sound) if any(not self.has_twins(run.point) for run in group))
        candidates = next(groups, self.runs)
        top = max(run.point.value for run in candidates)
        margin = self._rough * self._trial.observations
        return next(run for run in candidates if run.point.value >= top - margin)

    def has_twins(self, point: Point) -> bool:
        if not self.components:
            return False
        objective, information = point.objective, point.natural_slope[1]
        if objective.numerical.any():
            errors = objective.measured_deviations(point) * np.where(objective.logged, point.theta, 1.0)
            information = np.where(objective.numerical & (errors > 0), errors**-2, information)
        return any(has_twins(self.space, each, point.theta, information) for each in self.components)

    def _on_all_data(self, run: Ascent) -> Ascent:
        if not self._sampled:
            if run.point.data.hessian is not None and not self._source_for:
                run.point = replace(run.point, objective=self.objective)
            same = run.point.objective is self.objective
            return run if same else replace(run, point=self.objective.at(run.point.theta))
        guided = run.point.data.hessian is not None and run.ending.converged and not self._source_for
        objective = replace(self.objective, curved=self._by_newton and not guided)
        point = objective.at(self._starts.smoothed(run.point.theta, 1e-3))
        if not np.isfinite(point.value):
            theta = Starts(self.objective, []).start(1, self._rng)
            point = point if theta is None else self.objective.at(theta)
        whole = Ascent(self._require_possible(point))
        if guided:
            tolerance = self.settings.tol * self.objective.observations
            whole.follow(by_sample(self.objective, point, run.point, tolerance), self.settings.max_iter)
            self.hessian_spared = whole.ending.converged
        return whole

    def _require_possible(self, point: Point) -> Point:
        return require_possible(point, self.in_memory)

    def _put_in_order(self, run: Ascent) -> None:
        """Only where no values were given, and the objective shows that the change makes no difference."""
        if self.space.given.all():
            return
        for components in self.components:
            self._restate(run, in_order(self.space, components, run.point.theta))
        for part in run.point.moments:
            if part.design.expandable:
                self._restate(run, on_principal_axes(part.design, run.point.theta))

    def _restate(self, run: Ascent, theta: Array) -> None:
        changed = theta != run.point.theta
        if changed.any() and not self.space.given[changed].any():
            point = self.objective.at(theta)
            if math.isclose(point.value, run.point.value, rel_tol=1e-9, abs_tol=1e-7):
                run.point = point
