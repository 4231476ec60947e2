"""Forests with feature learning or feature selection: the published composite methods, and AutoForest."""

from tanoak.methods import _stages  # noqa: F401  (registers the methods with `tanoak.analysis`)
from tanoak.methods.auto.estimators import AutoForestClassifier, AutoForestRegressor
from tanoak.methods.encoded import (
    AutoencoderForestClassifier,
    AutoencoderForestRegressor,
    PCAForestClassifier,
    PCAForestRegressor,
)
from tanoak.methods.selected import (
    EliminationForestClassifier,
    EliminationForestRegressor,
    FeatureClusterForestClassifier,
    FeatureClusterForestRegressor,
)

__all__ = [
    "AutoForestClassifier",
    "AutoForestRegressor",
    "AutoencoderForestClassifier",
    "AutoencoderForestRegressor",
    "EliminationForestClassifier",
    "EliminationForestRegressor",
    "FeatureClusterForestClassifier",
    "FeatureClusterForestRegressor",
    "PCAForestClassifier",
    "PCAForestRegressor",
]
