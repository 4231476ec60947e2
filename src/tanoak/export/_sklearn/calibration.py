"""Express a tanoak calibrator as scikit-learn's temperature scaling."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV, _CalibratedClassifier, _TemperatureScaling

from tanoak._model.calibrator import Calibrator

#: Sums of up to 8,192 multiples of this are exact, so a tied vote stays tied and keeps its label.
_RESOLUTION = 2.0**-40


def wrap_calibrated_forest(forest: BaseEstimator, calibrator: Calibrator) -> CalibratedClassifierCV:
    """Return an estimator that applies `calibrator` to a scikit-learn forest, whose values are modified."""
    # Temperature scaling has no offset, so the nodes take it. Their values still sum to 1.
    total = 1 + len(forest.classes_) * calibrator.offset
    for tree in forest.estimators_:
        tree.tree_.value[:] = (
            np.rint((tree.tree_.value + calibrator.offset) / total / _RESOLUTION) * _RESOLUTION
        )
    scaling = _TemperatureScaling()
    scaling.beta_ = calibrator.exponent
    result = CalibratedClassifierCV(forest, method="temperature", ensemble=False)
    result.calibrated_classifiers_ = [
        _CalibratedClassifier(forest, [scaling], classes=forest.classes_, method="temperature")
    ]
    for name in vars(forest).keys() & {"classes_", "n_features_in_", "feature_names_in_"}:
        setattr(result, name, getattr(forest, name))
    return result
