"""Select the converter of a transformer, and convert the transformers that only route columns."""

from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from tanoak import analysis, features
from tanoak._evaluation.model_steps import list_steps
from tanoak.export._common import ExportError
from tanoak.export._onnx import extractors, filters, sklearn_categorical, sklearn_numeric
from tanoak.export._onnx.columns import GraphTable, TableReader
from tanoak.export._onnx.encoding import prepare_table
from tanoak.features._selector import ForestSelector


def apply_transformers(reader: TableReader, steps: Iterable[BaseEstimator], table: GraphTable) -> GraphTable:
    """Add the operators of consecutive fitted transformers, and return the columns of their output."""
    for step in steps:
        is_selector = isinstance(step, ForestSelector | SelectorMixin)
        # A subclass may override `transform`, so only exact classes are converted.
        if (converter := _apply_selector if is_selector else _CONVERTERS.get(type(step))) is None:
            raise ExportError(
                f"Cannot export a {type(step).__name__} step to ONNX. Remove it from model, and apply it to "
                f"the inputs. The supported steps are feature selectors, {', '.join(_list_step_names())}."
            )
        table = converter(
            reader, step, prepare_table(reader, table, step.schema_) if hasattr(step, "schema_") else table
        )
    return table


def _list_step_names() -> list[str]:
    return sorted(cls.__name__ for cls in _CONVERTERS)


def _apply_selector(reader: TableReader, step: ForestSelector, table: GraphTable) -> GraphTable:
    if not hasattr(step, "schema_"):
        reader.read_numbers(table)
    return [table[index] for index in step.get_support(indices=True)]


def _apply_identity(reader: TableReader, step: BaseEstimator, table: GraphTable) -> GraphTable:
    if (function := getattr(step, "func", None)) is not None:
        raise ExportError(
            f"Cannot export FunctionTransformer(func={getattr(function, '__name__', function)}) to ONNX, "
            "which runs no Python code. Remove it from model, and apply it to the inputs."
        )
    return table


def _apply_branch(
    reader: TableReader, transformer: BaseEstimator | str, table: GraphTable, weight: float | None
) -> GraphTable:
    if transformer == "drop" or not table:
        return []
    table = apply_transformers(reader, list_steps(transformer), table)
    if weight is None or not table:
        return table
    matrix = sklearn_numeric.InPlaceMatrix(reader, table)
    matrix.update_values("Mul", matrix.cast_operand(np.array([weight])))
    return matrix.get_columns()


def _apply_column_transformer(reader: TableReader, step: ColumnTransformer, table: GraphTable) -> GraphTable:
    weights, result = step.transformer_weights or {}, []
    for name, transformer, _ in step.transformers_:
        columns = [table[index] for index in step._transformer_to_input_indices[name]]
        result += _apply_branch(reader, transformer, columns, weights.get(name))
    return [column._replace(is_sparse=bool(step.sparse_output_)) for column in result]


def _apply_feature_union(reader: TableReader, step: FeatureUnion, table: GraphTable) -> GraphTable:
    weights, result = step.transformer_weights or {}, []
    for name, transformer in step.transformer_list:
        result += _apply_branch(reader, transformer, table, weights.get(name))
    is_sparse = any(column.is_sparse for column in result)
    return [column._replace(is_sparse=is_sparse) for column in result]


def _apply_on_numbers(reader: TableReader, step: features.OnNumbers, table: GraphTable) -> GraphTable:
    mask = step.numeric_mask_.tolist()
    numbers = [source._replace(is_float32=False) for source in compress(table, mask)]
    outputs = apply_transformers(reader, list_steps(step.transformer_), numbers)
    if not step.in_place_:
        return outputs + list(compress(table, ~step.numeric_mask_))
    remaining = iter(outputs)
    return [next(remaining) if is_numeric else source for source, is_numeric in zip(table, mask, strict=True)]


_CONVERTERS: Mapping[type, Callable[[TableReader, Any, GraphTable], GraphTable]] = {
    ColumnTransformer: _apply_column_transformer,
    FeatureUnion: _apply_feature_union,
    FunctionTransformer: _apply_identity,
    LinearDiscriminantAnalysis: sklearn_numeric.apply_discriminant_analysis,
    MaxAbsScaler: sklearn_numeric.apply_max_abs_scaler,
    MinMaxScaler: sklearn_numeric.apply_min_max_scaler,
    MissingIndicator: sklearn_categorical.apply_missing_indicator,
    OneHotEncoder: sklearn_categorical.apply_one_hot_encoder,
    OrdinalEncoder: sklearn_categorical.apply_value_encoder,
    PCA: sklearn_numeric.apply_pca,
    RobustScaler: sklearn_numeric.apply_robust_scaler,
    SimpleImputer: sklearn_categorical.apply_simple_imputer,
    StandardScaler: sklearn_numeric.apply_standard_scaler,
    TargetEncoder: sklearn_categorical.apply_value_encoder,
    analysis.ForestImputer: extractors.apply_forest_imputer,
    analysis.UnsupervisedForest: extractors.apply_unsupervised_forest,
    features.FuzzyCMeans: extractors.apply_fuzzy_c_means,
    features.OnNumbers: _apply_on_numbers,
    features.PrincipalComponents: extractors.apply_principal_components,
    features.SparseDenoisingAutoencoder: extractors.apply_autoencoder,
    features.SpectrumNormalizer: filters.apply_spectrum_normalizer,
    features.SpikeFilter: filters.apply_spike_filter,
    features.TablePreparer: _apply_identity,
}
