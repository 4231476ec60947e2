import numpy as np
import pytest
from scipy import sparse

import tanoak
from tanoak._model.forest import LEAF
from tanoak.analysis._nodes import replace_leaf_values
from tanoak.analysis._tree_shap import compute_tree_shap
from tests.analysis import shapley_oracle as oracle


def test_a_group_of_features_is_one_player():
    X = np.random.default_rng(0).normal(size=(200, 7))
    model = tanoak.RandomForestRegressor(2, max_features=2, random_state=0).fit(X, X[:, 0] * X.sum(axis=1))
    groups, background = np.array([2, 0, 0, 1, 2, 0, 4]), X[100:110]
    actual, _ = compute_tree_shap(model.forest_, X[:1], 1, groups=groups, interactions=True)
    expected = oracle.compute_interactions(oracle.create_path_game(model.forest_, X[0], groups), 5)
    np.testing.assert_allclose(actual[0], expected, atol=1e-12)

    def compute_payoff(coalition):
        return model.predict(np.where(np.isin(groups, list(coalition)), X[0], background)).mean(keepdims=True)

    actual, _ = compute_tree_shap(
        model.forest_, X[:1], 1, groups=groups, background=background, interactions=True
    )
    np.testing.assert_allclose(actual[0], oracle.compute_interactions(compute_payoff, 5), atol=1e-12)


def test_replaced_leaf_values_are_explained(data):
    forest = data.classifier.forest_
    node_values = np.random.default_rng(0).normal(size=(len(forest.arrays.child), 2))
    X = tanoak.analysis.shap_values(data.classifier, data.X_test).data
    values, base = compute_tree_shap(replace_leaf_values(forest, node_values), X, 1)
    expected = node_values[data.classifier.apply(data.X_test) + forest.starts[:-1, 0]].mean(axis=1)
    np.testing.assert_allclose(base + values.sum(axis=1), expected, atol=1e-12)


@pytest.mark.parametrize("n_nonzero_leaves", [1, 2, 1000])
def test_few_dense_leaves_among_zero_leaves_add_up(n_nonzero_leaves):
    X = np.arange(256.0)[:, None]
    model = tanoak.DecisionTreeRegressor().fit(X, X[:, 0])
    leaves = np.flatnonzero(model.forest_.arrays.child == LEAF)
    node_values = np.zeros((len(model.forest_.arrays.child), 300))
    node_values[leaves[::-1][:n_nonzero_leaves]] = 1 + np.arange(300)
    values, base = compute_tree_shap(replace_leaf_values(model.forest_, node_values), X, 1)
    np.testing.assert_allclose(base + values[:, 0], node_values[model.apply(X)], atol=1e-10)


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize("n_features", [16, 17, 120])
def test_deep_trees_match_the_recurrence_over_coalition_sizes(n_features, has_background):
    rng = np.random.default_rng(0)
    X = np.vstack([np.eye(n_features), np.zeros(n_features)])
    model = tanoak.DecisionTreeRegressor(random_state=0).fit(X, rng.normal(size=len(X)))
    assert model.get_depth() == n_features
    rows = (rng.random((9, n_features)) < np.linspace(0, 1, 9)[:, None] ** 3).astype(float)
    background = rows[3:4] if has_background else None
    values, _ = compute_tree_shap(model.forest_, sparse.csr_array(rows), 1, background=background)
    matrices, _ = compute_tree_shap(model.forest_, rows, 1, background=background, interactions=True)
    for index in (0, 2, 8):
        first, second = model.tree_.feature[model.tree_.feature >= 0][[1, -3]]
        expected = [
            oracle.compute_index_by_leaves(
                model.forest_, rows[index], members, rows[3] if has_background else None
            )
            for members in ([first], [second], [first, second])
        ]
        actual = values[index, first, 0], values[index, second, 0], 2 * matrices[index, first, second, 0]
        np.testing.assert_allclose(actual, expected, atol=1e-13)
    np.testing.assert_allclose(matrices.sum(axis=2), values, atol=1e-13)


def test_shifting_the_target_only_shifts_the_base(data):
    y = np.round(data.y * 8) / 8
    results = [
        tanoak.analysis.shap_values(
            tanoak.DecisionTreeRegressor(random_state=0).fit(data.X, y + shift), data.X_test
        )
        for shift in (0, 2**40)
    ]
    np.testing.assert_allclose(results[1].values, results[0].values, atol=1e-12)


@pytest.mark.parametrize("interactions", [False, True])
@pytest.mark.parametrize("forest_class", [tanoak.ExtraTreesRegressor, tanoak.ExtraTreesClassifier])
def test_every_block_size_gives_the_same_bits_on_long_paths(forest_class, interactions):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(300, 24)) ** 3
    forest = forest_class(3, max_features=1, random_state=0).fit(X, rng.integers(2, size=300)).forest_
    expected, _ = compute_tree_shap(forest, X[:100], 1, interactions=interactions)
    for n_rows in (0, 1, 2, 16, 17, 32, 33, 96, 97):
        actual, _ = compute_tree_shap(forest, X[:n_rows], 1, interactions=interactions)
        np.testing.assert_array_equal(actual, expected[:n_rows])


def test_two_classes_match_brute_force(data):
    model = tanoak.RandomForestClassifier(2, min_samples_leaf=2, random_state=0).fit(data.X, data.y > 2)
    result = tanoak.analysis.shap_values(model, data.X_test)
    expected = oracle.compute_interactions(oracle.create_path_game(model.forest_, result.data[0]), 4)
    np.testing.assert_allclose(result.values[0], expected.sum(axis=1), atol=1e-12)


@pytest.mark.parametrize("interactions", [False, True])
@pytest.mark.parametrize("background", [None, np.ones((2, 3))])
def test_trees_without_splits_have_zero_values(background, interactions):
    forest = tanoak.RandomForestClassifier(2).fit(np.zeros((4, 3)), [0, 1, 2, 2]).forest_
    values, base = compute_tree_shap(forest, np.eye(3), 1, background=background, interactions=interactions)
    assert not values.any()
    assert base.sum() == pytest.approx(1)
