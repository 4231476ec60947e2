"""The sizes of the samples on which `tanoak explain` and the report rank a model's columns."""

import numpy as np

from tanoak._utils.arrays import Array

MAX_SHAP_ROWS = 128
#: Permutation importance predicts these rows five times for each column.
MIN_PERMUTED_ROWS, MAX_PERMUTED_ROWS = 20, 2000
MAX_PERMUTED_COLUMNS = 64


def sample_row_indices(row_count: int, max_count: int) -> Array:
    """Return all row indices, or a sorted, reproducible random sample of `max_count`."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))
