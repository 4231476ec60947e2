"""Select the reader for a file by its signature, since suffixes are often wrong."""

import dataclasses
import errno
import gzip
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from tanoak._utils.typing import PathLike
from tanoak.tables._readers.arff import is_arff, open_arff
from tanoak.tables._readers.delimited import open_delimited
from tanoak.tables._readers.libsvm import is_libsvm, open_libsvm
from tanoak.tables._readers.parquet import find_parquet_parts, is_parquet, open_parquet
from tanoak.tables._readers.spectrum_labels import join_labels
from tanoak.tables._readers.table_file import TableFile, WavelengthGrid, open_binary
from tanoak.tables._readers.text_file import TextFile
from tanoak.tables.options import ReadOptions, TableError

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_SIGNATURES = (b"<?xml", b"<html", b"<!doctype", b"<table", b'{"', b'[{"', b"%pdf-")


def open_table(
    path: PathLike | TableFile,
    options: ReadOptions,
    expected_names: Collection[str] = (),
    grid: WavelengthGrid | None = None,
    is_legacy: bool = False,
) -> TableFile:
    """Open a table file or a directory of Parquet files or spectra. An open table is returned as it is.

    `expected_names` guide sheet and header detection. `grid` is a fitted model's wavelength grid.
    `is_legacy` is `ReadConfig.is_legacy`.
    """
    if isinstance(path, TableFile):
        return path
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path))
    if not path.is_dir() and not path.is_file():
        raise TableError(f"{path} is a pipe or a device. Save the table to a regular file first.")
    if is_model_file(path):
        raise TableError(f"{path.name} is a model, not a table. Pass the model first, then the table.")
    with translate_corruption_errors(path):
        file = _open_by_signature(path, options, expected_names, grid, is_legacy)
    if options.labels is not None:
        if file.grid is None:
            raise TableError(
                f"--labels {options.labels} applies only to spectra, but {file.name} is a table. "
                "Remove --labels and add the labels to the table as a column."
            )
        file = join_labels(
            file, open_table(options.labels, dataclasses.replace(options, labels=None), expected_names)
        )

    def iterate_batches() -> Iterator[pa.Table]:
        with translate_corruption_errors(path):
            yield from file.iterate_batches()

    return dataclasses.replace(file, iterate_batches=iterate_batches)


def is_model_file(path: Path) -> bool:
    """Return whether `path` starts with the signature of a model file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(7) == b"\x89tanoak"


@contextmanager
def translate_corruption_errors(path: Path) -> Iterator[None]:
    """Raise `TableError` if reading `path` fails because it is corrupt."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        raise TableError(f"{path.name} is corrupt or truncated ({error}). Export or copy it again.") from None


def _open_by_signature(
    path: Path,
    options: ReadOptions,
    expected_names: Collection[str],
    grid: WavelengthGrid | None,
    is_legacy: bool,
) -> TableFile:
    signature = b""
    if path.is_file():
        with open_binary(path) as file:
            signature = file.read(16)
    # The binary readers are imported lazily, to reduce start-up time.
    parquet_parts = find_parquet_parts(path) if path.is_dir() else [path] if is_parquet(path) else []
    if (path.is_dir() and not parquet_parts) or signature.startswith(b"SIMPLE  ="):
        from tanoak.tables._readers.fits import open_fits

        return open_fits(path, options, expected_names, grid, is_legacy)
    if signature.startswith(_WORKBOOK_SIGNATURES):
        from tanoak.tables._readers.excel import open_workbook

        return open_workbook(path, options, expected_names, is_legacy)
    if options.sheet is not None:
        raise TableError(
            f"--sheet {options.sheet!r} does not apply: {path.name} has no sheets. Remove --sheet."
        )
    if parquet_parts:
        return open_parquet(path, parquet_parts)
    if signature.lower().removeprefix(b"\xef\xbb\xbf").lstrip().startswith(_UNSUPPORTED_SIGNATURES):
        raise TableError(
            f"{path.name} is HTML, XML, JSON or PDF, which is unsupported. Save it as CSV or xlsx."
        )
    text = TextFile(path, options.encoding)
    if is_arff(text):
        return open_arff(text)
    if options.delimiter is None and is_libsvm(text):
        return open_libsvm(text, expected_names)
    return open_delimited(text, options, expected_names, is_legacy)
