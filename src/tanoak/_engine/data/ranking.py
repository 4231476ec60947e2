"""Replace each value by its dense rank in its column, so that no later stage sorts or rounds a value.

A value's *rank* is its index among the column's sorted distinct values. The rank of a missing value is the
number of distinct values.

Only the entries from `distinct_values` are sorted. NumPy's sort is several times faster than its argsort, so
it sorts *tags*: an entry's sort key with its index in the lowest bits. Only nearly equal values can then be
out of order.
"""

import itertools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tanoak._engine.data.distinct_values import (
    TILE_COLUMNS,
    DistinctValues,
    allocate_distinct_values,
    collect_distinct_values,
)
from tanoak._engine.data.matrix_view import create_matrix_view
from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.intrinsics import (
    bits_to_float,
    from_sort_key,
    get_bit_length,
    prefetch_element,
    to_sort_key,
    write_unaligned_int32,
)
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s, UInt8s, concatenate_chunks
from tanoak._utils.thread_pool import map_ordered, split_range
from tanoak._utils.typing import FeatureMatrix

#: A rank is written and read as 32 bits, so this many bytes must follow the last one.
_PADDING_BYTES = 3
_MISSING_KEY = 2**63 - 1
_PREFETCH_DISTANCE = 24
_MIN_BATCH_VALUES, _MAX_BATCH_VALUES = 2**15, 2**22


class RankedColumns(NamedTuple):
    """The concatenated ranks and sorted distinct values of several columns."""

    ranks: UInt8s
    rank_bytes: Int32s
    values: Floats
    value_counts: Int32s
    has_missing: Int32s


def unpack_ranks(column: UInt8s, rank_bytes: int, n_rows: int) -> Int32s:
    """Return the first `n_rows` ranks of `column`, which has `rank_bytes` bytes per rank."""
    mask = (1 << min(31, 8 * rank_bytes)) - 1
    ranks: Int32s = np.ndarray(n_rows, np.int32, column, strides=rank_bytes) & mask
    return ranks


class _ColumnBatch(Struct):
    """Columns that are sorted in one call, and their output buffers."""

    first_column: int
    n_categories: Int32s
    #: Each column's tags, padded to `max_entries`.
    tags: Int64s
    max_entries: int
    run_keys: Int64s
    ranks: UInt8s
    rank_bytes: Int32s
    values: Floats
    value_counts: Int32s
    has_missing: Int32s


def rank_matrix(X: FeatureMatrix, n_categories: Int32s, rows: Int64s, threads: int) -> RankedColumns:
    """Rank every column of `X[rows]`. The rank of a category is its code."""
    X = X if isinstance(X, np.ndarray) else X.tocsc()
    is_row_major = isinstance(X, np.ndarray) and abs(X.strides[0]) >= abs(X.strides[1])
    # Columns that share cache lines are read together, unless they are very long or threads would idle.
    n_adjacent = min(TILE_COLUMNS, _MAX_BATCH_VALUES // len(rows), -(-X.shape[1] // threads)) * is_row_major
    columns_per_task = min(X.shape[1], max(1, n_adjacent, _MIN_BATCH_VALUES // len(rows)))
    local = threading.local()

    def rank_columns(features: slice) -> list[RankedColumns]:
        if not hasattr(local, "distinct"):
            local.distinct = allocate_distinct_values(rows, columns_per_task)
            local.scratch = np.empty((2, max(len(rows), _MIN_BATCH_VALUES)), np.int64)
        block = X[:, features] if isinstance(X, np.ndarray) else X[:, features].toarray()
        return list(_rank_adjacent_columns(local.distinct, local.scratch, block, n_categories[features]))

    tasks = split_range(X.shape[1], columns_per_task)
    chunks = itertools.chain.from_iterable(map_ordered(rank_columns, tasks, min(threads, len(tasks))))
    first = next(chunks)
    padding = RankedColumns._make([np.zeros(_PADDING_BYTES, np.uint8), *(array[:0] for array in first[1:])])
    chunks = itertools.chain([first], chunks, [padding])
    return RankedColumns(*concatenate_chunks(chunks, X.shape[1] / len(first.rank_bytes)))


def _rank_adjacent_columns(
    distinct: DistinctValues, scratch: Int64s, X: Array, category_counts: Int32s
) -> Iterator[RankedColumns]:
    n_rows, n_columns = len(distinct.rows), X.shape[1]
    collect_distinct_values(distinct, create_matrix_view(X), n_columns)
    batch_size = max(1, _MIN_BATCH_VALUES // int(distinct.entry_counts[:n_columns].max()))
    for columns in split_range(n_columns, batch_size):
        entry_counts, n_categories = distinct.entry_counts[columns], category_counts[columns]
        max_entries = int(entry_counts.max())
        rank_bytes, value_counts, has_missing = np.empty((3, len(entry_counts)), np.int32)
        batch = _ColumnBatch(
            first_column=columns.start,
            n_categories=n_categories,
            tags=scratch[0, : len(entry_counts) * max_entries].reshape(-1, max_entries),
            max_entries=max_entries,
            run_keys=scratch[1],
            ranks=np.empty(4 * n_rows * len(entry_counts), np.uint8),
            rank_bytes=rank_bytes,
            values=np.empty(int(entry_counts.sum() + n_categories.sum())),
            value_counts=value_counts,
            has_missing=has_missing,
        )
        _compute_tags(distinct, batch)
        batch.tags.sort()
        n_values = _write_ranks(distinct, batch)
        ranks = batch.ranks[: n_rows * int(rank_bytes.sum())]
        yield RankedColumns(ranks, rank_bytes, batch.values[:n_values], value_counts, has_missing)


@jit_inline
def _get_sort_key(entry_bits: Int64s, entry: int) -> int:
    value = bits_to_float(entry_bits[entry])
    return to_sort_key(value) if value == value else _MISSING_KEY


@jit_inline
def _get_index_mask(batch: _ColumnBatch) -> int:
    return (1 << int(get_bit_length(batch.max_entries))) - 1


@jit_kernel
def _compute_tags(distinct: DistinctValues, batch: _ColumnBatch) -> None:
    mask = _get_index_mask(batch)
    for i in range(len(batch.rank_bytes)):
        column, tags = batch.first_column + i, batch.tags[i * batch.max_entries :]
        entry_bits = distinct.entry_bits[column * len(distinct.rows) :]
        for entry in range(distinct.entry_counts[column]):
            tags[entry] = _get_sort_key(entry_bits, entry) & ~mask | entry
        for entry in range(distinct.entry_counts[column], batch.max_entries):
            tags[entry] = _MISSING_KEY


@jit_kernel
def _write_ranks(distinct: DistinctValues, batch: _ColumnBatch) -> int:
    """Return the total number of distinct values."""
    n_rows, n_values, ranks = len(distinct.rows), 0, batch.ranks
    for i in range(len(batch.rank_bytes)):
        column, values, n_distinct = batch.first_column + i, batch.values[n_values:], batch.n_categories[i]
        row_entries, entries = distinct.row_entries[column * n_rows :], distinct.entry_bits[column * n_rows :]
        n_entries = distinct.entry_counts[column]
        if n_distinct:
            has_missing = _rank_categories(entries, n_entries, n_distinct, values)
        else:
            n_distinct, has_missing = _rank_numeric_entries(batch, i, entries, n_entries, values)
        rank_bytes = max(1, get_bit_length(n_distinct + has_missing - 1) + 7 >> 3)
        for row in range(n_rows):
            # The next rank overwrites the unused high bytes.
            write_unaligned_int32(ranks, row * rank_bytes, entries[row_entries[row]])
        batch.rank_bytes[i], batch.value_counts[i], batch.has_missing[i] = rank_bytes, n_distinct, has_missing
        n_values, ranks = n_values + n_distinct, ranks[n_rows * rank_bytes :]
    return n_values


@jit_inline
def _rank_categories(entries: Int64s, n_entries: int, n_categories: int, values: Floats) -> bool:
    """Replace each entry's bits with its category code, and return whether one is missing."""
    has_missing = False
    for category in range(n_categories):
        values[category] = category
    for entry in range(n_entries):
        value = bits_to_float(entries[entry])
        entries[entry] = int(value) if value == value else n_categories
        has_missing |= value != value
    return has_missing


@jit_inline
def _rank_numeric_entries(
    batch: _ColumnBatch, i: int, entries: Int64s, n_entries: int, values: Floats
) -> tuple[int, bool]:
    """Replace each entry's bits with its rank. Return the distinct count, and whether a value is missing.

    Runs of tags that differ only in their index are processed together, so each entry is loaded once.
    """
    tags, mask = batch.tags[i * batch.max_entries :], _get_index_mask(batch)
    keys, start, rank, last_key = batch.run_keys, 0, -1, -_MISSING_KEY - 1
    while start < n_entries:
        run, size, is_sorted = tags[start:], 0, True
        while start + size < n_entries and run[size] | mask == run[0] | mask:
            prefetched_tag = tags[min(start + size + _PREFETCH_DISTANCE, n_entries - 1)]
            prefetch_element(entries, prefetched_tag & mask, True)
            keys[size] = _get_sort_key(entries, run[size] & mask)
            is_sorted &= keys[max(0, size - 1)] <= keys[size]
            size += 1
        if not is_sorted:
            _sort_run(keys, run, size)
        for j in range(size):
            rank += keys[j] != last_key
            last_key = keys[j]
            values[rank], entries[run[j] & mask] = from_sort_key(last_key), rank
        start += size
    return rank + (last_key != _MISSING_KEY), last_key == _MISSING_KEY


@jit_function
def _sort_run(keys: Int64s, tags: Int64s, size: int) -> None:
    """Sort with Shellsort, which is fast for the usual two or three keys and acceptable for millions."""
    step = size
    while step > 1:
        step = max(1, step * 4 // 9)
        for i in range(step, size):
            key, tag, j = keys[i], tags[i], i
            while j >= step and keys[j - step] > key:
                keys[j], tags[j] = keys[j - step], tags[j - step]
                j -= step
            keys[j], tags[j] = key, tag
