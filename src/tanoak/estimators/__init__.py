"""Decision trees and forests with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING

from tanoak.estimators._base import BaseTreeModel
from tanoak.estimators._growth import report_progress
from tanoak.estimators._training_data import TrainingData
from tanoak.estimators.embedding import RandomTreesEmbedding
from tanoak.estimators.forests import (
    BaseForest,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tanoak.estimators.isolation import IsolationForest

if TYPE_CHECKING:
    from tanoak.estimators.trees import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "BaseForest",
    "BaseTreeModel",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "IsolationForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomTreesEmbedding",
    "TrainingData",
    "report_progress",
]


def __getattr__(name: str) -> object:
    # Single trees import `sklearn.tree`, which would slow the start-up of a forest.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("tanoak.estimators.trees"), name)
