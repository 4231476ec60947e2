"""RandomTreesEmbedding against scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import tanoak
from tanoak import RandomTreesEmbedding
from tests.estimators.test_isolation import FIXTURES, make_frame, make_rows


@parametrize_with_checks([RandomTreesEmbedding(5)])
def test_sklearn_checks(estimator, check):
    check(estimator)


def test_parameters_and_defaults_include_sklearns():
    expected = sklearn.ensemble.RandomTreesEmbedding().get_params()
    assert expected.items() <= RandomTreesEmbedding().get_params().items()


@pytest.mark.parametrize("X", [make_rows(), make_frame()], ids=["numbers", "frame"])
def test_embedding_is_the_one_hot_encoding_of_the_leaves(X):
    embedding = RandomTreesEmbedding(8, random_state=0)
    actual, leaves, encoder = embedding.fit_transform(X), embedding.apply(X), OneHotEncoder()
    assert (actual != encoder.fit_transform(leaves)).nnz == 0
    assert (actual != embedding.one_hot_encoder_.transform(leaves)).nnz == 0
    names = [name.replace("x", "randomtreesembedding_") for name in encoder.get_feature_names_out()]
    assert embedding.get_feature_names_out().tolist() == names


@pytest.mark.parametrize("params", [{}, {"min_samples_leaf": 20}, {"max_depth": None, "max_leaf_nodes": 12}])
def test_leaf_counts_agree_with_sklearn(params):
    actual, expected = (
        library.RandomTreesEmbedding(300, random_state=0, **params).fit_transform(make_rows()).shape[1]
        for library in (tanoak, sklearn.ensemble)
    )
    assert actual == pytest.approx(expected, rel=0.12)


def test_every_categorical_feature_is_split():
    X = make_frame()
    features = RandomTreesEmbedding(200, max_depth=1, random_state=0).fit(X).forest_.arrays.feature
    assert (np.bincount(features[features >= 0], minlength=3) > 40).all()


def test_circles_become_linearly_separable_in_a_saved_pipeline(tmp_path):
    X, y = make_circles(200, factor=0.5, noise=0.05, random_state=0)
    pipeline = make_pipeline(RandomTreesEmbedding(random_state=0), LogisticRegression()).fit(X[:100], y[:100])
    tanoak.save(pipeline[0], tmp_path / "embedding.tanoak")
    assert pipeline[1].score(tanoak.load(tmp_path / "embedding.tanoak").transform(X[100:]), y[100:]) > 0.95


def test_dense_output_can_be_a_dataframe():
    X = make_frame()
    embedding = RandomTreesEmbedding(3, sparse_output=False).set_output(transform="pandas")
    output = embedding.fit_transform(X)
    assert isinstance(output, pd.DataFrame) and (output.sum(axis=1) == 3).all()


def test_warm_start_and_threads_give_the_trees_of_one_fit():
    X = make_frame()
    embedding = RandomTreesEmbedding(3, warm_start=True, random_state=0, n_jobs=1).fit(X)
    expected = RandomTreesEmbedding(9, random_state=0, n_jobs=3).fit_transform(X)
    assert (embedding.set_params(n_estimators=9).fit_transform(X) != expected).nnz == 0


def test_saved_fixtures_still_transform():
    saved = tanoak.load(FIXTURES / "embedding.tanoak").transform(make_frame())
    pickled = pickle.loads((FIXTURES / "embedding.pickle").read_bytes()).transform(make_frame())
    assert (saved != pickled).nnz == 0 and (saved.sum(axis=1) == 3).all()


def test_the_gpu_is_refused_by_name():
    with pytest.raises(ValueError, match=r"RandomTreesEmbedding .* does not support the GPU"):
        RandomTreesEmbedding(device="cuda").fit(make_rows())
