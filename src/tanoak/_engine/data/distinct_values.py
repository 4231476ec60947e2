"""Deduplicate each column's values with a hash table, so that ranking sorts fewer of them.

The result is a column's *entries*. Hashing stops at a maximum entry count, so later entries may repeat.
"""

import numpy as np

from tanoak._engine.data.matrix_view import MatrixView, read_element
from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.intrinsics import float_to_bits, get_bit_length, prefetch_element, shift_right_unsigned
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Int32s, Int64s

_EMPTY = -1
_MIN_HASHED_ROWS, _MAX_HASHED_ENTRIES = 512, 2**15 - 1
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64
_TILE_ROWS, TILE_COLUMNS = 64, 16


class DistinctValues(Struct):
    """The rows to rank, and buffers for the entries of several columns."""

    rows: Int64s
    #: Hashing stops once a column has this many entries.
    max_hashed_entries: int
    # Each of these has one segment per column.
    hash_table: Int32s
    table_bits: Int32s
    row_entries: Int32s
    #: The bits of each entry's value, later overwritten with its rank.
    entry_bits: Int64s
    entry_counts: Int32s


def allocate_distinct_values(rows: Int64s, n_columns: int) -> DistinctValues:
    """Allocate buffers for `n_columns` columns of `rows`."""
    max_hashed_entries = min(_MAX_HASHED_ENTRIES, len(rows) // 8) * (len(rows) >= _MIN_HASHED_ROWS)
    return DistinctValues(
        rows=rows,
        max_hashed_entries=max_hashed_entries,
        hash_table=np.empty(n_columns << (4 * max_hashed_entries).bit_length(), np.int32),
        table_bits=np.empty(n_columns, np.int32),
        row_entries=np.empty((n_columns, len(rows)), np.int32),
        entry_bits=np.empty((n_columns, len(rows)), np.int64),
        entry_counts=np.empty(n_columns, np.int32),
    )


@jit_kernel
def collect_distinct_values(distinct: DistinctValues, matrix: MatrixView, n_columns: int) -> None:
    """Collect the entries of the first `n_columns`, in tiles so that shared cache lines are loaded once."""
    n_rows = len(distinct.rows)
    for column in range(n_columns):
        distinct.entry_counts[column] = distinct.table_bits[column] = 0
    for first_column in range(0, n_columns, TILE_COLUMNS):
        tile_width = min(TILE_COLUMNS, n_columns - first_column)
        prefetch_count = (_TILE_ROWS + tile_width - 1) // tile_width
        for start in range(0, n_rows, _TILE_ROWS):
            stop = min(start + _TILE_ROWS, n_rows)
            prefetch_start, next_column = (
                (stop, first_column) if stop < n_rows else (0, first_column + tile_width)
            )
            for column in range(first_column, first_column + tile_width):
                for row in range(prefetch_start, min(prefetch_start + prefetch_count, n_rows)):
                    _prefetch_row(matrix, distinct.rows[row], next_column, tile_width)
                prefetch_start += prefetch_count
                _collect_tile(distinct, matrix, column, start, stop)


@jit_inline
def _prefetch_row(matrix: MatrixView, row: int, first_column: int, tile_width: int) -> None:
    for column in first_column, first_column + tile_width // 2, first_column + tile_width - 1:
        prefetch_element(matrix.data, row * matrix.row_stride + column * matrix.column_stride, False)


@jit_inline
def _collect_tile(distinct: DistinctValues, matrix: MatrixView, column: int, start: int, stop: int) -> None:
    data = matrix.data[column * matrix.column_stride :]
    dtype_index, row_stride = matrix.dtype_index, matrix.row_stride
    n_rows, max_entries = len(distinct.rows), distinct.max_hashed_entries
    n_entries, table_bits = distinct.entry_counts[column], distinct.table_bits[column]
    hash_table = distinct.hash_table[column << get_bit_length(4 * max_entries) :]
    row_entries = distinct.row_entries[column * n_rows :]
    entry_bits = distinct.entry_bits[column * n_rows :]
    # The hash table grows with the entry count, so that a small one stays in the cache.
    if n_entries < max_entries and 1 << table_bits < 4 * min(max_entries, n_entries + _TILE_ROWS):
        table_bits = get_bit_length(4 * min(max_entries, 2 * (n_entries + _TILE_ROWS)))
        for slot in range(1 << table_bits):
            hash_table[slot] = _EMPTY
        for entry in range(n_entries):
            hash_table[_find_slot(hash_table, table_bits, entry_bits, entry_bits[entry])] = entry
    for row in range(start, stop):
        value = float_to_bits(read_element(data, dtype_index, distinct.rows[row] * row_stride))
        if n_entries < max_entries:
            slot = _find_slot(hash_table, table_bits, entry_bits, value)
            if hash_table[slot] != _EMPTY:
                row_entries[row] = hash_table[slot]
                continue
            hash_table[slot] = n_entries
        entry_bits[n_entries], row_entries[row] = value, n_entries
        n_entries += 1
    distinct.entry_counts[column], distinct.table_bits[column] = n_entries, table_bits


@jit_inline
def _find_slot(hash_table: Int32s, table_bits: int, entry_bits: Int64s, value: int) -> int:
    """Return the slot that holds the entry of `value`, or else the empty slot for it."""
    slot: int = shift_right_unsigned((value ^ (value >> 32)) * _HASH_MULTIPLIER, 64 - table_bits)
    while hash_table[slot] != _EMPTY and entry_bits[hash_table[slot]] != value:
        slot = (slot + 1) & ((1 << table_bits) - 1)
    return slot
