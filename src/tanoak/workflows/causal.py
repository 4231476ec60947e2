"""Estimate and evaluate treatment effects on files."""

import math
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from tanoak._evaluation.plan import EvaluationPlan
from tanoak._utils.typing import PathLike
from tanoak.analysis.effect_summary import CausalSummary, summarize_effects
from tanoak.estimators.causal import CausalForest
from tanoak.tables._dataset import TableDataset
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._estimators import fit_estimator, is_fitted_on, sort_importances, store_training_record
from tanoak.workflows.datasets import load_labeled_dataset
from tanoak.workflows.evaluation import load_scored_rows

#: Doubly robust scores need few trees.
_TEST_TREE_COUNT = 400


@dataclass(frozen=True)
class CausalResult:
    """The result of `fit_causal_dataset` or `evaluate_causal_file`.

    Attributes
    ----------
    model : CausalForest
        The fitted model.
    summary : CausalSummary
        The average effect on the rows of `dataset`, and each row's effect.
    importances : dict of str to float
        The model's `feature_importances_`, in descending order.
    dataset : TableDataset
        The summarized rows. Its `y` has the outcomes, and its `treatment` is 1 for a treated label.
    notes : list of str
        Diagnostics from reading and scoring.
    """

    model: CausalForest
    summary: CausalSummary
    importances: dict[str, float]
    dataset: TableDataset
    notes: list[str]


def fit_causal_dataset(estimator: CausalForest, dataset: TableDataset) -> CausalResult:
    """Fit a causal forest, as ``tanoak fit --treatment`` does.

    Rows in time order are sampled in contiguous blocks, so that the intervals allow for autocorrelation.

    Parameters
    ----------
    estimator : CausalForest
        Fitted in place.
    dataset : TableDataset
        From `load_dataset`, with `ColumnRoles.treatment` and the outcome as `ColumnRoles.target`.

    Returns
    -------
    CausalResult
        The model and its out-of-bag effects.
    """
    if dataset.treatment is None:
        raise ValueError("dataset has no treatment column. Pass ColumnRoles(treatment=...) to load_dataset.")
    dataset = _group_by_period(dataset)
    fit_estimator(estimator, dataset)
    store_training_record(estimator, dataset, None)
    summary = summarize_effects(estimator, dataset.X, dataset.full_target, dataset.weights, None)
    return _create_result(estimator, summary, dataset, list(dataset.diagnostics))


def evaluate_causal_file(
    model: CausalForest,
    path: PathLike,
    *,
    columns: ColumnRoles = ColumnRoles(),
    allow_out_of_range: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> CausalResult:
    """Compare predicted effects with those that a file's own outcomes show, as ``tanoak evaluate`` does.

    No row shows its own effect, so a second forest is fitted on the file. For the training file, that
    reproduces the out-of-bag effects. From any other file, rows seen in training are left out.

    Parameters
    ----------
    model : CausalForest
        A fitted model.
    path : str or path-like
        A file with the model's features, the treatment and the outcome.
    columns : ColumnRoles, optional
        As for `evaluate_file`, and also `treatment`. The default columns are the model's.
    allow_out_of_range : bool, default=False
        Score the file even if a column is wholly outside its training range.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    CausalResult
        The effects on the file's rows.
    """
    config = ReadConfig.from_schema(model.schema_)
    if config.treatment is None and columns.treatment:
        # A model that was fitted in Python has no coding, but it has its own labels or numbers.
        labels = [(str(label),) for label in model.treatment_labels_ or ()]
        columns = (
            replace(columns, control=labels[0], treated=labels[1])
            if labels
            else replace(columns, numeric=(columns.treatment,))
        )
    rows = load_scored_rows(model, path, columns, allow_out_of_range, read_options)
    dataset, is_training_data = rows.scored, rows.is_training_data
    if is_training_data or rows.seen_count is None:
        dataset = load_labeled_dataset(model, path, columns, read_options, as_fitted=True)
        is_training_data = is_training_data or is_fitted_on(model, dataset, EvaluationPlan())
    dataset = _group_by_period(dataset)
    tree_count = model.n_estimators if is_training_data else min(model.n_estimators, _TEST_TREE_COUNT)
    local = clone(model).set_params(n_estimators=tree_count, random_state=model.seed_)
    fit_estimator(local, dataset)
    if is_training_data:
        dataset.diagnostics.add_message(
            "The model has seen these rows, so a forest was fitted on them again for out-of-bag effects"
        )
    tested = None if is_training_data else model
    summary = summarize_effects(local, dataset.X, dataset.full_target, dataset.weights, tested)
    return _create_result(
        model, summary, dataset, list(dataset.diagnostics) if is_training_data else rows.list_notes()
    )


def _group_by_period(dataset: TableDataset) -> TableDataset:
    """Give rows in time order the groups of batch means: about sqrt(n) periods of sqrt(n) rows."""
    if dataset.times is None or dataset.groups is not None:
        return dataset
    row_count = len(dataset.times)
    periods = np.searchsorted(np.sort(dataset.times), dataset.times) * math.isqrt(row_count) // row_count
    dataset.diagnostics.add_message(
        f"The rows are in time order, so the intervals treat {len(np.unique(periods)):,} periods as "
        "independent, and not the rows (--time none overrides)"
    )
    return replace(dataset, groups=periods)


def _create_result(
    model: CausalForest, summary: CausalSummary, dataset: TableDataset, notes: list[str]
) -> CausalResult:
    importances = sort_importances(model.schema_.names, model.feature_importances_)
    return CausalResult(model, summary, importances, dataset, notes)
