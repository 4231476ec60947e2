"""Choose the row order, thread count, task size and tile size for a batch. No choice changes a result.

A *path* is the traversal of one tree by one row.
"""

from typing import NamedTuple

import numpy as np

from tanoak._engine.inference.packed_forest import GROUP_SIZE, PackedForest
from tanoak._engine.inference.traversal import MAX_PREFETCH_SLOTS
from tanoak._utils.typing import FeatureMatrix

#: The minimum amortizes a thread's wake-up, and the maximum bounds the latency of Ctrl-C.
MIN_PATHS_PER_THREAD, _MAX_PATHS_PER_TASK = 2**15, 2**23
#: A tile should fit in the cache, but be large enough relative to a tree to amortize loading the tree.
_MIN_TILE_BYTES, _MAX_TILE_BYTES, _TILE_TO_TREE_RATIO, _MIN_TILE_ROWS = 2**18, 2**22, 8, 32
#: Sorting is faster for large batches, unless a row has many keys relative to the forest's size.
_MIN_SORT_ROWS, _MIN_SORT_TREES, _SORT_KEYS_PER_TREE, _SORT_WORDS_PER_KEY = 1024, 6, 2, 4096


class BatchPlan(NamedTuple):
    """The traversal parameters of one batch."""

    #: Whether to sort the rows by their leaf in one tree, so that adjacent rows take similar paths.
    sorts_rows: bool
    threads: int
    task_rows: int
    tile_rows: int


def plan_batch(packed: PackedForest, X: FeatureMatrix, trees: range, threads: int) -> BatchPlan:
    """Plan the traversal of `trees` by a non-empty dense or sparse matrix."""
    n_rows, is_dense, n_slots = X.shape[0], isinstance(X, np.ndarray), len(packed.slot_features)
    n_words = int(packed.tree_offsets[trees.stop] - packed.tree_offsets[trees.start])
    keys_per_row = n_slots if is_dense else X.size // n_rows
    max_sort_keys = max(_SORT_KEYS_PER_TREE * len(trees), n_words // _SORT_WORDS_PER_KEY)
    sorts_rows = n_rows >= _MIN_SORT_ROWS and len(trees) >= _MIN_SORT_TREES and keys_per_row <= max_sort_keys

    # Computing 16 keys takes about as long as one path.
    paths_per_row = len(trees) + keys_per_row // 16
    threads = max(1, min(threads, n_rows * paths_per_row // MIN_PATHS_PER_THREAD))
    # Rows that are too wide to prefetch must fit in the cache, and a single tree is never evicted.
    tile_bytes = (
        _TILE_TO_TREE_RATIO * 8 * n_words // len(trees) * (n_slots <= MAX_PREFETCH_SLOTS and len(trees) > 1)
    )
    tile_rows = max(_MIN_TILE_BYTES, min(tile_bytes, _MAX_TILE_BYTES)) // (8 * (n_slots + packed.width + 1))
    tile_rows = max(tile_rows, _MIN_TILE_ROWS if is_dense else GROUP_SIZE)
    # Several tasks per thread balance the load if a thread starts late or shares its core.
    task_rows = min(max(tile_rows, n_rows // (4 * threads)), _MAX_PATHS_PER_TASK // paths_per_row + 1)
    task_rows = _balance_chunk_size(n_rows, task_rows, threads)
    return BatchPlan(sorts_rows, threads, task_rows, _balance_chunk_size(task_rows, tile_rows, 1))


def _balance_chunk_size(n_rows: int, max_size: int, threads: int) -> int:
    """Return a multiple of GROUP_SIZE, up to about `max_size`, that gives each thread equally many chunks."""
    n_chunks = -(-n_rows // (max_size * threads)) * threads
    return -(-n_rows // (n_chunks * GROUP_SIZE)) * GROUP_SIZE
