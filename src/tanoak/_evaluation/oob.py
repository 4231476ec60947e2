"""Out-of-bag (OOB) scoring.

`outputs` are the mean leaf values of the trees that did not draw a row: class probabilities or regression
predictions. They are NaN for a row that every tree drew.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tanoak._evaluation.metrics import compute_default_score
from tanoak._utils.arrays import Array, Bools, Floats


class OOBPredictions(NamedTuple):
    """The scored rows of a single-output model, in the argument order of `compute_metrics`."""

    y_true: Array
    y_pred: Array
    #: Both are None for regression.
    classes: Array | None
    y_proba: Floats | None


def get_oob_outputs(model: object) -> Array | None:
    """Return the outputs that a fit with `oob_score=True` stored, or None."""
    return getattr(model, "oob_decision_function_", getattr(model, "oob_prediction_", None))


def compute_oob_mask(outputs: Array, sample_weight: Array | None = None) -> Bools:
    """Mark the rows that have an OOB output and a positive weight. Metrics weight these rows equally."""
    has_output: Bools = ~np.isnan(outputs.reshape(len(outputs), -1)[:, 0])
    return has_output if sample_weight is None else has_output & (sample_weight > 0)


def compute_oob_score(
    y: Array,
    outputs: Floats,
    classes: Sequence[Sequence[object]],
    sample_weight: Array | None = None,
    metric: bool | str | Callable[[Array, Array], float] = True,
) -> float:
    """Return `oob_score_`: the accuracy or R2, a named scorer's result, or `metric(y_true, y_pred)`.

    `y` is encoded, with one column per output. `classes` has each output's labels, or none for regression.
    """
    mask = compute_oob_mask(outputs, sample_weight)
    if not mask.any():
        return math.nan
    y_true = y[mask]
    if isinstance(metric, str):
        from tanoak._evaluation.scorers import apply_named_scorer  # Imports scikit-learn, which is slow.

        try:
            return apply_named_scorer(metric, y_true, outputs[mask], classes)
        except (ValueError, AttributeError) as error:
            task = "these classes" if classes else "this regression target"
            raise ValueError(f"oob_score={metric!r} cannot score {task}: {error}") from error
    y_pred = outputs
    if classes:
        probabilities = np.split(outputs, np.cumsum(list(map(len, classes)))[:-1], axis=1)
        y_pred = np.column_stack([y_proba.argmax(axis=1) for y_proba in probabilities])
    y_pred = y_pred[mask]
    if not callable(metric):
        return compute_default_score(y_true, y_pred, is_classification=bool(classes))
    return metric(y_true[:, 0], y_pred[:, 0]) if y.shape[1] == 1 else metric(y_true, y_pred)


def select_oob_predictions(
    y: Array, outputs: Array, classes: Array | None, sample_weight: Array | None = None
) -> OOBPredictions | None:
    """Return the targets and predictions of the scored rows, or None if there are no such rows."""
    mask = compute_oob_mask(outputs, sample_weight)
    if not mask.any():
        return None
    outputs = outputs.reshape(len(outputs), -1)[mask]
    if classes is None:
        return OOBPredictions(y[mask], outputs[:, 0], None, None)
    return OOBPredictions(y[mask], classes[outputs.argmax(axis=1)], classes, outputs)
