"""The stages of a fit, for the estimators and for the layers that distribute or share them.

`fit` is `prepare_fit`, then `ForestGrower.grow_trees`, then `finalize_fit`.
"""

import dataclasses
from typing import TYPE_CHECKING

from tanoak._engine.sampling import MIN_OOB_FRACTION
from tanoak._model.forest import Forest
from tanoak._model.schema import Schema
from tanoak._utils.param_validation import validate_parameters
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators._backend import RankedData, get_backend, to_host
from tanoak.estimators._growth import ForestGrower, PreparedFit
from tanoak.estimators._hashing import hash_rows
from tanoak.estimators._parameters import build_tree_params, validate_combinations, validate_target
from tanoak.estimators._prediction import get_thread_count
from tanoak.estimators._rounding import resolve_rounding_steps, round_features
from tanoak.estimators._row_sketch import create_row_sketch
from tanoak.estimators._sampling import draw_seed, validate_sample_weight
from tanoak.estimators._training_data import TrainingData, read_training_data

if TYPE_CHECKING:
    from tanoak.estimators._base import BaseTreeEstimator


def validate_model_parameters(model: "BaseTreeEstimator") -> None:
    """Validate each parameter of `model`, and their combination."""
    if model._criterion is not None and (device := vars(model).get("device", "cpu")) != "cpu":
        raise ValueError(
            f"{type(model).__name__} does not support the GPU (device={device!r}). Use device='cpu'."
        )
    validate_parameters(model)
    validate_combinations(model._get_fit_parameters())


def prepare_fit(
    model: "BaseTreeEstimator",
    X: TableLike,
    y: ColumnLike,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    *,
    schema: Schema | None = None,
    seed: int | None = None,
    min_oob_fraction: float = MIN_OOB_FRACTION,
) -> PreparedFit:
    """Validate, encode and rank the input of a fit. By default, learn `schema` from it and draw `seed`."""
    validate_model_parameters(model)
    seed = draw_seed(vars(model)["random_state"]) if seed is None else seed
    schema, data = read_training_data(model, seed, schema, X, y, sample_weight, groups, min_oob_fraction)
    model._validate_training_data(data, y)
    weights = validate_sample_weight(to_host(sample_weight), len(data.y))
    return PreparedFit(schema, data, _build_grower(model, schema, data), min_oob_fraction, weights)


def rebuild_grower(
    model: "BaseTreeEstimator", prepared: PreparedFit, groups: ColumnLike | None
) -> ForestGrower:
    """Apply the growth and sampling parameters of `model` to data that may have been ranked for another."""
    data, seed = prepared.data, draw_seed(vars(model)["random_state"])
    sampler = model._build_sampler(seed, data.y, data.sampler.weights, groups, prepared.min_oob_fraction)
    return _build_grower(model, prepared.schema, data._replace(sampler=sampler), prepared.grower.ranked_data)


def finalize_fit[Model: BaseTreeEstimator](model: Model, prepared: PreparedFit, forest: Forest) -> Model:
    """Set the fitted attributes of `model` from `forest`, which was grown from `prepared`."""
    assign_forest(model, prepared.schema, forest)
    data = prepared.data
    # A copy drops the per-row tables that sampling cached.
    model.sampler_, model.seed_ = dataclasses.replace(data.sampler), data.sampler.seed
    model._has_missing_values = prepared.grower.ranked_data.has_missing
    model._min_oob_fraction = prepared.min_oob_fraction
    row_hashes = hash_rows(data.X, get_thread_count(model))
    model._fingerprint = data._digest_row_hashes(row_hashes)
    model._row_sketch = create_row_sketch(row_hashes, data.y, data.sampler.weights)
    if vars(model).get("algorithm") == "id3":
        mask, decimals = data.nonzero_weight_mask, vars(model)["decimals"]
        model.rounding_steps_ = resolve_rounding_steps(data.X, prepared.schema, mask, decimals)
    model._evaluate_out_of_bag(prepared)
    model._compute_fitted_attributes(data)
    return model


def assign_forest[Model: BaseTreeEstimator](model: Model, schema: Schema, forest: Forest) -> Model:
    """Replace the fitted state of `model` with `schema` and `forest`, and no record of training data."""
    for name in [name for name in vars(model) if name.endswith("_") and not name.startswith("_")]:
        delattr(model, name)
    model.schema_, model.forest_, model._fingerprint, model._has_missing_values = schema, forest, "", True
    model.n_outputs_, model._row_sketch = forest.n_outputs, None
    schema.set_input_attributes(model)
    if schema.classes:
        labels = [schema.get_labels(output) for output in range(forest.n_outputs)]
        model.classes_ = labels if forest.n_outputs > 1 else labels[0]
        model.n_classes_ = list(forest.n_classes) if forest.n_outputs > 1 else forest.n_classes[0]
    return model


def has_training_fingerprint(model: "BaseTreeEstimator") -> bool:
    """Return whether all trees of `model` come from one training set, which it can therefore recognize."""
    return bool(model._fingerprint)


def _build_grower(
    model: "BaseTreeEstimator", schema: Schema, data: TrainingData, ranked_data: RankedData | None = None
) -> ForestGrower:
    params, mask = model._get_fit_parameters(), data.nonzero_weight_mask
    device, y = params.get("device", "cpu"), data.nonzero_weight_y
    splitter = params.get("splitter", model._splitter)
    tree_params = build_tree_params(params, splitter, schema, len(y), model._criterion)
    validate_target(tree_params, schema, y)
    if ranked_data is None:
        X = data.X
        if params.get("algorithm") == "id3":
            X = round_features(X, resolve_rounding_steps(X, schema, mask, params["decimals"]))
        threads = get_thread_count(model)
        ranked_data = get_backend(device).rank_features(schema, X, data.y, mask, tree_params, threads)
    confidence = params.get("pruning_confidence")
    return ForestGrower(ranked_data, tree_params, data.sampler, params["ccp_alpha"], confidence, device)
