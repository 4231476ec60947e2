from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

import tanoak
from tanoak.tables.options import TableError


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "About"
    book.active["A1"] = "Exported by the historian"
    sheet = book.create_sheet("三月")
    sheet["B2"] = "March"
    rows = [
        ["when", "at", "code", "leak", "on"],
        [datetime(2024, 3, 1, 6, 30), time(6, 30), "007", 1.23456789012345e-7, True],
        [datetime(2024, 3, 2), time(7, 0), "010", "Bad", False],
        [],
        [datetime(2024, 3, 3), time(8, 0), "007", 1 / 3, True],
    ]
    for row, values in enumerate(rows, 4):
        for column, value in enumerate(values, 2):
            sheet.cell(row, column, value)
    book.create_sheet("April").append(["a", "b"])
    book["April"].append([1, 2])
    book.save(tmp_path / "plant.xlsx")
    return tmp_path / "plant.xlsx"


def test_a_sheet_preserves_dates_digit_codes_and_float_precision(reader, workbook):
    assert reader.read_columns(workbook) == {
        "when": [datetime(2024, 3, 1, 6, 30), datetime(2024, 3, 2), datetime(2024, 3, 3)],
        "at": [time(6, 30), time(7), time(8)],
        "code": ["007", "010", "007"],
        "leak": [1.23456789012345e-7, None, 1 / 3],
        "on": [True, False, True],
    }


def test_automatic_sheet_selection_is_reported(reader, workbook):
    reader.read_columns(workbook)
    assert "Read only the sheet '三月'" in reader.warning_text


def test_a_sheet_is_selected_by_name_or_position(reader, workbook):
    assert (
        reader.read_columns(workbook, sheet="april")
        == reader.read_columns(workbook, sheet=3)
        == {"a": [1], "b": [2]}
    )
    assert "when" in reader.read_columns(workbook, sheet=2, header=4)


def test_an_unknown_sheet_raises_and_lists_the_sheets(reader, workbook):
    with pytest.raises(TableError, match=r"--sheet 'May' is not a sheet .* one of 'About'"):
        reader.read_columns(workbook, sheet="May")


def test_a_sparse_sheet_over_the_memory_limit_raises_before_loading(reader, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "sparse.xlsx")
    with pytest.raises(TableError, match="XFD1048576"):
        reader.read_columns(tmp_path / "sparse.xlsx")


def test_parquet_is_detected_by_signature_and_keeps_its_values(reader, tmp_path):
    columns = {
        "day": [date(2024, 1, 31)],
        "utc": [datetime(2024, 1, 31, 6, tzinfo=UTC)],
        "price": [Decimal("0.10")],
        "big": [2**62 + 1],
        "missing": [float("nan")],
        "kind": pa.array([7]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), tmp_path / "misnamed.csv")
    assert reader.read_columns(tmp_path / "misnamed.csv") == {
        "day": [datetime(2024, 1, 31)],
        "utc": [datetime(2024, 1, 31, 6)],
        "price": [0.1],
        "big": [2**62 + 1],
        "missing": [None],
        "kind": [7],
    }


def test_the_result_converts_to_pandas_and_polars(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n1.5,x\n2.5,y\n")
    table = tanoak.read_table(path)
    assert table.to_pandas().equals(pd.read_csv(path))
    assert pl.from_arrow(table).equals(pl.read_csv(path))


def test_a_fits_table_preserves_masks_and_expands_vector_columns(reader, tmp_path):
    count = MaskedColumn([1, 2], mask=[False, True], fill_value=-99)
    Table({"name": ["a", "bb"], "count": count, "mag": [[1.5, 2.5], [3.5, np.nan]]}).write(
        tmp_path / "t.fits"
    )
    expected = {"name": ["a", "bb"], "count": [1, None], "mag_1": [1.5, 3.5], "mag_2": [2.5, None]}
    assert reader.read_columns(tmp_path / "t.fits") == expected


def compute_flux(log_wavelength):
    return 1 + 1000 * (log_wavelength - 3.6)


@pytest.fixture
def spectra(tmp_path):
    """One linear spectrum in each survey layout, each with a different wavelength offset."""
    (directory := tmp_path / "spectra").mkdir()
    header = fits.Header({"COEFF0": 3.6, "COEFF1": 1e-4, "CLASS": "STAR", "SUBCLASS": "F5", "OBSID": 11})
    fits.PrimaryHDU(np.tile(compute_flux(3.6 + 1e-4 * np.arange(40)), (5, 1)), header).writeto(
        directory / "a.fits.gz"
    )
    log_wavelength = 3.60005 + 1e-4 * np.arange(40)
    row = fits.BinTableHDU(
        Table({"FLUX": [compute_flux(log_wavelength)], "WAVELENGTH": [10**log_wavelength]})
    )
    header = fits.Header({"CLASS": "STAR", "SUBCLASS": "dM2", "OBSID": 22})
    fits.HDUList([fits.PrimaryHDU(header=header), row]).writeto(directory / "b.fits")
    log_wavelength = 3.601 + 1e-4 * np.arange(40)
    tables = [
        Table({"flux": compute_flux(log_wavelength), "loglam": log_wavelength}),
        Table({"CLASS": ["QSO"], "SUBCLASS": [""]}),
    ]
    fits.HDUList([fits.PrimaryHDU(), *map(fits.BinTableHDU, tables)]).writeto(directory / "c.fits")
    return directory


def test_spectra_of_each_layout_are_resampled_to_one_grid(reader, spectra):
    table = reader.read_columns(spectra, normalize="none")
    assert table["spectral_type"] == ["F", "M", "QSO"]
    assert table[f"{10**3.602:.2f}"] == pytest.approx([3, 3, 3])
    assert table[f"{10**3.6005:.2f}"] == [pytest.approx(1.5), pytest.approx(1.5), None]


def test_spectra_are_divided_by_their_median_by_default(reader, spectra):
    scaled = [values[0] for name, values in reader.read_columns(spectra).items() if name[0].isdigit()]
    assert np.median(scaled) == pytest.approx(1)


@pytest.mark.parametrize("content", ["kind,name\ndwarf,b\nhot,A.FITS\n", "kind,obsid\ndwarf,22\nhot,11\n"])
def test_labels_are_matched_by_file_name_or_obsid(reader, spectra, tmp_path, content):
    (tmp_path / "labels.csv").write_text(content)
    assert reader.read_columns(spectra, labels=tmp_path / "labels.csv")["kind"] == ["hot", "dwarf", None]
    assert "does not list: 1" in reader.warning_text


def test_conflicting_labels_raise_with_the_file_name(reader, spectra, tmp_path):
    (tmp_path / "labels.csv").write_text("name,kind\nb,hot\nb,cold\n")
    with pytest.raises(TableError, match=r"conflicting rows for 'b.fits'"):
        reader.read_columns(spectra, labels=tmp_path / "labels.csv")


def test_a_truncated_spectrum_raises_with_the_file_name(reader, spectra):
    (spectra / "b.fits").write_bytes((spectra / "b.fits").read_bytes()[:5800])
    with pytest.raises(TableError, match=r"b\.fits"):
        reader.read_columns(spectra)
