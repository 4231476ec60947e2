"""Summarize the treatment effects that a causal forest estimates."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from tanoak._evaluation.oob import compute_oob_mask
from tanoak._utils.arrays import Floats
from tanoak._utils.typing import TableLike
from tanoak.analysis._quantile_groups import group_by_quantile
from tanoak.estimators.causal import AverageEffect, CausalForest

#: The coverage of every interval in a summary.
COVERAGE = 0.95


class EffectGroup(NamedTuple):
    """Test rows with similar predicted effects.

    Attributes
    ----------
    name : str
        Which rows, such as "lowest effect".
    row_count : int
        The number of rows.
    predicted : float
        The mean of their predicted effects.
    observed : AverageEffect
        The doubly robust average effect, from their own outcomes.
    """

    name: str
    row_count: int
    predicted: float
    observed: AverageEffect


@dataclass(frozen=True, eq=False)
class CausalSummary:
    """The average effect on some rows and each row's own, with 95% intervals.

    Attributes
    ----------
    method : {"out_of_bag", "test"}
        How the rows were held out for `effects`.
    average : AverageEffect
        The doubly robust average effect.
    unadjusted : float
        The slope of the outcome on the treatment, which ignores the features.
    effects : ndarray of shape (n_samples,)
        The effect on each row; NaN if it was never out of bag or has no weight.
    intervals : ndarray of shape (n_samples, 2)
        The lower and upper bounds of `effects`.
    propensity : ndarray of shape (n_samples,)
        The probability of a binary treatment given the features, or the expected value of another.
    overlap_message : str or None
        A description of poor overlap.
    overlap_average : AverageEffect
        The average weighted toward the rows that overlap, which is reliable even if `average` is not.
    groups : list of EffectGroup
        For a test file, the quartiles of `effects`, lowest first. Training rows have none, because their
        outcomes helped to rank them.
    """

    method: Literal["out_of_bag", "test"]
    average: AverageEffect
    unadjusted: float
    effects: Floats
    intervals: Floats
    propensity: Floats
    overlap_message: str | None
    overlap_average: AverageEffect
    groups: list[EffectGroup]


def summarize_effects(
    local: CausalForest, X: TableLike, target: Floats, weights: Floats | None, tested: CausalForest | None
) -> CausalSummary:
    """Summarize `local`, just fitted on `X` and the (treatment, outcome) `target`, or test another by it."""
    if tested is None:
        effects, margins = local.oob_prediction_, ndtri((1 + COVERAGE) / 2) * local.oob_standard_error_
        intervals = np.column_stack([effects - margins, effects + margins])
    else:
        effects, intervals = tested.predict(X), tested.predict_interval(X, COVERAGE)
    is_scored, groups = compute_oob_mask(effects, weights), []
    for level, indices in ({} if tested is None else group_by_quantile(effects[is_scored])).items():
        rows = np.flatnonzero(is_scored)[indices]
        observed = local.estimate_average_effect(
            coverage=COVERAGE, subset=np.isin(np.arange(len(effects)), rows)
        )
        predicted = np.average(effects[rows], weights=None if weights is None else weights[rows])
        groups.append(EffectGroup(f"{level} effect", len(rows), float(predicted), observed))
    covariance = np.cov(target.T, aweights=weights, ddof=0)
    return CausalSummary(
        method="out_of_bag" if tested is None else "test",
        average=local.estimate_average_effect(coverage=COVERAGE),
        unadjusted=float(covariance[0, 1] / covariance[0, 0]),
        effects=np.where(is_scored, effects, np.nan),
        intervals=np.where(is_scored[:, None], intervals, np.nan),
        propensity=local.propensity_,
        overlap_message=local.overlap_message_,
        overlap_average=local.estimate_average_effect(target="overlap", coverage=COVERAGE),
        groups=groups,
    )
