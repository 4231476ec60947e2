"""Any fitted model together with a table, in terms of the columns of that table."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from tanoak._evaluation.model_steps import list_steps
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import resolve_thread_count
from tanoak._utils.typing import TableLike
from tanoak.analysis._fitted_model import FeatureSelection, list_output_names, resolve_features
from tanoak.analysis._stages import (
    ColumnMap,
    Predictor,
    Stage,
    count_outputs,
    derive_schema_columns,
    describe_predictor,
    describe_transformer,
    find_sources,
)
from tanoak.analysis._table_edits import NativeTable, convert_to_native, select_columns
from tanoak.estimators._base import BaseTreeEstimator, BaseTreeModel
from tanoak.estimators._prediction import encode_input
from tanoak.tables._column_names import get_name_key
from tanoak.tables._schema.estimator_schema import get_input_schema
from tanoak.tables.encoding import EncodedMatrix, adapt_table, encode_features, encode_unchecked, learn_schema
from tanoak.tables.encoding._matching import get_matching_names, match_columns
from tanoak.tables.encoding._time_targets import convert_times_to_seconds


class ExplainedModel:
    """A fitted estimator, pipeline or search, and the rows to explain it on.

    The *user's columns* are the columns of `X` that the model was fitted on, in the training order.
    """

    def __init__(self, model: BaseEstimator, X: TableLike) -> None:
        self.steps = list_fitted_steps(model)
        self.table: NativeTable = convert_to_native(X)
        # A spike filter compares a row with its predecessors, so it runs before any row is copied or changed.
        while any(hasattr(step, "find_spikes") for step in self.steps[:-1]):
            self.table = convert_to_native(self.steps.pop(0).transform(self.table))
        *self.transformers, self.predictor = self.steps
        self.schema = get_input_schema(self.build_estimator())
        self.n_threads = resolve_thread_count(getattr(self.predictor, "n_jobs", None))
        # `positions` indexes `table` by user's column, and `feature_sources` indexes `names` by feature.
        self.names, self.positions, self.feature_sources = _match_user_columns(
            self.schema, self.table, self.steps[0]
        )

    @classmethod
    def from_encoded_rows(cls, model: BaseEstimator, X: TableLike) -> "ExplainedModel":
        """Like the constructor, but a bare forest is explained by its features, date parts included."""
        *transformers, predictor = list_fitted_steps(model)
        if isinstance(predictor, BaseTreeEstimator) and not transformers:
            X = EncodedMatrix(encode_input(predictor, X), predictor.schema_)
        return cls(model, X)

    def build_estimator(self, predictor: BaseEstimator | None = None) -> BaseEstimator:
        """Return the fitted estimator or pipeline that reads `table`, optionally with another final step."""
        steps = [*self.transformers, self.predictor if predictor is None else predictor]
        if len(steps) == 1:
            return steps[0]
        from sklearn.pipeline import Pipeline

        return Pipeline([(f"step{index}", step) for index, step in enumerate(steps)])

    def resolve_features(self, features: FeatureSelection) -> list[int]:
        """Return the index among the user's columns of each of `features`."""
        return resolve_features(features, self.names, self.schema.has_non_text_names)

    def transform_table(self, table: NativeTable) -> NativeTable:
        """Return the input of `predictor`."""
        for transformer in self.transformers:
            table = transformer.transform(table)
        return table

    @cached_property
    def final_description(self) -> Predictor | None:
        """The structure of `predictor`, or None if it is not a tanoak model."""
        return describe_predictor(self.predictor)

    @cached_property
    def description(self) -> Predictor | None:
        """The structure of the model from the user's columns on, or None if that of a step is unknown."""
        stages: list[Stage] = [ColumnMap(lambda table: table, self.feature_sources)]
        for step, next_step in zip(self.transformers, self.steps[1:], strict=True):
            if (step_stages := describe_transformer(step, count_outputs(stages, 0))) is None:
                return None
            stages += [*step_stages, *derive_schema_columns(next_step)]
        final = self.final_description
        return final and final._replace(stages=[*stages, *final.stages])

    def find_forest_sources(self) -> Array | None:
        """Return the user's column behind each feature of a final forest or tree.

        It is None for a forest family or another final step, and if a feature depends on several columns.
        """
        if not isinstance(self.predictor, BaseTreeModel) or self.description is None:
            return None
        return find_sources(self.description.stages, len(self.names))

    def predict_outputs(self, table: NativeTable) -> Floats:
        """Return the class probabilities or the numeric predictions, with shape (n_rows, n_outputs)."""
        features = self.transform_table(table)
        if self.final_description:
            return self.final_description.predict_outputs(features, self.n_threads)
        if not is_classifier(self.predictor):
            outputs = convert_times_to_seconds(np.asarray(self.predictor.predict(features)))
        elif hasattr(self.predictor, "predict_proba"):
            outputs = self.predictor.predict_proba(features)
        else:
            raise TypeError(f"forest ends in a {type(self.predictor).__name__}, which has no predict_proba.")
        outputs = np.hstack(outputs) if isinstance(outputs, list) else outputs
        return np.asarray(outputs, np.float64).reshape(len(outputs), -1)

    def list_output_names(self, n_outputs: int) -> list[str]:
        """Return the name of each of the `n_outputs` columns of `predict_outputs`."""
        if hasattr(self.predictor, "_get_explained_output"):
            return list(self.predictor._get_explained_output().names)
        classes = self.predictor.classes_ if is_classifier(self.predictor) else []
        return list_output_names(classes if isinstance(classes, list) else [classes], n_outputs)

    @cached_property
    def encoded_columns(self) -> EncodedMatrix:
        """The user's columns as numbers, with categories as codes."""
        has_schema = hasattr(self.steps[0], "schema_")
        known = self.schema.names if has_schema else []
        if known == self.names:
            return EncodedMatrix(encode_features(self.schema, self.table), self.schema.drop_target())
        indices = {name: index for index, name in enumerate(known)}
        others = [index for index, name in enumerate(self.names) if name not in indices]
        matrices, columns = [], list(self.schema.columns) if has_schema else []
        if has_schema:
            matrices.append(encode_features(self.schema, self.table))
        if others:
            table = select_columns(self.table, [self.positions[index] for index in others])
            schema = learn_schema(table)
            matrices.append(encode_unchecked(schema, table, False, "X", False))
            for index, column in zip(others, schema.columns, strict=True):
                indices[self.names[index]] = len(columns)
                columns.append(replace(column, name=self.names[index]))
        order = [indices[name] for name in self.names]
        matrix = np.hstack(matrices)[:, order] if has_schema else matrices[0]
        return EncodedMatrix(
            matrix, Schema([columns[index] for index in order], has_names=True, has_source_types=True)
        )


def list_fitted_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the steps of `model`, of which the last predicts. Raise unless it is fitted."""
    if not isinstance(model, BaseEstimator):
        raise TypeError(
            f"forest must be a fitted tanoak forest or tree. Got {type(model).__name__}. "
            "A fitted method, pipeline or search is also accepted."
        )
    steps = list_steps(getattr(model, "contrast_forest_", model))
    if not steps or not (hasattr(steps[-1], "predict") or hasattr(steps[-1], "_get_explained_output")):
        hint = " Fit the search with refit=True." * hasattr(model, "refit")
        raise TypeError(f"forest is a {type(model).__name__} that has no predict method.{hint}")
    check_is_fitted(steps[-1])
    return steps


def _match_user_columns(
    schema: Schema, table: NativeTable, step: BaseEstimator
) -> tuple[list[str], list[int], Array]:
    """Return `ExplainedModel.names`, `positions` and `feature_sources`."""
    adapter, config = adapt_table(table), schema.read_config
    # A dataframe's excluded columns are reported with no effect. Those of a file include its target.
    excluded = [] if config.get("digest") else config.get("columns", [])
    available = get_matching_names(schema, adapter) if schema.has_names else None
    if available is None and adapter.shape[1] == len(excluded) != len(schema.names):
        available = excluded
    has_optional_columns = config.get("columns") or hasattr(step, "transformers_")
    if available is None or isinstance(table, EncodedMatrix) or not has_optional_columns:
        identity = list(range(len(schema.names)))
        return (
            list(schema.names),
            match_columns(schema, adapter, type(step).__name__) or identity,
            np.array(identity),
        )
    by_key = {get_name_key(name): index for index, name in enumerate(available)}
    by_name = {name: index for index, name in enumerate(available)}

    def find_position(name: str) -> int | None:
        return by_name.get(name, by_key.get(get_name_key(name)))

    parts = config.get("parts", {})
    sources = [
        parts[name][0] if name in parts and find_position(name) is None else name for name in schema.names
    ]
    required = {
        name for name, column in zip(sources, schema.columns, strict=True) if column.source_type != "empty"
    }
    found = {name: find_position(name) for name in [*excluded, *sources]}
    if missing := [name for name in found if found[name] is None and name in required]:
        raise ValueError(f"X has no column {missing[0]!r}, which {type(step).__name__} was fitted on.")
    positions = {name: position for name, position in found.items() if position is not None}
    indices = {name: index for index, name in enumerate(positions)}
    # No output depends on an absent column, so any index serves for it.
    return list(positions), list(positions.values()), np.array([indices.get(name, 0) for name in sources])
