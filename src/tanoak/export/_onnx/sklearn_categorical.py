"""scikit-learn's encoders and imputers, which accept text as well as numbers."""

import copy
import warnings

import numpy as np
from scipy.sparse import csc_array
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from tanoak._model.schema import Column
from tanoak._utils.arrays import Array, Int64s
from tanoak.export._onnx.columns import GraphColumn, GraphTable, TableReader, split_columns
from tanoak.export._onnx.encoding import find_category_codes
from tanoak.export._onnx.graph import Tensor
from tanoak.export._onnx.session_inputs import EMPTY_TEXT, NAN_TEXT, NONE_TEXT
from tanoak.tables.encoding._columns import list_categories
from tanoak.tables.encoding._values import is_missing_value

type Encoder = OneHotEncoder | OrdinalEncoder | TargetEncoder

_TEXT_COLUMN = Column("", "category")


def apply_one_hot_encoder(reader: TableReader, step: OneHotEncoder, table: GraphTable) -> GraphTable:
    probe = copy.copy(step).set_params(sparse_output=True)
    outputs, result = csc_array(_transform_categories(probe)), []
    starts = np.cumsum([0, *step._n_features_outs])
    for index, source in enumerate(table):
        block = outputs[: _count_rows(step, index), starts[index] : starts[index + 1]].tocoo()
        hot_columns = np.full(block.shape[0], -1)
        hot_columns[block.row] = block.col
        is_hot = _look_up_categories(reader, step, index, source, hot_columns).equals(
            np.arange(block.shape[1])
        )
        is_float32 = np.dtype(step.dtype) == np.float32
        result += split_columns(is_hot.cast(np.float64), block.shape[1], is_float32, step.sparse_output)
    return result


def apply_value_encoder(
    reader: TableReader, step: OrdinalEncoder | TargetEncoder, table: GraphTable
) -> GraphTable:
    outputs, result = _transform_categories(copy.copy(step)), []
    for index, block in enumerate(np.split(outputs, len(table), axis=1)):
        values = block[: _count_rows(step, index)].astype(np.float64)
        encoded = _look_up_categories(reader, step, index, table[index], values).take(0)
        result += split_columns(encoded, block.shape[1], block.dtype == np.float32)
    return result


def _count_rows(step: Encoder, index: int) -> int:
    """Return the number of categories of a feature, plus one if `step` accepts an unknown value."""
    return len(step.categories_[index]) + (getattr(step, "handle_unknown", "") != "error")


def _transform_categories(probe: Encoder) -> Array:
    """Encode rows that list each feature's categories, followed by an unknown value if that is accepted."""
    counts = [_count_rows(probe, index) for index in range(len(probe.categories_))]
    rows = np.empty((max(counts), len(counts)), object)
    for index, categories in enumerate(probe.categories_):
        rows[:, index] = categories[0]
        rows[: len(categories), index] = list(categories)
        if counts[index] > len(categories):
            known = [value for value in categories.tolist() if not is_missing_value(value)]
            is_text = not known or isinstance(known[0], str)
            rows[len(categories), index] = max(known, default="") + "?" if is_text else _find_unknown(known)
    # These attributes would make `transform` expect names and return a dataframe.
    vars(probe).pop("feature_names_in_", None)
    probe._sklearn_output_config = {"transform": "default"}
    with warnings.catch_warnings(action="ignore"):
        outputs: Array = probe.transform(rows)
    return outputs


def _find_unknown(known: list[object]) -> int:
    return min(set(range(len(known) + 1)).difference(known))


def _look_up_categories(
    reader: TableReader, step: Encoder, index: int, source: GraphColumn, values: Array
) -> Tensor:
    """Return the element of `values` for each row's category, given the rows of `_transform_categories`."""
    categories = list(step.categories_[index])
    known_rows = [row for row, value in enumerate(categories) if not is_missing_value(value)]
    # If `values` has no row for an unknown value, this index makes the runtime raise, as `step` would.
    unknown_row = len(categories)
    missing_rows = sorted(set(range(len(categories))).difference(known_rows))
    none_row = next((row for row in missing_rows if categories[row] is None), unknown_row)
    nan_row = next((row for row in missing_rows if categories[row] is not None), none_row)
    rows: Int64s = np.array([*known_rows, none_row, nan_row, unknown_row])
    name = str(getattr(step, "feature_names_in_", {index: reader.get_input_name(source)})[index])
    column = Column(name, "category", tuple(list_categories(categories[row] for row in known_rows)))
    if not known_rows and step.categories_[index].dtype.kind == "f":
        column, rows = Column(name, "category", (0,)), np.append(unknown_row, rows)
    label = f"{type(step).__name__}: unknown category in column {name or index!r}"
    indices = find_category_codes(reader, source, column).look_up(rows)
    return reader.graph.add_constant(values).apply("Gather", indices, name=reader.graph.reserve_name(label))


def apply_simple_imputer(reader: TableReader, step: SimpleImputer, table: GraphTable) -> GraphTable:
    statistics = step.statistics_
    is_kept = [step.keep_empty_features or value == value for value in statistics.tolist()]
    text_indices = {index for index, value in enumerate(statistics) if isinstance(value, str)}
    numeric_indices = [index for index in np.flatnonzero(is_kept).tolist() if index not in text_indices]
    result = {}
    if statistics.dtype.kind == "f":
        # A column that was empty in training is dropped, but it is still a numeric input.
        reader.read_numbers(table)
    for index in sorted(text_indices):
        text = reader.read_column(table[index], _TEXT_COLUMN)
        filled = _find_missing_text(text, step.missing_values).where(statistics[index] or EMPTY_TEXT, text)
        result[index] = GraphColumn(filled, 0, "text")
    if sources := [table[index] for index in numeric_indices]:
        values, is_float32 = reader.read_numbers(sources), all(source.is_float32 for source in table)
        fill_values = statistics[numeric_indices].astype(step._fill_dtype)
        fill_values = fill_values.astype(np.float32 if is_float32 else np.float64).astype(np.float64)
        filled = _find_missing_numbers(values, step.missing_values).where(fill_values, values)
        columns = split_columns(filled, len(sources), is_float32, all(source.is_sparse for source in table))
        result |= dict(zip(numeric_indices, columns, strict=True))
    indicators = apply_missing_indicator(reader, step.indicator_, table) if step.add_indicator else []
    return [result[index] for index in sorted(result)] + indicators


def apply_missing_indicator(reader: TableReader, step: MissingIndicator, table: GraphTable) -> GraphTable:
    result = []
    for source in map(table.__getitem__, step.features_):
        if reader.declare_column(source, Column("")) == "text":
            is_missing = _find_missing_text(reader.read_column(source, _TEXT_COLUMN), step.missing_values)
        else:
            is_missing = _find_missing_numbers(reader.read_numbers([source]), step.missing_values)
        result.append(source._replace(matrix=is_missing.cast(np.float64), position=0, type="number"))
    return result


def _find_missing_numbers(values: Tensor, marker: object) -> Tensor:
    return (
        values.equals(float(marker))
        if isinstance(marker, int | float | np.number) and marker == marker
        else values.is_nan()
    )


def _find_missing_text(text: Tensor, marker: object) -> Tensor:
    if isinstance(marker, str):
        markers = [marker, marker or EMPTY_TEXT]
    elif marker is None or isinstance(marker, float):
        markers = ["", NONE_TEXT if marker is None else NAN_TEXT]
    else:
        markers = ["", NONE_TEXT, NAN_TEXT]  # pandas.NA matches every missing value.
    is_missing = text.equals(markers[0])
    for other in markers[1:]:
        is_missing = is_missing.apply("Or", text.equals(other))
    return is_missing
