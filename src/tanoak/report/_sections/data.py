"""The section that summarizes the features and the target."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.sparse import issparse

from tanoak._model.schema import Column
from tanoak._utils.arrays import Array
from tanoak._utils.text import format_count
from tanoak.report._blocks import BarsBlock, ChartBlock, Section, TableBlock
from tanoak.report._charts import render_chart
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._formatting import format_percent, format_timestamps, format_value
from tanoak.tables.encoding import EncodedMatrix
from tanoak.tables.encoding._adapters import factorize_column

_MAX_COLUMNS = 100
_VISIBLE_COLUMN_COUNT = 8
_MAX_CLASSES = 12
_EXAMPLE_COUNT = 3


def build_data_section(
    X: EncodedMatrix,
    y: Array | None,
    is_classification: bool,
    target: str | None,
    notes: Sequence[str],
    labels: ColumnLabels,
) -> Section:
    """Summarize each feature and the target. `notes` are the diagnostics from reading the file."""
    matrix, columns = X.table, X.schema.columns
    values = matrix.data if issparse(matrix) else matrix
    missing_count = int(np.count_nonzero(np.isnan(values))) if values.dtype.kind == "f" else 0
    categorical_count = sum(column.kind == "category" for column in columns)
    description = (
        f"{format_count(X.shape[0], 'row')} and {format_count(len(columns), 'feature')} "
        f"({categorical_count:,} categorical), with {format_count(missing_count, 'missing value')}."
    )
    subset = matrix[:, :_MAX_COLUMNS]
    subset = subset.tocsc() if issparse(subset) else subset
    rows = [
        _summarize_column(
            column, labels, subset[:, [index]].toarray().ravel() if issparse(subset) else subset[:, index]
        )
        for index, column in enumerate(columns[:_MAX_COLUMNS])
    ]
    caption = "Features" if len(rows) == len(columns) else f"The first {len(rows)} features"
    visible_count = _VISIBLE_COLUMN_COUNT + 4 * (len(rows) <= 12)
    header = [
        name for name in rows[0] if name not in ("description", "unit") or any(row[name] for row in rows)
    ]
    blocks: list[TableBlock | BarsBlock | ChartBlock] = [
        TableBlock(caption, header, [tuple(row[name] for name in header) for row in rows], visible_count)
    ]
    caption = f"Target: {labels.describe_column(target, is_quoted=True)}" if target else "Target"
    if y is not None:
        unit = labels.get_unit(target or "")
        blocks.append(
            _build_class_counts(caption, y) if is_classification else _build_histogram(caption, y, unit)
        )
    return Section("Data", description, blocks, list(map(labels.rename_columns, notes)))


def _summarize_column(column: Column, labels: ColumnLabels, values: Array) -> dict[str, object]:
    observed = values[values == values] if values.dtype.kind == "f" else np.ascontiguousarray(values)
    kind = "boolean" if column.unit == "bool" else column.kind
    if not len(observed) or column.unit == "bool":
        summary = ""
    elif column.kind == "category":
        counts = np.bincount(observed.astype(np.intp))
        codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        summary = ", ".join(str(column.categories[code])[:40] for code in codes[:_EXAMPLE_COUNT])
        summary += f" and {len(codes) - _EXAMPLE_COUNT:,} more" * (len(codes) > _EXAMPLE_COUNT)
    else:
        bounds = (column.decode_value(float(bound)) for bound in (observed.min(), observed.max()))
        summary = " to ".join(map(_format_bound, bounds))
    return {
        "feature": labels.get_name(column.name),
        "description": labels.get_description(column.name),
        "unit": labels.get_unit(column.name),
        "type": kind,
        "missing": len(values) - len(observed),
        "values": summary,
    }


def _format_bound(value: object) -> str:
    if isinstance(value, np.datetime64):
        return format_timestamps(np.array([value]))[0]
    return format_value(value)


def _build_histogram(caption: str, y: Array, unit: str) -> ChartBlock:
    def draw_histogram(ax: Axes) -> None:
        ax.hist(y.astype(np.float64), bins=30)
        ax.set(xlabel=unit, ylabel="rows")

    return render_chart(caption, draw_histogram, height=2.2)


def _build_class_counts(caption: str, y: Array) -> BarsBlock:
    labels, codes, *_ = factorize_column(y)
    counts = np.bincount(codes)
    order = np.argsort(-counts, kind="stable")
    bars = [(str(labels[code]), int(counts[code])) for code in order[:_MAX_CLASSES]]
    if len(order) > _MAX_CLASSES:
        remaining = order[_MAX_CLASSES - 1 :]
        bars[-1] = (f"{len(remaining):,} others", int(counts[remaining].sum()))
    return BarsBlock(
        caption, [(label, count, f"{count:,} ({format_percent(count / len(y))})") for label, count in bars]
    )
