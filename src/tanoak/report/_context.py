"""The models and rows that the sections analyze: the whole model, and the tanoak forest inside it."""

import copy
from typing import NamedTuple, TypedDict

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.leakage import has_supervised_preprocessing
from tanoak._evaluation.model_steps import list_steps
from tanoak._evaluation.splitters import SplitData
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.estimators import BaseTreeModel, TrainingData
from tanoak.estimators._fitting import has_training_fingerprint
from tanoak.report._row_labels import LabeledData, RowLabels
from tanoak.tables.encoding import EncodedMatrix, adapt_table, encode_features, learn_schema


class FitParams(TypedDict):
    """The keyword arguments that were passed to `fit`."""

    sample_weight: ColumnLike | None
    groups: ColumnLike | None


class ForestContext(NamedTuple):
    """A fitted tree or forest, and the rows to analyze it on."""

    forest: BaseTreeModel
    X: EncodedMatrix
    y: Array
    fit_params: FitParams
    #: Set only if `X` is the training data and its out-of-bag results are free of leakage.
    oob_data: TrainingData | None
    is_test: bool
    rows: RowLabels

    def select_rows(self, rows: Array) -> EncodedMatrix:
        """Return the rows of `X` at an index array or mask."""
        return EncodedMatrix(self.X.table[rows], self.X.schema)

    def truncate_forest(self, tree_count: int) -> "ForestContext":
        """Return a context whose forest has only the first `tree_count` trees."""
        if tree_count >= len(self.forest.forest_):
            return self
        forest = copy.copy(self.forest)
        forest.forest_ = forest.forest_.slice_trees(0, tree_count)
        return self._replace(forest=forest)


class ModelContext(NamedTuple):
    """A whole model, and rows in the user's columns."""

    estimator: BaseEstimator
    #: `estimator` with the training rows, or else with the test rows.
    model: ExplainedModel
    y: Array
    fit_params: FitParams
    #: The test rows that the model was not fitted on.
    test: SplitData | None
    #: The name of the target, or "".
    target: str


def create_forest_context(
    model: BaseEstimator, data: LabeledData, fit_params: FitParams, is_test: bool
) -> ForestContext | None:
    """Unwrap a search, pipeline or method. Return None unless it ends in a single tanoak tree or forest."""
    *transformers, final_step = list_steps(model)
    forest = getattr(final_step, "model_", final_step)
    if not isinstance(forest, BaseTreeModel):
        return None
    is_method = forest is not final_step
    has_oob, y = not has_supervised_preprocessing(model), data.y
    X = data.X
    for transformer in transformers:
        X = transformer.transform(X)
    if is_method:
        X, has_oob = final_step.features(X), has_oob and not final_step.uses_labels_
    encoded, training_data = encode_table(X, forest.schema_), None
    try:
        training_data = None if is_test else forest.encode_training_data(encoded, y, **fit_params)
    except ValueError:
        # A preceding step's `transform` can differ from its `fit_transform`.
        if forest is model and has_training_fingerprint(forest):
            raise
    has_oob &= bool(getattr(forest, "bootstrap", False))
    return ForestContext(
        forest, encoded, y, fit_params, training_data if has_oob else None, is_test, data.labels
    )


def encode_table(X: TableLike, schema: Schema | None = None) -> EncodedMatrix:
    """Encode `X` once for all sections, in a format that supports row indexing."""
    adapter = adapt_table(X)
    schema = schema or learn_schema(adapter)
    matrix = encode_features(schema, X if isinstance(X, EncodedMatrix) else adapter, warn=False)
    return EncodedMatrix(matrix if isinstance(matrix, np.ndarray) else matrix.tocsr(), schema)
