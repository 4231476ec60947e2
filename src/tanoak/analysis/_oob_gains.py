"""The gain of each split on a tree's out-of-bag rows, for the unbiased mean decrease in impurity."""

from collections.abc import Iterator

import numpy as np

from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import LEAF, Tree
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._utils.arrays import Floats, Int32s, Int64s
from tanoak._utils.thread_pool import map_ordered
from tanoak.analysis._fitted_model import FittedModel, LeafAssignment
from tanoak.analysis._nodes import get_class_offsets
from tanoak.estimators import TrainingData


def iterate_oob_gains(model: FittedModel, data: TrainingData) -> Iterator[Floats]:
    """Yield each tree's gains, of shape (1, n_features), or (0, n_features) if it has no out-of-bag row."""
    # Unlike `model.forest`, this keeps its class probabilities under hard voting.
    trees, names = model.estimator.forest_, model.feature_names
    class_offsets = get_class_offsets(trees)
    # Centring prevents cancellation for a target with a large offset.
    targets = data.y - (0.0 if trees.n_classes else np.median(data.y, axis=0))

    def compute_tree_gains(task: tuple[int, LeafAssignment]) -> Floats:
        index, (rows, leaves) = task
        values, gains = compute_node_statistics(trees, index).values, np.zeros((1, len(names)))
        if not len(rows):
            return gains[:0]
        counts, sums = np.zeros(len(values)), np.zeros(values.shape)
        _sum_leaf_targets(class_offsets, rows, leaves, targets, counts, sums)
        _compute_oob_gains(trees.get_tree(index), values, counts, sums, gains[0])
        return gains / trees.n_outputs

    return map_ordered(compute_tree_gains, enumerate(model.iterate_oob_leaves(data)), model.n_threads)


@jit_kernel
def _sum_leaf_targets(
    class_offsets: Int64s, rows: Int64s, leaves: Int32s, y: Floats, counts: Floats, sums: Floats
) -> None:
    """Count the rows in each leaf, and sum their targets or class indicators."""
    for i in range(len(rows)):
        row, leaf = rows[i], leaves[i]
        counts[leaf] += 1
        for output in range(y.shape[1]):
            if len(class_offsets) > 1:
                sums[leaf, class_offsets[output] + int(y[row, output])] += 1
            else:
                sums[leaf, output] += y[row, output]


@jit_kernel
def _compute_oob_gains(tree: Tree, values: Floats, counts: Floats, sums: Floats, gains: Floats) -> None:
    for node in range(len(counts) - 1, -1, -1):
        left, right = tree.child[node], tree.child[node] + 1
        if left == LEAF:
            continue
        counts[node] = counts[left] + counts[right]
        inner_product = 0.0
        for i in range(sums.shape[1]):
            sums[node, i] = sums[left, i] + sums[right, i]
            # The difference between the children's OOB means, times both of their counts.
            oob_difference = sums[left, i] * counts[right] - sums[right, i] * counts[left]
            inner_product += (values[left, i] - values[right, i]) * oob_difference
        if counts[node] > 0:
            gains[tree.feature[node]] += inner_product / counts[node]
    for feature in range(len(gains)):
        gains[feature] /= counts[0]
