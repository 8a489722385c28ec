"""A kind of query, or a method, is one row and one function or class."""

import subprocess
import sys

import pytest

import plates
from plates.answers.results import Basis
from plates.errors import ModelError, NoExactRoute, QueryError
from plates.language.query_kinds import QUERY_KINDS, QueryKind
from plates.methods.exact.method import Exact
from plates.methods.exact.network import NetworkMethod
from plates.methods.registry import REGISTRY
from plates.queries.answering import ANSWERS

NETWORK = "a ~ [0.25, 0.75]; b ~ Bernoulli(0.2 + 0.4 * a)"


def test_every_kind_has_an_answer():
    assert ANSWERS.keys() == QUERY_KINDS.keys()


def test_a_new_kind_is_parsed_checked_printed_and_answered(monkeypatch):
    def odds(request, question):
        no, yes = ANSWERS["P"](request, question).probs
        return yes / no

    monkeypatch.setitem(QUERY_KINDS, "odds", QueryKind("variables", 1, "odds(a | …)"))
    monkeypatch.setitem(ANSWERS, "odds", odds)
    model = plates.parse(NETWORK + "\nquery odds(a | b = 1)")
    assert model.queries == ["odds(a | b = 1)"]
    assert model.query(model.queries[0]) == pytest.approx(0.75 * 0.6 / (0.25 * 0.2))
    with pytest.raises((ModelError, QueryError), match="odds takes 1 argument"):
        model.query("odds(a, b)")


class Renamed(Exact):
    basis = Basis("renamed")


def test_a_row_of_the_registry_decides_which_class_answers(monkeypatch):
    monkeypatch.setitem(REGISTRY, "exact", f"{__name__}:Renamed")
    found = plates.parse("p ~ Beta(1, 3)").query("E(p)")
    assert (found.method, found) == ("renamed", pytest.approx(0.25))


def test_what_a_network_cannot_answer_passes_to_the_next_method(monkeypatch):
    def refuse(*_):
        raise NoExactRoute("too wide")

    monkeypatch.setattr(NetworkMethod, "answer", refuse)
    model = plates.parse(NETWORK)
    assert model.query("P(a | b = 1)").probs == pytest.approx([0.1, 0.9])
    with pytest.raises(NoExactRoute, match="too wide"):
        model.query("P(a | b = 1)", method="exact")


def test_a_network_of_tables_needs_no_networkx():
    code = """
import sys, plates
model = plates.parse("a : {0, 1} ~ [0.25, 0.75]; b : {0, 1} ~ switch a { 0: [0.5, 0.5]; 1: [0.1, 0.9] }")
model.query("P(a | b = 1)"), model.map(), model.log_evidence({"b": 1}), model.sample(2), model.explain("P(a)")
model.predict("a", {"b": [0, 1]})
assert "networkx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_predictions_of_a_network_print_a_line_for_each_row():
    lines = str(plates.parse(NETWORK).predict("a", {"b": [1, 0]})).splitlines()
    assert "0.9" in next(line for line in lines if "a[0]" in line)
    assert "0.6" in next(line for line in lines if "a[1]" in line)
