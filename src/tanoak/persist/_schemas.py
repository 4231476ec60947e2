"""Serialize a schema as its names and its columns with a non-default encoding, which loads quickly."""

from typing import Any, get_args
from zoneinfo import ZoneInfo

from tanoak._evaluation.seen_rows import TRAINING_ROWS_KEY, TrainingRowIndex
from tanoak._evaluation.stored import EVALUATION_KEY, StoredEvaluation
from tanoak._model.migration import migrate_state
from tanoak._model.schema import Category, Column, ColumnList, Schema, SourceType, get_field_values
from tanoak.persist._arrays import parse_dtype
from tanoak.persist._container import require_valid
from tanoak.tables.encoding._targets import sort_labels

_UNITS = {"number": ("", "bool"), "category": ("",), "time": ("us", "ns")}
#: The field types of `TrainingRange` and `ImputationQuality`.
_READ_CONFIG_RECORDS = {
    "ranges": [float, float, float, str],
    "imputation_quality": [str, float, float, float],
    "metadata": [str, str],
}


def serialize_schema(schema: Schema) -> dict[str, object]:
    """Return the state of `schema` to save."""
    details = {
        index: _get_fields_except(column, "name") for index, column in schema.annotated_columns.items()
    }
    return {**_get_fields_except(schema, "columns"), "names": schema.names, "details": details}


def deserialize_schema(state: dict[str, Any]) -> Schema:
    """Invert `serialize_schema`, and validate the result."""
    names, details = state.pop("names"), state.pop("details")
    require_valid(type(names) is list and set(map(type, names)) == {str}, "a column has no name")
    require_valid(
        all(type(i) is int and 0 <= i < len(names) for i in details), "a column index is out of range"
    )
    columns = {}
    for index, fields in details.items():
        columns[index] = Column(names[index], **migrate_state(Column, fields))
        _validate_column(columns[index])
    schema = Schema(ColumnList(names, columns), **migrate_state(Schema, state))
    flags = schema.has_names, schema.has_non_text_names, schema.has_source_types
    require_valid(
        set(map(type, flags)) == {bool} and type(schema.read_config) is dict, "the schema is malformed"
    )
    _validate_read_config(schema.read_config)
    if EVALUATION_KEY in schema.read_config:
        StoredEvaluation(**schema.read_config[EVALUATION_KEY])
    if TRAINING_ROWS_KEY in schema.read_config:
        TrainingRowIndex.from_json(schema.read_config[TRAINING_ROWS_KEY])
    require_valid(not schema.has_names or len(set(names)) == len(names), "two columns have the same name")
    if schema.label_dtype not in ("", "|O"):
        parse_dtype(schema.label_dtype.replace(">", "<"))
    require_valid(
        schema.classes or schema.label_dtype[1:2] in ("", "m", "M"), "label_dtype is invalid for regression"
    )
    if schema.target_zone not in ("", "UTC"):
        ZoneInfo(schema.target_zone)
    for labels in schema.classes:
        require_valid(labels == sort_labels(labels), "classes are duplicated or unsorted")
    return schema


def _validate_read_config(config: dict[str, Any]) -> None:
    for key, expected_types in _READ_CONFIG_RECORDS.items():
        for name, fields in config.get(key, {}).items():
            is_valid = list(map(type, fields)) == expected_types
            require_valid(
                is_valid and (key != "ranges" or fields[0] < fields[2]), f"{key}[{name!r}] is invalid"
            )
    require_valid(set(map(type, config.get("clocks", {}).values())) <= {str}, "a column's clock is invalid")


def _validate_column(column: Column) -> None:
    is_categorical, edges = column.kind == "category", column.bin_edges
    categories = tuple(sorted(column.categories)) if column.ordered else column.categories
    is_valid = {
        "unit": column.unit in _UNITS[column.kind],
        "categories": _is_strictly_sorted(categories) and (is_categorical or not categories),
        "origin": type(column.origin) is int,
        "bin_edges": all(type(edge) is int for edge in edges) and _is_strictly_sorted(edges),
        "ordered": column.ordered is False or (column.ordered is True and is_categorical),
        "source_type": column.source_type in get_args(SourceType),
    }
    for name in is_valid:
        if not is_valid[name]:
            raise ValueError(f"column {column.name!r} has the invalid {name}={getattr(column, name)!r}")


def _get_fields_except(record: Column | Schema, excluded_name: str) -> dict[str, object]:
    return {name: value for name, value in get_field_values(record).items() if name != excluded_name}


def _is_strictly_sorted(values: tuple[Category, ...]) -> bool:
    return values == tuple(sorted(set(values)))
