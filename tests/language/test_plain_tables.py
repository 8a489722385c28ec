"""A saved network is read a table at a time, and must mean what the grammar would make of it."""

from pathlib import Path

import numpy as np
import pytest

import plates
from plates.errors import ModelError
from plates.language.parsing import plain_tables
from plates.language.syntax import LiteralTable

TEXT = """# a comment
b : {0, "1 1", on} ~ switch a, c {
  yes, 0: [0.2, 0.3, 0.5]
  yes, 1: [1, 0, 0]
  no, 0:  [0.1, 0.1, 0.8]
  no, 1:  [0.3333, 0.3333, 0.3333]
}
a : {yes, no} ~ [0.4, 0.6]
observed c : {0, 1} ~ [0.5, 0.5]
draw a red
"""
CHANGES = [
    ("", ""),
    ("yes, 1: [1, 0, 0]\n  no, 0: ", "no, 0: [1, 0, 0]\n  yes, 1: "),
    ("no, 1: ", "_, _: "),
    ("no, 1: ", "no, 2: "),
    ("[1, 0, 0]", "[1, 1, 0]"),
    ("[1, 0, 0]", "[1, 0]"),
    ("[1, 0, 0]", "[1., 0, 0]  # sure"),
    ("[0.4, 0.6]", "[0.4, 0.6]\n  else [1, 0]"),
    ("{yes, no}", "{yes, yes}"),
    ("observed c", "observed a"),
    ("[0.5, 0.5]", 'switch b {\n  0: [1, 0]\n  "1 1": [1, 0]\n  on: [0, 1]\n}'),
    ("draw a red\n", "}"),
    ("draw a red\n", "\n"),
]


def meaning(text: str):
    try:
        model = plates.parse(text)
    except ModelError as error:
        return str(error)
    changed = model.set({"b.table": np.full((2, 2, 3), 1 / 3)})
    return model.query("P(a, b, c)").probs.round(12).tolist(), model.story(), changed.text


@pytest.mark.parametrize(("old", "new"), CHANGES)
def test_both_readers_agree(monkeypatch, old, new):
    expected = meaning(TEXT.replace(old, new))
    monkeypatch.setattr(plain_tables, "_LONG", 0)
    assert meaning(TEXT.replace(old, new)) == expected
    assert isinstance(plates.parse(TEXT).program.statements[0].distribution, LiteralTable)


def test_a_large_network_comes_back_as_it_was_loaded(reference_data: Path):
    model = plates.load(reference_data / "networks" / "munin.bif.gz")
    assert plates.parse(model.text).program.statements == model.program.statements
