"""Convert the cell values of a sheet to strings for the parsers, and temporal columns to their own types."""

import datetime
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import TIMESTAMP_TYPE
from tanoak.tables._parsing.numbers import parse_durations

type Cell = float | str | bool | datetime.date | datetime.time | datetime.timedelta | None

_CLOCK = r"\d\d:\d\d:\d\d(\.\d{1,6})?$"


def format_cells(cells: Sequence[Cell]) -> pa.Array:
    """Return `cells` as a string array. Numbers keep their full precision."""
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types == {float}:
        return _format_numbers(cells)
    if cell_types <= {str}:
        return pa.array(cells, pa.string())
    strings = pa.array(
        [None if cell is None or type(cell) is float else _format_cell(cell) for cell in cells], pa.string()
    )
    return pc.coalesce(strings, _format_numbers([cell if type(cell) is float else None for cell in cells]))


def _format_numbers(cells: Sequence[Cell]) -> pa.Array:
    numbers = pa.array(cells, pa.float64())
    strings = numbers.cast(pa.string())
    # Arrow formats numbers from 1e10 with an exponent, which would alter a long integer code.
    magnitudes = pc.abs(numbers)
    is_long = pc.and_(pc.greater_equal(magnitudes, 1e10), pc.less(magnitudes, 2.0**63))
    if not pc.any(is_long).as_py():
        return strings
    integers = pc.if_else(pc.and_(is_long, pc.equal(pc.floor(numbers), numbers)), numbers, None)
    return pc.coalesce(integers.cast(pa.int64()).cast(pa.string()), strings)


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.timedelta):
        hours, remainder = divmod(abs(cell), datetime.timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours}{str(remainder)[1:]}"
    return f"{cell} 00:00:00" if type(cell) is datetime.date else str(cell)


def restore_temporal_type(strings: pa.ChunkedArray, cell_types: set[type]) -> pa.ChunkedArray:
    """Cast a column of only dates, times or durations to that type, so that output files keep it.

    `cell_types` are the types of the column's cells, which distinguish a duration from a time of day.
    """
    if datetime.timedelta in cell_types:
        seconds = parse_durations(strings.combine_chunks())
        if seconds.null_count == strings.null_count:
            return pa.chunked_array(
                [pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64()).cast(pa.duration("us"))]
            )
    try:
        if datetime.time in cell_types and _matches_all(strings, f"^{_CLOCK}"):
            timestamps = pc.binary_join_element_wise("1970-01-01", strings, " ").cast(TIMESTAMP_TYPE)
            return timestamps.cast(pa.time64("us"))
        if _matches_all(strings, rf"^\d{{4}}-\d\d-\d\d {_CLOCK}"):
            timestamps = strings.cast(TIMESTAMP_TYPE)
            return timestamps.cast(pa.date32()) if _matches_all(strings, " 00:00:00$") else timestamps
    except pa.ArrowInvalid:
        # A text cell has the form of a date, but is not a valid one.
        pass
    return strings


def _matches_all(strings: pa.ChunkedArray, pattern: str) -> bool:
    # A prefix rejects most columns without a full scan.
    if pc.all(pc.match_substring_regex(strings[:100], pattern)).as_py() is False:
        return False
    return bool(pc.all(pc.match_substring_regex(strings, pattern)).as_py())
