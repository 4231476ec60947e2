"""`tanoak predict`."""

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import print_result
from tanoak.tables._diagnostics import format_list
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths


def run_predict(
    model: common.ModelArgument,
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath,
    interval: float | None = None,
    threshold: str | None = None,
    at: common.StringList = (),
    drop: common.StringList = (),
    raw_text: common.RawTextFlag = False,
    allow_out_of_range: common.Flag = False,
    threads: common.ThreadCount = None,
    device: common.DeviceName = "cpu",
    read_options: common.ReadGroup = ReadOptions(),
    scheduler: common.SchedulerAddress = None,
    as_json: common.JsonFlag = False,
) -> None:
    """Write the rows of a table with predictions and, for classification, class probabilities.

    For example:

        tanoak predict wine.tanoak new_wines.csv --output predictions.xlsx
        tanoak predict stars.tanoak tonight/ -o types.csv

    Parameters
    ----------
    output
        The output file: .csv, .tsv, .xlsx or .parquet.
    interval
        Add a prediction interval, or a set of labels, that contains the true value for this fraction of
        rows, such as 0.9. For treatment effects, the confidence level of lower and upper; by default 0.95.
    threshold
        Predict a class whenever its probability is at least this value: LABEL=0.3, or only 0.3 for the second
        of two classes in sorted order. The report tabulates the precision and recall of each threshold.
    at
        For a survival model: add the probability of no event up to these times, such as 30,365.
    drop
        Columns to omit from the output. Repeat the option, or separate names with commas.
    allow_out_of_range
        Predict even if a whole column is outside its training range, as after a change of unit.
    """
    validate_output_paths([output], file, model, read_options.labels)
    try:
        times = [float(time) for text in at for time in text.split(",")]
    except ValueError:
        raise ValueError(f"--at {','.join(at)} must be numbers, such as 30,365.") from None
    estimator = common.load_model(model, threads, device)
    with common.connect_scheduler(scheduler) as client:
        result = workflows.predict_file(
            estimator,
            file,
            output,
            coverage=interval,
            threshold=None if threshold is None else _parse_threshold(threshold),
            times=times,
            drop=drop,
            raw_text=raw_text,
            allow_out_of_range=allow_out_of_range,
            read_options=read_options,
            client=client,
        )
    rows = format_count(result.row_count, "row")
    line = f"Wrote {rows} to {output}, adding {format_list(result.added_columns)}."
    data = {"output": output, "rows": result.row_count, "added": result.added_columns}
    print_result(data, [line], as_json, result.notes)


def _parse_threshold(text: str) -> float | tuple[str, float]:
    label, separator, number = text.rpartition("=")
    try:
        return (label, float(number)) if separator else float(number)
    except ValueError:
        raise ValueError(f"--threshold {text} must be a probability, such as 0.3, or LABEL=0.3.") from None
