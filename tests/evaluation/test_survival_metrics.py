"""Harrell's concordance against all pairs, and the Kaplan-Meier estimate against SciPy's."""

import numpy as np
import pytest
from scipy.stats import CensoredData, ecdf

from tanoak._evaluation.survival import compute_concordance, estimate_kaplan_meier


@pytest.mark.parametrize("n_values", [2, 10, 10**6])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_concordance_equals_the_count_over_all_pairs(n_values, is_weighted):
    rng = np.random.default_rng(n_values)
    (time, risk), event = rng.integers(n_values, size=(2, 200)), rng.random(200) < 0.6
    weights = rng.random(200) * (rng.random(200) < 0.8) if is_weighted else np.ones(200)
    is_comparable = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    pair_weights = np.outer(weights, weights) * is_comparable
    expected = np.average((np.sign(risk[:, None] - risk) + 1) / 2, weights=pair_weights)
    assert compute_concordance(time, event, risk, weights if is_weighted else None) == pytest.approx(expected)


@pytest.mark.parametrize(("difference", "expected"), [(0.5e-8, 0.5), (-0.5e-8, 0.5), (2e-8, 1), (-2e-8, 0)])
def test_risks_within_rounding_are_tied(difference, expected):
    assert compute_concordance(np.array([1, 2]), np.ones(2), np.array([1 + difference, 1])) == expected


@pytest.mark.parametrize(("time", "event"), [([], []), ([1], [1]), ([1, 1], [1, 1]), ([1, 2], [0, 1])])
def test_concordance_is_nan_without_a_comparable_pair(time, event):
    assert np.isnan(compute_concordance(np.array(time), np.array(event), np.zeros(len(time))))


def test_kaplan_meier_equals_scipys_on_repeated_rows():
    rng = np.random.default_rng(0)
    time, event, counts = rng.integers(15, size=60), rng.random(60) < 0.6, rng.integers(3, size=60)
    expected = ecdf(CensoredData.right_censored(time.repeat(counts), ~event.repeat(counts))).sf
    times, survival = estimate_kaplan_meier(time, event, counts.astype(float))
    np.testing.assert_allclose(survival, expected.evaluate(times), atol=1e-15)
