"""Answers from the No-U-Turn sampler."""

import numpy as np

from plates.approximate.hamiltonian import NutsChains
from plates.approximate.joint import Joint
from plates.approximate.sampler import Sampler
from plates.queries.sampled import Sampled


class Nuts(Sampled):
    method = "nuts"

    def start(self, rng: np.random.Generator) -> Sampler:
        return NutsChains(Joint(self.problem), rng)
