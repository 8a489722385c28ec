"""The recorded density against plain elimination at the same values, and its gradient against differences."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import plates
from plates.density.density import Density
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.native.program import NativeRecord
from plates.record.derivatives.differentiate import gradient
from plates.record.node import variable
from plates.record.replay import Replay
from tests.density.models import MODELS, density_named


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients(name):
    density = density_named(name)
    size = density.layout.size
    points = np.random.default_rng(0).uniform(-1, 1, (3, size))
    held, jacobians = density.layout.jacobians(points, {})
    plainly = Elimination(Lowering(density.problem, (), held, strict=False)).logs
    assert_allclose(density.at(held), plainly, rtol=1e-10)
    assert_allclose(density.log(points), plainly + jacobians.sum(axis=1), rtol=1e-10)
    steps = 1e-5 * np.eye(size)
    for batch in points, points[:1]:
        logs, slopes = density.gradient(batch)
        assert_allclose(logs, density.log(batch), rtol=1e-10)
        for point, slope in zip(batch, slopes, strict=True):
            differences = (density.log(point + steps) - density.log(point - steps)) / 2e-5
            assert_allclose(slope, differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_native_code_agrees_with_the_replay(name):
    density = density_named(name)
    points, x = (
        np.random.default_rng(0).uniform(-1, 1, (3, density.layout.size)),
        variable((1, density.layout.size)),
    )
    log = density.log_of(x, {}, native=True)
    outputs = [log, *gradient(log, [x])]
    program = NativeRecord([x], outputs)
    for found in program(program.memory(), points), Replay([x], outputs)(points[:, None]):
        for own, expected in zip(found, density.gradient(points), strict=True):
            assert_allclose(own[:, 0], expected, rtol=1e-8, atol=1e-10)


def sigmoid(z):
    return 1 / (1 + mpmath.exp(-z))


CHANCES = {
    "sigmoid(z)": sigmoid,
    "1 - sigmoid(z)": lambda z: sigmoid(-z),
    "1 / (1 + exp(-z))": sigmoid,
    "exp(z) / (1 + exp(z))": sigmoid,
    "exp(z) / (exp(2) + exp(z))": lambda z: sigmoid(z - 2),
    "(1 + tanh(z)) / 2": lambda z: sigmoid(2 * z),
    "0.5 * (tanh(z) + 1)": lambda z: sigmoid(2 * z),
    "softmax([z, 0, 1])[0]": lambda z: sigmoid(z - mpmath.log(1 + mpmath.e)),
    "[sigmoid(z), 0.5][0]": sigmoid,
    "sigmoid(z) if z > -1e9 else 0.5": sigmoid,
    "sigmoid(z) * sigmoid(z + 1)": lambda z: sigmoid(z) * sigmoid(z + 1),
    "sigmoid(z)^3": lambda z: sigmoid(z) ** 3,
    "sqrt(sigmoid(z))": lambda z: mpmath.sqrt(sigmoid(z)),
    "1 - (1 - sigmoid(z))^2": lambda z: 1 - sigmoid(-z) ** 2,
    "0.25 + 0.75 * sigmoid(z)": lambda z: 0.25 + 0.75 * sigmoid(z),
    "c + (1 - c) * sigmoid(z)": lambda z: 0.25 + 0.75 * sigmoid(z),
    "sigmoid(z + 1) - sigmoid(z)": lambda z: sigmoid(z + 1) - sigmoid(z),
    "1 - exp(-exp(z / 100))": lambda z: 1 - mpmath.exp(-mpmath.exp(z / 100)),
    "1 - exp(-exp(-abs(z)))": lambda z: 1 - mpmath.exp(-mpmath.exp(-abs(z))),
    "prod([sigmoid(z), sigmoid(z)])": lambda z: sigmoid(z) ** 2,
}


@pytest.mark.parametrize("outcome", [0, 1])
@pytest.mark.parametrize("written", CHANCES)
def test_a_chance_keeps_its_logarithm_however_it_is_written(written, outcome):
    rest = f"let p = {written}; observed y ~ Bernoulli(p); data y = {outcome}"
    problem = plates.parse(f"const c = 0.25; z ~ Normal(0, 1000); {rest}")._compiled.problem()
    density = Density(problem, ["z"])
    for z in (-600, -40, 0.3, 40, 600):
        with mpmath.workdps(1200):
            chance = CHANCES[written](mpmath.mpf(z))
            expected = float(mpmath.log(chance if outcome else 1 - chance))
        exact = plates.parse(f"const c = 0.25; const z = {z}; {rest}").log_evidence()
        assert exact == pytest.approx(expected, rel=1e-9, abs=1e-12)
        (log,), ((slope,),) = density.gradient(np.array([[z * 1.0]]))
        assert log + (z / 1000) ** 2 / 2 + np.log(1000 * np.sqrt(2 * np.pi)) == pytest.approx(
            expected, abs=1e-9
        )
        assert slope == pytest.approx(
            np.diff(density.log(z + np.array([[-1e-4], [1e-4]])))[0] / 2e-4, abs=1e-6
        )
