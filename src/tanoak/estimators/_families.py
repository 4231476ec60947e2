"""Recognize the forest families, which neither classify nor regress."""

from sklearn.base import BaseEstimator

from tanoak._evaluation.model_steps import list_steps
from tanoak.estimators._base import BaseTreeEstimator, BaseTreeModel


def reject_family(model: BaseEstimator, operation: str, remedy: str) -> None:
    """Raise TypeError if `model`, or its last step, is a survival, causal, isolation or embedding forest."""
    for step in list_steps(model)[-1:]:
        if isinstance(step, BaseTreeEstimator) and not isinstance(step, BaseTreeModel):
            raise TypeError(f"{type(step).__name__} does not support {operation}. {remedy}")
