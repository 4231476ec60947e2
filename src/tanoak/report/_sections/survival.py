"""The summary and the survival curves of a survival forest."""

import math

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.arrays import Floats
from tanoak._utils.text import format_count
from tanoak.analysis.result import add_legend
from tanoak.analysis.survival_summary import SurvivalCurve, SurvivalSummary
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._charts import COLORS, render_chart
from tanoak.report._formatting import format_percent, format_value
from tanoak.report.page import Report

_ROW_DESCRIPTIONS = {
    "out_of_bag": "out-of-bag rows",
    "forward": "the latest rows, held out",
    "test": "the test rows",
    "training": "the training rows",
}
#: From the lowest risk to the highest.
_GROUP_COLORS = COLORS[2], COLORS[0], COLORS[1], COLORS[3]
_TIME_UNITS = "hours", "days", "weeks", "months", "years", "cycles"
_MIN_USEFUL_CONCORDANCE = 0.55


def add_survival_section(report: Report, summary: SurvivalSummary, target: str) -> None:
    """Add the concordance, and the observed survival of each risk group. `target` is the time column."""
    rows, overall, groups = _ROW_DESCRIPTIONS[summary.method], summary.overall, summary.risk_groups
    if math.isnan(summary.concordance):
        report.warnings.append("There is no concordance, because no event comes before another row's time.")
    else:
        method = summary.method.replace("_", " ")
        report.key_figures.append((f"{summary.concordance:.3f}", f"concordance ({method}); chance is 0.5"))
        report.summary.append(
            f"Of two comparable rows, the model gives the higher risk to the one with the earlier event "
            f"{format_percent(summary.concordance)} of the time, on {rows}."
        )
        if summary.concordance < _MIN_USEFUL_CONCORDANCE:
            report.warnings.append("The model orders the events little or no better than chance.")
    if summary.method == "training":
        report.warnings.append("No rows were held out, so the concordance and the curves are optimistic.")
    report.key_figures += [(f"{overall.row_count:,}", "scored rows"), (f"{overall.event_count:,}", "events")]

    unit = report.columns.get_unit(target) or (target if target.lower() in _TIME_UNITS else "")

    def format_median(curve: SurvivalCurve) -> str:
        time = curve.median_time
        return "not reached" if math.isnan(time) else f"{format_value(time)} {unit}".rstrip()

    if len(groups) > 1:
        report.summary.append(
            f"The median time to the event is {format_median(groups[-1])} in the highest risk group, and "
            f"{format_median(groups[0])} in the lowest."
        )
    time_label = report.columns.append_unit(report.columns.get_name(target), target)

    def draw_curves(ax: Axes) -> None:
        colors = np.array(_GROUP_COLORS)[np.linspace(0, 3, len(groups)).round().astype(int)]
        lines = [
            ax.step(np.append(0, curve.times), 100 * np.append(1, curve.survival), where="post", color=color)[
                0
            ]
            for curve, color in zip(groups, colors, strict=True)
        ]
        add_legend(ax, lines, [curve.name for curve in groups])
        ax.grid(axis="y", linewidth=0.4, alpha=0.5)
        ax.set(xlabel=time_label, ylabel="without an event (%)", xlim=(0, None), ylim=(0, 102))

    curves, times = [*groups, overall], _select_times(overall)
    counts = [(curve.name, curve.row_count, curve.event_count, format_median(curve)) for curve in curves]
    cells = [[curve.name, *(_format_survival(curve, time) for time in times)] for curve in curves]
    blocks = (
        render_chart("", draw_curves, "wide", 3.6),
        TableBlock("Risk groups", ("group", "rows", "events", "median time"), counts),
        TableBlock(
            f"Without an event (rows still observed), by {time_label}",
            ["group", *(f"{time:,g}" for time in times)],
            cells,
        ),
    )
    description = (
        f"The model's predicted risk divides {rows} into {format_count(len(groups), 'group')}. Each curve "
        "is what happened to a group: the Kaplan-Meier estimate, which allows for rows whose event was not "
        "seen. Curves that are far apart mean that the model separates the risks."
    )
    report.sections.append(Section("Survival by risk group", description, blocks))


def _select_times(curve: SurvivalCurve) -> Floats:
    """Return up to four times of two significant digits, by which most rows have left observation."""
    indices = np.searchsorted(-curve.at_risk, -curve.row_count * np.array([0.75, 0.5, 0.25, 0.1]))
    return np.unique(
        [float(f"{time:.2g}") for time in curve.times[np.minimum(indices, len(curve.times) - 1)]]
    )


def _format_survival(curve: SurvivalCurve, time: float) -> str:
    at_risk = np.append(curve.at_risk, 0)[np.searchsorted(curve.times, time)]
    survival = np.append(1, curve.survival)[np.searchsorted(curve.times, time, side="right")]
    # After the last censored row, the curve is unknown.
    return f"{format_percent(survival)} ({at_risk:,})" if at_risk or not survival else "–"
