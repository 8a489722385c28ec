"""Answers from Markov chains: blocked and collapsed Gibbs sampling, and the No-U-Turn sampler."""

import numpy as np

from plates.density.holding import smallest_holding
from plates.density.joint import Joint
from plates.methods.draws.method import Sampled
from plates.methods.draws.sampler import Sampler
from plates.methods.mcmc.gibbs import GibbsChains
from plates.methods.mcmc.nuts.sampler import NutsChains


class Gibbs(Sampled):
    method = "gibbs"
    advice = "try the method nuts or tighter priors, or raise plates.limits.sampling_seconds"

    def start(self, rng: np.random.Generator) -> Sampler:
        return GibbsChains(Joint(self.problem), rng)


class Nuts(Sampled):
    method = "nuts"

    def start(self, rng: np.random.Generator) -> Sampler:
        joint = Joint(self.problem)
        summable = (
            not joint.discrete or smallest_holding(self.problem, least=joint.continuous) == joint.continuous
        )
        return NutsChains(joint, rng, () if summable else joint.discrete)
