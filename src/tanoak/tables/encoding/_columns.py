"""Learn the encoding of one column, and apply it. Python loops over distinct values, never over rows."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tanoak._model.schema import MAX_EXACT_INTEGER, Category, Column, SourceType, format_category
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.warnings import warn_user
from tanoak.tables.encoding._adapters import ColumnData, FactorizedColumn, factorize_column
from tanoak.tables.encoding._source_types import get_array_type, infer_source_type
from tanoak.tables.encoding._values import (
    DATETIME_TYPES,
    NUMERIC_TYPES,
    convert_to_category,
    convert_to_datetime64,
    convert_to_number,
    encode_value,
    is_missing_value,
)

#: A string column within both limits on its distinct values was probably meant to be numeric.
_MIN_NUMERIC_VALUES, _MAX_NON_NUMERIC_VALUES = 10, 3
#: A leading zero marks an identifier, such as a postal code.
_LEADING_ZERO = re.compile(r"0\d")


def learn_column(
    name: str, data: ColumnData, row_mask: Bools | None, categorical: bool, has_dtype: bool, keep_order: bool
) -> Column:
    """Infer the encoding of a column from the rows in `row_mask`.

    Strings are categories, unless the table has no per-column dtypes (`has_dtype` is false) and all of them
    parse as numbers. A declared category order is kept if `keep_order` is true and `categorical` is false.
    """
    if not categorical and not isinstance(data, FactorizedColumn):
        return _learn_array_column(name, data if row_mask is None else data[row_mask], get_array_type(data))
    factorized = factorize_column(data)
    is_ordered = factorized.ordered and keep_order and not categorical
    counts = np.bincount(
        factorized.codes if row_mask is None else factorized.codes[row_mask], minlength=len(factorized.values)
    )
    # An ordered category that no training row has still lies between its neighbors.
    values = [
        value for value, count in zip(factorized.values, counts.tolist(), strict=True) if count or is_ordered
    ]
    values = [value for value in values if type(value) is str or not is_missing_value(value)]
    types = set(map(type, values))
    _reject_non_scalar_types(name, types)
    source_type: SourceType = ""
    if is_time := bool(types) and all(issubclass(value_type, DATETIME_TYPES) for value_type in types):
        source_type = (
            infer_source_type(name, values) if isinstance(data, FactorizedColumn) else get_array_type(data)
        )
    if not categorical and not factorized.is_categorical:
        if is_time:
            return _learn_array_column(
                name, np.array([convert_to_datetime64(value) for value in values]), source_type
            )
        if types and types <= {bool, np.bool_}:
            return Column(name, unit="bool")
        if not has_dtype or all(issubclass(value_type, NUMERIC_TYPES) for value_type in types):
            try:
                numbers = [convert_to_number(value) for value in values]
            except (TypeError, ValueError):
                pass
            else:
                return _choose_lossless_encoding(
                    Column(name, source_type=infer_source_type(name, values)), numbers
                )
        _warn_if_mostly_numeric(name, values)
    categories = list(dict.fromkeys(values)) if types == {str} else list_categories(values)
    return Column(
        name,
        "category",
        tuple(categories if is_ordered else sorted(categories)),
        ordered=is_ordered,
        source_type=source_type,
    )


def encode_column(column: Column, data: ColumnData) -> Floats:
    """Encode every row of a column, as `encode_value` would."""
    if not isinstance(data, FactorizedColumn) and column.kind != "category" and not column.bin_edges:
        if column.kind == "time" and data.dtype.kind == "M":
            return np.where(
                np.isnat(data), np.nan, _subtract_origin(_convert_to_ticks(data, column.unit), column.origin)
            )
        if column.is_passthrough and data.dtype.kind != "M":
            return data.astype(np.float64)
        if column.kind == "number" and data.dtype.kind in "iu":
            return _subtract_origin(data, column.origin)
    factorized = factorize_column(data)
    used_codes = np.flatnonzero(np.bincount(factorized.codes))
    encoded = np.zeros(len(factorized.values))
    encoded[used_codes] = [encode_value(column, factorized.values[code]) for code in used_codes.tolist()]
    return encoded[factorized.codes]


def _learn_array_column(name: str, values: Array, source_type: SourceType) -> Column:
    values = np.asarray(values)
    if values.dtype.kind in "fM" and np.isnan(values).all():
        source_type = "empty"
    column = Column(name, unit="bool" if values.dtype.kind == "b" else "", source_type=source_type)
    if values.dtype.kind == "M":
        values = values[~np.isnat(values)]
        column = replace(
            column, kind="time", unit="us" if (values.astype("M8[us]") == values).all() else "ns"
        )
        values = _convert_to_ticks(values, column.unit)
    has_integers = values.dtype.kind in "iu" and len(values)
    if has_integers and max(-int(values.min()), int(values.max())) > MAX_EXACT_INTEGER:
        return _choose_lossless_encoding(column, values.tolist())
    return column


def _choose_lossless_encoding(column: Column, numbers: list[int | float]) -> Column:
    """Return `column` with the simplest encoding that keeps `numbers` distinct in float64."""
    if all(float(number) == number or number != number for number in numbers):
        return column
    distinct = sorted({number for number in numbers if np.isfinite(float(number))})
    shifted = replace(column, origin=int(distinct[0]))
    if len({number - shifted.origin + 0.0 for number in distinct}) == len(distinct):
        return shifted
    return replace(column, bin_edges=tuple((int(low) + int(high)) // 2 for low, high in pairwise(distinct)))


def _convert_to_ticks(times: Array, unit: str) -> Array:
    return times.astype(f"M8[{unit}]").view(np.int64)


def _subtract_origin(integers: Array, origin: int) -> Floats:
    """Subtract with one rounding and no overflow: each half of the difference is exact in float64."""
    integers = integers if integers.itemsize == 8 else integers.astype(np.int64)
    high = (integers >> 32).astype(np.float64) - (origin >> 32)
    low = (integers & 0xFFFFFFFF).astype(np.float64) - (origin & 0xFFFFFFFF)
    return np.asarray(high * 2.0**32 + low)


def list_categories(values: Iterable[object]) -> list[Category]:
    """Return the distinct categories of `values`, in their order, and as strings if any is a string."""
    categories: list[Category] = list(dict.fromkeys(map(convert_to_category, values)))
    if any(isinstance(category, str) for category in categories):
        return list(dict.fromkeys(map(format_category, categories)))
    return categories


def _warn_if_mostly_numeric(name: str, values: list[object]) -> None:
    """Warn if a few values such as "?" make a numeric column categorical, which discards its order."""
    non_numeric = []
    for value in values:
        if _LEADING_ZERO.match(str(value)):
            return
        try:
            convert_to_number(value)
        except (TypeError, ValueError):
            non_numeric.append(value)
            if len(non_numeric) > _MAX_NON_NUMERIC_VALUES:
                return
    if len(values) - len(non_numeric) >= _MIN_NUMERIC_VALUES:
        cause = f"numbers and the text {non_numeric[0]!r}" if non_numeric else "numbers written as text"
        warn_user(
            f"Column {name!r} holds {cause}, so it is treated as categorical. Convert it to numbers, with "
            "NaN for missing values, or list it in categorical_features to silence this warning."
        )


def _reject_non_scalar_types(name: str, types: set[type]) -> None:
    for value_type in types:
        if value_type.__hash__ is None or issubclass(value_type, complex):
            raise TypeError(
                f"Column {name!r} holds a {value_type.__name__}, but each value in the X "
                "argument must be a string, a time or a real number. Split it into scalar columns."
            )
