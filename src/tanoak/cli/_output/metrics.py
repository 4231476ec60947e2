"""Format classification and regression metrics."""

from collections.abc import Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from tanoak._utils.text import format_count
from tanoak.cli._output.console import format_field, format_table

if TYPE_CHECKING:
    from tanoak._evaluation.metrics import MetricReport

_MAX_MATRIX_CLASSES = 30
#: A class is rare if it has at most this fraction of the rows of the largest class.
_MAX_RARE_CLASS_RATIO = 0.2
_MAX_RARE_CLASSES = 5


def format_evaluation(evaluation: Mapping[str, Any]) -> list[str]:
    """Return the plan and the score of a `StoredEvaluation`, which is given as a dict."""
    from tanoak._evaluation.plan import describe_plan  # Imports NumPy.

    plan, scores = evaluation["plan"], evaluation["scores"]
    lines = [describe_plan(plan, evaluation["reason"])]
    if scores is None:
        return [*lines, "No rows were held out for scoring. Use 'tanoak evaluate' with a test file."]
    if evaluation["method"] == "forward" and "fitted_rows" not in scores:
        lines.append("Forward in time (fitted on the earlier rows, scored on the latest fifth)")
    elif evaluation["method"] == "forward":
        order = "file order" if scores["time"] is None else repr(scores["time"])
        procedure = f"fitted on the first {scores['fitted_rows']:,} rows by {order}, scored on the rest"
        lines.append(f"Forward in time ({procedure})")
    elif evaluation["method"] == "validation":
        lines.append("Validation (on rows held out from every step)")
    elif plan == "repeated" and not evaluation["groups_copies"]:
        lines.append("Out of bag (each row that has no copy scored by the trees not fitted on it)")
    else:
        unit = {"grouped": "group", "repeated": "row, with its copies,"}.get(plan, "row")
        lines.append(f"Out of bag (each {unit} scored by the trees not fitted on it)")
    return [
        *lines,
        format_metrics(scores),
        format_baseline(evaluation["baseline"]),
        *_format_rare_classes(scores),
    ]


def format_metrics(metrics: "MetricReport") -> str:
    """Return the main metrics that are present as one indented line."""
    values = {
        "accuracy": metrics.get("accuracy"),
        "macro F-score": metrics.get("macro", {}).get("f_score"),
        "concordance": metrics.get("concordance"),
        **{name.upper(): metrics.get(name) for name in ("auc", "r2", "rmse", "mae")},
        "log loss": metrics.get("log_loss"),
    }
    line = "  " + ", ".join(
        f"{name} {format_field(value)}" for name, value in values.items() if value is not None
    )
    if "mape" not in metrics:
        return line
    if metrics["mape"] is None:
        return f"{line}, no MAPE (every true value is 0)"
    zero_count = metrics["zeros_left_out_of_mape"]
    exclusion = f" (excluding {format_count(zero_count, 'row')} whose true value is 0)" * bool(zero_count)
    return f"{line}, MAPE {metrics['mape']:.2f}%{exclusion}"


def format_baseline(baseline: "MetricReport") -> str:
    """Return the metrics of the constant predictor as one indented line."""
    if "concordance" in baseline:
        return f"  Baseline (equal risks): {format_metrics(baseline).lstrip()}"
    constant = baseline["constant"]
    prediction = repr(constant) if "accuracy" in baseline else format_field(constant)
    return f"  Baseline (always {prediction}): {format_metrics(baseline).lstrip()}"


def _format_rare_classes(metrics: "MetricReport") -> list[str]:
    """Return the recall of the classes that are too small to affect the accuracy, lowest first."""
    classes = metrics.get("classes", [])
    max_rows = _MAX_RARE_CLASS_RATIO * max((entry["rows"] for entry in classes), default=0)
    rare = sorted((entry for entry in classes if 0 < entry["rows"] <= max_rows), key=itemgetter("recall"))
    lines = [
        f"  Rare class {entry['label']!r}: recall {entry['recall']:.4f} "
        f"on {format_count(entry['rows'], 'row')}"
        for entry in rare[:_MAX_RARE_CLASSES]
    ]
    omitted_count = len(rare) - len(lines)
    return lines + [f"  ... {omitted_count:,} more, which --json lists"] * bool(omitted_count)


def format_class_metrics(metrics: "MetricReport") -> list[str]:
    """Return the precision, recall and F-score of each class, and the confusion matrix."""
    labels = [str(entry["label"]) for entry in metrics["classes"]]
    entries = list(zip(labels, metrics["classes"], strict=True))
    entries += [(f"({average} average)", metrics[average]) for average in ("micro", "macro")]
    rows = [(name, *map(entry.get, ("precision", "recall", "f_score", "rows"))) for name, entry in entries]
    lines = ["", *format_table(rows, ("class", "precision", "recall", "F-score", "rows")), ""]
    if len(labels) > _MAX_MATRIX_CLASSES:
        return [*lines, f"The confusion matrix of {len(labels):,} classes is only in the --json output."]
    matrix = [(label, *counts) for label, counts in zip(labels, metrics["confusion"], strict=True)]
    return [
        *lines,
        "Confusion matrix (rows: true class, columns: predicted class)",
        *format_table(matrix, ("", *labels)),
    ]
