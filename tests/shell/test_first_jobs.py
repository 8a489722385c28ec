"""What a lecturer, an analyst and an engineer meet in their first few commands."""

import shutil
import subprocess

import pytest
import xlsxwriter

COUNTIES = """
plate j in J { param level[j] : real }
plate n in N { input county[n] : index[J]; observed y[n] ~ Normal(level[county[n]], 1) }
"""


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(
    "command", [("explain", "sprinkler.plate", "rain | grass = wet"), ("story", "hmm.plate")]
)
def test_a_handout_compiles_with_no_line_cut_off(cli, command):
    cli(*command, "-o", "handout.tex")
    run = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "handout.tex"], capture_output=True, text=True
    )
    assert run.returncode == 0 and "(1 page" in run.stdout and "Overfull" not in run.stdout


def test_a_handout_as_text(cli, folder):
    cli("story", "coin.plate", "-o", "story.txt")
    assert (folder / "story.txt").read_text() == cli("story", "coin.plate").out
    assert "pdflatex" in cli("story", "coin.plate", "-o", "story.pdf", status=1).err


def test_a_fit_shows_labels(cli, folder):
    (folder / "m.plate").write_text(COUNTIES)
    (folder / "t.csv").write_text("county,y\nKent,1\nFife,5\nKent,3\n")
    rows = [line.split() for line in cli("fit", "m.plate", "--data", "t.csv").out.splitlines()]
    assert ["level[Kent]", "2", "±", "0.707"] in rows and ["level[Fife]", "5", "±", "1"] in rows


def test_a_blank_input_is_named(cli, folder):
    (folder / "m.plate").write_text(
        "m ~ Normal(0, 1)\nplate n in N { input u[n] : real; observed y[n] ~ Normal(m + u[n], 1) }"
    )
    (folder / "t.csv").write_text("n,u,y\nann,1,1\nbob,,5\ncy,2,3\n")
    assert "u[bob]" in cli("query", "m.plate", "m", "--data", "t.csv", status=1).err


@pytest.mark.parametrize(("error", "status"), [("#DIV/0!", 1), ("#N/A", 0)])
def test_a_failed_formula_is_refused_only_where_it_is_read(cli, folder, error, status):
    with xlsxwriter.Workbook(folder / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1, None, 0])
        sheet.write("B1", "unread")
        sheet.write_formula("B2", "=1/0", None, "#DIV/0!")
        sheet.write_formula("A3", "=1/0", None, error)
    result = cli("query", "coin.plate", "theta", "--data", "t.xlsx", status=status)
    assert "row 3, column x" in result.err if status else "Beta(3, 3)" in result.out


def test_a_node_with_many_states_sums_the_unlikely_ones(cli, folder):
    (folder / "m.plate").write_text(f"x ~ {[0.05] * 20}")
    assert (
        "more" in cli("render", "m.plate", "--posteriors", "-o", "m.tex").err + (folder / "m.tex").read_text()
    )


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("", "P(a | b = yes)"),
        ("rain | grass = wet and sprinkler = on", "commas"),
        ("E(swich rain { _: 1 })", "'switch'"),
    ],
)
def test_hints(cli, query, hint):
    assert hint in cli("query", "sprinkler.plate", query, status=1).err
