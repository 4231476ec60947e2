import codecs
import csv
from datetime import date, timedelta
from functools import partial

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tanoak.tables._diagnostics import TableDiagnostics
from tanoak.tables._limits import MAX_SHEET_ROWS
from tanoak.tables._writers.dispatch import write_table
from tanoak.tables.options import TableError, WriteOptions

FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", " =A1"]
OTHER_FORMULAS = ["-$A$1", "＝1+1", "＋A1", "-1/A1", "\u3000=A1", "-'Sheet 1'!A1", '+"a"', "-1-A1"]
NON_FORMULAS = [
    "007",
    "-5",
    "-1.5e+3",
    "-",
    "+86 138",
    'say "a,b"',
    "two\nlines",
    "a;b",
    "<r>x</r>",
    "http://a.b",
]


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_csv_escapes_only_formulas_and_reports_their_count(tmp_path):
    table, diagnostics = pa.table({"=name": FORMULAS + NON_FORMULAS}), TableDiagnostics()
    write_table(tmp_path / "out.csv", table, diagnostics=diagnostics)
    expected = ["'=name", *("'" + cell for cell in FORMULAS), *NON_FORMULAS]
    assert read_csv_rows(tmp_path / "out.csv") == [[cell] for cell in expected]
    assert ": 6 (such as" in next(iter(diagnostics))


def test_references_and_full_width_formulas_are_escaped_but_quantities_are_not(tmp_path):
    quantities = ["-$5", "-1.234,5", "-3 m³/h", "+4%", "-1:30:00", "--", "-inf", "-.5", "+1-555-0100"]
    write_table(tmp_path / "out.csv", pa.table({"a": OTHER_FORMULAS + quantities}))
    expected = ["'" + formula for formula in OTHER_FORMULAS] + quantities
    assert read_csv_rows(tmp_path / "out.csv")[1:] == [[cell] for cell in expected]


def test_a_semicolon_file_quotes_commas_other_than_decimal_marks(tmp_path):
    table = pa.table({"a": ["x,=1+1,y"], "b": [1.5]})
    write_table(tmp_path / "out.csv", table, WriteOptions(delimiter=";", decimal=","))
    assert (tmp_path / "out.csv").read_text() == 'a;b\n"x,=1+1,y";1,5\n'


def test_gzip_stores_the_name_of_the_uncompressed_file(tmp_path):
    write_table(tmp_path / "out.csv.gz", pa.table({"a": [1]}))
    # RFC 1952: the name follows the 10-byte header.
    assert (tmp_path / "out.csv.gz").read_bytes()[10:18] == b"out.csv\0"


def test_csv_durations_have_unbounded_hours(tmp_path):
    durations = [timedelta(hours=70, minutes=46), timedelta(seconds=-1.5), None]
    write_table(tmp_path / "out.csv", pa.table({"a": durations}))
    assert read_csv_rows(tmp_path / "out.csv")[1:] == [["70:46:00"], ["-0:00:01.500000"], [""]]


def test_formula_escaping_can_be_disabled(tmp_path):
    table = pa.table({"=name": FORMULAS + NON_FORMULAS})
    write_table(tmp_path / "raw.csv", table, WriteOptions(escape_formulas=False))
    assert read_csv_rows(tmp_path / "raw.csv")[1:] == [[cell] for cell in FORMULAS + NON_FORMULAS]


def test_ascii_csv_has_no_byte_order_mark(tmp_path):
    write_table(tmp_path / "out.csv", [pa.table({"a": ["x"]})] * 2)
    assert (tmp_path / "out.csv").read_bytes() == b"a\nx\nx\n"


def test_non_ascii_text_in_a_later_batch_adds_a_byte_order_mark(tmp_path):
    write_table(tmp_path / "out.csv", [pa.table({"a": ["x"]}), pa.table({"a": ["温度"]})])
    assert (tmp_path / "out.csv").read_bytes() == codecs.BOM_UTF8 + "a\nx\n温度\n".encode()


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.tsv", "out.parquet", "out.xlsx"])
def test_each_format_round_trips_through_pandas(tmp_path, name):
    table = pa.table({"x": [0.1, None, 1e-300], "word": ["a,b", "温度", None]})
    assert write_table(tmp_path / name, [table.slice(0, 1), table.slice(1)]) == 3
    readers = {
        "parquet": pd.read_parquet,
        "xlsx": partial(pd.read_excel, engine="openpyxl"),
        "tsv": pd.read_table,
    }
    assert readers.get(name.split(".")[-1], pd.read_csv)(tmp_path / name).equals(table.to_pandas())


def test_a_parquet_column_is_numeric_only_if_it_is_in_every_batch(tmp_path):
    first_batch = pa.table({"count": ["1"], "load": ["2"], "code": ["7"], "flow": ["1.5"]})
    second_batch = pa.table(
        {"count": pa.nulls(1, pa.string()), "load": ["2.5"], "code": ["007"], "flow": ["Bad"]}
    )
    write_table(tmp_path / "out.parquet", [first_batch, second_batch], WriteOptions(infer_numbers=True))
    expected = {"count": [1, None], "load": [2.0, 2.5], "code": ["7", "007"], "flow": ["1.5", "Bad"]}
    assert pq.read_table(tmp_path / "out.parquet") == pa.table(expected)


def test_xlsx_cell_types_preserve_strings_numbers_and_dates(tmp_path):
    text = [*FORMULAS, "007", "110101199003071234", "<r>x</r>", "{=A1}", "http://a.b"]
    table = pa.table({"a": [*text, "1.50"], "day": [date(2024, 1, 31)] * 11, "id": [2**62 + 1] * 11})
    write_table(tmp_path / "out.xlsx", table, WriteOptions(infer_numbers=True))
    cells, days, ids = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in cells[1:-1]] == [(value, "s") for value in text]
    assert (cells[-1].value, cells[-1].number_format) == (1.5, "0.00")
    assert (days[1].value.date(), ids[1].value) == (date(2024, 1, 31), str(2**62 + 1))


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("out.xlsx", pa.table({"a": pa.nulls(MAX_SHEET_ROWS)}), "too large"),
        ("out.xlsx", pa.table({"a": ["x" * 40_000]}), "40,000 characters"),
        ("out.xls", pa.table({"a": [1]}), "no supported suffix"),
    ],
)
def test_a_failed_write_preserves_the_existing_file(tmp_path, name, table, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(TableError, match=message):
        write_table(tmp_path / name, table)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
