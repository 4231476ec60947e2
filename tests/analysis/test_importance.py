import numpy as np
import pytest
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.datasets import load_wine, make_friedman1

import tanoak
from tanoak._jit.random import draw_random_bits
from tanoak.analysis import permutation_importance, unbiased_importance
from tanoak.analysis._permutation import _draw_donors


def compute_expected_importance(model, X, y, oob_mask, features):
    """Return the mean increase in squared error over all pairs of each tree's out-of-bag rows."""
    increases = []
    for tree, rows in zip(model.estimators_, oob_mask.T, strict=True):
        X_oob, y_oob = X[rows].reset_index(drop=True), y[rows]
        i, j = np.indices((len(X_oob), len(X_oob))).reshape(2, -1)
        X_permuted = X_oob.iloc[i].assign(**{name: X_oob[name].to_numpy()[j] for name in features})
        baseline = np.mean((tree.predict(X_oob) - y_oob) ** 2)
        increases.append(np.mean((tree.predict(X_permuted) - y_oob[i]) ** 2) - baseline)
    return np.mean(increases)


@pytest.mark.parametrize("features", [["size"], ["town"], ["age"], ["size", "town"]], ids=str)
def test_mean_over_permutations_matches_the_exact_expectation(data, get_draw_counts, features):
    model = tanoak.RandomForestRegressor(4, max_features=2, random_state=0).fit(data.X, data.y)
    trials = [
        permutation_importance(model, data.X, data.y, features={"group": features}, random_state=seed).mean[0]
        for seed in range(150)
    ]
    expected = compute_expected_importance(model, data.X, data.y, get_draw_counts(model) == 0, features)
    assert np.mean(trials) == pytest.approx(expected, abs=4 * np.std(trials) / np.sqrt(150))


@pytest.mark.filterwarnings("ignore:overflow")
def test_importance_equals_the_loss_increase_of_predicting_the_permuted_data():
    """Covers missing values, and category bitsets of one word and of several."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 150, 3000), rng.integers(0, 9, 3000), rng.normal(size=3000) * 1e18])
    y = rng.normal(size=150)[X[:, 0].astype(int)] + X[:, 1] % 2 + X[:, 2] / 1e18
    X[rng.random(X.shape) < 0.1] = np.nan
    model = tanoak.RandomForestRegressor(1, categorical_features=[0, 1], random_state=0).fit(X, y)
    rows, donors = np.zeros((2, 3001), np.int64)
    n_oob = _draw_donors(model.sampler_.count_draws(0) == 0, draw_random_bits(0, 0), rows, donors)
    rows, donors = rows[:n_oob], donors[:n_oob]
    inputs = [X[rows], *(np.where(np.arange(3) == feature, X[donors], X[rows]) for feature in range(3))]
    baseline, *losses = (np.mean((model.predict(matrix) - y[rows]) ** 2) for matrix in inputs)
    np.testing.assert_allclose(permutation_importance(model, X, y).mean, np.array(losses) - baseline)


def test_single_pass_equals_one_call_per_feature(data):
    result = permutation_importance(data.classifier, data.X, data.labels)
    assert result.names == list(data.X)
    for name, importance in zip(result.names, result.mean, strict=True):
        expected = permutation_importance(data.classifier, data.X, data.labels, features={name: name})
        assert importance == pytest.approx(expected.mean[0])


def test_std_error_equals_that_of_the_per_tree_importances(data, monkeypatch):
    def compute_importance(n_trees):
        model = tanoak.RandomForestRegressor(n_trees, random_state=0).fit(data.X, data.y)
        return permutation_importance(model, data.X, data.y)

    per_tree = np.diff([np.zeros(4), *(n * compute_importance(n).mean for n in range(1, 6))], axis=0)
    monkeypatch.setattr("tanoak.analysis.importance._BATCH_SIZE", 600)
    np.testing.assert_allclose(compute_importance(5).std_error, per_tree.std(axis=0, ddof=1) / np.sqrt(5))


@pytest.fixture(scope="module")
def three_class_importance():
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = np.where(X[:, 0] > 0.5, "a", np.where(X[:, 1] > 0, "b", "c"))
    model = tanoak.RandomForestClassifier(60, max_features=None, random_state=0).fit(X, y)
    return y, permutation_importance(model, X, y, per_row=True)


def test_per_class_importance_is_zero_for_a_class_that_ignores_the_feature(three_class_importance):
    _, result = three_class_importance
    # Permuting x1 changes class b or c with probability 0.5, and never class a.
    np.testing.assert_allclose(result.per_class[1], [0, 0.5, 0.5], atol=0.05)


def test_per_row_importance_averages_to_the_per_class_importance(three_class_importance):
    y, result = three_class_importance
    class_means = [result.per_row[y == label].mean(axis=0) for label in "abc"]
    np.testing.assert_allclose(np.transpose(class_means), result.per_class, atol=0.02)


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_matrix, np.asfortranarray, np.float32])
def test_importance_is_independent_of_the_input_layout(convert):
    X = np.random.default_rng(0).poisson(0.5, (200, 9)).astype(float)
    y = X[:, 0] - X[:, 8]
    model = tanoak.RandomForestRegressor(5, random_state=0)
    expected = permutation_importance(model.fit(X, y), X, y).mean
    actual = permutation_importance(model.fit(convert(X), y), convert(X), y).mean
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("compute_importance", [permutation_importance, unbiased_importance])
def test_importance_is_independent_of_the_thread_count(compute_importance):
    X, y = make_friedman1(20_000, random_state=0)
    model = tanoak.RandomForestRegressor(20, max_depth=5, random_state=0).fit(X, y)
    serial, parallel = (compute_importance(model.set_params(n_jobs=n), X, y).mean for n in (1, 3))
    np.testing.assert_array_equal(parallel, serial)


def test_overlapping_feature_groups_are_rejected(data):
    with pytest.raises(ValueError, match="'age' is in both 'a' and 'b'"):
        permutation_importance(data.regressor, data.X, data.y, features={"a": ["size", "age"], "b": [2]})


def test_unbiased_importance_ranks_a_weak_binary_feature_above_high_cardinality_noise():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 2000), rng.normal(size=2000), rng.integers(0, 40, 2000)])
    y = rng.random(2000) < 0.35 + 0.3 * X[:, 0]
    model = tanoak.RandomForestClassifier(50, categorical_features=[2], random_state=0).fit(X, y)
    assert model.feature_importances_.argmin() == 0
    # The binary feature decreases the Gini impurity by 2 * 0.15^2.
    np.testing.assert_allclose(unbiased_importance(model, X, y).mean, [0.045, 0, 0], atol=0.012)


def test_unbiased_importance_is_invariant_to_a_target_offset(data):
    model = clone(data.regressor).fit(data.X, data.y + 1e9)
    expected = unbiased_importance(data.regressor, data.X, data.y).mean
    np.testing.assert_allclose(unbiased_importance(model, data.X, data.y + 1e9).mean, expected, atol=0.02)


def test_classification_importance_matches_r(run_r):
    X, y = load_wine(return_X_y=True)
    fit_code = "randomForest(m[-14], factor(m[[14]]), ntree = 2000, mtry = 3, importance = TRUE)"
    expected = run_r(f"importance({fit_code}, scale = FALSE)", np.column_stack([X, y]))
    model = tanoak.RandomForestClassifier(2000, max_features=3, random_state=0).fit(X, y)
    result = permutation_importance(model, X, y)
    assert spearmanr(result.mean, expected[:, 3]).statistic > 0.97
    np.testing.assert_allclose(result.mean, expected[:, 3], atol=0.015)
    np.testing.assert_allclose(result.per_class, expected[:, :3], atol=0.03)


def test_regression_importance_matches_r(run_r):
    X, y = make_friedman1(300, random_state=0)
    fit_code = "randomForest(m[-11], m[[11]], ntree = 1000, mtry = 3, nodesize = 1, importance = TRUE)"
    expected = run_r(f"importance({fit_code}, type = 1, scale = FALSE)", np.column_stack([X, y]))
    model = tanoak.RandomForestRegressor(1000, max_features=3, random_state=0).fit(X, y)
    np.testing.assert_allclose(permutation_importance(model, X, y).mean, expected, rtol=0.08, atol=0.35)
