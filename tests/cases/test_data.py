"""Data that must not be dropped, shifted or merged, and ordinary files that must be read."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

import plates
from plates import limits
from plates.__main__ import main
from plates.data.reading import delimited
from plates.data.reading.read import read_table
from plates.errors import DataError, FormatError
from tests.data.support import COIN, LINE, MIXTURE, RADON, RATINGS, WALK, WALKS, bound_of, cells, places

MEAN = "m ~ Normal(0, 1); plate n in N { observed x[n] ~ Normal(m, 1) }"
SOIL = RADON + "plate j in J { input u[j] : real }"
LEVEL = """
plate t in T {
  z[t] ~ Normal(10, 10) if t == 0 else Normal(z[t-1], 1)
  observed y[t] ~ Normal(z[t], 1)
}
"""
SMOKING = """
smoke : {yes, no} ~ [0.5, 0.5]
lung : {yes, no} ~ switch smoke { yes: [0.1, 0.9]; no: [0.01, 0.99] }
xray : {yes, no} ~ switch lung { yes: [0.9, 0.1]; no: [0.2, 0.8] }
"""
HOMES = pd.DataFrame({"county": ["south", "north", "south"], "y": [1.0, 2.0, 3.0], "u": [5.0, 7.0, 5.0]})


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(params=["small", "large"])
def sized(request, monkeypatch, saved):
    """Saves a delimited file, which is read as a small one and then as a large one."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "_WORTH_A_DATABASE", 0)
        monkeypatch.setattr(delimited, "_WORTH_SPLITTING", 0)
    return saved


@pytest.fixture(params=["held", "streamed"])
def either_way(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(limits, "table_bytes", 15)


def parquet(path, columns, names=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, names=names), path)
    return path


def workbook(path, sheets, hidden=()):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            sheet.hide() if name in hidden else sheet.activate()
    return path


def by_label(bound, name, size):
    return dict(zip(bound.labels[size], cells(bound, name), strict=True))


# Several tables.


def test_tables_with_the_same_columns_give_the_rows_of_all(saved, capsys):
    a, b, model = saved("x\n1\n2\n", "a.csv"), saved("X\n9\n", "b.csv"), saved(MEAN, "m.plate")
    assert plates.load(model).observe(a, b).query("m").mean == pytest.approx(3)
    assert plates.load(model).observe(a, pd.DataFrame({"x": [9]})).query("m").mean == pytest.approx(3)
    assert plates.load(model).observe(a).observe(b).query("m").mean == pytest.approx(4.5)
    assert main(["query", str(model), "P(m)", "--data", str(a), "--data", str(b)]) == 0
    assert "3 values of x" in capsys.readouterr().out


@pytest.mark.parametrize(("together", "mean"), [(True, 3), (False, 4.5)])
def test_a_saved_model_names_the_tables_that_count(saved, tmp_path, together, mean):
    a, b, model = saved("x\n1\n2\n", "a.csv"), saved("x\n9\n", "b.csv"), plates.parse(MEAN)
    (model.observe(a, b) if together else model.observe(a).observe(b)).save(tmp_path / "m.plate", tables=True)
    assert plates.load(tmp_path / "m.plate").query("m").mean == pytest.approx(mean)


def test_parquet_files_given_together(tmp_path, either_way):
    a, b = parquet(tmp_path / "a.parquet", {"x": [1, 2]}), parquet(tmp_path / "b.parquet", {"x": [9.5, 0.5]})
    assert plates.parse(MEAN).observe(a, b).query("m").mean == pytest.approx(13 / 5)


def test_each_of_several_tables_is_read_in_its_own_way(saved):
    a = saved("u,y\n1,2.5\n", "a.csv")
    assert cells(bound_of(LINE, a, saved("y;u\n3,5;2\n", "b.csv")), "y") == [2.5, 3.5]
    assert places(bound_of(LINE, a, saved("u\n2\n", "b.csv")), "y") == [0]
    with pytest.raises(DataError, match=r"b\.csv, row 3, column y"):
        bound_of(LINE, a, saved("u,y\n1,2\n3,tall\n", "b.csv"))
    with pytest.raises(DataError, match=r"b\.csv has no column y"):
        bound_of(LINE, a, saved("u,why\n1,2\n", "b.csv"))
    with pytest.raises(DataError, match="both give u"):
        bound_of(SOIL, HOMES, {"j": ["north", "south"], "u": [1, 2]})


# Values that carry labels.


@pytest.mark.parametrize(
    "u",
    [HOMES.groupby("county").u.mean(), pd.Series([7, 5], ["north", "south"]), {"north": 7, "south": 5}],
    ids=["grouped", "series", "dict"],
)
def test_values_are_matched_by_their_labels(u):
    model, homes = plates.parse(SOIL), HOMES[["county", "y"]]
    for observed in (
        model.observe(homes, u=u),
        model.observe(u=u).observe(homes),
        model.observe(county=homes.county, y=homes.y, u=u),
        model.observe({"county": homes.county[:2], "y": homes.y[:2], "u": u}),
        model.observe(homes, pd.DataFrame({"u": pd.Series(u)}).rename_axis(None)),
    ):
        assert by_label(observed.bound, "u", "J") == {"south": 5, "north": 7}


def test_whole_numbers_as_labels():
    homes = {"county": [30, 10, 20], "y": [1, 2, 3]}
    for u in (pd.Series([3, 1, 2], [30, 10, 20]), {30: 3, 10: 1, 20: 2}):
        assert by_label(bound_of(SOIL, homes, u=u), "u", "J") == {10: 1, 20: 2, 30: 3}
    with pytest.raises(DataError, match="name the index"):
        bound_of(SOIL, {"county": [0, 1], "y": [1, 2]}, u=pd.Series([3, 1], [1, 0]))


def test_labels_that_cannot_be_matched_are_refused():
    with pytest.raises(DataError, match="none of its labels"):
        bound_of(SOIL, HOMES[["county", "y"]], u=pd.Series([1, 2], ["N", "S"]))
    with pytest.raises(DataError, match="give both with labels"):
        text = SOIL + "; plate j in J { input v[j] : real }"
        bound_of(text, HOMES[["county", "y"]], u={"north": 7, "south": 5}, v=[1, 2])


def test_series_are_lined_up_with_each_other():
    frame = pd.DataFrame({"n": [3, 1, 2], "u": [30.0, 10.0, 20.0], "y": [3.0, 1.0, 2.0]})
    for table in (frame, frame.set_axis(list("abc")), frame.set_axis([9, 4, 7])):
        y = table.y.sort_values()
        for bound in (
            bound_of(LINE, u=table.u, y=y),
            bound_of(LINE, {"u": table.u, "y": y}),
            bound_of(LINE, table[["u"]], y=y),
            bound_of(LINE, table[["n", "u"]], y=y),
            bound_of(LINE, u=table.u.to_numpy(), y=table.y),
        ):
            assert cells(bound, "u") == [10 * value for value in cells(bound, "y")]


def test_series_as_the_cases_of_a_network():
    smoke, lung = pd.Series(["yes", "no"], ["a", "b"]), pd.Series(["no", "yes"], ["b", "a"])
    assert cells(bound_of(SMOKING, smoke=smoke, lung=lung).cases, "lung") == [0, 1]
    assert cells(bound_of(SMOKING, lung=lung[:1]), "lung") == [1]


def test_both_axes_of_a_frame_are_labels():
    wide = pd.DataFrame([[1, 2], [3, 4]], ["bo", "ann"], ["b", "a"])
    for r in (wide, wide.stack(), wide.T.to_dict(), wide.rename_axis("i").rename_axis("j", axis=1).T.stack()):
        assert cells(bound_of("const N = {ann, bo}; const M = {a, b}" + RATINGS, r=r), "r") == [4, 3, 2, 1]
    for x in (wide, pl.from_pandas(wide), wide.to_dict("records")):
        assert cells(bound_of("const D = {a, b}" + MIXTURE, x=x), "x") == [[2, 1], [4, 3]]


def test_set_matches_by_labels():
    text = RADON.replace("a[j] ~ Normal(0, 1)", "param a[j]")
    for a in ({"north": 7, "south": 5}, pd.Series([7, 5], ["north", "south"])):
        for model in (plates.parse(text).observe(HOMES).set(a=a), plates.parse(text).set(a=a).observe(HOMES)):
            assert by_label(model.bound, "a", "J") == {"south": 5, "north": 7}


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_categories_keep_their_order(library):
    levels, seen = ["low", "mid", "high"], ["high", "low", "high", "high"]
    if library == "pandas":
        frame = pd.DataFrame({"t": pd.Categorical(seen, levels, ordered=True)})
    else:
        frame = pl.DataFrame({"t": pl.Series(seen, dtype=pl.Enum(levels))})
    learnt = plates.learn(frame, prior=0)
    assert learnt.program.declarations["t"].type.states == tuple(levels)
    assert learnt.query("P(t >= mid)") == pytest.approx(0.75)
    die = plates.parse("p : simplex[K] ~ Dirichlet(1); plate n in N { observed t[n] ~ Categorical(p) }")
    for model in (die.observe(frame), die.observe(t=frame["t"])):
        assert_allclose(model.query("p").mean, np.array([2, 1, 4]) / 7)


@pytest.mark.parametrize("header", ["smok", "smoek", "smokes"])
def test_a_misspelt_column(header):
    model, rows = plates.parse(SMOKING), {header: ["yes"], "xray": ["yes"]}
    with pytest.raises(DataError, match=f"column {header}; did you mean smoke"):
        model.predict("lung", rows)
    with pytest.raises(DataError, match=f"column {header}; did you mean smoke"):
        model.observe(rows).query("lung")
    assert model.observe(rows, smoke="no").query("lung").given == "xray = yes, smoke = no"
    assert len(model.predict("lung", {"lungs": ["yes"], "name": ["a"], "xray": ["yes"]}).probs) == 1


def test_codes_that_could_count_from_0_or_from_1():
    die = "p : simplex[K] ~ Dirichlet({}); plate n in N {{ observed x[n] ~ Categorical(p) }}".format
    table, uneven = {"x": [1, 1, 1, 2]}, die("[1, 2, 3]")
    with pytest.raises(DataError, match="counted from 0 or from 1"):
        bound_of("const K = 3;" + uneven, table)
    assert cells(bound_of("const K = {1, 2, 3};" + uneven, table), "x") == [0, 0, 0, 1]
    assert cells(bound_of("const K = {0, 1, 2};" + uneven, table), "x") == [1, 1, 1, 2]
    assert cells(bound_of("const K = 3;" + uneven, **table), "x") == [1, 1, 1, 2]
    assert cells(bound_of("const K = 3;" + die(1), table), "x") == [1, 1, 1, 2]


# Dates.


@pytest.mark.parametrize(
    ("dates", "steps", "unit"),
    [
        (["2024-03-01", "2024-03-02", "2024-03-12"], [0, 1, 11], "1 day"),
        ([20240131, 20240201, 20240202], [0, 1, 2], "1 day"),
        (["3/13/2024", "3/2/2024", "3/1/2024"], [12, 1, 0], "1 day"),
        (["13.03.2024", "02.03.2024", "01.03.2024"], [12, 1, 0], "1 day"),
        (["1 Mar 2024", "8 Mar 2024", "29 Mar 2024"], [0, 1, 4], "1 week"),
        (["2024-02-29", "2024-03-01", "2024-03-04"], [0, 1, 2], "1 weekday"),
        (["2024-01-01", "2024-02-01", "2024-05-01"], [0, 1, 4], "1 month"),
        (["2024-01-31", "2024-02-29", "2024-04-30"], [0, 1, 3], "1 month"),
        (["2024-12", "2024-11", "2025-02"], [1, 0, 3], "1 month"),
        ([202412, 202501, 202503], [0, 1, 3], "1 month"),
        (pd.PeriodIndex(["2024-03-01", "2024-03-08", "2024-03-29"], freq="W"), [0, 1, 4], "1 week"),
        (
            ["2024-03-01 00:00:00.5", "2024-03-01 00:00:01", "2024-03-01 00:00:02"],
            [0, 1, 3],
            "500 milliseconds",
        ),
        (["05-JAN-2024", "02-JAN-2024", "01-JAN-2024"], [4, 1, 0], "1 day"),
        (["01jan2024", "02jan2024", "05jan2024"], [0, 1, 4], "1 day"),
        (["2024.03.01", "2024.03.02", "2024.03.05"], [0, 1, 4], "1 day"),
        (["2020-W52", "2020-W53", "2021-W03"], [0, 1, 4], "1 week"),
        (["2020M01", "2020M02", "2020M05"], [0, 1, 4], "1 month"),
        (["Q1 2021", "Q2 2020", "Q1 2020"], [4, 1, 0], "3 months"),
        (["2023Q4", "2024Q1", "2024Q3"], [0, 1, 3], "3 months"),
        (["2020-07-01", "2021-07-01", "2024-07-01"], [0, 1, 4], "1 year"),
        (["2024-03-01 23:45", "2024-03-02T00:00", "2024-03-02 00:30"], [0, 1, 3], "15 minutes"),
    ],
)
def test_dates_are_times(dates, steps, unit):
    model, y = plates.parse(LEVEL), [10, 11, 20]
    found, expected = (model.observe({"t": t, "y": y}).query("z") for t in (dates, steps))
    assert_allclose(found.mean, expected.mean)
    assert f"t in steps of {unit}" in found.given


def test_the_level_after_a_gap_of_ten_days():
    model, y = (
        plates.parse(LEVEL),
        pd.Series([10, 11, 20], pd.to_datetime(["2024-03-01", "2024-03-02", "2024-03-12"])),
    )
    for observed in (
        model.observe({"t": y.index, "y": y.to_numpy()}),
        model.observe(y=y),
        model.observe(y.to_frame("y")),
    ):
        assert observed.query('z["2024-03-12"]').mean == pytest.approx(19.1998, abs=1e-4)
        assert observed.set(T=14).bound.labels["T"][-4:] == tuple(f"2024-03-{day}" for day in range(11, 15))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["3/1/2024", "2/1/2024", "1/1/2024"], "could be 2024-01-03 or 2024-03-01"),
        (["2024-03-01", "3/2/2024", "2024-03-03"], "written alike"),
        (["2024-02-28", "2024-02-30", "2024-03-01"], "valid"),
        (["2020-01-01 00:00:01", "2022-01-01 00:00:00", "2024-01-01 00:00:00"], "too many steps"),
        (pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"), "summer time"),
        ([0.5, 1.0, 4.5], "equal steps"),
        (["10:00", "09:00", "08:00"], "equal steps forward"),
        (["09:00", "09:05", "10:00"], "equal steps"),
    ],
)
def test_times_that_make_no_steps(times, message):
    with pytest.raises(DataError, match=message):
        bound_of(WALK, {"t": times, "y": [1, 2, 3]})


def test_dates_in_sequences_columns_and_inputs():
    days = ["2024-03-05", "2024-03-01", "2024-03-02"]
    ragged = bound_of(WALKS, {"s": list("aab"), "t": days, "y": [1, 2, 3]})
    assert (ragged.sizes["T"].tolist(), places(ragged, "y")) == ([5, 1], [0, 4, 5])
    assert ragged.ragged_labels["T"].tolist() == [f"2024-03-0{day}" for day in (1, 2, 3, 4, 5, 2)]
    wide = bound_of(WALKS.replace("T[s]", "T"), y=pd.DataFrame([[1, 2, 3]], columns=days))
    assert (cells(wide, "y"), places(wide, "y")) == ([2, 3, 1], [0, 1, 4])
    visits = WALK.replace("observed y[t]", "y[t]") + "plate n in N { input day[n] : index[T] }"
    for day in (days, [5, 1, 2]):
        assert cells(bound_of(visits, {"day": day}), "day") == [4, 0, 1]


def test_new_dates_take_the_steps_of_the_old():
    model = plates.parse(LEVEL).observe({"t": ["2024-03-01", "2024-03-02"], "y": [1, 2]})
    found = model.predict("z", {"t": ["2024-04-01", "2024-04-08"], "y": [10, 20]})
    assert_allclose(found.mean, model.predict("z", {"t": [0, 7], "y": [10, 20]}).mean)


@pytest.mark.parametrize("moment", ["2024-03-01", "2024-03-01 10:30:00", "2024-03-01 10:30:00.250000+00:00"])
def test_a_date_has_one_label_in_every_container(saved, tmp_path, moment):
    frame = pd.DataFrame({"county": pd.to_datetime([moment]), "y": [1.0]})
    polars = pl.from_pandas(frame)
    tables = [frame, polars, saved(frame.to_csv(), "a.csv"), saved(polars.write_csv(), "b.csv")]
    tables += [
        parquet(tmp_path / "t.parquet", frame),
        {"county": [dt.datetime.fromisoformat(moment)], "y": [1]},
    ]
    assert {bound_of(RADON, table).labels["J"] for table in tables} == {(moment,)}


# Parquet.


def test_only_folders_inside_the_table_make_columns(tmp_path, either_way):
    folder = tmp_path / "x=0" / "parts"
    parquet(folder / "u=2" / "0.parquet", {"x": [1.0, 2.0], "y": [1.0, 2.0]})
    parquet(folder / "u=3" / "0.parquet", {"x": [9.0], "y": [9.0]})
    assert plates.parse(MEAN).observe(folder).query("m").mean == pytest.approx(3)
    assert plates.parse(LINE).observe(folder).query("b").mean == pytest.approx(33 / 18)


def test_parquet_headers_that_differ_in_case(tmp_path, either_way):
    both = parquet(tmp_path / "both.parquet", [[50.0, 60.0, 70.0], [1.0, 2.0, 9.0]], ["X", "x"])
    parquet(tmp_path / "parts" / "0.parquet", {"x": [1.0, 2.0]})
    parquet(tmp_path / "parts" / "1.parquet", {"s": [{"x": 5}], "X": [9]})
    numbered = parquet(tmp_path / "numbered.parquet", {"file_row_number": [7, 7, 7], "x": [1.0, 2.0, 9.0]})
    for table in (both, tmp_path / "parts", numbered):
        assert plates.parse(MEAN).observe(table).query("m").mean == pytest.approx(3)


def test_long_ids_stay_apart(saved, tmp_path):
    ids = [123456789012345678, 123456789012345679, None]
    decimals = pa.array([Decimal(ids[0]), Decimal(ids[1]), None], pa.decimal128(20, 0))
    frames = [pa.table({"county": column, "y": [1, 2, 3]}) for column in (ids, decimals)]
    tables = [parquet(tmp_path / f"{number}.parquet", frame) for number, frame in enumerate(frames)]
    tables += [*map(pl.from_arrow, frames), pd.DataFrame({"county": pd.array(ids, "Int64"), "y": 1})]
    tables += [
        {"county": [*ids[:2], np.nan], "y": [1, 2, 3]},
        saved(f"county,y\n{ids[0]},1\n{ids[1]},2\n,3\n"),
    ]
    assert {bound_of(RADON, table).labels["J"] for table in tables} == {tuple(ids[:2])}
    with pytest.raises(DataError, match="too long for a float"):
        bound_of(RADON, {"county": np.array(ids[:2], float), "y": [1, 2]})


# Delimited files and sheets.


@pytest.mark.parametrize("label", ["1E3", "1000.000", "01000", "1000."])
def test_labels_that_only_look_alike(sized, label):
    assert set(bound_of(RADON, sized(f"county,y\n{label},1\n1000,2\n")).labels["J"]) == {label, 1000}


@pytest.mark.parametrize("cell", ["+-1", "1_0", "NAN", "-nan", "inf"])
def test_cells_that_are_not_numbers(sized, cell):
    with pytest.raises(DataError, match=r"row 3, column x: .* is not a number"):
        bound_of(MEAN, sized(f"n,x\n1,1\n2,{cell}\n"))


def test_a_hidden_sheet_is_passed_over(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"Old": [["x"], [50]], "New": [["x"], [4]]}, hidden=["Old"])
    answer = plates.parse(MEAN).observe(path).query("m")
    assert (answer.mean, answer.given) == (pytest.approx(2), "1 value of x, rows from the sheet New")


def test_text_is_read_in_its_own_encoding(saved):
    table = read_table(saved("ok\n" + "✓\n✗\n" * 25))
    assert table["ok"].texts[0] == ["✓", "✗"]
    text = """<?xml version="1.0" encoding="windows-1251"?><BIF VERSION="0.3"><NETWORK>
    <VARIABLE><NAME>a</NAME><OUTCOME>да</OUTCOME><OUTCOME>нет</OUTCOME></VARIABLE>
    <DEFINITION><FOR>a</FOR><TABLE>0.5 0.5</TABLE></DEFINITION></NETWORK></BIF>"""
    for encoding in (
        "windows-1251",
        "utf-8",
        "utf-16",
    ):  # an editor may save it anew under the old declaration
        assert plates.load(saved(text.encode(encoding), "t.xml")).program.declarations["a"].type.states == (
            "да",
            "нет",
        )


def test_a_second_header(saved):
    rows = "yes,no\nno,no\nyes,yes\n" * 4
    with pytest.raises(DataError, match=r"row 2, column a: .* second header"):
        plates.learn(saved("a,b\nResponse,Response\n" + rows))
    assert plates.learn(saved("a,b\nmaybe,no\n" + rows)).program.declarations["a"].type.states[0] == "maybe"


@pytest.mark.parametrize(
    "content",
    [
        '"county" "y"\n"1" "New York" 0.5288\n"2" "b" -1200.5\n',
        '"county","y"\n"1","New York",0.5288\n"2","b",-1200.5\n',
        "county\ty\nr1\tNew York\t0.5288\nr2\tb\t-1200.5\n",
        'county y\n1 "New York" 0.5288\n2 b -1200.5\n',
        'county      y\n"New York"  0.5288\nb           -1200.5\n',
        "county,y\nNew\xa0York,0.5288\nb,-1200.5\n",
        "county,y\nNew York,52.88%\nb,-120050 %\n",
        'county,y\nNew York,$0.5288\nb,"-$1,200.50"\n',
        'county,y\nNew York,0.5288\nb,"($1,200.50)"\n',
        "county;y\nNew York;0,5288 €\nb;-1.200,50 €\n",
        "county,y\nNew York,0.5288\nb,-1200.5\n,\nAll figures are provisional,\nSource: survey, 2020\n",
        "county,y\nNew York,0.5288\nb,-1200.5\n* provisional figure\n",
        f"county,y,essay\nNew York,0.5288,{'word ' * 30_000}\nb,-1200.5,\n",
    ],
    ids=lambda content: repr(content[:40]),
)
def test_ordinary_files(sized, content):
    bound = bound_of(RADON, sized(content))
    assert (bound.labels["J"], cells(bound, "y")) == (("New York", "b"), [0.5288, -1200.5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("county,y\na,1,5\nb,2,5\n", "it has 3 cells"),
        ("county,y\n1,1,5\n2,2,5\n", "it has 3 cells"),
        ("county,y\na,$1\nb,€2\n", "one unit"),
        ("county,y\na,50%\nb,45\n", "one unit"),
    ],
)
def test_files_that_only_resemble_those(sized, content, message):
    with pytest.raises(DataError, match=message):
        bound_of(RADON, sized(content))


def test_a_last_row_with_blanks_is_no_note(sized):
    assert bound_of(RADON, sized("county,y\na,1\nNew York,\n")).sizes["N"] == 2
    assert read_table(sized("town\nOld Town\n\nNew York\n")).length == 3


def test_notes_under_a_sheet(tmp_path):
    rows = [["county", "y"], ["a", 1], ["b", 2], [], ["Figures are provisional"], ["Source:", "survey"]]
    assert bound_of(RADON, workbook(tmp_path / "t.xlsx", {"Data": rows})).labels["J"] == ("a", "b")


def test_numbers_written_as_text_in_a_sheet(tmp_path):
    rows = [["u", "y"], ["1.500", 1.234], ["(2)", "1.200,5"], ["3-", 7]]
    bound = bound_of(LINE, workbook(tmp_path / "t.xlsx", {"Data": rows}))
    assert (cells(bound, "u"), cells(bound, "y")) == ([1500, -2, -3], [1.234, 1200.5, 7])


def test_durations_are_seconds():
    waits = [dt.timedelta(seconds=90), None, dt.timedelta(hours=36)]
    for frame in (pl.DataFrame({"x": waits, "county": waits}), pd.DataFrame({"x": waits, "county": waits})):
        assert cells(bound_of(MEAN, frame), "x") == [90, 129_600]
        assert bound_of(RADON, frame).labels["J"] == ("00:01:30", "36:00:00")


def test_bytes_that_are_no_text(saved):
    with pytest.raises(FormatError, match="not text"):
        bound_of(COIN, saved(b"x\n\x00\x81\x8d"))


# Other tools.


def test_xdsl_and_pyagrum(tmp_path):
    pyagrum = pytest.importorskip("pyagrum")
    asia = plates.load("examples/asia.plate")
    asia.save(tmp_path / "asia.bif")
    pyagrum.saveBN(pyagrum.loadBN(str(tmp_path / "asia.bif")), str(tmp_path / "theirs.xdsl"))
    assert plates.load(tmp_path / "theirs.xdsl").query("P(dysp = yes)") == pytest.approx(0.436, abs=1e-4)
    plates.parse(SMOKING).save(tmp_path / "ours.xdsl")
    found = pyagrum.getPosterior(pyagrum.loadBN(str(tmp_path / "ours.xdsl")), target="lung").toarray()
    assert_allclose(found, [0.055, 0.945])
    asia.save(tmp_path / "ours.xdsl")  # it would misread the tables with two parents
    with pytest.raises(pyagrum.GumException):
        pyagrum.loadBN(str(tmp_path / "ours.xdsl"))


def test_arviz_keeps_names_that_it_uses_itself():
    pytest.importorskip("arviz")
    samples = plates.parse(
        "chain ~ Normal(5, 1); const draw = {a, b}; plate d in draw { x[d] ~ Normal(0, 1) }"
    ).sample(20, seed=0)
    posterior = samples.to_arviz().posterior
    assert_allclose(posterior["chain_"].values.ravel(), samples["chain"])
    assert posterior["x"].dims == ("chain", "draw", "draw_")
