"""The report of a study."""

from collections.abc import Sequence

import numpy as np

from tanoak._evaluation.task_inference import Task
from tanoak._model.schema import Schema
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis import DataCheck, Result, check_data
from tanoak.report._blocks import Section, TableBlock
from tanoak.report._charts import render_chart
from tanoak.report._column_labels import MetadataLike, create_column_labels
from tanoak.report._context import encode_table
from tanoak.report._formatting import format_value
from tanoak.report._sections.data import build_data_section
from tanoak.report._sections.data_check import add_data_check_section
from tanoak.report.page import Report
from tanoak.studies import Comparison, Study, Sweep, Tuning
from tanoak.studies._dataset import read_study_data
from tanoak.studies._scoring import CLASSIFICATION_METRIC_LABELS, REGRESSION_METRIC_LABELS

_MAX_TABLE_ROWS = 1000
_MAX_PLOTTED_PAIRS = 28


def study_report(
    study: Study,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    target: str | None = None,
    title: str | None = None,
    metadata: MetadataLike | None = None,
    source: str | None = None,
    notes: Sequence[str] = (),
    command: str | None = None,
    data_check: DataCheck | None = None,
) -> Report:
    """Report the result of `tune`, `compare` or `sweep`.

    Parameters
    ----------
    study : Tuning, Comparison or Sweep
        The completed study.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features), optional
        The study's data, for the data summary.
    y : array-like of shape (n_samples,), optional
        The study's target. Required with `X`.
    target : str, optional
        The name of the target.
    title : str, optional
        The heading of the page.
    metadata : path or mapping, optional
        The descriptions and units of the columns of `X`, as for `model_report`.
    source : str, optional
        The name of the data source.
    notes : sequence of str, default=()
        Diagnostics from reading the data.
    command : str, optional
        The command line that ran the study.
    data_check : DataCheck, optional
        The findings to list with `X`. By default, those of `tanoak.analysis.check_data`.

    Returns
    -------
    Report
        The HTML page.
    """
    if not isinstance(study, Study):
        raise TypeError(f"study must be the result of tune, compare or sweep. Got {type(study).__name__}.")
    runs, is_sweep = study.runs, isinstance(study, Sweep)
    run_count = runs.values.shape[1]
    encoded = None if X is None else encode_table(X)
    columns = create_column_labels(Schema([], False) if encoded is None else encoded.schema, target, metadata)
    action = "Tuning a model" if isinstance(study, Tuning) else "Comparing models"
    action = f"Sweeping {study.parameter}" if isinstance(study, Sweep) else action
    title = title or (f"{action} for {columns.describe_column(target, is_quoted=True)}" if target else action)
    subtitle = " · ".join(filter(None, ["tanoak report", source]))
    report = Report(title, subtitle, command, columns=columns)
    report.summary, report.warnings = study.findings(), study.list_warnings()
    report.key_figures = [
        (format_value(runs.mean()[runs.rank_candidates()[0]]), f"best mean {runs.metric.label}"),
        (f"{len(runs.names):,}", "models" if isinstance(study, Comparison) else "configurations"),
        (f"{run_count:,}", "runs of each" if run_count > 1 else "run of each"),
    ]
    if not np.isnan(baseline := runs.compute_baseline_mean()):
        report.key_figures.insert(1, (format_value(baseline), f"{runs.metric.label} of a constant predictor"))
    if X is not None and encoded is not None:
        if y is None:
            raise ValueError("y is None, but X is given. Pass both or neither.")
        is_classification = runs.metric.is_classification
        y_true = read_study_data(X, y, is_classification=is_classification).y
        report.sections.append(build_data_section(encoded, y_true, is_classification, target, notes, columns))
        task: Task = "classification" if is_classification else "regression"
        add_data_check_section(report, data_check or check_data(X, y_true, task=task))
    legend = "The band is the range of the runs." if is_sweep else "A dot is a mean, and a tick is one run."
    description = f"{study.title}. {legend * (run_count > 1)} Seconds are per run, including scoring."
    chart = render_chart(
        "", study.plot, "wide", 3.2 if is_sweep else _compute_height(min(len(runs.names), 20))
    )
    blocks = chart, _build_result_table(study), _build_metrics_table(study)
    report.sections.append(Section("Scores", description, blocks))
    if isinstance(study, Comparison) and len(runs.names) > 1 and run_count > 1:
        report.sections.append(_build_differences_section(study))
    report.provenance = {"Scored on": runs.design, "Seed": str(runs.seed)}
    return report


def _compute_height(row_count: int) -> float:
    return 0.8 + 0.3 * row_count


def _build_result_table(result: Result) -> TableBlock:
    table = result.table()
    rows = list(zip(*(column[:_MAX_TABLE_ROWS].tolist() for column in table.values()), strict=True))
    caption = f"The first {_MAX_TABLE_ROWS:,} rows" * (len(rows) < len(next(iter(table.values()))))
    return TableBlock(caption, [name.replace("oob_", "OOB ").replace("p_value", "p") for name in table], rows)


def _build_metrics_table(study: Study) -> TableBlock:
    runs = study.runs
    labels = CLASSIFICATION_METRIC_LABELS if runs.metric.is_classification else REGRESSION_METRIC_LABELS
    order = (
        runs.rank_candidates()[:_MAX_TABLE_ROWS] if isinstance(study, Tuning) else np.arange(len(runs.names))
    )
    means = np.array([runs.mean(name) for name in labels]).T
    rows = [[runs.names[index], *means[index]] for index in order]
    rows.insert(0, ["constant predictor", *map(runs.compute_baseline_mean, labels)])
    return TableBlock("Mean of each metric", ["", *labels.values()], rows, 10)


def _build_differences_section(study: Comparison) -> Section:
    runs, differences = study.runs, study.differences
    description = (
        f"{differences.title}. A difference whose interval includes 0 is not statistically significant."
    )
    if runs.values.shape[1] > runs.seeds:
        description += " The intervals are widened because the splits overlap (Nadeau and Bengio 2003)."
    pair_count, charts = len(differences.mean), []
    if pair_count <= _MAX_PLOTTED_PAIRS:
        charts = [render_chart("", differences.plot, "wide", _compute_height(pair_count))]
    return Section("Differences", description, [*charts, _build_result_table(differences)])
