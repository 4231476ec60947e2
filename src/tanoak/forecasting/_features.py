"""Build the features of an *example*: an origin, which is the last known row, and a later target time.

The *lead* is the number of steps between them. Every feature reads rows up to the origin alone, except for
the calendar and the columns that are known in advance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak.forecasting._panel import Panel, find_keys
from tanoak.forecasting._time_grid import TimeGrid, convert_to_local, to_timestamps
from tanoak.tables._parsing.dates import DATE_PARTS, DatePart

CALENDAR_PARTS = {name: DATE_PARTS[name] for name in ("hour", "weekday", "day")} | {
    "day_of_year": DatePart(pc.day_of_year, 365)
}
# Saved forecasters depend on these constants and on the order of the features.
_LAGS = (1, 2, 3, 5, 8, 12)
#: The number of past seasons that are averaged.
_CYCLE_COUNT = 6
_MIN_SCALE_ROWS = 20
#: A known column with at most this many categories has a linear effect for each.
_MAX_INDICATOR_COUNT = 12


@dataclass(frozen=True)
class FeaturePlan:
    """Which features to build. Column indices refer to `Panel.values`."""

    #: The season lengths in ticks, ascending.
    periods: tuple[int, ...]
    #: The season of the seasonal-naive forecast; 1 if there is none.
    main_period: int
    #: The row counts of the rolling means, ascending. All but the first are whole seasons.
    windows: tuple[int, ...]
    calendar_parts: tuple[str, ...]
    known_columns: tuple[int, ...]
    past_columns: tuple[int, ...]
    #: Pairs of a column and the number of steps by which it leads the target.
    leading_columns: tuple[tuple[int, int], ...]
    #: For each column; 0 for a numeric one.
    category_counts: tuple[int, ...]

    @property
    def history_length(self) -> int:
        """The number of rows before an origin that its features can read."""
        lags = [2 * self.windows[-1], *(lag for _, lag in self.leading_columns), *_LAGS]
        return max(*lags, (_CYCLE_COUNT + 1) * max(self.periods, default=1)) + 1


class Examples(NamedTuple):
    """The origin and the target time of each example."""

    #: Row indices in the history.
    origins: Int64s
    leads: Int64s
    times: Floats
    #: The columns that are known in advance, at `times`.
    known: Floats


class Features(NamedTuple):
    """The inputs of the model, whose output is the change from `last_values` in units of `scales`."""

    #: Differences and the lead, which a linear model can extrapolate.
    linear: Floats
    #: The calendar and raw column values, for the forest alone.
    context: Floats
    leads: Int64s
    last_values: Floats
    seasonal_values: Floats
    #: The recent mean absolute change per step; 0 for a constant history.
    scales: Floats


class FeatureBuilder:
    """Builds features from `history`, whose rows all have a target value."""

    def __init__(self, history: Panel, grid: TimeGrid, plan: FeaturePlan) -> None:
        self._history, self._grid, self._plan = history, grid, plan
        self._ticks = grid.encode_times(history.times)
        # The hour that repeats when daylight saving ends would unsort the keys.
        self._clock_keys = np.maximum.accumulate(
            history.combine_keys(history.series, grid.encode_clock_times(history.times))
        )
        rows = np.arange(len(history.times))
        latest = np.maximum.accumulate(np.where(np.isnan(history.values), 0, rows[:, None]))
        self._values = np.take_along_axis(history.values, np.maximum(latest, history.starts[:, None]), 0)
        self._target = np.ascontiguousarray(history.target)
        changes = np.abs(self._target - self._target[self._step_back(rows, 1)])
        self._change_sums = self._accumulate_by_series(changes)
        self._sums = self._accumulate_by_series(self._target)

    def build_features(self, examples: Examples) -> Features:
        """Return the features of `examples`."""
        origins, plan, target = examples.origins, self._plan, self._target
        last_values, scales = target[origins], self._compute_scales(origins)
        clock_ticks = self._grid.encode_clock_times(examples.times)
        levels, seasonal_rows = self._compute_seasonal_levels(origins, clock_ticks)
        levels += [target[self._step_back(origins, lag)] for lag in _LAGS]
        levels += [self._compute_means(origins, window) for window in plan.windows]
        drifts = [examples.leads * self._compute_slopes(origins, window) for window in plan.windows[-2:]]
        differences, column_values = self._compute_column_features(examples, seasonal_rows)
        scaled = np.array([level - last_values for level in levels] + drifts + differences)
        scaled /= np.where(scales > 0, scales, np.inf)
        # A column's effect may be in the target's units, or proportional to the scale of the series.
        linear = np.nan_to_num(np.vstack([scaled, *differences, examples.leads]), copy=False)
        context = np.array(
            [*column_values, *self._compute_calendar(examples, clock_ticks)], np.float64
        ).reshape(-1, len(origins))
        return Features(linear.T, context.T, examples.leads, last_values, target[seasonal_rows], scales)

    def _compute_seasonal_levels(self, origins: Int64s, clock_ticks: Int64s) -> tuple[list[Floats], Int64s]:
        """Return the target in past seasons, and the rows that the seasonal-naive forecast repeats."""
        target_keys = self._history.combine_keys(self._history.series[origins], clock_ticks)
        levels, seasonal_rows, season = [], origins, [self._target[origins]] * 4
        for period in self._plan.periods:
            target_rows, origin_rows = self._find_seasonal_rows(origins, target_keys, period)
            values = [*self._summarize_cycles(target_rows), *self._summarize_cycles(origin_rows)]
            # Without a past season, the next shorter one is used.
            season = [np.where(np.isnan(new), old, new) for new, old in zip(values, season, strict=True)]
            levels += season
            if period == self._plan.main_period:
                seasonal_rows = _select_first_rows(target_rows, origins)
        return levels, seasonal_rows

    def _compute_column_features(
        self, examples: Examples, seasonal_rows: Int64s
    ) -> tuple[list[Floats], list[Floats]]:
        """Return the differences and the raw values of the columns other than the target."""
        origins, plan = examples.origins, self._plan
        differences, values = [], [self._values[origins, column] for column in plan.past_columns]
        for known, column in zip(examples.known.T, plan.known_columns, strict=True):
            earlier = [self._values[rows, column] for rows in (origins, seasonal_rows)]
            values += [known, earlier[0]]
            if (count := plan.category_counts[column]) == 0:
                differences += [known - value for value in earlier]
            elif count <= _MAX_INDICATOR_COUNT:
                differences += [
                    1.0 * (known == code) - (value == code) for value in earlier for code in range(1, count)
                ]
        for column, lag in plan.leading_columns:
            values.append(self._values[self._step_back(origins, np.maximum(lag - examples.leads, 0)), column])
            differences.append(values[-1] - self._values[self._step_back(origins, lag), column])
        return differences, values

    def _compute_calendar(self, examples: Examples, clock_ticks: Int64s) -> list[Array]:
        if not self._plan.calendar_parts:
            return [clock_ticks % period for period in self._plan.periods]
        timestamps = to_timestamps(convert_to_local(examples.times, self._grid.zone))
        return [
            np.asarray(CALENDAR_PARTS[name].extract_values(timestamps)) for name in self._plan.calendar_parts
        ]

    def _step_back(self, rows: Int64s, count: int | Int64s) -> Int64s:
        return np.asarray(np.maximum(rows - count, self._history.starts[rows]))

    def _accumulate_by_series(self, values: Floats) -> Floats:
        # One running sum would lose a small series in the rounding error of a large one.
        return np.concatenate([part.cumsum() for part in np.split(values, self._history.last_rows[:-1] + 1)])

    def _compute_means(self, rows: Int64s, window: int | Int64s) -> Floats:
        first = self._step_back(rows, window - 1)
        return (self._sums[rows] - self._sums[first] + self._target[first]) / (rows - first + 1)

    def _compute_slopes(self, rows: Int64s, window: int) -> Floats:
        """Return the change per tick between the means of the last two windows, shortened to fit."""
        halves, season = (rows - self._history.starts[rows] + 1) // 2, self._plan.windows[1]
        lengths = np.clip(np.where(halves < season, halves, halves // season * season), 1, window)
        earlier = self._step_back(rows, lengths)
        rises = self._compute_means(rows, lengths) - self._compute_means(earlier, lengths)
        return np.asarray(rises / np.maximum(self._ticks[rows] - self._ticks[earlier], 1))

    def _compute_scales(self, rows: Int64s) -> Floats:
        scales = np.zeros(len(rows))
        season = self._plan.windows[1]
        length = -(-_MIN_SCALE_ROWS // season) * season
        for window in (length, 4 * length):
            first = self._step_back(rows, window)
            scales += (self._change_sums[rows] - self._change_sums[first]) / np.maximum(rows - first, 1) / 2
        return scales

    def _find_seasonal_rows(self, origins: Int64s, target_keys: Int64s, period: int) -> tuple[Int64s, Int64s]:
        """Return the rows whole seasons before the target and before the origin, by cycle; -1 if absent."""
        origin_keys = self._clock_keys[origins]
        first_cycles = np.maximum(-((origin_keys - target_keys) // period), 1)
        shifts = (first_cycles + np.arange(_CYCLE_COUNT)[:, None]) * period
        target_rows, origin_rows = (
            find_keys(self._clock_keys, keys - shifts) for keys in (target_keys, origin_keys)
        )
        target_rows[target_rows > origins] = -1
        # Both means must cover the same cycles, or a trend would bias their difference.
        has_pair = (origin_rows >= 0) & (target_rows >= 0)
        target_rows[1:][~has_pair[1:] & (has_pair.any(axis=0) | (target_rows[0] >= 0))] = -1
        return target_rows, np.where(has_pair, origin_rows, -1)

    def _summarize_cycles(self, rows: Int64s) -> tuple[Floats, Floats]:
        """Return the target in the latest cycle that has a row, and its mean over the cycles."""
        counts = (rows >= 0).sum(axis=0)
        means = (self._target[rows] * (rows >= 0)).sum(axis=0) / np.where(counts, counts, np.nan)
        return np.where(counts, self._target[_select_first_rows(rows, 0)], np.nan), means


def _select_first_rows(rows: Int64s, default: int | Int64s) -> Int64s:
    first = rows[(rows >= 0).argmax(axis=0), np.arange(rows.shape[1])]
    return np.where(first >= 0, first, default)
