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
from tests.diagram.test_draw import EVERYTHING

NAMES = ['<script>&"x"</script>', "a\\input{b}%#$_~^\\", "météo: α", "]]>", "node"]
AWKWARD = (
    "\n".join(f"`{name}` ~ p(first)" for name in NAMES) + '\nfirst ~ p(); draw first as "\\tilde w & 5%"'
)
SCRIPTS = """`температура` ~ p(); `łódź þ` ~ p(); `βροχή ≤ ½` ~ p(); `mưa` ~ p()
`Қар` ~ p(); `ամպ` ~ p(); `ÀÿßØ±` ~ p()
plate `день` in `Дни` { y[`день`] ~ p() }; z ~ p(); draw z as "\\text{ё}^2"; draw z panel "Схема" """


def content(text, format):
    return render(bound_of(text), format).content


def digest():
    bound = bound_of(example("dawid_skene"))
    return hashlib.sha256(b"".join(render(bound, format).content for format in FORMATS)).hexdigest()


def test_another_process_writes_the_same_bytes_without_the_compiler():
    script = "import sys; from tests.diagram.test_writers import digest; print(digest(), 'llvmlite' in sys.modules)"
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
    assert set(re.findall("[A-Za-z]+", drawing)) <= {"cm", "rg", "RG", *"jwdmlchSBfgqQ"}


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
@pytest.mark.parametrize(
    "text", [AWKWARD, example("hmm"), EVERYTHING, SCRIPTS], ids=["names", "chain", "draw", "scripts"]
)
def test_tikz_compiles_to_one_page(tmp_path, text):
    (tmp_path / "figure.tex").write_bytes(content(text, "tex"))
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "figure.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert b"(1 page," in done.stdout
    assert b"Missing character" not in (tmp_path / "figure.log").read_bytes()


def test_dot_keeps_what_draw_says():
    graph = pygraphviz.AGraph(string=content(EVERYTHING, "dot").decode())
    assert graph.get_edge("u", "w").attr["dir"] == "both"
    assert (graph.get_edge("u", "v").attr["style"], graph.get_node("h").attr["shape"]) == (
        "dotted",
        "diamond",
    )
    drawing = graph.draw(format="svg", prog="dot").decode()
    assert "β_1" in drawing and "100% &lt;causal&gt;" in drawing


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs poppler")
@pytest.mark.parametrize("name", ["날씨", "天气", "さくら"])
def test_a_pdf_holds_east_asian_names_as_text(tmp_path, name):
    (tmp_path / "figure.pdf").write_bytes(content(f"`{name}` ~ p()", "pdf"))
    done = subprocess.run(["pdftotext", tmp_path / "figure.pdf", "-"], capture_output=True, check=True)
    if b"Missing language pack" in done.stderr:
        pytest.skip("needs poppler-data")
    assert done.stdout.decode().split() == [name]


@pytest.mark.parametrize("name", ["طقس جميل", "שלום_1", "मौसम", "ฝน"])
def test_scripts_that_need_shaping_stay_whole_or_are_refused(name):
    text = f"`{name}` ~ p()"
    assert [element.text for element in picture(text).root.findall("*/{*}text")] == [name]
    with pytest.raises(FormatError, match="no font for"):
        content(text, "pdf")


@pytest.mark.skipif(not shutil.which("xelatex"), reason="needs XeLaTeX with TikZ")
def test_tikz_stops_if_its_font_lacks_a_character(tmp_path):
    (tmp_path / "figure.tex").write_bytes(content("`날씨` ~ p()", "tex"))
    command = ["xelatex", "-interaction=nonstopmode", "-halt-on-error", "figure.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode and b"Name a font that has" in done.stdout


def test_other_refusals_of_missing_characters():
    with pytest.raises(FormatError, match="right to left"):
        content("`طقس` ~ p()", "tex")
    with pytest.raises(FormatError, match="no font on this computer"):
        content("`\U0010fff0` ~ p()", "png")
    with pytest.raises(ModelError, match="font lacks 날씨"):
        content(r'x ~ p(); draw x as "\text{날씨}"', "svg")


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
