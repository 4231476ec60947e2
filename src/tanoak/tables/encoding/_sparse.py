"""Validate a sparse matrix. SciPy's compiled routines and the engine both trust its indices."""

import numpy as np
from scipy.sparse import sparray

from tanoak._utils.arrays import Array


def convert_to_compressed(X: sparray) -> sparray:
    """Return a 2-D sparse matrix of any format as CSR or CSC, or raise ValueError if it is corrupt."""
    _validate_structure(X)
    if X.format in ("csr", "csc"):
        return X
    matrix = X.tocsr()
    # The conversion from LIL copies column indices without reading them.
    _validate_structure(matrix)
    return matrix


def _validate_structure(X: sparray) -> None:
    match X.format:
        case "csr":
            _validate_compressed(X, *X.shape)
        case "csc":
            _validate_compressed(X, *reversed(X.shape))
        case "bsr":
            _require_valid(X.data.ndim == 3 and min(X.blocksize) > 0, "data is not an array of blocks")
            _validate_compressed(X, X.shape[0] // X.blocksize[0], X.shape[1] // X.blocksize[1])
        case "coo":
            for name, indices, size in zip(("row", "col"), X.coords, X.shape, strict=True):
                _require_valid(indices.shape == X.data.shape, f"{name} and data differ in length")
                _validate_indices(name, indices, size)
        case "lil":
            lengths = list(map(len, X.rows))
            is_aligned = len(lengths) == X.shape[0] and lengths == list(map(len, X.data))
            _require_valid(is_aligned, "rows and data differ in length")
        case "dia":
            is_aligned = X.data.ndim == 2 and len(X.data) == len(X.offsets) == len(np.unique(X.offsets))
            _require_valid(is_aligned, "offsets must have one distinct value for each row of data")


def _validate_compressed(X: sparray, major_size: int, minor_size: int) -> None:
    indptr, indices = X.indptr, X.indices
    _require_valid(indptr.dtype.kind in "iu", f"indptr has dtype {indptr.dtype}")
    _require_valid(
        indptr.shape == (major_size + 1,), f"indptr has shape {indptr.shape}, not ({major_size + 1},)"
    )
    _require_valid(indices.shape == X.data.shape[:1], "indices and data differ in length")
    is_sorted = indptr[0] == 0 and indptr[-1] <= len(indices) and not (indptr[1:] < indptr[:-1]).any()
    _require_valid(is_sorted, f"indptr must start at 0, never decrease, and end at or below {len(indices):,}")
    _validate_indices("indices", indices[: indptr[-1]], minor_size)


def _validate_indices(name: str, indices: Array, size: int) -> None:
    if indices.dtype.kind not in "iu":
        _require_valid(False, f"{name} has dtype {indices.dtype}")
    # Viewed as unsigned, a negative index is a large one, so one pass checks both bounds.
    limit = min(size, 1 << (8 * indices.itemsize - 1))
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= limit:
        invalid = indices[(indices < 0) | (indices >= limit)][0]
        _require_valid(
            False, f"{name} holds the index {invalid}, which is out of range for an axis of size {size}"
        )


def _require_valid(condition: object, reason: str) -> None:
    if not condition:
        raise ValueError(
            f"X is a corrupt sparse matrix: {reason}. Correct the arrays that it was built from."
        )
