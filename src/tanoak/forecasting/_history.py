"""Select, store and extend the rows from which a forecast starts."""

import dataclasses

import numpy as np

from tanoak._model.schema import format_category
from tanoak._utils.arrays import Floats, Int64s
from tanoak.forecasting._panel import Panel
from tanoak.forecasting._reading import SeriesColumns
from tanoak.forecasting._time_grid import TimeGrid
from tanoak.tables._diagnostics import TableDiagnostics, quote_value


def split_history(
    rows: Panel, grid: TimeGrid, columns: SeriesColumns, diagnostics: TableDiagnostics
) -> tuple[Panel, Panel]:
    """Return one row per series and tick, and those of them that have a target value."""
    panel = rows.aggregate_rows(grid, columns.category_counts)
    history = panel.take_rows(~np.isnan(panel.target))
    if not len(history.times):
        raise ValueError(f"The rows have no value of {quote_value(columns.target)} to forecast from.")
    for series in np.setdiff1d(np.arange(len(panel.labels)), history.series):
        label = ", ".join(map(str, panel.labels[series]))
        diagnostics.add_message("Excluded series that have no target value", label)
    diagnostics.add_count("Averaged rows that repeat a time", len(rows.times) - len(panel.times))
    intervals = np.diff(grid.encode_times(history.times))[np.diff(history.series) == 0]
    diagnostics.add_count("Time steps without a target value", int((intervals - 1).sum()))
    return panel, history


def select_recent_rows(panel: Panel, history: Panel, row_count: int) -> Panel:
    """Return the rows of `panel` from `row_count` rows before the end of each series' history."""
    last_rows, first_times = history.last_rows, np.full(len(panel.labels), -np.inf)
    first_rows = np.maximum(last_rows - row_count, history.starts[last_rows])
    first_times[history.series[last_rows]] = history.times[first_rows]
    return panel.take_rows(panel.times >= first_times[panel.series])


def prepend_rows(stored: Panel, new: Panel, grid: TimeGrid) -> Panel:
    """Return `new`, with the rows of `stored` that are earlier than the first of the same series."""
    codes = {tuple(map(format_category, label)): code for code, label in enumerate(new.labels)}
    series = np.array([codes.get(tuple(map(format_category, label)), -1) for label in stored.labels])[
        stored.series
    ]
    first_ticks = np.full(len(new.labels), np.iinfo(np.int64).max)
    np.minimum.at(first_ticks, new.series, grid.encode_times(new.times))
    earlier = dataclasses.replace(stored, series=series)
    earlier = earlier.take_rows((series >= 0) & (grid.encode_times(stored.times) < first_ticks[series]))
    arrays = (
        np.concatenate([getattr(earlier, name), getattr(new, name)]) for name in ("series", "times", "values")
    )
    return Panel(new.labels, *arrays)


def compute_future_times(history: Panel, grid: TimeGrid, origins: Int64s, leads: Int64s) -> Floats:
    """Return the time of each lead. A series that is offset from the grid, as by its weekday, stays so."""
    previous = np.maximum(origins - 1, history.starts[origins])
    offset, previous_offset = (
        history.times[rows] - grid.decode_ticks(grid.encode_times(history.times[rows]))
        for rows in (origins, previous)
    )
    times = grid.decode_ticks(grid.encode_times(history.times[origins]) + leads)
    return np.where(offset == previous_offset, times + offset, times)
