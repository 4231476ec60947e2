"""Distinguish values that encode to the same numbers but differ in meaning, like zoned and naive times."""

import datetime as dt
from numbers import Number

import numpy as np

from tanoak._model.schema import Column, SourceType
from tanoak.tables.encoding._adapters import ColumnData, FactorizedColumn, ZonedTimes
from tanoak.tables.encoding._values import DATETIME_TYPES, is_missing_value

_DESCRIPTIONS: dict[SourceType, str] = {
    "": "numbers",
    "duration": "durations",
    "time_of_day": "times of day",
    "naive": "times without a time zone",
    "zoned": "times with a time zone",
}
_TIME_TYPES: frozenset[SourceType] = frozenset({"naive", "zoned"})
_NUMERIC_TYPES: frozenset[SourceType] = frozenset({"", "duration", "time_of_day"})


def get_value_type(value: object) -> SourceType:
    """Return the source type of one non-missing value; "" for anything but a time or a duration."""
    if isinstance(value, dt.timedelta | np.timedelta64):
        return "duration"
    if isinstance(value, dt.time):
        return "time_of_day"
    if isinstance(value, DATETIME_TYPES):
        return "naive" if getattr(value, "tzinfo", None) is None else "zoned"
    return ""


def get_array_type(values: np.ndarray) -> SourceType:
    """Return the source type of an array of numbers or times."""
    return "zoned" if isinstance(values, ZonedTimes) else "naive" if values.dtype.kind == "M" else ""


def infer_source_type(name: str, values: list[object]) -> SourceType:
    """Return the one source type of the non-missing training `values` of column `name`."""
    return merge_source_types(name, set(map(get_value_type, values)))


def merge_source_types(name: str, source_types: set[SourceType]) -> SourceType:
    """Return the source type of column `name`, whose parts have `source_types`."""
    types = sorted(source_types - {"empty"})
    if len(types) > 1:
        raise ValueError(
            f"Column {name!r} mixes {_DESCRIPTIONS[types[0]]} with {_DESCRIPTIONS[types[1]]}. "
            "Convert all of its values to one type."
        )
    return types[0] if types else "empty"


def check_value_type(column: Column, value: object) -> None:
    """Raise ValueError if `value` does not have the source type that `column` had in training."""
    if column.source_type == "empty" or is_missing_value(value):
        return
    if isinstance(value, str) and column.source_type in _TIME_TYPES:
        try:
            value = dt.datetime.fromisoformat(value.strip())
        except ValueError:
            return  # Encoding reports text that is not a time.
    elif isinstance(value, str) and not column.source_type:
        return
    actual = get_value_type(value)
    if actual or isinstance(value, str | Number | np.bool_):
        _check_type_match(column, actual)


def check_column_type(column: Column, data: ColumnData) -> None:
    """Apply `check_value_type` to a whole column."""
    if column.kind == "category" and not column.source_type:
        return
    if isinstance(data, FactorizedColumn):
        for code in np.flatnonzero(np.bincount(data.codes)).tolist():
            check_value_type(column, data.values[code])
    elif column.source_type != (actual := get_array_type(data)) and (data == data).any():
        _check_type_match(column, actual)


def _check_type_match(column: Column, actual: SourceType) -> None:
    expected = column.source_type
    if actual == expected:
        return
    if {actual, expected} == _TIME_TYPES:
        remedy = "Localize it to its time zone" if expected == "zoned" else "Convert it to local time"
    elif {actual, expected} <= _NUMERIC_TYPES and column.kind == "number":
        remedy = f"Convert it to {_DESCRIPTIONS[expected]}"
    else:
        return  # Encoding rejects a time for a number, and the reverse.
    raise ValueError(
        f"Column {column.name!r} held {_DESCRIPTIONS[expected]} in training, but here it has "
        f"{_DESCRIPTIONS[actual]}. {remedy}{' and remove the zone' * (actual == 'zoned')}."
    )
