"""Infer the evaluation plan of an in-memory table, and look up its rows among a model's training rows."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from tanoak._evaluation.plan import EvaluationPlan, infer_evaluation_plan
from tanoak._evaluation.seen_rows import TRAINING_ROWS_KEY, SeenRows, TrainingRowIndex
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import FeatureMatrix, TableLike
from tanoak.tables._schema.column_roles import is_time_index
from tanoak.tables._schema.estimator_schema import get_input_schema
from tanoak.tables.encoding import encode_features, learn_schema

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def infer_table_plan(
    X: TableLike, y: Array, *, groups: Array | None = None, times: Floats | Literal[False] | None = None
) -> EvaluationPlan:
    """Return the plan of any table. `times=None` infers a time order, and `times=False` rules one out."""
    schema = learn_schema(X)
    matrix = encode_features(schema, X)
    if times is None:
        times = find_time_index(schema, matrix)
    return infer_evaluation_plan(
        matrix, y, groups=groups, times=None if times is False else times, detect_time_order=times is None
    )


def index_training_rows(model: "BaseEstimator", X: TableLike, y: Array) -> TrainingRowIndex:
    """Hash the rows on which `model` was fitted."""
    return TrainingRowIndex.from_rows(*_encode_rows(model, X, y))


def find_seen_rows(model: "BaseEstimator", X: TableLike, y: Array) -> SeenRows | None:
    """Find the rows that `model` was fitted on; None unless `fit_dataset` stored their hashes."""
    state = get_input_schema(model).read_config.get(TRAINING_ROWS_KEY)
    if state is None:
        return None
    return TrainingRowIndex.from_json(state).find_seen_rows(*_encode_rows(model, X, y))


def _encode_rows(model: "BaseEstimator", X: TableLike, y: Array) -> tuple[FeatureMatrix, Array]:
    if hasattr(model, "classes_"):
        codes = {label: code for code, label in enumerate(model.classes_.tolist())}
        y = np.array([codes.get(label, -1) for label in y.tolist()])
    return encode_features(get_input_schema(model), X, warn=False), y


def find_time_index(schema: Schema, X: FeatureMatrix) -> Floats | None:
    """Return the first encoded timestamp column that orders the rows, if there is one."""
    for index, column in schema.annotated_columns.items():
        if column.kind == "time" and isinstance(X, np.ndarray):
            microseconds = (X[:, index] + float(column.origin)) / (1000 if column.unit == "ns" else 1)
            timestamps = pa.array(microseconds.round(), from_pandas=True).cast(pa.int64())
            if is_time_index(timestamps.cast(pa.timestamp("us")), index == 0):
                return X[:, index].astype(np.float64)
    return None
