"""Select the writer by the output suffix, and write batches atomically."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from tanoak._utils.atomic_write import check_writable, write_atomically
from tanoak._utils.typing import ColumnLike, PathLike
from tanoak.tables._column_names import deduplicate_names
from tanoak.tables._diagnostics import TableDiagnostics
from tanoak.tables._limits import MAX_SHEET_COLUMNS, MAX_SHEET_ROWS
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._writers.delimited import write_delimited
from tanoak.tables.options import DecimalMark, TableError, WriteOptions

_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")


def derive_write_options(
    file: TableFile, decimal: DecimalMark | None = None, raw_text: bool = False, has_all_rows: bool = False
) -> WriteOptions:
    """Return options for an output that includes columns of `file`. Keep its delimiter and its formats.

    With `has_all_rows`, the output has the rows of `file` in order, and each is written to its own sheet.
    """
    delimiter = ";" if file.delimiter == ";" else ","
    return WriteOptions(
        delimiter=delimiter,
        decimal=decimal or ".",
        infer_numbers=not file.is_typed,
        escape_formulas=not raw_text,
        sheet_rows=file.sheet_rows if has_all_rows or len(file.sheet_rows) == 1 else {},
        read_number_formats=file.read_number_formats,
    )


def append_columns(table: pa.Table, columns: Mapping[str, ColumnLike]) -> pa.Table:
    """Return `table` with `columns` appended. A name that already exists gets a numeric suffix."""
    names = [*table.column_names, *deduplicate_names(list(columns), table.column_names)]
    return pa.table([*table.columns, *map(pa.array, columns.values())], names=names)


def check_output_path(path: PathLike, row_count: int = 0, column_count: int = 0) -> None:
    """Raise unless a table of this shape can be written to `path`."""
    path = Path(path)
    check_writable(path)
    if not path.name.lower().endswith(_SUFFIXES):
        raise TableError(
            f"The output {path.name} has no supported suffix. Use .csv, .tsv, .xlsx or .parquet."
        )
    if is_excel_path(path) and (row_count >= MAX_SHEET_ROWS or column_count > MAX_SHEET_COLUMNS):
        raise TableError(
            f"The output is too large for {path.name}: an xlsx sheet is limited to {MAX_SHEET_ROWS - 1:,} "
            f"data rows and {MAX_SHEET_COLUMNS:,} columns. Write .csv or .parquet instead."
        )


def is_excel_path(path: Path) -> bool:
    """Return whether `path` selects the xlsx writer."""
    return path.suffix.lower() == ".xlsx"


def write_table(
    path: PathLike,
    table: pa.Table | Iterable[pa.Table],
    options: WriteOptions | None = None,
    diagnostics: TableDiagnostics | None = None,
) -> int:
    """Write a table as CSV, TSV, xlsx or Parquet. An existing file is replaced atomically.

    Parameters
    ----------
    path : str or path-like
        The output file. Its suffix selects the format: .csv, .tsv, .txt, .csv.gz, .tsv.gz, .xlsx or .parquet.
    table : pyarrow.Table or iterable of pyarrow.Table
        The table, or batches with identical columns. Batches are written one at a time.
    options : WriteOptions, optional
        The delimiter, decimal mark, number inference and formula escaping.
    diagnostics : TableDiagnostics, optional
        Receives the count of escaped formulas. Used by the commands.

    Returns
    -------
    row_count : int
        The number of data rows written.

    Raises
    ------
    TableError
        If the suffix is not supported, or the table exceeds a limit of the xlsx format.
    """
    path, options = Path(path), options or WriteOptions()
    check_output_path(path, *(table.shape if isinstance(table, pa.Table) else ()))
    row_count = 0

    def iterate_batches() -> Iterator[pa.Table]:
        nonlocal row_count
        for batch in [table] if isinstance(table, pa.Table) else table:
            row_count += batch.num_rows
            check_output_path(path, row_count, batch.num_columns)
            yield batch

    with write_atomically(path) as temporary_path:
        if is_excel_path(path):
            from tanoak.tables._writers.excel import write_workbook

            write_workbook(temporary_path, iterate_batches(), options)
        elif path.suffix.lower() == ".parquet":
            from tanoak.tables._writers.parquet import write_parquet

            write_parquet(temporary_path, iterate_batches(), options)
        else:
            if path.name.lower().endswith((".tsv", ".tsv.gz")):
                options = dataclasses.replace(options, delimiter="\t")
            gzip_name = f"{path.stem}.gz" if path.suffix.lower() == ".gz" else None
            write_delimited(
                temporary_path, iterate_batches(), options, diagnostics or TableDiagnostics(), gzip_name
            )
    return row_count
