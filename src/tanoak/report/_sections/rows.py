"""The section that lists the worst-predicted rows and the most unusual ones."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tanoak._model.schema import Column, Schema
from tanoak._utils.arrays import Array
from tanoak.analysis._sampling_limits import sample_row_indices
from tanoak.analysis.anomalies import (
    AnomalyReason,
    compute_anomaly_scores,
    find_typical_values,
    store_feature_ranges,
    summarize_anomalies,
)
from tanoak.analysis.result import argsort_descending
from tanoak.estimators import IsolationForest
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._evaluations import HeldOutScores, Predictions
from tanoak.report._formatting import Lines, Percentage, format_value
from tanoak.report._row_labels import RowLabels
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.encoding import EncodedMatrix

_LISTED_ROW_COUNT = 10
_MIN_ROWS = 20
_MAX_TYPICAL_ROWS = 1001


def build_row_table(
    caption: str,
    rows: RowLabels,
    columns: ColumnLabels,
    values: Sequence[tuple[str, Sequence[object] | Array]],
) -> TableBlock:
    """Return a table of the labels of `rows`, followed by each heading and column of `values`."""
    header, cells = zip(*rows.format_columns(columns), *values, strict=True)
    return TableBlock(caption, header, list(zip(*cells, strict=True)))


def format_reasons(reasons: Sequence[AnomalyReason], columns: ColumnLabels) -> Lines:
    """Return one line for each value that makes a row unusual."""
    lines = []
    for feature, value, typical, _ in reasons:
        text = "missing" if value is None else columns.format_quantity(value, feature)
        context = "" if typical is None else f" (typically {format_value(typical)})"
        lines.append(f"{columns.describe_column(feature)}: {text}{context}")
    return Lines("\n".join(lines))


def build_rows_section(
    scores: HeldOutScores | None,
    X: EncodedMatrix,
    rows: RowLabels,
    is_test: bool,
    columns: ColumnLabels,
    target: str,
) -> Section | None:
    """List the largest errors behind `scores`, and the rows of `X` that are easiest to isolate."""
    tables, notes = [], ["Rows are numbered from 1, without the header."]
    if scores and scores.predictions and (table := _build_error_table(scores.predictions, columns, target)):
        tables.append(table._replace(caption=f"Worst-predicted rows ({scores.label.lower()})"))
    if table := _build_unusual_table(X, rows, columns):
        caption = f"Most unusual {'test' if is_test else 'training'} rows"
        tables.append(table._replace(caption=caption, visible_row_count=_LISTED_ROW_COUNT // 2))
        notes[0] += " The anomaly score is an isolation forest's; about 0.5 or less is ordinary."
    description = "A large error or an unusual value can be a faulty record, or a case with few examples."
    return Section("Rows to check", description, tables, notes) if tables else None


def _build_error_table(predictions: Predictions, columns: ColumnLabels, target: str) -> TableBlock | None:
    y_true, y_pred, classes, y_proba, weights, rows = predictions
    candidates = np.flatnonzero((y_true != y_pred) & (True if weights is None else weights > 0))
    if not len(candidates):
        return None
    y_true, y_pred = y_true[candidates], y_pred[candidates]
    values: dict[str, Array]
    if classes is None:
        errors = y_true.astype(np.float64) - y_pred
        values = {"actual": y_true.astype(np.float64), "predicted": y_pred, "residual": errors}
        values, losses = {columns.append_unit(name, target): values[name] for name in values}, np.abs(errors)
    else:
        values = {"actual": y_true.astype(str), "predicted": y_pred.astype(str)}
        losses = np.zeros(len(candidates)) if y_proba is None else y_proba[candidates].max(axis=1)
    order = argsort_descending(losses)[:_LISTED_ROW_COUNT]
    cells = [(name, column[order].tolist()) for name, column in values.items()]
    if y_proba is not None:
        cells.append(("probability", list(map(Percentage, losses[order]))))
    return build_row_table("", rows.take_rows(candidates[order]), columns, cells)


def _build_unusual_table(X: EncodedMatrix, rows: RowLabels, columns: ColumnLabels) -> TableBlock | None:
    # The first and the last times of a log are not unusual.
    parts, row_count = ReadConfig.from_schema(X.schema).parts, X.shape[0]
    indices = [
        i for i, column in enumerate(X.schema.columns) if column.kind != "time" and column.name not in parts
    ]
    if not indices or row_count < _MIN_ROWS or not isinstance(X.table, np.ndarray):
        return None
    schema = Schema([X.schema.columns[index] for index in indices], has_names=True)
    matrix = X.table if len(indices) == X.shape[1] else X.table[:, indices]
    forest = IsolationForest(random_state=0).fit(encoded := EncodedMatrix(matrix, schema))
    store_feature_ranges(forest, encoded)
    top_rows = argsort_descending(compute_anomaly_scores(forest, encoded))[:_LISTED_ROW_COUNT]
    typical_values = find_typical_values(
        _decode_rows(schema, matrix[sample_row_indices(row_count, _MAX_TYPICAL_ROWS)])
    )
    ranking = summarize_anomalies(
        forest, _decode_rows(schema, matrix[top_rows]), len(top_rows), typical_values
    ).ranking
    cells: list[tuple[str, Sequence[object]]] = [
        ("anomaly score", [entry.score for entry in ranking]),
        ("unusual values", [format_reasons(entry.reasons, columns) for entry in ranking]),
    ]
    labels = rows.take_rows(top_rows[[entry.row for entry in ranking]])
    return build_row_table("", labels, columns, cells)


def _decode_rows(schema: Schema, matrix: Array) -> pa.Table:
    return pa.table(list(map(_decode_column, schema.columns, matrix.T)), names=schema.names)


def _decode_column(column: Column, values: Array) -> pa.Array:
    if column.is_passthrough:
        return pa.array(np.ascontiguousarray(values, np.float64), from_pandas=True)
    return pa.array([None if value != value else column.decode_value(value) for value in values.tolist()])
