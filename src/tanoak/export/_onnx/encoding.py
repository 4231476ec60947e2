"""The operators that are equivalent to `tables.encoding` and to the preparation of `tanoak fit`."""

import numpy as np
from onnx import numpy_helper

from tanoak._model.schema import Column, Schema
from tanoak.export._common import ExportError
from tanoak.export._onnx.columns import GraphColumn, GraphTable, TableReader
from tanoak.export._onnx.date_parts import compute_date_part, is_derivable_clock
from tanoak.export._onnx.graph import ML_DOMAIN, Tensor
from tanoak.export._onnx.session_inputs import (
    EMPTY_TEXT,
    INPUT_DTYPES,
    MISSING_INTEGER,
    NAN_TEXT,
    NONE_TEXT,
    get_input_type,
)
from tanoak.tables._schema.read_config import ReadConfig

#: The results of `find_category_codes` that are not codes. Each indexes a table from its end.
NONE_CODE, MISSING_CODE, UNKNOWN_CODE = -3, -2, -1
#: The fields of `ReadConfig` that parse a dataframe. The others describe the training data.
_PARSING_FIELDS = ("has_header", "date_order", "decimal", "gaps", "reader_version")
_PARSING_FIELDS_BY_COLUMN = ("zoned", "clocks", "ranges", "sentinels")
#: As in `mask_sentinels`.
_SENTINEL_TOLERANCE = 1e-7


def find_category_codes(reader: TableReader, source: GraphColumn, column: Column) -> Tensor:
    """Return each value's index in `column.categories`, or a negative code, as one column."""
    values, input_type = reader.read_column(source, column), get_input_type(column)
    codes: dict[object, int] = {category: code for code, category in enumerate(column.categories)}
    if input_type == "text":
        markers: dict[object, int] = {"": MISSING_CODE, NAN_TEXT: MISSING_CODE, NONE_TEXT: NONE_CODE}
        codes = {**markers, EMPTY_TEXT: codes.get("", UNKNOWN_CODE), **codes}
    elif input_type == "integer":
        codes[MISSING_INTEGER] = MISSING_CODE
    result = values.apply(
        "LabelEncoder",
        domain=ML_DOMAIN,
        keys_tensor=numpy_helper.from_array(np.array(list(codes), INPUT_DTYPES[input_type])),
        values_tensor=numpy_helper.from_array(np.array(list(codes.values()), np.int64)),
        default_tensor=numpy_helper.from_array(np.array([UNKNOWN_CODE])),
    )
    return values.is_nan().where(MISSING_CODE, result) if input_type == "number" else result


def encode_table(reader: TableReader, table: GraphTable, schema: Schema) -> Tensor:
    """Return the float64 matrix that trees split on, for a table that has the columns of `schema`."""
    encoded = list(table)
    for index, column in schema.annotated_columns.items():
        if column.kind == "category":
            codes = find_category_codes(reader, table[index], column)
            encoded[index] = GraphColumn((codes < 0).where(np.nan, codes.cast(np.float64)), 0)
        elif not column.is_passthrough:
            integers = reader.read_column(table[index], column)
            offsets = (integers - column.origin).cast(np.float64)
            encoded[index] = GraphColumn(integers.equals(MISSING_INTEGER).where(np.nan, offsets), 0)
    return reader.read_numbers(encoded)


def list_input_names(schema: Schema) -> list[str]:
    """Return the names in `schema`, except those of the date parts that the graph derives."""
    config = ReadConfig.from_schema(schema)
    return [name for name in schema.names if not _is_derived(schema, config, name)]


def prepare_table(reader: TableReader, table: GraphTable, schema: Schema) -> GraphTable:
    """Select and derive the columns of `schema` by its `read_config`, if it has one."""
    config = ReadConfig.from_schema(schema)
    names = reader.input_names[: len(table)] if table is reader.inputs else config.columns
    if not schema.read_config or len(names) != len(table):
        reader.declare_schema(table, schema)
        return table
    sources, prepared = dict(zip(names, table, strict=True)), []
    for column in schema.columns:
        if _is_derived(schema, config, column.name):
            name, part = config.parts[column.name]
            time_column = schema.columns[schema.names.index(name)]
            times = reader.read_column(sources[name], time_column)
            values = compute_date_part(times, time_column.unit, config.clocks.get(name), part)
            prepared.append(GraphColumn(values, 0))
            continue
        if column.name not in sources:
            if sources[config.get_source_column(column.name)].matrix is not None:
                raise ExportError(
                    f"Feature {column.name!r} depends on each row's local clock, which ONNX cannot pass "
                    "through the preceding step. Make TablePreparer the first step."
                )
            sources[column.name] = reader.add_input(column.name)
        reader.declare_column(source := sources[column.name], column)
        codes = config.sentinels.get(column.name) if column.is_passthrough else None
        prepared.append(_mask_sentinels(reader, source, codes) if codes else source)
    _register_parser(reader, sources, schema, config)
    return prepared


def _is_derived(schema: Schema, config: ReadConfig, name: str) -> bool:
    if name not in config.parts or (source := config.parts[name][0]) not in schema.names:
        return False
    return schema.columns[schema.names.index(source)].kind == "time" and is_derivable_clock(
        config.clocks.get(source)
    )


def _mask_sentinels(reader: TableReader, source: GraphColumn, codes: list[float]) -> GraphColumn:
    values = reader.read_numbers([source])
    for code in codes:
        values = ((values - code).apply("Abs") < _SENTINEL_TOLERANCE * abs(code)).where(np.nan, values)
    return GraphColumn(values, 0)


def _register_parser(
    reader: TableReader, sources: dict[str, GraphColumn], schema: Schema, config: ReadConfig
) -> None:
    """Record the rules with which `build_onnx_inputs` parses the inputs among `sources`."""
    parsed = {position for positions, _ in reader.parsers for position in positions}
    positions = {
        name: source.position
        for name, source in sources.items()
        if source.matrix is None and source.position not in parsed
    }
    # A preceding step may have renamed the columns.
    names = {name: reader.input_names[position] for name, position in positions.items()}
    parts = {
        names[name]: [names.get(source, source), part]
        for name, (source, part) in config.parts.items()
        if name in names
    }
    rules = {field: getattr(config, field) for field in _PARSING_FIELDS} | {"parts": parts}
    for field in _PARSING_FIELDS_BY_COLUMN:
        rules[field] = {names[name]: value for name, value in getattr(config, field).items() if name in names}
    # The aligner checks only whether there is a digest, which marks a model that was fitted on a file.
    rules["digest"] = config.digest and ""
    reader.parsers.append(([positions[name] for name in schema.names if name in positions], rules))
