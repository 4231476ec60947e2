"""Fit an estimator on a dataset, and score it as the dataset's evaluation plan requires."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator, clone

from tanoak._evaluation.calibration import calibrate_periods
from tanoak._evaluation.leakage import has_supervised_preprocessing
from tanoak._evaluation.metrics import MetricReport, compute_baseline_metrics, compute_metrics
from tanoak._evaluation.oob import get_oob_outputs, select_oob_predictions
from tanoak._evaluation.splitters import split_latest_rows
from tanoak._evaluation.stored import EVALUATION_KEY, ScoreMethod, StoredEvaluation
from tanoak._evaluation.validation import get_validation_metrics
from tanoak.analysis.conformal import (
    calibrate_conformal,
    calibrate_forward,
    supports_calibration,
)
from tanoak.estimators import BaseForest
from tanoak.estimators._prediction import get_calibrators
from tanoak.estimators.forests import ForestClassifier
from tanoak.tables._schema.estimator_schema import get_last_step, update_read_config
from tanoak.workflows._estimators import (
    create_split_data,
    fit_estimator,
    get_oob_weights,
    record_plan,
    store_read_config,
    store_training_record,
)
from tanoak.workflows._importance import rank_features
from tanoak.workflows.datasets import drop_unsupported_groups, plan_dataset
from tanoak.workflows.evaluation import score_dataset

if TYPE_CHECKING:
    from distributed import Client

    from tanoak._evaluation.plan import EvaluationPlan
    from tanoak._utils.arrays import Array
    from tanoak.tables._dataset import TableDataset


@dataclass(frozen=True)
class FitResult:
    """The result of `fit_dataset`. Each dict of metrics has a constant predictor's under "baseline".

    Attributes
    ----------
    model : estimator
        The fitted estimator.
    forward_scores : dict or None
        For rows in time order, the metrics on the latest fifth of a clone fitted on the earlier rows.
    oob_scores : dict or None
        The out-of-bag metrics of a bootstrapped forest, unless an earlier step may have used the target.
    validation_score : float or None
        The accuracy or R2 from a method's own validation.
    importances : dict of str to float
        The fraction of the target's impurity that each input of the forest removes out of bag, in
        descending order. It is about 0 for noise, however many distinct values that has.
    evaluation : StoredEvaluation
        The evaluation plan, and the one of these scores that is valid under it. The model stores both.
    """

    model: BaseEstimator
    forward_scores: MetricReport | None
    oob_scores: MetricReport | None
    validation_score: float | None
    importances: dict[str, float]
    evaluation: StoredEvaluation


def fit_dataset(
    estimator: BaseEstimator, dataset: TableDataset, *, client: Client | None = None
) -> FitResult:
    """Fit, score and calibrate an estimator, as ``tanoak fit`` does.

    The model stores how the file was parsed, its evaluation plan and score, hashes of its training rows,
    and the conformal calibration for the `coverage` of `predict_file`.

    Parameters
    ----------
    estimator : tanoak estimator or pipeline
        Fitted in place. `oob_score` is enabled on a bootstrapped forest.
    dataset : TableDataset
        A labeled dataset from `load_dataset`.
    client : dask.distributed.Client, optional
        Grow the trees on this cluster.

    Returns
    -------
    FitResult
        The model and its scores.
    """
    require_target(dataset)
    dataset = drop_unsupported_groups(dataset, estimator)
    plan, final_step = plan_dataset(dataset), get_last_step(estimator)
    if isinstance(final_step, BaseForest):
        has_oob = final_step.oob_score or final_step.bootstrap
        final_step.set_params(oob_score=not has_supervised_preprocessing(estimator) and has_oob)
    fit_estimator(estimator, dataset, client, plan=plan)
    forward_scores = finalize_model(estimator, dataset, plan=plan, client=client)
    oob_scores = _score_out_of_bag(final_step, dataset, plan)
    validation_scores = get_validation_metrics(estimator, final_step, dataset.y, dataset.weights)
    method: ScoreMethod = "forward" if forward_scores else "out_of_bag" if oob_scores else "validation"
    scores = forward_scores or oob_scores or validation_scores
    evaluation = store_scores(estimator, record_plan(final_step, dataset, plan), method, scores)
    validation_score = final_step.validation_score_ if validation_scores else None
    importances = rank_features(estimator, dataset, plan)
    return FitResult(estimator, forward_scores, oob_scores, validation_score, importances, evaluation)


def store_scores(
    model: BaseEstimator, evaluation: StoredEvaluation, method: ScoreMethod, scores: MetricReport | None
) -> StoredEvaluation:
    """Store `evaluation` in `model` with any `scores`, which include their "baseline", and return it."""
    if scores:
        evaluation = replace(
            evaluation,
            method=method,
            # The confusion matrix is quadratic in the number of classes.
            scores={name: value for name, value in scores.items() if name not in ("baseline", "confusion")},
            baseline=scores["baseline"],
        )
    update_read_config(model, {EVALUATION_KEY: asdict(evaluation)})
    return evaluation


def enable_calibration[Estimator: BaseEstimator](estimator: Estimator) -> Estimator:
    """Set `calibrate` on a forest classifier whose out-of-bag probabilities are valid, as the commands do."""
    forest = get_last_step(estimator)
    if (
        isinstance(forest, ForestClassifier)
        and forest.bootstrap
        and not has_supervised_preprocessing(estimator)
    ):
        forest.set_params(calibrate=True)
    return estimator


def require_target(dataset: TableDataset) -> None:
    """Raise ValueError unless `dataset` is for classification or regression."""
    for role, function in ("event", "fit_survival_dataset"), ("treatment", "fit_causal_dataset"):
        if name := getattr(dataset.read_config, role):
            raise ValueError(
                f"{role}={name!r} applies only to 'tanoak fit' and {function}. Other commands and functions "
                "support only classification and regression."
            )
    if dataset.task is None:
        raise ValueError("dataset has no target. Pass columns=ColumnRoles(target=...) to load_dataset.")


def finalize_model(
    model: BaseEstimator,
    dataset: TableDataset,
    *,
    plan: EvaluationPlan | None = None,
    client: Client | None = None,
) -> MetricReport | None:
    """Store the read configuration, plan, row hashes and calibration in a model fitted on `dataset`.

    Return the forward scores that result from calibrating rows in time order.
    """
    dataset = drop_unsupported_groups(dataset, model)
    plan, final_step = plan or plan_dataset(dataset), get_last_step(model)
    store_training_record(model, dataset, plan)
    forward_scores = None if plan.times is None else _validate_forward(model, dataset, plan, client)
    if forward_scores is None and supports_calibration(model):
        weights = get_oob_weights(final_step, dataset, plan)
        if weights is None or weights.any():
            calibrate_conformal(model, dataset.y, sample_weight=weights)
    return forward_scores


def _score_out_of_bag(
    final_step: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan
) -> MetricReport | None:
    if (outputs := get_oob_outputs(final_step)) is None:
        return None
    return score_oob_outputs(final_step, dataset.y, outputs, get_oob_weights(final_step, dataset, plan))


def score_oob_outputs(
    forest: BaseEstimator, y: Array, outputs: Array, weights: Array | None
) -> MetricReport | None:
    """Return the metrics of the rows that have `outputs` and positive `weights`, or None without any."""
    classes = getattr(forest, "classes_", None)
    if (predictions := select_oob_predictions(y, outputs, classes, weights)) is None:
        return None
    baseline = compute_baseline_metrics(predictions.y_true, predictions.y_true, classes)
    return compute_metrics(*predictions) | {"baseline": baseline}


def _validate_forward(
    model: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan, client: Client | None
) -> MetricReport | None:
    """Fit a clone on the earlier rows, calibrate `model` on its errors on the latest, and score them."""
    add_message = dataset.diagnostics.add_message
    data = create_split_data(dataset, plan)
    if data.times is None or (split := split_latest_rows(data)) is None:
        add_message("There are too few timestamps for a forward-in-time score")
        return None
    train = dataset.take_rows(split.train)
    test = dataset.take_rows(split.test[np.argsort(data.times[split.test], kind="stable")])
    earlier_model = clone(model)
    if isinstance(final_step := get_last_step(earlier_model), BaseForest):
        final_step.set_params(oob_score=False)
    if get_calibrators(get_last_step(model)):
        final_step.set_params(calibrate=False)
    try:
        label = "Growing trees on the earlier rows"
        fit_estimator(earlier_model, train, client, label, plan=plan.take_rows(split.train))
    except ValueError as error:
        add_message(f"The fit for the forward-in-time score failed: {str(error).rstrip('.')}")
        return None
    store_read_config(earlier_model, train.read_config)
    scores = calibrate_on_held_out_rows(model, earlier_model, test, len(dataset.y))
    return scores | {
        "fitted_rows": len(train.y),
        "time": dataset.read_config.time,
        "baseline": compute_baseline_metrics(train.y, test.y, getattr(model, "classes_", None)),
    }


def calibrate_on_held_out_rows(
    model: BaseEstimator, earlier_model: BaseEstimator, test: TableDataset, row_count: int
) -> MetricReport:
    """Calibrate `model`, fitted on `row_count` rows, on the errors of a clone on `test`, and score those."""
    scores = (
        _recalibrate_forward(model, earlier_model, test)
        if get_calibrators(get_last_step(model))
        else score_dataset(earlier_model, test)
    )
    calibrate_forward(model, earlier_model, test.X, test.y, row_count)
    return scores


def _recalibrate_forward(
    model: BaseEstimator, earlier_model: BaseEstimator, test: TableDataset
) -> MetricReport:
    """Give both models the calibrator of the latest rows, because out-of-bag rows have neighbors in the bag.

    Return the scores of the uncalibrated `earlier_model`, with each period calibrated on the other periods.
    """
    probabilities, classes = earlier_model.predict_proba(test.X), earlier_model.classes_
    calibrator, held_out = calibrate_periods(probabilities, test.y[:, None] == classes, test.weights)
    get_last_step(model).calibrators_ = get_last_step(earlier_model).calibrators_ = (calibrator,)
    return compute_metrics(test.y, classes[probabilities.argmax(axis=1)], classes, held_out)
