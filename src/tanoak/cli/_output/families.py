"""Format the results of survival and causal forests."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from tanoak._utils.text import format_count
from tanoak.cli._output.console import format_field, format_table
from tanoak.cli._output.metrics import format_evaluation, format_metrics
from tanoak.tables._schema.codings import describe_question

if TYPE_CHECKING:
    from tanoak.workflows import CausalResult, SurvivalResult

_PERCENTILES = (5, 25, 50, 75, 95)


def format_average_effect(label: str, average: Mapping[str, Any]) -> str:
    """Return the fields of an `AverageEffect` as one line."""
    estimate, error, lower, upper = (
        format_field(average[key]) for key in ("estimate", "standard_error", "lower", "upper")
    )
    return f"{label}: {estimate} (standard error {error}, 95% interval {lower} to {upper})"


def format_survival_result(result: SurvivalResult) -> tuple[dict[str, object], list[str]]:
    """Return the JSON values and the lines of the score and of the risk groups."""
    summary, config = result.summary, result.dataset.read_config
    evaluation = asdict(result.evaluation) if result.evaluation else None
    lines = [describe_question(config.to_json()), ""]
    if math.isnan(summary.concordance):
        lines.append("There is no concordance, because no event comes before another row's time.")
    elif evaluation and evaluation["method"] == summary.method:
        lines += format_evaluation(evaluation)
    else:
        lines += [
            f"Scored on {summary.method.replace('_', ' ')} rows",
            format_metrics({"concordance": summary.concordance}),
        ]
    groups = [
        {
            "group": curve.name,
            "rows": curve.row_count,
            "events": curve.event_count,
            "median_time": curve.median_time,
        }
        for curve in (*summary.risk_groups, summary.overall)
    ]
    rows = [[None if value != value else value for value in group.values()] for group in groups]
    lines += ["", "Observed survival by predicted risk (- if more than half survive)"]
    lines += format_table(rows, ("group", "rows", "events", "median time"))
    data: dict[str, object] = {
        "task": "survival",
        "event": config.event,
        "concordance": summary.concordance,
        "method": summary.method,
        "risk_groups": groups[:-1],
        "evaluation": evaluation,
    }
    return data, lines


def format_causal_result(result: CausalResult) -> tuple[dict[str, object], list[str]]:
    """Return the JSON values and the lines of the average effect and of its variation."""
    import numpy as np

    summary, config = result.summary, result.dataset.read_config
    lines = [
        describe_question(config.to_json()),
        "",
        format_average_effect("Average effect", summary.average._asdict()),
    ]
    if summary.overlap_message:
        lines.append(
            format_average_effect(
                "  Overlap is poor. Overlap-weighted average", summary.overlap_average._asdict()
            )
        )
    lines += [
        f"  Without adjusting for the features: {format_field(summary.unadjusted)}",
        "  This is causal only if the features include every common cause of the treatment and the outcome,",
        "  and nothing that the treatment changes.",
    ]
    effects = summary.effects[~np.isnan(summary.effects)]
    percentiles = (
        dict(zip((f"{p}%" for p in _PERCENTILES), np.percentile(effects, _PERCENTILES).tolist(), strict=True))
        if len(effects)
        else {}
    )
    positive, negative = int((summary.intervals[:, 0] > 0).sum()), int((summary.intervals[:, 1] < 0).sum())
    if percentiles:
        lines += ["", f"Percentiles of the rows' effects{' (out of bag)' * (summary.method == 'out_of_bag')}"]
        lines += format_table([list(percentiles.values())], list(percentiles))
        lines.append(
            f"  The 95% interval is above 0 for {format_count(positive, 'row')} and below 0 for {negative:,}."
        )
    groups = [
        {
            "group": group.name,
            "rows": group.row_count,
            "predicted": group.predicted,
            **group.observed._asdict(),
        }
        for group in summary.groups
    ]
    if groups:
        header = "group", "rows", "predicted", "observed", "standard error", "lower", "upper"
        lines += [
            "",
            "Observed effect by predicted effect",
            *format_table([list(g.values()) for g in groups], header),
        ]
    data: dict[str, object] = {
        "task": "causal",
        "treatment": config.treatment,
        "codings": config.codings,
        "average_effect": summary.average._asdict(),
        "overlap_average_effect": summary.overlap_average._asdict(),
        "overlap_message": summary.overlap_message,
        "unadjusted_effect": summary.unadjusted,
        "method": summary.method,
        "effect_percentiles": percentiles,
        "rows_above_zero": positive,
        "rows_below_zero": negative,
        "effect_groups": groups,
    }
    return data, lines
