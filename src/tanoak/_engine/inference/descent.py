"""The inner loops of traversal, from roots to leaves.

Eight paths advance in lockstep to hide memory latency: eight rows in one tree, or one row in eight trees.
"""

import numpy as np

from tanoak._engine.inference.packed_forest import GROUP_SIZE, SIGN_BIT, get_key_offset, get_left_child
from tanoak._engine.inference.tiling import Tile
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import find_lowest_bit
from tanoak._jit.simd import get_lane_indices, load_lanes, select_lanes, store_lanes, to_bitmask, to_int_lanes
from tanoak._utils.arrays import Int64s

#: The current node of each path in a group.
_NodeGroup = tuple[int, int, int, int, int, int, int, int]
_NO_SETS, _MASKS, _LARGE_SETS = range(3)


@jit_inline
def _advance_node(
    tile: Tile, group_offset: int, lane: int, word: int, set_kind: int, is_active: int
) -> tuple[int, int]:
    key_offset, threshold = get_key_offset(tile.forest.links, word), tile.forest.thresholds[word]
    if set_kind == _LARGE_SETS:
        # Any other node reloads its own threshold, because a branch would be mispredicted.
        offset = tile.set_offsets[group_offset:][key_offset + lane]
        threshold = tile.forest.thresholds[word + (threshold + offset & offset >> 63)]
    if set_kind != _NO_SETS:
        threshold <<= tile.shifts[group_offset:][key_offset + lane]
    goes_right = np.uint64(threshold) < np.uint64(tile.keys[group_offset:][key_offset + lane])
    return get_left_child(tile.forest.links, word) + int(goes_right), is_active | key_offset


@jit_inline
def _advance_group(
    tile: Tile, group_offset: int, nodes: _NodeGroup, lane_stride: int, set_kind: int
) -> tuple[_NodeGroup, int]:
    """Return the next nodes, and 0 if all were leaves already."""
    a, is_active = _advance_node(tile, group_offset, 0, nodes[0], set_kind, 0)
    b, is_active = _advance_node(tile, group_offset, lane_stride, nodes[1], set_kind, is_active)
    c, is_active = _advance_node(tile, group_offset, 2 * lane_stride, nodes[2], set_kind, is_active)
    d, is_active = _advance_node(tile, group_offset, 3 * lane_stride, nodes[3], set_kind, is_active)
    e, is_active = _advance_node(tile, group_offset, 4 * lane_stride, nodes[4], set_kind, is_active)
    f, is_active = _advance_node(tile, group_offset, 5 * lane_stride, nodes[5], set_kind, is_active)
    g, is_active = _advance_node(tile, group_offset, 6 * lane_stride, nodes[6], set_kind, is_active)
    h, is_active = _advance_node(tile, group_offset, 7 * lane_stride, nodes[7], set_kind, is_active)
    return (a, b, c, d, e, f, g, h), is_active


@jit_inline
def _descend_group(
    tile: Tile, group_offset: int, nodes: _NodeGroup, lane_stride: int, set_kind: int
) -> _NodeGroup:
    is_active = 1
    while is_active:
        nodes, is_active = _advance_group(tile, group_offset, nodes, lane_stride, set_kind)
    return nodes


@jit_inline
def _find_leaves(tile: Tile, group_offset: int, roots: _NodeGroup, lane_stride: int, leaves: Int64s) -> None:
    """Dispatch to the loop that is specialized for the forest's kinds of category set."""
    if not len(tile.shifts):
        nodes = _descend_group(tile, group_offset, roots, lane_stride, _NO_SETS)
    elif len(tile.set_offsets):
        nodes = _descend_group(tile, group_offset, roots, lane_stride, _LARGE_SETS)
    else:
        nodes = _descend_group(tile, group_offset, roots, lane_stride, _MASKS)
    leaves[0], leaves[1], leaves[2], leaves[3], leaves[4], leaves[5], leaves[6], leaves[7] = nodes


# These two are not inlined, because they need all the registers.
@jit_function
def descend_row_group(tile: Tile, group_offset: int, root: int, leaves: Int64s) -> None:
    """Find the leaves of a group of rows in one tree."""
    _find_leaves(tile, group_offset, (root, root, root, root, root, root, root, root), 1, leaves)


@jit_function
def descend_tree_group(tile: Tile, group_offset: int, nodes: Int64s) -> None:
    """Replace the eight roots in `nodes` with one row's leaves."""
    roots = nodes[0], nodes[1], nodes[2], nodes[3], nodes[4], nodes[5], nodes[6], nodes[7]
    _find_leaves(tile, group_offset, roots, 0, nodes)


@jit_function
def descend_shared_paths(tile: Tile, group_offset: int, root: int, nodes: Int64s) -> None:
    """Like `descend_row_group`, for very sparse rows, which share a path for hundreds of nodes."""
    links, thresholds, keys = tile.forest.links, tile.forest.thresholds, tile.keys[group_offset:]
    pending_lanes = (1 << GROUP_SIZE) - 1
    store_lanes(nodes, 0, root)
    while pending_lanes:
        word = nodes[find_lowest_bit(pending_lanes)]
        lanes = to_bitmask(load_lanes(nodes, 0) == word) & pending_lanes
        while get_key_offset(links, word):
            signed_keys = load_lanes(keys, get_key_offset(links, word)) ^ SIGN_BIT
            right_lanes = to_bitmask(signed_keys > thresholds[word] ^ SIGN_BIT) & lanes
            word = get_left_child(links, word)
            if right_lanes:
                _assign_node(nodes, right_lanes, word + 1)
                word, lanes = (word + 1, lanes) if right_lanes == lanes else (word, lanes ^ right_lanes)
        _assign_node(nodes, lanes, word)
        pending_lanes ^= lanes


@jit_inline
def _assign_node(nodes: Int64s, lanes: int, word: int) -> None:
    mask = to_int_lanes(lanes) >> get_lane_indices() & 1 == 1
    store_lanes(nodes, 0, select_lanes(mask, word, load_lanes(nodes, 0)))
