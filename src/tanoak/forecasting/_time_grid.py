"""The regular grid of a series' times. A *tick* is an index on that grid."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.text import format_count
from tanoak.tables._arrow_types import TIMESTAMP_TYPE
from tanoak.tables._parsing.dates import MICROSECONDS_PER_DAY as DAY

#: Times are float64: microseconds since 1970 (UTC if they have a zone), or the numbers of a numeric column.
SECOND, MINUTE, HOUR, WEEK = 10**6, 60 * 10**6, 3600 * 10**6, 7 * DAY
YEAR = 365.2425 * DAY
UNITS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "microsecond": 1}


@dataclass(frozen=True)
class TimeGrid:
    """Converts between times and ticks."""

    kind: Literal["number", "duration", "month"]
    #: In the unit of the times, or in months.
    step: float
    #: The time of tick 0. For months, the offset of each time from the start of its month.
    origin: float
    #: The first month, modulo `step`.
    month_origin: int = 0
    zone: str | None = None
    #: Whether the steps are regular on the clock of `zone`, as days are, and not in UTC.
    is_local: bool = False
    #: The steps of a week that occur, such as working days, counted from `origin`. Empty if all do.
    week_slots: tuple[int, ...] = ()

    def encode_times(self, times: Floats) -> Int64s:
        """Return the nearest tick of each time."""
        return self._round_to_ticks(convert_to_local(times, self.zone) if self.is_local else times)

    def encode_clock_times(self, times: Floats) -> Int64s:
        """Return ticks on the local clock, on which a day has a fixed length despite daylight saving."""
        return self._round_to_ticks(convert_to_local(times, self.zone))

    def decode_ticks(self, ticks: Int64s) -> Floats:
        """Return the time of each tick."""
        if self.kind == "month":
            months = ticks * int(self.step) + self.month_origin
            last_days = get_month_starts(months + 1) - DAY
            times = np.minimum(get_month_starts(months) + self.origin, last_days + self.origin % DAY)
        else:
            if self.week_slots:
                weeks, indices = np.divmod(ticks, len(self.week_slots))
                ticks = weeks * int(WEEK // self.step) + np.array(self.week_slots)[indices]
            times = self.origin + ticks * self.step
        if not self.is_local:
            return times
        zoned = pc.assume_timezone(
            to_timestamps(times), self.zone, ambiguous="earliest", nonexistent="latest"
        )
        return np.asarray(zoned.cast(pa.int64()), np.float64)

    def list_calendar_periods(self) -> list[int]:
        """Return the tick counts of a day, a week and a year, where they are whole enough to be seasons."""
        if self.kind != "duration":
            counts = [12 / self.step] if self.kind == "month" else []
        else:
            per_week = len(self.week_slots) or WEEK / self.step
            # Working hours fill only part of a day: the most frequent slot of the day counts the days.
            slots_of_day = np.array(self.week_slots) * self.step % DAY
            day_count = np.unique_counts(slots_of_day).counts.max() if self.week_slots else 7
            counts = [per_week / day_count, per_week, *([52 * per_week] if self.step >= DAY else [])]
        return [int(count) for count in counts if count >= 2 and count == int(count)]

    def describe_step(self) -> str:
        """Return the step as text, such as "15 minutes"."""
        if self.kind == "number":
            return "1 unit" if self.step == 1 else f"{self.step:g} units"
        if self.kind == "month":
            return format_count(int(self.step), "month")
        name = next(name for name, length in UNITS.items() if self.step % length == 0)
        return format_count(int(self.step // UNITS[name]), name)

    def format_times(self, times: Floats) -> pa.Array:
        """Return `times` in the type of the time column."""
        if self.kind != "number":
            return to_timestamps(times, self.zone)
        return pa.array(times.astype(np.int64) if (times == times.round()).all() else times.round(9))

    def _round_to_ticks(self, times: Floats) -> Int64s:
        if self.kind == "month":
            # Half a month's shift makes a date near `origin` fall inside its own month.
            months = get_months(times - self.origin + 15 * DAY)
            return np.floor((months - self.month_origin) / self.step + 0.5).astype(np.int64)
        ticks = np.floor((times - self.origin) / self.step + 0.5).astype(np.int64)
        if not self.week_slots:
            return ticks
        weeks, slots = np.divmod(ticks, int(WEEK // self.step))
        return np.asarray(weeks * len(self.week_slots) + np.searchsorted(self.week_slots, slots, "right") - 1)


def to_timestamps(times: Floats, zone: str | None = None) -> pa.Array:
    """Return microseconds as Arrow timestamps."""
    return pa.array(times.astype(np.int64), pa.timestamp(TIMESTAMP_TYPE.unit, zone))


def convert_to_local(times: Floats, zone: str | None) -> Floats:
    """Return UTC `times` on the clock of `zone`."""
    if zone is None:
        return times
    return np.asarray(pc.local_timestamp(to_timestamps(times, zone)).cast(pa.int64()), np.float64)


def get_months(times: Floats) -> Int64s:
    """Return the number of whole months since 1970."""
    return times.astype(np.int64).astype("M8[us]").astype("M8[M]").astype(np.int64)


def get_month_starts(months: Array) -> Floats:
    """Return the time at which each month since 1970 starts."""
    return months.astype("M8[M]").astype("M8[us]").astype(np.int64).astype(np.float64)
