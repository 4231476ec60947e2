"""Traverse a packed forest, and record each row's leaves or leaf values.

Rows are converted to keys one tile at a time, and each tile traverses the trees in order. During one group's
traversal, the next group's keys and part of the next tree are prefetched.
"""

import numpy as np

from tanoak._engine.inference.descent import descend_row_group, descend_shared_paths, descend_tree_group
from tanoak._engine.inference.packed_forest import GROUP_SIZE, PackedForest, word_to_node
from tanoak._engine.inference.tiling import (
    HAS_INFINITY,
    HAS_MISSING,
    Tile,
    compute_keys,
    get_matrix_row,
    write_sparse_keys,
)
from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.intrinsics import bits_to_float, prefetch_element
from tanoak._jit.struct import Struct
from tanoak._model.forest import PURE
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s, UInt8s

#: The result of `traverse_rows` for rows that contain infinity.
INFINITY_FOUND = -1
#: One group's traversal is long enough to prefetch this many cache lines of keys, and of the next tree.
MAX_PREFETCH_SLOTS, _MAX_PREFETCH_TREE_LINES = 128, 32
#: Above this mean depth, the paths of sparse rows mostly coincide.
MIN_SHARED_PATH_DEPTH = 50
_VOTE_TOLERANCE = 1e-6


class Traversal(Struct):
    """One call's input and output, and one thread's buffers."""

    forest: PackedForest
    tile: Tile
    first_tree: int
    stop_tree: int
    #: Whether to use `descend_shared_paths`.
    shares_paths: bool
    #: Of shape (n_trees, n_rows): the rows that each tree skips. Empty to skip none.
    in_bag_mask: UInt8s
    #: One of these two is the output. `sums` gets mean leaf values, or accumulates with `in_bag_mask`.
    sums: Floats
    leaves: Int32s
    #: The tile's rows of `sums`, stored separately to avoid false sharing.
    tile_sums: Floats
    group_leaves: Int64s


def create_traversal(tile: Tile, trees: range, out: Array, in_bag_mask: UInt8s) -> Traversal:
    """Prepare to fill `out` with leaf values if it is float64, or with leaf indices if it is int32."""
    return Traversal(
        forest=tile.forest,
        tile=tile,
        first_tree=trees.start,
        stop_tree=trees.stop,
        shares_paths=len(tile.sparse_rows.indptr) > 0
        and not len(tile.shifts)
        and tile.forest.mean_depth > MIN_SHARED_PATH_DEPTH,
        in_bag_mask=in_bag_mask,
        sums=out if out.dtype == np.float64 else np.empty(0),
        leaves=out if out.dtype == np.int32 else np.empty(0, np.int32),
        tile_sums=np.empty(len(tile.active_rows) * tile.forest.width),
        group_leaves=np.empty(GROUP_SIZE, np.int64),
    )


@jit_kernel
def traverse_rows(traversal: Traversal, start: int, stop: int, argmax_only: bool) -> int:
    """Traverse `order[start:stop]`, and return `stop` or INFINITY_FOUND.

    At a missing value that the packed forest does not support, return the start of its tile instead.
    With `argmax_only`, a row stops once the remaining trees cannot change its predicted class.
    """
    tile, sums, tile_sums = traversal.tile, traversal.sums, traversal.tile_sums
    width, accumulates = traversal.forest.width if len(sums) else 0, len(traversal.in_bag_mask) > 0
    divisor = 1 if accumulates else traversal.stop_tree - traversal.first_tree
    for tile_start in range(start, stop, len(tile.active_rows)):
        tile.start, n_rows = tile_start, min(len(tile.active_rows), stop - tile_start)
        for i in range(n_rows):
            tile.active_rows[i] = i
        for i in range(n_rows * width):
            tile_sums[i] = 0.0
        for i in range(n_rows if accumulates else 0):
            for column in range(width):
                tile_sums[i * width + column] = sums[tile.order[tile_start + i] * width + column]
        flags = _traverse_tile(traversal, n_rows, argmax_only)
        if flags:
            return INFINITY_FOUND if flags & HAS_INFINITY else tile_start
        for i in range(n_rows * width):
            tile_sums[i] /= divisor
        for i in range(n_rows):
            for column in range(width):
                sums[tile.order[tile_start + i] * width + column] = tile_sums[i * width + column]
    return stop


@jit_inline
def _traverse_tile(traversal: Traversal, n_rows: int, argmax_only: bool) -> int:
    """Traverse the trees in rounds and return 0, or return the flags of unsupported values."""
    tree, n_trees = traversal.first_tree, traversal.stop_tree - traversal.first_tree
    is_sparse = len(traversal.tile.sparse_rows.indptr) > 0
    # No row is decided before half of the trees have voted. The others vote in three rounds.
    # Each round recomputes the keys, which must cost less than the traversals that it saves.
    stops_early = argmax_only and len(traversal.forest.slot_features) <= 2 * n_trees
    n_first_trees = n_trees // 2 + 1 + n_trees // 20 if stops_early else n_trees
    round_stop, is_stale = tree + n_first_trees, True
    while n_rows and tree < traversal.stop_tree:
        if is_stale or is_sparse:
            flags = compute_keys(traversal.tile, n_rows, tree == traversal.first_tree)
            if flags & ~(HAS_MISSING * traversal.forest.supports_missing):
                return flags
        for round_tree in range(tree, round_stop if n_rows >= GROUP_SIZE else tree):
            _traverse_tree(traversal, n_rows, round_tree)
        for i in range(n_rows if n_rows < GROUP_SIZE else 0):
            _traverse_one_row(traversal, i, tree, round_stop)
        if is_sparse:
            write_sparse_keys(traversal.tile, n_rows, True)
        tree = round_stop
        round_stop = min(tree + (n_trees - n_first_trees + 2) // 3, traversal.stop_tree)
        if tree < traversal.stop_tree:
            n_undecided = _retain_undecided_rows(traversal, n_rows, traversal.stop_tree - tree)
            n_rows, is_stale = n_undecided, n_undecided < n_rows
    return 0


@jit_inline
def _traverse_tree(traversal: Traversal, n_rows: int, tree: int) -> None:
    forest, n_slots = traversal.forest, len(traversal.forest.slot_features)
    root, next_tree_offset = forest.tree_offsets[tree] + 1, forest.tree_offsets[tree + 1]
    # A cache line has eight words. A sequential prefetch of a tree costs far less than random misses.
    tree_lines = (forest.tree_offsets[min(tree + 2, traversal.stop_tree)] - next_tree_offset) // n_rows + 1
    for i in range(0, n_rows, GROUP_SIZE):
        for line in range(tree_lines * (tree_lines <= _MAX_PREFETCH_TREE_LINES)):
            prefetch_element(forest.thresholds, next_tree_offset + i * tree_lines + 8 * line, False)
        for slot in range(n_slots * (n_slots <= MAX_PREFETCH_SLOTS)):
            prefetch_element(traversal.tile.keys, (i + GROUP_SIZE) * n_slots + slot * GROUP_SIZE, True)
        if traversal.shares_paths:
            descend_shared_paths(traversal.tile, i * n_slots, root, traversal.group_leaves)
        else:
            descend_row_group(traversal.tile, i * n_slots, root, traversal.group_leaves)
        for lane in range(min(GROUP_SIZE, n_rows - i)):
            _record_leaf(traversal, i + lane, tree, traversal.group_leaves[lane])


@jit_inline
def _traverse_one_row(traversal: Traversal, i: int, first_tree: int, stop_tree: int) -> None:
    nodes = traversal.group_leaves
    for tree in range(first_tree, stop_tree, GROUP_SIZE):
        for lane in range(GROUP_SIZE):
            nodes[lane] = traversal.forest.tree_offsets[min(tree + lane, stop_tree - 1)] + 1
        descend_tree_group(traversal.tile, i, nodes)
        for lane in range(min(GROUP_SIZE, stop_tree - tree)):
            _record_leaf(traversal, i, tree + lane, nodes[lane])


@jit_inline
def _retain_undecided_rows(traversal: Traversal, n_rows: int, n_remaining_trees: int) -> int:
    """Remove the rows whose predicted class can no longer change, and return the remaining row count."""
    width, active_rows, n_retained = traversal.forest.width, traversal.tile.active_rows, 0
    for i in range(n_rows):
        top_votes = second_votes = 0.0
        for column in range(width):
            votes = traversal.tile_sums[active_rows[i] * width + column]
            top_votes, second_votes = max(top_votes, votes), max(second_votes, min(top_votes, votes))
        active_rows[n_retained] = active_rows[i]
        n_retained += top_votes - second_votes <= n_remaining_trees * (1 + _VOTE_TOLERANCE)
    return n_retained


@jit_inline
def _record_leaf(traversal: Traversal, i: int, tree: int, word: int) -> None:
    """Record a leaf of the tile's row `i`. Trees are added in order, so no sum depends on the batch."""
    forest, tile, width = traversal.forest, traversal.tile, traversal.forest.width
    tree_position, in_bag_mask = tree - traversal.first_tree, traversal.in_bag_mask
    if len(traversal.leaves):
        leaf = word_to_node(word - forest.tree_offsets[tree])
        n_trees = traversal.stop_tree - traversal.first_tree
        traversal.leaves[get_matrix_row(tile, i) * n_trees + tree_position] = leaf
        return
    weight = 1.0
    if len(in_bag_mask):
        weight -= in_bag_mask[tree_position * len(tile.order) + get_matrix_row(tile, i)]
    leaf, sums = forest.thresholds[word], traversal.tile_sums[tile.active_rows[i] * width :]
    if forest.has_inline_values:
        sums[0] += weight * bits_to_float(leaf)
    elif leaf <= PURE:
        sums[PURE - leaf] += weight
    else:
        for column in range(width):
            sums[column] += weight * forest.values[leaf * width + column]
