"""Out-of-bag results match held-out results under highly unequal weights."""

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.metrics import balanced_accuracy_score, recall_score

import tanoak
from tanoak import RandomForestClassifier, RandomForestRegressor, analysis


def make_imbalanced_table(row_count, seed, threshold=2.45):
    """Only column 0 is informative. The default `threshold` makes 4% of the rows positive."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, (1.3 * X[:, 0] + 0.55 * rng.normal(size=row_count) > threshold).astype(int)


X, y = make_imbalanced_table(4000, 0)
X_TEST, Y_TEST = make_imbalanced_table(20_000, 1)


@pytest.mark.parametrize(
    ("parameters", "sample_weight"),
    [
        ({"class_weight": "balanced"}, None),
        ({"class_weight": "balanced", "sampling": "stratified"}, None),
        ({"class_weight": {1: 100}, "max_samples": 0.5}, None),
        ({"sampling": "balanced", "max_samples": 4000}, None),
        ({}, np.where(y, 50.0, 1.0)),
    ],
)
def test_oob_results_include_heavily_weighted_rare_class(parameters, sample_weight):
    forest = RandomForestClassifier(oob_score=True, random_state=0, **parameters).fit(X, y, sample_weight)
    assert np.isfinite(forest.oob_decision_function_).all()
    assert forest.oob_score_ == pytest.approx(forest.score(X_TEST, Y_TEST), abs=0.01)
    oob_recall = recall_score(y, forest.oob_decision_function_.argmax(axis=1))
    assert oob_recall == pytest.approx(recall_score(Y_TEST, forest.predict(X_TEST)), abs=0.1)
    importance = analysis.permutation_importance(forest, X, y, sample_weight=sample_weight).mean
    assert importance[0] > 5 * np.abs(importance[1:]).max()
    sets = analysis.prediction_sets(forest, X, y, X_TEST, 0.95, sample_weight=sample_weight)
    assert sets.included[np.arange(len(Y_TEST)), Y_TEST].mean() == pytest.approx(0.95, abs=0.015)


def test_every_row_of_very_rare_class_has_oob_prediction():
    X, y = make_imbalanced_table(2000, 2, threshold=3.64)
    forest = RandomForestClassifier(class_weight="balanced", oob_score=True, random_state=0).fit(X, y)
    assert np.isfinite(forest.oob_decision_function_[y == 1]).all()


@pytest.mark.parametrize("min_samples_leaf", [1, 10])
def test_class_weight_effect_matches_sklearn(min_samples_leaf):
    parameters = {"class_weight": "balanced", "min_samples_leaf": min_samples_leaf, "random_state": 0}
    actual, expected = (
        forest_class(**parameters).fit(X, y).predict(X_TEST)
        for forest_class in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert recall_score(Y_TEST, actual) == pytest.approx(recall_score(Y_TEST, expected), abs=0.03)
    assert balanced_accuracy_score(Y_TEST, actual) == pytest.approx(
        balanced_accuracy_score(Y_TEST, expected), abs=0.015
    )


def test_weighted_samples_survive_saving_and_ignore_oob_score(tmp_path):
    weights = np.exp(np.random.default_rng(0).normal(0, 3, len(X)))
    scored = RandomForestRegressor(60, oob_score=True, random_state=0).fit(X, X[:, 0], weights)
    tanoak.save(RandomForestRegressor(30, random_state=0).fit(X, X[:, 0], weights), tmp_path / "model.tanoak")
    loaded = tanoak.load(tmp_path / "model.tanoak").set_params(
        n_estimators=60, warm_start=True, oob_score=True
    )
    assert np.isfinite(scored.oob_prediction_).all()
    np.testing.assert_array_equal(loaded.fit(X, X[:, 0], weights).oob_prediction_, scored.oob_prediction_)
