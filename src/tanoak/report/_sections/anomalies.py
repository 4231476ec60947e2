"""The summary and the sections of an isolation forest."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.text import format_count
from tanoak.analysis._sampling_limits import sample_row_indices
from tanoak.analysis.anomalies import AnomalySummary
from tanoak.analysis.result import add_legend
from tanoak.report._blocks import BarsBlock, ChartBlock, Section
from tanoak.report._charts import COLORS, GRAY, render_chart
from tanoak.report._formatting import format_percent, join_names
from tanoak.report._row_labels import RowLabels
from tanoak.report._sections.rows import build_row_table, format_reasons
from tanoak.report.page import Report

_MAX_LISTED_ROWS = 200
_MAX_POINTS = 20_000
_MAX_BARS = 6


def add_anomaly_sections(report: Report, summary: AnomalySummary, rows: RowLabels) -> None:
    """List the most anomalous rows with their reasons, and plot all scores."""
    columns, scores, flagged_count = report.columns, summary.scores, int(summary.is_anomaly.sum())
    report.key_figures += [
        (f"{flagged_count:,}", f"flagged rows ({format_percent(flagged_count / len(scores))})"),
        (f"{scores.max():.3f}", "highest score"),
        (f"{np.median(scores):.3f}", "median score"),
        (f"{len(scores):,}", "rows"),
    ]
    report.summary += [
        f"The model flags {flagged_count:,} of {format_count(len(scores), 'row')}, with a score above "
        f"{summary.threshold:.3f}.",
        "A score near 1 is an anomaly, and one below 0.5 is ordinary. Unusual does not mean faulty.",
    ]
    ranking = summary.ranking[:_MAX_LISTED_ROWS]
    cells: list[tuple[str, list[object]]] = [
        ("score", [entry.score for entry in ranking]),
        ("unusual values", [format_reasons(entry.reasons, columns) for entry in ranking]),
    ]
    table = build_row_table("", rows.take_rows(np.array([entry.row for entry in ranking])), columns, cells)
    description = (
        "Each row is listed with the values that did most to isolate it from the others, and the median or "
        "the most frequent value of those columns in training."
    )
    notes = ["Rows are numbered from 1, without the header."]
    notes += [f"The table lists the first {len(ranking)} of {len(summary.ranking):,} rows."] * (
        len(ranking) < len(summary.ranking)
    )
    ranking_section = Section("Most anomalous rows", description, [table], notes)

    time = rows.axis
    shown = sample_row_indices(len(scores), _MAX_POINTS)
    masks = shown[~summary.is_anomaly[shown]], np.flatnonzero(summary.is_anomaly)

    def draw_series(ax: Axes) -> None:
        handles = [
            ax.scatter(time.values[indices], scores[indices], s=size, color=color, linewidths=0)
            for indices, size, color in zip(masks, (6, 14), (COLORS[0], COLORS[3]), strict=True)
        ]
        line = ax.axhline(summary.threshold, color=GRAY, linestyle="--", linewidth=0.8)
        add_legend(ax, [*handles, line], ["ordinary", "flagged", "threshold"])
        ax.set(xlabel=time.get_heading(columns), ylabel="anomaly score")

    def draw_histogram(ax: Axes) -> None:
        ax.hist(scores, 40)
        ax.axvline(summary.threshold, color=GRAY, linestyle="--", linewidth=0.8)
        ax.set(xlabel="anomaly score", ylabel="rows")

    blocks: list[ChartBlock | BarsBlock] = [
        render_chart("Each row", draw_series, "wide"),
        render_chart("Distribution", draw_histogram, height=2.4),
    ]
    counts = Counter(reason.feature for entry in summary.ranking[:flagged_count] for reason in entry.reasons)
    if common := counts.most_common(_MAX_BARS):
        bars = [(columns.describe_column(name), count, f"{count:,}") for name, count in common]
        blocks.append(BarsBlock("Flagged rows in which a column is unusual", bars))
        names = [columns.describe_column(name, is_quoted=True) for name, _ in common[:3]]
        report.summary.append(f"The flagged rows are most often unusual in {join_names(names)}.")
    description = (
        "The threshold flags a chosen fraction of the training rows, whether or not the scores have a gap. "
        "Rows that stand apart from the rest are the clearest anomalies."
    )
    notes = [f"The first chart shows every flagged row, and a sample of {len(masks[0]):,} others."] * (
        len(shown) < len(scores)
    )
    report.sections += [Section("Anomaly scores", description, blocks, notes), ranking_section]
