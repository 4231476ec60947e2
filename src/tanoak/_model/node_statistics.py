"""Statistics that are derived from the leaves and not stored: inner node values, impurity, importance."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import DERIVED, LEAF, PURE, Criterion, Forest, Tree
from tanoak._utils.arrays import Floats
from tanoak._utils.thread_pool import map_ordered


class NodeStatistics(NamedTuple):
    """Every node's prediction and impurity, as scikit-learn defines them."""

    values: Floats
    impurity: Floats
    #: The decrease in weighted impurity from a node's split; 0 for a leaf.
    gain: Floats


def compute_node_statistics(forest: Forest, index: int) -> NodeStatistics:
    """Compute the node statistics of the tree at `index`."""
    tree = forest.get_tree(index)
    n_nodes = len(tree.feature)
    result = NodeStatistics(np.zeros((n_nodes, forest.value_width)), np.zeros(n_nodes), np.zeros(n_nodes))
    _fill_statistics(tree, int(forest.criterion), forest.n_outputs, result)
    return result


def compute_impurity_importance(forest: Forest, threads: int = 1) -> Floats:
    """Return each feature's mean decrease in impurity, normalized per tree and overall."""
    n_features = len(forest.category_counts)

    def compute_tree_importance(index: int) -> Floats:
        feature, gain = forest.get_tree(index).feature, compute_node_statistics(forest, index).gain
        return _normalize_gains(np.bincount(feature + 1, gain, n_features + 1)[1:].astype(np.float64))

    importances = map_ordered(compute_tree_importance, range(len(forest)), threads)
    return _normalize_gains(sum(importances, np.zeros(n_features)))


def convert_to_hard_votes(forest: Forest) -> Forest:
    """Return a classifier whose leaves vote for one class each. Ties go to the first class."""
    if "hard votes" not in forest.cache:
        votes = np.zeros_like(forest.arrays.values)
        for stop, n_classes in zip(np.cumsum(forest.n_classes), forest.n_classes, strict=True):
            predicted_class = forest.arrays.values[:, stop - n_classes : stop].argmax(axis=1)
            votes[np.arange(len(votes)), stop - n_classes + predicted_class] = 1
        forest.cache["hard votes"] = replace(forest, arrays=forest.arrays._replace(values=votes))
    hard_voting_forest: Forest = forest.cache["hard votes"]
    return hard_voting_forest


def _normalize_gains(gains: Floats) -> Floats:
    total = float(gains.sum())
    return gains / total if total > 0 else gains


@jit_inline
def _compute_divergence(criterion: int, child: float, parent: float) -> float:
    """Return one value column's contribution to the impurity decrease from `parent` to `child`."""
    if criterion != Criterion.ENTROPY and criterion != Criterion.POISSON:
        return (child - parent) * (child - parent)
    # If the sibling's weight is far larger, the parent's class probability can round to zero.
    if child <= 0 or parent <= 0:
        return 0.0
    nats: float = child * np.log(child / parent)
    return nats / 0.6931471805599453 if criterion == Criterion.ENTROPY else nats


@jit_kernel
def _fill_statistics(tree: Tree, criterion: int, n_outputs: int, result: NodeStatistics) -> None:
    values, impurity, gain = result
    weight = tree.weight
    for node in range(len(tree.feature) - 1, -1, -1):
        row, left = tree.value_row[node], tree.child[node]
        right = left + 1
        child_impurity = 0.0
        if left != LEAF:
            child_impurity = weight[left] * impurity[left] + weight[right] * impurity[right]
        if row == DERIVED:
            # The node's own weight may round to less than a child's, which would give a negative fraction.
            decrease, right_fraction = 0.0, weight[right] / (weight[left] + weight[right])
            for column in range(values.shape[1]):
                left_value, right_value = values[left, column], values[right, column]
                mean = values[node, column] = left_value + (right_value - left_value) * right_fraction
                decrease += weight[left] * _compute_divergence(criterion, left_value, mean)
                decrease += weight[right] * _compute_divergence(criterion, right_value, mean)
            gain[node] = max(decrease, 0.0) / n_outputs
            impurity[node] = (child_impurity + gain[node]) / weight[node]
        elif row <= PURE:
            values[node, PURE - row] = 1.0
        else:
            for column in range(values.shape[1]):
                values[node, column] = tree.values[row, column]
            impurity[node] = tree.impurity[row]
            if left != LEAF:
                gain[node] = max(weight[node] * impurity[node] - child_impurity, 0.0)
