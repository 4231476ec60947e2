"""QuickScorer, against the general traversal."""

import numpy as np
import pytest

from tanoak import ExtraTreesRegressor
from tanoak._engine.inference import shallow
from tanoak._engine.inference.predict import InfinityError, predict_means


def fit_forest(leaf_count, n_features=5, decimals=9):
    X = np.random.default_rng(0).normal(size=(3000, n_features))
    forest = ExtraTreesRegressor(9, max_leaf_nodes=leaf_count, max_features=1, random_state=0)
    forest = forest.fit(X, X[:, 0]).forest_
    # Rounding gives many sibling leaves equal values.
    return forest.replace_trees([tree._replace(values=tree.values.round(decimals)) for tree in forest]), X


@pytest.mark.parametrize("leaf_count", [2, 64, 65, 129, 256])
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.float32, np.int64])
def test_means_are_bit_identical_to_the_general_traversal(monkeypatch, leaf_count, decimals, layout):
    forest, X = fit_forest(leaf_count, decimals=decimals)
    X = layout(X[:2051])
    expected = predict_means(forest, X, 1)
    monkeypatch.delattr(shallow, "predict_means")
    np.testing.assert_array_equal(shallow.predict_shallow_means(forest, X, 1), expected)


def test_missing_values_and_threads_give_the_same_means():
    forest, X = fit_forest(70, 40)
    X = np.tile(X, (4, 1))
    X[-700::3, ::2] = np.nan
    np.testing.assert_array_equal(shallow.predict_shallow_means(forest, X, 3), predict_means(forest, X, 1))


def test_larger_trees_take_the_general_traversal():
    forest, X = fit_forest(257)
    np.testing.assert_array_equal(shallow.predict_shallow_means(forest, X, 1), predict_means(forest, X, 1))


def test_infinity_is_an_error():
    forest, X = fit_forest(5)
    X[-1, 2] = np.inf
    with pytest.raises(InfinityError):
        shallow.predict_shallow_means(forest, X, 1)
