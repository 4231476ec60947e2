"""Apply the reading rules of the commands to a pandas, polars or Arrow table."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import Column, Schema
from tanoak._utils.arrays import Array
from tanoak._utils.warnings import warn_user
from tanoak.tables._arrow_types import is_all_null, is_numeric_type, is_opaque_type
from tanoak.tables._column_names import ColumnResolver, get_default_name, get_name_key
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.alignment import SchemaAligner, restore_source_type
from tanoak.tables._schema.feature_selection import PREPARED_KEY, derive_features, select_features
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.encoding import adapt_table
from tanoak.tables.encoding._matching import reject_duplicate_names
from tanoak.tables.encoding._source_types import check_value_type
from tanoak.tables.options import ColumnRoles, ReadOptions, TableWarning

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

type Frame = pd.DataFrame | pa.Table | Array


def prepare_dataframe(
    frame: Frame, names: list[str], roles: ColumnRoles, options: ReadOptions
) -> tuple[pa.Table, ReadConfig, list[str]]:
    """Return the features that `tanoak fit` derives from `frame`, their rules, and the diagnostics."""
    table = _convert_to_arrow(frame, names, lambda name: True)
    if PREPARED_KEY in (table.schema.metadata or {}) and roles == ColumnRoles():
        return table, ReadConfig(), []
    file = TableFile("X", names, lambda: iter([table]), is_typed=True)
    parser = ColumnParser(file, table, options)
    columns = select_features(
        table, parser, ColumnResolver(table.column_names, file.description), roles, set()
    )
    features, config = derive_features(columns, table, parser)
    # Parsing gives naive UTC and seconds. The original types let a model reject a change of type later.
    for index, name in enumerate(features.column_names):
        if config.zoned.get(name) or (
            name in columns and pa.types.is_duration(table[name].type) and is_numeric_type(columns[name].type)
        ):
            column = Column(name, source_type="zoned" if config.zoned.get(name) else "duration")
            features = features.set_column(index, name, restore_source_type(column, features[name]))
    return features, config, list(file.diagnostics)


def open_dataframe(frame: Frame) -> TableFile:
    """Return an in-memory table as a file, so that it is parsed by the same rules."""
    source = adapt_table(frame)
    reject_duplicate_names(source.names or [])
    table = _convert_to_arrow(source.table, source.names or [""] * source.shape[1], lambda name: True)
    return TableFile("X", table.column_names, lambda: iter([table]), is_typed=True)


def align_dataframe(schema: Schema, frame: Frame, names: list[str] | None) -> pa.Table:
    """Parse `frame` as `tanoak fit` parsed the model's training file.

    `names` are its column names, or None to match its columns by position.
    """
    config = ReadConfig.from_schema(schema)
    required_keys = set(map(get_name_key, [*schema.names, *map(config.get_source_column, schema.names)]))
    table = _convert_to_arrow(
        frame, names or [""] * frame.shape[1], lambda name: not names or get_name_key(name) in required_keys
    )
    if config.digest is None:
        _check_source_types(schema, table)
    # Naive timestamps may be the UTC values that `read_table` returns, so the time zone check is skipped.
    naive_keys = {get_name_key(field.name) for field in table.schema if getattr(field.type, "tz", "") is None}
    zoned = {name: value for name, value in config.zoned.items() if get_name_key(name) not in naive_keys}
    # A frame's names may be a misread data row, so only unnamed frames are matched by position.
    schema = dataclasses.replace(
        schema, read_config=schema.read_config | {"has_header": True, "zoned": zoned}
    )
    file = TableFile("X", [], lambda: iter([table]), has_header=names is not None, decimal_mark=None)
    features = SchemaAligner(schema, file, table, ReadOptions()).align_features(table, report_unseen=False)
    for message in file.diagnostics:
        warn_user(message, TableWarning)
    return features


def _check_source_types(schema: Schema, table: pa.Table) -> None:
    """Reject durations for numbers and the reverse, for a model that was fitted on typed columns."""
    columns = {column.name: column for column in schema.columns if column.kind == "number"}
    for field, values in zip(table.schema, table.columns, strict=True):
        column = columns.get(field.name)
        if column and (column.source_type or pa.types.is_duration(field.type)) and not is_all_null(values):
            check_value_type(column, values.drop_null()[0].as_py())


def restore_column_types(schema: Schema, features: pa.Table) -> pa.Table:
    """Give aligned `features` the boolean and categorical types from which `schema` can be learned again."""
    arrays = features.columns
    for index, column in schema.annotated_columns.items():
        if column.unit == "bool":
            arrays[index] = arrays[index].cast(pa.bool_())
        elif column.categories and (column.ordered or not isinstance(column.categories[0], str)):
            categories, values = pa.array(column.categories), arrays[index].combine_chunks()
            codes = pc.index_in(
                values, categories.cast(pa.int8()) if categories.type == pa.bool_() else categories
            )
            arrays[index] = pa.DictionaryArray.from_arrays(codes, categories, ordered=column.ordered)
    return pa.table(arrays, names=features.column_names)


def convert_to_polars(schema: Schema, features: pa.Table) -> "pl.DataFrame":
    """Return `features` as a polars frame, whose categories must be strings and are ordered only as enums."""
    import polars as pl

    return pl.DataFrame(features).with_columns(
        pl.Series(column.name, features[column.name].cast(pa.string())).cast(
            pl.Enum(pl.Series(pa.array(column.categories).cast(pa.string())))
            if column.ordered
            else pl.Categorical
        )
        for column in schema.annotated_columns.values()
        if pa.types.is_dictionary(features[column.name].type)
    )


def _convert_to_arrow(frame: Frame, names: list[str], is_required: Callable[[str], bool]) -> pa.Table:
    """Return `frame` with `names`. A column that is not required may be left empty."""
    names = [name or get_default_name(index) for index, name in enumerate(names)]
    if isinstance(frame, np.ndarray):
        return pa.table([pa.array(column, from_pandas=True) for column in frame.T], names=names)
    if nw.dependencies.is_pandas_dataframe(frame):
        arrays = [
            _convert_series(frame.iloc[:, index]) if is_required(name) else pa.nulls(len(frame))
            for index, name in enumerate(names)
        ]
        return pa.table(arrays, names=names)
    table = nw.from_native(frame, eager_only=True).to_arrow()
    return table if table.column_names == names else table.rename_columns(names)


def _convert_series(series: "pd.Series") -> pa.Array:
    try:
        array = pa.array(series.to_numpy() if hasattr(series, "sparse") else series, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # pandas reads a sheet column of numbers and strings as mixed objects.
        return pa.array(series.astype("string"), from_pandas=True)
    if pa.types.is_dictionary(array.type) and is_opaque_type(array.type.value_type):
        return pa.array(series.cat.rename_categories(str))
    # Arrow gives all datetime objects the offset of the first. Bytes, periods and intervals are opaque to it.
    if (is_opaque_type(array.type) and not pa.types.is_nested(array.type)) or (
        series.dtype == object and getattr(array.type, "tz", None)
    ):
        return pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    return array
