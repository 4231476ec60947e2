"""Convert one value to a number, a timestamp or a category, and encode it."""

import datetime as dt
import math
from bisect import bisect_left
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from tanoak._model.schema import Category, Column, format_category

NUMERIC_TYPES = (Real, Decimal, np.bool_, dt.timedelta, dt.time)
DATETIME_TYPES = (dt.date, np.datetime64)

#: The code of a category that did not occur in training. It becomes NaN once it is reported.
UNSEEN_CODE = -1.0


def is_missing_value(value: object) -> bool:
    """Return whether `value` is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True  # bool(pandas.NA) raises TypeError.
    except ValueError:
        return False  # bool(ndarray) raises ValueError.


def is_number(value: object) -> bool:
    """Return whether `value` is a real number or a boolean. NumPy's durations subclass its integers."""
    return isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64)


def convert_to_category(value: object) -> Category:
    """Return a category's value as text, a number or a boolean."""
    if type(value) is str:
        return value
    if isinstance(value, DATETIME_TYPES):
        return format_datetime(convert_to_datetime64(value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal | float):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return value if type(value) is int or type(value) is bool else str(value)


def convert_to_number(value: Any) -> int | float:
    """Return `value` as a number, keeping integers exact. Durations and times of day become seconds."""
    if type(value) is float or type(value) is int:
        return value
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, dt.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, str | Decimal) and str(value).strip().removeprefix("-").isdecimal():
        return int(value)
    return float(value)


def convert_to_datetime64(value: object) -> np.datetime64:
    """Return a date, a timestamp or an ISO 8601 string as a datetime64 in UTC."""
    if isinstance(value, str):
        value = dt.datetime.fromisoformat(value.strip())
    if hasattr(value, "to_datetime64"):
        value = value.to_datetime64()  # pandas keeps nanoseconds.
    elif isinstance(value, dt.datetime) and value.tzinfo:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    if not isinstance(value, DATETIME_TYPES):
        raise ValueError(f"{value!r} is not a date or a timestamp.")
    return np.datetime64(value)


def format_datetime(timestamp: np.datetime64) -> str:
    """Format `timestamp` in ISO 8601, with the coarsest lossless unit."""
    return str(np.datetime_as_string(timestamp, unit="auto"))


def encode_value(column: Column, value: object) -> float:
    """Encode one value. A category that `column` lacks gives UNSEEN_CODE."""
    if type(value) is str and value in column.category_codes:
        return column.category_codes[value]
    if is_missing_value(value):
        return math.nan
    if column.kind == "category":
        code = column.category_codes.get(category := convert_to_category(value))
        return column.category_codes.get(format_category(category), UNSEEN_CODE) if code is None else code
    try:
        if column.kind == "time":
            number: int | float = int(
                convert_to_datetime64(value).astype(f"M8[{column.unit}]").astype(np.int64)
            )
        else:
            number = convert_to_number(value)
    except (TypeError, ValueError):
        if column.source_type == "empty":
            return math.nan  # No tree splits on it.
        raise ValueError(
            f"Column {column.name!r} held {column.kind}s in training, but here it has {value!r}. "
            "Correct that value, or mark it as missing."
        ) from None
    if not math.isfinite(number):
        return number
    if column.bin_edges:
        return bisect_left(column.bin_edges, number)
    return float(int(number) - column.origin) + (number - int(number)) if column.origin else float(number)
