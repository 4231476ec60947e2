"""`tanoak evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import print_result
from tanoak.cli._output.families import format_causal_result, format_survival_result
from tanoak.cli._output.metrics import (
    format_baseline,
    format_class_metrics,
    format_evaluation,
    format_metrics,
)
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._paths import validate_output_paths

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def run_evaluate(
    model: common.ModelArgument,
    file: common.TableArgument,
    /,
    *,
    target: str | None = None,
    event: str | None = None,
    event_value: common.StringList = (),
    treatment: str | None = None,
    weights: str | None = None,
    drop: common.StringList = (),
    skip_unlabelled: common.Flag = False,
    allow_out_of_range: common.Flag = False,
    report: common.ReportPath = None,
    title: common.ReportTitle = None,
    metadata: common.MetadataPath = None,
    threads: common.ThreadCount = None,
    device: common.DeviceName = "cpu",
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Score a model on a table that contains the true values.

    For example:

        tanoak evaluate wine.tanoak tasted_later.csv
        tanoak evaluate coal.tanoak march.xlsx --target "Measured coal flow" --json

    Parameters
    ----------
    target
        The column with the true values. By default, the model's target.
    event
        For a survival model: the event column. By default, the model's.
    event_value
        The values of that column that mean an event. By default, the model's.
    treatment
        For a causal model: the treatment column. By default, the model's.
    weights
        A column of row weights for the metrics. By default, rows have equal weight.
    drop
        Columns that are not features, for a file whose columns are matched by position.
    skip_unlabelled
        Skip rows with a missing target instead of failing.
    allow_out_of_range
        Score the file even if a column is wholly outside its training range.
    """
    from tanoak._evaluation.stored import get_stored_evaluation
    from tanoak.workflows._families import get_family

    validate_output_paths([report], model, file, read_options.labels, metadata)
    common.validate_report_options(report, title, metadata)
    estimator = common.load_model(model, threads, device)
    columns = ColumnRoles(
        target=target,
        event=event,
        event_value=event_value,
        treatment=treatment,
        weights=weights,
        drop=drop,
        skip_unlabelled=skip_unlabelled,
    )
    if get_family(estimator) in ("survival", "causal"):
        _evaluate_family(
            model,
            estimator,
            file,
            columns,
            allow_out_of_range,
            report,
            title,
            metadata,
            read_options,
            as_json,
        )
        return
    result = workflows.evaluate_file(
        estimator, file, columns=columns, allow_out_of_range=allow_out_of_range, read_options=read_options
    )
    scores, dataset = result.scores, result.dataset
    unit = "training row" if scores["is_training_data"] else "row"
    rows, target_name = format_count(scores["rows"], unit), dataset.read_config.target
    lines = [
        f"Scored {model.name} on {rows} of {dataset.file.name}, against {target_name!r}.",
        format_metrics(scores),
        format_baseline(scores["baseline"]),
    ]
    if dataset.task == "classification":
        lines += format_class_metrics(scores)
    stored = get_stored_evaluation(estimator)
    evaluation = stored and asdict(stored)
    if evaluation and scores["is_training_data"]:
        lines += ["", "The score on held-out rows, from the fit:", *format_evaluation(evaluation)]
    if report:
        from tanoak.workflows.reporting import match_training_dataset

        train = match_training_dataset(estimator, dataset, file, target, read_options)
        common.save_report(
            workflows.report_datasets(
                estimator, train, None if train else dataset, title=title, metadata=metadata
            ),
            report,
        )
        lines += ["", f"Wrote {report}{', with out-of-bag scores' if train else ''}."]
    data = {"target": target_name, "task": dataset.task, **scores, "evaluation": evaluation}
    print_result(data, lines, as_json, result.notes)


def _evaluate_family(
    path: Path,
    model: "BaseEstimator",
    file: Path,
    columns: ColumnRoles,
    allow_out_of_range: bool,
    report: Path | None,
    title: str | None,
    metadata: Path | None,
    read_options: ReadOptions,
    as_json: bool,
) -> None:
    """Evaluate and print a survival forest or a causal forest."""
    from tanoak.estimators.causal import CausalForest
    from tanoak.estimators.survival import RandomSurvivalForest

    result: workflows.SurvivalResult | workflows.CausalResult
    if isinstance(model, RandomSurvivalForest):
        result = workflows.evaluate_survival_file(
            model, file, columns=columns, allow_out_of_range=allow_out_of_range, read_options=read_options
        )
        (data, lines), row_count = format_survival_result(result), result.summary.overall.row_count
    elif isinstance(model, CausalForest):
        result = workflows.evaluate_causal_file(
            model, file, columns=columns, allow_out_of_range=allow_out_of_range, read_options=read_options
        )
        (data, lines), row_count = format_causal_result(result), len(result.dataset.y)
    else:
        raise ValueError(
            f"evaluate supports a survival or causal forest alone, not in a {type(model).__name__}."
        )
    if report:
        common.save_report(workflows.report_result(result, title=title, metadata=metadata), report)
        lines += ["", f"Wrote {report}."]
    heading = f"Scored {path.name} on {format_count(row_count, 'row')} of {result.dataset.file.name}."
    data = {"target": result.dataset.read_config.target, "rows": row_count, **data}
    print_result(data, [heading, *lines], as_json, result.notes)
