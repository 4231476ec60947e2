"""Summarize a backtest: the errors by lead, the method to use, and the width of its intervals."""

import numpy as np

from tanoak.forecasting._training import METHODS, BacktestErrors, list_lead_ranges
from tanoak.forecasting.results import Backtest


def summarize_backtest(outcomes: BacktestErrors, horizon: int, period: int, coverage: float) -> Backtest:
    """Group the leads into ranges, and choose and calibrate a method for each."""
    stops = list_lead_ranges(horizon)
    # A range without examples, as gaps can cause, joins a neighbor.
    stops = stops[np.unique(np.searchsorted(stops, outcomes.leads))]
    stops[-1] = horizon
    ranges = np.searchsorted(stops, outcomes.leads)
    counts = np.bincount(ranges)
    mean_errors = np.array([np.bincount(ranges, errors) for errors in outcomes.errors]) / counts
    choices = mean_errors.argmin(axis=0)

    # Dividing by the recent scale pools calm with volatile periods, and small with large series.
    has_scale = outcomes.scales > 0
    errors = outcomes.errors[choices[ranges], np.arange(len(ranges))]
    errors, ranges = errors[has_scale] / outcomes.scales[has_scale], ranges[has_scale]
    counts_with_scale = np.maximum(np.bincount(ranges, minlength=len(stops)), 1)
    sizes = np.bincount(ranges, errors, len(stops)) / counts_with_scale
    ratios = errors / np.where(sizes > 0, sizes, np.inf)[ranges]
    # Nearby origins share their errors, the more so at long leads, which widens the finite-sample margin.
    origin_count = len(np.unique(outcomes.origins))
    independent_counts = np.maximum(origin_count / np.sqrt(stops), 1)
    levels = np.minimum(coverage * (1 + 1 / independent_counts), 1)
    half_widths = sizes * np.quantile(ratios, levels) if len(ratios) else sizes
    return Backtest(
        last_steps=stops,
        errors=dict(zip(METHODS, mean_errors, strict=True)),
        methods=[METHODS[choice] for choice in choices],
        origin_count=origin_count,
        season_length=period,
        coverage=coverage,
        half_widths=half_widths,
    )
