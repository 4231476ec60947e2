"""Zero-copy views through which kernels read a matrix of any supported dtype and memory order."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tanoak._jit.decorators import jit_inline
from tanoak._jit.simd import Lanes, read_as_float
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s, UInt8s

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DTYPES = [np.dtype(dtype) for dtype in (np.float64, np.float32, np.int64, np.uint8)]


class MatrixView(Struct):
    """Element (row, column) is at byte `row * row_stride + column * column_stride`."""

    data: UInt8s
    #: An index into `_DTYPES`.
    dtype_index: int
    row_stride: int
    column_stride: int


class SparseRows(Struct):
    """A CSR matrix."""

    indptr: Int64s
    indices: Int32s
    data: Floats


EMPTY_SPARSE_ROWS = SparseRows(indptr=np.empty(0, np.int64), indices=np.empty(0, np.int32), data=np.empty(0))
EMPTY_MATRIX = MatrixView(data=np.empty(0, np.uint8), dtype_index=0, row_stride=0, column_stride=0)


def create_sparse_rows(X: csr_array) -> SparseRows:
    """Wrap a CSR matrix that has no duplicate entries."""
    return SparseRows(
        indptr=np.ascontiguousarray(X.indptr, np.int64),
        indices=np.ascontiguousarray(X.indices, np.int32),
        data=np.ascontiguousarray(X.data, np.float64),
    )


def is_readable_in_place(X: Array) -> bool:
    """Return whether `create_matrix_view` needs no copy."""
    return X.dtype in _DTYPES and min(X.strides) >= 0


def convert_to_readable(X: Array) -> Array:
    """Return `X`, or a lossless copy if kernels cannot read it in place."""
    return X if is_readable_in_place(X) else X.astype(np.float32 if X.itemsize <= 2 else np.float64)


def create_matrix_view(X: Array) -> MatrixView:
    """Wrap a non-empty 2-D array, converting it only if kernels cannot read it in place."""
    X = convert_to_readable(X)
    row_stride, column_stride = X.strides
    size = (X.shape[0] - 1) * row_stride + (X.shape[1] - 1) * column_stride + X.itemsize
    data = as_strided(X[0, :1].view(np.uint8), (size,), (1,))
    return MatrixView(
        data=data, dtype_index=_DTYPES.index(X.dtype), row_stride=row_stride, column_stride=column_stride
    )


@jit_inline
def read_element(data: UInt8s, dtype_index: int, offset: Lanes) -> Lanes:
    """Return the element at a byte `offset` of a matrix's `data` as float64. `offset` may be lanes."""
    if dtype_index == 0:
        return read_as_float(np.float64, data, offset)
    if dtype_index == 1:
        return read_as_float(np.float32, data, offset)
    if dtype_index == 2:
        return read_as_float(np.int64, data, offset)
    return read_as_float(np.uint8, data, offset)
