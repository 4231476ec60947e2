"""The partial dependence section."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.arrays import Array
from tanoak.analysis import PartialDependence, partial_dependence
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._sampling_limits import sample_row_indices
from tanoak.analysis._table_edits import select_rows
from tanoak.analysis.result import argsort_descending
from tanoak.report._blocks import LegendBlock, Section
from tanoak.report._charts import COLORS, render_chart
from tanoak.report._column_labels import ColumnLabels

MAX_DEPENDENCE_PLOTS = 6
_MAX_GRID_ROWS = 2000
#: Each row is copied for every grid point, so a wide table is averaged over fewer rows.
_MAX_ELEMENTS = 100_000
_MIN_ROWS, _MAX_ROWS = 50, 200
_GRID_SIZE, _MAX_CATEGORIES = 20, 8
#: The width of a small chart's x axis, in characters.
_AXIS_WIDTH = 24


def build_dependence_section(
    model: ExplainedModel, feature_indices: list[int], labels: ColumnLabels, output_label: str
) -> Section | None:
    """Plot the partial dependence on each feature in `feature_indices`."""
    if not feature_indices:
        return None
    columns, row_count = model.encoded_columns.schema.columns, model.table.shape[0]
    estimator, X = (
        model.build_estimator(),
        select_rows(model.table, sample_row_indices(row_count, _MAX_GRID_ROWS)),
    )
    max_rows = int(np.clip(_MAX_ELEMENTS // len(columns), _MIN_ROWS, _MAX_ROWS))
    curves = []
    for index in feature_indices:
        grid_size = _MAX_CATEGORIES if columns[index].kind == "category" else _GRID_SIZE
        curves.append(partial_dependence(estimator, X, index, grid=grid_size, max_rows=max_rows))
    description = (
        "The mean prediction when one feature is set to each value and the other features are unchanged. "
        "It describes the model and does not imply that the feature is a cause."
    )
    notes = [f"Each curve is the mean over a random sample of {max_rows:,} rows."] * (max_rows < row_count)
    if any(len(columns[index].categories) > _MAX_CATEGORIES for index in feature_indices):
        notes.append(f"Only the {_MAX_CATEGORIES} most frequent categories of a feature are shown.")
    classes, class_indices, legend = curves[0].output_names, None, []
    if len(classes) > 2:
        variation = np.sum([np.ptp(curve.average, axis=0) for curve in curves], axis=0)
        class_indices = np.sort(argsort_descending(variation)[: len(COLORS)])
        caption = f"The {len(COLORS)} classes that vary most" * (len(COLORS) < len(classes))
        entries = [(classes[index], color) for index, color in zip(class_indices, COLORS, strict=False)]
        legend = [LegendBlock(caption, entries)]
    else:
        description += " Gray marks are individual rows."
    charts = [
        render_chart(
            labels.describe_column(curve.names[0]),
            partial(_draw_curve, curve, class_indices, labels.get_unit(curve.names[0]), output_label),
            "small",
        )
        for curve in curves
    ]
    return Section("Partial dependence", description, [*legend, *charts], notes)


def _draw_curve(
    curve: PartialDependence, class_indices: Array | None, unit: str, output_label: str, ax: Axes
) -> None:
    curve.plot(ax)
    label = output_label if curve.average.ndim == 1 else curve.output_names[-1]
    if class_indices is not None:
        label, colors = "class probability", dict(zip(class_indices.tolist(), COLORS, strict=False))
        for index, line in enumerate(ax.lines):
            line.set(visible=index in colors, color=colors.get(index, "none"), markersize=4)
        if legend := ax.get_legend():
            legend.remove()
    ax.set(xlabel=unit, ylabel=label)
    if curve.grid.dtype.kind not in "fM":
        ax.margins(x=0.15)
        if len(curve.grid) * max(len(str(value)) + 1 for value in curve.grid) > _AXIS_WIDTH:
            for tick in ax.get_xticklabels():
                tick.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")
