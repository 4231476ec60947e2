"""Write imputed values into the input table, preserving its class, column types and observed values."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from tanoak._model.schema import Category, Column, Schema
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak.tables.encoding import TableAdapter
from tanoak.tables.encoding._adapters import ColumnData, FactorizedColumn, factorize_column
from tanoak.tables.encoding._matching import match_columns
from tanoak.tables.encoding._source_types import get_value_type
from tanoak.tables.encoding._values import encode_value, is_missing_value

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from narwhals.stable.v2.typing import IntoSeries

_OBJECT_TYPES = (dt.date, dt.timedelta, Decimal)


def build_imputed_table(
    adapter: TableAdapter,
    schema: Schema,
    predictions: Floats,
    is_missing: Bools,
    examples: Mapping[int, Mapping[int, object]],
) -> object:
    """Return the columns of `schema`, with missing values replaced by the encoded `predictions`.

    `examples` has the result of `find_type_examples` for each training column.
    """
    indices = match_columns(schema, adapter, "ForestImputer") or list(range(len(schema.columns)))
    replacements = {}
    for j in np.flatnonzero(is_missing.any(axis=0)).tolist():
        column, data = schema.columns[j], adapter.get_column(indices[j])
        mask = is_missing[:, j] & ~np.isnan(predictions[:, j])
        if column.kind == "category":
            factorized = factorize_column(data)
            mask &= np.array([is_missing_value(value) for value in factorized.values])[factorized.codes]
        if mask.any():
            replacements[j] = mask, _decode_values(column, data, predictions[mask, j], examples.get(j, {}))

    if isinstance(adapter.table, np.ndarray):
        dtype = adapter.table.dtype
        is_castable = all(
            np.can_cast(values.dtype, dtype, "same_kind") for _, values in replacements.values()
        )
        array = adapter.table.astype(dtype if is_castable else object)
        for j, (mask, values) in replacements.items():
            array[mask, j] = np.fromiter(values, object) if values.dtype.kind in "mM" else values
        return array
    if nw.dependencies.is_pandas_dataframe(adapter.table):
        frame = adapter.table.iloc[:, indices].copy()
        for j, (mask, values) in replacements.items():
            series = frame.iloc[:, j]
            if isinstance(series.dtype, np.dtypes.TimeDelta64DType) and schema.columns[j].is_passthrough:
                # pandas converts the seconds to the column's unit, which may be finer than microseconds.
                values = predictions[mask, j]
            frame.isetitem(j, _fill_pandas_series(series, mask, values))
        return frame
    frame = nw.from_native(adapter.table, eager_only=True)[:, indices]
    return frame.with_columns(
        *(_fill_narwhals_series(frame[:, j], *pair) for j, pair in replacements.items())
    ).to_native()


def find_type_examples(column: Column, data: ColumnData, codes: Floats | None) -> dict[int, object]:
    """Return example values of `data` whose Python type `column` does not record.

    For a categorical column, these are the categories in `codes` that are not strings or numbers, by code.
    For any other column of objects, it is one value, under the key 0.
    """
    if column.kind == "category" and codes is not None:
        values = _find_category_values(column, data, codes)
        return {code: value for code, value in values.items() if not isinstance(value, Category)}
    example = _find_first_observed(data)
    return {0: example} if isinstance(example, _OBJECT_TYPES) else {}


def _find_first_observed(data: ColumnData) -> object:
    values = data.values if isinstance(data, FactorizedColumn) else []
    return next((value for value in values if not is_missing_value(value)), None)


def _find_category_values(column: Column, data: ColumnData, codes: Floats) -> dict[int, object]:
    """Map each of `codes` that `data` contains or declares to its original Python value."""
    required = set(codes.tolist())
    encoded = ((encode_value(column, value), value) for value in factorize_column(data).values)
    return {int(code): value for code, value in encoded if code in required}


def _decode_values(
    column: Column, data: ColumnData, encoded: Floats, examples: Mapping[int, object]
) -> Array:
    """Decode `encoded` to the Python type of `data`, or else to the NumPy dtype for `column`."""
    if column.kind == "category":
        values = {**examples, **_find_category_values(column, data, encoded)}
        decoded = [values.get(code, column.categories[code]) for code in encoded.astype(np.intp).tolist()]
        types = set(map(type, decoded))
        has_dtype = len(types) == 1 and types <= {str, int, float, bool, np.datetime64, np.timedelta64}
        return np.array(decoded) if has_dtype else np.fromiter(decoded, object)
    example = _find_first_observed(data)
    if example is None and (
        isinstance(data, FactorizedColumn) or (column.kind == "time" and data.dtype.kind != "M")
    ):
        example = examples.get(
            0, dt.datetime.min.replace(tzinfo=dt.UTC) if column.source_type == "zoned" else None
        )
    source_type = get_value_type(example) or column.source_type
    if not column.is_passthrough:
        array = np.array([column.decode_value(value) for value in np.rint(encoded).tolist()])
    elif source_type in ("duration", "time_of_day"):
        array = np.rint(encoded * 1e6).astype(np.int64).view("m8[us]")
    else:
        array = encoded.astype(bool) if column.unit == "bool" else encoded
    if source_type == "time_of_day":
        return np.fromiter(((dt.datetime.min + offset).time() for offset in array.tolist()), object)
    if isinstance(example, _OBJECT_TYPES):
        return np.fromiter((_convert_scalar(example, value) for value in array), object)
    return array


def _convert_scalar(example: Any, value: np.generic) -> object:
    """Convert a NumPy scalar, in UTC if it is a time, to the type, zone or scale of `example`."""
    if isinstance(example, Decimal):
        n_decimals = max(0, -int(example.as_tuple().exponent))
        return Decimal(f"{value:.{n_decimals}f}" if isinstance(value, float) else int(value))
    if type(example) is dt.date:
        return value.astype("M8[D]").item()
    is_pandas_scalar = hasattr(example, "to_numpy")
    result = type(example)(value) if is_pandas_scalar else value.astype(f"{value.dtype.kind}8[us]").item()
    zone = getattr(example, "tzinfo", None)
    return result if zone is None else result.replace(tzinfo=dt.UTC).astimezone(zone)


def _fill_pandas_series(
    series: pd.Series, mask: Bools, imputed: Array
) -> pd.Series | pd.api.extensions.ExtensionArray | Array:
    import pandas as pd
    import pyarrow as pa

    dtype = series.dtype
    values: Array | pd.Index = imputed
    if isinstance(dtype, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(_fill_arrow_array(pa.array(series), mask, values))
    if isinstance(dtype, pd.SparseDtype):
        filled = _fill_pandas_series(series.sparse.to_dense(), mask, values)
        return pd.arrays.SparseArray(filled, fill_value=dtype.fill_value, kind=series.array.kind)
    if mask.all() and dtype.kind == "f" and values.dtype.kind != "f":
        # The dtype of an all-missing column is only its reader's default.
        return values
    if isinstance(dtype, pd.CategoricalDtype):
        values = values.tolist() if values.dtype.kind not in "mM" else list(values)
        new_categories = [value for value in dict.fromkeys(values) if value not in dtype.categories]
        series = series.cat.add_categories(new_categories) if new_categories else series
        values = pd.Categorical(values, dtype=series.dtype)
    elif dtype.kind == "m":
        values = pd.to_timedelta(values, unit="s" if values.dtype.kind == "f" else None).astype(dtype)
    elif dtype.kind == "M":
        values = pd.to_datetime(values, utc=True).tz_convert(series.dt.tz).as_unit(series.dt.unit)
    elif values.dtype.kind in "mM":
        values = pd.Index(values)
    elif dtype.kind in "iuf" and values.dtype.kind != "U":
        is_rounded = dtype.kind != "f" and values.dtype.kind == "f"
        values = pd.array(np.rint(values) if is_rounded else values).astype(dtype)
    elif isinstance(dtype, pd.IntervalDtype | pd.PeriodDtype):
        values = pd.array(values, dtype)
    series = series.copy()
    series.iloc[np.flatnonzero(mask)] = values
    return series


def _fill_narwhals_series(series: nw.Series[IntoSeries], mask: Bools, values: Array) -> nw.Series[IntoSeries]:
    """Fill a narwhals series that is backed by polars or Arrow."""
    import pyarrow as pa

    if series.dtype == nw.Object:
        objects = np.fromiter(series, object)
        objects[mask] = values
        return nw.new_series(series.name, objects.tolist(), nw.Object(), backend=series.implementation)
    table = pa.table({series.name: _fill_arrow_array(series.to_arrow(), mask, values)})
    filled: nw.Series[IntoSeries] = nw.from_arrow(table, backend=series.implementation)[series.name]
    return filled.cast(series.dtype) if series.dtype == nw.Enum else filled


def _fill_arrow_array(array: pa.Array | pa.ChunkedArray, mask: Bools, values: Array) -> pa.Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] not in ("us", "ns"):
        values = values.astype("M8[us]")
    imputed = pa.array(values.tolist() if values.dtype.kind == "O" else values)
    is_fallback_type = pa.types.is_null(array.type) or (
        values.dtype.kind != "f" and pa.types.is_floating(array.type)
    )
    if mask.all() and is_fallback_type:
        return imputed
    is_dictionary = pa.types.is_dictionary(array.type)
    value_type = array.type.value_type if is_dictionary else array.type
    if values.dtype.kind == "f" and pa.types.is_integer(value_type):
        imputed = pc.round(imputed)
    imputed = imputed.cast(value_type, safe=False)
    order = np.where(mask, len(mask) + mask.cumsum() - 1, np.arange(len(mask)))
    if not is_dictionary:
        return pa.concat_arrays([array, imputed]).take(order)
    # Appending to the dictionary keeps its order and its unused values.
    new_categories = pc.unique(imputed.filter(pc.invert(pc.is_in(imputed, array.dictionary))))
    dictionary = pa.concat_arrays([array.dictionary, new_categories])
    indices = pa.concat_arrays([array.indices, pc.index_in(imputed, dictionary).cast(array.type.index_type)])
    return pa.DictionaryArray.from_arrays(indices.take(order), dictionary, ordered=array.type.ordered)
