"""Read and validate the target of a survival model: an event indicator and a time per row."""

import numpy as np

from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.typing import ColumnLike
from tanoak.tables.encoding._adapters import convert_to_array, list_columns
from tanoak.tables.encoding._values import is_missing_value, is_number


def make_survival_target(event: ColumnLike, time: ColumnLike) -> Array:
    """Combine an event indicator and a time into the `y` of a survival model.

    Parameters
    ----------
    event : array-like of shape (n_samples,)
        True or 1 if the event occurred at `time`, and False or 0 if the row was censored then.
    time : array-like of shape (n_samples,)
        Non-negative numbers, in any unit.

    Returns
    -------
    y : structured ndarray of shape (n_samples,)
        The fields are ``event`` (bool) and ``time`` (float64), as in scikit-survival.

    Raises
    ------
    ValueError
        If a value is missing or out of range. The message names the first such row.
    """
    events, times = _read_numbers(event, "event indicator"), _read_numbers(time, "time")
    if len(events) != len(times):
        raise ValueError(f"event has {len(events):,} rows, but time has {len(times):,}.")
    _reject_rows(
        (events != 0) & (events != 1),
        events,
        "event indicator is not 0 or 1",
        "Use True or 1 for an event and False or 0 for censoring. In y, the indicator comes before the time.",
    )
    _reject_rows(times < 0, times, "time is negative", "Measure it from the start of follow-up.")
    _reject_rows(np.isinf(times), times, "time is infinite", "Censor such a row at the end of its follow-up.")
    y = np.empty(len(times), [("event", bool), ("time", np.float64)])
    y["event"], y["time"] = events, times
    return y


def encode_survival_target(y: ColumnLike | None) -> Floats:
    """Return the columns (time, event) of a structured array, a dataframe or a matrix of (event, time)."""
    columns = [convert_to_array(column) for column in list_columns(y)]
    if len(columns) != 2:
        raise ValueError(
            "y must be a structured array or a table with two fields, the event indicator and then the time. "
            f"Got {'None' if y is None else f'{len(columns)} field(s)'}. "
            "Build it with tanoak.make_survival_target(event, time)."
        )
    if _is_boolean(columns[1]) and not _is_boolean(columns[0]):
        columns.reverse()
    target = make_survival_target(*columns)
    # Adding zero turns -0.0 into 0.0.
    return np.column_stack([target["time"] + 0.0, target["event"]])


def _is_boolean(column: Array) -> bool:
    return column.size > 0 and isinstance(column.flat[0], bool | np.bool_)


def _read_numbers(column: ColumnLike, name: str) -> Floats:
    values = convert_to_array(column)
    if values.ndim != 1:
        raise ValueError(f"The {name} must have one value per row. Got shape {values.shape}.")
    if values.dtype.kind not in "biuf":
        is_missing = np.array([is_missing_value(value) for value in values], bool)
        is_numeric = np.array([is_number(value) for value in values], bool)
        remedy = "Convert a date or a duration to a number, such as days, and a label to True or False."
        _reject_rows(~(is_missing | is_numeric), values, f"{name} is not a number", remedy)
        values = np.where(is_missing, np.nan, values.astype(object))
    numbers: Floats = values.astype(np.float64)
    _reject_rows(np.isnan(numbers), numbers, f"{name} is missing", "Drop those rows.")
    return numbers


def _reject_rows(is_invalid: Bools, values: Array, problem: str, remedy: str) -> None:
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise ValueError(
            f"The {problem} in {np.count_nonzero(is_invalid):,} row(s), first at index {index} "
            f"({values[index]}). {remedy}"
        )
