"""Print and save the results of `tune`, `compare` and `sweep`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tanoak._utils.text import format_count
from tanoak.cli._options.common import COMMAND_LINE, attach_metadata
from tanoak.cli._output.console import format_table, format_written_paths, print_result

if TYPE_CHECKING:
    from tanoak.analysis import Result
    from tanoak.cli._options.study import StudyOptions
    from tanoak.studies import Study
    from tanoak.tables._dataset import TableDataset

_MAX_ROWS = 40


def output_study(
    study: Study, dataset: TableDataset, options: StudyOptions, as_json: bool, **fields: object
) -> None:
    """Write `--table` and `--report`, and print the result. `fields` are additional JSON fields."""
    import pyarrow as pa

    from tanoak.studies import Comparison
    from tanoak.tables._writers.dispatch import derive_write_options, write_table
    from tanoak.workflows.data_check import check_dataset

    runs, target, source = study.runs, dataset.read_config.target, dataset.file.name
    check = check_dataset(dataset)
    if options.table:
        write_table(
            options.table,
            pa.table(study.table()),
            derive_write_options(dataset.file, dataset.read_config.decimal),
        )
    if options.report:
        from tanoak.report import study_report

        notes, command = list(dataset.diagnostics), COMMAND_LINE.get()
        report = study_report(
            study,
            dataset.X,
            dataset.y,
            target=target,
            title=options.title,
            metadata=attach_metadata(dataset, options.metadata).read_config.metadata,
            source=source,
            notes=notes,
            command=command,
            data_check=check,
        )
        report.save(options.report)
    results: dict[str, Result] = {"table": study}
    if isinstance(study, Comparison) and len(runs.names) > 1:
        results["differences"] = study.differences
    lines = [f"Read {format_count(len(dataset.y), 'row')} from {source}, to predict {target!r}."]
    data = {"target": target, "score": runs.metric.name, "design": runs.design, **fields}
    data |= {
        "plan": runs.plan,
        "baseline": {name: runs.compute_baseline_mean(name) for name in runs.baseline},
    }
    for key, result in results.items():
        table = result.table()
        rows = list(zip(*(column.tolist() for column in table.values()), strict=True))
        data[key] = [dict(zip(table, row, strict=True)) for row in rows]
        visible_rows = [[value if value == value else None for value in row] for row in rows[:_MAX_ROWS]]
        lines += ["", result.title, *format_table(visible_rows, list(table))]
        if len(rows) > _MAX_ROWS:
            lines.append(f"  and {len(rows) - _MAX_ROWS:,} more, which --table or --json lists")
    findings, warnings = study.findings(), study.list_warnings()
    lines += [
        "",
        *findings,
        *warnings,
        *(finding.message for finding in check.findings if finding.kind == "leakage"),
        *format_written_paths(fields.get("model"), options.table, options.report),
    ]
    data |= {"findings": findings, "cautions": warnings, "runs": {"names": runs.names, **runs.scores}}
    data["data_check"] = check.to_json()
    print_result(data, lines, as_json, dataset.diagnostics)
