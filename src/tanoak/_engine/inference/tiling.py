"""Convert a tile of rows to the keys that a packed forest compares; see `packed_forest`."""

import math

import numpy as np

from tanoak._engine.data.matrix_view import (
    EMPTY_MATRIX,
    EMPTY_SPARSE_ROWS,
    MatrixView,
    SparseRows,
    read_element,
)
from tanoak._engine.inference.packed_forest import (
    GROUP_SIZE,
    MAX_MASK_CATEGORIES,
    N_SLOT_KINDS,
    OFFSET_BIAS,
    SIGN_BIT,
    PackedForest,
    to_unsigned_key,
)
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import float_to_bits, prefetch_element
from tanoak._jit.simd import Lanes, load_lanes, select_lanes, store_lanes, to_bitmask, to_float_lanes
from tanoak._jit.struct import Struct
from tanoak._model.forest import count_set_words
from tanoak._utils.arrays import Int32s, Int64s, UInt8s, allocate_aligned

#: Flags for the non-finite values in a tile.
HAS_MISSING, HAS_INFINITY = 1, 2
_MAGNITUDE_MASK = 2**63 - 1


class Tile(Struct):
    """A dense or sparse matrix, and buffers for the keys of some of its rows."""

    forest: PackedForest
    matrix: MatrixView
    sparse_rows: SparseRows
    #: The matrix rows, in traversal order.
    order: Int32s
    #: The tile's rows are `order[start + active_rows[i]]`.
    start: int = 0
    active_rows: Int32s
    #: Of shape (n_groups, n_slots, GROUP_SIZE).
    keys: Int64s
    #: Empty if the forest has no sets.
    shifts: UInt8s
    #: The word of a large set that has the row's category, minus OFFSET_BIAS; 0 in other kinds of slot.
    #: Empty if the forest has no large sets.
    set_offsets: Int32s
    row_offsets: Int64s


def create_tile(forest: PackedForest, source: MatrixView | SparseRows, order: Int32s, n_rows: int) -> Tile:
    """Allocate a tile of `n_rows`, a multiple of GROUP_SIZE."""
    n_slots = len(forest.slot_features)
    keys = allocate_aligned(n_rows * n_slots, np.int64)
    shifts = np.zeros(len(keys) * (forest.first_set_slot < n_slots), np.uint8)
    set_offsets = np.zeros(len(keys) * (forest.first_large_set_slot < n_slots), np.int32)
    if isinstance(source, SparseRows):
        # Sparse rows are initialized to zero, whose key is the sign bit in both numeric and set slots.
        keys.fill(SIGN_BIT)
        keys.reshape(-1, n_slots, GROUP_SIZE)[:, 0] = 0
        shifts.reshape(-1, n_slots, GROUP_SIZE)[:, forest.first_large_set_slot :] = 63
        set_offsets.reshape(-1, n_slots, GROUP_SIZE)[:, forest.first_large_set_slot :] = -OFFSET_BIAS
    return Tile(
        forest=forest,
        matrix=source if isinstance(source, MatrixView) else EMPTY_MATRIX,
        sparse_rows=source if isinstance(source, SparseRows) else EMPTY_SPARSE_ROWS,
        order=order,
        active_rows=np.empty(n_rows, np.int32),
        keys=keys,
        shifts=shifts,
        set_offsets=set_offsets,
        row_offsets=np.empty(3 * GROUP_SIZE, np.int64),
    )


@jit_inline
def get_matrix_row(tile: Tile, i: int) -> int:
    """Return the matrix row of the tile's row `i`."""
    return int(tile.order[tile.start + tile.active_rows[i]])


@jit_inline
def _compute_numeric_key(forest: PackedForest, slot: int, value: Lanes) -> Lanes:
    return select_lanes(value == value, to_unsigned_key(value), -int(slot < forest.first_missing_left_slot))


@jit_inline
def _write_category(tile: Tile, slot: int, index: int, value: float) -> None:
    forest, tile.keys[index] = tile.forest, SIGN_BIT
    if slot < forest.first_large_set_slot:
        tile.shifts[index] = np.uint32(value) if value == value else MAX_MASK_CATEGORIES
    else:
        missing_bit = 64 * count_set_words(forest.category_counts[forest.slot_features[slot]])
        bit = int(value) if value == value else missing_bit
        tile.shifts[index], tile.set_offsets[index] = ~bit & 63, (bit >> 6) - OFFSET_BIAS


@jit_inline
def _get_column(tile: Tile, feature: int) -> UInt8s:
    return tile.matrix.data[feature * tile.matrix.column_stride :]


@jit_inline
def _load_row_offsets(tile: Tile, group: int, n_rows: int) -> Lanes:
    """Store the byte offsets of three groups' rows, padded with the last row. Return the first group's."""
    for i in range(3 * GROUP_SIZE):
        tile.row_offsets[i] = get_matrix_row(tile, min(group + i, n_rows - 1)) * tile.matrix.row_stride
    return load_lanes(tile.row_offsets, 0)


@jit_function
def compute_keys(tile: Tile, n_rows: int, checks_values: bool) -> int:
    """Compute the keys of the tile's rows. With `checks_values`, return the flags of non-finite values."""
    if len(tile.sparse_rows.indptr):
        return write_sparse_keys(tile, n_rows, False)
    forest, features = tile.forest, tile.forest.slot_features
    dtype_index, flags = tile.matrix.dtype_index, 0
    for group in range(0, n_rows, GROUP_SIZE):
        row_offsets, group_offset = _load_row_offsets(tile, group, n_rows), group * len(features)
        # A product with zero is NaN only for NaN and infinity.
        nan_detector = to_float_lanes(0)
        store_lanes(tile.keys, group_offset, 0)
        for slot in range(1, forest.first_set_slot):
            column = _get_column(tile, features[slot])
            values = read_element(column, dtype_index, row_offsets)
            keys = _compute_numeric_key(forest, slot, values)
            store_lanes(tile.keys, group_offset + slot * GROUP_SIZE, keys)
            nan_detector += values * 0
            # Adjacent features of a row-major matrix share a cache line, so one row per slot is enough.
            prefetch_element(column, tile.row_offsets[2 * GROUP_SIZE + slot % GROUP_SIZE], True)
        for slot in range(forest.first_set_slot, len(features)):
            for lane in range(GROUP_SIZE):
                value = read_element(_get_column(tile, features[slot]), dtype_index, tile.row_offsets[lane])
                _write_category(tile, slot, group_offset + slot * GROUP_SIZE + lane, value)
        for i in range(len(forest.unused_features) * checks_values):
            nan_detector += (
                read_element(_get_column(tile, forest.unused_features[i]), dtype_index, row_offsets) * 0
            )
        if checks_values and to_bitmask(nan_detector == 0) != (1 << GROUP_SIZE) - 1:
            flags |= HAS_MISSING | _has_infinity(tile) * HAS_INFINITY
    return flags


@jit_inline
def _has_infinity(tile: Tile) -> bool:
    infinite_lanes, row_offsets = 0, load_lanes(tile.row_offsets, 0)
    for feature in range(len(tile.forest.key_offsets) // N_SLOT_KINDS):
        values = read_element(_get_column(tile, feature), tile.matrix.dtype_index, row_offsets)
        infinite_lanes |= to_bitmask(float_to_bits(values) & _MAGNITUDE_MASK == float_to_bits(math.inf))
    return infinite_lanes != 0


@jit_function
def write_sparse_keys(tile: Tile, n_rows: int, erase: bool) -> int:
    """Set the keys of the stored values of sparse rows, or `erase` them. Return the rows' flags."""
    sparse_rows, forest, flags = tile.sparse_rows, tile.forest, 0
    n_features = len(forest.key_offsets) // N_SLOT_KINDS
    n_kinds = 1 if forest.first_missing_left_slot == len(forest.slot_features) else N_SLOT_KINDS
    for i in range(n_rows):
        row_offset = (i & -GROUP_SIZE) * len(forest.slot_features) + i % GROUP_SIZE
        row = get_matrix_row(tile, i)
        for entry in range(sparse_rows.indptr[row], sparse_rows.indptr[row + 1]):
            value = 0.0 if erase else sparse_rows.data[entry]
            for kind in range(n_kinds):
                key_offset = forest.key_offsets[1 + kind * n_features + sparse_rows.indices[entry]]
                if key_offset >= forest.first_set_slot * GROUP_SIZE:
                    _write_category(tile, key_offset // GROUP_SIZE, row_offset + key_offset, value)
                else:
                    # A feature without this kind of slot writes zero to slot 0, which avoids a branch.
                    key = _compute_numeric_key(forest, key_offset // GROUP_SIZE, value)
                    tile.keys[row_offset + key_offset] = key & -int(key_offset > 0)
            flags |= (value != value) * HAS_MISSING | (abs(value) == math.inf) * HAS_INFINITY
    return flags
