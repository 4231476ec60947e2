"""Sum the leaves of small regression trees by QuickScorer (Lucchese and others, 2015), in SIMD lanes.

A row has one bit per leaf of a tree, from left to right. Every split that would send the row right clears the
bits of its left subtree, and the lowest bit that remains is the row's leaf. That compares the row with every
split, but needs no gather, so with a few dozen leaves it is faster than following one path.

A *bitset* is 64 leaves of one tree. Its *tests* are the splits whose left subtree has one of those leaves.
"""

import numpy as np

from tanoak._engine.data.matrix_view import create_matrix_view, is_readable_in_place
from tanoak._engine.inference.packed_forest import (
    GROUP_SIZE,
    SIGN_BIT,
    PackedForest,
    get_key_offset,
    get_left_child,
    get_packed_forest,
)
from tanoak._engine.inference.predict import predict_means
from tanoak._engine.inference.scheduling import plan_batch
from tanoak._engine.inference.tiling import HAS_INFINITY, HAS_MISSING, Tile, compute_keys, create_tile
from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.intrinsics import bits_to_float, find_lowest_bit
from tanoak._jit.simd import Lanes, load_lanes, select_lanes, store_lanes
from tanoak._jit.struct import Struct
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Floats, Int32s, Int64s
from tanoak._utils.thread_pool import map_ordered, split_range
from tanoak._utils.typing import FeatureMatrix

#: With more leaves in a tree, the general traversal is faster.
_MAX_LEAVES = 256
#: This many groups of rows share the load of each test.
_BLOCK_ROWS = 4 * GROUP_SIZE
_TILE_ROWS = 2 * _BLOCK_ROWS


class _LeafTests(Struct):
    """The tests of every bitset of a forest."""

    packed: PackedForest
    #: Each tree's first bitset and each bitset's first test, followed by the totals.
    first_bitset: Int64s
    first_test: Int64s
    #: Per test. A threshold is signed, because lanes have no unsigned comparison.
    key_offsets: Int32s
    thresholds: Int64s
    kept_leaves: Int64s
    #: 64 per bitset.
    leaf_values: Floats


class _TileScratch(Struct):
    """Per row of a tile: its bits in the current bitset, its index in `leaf_values`, and its sum."""

    bits: Int64s
    leaves: Int64s
    sums: Floats


def predict_shallow_means(forest: Forest, X: FeatureMatrix, threads: int) -> Floats:
    """Return `predict_means` of a single-output regression forest, faster if its trees are small."""
    is_dense = isinstance(X, np.ndarray) and is_readable_in_place(X)
    if not is_dense or len(X) < _TILE_ROWS or (tests := _get_leaf_tests(forest, threads)) is None:
        return predict_means(forest, X, threads)
    plan, sums = plan_batch(tests.packed, X, range(len(forest)), threads), np.empty((len(X), 1))

    def sum_rows(rows: slice) -> int:
        order = np.arange(len(sums[rows]), dtype=np.int32)
        tile = create_tile(tests.packed, create_matrix_view(X[rows]), order, _TILE_ROWS)
        bits, leaves = np.empty((2, _TILE_ROWS), np.int64)
        return _sum_leaves(
            tests, tile, _TileScratch(bits=bits, leaves=leaves, sums=np.empty(_TILE_ROWS)), sums[rows, 0]
        )

    flags = max(map_ordered(sum_rows, split_range(len(X), plan.task_rows), plan.threads))
    if flags & HAS_INFINITY:
        # The general traversal raises the error.
        return predict_means(forest, X, threads)
    if flags:
        get_packed_forest(forest, threads, supports_missing=True)
        return predict_shallow_means(forest, X, threads)
    sums /= len(forest)
    return sums


def _get_leaf_tests(forest: Forest, threads: int) -> _LeafTests | None:
    """Return the cached tests, or None if the forest has category sets or a large tree."""
    packed, leaf_counts = get_packed_forest(forest, threads), (np.diff(forest.starts[:, 0]) + 1) // 2
    if len(forest.arrays.sets) or leaf_counts.max() > _MAX_LEAVES:
        return None
    tests: _LeafTests | None = forest.cache.get("leaf tests")
    if tests is None or tests.packed is not packed:
        bitset_counts = (leaf_counts + 63) // 64
        max_tests = int(leaf_counts @ bitset_counts)
        tests = _LeafTests(
            packed=packed,
            first_bitset=np.zeros(len(forest) + 1, np.int64),
            first_test=np.zeros(bitset_counts.sum() + 1, np.int64),
            key_offsets=np.empty(max_tests, np.int32),
            thresholds=np.empty(max_tests, np.int64),
            kept_leaves=np.empty(max_tests, np.int64),
            leaf_values=np.empty(64 * bitset_counts.sum()),
        )
        _list_tests(tests, *np.empty((2, 4 * _MAX_LEAVES), np.int64))
        forest.cache["leaf tests"] = tests
    return tests


@jit_kernel
def _list_tests(tests: _LeafTests, sizes: Int64s, firsts: Int64s) -> None:
    """Fill `tests`. The scratch `sizes` and `firsts` get each node's number of leaves and its first leaf."""
    packed, count = tests.packed, 0
    for tree in range(len(tests.first_bitset) - 1):
        offset, first_bitset = packed.tree_offsets[tree], tests.first_bitset[tree]
        thresholds, n_words = packed.thresholds[offset:], packed.tree_offsets[tree + 1] - offset
        _count_leaves(packed, offset, n_words, sizes)
        firsts[1], tests.first_bitset[tree + 1] = 64 * first_bitset, first_bitset + (sizes[1] + 63 >> 6)
        for bitset in range(first_bitset, tests.first_bitset[tree + 1]):
            for node in range(1, n_words):
                if node & 2:
                    continue
                key_offset = get_key_offset(packed.links, offset + node)
                if not key_offset:
                    tests.leaf_values[firsts[node]] = bits_to_float(thresholds[node])
                    continue
                left = get_left_child(packed.links, offset + node) - offset
                firsts[left], firsts[left + 1] = firsts[node], firsts[node] + sizes[node] - sizes[left + 1]
                start, stop = max(firsts[left] - 64 * bitset, 0), min(firsts[left + 1] - 64 * bitset, 64)
                if start < stop:
                    tests.key_offsets[count], tests.thresholds[count] = (
                        key_offset,
                        thresholds[node] ^ SIGN_BIT,
                    )
                    tests.kept_leaves[count] = ~((2 << stop - 1) - (1 << start))
                    count += 1
            tests.first_test[bitset + 1] = count


@jit_inline
def _count_leaves(packed: PackedForest, offset: int, n_words: int, sizes: Int64s) -> None:
    """Count sibling leaves of equal value as one, which spares an isolation tree a fifth of its tests."""
    for node in range(n_words - 1, 0, -1):
        # Of the four words of two siblings, the last two are links.
        if not node & 2:
            left, sizes[node] = get_left_child(packed.links, offset + node), 1
            if get_key_offset(packed.links, offset + node) and (
                get_key_offset(packed.links, left)
                or get_key_offset(packed.links, left + 1)
                or packed.thresholds[left] != packed.thresholds[left + 1]
            ):
                sizes[node] = sizes[left - offset] + sizes[left + 1 - offset]


@jit_kernel
def _sum_leaves(tests: _LeafTests, tile: Tile, scratch: _TileScratch, sums: Floats) -> int:
    """Fill `sums` and return 0, or return the flags of values that the packed forest does not support."""
    keys = tile.keys
    for i in range(_TILE_ROWS):
        tile.active_rows[i] = i
    for start in range(0, len(sums), _TILE_ROWS):
        tile.start, n_rows = start, min(_TILE_ROWS, len(sums) - start)
        flags = compute_keys(tile, n_rows, True) & ~(HAS_MISSING * tile.forest.supports_missing)
        if flags:
            return flags
        for i in range(0, len(keys), GROUP_SIZE):
            store_lanes(keys, i, load_lanes(keys, i) ^ SIGN_BIT)
        for row in range(_TILE_ROWS):
            scratch.sums[row] = 0.0
        for tree in range(len(tests.first_bitset) - 1):
            _add_tree(tests, tree, tile, scratch)
        for row in range(n_rows):
            sums[start + row] = scratch.sums[row]
    return 0


@jit_function
def _add_tree(tests: _LeafTests, tree: int, tile: Tile, scratch: _TileScratch) -> None:
    n_slots, bits, leaves, sums = len(tile.forest.slot_features), scratch.bits, scratch.leaves, scratch.sums
    first_bitset, values = tests.first_bitset[tree], tests.leaf_values
    # From right to left, so that the first bitset with a remaining bit decides.
    for bitset in range(tests.first_bitset[tree + 1] - 1, first_bitset - 1, -1):
        for row in range(0, _TILE_ROWS, _BLOCK_ROWS):
            _run_tests(tests, bitset, tile.keys[row * n_slots :], GROUP_SIZE * n_slots, bits, row)
        for row in range(_TILE_ROWS):
            leaves[row] = select_lanes(bits[row] != 0, 64 * bitset + find_lowest_bit(bits[row]), leaves[row])
    for row in range(_TILE_ROWS):
        sums[row] += values[leaves[row]]


@jit_inline
def _clear_leaves(bits: Lanes, keys: Int64s, key_offset: int, threshold: int, kept_leaves: int) -> Lanes:
    return select_lanes(load_lanes(keys, key_offset) > threshold, bits & kept_leaves, bits)


@jit_inline
def _run_tests(tests: _LeafTests, bitset: int, keys: Int64s, stride: int, bits: Int64s, row: int) -> None:
    """Write the bits of `bitset` for the block from `row`, whose groups of keys are `stride` apart."""
    a = b = c = d = load_lanes(keys, 0) | -1
    for test in range(tests.first_test[bitset], tests.first_test[bitset + 1]):
        offset, threshold, kept = tests.key_offsets[test], tests.thresholds[test], tests.kept_leaves[test]
        a = _clear_leaves(a, keys, offset, threshold, kept)
        b = _clear_leaves(b, keys[stride:], offset, threshold, kept)
        c = _clear_leaves(c, keys[2 * stride :], offset, threshold, kept)
        d = _clear_leaves(d, keys[3 * stride :], offset, threshold, kept)
    store_lanes(bits, row, a)
    store_lanes(bits, row + GROUP_SIZE, b)
    store_lanes(bits, row + 2 * GROUP_SIZE, c)
    store_lanes(bits, row + 3 * GROUP_SIZE, d)
