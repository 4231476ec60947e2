"""The sections with the metrics, the confusion matrix and the residuals."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from tanoak._evaluation.metrics import MetricReport
from tanoak._utils.arrays import Array
from tanoak.analysis._sampling_limits import sample_row_indices
from tanoak.report._blocks import MatrixBlock, Section, TableBlock
from tanoak.report._charts import render_chart
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._evaluations import HeldOutScores, Predictions
from tanoak.report._formatting import format_percent, format_value, quote_name
from tanoak.report._sections.probabilities import build_probability_section
from tanoak.report._sections.timeline import build_timeline_section, render_timeline
from tanoak.report.page import Report

_MAX_MATRIX_CLASSES = 30
_MAX_TABLE_CLASSES = 500
_MAX_SCATTER_POINTS = 2000
_MIN_ROWS_FOR_RECALL = 5
_LEAKAGE_THRESHOLD = 0.999


def add_score_sections(report: Report, evaluations: Sequence[HeldOutScores], target: str) -> None:
    """Add the metrics of all `evaluations`, and summarize the first."""
    primary = evaluations[0]
    is_classification = "accuracy" in primary.metrics
    if is_classification:
        _summarize_classification(report, primary)
    else:
        _summarize_regression(report, primary, target)
    if (primary.metrics.get("accuracy") or primary.metrics.get("r2") or 0) >= _LEAKAGE_THRESHOLD:
        report.warnings.append(
            "A near-perfect score can indicate target leakage or duplicate rows. "
            "Check that the most important features are available at prediction time."
        )
    records = {}
    for scores in evaluations:
        records[scores.label] = _select_table_metrics(scores.metrics)
        records[f"{scores.label}, constant predictor"] = _select_table_metrics(scores.baseline)
    names = [
        name for name in records[primary.label] if any(row[name] is not None for row in records.values())
    ]
    header = [report.columns.append_unit(name, target) if name in ("RMSE", "MAE") else name for name in names]
    rows = [[label, *(record[name] for name in names)] for label, record in records.items()]
    description = " ".join(f"{scores.label}: {scores.procedure}." for scores in evaluations)
    constant = "most frequent class" if is_classification else "mean"
    description += f" The constant predictor always predicts the {constant}."
    report.sections.append(Section("Scores", description, [TableBlock("", ["evaluation", *header], rows)]))


def add_error_sections(report: Report, scores: HeldOutScores, target: str, is_time_ordered: bool) -> None:
    """Add the charts of the predictions of `scores`. The one against time leads the page."""
    if (predictions := scores.predictions) is None:
        return
    if is_time_ordered:
        report.sections.insert(
            0, build_timeline_section(predictions, scores.rows_description, report.columns, target)
        )
    if predictions.classes is None:
        report.sections.append(
            _build_residual_section(scores.label, predictions, report.columns, target, is_time_ordered)
        )
    else:
        report.sections.append(_build_confusion_section(scores))
        report.sections += filter(None, [build_probability_section(predictions, scores.label)])


def _select_table_metrics(metrics: MetricReport) -> dict[str, object]:
    if "accuracy" not in metrics:
        keys = {"rows": "rows", "R²": "r2", "RMSE": "rmse", "MAE": "mae", "MAPE (%)": "mape"}
        record = {name: metrics.get(key) for name, key in keys.items()}
        # The mean of the scored rows has an R² of 0, apart from rounding errors.
        return {**record, "R²": record["R²"] and round(record["R²"], 9) + 0.0}
    keys = {"macro precision": "precision", "macro recall": "recall", "macro F-score": "f_score"}
    macro = {name: metrics.get("macro", {}).get(key) for name, key in keys.items()}
    probability_metrics = {"AUC": metrics.get("auc"), "log loss": metrics.get("log_loss")}
    return {"rows": metrics.get("rows"), "accuracy": metrics["accuracy"], **macro, **probability_metrics}


def _summarize_classification(report: Report, scores: HeldOutScores) -> None:
    metrics, accuracy = scores.metrics, scores.metrics["accuracy"]
    report.key_figures.append((format_percent(accuracy), f"accuracy ({scores.label.lower()})"))
    report.summary.append(f"The accuracy is {format_percent(accuracy)} on {scores.rows_description}.")
    baseline = scores.baseline["accuracy"]
    report.key_figures.append((format_percent(baseline), "accuracy of a constant predictor"))
    classes = [entry for entry in metrics.get("classes", ()) if entry["rows"] >= _MIN_ROWS_FOR_RECALL]
    worst = min(classes, key=lambda entry: entry["recall"], default=None)
    if accuracy < 1 and worst and worst["recall"] < accuracy:
        report.summary.append(
            f"Class {quote_name(worst['label'])} has the lowest recall: "
            f"{format_percent(worst['recall'])} of its rows are classified correctly."
        )
    if accuracy <= baseline < 1:
        report.warnings.append(
            "The model is no more accurate than always predicting the most frequent class."
        )


def _summarize_regression(report: Report, scores: HeldOutScores, target: str) -> None:
    metrics, rows = scores.metrics, scores.rows_description
    if (r2 := metrics["r2"]) is not None:
        report.key_figures.append((f"{r2:.3f}", f"R² ({scores.label.lower()})"))
        report.key_figures.append((f"{scores.baseline['r2']:z.3f}", "R² of a constant predictor"))
        if r2 > 0:
            report.summary.append(f"It explains {format_percent(r2)} of the variance on {rows}.")
        else:
            report.warnings.append(f"The model explains none of the variance on {rows}: R² is {r2:.3f}.")
    if "mae" in metrics:
        # MAPE is unstable for targets near zero.
        mae, mape = report.columns.format_quantity(metrics["mae"], target), metrics["mape"]
        has_mape = mape is not None and mape < 100 and not metrics["zeros_left_out_of_mape"]
        relative_error = f", or {mape:.3g}% of the true value" if has_mape else ""
        report.key_figures.append(
            (mae, "mean absolute error" + ", in the target's units" * (not report.columns.get_unit(target)))
        )
        report.summary.append(f"The mean absolute error is {mae}{relative_error}.")


def _build_confusion_section(scores: HeldOutScores) -> Section:
    classes, counts = scores.metrics["classes"], np.array(scores.metrics["confusion"])
    labels = [str(entry["label"]) for entry in classes]
    rows = [
        (str(entry["label"]), entry["rows"], entry["precision"], entry["recall"], entry["f_score"])
        for entry in sorted(classes, key=lambda entry: entry["f_score"])[:_MAX_TABLE_CLASSES]
    ]
    caption = (
        "By class, lowest F-score first" if len(rows) == len(classes) else "Classes with the lowest F-score"
    )
    blocks: list[TableBlock | MatrixBlock] = [
        TableBlock(caption, ("class", "rows", "precision", "recall", "F-score"), rows, 12)
    ]
    if len(labels) <= _MAX_MATRIX_CLASSES:
        blocks.insert(0, MatrixBlock("Confusion matrix", labels, counts.tolist()))
    else:
        np.fill_diagonal(counts, 0)
        pairs = zip(*np.unravel_index(np.argsort(-counts, None, "stable")[:12], counts.shape), strict=True)
        if errors := [(labels[i], labels[j], counts[i, j]) for i, j in pairs if counts[i, j]]:
            blocks.insert(0, TableBlock("Most frequent errors", ("true", "predicted", "rows"), errors))
    description = (
        f"{scores.label}. Precision is the fraction of the predictions of a class that are correct. "
        "Recall is the fraction of the rows of a class that are classified correctly."
    )
    return Section("Classification errors", description, blocks)


def _build_residual_section(
    method: str, predictions: Predictions, columns: ColumnLabels, target: str, is_time_ordered: bool
) -> Section:
    y_true = predictions.y_true.astype(np.float64)
    residuals, rows = y_true - predictions.y_pred, sample_row_indices(len(y_true), _MAX_SCATTER_POINTS)
    y_pred, residual_label = predictions.y_pred[rows], columns.append_unit("actual − predicted", target)

    def draw_scatter(values: Array, label: str, slope: int, ax: Axes) -> None:
        ax.scatter(y_pred, values[rows], s=np.clip(6000 / len(rows), 6, 18), alpha=0.5, linewidths=0)
        ax.axline((y_pred.mean(), slope * y_pred.mean()), slope=slope, color="black", linewidth=0.8)
        ax.set(xlabel=columns.append_unit("predicted", target), ylabel=label)

    lower, upper = np.quantile(residuals, [0.05, 0.95])
    description = (
        f"{method}. 90% of the residuals (actual − predicted) are between {format_value(lower)} and "
        f"{columns.format_quantity(upper, target)}."
    )
    charts = [
        render_chart(
            "Actual against predicted",
            partial(draw_scatter, y_true, columns.append_unit("actual", target), 1),
        ),
        render_chart("Residuals", partial(draw_scatter, residuals, residual_label, 0)),
    ]
    notes = [f"The scatter plots show a random sample of {len(rows):,} of {len(y_true):,} rows."] * (
        len(rows) < len(y_true)
    )
    if is_time_ordered:
        caption, series = "Residuals in time order", {"residual": residuals}
        chart, timeline_notes = render_timeline(caption, series, residual_label, predictions.rows, columns)
        charts, notes = [*charts, chart], notes + timeline_notes
    return Section("Residuals", description, charts, notes)
