"""Summarize the range of each numeric feature in training, for the model to store."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.arrays import Bools, Floats
from tanoak._utils.thread_pool import split_range
from tanoak.tables._arrow_types import ArrowColumn, is_numeric_type

_MAX_SAMPLED_ROWS = 10_000
_VALUES_PER_BLOCK = 1 << 18
_CALENDAR_NAME = re.compile(r"(?i)(?<![a-z])(year|month|week|day|date|time(stamp)?|epoch)(?![a-z])|[年月日]")
#: A counter may be reset, so this fraction of its changes may go against the others.
_MAX_RESET_FRACTION = 0.1


type Behavior = Literal["stationary", "drifting", "counter"]


class TrainingRange(NamedTuple):
    """The summary of one numeric column. Model files store it as a list, in this order."""

    low: float
    median: float
    high: float
    #: A counter advances with time, and a drifting column is autocorrelated, so both can leave the range.
    behavior: Behavior

    def is_outside(self, values: Floats, margin: float = 0) -> Bools:
        """Mark the values that are more than `margin` times the range's width outside it."""
        padding = margin * (self.high - self.low)
        return (values < self.low - padding) | (values > self.high + padding)

    def is_far(self, values: Floats) -> Bools:
        """Mark the values that are outside the range by more than its width, or by a factor of 5."""
        # A smaller unit moves values toward 0, which is often less than one width away.
        nearest = self.low if self.low > 0 else min(self.high, 0)
        if abs(nearest) < (self.high - self.low) / 100:
            return self.is_outside(values, 1)
        magnitudes: Floats = values * np.sign(nearest)
        return self.is_outside(values, 1) | ((magnitudes > 0) & (magnitudes < abs(nearest) / 5))


def compute_training_ranges(columns: dict[str, pa.Array]) -> dict[str, list[float | str]]:
    """Return the value of `ReadConfig.ranges`: a `TrainingRange` for each non-constant numeric column."""
    row_count = len(next(iter(columns.values())))
    sample = np.arange(0, row_count, row_count // _MAX_SAMPLED_ROWS + 1)
    # Adjacent rows show drift and counters that restart; the sample shows slow counters.
    orders = [np.arange(min(row_count, _MAX_SAMPLED_ROWS)), sample][: 1 + (row_count > _MAX_SAMPLED_ROWS)]
    for times in [column for column in columns.values() if pa.types.is_timestamp(column.type)][:1]:
        orders.append(sample[pc.sort_indices(times.take(sample)).to_numpy()])
    names = [name for name, column in columns.items() if is_numeric_type(column.type)]
    ranges: dict[str, list[float | str]] = {}
    # A block has one row per column, so that a wide table needs few NumPy calls.
    for block in split_range(len(names), max(1, _VALUES_PER_BLOCK // row_count)):
        values = np.array([convert_to_floats(columns[name]) for name in names[block]])
        lows, highs = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        # Sorting puts NaN last. The minimum stands in for the median if no sampled value is valid.
        ordered = np.sort(values[:, sample], axis=1)
        medians = np.fmax(ordered[np.arange(len(values)), (~np.isnan(ordered)).sum(axis=1) // 2], lows)
        scales = np.fmax(np.fmax(highs, -lows), np.finfo(float).tiny)[:, None]
        trends = np.any([_detect_trends(values[:, rows] / scales) for rows in orders], axis=0)
        for name, low, median, high, is_monotonic, is_autocorrelated in zip(
            names[block], lows.tolist(), medians.tolist(), highs.tolist(), *trends, strict=True
        ):
            if low < high:
                behavior: Behavior = "drifting" if is_autocorrelated else "stationary"
                behavior = "counter" if is_monotonic or _CALENDAR_NAME.search(name) else behavior
                ranges[name] = list(TrainingRange(low, median, high, behavior))
    return ranges


def convert_to_floats(column: ArrowColumn) -> Floats:
    """Return a numeric column as float64, with NaN for null."""
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)


def _detect_trends(sequences: Floats) -> tuple[Bools, Bools]:
    """Return whether each row of `sequences` is nearly monotonic, and whether it is autocorrelated."""
    # Moving NaN to the end makes the valid values adjacent.
    values = np.take_along_axis(sequences, np.isnan(sequences).argsort(axis=1, kind="stable"), axis=1)
    changes = np.diff(values)
    increases, decreases = (changes > 0).sum(axis=1), (changes < 0).sum(axis=1)
    means = np.nansum(values, axis=1) / np.maximum((~np.isnan(values)).sum(axis=1), 1)
    # This is a Durbin-Watson statistic below 1, or a lag-1 autocorrelation above 0.5.
    is_autocorrelated = np.nansum(changes**2, axis=1) < np.nansum((values - means[:, None]) ** 2, axis=1)
    return np.minimum(increases, decreases) < _MAX_RESET_FRACTION * (increases + decreases), is_autocorrelated
