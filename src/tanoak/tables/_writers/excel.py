"""Write an xlsx workbook. Strings are written as string cells, never as formulas or links."""

import datetime
import functools
import io
import math
import re
import tempfile
from collections import deque
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import DuplicateWorksheetName, FileCreateError, InvalidWorksheetName

from tanoak.tables._diagnostics import quote_value
from tanoak.tables._limits import MAX_CELL_CHARACTERS
from tanoak.tables.options import NumberFormat, TableError, WriteOptions

#: The number of significant digits that Excel stores.
_MAX_DIGITS = 15
_TEMPORAL_FORMATS: dict[type, str] = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def write_workbook(path: Path, batches: Iterable[pa.Table], options: WriteOptions) -> None:
    """Write `batches` to the sheets in `options.sheet_rows`, or else to one sheet."""
    # XlsxWriter does not close its archive after an error, so a full disk would fail again at finalisation.
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory() as directory:
        settings = {"constant_memory": True, "remove_timezone": True, "tmpdir": directory, "use_zip64": True}
        try:
            with xlsxwriter.Workbook(archive, settings) as workbook:
                writer = _SheetWriter(workbook, options)
                for batch in batches:
                    writer.write_batch(batch)
        except FileCreateError as error:
            # XlsxWriter wraps the OSError of its temporary files.
            raise error.args[0] from None
    path.write_bytes(archive.getbuffer())


class _SheetWriter:
    def __init__(self, workbook: xlsxwriter.Workbook, options: WriteOptions) -> None:
        self._workbook, self._options = workbook, options
        self._header_format, self._default_format = workbook.add_format({"bold": True}), workbook.add_format()
        self._get_format = functools.cache(lambda pattern: workbook.add_format({"num_format": pattern}))
        self._number_pattern = re.compile(
            rf"-?(0|[1-9][0-9]*)(?:{re.escape(options.decimal)}([0-9]+))?(e[+-][0-9][0-9]?)?"
        )
        self._source_formats = options.read_number_formats()
        self._pending_sheets = deque(options.sheet_rows.items() or [("Sheet1", 0)])
        self._row_index = self._row_count = 0

    def write_batch(self, batch: pa.Table) -> None:
        if not self._workbook.worksheets():
            self._add_sheet(batch.schema)
        patterns = [self._source_formats.get(name) for name in batch.column_names]
        for chunk in batch.to_batches(4096):
            for row in zip(*map(_to_python_values, chunk.columns), strict=True):
                while self._pending_sheets and self._row_index == self._row_count:
                    self._add_sheet(batch.schema)
                self._row_index += 1
                for index, value in enumerate(row):
                    if value is not None and value == value:
                        self._write_value(index, value, patterns[index])

    def _add_sheet(self, schema: pa.Schema) -> None:
        name, self._row_count = self._pending_sheets.popleft()
        try:
            self._sheet = self._workbook.add_worksheet(name)
        except (InvalidWorksheetName, DuplicateWorksheetName):
            # Other programs allow sheet names that Excel does not.
            self._sheet = self._workbook.add_worksheet()
        self._row_index = 0
        self._sheet.freeze_panes(1, 0)
        for index, field in enumerate(schema):
            # Excel displays a date or a formatted number as #### in a column that is too narrow.
            is_wide = pa.types.is_temporal(field.type) or field.name in self._source_formats
            self._sheet.set_column(index, index, min(30, max(20 if is_wide else 10, len(field.name) + 2)))
            self._write_string(index, field.name, is_header=True)

    def _write_number(self, index: int, number: float, pattern: NumberFormat | None) -> None:
        self._sheet.write_number(self._row_index, index, number, pattern and self._get_format(pattern))

    def _write_value(self, index: int, value: object, source_pattern: NumberFormat | None) -> None:
        if isinstance(value, str):
            match = self._number_pattern.fullmatch(value) if self._options.infer_numbers else None
            # A long integer part indicates an identifier; a long fractional part is only precision.
            if match is None or len(match[1]) > _MAX_DIGITS:
                self._write_string(index, value)
                return
            # An explicit format preserves trailing zeros, and prevents scientific notation.
            pattern = "0" if len(value) > 11 and not match[2] else None
            if match[2] and value.endswith("0") and not match[3]:
                pattern = "0." + "0" * len(match[2])
            self._write_number(index, float(value.replace(",", ".")), source_pattern or pattern)
        elif isinstance(value, bool):
            self._sheet.write_boolean(self._row_index, index, value)
        elif isinstance(value, float) and math.isfinite(value):
            self._write_number(index, value, source_pattern)
        elif isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) <= _MAX_DIGITS:
            self._write_number(index, float(value), source_pattern)
        elif (pattern := _TEMPORAL_FORMATS.get(type(value))) and getattr(value, "year", 1900) >= 1900:
            self._sheet.write_datetime(
                self._row_index, index, value, self._get_format(source_pattern or pattern)
            )
        else:
            self._write_string(index, str(value))

    def _write_string(self, index: int, text: str, is_header: bool = False) -> None:
        if len(text) > MAX_CELL_CHARACTERS:
            raise TableError(
                f"The value {quote_value(text)} has {len(text):,} characters; the limit for an xlsx cell is "
                f"{MAX_CELL_CHARACTERS:,}. Write .csv or .parquet instead."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would emit this as raw XML. As two rich-text fragments it is escaped.
            self._sheet.write_rich_string(self._row_index, index, text[:1], self._default_format, text[1:])
        else:
            self._sheet.write_string(self._row_index, index, text, self._header_format if is_header else None)


def _to_python_values(column: pa.Array) -> list[object]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    elif pa.types.is_float32(column.type):
        # A direct cast would turn 0.1 into 0.100000001490116.
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())
