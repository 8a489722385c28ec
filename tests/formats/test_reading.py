import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from plates import limits
from plates.errors import FormatError, LimitError
from plates.formats import is_network_file, load_network, read_network
from plates.formats.evidence import read_evidence
from plates.language.syntax import Declare, LiteralTable, Name, Number, Numbers, StateSet
from tests.formats.networks import C_TABLE, GATES, SAMPLES, marginal, table_of


@pytest.fixture
def saved(tmp_path):
    def save(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_each_dialect_orders_its_table(saved, name, encoding, line_end):
    network = load_network(saved(name, SAMPLES[name].replace("\n", line_end), encoding))
    a, b, c = network.variables
    assert table_of(network, c).parents == (a, b)
    assert_allclose(table_of(network, c).values, C_TABLE)
    assert_allclose(marginal(network, c), [0.25, 0.75])


def test_suffixes(saved):
    assert is_network_file("Alarm.BIF.gz")
    assert not is_network_file("coin.plate")
    assert read_network(saved("weka.bif", SAMPLES["new.xml"])) == read_network(
        saved("a.bif", SAMPLES["rows.bif"])
    )
    with pytest.raises(FormatError, match=r"use one of \.bif"):
        read_network("coin.txt")


def test_gates_against_their_definitions(saved):
    network = load_network(saved("gates.xdsl", GATES))
    assert table_of(network, "B").values.tolist() == [[0, 1], [1, 0], [0, 1]]
    from_a = {2: [0.7, 0.2, 0.1], 0: [0.2, 0.5, 0.3], 1: [0, 0, 1]}
    from_b = {1: [0.4, 0.4, 0.2], 0: [0, 0, 1]}
    leak, expected = [0.01, 0.09, 0.9], np.zeros((3, 2, 3))
    for a, b, i, j, k in itertools.product(from_a, from_b, range(3), range(3), range(3)):
        expected[a, b, min(i, j, k)] += from_a[a][i] * from_b[b][j] * leak[k]
    assert_allclose(table_of(network, "C").values, expected)


def test_a_markov_network_is_variables_and_factors(saved):
    assert read_network(saved("m.uai", "MARKOV 2 2 1 2 1 0 0 2 3 4 1 5")) == (
        Declare("latent", "0", type=StateSet((0, 1))),
        Declare("latent", "1", type=StateSet((0,))),
        Declare("factor", "f0", value=LiteralTable((Name("0"),), ((0, 1),), Numbers(np.array([3, 4])))),
        Declare("factor", "f1", value=Number(5)),
    )


@pytest.mark.parametrize(
    "tables", ["2 1 0 2 0 1 2 .5 .5 4 0 0 1 0", "1 1 0 2 .5 .5", "2 2 0 1 2 1 0 4 1 0 0 1 4 1 0 0 1"]
)
def test_uai_tables_that_make_no_bayesian_network_are_factors(saved, tables):
    assert {table.child for table in load_network(saved("m.uai", f"BAYES 2 2 2 {tables}")).tables} == {None}


@pytest.mark.parametrize(
    ("listed", "states"),
    [
        ("0, -1, 20", (0, -1, 20)),
        ("007, 1.0, -0", ("007", "1.0", "-0")),
        ("<5, >=7.5, Asy/Patch", ("<5", ">=7.5", "Asy/Patch")),
        ("very low, property, very high", ("very low", "property", "very high")),
    ],
)
def test_states_keep_their_spelling(saved, listed, states):
    text = f"variable x {{ type discrete [3] {{ {listed} }}; }} probability (x) {{ table .333 .333 .333; }}"
    assert load_network(saved("x.bif", text)).variables == {"x": states}


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ("subtype = number; state_values = (1 2.5);", (1, "2.5")),
        ("subtype = interval; state_values = (0 5 infinity);", ("0 - 5", "5 - infinity")),
        ("", (0, 1)),
    ],
)
def test_blank_hugin_labels(saved, attributes, states):
    text = f'node x {{ states = ("" ""); {attributes} }} potential (x) {{ data = (1 3); }}'
    assert load_network(saved("x.net", text)).variables == {"x": states}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("rows.bif", ".3, .7", ".3, .6", "7: the probabilities of 'C' given A = a1, B = b0 sum to 0.9"),
        ("rows.bif", ".3, .7", "1.3, -.3", "7: the table of 'C' has a number that is negative"),
        ("rows.bif", ".3, .7", "nan, .7", "7: .* not finite"),
        ("rows.bif", ".3, .7", ".3, O.7", "9: expected a number, found 'O.7'"),
        ("rows.bif", ".7;\n  (a0, b1) .2,", ".7, .2;\n  (a0, b1)", "9: a row of 'C' has 3 numbers where 2"),
        ("rows.bif", "(a1, b0)", "(a1, b2)", "9: 'B' has no state 'b2'"),
        ("rows.bif", "(a1, b0)", "(a1)", "9: a row of 'C' names 1 states for 2 parents"),
        ("rows.bif", "(a1, b0)", "(a0, b0)", "9: 'C' given A = a0, B = b0 is given twice"),
        ("rows.bif", "(a1, b0) .3, .7;", "", "7: there are no probabilities for 'C' given A = a1, B = b0"),
        ("rows.bif", "C | A, B", "C | A, D", "7: the variable 'D' is not declared"),
        ("rows.bif", "C | A, B", "C | A, A", "7: the table of 'C' names 'A' twice"),
        ("rows.bif", "C | A, B", "C, A | B", "7: a table must be of one variable"),
        ("rows.bif", "( A ) { table", "( A | C ) { default", "5: the arcs form a cycle: A <- C <- A"),
        ("rows.bif", "probability ( A ) { table 0.5, 0.5; }", "", "2: 'A' has no table"),
        ("rows.bif", '( "B" )', "( A )", "6: 'A' has two tables"),
        ("rows.bif", "[ 2 ]", "[ 3 ]", "2: 'A' declares 3 states and lists 2"),
        ("rows.bif", "a0, a1", "a0, a0", "2: 'A' has the state 'a0' twice"),
        ("rows.bif", "variable B", "variable A", "3: the variable 'A' is declared twice"),
        ("rows.bif", ".6;\n}\n", ".6", "11: expected ';', found the end of the file"),
        ("new.xml", '"nature"', '"decision"', "5: .* decision node 'C'"),
        ("new.xml", "<FOR>B</FOR>", "", "7: expected one <for>"),
        ("new.xml", "</BIF>", "", "8: this is not valid XML"),
        ("new.xml", "BIF>", "html>", "2: expected the root element <bif>"),
        ("weights.net", "discrete node", "continuous node", "3: .* continuous node 'B'"),
        ("weights.net", "(3 3)", "(0 0)", "5: the probabilities of 'A' sum to 0"),
        ("weights.net", "(3 3)", "(-3 -3)", "5: .* negative"),
        ("weights.net", "data = (3 3)", "dat = (3 1)", "5: .* has no 'data'"),
        ("weights.net", "data = (3 3)", "model_data = (Binomial (1, .3))", "5: 'A' is given by expressions"),
        ("weights.net", "C | A B", "C A | B", "7: a potential must be of one node"),
        ("tables.xdsl", "</nodes>", '<noisyadder id="D"/></nodes>', "6: .* noisyadder node 'D'"),
        ("tables.xdsl", "</nodes>", '</nodes><dynamic><cpt id="A"/></dynamic>', "6: a dynamic network"),
        ("bayes.uai", "BAYES", "BAYS", "1: expected BAYES or MARKOV"),
        ("bayes.uai", "3 0 1 2", "3 0 1 3", "5: expected a variable from 0 to 2, found '3'"),
        ("bayes.uai", "3 0 1 2", "3 0 1 1", "5: a table names the same variable twice"),
        ("bayes.uai", "8 .1", "7 .1", "8: expected 8, the size of table 0"),
        ("bayes.uai", ".4 .6", ".4 x", "8: expected a number, found 'x'"),
        ("bayes.uai", ".5\n2 .5 .5", ".5\n2 .5 .5 .5", "10: expected the end of the file"),
    ],
)
def test_errors_give_file_line_and_cause(saved, name, old, new, message):
    with pytest.raises(FormatError, match=f"{name}:{message}"):
        read_network(saved(name, SAMPLES[name].replace(old, new)))


@pytest.mark.parametrize("kind", ["internal", "external", "external subset"])
def test_xml_entities_are_never_expanded(saved, kind):
    other = saved("other.txt", "a0").as_uri()
    subsets = {
        "internal": '[<!ENTITY e "a0">]',
        "external": f'[<!ENTITY e SYSTEM "{other}">]',
        "external subset": f'SYSTEM "{other}"',
    }
    text = SAMPLES["new.xml"].replace("<BIF>", f"<!DOCTYPE BIF {subsets[kind]}><BIF>").replace("a0", "&e;")
    with pytest.raises(FormatError, match="entity 'e' is not expanded"):
        read_network(saved("entity.xml", text))


def default_row_over(parents):
    names = [f"v{number}" for number in range(parents)]
    declared = "".join(f"variable {name} {{ type discrete [3] {{ a, b, c }}; }}" for name in ["x", *names])
    return f"{declared} probability (x | {', '.join(names)}) {{ default 1 0 0; }}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cells.bif", default_row_over(25)),
        ("axes.bif", default_row_over(70)),
        ("states.uai", "MARKOV 1 999999999999 0"),
        ("cells.uai", "MARKOV 2 1000000 1000000 1 2 0 1 1000000000000"),
        ("depth.xml", "<a>" * 10_000),
    ],
    ids=lambda value: value[:12],
)
def test_declared_sizes_are_refused_before_allocating(saved, name, text):
    with pytest.raises(LimitError):
        read_network(saved(name, text))


def test_the_cells_of_all_tables_count_together(saved, monkeypatch):
    monkeypatch.setattr(limits, "array_cells", 10)
    with pytest.raises(LimitError, match="array_cells"):
        read_network(saved("rows.bif", SAMPLES["rows.bif"]))


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("0", {}),
        ("1 6 0", {"6": 0}),
        ("2\n 6 0\n 1 3\n", {"6": 0, "1": 3}),
        ("1\n1 6 0", {"6": 0}),
        ("1 0", {}),
    ],
)
def test_evidence(saved, text, evidence):
    assert read_evidence(saved("case.evid", text)) == evidence


@pytest.mark.parametrize("text", ["", "2 6 0", "1 6 0 7 1", "2 6 0 6 1", "1 6 -1", "1 rain yes"])
def test_bad_evidence(saved, text):
    with pytest.raises(FormatError, match=r"case\.evid:1: "):
        read_evidence(saved("case.evid", text))
