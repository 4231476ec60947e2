"""`validation_score_` is at chance level on noise, and otherwise close to the test score."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.model_selection import TimeSeriesSplit

import tanoak
from tanoak import features, methods
from tanoak.methods._base import MethodData
from tanoak.methods._validation import cross_fit_blend, select_best_candidate

SUPERVISED_AUTOENCODER = features.SparseDenoisingAutoencoder(
    16, supervision=3.0, max_epochs=40, early_stopping=False
)


def make_models(kind):
    forest = getattr(tanoak, f"RandomForest{kind}")(30)
    selector = features.FeatureClusterSelector(n_clusters=3, forest=forest)
    return [
        getattr(methods, f"PCAForest{kind}")(forest=forest),
        getattr(methods, f"AutoencoderForest{kind}")(
            SUPERVISED_AUTOENCODER, keep_original=False, forest=forest
        ),
        getattr(methods, f"FeatureClusterForest{kind}")(selector, forest=forest),
        getattr(tanoak, f"AutoForest{kind}")(effort=0.5),
    ]


def fit_to_noise(model, seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(60) % 2 if hasattr(model, "predict_proba") else rng.normal(size=60)
    return clone(model).set_params(random_state=seed).fit(rng.normal(size=(60, 200)), y)


@pytest.mark.parametrize("model", make_models("Classifier"))
def test_validation_accuracy_is_at_chance_level_on_shuffled_labels(model):
    assert 0.42 < np.mean([fit_to_noise(model, seed).validation_score_ for seed in range(6)]) < 0.56


@pytest.mark.parametrize("model", make_models("Regressor"))
def test_validation_r2_is_near_zero_on_a_noise_target(model):
    assert np.mean([fit_to_noise(model, seed).validation_score_ for seed in range(4)]) < 0.02


@pytest.mark.parametrize("model", make_models("Classifier")[1:3])
def test_oob_score_is_unavailable_after_a_supervised_step(model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 200)), np.arange(60) % 2
    model = clone(model).set_params(random_state=0).fit(X, y)
    assert (
        clone(model.model_).set_params(n_estimators=300, oob_score=True).fit(model.features(X), y).oob_score_
        > 0.62
    )
    assert not hasattr(model.model_, "oob_score_")
    with pytest.raises(AttributeError, match="validation_score_"):
        _ = model.oob_score_


def test_cross_fitting_removes_selection_bias():
    rng = np.random.default_rng(0)
    data, scores = MethodData(None, np.arange(50) % 2, is_classification=True, n_classes=2), []
    for _ in range(30):
        outputs = np.eye(2)[rng.integers(2, size=(100, 50))]
        assert max(map(data.score_outputs, outputs)) > 0.6
        scores.append(
            data.score_outputs(cross_fit_blend(outputs, data, select_best_candidate, rng)[1].outputs)
        )
    assert np.mean(scores) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("model", make_models("Regressor")[1::2])
def test_the_validation_score_estimates_the_test_score(model):
    X, y = make_friedman1(3000, noise=1, random_state=0)
    model = clone(model).set_params(random_state=0).fit(X[:800], y[:800])
    assert model.validation_score_ == pytest.approx(model.score(X[800:], y[800:]), abs=0.08)


@pytest.mark.parametrize("model", make_models("Classifier"))
def test_copies_and_groups_are_held_out_together(model):
    rng = np.random.default_rng(0)
    groups = np.arange(100).repeat(4)
    X, y = rng.normal(size=(100, 8))[groups], (rng.permutation(100) % 2)[groups]
    model = clone(model).set_params(random_state=0)
    assert model.fit(X, y).validation_score_ < 0.65
    # Near copies are distinct rows, so only `groups` keeps them together.
    X += rng.normal(size=X.shape) / 100
    assert model.fit(X, y).validation_score_ > 0.85
    assert model.fit(X, y, groups=groups).validation_score_ < 0.65


def fit_with_time_series_split():
    X = np.arange(300.0)[:, None]
    return methods.PCAForestRegressor(cv=TimeSeriesSplit(2), random_state=0).fit(X, X[:, 0])


def test_a_time_series_splitter_prevents_temporal_leakage():
    model = fit_with_time_series_split()
    assert model.validation_score_ < 0.1 < 0.99 < model.oob_score_


def test_a_model_with_a_splitter_can_be_saved(tmp_path):
    model = fit_with_time_series_split()
    tanoak.save(model, tmp_path / "model")
    assert tanoak.load(tmp_path / "model").validation_score_ == model.validation_score_
