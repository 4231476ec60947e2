"""Leaf estimation after growth: which in-bag rows each leaf was grown from, and with what weights.

A forest family that predicts more than the stored leaf values (quantiles, survival curves) reduces the
output of `iterate_leaf_membership` to its own leaf statistics. Growth stores nothing for it.

Prediction routes a row by its category's bin, but growth routed a cross-fitted row by a bin of its own (see
`categories.binning`). Like the samples, the bins are regenerated from the seed and the training data.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tanoak._engine.categories.binning import MAX_FEW_CATEGORIES, compute_tree_bins
from tanoak._engine.categories.plan import plan_categories
from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.inference.predict import iterate_tree_leaves, predict_leaves
from tanoak._engine.objectives.registry import OBJECTIVES
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import IN_SET, MISSING_LEFT, Forest
from tanoak._utils.arrays import Array, Floats, Int32s, UInt8s

#: Leaf estimators may store weights as float32, where the smallest must not round to zero.
_MIN_RELATIVE_WEIGHT = 1e-37


class LeafMembership(NamedTuple):
    """The assignment of the training rows to one tree's leaves. Each array has one entry per row."""

    #: The leaf that an in-bag row was grown into, or that prediction routes any other row to.
    leaves: Int32s
    #: 0 for a row that is not in bag.
    draw_counts: Int32s
    #: The row's weight in the tree, up to a common factor.
    weights: Floats


def iterate_leaf_membership(
    forest: Forest, X: Array, y: Array, sampler: Sampler, threads: int
) -> Iterator[LeafMembership]:
    """Yield each tree's membership, given the encoded `X` and `y` and the `sampler` of the fit."""
    has_bins = forest.category_counts.max() >= MAX_FEW_CATEGORIES
    router = _CrossFittedRouter(forest, X, y, sampler) if has_bins else None
    row_weights: Floats = np.ones(1)
    if sampler.weights is not None and not sampler.weights_are_probabilities:
        row_weights = np.maximum(sampler.weights / sampler.weights.max(), _MIN_RELATIVE_WEIGHT)
    for tree_index, leaves in enumerate(iterate_tree_leaves(forest, X, threads)):
        draw_counts = sampler.count_draws(tree_index)
        if router is not None:
            router.reroute_in_bag_rows(tree_index, draw_counts, leaves)
        yield LeafMembership(leaves, draw_counts, row_weights * draw_counts)


class _CrossFittedRouter:
    """Routes in-bag rows by the bins that growth used."""

    def __init__(self, forest: Forest, X: Array, y: Array, sampler: Sampler) -> None:
        self._forest, self._X, self._sampler = forest, X, sampler
        mask = None if sampler.weights is None or sampler.weights.all() else sampler.weights > 0
        derive_targets = OBJECTIVES[forest.criterion].derive_targets
        training = rank_table(X, forest.category_counts, y, forest.n_classes, 1, mask, derive_targets)
        self._plan = plan_categories(training, TreeParams(forest.criterion, 1))

    def reroute_in_bag_rows(self, tree_index: int, draw_counts: Int32s, leaves: Int32s) -> None:
        """Overwrite each in-bag row's entry in `leaves` with the leaf that it was grown into."""
        if self._plan is None:
            return
        layout, order = self._plan.layout, self._plan.training.order
        bins = compute_tree_bins(self._plan, self._sampler, range(tree_index, tree_index + 1), 1)
        tables = np.split(bins.category_bins[0], layout.table_start[1:-1])
        binned_tree = self._restore_bin_splits(tree_index, layout.source_feature, tables)
        if binned_tree is None:
            return
        is_in_bag = draw_counts[order] > 0
        row_bins = bins.row_bins[0, : len(tables) * len(order)].reshape(len(tables), -1)[:, is_in_bag]
        rows = order[is_in_bag]
        leaves[rows] = predict_leaves(binned_tree, np.hstack([self._X[rows], row_bins.T]), 1)[:, 0]

    def _restore_bin_splits(self, tree_index: int, features: Array, tables: list[UInt8s]) -> Forest | None:
        """Invert `categories.sets` for one tree, with the projections as appended features.

        Return None if the tree's sets do not come from these bins, as in an ID3 or an imported tree.
        """
        tree, category_counts = self._forest.get_tree(tree_index), self._forest.category_counts
        splits = np.flatnonzero(tree.flags & IN_SET)
        offsets, first_split, set_index = np.unique(tree.threshold[splits], True, True)
        candidates, matches = _iterate_bin_sets(features, tables), np.empty((len(offsets), 2), np.int32)
        for index, node in enumerate(splits[first_split]):
            n_bytes = (category_counts[tree.feature[node]] + 7) // 8
            members = tree.sets[int(offsets[index]) :].astype("<u8", copy=False).view(np.uint8)[:n_bytes]
            stored = int(tree.feature[node]), bool(tree.flags[node] & MISSING_LEFT), members.tobytes()
            # Sets are stored in the order of the candidates, so each search resumes the previous one.
            if (match := next((split for split, key in candidates if key == stored), None)) is None:
                return None
            matches[index] = match
        feature, threshold, flags = tree.feature.copy(), tree.threshold.copy(), tree.flags.copy()
        feature[splits] = len(category_counts) + matches[set_index, 0]
        threshold[splits], flags[splits] = matches[set_index, 1], 0
        binned_tree = tree._replace(feature=feature, threshold=threshold, flags=flags)
        forest = self._forest.replace_trees([binned_tree])
        return replace(forest, category_counts=np.pad(category_counts, (0, len(tables))))


def _iterate_bin_sets(
    features: Array, tables: list[UInt8s]
) -> Iterator[tuple[tuple[int, int], tuple[int, bool, bytes]]]:
    """Yield each (projection, highest left bin) with its feature, missing-value direction and set."""
    for projection, table in enumerate(tables):
        for highest_bin in range(table.max()):
            is_left = table <= highest_bin
            members = np.packbits(is_left[:-1], bitorder="little").tobytes()
            yield (projection, highest_bin), (int(features[projection]), bool(is_left[-1]), members)
