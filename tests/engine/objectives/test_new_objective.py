"""A new criterion is one class: the tree builder needs no change for it."""

import numpy as np
import pytest

from tanoak._engine.objectives.additive import AdditiveObjective
from tanoak._engine.objectives.registry import OBJECTIVES
from tanoak._jit.decorators import jit_inline
from tanoak._model.forest import LEAF, Criterion
from tests.engine.oracle import (
    bin_into_classes,
    compute_left_mask,
    enumerate_splits,
    grow_from_arrays,
    iterate_node_rows,
    make_edge_case_data,
)


class MisclassificationObjective(AdditiveObjective):
    @jit_inline
    def compute_gain(self, builder, left_weight, right_weight, gain_to_beat):
        left = right = parent = 0.0
        for statistic in range(builder.node.n_statistics):
            total, left_sum = builder.node.totals[statistic], builder.statistics.left_sums[statistic]
            left, right, parent = max(left, left_sum), max(right, total - left_sum), max(parent, total)
        return left + right - parent


def count_correct(y, left_mask):
    return np.bincount(y[left_mask]).max() + np.bincount(y[~left_mask]).max()


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_every_split_is_the_best_under_the_new_criterion(monkeypatch, missing_fraction):
    monkeypatch.setitem(OBJECTIVES, Criterion.GINI, MisclassificationObjective)
    X, signal = make_edge_case_data(120, 0, missing_fraction)
    y = bin_into_classes(signal, 3)
    tree = grow_from_arrays(X, y, Criterion.GINI, max_depth=4).get_tree(0)
    assert len(tree.feature) > 10
    for node, rows in iterate_node_rows(tree, X, np.arange(len(X))):
        if tree.feature[node] != LEAF:
            splits = np.concatenate([enumerate_splits(values, False) for values in X[rows].T])
            actual = count_correct(y[rows], compute_left_mask(tree, node, X[rows, tree.feature[node]]))
            assert actual == max(count_correct(y[rows], left_mask) for left_mask in splits)
