"""Fit a `Calibrator` to held-out class probabilities, by penalized maximum likelihood.

The parameters are the logarithms of the exponent and the offset. Their Gaussian prior is centered near the
identity map, which keeps a tiny or separable table from giving extreme probabilities.
"""

from typing import NamedTuple

import numpy as np

from tanoak._evaluation.oob import compute_oob_mask
from tanoak._model.calibrator import MAX_PARAMETER, Calibrator
from tanoak._utils.arrays import Array, Bools, Floats

#: The prior mode of the offset, times the number of classes.
_PRIOR_TOTAL_OFFSET = 0.04
_PRIOR_PRECISION = 1 / np.array([0.5, 2.0]) ** 2
_MAX_LOG_PARAMETER = np.log(MAX_PARAMETER / 2)
#: Two parameters gain nothing from more probabilities than this, provided that there are enough rows.
_MAX_VALUE_COUNT, _MIN_ROW_COUNT = 2**19, 2000
_MAX_ITERATIONS = 100
#: Iteration stops when a step would gain less than this much log likelihood.
_TOLERANCE = 1e-3
_FOLD_COUNT = 5


class _Expansion(NamedTuple):
    """The negative log posterior at one point, with its gradient and its Fisher information."""

    loss: float
    gradient: Floats
    information: Floats


def fit_calibrator(probabilities: Floats, y: Array, weights: Floats | None = None) -> Calibrator:
    """Minimize the log loss for the class indices `y`. Rows of NaN or of zero weight are excluded."""
    rows = np.flatnonzero(compute_oob_mask(probabilities, weights))
    class_count = probabilities.shape[1]
    if len(rows) > (limit := max(_MAX_VALUE_COUNT // class_count, _MIN_ROW_COUNT)):
        rows = np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    prior_mode = np.log([1.0, max(_PRIOR_TOTAL_OFFSET / class_count, 2 / MAX_PARAMETER)])
    row_weights = np.ones(len(rows))
    if weights is not None and len(rows):
        # Against the prior, the weights count as their effective sample size (Kish).
        row_weights = weights[rows] / weights[rows].max()
        row_weights *= row_weights.sum() / np.square(row_weights).sum()
    # With classes on the first axis, the sums over few classes are vectorized.
    columns, labels = np.ascontiguousarray(probabilities[rows].T, np.float64), y[rows]

    parameters = prior_mode
    current = _expand_loss(parameters, prior_mode, columns, labels, row_weights)
    step_scale = 1.0
    for _ in range(_MAX_ITERATIONS):
        step = np.linalg.solve(current.information, current.gradient)
        step *= step_scale / max(1.0, np.abs(step).max())
        if step @ current.gradient < _TOLERANCE:
            break
        proposal = np.clip(parameters - step, -_MAX_LOG_PARAMETER, _MAX_LOG_PARAMETER)
        expansion = _expand_loss(proposal, prior_mode, columns, labels, row_weights)
        if expansion.loss < current.loss:
            parameters, current, step_scale = proposal, expansion, min(1.0, 2 * step_scale)
        else:
            step_scale /= 4
    return Calibrator(*np.exp(parameters).tolist())


def cross_calibrate(
    probabilities: Floats,
    y: Array,
    weights: Floats | None = None,
    groups: Array | None = None,
    *,
    training_probabilities: Floats | None = None,
) -> Floats:
    """Calibrate each row with a calibrator that was fitted without that row and its group.

    The calibrators are fitted on `training_probabilities`, which are for the same rows, if those are given.
    """
    training = probabilities if training_probabilities is None else training_probabilities
    units = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLD_COUNT
    result = np.empty(probabilities.shape)
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        fold_weights = np.where(is_held_out, 0.0, 1.0 if weights is None else weights)
        result[is_held_out] = fit_calibrator(training, y, fold_weights).transform(probabilities[is_held_out])
    return result


def calibrate_periods(
    probabilities: Floats, is_label: Bools, weights: Floats | None
) -> tuple[Calibrator, Floats]:
    """Return the calibrator of rows in time order, and each period as calibrated on the other periods.

    `is_label` marks the column of each row's class. A class that has no column is not calibrated.
    """
    codes = is_label.argmax(axis=1)
    weights = np.where(is_label.any(axis=1), 1.0 if weights is None else weights, 0.0)
    periods = np.arange(len(codes)) * _FOLD_COUNT // len(codes)
    return fit_calibrator(probabilities, codes, weights), cross_calibrate(
        probabilities, codes, weights, periods
    )


def _expand_loss(
    parameters: Floats, prior_mode: Floats, columns: Floats, labels: Array, weights: Floats
) -> _Expansion:
    """Evaluate the loss on `columns`, the probabilities with shape (n_classes, n_samples)."""
    exponent, offset = np.exp(parameters)
    true_class = labels, np.arange(len(labels))
    # The derivatives of the logits by the two parameters. The first equals the logits.
    derivatives = np.empty((2, *columns.shape))
    logits, shifted = derivatives[0], np.add(columns, offset, out=derivatives[1])
    np.log(shifted, out=logits)
    np.divide(exponent * offset, shifted, out=shifted)
    logits -= logits.max(axis=0)
    logits *= exponent
    calibrated = np.exp(logits)
    totals = calibrated.sum(axis=0)
    calibrated /= totals
    deviation = parameters - prior_mode
    loss = (weights * (np.log(totals) - logits[true_class])).sum() + _PRIOR_PRECISION @ deviation**2 / 2
    derivatives -= np.einsum("kn,pkn->pn", calibrated, derivatives)[:, None]
    gradient = _PRIOR_PRECISION * deviation - (derivatives[:, *true_class] * weights).sum(axis=1)
    calibrated *= weights
    information = np.einsum("pkn,qkn->pq", derivatives * calibrated, derivatives)
    return _Expansion(loss, gradient, information + np.diag(_PRIOR_PRECISION))
