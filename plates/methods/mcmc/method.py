"""Answers from Markov chains: the No-U-Turn sampler, and blocked and collapsed Gibbs sampling."""

import numpy as np

from plates.density.holding import summable
from plates.density.joint import Joint
from plates.methods.draws.method import Sampled
from plates.methods.draws.sampler import Sampler


class Gibbs(Sampled):
    method, local = "gibbs", True
    advice = "try the method nuts or tighter priors, or raise plates.limits.sampling_seconds"

    def start(self, rng: np.random.Generator) -> Sampler:
        from plates.methods.mcmc.gibbs import GibbsChains

        return GibbsChains(Joint(self.problem), rng)


class Nuts(Sampled):
    method, local = "nuts", True

    def start(self, rng: np.random.Generator) -> Sampler:
        from plates.methods.mcmc.nuts.sampler import NutsChains

        joint = Joint(self.problem)
        drawn = joint.discrete and joint.continuous and not summable(self.problem, joint.continuous)
        return NutsChains(joint, rng, joint.discrete if drawn else ())
