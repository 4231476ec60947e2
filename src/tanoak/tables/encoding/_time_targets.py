"""Regression on durations and timestamps: trees hold seconds, and predictions get the target's type back."""

import datetime as dt
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats
from tanoak.tables.encoding._source_types import get_value_type
from tanoak.tables.encoding._values import convert_to_datetime64, is_missing_value

_SECOND = np.timedelta64(1, "s")


class TimeTarget(NamedTuple):
    """A target of durations or timestamps."""

    #: timedelta64, or datetime64 (in UTC if there is a zone).
    values: Array
    #: The IANA name of the time zone; empty for durations and naive times.
    zone: str = ""

    def to_seconds(self) -> Floats:
        """Return the durations, or the times since 1970, in seconds. NaT becomes NaN."""
        durations = self.values - np.datetime64(0, "s") if self.values.dtype.kind == "M" else self.values
        try:
            return np.asarray(durations / _SECOND)
        except TypeError:
            raise ValueError(
                f"y has dtype {durations.dtype}, whose unit has no fixed length. Convert it to days."
            ) from None


def read_time_target(y: Array) -> TimeTarget | None:
    """Return `y` as a `TimeTarget`, or None unless it holds only durations or only timestamps."""
    if y.dtype.kind in "mM":
        return TimeTarget(y)
    if y.dtype.kind != "O" or not y.size or not get_value_type(y.flat[0]):
        return None
    observed = [value for value in y.flat if not is_missing_value(value)]
    types = set(map(get_value_type, observed))
    if types == {"naive", "zoned"}:
        raise ValueError("y mixes times with and without a time zone. Convert all of its values to one type.")
    if types not in ({"duration"}, {"naive"}, {"zoned"}):
        return None
    convert = _convert_to_timedelta64 if types == {"duration"} else convert_to_datetime64
    converted = np.array(list(map(convert, observed)))
    values = np.full(y.size, "NaT", converted.dtype)
    values[[not is_missing_value(value) for value in y.flat]] = converted
    zone = getattr(observed[0].tzinfo, "key", None) or "UTC" if types == {"zoned"} else ""
    return TimeTarget(values.reshape(y.shape), zone)


def convert_times_to_seconds(y: Array) -> Array:
    """Return a target of durations or timestamps in seconds, and any other target as it is."""
    return y if (times := read_time_target(y)) is None else times.to_seconds()


def decode_target(schema: Schema, predictions: Floats) -> Array:
    """Return a regressor's encoded `predictions` in the type of its training target. NaN becomes NaT."""
    if not schema.label_dtype:
        return predictions
    dtype = np.dtype(schema.label_dtype)
    unit, step = np.datetime_data(dtype)
    # Months and years have no fixed length.
    tick_dtype = np.dtype("m8[D]" if unit in ("Y", "M") else f"m8[{step}{unit}]")
    tick, is_missing = np.ones((), np.int64).view(tick_dtype), np.isnan(predictions)
    seconds = np.where(is_missing, 0.0, predictions)
    if tick < _SECOND:
        # Scaling the fraction alone keeps whole seconds exact where the ticks exceed 2**53.
        rate, whole_seconds = int(_SECOND // tick), np.floor(seconds)
        ticks = whole_seconds.astype(np.int64) * rate + np.rint((seconds - whole_seconds) * rate).astype(
            np.int64
        )
    else:
        ticks = np.rint(seconds / (tick / _SECOND)).astype(np.int64)
    values: Array = ticks.view(tick_dtype.str.replace("m8", f"{dtype.kind}8")).astype(dtype)
    values[is_missing] = "NaT"
    if not schema.target_zone:
        return values
    zone = dt.UTC if schema.target_zone == "UTC" else ZoneInfo(schema.target_zone)
    timestamps = values.astype("M8[us]").ravel().tolist()
    zoned = [timestamp and timestamp.replace(tzinfo=dt.UTC).astimezone(zone) for timestamp in timestamps]
    return np.array(zoned, object).reshape(values.shape)


def _convert_to_timedelta64(value: dt.timedelta) -> np.timedelta64:
    # pandas keeps nanoseconds.
    return value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value)
