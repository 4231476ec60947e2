"""A bottom-k sketch of the training rows (Cohen 1997), which detects them in any order and in any subset.

The sketch has the smallest row hashes. The rows of another table whose hashes are as small are a uniform
sample of that table, and a training row among them is certain to be in the sketch.
"""

import numpy as np

from tanoak._utils.arrays import Array, Int64s
from tanoak.estimators._hashing import hash_rows

_ROWS_PER_HASH = 64
_MIN_HASH_COUNT, _MAX_HASH_COUNT = 128, 4096
#: A smaller fraction of training rows barely changes a score.
_MIN_OVERLAP_FRACTION = 0.1
_SIGNIFICANCE_LEVEL = 1e-4
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


def create_row_sketch(feature_hashes: Int64s, y: Array, weights: Array | None) -> Array:
    """Return the sorted smallest hashes of the rows of positive weight, given `hash_rows` of the features."""
    hashes = _hash_labeled_rows(feature_hashes, y)
    hashes = hashes if weights is None else hashes[weights > 0]
    count = min(max(len(hashes) // _ROWS_PER_HASH, _MIN_HASH_COUNT), _MAX_HASH_COUNT, len(hashes))
    return np.sort(np.partition(hashes, count - 1)[:count])


def overlaps_row_sketch(sketch: Array, feature_hashes: Int64s, y: Array) -> bool:
    """Return whether more of these rows equal a training row than new rows would by chance."""
    from scipy.special import bdtrc

    hashes = _hash_labeled_rows(feature_hashes, y)
    sample = hashes[hashes <= sketch[-1]]
    values, counts = np.unique(sketch, return_counts=True)
    match_count = np.isin(values[counts == 1], sample).sum()
    # The Good-Turing probability that a new row equals a row that occurs once, plus three standard errors.
    pair_count = np.count_nonzero(counts == 2)
    chance = min(1.0, 2 * (pair_count + 3 * np.sqrt(pair_count) + 1) / len(sketch))
    return bool(
        match_count > _MIN_OVERLAP_FRACTION * len(sample)
        and bdtrc(match_count - 1, len(sample), chance) < _SIGNIFICANCE_LEVEL
    )


def _hash_labeled_rows(feature_hashes: Int64s, y: Array) -> Array:
    """Return a uniformly distributed 32-bit hash of each row's features and encoded target."""
    target_hashes = hash_rows(y.astype(np.float64, copy=False), 1)
    hashes = feature_hashes.view(np.uint64) * _MULTIPLIER + target_hashes.view(np.uint64)
    return np.asarray((hashes ^ hashes >> np.uint64(31)) * _MULTIPLIER >> np.uint64(32), np.uint32)
