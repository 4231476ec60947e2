"""Choose the seasons, windows and leading columns, from the rows before the backtest."""

import numpy as np

from tanoak._utils.arrays import Floats, Int64s
from tanoak.forecasting._features import CALENDAR_PARTS, FeaturePlan
from tanoak.forecasting._panel import Panel, find_keys
from tanoak.forecasting._time_grid import TimeGrid, convert_to_local, to_timestamps
from tanoak.tables._parsing.dates import MICROSECONDS_PER_DAY

_MAX_SCREENED_ROWS = 8192
_MAX_SCREENED_LAG = 60
_MAX_PAST_COLUMNS = 8
_MIN_WINDOW = 7
#: The number of standard errors by which a correlation must exceed 0. Many are tested.
_MIN_Z_SCORE = 4.5


def plan_features(
    history: Panel, grid: TimeGrid, known_count: int, category_counts: list[int]
) -> FeaturePlan:
    """Return the features that `history` is long enough to support."""
    ticks, (first, last) = grid.encode_clock_times(history.times), history.find_longest_series()
    longest = slice(max(first, last + 1 - _MAX_SCREENED_ROWS), last + 1)
    span = ticks[last] - ticks[first] + 1
    periods = [period for period in grid.list_calendar_periods() if span >= 1.3 * period]
    detected = _detect_period(history.target[longest], ticks[longest])
    if detected and not any(abs(detected - round(detected / p) * p) <= 0.05 * p for p in periods):
        periods = sorted([*periods, detected])
    main_period = min(periods, key=lambda period: _compute_seasonal_error(history, ticks, period), default=1)
    # Whole seasons cancel in a mean.
    season = -(-_MIN_WINDOW // periods[0]) * periods[0] if periods else 12
    windows = {4, season, 4 * season, 16 * season, *(period for period in periods if period > season)}
    past_columns = range(1 + known_count, history.values.shape[1])
    leading, ranking = _screen_columns(history, [c for c in past_columns if not category_counts[c]])
    ranking += [column for column in past_columns if category_counts[column]]
    return FeaturePlan(
        periods=tuple(periods),
        main_period=main_period,
        windows=tuple(sorted(windows)),
        calendar_parts=_select_calendar_parts(history.times, grid),
        known_columns=tuple(range(1, 1 + known_count)),
        past_columns=tuple(ranking[:_MAX_PAST_COLUMNS]),
        leading_columns=tuple(leading),
        category_counts=tuple(category_counts),
    )


def _select_calendar_parts(times: Floats, grid: TimeGrid) -> tuple[str, ...]:
    """Return the parts that vary and whose period has repeated."""
    if grid.kind == "number":
        return ()
    day_count = np.ptp(times) / MICROSECONDS_PER_DAY
    step_days = grid.step * (30 if grid.kind == "month" else 1 / MICROSECONDS_PER_DAY)
    timestamps = to_timestamps(convert_to_local(times, grid.zone))
    return tuple(
        name
        for name, part in CALENDAR_PARTS.items()
        if 2 * step_days <= part.period_days <= day_count / 1.5
        and np.ptp(np.asarray(part.extract_values(timestamps)))
    )


def _detect_period(values: Floats, ticks: Int64s) -> int | None:
    """Return the lag of a significant peak in the autocorrelation of the changes, or else of the values."""
    is_recent = ticks > ticks.max() - _MAX_SCREENED_ROWS
    values, ticks = values[is_recent], ticks[is_recent] - ticks[is_recent].min()
    if len(values) < 12:
        return None
    detrended = values - np.polyval(np.polyfit(ticks, values, 1), ticks)
    for signal in (np.diff(detrended, prepend=detrended[0]), detrended):
        dense = np.zeros(ticks.max() + 1)
        dense[ticks] = signal / (np.abs(signal).max() or 1)
        covariances = np.fft.irfft(np.abs(np.fft.rfft(dense, 2 * len(dense))) ** 2)[: len(dense) // 3 + 1]
        # A season starts with a negative half, which a random walk's slow decay lacks.
        peaks = covariances * np.logical_or.accumulate(covariances < 0)
        if peaks.max() > max(0.3, 3 / np.sqrt(len(values))) * covariances[0] > 0:
            is_local_maximum = peaks >= np.r_[peaks[1:], 0]
            return int(np.argmax(is_local_maximum & (peaks >= 0.85 * peaks.max())))
    return None


def _compute_seasonal_error(history: Panel, ticks: Int64s, period: int) -> float:
    keys = np.maximum.accumulate(history.combine_keys(history.series, ticks))
    rows = find_keys(keys, keys - period)
    errors = np.abs(history.target - history.target[rows])[rows >= 0]
    return float(errors.mean()) if len(errors) else np.inf


def _screen_columns(history: Panel, columns: list[int]) -> tuple[list[tuple[int, int]], list[int]]:
    """Return the significant pairs of column and lag, and `columns` by descending lagged correlation."""
    if not columns:
        return [], []
    recent = history.take_rows(np.arange(len(history.times))[-_MAX_SCREENED_ROWS:])
    changes = np.diff(recent.values[:, [0, *columns]], axis=0)
    # Signs are robust to outliers and to the different scales of the series.
    signs = np.nan_to_num(np.sign(changes)) * (np.diff(recent.series) == 0)[:, None]
    signs -= signs.mean(axis=0)
    norms = np.sqrt((signs**2).sum(axis=0))
    signs /= np.where(norms > 0, norms, np.inf)
    lags = range(1, max(min(_MAX_SCREENED_LAG, len(signs) // 4), 1) + 1)
    scores = np.abs([signs[lag:, 0] @ signs[:-lag, 1:] for lag in lags]) * np.sqrt(len(signs))
    ranking = np.argsort(-scores.max(axis=0), kind="stable").tolist()
    leading = [
        (columns[index], lags[scores[:, index].argmax()])
        for index in ranking[:_MAX_PAST_COLUMNS]
        if scores[:, index].max() >= _MIN_Z_SCORE
    ]
    return leading, [columns[index] for index in ranking]
