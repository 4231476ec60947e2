"""The rows of all series, sorted by series and tick. Gaps take no memory."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tanoak._model.schema import Category
from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak.forecasting._time_grid import TimeGrid


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows of one or more series. After `aggregate_rows`, there is one row per series and tick."""

    #: The values of the group columns for each series.
    labels: list[tuple[Category, ...]]
    #: Each row's index in `labels`.
    series: Int64s
    times: Floats
    #: The target, then the columns that are known in advance, then the others. NaN where missing.
    values: Floats

    @property
    def target(self) -> Floats:
        """The column to forecast."""
        return self.values[:, 0]

    @cached_property
    def starts(self) -> Int64s:
        """For each row, the index of the first row of its series."""
        return np.searchsorted(self.series, self.series)

    @property
    def last_rows(self) -> Int64s:
        """The index of the last row of each series that has rows."""
        return np.flatnonzero(np.diff(self.series, append=-1))

    def find_longest_series(self) -> tuple[int, int]:
        """Return the first and the last row of the series with the most rows."""
        last_rows = self.last_rows
        last = last_rows[(last_rows - self.starts[last_rows]).argmax()]
        return int(self.starts[last]), int(last)

    def take_rows(self, rows: Array) -> Self:
        """Return the rows that an index array or a mask selects."""
        return replace(self, series=self.series[rows], times=self.times[rows], values=self.values[rows])

    def combine_keys(self, series: Int64s, ticks: Int64s) -> Int64s:
        """Return integers that sort by series and then by tick."""
        return series * (2**62 // len(self.labels)) + ticks

    def aggregate_rows(self, grid: TimeGrid, category_counts: list[int]) -> Self:
        """Sort the rows, and merge those of one tick: the mean of numbers and the largest category code."""
        keys = self.combine_keys(self.series, grid.encode_times(self.times))
        order = np.argsort(keys, kind="stable")
        ordered, starts = self.take_rows(order), np.flatnonzero(np.r_[True, np.diff(keys[order]) != 0])
        if len(starts) == len(keys):
            return ordered
        counts = np.add.reduceat(~np.isnan(ordered.values), starts, dtype=np.int64)
        values = np.add.reduceat(np.nan_to_num(ordered.values), starts) / np.where(counts, counts, np.nan)
        categorical = np.flatnonzero(category_counts)
        values[:, categorical] = np.fmax.reduceat(ordered.values[:, categorical], starts)
        times = np.maximum.reduceat(ordered.times, starts)
        return replace(self, series=ordered.series[starts], times=times, values=values)


def find_keys(sorted_keys: Int64s, keys: Int64s) -> Int64s:
    """Return the first index of each of `keys` in `sorted_keys`, or -1."""
    indices = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, indices, -1)
