"""Serialize the pandas scalars that can be labels or categories, as lists of supported values."""

import datetime
from typing import Any
from zoneinfo import ZoneInfo

from tanoak.persist._container import ModelFileError


def split_pandas_scalar(value: Any) -> list[object] | None:
    """Return the name of a pandas scalar's type and its components; None for any other value."""
    if type(value).__module__.partition(".")[0] != "pandas":
        return None
    match name := type(value).__name__:
        case "NAType" | "NaTType":
            return [name]
        case "Interval":
            return [name, value.left, value.right, value.closed]
        case "Period":
            return [name, value.ordinal, value.freqstr]
        case "Timedelta":
            return [name, value.to_timedelta64()]
        case "Timestamp":
            # A zone without a name is stored as its offset, which is None for a naive time.
            return [
                name,
                value.to_datetime64(),
                value.tz if type(value.tz) is ZoneInfo else value.utcoffset(),
            ]
    return None


def build_pandas_scalar(parts: list[object]) -> object:
    """Invert `split_pandas_scalar`."""
    try:
        import pandas as pd
    except ImportError:
        raise ModelFileError(f"The model contains a pandas {parts[0]}. Install pandas to load it.") from None

    match parts:
        case ["NAType"]:
            return pd.NA
        case ["NaTType"]:
            return pd.NaT
        case ["Interval", left, right, closed]:
            return pd.Interval(left, right, closed)
        case ["Period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["Timedelta", duration]:
            return pd.Timedelta(duration)
        case ["Timestamp", instant, None]:
            return pd.Timestamp(instant)
        case ["Timestamp", instant, ZoneInfo() as zone]:
            return pd.Timestamp(instant, tz="UTC").tz_convert(zone)
        case ["Timestamp", instant, datetime.timedelta() as offset]:
            return pd.Timestamp(instant, tz="UTC").tz_convert(datetime.timezone(offset))
    raise ValueError(f"it contains the unknown pandas type {parts[0]!r}")
