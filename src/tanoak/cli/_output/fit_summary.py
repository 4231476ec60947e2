"""Print the result of `tanoak fit`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tanoak._utils.text import format_count
from tanoak.cli._output.console import format_table, format_written_paths, print_result
from tanoak.cli._output.metrics import format_evaluation
from tanoak.tables._diagnostics import format_list

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from tanoak.analysis import DataCheck
    from tanoak.tables._dataset import TableDataset
    from tanoak.workflows import FitResult

_MAX_FEATURES = 10


def print_fit_result(
    result: FitResult,
    dataset: TableDataset,
    data_check: DataCheck,
    output: Path,
    report: Path | None,
    as_json: bool,
    row_count: int | None = None,
) -> None:
    """Print the task, the score, the data check and the most important features."""
    from tanoak.tables._schema.estimator_schema import get_last_step

    target = dataset.read_config.target
    evaluation = asdict(result.evaluation)
    method, method_lines = _describe_method(get_last_step(result.model))
    inference = f" (inferred from {dataset.task_reason}; --task overrides)" if dataset.task_reason else ""
    lines = [
        f"Task: {dataset.task} of {target!r}{inference}.",
        "",
        *format_evaluation(evaluation),
        *method_lines,
        *_describe_rounding(result.model),
    ]
    measure = "fraction of the impurity removed, out of bag"
    data: dict[str, object] = {
        "task": dataset.task,
        "evaluation": evaluation,
        "forward_in_time": result.forward_scores,
        "out_of_bag": result.oob_scores,
        "validation_score": result.validation_score,
        "method": method,
    }
    print_fit(
        FitOutput(data, lines, result.importances, measure),
        dataset,
        data_check,
        output,
        report,
        as_json,
        row_count,
    )


class FitOutput(NamedTuple):
    """The part of a fit's output that depends on the kind of model."""

    data: dict[str, object]
    lines: list[str]
    importances: dict[str, float]
    importance_measure: str


def print_fit(
    fit: FitOutput,
    dataset: TableDataset,
    data_check: DataCheck,
    output: Path,
    report: Path | None,
    as_json: bool,
    row_count: int | None = None,
) -> None:
    """Print `fit` with the size of the file, the data check and the most important features."""
    # The dataset of a large Parquet directory is a sample.
    features, row_count = dataset.X.column_names, row_count or len(dataset.y)
    lines = [
        f"Read {format_count(row_count, 'row')} and "
        f"{format_count(len(features), 'feature')} from {dataset.file.name}.",
        *fit.lines,
    ]
    # The notes list the resolved findings.
    if findings := [f"  {finding.message}" for finding in data_check.findings if not finding.is_resolved]:
        lines += ["", "Data check", *findings]
    if rows := [(name, f"{value:.4f}") for name, value in list(fit.importances.items())[:_MAX_FEATURES]]:
        lines += ["", f"Top features ({fit.importance_measure})", *format_table(rows)]
    lines += ["", f"Saved the model as {output}.", *format_written_paths(report)]
    data = {
        "model": output,
        "target": dataset.read_config.target,
        "rows": row_count,
        "features": features,
    }
    data |= fit.data | {"importance": fit.importances, "data_check": data_check.to_json()}
    print_result(data, lines, as_json, dataset.diagnostics)


def _describe_rounding(model: BaseEstimator) -> list[str]:
    from tanoak.estimators._rounding import describe_rounding
    from tanoak.tables._schema.estimator_schema import get_last_step

    steps = [f"{name} to {step}" for name, step in describe_rounding(get_last_step(model)).items()]
    return ["", f"ID3 rounded {format_list(steps)} (--decimals overrides)"] if steps else []


def _describe_method(model: BaseEstimator) -> tuple[dict[str, object] | None, list[str]]:
    """Return what a fitted method selected, as a JSON object and as text. A forest has neither."""
    if report := getattr(model, "report_", None):
        blend = {name: values.tolist() for name, values in report.table().items()}
        table = format_table(zip(*blend.values(), strict=True), list(blend))
        return {"summary": report.title, "blend": blend}, ["", report.title, *table]
    if not hasattr(model, "step_"):
        return None, []
    if hasattr(model, "selector_"):
        names = model.model_.schema_.names
        summary = f"Selected {len(names):,} of {model.n_features_in_:,} features: {format_list(names)}"
        return {"summary": summary, "kept": names}, ["", summary]
    count = len(model.step_.get_feature_names_out())
    if hasattr(model, "autoencoder_"):
        training = "a supervised" if model.step_.supervision else "an unsupervised"
        summary = f"Learned {format_count(count, 'latent feature')} with {training} autoencoder"
    else:
        variance = model.step_.explained_variance_ratio_.sum()
        summary = (
            f"Retained {format_count(count, 'principal component')}, with {variance:.1%} of the variance"
        )
    return {"summary": summary}, ["", summary]
