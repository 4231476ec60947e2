"""Forecast the series in a file."""

import dataclasses

import pyarrow as pa
import pyarrow.compute as pc

from tanoak._utils.typing import PathLike
from tanoak.forecasting import Forecast, ForestForecaster
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._writers.dispatch import check_output_path, derive_write_options, write_table
from tanoak.tables.options import ReadOptions
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows.progress import track_progress


def forecast_file(
    forecaster: ForestForecaster,
    path: PathLike,
    output: PathLike,
    *,
    raw_text: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> Forecast:
    """Write the future rows of the series in a file, as ``tanoak forecast`` does.

    Parameters
    ----------
    forecaster : ForestForecaster
        If it is not fitted, it is fitted in place on the file.
    path : str or path-like
        A table with the history, and any future values of the columns that are known in advance.
    output : str or path-like
        The .csv, .tsv, .xlsx or .parquet file to write.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    Forecast
        The rows that were written, with the notes from reading and writing.
    """
    validate_output_paths([output], path)
    check_output_path(output)
    if not isinstance(forecaster, ForestForecaster):
        raise ValueError(
            f"The model is a {type(forecaster).__name__}, not a forecaster from 'tanoak forecast --save'."
        )
    file = open_table(path, read_options, [forecaster.target] if forecaster.target else [])
    with track_progress("Forecasting"):
        if hasattr(forecaster, "backtest_"):
            forecast = forecaster.predict(file, read_options=read_options)
        else:
            forecast = forecaster.fit(file, read_options=read_options).predict()
    decimal = read_options.decimal or (
        "," if file.delimiter == ";" and forecaster._columns.decimal == "," else None
    )
    options = derive_write_options(file, decimal, raw_text)
    write_table(output, _drop_midnight_times(forecast.rows), options, file.diagnostics)
    return dataclasses.replace(forecast, notes=list(file.diagnostics))


def _drop_midnight_times(rows: pa.Table) -> pa.Table:
    """Return `rows` with dates in the time column, if it has no time of day."""
    index = rows.num_columns - 4
    times = rows.column(index)
    if times.type != pa.timestamp("us") or not times.equals(pc.floor_temporal(times, unit="day")):
        return rows
    return rows.set_column(index, rows.column_names[index], times.cast(pa.date32()))
