"""Random models and tables: the answer is the same from every container, at any size and in any order."""

import csv
import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from scipy import special, stats

import plates
from plates import limits
from plates.data.reading import delimited
from plates.data.reading.columns import TextColumn
from plates.data.reading.read import read_table
from plates.data.streaming import stream
from plates.errors import PlatesError

DAY = dt.date(2024, 2, 20)
LABELS = [
    ["north", "North", "New York", "Zürich", "雨", 'a "b", c', "=1+2", "x;y"],
    [10, 7, -3, 2000, 0, 55],
    ["007", "7", "1E3", "1000", "+-1", "7.000"],
    [2**53 + offset for offset in range(5)],
    [2**62 + offset for offset in range(5)],
    [0.5, 1.25, -2.0, 1e-7, 3.0],
    [DAY + dt.timedelta(days) for days in (0, 3, 9, 40)],
    [dt.datetime(2024, 2, 20, hour) for hour in (0, 3, 9, 23)],
]


def blanked(rng, values):
    """With some cells missing, but never the first."""
    gone = rng.random(len(values)) < rng.choice([0, 0.2])
    return [
        None if blank and row else value for row, (value, blank) in enumerate(zip(values, gone, strict=True))
    ]


def drawn(rng, pool, count):
    return [pool[at] for at in rng.integers(len(pool), size=count)]


def normal_evidence(y, covariance):
    known = np.array([value is not None for value in y])
    return stats.multivariate_normal(cov=covariance[np.ix_(known, known)]).logpdf(
        np.array(y)[known].astype(float)
    )


def regression(rng, count):
    """Each of these gives a model, a table and the log evidence."""
    groups, scale = drawn(rng, LABELS[rng.integers(len(LABELS))], count), rng.integers(1, 4)
    x, y = (
        rng.normal(size=count).round(rng.integers(4)),
        blanked(rng, rng.normal(size=count).round(3).tolist()),
    )
    text = f"""
    b ~ Normal(0, {scale}); plate j in J {{ a[j] ~ Normal(0, 1) }}
    plate n in N {{ input g[n] : index[J]; input x[n] : real; observed y[n] ~ Normal(a[g[n]] + b * x[n], 1) }}
    """
    together = np.array([[one == other for one in groups] for other in groups])
    covariance = np.eye(count) + together + scale**2 * np.outer(x, x)
    return text, {"g": groups, "x": x.tolist(), "y": y}, normal_evidence(y, covariance)


def die(rng, count):
    rolls, prior = blanked(rng, drawn(rng, LABELS[rng.integers(len(LABELS))], count)), rng.integers(1, 4)
    text = f"p : simplex[K] ~ Dirichlet({prior}); plate n in N {{ observed y[n] ~ Categorical(p) }}"
    counts = np.array([rolls.count(face) for face in set(rolls) - {None}])
    total = prior * len(counts)
    evidence = (special.gammaln(prior + counts) - special.gammaln(prior)).sum()
    evidence += special.gammaln(total) - special.gammaln(total + counts.sum())
    return text, {"y": rolls, "other": list(range(count))}, evidence


def coin(rng, count):
    sides = [[0, 1], [False, True], ["no", "yes"], [0.0, 1.0]][rng.integers(4)]
    tosses = blanked(rng, drawn(rng, sides, count))
    text = "p ~ Beta(1, 1); plate n in N { observed y[n] ~ Bernoulli(p) }"
    return (
        text,
        {"y": tosses, "other": list(range(count))},
        special.betaln(*(1 + tosses.count(side) for side in sides)),
    )


def walk(rng, count):
    steps = np.append([0, 1], 2 + rng.choice(3 * count, count - 2, replace=False))
    times = [
        lambda step: 1990 + step,
        lambda step: DAY + dt.timedelta(step),
        lambda step: DAY + dt.timedelta(weeks=step),
        lambda step: dt.date(2020 + step // 12, 1 + step % 12, 1),
        lambda step: dt.datetime(2024, 2, 28, 23) + dt.timedelta(minutes=10 * step),
        lambda step: int(f"{DAY + dt.timedelta(step):%Y%m%d}"),
    ][rng.integers(6)]
    y = blanked(rng, rng.normal(size=count).round(3).tolist())
    text = "plate t in T { z[t] ~ Normal(0, 1) if t == 0 else Normal(z[t-1], 1); observed y[t] ~ Normal(z[t], 1) }"
    covariance = np.eye(count) + 1 + np.minimum.outer(steps, steps)
    return text, {"t": list(map(times, steps.tolist())), "y": y}, normal_evidence(y, covariance)


def rows_of(table, rows):
    return {name: [cells[row] for row in rows] for name, cells in table.items()}


def as_csv(path, table, delimiter):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([list(table), *zip(*table.values(), strict=True)])
    return path


def as_sheet(path, table):
    with xlsxwriter.Workbook(
        path, {"strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}
    ) as book:
        sheet = book.add_worksheet()
        for number, (name, cells) in enumerate(table.items()):
            long = any(
                type(cell) is int and cell >= 2**53 for cell in cells
            )  # which a sheet holds only as text
            sheet.write_column(0, number, [name, *(str(cell) if long and cell else cell for cell in cells)])
    return path


def as_parts(folder, table, parts):
    folder.mkdir()
    for number, rows in enumerate(parts):
        pl.DataFrame(table)[rows.tolist()].write_parquet(folder / f"{number}.parquet", row_group_size=7)
    return folder


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make", [regression, die, coin, walk])
def test_every_container_gives_the_same_answer(make, seed, tmp_path, monkeypatch):
    rng = np.random.default_rng([seed, len(make.__name__)])
    count = int(rng.integers(8, 30))
    text, table, expected = make(rng, count)
    model, order = plates.parse(text), rng.permutation(count)
    shuffled, halves = rows_of(table, order), np.array_split(order, 2)
    frame, folder = (
        pd.DataFrame({name: pd.array(cells) for name, cells in table.items()}),
        as_parts(tmp_path / "parts", table, halves),
    )
    file = as_csv(tmp_path / "t.csv", shuffled, str(rng.choice([",", "\t", "|"])))

    def check(name, *tables, **values):
        assert model.observe(*tables, **values).log_evidence() == pytest.approx(expected, abs=1e-8), name

    check("lists", table)
    check("reordered", shuffled)
    check("arrays", {name: np.array(cells) for name, cells in shuffled.items()})
    check("pandas", frame.iloc[order])
    check("series", {name: frame[name].iloc[rng.permutation(count)] for name in table})
    check("polars", pl.DataFrame(shuffled))
    check("small CSV", file)
    check("xlsx", as_sheet(tmp_path / "t.xlsx", shuffled))
    check("Parquet", folder)
    check(
        "two tables",
        pl.DataFrame(rows_of(table, halves[0])),
        as_csv(tmp_path / "b.csv", rows_of(table, halves[1]), ","),
    )
    if make is not walk:
        check("values", **{name: cells for name, cells in shuffled.items() if name != "other"})
    monkeypatch.setattr(delimited, "_WORTH_A_DATABASE", 0)
    for most in (0, 2**24):
        monkeypatch.setattr(delimited, "_WORTH_SPLITTING", most)
        check("large CSV", file)
    if make is not walk:
        monkeypatch.setattr(limits, "table_bytes", 8 * count - 1)
        monkeypatch.setattr(stream, "PIECES_IN_LIMIT", 1)
        assert model.observe(folder).bound.stream is not None
        check("streamed Parquet", folder)


CELLS = [
    *(
        "1",
        "2",
        "0",
        "-3",
        "+4",
        "007",
        "-0",
        "1.0",
        "2.50",
        ".5",
        "5.",
        "1e3",
        "1E-2",
        "1e999",
        "+-1",
        "1_000",
        "0x1F",
    ),
    *(
        "",
        " ",
        "\t",
        "\xa0",
        "NA",
        " NA ",
        "nan",
        "NAN",
        "inf",
        "?",
        "true",
        " 6",
        "7 ",
        "１",
        "−2",
        "5%",
        "$3",
        "1 000",
    ),
    *(
        '"8"',
        '"1,5"',
        '"1,234"',
        "1.234",
        '""',
        '"a ""b"""',
        '"a\nb"',
        '5" pipe',
        '"a"b',
        ' "c"',
        '"d" ',
        "'=1",
        "#DIV/0!",
    ),
]


def reading(path):
    """All that can be asked of each column, or the refusal."""
    try:
        table = read_table(path)
    except PlatesError as error:
        return str(error)
    found = []
    for column in map(table.column, range(len(table.headers))):
        for ask in (labels_of, lambda column: [repr(number + 0.0) for number in column.numbers.tolist()]):
            try:
                found.append(ask(column))
            except PlatesError as error:
                found.append(str(error))
    return found


def labels_of(column):
    labels = [*np.array(column.coded.labels, object), ""]
    return [labels[code] for code in column.coded.codes]


@pytest.mark.parametrize("seed", range(4))
def test_a_file_reads_the_same_at_any_size(seed, tmp_path, monkeypatch):
    rng, path = np.random.default_rng(seed), tmp_path / "t.csv"
    for _ in range(12):
        delimiter, width = rng.choice([",", ";", "|"]), rng.integers(1, 4)
        pools = [["1", "2", *drawn(rng, CELLS, 2)] for _ in range(width)]
        rows = [list("abc")[:width], *zip(*(drawn(rng, pool, 5) for pool in pools), strict=True)]
        path.write_text(text := "".join(delimiter.join(row) + "\n" for row in rows), encoding="utf-8")
        monkeypatch.setattr(delimited, "_WORTH_A_DATABASE", 10**6)
        monkeypatch.setattr(delimited, "_WORTH_SPLITTING", 0)
        small = reading(path)
        monkeypatch.setattr(delimited, "_WORTH_A_DATABASE", 0)
        for most in (0, 2**22):
            monkeypatch.setattr(delimited, "_WORTH_SPLITTING", most)
            assert reading(path) == small, text
        with monkeypatch.context() as slowly:
            slowly.setattr(TextColumn, "plain", None)
            assert reading(path) == small, text
