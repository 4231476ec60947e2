"""`tanoak forecast`."""

from pathlib import Path

import tanoak.workflows as workflows
from tanoak._utils.text import format_count
from tanoak.cli._options import common
from tanoak.cli._output.console import format_table, format_written_paths, print_result
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths


def run_forecast(
    file: common.TableArgument,
    /,
    *,
    output: common.OutputPath,
    target: str | None = None,
    horizon: str | None = None,
    time: str | None = None,
    groups: common.StringList = (),
    known: common.StringList = (),
    drop: common.StringList = (),
    interval: float | None = None,
    trees: int | None = None,
    seed: int | None = None,
    save: Path | None = None,
    model: Path | None = None,
    threads: common.ThreadCount = None,
    raw_text: common.RawTextFlag = False,
    read_options: common.ReadGroup = ReadOptions(),
    as_json: common.JsonFlag = False,
) -> None:
    """Write the next rows of a time series, with a prediction and an interval for each.

    A backtest compares the forest with two naive forecasts, and the best is used at each step.

    For example:

        tanoak forecast load.csv --target MW --horizon 24h -o tomorrow.csv
        tanoak forecast sales.xlsx --target units --horizon 12 --groups store --known price -o plan.xlsx

    Parameters
    ----------
    output
        The output file: .csv, .tsv, .xlsx or .parquet.
    target
        The column to forecast.
    horizon
        The number of steps to forecast, or a duration such as 24h, 7d or 6mo.
    time
        The column of dates or numbers, or 'rows' for the row order. By default it is detected.
    groups
        The columns that identify a series. Repeat the option, or separate names with commas.
    known
        Columns that are known in advance. Give their future values in rows with an empty target.
    drop
        Columns to ignore.
    interval
        The fraction of values that should lie between lower and upper. The default is 0.9.
    trees
        The number of trees. The default is 50.
    seed
        The random seed. The default is 0.
    save
        Save the fitted forecaster to this file, for use with --model.
    model
        Continue the file's series with a forecaster from --save instead of fitting one.
    """
    from tanoak.forecasting import ForestForecaster
    from tanoak.persist import load
    from tanoak.persist import save as save_model

    validate_output_paths([output, save], file, model)
    parameters: dict[str, object] = {"target": target, "horizon": horizon, "time": time, "groups": groups}
    parameters |= {
        "known": known,
        "drop": drop,
        "coverage": interval,
        "n_estimators": trees,
        "random_state": seed,
    }
    parameters = {name: value for name, value in parameters.items() if value not in (None, ())}
    if model is not None and (parameters or save):
        raise ValueError(
            f"--model {model} cannot be combined with --save or the options of a fit, such as --horizon."
        )
    if model is None and (target is None or horizon is None):
        raise ValueError("--target and --horizon are required: the column to forecast, and how far ahead.")
    forecaster = ForestForecaster().set_params(**parameters) if model is None else load(model)
    forecaster.n_jobs = threads
    forecast = workflows.forecast_file(forecaster, file, output, raw_text=raw_text, read_options=read_options)
    if save:
        save_model(forecaster, save)
    backtest, row_count = forecaster.backtest_, forecast.rows.num_rows
    table = {name: values.tolist() for name, values in backtest.table().items()}
    records = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    times, series_count = forecast.rows.column(forecast.rows.num_columns - 4), row_count // forecast.horizon
    lines = [
        f"{forecast.title}: {format_count(forecast.horizon, 'step')} of {forecaster.step_}"
        + (
            f" for each of {series_count:,} series."
            if series_count > 1
            else f", from {times[0]} to {times[-1]}."
        ),
        "",
        f"{backtest.title} (the season is {format_count(backtest.season_length, 'step')})",
        *format_table([list(row.values()) for row in records], [name.replace("_", " ") for name in table]),
        backtest.verdict,
        "",
        *format_written_paths(output, save),
    ]
    data = {"output": output, "rows": row_count, "series": series_count, "horizon": forecast.horizon}
    data |= {"step": forecaster.step_, "season_length": backtest.season_length, "coverage": forecast.coverage}
    print_result(data | {"backtest": records, "verdict": backtest.verdict}, lines, as_json, forecast.notes)
