"""Analysis of fitted forests: importance, TreeSHAP, proximities, quantiles and conformal prediction."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tanoak.analysis.clustering import UnsupervisedForest
    from tanoak.analysis.conformal import (
        PredictionSets,
        calibrate_conformal,
        predict_conformal_intervals,
        predict_conformal_sets,
        prediction_sets,
    )
    from tanoak.analysis.curves import ErrorCurve, holdout_curve, oob_curve, staged_predict
    from tanoak.analysis.data_check import DataCheck, Finding, check_data
    from tanoak.analysis.dependence import PartialDependence, partial_dependence
    from tanoak.analysis.importance import Importance, permutation_importance, unbiased_importance
    from tanoak.analysis.imputer import ForestImputer
    from tanoak.analysis.jackknife import predict_standard_errors
    from tanoak.analysis.margins import StrengthCorrelation, strength_correlation
    from tanoak.analysis.outliers import OutlierScores, ProximityMap, outlier_scores, proximity_map
    from tanoak.analysis.proximity import Neighbors, Proximities, nearest_neighbors, proximities
    from tanoak.analysis.quantiles import QuantileForestRegressor
    from tanoak.analysis.result import Result
    from tanoak.analysis.shapley import (
        ShapInteractionValues,
        ShapValues,
        shap_interaction_values,
        shap_values,
    )

__all__ = [
    "DataCheck",
    "ErrorCurve",
    "Finding",
    "ForestImputer",
    "Importance",
    "Neighbors",
    "OutlierScores",
    "PartialDependence",
    "PredictionSets",
    "Proximities",
    "ProximityMap",
    "QuantileForestRegressor",
    "Result",
    "ShapInteractionValues",
    "ShapValues",
    "StrengthCorrelation",
    "UnsupervisedForest",
    "calibrate_conformal",
    "check_data",
    "holdout_curve",
    "nearest_neighbors",
    "oob_curve",
    "outlier_scores",
    "partial_dependence",
    "permutation_importance",
    "predict_conformal_intervals",
    "predict_conformal_sets",
    "predict_standard_errors",
    "prediction_sets",
    "proximities",
    "proximity_map",
    "shap_interaction_values",
    "shap_values",
    "staged_predict",
    "strength_correlation",
    "unbiased_importance",
]

# Names are imported lazily, because `tanoak fit` and `tanoak predict` need only one module of this package.
_MODULES = (
    "curves",
    "importance",
    "quantiles",
    "result",
    "clustering",
    "conformal",
    "data_check",
    "dependence",
    "imputer",
    "jackknife",
    "margins",
    "outliers",
    "proximity",
    "shapley",
)


# Hidden from type checkers, which would otherwise accept any misspelled name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if name in (namespace := vars(import_module(f"{__name__}.{module}"))):
                return globals().setdefault(name, namespace[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
