"""Classification and regression metrics in NumPy, because `sklearn.metrics` is slow to import."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tanoak._utils.arrays import Array, Floats

#: Metric values by name, as JSON values. The keys are those of the `--json` output.
MetricReport = dict[str, Any]
_CLASS_METRIC_NAMES = ("precision", "recall", "f_score")


def compute_accuracy(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the weighted fraction of rows in which every output is predicted correctly."""
    is_correct = (y_true == y_pred).reshape(len(y_true), -1).all(axis=1)
    return float(np.average(is_correct, weights=sample_weight))


def compute_r2(y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> float:
    """Return the coefficient of determination, averaged over the outputs.

    As in scikit-learn, a constant target scores 1 if it is predicted exactly and 0 otherwise, and fewer
    than two rows score NaN.
    """
    y_true, y_pred = (np.asarray(values, np.float64).reshape(len(values), -1) for values in (y_true, y_pred))
    if y_true.shape != y_pred.shape:
        raise ValueError(f"y has shape {y_true.shape}, but the predictions have shape {y_pred.shape}.")
    if len(y_true) < 2:
        return math.nan
    if sample_weight is not None:
        y_true, y_pred, sample_weight = (a[sample_weight > 0] for a in (y_true, y_pred, sample_weight))
    # Scaling by a power of two is exact, and prevents overflow and underflow in the squares.
    exponent = np.frexp(np.abs(y_true).max(axis=0))[1]
    y_true, y_pred = np.ldexp(y_true, -exponent), np.ldexp(y_pred, -exponent)
    # Subtracting one row makes the variance of a constant target exactly zero.
    shifted = y_true - y_true[0]
    errors = np.average(np.square(y_true - y_pred), 0, sample_weight)
    variances = np.average(np.square(shifted - np.average(shifted, 0, sample_weight)), 0, sample_weight)
    return float(np.mean([1 - e / v if v else float(e == 0) for e, v in zip(errors, variances, strict=True)]))


def compute_default_score(
    y_true: Array, y_pred: Array, sample_weight: Array | None = None, *, is_classification: bool
) -> float:
    """Return the metric of an estimator's `score` method: accuracy or R2."""
    return (compute_accuracy if is_classification else compute_r2)(y_true, y_pred, sample_weight)


def compute_metrics(
    y_true: Array,
    y_pred: Array,
    classes: Array | None = None,
    y_proba: Floats | None = None,
    sample_weight: Array | None = None,
) -> MetricReport:
    """Return the classification metrics of one output, or its regression metrics if `classes` is None."""
    if classes is None:
        return compute_regression_metrics(y_true, y_pred, sample_weight)
    return compute_classification_metrics(y_true, y_pred, classes.tolist(), y_proba, sample_weight)


def compute_baseline_metrics(
    y_train: Array, y_true: Array, classes: Array | None = None, sample_weight: Array | None = None
) -> MetricReport:
    """Return the metrics on `y_true` of a constant: the most frequent class of `y_train`, or its mean."""
    if classes is None:
        constant = np.mean(y_train, keepdims=True, dtype=np.float64)
    else:
        constant = np.array([Counter(y_train.tolist()).most_common(1)[0][0]], object)
    report = compute_metrics(y_true, constant.repeat(len(y_true)), classes, None, sample_weight)
    names = ("r2", "rmse", "mae") if classes is None else ("accuracy", "macro")
    return {"constant": constant.item(), **{name: report[name] for name in names}}


def compute_classification_metrics(
    y_true: Array,
    y_pred: Array,
    classes: Sequence[object],
    y_proba: Floats | None = None,
    sample_weight: Array | None = None,
) -> MetricReport:
    """Return accuracy, precision, recall, F-score, the confusion matrix, ROC AUC and log loss.

    `y_proba` has one column for each of `classes`. Labels that are not in `classes` are appended to them.
    A metric with a zero denominator is 0, and macro averages exclude classes that never occur.
    """
    label_codes = {label: code for code, label in enumerate(classes)}
    true_codes, predicted_codes = (
        np.array([label_codes.setdefault(label, len(label_codes)) for label in labels.tolist()], np.intp)
        for labels in (y_true, y_pred)
    )
    n_classes = len(label_codes)
    pair_codes = true_codes * n_classes + predicted_codes
    confusion = np.bincount(pair_codes, sample_weight, n_classes**2).reshape(n_classes, n_classes)
    correct, support, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    denominators = np.array([predicted, support, (support + predicted) / 2])
    per_class = np.divide(correct, denominators, out=np.zeros(denominators.shape), where=denominators > 0)
    accuracy = float(correct.sum() / support.sum())
    return {
        "rows": len(true_codes),
        "accuracy": accuracy,
        "auc": None if y_proba is None else _compute_auc(true_codes, y_proba, sample_weight),
        "log_loss": None if y_proba is None else _compute_log_loss(true_codes, y_proba, sample_weight),
        # Each error is one false positive and one false negative, so micro averages equal the accuracy.
        "micro": dict.fromkeys(_CLASS_METRIC_NAMES, accuracy),
        "macro": _name_class_metrics(per_class[:, support + predicted > 0].mean(axis=1)),
        "classes": [
            {"label": label, **_name_class_metrics(per_class[:, code]), "rows": support[code].item()}
            for label, code in label_codes.items()
        ],
        "confusion": confusion.tolist(),
    }


def compute_regression_metrics(
    y_true: Array, y_pred: Array, sample_weight: Array | None = None
) -> MetricReport:
    """Return R2, RMSE, MAE and MAPE. MAPE is in percent, and excludes the rows where `y_true` is zero."""
    y_true = y_true.astype(np.float64)
    r2 = compute_r2(y_true, y_pred, sample_weight)
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    errors, is_nonzero = np.abs(y_true - y_pred), y_true != 0
    relative_errors, mape_weights = errors[is_nonzero] / np.abs(y_true[is_nonzero]), weights[is_nonzero]
    return {
        "rows": len(y_true),
        "r2": None if math.isnan(r2) else r2,
        "rmse": float(np.sqrt(np.average(errors**2, weights=weights))),
        "mae": float(np.average(errors, weights=weights)),
        "mape": float(100 * np.average(relative_errors, 0, mape_weights)) if mape_weights.any() else None,
        "zeros_left_out_of_mape": int(len(y_true) - is_nonzero.sum()),
    }


def _name_class_metrics(values: Floats) -> dict[str, float]:
    return dict(zip(_CLASS_METRIC_NAMES, values.tolist(), strict=True))


def _compute_log_loss(true_codes: Array, y_proba: Floats, sample_weight: Array | None) -> float:
    """Clip at machine epsilon, as scikit-learn does. A label without a column has the probability 0."""
    has_column = true_codes < y_proba.shape[1]
    probabilities = np.where(has_column, y_proba[np.arange(len(y_proba)), true_codes * has_column], 0)
    return float(np.average(-np.log(probabilities.clip(min=np.finfo(np.float64).eps)), weights=sample_weight))


def _compute_auc(true_codes: Array, y_proba: Floats, sample_weight: Array | None) -> float | None:
    """Return the macro average of the one-vs-rest areas under the ROC curve."""
    weights = np.ones(len(true_codes)) if sample_weight is None else sample_weight
    areas = []
    is_binary = y_proba.shape[1] == 2 and true_codes.max() < 2
    for code in [1] if is_binary else range(y_proba.shape[1]):
        ranks, is_positive = np.unique(y_proba[:, code], return_inverse=True)[1], true_codes == code
        positives, negatives = (np.bincount(ranks, weights * mask) for mask in (is_positive, ~is_positive))
        if positives.any() and negatives.any():
            # A concordant pair counts 1 and a tied pair 1/2.
            concordant = (positives * (negatives.cumsum() - negatives / 2)).sum()
            areas.append(concordant / (positives.sum() * negatives.sum()))
    return float(np.mean(areas)) if areas else None
