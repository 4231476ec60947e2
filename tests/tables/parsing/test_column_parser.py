from datetime import datetime, time

import pytest

from tanoak.tables.options import TableError


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1 234 567,5", "1\xa0000", "0,125"], [1234567.5, 1000, 0.125]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["(12.5)", "3-", "−4", "+5", "１２"], [-12.5, -3, -4, 5, 12]),
        (["1e-3", "1.5D+02", " 2 "], [0.001, 150, 2]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
        (["7.1%", "45%"], [0.071, 0.45]),
        (["3 kg", "4.5kg"], [3, 4.5]),
        (["9007199254740993", "", "1"], [9007199254740993, None, 1]),
        (["1", "NA", "?", "NaN", "#N/A", "null"], [1, None, None, None, None, None]),
        (["TRUE", "false", ""], [True, False, None]),
    ],
)
def test_formatted_numbers_are_parsed(reader, values, expected):
    assert reader.parse_column(values) == expected


@pytest.mark.parametrize(
    "values",
    [
        ["007", "010", "123"],
        ["2", "3", "4", "5more"] * 5,
        ["1st", "2nd", "3rd"],
        ["+", "-", "None"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["0x1F", "0x20"],
        ["10.0.0.1", "10.0.0.2"],
        ["123456789012345678901", "123456789012345678902"],
        ["Good", "Bad", "Bad"],
        ["18-25", "26-35"],
    ],
)
def test_strings_that_resemble_numbers_or_missing_tokens_are_unchanged(reader, values):
    assert reader.parse_column(values) == values


def test_status_tokens_in_a_numeric_column_are_missing_and_reported(reader):
    assert reader.parse_column(["Bad", "1.5", "I/O Timeout", "Bad", "2.5"]) == [None, 1.5, None, None, 2.5]
    assert "3 in 'x' (such as 'Bad')" in reader.warning_text


def test_a_frequent_error_string_among_many_distinct_numbers_is_missing(reader):
    measurements = [index / 4 for index in range(40)]
    assert reader.parse_column(measurements + ["Sensor unplugged"] * 60) == measurements + [None] * 60


def test_a_value_with_a_minority_unit_is_missing_and_reported(reader):
    assert reader.parse_column(["1 kg", "2 kg", "3 kg", "500 g"]) == [1, 2, 3, None]
    assert "'500 g'" in reader.warning_text


def test_an_ambiguous_comma_raises_and_names_the_decimal_option(reader):
    with pytest.raises(TableError, match=r"'1,234'.*--decimal"):
        reader.parse_column(["1,234", "2,500"])


def test_the_decimal_option_resolves_an_ambiguous_comma(reader):
    assert reader.parse_column(["1,234"], decimal=",") == [1.234]
    assert reader.parse_column(["1,234"], decimal=".") == [1234]


def test_a_comma_is_a_thousands_separator_in_a_comma_delimited_file(reader):
    assert reader.parse_column(["1,234"], delimiter=",") == [1234]


def test_other_columns_determine_the_decimal_mark(reader):
    assert reader.read_columns("a;b\n1,5;1.234\n2,25;2.500\n") == {"a": [1.5, 2.25], "b": [1234, 2500]}


def test_the_gaps_option_replaces_the_default_missing_tokens(reader):
    assert reader.parse_column(["NA", "EU", "x"], gaps=["x"]) == ["NA", "EU", None]


def test_a_numeric_sentinel_matches_by_value(reader):
    assert reader.parse_column(["-999.0", "1.5"], gaps=[-999]) == [None, 1.5]


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-01-31 18:05:00",
        "2024-01-31T18:05",
        "2024/1/31 18:05",
        "31/01/2024 18:05:00.000",
        "1/31/2024 6:05 PM",
        "31.01.2024 18:05",
        "31-Jan-24 18:05:00",
        "Wed, January 31st, 2024 6:05 pm",
        "2024年1月31日 下午6:05",
        "2024年01月31日18时05分00秒",
        "2024-01-31T18:05:00Z",
        "2024-01-31T23:35:00+05:30",
        "2024-01-31 13:05:00 -0500",
    ],
)
def test_every_timestamp_format_parses_to_the_same_instant(reader, timestamp):
    assert reader.parse_column([timestamp, ""]) == [datetime(2024, 1, 31, 18, 5), None]


def test_an_ambiguous_date_order_raises_and_names_the_option(reader):
    with pytest.raises(TableError, match=r"'01/02/2024'.*--date-order"):
        reader.parse_column(["01/02/2024", "03/03/2024"])


def test_the_date_order_option_resolves_ambiguous_dates(reader):
    assert reader.parse_column(["01/02/2024"], date_order="dmy") == [datetime(2024, 2, 1)]


def test_other_values_in_the_column_determine_the_date_order(reader):
    assert reader.parse_column(["01/02/2024", "01/13/2024"])[0] == datetime(2024, 1, 2)
    assert reader.parse_column(["29/01/24", "30/01/24", "01/02/24"])[2] == datetime(2024, 2, 1)


def test_a_two_digit_year_that_could_be_a_day_raises(reader):
    with pytest.raises(TableError, match="--date-order"):
        reader.parse_column(["24/01/15", "24/01/16", "24/01/17"])


def test_an_invalid_date_is_missing_and_reported(reader):
    assert reader.parse_column(["2023-02-27", "2023-02-28", "2023-02-29", "2023-03-01"])[2] is None
    assert "'2023-02-29'" in reader.warning_text


def test_compact_dates_are_inferred_only_if_the_column_name_indicates_a_date(reader):
    table = reader.read_columns("date,order\n20240131,20240131\n202402011805,20240201\n")
    assert table == {
        "date": [datetime(2024, 1, 31), datetime(2024, 2, 1, 18, 5)],
        "order": [20240131, 20240201],
    }


def test_a_year_and_month_parses_to_the_first_day(reader):
    assert reader.parse_column(["2024-01", "2024年2月"]) == [datetime(2024, 1, 1), datetime(2024, 2, 1)]


def test_times_of_day_are_parsed(reader):
    assert reader.parse_column(["6:30", "12:15:01 am"]) == [time(6, 30), time(0, 15, 1)]


@pytest.mark.parametrize("filler", [["1", "2", "3"], ["0.5", "", "2.5"]])
@pytest.mark.parametrize(
    "subject",
    [
        ["007", "8", "9"],
        ["9007199254740993", "", "1"],
        ["1.0", "2.0", "3.0"],
        ["1.5", "nan", "2"],
        ["1.5", "Bad", "2"],
        ["", "", ""],
        ["a", "b", "a"],
    ],
)
def test_grouped_parsing_of_a_wide_table_equals_per_column_parsing(reader, filler, subject):
    def read_with_fillers(filler_count):
        lines = [",".join(["subject", *(f"x{index}" for index in range(filler_count))])]
        lines += [
            ",".join([value, *[filler_value] * filler_count])
            for value, filler_value in zip(subject, filler, strict=True)
        ]
        table = reader.read_columns(
            "\n".join(f"{line},{'last' if i == 0 else 7 * i}" for i, line in enumerate(lines)), header=1
        )
        return repr([table["subject"], table["x0"], table[f"x{filler_count - 1}"], reader.warning_text])

    assert read_with_fillers(200) == read_with_fillers(2)
