"""Fit and evaluate a survival forest on files."""

import copy
import math
from dataclasses import asdict, dataclass, replace

import numpy as np
from sklearn.base import clone

from tanoak._engine.inference.predict import predict_oob
from tanoak._evaluation.oob import compute_oob_mask
from tanoak._evaluation.plan import EvaluationPlan
from tanoak._evaluation.splitters import split_latest_rows
from tanoak._evaluation.stored import EVALUATION_KEY, StoredEvaluation, get_stored_evaluation
from tanoak._utils.typing import PathLike
from tanoak.analysis.importance import permutation_importance
from tanoak.analysis.survival_summary import HoldOutMethod, SurvivalSummary, summarize_survival
from tanoak.estimators._prediction import get_thread_count
from tanoak.estimators.survival import RandomSurvivalForest
from tanoak.tables._dataset import TableDataset
from tanoak.tables._schema.estimator_schema import update_read_config
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._estimators import (
    create_split_data,
    fit_estimator,
    get_fit_arguments,
    get_oob_weights,
    is_fitted_on,
    record_plan,
    sort_importances,
    store_training_record,
)
from tanoak.workflows.datasets import drop_unsupported_groups, load_labeled_dataset, plan_dataset
from tanoak.workflows.evaluation import load_scored_rows

#: Permutation is repeated for each feature, so it is limited to those with the highest impurity importance,
_MAX_RANKED_FEATURES = 30
#: and to as many trees as this many traversals allow.
_MAX_TRAVERSALS, _MIN_TREE_COUNT = 1_000_000, 10


@dataclass(frozen=True)
class SurvivalResult:
    """The result of `fit_survival_dataset` or `evaluate_survival_file`.

    Attributes
    ----------
    model : RandomSurvivalForest
        The fitted model.
    summary : SurvivalSummary
        The concordance, and the observed survival by predicted risk.
    evaluation : StoredEvaluation or None
        The plan and the score that the model stores from `fit_survival_dataset`.
    importances : dict of str to float
        The loss of out-of-bag concordance when each of up to 30 features is permuted, in descending order.
    dataset : TableDataset
        The rows of the file. Its `y` has the times and its `event` the indicators.
    notes : list of str
        Diagnostics from reading and scoring.
    """

    model: RandomSurvivalForest
    summary: SurvivalSummary
    evaluation: StoredEvaluation | None
    importances: dict[str, float]
    dataset: TableDataset
    notes: list[str]


def fit_survival_dataset(estimator: RandomSurvivalForest, dataset: TableDataset) -> SurvivalResult:
    """Fit and score a survival forest, as ``tanoak fit --task survival`` does.

    Parameters
    ----------
    estimator : RandomSurvivalForest
        Fitted in place.
    dataset : TableDataset
        From `load_dataset`, with `ColumnRoles.event` and the time as `ColumnRoles.target`.

    Returns
    -------
    SurvivalResult
        The model and its score under the dataset's evaluation plan.
    """
    if dataset.event is None:
        raise ValueError("dataset has no event column. Pass ColumnRoles(event=...) to load_dataset.")
    dataset = drop_unsupported_groups(dataset, estimator)
    plan = plan_dataset(dataset)
    fit_estimator(estimator, dataset, plan=plan)
    store_training_record(estimator, dataset, plan)
    summary = _summarize_training_rows(estimator, dataset, plan)
    evaluation = record_plan(estimator, dataset, plan)
    if summary.method in ("out_of_bag", "forward") and not math.isnan(summary.concordance):
        overall = summary.overall
        scores = {
            "concordance": summary.concordance,
            "rows": overall.row_count,
            "events": overall.event_count,
        }
        baseline = {"constant": 0.0, "concordance": 0.5}
        evaluation = replace(evaluation, method=summary.method, scores=scores, baseline=baseline)
        update_read_config(estimator, {EVALUATION_KEY: asdict(evaluation)})
    importances = (
        _rank_features(estimator, dataset, plan) if estimator.bootstrap and evaluation.scores else {}
    )
    return SurvivalResult(estimator, summary, evaluation, importances, dataset, list(dataset.diagnostics))


def evaluate_survival_file(
    model: RandomSurvivalForest,
    path: PathLike,
    *,
    columns: ColumnRoles = ColumnRoles(),
    allow_out_of_range: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> SurvivalResult:
    """Score a survival forest on a file, as ``tanoak evaluate`` does.

    The training file is scored as in the fit. From any other file, rows seen in training are left out.

    Parameters
    ----------
    model : RandomSurvivalForest
        A fitted model.
    path : str or path-like
        A file with the model's features, the times and the events.
    columns : ColumnRoles, optional
        As for `evaluate_file`, and also `event` and `event_value`. The default columns are the model's.
    allow_out_of_range : bool, default=False
        Score the file even if a column is wholly outside its training range.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    SurvivalResult
        The score, without `importances`.
    """
    rows = load_scored_rows(model, path, columns, allow_out_of_range, read_options)
    dataset, scored, summary = rows.dataset, rows.scored, None
    if rows.is_training_data or rows.seen_count is None:
        train = load_labeled_dataset(model, path, columns, read_options, as_fitted=True)
        if is_fitted_on(model, train, plan := plan_dataset(train)):
            dataset, summary = train, _summarize_training_rows(model, train, plan)
    notes = list(dataset.diagnostics) if summary and summary.method != "training" else rows.list_notes()
    method: HoldOutMethod = "training" if rows.is_training_data else "test"
    summary = summary or summarize_survival(
        scored.full_target, model.predict(scored.X), scored.weights, method
    )
    return SurvivalResult(model, summary, get_stored_evaluation(model), {}, dataset, notes)


def _summarize_training_rows(
    model: RandomSurvivalForest, dataset: TableDataset, plan: EvaluationPlan
) -> SurvivalSummary:
    """Hold out the latest rows if they are in time order, and otherwise the out-of-bag rows."""
    if plan.times is not None:
        if summary := _summarize_forward(model, dataset, plan):
            return summary
        dataset.diagnostics.add_message("The latest rows have too few events for a forward-in-time score")
    data = model.encode_training_data(
        dataset.X, dataset.full_target, **get_fit_arguments(model, dataset, plan)
    )
    risk = predict_oob(model.forest_, data.X, data.sampler, get_thread_count(model))[:, 0]
    if compute_oob_mask(risk, weights := get_oob_weights(model, dataset, plan)).any():
        return summarize_survival(dataset.full_target, risk, weights, "out_of_bag")
    return summarize_survival(dataset.full_target, model.predict(dataset.X), dataset.weights, "training")


def _summarize_forward(
    model: RandomSurvivalForest, dataset: TableDataset, plan: EvaluationPlan
) -> SurvivalSummary | None:
    if (split := split_latest_rows(create_split_data(dataset, plan))) is None:
        return None
    train, test = dataset.take_rows(split.train), dataset.take_rows(split.test)
    if not np.any(train.event):
        return None
    earlier_model = clone(model).set_params(random_state=model.seed_, oob_score=False, low_memory=True)
    fit_estimator(
        earlier_model, train, None, "Growing trees on the earlier rows", plan=plan.take_rows(split.train)
    )
    summary = summarize_survival(test.full_target, earlier_model.predict(test.X), test.weights, "forward")
    return None if math.isnan(summary.concordance) else summary


def _rank_features(
    model: RandomSurvivalForest, dataset: TableDataset, plan: EvaluationPlan
) -> dict[str, float]:
    model, tree_count = copy.copy(model), max(_MIN_TREE_COUNT, _MAX_TRAVERSALS // len(dataset.y))
    model.forest_ = model.forest_.slice_trees(0, min(tree_count, len(model)))
    names = list(sort_importances(model.schema_.names, model.feature_importances_))[:_MAX_RANKED_FEATURES]
    importance = permutation_importance(
        model,
        dataset.X,
        dataset.full_target,
        n_repeats=1,
        features={name: [name] for name in names},
        **get_fit_arguments(model, dataset, plan),
    )
    return sort_importances(importance.names, importance.mean)
