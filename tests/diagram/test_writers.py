"""The five formats: well formed, reproducible, and with users' text kept as text."""

import hashlib
import os
import re
import shutil
import struct
import subprocess
import sys
import zlib

import pygraphviz
import pytest

from docs.make_gallery import DOCS
from plates.diagram.render import FORMATS, render
from plates.errors import FormatError, ModelError
from tests.diagram.pictures import bound_of, example, picture

NAMES = ['<script>&"x"</script>', "a\\input{b}%#$_~^\\", "météo: α", "]]>", "node"]
AWKWARD = (
    "\n".join(f"`{name}` ~ p(first)" for name in NAMES) + '\nfirst ~ p(); draw first as "\\tilde w & 5%"'
)


def content(text, format):
    return render(bound_of(text), format).content


def digest():
    bound = bound_of(example("dawid_skene"))
    return hashlib.sha256(b"".join(render(bound, format).content for format in FORMATS)).hexdigest()


def test_another_process_writes_the_same_bytes_without_numba():
    script = (
        "import sys; from tests.diagram.test_writers import digest; print(digest(), 'numba' in sys.modules)"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=DOCS.parent,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.split() == [digest(), "False"]


def test_svg_keeps_names_and_needs_no_fonts():
    drawn = picture(AWKWARD)
    assert set(drawn.nodes) == {*NAMES, "first"}
    tags = {element.tag.split("}")[1] for element in drawn.root.iter()}
    assert tags <= {"svg", "g", "title", "path", "circle", "ellipse", "rect"}
    assert not any(element.get("transform") for element in drawn.root.iter())


def test_characters_without_outlines_fall_back_to_text():
    drawn = picture("`雨` ~ p()")
    assert drawn.root.find("*/{*}text").text == "雨"
    assert "雨" in drawn.notes[0]


def test_png_is_three_times_the_size():
    png, root = content(example("coin"), "png"), picture(example("coin")).root
    assert png.startswith(b"\x89PNG")
    assert struct.unpack(">II", png[16:24]) == (3 * int(root.get("width")), 3 * int(root.get("height")))


def test_pdf_has_a_true_table_of_objects_and_only_drawing_operators():
    pdf = content(AWKWARD, "pdf")
    assert pdf[int(pdf.split()[-2]) :].startswith(b"xref")
    for key, offset in enumerate(re.findall(rb"(\d{10}) 00000 n", pdf), 1):
        assert pdf[int(offset) :].startswith(b"%d 0 obj" % key)
    drawing = zlib.decompress(pdf.partition(b"stream\n")[2].rpartition(b"\nendstream")[0]).decode()
    assert set(re.findall("[A-Za-z]+", drawing)) <= {"cm", "rg", *"jwdmlchSBfgqQ"}


def test_graphviz_reads_the_dot():
    graph = pygraphviz.AGraph(string=content(AWKWARD, "dot").decode())
    assert (len(graph.nodes()), len(graph.edges())) == (6, 5)
    assert b"&lt;script&gt;" in graph.draw(format="svg", prog="dot")


def test_tikz_has_named_nodes_and_escapes_text():
    lda = content(example("lda"), "tex").decode()
    assert r"\draw[switch] (z) -- (w);" in lda
    assert "$w_{d,n}$" in lda
    awkward = content(AWKWARD, "tex").decode()
    assert r"\input" not in awkward
    assert r"$\tilde w \& 5\%$" in awkward


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with TikZ")
@pytest.mark.parametrize("text", [AWKWARD, example("hmm")], ids=["names", "chain"])
def test_tikz_compiles_to_one_page(tmp_path, text):
    (tmp_path / "figure.tex").write_bytes(content(text, "tex"))
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "figure.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert b"(1 page," in done.stdout


@pytest.mark.parametrize(
    "tex",
    [
        r"\input{notes}",
        r"\write18{ls}",
        r"\def\x{1}",
        r"^^5cinput",
        r"\csname a\endcsname",
        "a}",
        "{a",
        "a\\",
        "x" * 501,
    ],
)
def test_tex_that_does_more_than_typeset_is_refused(tex):
    with pytest.raises(ModelError, match="draw x as"):
        content(f'x ~ p(); draw x as "{tex}"', "tex")


@pytest.mark.parametrize("tex", ["a_b_c", "a^", r"\frac{a}", r"\left( a"])
def test_malformed_tex(tex):
    with pytest.raises(ModelError, match="cannot typeset"):
        content(f'x ~ p(); draw x as "{tex}"', "svg")


def test_unknown_format():
    with pytest.raises(FormatError, match="svg, png, pdf, tex, dot"):
        content("x ~ p()", "jpg")
