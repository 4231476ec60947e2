"""Find the input schema of a fitted estimator or pipeline."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from tanoak._evaluation.model_steps import list_steps
from tanoak._model.schema import Column, Schema
from tanoak.tables.options import TableError

if TYPE_CHECKING:
    import pyarrow as pa
    from sklearn.base import BaseEstimator


def get_first_step(model: "BaseEstimator") -> "BaseEstimator":
    """Return the first step of a (nested) pipeline or fitted search, or `model` if it is neither."""
    return list_steps(model)[0]


def get_last_step(model: "BaseEstimator") -> "BaseEstimator":
    """Return the final step of a (nested) pipeline or fitted search, or `model` if it is neither."""
    return list_steps(model)[-1]


def get_input_schema(model: "BaseEstimator") -> Schema:
    """Return the input schema of a fitted estimator. scikit-learn's encoders give their categories."""
    step, *later_steps = list_steps(model)
    if isinstance(schema := getattr(step, "schema_", None), Schema):
        return schema
    if not hasattr(step, "n_features_in_"):
        raise TableError(f"The model ({type(model).__name__}) has not been fitted. Call fit before using it.")
    names = getattr(step, "feature_names_in_", [f"x{index}" for index in range(step.n_features_in_)])
    known = _find_typed_inputs([step, *later_steps], {})
    columns = [replace(known.get(index, Column("")), name=str(name)) for index, name in enumerate(names)]
    return Schema(columns, has_names=hasattr(step, "feature_names_in_"))


def convert_model_input(model: "BaseEstimator", X: "pa.Table") -> Any:
    """Return the aligned table `X` in a container that the first step of `model` reads as it did in `fit`."""
    if hasattr(get_first_step(model), "schema_"):
        return X
    # To scikit-learn, a missing string is NaN in pandas and None in polars, which are different categories.
    missing = None if _has_none_category(model) else np.nan
    if get_input_schema(model).has_names:
        # A passthrough column of a ColumnTransformer fails on Arrow.
        if find_spec("polars") and (missing is None or not find_spec("pandas")):
            return nw.from_native(X, eager_only=True).to_polars()
        return X.to_pandas() if find_spec("pandas") else X
    columns = [(column.to_numpy(), column.is_null().to_numpy()) for column in X.columns]
    return np.column_stack(
        [
            np.where(is_null, np.array(missing, object), values) if values.dtype == object else values
            for values, is_null in columns
        ]
    )


def _has_none_category(estimator: "BaseEstimator") -> bool:
    for step in list_steps(estimator):
        parts = getattr(step, "transformers_", getattr(step, "transformer_list", ()))
        if any(None in values.tolist() for values in getattr(step, "categories_", ())) or any(
            _has_none_category(part[1]) for part in parts
        ):
            return True
    return False


def _find_typed_inputs(steps: list["BaseEstimator"], typed_outputs: dict[int, Column]) -> dict[int, Column]:
    """Return the inputs of `steps` that are not plain numbers, by index, given such outputs."""
    columns = typed_outputs
    for step in reversed(steps):
        if isinstance(schema := getattr(step, "schema_", None), Schema):
            names = schema.read_config.get("columns") or schema.names
            by_name = {column.name: column for column in schema.annotated_columns.values()}
            columns = {index: by_name[name] for index, name in enumerate(names) if name in by_name}
        elif hasattr(step, "categories_"):
            texts = [
                tuple(value for value in values if isinstance(value, str)) for values in step.categories_
            ]
            columns = {index: Column("", "category", values) for index, values in enumerate(texts) if values}
        elif hasattr(step, "transformers_"):
            columns = _find_column_transformer_inputs(step, columns)
        elif hasattr(step, "transformer_list"):
            parts = [_find_typed_inputs(list_steps(part), {}) for _, part in step.transformer_list]
            columns = {index: column for part in parts for index, column in part.items()}
        elif hasattr(step, "statistics_"):
            kept = np.flatnonzero((step.statistics_ == step.statistics_) | step.keep_empty_features).tolist()
            columns = {index: columns[offset] for offset, index in enumerate(kept) if offset in columns}
        elif getattr(step, "func", True) is not None:
            columns = {}
    return columns


def _find_column_transformer_inputs(
    step: "BaseEstimator", typed_outputs: dict[int, Column]
) -> dict[int, Column]:
    # No step reads a dropped column, so it may hold anything.
    columns = dict.fromkeys(range(step.n_features_in_), Column("", source_type="empty"))
    for name, part, _ in step.transformers_:
        outputs = range(*step.output_indices_[name].indices(sys.maxsize))
        own_outputs = {
            index - outputs.start: column for index, column in typed_outputs.items() if index in outputs
        }
        typed = _find_typed_inputs(list_steps(part), own_outputs) if outputs else {}
        for offset, index in enumerate(step._transformer_to_input_indices[name] if outputs else ()):
            if offset in typed or columns[index].source_type == "empty":
                columns[index] = typed.get(offset, Column(""))
    return columns


def update_read_config(model: "BaseEstimator", entries: Mapping[str, object]) -> None:
    """Add JSON values to the `read_config` of the input schema. A scikit-learn estimator has none."""
    step = get_first_step(model)
    if hasattr(step, "schema_"):
        step.schema_ = replace(step.schema_, read_config={**step.schema_.read_config, **entries})
