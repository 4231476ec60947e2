"""Select rows and replace columns in any table, keeping its container type and its column types."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import TableLike
from tanoak.estimators._backend import to_host
from tanoak.tables.encoding import EncodedMatrix, adapt_table

#: An array, a CSR matrix, an `EncodedMatrix` of either, or a pandas, polars or Arrow table.
type NativeTable = Any


def convert_to_native(X: TableLike) -> NativeTable:
    """Validate the shape of `X`, and return it in a container that this module supports."""
    table = adapt_table(to_host(X)).table
    table = table.tocsr() if sparse.issparse(table) else table
    return EncodedMatrix(table, X.schema) if isinstance(X, EncodedMatrix) else table


def convert_to_floats(table: NativeTable) -> Floats:
    """Return a numeric table as a dense float64 matrix."""
    return np.asarray(_densify(adapt_table(table).get_block(None)), np.float64)


def select_rows(table: NativeTable, rows: Array) -> NativeTable:
    """Return the rows at the indices `rows`, which may repeat."""
    if isinstance(table, EncodedMatrix):
        return EncodedMatrix(table.table[rows], table.schema)
    if nw.dependencies.is_pandas_dataframe(table):
        return table.take(rows).reset_index(drop=True)
    return table.take(rows) if nw.dependencies.is_pyarrow_table(table) else table[rows]


def select_columns(table: NativeTable, columns: Sequence[int]) -> NativeTable:
    """Return the columns at the indices `columns`."""
    if isinstance(table, EncodedMatrix):
        return EncodedMatrix(table.table[:, columns], table.schema.select_columns(columns))
    if nw.dependencies.is_pandas_dataframe(table):
        return table.take(columns, axis=1)
    return table.select(columns) if nw.dependencies.is_pyarrow_table(table) else table[:, columns]


def replace_columns(table: NativeTable, columns: Sequence[int], values: NativeTable) -> NativeTable:
    """Return a copy of `table` with `values` at `columns`. `values` is an array or has its container type."""
    values = values.table if isinstance(values, EncodedMatrix) else values
    if isinstance(table, EncodedMatrix):
        return EncodedMatrix(replace_columns(table.table, columns, values), table.schema)
    if isinstance(table, np.ndarray):
        result = table.astype(np.result_type(table.dtype, values.dtype))
        result[:, columns] = _densify(values)
        return result
    if sparse.issparse(table):
        order = np.arange(table.shape[1])
        order[columns] = table.shape[1] + np.arange(len(columns))
        return sparse.hstack([table, type(table)(values)], format="csr")[:, order]
    is_array = isinstance(values, np.ndarray)
    if nw.dependencies.is_pandas_dataframe(table):
        frame = table.copy(deep=False)
        for offset, column in enumerate(columns):
            frame.isetitem(column, values[:, offset] if is_array else values.iloc[:, offset].array)
        return frame
    frame = nw.from_native(table, eager_only=True)
    names = [frame.columns[column] for column in columns]
    if is_array:
        values = nw.from_dict(dict(zip(names, values.T, strict=True)), backend=frame.implementation)
    return frame.with_columns(nw.from_native(values, eager_only=True).iter_columns()).to_native()


def build_column(template: NativeTable, values: Array) -> NativeTable:
    """Return `values` as a column like `template`. Its times are in UTC, and its durations in seconds."""
    if isinstance(template, np.ndarray) or sparse.issparse(template):
        return values.astype(object if template.dtype == object else values.dtype)[:, None]
    (series,) = nw.from_native(template, eager_only=True).iter_columns()
    if series.dtype == nw.Duration:
        values = (values * 1e6).round().astype("timedelta64[us]")
    items = values.tolist() if values.dtype.kind in "OU" else values
    result = nw.new_series(series.name, items, backend=series.implementation)
    if zone := getattr(series.dtype, "time_zone", None):
        result = result.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return result.to_frame().to_native()


def concatenate_rows(first: NativeTable, second: NativeTable) -> NativeTable:
    """Stack two tables that have the same container type and columns."""
    if isinstance(first, np.ndarray):
        return np.concatenate([first, _densify(second)])
    if sparse.issparse(first):
        return sparse.vstack([first, type(first)(second)], format="csr")
    frames = [nw.from_native(table, eager_only=True) for table in (first, second)]
    return nw.concat(frames).to_native()


def _densify(matrix: NativeTable) -> NativeTable:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
