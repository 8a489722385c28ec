"""Saving keeps what the user wrote, and a saved model gives the answers that it gave before."""

import pickle
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import plates
from plates.errors import FormatError
from plates.language.printer import print_model
from tests.exact.test_finite_models import Case as FiniteCase
from tests.exact.test_gaussian_models import Case as GaussianCase
from tests.language.corpus import MODELS

EXAMPLES = Path(__file__).parents[2] / "examples"
LINE = """\
# Heights against ages, for the report.

const scale   = 1e1    # wide on purpose
param a, b : real      # intercept and slope
param s : positive = .5

plate n in N {   # one for each child
    input x[n] : real
    observed y[n] ~ Normal( a + b*x[n],   s )  # the model
}

# From the notebook.
data x = [0, 1, 2, 3]; data y = [1, 3.5, 4.5, 7]
query y
# The end.
"""
NETWORK = """\
rain : {yes, no} ~ table()   # to be counted
grass : {wet, dry} ~ switch rain {
\tyes:  [.9, .1]  # soaked
\t_:    [3/10, 7/10]
}
"""


def comments(text):
    return set(re.findall(r"#.*", text))


def lines_changed(before, after):
    return [line for line in before.splitlines() if line not in after.splitlines()]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.plate")), ids=lambda path: path.stem)
def test_an_unchanged_model_is_saved_as_it_was(tmp_path, path):
    model = pickle.loads(pickle.dumps(plates.load(shutil.copy(path, tmp_path))))
    model.save(tmp_path / "copy.plate")
    assert model.text == path.read_text() == (tmp_path / "copy.plate").read_text()


def test_set_changes_only_the_value():
    model = plates.parse(LINE)
    assert model.set(s=2.5).text == LINE.replace("= .5", "= 2.5")
    assert model.set(scale=3).set(scale=4).set(N=4).text == LINE.replace("1e1", "4") + "const N = 4\n"
    assert model.text == LINE


@pytest.mark.parametrize(
    ("written", "values", "saved"),
    [
        ("param a, b : real # both", {"b": 1}, "param a : real\nparam b : real = 1 # both"),
        ("param w~Normal( 0,1 ) # prior", {"w": 2.5}, "param w~Normal( 0,1 ) = 2.5 # prior"),
        ("const K : int = 2 # two", {"K": 3}, "const K : int = 3 # two"),
        (
            "param A = [\n  [.9, .1],  # quiet, 1\n  [.2, .8],  # busy\n]",
            {"A": [[0.9, 0.1], [0.25, 0.75]]},
            "param A = [\n  [.9, .1],  # quiet, 1\n  [0.25, 0.75],  # busy\n]",
        ),
        ("  const v = [1/2, # half\n 2] # end", {"v": [1, 2, 3]}, "  # half\n  const v = [1, 2, 3] # end"),
        ("const v = [1.0, 2.0]", {"v": [1, 2]}, "const v = [1, 2]"),
        ("const v = [-(1), 2]", {"v": [5, 2]}, "const v = [5, 2]"),
        ("const θ = 1; const `a#b` = (2)", {"a#b": -3}, "const θ = 1; const `a#b` = -3"),
    ],
)
def test_a_changed_statement_keeps_what_it_can(written, values, saved):
    assert plates.parse(written).set(values).text == saved + "\n"


def test_extend_and_forget():
    model = plates.parse(LINE)
    more = "\n# A guess.\nlet  z = a+b\n"
    assert model.extend(more).text == LINE + more
    assert model.forget("x").text == LINE.replace("data x = [0, 1, 2, 3]; ", "")
    assert model.forget("y").text == LINE.replace("; data y = [1, 3.5, 4.5, 7]", "")
    assert model.forget().text == re.sub("data x.*\n", "", LINE)
    again = model.extend("plate n in N { observed y[n] ~ Laplace(a,s) }", replace=True)
    assert again.text == LINE.replace("Normal( a + b*x[n],   s )", "Laplace(a,s)")


def test_a_declaration_that_moves_to_another_plate():
    model = plates.parse("plate n in 2 { # few\n  x[n] ~ Normal(0, 1)\n  query x\n}\n")
    moved = model.extend("plate n in 3 { x[n] ~ Normal(0, 2) }", replace=True)
    assert moved.text == "# few\n  query x\nplate n in 3 { x[n] ~ Normal(0, 2) }\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_repl_saves_over_the_loaded_file(cli, line_end):
    Path("m.plate").write_text(LINE, newline=line_end)
    cli("repl", "m.plate", lines="set s = 2e0\n# A new one.\nlet  z = a+b  # typed\nsave m.plate\n")
    expected = LINE.replace("= .5", "= 2e0") + "# A new one.\nlet  z = a+b  # typed\n"
    assert Path("m.plate").read_bytes() == expected.replace("\n", line_end).encode()


def test_fit_and_convert_keep_the_text(cli):
    Path("m.plate").write_text(LINE)
    cli("convert", "m.plate", "copy.plate")
    assert Path("copy.plate").read_text() == LINE == cli("convert", "m.plate", "-").out
    cli("fit", "m.plate", "-o", "fitted.plate")
    fitted = Path("fitted.plate").read_text()
    assert comments(fitted) == comments(LINE)
    assert [line[:7] for line in lines_changed(LINE, fitted)] == ["param a", "param s"]
    assert plates.load("fitted.plate").query("b").mean == pytest.approx(1.9)


def test_a_fitted_table_leaves_its_neighbours_alone():
    fitted = plates.parse(NETWORK).observe(rain=["yes", "no", "no", "no"]).fit().model
    assert fitted.text == NETWORK.replace("table()", "[0.25, 0.75]")


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ("coin", "observe a.csv"),
        ("coin", "observe a.csv\nobserve b.csv"),
        ("coin", "observe a.csv\nobserve x = [0, 0, 0]"),
        ("coin", "observe x = [0, 0, 0]\nobserve a.csv"),
        ("coin", "set N = 12\nobserve a.csv\nforget x"),
        ("tabled", "set N = 12\nforget x"),
        ("tabled", "observe b.csv"),
        ("sprinkler", "observe rain = no\nobserve wet.csv"),
        ("sprinkler", "observe case.evid"),
    ],
)
def test_the_repl_saves_the_data_that_it_answered_from(cli, model, steps):
    Path("a.csv").write_text("x\n1\n1\n")
    Path("b.csv").write_text("x\n0\n")
    Path("wet.csv").write_text("grass\nwet\n")
    Path("case.evid").write_text("1 2 1")
    Path("tabled.plate").write_text(re.sub("data x.*", 'data "a.csv"', Path("coin.plate").read_text()))
    Path("elsewhere").mkdir()
    session = cli("repl", f"{model}.plate", "--json", lines=f"{steps}\nP(*)\nsave elsewhere/m.plate")
    assert "error" not in session.err
    assert cli("query", "elsewhere/m.plate", "P(*)", "--json").json["marginals"] == session.json["marginals"]


def test_a_model_printed_to_a_pipe_is_the_one_that_a_file_gets(cli):
    Path("m.plate").write_text(LINE)
    for name, rows in ("a", "0,0\n1,1\n2,3\n"), ("b", "5,4\n6,7\n7,7\n"):
        Path(f"{name}.csv").write_text("x,y\n" + rows)
    command = "fit", "m.plate", "--data", "a.csv", "--data", "b.csv"
    fit = cli(*command, "--json", "-o", "fitted.plate").json
    assert cli(*command, "-o", "-").out == Path("fitted.plate").read_text()
    assert plates.load("fitted.plate").log_evidence() == pytest.approx(fit["log_likelihood"])


# Predicting without the training table.

ROWS = "x,y\n0,1\n1,3.5\n2,4.5\n3,7\n"


def moved_fit(cli, mean, more=""):
    Path("m.plate").write_text(
        f"param a; param b; param s : positive; {more}\n"
        f"plate n in N {{ input x[n] : real; observed y[n] ~ Normal({mean}, s) }}"
    )
    Path("train.csv").write_text(ROWS)
    Path("new.csv").write_text("x\n10\n-1\n")
    cli("fit", "m.plate", "--data", "train.csv", "-o", "fitted.plate")
    Path("away").mkdir()
    return shutil.move("fitted.plate", "away")


def test_a_fitted_model_predicts_away_from_its_table(cli):
    moved = moved_fit(cli, "a + b * x[n]")
    assert cli("predict", moved, "y", "--rows", "new.csv", "--json").json["mean"] == pytest.approx(
        [20.15, -0.75]
    )
    plates.load(moved).write_predictions("y", "new.csv", "out.csv")
    assert float(Path("out.csv").read_text().splitlines()[1].split(",")[1]) == pytest.approx(20.15)
    assert "train.csv" in cli("query", moved, "log_evidence()", status=1).err


@pytest.mark.parametrize(
    ("mean", "more"),
    [
        ("a + b * (x[n] - mean(x))", ""),
        ("a + b * (x[n] - centre)", "let centre = x[0]"),
        ("a + b * x[n] / N", ""),
        ("a + b * x[n] + n", ""),
        ("a + b * x[n] + shared", "shared ~ Normal(0, 1)"),
    ],
)
def test_a_prediction_that_needs_the_table_asks_for_it(cli, mean, more):
    with pytest.raises(FormatError, match=r"train\.csv"):
        plates.load(moved_fit(cli, mean, more)).predict("y", "new.csv")


@pytest.mark.parametrize("name", ["mixture", "hmm", "ppca", "groups"])
def test_released_fits_predict_away_from_their_tables(tmp_path, name):
    files = Path(__file__).parents[1] / "released" / "files"
    model, rows, target = (
        files / f"fitted_{name}.plate",
        files / f"{name}.csv",
        "y" if name == "groups" else "z",
    )
    away = plates.load(shutil.copy(model, tmp_path)).predict(target, rows)
    np.testing.assert_allclose(away.mean, plates.load(model).predict(target, rows).mean, atol=1e-12)


# What is handed out is the caller's own.


def scribble(value):
    if hasattr(value, "tables"):
        scribble(value.tables())
    if isinstance(value, np.ndarray) and value.dtype.kind in "if" and value.flags.writeable:
        np.asarray(value)[...] = 0
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            scribble(item)
    for name in (
        "probs",
        "mean",
        "sd",
        "mode",
        "params",
        "error",
        "ess",
        "labels",
        "trace",
        "product",
        "steps",
    ):
        with suppress(AttributeError, plates.PlatesError):
            part = getattr(value, name)
            scribble(list(part) if isinstance(part, tuple) else None if callable(part) else part)


def test_changing_a_fit_s_params_leaves_its_model():
    model = plates.parse("plate j in J { param a[j] }\nplate n in N { input g[n] : index[J]\n"
                         "observed y[n] ~ Normal(a[g[n]], 1) }").observe(g=[10, 20], y=[1, 2])  # fmt: skip
    fit = model.fit()
    fit.params["a"] *= 100
    scribble(fit)
    assert fit.model.query("a").mean == pytest.approx([1, 2])
    assert list(model.fit().labels["a"][0]) == [10, 20]


@pytest.mark.parametrize("name", ["sprinkler", "hmm", "regression", "ppca", "coin", "crf", "state_space"])
def test_changing_an_answer_leaves_the_model(name):
    model = plates.load(EXAMPLES / f"{name}.plate")
    jobs = [lambda: model.sample(20, seed=0), lambda: model.simulate(0)]
    for query in *model.queries, "P(*)", *model.program.declarations:
        jobs += [lambda query=query: model.query(query, seed=0), lambda query=query: model.explain(query)]
    answered = []
    for job in jobs:
        with suppress(plates.PlatesError):
            answered.append((job, repr(job())))
    for job, _ in answered:
        scribble(job())
    assert len(answered) > 5 and [repr(job()) for job, _ in answered] == [shown for _, shown in answered]


# Random models, written untidily and then changed.


def untidy(text, rng):
    """The same model with comments, blank lines and spaces wherever they change nothing."""
    count = iter(range(10**6))

    def varied(found):
        mark = found[0]
        if mark[0] in '"`#' or rng.random() < 0.7:
            return mark
        if mark == "\n":
            return rng.choice([f"  # note {next(count)}; }}\n", "\n\n\t", f'\n# "note {next(count)}\n'])
        return rng.choice([f"{mark} ", f"{mark} # inner {next(count)}\n  "])

    return re.sub(r'"[^"\n]*"|`[^`\n]*`|#.*|[,~\n]', varied, text)


def changed(model, rng):
    """By a few of the edits that keep the model valid."""
    for _ in range(4):
        item = rng.choice(list(model.program.declarations.values()))
        with suppress(plates.PlatesError):
            if item.role in ("const", "param"):
                shape = getattr(getattr(item.value, "values", None), "shape", ())
                model = model.set({item.name: rng.dirichlet(np.ones(shape[-1]), shape[:-1]) if shape else 2})
            elif rng.random() < 0.3:
                model = model.forget(item.name)
            else:
                plates_ = [model.program.plates[index] for index in item.plates]
                heads = "".join(f"plate {p.index} in {p.size}{list(p.within) or ''} {{ " for p in plates_)
                text = heads.replace("'", "") + print_model([item.statement]) + "}" * len(plates_)
                model = model.extend(text, replace=True)
    return model


@pytest.mark.parametrize("seed", range(150))
def test_edited_text_holds_the_edited_statements_and_every_comment(seed):
    rng = np.random.default_rng(seed)
    texts = [*MODELS.values(), *(path.read_text() for path in sorted(EXAMPLES.glob("*.plate")))]
    text = untidy(texts[seed % len(texts)], rng)
    model = changed(plates.parse(text), rng)
    assert plates.parse(model.text).program.statements == model.program.statements
    assert comments(model.text) == comments(text)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", [FiniteCase, GaussianCase])
def test_random_models_answer_alike_after_saving(tmp_path, kind, seed):
    rng, case = np.random.default_rng(seed), kind(seed)
    model = changed(plates.parse(untidy(case.text, rng)).extend("const spare = 1\nparam w = [0.5, 0.5]"), rng)
    model.save(path := tmp_path / rng.choice(["m.plate", "m.plate.gz"]))

    def answers(own):
        try:
            return own.marginals(case.given).to_json(), float(own.log_evidence(case.given))
        except plates.PlatesError as error:
            return type(error)

    assert answers(plates.load(path)) == answers(model)


# Where tables meet saved models.

TABLED = 'param m = 0; u ~ Normal(m, 1); plate n in N { observed x[n] ~ Normal(u, 1) }\ndata "a.csv"  # raw\n'


@pytest.fixture
def tables(folder):
    for name, text in {
        "a.csv": "x\n1\n2\n",
        "b.csv": "x\n9\n",
        "c.csv": "x\n21\n",
        "m.plate": TABLED,
    }.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("given", "typed", "mean"),
    [
        (["a.csv"], "", 1),
        (["a.csv", "./a.csv", "b.csv"], "", 3),
        (["b.csv"], 'data "c.csv"', 10),
        (["b.csv"], 'data "b.csv"', 4.5),
        ([], 'data "b.csv"', 3),
    ],
)
def test_rows_are_neither_doubled_nor_lost(cli, tables, given, typed, mean):
    options = [f"--data={name}" for name in given]
    session = cli("repl", "m.plate", "--json", *options, lines=f"{typed}\nE(u)\nsave kept.plate")
    assert (session.json["value"], plates.load("kept.plate").query("E(u)")) == pytest.approx((mean, mean))
    assert Path("kept.plate").read_text().startswith(TABLED) == (given[:1] != ["b.csv"])


def test_new_dates_need_the_step_of_the_training_table(cli):
    walk = "z[t] ~ Normal(0, 9) if t == 0 else Normal(z[t-1], q); observed y[t] ~ Normal(z[t], 1)"
    Path("m.plate").write_text(f"param q; plate t in T {{ {walk} }}")
    Path("days.csv").write_text("t,y\n2024-03-01,1\n2024-03-02,5\n2024-03-04,12\n")
    cli("fit", "m.plate", "--data", "days.csv", "-o", "fitted.plate")
    weeks = {"t": ["2024-04-01", "2024-04-08"], "y": [1, 9]}
    daily = plates.load("fitted.plate").predict("z", weeks).mean
    Path("days.csv").unlink()
    assert plates.load("fitted.plate").predict("z", weeks | {"t": [0, 7]}).mean == pytest.approx(daily)
    with pytest.raises(FormatError, match=r"days\.csv"):
        plates.load("fitted.plate").predict("z", weeks)
    assert "t in steps of 1 week" in plates.load("m.plate").set(q=1).predict("z", weeks).given


def test_a_linked_table_is_saved_under_its_own_name(tables):
    Path("latest.csv").symlink_to("b.csv")
    plates.load("m.plate").observe("latest.csv", "b.csv").save("kept.plate", tables=True)
    assert Path("kept.plate").read_text().endswith('data "latest.csv"\n')
