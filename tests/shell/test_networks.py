"""The network queries and `learn`, on the command line and in the REPL."""

import json

import pytest

ROWS = "age,ill\n20,no\n25,no\n31,yes\n45,no\n62,yes\n70,yes\n"


def test_the_queries_as_json_and_csv(cli, folder):
    (folder / "m.plate").write_text("a : {n, y} ~ [0.5, 0.5]; b : {n, y} ~ switch a { n: [1, 0]; y: [0, 1] }")
    table, bits, slopes = cli(
        "query", "m.plate", "P(b | a)", "information(a)", "sensitivity(b = y)", "--json"
    ).json
    assert (table["labels"], table["probs"], bits["bits"]) == (["n", "y"], [[1, 0], [0, 1]], {"b": 1})
    assert slopes["tables"]["a"] == {
        "axes": [{"name": "a", "states": ["n", "y"]}],
        "derivatives": pytest.approx([-1, 1]),
    }
    changed = cli("query", "m.plate", "P(b | a)", "--set", "b.table=[[0.75, 0.25], [0, 1]]", "-o", "-")
    assert changed.out.splitlines()[:2] == ["a,P(n),P(y)", "n,0.75,0.25"]


def test_learning_with_ranges_and_then_like(cli, folder):
    (folder / "rows.csv").write_text(ROWS)
    cli("learn", "rows.csv", "--ranges", "age=[30, 60]", "--require", "age -> ill", "-o", "m.net")
    cli("learn", "rows.csv", "--like", "m.net", "--prior", 0, "-o", "again.plate")
    assert cli("query", "again.plate", "P(ill = yes | age)", "--json").json["value"] == [0, 0.5, 1]
    assert '"40 or more"' in cli("learn", "rows.csv", "--ranges", 2).out
    assert "--ranges 3" in cli("learn", "rows.csv", "--ranges", "age=many", status=1).err
    cli("learn", "rows.csv", "--like", "m.net", "-o", "m.net", status=1)


def test_the_repl_learns_sets_and_undoes(cli, folder):
    (folder / "rows.csv").write_text(ROWS)
    lines = """learn rows.csv --ranges age=[30, 60] --require age -> ill --prior 0 --max-parents 1
    set age.table = [0, 0, 1]
    P(ill = yes)
    undo
    P(ill = yes)
    """
    *_, changed, undone = map(json.loads, cli("repl", "--json", lines=lines).out.splitlines())
    assert (changed["value"], undone["value"]) == pytest.approx((1, 0.5))
