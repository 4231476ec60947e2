"""Detect a log without timestamps from the dependence between adjacent rows.

Sorting a table also makes adjacent rows similar, but leaves independent noise around a trend: rows a few
steps apart then differ no more than adjacent ones do. In a log they differ more.
"""

from typing import NamedTuple

import numpy as np

from tanoak._utils.arrays import Array
from tanoak._utils.typing import FeatureMatrix

_MIN_ROW_COUNT = 100
_MAX_TESTED_COLUMNS = 32
_MIN_TARGET_AUTOCORRELATION = 0.5
#: For the median feature. Tables in geographic order, such as house prices, reach about 0.7.
_MIN_FEATURE_AUTOCORRELATION = 0.8
#: A numeric target with this autocorrelation needs only one such feature.
_STRONG_AUTOCORRELATION = 0.9
_LONG_LAG = 8
_MAX_VARIOGRAM_RATIO = 1 / 3
_MAX_TREND_CORRELATION = 0.95
#: Fewer runs per distinct target value indicate a few concatenated tables, each sorted by the target.
_MIN_RUNS_PER_VALUE = 3


class _ColumnStatistics(NamedTuple):
    """Computed on ranks, so that outliers have no effect."""

    autocorrelation: float
    #: The mean squared difference at lag 1, divided by that at `_LONG_LAG`.
    variogram_ratio: float
    #: The absolute correlation with the row index.
    trend: float
    #: Whether few values cycle mostly in one direction, like an inner sort key.
    is_sawtooth: bool
    run_count: int
    distinct_count: int


def is_serially_dependent(X: FeatureMatrix, y: Array) -> bool:
    """Return whether the rows of an encoded matrix and its 1-D target form a time series."""
    if not isinstance(X, np.ndarray) or (target := _compute_statistics(y)) is None:
        return False
    is_discrete = 2 * target.distinct_count <= len(y)
    if (
        target.autocorrelation < _MIN_TARGET_AUTOCORRELATION
        or (is_discrete and target.run_count <= min(_MIN_RUNS_PER_VALUE * target.distinct_count, len(y) / 4))
        or _is_sort_key(y)
    ):
        return False
    is_key = np.array([_is_sort_key(column) for column in X.T])
    indices = np.flatnonzero(~is_key)
    sampled = indices[:: len(indices) // _MAX_TESTED_COLUMNS + 1]
    features = [statistics for index in sampled if (statistics := _compute_statistics(X[:, index]))]
    # A column that seldom changes describes a block of rows, such as a town.
    features = [item for item in features if 2 * item.run_count > len(y)] or features
    if is_key.any():
        features = [item for item in features if item.trend < _MAX_TREND_CORRELATION and not item.is_sawtooth]
    autocorrelations = [
        item.autocorrelation * (not is_key.any() or item.variogram_ratio < _MAX_VARIOGRAM_RATIO)
        for item in features
    ] or [0.0]
    return bool(
        np.median(autocorrelations) >= _MIN_FEATURE_AUTOCORRELATION
        or (not is_discrete and min(target.autocorrelation, max(autocorrelations)) >= _STRONG_AUTOCORRELATION)
    )


def _is_sort_key(values: Array) -> bool:
    """Return whether a non-constant column is monotonic, or has each of its values in one long run."""
    values = values[values == values]
    run_values = np.append(values[:1], values[1:][values[1:] != values[:-1]])
    if len(run_values) < 2:
        return False
    is_increase = run_values[1:] > run_values[:-1]
    is_contiguous = 2 * len(run_values) <= len(values) and len(np.unique(run_values)) == len(run_values)
    return bool(is_increase.all() or not is_increase.any() or is_contiguous)


def _compute_statistics(values: Array) -> _ColumnStatistics | None:
    """Return None for a column that is constant or has too few values."""
    _, codes, counts = np.unique(values[values == values], return_inverse=True, return_counts=True)
    if len(codes) < _MIN_ROW_COUNT or len(counts) < 2:
        return None
    ranks = (counts.cumsum() - counts / 2)[codes]
    short, long = (np.mean(np.square(ranks[lag:] - ranks[:-lag])) for lag in (1, _LONG_LAG))
    signs = np.sign(np.diff(codes))
    change_count = int(np.count_nonzero(signs))
    return _ColumnStatistics(
        autocorrelation=1 - short / (2 * ranks.var()),
        variogram_ratio=short / max(long, short),
        trend=abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]),
        is_sawtooth=2 * len(counts) <= len(codes) and 3 * abs(signs.sum()) >= change_count,
        run_count=1 + change_count,
        distinct_count=len(counts),
    )
