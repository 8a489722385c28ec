"""`loo`, `compare`, many simulated data sets and the summary table, on the command line and in the REPL."""

import math
import re

import pandas as pd
import pytest

import plates

ROWS = "\nplate n in N { observed x[n] ~ Bernoulli(p) }\n"


@pytest.fixture
def coins(folder):
    (folder / "free.plate").write_text("p ~ Beta(1, 1)" + ROWS)
    (folder / "fair.plate").write_text("const p = 0.5" + ROWS)
    (folder / "x.csv").write_text("x\n" + "1\n" * 9 + "0\n")
    return [9 * math.log(9 / 11) + math.log(1 / 11), 10 * math.log(0.5)]


def test_compare_and_loo(cli, coins):
    found = cli("compare", "fair.plate", "free.plate", "--data", "x.csv", "--json", "--plot", "a.png").json
    assert (found["model"], found["elpd"]) == (["free.plate", "fair.plate"], pytest.approx(coins))
    cli("query", "free.plate", "loo()", "--data", "x.csv", "-o", "rows.csv", "--plot", "b.png")
    assert pd.read_csv("rows.csv")["elpd"].sum() == pytest.approx(coins[0])
    assert (
        "cannot" in cli("compare", "fair.plate", "free.plate", "--data", "x.csv", "-o", "x.csv", status=1).err
    )
    assert "hmm.plate: loo would be too good" in cli("compare", "coin.plate", "hmm.plate", status=1).err


def test_the_repl_compares_and_checks(cli, coins):
    lines = "load fair.plate\nobserve x.csv\ncompare free.plate\nsimulate 200 --prior --seed 0\nloo()"
    printed = " ".join(cli(lines=lines).out.split())
    assert f"free.plate {coins[0]:.2f}" in printed
    assert re.search(r"share of x = 1 0.9 0.[23] 0.5 0.[78]", printed)
    assert f"elpd {coins[1]:.5f}" in printed


def test_many_data_sets_go_to_one_file(cli, coins):
    cli("simulate", "free.plate", "--data", "x.csv", "-n", 7, "-o", "sets.csv")
    assert pd.read_csv("sets.csv").groupby("draw").size().tolist() == [10] * 7


def test_marginals_are_one_table(cli, folder):
    (folder / "m.plate").write_text("m ~ Normal(0, 1)\nplate j in 2 { a[j] ~ Normal(m + j, 1) }")
    assert cli("query", "m.plate", "P(*)").out.count("mean") == 1
    cli("query", "m.plate", "P(*)", "-o", "all.csv")
    pd.testing.assert_frame_equal(
        pd.read_csv("all.csv"), plates.load("m.plate").marginals().to_frame(), check_dtype=False
    )
