"""Golden files pin the error messages. Set PLATES_REWRITE_GOLDEN=1 to rewrite them, then read the diff."""

import os
import pickle
from pathlib import Path

import pytest

from plates.errors import ModelError, QueryError
from tests.language.corpus import QUERY_MODEL, asked, checked

GOLDEN = Path(__file__).parent / "golden"


def compare(name, error_type, run):
    path = GOLDEN / name
    expected, report = path.read_text(encoding="utf-8"), ""
    for case in expected.split("=== ")[1:]:
        title, source = case.split("\n---\n")[0].rstrip("\n").split("\n", 1)
        with pytest.raises(error_type) as caught:
            run(source)
        report += f"=== {title}\n{source}\n---\n{caught.value}\n\n"
    if os.environ.get("PLATES_REWRITE_GOLDEN"):
        path.write_text(report, encoding="utf-8")
    assert report == path.read_text(encoding="utf-8")


def test_faulty_models():
    compare("models.txt", ModelError, checked)


def test_faulty_queries():
    program = checked(QUERY_MODEL)
    compare("queries.txt", QueryError, lambda text: asked(program, text))


def test_diagnostics_are_data_and_survive_pickling():
    with pytest.raises(ModelError) as caught:
        checked("a ~ Normal(0, 1)\r\nb ~ Normal(c, 1)\r\n")
    (diagnostic,) = pickle.loads(pickle.dumps(caught.value)).diagnostics
    assert (diagnostic.line, diagnostic.column) == (2, 12)


def test_a_long_line_and_a_long_list_of_faults_are_abridged():
    with pytest.raises(ModelError) as caught:
        checked("; ".join(f"x{i} ~ Normal(u, 1)" for i in range(50)))
    assert str(caught.value).endswith("and more")
    assert max(map(len, str(caught.value).splitlines())) < 130
