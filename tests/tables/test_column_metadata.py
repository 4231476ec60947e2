from pathlib import Path

import pandas as pd
import pytest

from tanoak.tables._metadata_file import read_metadata_file
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables.options import ReadOptions, TableError

NAMES = ["T1", "F2", "n_mills"]
EXPECTED = {
    "T1": ["Steam temperature", "DEG F"],
    "F2": ["Coal flow", "t/h"],
    "n_mills": ["Mills running", ""],
}
DATA = "".join(f"2024-01-{day:02},{day * 7 % 11}.5,{day * 5 % 13}\n" for day in range(1, 21))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_text(text):
    Path("tags.csv").write_text(text, "utf-8")
    return read_metadata_file("tags.csv", NAMES)


@pytest.mark.parametrize(
    "text",
    [
        'T1,"a.b[:,0].t",Steam temperature,DEG F\nF2,a.c[:],Coal flow,t/h\nn_mills,,Mills running,\n',
        "Einheit;Tag;Beschreibung\nbar;P9;Not used\nDEG F;t1;Steam temperature\n[t/h];F2;Coal flow\n"
        "-;N mills;Mills running\n",
        "Tag list,,,\ntag,type,units,description\nT1,float,DEG F,Steam temperature\nF2,float,t/h,Coal flow\n"
        "n_mills,int,,Mills running\n",
        "T1,F2,n_mills\nDEG F,t/h,\nSteam temperature,Coal flow,Mills running\n",
    ],
    ids=["no header", "reordered", "title", "transposed"],
)
def test_metadata_table_is_read_in_any_layout(text):
    assert read_text(text) == EXPECTED


def test_typed_formats_supply_their_column_names_as_the_header():
    frame = pd.DataFrame([[name, *entry] for name, entry in EXPECTED.items()], columns=["a", "label", "uom"])
    frame.to_parquet("tags.parquet")
    frame.to_excel("tags.xlsx", index=False)
    assert read_metadata_file("tags.parquet", NAMES) == read_metadata_file("tags.xlsx", NAMES) == EXPECTED


def test_unrelated_or_uninformative_table_is_rejected():
    with pytest.raises(TableError, match="names none of the columns 'T1', 'F2'"):
        read_text("P9,Pressure,bar\nP8,Pressure,bar\n")
    with pytest.raises(TableError, match="no recognizable descriptions or units"):
        read_text("T1,float\nF2,float\n")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (",°C,[t/h]\n", {"T1": ["", "°C"], "F2": ["", "t/h"]}),
        ("Units,furlong,-\n", {"T1": ["", "furlong"]}),
        (
            ",Steam temperature,Coal flow\n,K,kg/s\n",
            {"T1": ["Steam temperature", "K"], "F2": ["Coal flow", "kg/s"]},
        ),
        ("date,float,int\n", {}),
        (",Bad Input,Bad Input\n", {}),
        ("----,----,----\n", {}),
        ("", {}),
    ],
)
def test_rows_below_the_header_give_units_and_descriptions(rows, expected):
    Path("log.csv").write_text(f"day,T1,F2\n{rows}{DATA}", "utf-8")
    cells = [line.split(",") for line in Path("log.csv").read_text("utf-8").splitlines()]
    pd.DataFrame(cells).to_excel("log.xlsx", header=False, index=False)
    for path in "log.csv", "log.xlsx":
        assert open_table(path, ReadOptions()).metadata == expected
