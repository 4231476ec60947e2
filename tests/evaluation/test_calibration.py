"""The calibrator and its fit, on probabilities with a known distortion."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from tanoak._evaluation.calibration import cross_calibrate, fit_calibrator
from tanoak._model.calibrator import Calibrator


def make_probabilities(row_count, class_count, exponent=2.0, offset=0.05):
    """Return probabilities, and labels that are drawn from their calibrated form."""
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.full(class_count, 0.4), row_count)
    logits = exponent * np.log(probabilities + offset)
    return probabilities, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def test_transform_is_a_softmax_and_preserves_nan():
    probabilities, _ = make_probabilities(50, 4)
    probabilities[3] = np.nan
    expected = softmax(1.7 * np.log(probabilities + 0.02), axis=1)
    np.testing.assert_allclose(Calibrator(1.7, 0.02).transform(probabilities), expected, rtol=1e-12)


@pytest.mark.parametrize(("exponent", "offset"), [(1e-6, 1e6), (0.3, 2.0), (1e6, 1e-6)])
def test_transform_preserves_the_argmax_of_ties_and_near_ties(exponent, offset):
    probabilities = np.array([[0.5, 0.5], [np.nextafter(0.5, 0), 0.5], [0.5, np.nextafter(0.5, 0)], [0, 1]])
    result = Calibrator(exponent, offset).transform(probabilities)
    assert result.argmax(axis=1).tolist() == [0, 1, 0, 1]
    np.testing.assert_allclose(result.sum(axis=1), 1, rtol=1e-14)


@pytest.mark.parametrize("value", [0.0, -1.0, np.nan, np.inf, "1"])
def test_an_invalid_parameter_is_rejected(value):
    with pytest.raises(ValueError, match=r"Calibrator\.exponent"):
        Calibrator(value, 0.1)


@pytest.mark.parametrize(("class_count", "exponent"), [(2, 0.6), (2, 3.0), (5, 2.0), (40, 1.5)])
def test_fit_reaches_the_likelihood_of_scipy(class_count, exponent):
    probabilities, y = make_probabilities(5000, class_count, exponent)

    def compute_loss(parameters):
        logits = parameters[0] * np.log(probabilities + parameters[1])
        return -log_softmax(logits, axis=1)[np.arange(len(y)), y].mean()

    expected = minimize(compute_loss, [exponent, 0.05], bounds=[(0.01, None), (1e-4, None)]).fun
    calibrator = fit_calibrator(probabilities, y)
    assert compute_loss([calibrator.exponent, calibrator.offset]) == pytest.approx(expected, abs=5e-4)


def test_rows_of_nan_or_zero_weight_and_the_weight_scale_have_no_effect():
    probabilities, y = make_probabilities(400, 3)
    expected = fit_calibrator(probabilities[:200], y[:200])
    probabilities[200:300] = np.nan
    actual = fit_calibrator(probabilities, y, np.repeat([1e-200, 0.0], [300, 100]))
    assert vars(actual) == pytest.approx(vars(expected))


@pytest.mark.parametrize("row_count", [2, 20, 2000])
def test_separable_rows_give_finite_confidence(row_count):
    y = np.arange(row_count) % 2
    result = fit_calibrator(np.eye(2)[y], y).transform(np.array([[1.0, 0.0], [0.7, 0.3]]))
    assert 0.01 / (row_count + 1) < result[0, 1] < 0.02
    assert result[1, 1] > 0.1


def test_a_cross_calibrated_row_is_independent_of_the_labels_of_its_group():
    probabilities, y = make_probabilities(300, 3)
    groups = np.arange(300) // 10
    changed = np.where(groups == 4, (y + 1) % 3, y)
    first, second = (cross_calibrate(probabilities, labels, groups=groups) for labels in (y, changed))
    np.testing.assert_array_equal(first[groups == 4], second[groups == 4])
    assert not np.allclose(first, second)
