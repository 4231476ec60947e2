"""Find the equal rows of a matrix, so that a result is computed once for each distinct row."""

import numpy as np

from tanoak._utils.arrays import Array


def find_first_copies(matrix: Array) -> Array:
    """Return the index of the first row that is bytewise equal to each row of `matrix`."""
    rows = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0]
    _, first_indices, codes = np.unique(rows, return_index=True, return_inverse=True)
    return first_indices[codes]
