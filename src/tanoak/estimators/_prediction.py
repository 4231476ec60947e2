"""Prediction with a fitted tree or forest: encode the input, run the backend and decode the result."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from sklearn.exceptions import NotFittedError

from tanoak._engine.inference.predict import InfinityError, select_classes
from tanoak._model.calibrator import Calibrator
from tanoak._model.forest import Forest
from tanoak._model.node_statistics import convert_to_hard_votes
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import resolve_thread_count
from tanoak._utils.typing import FeatureMatrix, TableLike
from tanoak.estimators._backend import get_backend, to_host
from tanoak.tables.encoding import decode_target, encode_features, reject_infinity
from tanoak.tables.encoding._matching import warn_missing_names

if TYPE_CHECKING:
    from tanoak.estimators._base import BaseTreeEstimator

#: Below this many rows times trees, resolving `n_jobs` costs more than threads save.
_MIN_PARALLEL_TRAVERSALS = 2**15


def require_fitted(model: "BaseTreeEstimator") -> None:
    """Raise NotFittedError unless `model` is fitted."""
    if "forest_" not in model.__dict__:
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")


def get_thread_count(model: "BaseTreeEstimator") -> int:
    """Resolve the `n_jobs` of `model`."""
    return resolve_thread_count(vars(model).get("n_jobs"))


def get_voting_forest(model: "BaseTreeEstimator") -> Forest:
    """Return the forest whose mean leaf value is the prediction of `model`."""
    require_fitted(model)
    return convert_to_hard_votes(model.forest_) if vars(model).get("voting") == "hard" else model.forest_


def encode_input(model: "BaseTreeEstimator", X: TableLike) -> FeatureMatrix:
    """Return `X` as the host matrix that the trees of `model` split on."""
    require_fitted(model)
    return encode_features(model.schema_, to_host(X), True, type(model).__name__, model._expects_names)


def run_backend(
    model: "BaseTreeEstimator",
    method: Literal["predict_means", "predict_classes", "predict_leaves"],
    X: TableLike,
) -> Array:
    """Encode `X` and pass it to the predict method of the backend that `method` names."""
    # This is the path of a one-row prediction, so it inlines the functions above.
    state = model.__dict__
    if "forest_" not in state:
        require_fitted(model)
    forest, schema, backend = state["forest_"], state["schema_"], get_backend(state.get("device", "cpu"))
    if state.get("voting") == "hard" and method != "predict_leaves":
        forest = convert_to_hard_votes(forest)
    # Traversing a single row takes less time than the general checks would.
    if (
        type(X) is np.ndarray
        and X.shape == schema.numeric_row_shape
        and X.dtype.kind == "f"
        and backend.detects_infinity
    ):
        matrix, threads = X, 1
        if schema.has_names and model._expects_names:
            warn_missing_names(type(model).__name__)
    else:
        n_jobs = state.get("n_jobs")
        matrix = backend.encode_input(schema, X, type(model).__name__, model._expects_names, n_jobs)
        is_small = matrix.shape[0] * len(forest.starts) < _MIN_PARALLEL_TRAVERSALS
        threads = 1 if is_small else resolve_thread_count(n_jobs)
    try:
        result: Array = getattr(backend, method)(forest, matrix, threads)
        return result
    except InfinityError:
        reject_infinity(schema, matrix)
        raise


def split_outputs(forest: Forest, probabilities: Floats) -> list[Floats]:
    """Split concatenated class probabilities into one array per output."""
    return np.split(probabilities, np.cumsum(forest.n_classes)[:-1], axis=1)


def get_calibrators(model: object) -> tuple[Calibrator, ...]:
    """Return the calibrator of each output of a forest that was fitted with `calibrate=True`, or none."""
    calibrators: tuple[Calibrator, ...] = model.__dict__.get("calibrators_", ())
    return calibrators


def apply_calibrators(model: "BaseTreeEstimator", means: Floats) -> Floats:
    """Calibrate mean leaf values of shape (n_samples, n_values), if `model` has calibrators."""
    if not (calibrators := get_calibrators(model)):
        return means
    if len(calibrators) == 1:
        return calibrators[0].transform(means)
    outputs = zip(calibrators, split_outputs(model.forest_, means), strict=True)
    return np.hstack([calibrator.transform(probabilities) for calibrator, probabilities in outputs])


def decode_predictions(model: "BaseTreeEstimator", means: Floats) -> Array:
    """Convert mean leaf values of shape (n_samples, n_values) to what `predict` returns."""
    if not model.schema_.classes:
        values = means[:, 0] if model.n_outputs_ == 1 else means
        return decode_target(model.schema_, values) if model.schema_.label_dtype else values
    return decode_classes(model, select_classes(model.forest_, means))


def decode_classes(model: "BaseTreeEstimator", indices: Array) -> Array:
    """Convert class indices, with a column per output if there are several, to labels."""
    if indices.ndim == 1:
        labels: Array = model.classes_[indices]
        return labels
    return np.column_stack(list(map(np.take, model.classes_, indices.T)))
