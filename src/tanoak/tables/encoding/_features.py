"""Learn a table's schema, and encode tables under it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from tanoak._model.schema import MAX_EXACT_INTEGER, Column, ColumnList, Schema
from tanoak._utils.arrays import Bools, Floats
from tanoak._utils.typing import CategoricalFeatures, FeatureMatrix, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.tables.encoding._adapters import EncodedMatrix, TableAdapter, adapt_table
from tanoak.tables.encoding._columns import encode_column, learn_column
from tanoak.tables.encoding._matching import (
    get_matching_names,
    match_columns,
    reject_duplicate_names,
    suggest_name,
    warn_missing_names,
)
from tanoak.tables.encoding._source_types import check_column_type, check_value_type
from tanoak.tables.encoding._values import UNSEEN_CODE, encode_value

#: Up to this many values, a Python loop is faster than extracting the columns of a dataframe.
_MAX_SCALAR_PATH_VALUES = 200
_VALUES_PER_CHUNK = 2**17
#: Only a column that has no value in this many rows is read in full to see whether it is empty.
_PROBED_ROWS = 256
#: The dtypes that the engine reads without conversion.
NATIVE_DTYPES = frozenset(np.dtype(letter) for letter in "?bBhHiIlLqQfd")
_UNAMBIGUOUS_TYPES = frozenset({float, int, str, bool})


class UnseenCategoryWarning(UserWarning):
    """A column has categories that did not occur in training. They are treated as missing values."""


def learn_schema(
    X: TableLike,
    categorical: CategoricalFeatures = None,
    row_mask: Bools | None = None,
    keep_order: bool = True,
) -> Schema:
    """Infer the encoding of each column of `X`.

    Parameters
    ----------
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        Pass `adapt_table(X)` here and to `encode_features` to read each column only once.
    categorical : list of str, list of int or boolean mask, optional
        Columns to treat as categorical, in addition to those of a string or categorical dtype.
    row_mask : ndarray of bool of shape (n_samples,), optional
        The rows to learn from. By default, all.
    keep_order : bool, default=True
        Whether an ordered categorical that is not in `categorical` is split by threshold.

    Returns
    -------
    schema : Schema
        The columns, without a target.
    """
    if isinstance(X, EncodedMatrix):
        return X.schema
    adapter = adapt_table(X)
    names, columns = list(adapter.names or _create_default_names(adapter.shape[1])), {}
    reject_duplicate_names(adapter.names or [])
    requested = resolve_categorical_indices(categorical, adapter)
    non_numeric = (
        {i for i, kind in enumerate(adapter.dtype_kinds) if kind == "O"}
        if "O" in adapter.dtype_kinds
        else set()
    )
    for index in sorted(
        non_numeric
        | requested
        | _find_large_integer_columns(adapter)
        | _find_possibly_empty_columns(adapter, row_mask)
    ):
        name, data = names[index], adapter.get_column(index)
        has_dtype = not isinstance(adapter.table, np.ndarray)
        columns[index] = learn_column(name, data, row_mask, index in requested, has_dtype, keep_order)
    if "b" in adapter.dtype_kinds:
        for index, kind in enumerate(adapter.dtype_kinds):
            if kind == "b" and index not in requested:
                columns[index] = Column(names[index], unit="bool")
    return Schema(
        ColumnList(names, columns),
        has_names=adapter.names is not None,
        has_non_text_names=adapter.has_non_text_names,
        has_source_types=True,
    )


def encode_features(
    schema: Schema, X: TableLike, warn: bool = True, model_name: str = "the model", expect_names: bool = False
) -> FeatureMatrix:
    """Return `X` as the matrix that trees split on. Numeric input is neither copied nor converted.

    Parameters
    ----------
    schema : Schema
        The encoding, such as a fitted model's `schema_`.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        Named columns are matched by name, and extra ones ignored. Unnamed columns are taken in order.
    warn : bool, default=True
        Whether to emit `UnseenCategoryWarning`. Unseen categories are encoded as NaN either way.
    model_name : str, default="the model"
        The name of the model in errors and warnings.
    expect_names : bool, default=False
        Whether to warn if `schema` has feature names and `X` has none.

    Returns
    -------
    matrix : ndarray or sparse matrix of shape (n_samples, n_features)
        Categories are replaced by their indices, and missing values by NaN.
    """
    matrix = encode_unchecked(schema, X, warn, model_name, expect_names)
    if not isinstance(X, EncodedMatrix):
        reject_infinity(schema, matrix)
    return matrix


def encode_unchecked(
    schema: Schema, X: TableLike, warn: bool, model_name: str, expect_names: bool
) -> FeatureMatrix:
    """Like `encode_features`, but leave the check for infinity to the caller."""
    if (
        type(X) is np.ndarray
        and X.dtype in NATIVE_DTYPES
        and not schema.encoded_indices
        and X.shape[1:] == (len(schema.names),)
        and len(X)
    ):
        if expect_names and schema.has_names:
            warn_missing_names(model_name)
        return X
    if isinstance(X, EncodedMatrix):
        if X.schema.columns != schema.columns or X.shape[1] != len(schema.columns):
            raise ValueError(f"X was encoded for other columns than {model_name} has.")
        return X.table
    adapter = apply_read_config(schema, adapt_table(X)) if schema.read_config else adapt_table(X)
    indices = match_columns(schema, adapter, model_name)
    if expect_names and schema.has_names and get_matching_names(schema, adapter) is None:
        warn_missing_names(model_name)
    matrix = _encode_table(schema, adapter, indices)
    if schema.encoded_indices:
        _mask_unseen_categories(schema, matrix, warn)
    return matrix


def reject_infinity(schema: Schema, X: FeatureMatrix) -> None:
    """Raise ValueError that locates the first infinity in the encoded matrix `X`, if there is one."""
    if X.dtype.kind == "f" and _has_infinity(X if isinstance(X, np.ndarray) else X.data):
        rows, columns = (abs(X) == np.inf).nonzero()
        raise ValueError(
            f"Column {schema.names[columns[0]]!r} has infinity in row {rows[0]} (0-based). "
            "Replace it with a finite number, or with NaN to mark it as missing."
        ) from None


def _has_infinity(values: Floats) -> bool:
    if values.size <= _VALUES_PER_CHUNK:
        return bool(np.count_nonzero(np.isinf(values)))
    # In chunks, the mask stays in the cache and adds nothing to a fit's peak memory.
    chunks = np.nditer(values, ["external_loop", "buffered"], buffersize=_VALUES_PER_CHUNK)
    return any(np.count_nonzero(np.isinf(chunk)) for chunk in chunks)


def apply_read_config(schema: Schema, adapter: TableAdapter) -> TableAdapter:
    """Apply to a dataframe the preprocessing of `tanoak fit`, such as date parts and missing markers."""
    names = get_matching_names(schema, adapter)
    is_aligned = set(schema.names) <= set(names) if names else adapter.shape[1] == len(schema.columns)
    if type(adapter) is TableAdapter or (
        is_aligned
        and "O" not in adapter.dtype_kinds
        and not any(map(schema.read_config.get, ("gaps", "sentinels")))
    ):
        return adapter
    from tanoak.tables._schema.dataframes import align_dataframe

    return adapt_table(align_dataframe(schema, adapter.table, names))


def _encode_table(schema: Schema, adapter: TableAdapter, indices: list[int] | None) -> FeatureMatrix:
    n_rows, n_columns = adapter.shape
    input_indices = indices or range(n_columns)
    if not schema.encoded_indices and (numbers := adapter.get_numeric_matrix(indices)) is not None:
        return numbers
    # Python's datetime has only microsecond resolution.
    is_small = n_rows * n_columns <= _MAX_SCALAR_PATH_VALUES and all(
        column.unit != "ns" for column in schema.columns
    )
    if is_small and not issparse(adapter.table):
        pairs = list(zip(schema.columns, input_indices, strict=True))
        rows = adapter.list_rows()
        for column, input_index in pairs if schema.has_source_types else ():
            for row in rows:
                if column.source_type or type(row[input_index]) not in _UNAMBIGUOUS_TYPES:
                    check_value_type(column, row[input_index])
        return np.array(
            [[encode_value(column, row[input_index]) for column, input_index in pairs] for row in rows],
            np.float64,
        )
    non_numeric = (index for index, i in enumerate(input_indices) if adapter.dtype_kinds[i] == "O")
    per_column = {*schema.encoded_indices, *non_numeric}
    in_block = [index for index in range(len(input_indices)) if index not in per_column]
    column_data = {index: adapter.get_column(input_indices[index]) for index in sorted(per_column)}
    matrix = np.empty((n_rows, len(input_indices)), order="F")
    if in_block:
        matrix.T[in_block] = adapter.get_block([input_indices[index] for index in in_block]).T
    for index, values in column_data.items():
        if schema.has_source_types:
            check_column_type(schema.columns[index], values)
        matrix[:, index] = encode_column(schema.columns[index], values)
    return matrix


def _mask_unseen_categories(schema: Schema, matrix: Floats, warn: bool) -> None:
    affected = []
    for index in schema.encoded_indices:
        column, codes = schema.columns[index], matrix[:, index]
        if column.kind == "category" and (count := np.count_nonzero(unseen := codes == UNSEEN_CODE)):
            codes[unseen] = np.nan
            affected.append(f"{column.name!r} ({count:,} row{'s' * int(count > 1)})")
    if affected and warn:
        message = (
            f"Categories unseen in training are treated as missing values, in column {', '.join(affected)}."
        )
        warn_user(message, UnseenCategoryWarning)


@functools.lru_cache(maxsize=4)
def _create_default_names(count: int) -> tuple[str, ...]:
    """Cached because a search refits the same thousands of columns many times."""
    return tuple(f"x{index}" for index in range(count))


def _find_possibly_empty_columns(adapter: TableAdapter, row_mask: Bools | None) -> set[int]:
    """Find the numeric columns that may be empty, without a pass over the whole table."""
    # Only polars and Arrow have missing integers.
    kinds = "f" if isinstance(adapter.table, np.ndarray) else "fi"
    indices: Sequence[int] = range(adapter.shape[1])
    if not set(adapter.dtype_kinds) <= set(kinds):
        indices = [index for index, kind in enumerate(adapter.dtype_kinds) if kind in kinds]
    if not indices or issparse(adapter.table):
        return set()
    start = 0 if row_mask is None else int(row_mask.argmax())
    rows = adapter.slice_rows(start, start + _PROBED_ROWS)
    block = rows.get_block(None if len(indices) == adapter.shape[1] else list(indices))
    candidates = np.flatnonzero(np.isnan(block[0]))
    is_missing = np.isnan(block[:, candidates])
    if row_mask is not None:
        is_missing = is_missing[row_mask[start : start + _PROBED_ROWS]]
    return {indices[offset] for offset in candidates[is_missing.all(axis=0)]}


def _find_large_integer_columns(adapter: TableAdapter) -> set[int]:
    """Find the integer columns that float64 might round."""
    if "i" not in adapter.dtype_kinds and "u" not in adapter.dtype_kinds:
        return set()
    indices = [index for index, kind in enumerate(adapter.dtype_kinds) if kind in "iu"]
    block = adapter.get_block(None if len(indices) == adapter.shape[1] else indices)
    values = block if isinstance(block, np.ndarray) else block.data
    if values.itemsize < 8 or not values.size:
        return set()
    low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    if low > -MAX_EXACT_INTEGER and high < MAX_EXACT_INTEGER:
        return set()
    _, large_offsets = (abs(block.astype(np.float64)) >= MAX_EXACT_INTEGER).nonzero()
    return {indices[offset] for offset in np.unique(large_offsets)}


def resolve_categorical_indices(categorical: Any, adapter: TableAdapter) -> set[int]:
    """Return the column indices that a `categorical_features` parameter selects."""
    if categorical is None or isinstance(categorical, str) or not len(categorical):
        return set()
    requested, n_columns = np.asarray(list(categorical)), adapter.shape[1]
    if requested.dtype.kind == "b" and requested.shape == (n_columns,):
        return set(np.flatnonzero(requested).tolist())
    is_index_list = requested.dtype.kind in "iu" and requested.ndim == 1
    if is_index_list and 0 <= requested.min() <= requested.max() < n_columns:
        return set(requested.tolist())
    if requested.dtype.kind == "U" and adapter.names is not None:
        indices = {name: index for index, name in enumerate(adapter.names)}
        for name in requested.tolist():
            if name not in indices:
                hint = suggest_name(name, adapter.names)
                raise ValueError(f"categorical_features names {name!r}, but X has no such column.{hint}")
        return {indices[name] for name in requested.tolist()}
    raise ValueError(
        f"categorical_features must be indices from 0 to {n_columns - 1}, a mask of {n_columns} booleans, "
        f"or the names of a dataframe's columns, not {categorical!r}."
    )
