"""The evidence from NUTS draws, by a bridge between the posterior and a Gaussian (Meng and Wong, 1996).

The Gaussian is fitted to the first third of each chain, in the numbers that the sampler moves, which undo funnels.
"""

from __future__ import annotations

import math

import numpy as np

from plates.answers.distributions.draws import Empirical
from plates.answers.results import Estimate
from plates.builtins.numerics import LOG_TWO_PI
from plates.density.held import chunks, possible
from plates.density.holding import sums_cheaply
from plates.density.joint import Joint
from plates.density.symmetry.labels import Alignment
from plates.errors import NotConverged
from plates.methods.costs import costs_of
from plates.methods.draws.method import Sampled, watch
from plates.methods.draws.sampler import Draws, Sampler
from plates.methods.draws.smoothing import bridged
from plates.methods.draws.summaries import Summary, Weighing
from plates.methods.mcmc.nuts.metric import fitted_metric
from plates.methods.mcmc.nuts.sampler import NutsChains
from plates.record.node import plain
from plates.runtime.arrays import Array, Generator

_PROPOSED = 4  # Gaussian draws for each of the chains', which cost far more
_BATCH_CELLS = 2**18


class Bridge(Sampled):
    """An error of 0.05 counts as 400 effective draws, as it would in importance sampling."""

    method = "nuts"

    def start(self, rng: Generator) -> Sampler:
        problem, joint = self.problem, Joint(self.problem)
        if joint.discrete and not (joint.continuous and sums_cheaply(problem, tuple(joint.continuous))):
            raise NotConverged("nuts gives the evidence only where it can sum out every discrete unknown")
        return _BridgedChains(joint, rng, costs_of(problem).moved_by_nuts, ())

    def log_total(self) -> Estimate:
        chains = self.run.sampler
        assert isinstance(chains, _BridgedChains)

        def study(draws: Draws, weighing: Weighing) -> list[Summary]:
            value, error = np.array(chains.log_total(draws, self.generator(draws))).reshape(2, 1)
            total = Summary(Empirical(value[None]), error, error**-2, np.ones(1), np.zeros(0))
            return [*watch(draws, weighing), total]

        settled = self.settle(study)
        basis, total = settled.basis.noting(*chains.remarks), settled.summaries[-1]
        return Estimate(total.law.mean().item(), "", basis, total.error.item())


class _BridgedChains(NutsChains):
    chains = 16  # a mode that every chain missed would be missing from the evidence

    @np.errstate(all="ignore")
    def log_total(self, draws: Draws, rng: Generator) -> tuple[float, float]:
        """With its standard error."""
        chain, early = self._chains[0], draws.length // 3
        fitting, judging = (
            self._moved(chain.centres, draws.taken(slice(None), part).flat())
            for part in (slice(early), slice(early, None))
        )
        slopes = chain.slopes(fitting)[1]
        metric = fitted_metric(fitting[None], slopes[None], fitting.shape[1], chain.metric, fine=True)
        centre = fitting.mean(axis=0) + metric.times(slopes.mean(axis=0))  # as the slopes' true mean is zero

        def ratios(points: Array) -> Array:
            squares = np.square(metric.whitened(points - centre)).sum(axis=1) + len(centre) * LOG_TWO_PI
            return possible(chain.slopes(points)[0]) + squares / 2 + metric.log_volume

        def proposed(count: int) -> Array:
            points = centre + metric.coloured(rng.standard_normal((count, len(centre))))
            return np.where(self._are_aligned(points), ratios(points), -np.inf)

        size = max(_BATCH_CELLS // len(centre), 1)
        own = [ratios(judging[run]) for run in chunks(len(judging), size)]
        others = [proposed(run.stop - run.start) for run in chunks(_PROPOSED * len(judging), size)]
        value, error = bridged(np.concatenate(own), np.concatenate(others))
        classes = [members for own in self._alignments for members in own.components.classes]
        labellings = sum(math.lgamma(len(members) + 1) for members in classes)
        return value + labellings, error

    @property
    def remarks(self) -> tuple[str, ...]:
        return ("by bridge sampling, which counts only the modes that the chains found", *self._density.notes)

    @property
    def _alignments(self) -> list[Alignment]:
        return [own for own in self._symmetries or () if isinstance(own, Alignment)]

    def _are_aligned(self, points: Array) -> Array | bool:
        """The draws all have one labelling of a mixture's components, so the bridge weighs that one alone."""
        if not self._alignments:
            return True
        held = {
            name: plain(array) for name, array in self._values(self._chains[0].centres, points, ()).items()
        }
        return np.all([own.leaves(held) for own in self._alignments], axis=0)
