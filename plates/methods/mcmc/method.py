"""Answers from Markov chains: blocked and collapsed Gibbs sampling, and the No-U-Turn sampler."""

import numpy as np

from plates.density.joint import Joint
from plates.methods.draws.method import Sampled
from plates.methods.draws.sampler import Sampler
from plates.methods.mcmc.chains import Chains
from plates.methods.mcmc.hamiltonian import NutsChains


class Gibbs(Sampled):
    method = "gibbs"
    advice = "try the method nuts or tighter priors, or raise plates.limits.sampling_seconds"

    def start(self, rng: np.random.Generator) -> Sampler:
        return Chains(Joint(self.problem), rng)


class Nuts(Sampled):
    method = "nuts"

    def start(self, rng: np.random.Generator) -> Sampler:
        return NutsChains(Joint(self.problem), rng)
