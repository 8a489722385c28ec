import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from plates.data.binding.observations import observation
from plates.errors import DataError, LimitError, PlatesError
from tests.data.support import (
    COIN,
    LDA,
    LINE,
    MIXTURE,
    RADON,
    RATINGS,
    WALK,
    WALKS,
    WEATHER,
    bound_of,
    cells,
    places,
)


@pytest.mark.parametrize(
    "bound",
    [
        lambda: bound_of(COIN + "data x = [1, ?, 0]"),
        lambda: bound_of(COIN, x=[1, None, 0]),
        lambda: bound_of(COIN, x=np.array([1.0, np.nan, 0.0])),
        lambda: bound_of(COIN, x=np.ma.array([1, 5, 0], mask=[0, 1, 0])),
        lambda: bound_of(COIN, x=[True, None, False]),
        lambda: bound_of(COIN, x=["Yes", "NA", "false"]),
        lambda: bound_of(COIN, {"x": (1, None, 0), "other": list("abc")}),
        lambda: bound_of(COIN, pd.DataFrame({"x": pd.array([1, None, 0], "Int64")})),
        lambda: bound_of(COIN, pd.DataFrame({"X ": pd.array([True, None, False], "boolean")})),
        lambda: bound_of(COIN, pd.DataFrame({"x": pd.Categorical(["yes", None, "no"])})),
        lambda: bound_of(COIN, pl.DataFrame({"x": [1, None, 0]})),
        lambda: bound_of(COIN, pl.DataFrame({"x": ["yes", None, "no"]})),
        lambda: bound_of(COIN, x=pl.Series([True, None, False])),
    ],
)
def test_every_way_of_giving_tosses(bound):
    bound = bound()
    assert (bound.sizes["N"], cells(bound, "x"), places(bound, "x")) == (3, [1, 0], [0, 2])
    assert bound.values["x"].array.dtype.kind == "i"


def test_no_data_and_no_elements():
    assert "N" not in bound_of(COIN).sizes
    assert bound_of(COIN, x=[]).sizes["N"] == 0
    assert "x" not in bound_of(COIN + "data x = [1]", x=None).values


@pytest.mark.parametrize("count", [5, 100_000])
def test_data_is_a_snapshot(count):
    tosses = np.ones(count, int)
    bounds = [bound_of(COIN, x=tosses), bound_of(COIN, {"x": tosses})]
    tosses[:] = 0
    assert [bound.values["x"].array.sum() for bound in bounds] == [count, count]


def test_only_an_array_that_nothing_can_write_to_is_left_uncopied():
    text, owner = "plate n in N { observed x[n] ~ Normal(0, 1) }", np.ones(5)
    view = owner[:]
    view.flags.writeable = False
    assert not np.shares_memory(bound_of(text, x=view).values["x"].array, owner)
    owner.flags.writeable = False
    assert np.shares_memory(bound_of(text, x=owner).values["x"].array, owner)


def test_observations_can_be_pickled():
    assert pickle.loads(pickle.dumps(observation(pd.DataFrame({"x": ["a", "b"]})))).table.length == 2


def test_labels_are_in_numeric_order_or_by_first_appearance():
    named = bound_of(RADON, {"county": ["b", "a", "b"], "y": [1, 2, 3]})
    assert (named.labels["J"], cells(named, "county")) == (("b", "a"), [0, 1, 0])
    numbered = bound_of(RADON, {"county": ["10", "9", "10.0"], "y": [1, 2, 3]})
    assert (numbered.labels["J"], cells(numbered, "county")) == ((9, 10), [1, 0, 1])
    assert bound_of(RADON, county=["010", "009"]).labels["J"] == ("009", "010")


def test_whole_numbers_are_positions_when_the_size_is_given():
    bound = bound_of("const J = 4" + RADON, county=[3, 1])
    assert "J" not in bound.labels
    assert cells(bound, "county") == [3, 1]


def test_tables_join_by_label():
    model = RADON + "plate j in J { input soil[j] : real }"
    homes = {"county": ["b", "a", "b"], "y": [1, 2, 3]}
    for key in ("j", "county"):
        bound = bound_of(model, homes, {key: ["a", "c", "b"], "soil": [1, 3, 2]})
        assert dict(zip(bound.labels["J"], cells(bound, "soil"), strict=True)) == {"a": 1, "b": 2, "c": 3}
        assert [bound.labels["J"][code] for code in cells(bound, "county")] == homes["county"]
    assert cells(bound_of(model, {**homes, "soil": [2, 1, 2]}), "soil") == [2, 1]
    with pytest.raises(DataError, match="row 3, column soil: soil has one value for each j"):
        bound_of(model, {**homes, "soil": [2, 1, 5]})
    with pytest.raises(DataError, match="no column to join"):
        bound_of(model, homes, {"soil": [1, 2]})


def test_columns_fill_and_label_a_vector():
    table = {"b": [3, None], "p0": [1, None], "p1": [2, 5]}
    bound = bound_of(MIXTURE + "data x = columns[p0:p1, b]", table)
    assert bound.labels["D"] == ("p0", "p1", "b")
    np.testing.assert_array_equal(bound.values["x"].array, [[1, 2, 3], [np.nan, 5, np.nan]])
    declared = bound_of(MIXTURE + "const D = {b, p0}\ndata x = columns[p0, b]", table)
    assert (cells(declared, "x"), places(declared, "x")) == ([[3, 1]], [0])


def test_crossed_plates_long_wide_and_as_an_array():
    long = bound_of(RATINGS, {"i": ["ann", "bo", "ann"], "j": [7, 7, 5], "r": [1, 2, 3]})
    assert (cells(long, "r"), places(long, "r"), long.rows["i", "j"].tolist()) == (
        [3, 1, 2],
        [0, 1, 3],
        [1, 3, 0],
    )
    wide = bound_of(RATINGS + "data r = columns[a, b]", {"a": [3, None], "b": [1, 2]})
    array = bound_of(RATINGS, r=np.array([[3, 1], [np.nan, 2]]))
    for bound in (wide, array, bound_of(RATINGS, {"r": np.array([[3, 1], [np.nan, 2]])})):
        assert (cells(bound, "r"), places(bound, "r")) == ([3, 1, 2], [0, 1, 3])
    assert wide.labels["M"] == ("a", "b")


def test_sparse_crossed_plates_stay_sparse():
    keys = np.arange(200_000)
    bound = bound_of(RATINGS, {"i": keys, "j": keys[::-1], "r": np.ones(len(keys))})
    assert bound.domain(("i", "j")).count == 4 * 10**10
    assert len(bound.values["r"].at) == len(keys)


def test_ragged_plates():
    lists = bound_of(LDA, w=[["a", "b"], ["c", "a", "a"]])
    table = bound_of(LDA, {"d": [1, 1, 2, 2, 2], "w": list("abcaa")})
    mixed = bound_of(LDA, {"d": [1, 2, 1, 2, 2], "w": list("acbaa")})
    for bound in (lists, table, mixed, bound_of(LDA + "data w = [[a, b], [c, a, a]]")):
        assert bound.sizes["N"].tolist() == [2, 3]
        assert [bound.labels["V"][code] for code in cells(bound, "w")] == list("abcaa")
    assert bound_of(LDA, w=[[0], [], [1, 1]]).sizes["N"].tolist() == [1, 0, 2]
    given = bound_of(LDA + "const N = [3, 2]")
    assert (given.sizes["D"], given.sizes["N"].tolist()) == (2, [3, 2])


def test_a_chain_has_gaps_and_forecasts():
    table = {"t": [2003, 2000, 2001], "y": [3, 0, 1]}
    bound = bound_of("const T = 6" + WALK, table)
    assert bound.labels["T"] == tuple(range(2000, 2006))
    assert (cells(bound, "y"), places(bound, "y")) == ([0, 1, 3], [0, 1, 3])
    assert places(bound_of("const T = 4" + WALK, y=[1, 2]), "y") == [0, 1]
    with pytest.raises(LimitError):
        bound_of(WALK, {"t": [0, 10**15], "y": [1, 2]})


def test_sequences_of_different_lengths():
    bound = bound_of(WALKS, {"s": list("abab"), "t": [7, 2, 5, 1], "y": [1, 2, 3, 4]})
    assert (bound.sizes["T"].tolist(), bound.ragged_labels["T"].tolist()) == ([3, 2], [5, 6, 7, 1, 2])
    assert (cells(bound, "y"), places(bound, "y")) == ([3, 1, 4, 2], [0, 2, 3, 4])


def test_one_row_is_evidence_and_several_are_cases():
    one = bound_of(WEATHER, {"rain": ["no"], "grass": ["NA"]})
    assert (cells(one, "rain"), cells(one, "grass"), one.cases) == ([1], [2], None)
    several = bound_of(WEATHER, {"grass": ["dry", "", "wet"]}, rain="no")
    assert (cells(several.cases, "grass"), places(several.cases, "grass")) == ([1, 0], [0, 2])
    assert cells(several.cases, "rain") == [1, 1, 1]
    assert cells(bound_of(WEATHER, rain=np.array([1, 0])).cases, "rain") == [1, 0]  # as `sample` gives them


def test_integer_states_stand_for_their_values():
    assert cells(bound_of("plate n in N { observed s[n] : {-1, 1} ~ [0.5, 0.5] }", s=[1, -1]), "s") == [1, -1]


def test_an_evidence_file(tmp_path):
    (tmp_path / "e.evid").write_text("1 1 2")
    assert cells(bound_of(WEATHER, tmp_path / "e.evid"), "grass") == [2]


def test_a_replaced_file_is_not_opened(tmp_path):
    model = LINE + 'data "line.csv"'
    assert cells(bound_of(model, {"u": [1], "y": [2]}, folder=tmp_path), "y") == [2]
    with pytest.raises(PlatesError, match=r"line\.csv"):
        bound_of(model, folder=tmp_path)
    (tmp_path / "line.csv").write_text("u,y\n1,2\n3,4\n")
    bound = bound_of(model, folder=tmp_path, y=[5, 6])
    assert (cells(bound, "u"), cells(bound, "y")) == ([1, 3], [5, 6])
    assert "y" not in bound_of(model, {"u": [9]}, folder=tmp_path).values


def test_literals_fill_their_plates_and_give_sizes():
    bound = bound_of("""
        param pi : simplex[K] = [0.3333, 0.3333, 0.3333]
        plate k in K { param mu[k] : real[D] = [[1, 2], [3, 4], [5, 6]]; param s[k] : positive = 2 }
        param shift : real[D] = 0
        param open : real[E] = 0
    """)
    assert (bound.sizes["K"], bound.sizes["D"]) == (3, 2)
    assert (cells(bound, "s"), cells(bound, "shift"), cells(bound, "mu")[2]) == ([2, 2, 2], [[0, 0]], [5, 6])
    assert cells(bound, "pi")[0] == pytest.approx([1 / 3] * 3)
    assert "open" not in bound.values


COUNTS = "plate n in N { observed c[n] ~ Poisson(1) }"
DIE = "const K = 3\np : simplex[K] ~ Dirichlet(1)\nplate n in N { observed x[n] ~ Categorical(p) }"


@pytest.mark.parametrize(
    ("model", "table", "values", "message"),
    [
        (COIN, None, {"x": [1, 2]}, r"x\[1\]: 2 is not a state of x"),
        (COIN, None, {"x": 1}, "takes an axis for each of n"),
        (COIN, None, {"y": [1]}, "no variable y"),
        (COIN, None, {"N": 3}, "set it"),
        (COIN, {"y": [1]}, {}, "no column x; its columns are y"),
        ("const N = 1\n" + COIN, None, {"x": [1, 0]}, "makes N 2, but the model sets it to 1"),
        (COUNTS, {"c": [1, -1]}, {}, "row 2, column c: c is a count"),
        (COUNTS, {"c": [1.5]}, {}, "whole number"),
        (DIE, None, {"x": [0, 1, 3]}, r"x\[2\]: 3 is not an element of K"),
        (DIE, None, {"x": list("abcd")}, "4 labels"),
        (LINE, {"y": [1]}, {}, "no column u"),
        (LINE, {"u": [1], "y": ["tall"]}, {}, "row 1, column y: 'tall' is not a number"),
        (LINE, None, {"u": [1], "y": [np.inf]}, "finite"),
        (LINE, None, {"u": [1, 2], "y": [1]}, "makes N 1, but the data for u makes it 2"),
        (MIXTURE + "data x = columns[a, b]", {"a": [1]}, {}, "no column b"),
        (MIXTURE, None, {"x": [[1, 2], [3]]}, "differ in length"),
        (RATINGS, {"j": [1], "r": [1]}, {}, "no column i"),
        (
            RATINGS,
            {"i": [1, 1], "j": [2, 2], "r": [1, 1]},
            {},
            "row 2, column j: the key i = 1, j = 2 repeats row 1",
        ),
        (RATINGS, {"i": [1, None], "j": [2, 2], "r": [1, 1]}, {}, "row 2, column i: it is missing"),
        (WEATHER, {"rain": [1]}, {}, r"1 is not a state of rain \(yes, no\)"),
        ("param p : simplex[2] = [0.5, 0.4]", None, {}, "0.9"),
        ("param S : cov[2] = [[1, 2], [2, 1]]", None, {}, "positive definite"),
    ],
)
def test_faults_name_their_cause(model, table, values, message):
    with pytest.raises(PlatesError, match=message):
        bound_of(model, *([table] if table else []), **values)
