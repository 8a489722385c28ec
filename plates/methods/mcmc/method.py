"""Answers from Markov chains: the No-U-Turn sampler, and blocked and collapsed Gibbs sampling."""

from collections.abc import Sequence

import numpy as np

from plates.answers.results import Basis, Estimate
from plates.density.ceilings import with_ceilings
from plates.density.holding import sums_cheaply
from plates.density.joint import Joint
from plates.evaluation.problem import Problem
from plates.methods.costs import costs_of
from plates.methods.draws.method import Sampled
from plates.methods.draws.sampler import Sampler
from plates.methods.mcmc.counts import UnderCeilings
from plates.methods.mcmc.mixed_funnels import SummedUnlessVague, mixed_effects
from plates.methods.targets.target import Target
from plates.runtime.arrays import Array


class _MarkovChains(Sampled):
    local = True

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        from plates.methods.mcmc.maximum.method import approximate_map

        return approximate_map(self, targets)


class Gibbs(_MarkovChains):
    method = "gibbs"
    advice = "try the method nuts or tighter priors, or raise plates.limits.sampling_seconds"

    def start(self, rng: np.random.Generator) -> Sampler:
        from plates.methods.mcmc.gibbs import GibbsChains

        return GibbsChains(Joint(self.problem), rng)


class Nuts(_MarkovChains):
    method = "nuts"

    def log_total(self) -> Estimate:
        from plates.methods.mcmc.nuts.bridge import Bridge

        return Bridge(self.problem, self.options, self.given).log_total()

    def start(self, rng: np.random.Generator) -> Sampler:
        from plates.methods.mcmc.nuts.sampler import NutsChains

        def chains(problem: Problem) -> Sampler:
            joint = Joint(problem)

            def made(drawn: bool) -> Sampler:
                return NutsChains(
                    joint, rng, costs_of(problem).moved_by_nuts, joint.discrete if drawn else ()
                )

            both = joint.discrete and joint.continuous
            if both and (
                costs_of(problem).flips_switches or not sums_cheaply(problem, tuple(joint.continuous))
            ):
                return made(True)
            return SummedUnlessVague(joint, made, rng) if mixed_effects(joint) else made(False)

        if with_ceilings(self.problem):
            return UnderCeilings(self.problem, chains, rng, self.options.method != "auto")
        return chains(self.problem)
