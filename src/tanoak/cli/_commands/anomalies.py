"""`tanoak anomalies`."""

from pathlib import Path
from typing import TYPE_CHECKING

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._options.forest import format_flag, parse_count_or_fraction
from tanoak.cli._output.console import format_table, format_written_paths, print_result
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._paths import validate_output_paths

if TYPE_CHECKING:
    from tanoak.workflows import AnomalyResult

_DEFAULT_TREE_COUNT = 200
_DEFAULT_CONTAMINATION = 0.01


def run_anomalies(
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath | None = None,
    top: int = 10,
    report: common.ReportPath = None,
    title: common.ReportTitle = None,
    metadata: common.MetadataPath = None,
    contamination: float | None = None,
    save: Path | None = None,
    model: Path | None = None,
    trees: int | None = None,
    max_samples: str | None = None,
    seed: int | None = None,
    threads: common.ThreadCount = None,
    raw_text: common.RawTextFlag = False,
    columns: common.FeatureGroup = common.FeatureOptions(),
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """List the most anomalous rows of a table, and the values that make them so.

    For example:

        tanoak anomalies wine.csv --drop cultivar
        tanoak anomalies january.xlsx --output flagged.xlsx --save normal.tanoak
        tanoak anomalies february.xlsx --model normal.tanoak --top 20

    Parameters
    ----------
    output
        Write all rows with anomaly_score, is_anomaly and reasons to this .csv, .tsv, .xlsx or .parquet file.
    top
        The number of rows to list.
    contamination
        The fraction of the rows to flag. By default 0.01.
    save
        Save the isolation forest to this file, for --model.
    model
        Compare the rows with this saved isolation forest, and not with each other.
    trees
        The number of trees. By default 200.
    max_samples
        The number of rows for each tree: a count, a fraction or all. By default 256.
    seed
        The random seed. By default 0, so that a run repeats.
    """
    from tanoak.estimators import IsolationForest
    from tanoak.persist import save as save_model

    validate_output_paths([output, save, report], file, model, read_options.labels, metadata)
    common.validate_report_options(report, title, metadata)
    if model:
        fit_options = vars(columns) | {"contamination": contamination, "save": save, "seed": seed}
        fit_options |= {"trees": trees, "max_samples": max_samples}
        if names := [name for name, value in fit_options.items() if value not in (None, ())]:
            raise ValueError(
                f"{format_flag(names[0])} cannot be combined with --model, which is already fitted."
            )
        estimator = common.load_model(model, threads)
        result = workflows.find_anomalies_file(
            estimator, file, output, top=top, raw_text=raw_text, read_options=read_options
        )
    else:
        estimator = IsolationForest(
            n_estimators=_DEFAULT_TREE_COUNT if trees is None else trees,
            contamination=_DEFAULT_CONTAMINATION if contamination is None else contamination,
            random_state=seed or 0,
            n_jobs=threads,
        )
        if max_samples:
            sample_size = parse_count_or_fraction(max_samples)
            estimator.set_params(max_samples=1.0 if sample_size is None else sample_size)
        roles = ColumnRoles(**vars(columns))
        result = workflows.fit_anomalies_file(
            estimator, file, output, top=top, raw_text=raw_text, columns=roles, read_options=read_options
        )
    if report:
        common.save_report(workflows.report_result(result, title=title, metadata=metadata), report)
    if save:
        save_model(estimator, save)
    data, lines = _format_result(result, top)
    lines += [""] * bool(output or save or report) + format_written_paths(output, save, report)
    print_result({"output": output, "model": save or model, **data}, lines, as_json, result.notes)


def _format_result(result: "AnomalyResult", top: int) -> tuple[dict[str, object], list[str]]:
    summary, label_header = result.summary, [result.label_column] * bool(result.labels)
    entries, rows = [], []
    for index, (row, score, reasons) in enumerate(summary.ranking[:top]):
        label = result.labels[index : index + 1]
        rows.append([row + 1, *label, score, "; ".join(map(str, reasons))])
        entry = {"row": row + 1, "label": label[0] if label else None, "score": score}
        entries.append(entry | {"reasons": [reason._asdict() for reason in reasons]})
    flagged_count = int(summary.is_anomaly.sum())
    lines = [
        f"Scored {format_count(len(summary.scores), 'row')} of {result.source} on "
        f"{format_count(result.features.num_columns, 'feature')}, and flagged {flagged_count:,} above "
        f"{summary.threshold:.4f}.",
        "A score near 1 is an anomaly, and one below 0.5 is ordinary.",
        "",
        *format_table(rows, ["data row", *label_header, "score", "reasons"]),
    ]
    data = {
        "rows": len(summary.scores),
        "features": result.features.column_names,
        "threshold": summary.threshold,
        "flagged": flagged_count,
        "label_column": result.label_column,
        "anomalies": entries,
    }
    return data, lines
