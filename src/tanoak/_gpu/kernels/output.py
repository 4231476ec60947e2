"""Convert the node pool to the model's node format, numbered depth first as the CPU engine numbers it.

Subtrees are measured from the deepest nodes up, and then receive their indices from the roots down.
"""

from typing import NamedTuple

from tanoak._gpu.kernels.collectives import iterate_in_block, iterate_in_grid, reduce_min_int, reduce_sum
from tanoak._gpu.kernels.intrinsics import (
    device_kernel,
    get_block_index,
    get_block_size,
    get_grid_size,
    get_thread_index,
    offset_pointer,
)
from tanoak._gpu.kernels.node_summary import compute_mean_offset, get_target_range
from tanoak._gpu.kernels.state import MIXED_LEAF, Context
from tanoak._model.forest import DERIVED, LEAF, PURE, Tree
from tanoak._utils.arrays import Floats, Int32s, Int64s


class OutputIndices(NamedTuple):
    """Per node of the pool, its position in its tree."""

    node_index: Int32s
    #: First the number of descendants and of value rows in the subtree, and then the first index of each.
    descendants: Int32s
    value_rows: Int32s
    #: `Forest.starts`, flattened.
    tree_starts: Int64s


@device_kernel
def measure_subtrees(context: Context, indices: OutputIndices, first: int, stop: int) -> None:
    """Count the descendants and value rows of one depth's nodes."""
    pool, descendants, value_rows = context.pool, indices.descendants, indices.value_rows
    for index in iterate_in_grid(first, stop):
        if pool.feature[index] < 0:
            descendants[index] = 0
            value_rows[index] = pool.feature[index] == MIXED_LEAF or context.table.n_classes == 0
        else:
            left = pool.child[index]
            descendants[index] = 2 + descendants[left] + descendants[left + 1]
            value_rows[index] = value_rows[left] + value_rows[left + 1]


@device_kernel
def write_nodes(context: Context, indices: OutputIndices, trees: Tree, first: int, stop: int) -> None:
    """Write one depth's nodes, and give their children indices."""
    pool = context.pool
    for index in iterate_in_grid(first, stop):
        tree_starts = _get_tree_starts(context, indices, index)
        feature, child, threshold, flags, value_row = LEAF, LEAF, 0.0, 0, int(indices.value_rows[index])
        if pool.feature[index] >= 0:
            feature, child, value_row = int(pool.feature[index]), int(indices.descendants[index]), DERIVED
            threshold, flags = pool.threshold[index], int(pool.flags[index])
            _number_children(indices, index, pool.child[index])
        elif pool.feature[index] != MIXED_LEAF:
            target = context.table.targets[context.in_bag.rows[pool.start[index]]]
            if context.table.n_classes:
                value_row = PURE - int(target)
            else:
                trees.values[tree_starts[1] + value_row] = target
        node = tree_starts[0] + indices.node_index[index]
        trees.feature[node], trees.child[node], trees.threshold[node] = feature, child, threshold
        trees.flags[node], trees.value_row[node] = flags, value_row
        trees.weight[node], trees.n_rows[node] = pool.weight[index], pool.n_rows[index]


def _get_tree_starts(context: Context, indices: OutputIndices, index: int) -> Int64s:
    return offset_pointer(indices.tree_starts, 3 * (int(context.pool.start[index]) // context.in_bag.stride))


def _number_children(indices: OutputIndices, index: int, left: int) -> None:
    descendants, value_rows = indices.descendants, indices.value_rows
    first_descendant, first_value_row = descendants[index], value_rows[index]
    indices.node_index[left], indices.node_index[left + 1] = first_descendant, first_descendant + 1
    descendants[left], descendants[left + 1] = first_descendant + 2, first_descendant + 2 + descendants[left]
    value_rows[left], value_rows[left + 1] = first_value_row, first_value_row + value_rows[left]


@device_kernel
def write_leaf_values(
    context: Context, indices: OutputIndices, trees: Tree, leaves: Int64s, n_leaves: int
) -> None:
    """Write the value and impurity of mixed leaves, one block per leaf. `trees.values` starts at zero."""
    n_classes = context.table.n_classes
    for position in range(get_block_index(), n_leaves, get_grid_size()):
        index = int(leaves[position])
        row = _get_tree_starts(context, indices, index)[1] + indices.value_rows[index]
        values = offset_pointer(trees.values, row * max(1, n_classes))
        impurity = (
            _write_class_fractions(context, index, values)
            if n_classes
            else _write_mean(context, index, values)
        )
        if get_thread_index() == 0:
            trees.impurity[row] = impurity


def _write_class_fractions(context: Context, index: int, values: Floats) -> float:
    """Write a leaf's class fractions, and return its Gini impurity."""
    table, in_bag, start = context.table, context.in_bag, int(context.pool.start[index])
    stop, i, impurity = start + context.pool.n_rows[index], start + get_thread_index(), 0.0
    while start < stop:
        first_row, subtotal = in_bag.rows[start], 0.0
        while i < stop and in_bag.rows[i] < table.class_ends[first_row]:
            subtotal += in_bag.weights[i]
            i += get_block_size()
        fraction, start = min(1.0, reduce_sum(subtotal) / context.pool.weight[index]), int(reduce_min_int(i))
        impurity += fraction * (1 - fraction)
        if get_thread_index() == 0:
            values[int(table.targets[first_row])] = fraction
    return impurity


def _write_mean(context: Context, index: int, values: Floats) -> float:
    """Write a leaf's mean target, and return its variance."""
    pool, in_bag, (low, high) = context.pool, context.in_bag, get_target_range(context, index)
    mean_offset, variance = compute_mean_offset(context, index, low), 0.0
    for i in iterate_in_block(pool.start[index], pool.start[index] + pool.n_rows[index]):
        residual = context.table.targets[in_bag.rows[i]] - low - mean_offset
        variance += residual * residual * (in_bag.weights[i] / pool.weight[index])
    if get_thread_index() == 0:
        values[0] = min(low + mean_offset, high)
    return reduce_sum(variance)
