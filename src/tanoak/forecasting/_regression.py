"""Predict the change from the origin: a ridge regression per range of leads, and a forest on its residuals.

A forest cannot leave the range of its targets, so the ridge regression carries trends and new levels.
"""

from dataclasses import dataclass

import numpy as np

from tanoak._utils.arrays import Floats, Int64s
from tanoak.estimators import RandomForestRegressor
from tanoak.forecasting._features import Features

#: A range of leads with fewer examples than this weights its neighbors' examples fully.
_MIN_RANGE_EXAMPLES = 30
_RIDGE_PENALTY = 15


@dataclass(frozen=True, eq=False)
class ChangeModel:
    """A fitted model of `Features`."""

    #: One row per power of two of the lead.
    coefficients: Floats
    forest: RandomForestRegressor

    def predict_values(self, features: Features) -> Floats:
        """Return the forecast of each example, in the units of the target."""
        changes = _apply_coefficients(self.coefficients, features.linear, features.leads)
        changes += self.forest.predict(_stack_inputs(features, changes))
        return features.last_values + features.scales * changes


def fit_change_model(
    features: Features, values: Floats, examples_per_row: float, forest: RandomForestRegressor
) -> ChangeModel:
    """Fit `forest` and the ridge regressions on `values`, the target of each example."""
    changes = (values - features.last_values) / np.where(features.scales > 0, features.scales, np.inf)
    ranges = _get_lead_ranges(features.leads)
    coefficients = []
    for index in range(ranges.max() + 1):
        # The neighboring ranges stabilize a range that has few examples.
        rows = np.flatnonzero(np.abs(ranges - index) <= 1)
        weights = np.where(
            ranges[rows] == index, 1.0, min(_MIN_RANGE_EXAMPLES / max((ranges == index).sum(), 1), 1.0)
        )
        coefficients.append(_fit_ridge(features.linear[rows], changes[rows], weights, examples_per_row))
    fitted = _apply_coefficients(np.array(coefficients), features.linear, features.leads)
    residuals = changes - fitted
    forest.fit(_stack_inputs(features, fitted), residuals.clip(*np.quantile(residuals, [0.002, 0.998])))
    return ChangeModel(np.array(coefficients), forest)


def _get_lead_ranges(leads: Int64s) -> Int64s:
    return np.ceil(np.log2(leads)).astype(np.int64)


def _apply_coefficients(coefficients: Floats, X: Floats, leads: Int64s) -> Floats:
    by_row = coefficients[np.minimum(_get_lead_ranges(leads), len(coefficients) - 1)]
    return np.asarray(np.einsum("ij,ij->i", X, by_row))


def _stack_inputs(features: Features, linear_predictions: Floats) -> Floats:
    return np.vstack([features.linear.T, features.context.T, linear_predictions]).T


def _fit_ridge(X: Floats, y: Floats, weights: Floats, examples_per_row: float) -> Floats:
    """Return the coefficients, with less weight on the rows that have extreme values."""
    if not len(y):
        return np.zeros(X.shape[1])
    scales = np.abs(X).mean(axis=0)
    X = X / np.where(scales > 0, scales, np.inf)
    sizes = np.abs(X).mean(axis=1) + np.abs(y) / max(np.abs(y).mean(), 1e-300)
    weights = weights / np.maximum(sizes / (2 * np.median(sizes)), 1) ** 2
    weighted = X.T * weights
    gram, moments = weighted @ X, weighted @ y
    # The penalty follows the share of unexplained variance, so an exact trend is not shrunk.
    unexplained = 1.0
    for _ in range(3):
        penalty = _RIDGE_PENALTY * np.sqrt(examples_per_row) * unexplained + 1e-9 * len(y)
        coefficients = np.linalg.solve(gram + penalty * np.eye(len(gram)), moments)
        unexplained = weights @ (y - X @ coefficients) ** 2 / max(weights @ y**2, 1e-300)
    return np.asarray(coefficients / np.where(scales > 0, scales, np.inf))
