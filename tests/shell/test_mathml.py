import string
from xml.etree.ElementTree import fromstring

import pytest

from plates.answers.display.mathml import mathml
from plates.language.writing.latex import LatexPrinter


def read(latex, block=False):
    root = fromstring(mathml(latex, block))
    return [element.tag.partition("}")[2] for element in root.iter()], "".join(root.itertext())


def test_a_formula_has_its_structure_and_its_letters():
    tags, text = read(r"\sum_{z} \frac{\theta_{k}}{2} \le a < b")
    assert {"msub", "mfrac"} <= set(tags)
    assert text == "∑zθk2≤a<b"


def test_aligned_lines_are_rows_without_numbers():
    tags, text = read(r"\begin{aligned} a &= 1 \\ &= 2 \end{aligned}", block=True)
    assert (tags.count("mtr"), text) == (2, "a=1=2")


@pytest.mark.parametrize(
    "label", ["<b>x</b>", "&lt;i&gt;", r"}\href{x}{y", "@0", "a_b θ", string.punctuation]
)
def test_users_text_stays_text(label):
    tags, text = read(f"x = {LatexPrinter().word(label)}")
    assert set(tags) <= {"math", "mrow", "mi", "mo", "mtext"}
    assert text.replace("\N{NO-BREAK SPACE}", " ") == f"x={label}"


def test_a_formula_holds_no_link():
    assert "href" not in mathml(r"\href{page.html}{x}")
