"""Heuristics for the roles of a series' columns."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.arrays import Floats, Int64s
from tanoak.forecasting._period_labels import parse_period_labels
from tanoak.tables._arrow_types import is_all_null, is_numeric_type, is_opaque_type, normalize_array
from tanoak.tables._parsing.dates import MICROSECONDS_PER_DAY
from tanoak.tables._parsing.numbers import is_integer_valued

_TIME_NAME = re.compile(
    r"(?i)^(t|time|timestamp|date|year|month|week|day|hour|step|period|yearmonth|年份?|时间)$"
)
#: Above this mean number of rows per series and time, the table may have undeclared groups.
_MAX_ROWS_PER_TIME = 1.25
_MIN_ROWS_PER_GROUP = 8


def combine_codes(codes: Int64s, values: pa.Array) -> Int64s:
    """Return dense ranks of the pairs of `codes` and `values`."""
    ranks = np.asarray(pc.rank(values, tiebreaker="dense"), np.int64)
    return np.unique(codes * (len(codes) + 1) + ranks, return_inverse=True)[1]


def is_usable_column(values: pa.Array) -> bool:
    """Return whether `values` are numbers or labels."""
    return not (is_all_null(values) or is_opaque_type(values.type) or pa.types.is_temporal(values.type))


def find_time_column(columns: dict[str, pa.Array], series: Int64s) -> str | None:
    """Return the first of the most complete date columns, or else a numeric one that is named as a time."""
    named = [
        name for name, values in columns.items() if _TIME_NAME.match(name) and is_numeric_type(values.type)
    ]
    # A number such as 202401 is a month only under such a name.
    dates = [
        name
        for name, values in columns.items()
        if (name in named or not is_numeric_type(values.type))
        and pa.types.is_timestamp(parse_period_labels(values).type)
        and len(pc.unique(values).drop_null()) > 1
    ]
    if dates:
        return min(dates, key=lambda name: _rank_date_column(columns[name]))
    for name in named:
        if len(series) <= _MAX_ROWS_PER_TIME * (combine_codes(series, columns[name]).max() + 1):
            return name
    return None


def _rank_date_column(values: pa.Array) -> tuple[int, bool]:
    """Prefer a complete column, and then dates to the label of their month or quarter."""
    return round(10 * values.null_count / len(values)), not pa.types.is_timestamp(values.type)


def find_time_of_day(dates: pa.Array | None, columns: dict[str, pa.Array]) -> str | None:
    """Return the first column of times of day, if `dates` repeat and are all at midnight."""
    if dates is None or not pa.types.is_timestamp(dates.type) or len(pc.unique(dates)) == len(dates):
        return None
    if (dates.drop_null().cast(pa.int64()).to_numpy() % MICROSECONDS_PER_DAY).any():
        return None
    return next((name for name, values in columns.items() if pa.types.is_time(values.type)), None)


def find_undeclared_group(columns: dict[str, pa.Array], series: Int64s, times: Floats) -> str | None:
    """Return a label column that tells apart the rows that share a time, which must not be averaged."""
    slots = combine_codes(series, pa.array(times))
    limit = _MAX_ROWS_PER_TIME * (slots.max() + 1)
    if len(slots) <= limit:
        return None
    # Text is the more likely label.
    for name in sorted(columns, key=lambda name: is_numeric_type(columns[name].type)):
        values = normalize_array(columns[name])
        is_label = is_integer_valued(values) and _MIN_ROWS_PER_GROUP * len(pc.unique(values)) <= len(values)
        if is_label and combine_codes(slots, values).max() + 1 > limit:
            return name
    return None
