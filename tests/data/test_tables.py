import gzip
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from plates import limits
from plates.data.reading import delimited
from plates.data.reading.read import read_table
from plates.data.writing import write as writing
from plates.data.writing.write import write_table
from plates.errors import DataError, FormatError, LimitError
from plates.runtime.files import read_text, whole_file, write_whole
from tests.data.support import COIN, RADON, bound_of, cells, places

CLEAN = "county,y\nZürich,1.5\nBern,-2\nZürich,1200.25\n"


@pytest.fixture(params=["python", "duckdb"])
def saved(request, monkeypatch, tmp_path):
    """Saves a file, to be read by each of the two readers in turn."""
    if request.param == "duckdb":
        monkeypatch.setattr(delimited, "_WORTH_A_DATABASE", 0)
        monkeypatch.setattr(delimited, "_WORTH_SPLITTING", 0)
        monkeypatch.setattr(writing, "_WORTH_A_DATABASE", 0)

    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("county,y", " County ,Y"),
        CLEAN.replace("-2", "−2").replace("1200.25", '"1,200.25"'),
        CLEAN.replace("Bern,-2\n", "\n,\nBern,-2\n  \n"),
        "Radon, by county\nSource,survey\n\n" + CLEAN,
        "Radon,\n" + CLEAN,
    ],
    ids=lambda content: repr(content[:24]),
)
def test_files_as_people_save_them(saved, content):
    bound = bound_of(RADON, saved(content))
    assert (bound.labels["J"], cells(bound, "county")) == (("Zürich", "Bern"), [0, 1, 0])
    assert cells(bound, "y") == [1.5, -2, 1200.25]


def test_a_single_column(saved):
    bound = bound_of(COIN, saved("Tosses\n\nx\n1\n\n0\n\n"))
    assert (bound.sizes["N"], places(bound, "x")) == (3, [0, 2])
    assert read_table(saved("y\n1,5\n2\n3,25\n"))["y"].numbers.tolist() == [1.5, 2, 3.25]


def test_labels_keep_their_spelling(saved):
    assert bound_of(RADON, saved("county,y\n01,1\n1,2\n")).labels["J"] == ("01", 1)
    assert bound_of(RADON, saved(f"county,y\n{2**53 + 1},1\n{2**53},2\n")).labels["J"] == (2**53, 2**53 + 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("county,y\na,1\n\nb,tall\n", r"t\.csv, row 4, column y: 'tall' is not a number"),
        ("county,y\na,1\nb,2,3\nc,4\n", "row 3: it has 3 cells"),
        ("county,y\na,1\nb\nc,4\n", "row 3: it has 1 cell"),
        ('county,y\na,1\nb,2\n"c,2\nd,4\n', "row 4: a quotation mark"),
        ('county,y\na,1\nb,"2', "row 3: a quotation mark"),
        ("county;y\na;1.234\nb;2\n", "row 2, column y: 1.234 could hold"),
        ('county,y\na,"1,234"\nb,2\n', "row 2, column y: 1,234 could hold"),
        ("county;y\na;1,5\nb;2.5\n", "row 3, column y: 2.5 does not use"),
        ("county,y,y\na,1,2\n", "columns 2 and 3"),
        ("county,y\na,1\nb,2\nTotal,3\n", "row 4, column y: this row holds totals"),
    ],
)
def test_faults_name_the_row(saved, content, message):
    with pytest.raises(DataError, match=message):
        bound_of(RADON, saved(content))


def test_a_table_can_be_pickled(saved):
    assert pickle.loads(pickle.dumps(read_table(saved(CLEAN))))["y"].numbers[0] == 1.5


def test_parquet_parts_come_in_numeric_order(tmp_path):
    folder = tmp_path / "it's [here]"
    folder.mkdir()
    for part in (10, 2):
        pd.DataFrame({"county": [f"c{part}"] * 2, "y": [part, None]}).to_parquet(
            folder / f"part.{part}.parquet"
        )
    bound = bound_of(RADON, folder)
    assert (bound.labels["J"], cells(bound, "y"), places(bound, "y")) == (("c2", "c10"), [2, 10], [0, 2])


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv"])
def test_damaged_and_absent_files(tmp_path, name):
    with pytest.raises(FormatError, match="no such file"):
        read_table(tmp_path / name)
    (tmp_path / name).write_bytes(b"\x00\x01\x02\x00\x00\x81\x00")
    with pytest.raises(FormatError):
        read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.parquet", "o.parquet.gz", "o.xlsx"])
def test_written_tables_read_back(saved, name):
    labels = ["=1+2", "'=x", "-a", 'say "a, b"', "雨", "-3"]
    numbers = [0.1, np.nan, -1e-300, 3, 1e22, 0.25]
    write_table({"@label": labels, "y": numbers}, path := saved("", name))
    table = read_table(path)
    texts, codes = table["@label"].texts
    assert [texts[code] for code in codes] == labels
    np.testing.assert_array_equal(table["y"].numbers, numbers)


def test_labels_are_not_formulas(saved):
    assert write_table({"a": ["=1+2", None], "b": [-1, 2]}) == "a,b\n'=1+2,-1\n,2\n"
    assert read_table(saved(write_table({"y": [1.0, None]}))).length == 2
    write_table({"a": ["=1", None], "b": [np.nan, 2]}, path := saved("", "o.json"))
    assert json.loads(path.read_text()) == {"a": ["=1", None], "b": [None, 2]}


def test_files_are_written_whole(tmp_path):
    path = tmp_path / "out.txt.gz"
    write_whole(path, "first\r\n")
    path.chmod(0o640)
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), whole_file(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (read_text(path), list(tmp_path.iterdir())) == ("first\n", [path])
    write_whole(path, "first\r\n")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (before, 0o640)
    with pytest.raises(FormatError, match="folder does not exist"):
        write_whole(tmp_path / "absent" / "out.txt", "")


def test_the_size_limit_holds_after_decompression(tmp_path, monkeypatch):
    write_whole(tmp_path / "big.gz", "0" * 100_000)
    monkeypatch.setattr(limits, "file_bytes", 10_000)
    with pytest.raises(LimitError):
        read_text(tmp_path / "big.gz")


@pytest.mark.parametrize("odd_row", ["", ",\n", '"no",1\n'])
def test_a_long_table_of_few_labels(tmp_path, monkeypatch, odd_row):
    monkeypatch.setattr(delimited, "_WORTH_A_DATABASE", 0)
    monkeypatch.setattr(delimited, "_WORTH_SPLITTING", 0)
    (tmp_path / "t.csv").write_text("a,b\n" + "yes, 1\nno,\n" * 200 + odd_row + "maybe,2\n")
    table, quoted = read_table(tmp_path / "t.csv"), '"' in odd_row
    texts, codes = table["a"].texts
    assert [texts[code] for code in codes] == ["yes", "no"] * 200 + ["no"] * quoted + ["maybe"]
    np.testing.assert_array_equal(table["b"].numbers, [1, np.nan] * 200 + [1] * quoted + [2])
