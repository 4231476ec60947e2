"""Parse dates and times of day, and extract their cyclic parts."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tanoak.tables._arrow_types import TIMESTAMP_TYPE, ArrowColumn, has_match, is_string_type, normalize_array
from tanoak.tables._parsing.patterns import COMPACT_DATE, DATE, TIME_OF_DAY, YEAR_AND_MONTH, ZONED_TIME
from tanoak.tables.options import DateOrder

MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MICROSECONDS_PER_SECOND = 1_000_000
MICROSECONDS_PER_DAY = 86_400 * _MICROSECONDS_PER_SECOND
type _FloatArray = NDArray[np.float64]


class ParsedDates(NamedTuple):
    """The result of `parse_dates`."""

    #: Timestamps, null where a string is not a date.
    values: pa.Array
    #: The date order that was applied, or None if every order gives the same result.
    order: DateOrder | None = None
    #: A value such as 01/02/2024, if the order could not be determined.
    ambiguous_value: str | None = None


class DatePart(NamedTuple):
    """A cyclic feature of a timestamp. It is added only if the data span at least `period_days`."""

    extract_values: Callable[[pa.Array], pa.Array]
    period_days: int


def _extract_fractional_hour(times: pa.Array) -> pa.Array:
    minutes = pc.add(pc.multiply(pc.hour(times), 60), pc.minute(times))
    return pc.divide(pc.add(pc.multiply(minutes, 60), pc.second(times)), 3600.0)


#: The keys are stored in model files.
DATE_PARTS = {
    "hour": DatePart(_extract_fractional_hour, 1),
    "weekday": DatePart(lambda dates: pc.day_of_week(dates, count_from_zero=False), 7),
    "day": DatePart(pc.day, 31),
    "month": DatePart(pc.month, 365),
}


def parse_dates(strings: pa.Array, explicit: DateOrder | None, default: DateOrder | None) -> ParsedDates:
    """Parse trimmed strings, converting offsets to UTC. The order is `explicit`, detected or `default`."""
    with suppress(pa.ArrowInvalid):
        return ParsedDates(strings.cast(TIMESTAMP_TYPE))
    normalized = pc.replace_substring_regex(_normalize_strings(strings), YEAR_AND_MONTH, r"\1-\2-1")
    if has_match(normalized, COMPACT_DATE):
        expanded = pc.replace_substring_regex(normalized, COMPACT_DATE, r"\1-\2-\3 \4:\5:\6")
        normalized = pc.utf8_rtrim(expanded, " :")
    fields = pc.extract_regex(normalized, DATE)
    days = _compute_days_by_order(fields)
    valid_counts = {order: int(np.isfinite(values).sum()) for order, values in days.items()}
    best_orders = [order for order in days if valid_counts[order] == max(valid_counts.values())]
    # Years vary least, so the first field of 31/01/24 is not the year if it varies more than the third.
    first, third = (pc.count_distinct(pc.struct_field(fields, name)).as_py() for name in ("first", "third"))
    if len(best_orders) > 1 and first > third and default != "ymd":
        best_orders = [order for order in best_orders if order != "ymd"]
    order = explicit or (default if default in best_orders else best_orders[0])
    ambiguous_value = None
    if explicit is None and default not in best_orders:
        for other_order in best_orders[1:]:
            conflicts = np.flatnonzero(np.isfinite(days[order]) & (days[order] != days[other_order]))
            ambiguous_value = strings[int(conflicts[0])].as_py() if len(conflicts) else ambiguous_value
    offset_minutes = _parse_field(fields, "offset_hours", 0) * 60 + _parse_field(fields, "offset_minutes", 0)
    offset_minutes[_match_field(fields, "sign", "-")] *= -1
    times = _compute_time_of_day(fields) - offset_minutes * 60 * _MICROSECONDS_PER_SECOND
    midnights = np.nan_to_num(days[order]).astype(np.int64) * MICROSECONDS_PER_DAY
    timestamps = midnights + np.nan_to_num(times).astype(np.int64)
    values = pa.array(timestamps, TIMESTAMP_TYPE, mask=np.isnan(days[order] + times))
    depends_on_order = any(not np.array_equal(days[order], other, equal_nan=True) for other in days.values())
    return ParsedDates(values, order if depends_on_order else None, ambiguous_value)


def has_time_zone(column: ArrowColumn) -> bool:
    """Return whether an unparsed column has a time zone or a UTC offset, in its type or its strings."""
    if pa.types.is_timestamp(column.type):
        return column.type.tz is not None
    column = normalize_array(column)
    return is_string_type(column.type) and has_match(column, ZONED_TIME)


def parse_times_of_day(strings: pa.Array) -> pa.Array:
    """Parse trimmed strings such as 6:30 or 6:30:15 pm. Any other string becomes null."""
    times = _compute_time_of_day(pc.extract_regex(_normalize_strings(strings), TIME_OF_DAY))
    microseconds = np.nan_to_num(times).astype(np.int64) % MICROSECONDS_PER_DAY
    return pa.array(microseconds, pa.time64("us"), mask=np.isnan(times))


def _normalize_strings(strings: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(strings, "NFKC")), "  +", " ")


def _parse_field(fields: pa.StructArray, name: str, default: float = np.nan) -> _FloatArray:
    """Parse a capture group: `default` where it is empty, NaN where it is non-numeric or unmatched."""
    group = pc.struct_field(fields, name)
    digits = pc.if_else(pc.match_substring_regex(group, r"^\d"), pc.replace_substring(group, ",", "."), None)
    values: _FloatArray = digits.cast(pa.float64()).to_numpy(zero_copy_only=False).copy()
    values[_match_field(fields, name, "")] = default
    return values


def _match_field(fields: pa.StructArray, name: str, value: str) -> NDArray[np.bool_]:
    return np.asarray(pc.fill_null(pc.equal(pc.struct_field(fields, name), value), False))


def _compute_time_of_day(fields: pa.StructArray) -> _FloatArray:
    """Return microseconds since midnight, NaN for an invalid time."""
    hour, minute, second = (_parse_field(fields, name, 0) for name in ("hour", "minute", "seconds"))
    is_am = _match_field(fields, "meridiem", "am") | _match_field(fields, "meridiem_prefix", "上午")
    is_pm = _match_field(fields, "meridiem", "pm") | _match_field(fields, "meridiem_prefix", "下午")
    hour = np.where((is_am | is_pm) & (hour <= 12), hour % 12 + 12 * is_pm, hour)
    seconds = (hour * 60 + minute) * 60 + second
    is_valid = (seconds <= 86_400) & (minute < 60) & (second < 61)
    return np.where(is_valid, np.rint(seconds * _MICROSECONDS_PER_SECOND), np.nan)


def _compute_days_by_order(fields: pa.StructArray) -> dict[DateOrder, _FloatArray]:
    """Return the epoch days under each order. A leading 4-digit year or a month name overrides the order."""
    first, second, third = (_parse_field(fields, name) for name in ("first", "second", "third"))
    first_month, second_month = (_parse_month_name(fields, name) for name in ("first", "second"))
    second = np.fmax(second, second_month)
    numeric_second = np.where(np.isnan(second_month), second, np.nan)
    days_by_order: dict[DateOrder, _FloatArray] = {
        "dmy": _compute_epoch_days(third, second, first),
        "mdy": _compute_epoch_days(third, np.fmax(first, first_month), numeric_second),
        "ymd": _compute_epoch_days(first, second, third),
    }
    conditions = [first >= 100, np.isfinite(first_month), np.isfinite(second_month)]
    overrides = [days_by_order["ymd"], days_by_order["mdy"], days_by_order["dmy"]]
    return {order: np.select(conditions, overrides, days) for order, days in days_by_order.items()}


def _parse_month_name(fields: pa.StructArray, name: str) -> _FloatArray:
    index = pc.index_in(pc.utf8_slice_codeunits(pc.struct_field(fields, name), 0, 3), pa.array(MONTH_NAMES))
    return np.asarray(index.cast(pa.float64()).to_numpy(zero_copy_only=False) + 1)


def _compute_epoch_days(year: _FloatArray, month: _FloatArray, day: _FloatArray) -> _FloatArray:
    # Two-digit years map to 1969-2068, as in POSIX.
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64)
    start, end = ((months + step).astype("M8[M]").astype("M8[D]").astype(np.int64) for step in (0, 1))
    is_valid = np.isfinite(year) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(is_valid, start + day - 1, np.nan)
