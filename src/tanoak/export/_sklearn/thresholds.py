"""Adjust thresholds for scikit-learn, which rounds every input to float32 whereas tanoak does not."""

import numpy as np

from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import LEAF, Forest
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak._utils.typing import FeatureMatrix

#: The midpoint of two float32 values of similar magnitude has none of these mantissa bits set.
_LOW_MANTISSA_BITS = np.uint64((1 << 20) - 1)
#: Above this magnitude float32 cannot represent every integer.
_MAX_FLOAT32_INTEGER = 2**24
_RELATIVE_TOLERANCE = 1e-12


@np.errstate(over="ignore")
def import_thresholds(thresholds: Floats) -> Floats:
    """Return the largest float64 whose float32 rounding does not exceed each threshold."""
    lower = _floor_to_float32(thresholds)
    midpoint = (lower.astype(np.float64) + np.nextafter(lower, np.float32(np.inf))) / 2
    return np.where(midpoint.astype(np.float32) == lower, midpoint, np.nextafter(midpoint, -np.inf))


def export_thresholds(thresholds: Floats) -> Floats:
    """Return thresholds that route inputs rounded to float32 like the unrounded inputs.

    Only inputs that round to the same float32 as the threshold are ambiguous, and they must all take one
    branch. A threshold derived from float32 or integer data is unchanged, which is exact for such inputs.
    Otherwise they go left, like the threshold itself, unless it is a rounding error below a short decimal
    (the midpoint of 0.1 and 0.7 is just below 0.4). That decimal is then the most likely input.
    """
    with np.errstate(all="ignore"):
        nearest = thresholds.astype(np.float32)
    distance = _compute_decimal_distance(thresholds)
    is_below_decimal = (distance > 0) & (distance < _RELATIVE_TOLERANCE)
    adjusted = np.where(is_below_decimal, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    return np.where(thresholds.view(np.uint64) & _LOW_MANTISSA_BITS, adjusted, thresholds)


def adjust_thresholds_to_data(forest: Forest, thresholds: Floats, X: FeatureMatrix) -> None:
    """Clip the exported `thresholds` in place so that the adjacent values of `X` keep their branches."""
    nodes = forest.arrays
    splits = np.flatnonzero((nodes.feature != LEAF) & np.isfinite(nodes.threshold))
    splits = splits[np.argsort(nodes.feature[splits])]
    features, offsets = np.unique(nodes.feature[splits], return_index=True)
    for feature, group in zip(features.tolist(), np.split(splits, offsets)[1:], strict=True):
        column = X[:, feature] if isinstance(X, np.ndarray) else X[:, [feature]].toarray().ravel()
        values = np.unique(np.concatenate([[-np.inf, np.inf], column[~np.isnan(column)]]))
        upper_index = np.searchsorted(values, nodes.threshold[group], side="right")
        lower, upper = values[upper_index - 1].astype(np.float32), values[upper_index].astype(np.float32)
        thresholds[group] = np.clip(thresholds[group], lower, np.nextafter(upper, np.float32(-np.inf)))


def find_imprecise_split(forest: Forest, thresholds: Floats, left: Int64s) -> int:
    """Return a split for which float32 is too coarse, given the exported `thresholds`; or -1."""
    nodes, splits = forest.arrays, np.flatnonzero(left != LEAF)
    magnitudes = np.abs(nodes.threshold[splits])
    large_splits = splits[(magnitudes > _MAX_FLOAT32_INTEGER) & np.isfinite(magnitudes)]
    if len(imprecise := np.append(large_splits, _find_grid_splits(forest))):
        return int(imprecise[0])
    parent = np.full(len(left), -1)
    parent[left[splits]] = parent[left[splits] + 1] = splits
    return _find_duplicate_split(splits, parent, nodes.feature, _floor_to_float32(thresholds))


def _find_grid_splits(forest: Forest) -> Int64s:
    """Return the splits whose threshold is no short decimal and differs from another only by rounding.

    Such midpoints come from evenly spaced values, such as standardised integers. The data then has values
    on the thresholds, whose branches depend on digits that float32 drops.
    """
    feature, threshold = forest.arrays.feature, forest.arrays.threshold
    splits = np.flatnonzero((feature != LEAF) & (threshold.view(np.uint64) & _LOW_MANTISSA_BITS > 0))
    splits = splits[np.abs(_compute_decimal_distance(threshold[splits])) >= _RELATIVE_TOLERANCE]
    splits = splits[np.lexsort((threshold[splits], feature[splits]))]
    difference, ulp = np.diff(threshold[splits]), np.spacing(np.abs(threshold[splits[1:]]))
    is_near_duplicate = (np.diff(feature[splits]) == 0) & (difference > 0) & (difference < 4 * ulp)
    return splits[1 + np.flatnonzero(is_near_duplicate)]


@jit_kernel
def _find_duplicate_split(splits: Int64s, parent: Int64s, feature: Int32s, threshold: Array) -> int:
    """Return a split that rounding made equal to an ancestor, so that a branch is unreachable; or -1."""
    for node in splits:
        ancestor = parent[node]
        while ancestor >= 0:
            if threshold[ancestor] == threshold[node] and feature[ancestor] == feature[node]:
                return int(node)
            ancestor = parent[ancestor]
    return -1


@np.errstate(all="ignore")
def _compute_decimal_distance(thresholds: Floats) -> Floats:
    """Return the signed relative distance from each threshold to the nearest seven-digit decimal."""
    scale = 10.0 ** (6 - np.floor(np.log10(np.abs(thresholds))))
    return np.asarray((np.rint(thresholds * scale) / scale - thresholds) / np.abs(thresholds))


@np.errstate(over="ignore")
def _floor_to_float32(values: Floats) -> Array:
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
