"""Every form of query from any sampler's draws, which go on until what was asked for can be trusted."""

from __future__ import annotations

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from plates import limits
from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates, estimate
from plates.density.completion import complete
from plates.density.held import cells, some, unknowns
from plates.errors import NoExpectation, NotConverged, SeparateModes
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import mentioned
from plates.evaluation.problem import Problem
from plates.evaluation.values import check_cells
from plates.graph.pruning import reachable
from plates.methods.draws.diagnostics import chain_quality, normalised, pareto_k
from plates.methods.draws.sampler import FAIR_TRIAL, Draws, Sampler, joined
from plates.methods.draws.summaries import (
    HEAVY,
    Summary,
    Weighing,
    of_numbers,
    summarise,
    summarise_chances,
    summarise_numbers,
    tail_notes,
)
from plates.methods.method import Method, Options
from plates.methods.targets.asked_rows import asked_rows
from plates.methods.targets.target import Group, Target
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen
from plates.runtime.progress import Abandoned, progress

ENOUGH = 400  # effective draws
_SETTLES_TAILS = 16_000  # draws with which heavy tails can be told from bad luck
_UNEVEN = 0.3  # Pareto k of weights that could be to blame for a heavy tail
_APART = 1.1  # R-hat of chains that each mix well, but not with each other
_COPIES = 3  # of the draws: the rounds, the same joined, and what is made of them
_REMEMBERED_CELLS = 2**22
_WATCHED_CELLS = 200  # of each variable, when draws are wanted rather than a summary


@dataclass
class _Run:
    sampler: Sampler
    entropy: int  # seeds whatever is drawn given the sampler's draws
    rounds: list[Draws] = field(default_factory=list)
    # For the next query that reads the same.
    completed: dict[object, Environment] = field(default_factory=dict)


@kept
def _last_runs(problem: Problem) -> dict[type, tuple[Options, _Run | NotConverged]]:
    return {}


@frozen(eq=False)
class TrustedDraws:
    draws: Draws
    summaries: list[Summary]
    basis: Basis


Study = Callable[[Draws, Weighing], list[Summary]]


class Sampled(Method):
    """A subclass names its `method` and gives `start`. Answers do not depend on what was asked before."""

    method: ClassVar[str]
    averages_chances: ClassVar[bool] = True  # rather than counting draws, where a prediction allows it
    advice: ClassVar[str] = "try tighter priors, or raise plates.limits.sampling_seconds"

    @abstractmethod
    def start(self, rng: np.random.Generator) -> Sampler:
        """Raises `NotConverged` or `NoExactRoute` if the method does not apply."""

    @property
    def run(self) -> _Run:
        """Kept with the problem for later queries, as is a refusal to start."""
        runs, kind = _last_runs(self.problem), type(self)
        if kind not in runs or runs[kind][0] != self.options:
            rng = self.options.generator()
            try:
                runs[kind] = self.options, _Run(self.start(rng), int(rng.integers(2**63)))
            except NotConverged as refusal:
                runs[kind] = self.options, refusal.with_traceback(None)
        run = runs[kind][1]
        if isinstance(run, NotConverged):
            raise run
        return run

    def _so_far(self, read: Collection[str], least: int) -> Iterator[Draws]:
        """Ever more draws, until the next round would pass the limit on time, memory or draws."""
        run, begun, sampler = self.run, time.monotonic(), self.run.sampler
        declarations = self.problem.declarations
        width = sum(cells(self.problem, n) for n in reachable(read, self._sources) if declarations[n].random)
        for name in reachable(read, self._sources) if self.options.draws else ():
            if declarations[name].random and not self.problem.complete(name):
                check_cells((self.options.draws or 0) * cells(self.problem, name), f"the draws of {name}")
        length = -(-(self.options.draws or 0) // sampler.chains) or sampler.first
        length = length if sampler.independent else max(length, sampler.first)
        total = 0
        for number in range(64):
            if number == len(run.rounds):
                try:
                    with progress(f"sampling ({self.method})", length) as bar:
                        run.rounds.append(sampler.more(length, bar))
                except (KeyboardInterrupt, Abandoned):  # no later query may go on from half a round
                    del _last_runs(self.problem)[type(self)]
                    raise
            total += length
            length = math.ceil(total * (sampler.growth - 1))
            if total * sampler.chains < least:
                continue
            draws = sampler.review(joined(run.rounds[: number + 1]))
            if draws.count >= least:
                yield draws
                stored = sum(array.nbytes for array in draws.values.values()) + 8 * width * draws.count
                late = sampler.growth * (time.monotonic() - begun) > limits.sampling_seconds
                if late or total >= sampler.most or _COPIES * sampler.growth * stored > limits.memory:
                    return

    def _sources(self, name: str) -> Collection[str]:
        return () if self.problem.complete(name) else list(self.problem.parents(name))

    def settle(self, study: Study, read: Collection[str] = (), least: int = 0) -> TrustedDraws:
        """Draw until the summaries that `study` makes pass their diagnostics, with at least `least` draws."""
        found, fault, apart, begun = None, "", 0, time.monotonic()
        for draws in self._so_far(read, least):
            weighing, figures, fault = self._weigh(draws, least)
            if fault and self._is_too_uneven(draws.length, figures.get("ess", 0)):
                break
            if fault := draws.complaint or fault:
                continue
            draws = _with_weight(draws)
            summaries = study(draws, weighing)
            fault = self._judge(summaries, figures) or _stuck(draws, read)
            if not fault:
                basis = Basis(self.method, self.given, draws.notes, {**figures, **draws.diagnostics})
                found = TrustedDraws(draws, summaries, basis)
                if self.options.draws or self._settles_tails(summaries, draws.count):
                    break
            apart = (
                apart + 1 if figures.get("rhat", 1) > _APART and _each_mixes(draws, study, summaries) else 0
            )
            if apart > 1:
                raise SeparateModes(
                    f"the {self.method} chains sit in different modes (R-hat {figures['rhat']:.3g}), so no summary "
                    "can be trusted: break the symmetry in the priors, or use sample to see one mode"
                )
            if self._is_hopeless(time.monotonic() - begun, figures["ess"]):
                break
        if found is None:
            raise NotConverged(f"{self.method} sampling did not converge: {fault}; {self.advice}")
        return found

    def _settles_tails(self, summaries: Sequence[Summary], count: int) -> bool:
        """A tail that may yet prove heavy takes more draws; fewer if they are dear, as a short first round shows."""
        shape, sampler = max((own.tails.max(initial=0) for own in summaries), default=0), self.run.sampler
        spared = sampler.independent and shape <= HEAVY and count >= 3 * sampler.first
        return bool(shape <= 0.5 or spared or count >= _SETTLES_TAILS)

    def _is_hopeless(self, seconds: float, ess: float) -> bool:
        """Whether, after a fair trial, the goal at this pace lies well past the time allowed."""
        allowed = limits.sampling_seconds
        return seconds > allowed * FAIR_TRIAL and seconds * self._goal > 2 * allowed * ess

    def _is_too_uneven(self, length: int, ess: float) -> bool:
        """Whether, allowing for bad luck, weights like these would fall well short with the most draws."""
        return 2 * (ess + 3) * self.run.sampler.most < self._goal * length

    @property
    def _goal(self) -> int:
        return min(self.options.draws or ENOUGH, ENOUGH)

    def _weigh(self, draws: Draws, least: int) -> tuple[Weighing, dict[str, float], str]:
        figures: dict[str, float] = {"draws": draws.count}
        if not self.run.sampler.independent:
            return Weighing(draws.chains), figures | {"chains": draws.chains}, ""
        if draws.log_weights is None:
            return Weighing(None), figures, ""
        logs = draws.log_weights.ravel()
        if not logs.max() > -np.inf:
            fault = f"none of {draws.count:,} draws fits the evidence, which is very unlikely or impossible"
            return Weighing(None), figures, fault
        weights = normalised(logs)
        ess, shape = 1 / float(weights @ weights), pareto_k(weights)
        figures |= {"ess": ess} | ({"khat": shape} if shape > -math.inf else {})
        fault = ""
        if ess < max(self._goal, least) * (1 - 1e-9):
            fault = f"{draws.count:,} draws are worth only {ess:,.0f}"
        elif shape > HEAVY and weights.max() > 10 / draws.count:  # nearly equal weights are fine in any shape
            fault = f"a few draws carry too much weight (Pareto k {shape:.2f})"
        return Weighing(None, weights[logs > -np.inf]), figures, fault

    def _judge(self, summaries: Sequence[Summary], figures: dict[str, float]) -> str:
        """What is wrong, if anything. The worst diagnostics are added to `figures`."""
        ess = np.concatenate([np.zeros(0), *(summary.ess.ravel() for summary in summaries)])
        if figures.get("khat", 0) > _UNEVEN and any((summary.tails > HEAVY).any() for summary in summaries):
            return "a few draws carry too much of the weighted average"
        if self.run.sampler.independent or not len(ess):
            figures.setdefault("ess", figures["draws"])
            return ""
        figures["ess"] = float(ess.min())
        figures["rhat"] = float(np.concatenate([summary.rhat.ravel() for summary in summaries]).max())
        if not figures["rhat"] < 1.01 + 0.005 * math.log10(len(ess)):  # the worst of many is high by chance
            return f"after {figures['draws']:,} draws its chains disagree (R-hat {figures['rhat']:.3f})"
        if not figures["ess"] >= self._goal:
            return f"{figures['draws']:,} draws are worth only {figures['ess']:,.0f}"
        return ""

    def environment(self, draws: Draws, names: Collection[str]) -> Environment:
        """The draws, with those of these other declarations given each."""
        run, key = self.run, (draws.count, frozenset(names))
        if key in run.completed:
            return run.completed[key]
        found = complete(self.problem, draws.flat(), names, draws.count, self.generator(draws, 0))
        if run.sampler.independent and sum(own.size for own in found.held.values()) < _REMEMBERED_CELLS:
            run.completed = {key: found}
        return found

    def generator(self, draws: Draws, use: int = 2) -> np.random.Generator:
        return np.random.default_rng([self.run.entropy, draws.count, use])

    def _reading(
        self, groups: Sequence[Group]
    ) -> tuple[Problem, Sequence[Group], list[str], Callable[[Draws], Environment]]:
        """The problem and the groups to summarise, the names that are drawn in full, and how to draw the rest."""
        names = [name for group in groups for target in group for name in mentioned(target.expression)]
        if (asked := asked_rows(self.problem, groups)) is None:
            return self.problem, groups, names, lambda draws: self.environment(draws, names)
        shared = asked.shared

        def environment(draws: Draws) -> Environment:
            held = asked.cut(self.environment(draws, shared).held)
            return complete(asked.problem, held, names, draws.count, self.generator(draws, 3))

        return asked.problem, asked.groups, shared, environment

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        predicted = self._predicted(groups)
        problem, restated, names, environment_of = self._reading(groups)

        def study(draws: Draws, weighing: Weighing) -> list[Summary]:
            environment = environment_of(draws)
            return [
                summarise_chances(problem, environment, own[0], weighing)
                if group in predicted and environment.batch == draws.count
                else summarise(problem, environment, own, draws.count, weighing, self.generator(draws))
                for group, own in zip(groups, restated, strict=True)
            ]

        settled = self.settle(study, names)
        return [self.posterior(*pair, settled.basis) for pair in zip(groups, settled.summaries, strict=True)]

    def _predicted(self, groups: Sequence[Group]) -> set[Group]:
        """Those that are one finite variable with no evidence below it."""
        informed = set(unknowns(self.problem))
        return {
            group
            for group in groups
            if self.averages_chances and len(group) == 1 and (own := group[0].declaration)
            if own.random and own.name not in informed and own.name not in self.problem.intervened
            if own.type.has_states and not own.type.shape and not self.problem.complete(own.name)
        }

    def posterior(self, group: Group, summary: Summary, basis: Basis) -> Posterior:
        basis = basis.noting(*tail_notes(group[0], summary.law))
        found = Posterior(tuple(target.text for target in group), summary.law, basis, group[0].elements)
        found.error, found.ess = found.shaped(summary.error), found.shaped(summary.ess)
        # Independent draws have nothing to disagree about.
        found.rhat = found.shaped(np.where(np.isnan(summary.rhat), 1.0, summary.rhat))
        return found

    def expectation(self, target: Target) -> Estimate | Estimates:
        problem, ((own,),), names, environment_of = self._reading([(target,)])

        def study(draws: Draws, weighing: Weighing) -> list[Summary]:
            environment, rng = environment_of(draws), self.generator(draws)
            return [summarise_numbers(problem, environment, own, draws.count, weighing, rng)]

        settled = self.settle(study, names)
        (summary,) = settled.summaries
        if (summary.tails > HEAVY).any():
            raise NoExpectation(target.text)
        shape = target.elements.shape + summary.error.shape[1:]
        return estimate(
            summary.law.mean().reshape(shape), target.text, settled.basis, summary.error.reshape(shape)
        )

    def log_total(self) -> Estimate:
        raise NotConverged(f"{self.method} sampling gives no estimate of the evidence: leave the method out")

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        """Chains come one after another, thinned evenly; weighted draws are resampled."""
        rng = np.random.default_rng(None if self.options.seed is None else [self.run.entropy, count, 1])
        try:
            settled = self.settle(watch, least=count)
            draws, basis = settled.draws, settled.basis
        except SeparateModes:
            chains = self.run.sampler.chains
            draws = next(self._so_far((), max(count * chains, joined(self.run.rounds).count // 2)))
            draws = draws.taken(slice(1), slice(None))
            note = "the chains sit in different modes: these draws are one chain, and show one mode only"
            figures = {"draws": draws.count, "chains": 1, "ess": _least_ess(draws)}
            basis = Basis(self.method, self.given, (*draws.notes, note), figures)
        if draws.log_weights is not None:
            members = resampled(normalised(draws.log_weights.ravel()), count, rng)
        else:
            shares = map(len, np.array_split(np.arange(count), draws.chains))
            thinned = ((np.arange(share) + rng.random()) * draws.length / max(share, 1) for share in shares)
            members = np.concatenate([own.astype(int) + c * draws.length for c, own in enumerate(thinned)])
        return complete(self.problem, some(draws.flat(), members), names, count, rng), basis


def _stuck(draws: Draws, names: Collection[str]) -> str:
    """If some element has a state of its own in each chain and never leaves it, others may agree by luck alone."""
    for name in names if draws.chains > 1 else ():
        if (states := draws.values.get(name)) is not None and states.dtype.kind in "iu":
            low, high = states.min(axis=1), states.max(axis=1)
            if ((low == high).all(axis=0) & (low != low[0]).any(axis=0)).any():
                return f"its chains are stuck at different states of {name}"
    return ""


def _each_mixes(draws: Draws, study: Study, summaries: Sequence[Summary]) -> bool:
    """Whether every chain, taken alone, mixes well in most of the cells that the chains disagree about."""
    disputed = np.concatenate([summary.rhat.ravel() for summary in summaries]) > _APART
    for chain in range(draws.chains):
        alone = study(draws.taken(slice(chain, chain + 1), slice(None)), Weighing(1))
        if np.median(np.concatenate([summary.ess.ravel() for summary in alone])[disputed]) < ENOUGH / 8:
            return False
    return True


def resampled(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling, which repeats as few draws as it can, in random order."""
    places = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count, side="right")
    return rng.permutation(np.minimum(places, len(weights) - 1))


def _with_weight(draws: Draws) -> Draws:
    """Without the draws of no weight, at which the model may be undefined."""
    if draws.log_weights is None or draws.log_weights.min() > -np.inf:
        return draws
    return draws.taken(slice(None), np.flatnonzero(draws.log_weights[0] > -np.inf))


def _watched(draws: Draws) -> Iterator[Array]:
    """Some cells of each variable that the sampler draws, as (chains, length, cells)."""
    for array in draws.values.values():
        flat = array.reshape(draws.chains, draws.length, -1)
        yield flat[..., :: -(-flat.shape[-1] // _WATCHED_CELLS) or 1]


def watch(draws: Draws, weighing: Weighing) -> list[Summary]:
    """A study of the chains as a whole."""
    if weighing.chains is None:
        return []
    found = (of_numbers(array.reshape(draws.count, -1), weighing) for array in _watched(draws))
    return [replace(summary, tails=np.zeros(0)) for summary in found]


def _least_ess(draws: Draws) -> float:
    return min(
        (float(chain_quality(array).ess.min(initial=draws.count)) for array in _watched(draws)),
        default=draws.count,
    )
