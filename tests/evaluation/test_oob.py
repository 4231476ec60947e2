import numpy as np
import pytest

from tanoak._evaluation.oob import compute_oob_score, select_oob_predictions

# Row 1 was never out of bag, and row 3 has zero weight.
Y_PROBA = np.array([[0.9, 0.1], [np.nan, np.nan], [0.2, 0.8], [0.3, 0.7], [0.6, 0.4]])
WEIGHTS = np.array([5, 1, 1, 0, 1])
Y = np.array([0, 0, 1, 0, 1])


def test_the_score_weights_the_scored_rows_equally():
    assert compute_oob_score(Y[:, None], Y_PROBA, [(0, 1)], WEIGHTS) == pytest.approx(2 / 3)


def test_a_custom_metric_receives_one_dimensional_arrays():
    arguments = compute_oob_score(Y[:, None], Y_PROBA, [(0, 1)], WEIGHTS, lambda *arrays: arrays)
    np.testing.assert_array_equal(arguments, [[0, 1, 1], [0, 1, 0]])


def test_predictions_are_decoded_to_labels():
    classes = np.array(["a", "b"])
    predictions = select_oob_predictions(classes[Y], Y_PROBA, classes, WEIGHTS)
    assert (predictions.y_true.tolist(), predictions.y_pred.tolist()) == (list("abb"), list("aba"))


def test_there_is_no_score_without_oob_rows():
    y, outputs = np.ones((3, 1)), np.full((3, 1), np.nan)
    assert np.isnan(compute_oob_score(y, outputs, ()))
    assert select_oob_predictions(y[:, 0], outputs, None) is None
