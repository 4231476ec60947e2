"""Recover the local clock of zoned timestamps, which the parser converts to UTC.

A column's clock is an IANA zone name, a fixed offset such as "+08:00", or `PER_ROW_OFFSETS`.
"""

import datetime as dt
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tanoak.tables._arrow_types import TIMESTAMP_TYPE, ArrowColumn, normalize_array
from tanoak.tables._parsing.patterns import ZONED_TIME

#: The clock of a column whose offsets fit no single zone: each value is read at its own offset.
PER_ROW_OFFSETS = "per_row"
_OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?\s*$"
_SECONDS_PER_HOUR = 3600


def infer_clock(raw: ArrowColumn, times: pa.Array) -> str:
    """Return the clock of the zoned column `raw`, whose parsed UTC values are `times`."""
    if zone := getattr(raw.type, "tz", None):
        return str(zone)
    order = pc.sort_indices(times).to_numpy()[: len(times) - times.null_count]
    offsets = _parse_offsets(raw)[order]
    changes = np.flatnonzero(np.diff(offsets))
    if not len(changes):
        hours, minutes = divmod(abs(int(offsets[0])) // 60, 60)
        return f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}" if offsets[0] else "UTC"
    # Daylight saving time: the rows on both sides of each change identify a zone with the same rules.
    indices = np.unique([0, len(order) - 1, *changes[:100], *changes[:100] + 1])
    instants = [value.replace(tzinfo=dt.UTC) for value in times.take(order[indices]).to_pylist()]
    for name in sorted(name for name in zoneinfo.available_timezones() if "/" in name):
        if all(
            instant.astimezone(zoneinfo.ZoneInfo(name)).utcoffset() == dt.timedelta(seconds=offset)
            for instant, offset in zip(instants, offsets[indices].tolist(), strict=True)
        ):
            return name
    return PER_ROW_OFFSETS


def convert_to_clock(raw: ArrowColumn, times: pa.Array, clock: str) -> pa.Array:
    """Return the UTC `times`, which were parsed from `raw`, as naive timestamps on `clock`."""
    if clock != PER_ROW_OFFSETS and not clock.startswith(("+", "-")):
        return _convert_to_zone(times, clock)
    if zone := getattr(raw.type, "tz", None):
        offsets = compute_zone_offsets(times, zone)
    else:
        offsets = _parse_offsets(raw)
    if clock != PER_ROW_OFFSETS:
        # The training rows had one offset, so another within an hour of it is daylight saving time.
        fixed = compute_zone_offsets(times, clock)
        offsets = np.where((offsets != 0) & (abs(offsets - fixed) <= _SECONDS_PER_HOUR), offsets, fixed)
    return pc.add(times, pa.array(offsets, pa.duration("s")))


def _convert_to_zone(times: pa.Array, zone: str) -> pa.Array:
    return pc.local_timestamp(times.cast(pa.timestamp(TIMESTAMP_TYPE.unit, zone)))


def compute_zone_offsets(times: pa.Array, zone: str) -> NDArray[np.int64]:
    return np.asarray(pc.seconds_between(times, _convert_to_zone(times, zone)).fill_null(0))


def _parse_offsets(raw: ArrowColumn) -> NDArray[np.int64]:
    """Return the UTC offset that is written in each value, in seconds; 0 where there is none."""
    strings = normalize_array(raw).cast(pa.string())
    zoned = pc.if_else(pc.match_substring_regex(strings, ZONED_TIME), strings, None)
    sign, hours, minutes = pc.extract_regex(zoned, _OFFSET).flatten()
    hours, minutes = (pc.utf8_lpad(group, 2, "0").cast(pa.int64()) for group in (hours, minutes))
    seconds = pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60)
    return np.asarray(pc.if_else(pc.equal(sign, "-"), pc.negate(seconds), seconds).fill_null(0))
