"""Leaf membership reproduces the statistics that growth stored in each leaf."""

import numpy as np
import pytest

from tanoak._engine.inference.leaf_membership import iterate_leaf_membership
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tanoak._model.node_statistics import compute_node_statistics
from tests.engine.oracle import grow_from_arrays, trace_leaves

ROW_COUNT = 600
WEIGHTS = np.random.default_rng(1).uniform(0.5, 4, ROW_COUNT)
SAMPLERS = {
    "bootstrap": Sampler(0, ROW_COUNT, (ROW_COUNT,)),
    "weighted bootstrap": Sampler(0, ROW_COUNT, (ROW_COUNT,), weights=WEIGHTS),
    "weighted subsample": Sampler(0, ROW_COUNT, (300,), replace=False, weights=WEIGHTS),
}


@pytest.fixture(params=[0, 150], ids=["numeric", "categorical"])
def category_count(request):
    return request.param


@pytest.fixture(params=SAMPLERS.values(), ids=SAMPLERS)
def grown_forest(request, category_count):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(150, size=ROW_COUNT), rng.normal(size=ROW_COUNT)]
    y = X[:, 0] % 3 + X[:, 1] + rng.normal(size=ROW_COUNT)
    forest = grow_from_arrays(
        X, y, Criterion.SQUARED_ERROR, [category_count, 0], request.param, trees=3, min_samples_leaf=4
    )
    return forest, X, y, list(iterate_leaf_membership(forest, X, y[:, None], request.param, 1))


def test_weighted_member_means_equal_the_leaf_values(grown_forest):
    forest, _, y, memberships = grown_forest
    assert len(memberships) == len(forest)
    for index, (leaves, draw_counts, weights) in enumerate(memberships):
        tree = forest.get_tree(index)
        is_leaf = tree.feature == LEAF
        np.testing.assert_array_equal(np.bincount(leaves, draw_counts > 0)[is_leaf], tree.n_rows[is_leaf])
        means = np.bincount(leaves, weights * y)[is_leaf] / np.bincount(leaves, weights)[is_leaf]
        np.testing.assert_allclose(means, compute_node_statistics(forest, index).values[is_leaf, 0])


def test_oob_rows_have_their_predicted_leaf_and_no_weight(grown_forest):
    forest, X, _, memberships = grown_forest
    for membership, expected_leaves in zip(memberships, trace_leaves(forest, X).T, strict=True):
        is_oob = membership.draw_counts == 0
        np.testing.assert_array_equal(membership.leaves[is_oob], expected_leaves[is_oob])
        assert not membership.weights[is_oob].any()
