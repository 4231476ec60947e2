"""Plot the held-out rows of a log against time."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.arrays import Array, Floats
from tanoak.analysis.result import add_legend
from tanoak.report._blocks import ChartBlock, Section
from tanoak.report._charts import COLORS, GRAY, render_chart
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._evaluations import Predictions
from tanoak.report._formatting import format_timestamps, quote_name
from tanoak.report._row_labels import RowLabels

_MAX_POINTS = 600
#: A rate needs about this many rows in each period.
_ROWS_PER_RATE, _MAX_RATE_POINTS = 20, 60
#: A line is broken at a gap of this many typical steps that is also this fraction of the axis.
_GAP_STEPS, _GAP_FRACTION = 5, 0.01


def build_timeline_section(
    predictions: Predictions, rows_description: str, columns: ColumnLabels, target: str
) -> Section:
    """Plot the actual and the predicted target, or for several classes the accuracy."""
    y_true, y_pred, classes = predictions.y_true, predictions.y_pred, predictions.classes
    point_count = int(np.clip(len(y_true) // _ROWS_PER_RATE, 2, _MAX_RATE_POINTS))
    if classes is None:
        label, point_count = columns.append_unit(columns.get_name(target) or "target", target), _MAX_POINTS
        subject, series = "The actual and the predicted value", {"actual": y_true, "predicted": y_pred}
    elif len(classes) == 2:
        rarer = min(classes[::-1], key=lambda label: np.count_nonzero(y_true == label))
        label, subject = "rows (%)", f"The actual and the predicted share of {quote_name(rarer)}"
        series = {"actual": 100 * (y_true == rarer), "predicted": 100 * (y_pred == rarer)}
    else:
        label, subject, series = "accuracy (%)", "The accuracy", {"accuracy": 100 * (y_true == y_pred)}
    chart, notes = render_timeline("", series, label, predictions.rows, columns, point_count, height=3.2)
    description = f"{subject} on {rows_description}"
    if (times := predictions.rows.axis.values).dtype.kind == "M":
        start, end = format_timestamps(np.array([np.nanmin(times), np.nanmax(times)]))
        description += f", from {start} to {end}"
    description += ". The model that predicted them was not fitted on them."
    return Section("Actual and predicted over time", description, [chart], notes)


def render_timeline(
    caption: str,
    series: Mapping[str, Array],
    label: str,
    rows: RowLabels,
    columns: ColumnLabels,
    max_points: int = _MAX_POINTS,
    height: float = 2.4,
) -> tuple[ChartBlock, list[str]]:
    """Plot each of `series` against time. Also return a note if rows were averaged."""
    axis = rows.axis
    indices = np.flatnonzero(~np.isnan(axis.values))
    times, codes = np.unique(axis.values[indices], return_inverse=True)
    unit = "time"
    if len(times) > max_points:
        # Periods of equal length, unlike equal row counts, never span a gap.
        periods = np.minimum(
            ((times - times[0]) / (times[-1] - times[0]) * max_points).astype(int), max_points - 1
        )
        _, starts, period_codes = np.unique(periods, return_index=True, return_inverse=True)
        times, codes, unit = times[starts], period_codes[codes], "period"
    means = [
        np.bincount(codes, values[indices].astype(np.float64)) / np.bincount(codes)
        for values in series.values()
    ]
    breaks = _find_gaps(times)

    def draw_series(ax: Axes) -> None:
        x, colors = np.insert(times, breaks, times[breaks]), (GRAY, COLORS[3]) if len(means) > 1 else COLORS
        lines = [
            ax.plot(x, np.insert(y, breaks, np.nan), ".-", color=color, linewidth=0.9, markersize=2.5)[0]
            for y, color in zip(means, colors, strict=False)
        ]
        add_legend(ax, lines, series)
        ax.grid(axis="y", linewidth=0.4, alpha=0.5)
        ax.set(xlabel=axis.get_heading(columns), ylabel=label)

    notes = [
        f"Each point is the mean of the rows of one {unit}: {len(indices):,} rows make {len(times):,} points."
    ]
    return render_chart(caption, draw_series, "wide", height), notes * (len(times) < len(indices))


def _find_gaps(times: Array) -> Array:
    """Return the indices of the sorted, distinct `times` that follow a gap."""
    if len(times) < 3:
        return np.zeros(0, np.intp)
    steps: Floats = np.diff(times) / (times[-1] - times[0])
    return np.flatnonzero(steps > max(_GAP_STEPS * float(np.median(steps)), _GAP_FRACTION)) + 1
