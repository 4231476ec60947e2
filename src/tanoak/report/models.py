"""The report of a fitted model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from tanoak._evaluation.bagging import has_many_split_copies
from tanoak._evaluation.metrics import MetricReport
from tanoak._evaluation.model_steps import list_steps, unwrap_estimator
from tanoak._evaluation.plan import describe_plan
from tanoak._evaluation.stored import StoredEvaluation, get_stored_evaluation
from tanoak._evaluation.task_inference import Task
from tanoak._utils.text import format_count
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis import DataCheck, check_data
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._stages import describe_predictor
from tanoak.estimators._base import BaseTreeEstimator, BaseTreeModel
from tanoak.report._column_labels import ColumnLabels, MetadataLike, create_column_labels
from tanoak.report._context import FitParams, ForestContext, ModelContext, create_forest_context, encode_table
from tanoak.report._evaluations import (
    HeldOutScores,
    convert_forward_scores,
    convert_stored_scores,
    get_validation_scores,
    score_forward,
    score_one_split,
    score_out_of_bag,
    score_test_set,
)
from tanoak.report._row_labels import LabeledData, label_rows
from tanoak.report._sections.data import build_data_section
from tanoak.report._sections.data_check import add_data_check_section
from tanoak.report._sections.forest import add_forest_sections
from tanoak.report._sections.importance import add_column_sections, add_impurity_importance
from tanoak.report._sections.methods import build_method_sections
from tanoak.report._sections.rows import build_rows_section
from tanoak.report._sections.scores import add_error_sections, add_score_sections
from tanoak.report.page import Report
from tanoak.studies._dataset import read_study_data
from tanoak.tables._evaluation_plan import find_seen_rows
from tanoak.tables._schema.estimator_schema import get_input_schema, get_last_step
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._split_data import TimesLike

_MAX_REPR_LENGTH = 100_000


def model_report(
    model: BaseEstimator,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    times: TimesLike = None,
    test: tuple[TableLike, ColumnLike] | tuple[TableLike, ColumnLike, ColumnLike | None] | None = None,
    thorough: bool = False,
    target: str | None = None,
    title: str | None = None,
    metadata: MetadataLike | None = None,
    row_labels: ColumnLike | None = None,
    test_row_labels: ColumnLike | None = None,
    source: str | None = None,
    notes: Sequence[str] = (),
    command: str | None = None,
    forward: MetricReport | None = None,
    data_check: DataCheck | None = None,
) -> Report:
    """Report the scores, feature importances and diagnostics of a fitted model.

    Parameters
    ----------
    model : fitted single-output estimator
        A tanoak forest, alone or in a method, pipeline or search, gets every section, and AutoForest those
        that need no single forest. Other estimators get the data summary, the scores and their own
        `feature_importances_`.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features), optional
        The training data, for the out-of-bag results. Required unless `test` is given.
    y : array-like of shape (n_samples,), optional
        The training target. Required with `X`.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to `fit`.
    groups : array-like of shape (n_samples,), optional
        The groups passed to `fit`.
    times : array-like of shape (n_samples,) or False, optional
        Dates or numbers that order the rows of `X`. A clone of `model` is then fitted on the earlier
        rows and scored on the latest. By default, a time order is inferred from a timestamp column or from
        autocorrelation; False disables that.
    test : (X_test, y_test) or (X_test, y_test, sample_weight), optional
        Held-out rows to score. Copies of training rows are excluded.
    thorough : bool, default=False
        Use every tree for permutation importance and strength, regardless of the table size.
    target : str, optional
        The name of the target.
    title : str, optional
        The heading of the page. By default, it names the target.
    metadata : path or mapping, optional
        The descriptions and units of columns: a table with one row for each, or a mapping from a name to
        a description or to ``(description, unit)``. It adds to the metadata that the model stores.
    row_labels : array-like of shape (n_samples,), optional
        The identifier, timestamp or file name of each row of `X`. By default, a pandas index.
    test_row_labels : array-like of shape (n_test_samples,), optional
        The same for the test rows.
    source : str, optional
        The name of the data source.
    notes : sequence of str, default=()
        Diagnostics from reading the data.
    command : str, optional
        The command line that produced the model.
    forward : dict, optional
        The `forward_scores` of `tanoak.workflows.fit_dataset`. They are shown if `X` has no known time order.
    data_check : DataCheck, optional
        The findings to list. By default, those of `tanoak.analysis.check_data`.

    Returns
    -------
    Report
        The HTML page.
    """
    check_is_fitted(model)
    search, model = model, unwrap_estimator(model)
    if isinstance(final_step := get_last_step(model), BaseTreeEstimator) and not isinstance(
        final_step, BaseTreeModel
    ):
        raise ValueError(
            f"model_report requires a classifier or a regressor, not a {type(final_step).__name__}. "
            "For survival, treatment effects and anomalies, use tanoak.workflows.report_result."
        )
    schema = getattr(model, "schema_", None)
    is_classification, read_config = is_classifier(model), ReadConfig.from_schema(get_input_schema(model))
    stored = get_stored_evaluation(model) or (convert_forward_scores(forward) if forward else None)
    train, plan = None, stored and (stored.plan, stored.reason)
    test_data = None
    if test is not None:
        unlabeled = read_study_data(*test, is_classification=is_classification)
        encoded = encode_table(unlabeled.X, schema)
        test_data = label_rows(unlabeled, encoded, test_row_labels)
    if X is not None and y is not None:
        unlabeled = read_study_data(X, y, sample_weight, groups, times, is_classification=is_classification)
        encoded = encode_table(unlabeled.X, schema)
        data = label_rows(unlabeled, encoded, row_labels, times)
        if hasattr(model, "schema_") or read_config.digest:
            # The plan and any clone then see the columns that the model derives from `X`.
            data = replace(data, X=encoded if schema else encode_table(X, get_input_schema(model)))
        data, inferred = data.apply_plan(times is None and (not stored or stored.plan == "time_ordered"))
        train, plan = data, plan or (inferred.kind, inferred.reason)
    elif X is None and y is None and test_data:
        data, X, y, sample_weight, groups = test_data, test_data.X, test_data.y, None, None
    else:
        raise ValueError(
            f"{'X' if X is None else 'y'} is None. Pass the training data as X and y, "
            "test=(X_test, y_test), or both."
        )
    series_name = getattr(y if test is None else test[1], "name", None)
    target = target or read_config.target or (series_name if isinstance(series_name, str) else None)
    new_rows = test_data and _exclude_seen_rows(model, test_data, train)
    fit_params, analyzed = FitParams(sample_weight=sample_weight, groups=groups), train or new_rows
    context = create_forest_context(model, analyzed, fit_params, is_test=not train) if analyzed else None
    if read_config.digest and not schema:
        encoded = encode_table(data.X, get_input_schema(model))

    columns = create_column_labels(encoded.schema, target, metadata, time=data.labels.axis.name)
    title = title or (f"Predicting {columns.describe_column(target)}" if target else "Model report")
    report = create_report(search, len(context.forest.forest_) if context else 0, title, source, columns)
    report.command = command
    outcome = f"one of {len(model.classes_):,} classes" if is_classification else "a numeric value"
    outcome += f" in {unit}" if (unit := columns.get_unit(target or "")) and not is_classification else ""
    report.summary.append(
        f"The model predicts {columns.describe_column(target, is_quoted=True) if target else 'its target'}, "
        f"{outcome}, from {format_count(encoded.shape[1], 'feature')}."
        + f" It was fitted on {len(data.y):,} rows."
        * bool(train)
    )
    report.sections.append(build_data_section(encoded, data.y, is_classification, target, notes, columns))
    task: Task = "classification" if is_classification else "regression"
    add_data_check_section(report, data_check or check_data(X, y, task=task, groups=groups))
    if test_data and (seen_count := test_data.n_rows - (new_rows.n_rows if new_rows else 0)):
        fraction = f"{seen_count:,} of the {test_data.n_rows:,} test rows"
        report.warnings.append(f"{fraction} were seen in training, and are not scored.")
    evaluations = _collect_evaluations(report, model, train, new_rows, context, stored)
    # A stored score has no predictions to plot.
    plotted = next((scores for scores in evaluations if scores.predictions), None)
    if evaluations:
        add_score_sections(report, evaluations, target or "")
    if plotted:
        is_test_log = bool(new_rows and plan and plan[0] == "time_ordered")
        add_error_sections(report, plotted, target or "", plotted.is_forward or is_test_log)
    rows_section = build_rows_section(plotted, encoded, data.labels, not train, columns, target or "")
    report.sections += filter(None, [rows_section])
    if plan and plan[0] != "independent":
        report.summary.append(columns.rename_columns(describe_plan(*plan)))
    report.sections += build_method_sections(model, columns)
    report.key_figures += [(f"{len(data.y):,}", "rows"), (f"{encoded.shape[1]:,}", "features")]
    if analyzed and describe_predictor(get_last_step(model)):
        # `train.X` may be encoded, with date parts that are not among the user's columns.
        table = X if train else analyzed.X
        explained = ModelContext(
            model,
            ExplainedModel.from_encoded_rows(model, table),
            analyzed.y,
            fit_params,
            new_rows,
            target or "",
        )
        if context is None:
            add_column_sections(report, explained, None, thorough, [])
        elif context.oob_data and has_many_split_copies(data, context.oob_data.sampler.groups is not None):
            add_forest_sections(report, context._replace(oob_data=None), explained, thorough)
        else:
            add_forest_sections(report, context, explained, thorough)
    elif len(list_steps(model)) == 1:
        add_impurity_importance(report, model, encoded, data.y)
    return report


def create_report(
    model: BaseEstimator, tree_count: int, title: str, source: str | None, columns: ColumnLabels
) -> Report:
    """Return a report with its headings and provenance."""
    final_step = get_last_step(model)
    estimator_name = type(final_step).__name__ + f" of {tree_count:,} trees" * (tree_count > 1)
    subtitle = " · ".join(filter(None, ["tanoak report", estimator_name, source]))
    report = Report(title, subtitle, None, columns=columns)
    with config_context(print_changed_only=True):
        report.provenance["Model"] = " ".join(model.__repr__(_MAX_REPR_LENGTH).split())
    if hasattr(final_step, "report_"):
        report.provenance["Model selection"] = str(final_step.report_)
    seed = getattr(final_step, "seed_", getattr(final_step, "random_state", None))
    report.provenance["Seed"] = str(seed) if isinstance(seed, int | np.integer) else "not recorded"
    return report


def _exclude_seen_rows(
    model: BaseEstimator, test: LabeledData, train: LabeledData | None
) -> LabeledData | None:
    """Return the test rows that the model was not fitted on, or None if there are none."""
    if train:
        return test.exclude_training_rows(train)
    if (seen := find_seen_rows(model, test.X, test.y)) is None:
        return test
    return None if seen.is_excluded.all() else test.take_rows(np.flatnonzero(~seen.is_excluded))


def _collect_evaluations(
    report: Report,
    model: BaseEstimator,
    train: LabeledData | None,
    test: LabeledData | None,
    context: ForestContext | None,
    stored: StoredEvaluation | None,
) -> list[HeldOutScores]:
    """Return the test score, then the score that is valid under the plan, then an optimistic OOB score."""
    primary, oob_scores, test_scores, split_scores = convert_stored_scores(stored), None, None, None
    if train:
        oob_scores = score_out_of_bag(context, train)
        if not (primary and primary.is_forward):
            primary = oob_scores or get_validation_scores(model, train)
        try:
            primary = score_forward(model, train) or primary
            if train.has_copies and not primary:
                primary = score_one_split(model, train)
            elif primary and not (primary.predictions or primary.is_forward or test):
                # A method keeps its validation score, but not the predictions that the charts need.
                split_scores = (scores := score_one_split(model, train)) and scores._replace(
                    label="One split"
                )
        except ValueError as error:
            report.warnings.append(f"A clone of the model could not be scored on held-out rows: {error}")
        if oob_scores and (primary is not oob_scores or train.times is not None):
            report.warnings.append(
                "The rows are in time order, so the out-of-bag results are optimistic: each row is predicted "
                "from its neighbors in time. Only a score on later rows estimates the accuracy on new data."
            )
    if test:
        constant = np.array([stored.baseline["constant"]]) if stored and stored.baseline else test.y
        test_scores = score_test_set(model, test, train.y if train else constant)
    candidates = [test_scores, primary, split_scores, None if oob_scores is primary else oob_scores]
    if not any(candidates):
        report.warnings.append("No rows were held out for scoring. Create the report with a test set.")
    return list(filter(None, candidates))
