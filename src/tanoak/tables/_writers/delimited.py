"""Write CSV or TSV, escaping the values that a spreadsheet would evaluate as formulas."""

import codecs
import gzip
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import is_opaque_type
from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables.options import WriteOptions

_FORMULA = r"(?s)^[\s\pZ]*[-+=@－＋＝＠]."
#: Signed quantities and dashes match `_FORMULA`, but refer to no cell or function.
_QUANTITY = (
    r"^\s*[-+] ?(?:\p{Sc}? ?[.,]?\d+(?:[-.,:/'\pZ]\d+)*\.?(?:[eE][-+]?\d+)?"
    r"(?:\pZ?[\pL\p{Sc}%°][\pL/²³]*)?|(?i:inf|nan)|[-+]*)\s*$"
)
_ROWS_PER_CHUNK, _CELLS_PER_CHUNK = 1 << 16, 1 << 23
_MICROSECONDS_PER_HOUR = 3_600_000_000


def write_delimited(
    path: Path,
    batches: Iterable[pa.Table],
    options: WriteOptions,
    diagnostics: TableDiagnostics,
    gzip_name: str | None,
) -> None:
    """Write UTF-8. Add the byte-order mark that Excel requires only if the content is not ASCII.

    With a `gzip_name`, compress the content and store that name, since `path` is a temporary one.
    """
    is_ascii = True
    with (
        path.open("wb") as raw,
        gzip.GzipFile(gzip_name, "wb", 4, raw) if gzip_name else raw as output,
    ):
        for chunk in _encode_batches(batches, options, diagnostics):
            is_ascii = is_ascii and chunk.isascii()
            output.write(chunk)
    if not is_ascii and not gzip_name:
        with path.open("rb+") as file, tempfile.TemporaryFile(dir=path.parent) as copy:
            shutil.copyfileobj(file, copy)
            file.seek(0)
            copy.seek(0)
            file.write(codecs.BOM_UTF8)
            shutil.copyfileobj(copy, file)


def _encode_batches(
    batches: Iterable[pa.Table], options: WriteOptions, diagnostics: TableDiagnostics
) -> Iterator[bytes]:
    for index, batch in enumerate(batches):
        if index == 0:
            names = _format_fields(pa.array(batch.column_names, pa.string()), options, diagnostics)
            yield (options.delimiter.join(names.to_pylist()) + "\n").encode()
        for chunk in batch.to_batches(min(_ROWS_PER_CHUNK, _CELLS_PER_CHUNK // (batch.num_columns + 1) + 1)):
            columns = [_format_fields(column, options, diagnostics) for column in chunk.columns]
            # A single empty field would be a blank line, which readers skip.
            null_text = '""' if len(columns) == 1 else ""
            lines = pc.binary_join_element_wise(
                *columns, options.delimiter, null_handling="replace", null_replacement=null_text
            )
            yield _get_data_bytes(pc.binary_join_element_wise(lines, "", "\n"))


def _format_fields(column: pa.Array, options: WriteOptions, diagnostics: TableDiagnostics) -> pa.Array:
    """Return `column` as CSV fields, with minimal quoting."""
    fields = _cast_to_strings(column)
    if pa.types.is_floating(column.type) and options.decimal == ",":
        fields = pc.replace_substring(fields, ".", ",")
    # A scan of the data buffer avoids per-value pattern matching for most columns.
    non_numeric_bytes = _get_data_bytes(fields).translate(None, b"0123456789.-")
    if non_numeric_bytes and options.escape_formulas and not pa.types.is_floating(column.type):
        is_formula = pc.match_substring_regex(fields, _FORMULA)
        if pc.any(is_formula).as_py():
            is_formula = pc.and_not(is_formula, pc.match_substring_regex(fields, _QUANTITY))
            formulas = fields.filter(is_formula)
            message = (
                "Prefixed ' to values that a spreadsheet would run as formulas (--raw-text disables this)"
            )
            diagnostics.add_count(message, len(formulas), quote_value(formulas[0]) if len(formulas) else "")
            fields = pc.if_else(is_formula, pc.binary_join_element_wise("'", fields, ""), fields)
    # A spreadsheet may split on any of these, regardless of the file's delimiter.
    special_characters = f'{options.delimiter};\t"\r\n'
    # A comma is exempt as a decimal mark, so that numbers remain unquoted.
    if any(byte in non_numeric_bytes for byte in f"{special_characters},".encode()):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(fields, '"', '""'), '"', "")
        fields = pc.if_else(pc.match_substring_regex(fields, rf"[{special_characters}]|,\D"), quoted, fields)
    return fields


def _cast_to_strings(column: pa.Array) -> pa.Array:
    """Format a column of any type, omitting fractional seconds that are zero."""
    if pa.types.is_dictionary(column.type):
        return _cast_to_strings(column.dictionary_decode())
    if is_opaque_type(column.type):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_duration(column.type):
        return format_durations(column)
    strings = column.cast(pa.string())
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        return pc.replace_substring_regex(strings, r"\.0+($|[Z+-])", r"\1")
    return strings


def format_durations(column: pa.Array) -> pa.Array:
    """Format durations as a spreadsheet's [h]:mm:ss does."""
    microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
    hours = pc.divide(pc.abs(microseconds), _MICROSECONDS_PER_HOUR)
    remainders = pc.subtract(pc.abs(microseconds), pc.multiply(hours, _MICROSECONDS_PER_HOUR))
    minutes_and_seconds = pc.utf8_slice_codeunits(_cast_to_strings(remainders.cast(pa.time64("us"))), 2)
    signs = pc.if_else(pc.less(microseconds, 0), "-", "")
    return pc.binary_join_element_wise(signs, hours.cast(pa.string()), minutes_and_seconds, "")


def _get_data_bytes(strings: pa.Array) -> bytes:
    """Return the concatenated values of a string array."""
    _, offsets, data = strings.buffers()
    if data is None or not len(strings):
        return b""
    start, stop = np.frombuffer(offsets, np.int32)[[strings.offset, strings.offset + len(strings)]]
    return bytes(data[start:stop].to_pybytes())
