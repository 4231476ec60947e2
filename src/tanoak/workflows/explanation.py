"""Compute feature importances, partial dependence and SHAP values on a file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector, is_regressor

from tanoak._evaluation.bagging import has_many_split_copies
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import PathLike
from tanoak.analysis import (
    PartialDependence,
    Result,
    ShapValues,
    oob_curve,
    partial_dependence,
    permutation_importance,
    shap_values,
    strength_correlation,
)
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._sampling_limits import (
    MAX_PERMUTED_COLUMNS,
    MAX_PERMUTED_ROWS,
    MAX_SHAP_ROWS,
    MIN_PERMUTED_ROWS,
    sample_row_indices,
)
from tanoak.analysis._table_edits import NativeTable, select_rows
from tanoak.analysis._training_rows import contains_training_rows, find_oob_data
from tanoak.estimators import BaseTreeModel
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._dataset import TableDataset
from tanoak.tables._diagnostics import TableDiagnostics
from tanoak.tables._evaluation_plan import find_seen_rows
from tanoak.tables._schema.estimator_schema import convert_model_input, get_last_step
from tanoak.tables._schema.range_check import check_ranges
from tanoak.tables._writers.dispatch import (
    append_columns,
    check_output_path,
    derive_write_options,
    write_table,
)
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._estimators import create_split_data
from tanoak.workflows._families import get_family
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows.datasets import load_labeled_dataset, plan_dataset, read_with_aligner
from tanoak.workflows.progress import track_progress

_BACKGROUND_SIZE = 32
#: The limit on rows times trees times columns for the out-of-bag importance of a forest family.
_MAX_PERMUTED_TRAVERSALS = 100_000_000
_SHAP_BATCH_SIZE = 1024


@dataclass(frozen=True)
class ExplanationResult:
    """The result of `explain_file`.

    Attributes
    ----------
    results : dict of str to Result
        For the training file of a bootstrapped forest: "importance", "oob_curve" and, for a classifier,
        "strength_correlation". Otherwise "shap", for a sample of 128 rows, and "importance" if the file has
        labeled held-out rows or `scoring` is given.
    dependence : dict of str to PartialDependence
        The partial dependence on each requested feature.
    row_count : int
        The number of rows in the file.
    source : str
        The name of the file.
    notes : list of str
        Diagnostics from reading and writing.
    """

    results: dict[str, Result]
    dependence: dict[str, PartialDependence]
    row_count: int
    source: str
    notes: list[str]


def explain_file(
    model: BaseEstimator,
    path: PathLike,
    output: PathLike | None = None,
    *,
    features: Sequence[str] = (),
    target: str | None = None,
    scoring: str | None = None,
    raw_text: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> ExplanationResult:
    """Explain a model's predictions on a file, as ``tanoak explain`` does.

    Parameters
    ----------
    model : fitted single-output estimator
        A tanoak forest, tree or method, a pipeline or a search.
    path : str or path-like
        The training file, for out-of-bag results, or any other file with the model's features.
    output : str or path-like, optional
        A .csv, .tsv, .xlsx or .parquet file for the rows with their predictions and SHAP values.
    features : sequence of str, default=()
        The features for partial dependence.
    target : str, optional
        The column with the true values. By default, the model's target.
    scoring : str, optional
        The name of the scikit-learn scorer whose decrease is the permutation importance.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    ExplanationResult
        The analysis results.
    """
    validate_output_paths([output], path, read_options.labels)
    final_step = get_last_step(model)
    if not hasattr(model, "predict") or (isinstance(final_step, BaseTreeModel) and final_step.n_outputs_ > 1):
        raise ValueError(f"The model must predict a single target. This {type(model).__name__} does not.")
    raw_table, aligner = read_with_aligner(model, path, read_options, target)
    file, X = aligner.file, aligner.align_features(raw_table)
    raw_table = raw_table.drop_columns(list(file.flux_columns))
    features = ColumnResolver(X.column_names, "The model").resolve_columns(features)
    if output:
        check_output_path(output, raw_table.num_rows, raw_table.num_columns + X.num_columns + 3)
    stored_target = aligner.read_config.target
    is_labeled = target or (stored_target and aligner.find_source_column(stored_target))
    check_ranges(aligner.read_config, file, [X], allow_out_of_range=True)
    dataset = _load_scored_dataset(model, path, target, read_options) if is_labeled else None
    if scoring and dataset is None:
        raise ValueError(
            f"--scoring {scoring} requires the true values of the model's target in {file.name}."
        )
    results = {} if dataset is None else _compute_scored_results(model, dataset, scoring, file.diagnostics)
    explained = ExplainedModel(model, convert_model_input(model, X))
    estimator, table = explained.build_estimator(), explained.table
    if "oob_curve" not in results:
        if not get_family(model):
            file.diagnostics.add_message(
                "Out-of-bag results require a bootstrapped forest and its training file"
            )
        results["shap"] = _explain_sample(estimator, table)
    dependence = {name: partial_dependence(estimator, table, name, grid=12) for name in features}
    if output:
        write_options = derive_write_options(file, aligner.parser.decimal_mark, raw_text)
        write_table(output, _iterate_shap_batches(explained, raw_table), write_options, file.diagnostics)
    return ExplanationResult(results, dependence, len(X), file.name, list(file.diagnostics))


def _explain_sample(estimator: BaseEstimator, table: NativeTable) -> ShapValues:
    with track_progress("Computing SHAP values"):
        return shap_values(estimator, select_rows(table, sample_row_indices(table.shape[0], MAX_SHAP_ROWS)))


def _load_scored_dataset(
    model: BaseEstimator, path: PathLike, target: str | None, read_options: ReadOptions
) -> TableDataset | None:
    """Return the labeled rows with the roles of the fit if they are there."""
    if is_outlier_detector(model):
        return None
    for as_fitted in (True, False):
        with suppress(ValueError):
            return load_labeled_dataset(
                model, path, ColumnRoles(target=target), read_options, as_fitted=as_fitted
            )
    return None


def _compute_scored_results(
    model: BaseEstimator, dataset: TableDataset, scoring: str | None, diagnostics: TableDiagnostics
) -> dict[str, Result]:
    """Return the results that use the target, on rows that the scored trees were not fitted on."""
    explained = ExplainedModel(model, convert_model_input(model, dataset.X))
    estimator, table, y, fit_params = (
        explained.build_estimator(),
        explained.table,
        dataset.full_target,
        dataset.fit_arguments,
    )
    if (data := find_oob_data(explained, y, dataset.weights, dataset.groups)) is not None:
        if not _check_oob_results(dataset, data.sampler.groups is not None, diagnostics):
            return {}
        if not get_family(model):
            return _compute_oob_results(explained, dataset, scoring)
        if len(y) * len(explained.predictor) * len(explained.names) > _MAX_PERMUTED_TRAVERSALS:
            return {}
    elif dataset.is_training_data or contains_training_rows(explained, y, dataset.weights, dataset.groups):
        # Cross-validation refits the model, so it runs only on request.
        if scoring is None:
            return {}
    else:
        seen = find_seen_rows(model, dataset.X, dataset.y)
        rows = np.arange(len(y)) if seen is None else np.flatnonzero(~seen.is_excluded)
        if scoring is None and (len(rows) < MIN_PERMUTED_ROWS or len(explained.names) > MAX_PERMUTED_COLUMNS):
            return {}
        if not len(rows):
            raise ValueError(f"--scoring {scoring} requires held-out rows, but the model saw all of these.")
        rows = rows[sample_row_indices(len(rows), MAX_PERMUTED_ROWS)]
        table, y = select_rows(table, rows), y[rows]
        fit_params = {name: values[rows] for name, values in fit_params.items()}
    try:
        with track_progress("Computing permutation importance"):
            return {"importance": permutation_importance(estimator, table, y, scoring=scoring, **fit_params)}
    except ValueError as error:
        if scoring:
            raise
        diagnostics.add_message(f"Permutation importance is omitted: {str(error).removesuffix('.')}")
        return {}


def _check_oob_results(
    dataset: TableDataset, is_sampled_by_group: bool, diagnostics: TableDiagnostics
) -> bool:
    """Return whether copies of rows leave the out-of-bag results unbiased, and note any bias."""
    plan = plan_dataset(dataset)
    if has_many_split_copies(create_split_data(dataset, plan), is_sampled_by_group):
        diagnostics.add_message(
            "Out-of-bag results are omitted: the forest sampled the copies of a row separately"
        )
        return False
    if plan.times is not None:
        diagnostics.add_message("The rows are in time order, so the out-of-bag error is optimistic")
    return True


def _compute_oob_results(
    model: ExplainedModel, dataset: TableDataset, scoring: str | None
) -> dict[str, Result]:
    y, fit_params = dataset.y, dataset.fit_arguments
    estimator, forest, features = model.build_estimator(), model.predictor, model.transform_table(model.table)
    results: dict[str, Result] = {}
    with track_progress("Computing out-of-bag results"):
        if scoring or model.find_forest_sources() is not None:
            results["importance"] = permutation_importance(
                estimator, model.table, y, scoring=scoring, **fit_params
            )
        else:
            results["shap"] = _explain_sample(estimator, model.table)
        results["oob_curve"] = oob_curve(forest, features, y, **fit_params)
        if dataset.task == "classification":
            results["strength_correlation"] = strength_correlation(forest, features, y, **fit_params)
    return results


def _iterate_shap_batches(model: ExplainedModel, raw_table: pa.Table) -> Iterator[pa.Table]:
    """Yield batches of `raw_table` with predictions and, for the predicted class, SHAP values."""
    estimator, n_rows = model.build_estimator(), len(raw_table)
    # A sampled estimate compares the rows with others, which must be the same for every batch.
    background = (
        None if model.description else select_rows(model.table, sample_row_indices(n_rows, _BACKGROUND_SIZE))
    )
    with track_progress("Computing SHAP values", n_rows) as advance:
        for rows in split_range(n_rows, _SHAP_BATCH_SIZE):
            X = select_rows(model.table, np.arange(rows.start, rows.stop))
            shap, outputs = shap_values(estimator, X, background=background), model.predict_outputs(X)
            if is_classifier(estimator):
                class_indices = outputs.argmax(axis=1)
                values = shap.values[np.arange(len(outputs)), :, class_indices]
                columns = {
                    "prediction": estimator.classes_[class_indices],
                    "probability": outputs.max(axis=1),
                    "base": np.take(shap.base, class_indices),
                }
            else:
                y_pred = estimator.predict(X) if is_regressor(estimator) else outputs[:, 0]
                values, columns = (
                    shap.values,
                    {shap.output_names[0]: y_pred, "base": np.full(len(outputs), shap.base)},
                )
            columns |= {f"shap_{name}": column for name, column in zip(shap.names, values.T, strict=True)}
            yield append_columns(raw_table[rows], columns)
            advance(len(outputs))
