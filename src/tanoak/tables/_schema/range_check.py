"""Compare a file's rows with the training ranges: mark far rows, and reject a column in another unit."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tanoak._utils.arrays import Floats
from tanoak.tables._arrow_types import join_flagged_names
from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._schema.training_ranges import TrainingRange, convert_to_floats
from tanoak.tables.options import TableError

#: Fewer values than this may all be exceptional rows, so they say nothing about the column's unit.
_MIN_REJECTED_VALUES = 6
#: A column is rejected if these fractions of its values are outside the range, and far outside it.
_MIN_OUTSIDE_FRACTION, _MIN_FAR_FRACTION = 0.9, 0.5
_MAX_SAMPLED_VALUES = 1000
#: Drift does not change a column's magnitude by this factor.
_MAX_DRIFT_FACTOR = 10
#: The fields of a `_Conversion`, which also applies in reverse; the most likely first.
_CONVERSIONS = [
    ("MW", "kW", 1e3, 0),
    ("fractions", "percent", 100, 0),
    ("MW", "W", 1e6, 0),
    ("degrees Celsius", "kelvins", 1, 273.15),
    ("degrees Celsius", "degrees Fahrenheit", 1.8, 32),
    ("minutes", "seconds", 60, 0),
    ("hours", "seconds", 3600, 0),
    ("MPa", "bar", 10, 0),
    ("bar", "psi", 14.504, 0),
    ("kg", "lb", 2.2046, 0),
    ("metres", "feet", 3.2808, 0),
]


class _Conversion(NamedTuple):
    """A value in `unit` is the value in `training_unit` times `scale`, plus `offset`."""

    training_unit: str
    unit: str
    scale: float
    offset: float


@dataclasses.dataclass
class _ColumnCounts:
    """The counts of one column over the batches of a file. Zero is ignored if it is not far."""

    value_count: int = 0
    outside_count: int = 0
    far_count: int = 0
    #: The first values that are outside the range.
    sample: list[float] = dataclasses.field(default_factory=list)


def check_ranges(
    config: ReadConfig, file: TableFile, batches: Iterable[pa.Table], allow_out_of_range: bool
) -> list[str]:
    """Return the columns of the aligned `batches` that have far values, and count those in the diagnostics.

    Raise `TableError` if a column is wholly outside its training range, unless `allow_out_of_range`.
    """
    ranges = {name: TrainingRange._make(fields) for name, fields in config.ranges.items()}
    counts_by_column = {name: _ColumnCounts() for name in ranges}
    for batch in batches:
        for name in ranges.keys() & batch.column_names:
            values, counts = convert_to_floats(batch[name]), counts_by_column[name]
            outside = values[ranges[name].is_outside(values)]
            # Zero is the same in most units, so it must not hide the other values.
            outside = outside[(outside != 0) | (is_far := ranges[name].is_far(outside))]
            counts.value_count += int(np.count_nonzero(abs(values) > 0) + np.count_nonzero(outside == 0))
            counts.outside_count += len(outside)
            counts.far_count += int(np.count_nonzero(is_far))
            counts.sample += outside[: _MAX_SAMPLED_VALUES - len(counts.sample)].tolist()
    rejected = [name for name in ranges if _is_wholly_outside(ranges[name], counts_by_column[name])]
    if rejected and not allow_out_of_range:
        name, *others = rejected
        message = _describe_mismatch(ranges[name], np.array(counts_by_column[name].sample))
        if others:
            message += f" Also outside: {format_list(map(quote_value, others))}."
        raise TableError(
            f"Column {quote_value(name)} in {file.name} {message} "
            "To continue with unreliable predictions, add --allow-out-of-range."
        )
    for name, counts in counts_by_column.items():
        if counts.far_count:
            message = "Values far outside the training range make predictions unreliable"
            file.diagnostics.add_count(message, counts.far_count, column=name)
    return [name for name, counts in counts_by_column.items() if counts.far_count]


def mark_far_rows(config: ReadConfig, X: pa.Table, names: list[str]) -> pa.Array:
    """Return, for each row of `X`, those of `names` whose value is far outside the training range."""
    return join_flagged_names(
        {name: TrainingRange._make(config.ranges[name]).is_far(convert_to_floats(X[name])) for name in names}
    )


def _is_wholly_outside(training_range: TrainingRange, counts: _ColumnCounts) -> bool:
    if (
        counts.value_count < _MIN_REJECTED_VALUES
        or counts.outside_count < _MIN_OUTSIDE_FRACTION * counts.value_count
        or counts.far_count < _MIN_FAR_FRACTION * counts.value_count
    ):
        return False
    # Zeros were not counted, so in a mostly zero column the evidence is a few rows.
    if training_range.behavior == "stationary" and training_range.median != 0:
        return True
    values = np.array(counts.sample)
    smallest, largest = (
        max(training_range.low, -training_range.high, 0),
        max(-training_range.low, training_range.high),
    )
    magnitude = abs(_compute_median(values))
    if (
        training_range.behavior != "counter"
        and not smallest / _MAX_DRIFT_FACTOR < magnitude < largest * _MAX_DRIFT_FACTOR
    ):
        return True
    # Drift moves the values, whereas a new unit rescales their spread too.
    conversion = _find_conversion(training_range, values)
    return (
        conversion is not None
        and _has_training_spread(training_range, values / conversion.scale)
        and (
            training_range.behavior != "counter"
            or (conversion.scale != 1 and counts.far_count == counts.value_count)
        )
    )


def _compute_median(values: Floats) -> float:
    """Return the upper median, which is one of `values`."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _has_training_spread(training_range: TrainingRange, values: Floats) -> bool:
    return bool(np.ptp(values) >= (training_range.high - training_range.low) / 2)


def _find_conversion(training_range: TrainingRange, values: Floats) -> _Conversion | None:
    """Return the first conversion from the training unit that explains `values`."""
    for first, second, scale, offset in _CONVERSIONS:
        for conversion in (
            _Conversion(first, second, scale, offset),
            _Conversion(second, first, 1 / scale, -offset / scale),
        ):
            restored = (values - conversion.offset) / conversion.scale
            # Any large divisor fits a range that includes 0, so the median or the spread must agree too.
            if training_range.is_outside(restored, 0.1).mean() <= 1 - _MIN_OUTSIDE_FRACTION and (
                1 / 3 < _compute_median(restored) / (training_range.median or np.inf) < 3
                or _has_training_spread(training_range, restored)
            ):
                return conversion
    return None


def _describe_mismatch(training_range: TrainingRange, values: Floats) -> str:
    summary = (
        f"has values such as {_compute_median(values):,.6g}, far outside its training range of "
        f"{training_range.low:,.6g} to {training_range.high:,.6g}."
    )
    if (conversion := _find_conversion(training_range, values)) is None:
        return f"{summary} If its unit has changed, convert it; otherwise refit on rows like these."
    training_unit, unit, scale, offset = conversion
    steps = [f"subtract {offset:.6g}" if offset > 0 else f"add {-offset:.6g}"] * (offset != 0)
    steps += [f"divide by {scale:,.7g}" if scale > 1 else f"multiply by {1 / scale:,.7g}"] * (scale != 1)
    return (
        f"{summary} Its unit has probably changed, as from {training_unit} to {unit}: {' and '.join(steps)}."
    )
