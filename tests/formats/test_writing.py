import numpy as np
import pytest
from numpy.testing import assert_allclose

from plates.errors import FormatError
from plates.formats import load_network, read_network, write_network
from plates.formats.network import NetworkTable, PlainNetwork
from tests.formats.networks import NAMED_SUFFIXES, SUFFIXES, bayesian, marginal, table_of, total_weight

AWKWARD = bayesian(
    {
        "a b": (-1, 1),
        "météo": ("très sec", "<5 mm", "雨"),
        "a_b": ("a, b", "(c); {d} | e", "50% // \\", "&amp;"),
        "node": ("only",),
        "7": ("table", "property", 3),
        "alone": ("one",),
    },
    {"a b": ["7", "météo"], "a_b": ["météo", "node", "a b"]},
)
PLAIN = bayesian({"C": ("x", "y"), "A": ("p", "q", "r"), "B": ("s", "t", "u", "v")}, {"C": "BA", "B": "A"})
MIXED = PlainNetwork(PLAIN.variables, (*PLAIN.tables, NetworkTable(None, ("A",), np.array([1, 20, 3]))))


@pytest.mark.parametrize("suffix", NAMED_SUFFIXES)
@pytest.mark.parametrize("packing", ["", ".gz"])
def test_names_and_numbers_survive_exactly(tmp_path, suffix, packing):
    write_network(AWKWARD, tmp_path / f"copy{suffix}{packing}")
    assert set(read_network(tmp_path / f"copy{suffix}{packing}")) == set(AWKWARD.statements())


@pytest.mark.parametrize("suffix", [".xml", ".net", ".xdsl"])
def test_quotes_survive(tmp_path, suffix):
    network = bayesian({'12" pipe': ('"', '\\"')}, {})
    write_network(network, tmp_path / f"copy{suffix}")
    assert read_network(tmp_path / f"copy{suffix}") == network.statements()


@pytest.mark.parametrize(("network", "heading"), [(AWKWARD, "BAYES"), (MIXED, "MARKOV")])
def test_uai_keeps_the_numbers(tmp_path, network, heading):
    write_network(network, tmp_path / "copy.uai")
    assert (tmp_path / "copy.uai").read_text().startswith(heading)
    copy = load_network(tmp_path / "copy.uai")
    for position, name in enumerate(network.variables):
        assert_allclose(total_weight(copy, str(position)), total_weight(network, name))


@pytest.mark.parametrize(
    ("network", "suffixes", "message"),
    [
        (MIXED, NAMED_SUFFIXES, "has factors"),
        (PlainNetwork({"x": (0, 1)}, ()), NAMED_SUFFIXES, "'x' has no distribution"),
        (bayesian({"x": (1, "1")}, {}), NAMED_SUFFIXES, "spelt alike"),
        (bayesian({"x": ("a\nb", "c")}, {}), NAMED_SUFFIXES, "control character"),
        (bayesian({'"x"': (0, 1)}, {}), [".bif"], "double quote"),
        (bayesian({"x": (" a", "b")}, {}), [".xml"], "space around"),
        (PlainNetwork({}, ()), SUFFIXES, "no variables"),
    ],
)
def test_what_a_format_cannot_hold_is_an_error(tmp_path, network, suffixes, message):
    for suffix in suffixes:
        with pytest.raises(FormatError, match=f"cannot write .*{message}"):
            write_network(network, tmp_path / f"copy{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net"])
def test_exchange_with_pyagrum(tmp_path, suffix):
    pyagrum = pytest.importorskip("pyagrum")
    write_network(PLAIN, tmp_path / f"ours{suffix}")
    theirs = pyagrum.loadBN(str(tmp_path / f"ours{suffix}"))
    assert_allclose(pyagrum.getPosterior(theirs, target="C").toarray(), marginal(PLAIN, "C"), atol=1e-6)
    pyagrum.saveBN(theirs, str(tmp_path / f"theirs{suffix}"))
    copy = load_network(tmp_path / f"theirs{suffix}")
    assert set(table_of(copy, "C").parents) == {"A", "B"}
    assert_allclose(marginal(copy, "C"), marginal(PLAIN, "C"), atol=1e-5)
