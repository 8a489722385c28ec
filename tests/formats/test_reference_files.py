"""Files as other tools wrote them, against the published answers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from plates.errors import FormatError
from plates.formats import load_network, write_network
from plates.formats.evidence import read_evidence
from plates.language.checking.checker import check
from tests.formats.networks import NAMED_SUFFIXES, marginal, normalised, table_of, total_weight


@pytest.fixture(scope="module")
def answers(reference_data):
    folder = reference_data / "formats"
    files = json.loads((folder / "answers.json").read_text())["files"]
    return {folder / name: answer for name, answer in files.items()}


@pytest.fixture(scope="module")
def loaded(answers):
    return [
        (path, load_network(path), answer) for path, answer in answers.items() if answer["expect"] == "load"
    ]


def spelt(network, name):
    return [str(state) for state in network.variables[name]]


def test_sizes_marginals_and_rows(loaded):
    assert len(loaded) == 23
    for path, network, answer in loaded:
        assert len(network.variables) == answer["nodes"], path
        assert check(network.statements()).declarations.keys() >= network.variables.keys()
        assert sum(len(table.parents) for table in network.tables if table.child) == answer.get("arcs", 0)
        for name, expected in answer.get("prior_marginals", {}).items():
            assert spelt(network, name) == list(expected), path
            assert_allclose(marginal(network, name), list(expected.values()), atol=1e-6, err_msg=str(path))
        if row := answer.get("one_row"):
            table = table_of(network, row["child"])
            at = tuple(spelt(network, parent).index(row["parents"][parent]) for parent in table.parents)
            assert_allclose(normalised(table)[at], list(row["row"].values()), atol=1e-6, err_msg=str(path))


def test_evidence_files(loaded):
    for path, network, answer in loaded:
        if expected := answer.get("with_evidence_file"):
            evidence = read_evidence(path.with_suffix(".evid"))
            assert evidence == expected["evidence"]
            assert_allclose(
                total_weight(network, None, evidence), np.exp(expected["ln_sum"] or -np.inf), 1e-6
            )
            if "posterior_2" in expected:
                assert_allclose(marginal(network, "2", evidence), expected["posterior_2"], atol=1e-6)
        if "ln_sum_without_evidence" in answer:
            assert_allclose(np.log(total_weight(network)), answer["ln_sum_without_evidence"], atol=1e-6)


def test_refusals(answers):
    short, diagram = (path for path, answer in answers.items() if answer["expect"] == "refuse")
    with pytest.raises(FormatError, match=r"short-table.bif:\d+: the table of 'n6' has 10 numbers where 12"):
        load_network(short)
    with pytest.raises(FormatError, match=r"decision node 'BusinessDecision'.*utility node 'TotalRevenue'"):
        load_network(diagram)


@pytest.mark.parametrize("suffix", NAMED_SUFFIXES)
def test_round_trips(loaded, tmp_path, suffix):
    for path, network, answer in loaded:
        if "arcs" in answer:
            write_network(network, tmp_path / f"copy{suffix}")
            if suffix not in (".net", ".xdsl"):
                network = replace(network, positions={}, captions={})
            assert set(load_network(tmp_path / f"copy{suffix}").statements()) == set(network.statements()), (
                path
            )


def test_every_benchmark_network_loads(reference_data):
    folder = reference_data / "networks"
    for path in [*folder.glob("*.bif.gz"), *folder.glob("*.uai")]:
        assert check(load_network(path).statements()).declarations


@pytest.mark.parametrize("name", ["alarm", "hailfinder", "insurance"])
def test_benchmark_marginals(reference_data, name):
    folder = reference_data / "networks"
    network = load_network(folder / f"{name}.bif.gz")
    case = json.loads((folder / "answers.json").read_text())["bif"][name][-1]
    evidence = {
        variable: spelt(network, variable).index(state) for variable, state in case["evidence"].items()
    }
    for variable, expected in case["marginals"].items():
        assert_allclose(marginal(network, variable, evidence), list(expected.values()), atol=1e-9)
