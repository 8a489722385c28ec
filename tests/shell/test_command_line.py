import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import plates
from plates import limits

WET = 0.2 * (0.01 * 0.99 + 0.99 * 0.8), 0.8 * 0.4 * 0.9  # P(rain, grass = wet) in the sprinkler
RAIN = WET[0] / sum(WET)


def rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text(encoding="utf-8"))))


def process(*arguments, **options):
    command = [sys.executable, "-m", "plates", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_run_draws_and_answers(cli):
    lines = cli("run", "coin.plate").out.splitlines()
    assert lines[0] == "theta ~ Beta(9, 5)   mean 0.643   sd 0.124   95% [0.386, 0.861]"
    assert lines[-1] == "exact, given 10 values of x"
    assert Path("coin.svg").read_text().startswith("<svg")


def test_a_model_with_no_queries_just_draws(cli):
    assert cli("run", "vae.plate").out == ""
    assert Path("vae.svg").exists()


def test_a_failed_query_leaves_the_diagram_and_other_answers(cli):
    Path("m.plate").write_text("param w : real\nx ~ Normal(w, 1)\nquery P(x)\nquery independent(x, w)")
    result = cli("run", "m.plate", "--json", status=1)
    assert Path("m.svg").exists() and "fit" in result.err
    assert [len(result.json[key]) for key in ("answers", "errors")] == [1, 1]


def test_every_kind_of_answer_as_json(cli):
    queries = "P(rain | grass = wet)", "P(rain = yes)", "P(*)", "map(*)", "log_evidence(grass = wet)"
    found = cli("query", "sprinkler.plate", *queries, "independent(rain, grass)", "--json").json
    assert found[0]["probs"][0] == pytest.approx(RAIN, abs=1e-12)
    assert found[1]["value"] == pytest.approx(0.2)
    assert found[2]["marginals"]["rain"]["states"] == ["yes", "no"]
    assert found[3]["assignment"] == {"rain": "no", "sprinkler": "off", "grass": "dry"}
    assert found[4]["value"] == pytest.approx(np.log(sum(WET)))
    assert found[5]["value"] is False


def test_json_has_no_nan(cli):
    Path("m.plate").write_text("x ~ Cauchy(0, 1)\ny ~ InverseGamma(1.5, 1)")
    x, y = cli("query", "m.plate", "x", "y", "--json").json
    assert x["mean"] is None and y["sd"] == "Infinity"


def test_set_data_and_columns(cli):
    Path("t.csv").write_text("first toss,other\n1,0\n1,0\n0,0\n")
    options = "--data", "t.csv", "--columns", "x=first toss", "--set", "alpha=0.5", "--json"
    found = cli("query", "coin.plate", "theta", *options).json
    assert found["params"] == {"a": 2.5, "b": 3}
    assert found["quantiles"]["0.975"] == pytest.approx(stats.beta(2.5, 3).ppf(0.975))


def test_sample_pipes_csv_and_follows_the_evidence(cli):
    arguments = "sample", "sprinkler.plate", "-n", 4000, "--given", "grass = wet", "--seed", 0
    result = cli(*arguments)
    drawn = list(csv.DictReader(io.StringIO(result.out)))
    assert np.mean([row["rain"] == "yes" for row in drawn]) == pytest.approx(RAIN, abs=0.03)
    assert "given grass = wet" in result.err
    cli(*arguments, "-o", "draws.csv")
    assert rows("draws.csv") == drawn


def test_simulated_data_reads_back(cli):
    cli("simulate", "coin.plate", "--seed", 1, "-o", "tosses.csv")
    heads = sum(int(row["x"]) for row in rows("tosses.csv"))
    assert (
        cli("query", "coin.plate", "theta", "--data", "tosses.csv", "--json").json["params"]["a"] == 2 + heads
    )


def test_clustering_a_table(cli):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=60)
    points = rng.normal(np.array([[2, 5], [6, 9]])[truth], 0.3)
    np.savetxt("p.csv", points, delimiter=",", header="a,b", comments="")
    Path("out").mkdir()
    data = "--data", "p.csv"
    fit = cli("fit", "gaussian_mixture.plate", *data, "--columns", "x=a,b", "--seed", 0, "-o", "out/f.plate")
    assert "converged" in fit.out
    cli("query", "out/f.plate", "P(z)", "-o", "z.csv")
    cli("predict", "out/f.plate", "z", "--rows", "p.csv", "-o", "new.csv")
    for path in "z.csv", "new.csv":
        assert np.mean([int(row["z"]) for row in rows(path)] == truth) in (0, 1)


def test_a_saved_model_still_finds_its_table(cli):
    Path("t.csv").write_text("x\n1\n1\n0\n")
    Path("deep/er").mkdir(parents=True)
    cli("convert", "coin.plate", "deep/a.plate", "--data", "t.csv")
    cli("convert", "deep/a.plate", "deep/er/b.plate")
    assert plates.load("deep/er/b.plate").query("theta").params == {"a": 4, "b": 3}


def test_digits(cli):
    assert f"mean {9 / 14:.12f} " in cli("query", "coin.plate", "theta", "--digits", 12).out


def test_several_answers_share_a_table(cli):
    cli("query", "sprinkler.plate", "P(*)", "P(rain = yes)", "-o", "all.csv")
    assert [row["name"] for row in rows("all.csv")][:3] == ["rain", "rain", "sprinkler"]
    assert float(rows("all.csv")[-1]["value"]) == pytest.approx(0.2)


def test_learn_and_convert(cli):
    cli("sample", "sprinkler.plate", "-n", 2000, "--seed", 0, "-o", "cases.csv")
    assert ["rain", "grass"] in cli("learn", "cases.csv", "--require", "rain -> grass", "--json").json[
        "edges"
    ]
    assert plates.parse(cli("learn", "cases.csv").out).query("rain")["yes"] == pytest.approx(0.2, abs=0.03)
    cli("convert", "sprinkler.plate", "s.bif.gz")
    assert cli("query", "s.bif.gz", "P(rain = yes | grass = wet)", "--json").json["value"] == pytest.approx(
        RAIN
    )
    cli("render", "s.bif.gz")
    assert Path("s.svg").exists()


def test_explain_and_story(cli):
    assert (
        cli("explain", "elimination_chain.plate", "P(E)", "--order", "B,A", "--json").json["order"][0] == "B"
    )
    assert "\\sum" in cli("explain", "elimination_chain.plate", "P(E)", "--latex").out
    assert "{beamer}" in cli("explain", "hmm.plate", "fit(alt-opt)", "--slides").out
    cli("explain", "coin.plate", "P(theta)", "-o", "page.html")
    assert "<math" in Path("page.html").read_text()
    assert "\\theta" in cli("story", "coin.plate", "--latex").out


def test_posteriors_on_the_nodes(cli):
    assert "0.64 ± 0.12" in cli("render", "coin.plate", "--posteriors", "-o", "-").out
    plain = cli("render", "sprinkler.plate", "-o", "-").out
    assert (
        'class="node observed" data-name="rain"'
        in cli("render", "sprinkler.plate", "--given", "rain = no", "-o", "-").out
    )
    assert len(cli("render", "sprinkler.plate", "--given", "grass = wet", "-o", "-").out) > len(plain)


def test_check_goes_through_every_model(cli):
    Path("bad.plate").write_text("x ~ Norml(0, 1)")
    result = cli("check", "bad.plate", "coin.plate", status=1)
    assert "bad.plate:1:5" in result.err and result.out.startswith("coin.plate: ok")


def test_examples_never_replace_an_edited_file(cli):
    assert "sprinkler" in cli("examples").out
    cli("examples", "all", "-o", "copies")
    Path("coin.plate").write_text("# mine")
    cli("examples", "coin", status=1)
    assert Path("coin.plate").read_text() == "# mine" and Path("copies/lda.plate").exists()


def test_memory_sets_the_limit(cli):
    cli("check", "coin.plate", "--memory", "1.5G")
    assert limits.memory == 1.5 * 2**30


@pytest.mark.parametrize(
    "arguments",
    [
        "query m.plate theta -o own.csv",
        "query coin.plate theta --data t.csv -o ./t.csv",
        "query coin.plate theta --data t.csv -o link.csv",
        "predict coin.plate x --rows t.csv -o t.csv",
        "convert coin.plate coin.plate",
        "fit hmm.plate -o hmm.plate",
        "run coin.plate --report coin.plate",
        "learn t.csv -o t.csv",
    ],
)
def test_an_output_never_replaces_an_input(cli, folder, arguments):
    for name in "t.csv", "own.csv":
        Path(name).write_text("x\n1\n0\n")
    Path("link.csv").symlink_to("t.csv")
    Path("m.plate").write_text(
        'theta ~ Beta(1, 1)\nplate n in N { observed x[n] ~ Bernoulli(theta) }\ndata "own.csv"'
    )
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "is an input" in cli(*arguments.split(), status=1).err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("query none.plate x", 1, "none.plate"),
        ("query . x", 1, "folder"),
        ("query coin.plate thta", 1, "theta"),
        ("query coin.plate theta --set nothing=1", 1, "nothing"),
        ("query coin.plate theta --data none.csv", 1, "none.csv"),
        ("query coin.plate theta -o out.doc", 1, ".csv"),
        ("query coin.plate theta -o none/out.csv", 1, "folder"),
        ("query coin.plate theta --plot out.doc", 1, ".png"),
        ("render coin.plate -o out.doc", 1, "svg"),
        ("query coin.plate", 2, "QUERY"),
        ("query coin.plate theta --set alpha", 2, "NAME=VALUE"),
        ("query coin.plate theta --method magic", 2, "nuts"),
        ("query coin.plate theta --memory lots", 2, "8G"),
        ("render coin.plate --view side", 2, "factor"),
        ("sample coin.plate -n 0", 2, "--draws"),
        ("nonsense", 2, "nonsense"),
    ],
)
def test_bad_input(cli, folder, arguments, status, cause):
    before = set(folder.iterdir())
    result = cli(*arguments.split(), status=status)
    assert cause in result.err and not result.out and set(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [(MemoryError, 1, "memory"), (KeyboardInterrupt, 130, ""), (KeyError, 1, "bug")],
)
def test_no_failure_gives_a_traceback(cli, monkeypatch, error, status, said):
    def fail(*_, **__):
        raise error

    monkeypatch.delenv("PLATES_DEBUG")
    monkeypatch.setattr(plates.Model, "query", fail)
    assert said in cli("query", "coin.plate", "theta", status=status).err


def test_a_reader_that_stops_early(folder):
    with process("sample", "sprinkler.plate", "-n", "100000") as child:
        child.stdout.close()
        assert b"rror" not in child.stderr.read()
    assert child.returncode == 0


def test_an_ascii_terminal(folder):
    Path("m.plate").write_text('θ : {"très", "雨"} ~ [0.5, 0.5]', encoding="utf-8")
    out, err = process(
        "query", "m.plate", "P(*)", env=os.environ | {"PYTHONIOENCODING": "ascii"}
    ).communicate()
    assert b"theta" in out and b"####" in out and not err


def test_help_imports_nothing_heavy():
    code = "import sys; from plates.__main__ import main; main(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "click" in loaded and not {"numpy", "rich", "lark", "prompt_toolkit"} & set(loaded)
