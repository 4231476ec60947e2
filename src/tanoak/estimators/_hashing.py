"""Hash each row of a matrix by value, independently of dtype, memory layout and sparsity.

A row's hash is the sum of its values' mixed bits, each times its column's key, so zeros add nothing.
Model files store digests of these hashes: any change here makes saved models reject their training data.
"""

import numpy as np

from tanoak._engine.data.matrix_view import MatrixView, create_matrix_view, read_element
from tanoak._jit.decorators import jit_kernel
from tanoak._jit.intrinsics import float_to_bits, prefetch_element
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, select_lanes, store_lanes
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Array, Int64s
from tanoak._utils.thread_pool import run_for_each, split_range
from tanoak._utils.typing import FeatureMatrix

_VALUES_PER_TASK = 2**21


class _HashTask(Struct):
    matrix: MatrixView
    row_offsets: Int64s
    keys: Int64s
    hashes: Int64s


def hash_rows(X: FeatureMatrix, threads: int) -> Int64s:
    """Return one 64-bit hash per row of an encoded matrix."""
    keys = np.arange(1, X.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(29))) | np.uint64(1)
    if isinstance(X, np.ndarray):
        return _hash_dense_rows(X, keys.view(np.int64), threads)
    value_hashes = _hash_dense_rows(X.data[:, None], np.ones(1, np.int64), threads)
    return np.asarray(
        type(X)((value_hashes.view(np.uint64), X.indices, X.indptr), shape=X.shape) @ keys
    ).view(np.int64)


def _hash_dense_rows(X: Array, keys: Int64s, threads: int) -> Int64s:
    hashes = np.zeros(len(X) + SIMD_WIDTH, np.int64)

    def hash_block(rows: slice) -> None:
        matrix, n_rows = create_matrix_view(X[rows]), rows.stop - rows.start
        # Padding lanes repeat the last row, and their hashes are stored past the end.
        row_offsets = np.arange(n_rows + SIMD_WIDTH).clip(max=n_rows - 1) * matrix.row_stride
        _accumulate_hashes(
            _HashTask(matrix=matrix, row_offsets=row_offsets, keys=keys, hashes=hashes[rows.start :]), n_rows
        )

    blocks = split_range(len(X), SIMD_WIDTH * max(8, _VALUES_PER_TASK // SIMD_WIDTH // max(32, X.shape[1])))
    run_for_each(hash_block, blocks, threads if blocks[1:] else 1)
    return hashes[: len(X)]


@jit_kernel
def _accumulate_hashes(task: _HashTask, n_rows: int) -> None:
    matrix = task.matrix
    tile_rows = SIMD_WIDTH if matrix.row_stride > matrix.column_stride else n_rows
    for tile_start in range(0, n_rows, tile_rows):
        for column in range(len(task.keys)):
            data = matrix.data[column * matrix.column_stride :]
            prefetch_element(
                data, task.row_offsets[min(tile_start + 2 * SIMD_WIDTH + column % SIMD_WIDTH, n_rows)], True
            )
            for row in range(tile_start, tile_start + tile_rows, SIMD_WIDTH):
                values = read_element(data, matrix.dtype_index, load_lanes(task.row_offsets, row))
                # Adding zero turns -0.0 into 0.0. Every NaN counts as infinity, which the matrix cannot hold.
                bits = float_to_bits(select_lanes(values == values, values + 0.0, np.inf))
                mixed = bits ^ (bits >> 32 & 0xFFFFFFFF)
                store_lanes(task.hashes, row, load_lanes(task.hashes, row) + mixed * task.keys[column])
