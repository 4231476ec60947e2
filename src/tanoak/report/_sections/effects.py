"""The summary and the sections of a causal forest."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.arrays import Floats
from tanoak.analysis.effect_summary import CausalSummary
from tanoak.analysis.result import add_legend
from tanoak.estimators.causal import AverageEffect
from tanoak.report._blocks import Block, Section, TableBlock
from tanoak.report._charts import COLORS, GRAY, render_chart
from tanoak.report._formatting import format_percent, format_value
from tanoak.report._row_labels import RowLabels
from tanoak.report._sections.rows import build_row_table
from tanoak.report.page import Report

_MAX_PLOTTED_ROWS = 200
_EXTREME_ROW_COUNT = 5
_INTERVAL_HEADER = "effect", "95% lower", "95% upper"


def add_effect_sections(report: Report, summary: CausalSummary, target: str, rows: RowLabels) -> None:
    """Add the average effect, and the effect on each of `rows`. `target` is the outcome."""
    average, columns = summary.average, report.columns
    estimate = columns.format_quantity(average.estimate, target)
    interval = f"{format_value(average.lower)} to {format_value(average.upper)}"
    report.key_figures += [
        (estimate, "average effect"),
        (interval, "its 95% interval"),
        (f"{len(summary.effects):,}", "rows"),
    ]
    conclusion = (
        "so it differs from zero" if average.lower > 0 or average.upper < 0 else "which includes no effect"
    )
    report.summary += [
        f"The average effect is {estimate}, with a 95% interval of {interval}, {conclusion}.",
        "Without adjusting for the features, it would seem to be "
        f"{columns.format_quantity(summary.unadjusted, target)}.",
    ]
    report.warnings.append(
        "These effects are causal only if the features include every common cause of the treatment and the "
        "outcome, and nothing that the treatment changes."
    )
    averages = [("all rows", average)]
    if summary.overlap_message:
        report.warnings.append(
            "Overlap is poor: the features almost determine the treatment of some rows, so their effects and "
            "the average are unreliable. Prefer the overlap-weighted average, "
            f"{columns.format_quantity(summary.overlap_average.estimate, target)}."
        )
        averages.append(("overlap-weighted", summary.overlap_average))
    averages += [(group.name, group.observed) for group in summary.groups]
    label = columns.append_unit("effect", target)
    cells: list[list[object]] = [
        [name, effect.estimate, effect.lower, effect.upper] for name, effect in averages
    ]
    header, description = (
        ["rows", *_INTERVAL_HEADER],
        "The doubly robust average effect, with its 95% interval.",
    )
    if summary.groups:
        predicted = {group.name: group.predicted for group in summary.groups}
        header, cells = [*header, "predicted"], [[*row, predicted.get(str(row[0]))] for row in cells]
        description += (
            " The groups are quartiles of the predicted effect, measured on their own outcomes, which the "
            "model has not seen. If they rise from lowest to highest, the model ranks the rows correctly."
        )
    chart = render_chart("", lambda ax: _draw_averages(ax, averages, label), height=1 + 0.3 * len(averages))
    report.sections.append(Section("Average effect", description, [chart, TableBlock("", header, cells)]))
    _add_row_effects(report, summary, label, rows)


def build_overlap_section(summary: CausalSummary, treatment: Floats) -> Section:
    """Compare the treatment with its prediction from the features."""
    is_known = ~np.isnan(summary.propensity)
    propensity, treatment = summary.propensity[is_known], treatment[is_known]
    is_binary = bool(np.isin(treatment, (0, 1)).all())

    def draw_overlap(ax: Axes) -> None:
        if is_binary:
            handles = [
                ax.stairs(
                    *np.histogram(propensity[treatment == code], 40, (0, 1)),
                    color=color,
                    fill=True,
                    alpha=0.55,
                )
                for code, color in ((0, COLORS[2]), (1, COLORS[1]))
            ]
            add_legend(ax, handles, ["control", "treated"])
            ax.set(xlabel="probability of treatment", ylabel="rows")
        else:
            ax.scatter(propensity, treatment, s=6, alpha=0.5, linewidths=0)
            ax.set(xlabel="expected treatment", ylabel="actual treatment")

    description = "An effect can be estimated only where similar rows received different treatments. " + (
        "Probabilities near 0 or 1 mean that they did not."
        if is_binary
        else "Points on a thin line mean that they did not."
    )
    return Section("Overlap", description, [render_chart("", draw_overlap, "wide")])


def _add_row_effects(report: Report, summary: CausalSummary, label: str, rows: RowLabels) -> None:
    scored = np.flatnonzero(~np.isnan(summary.effects))
    if not len(scored):
        return
    order = scored[np.argsort(summary.effects[scored], stable=True)]
    effects, (lower, upper) = summary.effects[order], summary.intervals[order].T
    shown = np.unique(np.linspace(0, len(order) - 1, _MAX_PLOTTED_ROWS).round().astype(int))

    def draw_effects(ax: Axes) -> None:
        x = 100 * (shown + 0.5) / len(order)
        bars = ax.vlines(x, lower[shown], upper[shown], color="#a5cdbb", linewidth=1)
        (line,) = ax.plot(x, effects[shown], ".", markersize=3)
        average = ax.axhline(summary.average.estimate, color=COLORS[3], linestyle="--", linewidth=1)
        ax.axhline(0, color=GRAY, linewidth=0.8)
        add_legend(ax, [line, bars, average], ["effect", "95% interval", "average"])
        ax.set(xlabel="rows by effect (percentile)", ylabel=label, xlim=(0, 100))

    low, high = map(format_value, np.quantile(effects, [0.05, 0.95]))
    positive, negative = (format_percent(float(mask.mean())) for mask in (lower > 0, upper < 0))
    report.summary.append(
        f"For 90% of the rows the estimated effect is between {low} and {high}. A row's interval is "
        f"above zero for {positive} of them, and below zero for {negative}."
    )
    tables = [
        build_row_table(
            caption,
            rows.take_rows(order[indices]),
            report.columns,
            list(zip(_INTERVAL_HEADER, (effects[indices], lower[indices], upper[indices]), strict=True)),
        )
        for caption, indices in (
            ("Highest effects", np.arange(len(order))[::-1][:_EXTREME_ROW_COUNT]),
            ("Lowest effects", np.arange(len(order))[:_EXTREME_ROW_COUNT]),
        )
    ]
    source = (
        "by only the trees that were not fitted on it" if summary.method == "out_of_bag" else "by the model"
    )
    description = (
        f"Each row's effect is estimated {source}. Estimates vary even if the true effect is the same for "
        "all rows, so rely on a difference only where the intervals are apart."
    )
    notes = [f"The chart shows {len(shown)} of {len(order):,} rows, evenly spaced by rank."] * (
        len(shown) < len(order)
    )
    blocks: list[Block] = [render_chart("", draw_effects, "wide", 3.2), *tables]
    report.sections.append(Section("Effect on each row", description, blocks, notes))


def _draw_averages(ax: Axes, averages: Sequence[tuple[str, AverageEffect]], label: str) -> None:
    names, effects = zip(*averages, strict=True)
    estimates, _, lower, upper = np.array(effects).T
    positions = np.arange(len(names))
    ax.hlines(positions, lower, upper, linewidth=2)
    ax.plot(estimates, positions, "o")
    ax.axvline(0, color=GRAY, linewidth=0.8)
    ax.set_yticks(positions, names)
    ax.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
