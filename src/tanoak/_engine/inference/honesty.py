"""Honest leaves: estimate each leaf from rows that did not choose the splits, and prune the empty ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tanoak._engine.data.dataset import compute_offsets
from tanoak._engine.inference.predict import MAX_LEAVES_PER_BATCH, predict_leaves
from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import DERIVED, LEAF, Forest, Tree
from tanoak._utils.arrays import Array, Bools, Floats, Int32s, Int64s, concatenate_chunks
from tanoak._utils.thread_pool import map_ordered, split_range
from tanoak._utils.typing import FeatureMatrix


def estimate_leaves(
    forest: Forest, X: FeatureMatrix, row_values: Floats, select_rows: Callable[[range], Bools], threads: int
) -> Forest:
    """Return `forest` with, in each leaf, the mean `row_values` of the selected rows of `X` that reach it.

    `select_rows(trees)` returns a mask per tree, with at least one row. The first column of `row_values` is
    the weight. A split with an empty side is replaced by its other side.
    """
    batch_size = min(max(4, MAX_LEAVES_PER_BATCH // X.shape[0]), -(-len(forest) // threads))
    batches = split_range(len(forest), batch_size)

    def estimate_batch(trees: slice) -> tuple[Array, ...]:
        batch = forest.slice_trees(trees.start, trees.stop)
        is_selected = select_rows(range(trees.start, trees.stop))
        return _estimate_batch(batch, predict_leaves(batch, X, 1), is_selected, row_values)

    sizes, *arrays = concatenate_chunks(map_ordered(estimate_batch, batches, threads), len(batches))
    return replace(forest, arrays=Tree(*arrays), starts=np.column_stack([*map(compute_offsets, sizes.T)]))


def _estimate_batch(
    forest: Forest, leaves: Int32s, is_selected: Bools, row_values: Floats
) -> tuple[Array, ...]:
    """Return the new sizes of the trees, as the differences of `Forest.starts`, and then their arrays."""
    nodes, roots = forest.arrays, np.ascontiguousarray(forest.starts[:, 0])
    sums, counts = np.zeros((len(nodes.child), row_values.shape[1])), np.zeros(len(nodes.child), np.int32)
    _sum_by_node(nodes.child, roots, leaves, is_selected, row_values, sums, counts)
    sizes, sources = np.diff(forest.starts, axis=0), np.empty(len(counts), np.int64)
    child, value_row, stack = np.empty((3, len(counts)), np.int32)
    n_nodes = _prune_empty_nodes(nodes.child, roots, counts, sources, child, value_row, stack, sizes)
    sources, child, value_row = sources[:n_nodes], child[:n_nodes], value_row[:n_nodes]
    is_leaf = child == LEAF
    value_indices = value_row + compute_offsets(sizes[:, 1])[:-1].repeat(sizes[:, 0])
    values = np.empty((sizes[:, 1].sum(), sums.shape[1]))
    values[value_indices[is_leaf]] = sums[sources[is_leaf]] / counts[sources[is_leaf], None]
    return sizes, *Tree(
        feature=nodes.feature[sources],
        child=child,
        threshold=nodes.threshold[sources],
        flags=nodes.flags[sources],
        weight=sums[sources, 0],
        n_rows=counts[sources],
        value_row=value_row,
        values=values,
        impurity=np.zeros(len(values)),
        sets=nodes.sets,
    )


@jit_kernel
def _sum_by_node(
    child: Int32s,
    roots: Int64s,
    leaves: Int32s,
    is_selected: Bools,
    row_values: Floats,
    sums: Floats,
    counts: Int32s,
) -> None:
    """Count the selected rows of each node and sum their weights. In a leaf, sum every column."""
    for tree in range(len(roots) - 1):
        root = roots[tree]
        for row in range(len(leaves)):
            if is_selected[tree, row]:
                node = root + leaves[row, tree]
                counts[node] += 1
                for column in range(row_values.shape[1]):
                    sums[node, column] += row_values[row, column]
        for node in range(roots[tree + 1] - 1, root - 1, -1):
            if child[node] != LEAF:
                left = root + child[node]
                counts[node], sums[node, 0] = (
                    counts[left] + counts[left + 1],
                    sums[left, 0] + sums[left + 1, 0],
                )


@jit_inline
def _skip_empty_splits(child: Int32s, counts: Int32s, root: int, node: int) -> int:
    """Return the first node from `node` down that is a leaf or has rows on both sides."""
    while child[node] != LEAF:
        left = root + child[node]
        if counts[left] and counts[left + 1]:
            break
        node = left + (counts[left] == 0)
    return node


@jit_kernel
def _prune_empty_nodes(
    old_child: Int32s,
    roots: Int64s,
    counts: Int32s,
    sources: Int64s,
    child: Int32s,
    value_row: Int32s,
    stack: Int32s,
    sizes: Int64s,
) -> int:
    """Number the retained nodes as the tree builder would, with their `sources`. Return their number."""
    first = 0
    for tree in range(len(sizes)):
        root, n_nodes, n_values, stack_size = roots[tree], 1, 0, 1
        sources[first], stack[0] = root, 0
        while stack_size:
            stack_size -= 1
            node = first + stack[stack_size]
            source = sources[node] = _skip_empty_splits(old_child, counts, root, sources[node])
            if old_child[source] == LEAF:
                child[node], value_row[node] = LEAF, n_values
                n_values += 1
            else:
                child[node], value_row[node] = n_nodes, DERIVED
                sources[first + n_nodes] = root + old_child[source]
                sources[first + n_nodes + 1] = root + old_child[source] + 1
                stack[stack_size], stack[stack_size + 1] = n_nodes + 1, n_nodes
                n_nodes, stack_size = n_nodes + 2, stack_size + 2
        sizes[tree, 0], sizes[tree, 1] = n_nodes, n_values
        first += n_nodes
    return first
