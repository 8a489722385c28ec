import numpy as np
import pandas as pd
import pytest

from plates.data.binding.new_rows import case_columns, extend
from plates.data.writing.tabulate import element_labels, to_columns
from plates.data.writing.write import write_table
from plates.errors import DataError
from tests.data.support import (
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
    program_of,
)

HOMES = {"county": ["b", "a"], "y": [1, 2]}


def test_rows_are_appended_and_the_target_is_ignored():
    bound, at, _ = extend(bound_of(LINE, u=[1, 2], y=[3, 4]), "y", {"u": [5, 6], "y": ["not", "read"]})
    assert (at.tolist(), cells(bound, "u"), places(bound, "y")) == ([2, 3], [1, 2, 5, 6], [0, 1])
    with pytest.raises(DataError, match="no column u"):
        extend(bound, "y", {"y": [1]})


def test_rows_are_new_elements_whatever_their_keys_and_the_set_size():
    old = bound_of("const N = 2" + LINE, {"n": [1, 0], "u": [2, 1], "y": [4, 3]})
    bound, at, _ = extend(old, "y", {"n": [1, 0], "u": [5, 6]})
    assert bound.values["u"].array[at].tolist() == [5, 6]
    assert bound.sizes["N"] == 4


def test_a_new_label_extends_latent_variables_but_not_parameters():
    bound, at, _ = extend(bound_of(RADON, HOMES), "y", {"county": ["c", "a"]})
    assert (bound.labels["J"], cells(bound, "county"), at.tolist()) == (("b", "a", "c"), [0, 1, 2, 1], [2, 3])
    fitted = bound_of(RADON.replace("a[j] ~ Normal(0, 1)", "param a[j] : real = [1, 2]"), HOMES)
    assert cells(extend(fitted, "y", {"county": ["a"]})[0], "county") == [0, 1, 1]
    with pytest.raises(DataError, match="row 1, column county: 'c' is not a label of J"):
        extend(fitted, "y", {"county": ["c"]})


def test_groups_are_predicted_by_label():
    bound, at, _ = extend(bound_of(RADON, HOMES), "a", {"county": ["c", "c", "b"], "y": [5, 6, 7]})
    assert (at.tolist(), cells(bound, "y")) == ([2, 0], [1, 2, 5, 6, 7])


def test_vectors_join_by_label():
    old = bound_of(MIXTURE + "data x = columns[a, b]", {"a": [1], "b": [2]})
    bound, at, _ = extend(old, "z", {"b": [4], "a": [3]})
    assert (cells(bound, "x"), at.tolist()) == ([[1, 2], [3, 4]], [1])


def test_crossed_cells():
    old = bound_of(RATINGS, {"i": ["p", "q"], "j": [7, 8], "r": [1, 2]})
    bound, at, _ = extend(old, "r", {"i": ["q", "new"], "j": [7, 9]})
    labels = element_labels(bound, ("i", "j"))
    assert (labels["i"][at].tolist(), labels["j"][at].tolist()) == (["q", "new"], [7, 9])
    assert places(bound, "r") == [0, 4]


def test_new_documents_and_new_words():
    old = bound_of(LDA, {"d": [1, 1, 2], "w": list("abb")})
    bound, at, _ = extend(old, "theta", {"d": [1, 5, 1], "w": list("bab")})
    assert (at.tolist(), bound.sizes["N"].tolist(), cells(bound, "w")) == (
        [2, 3],
        [2, 1, 2, 1],
        [0, 1, 1, 1, 1, 0],
    )
    bound, at, _ = extend(old, "z", {"d": [2, 1], "w": list("aa")})
    assert (at.tolist(), bound.sizes["N"].tolist(), cells(bound, "w")) == ([4, 2], [3, 2], [0, 1, 0, 1, 0])
    with pytest.raises(DataError, match="'z' is not a label of V"):
        extend(old, "theta", {"d": [3], "w": ["z"]})


def test_a_chain_takes_a_new_sequence():
    bound, at, _ = extend(bound_of("const T = 5" + WALK, y=[1, 2, 3]), "z", {"t": [12, 10], "y": [8, 9]})
    assert (bound.labels["T"], cells(bound, "y"), at.tolist()) == ((10, 11, 12), [9, 8], [2, 0])
    bound, at, _ = extend(bound_of(WALKS, y=[[1, 2], [3]]), "z", {"s": [4, 4, 4], "y": [7, 8, 9]})
    assert (bound.sizes["T"].tolist(), cells(bound, "y"), at.tolist()) == ([3], [7, 8, 9], [0, 1, 2])


def test_cases():
    rows = pd.DataFrame({"rain": ["no", None], "grass": ["wet", "NA"]})
    columns = case_columns(program_of(WEATHER), rows)
    assert {name: column.tolist() for name, column in columns.items()} == {"rain": [1, -1], "grass": [0, 2]}
    bound, at, _ = extend(bound_of(WEATHER), "rain", rows)
    assert (at.tolist(), cells(bound, "grass"), "rain" in bound.values) == ([0, 1], [0, 2], False)
    heights = case_columns(program_of("h ~ Normal(0, 1)"), {"h": [1.5, None]})["h"]
    np.testing.assert_array_equal(heights, [1.5, np.nan])


@pytest.mark.parametrize(
    ("model", "table", "name"),
    [
        (RADON, HOMES, "y"),
        (LDA, {"d": ["x", "x", "y"], "w": ["=1+2", "b", "b"]}, "w"),
        (MIXTURE + "data x = columns[p0:p1]", {"p0": [1.5], "p1": [2]}, "x"),
        (MIXTURE, {"x": np.array([[1.5, 2], [3, 4]])}, "x"),
        (
            RATINGS + "data r = columns[a, b]\ndata i = columns[who]",
            {"who": [5, 3], "a": [1, 2], "b": [3, 4]},
            "r",
        ),
        (WALKS, {"s": list("aab"), "t": [5, 6, 1], "y": [1, 2, 3]}, "y"),
        ("plate n in N { observed S[n] : cov[2] ~ Wishart(3, eye(2)) }", {"S": np.eye(2)[None]}, "S"),
        (WEATHER, {"grass": ["dry"]}, "grass"),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_written_tables_bind_as_before(tmp_path, model, table, name, suffix):
    bound = bound_of(model, table)
    (columns,) = to_columns(bound, {name: bound.values[name].array}).values()
    write_table(columns, path := tmp_path / f"out{suffix}")
    again = bound_of(model, path)
    assert {key: cells(again, key) for key in bound.values} == {
        key: cells(bound, key) for key in bound.values
    }
    assert all(again.labels[size] == labels for size, labels in bound.labels.items())
