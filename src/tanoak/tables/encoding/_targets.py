"""Learn a target's classes, and encode it as class codes or numbers, one column per output."""

import math
from collections.abc import Iterable, Sized
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tanoak._model.schema import Column, Label, Schema
from tanoak._utils.arrays import Array, Bools, Floats, Int32s
from tanoak._utils.typing import ColumnLike
from tanoak.tables.encoding._adapters import (
    FactorizedColumn,
    convert_to_array,
    factorize_column,
    read_arrow_column,
)
from tanoak.tables.encoding._columns import encode_column
from tanoak.tables.encoding._time_targets import read_time_target
from tanoak.tables.encoding._values import DATETIME_TYPES, convert_to_category, is_missing_value

#: From this many rows on, Arrow factorizes a string column faster than Python.
_MIN_ARROW_ROWS = 2000
_STRING_DTYPES = ("str", "string", "large_string", "String")


def learn_classes(schema: Schema, y: ColumnLike | None) -> tuple[Schema, Int32s]:
    """Return the schema with the target's sorted classes, and the target as indices into them."""
    outputs, dtype = _read_labels(y)
    classes = tuple(map(_list_classes, outputs))
    labels = [label for output in classes for label in output]
    is_text = {isinstance(label, str) for label in labels}
    # A list has no dtype, and scikit-learn's metrics reject numbers in an object array.
    if dtype.kind == "O" and (
        all(map(_is_number, labels)) or (is_text == {True} and isinstance(y, list | tuple))
    ):
        dtype = np.array(labels).dtype
    schema = replace(schema, classes=classes, label_dtype="|O" if dtype.kind == "T" else dtype.str)
    return schema, _encode_classes(schema, outputs)


def learn_regression_target(schema: Schema, y: ColumnLike | None) -> tuple[Schema, Floats]:
    """Return the schema with the type of a target of durations or times, and the target as float64."""
    y_2d = _convert_to_2d(y)
    if (times := read_time_target(y_2d)) is not None:
        schema = replace(schema, label_dtype=times.values.dtype.str, target_zone=times.zone)
        y_2d = times.to_seconds()
    return schema, encode_target(schema, y_2d)


def encode_target(schema: Schema, y: ColumnLike) -> Array:
    """Return int32 class codes if the schema has classes, and otherwise float64 numbers.

    For a target of durations or times, numbers in `y` are taken to be encoded already, as seconds.
    """
    if schema.classes:
        return _encode_classes(schema, _read_labels(y)[0])
    y_2d = _convert_to_2d(y)
    if (schema.label_dtype or schema.has_source_types) and (times := read_time_target(y_2d)) is not None:
        expected, actual = (
            _describe_target(schema.label_dtype, schema.target_zone),
            _describe_target(times.values.dtype.str, times.zone),
        )
        if actual != expected:
            raise ValueError(
                f"y held {expected} in training, but here it has {actual}. Convert it to that type."
            )
        y_2d = times.to_seconds()
    if y_2d.dtype.kind not in "biuf":
        try:
            y_2d = np.column_stack(
                [encode_column(Column("y"), factorize_column(column)) for column in y_2d.T]
            )
        except ValueError:
            raise ValueError("y has values that are not numbers. Use a classifier for labels.") from None
    numbers = np.ascontiguousarray(y_2d, np.float64)
    if not np.isfinite(numbers).all():
        _reject_rows(np.isnan(numbers).any(axis=1), "is missing (NaN)")
        _reject_rows(np.isinf(numbers).any(axis=1), "is infinity")
    return numbers


def compare_labels(y_true: ColumnLike, y_pred: Array) -> Bools:
    """Return whether each row of `y_true` has the labels of `y_pred` in every output."""
    actual, predicted = _read_labels(y_true)[0], _read_labels(y_pred)[0]
    shapes = [(len(outputs[0].codes), len(outputs)) for outputs in (actual, predicted)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"y has shape {shapes[0]}, but the predictions for X have shape {shapes[1]}.")
    is_correct = np.ones(shapes[0][0], bool)
    for actual_output, predicted_output in zip(actual, predicted, strict=True):
        labels = _list_classes(actual_output)
        indices = _find_class_indices(predicted_output.values, actual_output.values)
        if (indices < 0).all() and _is_number(labels[0]) != _is_number(predicted_output.values[0]):
            raise ValueError(
                f"y has labels such as {labels[0]!r}, but the model predicts labels such as "
                f"{predicted_output.values[0]!r}. Pass y in the type that fit was given."
            )
        is_correct &= indices[actual_output.codes] == predicted_output.codes
    return is_correct


def sort_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Return distinct labels in ascending order, or in the order of their text if they are not comparable."""
    distinct = set(labels)
    try:
        return tuple(sorted(distinct))
    except TypeError:
        return tuple(sorted(distinct, key=str))


def format_label(label: Label) -> str:
    """Return a label as text, for output that has no other type for it."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(convert_to_category(label) if isinstance(label, np.datetime64) else label)


def read_target_array(y: Any) -> Array:
    """Like `convert_to_array`, but keep the time zone of a polars or Arrow column, which NumPy would drop."""
    array = convert_to_array(y)
    if array.dtype.kind == "M" and not isinstance(y, list | tuple) and not hasattr(y, "ndim"):
        columns = [y] if array.ndim == 1 else y.get_columns() if hasattr(y, "get_columns") else y.columns
        if any(_has_time_zone(column) for column in columns):
            values = [
                column.to_list() if hasattr(column, "to_list") else column.to_pylist() for column in columns
            ]
            return np.array(values, object).T.reshape(array.shape)
    return array


def _has_time_zone(column: object) -> bool:
    dtype = getattr(column, "dtype", getattr(column, "type", None))
    return bool(getattr(dtype, "time_zone", getattr(dtype, "tz", None)))


def _describe_target(dtype: str, zone: str) -> str:
    if "M8" in dtype:
        return f"times with{'' if zone else 'out'} a time zone"
    return "durations" if dtype else "numbers"


def _is_number(label: Label) -> bool:
    return isinstance(label, int | float)


def _normalize_label(value: object) -> Label:
    """Return text and numbers as Python's own types, and any other label unchanged."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return value if isinstance(value, bool) else int(value)
    return convert_to_category(value) if isinstance(value, float | Decimal) else value


def _find_class_indices(classes: Iterable[Label], labels: list[Label]) -> Int32s:
    """Return the index in `classes` of each of `labels`, or -1."""
    indices = {label: index for index, label in enumerate(classes)}
    # Times of different types and units agree as text, which is also how format 1 keeps bytes and objects.
    indices = {
        convert_to_category(label): index
        for label, index in indices.items()
        if isinstance(label, DATETIME_TYPES)
    } | indices
    return np.array(
        [
            indices[label] if label in indices else indices.get(convert_to_category(label), -1)
            for label in labels
        ],
        np.int32,
    )


def _convert_to_2d(y: ColumnLike | None) -> Array:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    if issparse(y):
        raise ValueError("y is a sparse matrix, which is not supported. Pass y.toarray().")
    array = read_target_array(y)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"y must have one value per row, or one column per output, not shape {array.shape}.")
    return array.reshape(len(array), -1)


def _read_labels(y: ColumnLike | None) -> tuple[list[FactorizedColumn], np.dtype[np.generic]]:
    """Return each output's labels, and their NumPy type."""
    is_long_column = hasattr(y, "__arrow_c_stream__") and isinstance(y, Sized) and len(y) >= _MIN_ARROW_ROWS
    if is_long_column and str(getattr(y, "dtype", getattr(y, "type", ""))) in _STRING_DTYPES:
        import pyarrow as pa

        values, codes, *_ = factorize_column(read_arrow_column(pa.chunked_array(y)))
        _reject_rows(codes == len(values) - 1, "is missing (NaN)")
        return [FactorizedColumn(values[:-1], codes)], np.dtype(object)
    y_2d = _convert_to_2d(y)
    return [_factorize_labels(column) for column in y_2d.T], y_2d.dtype


def _factorize_labels(column: Array) -> FactorizedColumn:
    factorized = factorize_column(column)
    if any(is_missing := [is_missing_value(value) for value in factorized.values]):
        _reject_rows(np.array(is_missing)[factorized.codes], "is missing (NaN)")
    if column.dtype.kind in "biufU":
        return factorized
    if unhashable := [value for value in factorized.values if type(value).__hash__ is None]:
        raise ValueError(f"y holds a {type(unhashable[0]).__name__}. Use one column per output.")
    return factorized._replace(values=list(map(_normalize_label, factorized.values)))


def _list_classes(factorized: FactorizedColumn) -> tuple[Label, ...]:
    if len({isinstance(label, str) for label in factorized.values}) > 1:
        raise ValueError("y mixes text with numbers. Make every label text, or every label a number.")
    for code, label in enumerate(factorized.values):
        if isinstance(label, float) and not label.is_integer():
            _reject_rows((factorized.codes == code) & math.isinf(label), "is infinity")
            raise ValueError(
                f"Unknown label type: y is continuous, with values such as {label}. "
                "Use a regressor to predict numbers, or turn the labels into text."
            )
    return sort_labels(factorized.values)


def _encode_classes(schema: Schema, outputs: list[FactorizedColumn]) -> Int32s:
    if len(outputs) != len(schema.classes):
        raise ValueError(f"y has {len(outputs)} column(s), but the model predicts {len(schema.classes)}.")
    codes = np.empty((len(outputs[0].codes), len(outputs)), np.int32)
    for output, (labels, factorized) in enumerate(zip(schema.classes, outputs, strict=True)):
        indices = _find_class_indices(labels, factorized.values)
        if (indices < 0).any():
            unknown = factorized.values[indices.argmin()]
            raise ValueError(f"y has the label {unknown!r}, which is not one of the model's classes.")
        codes[:, output] = indices[factorized.codes]
    return codes


def _reject_rows(is_invalid: Bools, reason: str) -> None:
    if is_invalid.any():
        raise ValueError(
            f"The target y {reason} in {is_invalid.sum():,} of {len(is_invalid):,} rows, first in row "
            f"{is_invalid.argmax()} (0-based). Drop or fill those rows."
        )
