"""Recognise spreadsheet dates that lost their cell format, and appear as numbers such as 45321.25."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import is_all_null, is_numeric_type, is_string_type

#: The serial numbers of 1970-01-01 and 2040-01-01. A Modified Julian Date after 1998 exceeds the range.
_UNIX_EPOCH_SERIAL, _MAX_SERIAL = 25_569, 51_136
_SERIAL_NUMBER = r"^\s*\d{5}(?:[.,]\d+)?\s*$"
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?<!to[ _-])(?<!per[ _-])(?:date(?:time)?|time ?stamp|fecha)|datum)(?![a-z])"
    r"|(?<=[a-z])(?<!To)Date(?![a-z])|^(?i:day|week|month)$|日期"
)
#: These also name quantities, such as elapsed seconds.
_TIME_NAME = re.compile(r"(?i)time|zeit|时间")


def has_date_name(name: str) -> bool:
    """Return whether a column named `name` may hold serial dates."""
    return bool(_DATE_NAME.search(name) or _TIME_NAME.fullmatch(name))


def has_serial_dates(name: str, column: pa.Array) -> bool:
    """Return whether `name` denotes a date, and every number in `column` is a plausible serial date."""
    if not has_date_name(name) or not (is_string_type(column.type) or is_numeric_type(column.type)):
        return False
    strings = column.cast(pa.string())
    numbers = strings.filter(pc.match_substring_regex(strings, r"^\s*[+-]?\d+(?:[.,]\d+)?(?:[eE].*)?\s*$"))
    serials = _parse_serials(numbers)
    if is_all_null(serials) or serials.null_count:
        return False
    if not _TIME_NAME.fullmatch(name):
        return True
    # Elapsed seconds are whole numbers, or advance by at least one unit per row.
    steps = np.diff(np.unique(serials.to_numpy()))
    return bool(len(steps) and np.median(steps) < 1 and (np.diff(serials.to_numpy()) >= 0).mean() > 0.9)


def convert_serial_dates(column: pa.Array) -> pa.Array:
    """Return `column` as strings, with each plausible serial date replaced by its ISO timestamp."""
    strings = column.cast(pa.string())
    # Serial numbers are usually stored with too few digits to determine a fraction of a second.
    seconds = pc.round(pc.multiply(pc.subtract(_parse_serials(strings), _UNIX_EPOCH_SERIAL), 86_400))
    timestamps = seconds.cast(pa.int64()).cast(pa.timestamp("s"))
    return pc.coalesce(timestamps.cast(pa.string()), strings)


def _parse_serials(strings: pa.Array) -> pa.Array:
    matches = pc.if_else(pc.match_substring_regex(strings, _SERIAL_NUMBER), strings, None)
    numbers = pc.replace_substring(pc.utf8_trim_whitespace(matches), ",", ".").cast(pa.float64())
    is_plausible = pc.and_(pc.greater_equal(numbers, _UNIX_EPOCH_SERIAL), pc.less(numbers, _MAX_SERIAL))
    return pc.if_else(is_plausible, numbers, None)
