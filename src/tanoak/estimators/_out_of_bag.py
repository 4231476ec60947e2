"""Calibrate and score a forest on its out-of-bag (OOB) predictions."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tanoak._evaluation.calibration import cross_calibrate, fit_calibrator
from tanoak._evaluation.duplicates import compute_row_hashes, find_duplicate_rows
from tanoak._evaluation.oob import compute_oob_score
from tanoak._model.node_statistics import convert_to_hard_votes
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import is_integer
from tanoak.estimators._backend import get_backend
from tanoak.estimators._growth import PreparedFit, report_progress
from tanoak.estimators._prediction import get_thread_count, split_outputs
from tanoak.estimators._sampling import build_sampler
from tanoak.estimators._training_data import TrainingData

if TYPE_CHECKING:
    from tanoak.estimators.forests import BaseForest

#: Below this fraction of copied rows in every class, leakage moves the calibrator too little to matter.
_MAX_IGNORED_COPY_FRACTION = 0.1
#: Calibration needs each row to be out of bag for about this fraction of the trees. A bootstrap gives 0.37.
_MIN_VOTE_FRACTION = 0.22
#: With more trees, the OOB probabilities barely change.
_MAX_AUXILIARY_TREES = 300


class CalibrationData(NamedTuple):
    """The held-out probabilities that calibrators are fitted on, with one row for each training row."""

    probabilities: Floats
    #: The sample weights, or 0 for an excluded row. Class weights would make the result reflect costs.
    weights: Floats | None
    groups: Array | None = None


def collect_calibration_data(model: "BaseForest", prepared: PreparedFit, means: Floats) -> CalibrationData:
    """Return the OOB probabilities `means`, or an auxiliary forest's if they are unlike those of new rows.

    They are too often right if copies of the rows were in the bag, so that forest is grown on the distinct
    rows. They are too noisy if few trees leave out each row, so it has the default sample size.
    """
    data, weights = prepared.data, prepared.sample_weight
    if (mask := data.nonzero_weight_mask) is not None:
        weights = np.where(mask, 1.0 if weights is None else weights, 0.0)
    params, groups = dict(model._get_fit_parameters()), data.sampler.groups
    has_few_votes = params["max_samples"] is not None and _estimate_oob_fraction(data) < _MIN_VOTE_FRACTION
    copy_groups = _group_copies(data) if groups is None else None
    if copy_groups is None and not has_few_votes:
        return CalibrationData(means, weights, groups)
    sampling_weights = data.sampler.weights
    if has_few_votes:
        params["max_samples"] = None
    if copy_groups is not None:
        is_first = copy_groups == np.arange(len(copy_groups))
        weights = np.where(is_first, 1.0 if weights is None else weights, 0.0)
        sampling_weights = np.where(is_first, 1.0 if sampling_weights is None else sampling_weights, 0.0)
        if is_integer(params["max_samples"]):
            distinct_fraction = is_first[copy_groups >= 0].mean()
            params["max_samples"] = max(1, int(params["max_samples"] * distinct_fraction))
    sampler = build_sampler(params, data.sampler.seed, data.y, sampling_weights, groups)
    trees, threads = range(min(len(model.forest_), _MAX_AUXILIARY_TREES)), get_thread_count(model)
    with report_progress(lambda tree_count: None):
        forest = replace(prepared.grower, sampler=sampler).grow_trees(trees, threads)
    if params["voting"] == "hard":
        forest = convert_to_hard_votes(forest)
    probabilities = get_backend(model.device).predict_oob(forest, data.X, sampler, threads)
    return CalibrationData(probabilities, weights, groups if copy_groups is None else copy_groups)


def fit_calibrators(model: "BaseForest", y: Array, data: CalibrationData) -> None:
    """Set `calibrators_`, given the encoded target `y`."""
    outputs = zip(split_outputs(model.forest_, data.probabilities), y.T, strict=True)
    model.calibrators_ = tuple(fit_calibrator(*output, data.weights) for output in outputs)


def cross_calibrate_outputs(model: "BaseForest", means: Floats, y: Array, data: CalibrationData) -> Floats:
    """Calibrate the OOB probabilities `means` for scoring: no row's calibrator is fitted on that row."""
    outputs = zip(
        split_outputs(model.forest_, means),
        y.T,
        split_outputs(model.forest_, data.probabilities),
        strict=True,
    )
    return np.hstack(
        [
            cross_calibrate(probabilities, labels, data.weights, data.groups, training_probabilities=training)
            for probabilities, labels, training in outputs
        ]
    )


def score_out_of_bag(model: "BaseForest", means: Floats, y: Array, weights: Floats | None) -> float:
    """Return the metric that `model.oob_score` selects, for the OOB predictions `means`."""
    return compute_oob_score(y, means, model.schema_.classes, weights, model.oob_score)


def _estimate_oob_fraction(data: TrainingData) -> float:
    """Return the fraction of the rows of positive weight that the first tree leaves out."""
    mask = data.nonzero_weight_mask
    return float(np.mean(data.sampler.count_draws(0) == 0, where=True if mask is None else mask))


def _group_copies(data: TrainingData) -> Array | None:
    """Return the index of each row's first copy, or -1 if its weight is 0. None if there are few copies."""
    X, y, _ = data
    mask = data.nonzero_weight_mask
    rows = np.arange(len(y)) if mask is None else np.flatnonzero(mask)
    X = X if mask is None else X[rows]
    labels = y[rows, 0] if y.shape[1] == 1 else np.unique(y[rows], axis=0, return_inverse=True)[1]
    if not find_duplicate_rows(X, labels).are_copies:
        return None
    _, first_rows, codes, counts = np.unique(compute_row_hashes(X, labels), True, True, True)
    # An oversampled rare class has many copies, even if the table has few.
    if all(
        (np.bincount(output, counts[codes] > 1) <= _MAX_IGNORED_COPY_FRACTION * np.bincount(output)).all()
        for output in y[rows].T
    ):
        return None
    groups = np.full(len(y), -1)
    groups[rows] = rows[first_rows[codes]]
    return groups
