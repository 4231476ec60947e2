"""Every split has the highest log-rank statistic, by the textbook formula on a grid of times."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import CensoredData, logrank

from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.objectives.log_rank import LogRankObjective
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tests.engine.oracle import compute_left_mask, iterate_node_rows


def compute_log_rank(y, weights, left_masks, unit_weight=1.0):
    """Return the statistic of each row of `left_masks`, or -1 if it has no variance."""
    time, event = y.T
    event_times = np.unique(time[event > 0])
    at_risk = weights[:, None] * (time[:, None] >= event_times)
    events = weights[:, None] * ((time[:, None] == event_times) & (event[:, None] > 0))
    n_at_risk, n_events = at_risk.sum(axis=0), events.sum(axis=0)
    left, right = left_masks @ at_risk / n_at_risk, ~left_masks @ at_risk / n_at_risk
    score = (left_masks @ events - n_events * left).sum(axis=1)
    ties = (n_at_risk - n_events) / np.where(n_at_risk > unit_weight, n_at_risk - unit_weight, np.inf)
    variance = (left * right * n_events * ties).sum(axis=1)
    return np.divide(score**2, variance, out=np.full(len(score), -1.0), where=variance > 1e-12 * unit_weight)


def list_left_masks(values):
    is_missing = np.isnan(values)
    masks = values <= np.unique(values[~is_missing])[:, None]
    return np.concatenate([masks, masks | is_missing]) if is_missing.any() else masks


def make_data(n_rows, seed, event_rate=0.6, n_times=None, signal=1.0):
    """Return continuous, skewed, few-valued, binary and partly missing features, and (time, event)."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    time = rng.exponential(np.exp(signal * (X[:, 0] + X[:, 2] * (X[:, 4] > 0))))
    X[:, 1] += 3 * X[:, 0]
    X[:, 2], X[:, 3], X[:, 5] = (X[:, 2] * 9).round(), X[:, 3] > 0, X[:, 5].round()
    X[rng.random(n_rows) < 0.2, 4] = np.nan
    if n_times:
        time = np.floor(time.argsort().argsort() * n_times / n_rows)
    return X, np.column_stack([time, rng.random(n_rows) < event_rate])


def grow_tree(X, y, sampler=None, **params):
    n_categories = np.zeros(X.shape[1], np.int32)
    training = rank_table(X, n_categories, y, (), 1, None, LogRankObjective.derive_targets)
    tree_params = TreeParams(Criterion.LOG_RANK, X.shape[1], **params)
    return grow_forest(training, tree_params, sampler or Sampler(0, len(y), None), range(1), 1).get_tree(0)


def assert_splits_are_best(
    tree, X, y, weights, min_rows=1, min_weight=0.0, checks_leaves=True, is_real=False
):
    assert len(tree.feature) > 1
    for node, rows in iterate_node_rows(tree, X, np.flatnonzero(weights)):
        masks = np.concatenate([list_left_masks(values) for values in X[rows].T])
        is_allowed = np.minimum(masks.sum(axis=1), (~masks).sum(axis=1)) >= min_rows
        is_allowed &= np.minimum(masks @ weights[rows], ~masks @ weights[rows]) >= min_weight
        unit_weight = weights[rows].min() if is_real else 1.0
        expected = compute_log_rank(y[rows], weights[rows], masks[is_allowed], unit_weight).max(initial=-1)
        if tree.feature[node] != LEAF:
            mask = compute_left_mask(tree, node, X[rows, tree.feature[node]])
            assert (masks[is_allowed] == mask).all(axis=1).any()
            (actual,) = compute_log_rank(y[rows], weights[rows], mask[None], unit_weight)
            assert actual >= 0
            assert actual == pytest.approx(expected, rel=1e-8, abs=1e-12 * unit_weight)
        elif checks_leaves:
            assert expected <= 1e-12 * unit_weight


def test_the_oracle_agrees_with_scipy():
    X, y = make_data(80, 0, n_times=10)
    mask = X[:, 0] > 0
    sides = [CensoredData.right_censored(y[side, 0], y[side, 1] == 0) for side in (mask, ~mask)]
    assert compute_log_rank(y, np.ones(80), mask[None])[0] == pytest.approx(logrank(*sides).statistic ** 2)


@pytest.mark.parametrize("n_times", [None, 2, 25])
@pytest.mark.parametrize("event_rate", [0.05, 0.6, 1.0])
@pytest.mark.parametrize("signal", [0.0, 3.0])
def test_every_split_is_the_best_with_ties_and_censoring(n_times, event_rate, signal):
    X, y = make_data(170, 1, event_rate, n_times, signal)
    assert_splits_are_best(grow_tree(X, y), X, y, np.ones(len(y)))


@pytest.mark.parametrize("n_rows", [*range(7, 10), *range(31, 35), 63, 64, 65, 129])
def test_every_split_is_the_best_at_the_sizes_that_change_the_search(n_rows):
    X, y = make_data(n_rows, n_rows)
    assert_splits_are_best(grow_tree(X, y), X, y, np.ones(n_rows))


@pytest.mark.parametrize(("signal", "event_rate", "n_times"), [(0, 0.6, 60), (1, 0.03, None), (4, 1, 60)])
def test_splits_are_the_best_through_several_levels_of_intervals(signal, event_rate, n_times):
    X, y = make_data(2500, 2, event_rate, n_times, signal)
    X = X[:, [0, 4]]
    assert_splits_are_best(grow_tree(X, y, max_depth=2), X, y, np.ones(len(y)), checks_leaves=False)


@pytest.mark.parametrize(("min_rows", "min_weight_fraction"), [(3, 0.0), (40, 0.0), (1, 0.15)])
def test_a_bootstrap_sample_respects_the_leaf_limits(min_rows, min_weight_fraction):
    X, y = make_data(400, 3, n_times=50)
    sampler = Sampler(5, len(y), (len(y),))
    tree = grow_tree(X, y, sampler, min_samples_leaf=min_rows, min_weight_fraction_leaf=min_weight_fraction)
    weights = sampler.count_draws(0).astype(float)
    assert_splits_are_best(tree, X, y, weights, min_rows, min_weight_fraction * len(y))


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_real_weights_of_any_scale_give_the_best_splits(scale):
    X, y = make_data(150, 4, n_times=30)
    weights = np.random.default_rng(0).lognormal(size=len(y)) * scale
    tree = grow_tree(X, y, Sampler(0, len(y), None, weights=weights))
    assert_splits_are_best(tree, X, y, weights, is_real=True)


def test_a_sparse_matrix_gives_the_best_splits():
    X, y = make_data(300, 5)
    X = np.tile(np.nan_to_num(X), 2) * (np.random.default_rng(0).random((300, 12)) < 0.05)
    assert_splits_are_best(grow_tree(csr_array(X), y), X, y, np.ones(len(y)))


def test_a_tie_goes_to_the_lowest_threshold():
    # The rows from 100 to 199 are censored before any event, so every threshold among them is the same test.
    time = np.concatenate([np.arange(1, 101), np.zeros(100), np.arange(1001, 1101)])
    y = np.column_stack([np.where(time > 1000, 2.0, time > 0), time > 0])
    assert grow_tree(np.arange(300.0)[:, None], y, max_depth=1).threshold[0] == 99.5
