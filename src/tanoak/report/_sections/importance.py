"""The feature importance section, in the user's columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from tanoak._utils.arrays import Array, Floats
from tanoak.analysis import Importance, permutation_importance, shap_values
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._sampling_limits import (
    MAX_PERMUTED_COLUMNS,
    MAX_PERMUTED_ROWS,
    MAX_SHAP_ROWS,
    MIN_PERMUTED_ROWS,
    sample_row_indices,
)
from tanoak.analysis._table_edits import select_rows
from tanoak.analysis.result import argsort_descending
from tanoak.estimators import BaseTreeModel
from tanoak.report._blocks import BarsBlock, Section
from tanoak.report._context import ForestContext, ModelContext
from tanoak.report._formatting import format_percent, join_names
from tanoak.report._sections.dependence import MAX_DEPENDENCE_PLOTS, build_dependence_section
from tanoak.report._sections.spectra import describe_spectrum
from tanoak.report.page import Report
from tanoak.tables._column_metadata import merge_metadata
from tanoak.tables.encoding import EncodedMatrix

_MAX_BARS = 15
_CORRELATION_NOTE = "Correlated features divide their importance between them."


class Ranking(NamedTuple):
    """The importance of each column, its text, and the description of the measure."""

    values: Floats
    labels: list[str]
    description: str
    notes: list[str]


def add_column_sections(
    report: Report, context: ModelContext, forest: ForestContext | None, thorough: bool, oob_notes: list[str]
) -> None:
    """Add the importances and the partial dependence. `forest` may have fewer trees than the model."""
    model, test = context.model, context.test
    held_out = test and ExplainedModel.from_encoded_rows(context.estimator, test.X)
    sources = model.find_forest_sources()
    is_affordable = thorough or len(model.names) <= MAX_PERMUTED_COLUMNS
    if forest and forest.oob_data and sources is not None:
        estimator = model.build_estimator(forest.forest)
        result = permutation_importance(estimator, model.table, context.y, **context.fit_params)
        loss = "error rate" if is_classifier(estimator) else "mean squared error"
        ranking = _describe_permutation(result, f"increase in a tree's out-of-bag {loss}", oob_notes)
    elif (
        test
        and held_out
        and held_out.names == model.names
        and test.n_rows >= MIN_PERMUTED_ROWS
        and is_affordable
    ):
        rows = sample_row_indices(test.n_rows, test.n_rows if thorough else MAX_PERMUTED_ROWS)
        X, weights = select_rows(held_out.table, rows), None if test.weights is None else test.weights[rows]
        result = permutation_importance(held_out.build_estimator(), X, test.y[rows], sample_weight=weights)
        score = "accuracy" if is_classifier(context.estimator) else "R2"
        ranking = _describe_permutation(result, f"decrease in the {score} on {len(rows):,} test rows", [])
    elif isinstance(model.predictor, BaseTreeModel) and sources is not None:
        ranking = _describe_impurity(
            np.bincount(sources, model.predictor.feature_importances_, len(model.names))
        )
    else:
        ranking = rank_by_shap(model)
    _add_section(report, model.predictor, model.encoded_columns, context.y, ranking)
    top_indices = argsort_descending(ranking.values)[:MAX_DEPENDENCE_PLOTS]
    top_indices, label = (
        top_indices[ranking.values[top_indices] > 0],
        report.columns.append_unit("prediction", context.target),
    )
    report.sections += filter(
        None, [build_dependence_section(model, top_indices.tolist(), report.columns, label)]
    )


def add_impurity_importance(report: Report, model: BaseEstimator, X: EncodedMatrix, y: Array) -> None:
    """Add the `feature_importances_` of another library's model, if it has one value per column of `X`."""
    importances = np.asarray(getattr(model, "feature_importances_", ()), np.float64)
    if len(importances) == X.shape[1]:
        _add_section(report, model, X, y, _describe_impurity(importances))


def _describe_permutation(result: Importance, measure: str, notes: list[str]) -> Ranking:
    labels = [f"{mean:.3g} ± {error:.2g}" for mean, error in zip(result.mean, result.std_error, strict=True)]
    description = (
        f"Permutation importance: the {measure} when a feature is shuffled, with its standard error."
    )
    return Ranking(result.mean, labels, f"{description} {_CORRELATION_NOTE}", notes)


def _describe_impurity(importances: Floats) -> Ranking:
    description = (
        "Mean decrease in impurity, as a percentage of the total. It is biased toward features with many "
        "distinct values. Permutation importance requires out-of-bag rows or a test set."
    )
    return Ranking(importances, [*map(format_percent, importances)], description, [])


def rank_by_shap(model: ExplainedModel) -> Ranking:
    n_rows = model.table.shape[0]
    rows = sample_row_indices(n_rows, MAX_SHAP_ROWS)
    values = shap_values(model.build_estimator(), select_rows(model.table, rows)).mean_absolute
    description = (
        "The mean absolute SHAP value: how far a feature moves a prediction from the mean prediction. "
        f"{_CORRELATION_NOTE}"
    )
    notes = [f"This uses a random sample of {len(rows):,} rows."] * (len(rows) < n_rows)
    return Ranking(values, [f"{value:.3g}" for value in values], description, notes)


def _add_section(report: Report, model: BaseEstimator, X: EncodedMatrix, y: Array, ranking: Ranking) -> None:
    blocks, line_names = describe_spectrum(model, X, y, ranking.values)
    labels = {name: [line, ""] for name, line in line_names.items()}
    report.columns = replace(report.columns, metadata=merge_metadata(labels, report.columns.metadata))
    bars = summarize_importances(report, X.schema.names, ranking.values, ranking.labels)
    report.sections.append(Section("Feature importance", ranking.description, [*blocks, bars], ranking.notes))


def summarize_importances(report: Report, names: list[str], values: Floats, labels: list[str]) -> BarsBlock:
    """Add the top three features to the summary, and return the bar chart."""
    indices = argsort_descending(values)[:_MAX_BARS]
    if top_names := [
        report.columns.describe_column(names[index], is_quoted=True)
        for index in indices[:3]
        if values[index] > 0
    ]:
        subject = "features are" if len(top_names) > 1 else "feature is"
        report.summary.append(f"The most important {subject} {join_names(top_names)}.")
    caption = f"The top {len(indices)} of {len(names):,} features" * (len(indices) < len(names))
    return BarsBlock(
        caption,
        [(report.columns.describe_column(names[index]), values[index], labels[index]) for index in indices],
    )
