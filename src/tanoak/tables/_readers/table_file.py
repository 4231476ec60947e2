"""The format-independent interface of an open file: column names and batches of unparsed values."""

import gzip
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired, TypedDict

import pyarrow as pa

from tanoak.tables._arrow_types import is_all_null
from tanoak.tables._column_metadata import ColumnMetadata
from tanoak.tables._column_names import is_default_name
from tanoak.tables._diagnostics import TableDiagnostics
from tanoak.tables._limits import check_column_count, check_memory_size
from tanoak.tables.options import DecimalMark, Normalization, NumberFormat, TableError

#: The number of values in a batch of a typed format.
BATCH_VALUES = 2_000_000


class WavelengthGrid(TypedDict):
    """Points evenly spaced in log10 wavelength. The keys are stored in model files."""

    log_start: float
    log_step: float
    count: int
    normalize: Normalization
    #: The [start, stop) index ranges of the points between a spectrograph's arms, which are omitted.
    gaps: NotRequired[list[list[int]]]


@dataclass
class TableFile:
    """An open table. Its values are strings unless the format declares their types."""

    #: The name used in messages.
    name: str
    columns: list[str]
    #: Each call restarts from the first row.
    iterate_batches: Callable[[], Iterator[pa.Table]]
    diagnostics: TableDiagnostics = field(default_factory=TableDiagnostics)
    has_header: bool = True
    #: Whether the format distinguishes strings from numbers.
    is_typed: bool = False
    #: The default decimal mark, if the format implies one.
    decimal_mark: DecimalMark | None = "."
    delimiter: str = ","
    #: The approximate size in memory, or 0 if it is unknown before reading.
    estimated_bytes: int = 0
    #: For spectra: the wavelength grid and the names of its columns.
    grid: WavelengthGrid | None = None
    flux_columns: list[str] = field(default_factory=list)
    #: For workbooks: the row count of each sheet that was read, and a function for the columns' formats.
    sheet_rows: dict[str, int] = field(default_factory=dict)
    read_number_formats: Callable[[], dict[str, NumberFormat]] = dict

    #: From the rows between the header and the data.
    metadata: ColumnMetadata = field(default_factory=dict)
    #: For text whose encoding was detected: `TextFile.encoding_hint`.
    encoding_hint: str = ""

    @property
    def description(self) -> str:
        """The name for errors about columns and values, whose cause may be a wrong encoding."""
        return self.name + self.encoding_hint

    def __post_init__(self) -> None:
        check_column_count(self.name, len(self.columns))

    def iterate_nonempty_batches(self) -> Iterator[pa.Table]:
        """Yield the batches that have rows. Raise `TableError` if there is none."""
        has_rows = False
        for batch in self.iterate_batches():
            if batch.num_rows:
                has_rows = True
                yield batch
        if not has_rows:
            raise TableError(f"{self.name} has a header but no rows. Add at least one data row.")

    def read_all_rows(self) -> pa.Table:
        """Return the whole table, without trailing columns that are unnamed and empty."""
        check_memory_size(self.name, self.estimated_bytes)
        batches, byte_count = [], 0
        for batch in self.iterate_nonempty_batches():
            batches.append(batch)
            byte_count += batch.get_total_buffer_size()
            check_memory_size(self.name, byte_count)
        return drop_trailing_columns(pa.concat_tables(batches))


def drop_trailing_columns(table: pa.Table) -> pa.Table:
    """Drop the unnamed, empty columns that trailing delimiters produce."""
    names, width = table.column_names, table.num_columns
    while width > 1 and is_default_name(names[width - 1]) and is_all_null(table.column(width - 1)):
        width -= 1
    return table.select(range(width))


def open_binary(path: Path) -> gzip.GzipFile | io.BufferedReader:
    """Open `path` for reading, and decompress it if it has the gzip signature."""
    with path.open("rb") as file:
        is_compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_compressed else path.open("rb")
