"""The stages of scikit-learn's transformers."""

from functools import partial

import numpy as np
from sklearn import preprocessing
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion

from tanoak._utils.arrays import Array
from tanoak.analysis._stages import (
    AffineMap,
    Branch,
    ColumnMap,
    Stage,
    concatenate_branches,
    count_outputs,
    describe_steps,
    join_branches,
)
from tanoak.analysis._table_edits import convert_to_floats, select_columns

_ONE_TO_ONE = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def describe_sklearn_transformer(transformer: BaseEstimator, n_inputs: int) -> list[Stage] | None:
    """Return the stages of a fitted transformer, or None if its structure is unknown."""
    # A subclass may compute anything in its own `transform`.
    if not transformer.transform.__module__.startswith("sklearn."):
        return None
    if isinstance(transformer, ColumnTransformer):
        return _describe_column_transformer(transformer, n_inputs)
    if isinstance(transformer, FeatureUnion):
        return _describe_feature_union(transformer, n_inputs)
    if isinstance(transformer, PCA | LinearDiscriminantAnalysis):
        stages: list[Stage] = [
            ColumnMap(convert_to_floats, np.arange(n_inputs)),
            _get_projection(transformer),
        ]
        return [concatenate_branches(transformer.transform, [stages], n_inputs)]
    sources = _find_input_indices(transformer, np.arange(n_inputs))
    return None if sources is None else [ColumnMap(transformer.transform, sources)]


def _find_input_indices(transformer: BaseEstimator, inputs: Array) -> Array | None:
    """Return the input of each output of a column-wise transformer, and None for any other."""
    match transformer:
        case preprocessing.OneHotEncoder():
            return inputs.repeat(transformer._n_features_outs)
        case preprocessing.TargetEncoder():
            return inputs.repeat(len(transformer.encodings_) // len(inputs))
        case preprocessing.KBinsDiscretizer():
            return inputs if transformer.encode == "ordinal" else inputs.repeat(transformer.n_bins_)
        case preprocessing.FunctionTransformer():
            return inputs if isinstance(transformer.func, np.ufunc | None) else None
        case SimpleImputer():
            statistics = transformer.statistics_
            kept = inputs if transformer.keep_empty_features else inputs[statistics == statistics]
            return np.append(kept, transformer.indicator_.features_) if transformer.add_indicator else kept
        case MissingIndicator():
            return np.asarray(transformer.features_)
        case SelectorMixin():
            return np.flatnonzero(transformer.get_support())
    return inputs if isinstance(transformer, _ONE_TO_ONE) else None


def _get_projection(transformer: PCA | LinearDiscriminantAnalysis) -> AffineMap:
    if isinstance(transformer, PCA):
        scale = np.sqrt(transformer.explained_variance_) if transformer.whiten else np.ones(1)
        weights = transformer.components_.T / np.maximum(scale, np.finfo(scale.dtype).eps)
        spread = np.sqrt(transformer.explained_variance_)[:, None] * transformer.components_
        return AffineMap(weights, transformer.mean_, np.zeros(weights.shape[1]), spread)
    weights, center = (
        transformer.scalings_[:, : transformer._max_components],
        transformer.priors_ @ transformer.means_,
    )
    # Only the SVD solver centers its input.
    return AffineMap(weights, center, center @ weights * (transformer.solver != "svd"))


def _describe_column_transformer(transformer: ColumnTransformer, n_inputs: int) -> list[Stage] | None:
    branches = []
    for name, part, _ in transformer.transformers_:
        outputs = np.arange(*transformer.output_indices_[name].indices(2**62))
        inputs = np.array(transformer._transformer_to_input_indices[name], np.intp)
        if not len(outputs):
            continue
        stages: list[Stage] | None
        if len(inputs) == 1:
            # Whatever the transformer is, such as a text vectorizer, its outputs come from that column.
            stages = [ColumnMap(partial(_select_outputs, transformer, outputs), inputs.repeat(len(outputs)))]
        elif (stages := describe_steps(part, len(inputs))) is not None:
            stages = [ColumnMap(partial(_select_inputs, transformer, inputs), inputs), *stages]
            stages += _weight_outputs(transformer, name, len(outputs))
        else:
            return None
        branches.append(Branch(stages, outputs))
    return [join_branches(transformer.transform, branches, n_inputs)]


def _describe_feature_union(union: FeatureUnion, n_inputs: int) -> list[Stage] | None:
    chains = []
    for name, part in union.transformer_list:
        if part == "drop":
            continue
        if (stages := describe_steps(part, n_inputs)) is None:
            return None
        chains.append(stages + _weight_outputs(union, name, count_outputs(stages, n_inputs)))
    return [concatenate_branches(union.transform, chains, n_inputs)]


def _weight_outputs(owner: ColumnTransformer | FeatureUnion, name: str, n_outputs: int) -> list[Stage]:
    if (weight := (owner.transformer_weights or {}).get(name)) is None:
        return []
    return [ColumnMap(lambda table: convert_to_floats(table) * weight, np.arange(n_outputs))]


def _select_inputs(transformer: ColumnTransformer, inputs: Array, table: object) -> object:
    if hasattr(transformer, "feature_names_in_") and hasattr(table, "columns"):
        names = list(getattr(table, "column_names", table.columns))
        return select_columns(table, list(map(names.index, transformer.feature_names_in_[inputs])))
    return select_columns(table, inputs.tolist())


def _select_outputs(transformer: ColumnTransformer, outputs: Array, table: object) -> object:
    return select_columns(transformer.transform(table), outputs.tolist())
