"""Round the numeric features for ID3, which gives each distinct value a branch."""

import numpy as np

from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.typing import FeatureMatrix

#: A feature with at most this many distinct values is discrete already.
_MAX_DISCRETE_VALUES = 20
#: This gives a normal distribution about a dozen values. Fewer lose information, and more leave each
#: branch too few rows.
_STEPS_PER_INTERQUARTILE_RANGE = 3
_STEP_MANTISSAS = np.array([1, 2, 5, 10])


def resolve_rounding_steps(
    X: FeatureMatrix, schema: Schema, row_mask: Bools | None, decimals: int | None
) -> Floats:
    """Return the step to whose multiples each feature is rounded, or 0 for a feature that is not.

    Without `decimals`, the steps follow from `X` alone, so out-of-bag results stay valid.
    """
    steps = np.zeros(X.shape[1])
    if decimals is not None:
        steps[[column.is_passthrough and not column.unit for column in schema.columns]] = 10.0**-decimals
        return steps
    rows = X if row_mask is None else X[row_mask]
    if isinstance(rows, np.ndarray):
        columns = list(rows.T)
    else:
        rows = rows.tocsc()
        stored = np.split(rows.data, rows.indptr[1:-1])
        columns = [np.append(values, [0] * (len(values) < rows.shape[0])) for values in stored]
    for index, (column, values) in enumerate(zip(schema.columns, columns, strict=True)):
        if column.kind != "category" and len(values) > _MAX_DISCRETE_VALUES:
            steps[index] = _choose_step(values)
    return steps


def _choose_step(values: Array) -> float:
    """Return 1, 2 or 5 times a power of ten. Distinct values count once, so a frequent zero has no effect."""
    distinct = np.unique(values[values == values]).astype(np.float64)
    if len(distinct) <= _MAX_DISCRETE_VALUES:
        return 0.0
    low, high = np.quantile(distinct / _STEPS_PER_INTERQUARTILE_RANGE, [0.25, 0.75], method="nearest")
    if not high - low > np.finfo(np.float64).tiny:
        return 0.0
    exponent, fraction = divmod(np.log10(high - low), 1)
    return float(f"{_STEP_MANTISSAS[np.abs(np.log10(_STEP_MANTISSAS) - fraction).argmin()]}e{exponent:.0f}")


def round_features(X: FeatureMatrix, steps: Floats) -> FeatureMatrix:
    """Round each feature to the multiples of its step."""
    if isinstance(X, np.ndarray):
        return _round_values(X, steps)
    matrix = X.tocsc()
    rounded = _round_values(matrix.data, np.repeat(steps, np.diff(matrix.indptr)))
    return type(matrix)((rounded, matrix.indices, matrix.indptr), shape=X.shape)


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def _round_values(values: Array, steps: Floats) -> Floats:
    """Halves round down, as they go left at a threshold, so a row has the same path in fit and predict."""
    # The reciprocal of a fractional step is an integer, and dividing by it gives the nearest float.
    multipliers, divisors = np.maximum(steps, 1), np.maximum(np.rint(1 / steps), 1)
    counts = np.floor(values * divisors / multipliers)
    low, high = (count * multipliers / divisors for count in (counts, counts + 1))
    return np.where(np.abs(counts) < 2**52, np.where(values <= low / 2 + high / 2, low, high), values)


def describe_rounding(model: object) -> dict[str, str]:
    """Return the steps that a fitted tree, forest or method chose, as text, by feature name."""
    state = vars(getattr(model, "model_", model))
    if "rounding_steps_" not in state or state["decimals"] is not None:
        return {}
    pairs = zip(state["schema_"].columns, state["rounding_steps_"], strict=True)
    return {column.name: f"{step:g} {column.unit}".rstrip() for column, step in pairs if step}
