"""`tanoak report`."""

from pathlib import Path

import tanoak.workflows as workflows
from tanoak.cli._options import common
from tanoak.cli._output.console import format_written_paths, print_result
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths


def run_report(
    model: common.ModelArgument,
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath,
    test: Path | None = None,
    target: str | None = None,
    title: common.ReportTitle = None,
    metadata: common.MetadataPath = None,
    thorough: common.Flag = False,
    threads: common.ThreadCount = None,
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Write an HTML report of a model's scores, feature importances and diagnostics.

    On the training file, the report has every out-of-bag result. Any other file with true values is
    scored as a test set. For example:

        tanoak report wine.tanoak wine.csv --output wine.html
        tanoak report coal.tanoak winter.xlsx --test march.xlsx --output coal.html
        tanoak report coal.tanoak march.xlsx --metadata tags.csv --title "Unit 1" -o coal.html

    Parameters
    ----------
    output
        The report file to write, such as report.html.
    test
        A table of held-out rows to score as well.
    target
        The column with the true values. By default, the model's target.
    thorough
        Use every tree for the out-of-bag results, regardless of the table size.
    """
    validate_output_paths([output], model, file, test, read_options.labels, metadata)
    estimator = common.load_model(model, threads)
    report, notes = workflows.report_file(
        estimator,
        file,
        test_path=test,
        target=target,
        thorough=thorough,
        title=title,
        metadata=metadata,
        read_options=read_options,
    )
    common.save_report(report, output)
    print_result({"output": output}, format_written_paths(output), as_json, notes)
