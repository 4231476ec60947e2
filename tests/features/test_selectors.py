import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, davies_bouldin_score

from tanoak import RandomForestRegressor
from tanoak.features import FeatureClusterSelector, OOBFeatureEliminator


@pytest.fixture(scope="module")
def blocks():
    """Four blocks of nine correlated features, and three classes that depend on two of the blocks."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(150, 4))
    X = factors.repeat(9, axis=1) + rng.uniform(0.2, 0.6, 36) * rng.normal(size=(150, 36))
    y = np.digitize(factors[:, 0] + 0.5 * factors[:, 1], [-0.5, 0.5])
    return X * rng.uniform(1, 100, 36), y


@pytest.fixture(scope="module")
def selector(blocks):
    return FeatureClusterSelector(threshold=0.3, random_state=0).fit(*blocks)


def test_clustering_with_the_lowest_davies_bouldin_index_is_selected(blocks, selector):
    centered = blocks[0] - blocks[0].mean(axis=0)
    index = davies_bouldin_score((centered / np.linalg.norm(centered, axis=0)).T, selector.clusters_)
    assert index == pytest.approx(min(candidate.davies_bouldin for candidate in selector.candidates_))


def test_both_methods_are_evaluated_at_each_default_cluster_count(selector):
    assert {(c.method, c.n_clusters) for c in selector.candidates_} == {
        (method, count) for method in ("kmeans", "fuzzy") for count in (3, 4, 5, 6)
    }


def test_clusters_recover_the_correlated_blocks(selector):
    assert adjusted_rand_score(selector.clusters_, np.arange(36) // 9) == 1


@pytest.fixture(scope="module")
def relevance(blocks):
    """Each feature's maximum absolute correlation with a class indicator, with one row per block."""
    X, y = blocks
    values = [max(abs(np.corrcoef(column, y == label)[0, 1]) for label in range(3)) for column in X.T]
    return np.reshape(values, (4, 9))


def test_relevance_is_the_maximum_correlation_with_a_class(selector, relevance):
    np.testing.assert_allclose(selector.relevance_, relevance.ravel())


def test_features_above_their_clusters_threshold_are_selected(blocks, selector, relevance):
    X, _ = blocks
    expected = relevance > relevance.mean(axis=1, keepdims=True) + 0.3 * relevance.std(axis=1, keepdims=True)
    np.testing.assert_array_equal(selector.support_, expected.ravel())
    np.testing.assert_array_equal(selector.transform(X), X[:, expected.ravel()])


def test_most_relevant_feature_of_each_cluster_is_selected_at_any_threshold(blocks, relevance):
    selector = FeatureClusterSelector(threshold=100, random_state=0).fit(*blocks)
    assert (
        selector.get_support(indices=True).tolist() == (relevance.argmax(axis=1) + 9 * np.arange(4)).tolist()
    )


def test_order_is_round_robin_over_clusters_by_importance(selector):
    features = pd.DataFrame({"cluster": selector.clusters_, "importance": selector.importances_})
    selected = features[selector.support_]
    selected["rank"] = selected.groupby("cluster").importance.rank(ascending=False, method="first")
    expected = selected.sort_values(["rank", "importance"], ascending=[True, False])
    np.testing.assert_array_equal(selector.importances_[selector.order_], expected.importance)
    assert selector.order_[0] < 9


def test_collapsed_fuzzy_partition_is_rejected():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 300)), rng.integers(2, size=40)
    selector = FeatureClusterSelector(method="fuzzy", n_clusters=9, random_state=0).fit(X, y)
    assert selector.candidates_[0] == ("fuzzy", 9, 2.0, np.inf)
    assert selector.clustering_.fuzzifier < 1.5
    assert np.bincount(selector.clusters_).min() > 5


@pytest.fixture(scope="module")
def regression_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    return X, 3 * X[:, 0] + 2 * X[:, 4] + 0.2 * rng.normal(size=300)


def test_drop_one_removes_each_feature_whose_absence_lowers_the_error(regression_data):
    X, y = regression_data
    params = {"n_estimators": 40, "max_features": 0.5, "random_state": 3}

    def compute_oob_error(columns):
        forest = RandomForestRegressor(oob_score=True, **params).fit(X[:, columns], y)
        return np.mean((forest.oob_prediction_ - y) ** 2)

    model = OOBFeatureEliminator(RandomForestRegressor(**params), verify=False).fit(X, y)
    ablation_errors = np.array([compute_oob_error(np.arange(6) != j) for j in range(6)])
    assert model.curves_.shape == (6, 40)
    np.testing.assert_allclose(model.curves_[:, -1], ablation_errors)
    assert model.baseline_curve_[-1] == pytest.approx(compute_oob_error(np.arange(6)))
    np.testing.assert_array_equal(model.support_, ablation_errors >= compute_oob_error(np.arange(6)))


def test_verify_keeps_a_copy_of_a_duplicated_feature():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))[:, [0, 0, 0, 0, 1]]
    y, forest = X[:, 0] + 2 * X[:, 4], RandomForestRegressor(30, max_features=1, min_samples_leaf=5)
    assert not OOBFeatureEliminator(forest, verify=False, random_state=0).fit(X, y).support_[:4].any()
    assert OOBFeatureEliminator(forest, random_state=0).fit(X, y).support_[:4].any()


def test_importance_mode_reduces_a_wide_table_in_few_fits(regression_data):
    X = np.hstack([regression_data[0], np.random.default_rng(1).normal(size=(300, 94))])
    model = OOBFeatureEliminator(RandomForestRegressor(30, max_features=0.3), random_state=0).fit(
        X, regression_data[1]
    )
    assert len(model.curves_) < 15
    assert {0, 4} <= set(model.get_support(indices=True))
    assert model.support_.sum() <= 5
