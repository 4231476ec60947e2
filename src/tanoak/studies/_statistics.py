"""The corrected resampled t-test of Nadeau and Bengio (2003)."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from tanoak.studies.runs import Runs

CONFIDENCE_LEVEL = 0.95


class PairedDifference(NamedTuple):
    """A mean difference, its confidence interval and its two-sided p-value."""

    mean: float
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan


def compute_paired_difference(runs: Runs, model_index: int, baseline_index: int) -> PairedDifference:
    """Test the score of one candidate minus that of another.

    Splits share training rows, so the usual variance factor 1/n is too small. The correction adds the ratio
    of test rows to training rows.
    """
    differences, correction = runs.values[model_index] - runs.values[baseline_index], 0.0
    if len(differences) > runs.seeds:
        differences, correction = differences.reshape(-1, runs.seeds).mean(axis=1), runs.test_train_ratio
    differences = differences[~np.isnan(differences)]
    count = len(differences)
    mean = differences.mean() if count else np.nan
    # Equal counts of errors, summed in another order, are a tie.
    if abs(mean) < 1e-12 * np.abs(differences).max(initial=0):
        mean = 0.0
    if count < 2:
        return PairedDifference(mean)
    standard_error = np.sqrt(differences.var(ddof=1) * (1 / count + correction))
    margin = stdtrit(count - 1, (1 + CONFIDENCE_LEVEL) / 2) * standard_error
    p_value = 2 * stdtr(count - 1, -abs(mean) / standard_error) if standard_error else float(mean == 0)
    return PairedDifference(mean, mean - margin, mean + margin, p_value)
