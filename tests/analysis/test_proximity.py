import tracemalloc

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.datasets import load_wine

import tanoak
from tanoak.analysis import nearest_neighbors, outlier_scores, proximities


@pytest.mark.parametrize("has_query", [False, True])
def test_classic_proximity_is_the_fraction_of_shared_leaves(data, compare_leaves, has_query):
    actual = proximities(data.classifier, data.X, query=data.X_test if has_query else None).matrix
    expected = compare_leaves(data.classifier, data.X_test if has_query else data.X, data.X).mean(axis=2)
    np.testing.assert_allclose(actual.toarray(), expected)


def test_oob_proximity_uses_only_trees_where_both_rows_are_out_of_bag(data, get_draw_counts, compare_leaves):
    is_oob = get_draw_counts(data.classifier) == 0
    is_pair_oob = is_oob[:, None] & is_oob[None]
    shared_counts = (compare_leaves(data.classifier, data.X, data.X) & is_pair_oob).sum(axis=2)
    actual = proximities(data.classifier, data.X, data.labels, kind="oob").matrix.toarray()
    np.testing.assert_allclose(actual, shared_counts / is_pair_oob.sum(axis=2).clip(1))


def test_rfgap_weighted_targets_equal_the_oob_predictions(data):
    weights = proximities(data.regressor, data.X, data.y, kind="rfgap").matrix
    np.testing.assert_allclose(weights @ data.y, data.regressor.oob_prediction_)


def test_rfgap_weighted_targets_equal_the_query_predictions(data):
    weights = proximities(data.regressor, data.X, data.y, kind="rfgap", query=data.X_test).matrix
    np.testing.assert_allclose(weights @ data.y, data.regressor.predict(data.X_test))


@pytest.mark.parametrize(
    ("kind", "has_query"),
    [("classic", False), ("classic", True), ("oob", False), ("rfgap", False), ("rfgap", True)],
)
@pytest.mark.parametrize("k", [1, 7, 400])
def test_neighbors_are_the_largest_elements_of_the_proximity_matrix(data, kind, has_query, k):
    kwargs = {"y": data.labels, "kind": kind, "query": data.X_test if has_query else None}
    dense = proximities(data.classifier, data.X, **kwargs).matrix.toarray()
    if not has_query:
        np.fill_diagonal(dense, 0)
    dense = np.pad(dense, ((0, 0), (0, 100)))
    result = nearest_neighbors(data.classifier, data.X, k=k, **kwargs)
    np.testing.assert_allclose(result.proximity, -np.sort(-dense, axis=1)[:, :k])
    np.testing.assert_allclose(np.take_along_axis(dense, result.indices, axis=1), result.proximity)
    assert all(len(set(row[row >= 0])) == np.sum(row >= 0) for row in result.indices)


def test_neighbors_are_exact_in_trees_with_many_nodes(compare_leaves):
    X = np.random.default_rng(0).normal(size=(1500, 5))
    model = tanoak.RandomForestRegressor(15, random_state=0).fit(X, X.sum(axis=1))
    dense = compare_leaves(model, X, X).mean(axis=2) - np.eye(1500)
    np.testing.assert_allclose(nearest_neighbors(model, X, k=5).proximity, -np.sort(-dense, axis=1)[:, :5])


@pytest.fixture(scope="module")
def two_leaf_forest():
    X = np.arange(100_000)[:, None] % 2
    return tanoak.RandomForestClassifier(5, random_state=0).fit(X, X[:, 0]), X


def test_memory_use_is_not_quadratic_in_the_leaf_size(two_leaf_forest):
    model, X = two_leaf_forest
    nearest_neighbors(model, X[:10])
    tracemalloc.start()
    neighbors, scores = nearest_neighbors(model, X, k=3), outlier_scores(model, X, X[:, 0]).scores
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (neighbors.indices % 2 == X).all()
    assert not scores.any()
    assert peak_bytes < 150e6


def test_matrix_above_max_pairs_is_rejected(two_leaf_forest):
    with pytest.raises(ValueError, match=r"5,000,000,000 pairs.*nearest_neighbors"):
        proximities(*two_leaf_forest)


@pytest.mark.parametrize(("kind", "tolerance"), [("classic", 0.015), ("oob", 0.025)])
def test_proximities_match_a_forest_fitted_in_r(run_r, kind, tolerance):
    """OOB proximities have the larger variance, because they use about a seventh of the trees."""
    X, y = load_wine(return_X_y=True)
    options = f"ntree = 2000, mtry = 3, proximity = TRUE, oob.prox = {str(kind == 'oob').upper()}"
    code = f"f <- randomForest(m[-14], factor(m[[14]]), {options}); cbind(f$proximity, outlier(f))"
    expected = run_r(code, np.column_stack([X, y]))
    model = tanoak.RandomForestClassifier(2000, max_features=3, random_state=0).fit(X, y)
    assert np.abs(proximities(model, X, y, kind=kind).matrix.toarray() - expected[:, :-1]).mean() < tolerance
    if kind == "classic":
        assert spearmanr(outlier_scores(model, X, y).scores, expected[:, -1]).statistic > 0.98
