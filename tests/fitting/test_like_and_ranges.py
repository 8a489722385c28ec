"""New tables for a network: estimated with `like`, or given to `set`. And numeric columns cut into ranges."""

import numpy as np
import pandas as pd
import pytest

import plates
from plates.errors import DataError, FitError, ModelError

TEXT = """
rain : {no, yes} ~ [0.8, 0.2]
hose : {2, 5, 9} ~ table(rain)
grass : {dry, wet} ~ switch hose, rain { 2, no: [1, 0]; _, _: [0.1, 0.9] }
draw rain caption "Rain?"
"""
ROWS = pd.DataFrame(
    {
        "grass": ["wet", "dry", "dry", None, "wet"],
        "Rain": ["yes", "no", "no", "no", "no"],
        "hose": [5, 2, 2, 5, 2],
        "remark": list("abcde"),
    }
)


def test_like_keeps_states_arcs_and_looks_and_counts_the_rows():
    model = plates.learn(ROWS, like=plates.parse(TEXT), prior=0)
    assert model.query("rain").probs == pytest.approx([0.8, 0.2])
    assert model.query("P(hose | rain)").probs.ravel() == pytest.approx([0.75, 0.25, 0, 0, 1, 0])
    assert model.query("P(grass | hose = 2, rain = no)").probs == pytest.approx([2 / 3, 1 / 3])
    assert model.query("P(grass | do(hose = 9))").probs == pytest.approx([0.5, 0.5])
    assert "switch hose, rain" in model.text and 'caption "Rain?"' in model.text
    smoothed = plates.learn(ROWS, like=model, prior=2)
    assert smoothed.query("rain").probs == pytest.approx([5 / 7, 2 / 7])


@pytest.mark.parametrize(
    ("rows", "text", "options", "message"),
    [
        (ROWS.assign(hose=3), TEXT, {}, "row 1, column hose.*a state of hose"),
        (ROWS.drop(columns="hose"), TEXT, {}, "no column hose.*use fit"),
        (ROWS, TEXT, {"max_parents": 1}, "max_parents has no use"),
        (ROWS, TEXT + "x ~ Normal(0, 1)", {}, "x has no list of states"),
        (ROWS, TEXT + "factor f = 1 + (rain == yes)", {}, "such as f"),
        (ROWS.assign(hose=None), TEXT, {}, "every cell is blank"),
        ({"x": ["1", "3", "2kg"]}, 'x : {"below 2", "2 or more"} ~ table()', {}, "row 3.*not a number"),
        (ROWS, "", {}, "no variables"),
    ],
)
def test_what_like_cannot_do_is_refused(rows, text, options, message):
    with pytest.raises((DataError, FitError), match=message):
        plates.learn(rows, like=plates.parse(text), **options)


def test_ranges_hold_equal_shares_or_follow_the_cuts():
    rng = np.random.default_rng(0)
    age = rng.normal(40, 30, 900)
    rows = pd.DataFrame({"age": age, "ill": (age > 60) * 1, "cost": np.where(age > 80, age, 0), "who": "me"})
    rows.loc[:29, "age"] = np.nan
    model = plates.learn(rows, ranges=3, prior=0, max_parents=0)
    assert model.query("age").probs == pytest.approx([1 / 3] * 3)
    assert model.query("ill").states == (0, 1)
    assert model.query("cost").probs[0] == pytest.approx((age <= 80).mean())
    low, high = map(float, model.query("age").states[1].split(" to "))
    assert rows.age.between(low, high, "left").sum() == 290
    rows.loc[30, "age"] = 60
    model = plates.learn(
        rows, ranges={"age": [-0.5, 60]}, columns=["age", "ill"], prior=0, required="age -> ill"
    )
    expected = pd.cut(rows.age, [-np.inf, -0.5, 60, np.inf], right=False).value_counts(
        normalize=True, sort=False
    )
    assert model.query("age").states == ("below -0.5", "-0.5 to 60", "60 or more")
    assert model.query("age").probs == pytest.approx(expected.to_numpy())
    for ages in [-3, 70, 80, 59.9], ["below -0.5", "60 or more", "60 or more", "-0.5 to 60"]:
        again = plates.learn({"age": ages, "ill": [0, 1, 1, 0]}, like=plates.parse(model.text), prior=0)
        assert again.query("age").probs == pytest.approx([0.25, 0.25, 0.5])


@pytest.mark.parametrize(
    "ranges", [1, 2.5, [1, 2], {"x": [2, 1]}, {"x": []}, {"x": "3"}, {"y": 2}, {"word": 2}, {"same": 2}]
)
def test_bad_ranges_are_refused(ranges):
    with pytest.raises((DataError, FitError), match=r"ranges|no column|not a number|too few"):
        plates.learn({"x": [1.5, 2, 3], "word": list("aab"), "same": [1, 1, 1]}, ranges=ranges)


@pytest.mark.parametrize("suffix", [".plate", ".bif", ".xdsl"])
def test_set_changes_a_table_however_it_was_written(suffix, tmp_path):
    frame = pd.DataFrame([[0.5, 0.5, 0], [0.1, 0.2, 0.7]], index=["yes", "no"], columns=[9, 5, 2])
    plates.parse(TEXT).set({"hose.table": frame}).save(tmp_path / f"m{suffix}")
    model, wet = plates.load(tmp_path / f"m{suffix}"), np.arange(6).reshape(3, 2) / 10
    changed = model.set(
        {"rain.table": pd.Series({"yes": 0.6, "no": 0.4}), "grass.table": np.stack([1 - wet, wet], -1)}
    )
    expected = np.einsum("r,rh,hr", [0.4, 0.6], [[0.7, 0.2, 0.1], [0, 0.5, 0.5]], wet)
    assert plates.parse(changed.text).query("P(grass = wet)") == pytest.approx(expected)
    assert model.query("P(rain = yes)") == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rain.table": [0.5, 0.4]}, "sum to 0.9"),
        ({"rain.table": [0.5, 0.25, 0.25]}, "the table of rain is"),
        ({"rain.table": pd.Series({"no": 0.5, "maybe": 0.5})}, "labelled"),
        ({"rain": [0.5, 0.5]}, "or set rain.table"),
        ({"x.table": [0.5, 0.5]}, "x has no table"),
        ({"snow.table": [0.5, 0.5]}, "no const"),
    ],
)
def test_a_bad_table_is_refused(values, message):
    with pytest.raises(ModelError, match=message):
        plates.parse(TEXT + "x ~ Normal(0, 1)").set(values)
