import copy

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1

import tanoak
from tanoak.analysis import (
    calibrate_conformal,
    predict_conformal_intervals,
    predict_conformal_sets,
    prediction_sets,
)


def copy_and_calibrate(model, y, **kwargs):
    model = copy.copy(model)
    calibrate_conformal(model, y, **kwargs)
    return model


@pytest.mark.parametrize("coverage", [0.7, 0.9, 0.97])
def test_prediction_sets_attain_the_nominal_coverage(coverage):
    X, y = make_classification(12_000, 8, n_informative=5, n_classes=4, flip_y=0.05, random_state=0)
    model = tanoak.RandomForestClassifier(random_state=0).fit(X[:5000], y[:5000])
    result = prediction_sets(model, X[:5000], y[:5000], X[5000:], coverage)
    is_covered = [label in labels for label, labels in zip(y[5000:], result.sets, strict=True)]
    assert np.mean(is_covered) == pytest.approx(coverage, abs=0.02)


def test_prediction_sets_can_be_empty_at_low_coverage(data):
    assert [] in prediction_sets(data.classifier, data.X, data.labels, data.X_test, 0.3).sets


def test_allow_empty_false_includes_the_predicted_class(data):
    sets = prediction_sets(data.classifier, data.X, data.labels, data.X_test, 0.3, allow_empty=False).sets
    assert sets == [[label] for label in data.classifier.predict(data.X_test)]


@pytest.mark.parametrize("sample_weight", [None, np.arange(300) % 3], ids=["unweighted", "zero_weights"])
def test_interval_half_width_is_the_conformal_quantile_of_the_oob_errors(data, sample_weight):
    model = clone(data.regressor).fit(data.X, data.y, sample_weight)
    calibrate_conformal(model, data.y, sample_weight=sample_weight)
    errors = np.abs(model.oob_prediction_ - data.y)
    errors = np.sort(errors if sample_weight is None else errors[sample_weight > 0])
    half_width = errors[int(np.ceil(0.9 * (len(errors) + 1))) - 1]
    expected = model.predict(data.X_test)[:, None] + [-half_width, half_width]
    np.testing.assert_array_equal(predict_conformal_intervals(model, data.X_test, 0.9), expected)


def test_loaded_model_attains_the_nominal_coverage_from_999_stored_scores(tmp_path):
    X, y = make_friedman1(6000, 5, noise=1, random_state=0)
    model = tanoak.RandomForestRegressor(oob_score=True, random_state=0).fit(X[:3000], y[:3000])
    tanoak.save(copy_and_calibrate(model, y[:3000]), tmp_path / "model")
    loaded = tanoak.load(tmp_path / "model")
    lower, upper = predict_conformal_intervals(loaded, X[3000:], 0.9).T
    assert len(loaded.schema_.read_config["oob_errors"]) == 999
    assert np.mean((lower <= y[3000:]) & (y[3000:] <= upper)) == pytest.approx(0.9, abs=0.025)


def test_sets_from_stored_scores_equal_sets_from_the_training_data(data):
    actual = predict_conformal_sets(copy_and_calibrate(data.classifier, data.labels), data.X_test, 0.95)
    expected = prediction_sets(data.classifier, data.X, data.labels, data.X_test, 0.95, allow_empty=False)
    assert actual.sets == expected.sets


def test_quantile_forest_intervals_need_no_stored_scores(data):
    model = tanoak.QuantileForestRegressor(30, random_state=0).fit(data.X, data.y)
    expected = model.predict_interval(data.X_test, 0.8)
    np.testing.assert_array_equal(predict_conformal_intervals(model, data.X_test, 0.8), expected)


def test_calibration_requires_oob_predictions(data):
    with pytest.raises(ValueError, match="oob_score=True"):
        calibrate_conformal(tanoak.RandomForestRegressor(2).fit(data.X, data.y), data.y)


def test_calibration_rejects_a_target_of_another_length(data):
    with pytest.raises(ValueError, match=r"y has shape \(60, 1\)"):
        copy_and_calibrate(data.regressor, data.y_test)


def test_prediction_requires_calibration(data):
    with pytest.raises(ValueError, match="calibrate_conformal"):
        predict_conformal_intervals(data.regressor, data.X_test)


def test_intervals_reject_a_classifier(data):
    with pytest.raises(ValueError, match="Use predict_conformal_sets"):
        predict_conformal_intervals(copy_and_calibrate(data.classifier, data.labels), data.X_test)


def test_sets_reject_a_regressor(data):
    with pytest.raises(ValueError, match="Use predict_conformal_intervals"):
        predict_conformal_sets(copy_and_calibrate(data.regressor, data.y), data.X_test)
