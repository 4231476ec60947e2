"""Read a FITS table, or FITS spectra resampled to a common wavelength grid."""

import math
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tanoak.tables._column_names import get_name_key, resolve_sheet
from tanoak.tables._diagnostics import TableDiagnostics, format_list, quote_value
from tanoak.tables._limits import check_column_count, check_memory_size
from tanoak.tables._readers.spectra import Spectrum, read_spectra
from tanoak.tables._readers.table_file import TableFile, WavelengthGrid
from tanoak.tables._readers.wavelength_grid import compute_grid, resample_spectra
from tanoak.tables.options import ReadOptions, TableError

if TYPE_CHECKING:
    from astropy.io.fits import HDUList

_SUFFIXES = tuple(
    f".{suffix}{compression}" for suffix in ("fits", "fit", "fts") for compression in ("", ".gz")
)
_DEFAULT_KEYWORDS = ("obsid", "class", "subclass", "z")


def open_fits(
    path: Path,
    options: ReadOptions,
    expected_names: Collection[str],
    grid: WavelengthGrid | None,
    is_legacy: bool = False,
) -> TableFile:
    """Open a FITS table, or a file or directory of spectra. `grid` is a fitted model's, or None."""
    files, file_name = [path], path.name or str(path)
    if path.is_dir():
        files = _list_fits_files(path, is_legacy)
        if not files:
            raise TableError(f"{path} is a directory without FITS spectra. Give the path of a table file.")
    keywords = [*_DEFAULT_KEYWORDS, *(name for name in expected_names if not name[:1].isdigit())]
    spectra: list[Spectrum] = []
    pixel_count = 0
    for file_count, file in enumerate(files, 1):
        with _open_hdus(file) as hdus:
            file_spectra = (
                [] if file == path and options.sheet is not None else read_spectra(hdus, keywords, is_legacy)
            )
            if file == path and not file_spectra:
                return _read_table_hdu(path, hdus, options.sheet, is_legacy)
        if not file_spectra:
            raise TableError(f"{file} has no spectrum with a wavelength scale. Remove it from the directory.")
        *directories, _ = parts = (file.name,) if file == path else file.relative_to(path).parts
        for arms, metadata in file_spectra:
            metadata["file"] = "/".join(parts)
            if directories and not is_legacy:
                metadata["subdirectory"] = directories[0]
            pixel_count += sum(len(arm.flux) for arm in arms)
        spectra += file_spectra
        check_memory_size(file_name, 16 * pixel_count * len(files) // file_count)
    return resample_spectra(file_name, spectra, grid or compute_grid(spectra, options.normalize or "median"))


def _list_fits_files(directory: Path, is_legacy: bool) -> list[Path]:
    paths = list(directory.rglob("[!.]*"))
    if not is_legacy:
        # A subdirectory is a label, so a linked one counts and a hidden one does not.
        paths += [path for link in directory.iterdir() if link.is_symlink() for path in link.rglob("*")]
        paths = [
            path for path in paths if not any(part[0] == "." for part in path.relative_to(directory).parts)
        ]
    return sorted(path for path in paths if path.name.lower().endswith(_SUFFIXES))


@contextmanager
def _open_hdus(path: Path) -> Iterator["HDUList"]:
    try:
        from astropy.io import fits
    except ImportError:
        raise TableError("Reading FITS files requires astropy. Run: pip install 'tanoak[fits]'.") from None
    try:
        # Survey archives have many non-standard header cards, which do not affect the data.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="astropy")
            with fits.open(path, memmap=False) as hdus:
                yield hdus
    except TableError:
        raise
    except (OSError, EOFError, TypeError, ValueError, fits.VerifyError) as error:
        raise TableError(f"{path} is corrupt or truncated ({error}). Download it again.") from None


def _read_table_hdu(path: Path, hdus: "HDUList", sheet: str | None, is_legacy: bool) -> TableFile:
    from astropy.table import Table

    diagnostics = TableDiagnostics()
    tables = [(hdu.name or str(index), hdu) for index, hdu in enumerate(hdus) if hasattr(hdu, "columns")]
    if not tables:
        raise TableError(f"{path.name} contains neither a table nor a spectrum.")
    if is_legacy:
        tables = list(dict(tables).items())
    names = [name for name, _ in tables]
    selected, hdu = tables[0 if sheet is None else resolve_sheet(path.name, names, sheet)]
    if len(positions := [str(i) for i, name in enumerate(names, 1) if name == selected]) > 1:
        problem = f"tables {format_list(positions)} have the same EXTNAME {quote_value(selected)}"
        if sheet is None:
            diagnostics.add_message(
                f"Read only table 1 of {len(tables)}: {problem} (--sheet selects by position)"
            )
        elif get_name_key(sheet) == get_name_key(selected):
            raise TableError(
                f"--sheet {quote_value(sheet)} is ambiguous in {path.name}: {problem}. Give a position."
            )
    elif sheet is None and len(tables) > 1:
        diagnostics.add_message(
            f"Read only the table {quote_value(selected)} of {len(tables)} (--sheet overrides)"
        )
    columns: dict[str, pa.Array] = {}
    for name, column in Table.read(hdu).columns.items():
        if column.dtype.kind not in "biufSU":
            diagnostics.add_message("Excluded columns of complex numbers or lists", name)
            continue
        values = np.asarray(column, column.dtype.newbyteorder("="))
        values = np.char.rstrip(values.astype(str)) if values.dtype.kind in "SU" else values
        shape = (len(values), math.prod(values.shape[1:]))
        check_column_count(path.name, len(columns) + shape[1])
        values, is_missing = values.reshape(shape), np.ma.getmaskarray(column).reshape(shape)
        for index in range(shape[1]):
            element_name = name if column.ndim == 1 else f"{name}_{index + 1}"
            columns[element_name] = pa.array(values[:, index], mask=is_missing[:, index])
    table = pa.table(columns)
    return TableFile(path.name, list(columns), lambda: iter([table]), diagnostics, is_typed=True)
