import errno
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from xlsxwriter.packager import Packager

import tanoak

FORMATS = {
    "Date": "dd/mm/yyyy",
    "Start": "h:mm",
    "Run": "[h]:mm",
    "Valve": "0.0%",
    "Cost": '"$"#,##0.00',
    "Leak": "0.00E+00",
    "Coal": "General",
}


@pytest.fixture
def months(cli):
    """Write log.xlsx with a sheet per month, fit m.tanoak on it, and return each sheet's rows."""
    rng, book = np.random.default_rng(0), openpyxl.Workbook()
    book.remove(book.active)
    for month, name in enumerate(["Jan", "二月"], 1):
        sheet = book.create_sheet(name)
        sheet.append(list(FORMATS))
        for day in range(1, 20 + month):
            valve, cost, coal = rng.random(3).round(3).tolist()
            run = timedelta(minutes=int(rng.integers(5000)))
            sheet.append([datetime(2024, month, day), time(day, 30), run, valve, cost, day * 2**-30, coal])
            for cell, pattern in zip(sheet[day + 1], FORMATS.values(), strict=True):
                cell.number_format = pattern
    book.save("log.xlsx")
    cli.run_command("fit log.xlsx --target Coal --trees 10 -o m.tanoak")
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook("log.xlsx")}


def test_predictions_keep_the_sheets_values_and_number_formats(cli, months):
    cli.run_command("predict m.tanoak log.xlsx -o out.xlsx")
    book = openpyxl.load_workbook("out.xlsx")
    assert {sheet.title: [row[: len(FORMATS)] for row in sheet.values] for sheet in book} == months
    assert [cell.number_format for cell in book["二月"][5]][: len(FORMATS)] == list(FORMATS.values())


def test_a_csv_copy_of_a_workbook_gives_the_same_features(cli, months):
    cli.run_command("predict m.tanoak log.xlsx -o out.csv")
    model = tanoak.load("m.tanoak")
    with pytest.warns(match="as one table"):
        assert tanoak.read_table("out.csv", model=model) == tanoak.read_table("log.xlsx", model=model)


def test_a_model_without_a_reader_version_reads_one_sheet(cli, months):
    cli.run_command("fit log.xlsx --target Coal --features Valve --trees 10 -o m.tanoak")
    model = tanoak.load("m.tanoak")
    del model.schema_.read_config["reader_version"]
    with pytest.warns(match="Read only the sheet 'Jan'"):
        assert len(tanoak.read_table("log.xlsx", model=model)) == 20


@pytest.mark.parametrize(("owner", "method"), [(Packager, "_create_package"), (Path, "write_bytes")])
def test_a_full_disk_is_an_input_error_and_leaves_no_output(cli, months, monkeypatch, owner, method):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(owner, method, raise_disk_full)
    assert "No space left on device" in cli.get_error("predict m.tanoak log.xlsx -o out.xlsx")
    assert sorted(path.name for path in Path().iterdir()) == ["log.xlsx", "m.tanoak"]
