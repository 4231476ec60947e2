"""Kernels that derive the node arrays that a file omits, and validate the result.

Their input is untrusted, except for the array lengths, `starts`, and `splits`, which lists the non-leaf
nodes in ascending order.
"""

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import CONTINUES, DERIVED, IN_SET, LEAF, MISSING_LEFT, PURE, Tree, count_set_words
from tanoak._utils.arrays import Int32s, Int64s, UInt8s

#: The message for each result of `find_node_error`.
NODE_ERRORS = (
    "",
    "the child links do not form a tree",
    "a node has unknown flags, or an invalid weight or row count",
    "a split tests a feature that does not exist",
    "a split has no valid threshold or set of categories",
    "a node has no value",
)
_NO_ERROR, _INVALID_LINK, _INVALID_NODE, _INVALID_FEATURE, _INVALID_THRESHOLD, _INVALID_VALUE = range(
    len(NODE_ERRORS)
)
_ALL_FLAGS = MISSING_LEFT | IN_SET | CONTINUES


@jit_kernel
def assign_preorder_indices(nodes: Tree, starts: Int64s, stack: Int32s) -> None:
    """Assign child and value row indices in preorder, as the tree builder does.

    On entry `child` is all LEAF, and `value_row` is 0 for each node that needs a row.
    """
    feature, child, value_row = nodes.feature, nodes.child, nodes.value_row
    for tree in range(len(starts) - 1):
        root = starts[tree, 0]
        size = starts[tree + 1, 0] - root
        next_child, next_row, depth, node = 1, 0, 0, 0
        while True:
            needs_row = value_row[root + node] == 0
            value_row[root + node] += next_row * needs_row
            next_row += needs_row
            if feature[root + node] != LEAF and next_child + 1 < size:
                child[root + node] = node = next_child
                stack[depth] = next_child + 1
                depth += 1
                next_child += 2
            elif depth:
                depth -= 1
                node = stack[depth]
            else:
                break


@jit_kernel
def sum_children(nodes: Tree, starts: Int64s, splits: Int64s) -> None:
    """Set each split's weight and row count to the sum of its children's."""
    tree = len(starts) - 2
    for node in splits[::-1]:
        while node < starts[tree, 0]:
            tree -= 1
        left = starts[tree, 0] + nodes.child[node]
        if node < left < starts[tree + 1, 0] - 1:
            nodes.weight[node] = nodes.weight[left] + nodes.weight[left + 1]
            nodes.n_rows[node] = nodes.n_rows[left] + nodes.n_rows[left + 1]


@jit_inline
def _has_valid_threshold(nodes: Tree, node: int, n_categories: int, n_words: int) -> bool:
    threshold = nodes.threshold[node]
    if not nodes.flags[node] & IN_SET:
        return bool(threshold == threshold)
    is_in_range = 0 <= threshold <= n_words - count_set_words(n_categories)
    return bool(n_categories > 0 and is_in_range and threshold == int(threshold))


@jit_kernel
def find_node_error(
    nodes: Tree, starts: Int64s, splits: Int64s, category_counts: Int32s, n_pure: int, has_parent: UInt8s
) -> int:
    """Return 0 if the nodes are safe to traverse, or else an index into `NODE_ERRORS`.

    A leaf may name one of `n_pure` classes in place of a value row. `has_parent` must be all zero.
    """
    split_start = 0
    for tree in range(len(starts) - 1):
        root, stop = starts[tree, 0], starts[tree + 1, 0]
        n_values, n_words = starts[tree + 1, 1] - starts[tree, 1], starts[tree + 1, 2] - starts[tree, 2]
        has_valid_links, has_valid_fields, has_values, n_splits = (
            True,
            (nodes.flags[root] & CONTINUES) == 0,
            True,
            0,
        )
        # Leaves and splits alternate at random, so `&` is several times faster here than branching.
        for node in range(np.uint64(root), np.uint64(stop)):
            is_split, row, weight = nodes.feature[node] != LEAF, nodes.value_row[node], nodes.weight[node]
            n_splits += is_split
            has_valid_links &= is_split | (nodes.child[node] == LEAF)
            has_valid_fields &= (nodes.flags[node] <= _ALL_FLAGS) & (nodes.n_rows[node] >= 0)
            has_valid_fields &= (weight >= 0) & (weight < np.inf)
            has_values &= (row > PURE - n_pure) & (row < n_values) & (is_split | (row != DERIVED))
        # With two new children for every split, this count leaves no node but the root without a parent.
        if not has_valid_links or stop - root != 2 * n_splits + 1:
            return _INVALID_LINK
        if not (has_valid_fields and has_values):
            return _INVALID_VALUE if has_valid_fields else _INVALID_NODE
        for node in splits[split_start : split_start + n_splits]:
            feature, left = nodes.feature[node], root + nodes.child[node]
            if not node < left < stop - 1 or has_parent[left] | has_parent[left + 1]:
                return _INVALID_LINK
            has_parent[left] = has_parent[left + 1] = 1
            if not 0 <= feature < len(category_counts):
                return _INVALID_FEATURE
            if not _has_valid_threshold(nodes, node, category_counts[feature], n_words):
                return _INVALID_THRESHOLD
        split_start += n_splits
    return _NO_ERROR
