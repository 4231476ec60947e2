"""Estimates and metrics for right-censored times. `event` is 0 or False for a censored row."""

import math

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._utils.arrays import Array, Floats, Int64s

#: Risks within this distance are tied, as in scikit-survival.
_TIE_TOLERANCE = 1e-8


def estimate_hazards(time: Array, event: Array, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the distinct times, and at each the fraction of the weight at risk that has the event."""
    times, time_indices = np.unique(time, return_inverse=True)
    at_risk = np.bincount(time_indices, weights)[::-1].cumsum()[::-1]
    events = np.bincount(time_indices, event if weights is None else event * weights)
    return times, events / np.where(at_risk > 0, at_risk, 1)


def estimate_kaplan_meier(time: Array, event: Array, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the distinct times, and the Kaplan-Meier probability of surviving past each."""
    times, hazards = estimate_hazards(time, event, weights)
    return times, np.cumprod(1 - hazards)


def compute_concordance(time: Array, event: Array, risk: Floats, weights: Floats | None = None) -> float:
    """Return Harrell's concordance index in O(n log n), or NaN if no pair is comparable.

    An event is comparable with each row that has a later time or is censored at the same time. A pair weighs
    the product of its rows' weights, and counts half if its risks are tied. `risk` must not be NaN.
    """
    is_event = np.asarray(event, bool)
    order = np.lexsort((is_event, -np.asarray(time, np.float64)))
    time, is_event, risk = np.asarray(time)[order], is_event[order], np.asarray(risk, np.float64)[order]
    weights = np.ones(len(order)) if weights is None else np.asarray(weights, np.float64)[order]
    # In this order, an event is comparable with the rows before the first event at its time.
    is_first = np.append(True, (time[1:] != time[:-1]) | (is_event[1:] != is_event[:-1]))[: len(order)]
    n_comparable = np.maximum.accumulate(np.arange(len(order)) * is_first) * is_event
    total = float(np.sum(weights * np.append(0, weights.cumsum())[n_comparable]))
    risks, ranks = np.unique(risk, return_inverse=True)
    n_lower = np.searchsorted(risks, risks - _TIE_TOLERANCE, "left")[ranks]
    n_not_higher = np.searchsorted(risks, risks + _TIE_TOLERANCE, "right")[ranks]
    concordant = _sum_concordant_pairs(
        n_comparable, ranks, n_lower, n_not_higher, weights, np.zeros(len(risks) + 1)
    )
    return min(concordant / total, 1.0) if total > 0 else math.nan


@jit_kernel
def _sum_concordant_pairs(
    n_comparable: Int64s,
    ranks: Int64s,
    n_lower: Int64s,
    n_not_higher: Int64s,
    weights: Floats,
    fenwick_tree: Floats,
) -> float:
    """Keep the weights of the comparable rows in `fenwick_tree`, by the rank of their risk."""
    concordant, n_inserted = 0.0, 0
    for row in range(len(ranks)):
        while n_inserted < n_comparable[row]:
            index = ranks[n_inserted] + 1
            while index < len(fenwick_tree):
                fenwick_tree[index] += weights[n_inserted]
                index += index & -index
            n_inserted += 1
        if n_comparable[row]:
            lower = _sum_prefix(fenwick_tree, n_lower[row]) + _sum_prefix(fenwick_tree, n_not_higher[row])
            concordant += weights[row] * lower / 2
    return concordant


@jit_inline
def _sum_prefix(fenwick_tree: Floats, count: int) -> float:
    total = 0.0
    while count:
        total += fenwick_tree[count]
        count &= count - 1
    return total
