"""Limits on table size, checked before a table is loaded."""

from tanoak._utils.memory import get_total_memory
from tanoak.tables.options import TableError

MAX_COLUMNS = 250_000
MAX_LINE_CHARACTERS = 32 << 20
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767


def get_memory_limit() -> int:
    """Return the maximum table size in bytes: half of the memory of the machine or container."""
    return get_total_memory() // 2


def check_column_count(file_name: str, column_count: int) -> None:
    """Raise `TableError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise TableError(
            f"{file_name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. "
            "Each row must be one sample. If the samples are in columns, transpose the table."
        )


def check_memory_size(file_name: str, byte_count: int) -> None:
    """Raise `TableError` if `byte_count` exceeds the memory limit."""
    if byte_count > (limit := get_memory_limit()):
        raise TableError(
            f"{file_name} needs more than the memory limit of {limit / 2**30:.1f} GB (half of this machine's "
            "or container's memory). Use a subset of its rows. The limit does not apply to predicting from "
            "CSV or Parquet."
        )
