"""Describe the inputs of an exported model in its metadata, and build them from a table."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from tanoak._model.schema import Column, Schema, format_category, get_field_values
from tanoak._utils.arrays import Array
from tanoak._utils.typing import TableLike
from tanoak.export._common import ExportError
from tanoak.tables.encoding import TableAdapter, adapt_table, encode_features, reject_infinity
from tanoak.tables.encoding._adapters import ColumnData, FactorizedColumn, factorize_column
from tanoak.tables.encoding._columns import encode_column
from tanoak.tables.encoding._features import apply_read_config
from tanoak.tables.encoding._matching import match_columns
from tanoak.tables.encoding._source_types import check_column_type
from tanoak.tables.encoding._values import (
    convert_to_category,
    convert_to_datetime64,
    convert_to_number,
    is_missing_value,
)

if TYPE_CHECKING:
    import onnx

#: A float64 or float32, an int64 or a string tensor.
type InputType = Literal["number", "integer", "text"]

INPUT_DTYPES: dict[InputType, type] = {"number": np.float64, "integer": np.int64, "text": object}
_MODEL_NAME = "the ONNX model"
METADATA_KEY = "tanoak.inputs"
#: A string tensor has no null, so these stand for NaN, None and the empty string. scikit-learn distinguishes
#: all three. In the graph, "" means NaN too, unless it was a category in training.
NAN_TEXT, NONE_TEXT, EMPTY_TEXT = "<NaN>", "<None>", "<empty>"
#: NumPy and pandas store NaT as the minimum int64.
MISSING_INTEGER = int(np.iinfo(np.int64).min)


class InferenceSession(Protocol):
    """The methods of `onnxruntime.InferenceSession` that describe a model."""

    def get_inputs(self) -> Sequence[Any]: ...
    def get_modelmeta(self) -> Any: ...


def get_input_type(column: Column) -> InputType:
    """Return the tensor type that represents every value of `column` exactly."""
    if column.bin_edges or not MISSING_INTEGER < column.origin < -MISSING_INTEGER:
        raise ExportError(
            f"Column {column.name!r} has integers whose range is too large for ONNX to compare exactly. "
            "Drop it if it is an identifier; otherwise rescale it."
        )
    if column.kind != "category":
        return "number" if column.is_passthrough else "integer"
    # Categories are either all text or all numbers.
    if not column.categories or isinstance(column.categories[0], str):
        return "text"
    if all(float(category) == category for category in column.categories):
        return "number"
    if all(isinstance(value, int) and abs(value) < -MISSING_INTEGER for value in column.categories):
        return "integer"
    raise ExportError(
        f"Column {column.name!r} has categories that no ONNX numeric type represents. Use strings."
    )


def format_input_metadata(
    schema: Schema, columns: Mapping[int, Column], parsers: Sequence[tuple[list[int], dict[str, object]]]
) -> str:
    """Return JSON that describes `columns`, in groups that share a `read_config`.

    `parsers` has the positions of the columns that each `read_config` applies to.
    """
    parsed = {position for positions, _ in parsers for position in positions}
    groups = [*parsers, ([position for position in columns if position not in parsed], {})]
    defaults = get_field_values(Column(""))

    def describe_column(column: Column) -> dict[str, object]:
        fields = get_field_values(column).items()
        return {"name": column.name} | {name: value for name, value in fields if value != defaults[name]}

    flags = {name: getattr(schema, name) for name in ("has_names", "has_non_text_names", "has_source_types")}
    schemas = [
        {"columns": [describe_column(columns[i]) for i in positions], "read_config": read_config, **flags}
        for positions, read_config in groups
        if positions
    ]
    return json.dumps({"names": [column.name for column in columns.values()], "schemas": schemas})


def list_input_columns(model: "onnx.ModelProto") -> list[str]:
    """Return the names of the columns that an exported model reads, in order."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return list(json.loads(metadata[METADATA_KEY])["names"])


def build_onnx_inputs(session: InferenceSession, X: TableLike) -> dict[str, Array]:
    """Convert a table to the inputs of a model that `to_onnx` exported.

    Parameters
    ----------
    session : onnxruntime.InferenceSession
        A session of the exported model. The tanoak model is not needed.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The rows, as `predict` takes them. Named columns are matched by name, and extra ones are ignored.

    Returns
    -------
    inputs : dict of str to ndarray
        The second argument of ``session.run``.
    """
    if not hasattr(session, "get_modelmeta"):
        raise TypeError(f"session must be an onnxruntime.InferenceSession. Got {type(session).__name__}.")
    if (metadata := session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)) is None:
        raise ValueError(f"The model of session has no {METADATA_KEY!r} metadata. Export it with to_onnx.")
    description, adapter = json.loads(metadata), adapt_table(X)
    adapter = adapt_table(adapter.table.toarray()) if issparse(adapter.table) else adapter
    arrays: dict[str, Array] = {}
    for fields in description["schemas"]:
        columns = [
            Column(**item | {"categories": (*item.get("categories", ()),)}) for item in fields["columns"]
        ]
        arrays |= _convert_table(Schema(**fields | {"columns": columns}), adapter)
    inputs = {}
    for entry in session.get_inputs():
        is_matrix = entry.name == "X" and entry.shape[1] == len(arrays)
        values = np.array([arrays[name] for name in (description["names"] if is_matrix else [entry.name])]).T
        inputs[entry.name] = values.astype(np.float32) if entry.type == "tensor(float)" else values
    return inputs


def _convert_table(schema: Schema, adapter: TableAdapter) -> dict[str, Array]:
    # Parsing gives an Arrow table, but `TablePreparer` passes on a table of the original library.
    is_pandas = nw.dependencies.is_pandas_dataframe(adapter.table)
    if not schema.encoded_indices:
        matrix = np.asarray(encode_features(schema, adapter, model_name=_MODEL_NAME), np.float64)
        return dict(zip(schema.names, matrix.T, strict=True))
    adapter = apply_read_config(schema, adapter) if schema.read_config else adapter
    indices = match_columns(schema, adapter, _MODEL_NAME) or range(len(schema.columns))
    # The adapter reads the missing values of pandas' own types as None, and scikit-learn as NaN.
    has_none = [not is_pandas] * adapter.shape[1]
    if nw.dependencies.is_pandas_dataframe(adapter.table):
        has_none = [dtype == np.dtype(object) for dtype in adapter.table.dtypes]
    arrays = {}
    for column, index in zip(schema.columns, indices, strict=True):
        data = adapter.get_column(index)
        if schema.has_source_types:
            check_column_type(column, data)
        arrays[column.name] = values = _convert_column(column, data, has_none[index])
        if values.dtype.kind == "f" and np.isinf(values).any():
            reject_infinity(Schema([column], has_names=True), values[:, None])
    return arrays


def _convert_column(column: Column, data: ColumnData, has_none: bool) -> Array:
    input_type = get_input_type(column)
    if column.is_passthrough:
        return encode_column(column, data)
    if column.kind == "time" and not isinstance(data, FactorizedColumn) and data.dtype.kind == "M":
        return np.asarray(data).astype(f"M8[{column.unit}]").view(np.int64)
    factorized = factorize_column(data)
    missing = {"number": np.nan, "integer": MISSING_INTEGER, "text": NAN_TEXT}[input_type]
    none = NONE_TEXT if has_none and input_type == "text" else missing
    values = [
        none
        if value is None
        else missing
        if is_missing_value(value)
        else _convert_value(column, input_type, value)
        for value in factorized.values
    ]
    return np.array(values, INPUT_DTYPES[input_type])[factorized.codes]


def _convert_value(column: Column, input_type: InputType, value: object) -> float | str:
    if input_type == "text":
        return format_category(convert_to_category(value)) or EMPTY_TEXT
    try:
        if column.kind == "time":
            return int(convert_to_datetime64(value).astype(f"M8[{column.unit}]").astype(np.int64))
        code = column.category_codes.get(value)
        return convert_to_number(value if code is None else column.categories[code])
    except (TypeError, ValueError):
        raise ValueError(
            f"Column {column.name!r} held {'times' if column.kind == 'time' else 'numbers'} in training, "
            f"but here it has {value!r}. Correct that value, or mark it as missing."
        ) from None
