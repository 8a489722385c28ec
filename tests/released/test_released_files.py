"""Models that release 0.1.0 wrote still open, and give the answers that it gave. `record.py` made both."""

import json
import math
from pathlib import Path

import pytest

import plates

FILES = Path(__file__).parent / "files"
RECORDS = [json.loads(line) for line in (FILES / "answers.jsonl").read_text().splitlines()]


def assert_same(found, recorded):
    """Whatever was recorded is there, with its numbers to 1e-9."""
    if isinstance(recorded, dict):
        for key, part in recorded.items():
            assert_same(found[key], part)
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_same(*pair)
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-9, abs=1e-12)
    else:
        assert found == recorded


@pytest.mark.parametrize("path", sorted(FILES.glob("*.plate")), ids=lambda path: path.name)
def test_a_released_file_opens_whole(path):
    assert plates.load(path).text == path.read_text(encoding="utf-8")
    assert any(record["file"] == path.name for record in RECORDS)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: f"{record['file']} {record['query']}")
def test_a_released_file_gives_the_same_answer(record):
    found, recorded = plates.load(FILES / record["file"]).query(record["query"], seed=0), record["answer"]
    if isinstance(recorded, bool):
        assert found is recorded
    elif recorded["error"]:
        assert abs(found - recorded["value"]) <= 5 * math.hypot(found.error, recorded["error"]) + 1e-9
    else:
        assert_same(found.to_json(), recorded)


def test_a_released_figure_keeps_its_drawing_instructions():
    tikz = plates.load(FILES / "figure.plate").render(format="tex").content.decode()
    assert all(mark in tikz for mark in (r"\tilde", "dashed", "dotted"))
