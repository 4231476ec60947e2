import re
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pytest

import tanoak
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables.options import ReadOptions, TableError

HEADER = ["Load", "Temp", "Mill", "Coal"]


def generate_rows(seed, row_count=20):
    rng = np.random.default_rng(seed)
    return [
        [*rng.normal(100, 20, 2).round(2).tolist(), "ABC"[i % 3], round(rng.normal(50, 9), 2)]
        for i in range(row_count)
    ]


def transpose_rows(rows, names=HEADER):
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(sheets, merges=(), edit=lambda book: None):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items() if isinstance(sheets, dict) else [("Log", sheets)]:
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for cell_range in merges:
                sheet.merge_cells(cell_range)
        edit(book)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_sheets


def test_a_merged_value_fills_its_range_and_no_other_blank(reader, write_workbook):
    rows = generate_rows(0)
    rows[8][2] = None
    table = reader.read_columns(write_workbook([HEADER, *rows], ["C2:C8", "A12:B13"]))
    assert table["Mill"][:9] == ["A"] * 7 + ["B", None]
    assert table["Load"][10:12] == table["Temp"][10:12] == [rows[10][0]] * 2


@pytest.mark.parametrize("row_count", [1, 2, 20])
@pytest.mark.parametrize(
    ("header", "merges", "expected"),
    [
        (
            [["Inlet", None, "Mill", "Coal"], ["Temp", "Flow"]],
            ["A1:B1", "C1:C2", "D1:D2"],
            ["Inlet Temp", "Inlet Flow", "Mill", "Coal"],
        ),
        (
            [["Log"], ["Inlet", None, "Outlet"], ["Temp", "Flow", "Mill", "Flow"]],
            ["A1:D1", "A2:B2", "C2:D2"],
            ["Inlet Temp", "Inlet Flow", "Outlet Mill", "Outlet Flow"],
        ),
        (
            [["Sales", None, "Mill", "Coal"], [2023, 2024]],
            ["A1:B1", "C1:C2", "D1:D2"],
            ["Sales 2023", "Sales 2024", "Mill", "Coal"],
        ),
        (
            [["Site: North", None, "Shift: 2"], ["Inlet", None, "Mill", "Coal"], ["Temp", "Flow"]],
            ["A1:B1", "C1:D1", "A2:B2", "C2:C3", "D2:D3"],
            ["Inlet Temp", "Inlet Flow", "Mill", "Coal"],
        ),
        (
            [["Air", None, "Mill", "Coal"], ["Inlet"], ["Temp", "Flow"]],
            ["A1:B1", "A2:B2", "C1:C3", "D1:D3"],
            ["Air Inlet Temp", "Air Inlet Flow", "Mill", "Coal"],
        ),
        ([["Inputs", None, None, "Output"], HEADER], ["A1:C1"], HEADER),
        ([["Boiler log"], HEADER], ["A1:D1"], HEADER),
        ([["Boiler log"], [], HEADER], ["A1:C2"], HEADER),
        ([HEADER, ["MW", "K"]], ["C1:C2", "D1:D2"], HEADER),
        ([["Temp", None, "Mill", "Coal"]], ["A1:B1"], ["Temp", "Temp_2", "Mill", "Coal"]),
    ],
)
def test_merged_headers_name_their_columns(reader, write_workbook, header, merges, expected, row_count):
    rows = generate_rows(0, row_count)
    assert reader.read_columns(write_workbook([*header, *rows], merges)) == transpose_rows(rows, expected)


def test_a_merged_footnote_and_tall_rows_add_no_rows(reader, write_workbook):
    rows = generate_rows(0)
    path = write_workbook(
        [HEADER, *rows[:5], [], *rows[5:], ["Source: the plant historian"]],
        [*(f"{column}6:{column}7" for column in "ABCD"), "A23:D23"],
    )
    assert reader.read_columns(path) == transpose_rows(rows)


def test_sheets_with_the_same_columns_are_one_table(reader, write_workbook):
    months = [generate_rows(seed) for seed in range(3)]
    path = write_workbook(
        {
            "Jan": [HEADER, *months[0]],
            "Limits": [["Tag", "Max"], ["Load", 300]],
            "Feb": [["February"], [], [name.upper() for name in HEADER], *months[1]],
            "Mar": [HEADER[::-1], *(row[::-1] for row in months[2])],
            "Apr": [HEADER],
        }
    )
    assert reader.read_columns(path) == transpose_rows([row for rows in months for row in rows])
    assert "Read the sheets 'Jan', 'Feb', 'Mar' of" in reader.warning_text
    assert reader.read_columns(path, sheet="Feb")["LOAD"] == [row[0] for row in months[1]]


@pytest.mark.parametrize(("extra_names", "row_count"), [(["Note"], 40), (["Note", "Shift"], 20)])
def test_a_sheet_needs_four_fifths_of_its_names_in_common(reader, write_workbook, extra_names, row_count):
    rows = [row + ["x"] * len(extra_names) for row in generate_rows(1)]
    table = reader.read_columns(
        write_workbook({"Jan": [HEADER, *generate_rows(0)], "Feb": [HEADER + extra_names, *rows]})
    )
    assert len(table["Coal"]) == row_count
    assert table.get("Note") in (None, [None] * 20 + ["x"] * 20)


def test_a_sheet_without_the_target_is_not_appended(write_workbook):
    labeled = [[*row, "ab"[i % 2]] for i, row in enumerate(generate_rows(0))]
    path = write_workbook({"Old": [[*HEADER, "State"], *labeled], "New": [HEADER, *generate_rows(1)]})
    assert open_table(path, ReadOptions(), ["State"]).sheet_rows == {"Old": 20}


@pytest.mark.parametrize(("repeated_count", "row_count"), [(20, 20), (11, 20), (10, 40)])
def test_a_sheet_that_mostly_repeats_earlier_rows_is_skipped(
    reader, write_workbook, repeated_count, row_count
):
    rows = generate_rows(0)
    copy = rows[::-1][:repeated_count] + generate_rows(1, 20 - repeated_count)
    assert (
        len(reader.read_columns(write_workbook({"1": [HEADER, *rows], "2": [HEADER, *copy]}))["Coal"])
        == row_count
    )


@pytest.mark.parametrize(("aggregate", "row_count"), [(np.sum, 60), (np.mean, 60), (np.median, 63)])
@pytest.mark.parametrize("is_first", [False, True])
def test_a_sheet_of_sums_or_means_is_skipped(reader, write_workbook, aggregate, row_count, is_first):
    sheets = {str(seed): [HEADER, *generate_rows(seed)] for seed in range(3)}
    summary = [
        [
            name if key == "Mill" else round(aggregate(values), 1)
            for key, values in transpose_rows(rows[1:]).items()
        ]
        for name, rows in sheets.items()
    ]
    overview = {"Overview": [HEADER, *summary]}
    path = write_workbook(overview | sheets if is_first else sheets | overview)
    assert len(reader.read_columns(path)["Coal"]) == row_count


def test_sheets_of_a_discrete_table_are_copies_only_if_their_counts_agree(reader, write_workbook):
    first, second = np.random.default_rng(0).integers(2, size=(2, 100, 4)).tolist()
    path = write_workbook({"Jan": [HEADER, *first], "Feb": [HEADER, *second], "Copy": [HEADER, *first[::-1]]})
    assert reader.read_columns(path) == transpose_rows(first + second)


@pytest.mark.parametrize(
    ("names", "row_count"),
    [
        (["train", "test"], 20),
        (["Data", "Validation"], 20),
        (["训练集", "测试集"], 20),
        (["Test 1", "Test 2"], 40),
        (["Old", "Latest"], 40),
    ],
)
def test_training_and_test_sheets_are_not_combined(reader, write_workbook, names, row_count):
    path = write_workbook({name: [HEADER, *generate_rows(seed)] for seed, name in enumerate(names)})
    assert len(reader.read_columns(path)["Coal"]) == row_count


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_on_request(reader, write_workbook, state):
    def hide_sheet(book):
        book["Old"].sheet_state, book.active = state, 1

    path = write_workbook(
        {"Old": [HEADER, *generate_rows(0)], "Log": [HEADER, *generate_rows(1)]}, edit=hide_sheet
    )
    assert reader.read_columns(path) == transpose_rows(generate_rows(1))
    assert reader.read_columns(path, sheet="Old") == transpose_rows(generate_rows(0))


@pytest.mark.parametrize("hours", [[1.5, 70.75, -2, 2000], [1.5, 6, 7, 23]])
def test_elapsed_time_cells_are_seconds_and_clock_cells_are_times(reader, write_workbook, hours):
    rows = [[timedelta(hours=value), time(6, index)] for index, value in enumerate(hours)]
    table = reader.read_columns(write_workbook([["Run", "Start"], *rows]))
    assert table == {"Run": [3600 * value for value in hours], "Start": [row[1] for row in rows]}


def test_an_empty_cell_among_durations_is_missing(reader, write_workbook):
    path = write_workbook([["Run", "x"], [timedelta(hours=1), 1], [None, 5], [timedelta(hours=2), 2]])
    assert reader.read_columns(path)["Run"] == [3600, None, 7200]


def test_a_number_among_date_cells_is_a_date(reader, write_workbook):
    path = write_workbook([["When", "x"], [date(2024, 1, 30), 1], [45322, 5], [date(2024, 2, 1), 2]])
    assert reader.read_columns(path)["When"] == [
        datetime(2024, 1, 30),
        datetime(2024, 1, 31),
        datetime(2024, 2, 1),
    ]


@pytest.mark.parametrize(
    "name", ["Date", "start_date", "OrderDate", "Timestamp", "Time", "Lieferdatum", "日期"]
)
def test_serial_numbers_under_a_date_name_are_dates(reader, write_workbook, name):
    path = write_workbook([[name, "x"], *([45322 + hour / 24, hour**2] for hour in range(5))])
    assert reader.read_columns(path)[name] == [datetime(2024, 1, 31, hour) for hour in range(5)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Salary", [45322, 45323, 45324]),
        ("Updates", [45322, 45323, 45324]),
        ("Sales to date", [45322, 45323, 45324]),
        ("Steps per day", [45322, 45323, 45324]),
        ("Time", [45322, 45323, 45324]),
        ("Date", [25568, 45323, 45324]),
        ("Date", [45322, 45323, 51136]),
    ],
)
def test_other_five_digit_numbers_remain_numbers(reader, write_workbook, name, values):
    assert (
        reader.read_columns(write_workbook([[name, "x"], *zip(values, "aba", strict=True)]))[name] == values
    )


def test_a_model_fitted_on_dates_reads_serial_numbers(write_workbook):
    def write_days(days):
        return write_workbook([["When", "y"], *zip(days, [1.5, 2.5, 7.5], strict=True)])

    table = tanoak.read_table(write_days([date(2024, 1, day) for day in (29, 30, 31)]))
    model = tanoak.RandomForestRegressor(2).fit(table.select(["When"]), table["y"])
    assert tanoak.read_table(write_days([45320, 45321, 45322]), model=model)["When"] == table["When"]


def test_long_integers_keep_their_digits(write_workbook):
    path = write_workbook([["Code", "x"], [123456789012, 1], ["A7", 2], [1e10, 4]])
    assert open_table(path, ReadOptions(header=1)).read_all_rows()["Code"].to_pylist() == [
        "123456789012",
        "A7",
        "10000000000",
    ]


def test_a_number_too_large_for_its_duration_format_raises(reader, write_workbook):
    def format_as_duration(book):
        book["Log"]["A2"].number_format = "[h]:mm"

    with pytest.raises(TableError, match="too large for its date or time format"):
        reader.read_columns(write_workbook([["Run", "x"], [1e12, 1]], edit=format_as_duration))


def test_a_distant_formatted_blank_does_not_enlarge_the_sheet(reader, write_workbook):
    def format_last_cell(book):
        book["Log"]["XFD1048576"].number_format = "0.0"

    rows = generate_rows(0)
    assert reader.read_columns(write_workbook([HEADER, *rows], edit=format_last_cell)) == transpose_rows(rows)


@pytest.mark.parametrize("dimension", [b"", b'<dimension ref="A1:D21"/>', rb"\g<0>"])
def test_a_distant_value_raises_whatever_the_declared_dimension(reader, write_workbook, tmp_path, dimension):
    source = write_workbook([HEADER, *generate_rows(0)], edit=lambda book: book["Log"].cell(2**20, 2**14, 1))
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(tmp_path / "far.xlsx", "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, re.sub(rb"<dimension[^>]*>", dimension, archive.read(name)))
    with pytest.raises(TableError, match=r"'Log' of far\.xlsx extends to cell XFD1048576"):
        reader.read_columns(tmp_path / "far.xlsx")


def test_reader_version_1_fills_no_merged_range_and_reads_durations_as_timestamps(write_workbook):
    rows = [[mill, timedelta(hours=hours)] for mill, hours in zip("AAB", [30, 70.5, 2000], strict=True)]
    path = write_workbook([["Mill", "Run"], *rows], ["A2:A3"])
    assert open_table(path, ReadOptions(), is_legacy=True).read_all_rows().to_pydict() == {
        "Mill": ["A", None, "B"],
        "Run": [datetime(1900, 1, 1, 6), datetime(1900, 1, 2, 22, 30), datetime(1900, 3, 23, 8)],
    }
