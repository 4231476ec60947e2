"""Predict a class from a threshold on its probability, instead of the most probable class."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._model.schema import format_category
from tanoak._utils.arrays import Array, Floats
from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.workflows._estimators import get_class_labels


class ThresholdRule(NamedTuple):
    """Selects one class if its probability is at least `probability`, and otherwise the best other class."""

    class_index: int
    probability: float
    description: str

    def select_classes(self, y_proba: Floats) -> Array:
        """Return the index of each row's class."""
        scores = y_proba.copy()
        scores[:, self.class_index] = np.where(y_proba[:, self.class_index] >= self.probability, 2, -1)
        return np.asarray(scores.argmax(axis=1))


def resolve_threshold(model: BaseEstimator, threshold: float | tuple[object, float]) -> ThresholdRule:
    """Validate the `threshold` of `predict_file` against the classes of `model`."""
    label, probability = threshold if isinstance(threshold, tuple) else (None, threshold)
    labels, subject = list(map(format_category, get_class_labels(model))), f"threshold={probability:g}"
    if len(labels) < 2 or not hasattr(model, "predict_proba"):
        raise ValueError(f"{subject} requires a classifier with probabilities, not a {type(model).__name__}.")
    if not 0 <= probability <= 1:
        raise ValueError(f"{subject} must be a probability between 0 and 1, such as 0.3.")
    choices = format_list(map(quote_value, labels))
    if label is None and len(labels) > 2:
        raise ValueError(
            f"{subject} requires a label, as in {labels[0]}={probability:g}, because the model has more than "
            f"two classes: {choices}."
        )
    label = labels[1] if label is None else format_category(label)
    if label not in labels:
        raise ValueError(f"{subject} is for {quote_value(label)}, which is not one of the classes {choices}.")
    description = f"The prediction is {quote_value(label)} where its probability is at least {probability:g}"
    return ThresholdRule(labels.index(label), probability, description)
