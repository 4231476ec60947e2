"""The metrics that a study records, and the one that it ranks by."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.metrics import compute_classification_metrics, compute_regression_metrics
from tanoak._evaluation.oob import OOBPredictions
from tanoak._evaluation.scorers import PassthroughClassifier, PassthroughRegressor
from tanoak._utils.arrays import Array
from tanoak._utils.typing import TableLike

RunScores = dict[str, float]
#: Called as `scorer(estimator, X, y)`.
Scorer = Callable[..., float]

#: Every run records all of these. The first is the default. The labels are part of the checkpoint key.
CLASSIFICATION_METRIC_LABELS = {
    "accuracy": "accuracy",
    "error": "error rate",
    "precision": "macro precision",
    "recall": "macro recall",
    "f_score": "macro F-score",
}
REGRESSION_METRIC_LABELS = {
    "r2": "R2",
    "error": "mean squared error",
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE (%)",
}
_CUSTOM_SCORER_NAME = "score"
_LOSS_NAMES = ("error", "rmse", "mae", "mape")


class StudyMetric(NamedTuple):
    """The metric that a study ranks by."""

    name: str
    label: str
    #: 1 if higher is better, otherwise -1.
    sign: int
    is_classification: bool
    #: Set for a metric that is not built in.
    scorer: Scorer | None = None

    def score_model(self, model: BaseEstimator, X: TableLike, y: Array) -> RunScores:
        """Return this metric and the built-in metrics of a fitted model."""
        y_pred = np.asarray(model.predict(X)).reshape(len(y))
        if self.is_classification:
            report = compute_classification_metrics(y, y_pred, [])
            scores = {"accuracy": report["accuracy"], "error": 1 - report["accuracy"], **report["macro"]}
        else:
            report = compute_regression_metrics(y, y_pred)
            report["error"] = report["rmse"] ** 2
            scores = {name: report[name] for name in REGRESSION_METRIC_LABELS}
        if self.scorer is not None:
            scores[self.name] = self.scorer(model, X, y)
        return {name: math.nan if value is None else float(value) for name, value in scores.items()}

    def score_oob_predictions(self, predictions: OOBPredictions) -> RunScores:
        """Return the same metrics for precomputed predictions."""
        y_true, y_pred, classes, y_proba = predictions
        if classes is None or y_proba is None:
            return self.score_model(PassthroughRegressor(), y_pred[:, None], y_true)
        return self.score_model(PassthroughClassifier(classes), y_proba, y_true)

    def score_constant(self, y_train: Array, y_true: Array) -> RunScores:
        """Return the metrics on `y_true` of the class frequencies or the mean of `y_train`."""
        # A custom scorer may read the features or the attributes of a model.
        metric = self._replace(scorer=None) if self.name == _CUSTOM_SCORER_NAME else self
        if not self.is_classification:
            mean = np.mean(y_train, dtype=np.float64)
            return metric.score_model(PassthroughRegressor(), np.full((len(y_true), 1), mean), y_true)
        classes, counts = np.unique(y_train, return_counts=True)
        y_proba = np.broadcast_to(counts / len(y_train), (len(y_true), len(classes)))
        return metric.score_model(PassthroughClassifier(classes), y_proba, y_true)

    def derive_scores(self, default_score: float, y: Array) -> RunScores:
        """Return the metrics that follow from the accuracy or R2 alone."""
        if self.is_classification:
            return {"accuracy": default_score, "error": 1 - default_score}
        error = (1 - default_score) * float(np.var(y.astype(np.float64)))
        return {"r2": default_score, "error": error, "rmse": math.sqrt(error)}


def resolve_metric(scoring: str | Scorer | None, is_classification: bool) -> StudyMetric:
    """Resolve a built-in metric name, a scikit-learn scorer name or a scorer."""
    labels = CLASSIFICATION_METRIC_LABELS if is_classification else REGRESSION_METRIC_LABELS
    name = next(iter(labels)) if scoring is None else scoring
    if callable(name):
        return StudyMetric(_CUSTOM_SCORER_NAME, "score", 1, is_classification, name)
    if isinstance(name, str) and name in labels:
        return StudyMetric(name, labels[name], -1 if name in _LOSS_NAMES else 1, is_classification)
    from sklearn.metrics import get_scorer, get_scorer_names  # Slow to import.

    if name not in get_scorer_names() or name in CLASSIFICATION_METRIC_LABELS | REGRESSION_METRIC_LABELS:
        task, example = (
            ("classification", "roc_auc") if is_classification else ("regression", "neg_max_error")
        )
        raise ValueError(
            f"scoring={name!r} is not a {task} metric. Use {', '.join(labels)}, or a scikit-learn scorer "
            f"name such as {example}."
        )
    return StudyMetric(name, name, 1, is_classification, get_scorer(name))
