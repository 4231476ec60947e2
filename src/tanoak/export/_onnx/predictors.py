"""The final step of a model, and the outputs of the graph."""

import itertools
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tanoak._model.calibrator import Calibrator
from tanoak._model.schema import Schema
from tanoak.analysis import QuantileForestRegressor
from tanoak.estimators import BaseTreeModel
from tanoak.estimators._prediction import get_calibrators, get_voting_forest
from tanoak.export._common import EXPORTABLE_CLASSES, create_unsupported_error
from tanoak.export._onnx.auto_forest import add_blend
from tanoak.export._onnx.columns import GraphTable, TableReader
from tanoak.export._onnx.encoding import encode_table, prepare_table
from tanoak.export._onnx.forests import add_forest_means
from tanoak.export._onnx.graph import Tensor, concatenate_columns
from tanoak.export._onnx.sklearn_numeric import add_discriminant_probabilities
from tanoak.export._onnx.transformers import apply_transformers
from tanoak.features import FeatureClusterSelector
from tanoak.methods import AutoForestClassifier, AutoForestRegressor
from tanoak.methods._composite import ComposedForest
from tanoak.tables.encoding import encode_target, learn_classes
from tanoak.tables.encoding._targets import format_label


class _Scores(NamedTuple):
    """The concatenated class probabilities of all outputs, or each output's prediction."""

    values: Tensor
    #: The probabilities before calibration, which preserves their order except for rounding.
    uncalibrated: Tensor
    width: int


def validate_predictor(model: BaseEstimator) -> None:
    """Raise ExportError unless `add_predictor` converts `model`."""
    others = QuantileForestRegressor, AutoForestClassifier, AutoForestRegressor, LinearDiscriminantAnalysis
    if isinstance(model, ComposedForest):
        if hasattr(model, "model_"):
            validate_predictor(model.model_)
    elif type(model) not in (*EXPORTABLE_CLASSES.values(), *others):
        supported = "a random forest, extra trees, a decision tree, an AutoForest or one of tanoak.methods"
        raise create_unsupported_error(model, "ONNX", supported)


def add_predictor(reader: TableReader, model: BaseEstimator, table: GraphTable) -> None:
    """Add the operators of a fitted classifier or regressor, and its results as the graph's outputs."""
    if isinstance(model, LinearDiscriminantAnalysis):
        schema = learn_classes(Schema((), has_names=False), model.classes_)[0]
        probabilities = add_discriminant_probabilities(model, reader.read_numbers(table))
        scores = _Scores(probabilities, probabilities, len(model.classes_))
    else:
        schema, table = model.schema_, prepare_table(reader, table, model.schema_)
        if isinstance(model, ComposedForest):
            scores = _add_method(reader, model, table)
        elif isinstance(model, BaseTreeModel):
            scores = _add_forest(reader, model, table)
        else:
            width, calibrator = len(getattr(model, "classes_", [0])), getattr(model, "calibrator_", None)
            blend = add_blend(model, encode_table(reader, table, schema), width)
            scores = _Scores(_calibrate(calibrator, blend) if calibrator else blend, blend, width)
    if schema.classes:
        _add_label_output(schema, scores.uncalibrated)
        reader.graph.add_output("probabilities", scores.values, np.float64, scores.width)
    else:
        width = scores.width
        reader.graph.add_output("prediction", scores.values, np.float64, width if width > 1 else None)


def _add_forest(reader: TableReader, model: BaseTreeModel, table: GraphTable) -> _Scores:
    forest = get_voting_forest(model)
    values = means = add_forest_means(forest, encode_table(reader, table, model.schema_))
    if calibrators := get_calibrators(model):
        values = concatenate_columns(list(map(_calibrate, calibrators, _split_outputs(model.schema_, means))))
    return _Scores(values, means, forest.value_width)


def _add_method(reader: TableReader, model: ComposedForest, table: GraphTable) -> _Scores:  # type: ignore[type-arg]
    features = apply_transformers(reader, [model.step_], table)
    if isinstance(model.step_, FeatureClusterSelector):
        features = [table[index] for index in model.step_.order_]
    scores = _add_forest(
        reader, model.model_, table + features if getattr(model, "keep_original", False) else features
    )
    if not model.schema_.classes or scores.width == len(model.classes_):
        return scores
    # A class whose rows all had zero weight is unknown to the forest.
    placement = np.eye(len(model.classes_))[encode_target(model.schema_, model.model_.classes_)[:, 0]]
    return _Scores(scores.values @ placement, scores.uncalibrated @ placement, len(model.classes_))


def _calibrate(calibrator: Calibrator, probabilities: Tensor) -> Tensor:
    return ((probabilities + float(calibrator.offset)).apply("Log") * float(calibrator.exponent)).apply(
        "Softmax"
    )


def _split_outputs(schema: Schema, probabilities: Tensor) -> list[Tensor]:
    bounds = itertools.pairwise(itertools.accumulate(map(len, schema.classes), initial=0))
    return [probabilities.take(np.arange(start, stop)) for start, stop in bounds]


def _add_label_output(schema: Schema, probabilities: Tensor) -> None:
    labels = np.concatenate([schema.get_labels(output) for output in range(len(schema.classes))])
    if labels.dtype.kind not in "biuf":
        labels = np.array([format_label(label) for classes in schema.classes for label in classes], object)
    elif labels.dtype.kind in "iu" and labels.dtype != np.uint64:
        labels = labels.astype(np.int64)
    codes = [output.apply("ArgMax", axis=1) for output in _split_outputs(schema, probabilities)]
    indices = concatenate_columns(codes) + np.cumsum([0, *map(len, schema.classes[:-1])])
    width = len(codes) if len(codes) > 1 else None
    probabilities.graph.add_output("label", indices.look_up(labels), labels.dtype, width)
