"""Summarize predicted risks against observed survival."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tanoak._evaluation.oob import compute_oob_mask
from tanoak._evaluation.survival import compute_concordance, estimate_kaplan_meier
from tanoak._utils.arrays import Array, Floats
from tanoak.analysis._quantile_groups import group_by_quantile

#: How the rows were held out: out of bag, forward in time, as a test file, or not at all.
HoldOutMethod = Literal["out_of_bag", "forward", "test", "training"]
#: A product of hazards that is one half can be rounded slightly above it.
_MEDIAN_LEVEL = 0.5 + 1e-9


@dataclass(frozen=True, eq=False)
class SurvivalCurve:
    """The observed survival of some rows.

    Attributes
    ----------
    name : str
        Which rows, such as "lowest risk".
    row_count : int
        The number of rows.
    event_count : int
        The number of them that are not censored.
    median_time : float
        The first time at which `survival` is at most one half, or NaN if there is none.
    times : ndarray of shape (n_times,)
        The distinct times, in ascending order.
    survival : ndarray of shape (n_times,)
        The Kaplan-Meier probability of surviving past each time.
    at_risk : ndarray of shape (n_times,)
        The number of rows whose time is no earlier.
    """

    name: str
    row_count: int
    event_count: int
    median_time: float
    times: Floats
    survival: Floats
    at_risk: Array


@dataclass(frozen=True, eq=False)
class SurvivalSummary:
    """How well predicted risks order the events.

    Attributes
    ----------
    method : {"out_of_bag", "forward", "test", "training"}
        How the rows were held out. With "training" they were not, and the result is optimistic.
    concordance : float
        Harrell's concordance index, which is 0.5 for random risks. NaN if no pair is comparable.
    overall : SurvivalCurve
        All scored rows.
    risk_groups : list of SurvivalCurve
        The quartiles of the predicted risk, lowest first. Ties can leave fewer than four.
    """

    method: HoldOutMethod
    concordance: float
    overall: SurvivalCurve
    risk_groups: list[SurvivalCurve]


def summarize_survival(
    target: Floats, risk: Floats, weights: Floats | None, method: HoldOutMethod
) -> SurvivalSummary:
    """Summarize the rows of (event, time) `target` that have a risk and a positive weight."""
    mask = compute_oob_mask(risk, weights)
    (event, time), risk = target[mask].T, risk[mask]
    row_weights = np.ones(len(risk)) if weights is None else weights[mask]

    def estimate_curve(name: str, rows: Array) -> SurvivalCurve:
        times, survival = estimate_kaplan_meier(time[rows], event[rows], row_weights[rows])
        at_risk = len(rows) - np.searchsorted(np.sort(time[rows]), times)
        median = float(find_median_times(times, survival[None])[0])
        return SurvivalCurve(name, len(rows), int(event[rows].sum()), median, times, survival, at_risk)

    groups = [estimate_curve(f"{level} risk", rows) for level, rows in group_by_quantile(risk).items()]
    concordance = compute_concordance(time, event, risk, row_weights)
    return SurvivalSummary(method, concordance, estimate_curve("all", np.arange(len(risk))), groups)


def find_median_times(times: Floats, survival: Floats) -> Floats:
    """Return, for each row of `survival`, the first of `times` at which it is at most one half, or NaN."""
    medians: Floats = np.append(times, np.nan)[np.count_nonzero(survival > _MEDIAN_LEVEL, axis=1)]
    return medians
