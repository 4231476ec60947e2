"""Extract the table of one sheet: fill merged ranges, and name columns from a header of several rows."""

import bisect
import datetime
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
from python_calamine import CalamineSheet, MergedCellsNotLoaded, MergedCellsNotSupported

from tanoak.tables._column_metadata import ColumnMetadata
from tanoak.tables._diagnostics import TableDiagnostics
from tanoak.tables._parsing.serial_dates import convert_serial_dates
from tanoak.tables._readers import layout
from tanoak.tables._readers.sheet_cells import Cell, format_cells


class SheetHeader(NamedTuple):
    """The header of a sheet, if any, and its column names."""

    row: layout.RawRow | None
    names: list[str]
    #: The number of the first data row, from 1.
    data_start: int
    metadata: ColumnMetadata


class _MergedRange(NamedTuple):
    rows: range
    #: Positions among the non-empty columns.
    columns: range
    value: Cell


class Sheet:
    """The non-empty columns of a sheet. With `is_legacy`, cells are read as by reader version 1."""

    def __init__(self, sheet: CalamineSheet, is_legacy: bool, keep_totals: bool) -> None:
        self._keep_totals = keep_totals
        rows = sheet.to_python(skip_empty_area=False, empty_as_none=True)
        columns = enumerate(zip(*rows, strict=True))
        nonempty = {index: cells for index, cells in columns if cells.count(None) < len(cells)}
        self.name, self.column_indices, self._is_legacy = sheet.name, list(nonempty), is_legacy
        self._columns: list[list[Cell]] = [
            list(map(_convert_legacy_cell, cells) if is_legacy else cells) for cells in nonempty.values()
        ]
        #: The types of each column's data cells. `read_rows` sets them.
        self.cell_types: list[set[type]] = []
        self._ranges: list[_MergedRange] = []
        indices = self.column_indices
        merged_ranges = []
        with suppress(MergedCellsNotLoaded, MergedCellsNotSupported):
            merged_ranges = sheet.merged_cell_ranges
        for (top, left), (bottom, right) in merged_ranges:
            if left in nonempty and top < len(rows) and (value := rows[top][left]) is not None:
                span = range(bisect.bisect_left(indices, left), bisect.bisect_right(indices, right))
                self._ranges.append(_MergedRange(range(top, min(bottom + 1, len(rows))), span, value))

    def get_sample_rows(self, row_count: int = layout.SAMPLE_ROWS) -> list[layout.RawRow]:
        """Return the non-blank rows among the first `row_count`."""
        columns = [format_cells(cells[:row_count]).fill_null("").to_pylist() for cells in self._columns]
        rows = (layout.RawRow(number, fields) for number, fields in enumerate(zip(*columns, strict=True), 1))
        return [row for row in rows if row.nonblank_fields]

    def detect_header(
        self, header_number: int | None, expected_names: Collection[str], diagnostics: TableDiagnostics
    ) -> SheetHeader | None:
        """Fill the merged ranges, and return the layout. Return None if the sheet is empty."""
        sample_size = layout.SAMPLE_ROWS + (header_number or 0)
        if not (rows := self.get_sample_rows(sample_size)):
            return None
        unmerged_header, unmerged_rows = None, rows
        if self._ranges:
            # Filled group names resemble column names, so the header is located first.
            header, data_start = layout.detect_layout(rows, header_number, expected_names, TableDiagnostics())
            unmerged_header = header
            self._fill_merged_ranges()
            rows, header_number = self.get_sample_rows(sample_size), 0
            if header is not None:
                indices = self._find_header_rows(header.number - 1, data_start - 1)
                block = [row for row in rows if row.number - 1 in indices]
                header_number = block[-1].number
                header = layout.RawRow(header_number, self._combine_names(block, indices))
                rows = [header if row is block[-1] else row for row in rows if row not in block[:-1]]
        header, data_start = layout.detect_layout(rows, header_number, expected_names, diagnostics)
        names = layout.build_column_names(header, len(self._columns), diagnostics)
        metadata = layout.read_subheaders(unmerged_rows, unmerged_header or header, data_start, names)
        return SheetHeader(header, names, data_start, metadata)

    def read_rows(self, header: SheetHeader, diagnostics: TableDiagnostics) -> pa.Table:
        """Return the data rows as strings."""
        columns = []
        for column in self._columns:
            cells = column[header.data_start - 1 :]
            strings, cell_types = format_cells(cells), set(map(type, cells))
            if (
                float in cell_types
                and cell_types & {datetime.date, datetime.datetime}
                and not self._is_legacy
            ):
                counts = Counter(map(type, cells))
                # Numbers among date cells are dates that lost their format.
                if counts[datetime.date] + counts[datetime.datetime] > counts[float]:
                    strings = convert_serial_dates(strings)
            columns.append(strings)
            self.cell_types.append(cell_types)
        table = pa.table(columns, names=header.names)
        return pa.concat_tables(layout.filter_data_rows([table], header.row, diagnostics, self._keep_totals))

    def _fill_merged_ranges(self) -> None:
        """Copy each merged value over its range, except in rows that have no other value.

        Such a row is a title, a footnote, or the lower part of a tall row.
        """
        merged_rows = {row for merged in self._ranges for row in merged.rows}
        value_counts = {row: sum(cells[row] is not None for cells in self._columns) for row in merged_rows}
        continued_rows = {row for merged in self._ranges for row in merged.rows[1:]}
        for rows, columns, value in self._ranges:
            # A single group name starts in a later column than a title, or lies between tall cells.
            may_be_title = columns.start == 0 and rows.start not in continued_rows
            for row in rows:
                if value_counts[row] > (may_be_title and row == rows.start):
                    for column in columns:
                        self._columns[column][row] = value

    def _find_header_rows(self, index: int, data_index: int) -> range:
        """Extend the header row at `index` over the rows that merged ranges connect to it."""
        start, stop = index, index + 1
        # A tall cell starts in the header's top row, so merged cells above it are export details.
        tall_starts = {merged.rows.start for merged in self._ranges if len(merged.rows) > 1}
        while self._is_connected(start - 1, include_groups=start not in tall_starts):
            start -= 1
        while self._is_connected(stop - 1, include_groups=stop < data_index):
            stop += 1
        return range(start, stop)

    def _is_connected(self, index: int, include_groups: bool) -> bool:
        """Return whether the row at `index` has a cell that extends into the next row, or names a group."""
        return any(
            index + 1 in rows or (include_groups and len(columns) > 1)
            for rows, columns, value in self._ranges
            # Titles are not filled.
            if index in rows and self._columns[columns[-1]][index] == value
        )

    def _combine_names(self, block: Sequence[layout.RawRow], indices: range) -> list[str]:
        """Return one name per column from the filled header rows in `block`."""
        ranges = [merged for merged in self._ranges if merged.rows.start in indices]
        has_groups = any(len(merged.columns) > 1 and merged.rows.stop < indices.stop for merged in ranges)
        stacks = [[row.get_field(index) for row in block] for index in range(len(self._columns))]
        if not has_groups:
            # The lower rows hold units.
            return [next(filter(None, stack), "") for stack in stacks]
        names = [stack[-1] for stack in stacks]
        if len(set(filter(None, names))) == len(names) and all(len(merged.rows) == 1 for merged in ranges):
            # The last row is a complete header, as it would be in a CSV export.
            return names
        return [" ".join(part for part, _ in groupby(filter(None, stack))) for stack in stacks]


def _convert_legacy_cell(cell: Cell) -> Cell:
    """Return times of day as text, and durations as the timestamps that have the same serial number."""
    if isinstance(cell, datetime.timedelta):
        # Excel's calendar has a 29 February 1900, which is serial number 60.
        timestamp = datetime.datetime(1899, 12, 31 - (cell.days >= 60)) + cell
        return str(timestamp).removeprefix("1899-12-31 ")
    return str(cell) if isinstance(cell, datetime.time) else cell
