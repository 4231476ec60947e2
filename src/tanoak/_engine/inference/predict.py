"""The entry points of CPU prediction: leaves, mean leaf values and out-of-bag means of encoded rows."""

import threading
from collections.abc import Iterator

import numpy as np

from tanoak._engine.data.matrix_view import (
    convert_to_readable,
    create_matrix_view,
    create_sparse_rows,
    is_readable_in_place,
)
from tanoak._engine.inference.packed_forest import PackedForest, get_packed_forest
from tanoak._engine.inference.scheduling import MIN_PATHS_PER_THREAD, plan_batch
from tanoak._engine.inference.tiling import create_tile
from tanoak._engine.inference.traversal import INFINITY_FOUND, create_traversal, traverse_rows
from tanoak._engine.sampling import Sampler
from tanoak._jit.decorators import specialize_kernel
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats, Int32s, UInt8s
from tanoak._utils.thread_pool import map_ordered, run_for_each, split_range
from tanoak._utils.typing import FeatureMatrix

#: Batches up to this size reuse cached buffers, because allocation would take longer than traversal.
_MAX_SMALL_BATCH_ROWS = 16
#: An input that needs a dtype conversion is copied in blocks of this many values.
_MAX_CONVERTED_VALUES = 2**22
#: The number of (row, tree) leaves that a caller should hold at a time.
MAX_LEAVES_PER_BATCH = 2**21
_ROWS_PER_BLOCK = 2**20
#: Class labels are derived from at most this many probabilities at a time.
_MAX_BLOCK_PROBABILITIES = 2**23
_MAX_MASK_BYTES = 2**26
_NO_MASK = np.empty((0, 0), np.uint8)


class InfinityError(ValueError):
    """The input contains infinity, which trees do not support."""


def predict_means(forest: Forest, X: FeatureMatrix, threads: int, argmax_only: bool = False) -> Floats:
    """Return each row's mean leaf value.

    With `argmax_only`, which requires single-output classification, only each row's argmax is valid.
    """
    if type(X) is not np.ndarray or (n_rows := len(X)) > _MAX_SMALL_BATCH_ROWS:
        result = np.empty((X.shape[0], forest.value_width))
        _traverse_forest(forest, X, range(len(forest)), result, _NO_MASK, threads, argmax_only)
        return result
    buffers = forest.cache.get("small batch")
    if buffers is None:
        buffers = forest.cache["small batch"] = _SmallBatchBuffers(get_packed_forest(forest))
    traverse, traversal, rows, sums = buffers.by_row_count[n_rows]
    rows[...] = X
    if (position := traverse(traversal, 0, n_rows, argmax_only)) < n_rows:
        _handle_non_finite(forest, position)
        forest.cache.pop("small batch", None)
        return predict_means(forest, X, threads, argmax_only)
    means: Floats = sums.copy()
    return means


def predict_classes(forest: Forest, X: FeatureMatrix, threads: int) -> Array:
    """Return each row's most probable class index, with a column per output if there are several."""
    if X.shape[0] * forest.value_width <= _MAX_BLOCK_PROBABILITIES:
        return _predict_block_classes(forest, X, threads)
    X = X if isinstance(X, np.ndarray) else X.tocsr()
    blocks = split_range(X.shape[0], max(1, _MAX_BLOCK_PROBABILITIES // forest.value_width))
    return np.concatenate([_predict_block_classes(forest, X[rows], threads) for rows in blocks])


def select_classes(forest: Forest, means: Floats) -> Array:
    """Return the argmax of each row of `means`, with a column per output if there are several."""
    if len(forest.n_classes) == 1:
        indices: Array = means.argmax(1)
        return indices
    outputs = np.split(means, np.cumsum(forest.n_classes)[:-1], axis=1)
    return np.column_stack([probabilities.argmax(1) for probabilities in outputs])


def predict_leaves(forest: Forest, X: FeatureMatrix, threads: int) -> Int32s:
    """Return each row's leaf in each tree."""
    result = np.empty((X.shape[0], len(forest)), np.int32)
    _traverse_forest(forest, X, range(len(forest)), result, _NO_MASK, threads, False)
    return result


def iterate_tree_leaves(forest: Forest, X: FeatureMatrix, threads: int) -> Iterator[Int32s]:
    """Yield each tree's leaf for every row, holding the leaves of only a few trees at a time."""
    batches = split_range(len(forest), max(4, MAX_LEAVES_PER_BATCH // X.shape[0]))
    for trees in batches:
        batch = forest if len(batches) == 1 else forest.slice_trees(trees.start, trees.stop)
        yield from np.ascontiguousarray(predict_leaves(batch, X, threads).T)


def predict_oob(forest: Forest, X: FeatureMatrix, sampler: Sampler, threads: int) -> Floats:
    """Return each training row's mean over the trees for which it is out of bag; NaN if there are none."""
    n_rows = X.shape[0]
    sums, n_votes = np.zeros((n_rows, forest.value_width)), np.full(n_rows, len(forest))
    for batch in split_range(len(forest), max(1, _MAX_MASK_BYTES // n_rows)):
        trees = range(batch.start, batch.stop)
        in_bag = np.empty((len(trees), n_rows), np.uint8)
        sampling_threads = threads if n_rows > MIN_PATHS_PER_THREAD else 1
        masks = map_ordered(lambda tree: sampler.count_draws(tree) > 0, trees, sampling_threads)
        for i, mask in enumerate(masks):
            in_bag[i] = mask
        n_votes -= in_bag.sum(axis=0, dtype=np.int32)
        _traverse_forest(forest, X, trees, sums, in_bag, threads, False)
    sums /= np.where(n_votes > 0, n_votes, np.nan)[:, None]
    return sums


def _predict_block_classes(forest: Forest, X: FeatureMatrix, threads: int) -> Array:
    return select_classes(forest, predict_means(forest, X, threads, len(forest.n_classes) == 1))


def _traverse_forest(
    forest: Forest,
    X: FeatureMatrix,
    trees: range,
    out: Array,
    in_bag_mask: UInt8s,
    threads: int,
    argmax_only: bool,
) -> None:
    block_rows = _ROWS_PER_BLOCK
    if not isinstance(X, np.ndarray):
        X = X.tocsr()
    elif not is_readable_in_place(X):
        block_rows = max(1, _MAX_CONVERTED_VALUES // X.shape[1])
    for rows in split_range(X.shape[0], block_rows):
        block = convert_to_readable(X[rows]) if isinstance(X, np.ndarray) else X[rows]
        block_mask = np.ascontiguousarray(in_bag_mask[:, rows])
        _traverse_block(forest, block, trees, out[rows], block_mask, threads, argmax_only)


def _traverse_block(
    forest: Forest,
    X: FeatureMatrix,
    trees: range,
    out: Array,
    in_bag_mask: UInt8s,
    threads: int,
    argmax_only: bool,
) -> None:
    plan, local = plan_batch(get_packed_forest(forest, threads), X, trees, threads), threading.local()
    n_rows = X.shape[0]
    order = _sort_by_leaf(forest, X, trees, threads) if plan.sorts_rows else np.arange(n_rows, dtype=np.int32)
    source = create_matrix_view(X) if isinstance(X, np.ndarray) else create_sparse_rows(X)

    def run_task(rows: slice) -> None:
        position = rows.start
        while True:
            if not hasattr(local, "traversal"):
                tile = create_tile(get_packed_forest(forest), source, order, plan.tile_rows)
                local.traversal = create_traversal(tile, trees, out, in_bag_mask)
            if (position := traverse_rows(local.traversal, position, rows.stop, argmax_only)) == rows.stop:
                return
            _handle_non_finite(forest, position)
            del local.traversal

    run_for_each(run_task, split_range(n_rows, plan.task_rows), plan.threads)


def _sort_by_leaf(forest: Forest, X: FeatureMatrix, trees: range, threads: int) -> Int32s:
    nodes = np.empty(X.shape[0], np.int32)
    _traverse_block(forest, X, trees[:1], nodes, _NO_MASK, threads, False)
    # NumPy uses radix sort for 16-bit integers.
    nodes >>= max(0, int(nodes.max()).bit_length() - 16)
    return nodes.astype(np.uint16).argsort(kind="stable").astype(np.int32)


def _handle_non_finite(forest: Forest, position: int) -> None:
    """Raise if traversal stopped at infinity. If it stopped at NaN, repack the forest for missing values."""
    if position == INFINITY_FOUND:
        raise InfinityError("X contains infinity. Replace it with a finite value, or with NaN.")
    get_packed_forest(forest, supports_missing=True)


class _SmallBatchBuffers(threading.local):
    """Per-thread buffers and a type-specialized kernel for small batches."""

    def __init__(self, packed: PackedForest) -> None:
        capacity, trees = _MAX_SMALL_BATCH_ROWS, range(len(packed.tree_offsets) - 1)
        rows, sums = np.empty((capacity, len(packed.category_counts))), np.empty((capacity, packed.width))
        tile = create_tile(packed, create_matrix_view(rows), np.arange(capacity, dtype=np.int32), capacity)
        traversal = create_traversal(tile, trees, sums, _NO_MASK)
        traverse = specialize_kernel(traverse_rows, traversal, 0, 0, False)
        self.by_row_count = [(traverse, traversal, rows[:n], sums[:n]) for n in range(capacity + 1)]
