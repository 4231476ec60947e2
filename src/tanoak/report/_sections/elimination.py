"""The figure of Cai and Shen (2016): the out-of-bag error without each feature."""

import numpy as np
from matplotlib.axes import Axes

from tanoak._utils.arrays import Floats, Int64s
from tanoak._utils.text import format_count
from tanoak.analysis.result import add_legend
from tanoak.features import OOBFeatureEliminator
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._charts import COLORS, render_chart
from tanoak.report._formatting import format_value, quote_name
from tanoak.tables._diagnostics import format_list

_MAX_PLOTTED_FEATURES = 20
_MAX_CURVES = 5
_MAX_TABLE_ROWS = 200
_KEPT_COLOR, _DROPPED_COLOR, _BASELINE_COLOR = COLORS[0], COLORS[3], "#46534c"


def build_elimination_section(selector: OOBFeatureEliminator, is_classification: bool) -> Section:
    """Describe the dropped features, and the errors that selected them."""
    metric = "error rate" if is_classification else "mean squared error"
    names, baseline = selector.schema_.names, selector.baseline_curve_[-1]
    dropped = [quote_name(names[index]) for index in np.flatnonzero(~selector.support_)]
    description = (
        f"Elimination dropped {len(dropped):,} of {format_count(len(names), 'feature')}"
        f"{': ' * bool(dropped)}{format_list(dropped)}. "
        f"With all features, the out-of-bag {metric} is {format_value(baseline)}."
    )
    if not len(selector.curves_):
        return Section("Feature elimination", description)
    # The first trial without a feature is the one that removed it.
    is_tried = ~selector.subsets_.all(axis=0)
    errors = np.where(is_tried, selector.curves_[selector.subsets_.argmin(axis=0), -1], np.nan)
    if selector.mode_ == "drop_one":
        description += " A forest was fitted without each feature in turn."
        order = np.lexsort((errors, selector.support_))
        charts = [
            render_chart(
                "Error without each feature",
                lambda ax: _draw_errors(ax, selector, errors, metric),
                height=0.8 + 0.2 * min(len(errors), _MAX_PLOTTED_FEATURES),
            ),
            render_chart("Error by number of trees", lambda ax: _draw_curves(ax, selector, order, metric)),
        ]
    else:
        description += (
            " Each round removed the least important features, so the error without a feature is that of "
            "the round that removed it."
        )
        order = np.argsort(selector.subsets_.sum(axis=0), kind="stable")
        charts = [render_chart("Error by number of features", lambda ax: _draw_rounds(ax, selector, metric))]
    listed = order[:_MAX_TABLE_ROWS]
    rows = [
        (names[i], "kept" if selector.support_[i] else "dropped", errors[i], errors[i] - baseline)
        for i in listed
    ]
    table = TableBlock("", ("feature", "result", f"{metric} without it", "change"), rows, 10)
    notes = ["These errors selected the features, so the lowest of them are optimistic."]
    notes += [f"The table lists {len(listed):,} of {len(order):,} features."] * (len(listed) < len(order))
    return Section("Feature elimination", description, [*charts, table], notes)


def _draw_errors(ax: Axes, selector: OOBFeatureEliminator, errors: Floats, metric: str) -> None:
    order, half = np.argsort(errors, kind="stable"), _MAX_PLOTTED_FEATURES // 2
    if len(order) > _MAX_PLOTTED_FEATURES:
        order = np.r_[order[:half], order[-half:]]
        ax.axhline(half - 0.5, color=_BASELINE_COLOR, linewidth=0.5, linestyle=":")
        metric += f" ({half} lowest and {half} highest)"
    positions, is_kept = np.arange(len(order)), selector.support_[order]
    handles = [
        *ax.plot(errors[order][is_kept], positions[is_kept], "o", color=_KEPT_COLOR),
        *ax.plot(errors[order][~is_kept], positions[~is_kept], "X", color=_DROPPED_COLOR),
        ax.axvline(selector.baseline_curve_[-1], color=_BASELINE_COLOR, linewidth=1),
    ]
    add_legend(ax, handles, ["kept", "dropped", "all features"])
    ax.set_yticks(positions, [selector.schema_.names[index] for index in order])
    ax.locator_params(axis="x", nbins=4)
    ax.set(xlabel=metric, ylim=(len(order) - 0.5, -0.5))


def _draw_curves(ax: Axes, selector: OOBFeatureEliminator, order: Int64s, metric: str) -> None:
    """Plot the error curve with all features, and without each of the first few in `order`."""
    tree_counts, indices = np.arange(1, len(selector.baseline_curve_) + 1), order[:_MAX_CURVES]
    # The errors of the first few trees would compress the differences between the curves.
    shown = slice(len(tree_counts) // 10, None)
    handles = ax.plot(tree_counts[shown], selector.baseline_curve_[shown], color=_BASELINE_COLOR, linewidth=2)
    handles += ax.plot(tree_counts[shown], selector.curves_[indices, shown].T, linewidth=0.8)
    add_legend(ax, handles, ["all features", *(f"no {selector.schema_.names[index]}" for index in indices)])
    ax.set(xlabel="trees", ylabel=metric)


def _draw_rounds(ax: Axes, selector: OOBFeatureEliminator, metric: str) -> None:
    counts = np.append(len(selector.support_), selector.subsets_.sum(axis=1))
    errors = np.append(selector.baseline_curve_[-1], selector.curves_[:, -1])
    is_selected = counts == selector.support_.sum()
    handles = ax.plot(counts, errors, ".-", color=_BASELINE_COLOR, linewidth=1)
    handles += ax.plot(counts[is_selected], errors[is_selected], "o", color=_KEPT_COLOR, markersize=9)
    add_legend(ax, handles, ["round", "selected"])
    ax.set(xlabel="features", ylabel=metric, xscale="log")
    ticks = counts[:: -(-len(counts) // 6)]
    ax.set_xticks(ticks, [f"{count:,}" for count in ticks])
    ax.minorticks_off()
