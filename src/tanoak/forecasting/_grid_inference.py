"""Infer the time grid from observed times, and convert a horizon to steps."""

import dataclasses
import datetime
import re

import numpy as np

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak.forecasting._time_grid import (
    HOUR,
    MINUTE,
    SECOND,
    UNITS,
    WEEK,
    YEAR,
    TimeGrid,
    convert_to_local,
    get_month_starts,
    get_months,
)
from tanoak.tables._parsing.dates import MICROSECONDS_PER_DAY as DAY

#: Intervals within this ratio of each other count as the same step, with jitter.
_JITTER_RATIO = 1.2
#: The share of intervals at the most frequent step, below which the times are irregular.
_MIN_REGULAR_SHARE = 0.2
#: A slot of the week is closed only if it is empty in at least this many weeks.
_MIN_WEEKS = 3
_DURATION_UNITS = {
    r"s|secs?|seconds?": SECOND,
    r"mins?|minutes?": MINUTE,
    r"h|hrs?|hours?": HOUR,
    r"d|days?": DAY,
    r"w|weeks?": WEEK,
}
_MONTH_UNITS = {r"mo|months?": 1, r"q|quarters?": 3, r"y|years?": 12}


def infer_time_grid(times: Floats, series: Int64s, is_timestamp: bool, zone: str | None) -> TimeGrid:
    """Return the grid of `times`, which may be unsorted, incomplete, repeated or slightly irregular."""
    order = np.lexsort((times, series))
    intervals = np.diff(times[order])[np.diff(series[order]) == 0]
    intervals = np.sort(intervals[intervals > 0])
    if not len(intervals):
        raise ValueError("No series has two different times. Check the time column and the groups.")
    typical = _select_typical_intervals(intervals)
    step = float(typical[len(typical) // 2])
    is_exact = np.mean(typical == step) >= 0.5
    if not is_timestamp:
        # The mean removes the rounding of fractional years, such as 2024.083.
        return TimeGrid("number", step if step.is_integer() else float(typical.mean()), float(times.max()))
    local = convert_to_local(times, zone)
    months = round(12 * step / YEAR)
    if months and abs(step - months * YEAR / 12) <= 3 * DAY:
        day_counts = np.unique_counts((local - get_month_starts(get_months(local))) // DAY).counts
        # Four weeks are not a month.
        if (np.round(intervals / DAY) % round(step / DAY)).any() or len(day_counts) == 1:
            return _create_month_grid(local, months, zone)
    if not is_exact:
        unit = next(length for length in UNITS.values() if WEEK > length <= _JITTER_RATIO * step)
        step = float(round(step / unit) * unit)
    local_origin, local_share = _find_origin(local, step)
    utc_origin, utc_share = _find_origin(times, step)
    grid = TimeGrid("duration", step, local_origin, zone=zone, is_local=zone is not None)
    slots = _find_week_slots(grid, times)
    if slots or local_share > utc_share or (local_share == utc_share and step > HOUR):
        return dataclasses.replace(grid, week_slots=slots)
    return TimeGrid("duration", step, utc_origin, zone=zone)


def count_horizon_steps(horizon: int | str | datetime.timedelta, grid: TimeGrid, last_time: float) -> int:
    """Return the number of steps after `last_time` that `horizon` spans."""
    if isinstance(horizon, datetime.timedelta):
        months, duration = 0, horizon.total_seconds() * SECOND
    elif str(horizon).strip().isdecimal():
        return _require_steps(int(horizon), horizon, grid)
    else:
        months, duration = _parse_duration(str(horizon))
    if grid.kind == "number":
        raise ValueError(f"horizon={horizon!r} is a duration, but the rows have no dates. Use a step count.")
    if abs(duration) + months * YEAR / 12 > 1000 * YEAR:
        raise ValueError(f"horizon={horizon!r} exceeds 1,000 years.")
    start = np.array([last_time])
    duration += np.diff(get_month_starts(get_months(start) + np.array([0, months])))[0]
    return _require_steps(
        int((grid.encode_times(start + duration) - grid.encode_times(start))[0]), horizon, grid
    )


def _require_steps(step_count: int, horizon: object, grid: TimeGrid) -> int:
    if step_count < 1:
        raise ValueError(f"horizon={horizon!r} is shorter than the time step of {grid.describe_step()}.")
    return step_count


def _parse_duration(text: str) -> tuple[int, float]:
    """Return the months and the microseconds in `text`."""
    if match := re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*", text.lower()):
        count, unit = float(match[1]), match[2]
        for pattern, length in _DURATION_UNITS.items():
            if re.fullmatch(pattern, unit):
                return 0, count * length
        for pattern, length in _MONTH_UNITS.items():
            if re.fullmatch(pattern, unit) and (count * length).is_integer():
                return int(count * length), 0.0
    raise ValueError(
        f"horizon={text!r} is neither a step count nor a duration such as 30min, 24h, 7d, 2w, 6mo or 1y."
    )


def _select_typical_intervals(sorted_intervals: Floats) -> Floats:
    """Return the largest cluster of nearly equal intervals, or all of them if none is frequent."""
    stops = np.searchsorted(sorted_intervals, sorted_intervals * _JITTER_RATIO, "right")
    start = int(np.argmax(stops - np.arange(len(stops))))
    is_regular = stops[start] - start >= _MIN_REGULAR_SHARE * len(stops)
    return sorted_intervals[start : stops[start]] if is_regular else sorted_intervals


def _find_mode(values: Array) -> tuple[float, float]:
    """Return the most frequent value and its share."""
    distinct, counts = np.unique_counts(values)
    return float(distinct[counts.argmax()]), float(counts.max() / len(values))


def _find_origin(times: Floats, step: float) -> tuple[float, float]:
    """Return the offset of the grid, and the share of `times` at the most frequent offset."""
    origin, share = _find_mode(times % step)
    if share < 0.5:
        # With jitter, take the circular mean to the nearest round time.
        mean = np.angle(np.exp(2j * np.pi * (times % step) / step).mean()) / (2 * np.pi) * step
        resolution = max(min(step / 4, HOUR), 1)
        origin = float(round(round(mean / resolution) * resolution))
    return origin, share


def _create_month_grid(local_times: Floats, step: int, zone: str | None) -> TimeGrid:
    months = get_months(local_times)
    offsets = local_times - get_month_starts(months)
    is_month_end = np.mean(get_months(local_times + DAY) != months) >= 0.5
    origin = (30 if is_month_end else _find_mode(offsets // DAY)[0]) * DAY + _find_mode(offsets % DAY)[0]
    month_origin = int(_find_mode(months % step)[0])
    return TimeGrid("month", float(step), origin, month_origin, zone, is_local=zone is not None)


def _find_week_slots(grid: TimeGrid, times: Floats) -> tuple[int, ...]:
    """Return the slots of the week that occur, if the others are absent by schedule and not by chance."""
    if WEEK % grid.step or not MINUTE <= grid.step <= DAY:
        return ()
    slots_per_week = int(WEEK // grid.step)
    weeks, slots = np.divmod(np.unique(grid.encode_times(times)), slots_per_week)
    open_slots = np.unique(slots)
    week_count = min(len(np.unique(weeks)), np.ptp(weeks * slots_per_week + slots) / slots_per_week + 0.5)
    fill_rate = min(len(slots) / (len(open_slots) * week_count), 0.9)
    # The number of slots that random gaps would leave empty in every week.
    expected_empty = slots_per_week * (1 - fill_rate) ** week_count
    is_scheduled = week_count >= _MIN_WEEKS and slots_per_week - len(open_slots) > 20 * expected_empty
    return tuple(open_slots.tolist()) if is_scheduled and fill_rate >= 0.6 else ()
