"""One interface to arrays, lists, sparse matrices and dataframes: a numeric block, and single columns.

A call into a dataframe library costs as much as converting thousands of values, so numeric columns move as
one block, and any other column is factorized before Python iterates over it. For the same reason pandas,
polars and Arrow are read directly; narwhals detects them, and converts any other dataframe to Arrow.
"""

import copy
import os
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from tanoak._model.schema import MAX_EXACT_INTEGER, Schema, format_category
from tanoak._utils.arrays import Array
from tanoak._utils.typing import FeatureMatrix
from tanoak.tables.encoding._sparse import convert_to_compressed

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from scipy.sparse import sparray

#: Below this many rows, sorting is as fast as checking whether `np.bincount` applies.
_MIN_BINCOUNT_ROWS = 1000
_POLARS_KINDS = {f"{sign}Int{bits}": "i" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_POLARS_KINDS |= {"Float32": "f", "Float64": "f"}


class FactorizedColumn(NamedTuple):
    """A column as its distinct values and each row's index into them."""

    values: list[Any]
    codes: Array
    #: Whether the column's dtype is categorical.
    is_categorical: bool = False
    #: Whether that dtype is also ordered, in which case its order is the order of `values`.
    ordered: bool = False


class ZonedTimes(np.ndarray):
    """A datetime64 array, in UTC, of a column that has a time zone."""


#: An array here is numeric or datetime64.
ColumnData = Array | FactorizedColumn


def factorize_column(column: ColumnData) -> FactorizedColumn:
    """Reduce a column to its distinct values."""
    if isinstance(column, FactorizedColumn):
        return column
    if (
        column.dtype.kind in "iu"
        and len(column) > _MIN_BINCOUNT_ROWS
        and 0 <= column.min() <= column.max() < len(column)
    ):
        # Counting small integers is several times faster than sorting them.
        is_observed = np.bincount(column.astype(np.intp, copy=False)) > 0
        return FactorizedColumn(np.flatnonzero(is_observed).tolist(), (np.cumsum(is_observed) - 1)[column])
    if column.dtype.kind in "biufmM":
        values, codes = np.unique(np.asarray(column), return_inverse=True)
        return FactorizedColumn(list(values) if column.dtype.kind in "mM" else values.tolist(), codes)
    items = column.tolist()
    try:
        codes_by_value = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except TypeError:
        # The caller rejects unhashable values, with the column name.
        return FactorizedColumn(items, np.arange(len(items)))
    return FactorizedColumn(
        list(codes_by_value), np.fromiter(map(codes_by_value.__getitem__, items), np.intp, len(items))
    )


class TableAdapter:
    """The input of encoding. This class adapts arrays and sparse matrices, and its subclasses dataframes."""

    #: The columns' names, if the table has any.
    names: list[str] | None = None
    #: Whether it is a pandas frame with no text label. `names` is None if the labels are 0, 1, 2...
    has_non_text_names = False

    def __init__(self, table: Any) -> None:
        self.table = table
        self.shape: tuple[int, int] = table.shape
        self._columns: dict[int, ColumnData] = {}

    @cached_property
    def dtype_kinds(self) -> str:
        """Each column's `dtype.kind`, or "O" if it is not numeric."""
        return str(self.table.dtype.kind if self.table.dtype.kind in "biuf" else "O") * self.shape[1]

    def get_block(self, indices: list[int] | None) -> FeatureMatrix:
        """Return the numeric columns at `indices`, or all, as a matrix. Avoid a copy where possible."""
        return self.table if indices is None else self.table[:, indices]

    def get_numeric_matrix(self, indices: list[int] | None) -> FeatureMatrix | None:
        """Like `get_block`, but return None unless all columns are numeric."""
        return None if "O" in self.dtype_kinds else self.get_block(indices)

    def list_rows(self) -> Sequence[Sequence[object]]:
        """Return every value as a Python object, which is fastest for a few rows."""
        return [list(row) for row in self.table] if self.table.dtype.kind in "mM" else self.table.tolist()

    def slice_rows(self, start: int, stop: int) -> "TableAdapter":
        """Return a view of a range of rows."""
        # A copy keeps `names` and `dtype_kinds`, which are slow to read from a wide frame.
        result = copy.copy(self)
        TableAdapter.__init__(result, getattr(self.table, "iloc", self.table)[start:stop])
        return result

    def get_column(self, index: int) -> ColumnData:
        """Return one column without loss of precision."""
        if index not in self._columns:
            self._columns[index] = self._read_column(index)
        return self._columns[index]

    def _read_column(self, index: int) -> ColumnData:
        if issparse(self.table):
            raise ValueError(
                f"X is sparse, so column {index} cannot hold categories or integers beyond 2**53. "
                "Pass a dense array or a dataframe."
            )
        return _read_numpy_column(self.table[:, index])


class EncodedMatrix(TableAdapter):
    """A matrix that is already encoded under a schema. `encode_features` returns it unchanged."""

    def __init__(self, table: FeatureMatrix, schema: Schema) -> None:
        super().__init__(table)
        self.schema = schema
        self.names = schema.names if schema.has_names else None


class _ArrowAdapter(TableAdapter):
    def __init__(self, table: "pa.Table") -> None:
        super().__init__(table)
        self.names = table.schema.names

    @cached_property
    def dtype_kinds(self) -> str:
        import pyarrow as pa

        return "".join(
            "i" if pa.types.is_integer(dtype) else "f" if pa.types.is_floating(dtype) else "O"
            for dtype in self.table.schema.types
        )

    def get_block(self, indices: list[int] | None) -> FeatureMatrix:
        columns = self.table.columns if indices is None else map(self.table.column, indices)
        return _convert_to_matrix(np.array([column.to_numpy() for column in columns]).T)

    def list_rows(self) -> Sequence[Sequence[object]]:
        return list(zip(*(column.to_pylist() for column in self.table.columns), strict=True))

    def _read_column(self, index: int) -> ColumnData:
        return read_arrow_column(self.table.column(index))


class _PolarsAdapter(TableAdapter):
    def __init__(self, table: "pl.DataFrame") -> None:
        super().__init__(table)
        self.names = table.columns

    @cached_property
    def dtype_kinds(self) -> str:
        return "".join(_POLARS_KINDS.get(type(dtype).__name__, "O") for dtype in self.table.dtypes)

    def get_block(self, indices: list[int] | None) -> FeatureMatrix:
        return (self.table if indices is None else self.table[:, indices]).to_numpy()

    def list_rows(self) -> Sequence[Sequence[object]]:
        return list(self.table.rows())

    def _read_column(self, index: int) -> ColumnData:
        series = self.table.to_series(index)
        if type(series.dtype).__name__ in ("Object", "Int128", "UInt128"):
            return factorize_column(np.fromiter(series, object))
        return read_arrow_column(series.to_arrow())


class _PandasAdapter(TableAdapter):
    def __init__(self, table: "pd.DataFrame") -> None:
        super().__init__(table)
        labels = table.columns.tolist()
        types = set(map(type, labels))
        self._labels = labels if types == {str} and table.columns.is_unique else None
        if types == {str}:
            self.names = labels
        elif any(issubclass(label_type, str) for label_type in types):
            self.names = list(map(str, labels))
        else:
            self.has_non_text_names = True
            # Concatenating unlabeled frames along columns repeats labels, which are then not names.
            if labels != list(range(len(labels))) and table.columns.is_unique:
                self.names = list(map(format_column_label, labels))

    @cached_property
    def dtype_kinds(self) -> str:
        dtypes = self.table.dtypes.tolist()
        return "".join([t.kind if isinstance(t, np.dtype) and t.kind in "biuf" else "O" for t in dtypes])

    def get_block(self, indices: list[int] | None) -> FeatureMatrix:
        kinds = set(self.dtype_kinds if indices is None else map(self.dtype_kinds.__getitem__, indices))
        selected = self.table if indices is None else self.table.take(indices, axis=1)
        # pandas would mix booleans with numbers as objects.
        return _convert_to_matrix(selected.to_numpy(np.float64 if "b" in kinds and len(kinds) > 1 else None))

    def get_numeric_matrix(self, indices: list[int] | None) -> FeatureMatrix | None:
        # For a few rows, converting is faster than reading the dtypes.
        if self.shape[0] <= 16 and (matrix := self.table.to_numpy()).dtype.kind in "biuf":
            return _convert_to_matrix(matrix if indices is None else matrix[:, indices])
        return super().get_numeric_matrix(indices)

    def list_rows(self) -> Sequence[Sequence[object]]:
        return list(self.table.to_numpy(object).tolist())

    def _read_column(self, index: int) -> ColumnData:
        # Selecting by label is twice as fast as `iloc`.
        series = self.table[self._labels[index]] if self._labels else self.table.iloc[:, index]
        if isinstance(series.dtype, np.dtype) or hasattr(series.dtype, "fill_value"):
            return _read_numpy_column(series.to_numpy())
        if series.dtype.name == "category":
            values = [*series.cat.categories.tolist(), None]
            return FactorizedColumn(
                values, series.cat.codes.to_numpy(np.intp) % len(values), True, bool(series.cat.ordered)
            )
        if series.dtype.name.startswith(("period", "interval")):
            return factorize_column(series.to_numpy(object))._replace(is_categorical=True)
        import pyarrow as pa

        return read_arrow_column(pa.array(series.array))


def format_column_label(label: Hashable) -> str:
    """Return the name of a pandas column, in which 7, 7.0 and NumPy's 7 agree."""
    if isinstance(label, tuple):
        return f"({', '.join(map(format_column_label, label))})"
    return format_category(label.item() if isinstance(label, np.number) else label)


def merge_category_orders[T: Hashable](orders: Iterable[Sequence[T]]) -> list[T]:
    """Return the categories of an ordered column in an order that agrees with that of each chunk."""
    distinct = list(dict.fromkeys(map(tuple, orders)))
    if len(distinct) == 1:
        return list(distinct[0])
    graph: TopologicalSorter[T] = TopologicalSorter({value: () for order in distinct for value in order})
    for order in distinct:
        for lower, higher in pairwise(order):
            graph.add(higher, lower)
    try:
        return list(graph.static_order())
    except CycleError as error:
        raise ValueError(
            f"The chunks of an ordered column disagree on the order of {error.args[1][1:]}. "
            "Give them all the same categories."
        ) from None


def adapt_table(X: Any) -> TableAdapter:
    """Wrap a table of any supported type, and reject an empty one."""
    if isinstance(X, TableAdapter):
        return X
    adapter: TableAdapter
    if isinstance(X, np.ndarray | list | tuple):
        adapter = TableAdapter(_convert_to_matrix(X))
    elif nw.dependencies.is_pandas_dataframe(X):
        adapter = _PandasAdapter(X)
    elif nw.dependencies.is_polars_dataframe(X):
        adapter = _PolarsAdapter(X)
    elif nw.dependencies.is_pyarrow_table(X):
        adapter = _ArrowAdapter(X)
    elif issparse(X):
        adapter = TableAdapter(_canonicalize_sparse(X))
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame | nw.LazyFrame):
        adapter = _ArrowAdapter((frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_arrow())
    elif hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema"):
        adapter = _ArrowAdapter(nw.from_arrow(X, backend="pyarrow").to_native())
    else:
        adapter = TableAdapter(_convert_to_matrix(X))
    if adapter.shape[0] == 0:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={adapter.shape}). Pass at least one row.")
    if adapter.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={adapter.shape}) while a minimum of 1 is required.")
    return adapter


def list_columns(table: Any) -> list[Any]:
    """Return the columns of a dataframe, each in its own dtype, of a structured array or of a matrix."""
    if hasattr(table, "iloc") and table.ndim == 2:
        return [column for _, column in table.items()]
    if (names := getattr(table, "column_names", getattr(table, "columns", None))) is not None:
        return [table[name] for name in names]
    array = convert_to_array(table)
    if array.dtype.names:
        return [array[name] for name in array.dtype.names]
    return list(array.T) if array.ndim == 2 else [array]


def convert_to_array(values: object) -> Array:
    """Like `np.asarray`, but masked values become missing, and a list's numbers keep their type."""
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind == "f":
            return values.filled(np.nan)
        objects: Array = values.data.astype(object)
        objects[np.ma.getmaskarray(values)] = None
        return objects
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"Every row must have the same number of values. NumPy raised: {error}") from None
    if isinstance(values, list | tuple) and (
        array.dtype.kind in "US" or (array.dtype.kind == "f" and (np.abs(array) >= MAX_EXACT_INTEGER).any())
    ):
        return np.array(values, dtype=object)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts as two columns.")
    return array


def _convert_to_matrix(X: object) -> Array:
    array = convert_to_array(X)
    if array.dtype.names or (array.ndim < 2 and array.size and isinstance(array.flat[0], dict)):
        raise ValueError("X holds records or named columns but is not a dataframe. Pass pandas.DataFrame(X).")
    if array.ndim == 0:
        hint = " To read a file, pass tanoak.read_table(X)." * isinstance(X, str | os.PathLike)
        raise ValueError(
            f"X must be an array, a list of rows or a dataframe, not a {type(X).__name__}.{hint}"
        )
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but this {type(X).__name__} has {array.ndim} "
            "dimension(s). Reshape your data: X.reshape(-1, 1) is one column, X.reshape(1, -1) is one row."
        )
    if array.dtype.char in "eg":
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _canonicalize_sparse(X: "sparray") -> "sparray":
    if X.ndim != 2 or X.dtype.kind == "c":
        _convert_to_matrix(X.data)
    matrix = convert_to_compressed(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _read_numpy_column(values: Array) -> ColumnData:
    return values if values.dtype.kind in "biufM" else factorize_column(values)


def read_arrow_column(values: "pa.Array | pa.ChunkedArray") -> ColumnData:
    """Read an Arrow array without loss of precision."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_categorical = pa.types.is_dictionary(values.type)
    dtype = values.type
    if pa.types.is_decimal(dtype) and dtype.scale > 0:
        # Cast through strings, because Arrow's direct cast does not always give the nearest float.
        return np.asarray(values.cast(pa.large_string()).cast(pa.float64()))
    if pa.types.is_nested(dtype) or pa.types.is_null(dtype) or isinstance(dtype, pa.BaseExtensionType):
        return factorize_column(np.fromiter(values.to_pylist(), object))
    if pa.types.is_timestamp(dtype) and dtype.tz:
        return np.asarray(values).view(ZonedTimes)
    if pa.types.is_floating(dtype) or pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return np.asarray(values)
    if pa.types.is_integer(dtype):
        numbers = np.asarray(values)
        if not values.null_count or not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return numbers
    factorized = values if is_categorical else pc.dictionary_encode(values)
    chunks = factorized.chunks if isinstance(factorized, pa.ChunkedArray) else [factorized]
    if isinstance(factorized, pa.ChunkedArray):
        factorized = factorized.combine_chunks()
    distinct = [*factorized.dictionary.to_pylist(), None]
    codes = factorized.indices.cast(pa.int32()) if is_categorical else factorized.indices
    codes = np.asarray(codes.fill_null(len(distinct) - 1) if codes.null_count else codes)
    ordered = is_categorical and dtype.ordered
    if ordered and not all(chunk.dictionary.equals(factorized.dictionary) for chunk in chunks):
        # Arrow unifies dictionaries in order of first appearance.
        order = [*merge_category_orders(chunk.dictionary.drop_null().to_pylist() for chunk in chunks), None]
        indices = {value: index for index, value in enumerate(order)}
        distinct, codes = order, np.array([indices[value] for value in distinct])[codes]
    return FactorizedColumn(distinct, codes, is_categorical, ordered)
