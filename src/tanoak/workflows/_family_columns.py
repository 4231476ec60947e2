"""The columns that `predict_file` appends for a survival, causal or isolation forest."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator

from tanoak._evaluation.model_steps import list_steps
from tanoak._model.schema import format_category
from tanoak._utils.arrays import Array
from tanoak._utils.thread_pool import split_range
from tanoak.analysis.anomalies import compute_anomaly_scores
from tanoak.analysis.effect_summary import COVERAGE
from tanoak.analysis.survival_summary import find_median_times
from tanoak.tables._schema.estimator_schema import convert_model_input, get_last_step
from tanoak.workflows._families import get_family

type ColumnPredictor = Callable[[pa.Table], dict[str, pa.Array]]

#: A median is rounded up to one of this many event times, so that a row costs the same after any fit.
_MAX_MEDIAN_TIMES = 1024
_ROWS_PER_BATCH = 2048


def create_family_predictor(
    model: BaseEstimator, coverage: float | None, times: Sequence[float], has_client: bool
) -> ColumnPredictor:
    """Return the function that predicts one batch, or raise ValueError for an unsupported option."""
    family, forest = get_family(model), get_last_step(model)
    if has_client:
        raise ValueError(f"{type(forest).__name__} does not support a Dask cluster. Predict without one.")
    if coverage is not None and family != "causal":
        raise ValueError(
            f"coverage={coverage:g} does not apply to {type(forest).__name__}, which has no intervals."
        )
    for time in times:
        if not 0 <= time <= (longest := forest.unique_times_[-1]):
            raise ValueError(
                f"times={time:g} must be between 0 and {longest:g}, the longest time in training."
            )
    predict_columns = {
        "survival": functools.partial(_predict_survival, forest, times),
        "causal": functools.partial(_predict_effects, forest, coverage or COVERAGE),
        "anomaly": functools.partial(_predict_anomalies, forest),
    }[family]

    def predict_batch(X: pa.Table) -> dict[str, pa.Array]:
        features = convert_model_input(model, X)
        for step in list_steps(model)[:-1]:
            features = step.transform(features)
        return {
            name: pa.array(values, from_pandas=True) for name, values in predict_columns(features).items()
        }

    return predict_batch


def _predict_survival(forest: BaseEstimator, times: Sequence[float], X: Any) -> dict[str, Array]:
    columns = {"risk": forest.predict(X)}
    if forest.hazard_steps_ is None:
        if times:
            raise ValueError(f"times={times[0]:g} needs survival curves, which low_memory=True discarded.")
        return columns
    event_times = forest.unique_times_[forest.is_event_time_]
    grid = event_times[::-1][:: -(-len(event_times) // _MAX_MEDIAN_TIMES)][::-1]
    medians = [
        find_median_times(grid, forest.predict_survival_function(X[rows], times=grid))
        for rows in split_range(len(columns["risk"]), _ROWS_PER_BATCH)
    ]
    columns["median_time"] = np.concatenate(medians)
    if times:
        names = [f"survival_{format_category(float(time))}" for time in times]
        columns |= zip(names, forest.predict_survival_function(X, times=times).T.round(12), strict=True)
    return columns


def _predict_effects(forest: BaseEstimator, coverage: float, X: object) -> dict[str, Array]:
    lower, upper = forest.predict_interval(X, coverage).T
    return {"effect": forest.predict(X), "lower": lower, "upper": upper}


def _predict_anomalies(forest: BaseEstimator, X: Any) -> dict[str, Array]:
    scores = compute_anomaly_scores(forest, X)
    return {"anomaly_score": scores, "is_anomaly": scores > -forest.offset_}
