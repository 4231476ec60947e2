"""Combine the sheets of one table, such as a sheet per month, without copies and summaries of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tanoak.tables._column_names import get_name_key
from tanoak.tables._diagnostics import TableDiagnostics
from tanoak.tables._parsing.patterns import PLAIN_NUMBER
from tanoak.tables._readers.sheet import Sheet, SheetHeader
from tanoak.tables._readers.sheet_cells import restore_temporal_type
from tanoak.tables.options import TableError

#: The fraction of their column names that two sheets of one table have in common.
_MIN_SHARED_NAMES = 0.8
#: A sheet is a copy if the fraction of its rows that were already read exceeds chance by this margin.
_MIN_EXCESS_OVERLAP = 0.5
_SPLIT_NAME = re.compile(
    r"(?i)(train|learn|calib|训练)|((?<![a-z])test|测试)|(valid|验证)|(hold.?out|unseen|predict|预测)"
)
#: A rounded sum or mean differs from the exact one by at most this many standard deviations of its column.
_SUMMARY_TOLERANCE = 0.02


def get_split_code(sheet_name: str) -> int | None:
    """Return a code for the data split that `sheet_name` denotes, such as training or test rows."""
    match = _SPLIT_NAME.search(sheet_name)
    return match.lastindex if match else None


class SheetCombiner:
    """Collect the sheets that continue a table: those with the same columns and different rows."""

    def __init__(self, sheet: Sheet, header: SheetHeader, diagnostics: TableDiagnostics) -> None:
        self._diagnostics, self._names = diagnostics, header.names
        self._names_by_key = {get_name_key(name): name for name in header.names}
        self.tables = {sheet.name: sheet.read_rows(header, diagnostics)}
        self._cell_types = defaultdict(set, zip(header.names, sheet.cell_types, strict=True))
        self._row_counts: list[Counter[str]] = []
        self._seen_rows: set[str] = set()

    def add_sheet(self, sheet: Sheet, header_number: int | None, expected_names: Collection[str]) -> None:
        """Append `sheet` if it continues the table, and has the same `expected_names`."""
        diagnostics = TableDiagnostics()
        header = None
        # An unrelated sheet may have no row `header_number`.
        with suppress(TableError):
            header = sheet.detect_header(header_number, self._names, diagnostics)
        if header is None or header.row is None:
            return
        names = [
            name if name in self._names else self._names_by_key.get(get_name_key(name), name)
            for name in header.names
        ]
        unshared = set(names) ^ set(self._names)
        if (
            len(set(names)) < len(names)
            or len(set(names) - unshared) < _MIN_SHARED_NAMES * len({*names, *self._names})
            or set(map(get_name_key, unshared)) & set(map(get_name_key, expected_names))
        ):
            return
        table = sheet.read_rows(header, diagnostics).rename_columns(names)
        if not len(table):
            return
        if self._is_copy(table):
            self._diagnostics.add_message("Skipped sheets that repeat the rows of other sheets", sheet.name)
            return
        self.tables[sheet.name] = table
        for name, cell_types in zip(names, sheet.cell_types, strict=True):
            self._cell_types[name] |= cell_types
        for name in sorted(unshared):
            self._diagnostics.add_message(
                "Columns that only some sheets have are missing in the others", name
            )
        self._diagnostics.merge_messages(diagnostics)

    def drop_summary_sheets(self) -> None:
        """Remove each small sheet in which most rows are sums or means of another sheet, or of all others."""
        # A summary has at most a sum and a mean per sheet.
        small = [name for name, table in self.tables.items() if 0 < len(table) <= 2 * len(self.tables)]
        if not small or len(self.tables) == 1:
            return
        matrices = {name: self._parse_numbers(table) for name, table in self.tables.items()}
        sums = {name: np.nansum(matrix, axis=0) for name, matrix in matrices.items()}
        counts = {name: np.count_nonzero(~np.isnan(matrix), axis=0) for name, matrix in matrices.items()}
        deviations = np.ma.masked_invalid(max(matrices.values(), key=len)).std(axis=0).filled(0)
        is_varying, tolerance = deviations > 0, _SUMMARY_TOLERANCE * deviations
        for name in small:
            others = [other for other in self.tables if other != name and len(matrices[other]) > 1]
            if not others:
                continue
            # Shape: (other sheets and their total, 1, columns).
            totals, sizes = (
                np.array([*(values[other] for other in others), sum(values[other] for other in others)])[
                    :, None
                ]
                for values in (sums, counts)
            )
            rows = matrices[name]
            errors = np.minimum(abs(rows - totals), abs(rows - totals / np.maximum(sizes, 1)))
            match_counts = np.count_nonzero((errors <= tolerance) & is_varying, axis=2).max(axis=0)
            value_counts = np.count_nonzero(~np.isnan(rows) & is_varying, axis=1)
            if np.mean((match_counts == value_counts) & (value_counts > 1)) > 0.5:
                del self.tables[name]
                self._diagnostics.add_message("Skipped sheets of sums or means of other sheets", name)

    def build_table(self, sheet_names: list[str]) -> tuple[pa.Table, dict[str, int]]:
        """Return the rows of `sheet_names` in that order, and the row count of each."""
        tables = {name: self.tables[name] for name in sheet_names}
        strings = pa.concat_tables(tables.values(), promote_options="default")
        columns = {
            name: restore_temporal_type(strings[name], self._cell_types[name])
            for name in strings.column_names
        }
        return pa.table(columns), {name: len(table) for name, table in tables.items()}

    def _is_copy(self, table: pa.Table) -> bool:
        """Return whether `table` repeats earlier rows. Otherwise add its rows to them."""
        if not self._row_counts:
            self._row_counts.append(self._count_rows(next(iter(self.tables.values()))))
            self._seen_rows.update(self._row_counts[0])
        counts, seen_count = self._count_rows(table), sum(map(len, self.tables.values()))
        overlap = sum(count for row, count in counts.items() if row in self._seen_rows) / len(table)
        # In a table of few distinct rows, new rows repeat about as often as the earlier ones did.
        chance = 1 - len(self._seen_rows) / max(seen_count, 1)
        if overlap - chance > _MIN_EXCESS_OVERLAP or any(
            counts.items() == other.items() for other in self._row_counts
        ):
            return True
        self._row_counts.append(counts)
        self._seen_rows.update(counts)
        return False

    def _count_rows(self, table: pa.Table) -> Counter[str]:
        columns = [table[name] if name in table.column_names else "" for name in self._names]
        return Counter(pc.binary_join_element_wise(*columns, "\0", null_handling="replace").to_pylist())

    def _parse_numbers(self, table: pa.Table) -> NDArray[np.float64]:
        matrix = np.full((len(table), len(self._names)), np.nan)
        for index, name in enumerate(self._names):
            if name in table.column_names:
                numbers = pc.if_else(pc.match_substring_regex(table[name], PLAIN_NUMBER), table[name], None)
                matrix[:, index] = numbers.cast(pa.float64()).to_numpy()
        return matrix
