"""From text to answer on real input, through each interface."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plates
from plates.methods.registry import REGISTRY

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(*arguments, typed=None, folder=None):
    command = [sys.executable, "-m", "plates", *map(str, arguments)]
    return subprocess.run(command, input=typed, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_coin_is_drawn_and_answered(tmp_path):
    assert "Beta(9, 5)" in run("run", EXAMPLES / "coin.plate", folder=tmp_path)
    assert 'data-name="theta"' in (tmp_path / "coin.svg").read_text()


def test_the_coin_on_a_real_column(reference_data):
    table = reference_data / "tables" / "carcinoma.csv"
    ratings = [row["A"] for row in csv.DictReader(table.read_text().splitlines())]
    printed = run("query", EXAMPLES / "coin.plate", "P(theta)", "--data", table, "--columns", "x=A")
    assert f"Beta({2 + ratings.count('1')}, {2 + ratings.count('0')})" in printed


@pytest.mark.parametrize("number", range(3))
def test_asia_from_python_the_command_line_and_the_repl(reference_data, number):
    case = json.loads((reference_data / "networks" / "answers.json").read_text())["bif"]["asia"][number]
    path, evidence = EXAMPLES / "asia.plate", ", ".join(f"{k} = {v}" for k, v in case["evidence"].items())
    queries = [f"log_evidence({evidence})", *(f"P({name} = yes | {evidence})" for name in case["marginals"])]
    expected = pytest.approx(
        [case["log_evidence"], *(found["yes"] for found in case["marginals"].values())], abs=1e-9
    )

    model = plates.load(path)
    marginals = model.marginals(case["evidence"])
    assert [
        model.log_evidence(case["evidence"]),
        *(marginals[name]["yes"] for name in case["marginals"]),
    ] == expected
    for printed in (
        run("query", path, *queries, "--digits", 15),
        run("repl", path, "--digits", 15, typed="\n".join(queries)),
    ):
        lines = [line for line in printed.splitlines() if line.startswith(("P(", "log_evidence("))]
        assert [float(line.rpartition(" = ")[2]) for line in lines] == expected


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.plate")), ids=lambda path: path.stem)
def test_each_example_answers_its_own_queries(path):
    model = plates.load(path)
    assert plates.parse(model.text).program.statements == model.program.statements
    for query in model.queries:
        assert model.query(query, seed=0).method in REGISTRY


def test_the_examples_decode_what_their_comments_say():
    def best(name):
        (values,) = plates.load(EXAMPLES / f"{name}.plate").map().values()
        return values.tolist()

    assert best("noisy_channel") == [1, 0, 1, 1, 0, 0, 1, 0, 0, 0]
    assert best("denoising") == [[0, 0, 1, 1, 1, 1, 0, 0]] * 7
    received = plates.load(EXAMPLES / "parity_code.plate").bound.values["y"].array
    assert np.flatnonzero(best("parity_code") != received).tolist() == [
        9,
        17,
        49,
        65,
        71,
        82,
        114,
        124,
        135,
        138,
        155,
        163,
    ]
    assert np.flatnonzero(best("diagnosis")).tolist() == [4, 35]
    assert np.mean(best("segmentation")) == pytest.approx(np.pi * 0.1 * 480 / 640, abs=0.002)
    assert best("tagging") == ["det", "noun", "verb", "det", "noun"]
