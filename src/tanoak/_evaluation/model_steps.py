"""Flatten fitted searches and nested pipelines into the estimators that they run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def unwrap_estimator(estimator: "BaseEstimator") -> "BaseEstimator":
    """Return the refitted best estimator of a fitted search, and any other estimator unchanged."""
    while "best_estimator_" in getattr(estimator, "__dict__", ()):
        estimator = estimator.best_estimator_
    return estimator


def list_steps(estimator: "BaseEstimator | str | None") -> list["BaseEstimator"]:
    """Return the estimators that `estimator` runs, in order. None is a pipeline or "passthrough"."""
    if estimator is None or isinstance(estimator, str):
        return []
    inner = unwrap_estimator(estimator)
    return (
        [leaf for _, step in inner.steps for leaf in list_steps(step)] if hasattr(inner, "steps") else [inner]
    )
