import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

from tanoak.analysis import UnsupervisedForest, outlier_scores


@pytest.mark.parametrize("n_clusters", [2, 3, 5])
def test_blobs_are_recovered_regardless_of_feature_scale(n_clusters):
    X, y_true = make_blobs(900, 6, centers=n_clusters, random_state=1)
    X *= 10.0 ** np.arange(6)
    model = UnsupervisedForest(random_state=0, max_rows=400).fit(X[:600])
    assert model.n_clusters_ == n_clusters
    assert adjusted_rand_score(y_true[:600], model.labels_) > 0.97
    assert adjusted_rand_score(y_true[600:], model.predict(X[600:])) > 0.97


@pytest.fixture(scope="module")
def wine_clusters():
    return UnsupervisedForest(3, random_state=0).fit_predict(load_wine().data)


def test_wine_clusters_match_the_cultivars(wine_clusters):
    assert adjusted_rand_score(load_wine().target, wine_clusters) > 0.8


def test_clusters_are_numbered_in_descending_size(wine_clusters):
    assert (np.diff(np.bincount(wine_clusters)) <= 0).all()


def test_categorical_data_with_missing_values_is_clustered():
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, 2, 300)
    values = np.where(y_true[:, None] ^ (rng.random((300, 10)) < 0.1), "yes", "no")
    X = pd.DataFrame(values, columns=list("abcdefghij")).mask(rng.random((300, 10)) < 0.1)
    model = UnsupervisedForest(2, random_state=0).fit(X)
    assert adjusted_rand_score(y_true, model.labels_) > 0.9
    assert model.oob_score_ > 0.75


def test_independent_features_give_a_chance_level_oob_score():
    assert UnsupervisedForest(random_state=0).fit(np.random.default_rng(0).random((500, 4))).oob_score_ < 0.55


def test_row_that_violates_the_feature_dependence_is_the_top_outlier():
    X, _ = make_blobs(300, 6, centers=[[0] * 6, [9] * 6], random_state=0)
    X[7] = [0, 9, 0, 9, 0, 9]
    assert outlier_scores(UnsupervisedForest(2, random_state=0).fit(X), X).scores.argmax() == 7


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_identical_rows_form_one_cluster():
    assert not UnsupervisedForest(random_state=0).fit_predict(np.ones((30, 2))).any()
