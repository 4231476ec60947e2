"""Find equal rows by hashing, and tell copies from the repeats that a discrete table has by chance.

Model files store these hashes, so their definition must not change. The faster hash of a forest's
fingerprint cannot serve: it mixes too little to tell millions of rows of small integers apart.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import FeatureMatrix

type RowHashes = NDArray[np.uint64]

_VALUES_PER_BLOCK = 2**15
#: Repeats are copies if they are more than this multiple of the number expected by chance.
_MAX_REPEAT_RATIO = 2
_MAX_TESTED_COLUMNS = 16
#: With this many rows for each possible combination of feature values, repeats are unavoidable.
_MIN_ROWS_PER_COMBINATION = 5


class DuplicateRows(NamedTuple):
    """The repeated rows of a table."""

    #: The number of rows that equal an earlier row in all features and in the target.
    repeat_count: int
    #: Whether there are more repeats than chance explains.
    are_copies: bool
    #: If `are_copies`, a code per row that is equal where the features are equal.
    groups: Array | None


def compute_row_hashes(X: FeatureMatrix, y: Array | None = None) -> RowHashes:
    """Hash each row of an encoded matrix, and of an encoded target, independently of dtype and sparsity."""
    keys = _create_column_keys(X.shape[1])
    if isinstance(X, np.ndarray):
        blocks = split_range(len(X), max(1, _VALUES_PER_BLOCK // X.shape[1]))
        hashes = np.concatenate([_hash_values(X[rows]) @ keys[1:] for rows in blocks])
    else:
        hashes = type(X)((_hash_values(X.data), X.indices, X.indptr), shape=X.shape) @ keys[1:]
    return hashes if y is None else hashes + _hash_values(y) * keys[0]


def group_equal_rows(X: FeatureMatrix) -> Array:
    """Return the index of the first equal row, for each row of an encoded matrix."""
    _, first_rows, codes = np.unique(compute_row_hashes(X), return_index=True, return_inverse=True)
    return first_rows[codes]


def find_duplicate_rows(X: FeatureMatrix, y: Array | None = None) -> DuplicateRows:
    """Count the repeated rows of an encoded matrix and a 1-D target, and decide whether they are copies."""
    if y is not None and y.dtype.kind not in "biuf":
        y = np.unique(y, return_inverse=True)[1]
    hashes = compute_row_hashes(X, y)
    repeat_count = int(np.count_nonzero(np.diff(np.sort(hashes)) == 0))
    if not repeat_count:
        return DuplicateRows(0, False, None)
    _, rows, counts = np.unique(hashes, return_index=True, return_counts=True)
    keys = _create_column_keys(X.shape[1])
    indices = np.unique(np.linspace(0, X.shape[1] - 1, _MAX_TESTED_COLUMNS).astype(np.intp))
    tested = X[:, indices][rows] if isinstance(X, np.ndarray) else X[:, indices].toarray()[rows]
    # A lookup table, whose features determine the target and each other, has no near repeats.
    max_combinations = len(hashes) // _MIN_ROWS_PER_COMBINATION
    is_small = len(rows) <= max_combinations and len(indices) == X.shape[1]
    if is_small and math.prod(len(np.unique(values)) for values in tested.T) <= max_combinations:
        return DuplicateRows(repeat_count, False, None)
    columns = [] if y is None else [(y[rows], keys[0])]
    for values, key in [*columns, *zip(tested.T, keys[indices + 1], strict=True)]:
        expected_count = _estimate_chance_repeats(hashes[rows], _hash_values(values) * key, counts)
        if repeat_count <= _MAX_REPEAT_RATIO * expected_count:
            return DuplicateRows(repeat_count, False, None)
    # Grouping by the target too would hold out a row while its features stay in with other labels only.
    return DuplicateRows(repeat_count, True, group_equal_rows(X))


def _estimate_chance_repeats(row_hashes: RowHashes, column_hashes: RowHashes, counts: Array) -> float:
    """Estimate the number of chance repeats from the rows that differ in one given column only.

    Rows that agree in all other columns would agree in this one as often as its value occurs. Chance thus
    produces near repeats along with exact ones, however the other columns depend on each other, while
    copying produces none. The arguments describe the distinct rows, which occur `counts` times.
    """

    def count_equal_rows(hashes: RowHashes) -> Floats:
        codes = np.unique(hashes, return_inverse=True)[1]
        return np.bincount(codes, counts)[codes].astype(np.float64)

    near_counts = count_equal_rows(row_hashes - column_hashes) - counts
    has_near = near_counts > 0
    value_counts = count_equal_rows(column_hashes)[has_near] - counts[has_near]
    other_counts = counts.sum() - counts[has_near] - value_counts
    means = np.maximum(near_counts[has_near] * value_counts / other_counts, 1e-9)
    # A row with a Poisson number of equal rows comes first among them with this probability.
    first_probabilities = -np.expm1(-means) / means
    return float(counts[has_near] @ (1 - first_probabilities))


def _create_column_keys(feature_count: int) -> RowHashes:
    """Return an odd multiplier for the target, then one for each feature."""
    # With one round, the value j in column k would hash like the value k in column j.
    return _hash_values(_hash_values(np.arange(1, feature_count + 2))) | np.uint64(1)


def _hash_values(values: Array) -> RowHashes:
    """Apply the SplitMix64 finalizer, which maps zero to zero, to the float64 bits of each value."""
    # Adding zero turns -0.0 into 0.0, and NaN has several bit patterns.
    numbers = np.add(values, 0.0, dtype=np.float64)
    numbers[np.isnan(numbers)] = np.inf
    bits = numbers.view(np.uint64)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))
