"""Positions and captions: read, kept through other formats, and drawn."""

import re
from xml.etree import ElementTree

import pytest

import plates
from plates.formats import load_network

NET = r"""
net { }
node a { label = "Is it <\"A\"> & $x$?"; position = (300 20); states = ("no" "yes"); }
node b { label = ""; position = (-40 25); states = ("no" "yes"); }
node hide { label = "\\input{c}"; position = (130 -200); states = ("no" "yes"); }
potential (a) { data = (0.3 0.7); }
potential (b) { data = (0.4 0.6); }
potential (hide | a b) { data = (((0.1 0.9) (0.2 0.8)) ((0.3 0.7) (0.4 0.6))); }
"""
POSITIONS = {"a": (300, 20), "b": (-40, 25), "hide": (130, -200)}


def loaded(folder, text=NET):
    (folder / "in.net").write_text(text)
    return plates.load(folder / "in.net")


def centres(model, **options):
    dot = model.render(format="dot", **options).content.decode()
    return [complex(float(x), -float(y)) for x, y in re.findall(r'pos="([-\d.]+),([-\d.]+)!?"', dot)]


@pytest.mark.parametrize("through", [".net", ".xdsl", ".plate"])
@pytest.mark.parametrize("suffix", [".net", ".xdsl"])
def test_they_survive_a_round_trip(through, suffix, tmp_path):
    loaded(tmp_path).save(tmp_path / f"between{through}")
    plates.load(tmp_path / f"between{through}").save(tmp_path / f"out{suffix}")
    network, mark = load_network(tmp_path / f"out{suffix}"), "”" if through == ".plate" else '"'
    assert network.positions == POSITIONS
    assert network.captions == {"a": f"Is it <{mark}A{mark}> & $x$?", "hide": r"\input{c}"}


def test_a_genie_file_gives_centres_and_captions(reference_data, tmp_path):
    plates.load(reference_data / "formats/xdsl/genie-credit.xdsl").save(tmp_path / "out.xdsl")
    node = ElementTree.parse(tmp_path / "out.xdsl").find(".//genie/node[@id='PaymentHistory']")
    assert (node.findtext("name"), node.findtext("position")) == ("Payment History", "331 40 431 80")


def test_the_picture_has_the_same_shape_and_plain_captions(tmp_path):
    model = loaded(tmp_path)
    a, b, c = centres(model)
    assert (c - a) / (b - a) == pytest.approx((-170 - 220j) / (-340 + 5j), abs=1e-3)
    assert (b - a).real < 0
    assert ElementTree.fromstring(model.render().content).tag.endswith("svg")
    assert b"Is it <" in model.render(format="tex").content.replace(rb"\textless{}", b"<")
    assert rb"\input{" not in model.render(format="tex").content
    a, b, c = centres(model, direction="down")
    assert c.imag > max(a.imag, b.imag)
    assert len(centres(model, view="factor")) == 6


@pytest.mark.parametrize("position", ["(0 0)", "(nan 3)", "(1)", "(x y)"])
def test_useless_positions_are_dropped(position, tmp_path):
    model = loaded(tmp_path, re.sub(r"(?<=position = )\(.*?\)", position, NET))
    assert "position" not in model.text


def test_nodes_on_top_of_each_other_are_laid_out_anew(tmp_path):
    assert len(set(centres(loaded(tmp_path, NET.replace("-40 25", "300 20"))))) == 3


def test_the_rows_that_stand_in_for_positions_are_not_read_as_a_layout(tmp_path):
    plates.parse("a ~ Bernoulli(0.5); b ~ Bernoulli(0.2 + a / 2)").save(tmp_path / "m.xdsl")
    assert "draw" not in plates.load(tmp_path / "m.xdsl").text
