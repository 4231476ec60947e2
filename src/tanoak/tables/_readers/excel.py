"""Read the table of a workbook, which may continue over several sheets."""

import functools
import io
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import python_calamine as calamine

from tanoak.tables._column_names import get_name_key, resolve_sheet
from tanoak.tables._diagnostics import TableDiagnostics, format_list, quote_value
from tanoak.tables._limits import check_memory_size
from tanoak.tables._readers.sheet import Sheet
from tanoak.tables._readers.sheet_combiner import SheetCombiner, get_split_code
from tanoak.tables._readers.sheet_styles import read_last_cell, read_number_formats
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables.options import ReadOptions, TableError

_BYTES_PER_CELL = 64


def open_workbook(
    path: Path, options: ReadOptions, expected_names: Collection[str], is_legacy: bool = False
) -> TableFile:
    """Open `options.sheet`, or else the sheets of the first visible table with `expected_names`."""
    diagnostics, expected_keys = TableDiagnostics(), set(map(get_name_key, expected_names))
    workbook = _Workbook(path, is_legacy, options.keep_totals)
    if options.sheet is None:
        candidates = workbook.list_visible_sheets()
    else:
        candidates = [workbook.sheet_names[resolve_sheet(path.name, workbook.sheet_names, options.sheet)]]
    sheet = _select_sheet(map(workbook.load_sheet, candidates), expected_keys)
    if (header := sheet.detect_header(options.header, expected_names, diagnostics)) is None:
        raise TableError(
            f"The sheet {quote_value(sheet.name)} of {path.name} is empty. Select another with --sheet."
        )
    first_name, indices = sheet.name, dict(zip(header.names, sheet.column_indices, strict=True))
    combiner = SheetCombiner(sheet, header, diagnostics)
    for name in [] if is_legacy or header.row is None else candidates:
        if name != first_name and get_split_code(name) == get_split_code(first_name):
            combiner.add_sheet(workbook.load_sheet(name), options.header, expected_names)
    combiner.drop_summary_sheets()
    if len(candidates) > 1:
        selected, choices = (format_list(map(quote_value, names)) for names in (combiner.tables, candidates))
        if len(combiner.tables) == 1:
            diagnostics.add_message(f"Read only the sheet {selected} of {choices} (--sheet overrides)")
        else:
            scope = f" of {choices}" * (len(combiner.tables) < len(candidates))
            diagnostics.add_message(f"Read the sheets {selected}{scope} as one table (--sheet selects one)")
    table, sheet_rows = combiner.build_table([name for name in candidates if name in combiner.tables])
    return TableFile(
        path.name,
        table.column_names,
        lambda: iter([table]),
        diagnostics,
        has_header=header.row is not None,
        sheet_rows=sheet_rows,
        metadata=header.metadata,
        read_number_formats=functools.partial(
            read_number_formats, path, first_name, header.data_start, indices
        ),
    )


class _Workbook:
    """Load sheets within the memory limit, and translate the parser's errors."""

    def __init__(self, path: Path, is_legacy: bool, keep_totals: bool) -> None:
        self._path, self._is_legacy, self._keep_totals = path, is_legacy, keep_totals
        self._has_merges = not is_legacy
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_memory_size(path.name, sum(member.file_size for member in archive.infolist()))
                # calamine does not read the merged ranges of OpenDocument files.
                self._has_merges &= "content.xml" not in archive.namelist()
        try:
            # Given bytes, calamine detects the format from the content instead of the suffix.
            self._reader = calamine.load_workbook(io.BytesIO(path.read_bytes()))
        except calamine.CalamineError as error:
            raise self._create_corruption_error(error) from None
        self.sheet_names = self._reader.sheet_names

    def list_visible_sheets(self) -> list[str]:
        sheets = [
            each for each in self._reader.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        visible = [
            each for each in sheets if self._is_legacy or each.visible == calamine.SheetVisibleEnum.Visible
        ]
        if not visible:
            raise TableError(f"{self._path.name} has no visible worksheet. Select a hidden one with --sheet.")
        return [sheet.name for sheet in visible]

    def load_sheet(self, name: str) -> Sheet:
        description = f"The sheet {quote_value(name)} of {self._path.name}"
        try:
            sheet = self._reader.get_sheet_by_name(name, load_merged_cells=self._has_merges)
        except calamine.CalamineError as error:
            if "limit exceeded" not in str(error):
                raise self._create_corruption_error(error) from None
            raise TableError(
                f"{description} extends to {read_last_cell(self._path, name)}, too many cells to load. "
                "Delete the stray values outside the table, or select another --sheet."
            ) from None
        last_row, last_column = sheet.end or (0, 0)
        check_memory_size(description, (last_row + 1) * (last_column + 1) * _BYTES_PER_CELL)
        try:
            return Sheet(sheet, self._is_legacy, self._keep_totals)
        except OverflowError:
            raise TableError(
                f"{description} has a number too large for its date or time format. Format it as General."
            ) from None

    def _create_corruption_error(self, error: Exception) -> TableError:
        return TableError(
            f"{self._path.name} is not a readable workbook: it is corrupt, password-protected or in another "
            f"format ({str(error).splitlines()[0]}). Save it again as xlsx or CSV."
        )


def _select_sheet(sheets: Iterator[Sheet], expected_keys: set[str]) -> Sheet:
    best: tuple[tuple[bool, ...], Sheet] | None = None
    for sheet in sheets:
        rows = sheet.get_sample_rows()
        records = [row.nonblank_fields for row in rows if len(row.nonblank_fields) > 1]
        keys = (get_name_key(field) for record in records[:20] for field in record)
        has_names = not expected_keys or not expected_keys.isdisjoint(keys)
        score = (has_names and len(records) > 1, len(records) > 5, len(records) > 1, bool(rows))
        if best is None or score > best[0]:
            best = (score, sheet)
        if all(score):
            break
    assert best is not None
    return best[1]
