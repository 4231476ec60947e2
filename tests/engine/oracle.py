"""A brute-force reference for trees, in float64 and from textbook definitions."""

import itertools

import numpy as np

from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import IN_SET, LEAF, MISSING_LEFT, Criterion

#: The survival, causal and isolation criteria take other targets, and have their own oracles.
IMPURITY_CRITERIA = [criterion for criterion in Criterion if not criterion.is_family]


def grow_from_arrays(X, y, criterion, n_categories=None, sampler=None, trees=1, threads=1, **params):
    y = np.reshape(y, (len(y), -1))
    n_classes = (
        tuple(int(max_label) + 1 for max_label in y.max(axis=0)) if criterion <= Criterion.ENTROPY else ()
    )
    n_categories = (
        np.zeros(X.shape[1], np.int32) if n_categories is None else np.array(n_categories, np.int32)
    )
    params = TreeParams(criterion, **{"max_features": X.shape[1], **params})
    training = rank_table(X, n_categories, y, n_classes, threads)
    return grow_forest(training, params, sampler or Sampler(0, len(y), None), range(trees), threads)


def compute_left_mask(tree, node, values):
    is_missing = np.isnan(values)
    if tree.flags[node] & IN_SET:
        bits = np.unpackbits(tree.sets[int(tree.threshold[node]) :].view(np.uint8), bitorder="little")
        goes_left = bits[np.where(is_missing, 0, values).astype(int)] == 1
    else:
        goes_left = values <= tree.threshold[node]
    return np.where(is_missing, bool(tree.flags[node] & MISSING_LEFT), goes_left)


def iterate_node_rows(tree, X, rows):
    stack = [(0, rows)]
    while stack:
        node, rows = stack.pop()
        yield node, rows
        if tree.feature[node] != LEAF:
            left = compute_left_mask(tree, node, X[rows, tree.feature[node]])
            stack += [(tree.child[node], rows[left]), (tree.child[node] + 1, rows[~left])]


def trace_leaves(forest, X):
    result = np.empty((len(X), len(forest)), int)
    for index, tree in enumerate(forest):
        for node, rows in iterate_node_rows(tree, X, np.arange(len(X))):
            if tree.feature[node] == LEAF:
                result[rows, index] = node
    return result


def compute_losses(criterion, y, weights):
    """Weight times impurity, averaged over outputs, for each row of `weights` (0 = not in the node)."""
    total, total_weight = 0.0, weights.sum(axis=1)
    for target in y.T:
        if criterion <= Criterion.ENTROPY:
            fractions = weights @ (target[:, None] == np.unique(target)) / total_weight[:, None]
            impurities = (
                1 - fractions
                if criterion == Criterion.GINI
                else -np.log2(np.where(fractions > 0, fractions, 1))
            )
            total += total_weight * (fractions * impurities).sum(axis=1)
        elif criterion == Criterion.SQUARED_ERROR:
            centered = target - target[0]
            total += (weights * (centered - (weights @ centered / total_weight)[:, None]) ** 2).sum(axis=1)
        elif criterion == Criterion.ABSOLUTE_ERROR:
            total += (weights @ np.abs(target[:, None] - target)).min(axis=1)
        else:
            mean = weights @ target / total_weight
            logs = np.log(np.where(target > 0, target, 1)) - np.log(np.where(mean > 0, mean, 1))[:, None]
            total += np.where(mean > 0, (weights * target * logs).sum(axis=1), np.inf)
    return total / y.shape[1]


def compute_gains(criterion, y, weights, left_masks):
    parent_loss = compute_losses(criterion, y, weights[None])
    return (
        parent_loss
        - compute_losses(criterion, y, left_masks * weights)
        - compute_losses(criterion, y, ~left_masks * weights)
    )


def enumerate_splits(values, is_category):
    """One row per way to split a column in two: True where a row goes left."""
    is_missing, distinct = np.isnan(values), np.unique(values[~np.isnan(values)])
    if is_category:
        subsets = [list(s) for k in range(len(distinct) + 1) for s in itertools.combinations(distinct, k)]
        left_masks = np.array([np.isin(values, subset) for subset in subsets])
    else:
        left_masks = values <= distinct[:, None]
    left_masks = np.concatenate([left_masks, left_masks | is_missing]) if is_missing.any() else left_masks
    return left_masks[left_masks.any(axis=1) & ~left_masks.all(axis=1)]


def find_best_gain(criterion, X, y, weights, n_categories, min_rows=1, min_weight=0.0):
    """The highest gain of any allowed split, or -inf."""
    best = -np.inf
    for values, category_count in zip(X.T, n_categories, strict=True):
        left_masks = enumerate_splits(values, category_count > 0)
        for side in (lambda a: a, np.invert):
            left_masks = left_masks[
                (side(left_masks).sum(axis=1) >= min_rows) & (side(left_masks) @ weights >= min_weight)
            ]
        if len(left_masks):
            best = max(best, compute_gains(criterion, y, weights, left_masks).max())
    return best


def scan_gains(values, Y, min_rows):
    """Return the quadratic gain of each split of a column without missing values, by prefix sums."""
    order, left = np.argsort(values), np.arange(1, len(values))
    centered_sums = np.cumsum(Y[order] - Y.mean(axis=0), axis=0)[:-1]
    allowed = (np.diff(values[order]) > 0) & (np.minimum(left, left[::-1]) >= min_rows)
    return np.where(allowed, (centered_sums**2).sum(axis=1) / (left * left[::-1]), -1)


def assert_exact(forest, X, y, weights, min_rows=1, min_weight=0.0, min_checked_rows=0):
    """Every split is the best one, and every leaf is pure or cannot be split."""
    y, tree, criterion = np.reshape(y, (len(y), -1)), forest.get_tree(0), forest.criterion
    for node, rows in iterate_node_rows(tree, X, np.flatnonzero(weights)):
        assert tree.n_rows[node] == len(rows)
        np.testing.assert_allclose(tree.weight[node], weights[rows].sum(), rtol=1e-12)
        if (y[rows] == y[rows[0]]).all():
            assert tree.feature[node] == LEAF
        elif len(rows) >= min_checked_rows:
            best = find_best_gain(
                criterion, X[rows], y[rows], weights[rows], forest.category_counts, min_rows, min_weight
            )
            if tree.feature[node] == LEAF:
                assert best == -np.inf
                continue
            left = compute_left_mask(tree, node, X[rows, tree.feature[node]])
            assert min(left.sum(), (~left).sum()) >= min_rows
            actual_gain = compute_gains(criterion, y[rows], weights[rows], left[None])[0]
            tolerance = 1e-12 * compute_losses(criterion, y[rows], weights[rows][None])[0]
            assert best * (1 - 1e-9) - tolerance <= actual_gain <= best * (1 + 1e-9) + tolerance


def make_edge_case_data(n_rows, seed, missing_fraction=0.0):
    """Return columns for each search: continuous, low-cardinality, binary and mostly zero."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.normal(size=n_rows),
            rng.integers(0, 9, n_rows),
            rng.random(n_rows) < 0.3,
            rng.lognormal(size=n_rows).round(1),
            rng.random(n_rows) * (rng.random(n_rows) < 0.15),
            rng.normal(size=n_rows) * (rng.random(n_rows) < 0.3),
        ]
    )
    signal = X[:, 0] * (X[:, 2] - 0.4) + X[:, 1] / 9 + X[:, 5] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    return X, signal


def bin_into_classes(signal, n_classes):
    return np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))
