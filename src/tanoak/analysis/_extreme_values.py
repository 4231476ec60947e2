"""Score a value by the gap between it and the other values of its feature.

An isolation forest misses a row with one extreme value if its trees do not draw that row or that feature.
A value's *position* is the number itself, or the log frequency of its category, as in an isolation tree.
"""

import math
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from tanoak._engine.data.unranked import compute_log_frequencies
from tanoak._utils.arrays import Array, Bools, Floats, Int32s

#: At most this fraction of the rows at each end of a feature is outside its range,
_TAIL_FRACTION = 0.01
#: and at most this many for a categorical or nearly constant feature, whose rare values are often valid.
_MAX_RARE_ROWS = 10
#: A gap ends a range if it is wider than this fraction of the range.
_MIN_RELATIVE_GAP = 0.25
#: The scale of a range of one number. The rare value of a 0/1 flag then scores only 0.6.
_CONSTANT_SCALE = 4.0


class FeatureRange(TypedDict):
    """The ordinary positions of one feature. It is part of the model file format."""

    feature: int
    low: float
    high: float
    #: The lower and the upper quartile.
    quartiles: list[float]
    #: The distance from the range at which the score is 0.75.
    scale: float
    #: The position of each category and then of missing values; empty for a numeric feature.
    log_frequencies: list[float]


def learn_feature_ranges(X: Array, category_counts: Int32s) -> list[FeatureRange]:
    """Return the range of each feature of the encoded matrix `X` that has a value."""
    ranges = []
    for feature, count in enumerate(category_counts.tolist()):
        log_frequencies = compute_log_frequencies(X, feature, count).tolist() if count else []
        positions = _compute_positions(X[:, feature], log_frequencies)
        if not len(positions := np.sort(positions[~np.isnan(positions)])):
            continue
        tail_size = min(math.ceil(_TAIL_FRACTION * len(positions)), (len(positions) - 1) // 2)
        if count or positions[tail_size] == positions[-1 - tail_size]:
            tail_size = min(tail_size, _MAX_RARE_ROWS)
        low, high = -_find_upper_bound(-positions[::-1], tail_size), _find_upper_bound(positions, tail_size)
        # A tree adds noise of width 1 to a category's position.
        scale = high - low + (count > 0) or _CONSTANT_SCALE
        quartiles = [float(positions[len(positions) * quarter // 4]) for quarter in (1, 3)]
        ranges.append(
            FeatureRange(
                feature=feature,
                low=low,
                high=high,
                quartiles=quartiles,
                scale=scale,
                log_frequencies=log_frequencies,
            )
        )
    return ranges


def validate_feature_ranges(ranges: Any, category_counts: Int32s) -> list[FeatureRange]:
    """Return the `ranges` of a model file, or raise ValueError unless they match its features."""
    try:
        for entry in ranges:
            count = category_counts[range(len(category_counts))[entry["feature"]]]
            lower, upper = entry["quartiles"]
            numbers = [entry["low"], entry["high"], lower, upper, entry["scale"], *entry["log_frequencies"]]
            has_categories = len(entry["log_frequencies"]) == count + (count > 0)
            if not (has_categories and all(map(math.isfinite, numbers)) and entry["scale"] > 0):
                raise ValueError(f"the range of feature {entry['feature']} is invalid")
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"The model's feature ranges do not match its features: {error}.") from None
    return list(ranges)


def score_extreme_values(X: Array, ranges: list[FeatureRange]) -> Iterator[tuple[int, Floats]]:
    """Yield each feature and its rows' scores: 0 inside its range, and from 0.5 to 1 with the distance."""
    for entry in ranges:
        positions = _compute_positions(X[:, entry["feature"]], entry["log_frequencies"])
        distances = np.maximum(entry["low"] - positions, positions - entry["high"])
        scores, is_outside = np.zeros(len(X)), distances > 0
        scores[is_outside] = 1 - 0.5 * entry["scale"] / (entry["scale"] + distances[is_outside])
        yield entry["feature"], scores


def mark_central_values(X: Array, ranges: list[FeatureRange]) -> Bools:
    """Return the mask of the values of `X` that are between the quartiles of their feature."""
    is_central = np.zeros(X.shape, bool)
    for entry in ranges:
        feature, (lower, upper) = entry["feature"], entry["quartiles"]
        positions = _compute_positions(X[:, feature], entry["log_frequencies"])
        is_central[:, feature] = (lower <= positions) & (positions <= upper)
    return is_central


def _compute_positions(values: Array, log_frequencies: list[float]) -> Floats:
    if not log_frequencies:
        return values.astype(np.float64)
    return np.array(log_frequencies)[np.nan_to_num(values, nan=-1).astype(np.intp)]


def _find_upper_bound(positions: Floats, tail_size: int) -> float:
    """Return the first of the sorted `positions` that a wide gap in the upper tail follows, or the last."""
    tail = positions[-1 - tail_size :]
    is_wide = np.diff(tail) > _MIN_RELATIVE_GAP * (tail[:-1] - positions[tail_size])
    return float(tail[np.append(is_wide, True).argmax()])
