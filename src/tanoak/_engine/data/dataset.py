"""The training data as the tree builder reads it: ranked, in as few bytes as possible, in target order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tanoak._engine.data.ranking import rank_matrix, unpack_ranks
from tanoak._jit.simd import SIMD_WIDTH
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Array, Bools, Floats, Int32s, Int64s, UInt8s, concatenate_chunks
from tanoak._utils.thread_pool import map_ordered

#: Ranks are shifted left by three bits in 32-bit lanes.
MAX_ROWS = 2**28 - 1
_NONZEROS_PER_CHUNK = 2**17
#: A sparse matrix this dense gets a rank for every element: that is no larger, and far faster to search.
_MAX_ELEMENTS_PER_NONZERO = 16


class Columns(Struct):
    """The ranks of every feature. Rows are numbered in target order."""

    n_rows: int
    n_categories: Int32s
    distinct_values: Floats
    value_offsets: Int64s
    #: Bytes per rank. 0 marks a projection, whose ranks are per tree; see `categories.plan`.
    rank_bytes: Int32s
    ranks_by_column: UInt8s
    #: Each column's offset in `ranks_by_column` or in a tree's bins; if sparse, in the stored entries.
    column_start: Int64s
    #: A sparse matrix keeps only its non-zeros, and each column's rank of zero.
    is_sparse: bool
    stored_rows: Int32s
    stored_ranks: Int32s
    zero_ranks: Int32s
    #: The same entries, row by row.
    row_start: Int64s
    stored_features: Int32s
    ranks_by_row: Int32s


class Targets(Struct):
    """The targets, in target order."""

    n_outputs: int
    #: One per class of each output, or one per output of a regression.
    n_statistics: int
    is_classification: bool
    #: Row by row: each output's class, numbered across outputs, or its value.
    values: Floats
    #: Equal for rows whose targets are all equal.
    group: Int32s
    #: One past each group's last row, padded to fill the lanes.
    group_end: Int32s


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A ranked table. Any number of forests can grow from one."""

    columns: Columns
    targets: Targets
    n_classes: tuple[int, ...]
    #: The caller's row index at each position in target order.
    order: Int64s
    #: Each feature's number of ranks. One with fewer than two is constant.
    distinct_counts: Int32s
    has_missing: bool
    #: The rows of `y` in target order, if `targets` is derived from them and not a copy; otherwise empty.
    raw_targets: Array
    #: Cached layouts of the ranks.
    derived: dict[str, Any] = field(default_factory=dict, repr=False)

    #: False for a subclass whose objective reads the values itself. Its `columns` have only their sizes.
    is_ranked: ClassVar[bool] = True


def check_row_count(n_rows: int) -> None:
    """Raise a `ValueError` if ranks of `n_rows` rows would overflow."""
    if n_rows > MAX_ROWS:
        raise ValueError(f"A forest can be fitted to at most {MAX_ROWS:,} rows, not {n_rows:,}.")


def rank_table(
    X: Any,
    n_categories: Int32s,
    y: Array,
    n_classes: tuple[int, ...],
    threads: int,
    nonzero_weight_mask: Bools | None = None,
    derive_targets: Callable[[Array], Array] | None = None,
) -> TrainingSet:
    """Rank an encoded dense or sparse matrix, leaving out the rows outside `nonzero_weight_mask`.

    `derive_targets` is `Objective.derive_targets`. The rows are in the order of `y`, whatever it returns.
    """
    check_row_count(X.shape[0])
    y = y.reshape(len(y), -1)
    order = _sort_by_target(y, n_classes)
    if nonzero_weight_mask is not None:
        order = order[nonzero_weight_mask[order]]
    is_dense = (
        isinstance(X, np.ndarray)
        or np.any(n_categories)
        or X.shape[0] * X.shape[1] <= _MAX_ELEMENTS_PER_NONZERO * X.nnz
    )
    rank_columns = _rank_dense if is_dense else _rank_sparse
    columns, distinct_counts, has_missing = rank_columns(
        X, np.ascontiguousarray(n_categories, np.int32), order, threads
    )
    y = y[order]
    values = y if derive_targets is None else derive_targets(y)
    targets, raw_targets = _create_targets(values, n_classes), np.empty(0) if values is y else y
    return TrainingSet(columns, targets, tuple(n_classes), order, distinct_counts, has_missing, raw_targets)


def _sort_by_target(y: Array, n_classes: tuple[int, ...]) -> Int64s:
    # NumPy sorts narrow integers by radix, many times faster than wide ones.
    keys = (y.astype(np.min_scalar_type(max(n_classes))) if n_classes else y).T
    return np.lexsort(keys[::-1]) if len(keys) > 1 else keys[0].argsort(kind="stable")


def _create_targets(y: Array, n_classes: tuple[int, ...]) -> Targets:
    is_last = np.append((y[1:] != y[:-1]).any(axis=1), True)
    values = np.array(y, np.float64, order="C")
    ends = np.flatnonzero(is_last) + 1
    if n_classes:
        values += np.cumsum((0, *n_classes[:-1]))
    return Targets(
        n_outputs=y.shape[1],
        n_statistics=sum(n_classes) or y.shape[1],
        is_classification=bool(n_classes),
        values=values,
        group=np.cumsum(is_last, dtype=np.int32) - is_last,
        group_end=np.concatenate([ends, np.full(max(0, SIMD_WIDTH - len(ends)), len(y))], dtype=np.int32),
    )


def compute_offsets(sizes: Array) -> Int64s:
    """Return the offset of each of consecutive blocks with these sizes, followed by the total size."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _rank_dense(X: Any, n_categories: Int32s, order: Int64s, threads: int) -> tuple[Columns, Array, bool]:
    ranks_by_column, rank_bytes, distinct_values, value_counts, has_missing = rank_matrix(
        X, n_categories, order, threads
    )
    n_rows, empty = len(order), np.empty(0, np.int32)
    columns = Columns(
        n_rows=n_rows,
        n_categories=n_categories,
        distinct_values=distinct_values,
        value_offsets=compute_offsets(value_counts),
        rank_bytes=rank_bytes,
        ranks_by_column=ranks_by_column,
        column_start=compute_offsets(rank_bytes) * n_rows,
        is_sparse=False,
        stored_rows=empty,
        stored_ranks=empty,
        zero_ranks=empty,
        row_start=np.empty(0, np.int64),
        stored_features=empty,
        ranks_by_row=empty,
    )
    return columns, value_counts + has_missing, bool(has_missing.any())


def _rank_vector(values: Array) -> tuple[Int32s, Floats]:
    ranked = rank_matrix(values[:, None], np.zeros(1, np.int32), np.arange(len(values)), 1)
    return unpack_ranks(ranked.ranks, int(ranked.rank_bytes[0]), len(values)), ranked.values


def _rank_stored(values: Array, counts: Int64s) -> tuple[Array, ...]:
    """Rank the non-zeros of some sparse columns, and one zero per column.

    Return their ranks, the zeros' ranks, the distinct values, and each column's count of distinct and of
    missing values.
    """
    columns = np.arange(len(counts))
    column = np.concatenate([columns.repeat(counts), columns])
    shared_ranks, shared_values = _rank_vector(np.concatenate([values, np.zeros(len(counts), values.dtype)]))
    # Ranking (column, value) pairs as one column avoids a call for each of many short columns.
    pair_ranks, pairs = _rank_vector(column * (len(shared_values) + 1) + shared_ranks)
    pair_column, value_index = np.divmod(pairs.astype(np.int64), len(shared_values) + 1)
    ranks = pair_ranks - np.searchsorted(pair_column, columns).astype(np.int32)[column]
    is_missing = value_index == len(shared_values)
    sizes = (np.bincount(pair_column[mask], minlength=len(counts)) for mask in (~is_missing, is_missing))
    return ranks[: len(values)], ranks[len(values) :], shared_values[value_index[~is_missing]], *sizes


def _rank_sparse(X: Any, n_categories: Int32s, order: Int64s, threads: int) -> tuple[Columns, Array, bool]:
    table = X.tocsr()[order].tocsc()
    table.sum_duplicates()
    table.eliminate_zeros()
    column_start = table.indptr.astype(np.int64)
    counts, empty = np.diff(column_start), np.empty(0, np.uint8)
    edges = [0, *np.flatnonzero(np.diff(column_start[:-1] // _NONZEROS_PER_CHUNK)) + 1, len(counts)]

    def rank_chunk(i: int) -> tuple[Array, ...]:
        first, stop = edges[i : i + 2]
        return _rank_stored(table.data[column_start[first] : column_start[stop]], counts[first:stop])

    chunks = map_ordered(rank_chunk, range(len(edges) - 1), min(threads, len(edges) - 1))
    stored_ranks, zero_ranks, distinct_values, value_counts, has_missing = concatenate_chunks(
        chunks, len(edges) - 1
    )
    by_row = type(table)((stored_ranks, table.indices, table.indptr), shape=table.shape).tocsr()
    columns = Columns(
        n_rows=len(order),
        n_categories=n_categories,
        distinct_values=distinct_values,
        value_offsets=compute_offsets(value_counts),
        rank_bytes=np.empty(0, np.int32),
        ranks_by_column=empty,
        column_start=column_start,
        is_sparse=True,
        stored_rows=table.indices.astype(np.int32, copy=False),
        stored_ranks=stored_ranks,
        zero_ranks=zero_ranks,
        row_start=by_row.indptr.astype(np.int64),
        stored_features=by_row.indices.astype(np.int32, copy=False),
        ranks_by_row=by_row.data,
    )
    distinct_counts = (value_counts + has_missing - (counts == len(order))).astype(np.int32)
    return columns, distinct_counts, bool(has_missing.any())
