"""Parse the labels of quarters, months and weeks, which are not dates to the table reader."""

import datetime
import re

import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import TIMESTAMP_TYPE, is_all_null, is_opaque_type, normalize_array
from tanoak.tables._parsing.dates import MONTH_NAMES

_YEAR = r"(?P<year>(?:1[89]|2[01])\d\d)"
_MONTH_NAME = rf"(?P<name>{'|'.join(MONTH_NAMES)})[a-z]*"
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}\W*q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])\W*{_YEAR}",
        rf"{_YEAR}m?(?P<month>0[1-9]|1[0-2])",
        rf"{_YEAR}\W*{_MONTH_NAME}",
        rf"{_MONTH_NAME}\W*{_YEAR}",
        rf"{_MONTH_NAME}-(?P<short_year>\d\d)",
        rf"{_YEAR}\W*w(?P<week>0?[1-9]|[1-4]\d|5[0-3])",
    )
]


def parse_period_labels(values: pa.Array) -> pa.Array:
    """Return the first day of each period, such as 2024 Q1 or 202401, or `values` unless all are periods."""
    if is_all_null(values) or is_opaque_type(values.type):
        return values
    encoded = pc.dictionary_encode(normalize_array(values))
    starts = []
    for label in encoded.dictionary:
        if (start := _parse_label(str(label.as_py()))) is None:
            return values
        starts.append(start)
    return pa.array(starts, TIMESTAMP_TYPE).take(encoded.indices)


def _parse_label(label: str) -> datetime.datetime | None:
    match = next(filter(None, (pattern.fullmatch(label) for pattern in _PATTERNS)), None)
    if match is None:
        return None
    fields = match.groupdict()
    year = (
        int(fields["year"])
        if "year" in fields
        else datetime.datetime.strptime(fields["short_year"], "%y").year
    )
    if "week" in fields:
        return datetime.datetime.fromisocalendar(year, 1, 1) + datetime.timedelta(
            weeks=int(fields["week"]) - 1
        )
    if "name" in fields:
        return datetime.datetime(year, MONTH_NAMES.index(fields["name"].lower()) + 1, 1)
    return datetime.datetime(year, int(fields.get("month") or 3 * int(fields["quarter"]) - 2), 1)
