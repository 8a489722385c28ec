"""Answers from blocked and collapsed Gibbs sampling."""

import numpy as np

from plates.density.joint import Joint
from plates.methods.draws.method import Sampled
from plates.methods.draws.sampler import Sampler
from plates.methods.mcmc.chains import Chains


class Gibbs(Sampled):
    method = "gibbs"
    advice = "try the method nuts or tighter priors, or raise plates.limits.sampling_seconds"

    def start(self, rng: np.random.Generator) -> Sampler:
        return Chains(Joint(self.problem), rng)
