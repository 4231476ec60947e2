"""The causal criterion against a brute-force search."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.objectives.causal import CausalObjective
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tests.engine.oracle import compute_left_mask, enumerate_splits, iterate_node_rows, make_edge_case_data


def grow_causal_tree(X, treatment, outcome, weights=None, min_rows=2):
    y, n_categories = np.column_stack([treatment, outcome]), np.zeros(X.shape[1], np.int32)
    training = rank_table(X, n_categories, y, (), 1, None, CausalObjective.derive_targets)
    params = TreeParams(Criterion.CAUSAL, X.shape[1], min_samples_leaf=min_rows)
    return grow_forest(training, params, Sampler(0, len(y), None, weights=weights), range(1), 1).get_tree(0)


def compute_causal_gains(left_masks, treatment, outcome, weights, min_rows):
    """Return the gain of each split by the paper's definition, or -inf if a child is invalid."""
    treatment = treatment - np.average(treatment, weights=weights)
    outcome = outcome - np.average(outcome, weights=weights)
    squares = weights @ treatment**2
    pseudo_outcomes = treatment * (outcome - treatment * (weights @ (treatment * outcome)) / squares)
    gains = np.zeros(len(left_masks))
    for side in left_masks, ~left_masks:
        side_weights = side * weights
        totals = side_weights.sum(axis=1)
        side_squares = side_weights @ treatment**2 - (side_weights @ treatment) ** 2 / totals
        arm_sizes = np.minimum((side & (treatment < 0)).sum(axis=1), (side & (treatment >= 0)).sum(axis=1))
        is_valid = (arm_sizes >= min_rows) & (side_squares >= 0.05 * squares * (1 - 1e-9))
        gains += np.where(is_valid, (side_weights @ pseudo_outcomes) ** 2 / totals, -np.inf)
    return gains


@pytest.mark.parametrize("weighting", ["none", "integer", "real"])
@pytest.mark.parametrize(
    ("is_binary", "missing_fraction", "min_rows"), [(True, 0, 5), (True, 0.1, 2), (False, 0.1, 3)]
)
def test_every_split_is_the_best_valid_one(weighting, is_binary, missing_fraction, min_rows):
    rng, (X, effects) = np.random.default_rng(1), make_edge_case_data(700, min_rows, missing_fraction)
    treatment = (rng.random(700) < 0.4) * 1.0 if is_binary else rng.standard_t(3, 700)
    outcome = effects * treatment + rng.normal(size=700)
    weights = {
        "none": np.ones(700),
        "integer": rng.integers(1, 4, 700) * 1.0,
        "real": rng.lognormal(size=700),
    }[weighting]
    tree = grow_causal_tree(X, treatment, outcome, weights, min_rows)
    assert len(tree.feature) > 30
    for node, rows in iterate_node_rows(tree, X, np.arange(700)):
        arguments = treatment[rows], outcome[rows], weights[rows], min_rows
        splits = np.concatenate([enumerate_splits(values, False) for values in X[rows].T])
        best_gain = compute_causal_gains(splits, *arguments).max()
        if tree.feature[node] == LEAF:
            assert best_gain == -np.inf
        else:
            left_mask = compute_left_mask(tree, node, X[rows, tree.feature[node]])
            assert compute_causal_gains(left_mask[None], *arguments)[0] == pytest.approx(best_gain, rel=1e-8)


def test_a_constant_effect_without_noise_gives_one_leaf():
    rng = np.random.default_rng(0)
    treatment = rng.normal(size=200)
    assert len(grow_causal_tree(rng.random((200, 3)), treatment, 0.3 * treatment + 0.1).feature) == 1


def test_a_sparse_matrix_grows_the_tree_of_its_dense_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 12)) * (rng.random((600, 12)) < np.repeat([0.2, 0.01], [3, 9]))
    dense, sparse = (
        grow_causal_tree(matrix, *np.random.default_rng(1).normal(size=(2, 600)))
        for matrix in (X, csr_array(X))
    )
    assert len(dense.feature) > 3
    np.testing.assert_array_equal(sparse.feature, dense.feature)
    np.testing.assert_array_equal(sparse.threshold, dense.threshold)
