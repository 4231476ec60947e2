"""Apply scikit-learn's scorers, which take an estimator, to precomputed predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from tanoak._utils.arrays import Array, Floats

_ONE_VS_REST_AVERAGES = {"roc_auc": "macro", "roc_auc_ovr": "macro", "roc_auc_ovr_weighted": "weighted"}


@dataclass
class PassthroughClassifier(ClassifierMixin, BaseEstimator):
    """Presents the class probabilities that it receives as `X` as its predictions."""

    #: A list for several outputs, whose probabilities are concatenated.
    classes_: Array | list[Array]

    def predict_proba(self, y_proba: Floats) -> Floats | list[Floats]:
        if not isinstance(self.classes_, list):
            return y_proba
        return np.split(y_proba, np.cumsum(list(map(len, self.classes_)))[:-1], axis=1)

    def predict(self, y_proba: Floats) -> Array:
        if not isinstance(self.classes_, list):
            return np.asarray(self.classes_[y_proba.argmax(axis=1)])
        outputs = zip(self.classes_, self.predict_proba(y_proba), strict=True)
        return np.column_stack([classes[output.argmax(axis=1)] for classes, output in outputs])


class PassthroughRegressor(RegressorMixin, BaseEstimator):
    """Presents the outputs that it receives as `X`, one per column, as its predictions."""

    def predict(self, outputs: Floats) -> Floats:
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


def is_scorer_name(name: object) -> bool:
    """Return whether `name` names a scikit-learn scorer."""
    if not isinstance(name, str):
        return False
    from sklearn.metrics import get_scorer_names  # Slow to import.

    return name in get_scorer_names()


def apply_named_scorer(
    name: str, y: Array, outputs: Floats, classes: Sequence[Sequence[object]], weights: Floats | None = None
) -> float:
    """Score mean leaf values against the encoded `y`. `classes` has the labels of each output, if any."""
    from sklearn.metrics import get_scorer, roc_auc_score

    def score_outputs(estimator: BaseEstimator, outputs: Floats, y: Array, weights: Floats | None) -> float:
        keywords = {} if weights is None else {"sample_weight": weights}
        return float(get_scorer(name)(estimator, outputs, y, **keywords))

    if not classes:
        return score_outputs(PassthroughRegressor(), outputs, y[:, 0] if y.shape[1] == 1 else y, weights)
    if len(classes) > 1:
        indices = [np.arange(len(labels)) for labels in classes]
        return score_outputs(PassthroughClassifier(indices), outputs, y, weights)
    class_count, codes = len(classes[0]), y[:, 0]
    if name in _ONE_VS_REST_AVERAGES and class_count > 2:
        # A class without rows has no ROC curve.
        present, average = np.unique(codes), _ONE_VS_REST_AVERAGES[name]
        is_label = codes[:, None] == present
        return float(roc_auc_score(is_label, outputs[:, present], average=average, sample_weight=weights))
    if len(absent := np.setdiff1d(np.arange(class_count), codes)):
        # Scorers of probabilities require every class, so each absent one gets a row of zero weight.
        weights = np.r_[np.ones(len(codes)) if weights is None else weights, np.zeros(len(absent))]
        codes, outputs = np.r_[codes, absent], np.vstack([outputs, np.eye(class_count)[absent]])
    labels = np.array(classes[0])
    if class_count == 2 or labels.dtype.kind not in "iu":
        # The positive class of a scorer such as "f1" is the label 1, or else the second class.
        labels = np.arange(class_count) + (classes[0][0] == 1)
    return score_outputs(PassthroughClassifier(labels), outputs, labels[codes], weights)
