"""Consistency checks of the objects that a model file contains."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tanoak._model.forest import Forest
from tanoak._model.schema import Schema
from tanoak._utils.param_validation import validate_parameters
from tanoak.persist._container import require_valid

if TYPE_CHECKING:
    from tanoak._engine.sampling import Sampler


def is_fitted(item: object) -> bool:
    """Return whether an estimator is fitted, by scikit-learn's convention."""
    if hasattr(item, "__sklearn_is_fitted__"):
        return bool(item.__sklearn_is_fitted__())
    return any(name.endswith("_") for name in getattr(item, "__dict__", ()))


def validate_object(item: Any) -> None:
    """Raise unless `item` is consistent. The objects that it refers to are already validated."""
    state, class_name = getattr(item, "__dict__", {}), type(item).__name__
    if class_name == "Sampler":
        _validate_sampler(item)
    if class_name == "Pipeline":
        require_valid(item.memory is None, "a Pipeline's memory is not None")
    if class_name == "OneHotEncoder" and is_fitted(item):
        _validate_one_hot_encoder(item)
    validate_parameters(item)
    if hasattr(item, "_parameter_constraints"):
        item._validate_params()
    if "forest_" in state and "schema_" in state:
        _validate_fitted_attributes(state["forest_"], state["schema_"], state)
    # An estimator that is only another's parameter has no fitted attributes.
    if hasattr(item, "_validate_loaded_state") and (not hasattr(item, "fit") or is_fitted(item)):
        item._validate_loaded_state()


def _validate_sampler(sampler: Sampler) -> None:
    per_row_arrays = sampler.weights, sampler.strata, sampler.groups
    require_valid(all(array is None for array in per_row_arrays), "a Sampler contains per-row data")
    require_valid(sampler.exclusion_rate == 0, "an unweighted Sampler has a nonzero exclusion_rate")
    (sample_size,) = (1,) if sampler.sample_sizes is None else sampler.sample_sizes
    for name, count in {"n_rows": sampler.n_rows, "sample_sizes": sample_size}.items():
        require_valid(0 < operator.index(count) < 2**31, f"Sampler.{name}={count} is out of range")
    require_valid(0 <= operator.index(sampler.seed) < 2**63, f"Sampler.seed={sampler.seed} is out of range")


def _validate_one_hot_encoder(encoder: Any) -> None:
    """SciPy trusts the column indices that `transform` computes, so compute each category's here."""
    for feature, (categories, width) in enumerate(
        zip(encoder.categories_, encoder._n_features_outs, strict=True)
    ):
        columns = np.arange(len(categories))
        if encoder._infrequent_enabled:
            if (infrequent := encoder._infrequent_indices[feature]) is not None:
                require_valid(infrequent[0] in columns, "an infrequent category's index is out of range")
            if (mapping := encoder._default_to_infrequent_mappings[feature]) is not None:
                columns = mapping[columns]
        if (dropped := encoder._drop_idx_after_grouping) is not None:
            require_valid(dropped.shape == (len(encoder.categories_),), "drop has the wrong shape")
            if dropped[feature] is not None:
                columns = columns[columns != dropped[feature]]
                columns = columns - (columns > dropped[feature])
        is_in_range = operator.index(width) >= 0 and ((columns >= 0) & (columns < width)).all()
        require_valid(is_in_range, "a OneHotEncoder has a column index that is out of range")


def _validate_fitted_attributes(forest: Forest, schema: Schema, state: dict[str, Any]) -> None:
    require_valid(type(forest) is Forest and type(schema) is Schema, "forest_ or schema_ has the wrong type")
    has_same_columns = np.array_equal(forest.category_counts, schema.category_counts)
    require_valid(has_same_columns, "forest_ and schema_ have different columns")
    has_same_classes = forest.n_classes == tuple(map(len, schema.classes))
    require_valid(has_same_classes, "forest_ and schema_ have different classes")
    for name, expected in {"n_features_in_": len(schema.columns), "n_outputs_": forest.n_outputs}.items():
        actual = state.get(name, expected)
        require_valid(actual == expected, f"{name}={actual!r}, but the trees have {expected}")
    if "feature_names_in_" in state:
        names = state["feature_names_in_"].tolist()
        require_valid(names == schema.names, "feature_names_in_ does not match schema_")
    if "classes_" in state:
        labels = state["classes_"] if len(schema.classes) > 1 else [state["classes_"]]
        shapes = [array.shape for array in labels]
        require_valid(shapes == [(count,) for count in forest.n_classes], "classes_ does not match forest_")
