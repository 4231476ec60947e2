"""Conformal prediction, calibrated on out-of-bag (OOB) predictions.

A *nonconformity score* measures the error of one prediction. The OOB score of a training sample is
distributed like the score of a new sample, which therefore is at most the k-th smallest of n OOB scores
with a probability of about k / (n + 1). That fails for rows in time order, which are calibrated on the
*forward* errors of a model that was fitted on earlier rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._engine.inference.predict import predict_means, predict_oob
from tanoak._evaluation.leakage import has_supervised_preprocessing
from tanoak._evaluation.oob import compute_oob_mask, get_oob_outputs
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._fitted_model import FittedModel
from tanoak.analysis.result import Result
from tanoak.estimators import BaseTreeModel
from tanoak.estimators._prediction import apply_calibrators, get_calibrators
from tanoak.estimators._sampling import validate_sample_weight
from tanoak.tables._schema.estimator_schema import get_first_step, get_last_step, update_read_config
from tanoak.tables.encoding import encode_target

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: This many quantiles of the scores resolve any coverage to 0.001.
_MAX_STORED_SCORES = 999
#: The key in `Schema.read_config`. It is part of the model file format.
_SCORES_KEY = "oob_errors"
_MAX_PERIOD_COUNT = 4
_MIN_PERIOD_ROWS = 20


@dataclass(repr=False, eq=False)
class PredictionSets(Result):
    """Conformal prediction sets: the classes that are not rejected for each sample.

    Attributes
    ----------
    included : ndarray of bool of shape (n_samples, n_classes)
        Whether each class is in each sample's set.
    classes : ndarray of shape (n_classes,)
        The class labels.
    coverage : float
        The nominal probability that a set contains the true class.
    threshold : float
        The minimum predicted probability of an included class.
    """

    included: Bools
    classes: Array
    coverage: float
    threshold: float

    @property
    def sets(self) -> list[list[object]]:
        """The labels in each sample's set."""
        return [self.classes[row].tolist() for row in self.included]

    @property
    def title(self) -> str:
        return f"Prediction sets at {100 * self.coverage:g}% coverage"

    def table(self) -> dict[str, Array]:
        """Tabulate the sets.

        Returns
        -------
        dict of str to ndarray
            One row per sample: the ``set`` as a string, and its ``size``.
        """
        packed = np.packbits(self.included, axis=1)
        _, indices, inverse = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], True, True)
        strings = np.array([" | ".join(map(str, self.classes[row])) for row in self.included[indices]])
        return {"set": strings[inverse], "size": self.included.sum(axis=1)}

    def _draw_plot(self, ax: Axes) -> None:
        sizes, counts = np.unique(self.included.sum(axis=1), return_counts=True)
        ax.bar(sizes, counts)
        ax.set(xticks=sizes, xlabel="prediction set size", ylabel="rows")


def prediction_sets(
    forest: BaseTreeModel,
    X: TableLike,
    y: ColumnLike,
    X_new: TableLike,
    coverage: float = 0.9,
    *,
    allow_empty: bool = True,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> PredictionSets:
    """Compute conformal prediction sets, with a probability threshold calibrated out of bag.

    The coverage is marginal, and assumes that new and training samples are exchangeable.

    Parameters
    ----------
    forest : fitted tanoak forest classifier
        Fitted with ``bootstrap=True`` on one target.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The training features, as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The training target, as passed to ``fit``.
    X_new : array-like, sparse matrix or dataframe of shape (n_new, n_features)
        The samples to predict.
    coverage : float, default=0.9
        The probability that a set contains the true class, in (0, 1).
    allow_empty : bool, default=True
        If the accuracy exceeds `coverage`, the most uncertain samples get an empty set. False always
        includes the predicted class, which raises the coverage to at least the accuracy.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``.

    Returns
    -------
    PredictionSets
        The classes included for each sample of `X_new`.
    """
    model = FittedModel(forest)
    model.require_classifier("prediction_sets")
    data = model.encode_training_data(X, y, sample_weight, groups)
    oob_means = predict_oob(model.forest, data.X, data.sampler, model.n_threads)
    oob_probabilities = apply_calibrators(model.estimator, oob_means)
    scores = _compute_nonconformity_scores(oob_probabilities, data.y, data.sampler.weights)
    threshold = select_score_threshold(scores, coverage)
    means = predict_means(model.forest, model.encode_input(X_new), model.n_threads)
    probabilities = apply_calibrators(model.estimator, means)
    return _build_sets(threshold, probabilities, model.schema.get_labels(), coverage, allow_empty)


def calibrate_conformal(
    forest: BaseEstimator, y: ColumnLike, *, sample_weight: ColumnLike | None = None
) -> None:
    """Store out-of-bag nonconformity scores in `forest`, as ``tanoak fit`` does.

    `predict_conformal_intervals`, `predict_conformal_sets` and ``tanoak predict --interval`` then need no
    training data. At most 999 quantiles of the scores are stored, and `tanoak.save` preserves them.

    Parameters
    ----------
    forest : fitted tanoak forest, or a pipeline that ends with one
        Fitted with ``oob_score=True`` on one target of classes or numbers. It is modified in place.
    y : array-like of shape (n_samples,)
        The target passed to `fit`, in the same order.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to `fit`. Samples of zero weight are excluded.
    """
    oob_predictions = get_oob_outputs(get_last_step(forest))
    if oob_predictions is None or not supports_calibration(forest):
        raise ValueError(
            f"forest is a {type(forest).__name__} without out-of-bag predictions to calibrate. Fit a random "
            "forest or extra trees with oob_score=True on one target of classes or numbers. "
            "QuantileForestRegressor is calibrated by fit."
        )
    final_step = get_last_step(forest)
    if get_calibrators(final_step):
        # Many probabilities are tied, and only the calibrator of `predict_proba` reproduces those values.
        oob_predictions = apply_calibrators(final_step, final_step.oob_uncalibrated_proba_)
    target, n_samples = encode_target(final_step.schema_, y), len(oob_predictions)
    if target.shape != (n_samples, 1):
        raise ValueError(f"y has shape {target.shape}, but forest was fitted on ({n_samples}, 1).")
    weights = validate_sample_weight(sample_weight, n_samples)
    store_oob_scores(forest, oob_predictions.reshape(n_samples, -1), target, weights)


def store_oob_scores(forest: BaseEstimator, outputs: Floats, y: Array, weights: Floats | None) -> None:
    """Store the nonconformity scores of out-of-bag `outputs`, given the encoded target `y`."""
    scores = _compute_nonconformity_scores(outputs, y, weights)
    if len(scores) > _MAX_STORED_SCORES:
        ranks = np.arange(1, _MAX_STORED_SCORES + 1) * (len(scores) + 1) / (_MAX_STORED_SCORES + 1)
        scores = scores[np.ceil(ranks).astype(np.intp) - 1]
    update_read_config(forest, {_SCORES_KEY: scores.tolist()})


def calibrate_forward(
    model: BaseEstimator, earlier_model: BaseEstimator, X: TableLike, y: Array, row_count: int
) -> None:
    """Calibrate `model`, fitted on `row_count` rows, on the errors of a clone that preceded `X` and `y`.

    The rows of `X` and `y` are in time order.
    """
    score_count = min(row_count, _MAX_STORED_SCORES)
    if hasattr(model, "predict_interval"):
        errors = model._standardize_forward_errors(earlier_model, X, y)
        model.calibration_scores_ = _bound_forward_errors(errors, score_count, is_signed=True)
    elif not hasattr(model, "classes_"):
        scores = _bound_forward_errors(y - earlier_model.predict(X), score_count, is_signed=True)
        update_read_config(model, {_SCORES_KEY: scores.tolist()})
    elif hasattr(model, "predict_proba"):
        # A class that first occurs in `y` has no column, and so the probability 0.
        errors = 1 - earlier_model.predict_proba(X).sum(axis=1, where=y[:, None] == earlier_model.classes_)
        update_read_config(model, {_SCORES_KEY: _bound_forward_errors(errors, score_count).tolist()})


def predict_conformal_intervals(
    forest: BaseEstimator, X: TableLike, coverage: float = 0.9, *, y_pred: Array | None = None
) -> Array:
    """Predict conformal intervals for a regressor, as ``tanoak predict --interval`` does.

    Parameters
    ----------
    forest : fitted tanoak forest regressor
        A forest calibrated by `calibrate_conformal` or ``tanoak fit`` gives intervals of constant width.
        A `QuantileForestRegressor` gives a width per sample.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to predict.
    coverage : float, default=0.9
        The marginal probability that an interval contains the target, in (0, 1).
    y_pred : ndarray of shape (n_samples,), optional
        ``forest.predict(X)``, if it has already been computed.

    Returns
    -------
    intervals : ndarray of shape (n_samples, 2)
        The lower and upper bounds.
    """
    if hasattr(forest, "predict_interval"):
        return np.asarray(forest.predict_interval(X, coverage))
    threshold = get_stored_threshold(forest, coverage)
    if hasattr(forest, "classes_"):
        raise ValueError(f"forest is a {type(forest).__name__}, not a regressor. Use predict_conformal_sets.")
    centers = forest.predict(X) if y_pred is None else y_pred
    return np.column_stack([centers - threshold, centers + threshold])


def predict_conformal_sets(
    forest: BaseEstimator,
    X: TableLike,
    coverage: float = 0.9,
    *,
    allow_empty: bool = False,
    probabilities: Floats | None = None,
) -> PredictionSets:
    """Predict conformal sets for a calibrated classifier, as ``tanoak predict --interval`` does.

    Parameters
    ----------
    forest : fitted tanoak forest classifier
        Calibrated by `calibrate_conformal` or ``tanoak fit``.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to predict.
    coverage : float, default=0.9
        The marginal probability that a set contains the true class, in (0, 1).
    allow_empty : bool, default=False
        If False, every set includes the predicted class.
    probabilities : ndarray of shape (n_samples, n_classes), optional
        ``forest.predict_proba(X)``, if it has already been computed.

    Returns
    -------
    PredictionSets
        The classes included for each sample of `X`.
    """
    threshold = get_stored_threshold(forest, coverage)
    if not hasattr(forest, "classes_"):
        raise ValueError(
            f"forest is a {type(forest).__name__}, not a classifier. Use predict_conformal_intervals."
        )
    probabilities = forest.predict_proba(X) if probabilities is None else probabilities
    return _build_sets(threshold, probabilities, forest.classes_, coverage, allow_empty)


def supports_calibration(model: BaseEstimator) -> bool:
    """Return whether `calibrate_conformal` accepts `model`."""
    forest = get_last_step(model)
    return (
        isinstance(forest, BaseTreeModel)
        and get_oob_outputs(forest) is not None
        and not hasattr(model, "predict_interval")
        and forest.n_outputs_ == 1
        # A regression target with a dtype of its own holds times.
        and bool(forest.schema_.classes or not forest.schema_.label_dtype)
        and hasattr(get_first_step(model), "schema_")
        and not has_supervised_preprocessing(model)
    )


def has_stored_scores(model: BaseEstimator) -> bool:
    """Return whether `calibrate_conformal` or `calibrate_forward` has stored scores in `model`."""
    step = get_first_step(model)
    return hasattr(step, "schema_") and _SCORES_KEY in step.schema_.read_config


def get_stored_threshold(forest: BaseEstimator, coverage: float) -> float:
    """Return the score threshold for `coverage` from the scores stored in `forest`."""
    if not has_stored_scores(forest):
        raise ValueError(
            f"forest is a {type(forest).__name__} without stored nonconformity scores. "
            "Call calibrate_conformal(forest, y) after fit."
        )
    scores = get_first_step(forest).schema_.read_config[_SCORES_KEY]
    return select_score_threshold(np.array(scores, np.float64), coverage)


def select_score_threshold(sorted_scores: Floats, coverage: float) -> float:
    """Return the score that a new sample does not exceed with probability `coverage`."""
    if not (isinstance(coverage, Real) and 0 < coverage < 1):
        raise ValueError(f"coverage must be a fraction in (0, 1), such as 0.9. Got {coverage!r}.")
    n_scores, n_finite = len(sorted_scores), np.isfinite(sorted_scores).sum()
    rank = max(1, math.ceil(coverage * (n_scores + 1) - 1e-9))
    if rank > n_finite:
        raise ValueError(
            f"coverage={coverage} exceeds {n_finite / (n_scores + 1):.4g}, the maximum for {n_scores:,} "
            "out-of-bag calibration samples. Lower coverage, or fit on more samples with bootstrap=True."
        )
    return float(sorted_scores[rank - 1])


def _compute_nonconformity_scores(oob_predictions: Floats, y: Array, weights: Floats | None) -> Floats:
    """Return sorted scores: the absolute error, or one minus the probability of the true class."""
    mask = compute_oob_mask(oob_predictions, weights)
    predictions, y = oob_predictions[mask], y[mask]
    scores = np.abs(predictions - y) if y.dtype.kind == "f" else 1 - np.take_along_axis(predictions, y, 1)
    return np.sort(scores[:, 0])


def _bound_forward_errors(errors: Floats, score_count: int, is_signed: bool = False) -> Floats:
    """Return `score_count` sorted scores that bound the quantiles of the absolute `errors` in each period.

    Errors in time order are not exchangeable: periods differ, and the next may be as bad as the worst so far.
    """
    periods = np.array_split(errors, np.clip(len(errors) // _MIN_PERIOD_ROWS, 1, _MAX_PERIOD_COUNT))
    levels = np.arange(1, score_count + 1) / (score_count + 1)
    quantiles = [np.quantile(np.abs(period), levels, method="higher") for period in periods]
    # The level of the errors may move again by as much as it has.
    drift = np.sqrt(np.mean([period.mean() ** 2 for period in periods])) if is_signed else 0.0
    scores: Floats = np.max(quantiles, axis=0) + drift
    return scores


def _build_sets(
    score_threshold: float, probabilities: Floats, classes: Array, coverage: float, allow_empty: bool
) -> PredictionSets:
    included = 1 - probabilities <= score_threshold
    if not allow_empty:
        included[np.arange(len(probabilities)), probabilities.argmax(axis=1)] = True
    return PredictionSets(included, classes, coverage, 1 - score_threshold)
