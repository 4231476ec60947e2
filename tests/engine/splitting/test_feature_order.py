"""Nodes draw their features uniformly, and independently of the order of growth."""

import numpy as np
import pytest
from scipy.stats import chisquare

from tanoak._engine.sampling import Sampler
from tanoak._engine.splitting.feature_order import (
    build_permutation_table,
    draw_feature_order,
    get_drawn_feature,
)
from tanoak._model.forest import LEAF, Criterion
from tests.engine.oracle import grow_from_arrays


def draw_orders(distinct_counts, n_nodes, n_positions):
    table = build_permutation_table(np.array(distinct_counts, np.int32), 7)
    with np.errstate(over="ignore"):
        orders = [
            draw_feature_order(table, seed) for seed in np.random.default_rng(0).integers(0, 2**52, n_nodes)
        ]
    return np.array([[get_drawn_feature(table, order, i) for i in range(n_positions)] for order in orders])


def list_splits(tree):
    """Return each split's feature and threshold by its path from the root."""
    splits, stack = {}, [(0, "")]
    while stack:
        node, path = stack.pop()
        if tree.feature[node] != LEAF:
            splits[path] = tree.feature[node], tree.threshold[node]
            stack += [(tree.child[node], path + "L"), (tree.child[node] + 1, path + "R")]
    return splits


@pytest.mark.parametrize("n_varying", [1, 2, 7, 512, 513, 1500])
def test_an_order_is_a_permutation_of_the_non_constant_features(n_varying):
    orders = draw_orders([1, 0] + [2] * n_varying, 5, n_varying)
    assert (np.sort(orders) == 2 + np.arange(n_varying)).all()


@pytest.mark.parametrize(
    ("n_features", "varying"), [(3, [0, 1, 2]), (12, [0, 1, 8]), (40, [0, 1, 2, 16, 33])]
)
def test_each_pair_of_varying_features_is_drawn_first_equally_often(n_features, varying):
    orders = draw_orders([2] * n_features, 4000, n_features)
    drawn = orders[np.isin(orders, varying)].reshape(len(orders), -1)
    counts = np.unique(drawn[:, :2], axis=0, return_counts=True)[1]
    assert len(counts) == len(varying) * (len(varying) - 1)
    assert chisquare(counts).pvalue > 1e-3


def test_a_feature_of_a_wide_table_has_no_fixed_successor():
    orders = draw_orders([2] * 1100, 4000, 2)
    # 4,000 independent draws from 1.2 million pairs repeat about 7 times.
    assert len(np.unique(orders, axis=0)) > 3970


def test_best_first_growth_finds_the_splits_of_depth_first_growth():
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 20)) < rng.random(20), rng.normal(size=300)
    options = {"max_features": 3, "sampler": Sampler(3, 300, (300,))}
    depth_first = list_splits(grow_from_arrays(X, y, Criterion.SQUARED_ERROR, **options).get_tree(0))
    best_first = list_splits(
        grow_from_arrays(X, y, Criterion.SQUARED_ERROR, max_leaf_nodes=60, **options).get_tree(0)
    )
    assert len(best_first) == 59
    assert best_first.items() <= depth_first.items()
