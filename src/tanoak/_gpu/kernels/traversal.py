"""Traverse trees. A block stages a tile of rows in shared memory, and each thread takes one row and tree.

A node is one 64-bit word. The high half is its threshold as a float32, and the low half is the offset of its
left child and its feature. Rounding is monotonic, so a value whose float32 differs from the threshold's is
decided. Any other value, and every category set, goes to `is_routed_left`. A leaf's low half is zero, and its
high half is its value row.
"""

import math
from typing import NamedTuple

import numpy as np

from tanoak._gpu.kernels.collectives import iterate_in_block, iterate_in_grid
from tanoak._gpu.kernels.intrinsics import (
    SHARED_SCRATCH,
    decode_float32,
    device_kernel,
    encode_float32,
    get_block_index,
    get_block_size,
    get_grid_size,
    get_shared_int32,
    get_thread_index,
    offset_pointer,
    sync_threads,
    to_int32,
)
from tanoak._gpu.kernels.matrix_view import DeviceMatrix, read_element
from tanoak._model.forest import IN_SET, LEAF, PURE, is_routed_left
from tanoak._utils.arrays import Floats, Int32s, Int64s, UInt8s, UInt64s

_LOW_32_BITS = 2**32 - 1


class SplitArrays(NamedTuple):
    """The arrays of a `Tree` that `is_routed_left` reads."""

    threshold: Floats
    flags: UInt8s
    sets: UInt64s


class DeviceForest(NamedTuple):
    """A forest in the form that the kernels traverse."""

    nodes: Int64s
    splits: SplitArrays
    #: For the few offsets that do not fit in a node.
    child: Int32s
    values: Floats
    #: `Forest.starts`, flattened.
    tree_starts: Int64s
    n_values_per_leaf: int
    feature_bits: int


class RowTiles(NamedTuple):
    """The order in which rows are traversed, in tiles of `1 << size_bits` rows."""

    row_order: Int64s
    size_bits: int


@device_kernel
def pack_nodes(forest: DeviceForest, n_trees: int, features: Int32s, value_rows: Int32s) -> None:
    """Fill `forest.nodes`."""
    max_offset = _LOW_32_BITS >> forest.feature_bits
    for tree in range(get_block_index(), n_trees, get_grid_size()):
        root = int(forest.tree_starts[3 * tree])
        for node in range(root + get_thread_index(), forest.tree_starts[3 * tree + 3], get_block_size()):
            high, low = int(value_rows[node]), 0
            if features[node] != LEAF:
                is_set = forest.splits.flags[node] & IN_SET
                high = encode_float32(math.nan if is_set else forest.splits.threshold[node])
                offset = min(root + int(forest.child[node]) - node, max_offset)
                low = offset << forest.feature_bits | int(features[node])
            forest.nodes[node] = high << 32 | low


@device_kernel
def find_leaves(
    forest: DeviceForest,
    matrix: DeviceMatrix,
    tiles: RowTiles,
    leaves: Int32s,
    first_tree: int,
    n_trees: int,
    returns_value_rows: int,
) -> None:
    """Write each row's leaf index or value row to `leaves[tree - first_tree, position in row_order]`."""
    first, tile_mask = get_block_index() << tiles.size_bits, (1 << tiles.size_bits) - 1
    if SHARED_SCRATCH:
        _stage_tile(matrix, tiles, first)
    position = first + (get_thread_index() & tile_mask)
    if position < matrix.n_rows:
        for i in range(get_thread_index() >> tiles.size_bits, n_trees, get_block_size() >> tiles.size_bits):
            leaf, value_row = _traverse_tree(forest, matrix, tiles, tiles.row_order[position], first_tree + i)
            leaves[i * matrix.n_rows + position] = value_row if returns_value_rows else leaf


def _stage_tile(matrix: DeviceMatrix, tiles: RowTiles, first: int) -> None:
    """Copy a tile to shared memory as float32, feature by feature."""
    n_rows, n_features = (
        to_int32(min(1 << tiles.size_bits, matrix.n_rows - first)),
        to_int32(matrix.n_features),
    )
    for element in iterate_in_block(0, n_rows * n_features):
        # Adjacent threads read adjacent memory.
        if matrix.feature_stride == 1:
            row, feature = element // n_features, element % n_features
        else:
            row, feature = element % n_rows, element // n_rows
        value = read_element(matrix, tiles.row_order[first + row], feature)
        get_shared_int32()[(int(feature) << tiles.size_bits) + row] = encode_float32(value)
    sync_threads()


def _traverse_tree(
    forest: DeviceForest, matrix: DeviceMatrix, tiles: RowTiles, row: int, tree: int
) -> tuple[int, int]:
    """Return a row's leaf in one tree, and the leaf's value row."""
    root, node, max_offset = forest.tree_starts[3 * tree], to_int32(0), _LOW_32_BITS >> forest.feature_bits
    nodes, index_in_tile = offset_pointer(forest.nodes, root), get_thread_index() & (1 << tiles.size_bits) - 1
    word = int(nodes[0])
    while word & _LOW_32_BITS:
        feature = to_int32(word & (1 << forest.feature_bits) - 1)
        offset = (word & _LOW_32_BITS) >> (forest.feature_bits & 31)
        if SHARED_SCRATCH:
            value = decode_float32(
                get_shared_int32()[to_int32((int(feature) << (tiles.size_bits & 31)) + index_in_tile)]
            )
        else:
            value = decode_float32(encode_float32(read_element(matrix, row, feature)))
        threshold = decode_float32(word >> 32)
        goes_right, left = value > threshold, node + offset
        if not (goes_right | (value < threshold)) or offset == max_offset:
            splits = SplitArrays(
                offset_pointer(forest.splits.threshold, root),
                offset_pointer(forest.splits.flags, root),
                offset_pointer(forest.splits.sets, forest.tree_starts[3 * tree + 2]),
            )
            exact_value = np.float64(read_element(matrix, row, feature))
            goes_right = not is_routed_left(splits, node, exact_value)  # type: ignore[arg-type]
            left = int(forest.child[root + node])
        node = to_int32(left + int(goes_right))
        word = int(nodes[node])
    return node, word >> 32


@device_kernel
def add_leaf_values(
    forest: DeviceForest,
    value_rows: Int32s,
    draw_counts: Int32s,
    sums: Floats,
    n_rows: int,
    first_tree: int,
    n_trees: int,
    skips_in_bag: int,
) -> None:
    """Add the values of the leaves from `find_leaves` to `sums[value index, position]`, in tree order."""
    width = forest.n_values_per_leaf
    for element in iterate_in_grid(0, n_rows * width):
        value_index, position, total = element // n_rows, element % n_rows, sums[element]
        for i in range(n_trees):
            if skips_in_bag and draw_counts[i * n_rows + position]:
                continue
            value_row = value_rows[i * n_rows + position]
            if value_row > PURE:
                total += forest.values[
                    (forest.tree_starts[3 * (first_tree + i) + 1] + value_row) * width + value_index
                ]
            elif value_row == PURE - value_index:
                total += 1.0
        sums[element] = total
