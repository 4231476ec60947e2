"""Predicates on Arrow types and arrays, and conversion to the types that the parsers support."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.arrays import Bools

type ArrowColumn = pa.Array | pa.ChunkedArray
TIMESTAMP_TYPE = pa.timestamp("us")


def is_opaque_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is a nested, extension or binary type, which cannot be a feature."""
    return bool(
        pa.types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType) or "binary" in str(dtype)
    )


def is_string_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is any of Arrow's string types."""
    return bool(
        pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype)
    )


def is_numeric_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is an integer or floating-point type."""
    return bool(pa.types.is_integer(dtype) or pa.types.is_floating(dtype))


def is_all_null(column: ArrowColumn) -> bool:
    """Return whether `column` has no valid value."""
    return bool(column.null_count == len(column))


def has_match(strings: ArrowColumn, pattern: str) -> bool:
    """Return whether the regular expression `pattern` matches in any of `strings`."""
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def join_flagged_names(masks: Mapping[str, Bools]) -> pa.Array:
    """Return, for each row, the comma-separated names whose mask is true; null if there is none."""
    labels = [pc.if_else(mask, f", {name}", "") for name, mask in masks.items()]
    joined = pc.utf8_slice_codeunits(pc.binary_join_element_wise(*labels, ""), 2)
    return pc.if_else(pc.equal(joined, ""), None, joined)


def normalize_array(column: ArrowColumn) -> pa.Array:
    """Convert to one array of a supported type: NaN to null, timestamps to UTC, durations to seconds."""
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return normalize_array(column.cast(dtype.value_type))
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if is_string_type(dtype):
        return column if dtype == pa.string() else column.cast(pa.string())
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return column.cast(TIMESTAMP_TYPE, safe=False)
    if pa.types.is_time(dtype):
        return column.cast(pa.time64("us"), safe=False)
    if pa.types.is_duration(dtype):
        microseconds = column.cast(pa.duration("us"), safe=False).cast(pa.int64())
        return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)
    if pa.types.is_decimal(dtype):
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_null(dtype) or pa.types.is_float16(dtype):
        return normalize_array(column.cast(pa.float64()))
    if pa.types.is_floating(dtype) and pc.any(is_nan := pc.is_nan(column)).as_py():
        return pc.if_else(is_nan, None, column)
    return column
