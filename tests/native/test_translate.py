"""Compiled kernels against the same functions as Python runs them."""

import numpy as np
from numpy.testing import assert_allclose

from plates.compiler.machine import LANES
from plates.compiler.translate import compiled
from plates.methods.mcmc.nuts import trajectory
from plates.native.kernels import factorise, invert
from plates.native.program import NativeRecord
from plates.record.derivatives.differentiate import gradient
from plates.record.node import variable


def test_linear_algebra_against_lapack():
    matrices = np.random.default_rng(0).normal(size=(3, 5, 5))
    matrices[:, 0, 0] = 0  # which needs a pivot
    squares, (factors, inverses) = matrices @ matrices.mT, np.zeros((2, 3, 5, 5))
    compiled(factorise)(factors, squares, 3, 5)
    compiled(invert)(inverses, matrices, np.zeros(25), 3, 5)
    assert_allclose(factors, np.linalg.cholesky(squares), atol=1e-12)
    assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-10)


def test_trajectories_are_the_same_compiled_and_interpreted():
    size, count, rng = 2 * LANES, 12, np.random.default_rng(0)
    x = variable((size,))
    log = -np.sum(np.square(x) / np.arange(1, size + 1))
    program = NativeRecord([x], [*gradient(log, [x]), log])
    noise, seeds = rng.normal(size=count * size), rng.integers(1, 2**31 - 1, count)
    metric = np.concatenate([np.ones(size), np.eye(size)[-1], [1.5]])

    def in_python(memory):
        program(memory, memory[None, size + LANES :][:, :size].copy())

    found = []
    for run, slopes in (compiled(trajectory.run), program.address), (trajectory.run, in_python):
        work, draws, reports = (
            np.zeros(n) for n in (trajectory.WORKSPACE * size, 2 * count * size, 4 * count)
        )
        tuning = np.array([-1.0, 0.8, 0.0])
        run(slopes, program.memory(), work, noise, seeds, count, tuning, 6, metric, 1, size, draws, reports)
        found.append(np.concatenate([draws, reports, tuning]))
    assert np.count_nonzero(found[0]) > 2 * count * size
    assert_allclose(*found, atol=1e-7)
