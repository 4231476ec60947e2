import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tanoak import RandomForestClassifier
from tanoak.methods import (
    AutoencoderForestClassifier,
    FeatureClusterForestClassifier,
    PCAForestClassifier,
    _composite,
)

X, Y = load_breast_cancer(return_X_y=True)


@pytest.mark.parametrize("standardize", [False, True])
def test_pca_rf_matches_a_pipeline_of_scikit_learn_pca_and_a_forest(standardize):
    forest = RandomForestClassifier(40, random_state=0)
    model = PCAForestClassifier.as_published(forest=forest, standardize=standardize).fit(X[:400], Y[:400])
    reference = make_pipeline(
        StandardScaler(with_std=standardize), PCA(0.98), clone(forest).set_params(oob_score=True)
    )
    reference.fit(X[:400], Y[:400])
    assert model.n_components_ == reference[1].n_components_
    np.testing.assert_allclose(model.predict_proba(X[400:]), reference.predict_proba(X[400:]))
    assert model.validation_score_ == model.oob_score_ == reference[2].oob_score_


def test_published_en_rf_is_a_forest_on_wide_unsupervised_codes():
    model, reversed_model = (
        AutoencoderForestClassifier.as_published(random_state=0).fit(X, y) for y in (Y, Y[::-1])
    )
    codes = model.autoencoder_.transform(X)
    np.testing.assert_array_equal(codes, reversed_model.autoencoder_.transform(X))
    assert model.model_.n_features_in_ == codes.shape[1] >= X.shape[1]
    np.testing.assert_array_equal(
        model.predict_proba(X), clone(model.model_).fit(codes, Y).predict_proba(codes)
    )
    assert model.oob_score_ > 0.92


def test_published_km_fcm_rf_is_200_c45_trees_on_the_ordered_features():
    model = FeatureClusterForestClassifier.as_published(cv=None, random_state=0).fit(X, Y)
    selected = X[:, model.selector_.order_]
    forest = RandomForestClassifier(
        200, algorithm="c45", voting="hard", random_state=model.model_.random_state
    )
    np.testing.assert_array_equal(model.predict_proba(X), forest.fit(selected, Y).predict_proba(selected))
    assert selected.shape[1] < 15
    assert np.isnan(model.validation_score_)


@pytest.mark.parametrize("uses_screening", [False, True])
def test_a_supervised_autoencoder_is_selected_when_it_improves_the_score(uses_screening, monkeypatch):
    if uses_screening:
        monkeypatch.setattr(_composite, "_SCREENING_ROWS", 300)
    X = make_classification(1500, 30, n_redundant=0, random_state=0)[0]
    y = X @ np.random.default_rng(0).normal(size=30) > 0
    model = AutoencoderForestClassifier(forest=RandomForestClassifier(30), cv=2, random_state=0).fit(
        X[:700], y[:700]
    )
    baseline = RandomForestClassifier(30, random_state=0).fit(X[:700], y[:700])
    assert model.autoencoder_.supervision > 0
    assert model.score(X[700:], y[700:]) > baseline.score(X[700:], y[700:]) + 0.05
    assert model.validation_score_ == pytest.approx(model.score(X[700:], y[700:]), abs=0.06)
