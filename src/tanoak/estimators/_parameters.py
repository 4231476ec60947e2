"""The types and constraints of the tree and forest parameters, and their translation for the engine."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._evaluation.scorers import is_scorer_name
from tanoak._model.forest import Criterion
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array
from tanoak._utils.param_validation import (
    ARRAY_LIKE,
    BOOLEAN,
    N_JOBS,
    NON_NEGATIVE_REAL,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    RANDOM_STATE,
    Constraint,
    Constraints,
    allow_instances,
    allow_integers,
    allow_options,
    allow_reals,
    is_integer,
)
from tanoak._utils.warnings import warn_user
from tanoak.tables.encoding._adapters import format_column_label
from tanoak.tables.encoding._matching import suggest_name

#: `vars(estimator)`. Trees and forests have different parameters, so the optional ones are read with `get`.
Parameters = Mapping[str, Any]

ClassificationCriterion = Literal["gini", "entropy", "log_loss"]
RegressionCriterion = Literal["squared_error", "friedman_mse", "absolute_error", "poisson"]
Algorithm = Literal["cart", "id3", "c45"]
MaxFeatures = int | float | Literal["sqrt", "log2"] | None

CLASSIFICATION_CRITERIA = {
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "log_loss": Criterion.ENTROPY,
}
REGRESSION_CRITERIA = {
    "squared_error": Criterion.SQUARED_ERROR,
    "friedman_mse": Criterion.SQUARED_ERROR,
    "absolute_error": Criterion.ABSOLUTE_ERROR,
    "poisson": Criterion.POISSON,
}
_REQUIRED_ALGORITHM = {
    "decimals": "id3",
    "pruning_confidence": "c45",
    "monotonic_cst": "cart",
    "max_leaf_nodes": "cart",
}
_DEFAULTS_WITHOUT_BOOTSTRAP = {
    "calibrate": False,
    "oob_score": False,
    "max_samples": None,
    "sampling": "uniform",
    "replace": True,
}
#: The value of each growth and sampling parameter for an estimator that does not have it.
FIT_DEFAULTS: dict[str, Any] = {
    "max_depth": None,
    "min_samples_split": 2,
    "min_samples_leaf": 1,
    "min_weight_fraction_leaf": 0.0,
    "max_features": None,
    "max_leaf_nodes": None,
    "min_impurity_decrease": 0.0,
    "ccp_alpha": 0.0,
    "monotonic_cst": None,
    "categorical_features": None,
    **_DEFAULTS_WITHOUT_BOOTSTRAP,
}
#: The engine counts in 32 bits, and no tree approaches this limit.
_MAX_COUNT = 2**30
#: Sums of targets must fit in a float64, and for impurities so must sums of their squares.
_MAX_TARGET, _MAX_SQUARABLE_TARGET = 1e295, 1e150

# The integer 1 is a count, so it is not accepted as the fraction 1.0.
_FRACTION = Constraint(
    lambda value: not isinstance(value, int | np.integer) and allow_reals(0, 1, "right").accepts(value),
    "a float in (0, 1]",
)
CLASS_WEIGHT = NONE | allow_instances(dict, list)

FOREST_CONSTRAINTS: Constraints = {
    "n_estimators": POSITIVE_INTEGER,
    "splitter": allow_options("best", "random"),
    "algorithm": allow_options(*get_args(Algorithm)),
    "decimals": NONE | allow_integers(-15, 15),
    "voting": allow_options("soft", "hard"),
    "max_depth": NONE | POSITIVE_INTEGER,
    "min_samples_split": allow_integers(2) | _FRACTION,
    "min_samples_leaf": POSITIVE_INTEGER | allow_reals(0, 1, "neither"),
    "min_weight_fraction_leaf": allow_reals(0, 0.5),
    "max_features": NONE | allow_options("sqrt", "log2") | POSITIVE_INTEGER | _FRACTION,
    "max_leaf_nodes": NONE | allow_integers(2),
    "min_impurity_decrease": NON_NEGATIVE_REAL,
    "ccp_alpha": NON_NEGATIVE_REAL,
    "pruning_confidence": NONE | allow_reals(0, 0.5, "right"),
    "monotonic_cst": NONE | ARRAY_LIKE | allow_instances(Mapping),
    "categorical_features": NONE | allow_options("from_dtype") | ARRAY_LIKE,
    "bootstrap": BOOLEAN,
    "replace": BOOLEAN,
    "max_samples": NONE | POSITIVE_INTEGER | POSITIVE_REAL,
    "oob_score": BOOLEAN
    | Constraint(is_scorer_name, "a name from sklearn.metrics.get_scorer_names()")
    | Constraint(callable, "a function of (y_true, y_pred)"),
    "calibrate": BOOLEAN,
    "device": allow_options("cpu", "cuda"),
    "n_jobs": N_JOBS,
    "random_state": RANDOM_STATE,
    "verbose": allow_integers(0) | BOOLEAN,
    "warm_start": BOOLEAN,
}


def validate_combinations(params: Parameters) -> None:
    """Raise ValueError if individually valid parameters are incompatible."""
    algorithm = params.get("algorithm", "cart")
    for name, required in _REQUIRED_ALGORITHM.items():
        if params.get(name) is not None and algorithm != required:
            raise ValueError(f"{name} works only with algorithm={required!r}, not algorithm={algorithm!r}.")
    if algorithm != "cart" and params.get("splitter") == "random":
        raise ValueError(f"splitter='random' works only with algorithm='cart', not algorithm={algorithm!r}.")
    if not params.get("bootstrap", True):
        for name, default in _DEFAULTS_WITHOUT_BOOTSTRAP.items():
            if params.get(name, default) != default:
                raise ValueError(
                    f"{name}={params[name]!r} needs bootstrap=True: with bootstrap=False every tree uses "
                    "every row. To sample without replacement, set bootstrap=True and replace=False."
                )


def resolve_max_features(max_features: MaxFeatures, n_features: int) -> int:
    """Resolve `max_features` to a count."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(n_features) if max_features == "sqrt" else math.log2(n_features)))
    if is_integer(max_features):
        return min(int(max_features), n_features)
    return max(1, int(max_features * n_features))


def keeps_category_order(params: Parameters) -> bool:
    """Return whether ordered categories are split by threshold. ID3 and C4.5 give each one a branch."""
    return bool(params.get("algorithm", "cart") == "cart")


def build_tree_params(
    params: Parameters, splitter: str, schema: Schema, n_rows: int, criterion: Criterion | None
) -> TreeParams:
    """Translate validated parameters for the engine. A forest family passes its own `criterion`."""

    def resolve_row_count(value: float) -> int:
        return min(int(value), _MAX_COUNT) if is_integer(value) else math.ceil(value * n_rows)

    def clip_limit(value: int | None) -> int | None:
        return None if value is None else min(int(value), _MAX_COUNT)

    is_cart = params.get("algorithm", "cart") == "cart"
    if criterion is None:
        criterion = (CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA)[
            params["criterion"] if is_cart else "entropy"
        ]
    return TreeParams(
        criterion=criterion,
        max_features=resolve_max_features(params["max_features"], len(schema.columns)),
        splitter=Splitter[(splitter if is_cart else params["algorithm"]).upper()],
        max_depth=clip_limit(params["max_depth"]),
        min_samples_split=max(2, resolve_row_count(params["min_samples_split"])),
        min_samples_leaf=resolve_row_count(params["min_samples_leaf"]),
        min_weight_fraction_leaf=float(params["min_weight_fraction_leaf"]),
        min_impurity_decrease=float(params["min_impurity_decrease"]),
        max_leaf_nodes=clip_limit(params["max_leaf_nodes"]),
        monotonic=resolve_monotonic_cst(params["monotonic_cst"], schema),
        balance_each_tree=params.get("class_weight") == "balanced_subsample" and bool(params["bootstrap"]),
    )


def validate_target(params: TreeParams, schema: Schema, y: Array) -> None:
    """Raise ValueError if the criterion or the monotonicity constraint does not support `y`."""
    if not schema.classes:
        _validate_magnitude(float(np.abs(y).max()))
    if params.criterion == Criterion.POISSON and (y.min() < 0 or not y.any(axis=0).all()):
        raise ValueError(
            "criterion='poisson' needs a non-negative y with at least one positive value in each output, "
            f"but y ranges from {y.min():g} to {y.max():g}."
        )
    if params.monotonic is not None and y.shape[1] > 1:
        raise ValueError(f"monotonic_cst works only with one output, but y has {y.shape[1]}.")
    if params.monotonic is not None and schema.classes and len(schema.classes[0]) > 2:
        raise ValueError(f"monotonic_cst works only with two classes, but y has {len(schema.classes[0])}.")


def _validate_magnitude(magnitude: float) -> None:
    if magnitude > _MAX_TARGET:
        raise ValueError(
            f"max(abs(y)) is {magnitude:.3g}, and sums overflow above {_MAX_TARGET:g}. Rescale y, "
            "or drop the rows in which such a value is a sentinel for missing data."
        )
    if magnitude and not 1 / _MAX_SQUARABLE_TARGET <= magnitude <= _MAX_SQUARABLE_TARGET:
        warn_user(
            f"max(abs(y)) is {magnitude:.3g}, whose square is out of range for float64. Predictions are "
            "valid, but impurities, importances and squared errors are not. Rescale y."
        )


def _order_named_constraints(directions: Mapping[object, object], schema: Schema) -> list[object]:
    """Return the direction of each feature, which is 0 unless `directions` has its name."""
    indices = {name: index for index, name in enumerate(schema.names)}
    result: list[object] = [0] * len(indices)
    for key, direction in directions.items():
        if schema.has_names:
            index = indices.get(name := format_column_label(key))
            hint = suggest_name(name, schema.names)
        else:
            index = int(key) if is_integer(key) and 0 <= key < len(result) else None
            hint = f" X has no column names, so use indices below {len(result)}."
        if index is None:
            raise ValueError(f"monotonic_cst has the key {key!r}, which is not a column of X.{hint}")
        if not (isinstance(direction, Real) and direction in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst[{key!r}] must be -1, 0 or 1, not {direction!r}.")
        result[index] = direction
    return result


def resolve_monotonic_cst(monotonic_cst: object, schema: Schema) -> tuple[int, ...] | None:
    if monotonic_cst is None:
        return None
    if isinstance(monotonic_cst, Mapping):
        monotonic_cst = _order_named_constraints(monotonic_cst, schema)
    directions = np.asarray(monotonic_cst)
    if directions.shape != (len(schema.columns),) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must have -1, 0 or 1 for each of the {len(schema.columns)} features, "
            f"not {monotonic_cst!r}."
        )
    for column, direction in zip(schema.columns, directions, strict=True):
        if direction and column.is_nominal:
            raise ValueError(
                f"monotonic_cst constrains {column.name!r}, whose categories have no order. "
                "Set its constraint to 0, or pass that column as an ordered categorical or as numbers."
            )
    return tuple(directions.astype(int).tolist())
