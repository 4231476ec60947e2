"""Read the validation that a method or AutoForest ran during its own fit."""

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.leakage import has_supervised_preprocessing
from tanoak._evaluation.metrics import MetricReport, compute_baseline_metrics
from tanoak._utils.arrays import Array


def get_validation_metrics(
    model: BaseEstimator, final_step: BaseEstimator, y: Array, weights: Array | None
) -> MetricReport | None:
    """Return the metrics with a "baseline", unless a step before `final_step` may have leaked the target."""
    score, classes = getattr(final_step, "validation_score_", np.nan), getattr(model, "classes_", None)
    if np.isnan(score) or has_supervised_preprocessing(model):
        return None
    metrics: MetricReport = {"r2" if classes is None else "accuracy": float(score)}
    if classes is not None and hasattr(final_step, "validation_recall_"):
        columns = (
            classes.tolist(),
            final_step.validation_recall_.tolist(),
            final_step.validation_support_.tolist(),
        )
        metrics["classes"] = [
            {"label": label, "recall": recall, "rows": rows}
            for label, recall, rows in zip(*columns, strict=True)
        ]
    return metrics | {"baseline": compute_baseline_metrics(y, y, classes, weights)}
