"""Access to nodes and encoded rows, shared by the analysis kernels."""

from dataclasses import replace

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import LEAF, PURE, Criterion, Forest, Tree
from tanoak._utils.arrays import Array, Floats, Int64s


def get_class_offsets(forest: Forest) -> Int64s:
    """Return the offset of each output's classes in a prediction, then the total; [0] for regression."""
    return np.cumsum((0, *forest.n_classes), dtype=np.int64)


def compute_leaf_predictions(forest: Forest, tree_index: int) -> Floats:
    """Return the class code or regression value of each leaf, with shape (n_nodes, n_outputs)."""
    tree = forest.get_tree(tree_index)
    predictions = np.zeros((len(tree.feature), forest.n_outputs))
    _fill_leaf_predictions(tree, get_class_offsets(forest), predictions)
    return predictions


def replace_leaf_values(forest: Forest, node_values: Floats) -> Forest:
    """Return the same splits as a regression forest whose leaves hold their rows of `node_values`.

    `node_values` has shape (n_nodes, width), over all trees. The rows of splits are ignored.
    """
    starts = forest.starts[:, [0, 0, 2]].copy()
    n_nodes = len(forest.arrays.child)
    arrays = forest.arrays._replace(
        value_row=(np.arange(n_nodes) - starts[:-1, 0].repeat(np.diff(starts[:, 0]))).astype(np.int32),
        values=np.ascontiguousarray(node_values, np.float64).reshape(n_nodes, -1),
        impurity=np.zeros(n_nodes),
    )
    return replace(forest, arrays=arrays, starts=starts, n_classes=(), criterion=Criterion.SQUARED_ERROR)


def densify_rows(X: Array, rows: slice | Array) -> Floats:
    """Return a dense, C-contiguous copy of `X[rows]`."""
    subset = X[rows]
    return np.array(subset.toarray() if hasattr(subset, "toarray") else subset, np.float64, order="C")


@jit_inline
def get_tree_view(trees: Tree, starts: Int64s, tree_index: int) -> Tree:
    """Return `Forest.get_tree(tree_index)` inside a kernel."""
    start, stop = starts[tree_index, 0], starts[tree_index + 1, 0]
    value_start, value_stop = starts[tree_index, 1], starts[tree_index + 1, 1]
    return Tree(
        trees.feature[start:stop],
        trees.child[start:stop],
        trees.threshold[start:stop],
        trees.flags[start:stop],
        trees.weight[start:stop],
        trees.n_rows[start:stop],
        trees.value_row[start:stop],
        trees.values[value_start:value_stop],
        trees.impurity[value_start:value_stop],
        trees.sets[starts[tree_index, 2] : starts[tree_index + 1, 2]],
    )


@jit_inline
def find_argmax(values: Floats) -> int:
    """Return the index of the first maximum."""
    best = 0
    for i in range(1, len(values)):
        if values[i] > values[best]:
            best = i
    return best


@jit_inline
def add_leaf_values(tree: Tree, leaf: int, sums: Floats) -> None:
    """Add the values of `leaf` to `sums`."""
    value_row = tree.value_row[leaf]
    if value_row <= PURE:
        sums[PURE - value_row] += 1
    else:
        for component in range(len(sums)):
            sums[component] += tree.values[value_row, component]


@jit_inline
def get_leaf_prediction(tree: Tree, class_offsets: Int64s, leaf: int, output: int) -> float:
    """Return the class code or regression value of `leaf` for one output."""
    value_row = tree.value_row[leaf]
    if value_row <= PURE:
        return float(PURE - value_row)
    if len(class_offsets) == 1:
        return float(tree.values[value_row, output])
    return float(find_argmax(tree.values[value_row, class_offsets[output] : class_offsets[output + 1]]))


@jit_kernel
def _fill_leaf_predictions(tree: Tree, class_offsets: Int64s, predictions: Floats) -> None:
    for node in range(len(predictions)):
        if tree.child[node] == LEAF:
            for output in range(predictions.shape[1]):
                predictions[node, output] = get_leaf_prediction(tree, class_offsets, node, output)
