"""The sections that need a tanoak forest. Each subsamples a large table and notes that it did."""

import numpy as np

from tanoak.analysis import holdout_curve, oob_curve, strength_correlation
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._charts import render_chart
from tanoak.report._context import ForestContext, ModelContext
from tanoak.report._formatting import format_percent, format_value
from tanoak.report._sections.importance import add_column_sections
from tanoak.report._sections.proximity import build_proximity_section
from tanoak.report.page import Report

#: The limit on rows times trees for permutation importance and strength.
_MAX_TRAVERSALS = 1_000_000
_MIN_TREES = 10


def add_forest_sections(report: Report, context: ForestContext, model: ModelContext, thorough: bool) -> None:
    """Add every section that the forest and the rows of `context` support."""
    tree_count = len(context.forest.forest_)
    limit = tree_count if thorough else min(tree_count, max(_MIN_TREES, _MAX_TRAVERSALS // len(context.y)))
    truncated = context.truncate_forest(limit)
    notes = [f"To save time, this uses the first {limit:,} of {tree_count:,} trees."] * (limit < tree_count)
    if tree_count > 1:
        _add_error_curve(report, context)
    add_column_sections(report, model, truncated, thorough, notes)
    report.sections += filter(None, [build_proximity_section(context, report.columns)])
    if context.oob_data and hasattr(context.forest, "classes_") and limit > 1:
        report.sections.append(_build_strength_section(truncated, notes))


def _add_error_curve(report: Report, context: ForestContext) -> None:
    forest, y = context.forest, context.y
    if context.oob_data:
        curve = oob_curve(forest, context.X, y, **context.fit_params)
    elif context.is_test:
        classes = set(forest.classes_.tolist()) if hasattr(forest, "classes_") else None
        has_known_label = np.array([classes is None or label in classes for label in y.tolist()])
        if not has_known_label.any():
            return
        curve = holdout_curve(forest, context.select_rows(has_known_label), y[has_known_label])
    else:
        return
    tree_count = len(curve.error)
    format_error = format_value if curve.classes is None else format_percent
    description = (
        f"The {'out-of-bag' if context.oob_data else 'test'} error is "
        f"{format_error(curve.error[tree_count // 2 - 1])} with {tree_count // 2:,} trees and "
        f"{format_error(curve.error[-1])} with all {tree_count:,}. "
        "Once the curve is flat, more trees do not reduce the error."
    )
    chart = render_chart("", curve.plot, "wide", 3.0)
    report.sections.append(Section("Error by number of trees", description, [chart]))


def _build_strength_section(context: ForestContext, notes: list[str]) -> Section:
    result = strength_correlation(context.forest, context.X, context.y, **context.fit_params)
    rows = [
        ("Strength (mean margin)", format_value(result.strength)),
        ("Mean correlation between trees", format_value(result.correlation)),
        (
            "Breiman's bound on the error rate",
            format_value(result.bound) if result.bound < 1 else "1 or more",
        ),
    ]
    description = (
        "A forest is accurate when its trees are strong and their errors are uncorrelated. A row's margin is "
        "the fraction of out-of-bag votes for its class minus the largest fraction for any other class."
    )
    blocks = render_chart("Margins", result.plot, height=2.6), TableBlock("", ("statistic", "value"), rows)
    return Section("Strength and correlation", description, blocks, notes)
