"""Score a model on the rows that its evaluation plan holds out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from tanoak._engine.inference.predict import predict_oob
from tanoak._evaluation.bagging import compute_oob_weights
from tanoak._evaluation.calibration import calibrate_periods, cross_calibrate
from tanoak._evaluation.metrics import MetricReport, compute_baseline_metrics, compute_metrics
from tanoak._evaluation.oob import compute_oob_mask, get_oob_outputs, select_oob_predictions
from tanoak._evaluation.splitters import Splits, TrainTestSplit, plan_splits, split_latest_rows
from tanoak._evaluation.stored import StoredEvaluation, get_stored_evaluation
from tanoak._evaluation.validation import get_validation_metrics
from tanoak._utils.arrays import Array, Floats
from tanoak.estimators import BaseTreeModel
from tanoak.estimators._prediction import (
    decode_predictions,
    get_calibrators,
    get_thread_count,
    get_voting_forest,
)
from tanoak.report._context import ForestContext
from tanoak.report._row_labels import LabeledData, RowLabels
from tanoak.studies._dataset import StudyData
from tanoak.studies._fitting import fit_pipeline
from tanoak.tables._schema.estimator_schema import get_last_step
from tanoak.tables.encoding._time_targets import convert_times_to_seconds

#: Beyond this many rows times classes, the sorting for AUC takes longer than the fit.
_MAX_AUC_ELEMENTS = 500_000
#: The label of each `StoredEvaluation.method`, and the noun phrase for its rows.
_METHOD_NAMES = {
    "forward": ("Forward in time", "the latest rows, held out"),
    "out_of_bag": ("Out of bag", "out-of-bag rows"),
    "validation": ("Validation", "held-out rows"),
}


class Predictions(NamedTuple):
    """The scored rows. The first five fields are the arguments of `compute_metrics`."""

    y_true: Array
    y_pred: Array
    #: None for regression.
    classes: Array | None
    y_proba: Floats | None
    weights: Floats | None
    rows: RowLabels


class HeldOutScores(NamedTuple):
    """Metrics on rows that the predicting model was not fitted on."""

    #: The row label in the metrics table.
    label: str
    #: The noun phrase for the scored rows in the summary.
    rows_description: str
    procedure: str
    metrics: MetricReport
    #: The metrics of a constant predictor on the same rows.
    baseline: MetricReport
    #: None for a score that the model stores.
    predictions: Predictions | None = None

    @property
    def is_forward(self) -> bool:
        """Whether the scored rows are the latest ones, in time order."""
        return self.label == _METHOD_NAMES["forward"][0]


def score_test_set(model: BaseEstimator, test: LabeledData, y_train: Array) -> HeldOutScores:
    """Score `model` on `test`, beside the constant predictor of `y_train`."""
    classes = model.classes_ if is_classifier(model) else None
    y_proba = model.predict_proba(test.X) if classes is not None and hasattr(model, "predict_proba") else None
    if y_proba is not None and isinstance(model, BaseTreeModel):
        y_pred = decode_predictions(model, y_proba)
    else:
        y_pred = model.predict(test.X)
    y_pred = y_pred if classes is not None else convert_times_to_seconds(np.asarray(y_pred))
    if np.size(y_pred) != len(test.y):
        raise ValueError(f"model must have one output, but its predictions have shape {np.shape(y_pred)}.")
    scores = _score_predictions(
        y_train, Predictions(test.y, np.ravel(y_pred), classes, y_proba, test.weights, test.labels)
    )
    return HeldOutScores(
        "Test set", f"the {len(test.y):,} test rows", "predicted by the final model", *scores
    )


def score_forward(model: BaseEstimator, data: LabeledData) -> HeldOutScores | None:
    """Score a clone that is fitted on the earlier rows, if `data` has a time order."""
    if data.times is None or (split := split_latest_rows(data)) is None:
        return None
    split = split._replace(test=split.test[np.argsort(data.times[split.test], kind="stable")])
    procedure = f"a clone of the model, fitted on the first {len(split.train):,} rows, predicted the rest"
    if not (
        get_calibrators(get_last_step(model))
        and (stored := get_stored_evaluation(model))
        and stored.method == "forward"
    ):
        return _score_clone(model, data, split, "forward", procedure)
    # `fit_dataset` fitted the model's calibrator on these rows, and not on out-of-bag rows.
    get_last_step(uncalibrated := clone(model)).set_params(calibrate=False)
    scores = _score_clone(uncalibrated, data, split, "forward", procedure)
    raw = scores.predictions if scores else None
    assert scores and raw and raw.classes is not None and raw.y_proba is not None
    weights = None if data.weights is None else data.weights[split.test]
    y_proba = calibrate_periods(raw.y_proba, raw.y_true[:, None] == raw.classes, weights)[1]
    metrics, _, predictions = _score_predictions(raw.y_true, raw._replace(y_proba=y_proba))
    return scores._replace(metrics=metrics, predictions=predictions)


def score_one_split(model: BaseEstimator, data: LabeledData) -> HeldOutScores | None:
    """Score a clone on one split that keeps the copies of each row together."""
    split = next(plan_splits(Splits(repeats=1), data, 0).splits)
    subject = "whose copies it" if data.has_copies else "that it"
    procedure = f"a clone of the model predicted {len(split.test):,} rows {subject} was not fitted on"
    return _score_clone(model, data, split, "validation", procedure)


def score_out_of_bag(context: ForestContext | None, data: LabeledData) -> HeldOutScores | None:
    """Score the training rows whose copies cannot have been in the bag."""
    if context is None or context.oob_data is None:
        return None
    forest, sampler = context.forest, context.oob_data.sampler
    weights = compute_oob_weights(data, sampler.groups is not None, sampler.weights)
    if (outputs := get_oob_outputs(forest)) is None:
        outputs = predict_oob(
            get_voting_forest(forest), context.oob_data.X, sampler, get_thread_count(forest)
        )
        if get_calibrators(forest):
            # The model's own calibrator was fitted on these rows. Class weights are not row weights.
            row_weights = np.where(
                compute_oob_mask(outputs, weights), 1.0 if data.weights is None else data.weights, 0.0
            )
            codes = context.oob_data.y[:, 0].astype(np.intp)
            outputs = cross_calibrate(outputs, codes, row_weights, data.groups)
    outputs, classes = convert_times_to_seconds(outputs), getattr(forest, "classes_", None)
    if (predictions := select_oob_predictions(context.y, outputs, classes, weights)) is None:
        return None
    rows = "each training row" + " that has no copy" * (weights is not sampler.weights)
    unit = "it" if sampler.groups is None else "it or its copies" if data.has_copies else "its group"
    procedure = f"{rows} is predicted by only the trees that were not fitted on {unit}"
    label, rows_description = _METHOD_NAMES["out_of_bag"]
    labels = data.labels.take_rows(np.flatnonzero(compute_oob_mask(outputs, weights)))
    scores = _score_predictions(predictions.y_true, Predictions(*predictions, None, labels))
    return HeldOutScores(label, rows_description, procedure, *scores)


def get_validation_scores(model: BaseEstimator, data: StudyData) -> HeldOutScores | None:
    """Return a method's own validation score, unless a preceding step may have leaked the target."""
    if (metrics := get_validation_metrics(model, get_last_step(model), data.y, data.weights)) is None:
        return None
    procedure = "every step was fitted without the scored rows"
    return HeldOutScores(*_METHOD_NAMES["validation"], procedure, metrics, metrics["baseline"])


def convert_forward_scores(scores: MetricReport) -> StoredEvaluation:
    """Return the evaluation that the `forward_scores` of a fit imply."""
    reason, baseline = "the rows are in time order", scores.get("baseline")
    return StoredEvaluation(
        plan="time_ordered", reason=reason, method="forward", scores=scores, baseline=baseline
    )


def convert_stored_scores(evaluation: StoredEvaluation | None) -> HeldOutScores | None:
    """Return the score that the model stores, if any."""
    if evaluation is None or not (evaluation.method and evaluation.scores and evaluation.baseline):
        return None
    procedure = "computed on the training file when the model was fitted"
    return HeldOutScores(*_METHOD_NAMES[evaluation.method], procedure, evaluation.scores, evaluation.baseline)


def _score_clone(
    model: BaseEstimator, data: LabeledData, split: TrainTestSplit, method: str, procedure: str
) -> HeldOutScores | None:
    # A frozen estimator is its own clone, and ignores `fit`.
    if (unfitted := clone(model)) is model:
        return None
    train, test = map(data.take_rows, split)
    scores = score_test_set(fit_pipeline(unfitted, train, train.y), replace(test, weights=None), train.y)
    label, rows_description = _METHOD_NAMES[method]
    return scores._replace(label=label, rows_description=rows_description, procedure=procedure)


def _score_predictions(
    y_train: Array, predictions: Predictions
) -> tuple[MetricReport, MetricReport, Predictions]:
    """Return the last three fields of `HeldOutScores`."""
    y_true, y_pred, classes, y_proba, weights, _ = predictions
    y_proba = None if y_proba is None or y_proba.size > _MAX_AUC_ELEMENTS else y_proba
    metrics = compute_metrics(y_true, y_pred, classes, y_proba, weights)
    return metrics, compute_baseline_metrics(y_train, y_true, classes, weights), predictions
