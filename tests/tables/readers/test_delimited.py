import csv
import gzip
import io
import random
from datetime import datetime

import pytest

from tanoak.tables import _limits
from tanoak.tables._dataset import read_dataset
from tanoak.tables._readers import delimited, text_file
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables.options import ColumnRoles, ReadOptions, TableError

CANONICAL = "unit,load,count\nA,1.5,10\nB,2.25,20\nA,-3.5,35\nB,4.0,41\nA,0.125,57\n"
EXPECTED = {"unit": list("ABABA"), "load": [1.5, 2.25, -3.5, 4.0, 0.125], "count": [10, 20, 35, 41, 57]}
TEXT_ROWS = "sunny,hot,no\nrainy,mild,yes\nsunny,mild,no\nrainy,hot,yes\n" * 3
HEADER, BODY = CANONICAL.split("\n", 1)

VARIANTS = {
    "windows line endings": CANONICAL.replace("\n", "\r\n"),
    "old mac line endings": CANONICAL.replace("\n", "\r"),
    "doubled carriage returns": CANONICAL.replace("\n", "\r\r\n"),
    "no final newline": CANONICAL.rstrip(),
    "control-z": CANONICAL + "\x1a",
    "byte-order mark": CANONICAL.encode("utf-8-sig"),
    "utf-16": CANONICAL.replace(",", "\t").encode("utf-16"),
    "utf-16 without a byte-order mark": CANONICAL.encode("utf-16-le"),
    "gzip": gzip.compress(CANONICAL.encode()),
    "semicolons and decimal commas": CANONICAL.replace(",", ";").replace(".", ","),
    "pipes": CANONICAL.replace(",", "|"),
    "aligned": "".join(
        " " + "".join(f"{field:>8}" for field in line.split(",")) + "\n" for line in CANONICAL.split()
    ),
    "aligned under a comment sign": "# " + CANONICAL.replace(",", " "),
    "padded": CANONICAL.replace(",", " , "),
    "padded quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CANONICAL.split()),
    "trailing delimiter": CANONICAL.replace("\n", ",\n"),
    "trailing delimiter on data only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "apostrophes": "".join("'" + line.replace(",", "','") + "'\n" for line in CANONICAL.split()),
    "sep line": "sep=;\n" + CANONICAL.replace(",", ";"),
    "title": "Load report, March\n\n" + CANONICAL,
    "title from a sheet": "Load report,,\n,,\n" + CANONICAL,
    "export metadata": "Exported,2024-05-01\nRows,5\n\n" + CANONICAL,
    "group names": "Plant,Readings,\n" + CANONICAL,
    "units": HEADER + "\n-,MW,1/h\n" + BODY,
    "dashes for units": HEADER + "\n,-,-\n" + BODY,
    "blank rows": CANONICAL.replace("20\n", "20\n\n  \n,,\n") + "\n\n",
    "comment": CANONICAL.replace("20\n", "20\n# restarted\n"),
    "repeated header": CANONICAL.replace("20\n", f"20\n{HEADER}\n"),
    "totals": CANONICAL + "Total,4.375,163\n",
    "footnote": CANONICAL + "\nSource: the historian,,\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_parses_like_the_canonical_file(reader, variant):
    assert reader.read_columns(VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize(
    "variant", ["title", "units", "blank rows", "comment", "repeated header", "totals", "footnote"]
)
def test_skipped_lines_are_reported(reader, variant):
    reader.read_columns(VARIANTS[variant])
    assert "Skipped" in reader.warning_text


def test_the_canonical_file_produces_no_warning(reader):
    assert (reader.read_columns(CANONICAL), reader.warning_text) == (EXPECTED, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_encoding_is_detected_after_a_long_ascii_prefix(reader, encoding):
    table = reader.read_columns(("load,state\n" + "1.5,ok\n" * 200_000 + "2.5,锅炉故障\n").encode(encoding))
    assert table["state"][-1] == "锅炉故障"


def test_text_beyond_an_ascii_detection_sample_is_utf_8(reader, monkeypatch):
    monkeypatch.setattr(text_file, "_DETECTION_BYTES", 20)
    assert reader.read_columns(CANONICAL + "温,1,2\n")["unit"][-1] == "温"


@pytest.mark.parametrize(
    ("encoding", "name", "labels"),
    [
        ("gbk", "负荷", ["正常", "故障"]),
        ("shift_jis", "温度", ["ポンプ", "バルブ"]),
        ("big5", "溫度", ["會員", "一般"]),
        ("cp949", "load", ["정상", "고장"]),
        ("cp1251", "load", ["норма", "авария"]),
        ("cp1252", "Größe", ["grün", "weiß"]),
        ("cp1252", "Temp °C", ["ok", "fault"]),
    ],
)
def test_a_legacy_encoding_is_detected_and_reported(reader, encoding, name, labels):
    rows = "".join(f"{index / 7:.3f},{labels[index % 2]}\r\n" for index in range(100))
    table = reader.read_columns(f"{name},y\r\n{rows}".encode(encoding))
    assert (list(table), table["y"]) == ([name, "y"], labels * 50)
    assert "--encoding" in reader.warning_text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize(("target", "last_line"), [("volume", ""), ("cost", ""), ("load", "1,2,3\n")])
def test_errors_name_the_encoding_option_only_if_it_was_guessed(tmp_path, encoding, target, last_line):
    rows = "".join(f"{index}.5,£x{index}\n" for index in range(80))
    (tmp_path / "log.csv").write_text(f"load,cost\n{rows}{last_line}", encoding)
    with pytest.raises(TableError) as error:
        read_dataset(tmp_path / "log.csv", ReadOptions(), ColumnRoles(target=target))
    assert ("--encoding" in str(error.value)) == (encoding == "cp1252")


def test_gbk_is_detected_from_one_header_symbol(reader):
    assert list(reader.read_columns("T(℃),y\n1,2\n".encode("gbk"))) == ["T(℃)", "y"]


def test_a_decoding_error_names_the_encoding_option(reader):
    content = "温度,y\n1,2\n".encode("gbk")
    with pytest.raises(TableError, match="--encoding"):
        reader.read_columns(content, encoding="utf-8")


def test_an_unknown_encoding_name_raises(reader):
    with pytest.raises(TableError, match="not a text encoding"):
        reader.read_columns("温度,y\n1,2\n".encode("gbk"), encoding="chinese windows")


@pytest.mark.parametrize("first_row", ["A,1.5,10", "A,Bad,10", "A,,10", "C,1.5,10"])
def test_a_first_data_row_is_not_detected_as_a_header(reader, first_row):
    table = reader.read_columns(first_row + "\n" + BODY)
    assert table["column_3"] == [10, 10, 20, 35, 41, 57]
    assert "no header" in reader.warning_text


def test_a_title_above_a_headerless_table_is_skipped(reader):
    assert reader.read_columns("Report,,\n1,2,3\n4,1,2\n7,3,1\n")["column_1"] == [1, 4, 7]


@pytest.mark.parametrize("names", ["kind,400,410.5,421", "kind,2019,2020,2021", "0,1,2,3"])
def test_a_numeric_header_is_detected(reader, names):
    table = reader.read_columns(names + "\n" + "x,5,3,9\ny,1,7,2\nx,8,2,4\ny,6,9,1\n" * 3)
    assert list(table) == names.split(",")


def test_the_header_of_an_all_text_table_is_detected(reader):
    assert list(reader.read_columns("outlook,heat,play\n" + TEXT_ROWS)) == ["outlook", "heat", "play"]


def test_a_headerless_all_text_table_keeps_its_first_row(reader):
    assert len(reader.read_columns(TEXT_ROWS)["column_1"]) == 12


def test_the_header_option_selects_the_header_row(reader):
    assert reader.read_columns("1,2\n3,4\n5,6\n", header=2) == {"3": [5], "4": [6]}


def test_header_zero_disables_header_detection(reader):
    assert reader.read_columns("a,b\nc,d\n", header=0) == {"column_1": ["a", "c"], "column_2": ["b", "d"]}


def test_empty_and_duplicate_names_are_made_unique(reader):
    assert list(reader.read_columns(",a,a,a_2\n1,5,3,2\n4,1,6,7\n")) == ["column_1", "a", "a_3", "a_2"]


def test_aligned_fields_may_contain_single_spaces(reader):
    table = reader.read_columns(
        "town       coal flow\nNew York   1.5\nLyon       2.5\nSao Paulo  3.5\nOslo       4.5\n"
    )
    assert table == {"town": ["New York", "Lyon", "Sao Paulo", "Oslo"], "coal flow": [1.5, 2.5, 3.5, 4.5]}


def test_aligned_dates_and_times_are_split_to_match_the_header(reader):
    rows = "".join(f"2024-01-{day} 10:00 {day / 2}\n" for day in range(13, 20))
    assert list(reader.read_columns("Report for the third unit\n\ntime load\n" + rows)) == ["time", "load"]
    assert list(reader.read_columns("date time load\n" + rows)) == ["date", "time", "load"]


def test_a_last_row_with_only_a_name_is_data(reader):
    assert reader.read_columns("name,a,b\nAnn Lee,1,2\nBob Ray,3,4\nCy Dee,,\n")["name"][-1] == "Cy Dee"


def test_min_and_max_rows_below_the_header_are_skipped(reader):
    rows = "".join(f"2024-01-{day},{day}\n" for day in range(13, 20))
    assert reader.read_columns("time,load\nMin,0\nMax,100\n" + rows)["load"] == list(range(13, 20))


def test_r_row_names_become_an_unnamed_column(reader):
    table = reader.read_columns('"x" "y"\n"r1" 1.5 "a b"\n"r2" 2.5 "c"\n')
    assert table == {"column_1": ["r1", "r2"], "x": [1.5, 2.5], "y": ["a b", "c"]}


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("labels", [["SKY", "PATH", "SKY"], ["1", "2", "3"]], ids=["classes", "row numbers"])
def test_a_header_that_is_one_name_short_names_the_last_columns(reader, delimiter, labels):
    rows = [["x", "y"], *([label, f"{index}.5", "7"] for index, label in enumerate(labels))]
    table = reader.read_columns("".join(delimiter.join(row) + "\n" for row in rows))
    assert (table["x"], table["y"]) == ([0.5, 1.5, 2.5], [7] * 3)
    assert "one name short" in reader.warning_text


def test_unquoted_decimal_commas_do_not_make_a_label_a_row_name(reader):
    with pytest.raises(TableError, match="line 2 has 3 fields"):
        reader.read_columns("mill,load\nA,1,5\nB,2,5\nC,3,5\n")


@pytest.mark.parametrize("quote", ['"', ""])
def test_aligned_numbers_may_precede_a_tab(reader, quote):
    rows = [f"{index}.0   8   {3504 + index}.\t{quote}ford torino {index}{quote}\n" for index in range(1, 9)]
    first_row = [column[0] for column in reader.read_columns("".join(rows)).values()]
    assert first_row == [1, 8, 3505, "ford torino 1"]


def test_digit_groups_before_a_tab_are_one_number(reader):
    assert reader.read_columns("1 234\tok\n5 678\tok\n9 012\tok\n")["column_1"] == [1234, 5678, 9012]


def test_apostrophes_may_quote_only_the_fields_that_need_it(reader):
    table = reader.read_columns("n,town\n1,Oslo\n5,'Paris, Texas'\n2,'L\\'Aquila'\n")
    assert table["town"] == ["Oslo", "Paris, Texas", "L'Aquila"]


@pytest.mark.parametrize("words", [["'tis", "'em'"], ["O'Neil", "girls'"], ["'007", "'008"]])
def test_apostrophes_that_do_not_enclose_every_field_they_open_are_text(reader, words):
    table = reader.read_columns("n,a,b\n" + f"1,{words[0]},{words[1]}\n" * 3)
    assert [table["a"][0], table["b"][0]] == words


def test_a_legacy_model_gets_the_apostrophes_that_it_was_fitted_on(tmp_path):
    (tmp_path / "log.csv").write_text("n,state\n1,'on'\n2,'off'\n")
    table = open_table(tmp_path / "log.csv", ReadOptions(), is_legacy=True).read_all_rows()
    assert table["state"].to_pylist() == ["'on'", "'off'"]


@pytest.mark.parametrize("header", ["time\n", "Time stamp\n", ""])
def test_one_column_of_timestamps_is_not_split_at_its_spaces(reader, header):
    times = [datetime(2024, 1, day, 6, 30) for day in range(1, 9)]
    assert list(reader.read_columns(header + "".join(f"{time}\n" for time in times)).values()) == [times]


def test_one_named_column_of_phrases_is_not_split_at_its_spaces(reader):
    assert reader.read_columns("unit\nMill 1\nMill 2\nMill 3\n") == {"unit": ["Mill 1", "Mill 2", "Mill 3"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("B,9,9,9", "line 7 has 4 fields"),
        ('"B,9,9\nA,1,1', "line 7: a quoted field"),
        ('"B,9,9\n"A,1,1', "line 7: a quoted field"),
    ],
)
def test_a_malformed_line_raises_with_its_line_number(reader, line, message):
    with pytest.raises(TableError, match=message):
        reader.read_columns(CANONICAL + line + "\n")


def test_unquoted_decimal_commas_in_a_comma_delimited_file_raise(reader):
    with pytest.raises(TableError, match="line 2 has 3 fields"):
        reader.read_columns("load,state\n1,5,a\n2,5,b\n3,5,a\n")


def test_a_short_line_is_padded_and_reported(reader):
    assert reader.read_columns(CANONICAL + "B,9\n")["count"][-2:] == [57, None]
    assert "line 7" in reader.warning_text


@pytest.mark.parametrize("block_size", [7, 50, 400, 10**6])
def test_csv_module_output_round_trips_at_any_block_size(reader, monkeypatch, block_size):
    rng = random.Random(block_size)
    words = ["plain", 'a "quoted" word', "two\nlines", "x,y", "温度", "a\n\nb"]
    rows = [(index * 3, rng.choice(words), rng.random()) for index in range(120)]
    csv.writer(buffer := io.StringIO()).writerows([("n", "word", "x"), *rows])
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", block_size)
    assert list(zip(*reader.read_columns(buffer.getvalue()).values(), strict=True)) == rows
    with pytest.raises(TableError, match=f"line {buffer.getvalue().count(chr(10)) + 1} has 4"):
        reader.read_columns(buffer.getvalue() + "1,2,3,4\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        (HEADER, "no rows"),
        (gzip.compress(CANONICAL.encode())[:-12], "truncated"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table"),
        ("<html><table></table></html>", "HTML"),
        (b"PAR1\x15\x04" + bytes(50), "corrupt"),
        (b"PK\x03\x04" + bytes(50), "not a readable workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_an_unreadable_file_raises_with_the_cause(reader, content, message):
    with pytest.raises(TableError, match=message):
        reader.read_columns(content)


def test_exceeding_the_column_limit_raises(reader):
    with pytest.raises(TableError, match="limit is 250,000"):
        reader.read_columns(("1," * _limits.MAX_COLUMNS + "1\n") * 2)


def test_exceeding_the_memory_limit_raises(reader, monkeypatch):
    monkeypatch.setattr(_limits, "get_memory_limit", lambda: 10_000)
    with pytest.raises(TableError, match="memory"):
        reader.read_columns(gzip.compress((CANONICAL + BODY * 1000).encode()))
