"""Published networks against answers that were computed independently."""

import json

import numpy as np
import pytest

import plates
from plates import limits

BIF = (
    "alarm andes asia barley cancer child diabetes earthquake hailfinder hepar2 insurance link mildew munin "
    "munin1 munin2 munin3 munin4 pathfinder pigs sachs survey water win95pts"
)
UAI = "CSP_12 DBN_11 Grids_11 Grids_12 Grids_14 Pedigree_13 Promedus_24 Promedus_34 Segmentation_11"


@pytest.fixture(scope="module")
def answers(reference_data):
    return json.loads((reference_data / "networks" / "answers.json").read_text())


def check(model, given, marginals, case):
    """`log_evidence` and `mpe_log_joint` are not divided by Z."""
    assert model.log_z(given=given) == pytest.approx(case["log_evidence"], abs=1e-9)
    assert model.map(given=given).log_prob + model.log_z() == pytest.approx(case["mpe_log_joint"], abs=1e-9)
    found = model.marginals(given=given)
    for number, (name, expected) in enumerate(marginals.items()):
        for posterior in [found[name]] if number else [found[name], model.query(f"`{name}`", given=given)]:
            expected_probs = [expected[str(state)] for state in posterior.states]
            np.testing.assert_allclose(posterior.probs, expected_probs, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", BIF.split())
def test_bayesian_networks(name, answers, reference_data):
    model = plates.load(reference_data / "networks" / f"{name}.bif.gz")
    for case in answers["bif"][name]:
        check(model, case["evidence"], case["marginals"], case)


@pytest.mark.parametrize("name", UAI.split())
def test_markov_networks(name, answers, reference_data):
    model = plates.load(reference_data / "networks" / f"{name}.uai")
    names = [name for name, item in model.program.declarations.items() if item.random]
    [case] = answers["uai"][name]
    given = {names[int(number)]: state for number, state in case["evidence"].items()}
    check(model, given, {names[int(number)]: table for number, table in case["marginals"].items()}, case)


def test_conditioning_gives_the_same_answers_in_less_memory(answers, reference_data, monkeypatch):
    monkeypatch.setattr(limits, "memory", 4 * 2**20)
    model, case = plates.load(reference_data / "networks" / "water.bif.gz"), answers["bif"]["water"][0]
    check(model, case["evidence"], case["marginals"], case)
