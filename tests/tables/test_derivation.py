import json
from pathlib import Path

import numpy as np
import pytest

import plates
from plates.answers.derivation import Derivation, WrittenStep
from plates.answers.display.lecture import WrittenFactor
from plates.errors import ImpossibleEvidence
from plates.queries.explain.network import derive
from tests.tables.enumeration import random_network, random_scope

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_chain_example():
    model = plates.load(EXAMPLES / "elimination_chain.plate")
    derivation = model.explain("P(E)", order=["A", "B"])
    assert (derivation.order, derivation.largest) == (["A", "B", "C", "D"], 4)
    np.testing.assert_allclose(derivation.steps[0].product, [[0.14, 0.06], [0.4, 0.4]])
    np.testing.assert_allclose(derivation.steps[0].message, [0.54, 0.46])
    assert "ψ1(A, B) = f0(A) f1(A, B) = [[0.14, 0.06], [0.4, 0.4]]" in str(derivation)
    assert r"\tau_{1}(B) = \sum_{A} \psi_{1}(A, B) = [0.54, 0.46]" in derivation.latex()
    assert json.loads(json.dumps(derivation.to_json()))["posterior"] == pytest.approx(model.query("E").probs)


def test_the_order_example():
    model = plates.load(EXAMPLES / "elimination_order.plate")
    derivation = model.explain("P(Z)", order=["X"])
    assert (derivation.largest, derivation.best.largest, model.explain("P(Z)").largest) == (2**9, 8, 8)
    assert "Best order found" in str(derivation)


def test_a_step_too_large_to_compute_is_costed():
    lines = [f"var Y{i} : {{0, 1}}; factor f{i} = 2 + (X == Y{i}) + (Y{i} == Z)" for i in range(80)]
    derivation = plates.parse("\n".join(["var X, Z : {0, 1}", *lines])).explain("P(Z)", order=["X"])
    assert (derivation.largest, derivation.steps[0].product, derivation.best.largest) == (2**82, None, 8)
    assert "4.8e24 entries" in str(derivation)


@pytest.mark.parametrize("seed", range(30))
def test_a_derivation_ends_at_the_answer(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, factors=seed % 3, spread=rng.choice([1, 900]))
    targets, order = random_scope(rng, 8, 2), random_scope(rng, 8, 3)
    evidence = {v: int(rng.integers(network.sizes[v])) for v in random_scope(rng, 8, 2)}
    arguments = targets, evidence, (), order, [list(map(str, range(size))) for size in network.sizes]
    if network.log_sum(evidence) == -np.inf:
        with pytest.raises(ImpossibleEvidence):
            derive(network, *arguments)
        return
    derivation = derive(network, *arguments)
    np.testing.assert_allclose(derivation.posterior, network.joint(targets, evidence), atol=1e-10)
    assert derivation.log_z == pytest.approx(network.log_sum(evidence), abs=1e-9)
    first = [network.names[v] for v in order if v not in targets and v not in evidence]
    assert derivation.order[: len(first)] == first
    assert str(derivation) and derivation.latex().count("{") == derivation.latex().count("}")
    json.dumps(derivation.to_json(), allow_nan=False)


def test_names_stay_text():
    name = r"<b>\input{x}_$%"
    step = WrittenStep(
        name, (WrittenFactor("P", (name,)), WrittenFactor(name)), (name,), kind="integrate", note=name
    )
    derivation = Derivation((name,), (step,), {name: name}, result=name)
    assert r"\input" not in derivation.latex() and "$" not in derivation.latex().replace(r"\$", "")
    assert "<b>" not in derivation._repr_html_()
    assert name in str(derivation)
