"""Average treatment effects, as ratios of sums of doubly robust scores (Robins, Rotnitzky and Zhao, 1994)."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit
from sklearn.base import BaseEstimator

from tanoak._utils.arrays import Floats, Int32s
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators._centering import CenteredTarget
from tanoak.estimators._sampling import rescale_weights, validate_sample_weight

EffectTarget = Literal["all", "treated", "control", "overlap"]
#: An estimate, its standard error and the number of independent units, which is what a model file stores.
type EffectSummary = tuple[float, float, int]


class AverageEffect(NamedTuple):
    """An average treatment effect.

    Attributes
    ----------
    estimate : float
        The average effect, in units of the outcome per unit of the treatment.
    standard_error : float
        Its standard error.
    lower : float
        The lower bound of its confidence interval.
    upper : float
        The upper bound.
    """

    estimate: float
    standard_error: float
    lower: float
    upper: float


class EffectScores(NamedTuple):
    """What the average effects need of each training row."""

    centered: CenteredTarget
    #: The variance of the treatment given the features.
    variances: Floats
    #: The out-of-bag effects; NaN if there is none.
    effects: Floats
    groups: Int32s | None

    def list_targets(self) -> list[EffectTarget]:
        """Return the populations over which this kind of treatment has an average."""
        return (
            ["all", "overlap"]
            if self.centered.is_treated is None
            else ["all", "treated", "control", "overlap"]
        )

    def summarize_effect(self, target: EffectTarget, weights: Floats) -> EffectSummary:
        """Average over the population `target`, with these row `weights`."""
        centered = self.centered
        constant = _fit_constant_effect(centered.treatment, centered.outcome, centered.weights)
        effects = np.where(np.isnan(self.effects), constant, self.effects)
        membership, expected_membership = self._get_membership(target)
        residuals = centered.outcome - effects * centered.treatment
        scores = membership * effects + expected_membership * centered.treatment / self.variances * residuals
        units = np.arange(len(weights)) if self.groups is None else self.groups
        total, n_units = (weights * membership).sum(), np.count_nonzero(np.bincount(units, weights))
        if not total or n_units < 2:
            return np.nan, np.nan, int(n_units)
        estimate = (weights * scores).sum() / total
        influences = np.bincount(units, weights * (scores - estimate * membership) / total)
        return float(estimate), float(np.sqrt((influences**2).sum() * n_units / (n_units - 1))), int(n_units)

    def summarize_subset(self, target: EffectTarget, subset: ColumnLike) -> EffectSummary:
        """Average over the part of the population `target` that is in the mask `subset`."""
        mask, weights = np.asarray(subset), self.centered.weights
        if mask.dtype != bool or mask.shape != weights.shape:
            raise ValueError(
                f"subset must be a boolean mask of the {len(weights):,} training rows, but it has "
                f"dtype={mask.dtype} and shape={mask.shape}."
            )
        summary = self.summarize_effect(target, weights * mask)
        if np.isnan(summary[1]):
            raise ValueError(f"subset has too few rows or groups for an average with target={target!r}.")
        return summary

    def _get_membership(self, target: EffectTarget) -> tuple[Floats, Floats]:
        """Return each row's weight in the population, and the expected value of that given the features."""
        centered = self.centered
        if target == "overlap":
            return centered.treatment**2, self.variances
        if target == "all" or centered.is_treated is None:
            return np.ones(len(self.effects)), np.ones(len(self.effects))
        if target == "treated":
            return centered.is_treated, centered.propensity
        return 1 - centered.is_treated, 1 - centered.propensity


def _fit_constant_effect(treatment: Floats, outcome: Floats, weights: Floats | None) -> float:
    """Return the one effect that best explains a centered `outcome`."""
    return float(np.average(treatment * outcome, weights=weights) / np.average(treatment**2, weights=weights))


def score_effects(
    model: BaseEstimator, X: TableLike, centered: Floats, sample_weight: ColumnLike | None = None
) -> float:
    """Return the fraction of a constant effect's R-loss (Nie and Wager, 2021) that `model` removes.

    The columns of `centered` are the centered treatment and outcome.
    """
    (treatment, outcome), effects = centered.T, model.predict(X)
    weights = rescale_weights(validate_sample_weight(sample_weight, len(centered)))
    constant = _fit_constant_effect(treatment, outcome, weights)
    loss, baseline = (
        np.average((outcome - values * treatment) ** 2, weights=weights)
        for values in (np.where(np.isnan(effects), constant, effects), constant)
    )
    return float(1 - loss / baseline) if baseline else float(loss == 0)


def create_average_effect(summary: EffectSummary, coverage: float) -> AverageEffect:
    """Add Student's confidence interval, which is wider than the normal one for a few groups."""
    estimate, standard_error, n_units = summary
    margin = float(stdtrit(n_units - 1, (1 + coverage) / 2)) * standard_error
    return AverageEffect(estimate, standard_error, estimate - margin, estimate + margin)
