"""Answers from the No-U-Turn sampler."""

import numpy as np

from plates.density.joint import Joint
from plates.methods.draws.method import Sampled
from plates.methods.draws.sampler import Sampler
from plates.methods.mcmc.hamiltonian import NutsChains


class Nuts(Sampled):
    method = "nuts"

    def start(self, rng: np.random.Generator) -> Sampler:
        return NutsChains(Joint(self.problem), rng)
