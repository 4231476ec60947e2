"""The calendar features of a timestamp."""

import numpy as np
import pyarrow as pa

from tanoak._utils.arrays import Int64s
from tanoak.export._onnx.graph import Tensor
from tanoak.export._onnx.session_inputs import MISSING_INTEGER
from tanoak.tables._parsing.dates import DATE_PARTS
from tanoak.tables._parsing.local_clock import PER_ROW_OFFSETS, compute_zone_offsets

_SECONDS_PER_DAY = 86_400
_TICKS_PER_SECOND = {"us": 10**6, "ns": 10**9}
#: The Gregorian calendar repeats every 400 years.
_PERIOD_DAYS = {"weekday": 7, "day": 146_097, "month": 146_097}
#: The graph has a zone's UTC offsets for these years, and continues the first and the last beyond them.
_ZONE_YEARS = ("1800", "2200")


def is_derivable_clock(clock: str | None) -> bool:
    """Return whether the local time on `clock` follows from the instant alone, without the row's offset."""
    return clock is None or not (clock == PER_ROW_OFFSETS or clock.startswith(("+", "-")))


def compute_date_part(times: Tensor, unit: str, zone: str | None, part: str) -> Tensor:
    """Return `DATE_PARTS[part]` of int64 `times` on the clock of `zone`, as float64."""
    is_missing = times.equals(MISSING_INTEGER)
    seconds = is_missing.where(0, times) // _TICKS_PER_SECOND[unit]
    if zone is not None:
        seconds += _look_up_offsets(seconds, zone)
    if part == "hour":
        values = (seconds % _SECONDS_PER_DAY).cast(np.float64) / 3600.0
    else:
        days = _convert_to_timestamps(np.arange(_PERIOD_DAYS[part]) * _SECONDS_PER_DAY)
        table = np.asarray(DATE_PARTS[part].extract_values(days), np.uint8)
        values = (seconds // _SECONDS_PER_DAY % len(table)).look_up(table).cast(np.float64)
    return is_missing.where(np.nan, values)


def _convert_to_timestamps(seconds: Int64s) -> pa.Array:
    return pa.array(seconds.astype("M8[s]").astype("M8[us]"))


def _look_up_offsets(seconds: Tensor, zone: str) -> Tensor:
    """Return the UTC offset of `zone` at each time, by a binary search of its transitions."""
    transitions, offsets = _find_transitions(zone)
    step_count = len(transitions).bit_length()
    padded = np.pad(transitions, (0, 2**step_count - len(transitions)), constant_values=-MISSING_INTEGER - 1)
    table = seconds.graph.add_constant(padded)
    count = seconds * 0
    for step in (2**exponent for exponent in reversed(range(step_count))):
        count = (seconds < table.apply("Gather", count + (step - 1))).where(count, count + step)
    return count.look_up(offsets)


def _find_transitions(zone: str) -> tuple[Int64s, Int64s]:
    """Return the times at which the offset of `zone` changes, and the offsets before and after them."""
    days = np.arange(*_ZONE_YEARS, dtype="M8[D]").astype(np.int64) * _SECONDS_PER_DAY
    offsets = compute_zone_offsets(_convert_to_timestamps(days), zone)
    changes = np.flatnonzero(np.diff(offsets))
    before, after = days[changes], days[changes + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = compute_zone_offsets(_convert_to_timestamps(middle), zone) == offsets[changes]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, offsets[[0, *changes + 1]]
