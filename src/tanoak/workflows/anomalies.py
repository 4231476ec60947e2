"""Find the most anomalous rows of a file, and why they are."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tanoak._utils.typing import PathLike
from tanoak.analysis.anomalies import (
    AnomalySummary,
    find_typical_values,
    store_feature_ranges,
    summarize_anomalies,
)
from tanoak.estimators import IsolationForest
from tanoak.tables._dataset import TableDataset, read_dataset
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.estimator_schema import update_read_config
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._writers.dispatch import (
    append_columns,
    check_output_path,
    derive_write_options,
    write_table,
)
from tanoak.tables.options import ColumnRoles, ReadOptions, WriteOptions
from tanoak.workflows._estimators import fit_estimator, store_read_config
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows.datasets import read_with_aligner
from tanoak.workflows.progress import track_progress

#: The key in `Schema.read_config` of the training file's typical values. It is part of the file format.
_TYPICAL_VALUES_KEY = "typical_values"


@dataclass(frozen=True)
class AnomalyResult:
    """The result of `fit_anomalies_file` or `find_anomalies_file`.

    Attributes
    ----------
    model : IsolationForest
        The fitted model.
    summary : AnomalySummary
        Each row's score, and the reasons for the highest.
    features : pyarrow.Table
        The parsed features of all rows.
    dataset : TableDataset
        The same rows with their other columns.
    label_column : str or None
        The first column that is not a feature and tells the ranked rows apart, such as a timestamp.
    labels : list of str
        Its value in each row of `summary.ranking`; empty if there is no such column.
    source : str
        The name of the file.
    notes : list of str
        Diagnostics from reading and writing.
    """

    model: IsolationForest
    summary: AnomalySummary
    features: pa.Table
    dataset: TableDataset
    label_column: str | None
    labels: list[str]
    source: str
    notes: list[str]


def fit_anomalies_file(
    estimator: IsolationForest,
    path: PathLike,
    output: PathLike | None = None,
    *,
    top: int = 10,
    raw_text: bool = False,
    columns: ColumnRoles = ColumnRoles(),
    read_options: ReadOptions = ReadOptions(),
) -> AnomalyResult:
    """Fit an isolation forest on a file and rank that file's rows, as ``tanoak anomalies`` does.

    Parameters
    ----------
    estimator : IsolationForest
        Fitted in place.
    path : str or path-like
        A delimited text, Excel, Parquet or FITS file, or a directory of spectra.
    output : str or path-like, optional
        A .csv, .tsv, .xlsx or .parquet file for the rows with `anomaly_score`, `is_anomaly` and `reasons`.
    top : int, default=10
        The minimum number of rows to explain. Every flagged row is explained.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    columns : ColumnRoles, optional
        Selects and types the features. Dates are excluded by default.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    AnomalyResult
        The model, the scores and the reasons.
    """
    _validate_arguments(path, output, top, read_options)
    with track_progress(f"Reading {Path(path).name}"):
        dataset = read_dataset(path, read_options, replace(columns, time="none"), for_anomalies=True)
    fit_estimator(estimator, dataset)
    store_read_config(estimator, dataset.read_config)
    update_read_config(estimator, {_TYPICAL_VALUES_KEY: find_typical_values(dataset.X)})
    store_feature_ranges(estimator, dataset.X)
    write_options = derive_write_options(dataset.file, dataset.read_config.decimal, raw_text)
    return _rank_rows(estimator, dataset.file, dataset.raw_table, dataset.X, top, output, write_options)


def find_anomalies_file(
    model: IsolationForest,
    path: PathLike,
    output: PathLike | None = None,
    *,
    top: int = 10,
    raw_text: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> AnomalyResult:
    """Rank the rows of a file by a fitted isolation forest, as ``tanoak anomalies --model`` does.

    Parameters
    ----------
    model : IsolationForest
        A fitted model.
    path : str or path-like
        A file with the model's features.
    output : str or path-like, optional
        As for `fit_anomalies_file`.
    top : int, default=10
        The minimum number of rows to explain.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    AnomalyResult
        The scores and the reasons.
    """
    _validate_arguments(path, output, top, read_options)
    if not isinstance(model, IsolationForest):
        raise ValueError(f"The model is a {type(model).__name__}, but anomalies need an IsolationForest.")
    raw_table, aligner = read_with_aligner(model, path, read_options)
    X = aligner.align_features(raw_table)
    write_options = derive_write_options(aligner.file, aligner.parser.decimal_mark, raw_text)
    return _rank_rows(model, aligner.file, raw_table, X, top, output, write_options)


def _validate_arguments(path: PathLike, output: PathLike | None, top: int, read_options: ReadOptions) -> None:
    if top < 1:
        raise ValueError(f"top={top} must be at least 1.")
    validate_output_paths([output], path, read_options.labels)
    if output:
        check_output_path(output)


def _rank_rows(
    model: IsolationForest,
    file: TableFile,
    raw_table: pa.Table,
    X: pa.Table,
    top: int,
    output: PathLike | None,
    write_options: WriteOptions,
) -> AnomalyResult:
    typical_values = model.schema_.read_config.get(_TYPICAL_VALUES_KEY)
    if not isinstance(typical_values, list) or len(typical_values) != X.num_columns:
        typical_values = find_typical_values(X)
    with track_progress("Scoring rows"):
        summary = summarize_anomalies(model, X, top, typical_values)
    raw_table = raw_table.drop_columns(list(file.flux_columns))
    if output:
        reasons = np.full(len(X), None, object)
        for row, _, row_reasons in summary.ranking:
            reasons[row] = "; ".join(map(str, row_reasons))
        added = {
            "anomaly_score": summary.scores,
            "is_anomaly": summary.is_anomaly,
            "reasons": pa.array(reasons, pa.string()),
        }
        write_table(output, append_columns(raw_table, added), write_options, file.diagnostics)
    ranked = raw_table.take([entry.row for entry in summary.ranking])
    config = ReadConfig.from_schema(model.schema_)
    label_column, labels = _find_labels(ranked, config, X.column_names)
    row_numbers = np.arange(1, len(X) + 1)
    dataset = TableDataset(file=file, raw_table=raw_table, row_numbers=row_numbers, X=X, read_config=config)
    return AnomalyResult(model, summary, X, dataset, label_column, labels, file.name, list(file.diagnostics))


def _find_labels(ranked: pa.Table, config: ReadConfig, features: list[str]) -> tuple[str | None, list[str]]:
    """Return the first unused column in which most of the `ranked` rows differ, and its values."""
    sources = set(map(config.get_source_column, features))
    for name in (name for name in ranked.column_names if name not in sources):
        labels = ["" if value is None else str(value) for value in ranked[name].to_pylist()]
        if 2 * len(set(labels) - {""}) > len(labels):
            return name, labels
    return None, []
