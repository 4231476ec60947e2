"""tanoak's feature extractors, and the forest-based transformers."""

import numpy as np

from tanoak._model.schema import Column
from tanoak.analysis import ForestImputer, UnsupervisedForest
from tanoak.analysis._nodes import replace_leaf_values
from tanoak.export._onnx.columns import GraphColumn, GraphTable, TableReader, split_columns
from tanoak.export._onnx.encoding import UNKNOWN_CODE, encode_table, find_category_codes
from tanoak.export._onnx.forests import add_forest_means
from tanoak.export._onnx.graph import Tensor
from tanoak.export._onnx.session_inputs import EMPTY_TEXT, INPUT_DTYPES, MISSING_INTEGER, get_input_type
from tanoak.features import FuzzyCMeans, PrincipalComponents, SparseDenoisingAutoencoder
from tanoak.features._fuzzy_partition import MIN_SQUARED_DISTANCE
from tanoak.features.autoencoder import CODE_RESOLUTION
from tanoak.features.numeric import MAX_FLOAT32_MAGNITUDE, NumericView


def add_numeric_view(view: NumericView, encoded: Tensor, is_float32: bool) -> Tensor:
    """Return the result of `view.transform_rows`, as float64."""
    values = encoded.take(view.input_indices)
    if (is_indicator := view.category_codes >= 0).any():
        indicators = values.equals(view.category_codes.astype(np.float64)).cast(np.float64)
        values = (~values.is_nan() & is_indicator).where(indicators, values)
    values = ((values - view.mean) / view.scale).fill_nan(0.0)
    if is_float32:
        return values.clip(-MAX_FLOAT32_MAGNITUDE, MAX_FLOAT32_MAGNITUDE).round_to_float32()
    return values


def apply_principal_components(
    reader: TableReader, step: PrincipalComponents, table: GraphTable
) -> GraphTable:
    inputs = add_numeric_view(step.view_, encode_table(reader, table, step.schema_), is_float32=False)
    return split_columns(inputs @ step.components_.T, len(step.components_))


def apply_autoencoder(reader: TableReader, step: SparseDenoisingAutoencoder, table: GraphTable) -> GraphTable:
    values = add_numeric_view(step.view_, encode_table(reader, table, step.schema_), is_float32=True)
    for weights, bias in zip(step.coefs_[: len(step.coefs_) // 2], step.intercepts_, strict=False):
        values = values @ weights + bias.astype(np.float64)
        if step.activation == "sigmoid":
            values = ((values * 0.5).apply("Tanh") + 1.0) * 0.5
        else:
            values = values.apply(step.activation.capitalize())
    values = (values / CODE_RESOLUTION).apply("Round") * CODE_RESOLUTION
    return split_columns(values.round_to_float32(), step._n_features_out, is_float32=True)


def apply_fuzzy_c_means(reader: TableReader, step: FuzzyCMeans, table: GraphTable) -> GraphTable:
    inputs = add_numeric_view(step.view_, encode_table(reader, table, step.schema_), is_float32=False)
    centers = step.cluster_centers_ - step.view_.mean
    distances = inputs @ (-2 * centers.T) + (inputs * inputs).sum_last_axis() + (centers**2).sum(axis=1)
    distances = distances.apply("Max", float(MIN_SQUARED_DISTANCE))
    ratios = distances.apply("ReduceMin", np.array([1])) / distances
    affinities = ratios.apply("Pow", 1 / (step.fuzzifier - 1))
    return split_columns(affinities / affinities.sum_last_axis(), len(centers))


def apply_unsupervised_forest(reader: TableReader, step: UnsupervisedForest, table: GraphTable) -> GraphTable:
    forest = replace_leaf_values(step.contrast_forest_.forest_, step.leaf_embeddings_)
    embedding = add_forest_means(forest, encode_table(reader, table, step.schema_))
    return split_columns(embedding, forest.value_width)


def apply_forest_imputer(reader: TableReader, step: ForestImputer, table: GraphTable) -> GraphTable:
    encoded = encode_table(reader, table, step.schema_)
    is_missing = encoded.is_nan()

    def impute_features(matrix: Tensor) -> Tensor:
        for index, forest in step.forests_.items():
            values = add_forest_means(forest, matrix)
            if (codes := step.class_codes_.get(index)) is not None:
                values = values.apply("ArgMax", axis=1).look_up(codes)
            matrix = (is_missing & (np.arange(len(table)) == index)).where(values, matrix)
        return matrix

    imputed = reader.graph.add_loop(step.max_iter, encoded.fill_nan(step.initial_values_), impute_features)
    is_float32 = all(source.is_float32 for source in table) and not step.schema_.encoded_indices
    result = split_columns(imputed.round_to_float32() if is_float32 else imputed, len(table), is_float32)
    for index, column in step.schema_.annotated_columns.items():
        if np.isnan(step.initial_values_[index]):
            result[index] = table[index]
        elif not column.is_passthrough:
            values = imputed.take([index])
            if index in step.time_grids_:
                origin, resolution = step.time_grids_[index]
                values = ((values - origin) / resolution).apply("Round") * resolution + origin
            result[index] = _fill_column(reader, table[index], column, values)
    return result


def _fill_column(reader: TableReader, source: GraphColumn, column: Column, encoded: Tensor) -> GraphColumn:
    """Replace the missing values of `source` with the decoded values of `encoded`."""
    original, input_type = reader.read_column(source, column), get_input_type(column)
    integers = encoded.apply("Round").cast(np.int64)
    if column.kind != "category":
        filled = original.equals(MISSING_INTEGER).where(integers + column.origin, original)
        return GraphColumn(filled, 0, input_type)
    categories = [EMPTY_TEXT if category == "" else category for category in column.categories]
    decoded = integers.look_up(np.array(categories, INPUT_DTYPES[input_type]))
    # An unknown category is not replaced.
    is_missing = find_category_codes(reader, source, column) < UNKNOWN_CODE
    return GraphColumn(is_missing.where(decoded, original), 0, input_type)
