"""Answers from blocked and collapsed Gibbs sampling."""

import numpy as np

from plates.approximate.chains import Chains
from plates.approximate.joint import Joint
from plates.approximate.sampler import Sampler
from plates.queries.sampled import Sampled


class Gibbs(Sampled):
    method = "gibbs"
    advice = "try the method nuts or tighter priors, or raise plates.limits.sampling_seconds"

    def start(self, rng: np.random.Generator) -> Sampler:
        return Chains(Joint(self.problem), rng)
