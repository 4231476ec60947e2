import numpy as np
import pytest
from sklearn.base import clone

import tanoak
from tanoak.analysis import holdout_curve, oob_curve, staged_predict


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_trees", [1, 7, 40])
def test_regression_oob_curve_equals_the_oob_error_of_a_smaller_forest(data, n_trees):
    model = clone(data.regressor).set_params(n_estimators=n_trees).fit(data.X, data.y)
    expected = np.nanmean((model.oob_prediction_ - data.y) ** 2)
    assert oob_curve(data.regressor, data.X, data.y).error[n_trees - 1] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_trees", [1, 7, 40])
def test_classification_oob_curve_equals_the_oob_errors_of_a_smaller_forest(data, n_trees):
    model = clone(data.classifier).set_params(n_estimators=n_trees).fit(data.X, data.labels)
    curve = oob_curve(data.classifier, data.X, data.labels)
    assert curve.error[n_trees - 1] == pytest.approx(1 - model.oob_score_)
    probabilities = model.oob_decision_function_
    is_incorrect = model.classes_[probabilities.argmax(axis=1)] != data.labels
    is_scored = ~np.isnan(probabilities[:, 0])
    expected = [is_incorrect[is_scored & (data.labels == label)].mean() for label in curve.classes]
    np.testing.assert_allclose(curve.per_class[n_trees - 1], expected)


def test_oob_curve_excludes_rows_of_zero_weight(data):
    weights = np.arange(300) % 3.0
    y = np.where(weights == 0, 1e6, data.y)
    model = clone(data.regressor).fit(data.X, y, sample_weight=weights)
    squared_errors = ((model.oob_prediction_ - y) ** 2)[weights > 0]
    curve = oob_curve(model, data.X, y, sample_weight=weights)
    assert curve.error[-1] == pytest.approx(squared_errors.mean())


def test_oob_curve_is_independent_of_the_batch_size(data, monkeypatch):
    expected = oob_curve(data.regressor, data.X, data.y).error
    monkeypatch.setattr("tanoak._engine.inference.predict.MAX_LEAVES_PER_BATCH", 1000)
    np.testing.assert_array_equal(oob_curve(data.regressor, data.X, data.y).error, expected)


def test_staged_predictions_equal_those_of_a_smaller_forest(data):
    model = clone(data.classifier).set_params(n_estimators=9, oob_score=False).fit(data.X, data.labels)
    labels = list(staged_predict(data.classifier, data.X_test))
    probabilities = list(staged_predict(data.classifier, data.X_test, proba=True))
    assert len(labels) == 40
    np.testing.assert_array_equal(labels[8], model.predict(data.X_test))
    np.testing.assert_allclose(probabilities[8], model.predict_proba(data.X_test))


def test_holdout_curve_equals_the_error_of_the_staged_predictions(data):
    expected = [
        np.mean(labels != data.labels_test) for labels in staged_predict(data.classifier, data.X_test)
    ]
    np.testing.assert_allclose(holdout_curve(data.classifier, data.X_test, data.labels_test).error, expected)


def test_holdout_curve_averages_over_the_outputs(data):
    y, y_test = np.c_[data.y, data.X["size"]], np.c_[data.y_test, data.X_test["size"]]
    model = tanoak.RandomForestRegressor(5, random_state=0).fit(data.X, y)
    expected = np.mean((model.predict(data.X_test) - y_test) ** 2)
    assert holdout_curve(model, data.X_test, y_test).error[-1] == pytest.approx(expected)
