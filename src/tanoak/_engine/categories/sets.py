"""Convert grown trees' thresholds on bins to sets of categories.

The nodes of a tree that split one projection at the same bin share a set, so a tree stores fewer than
`MAX_BINS` sets per projection. They are stored in ascending order, and each contains the one before.
"""

import numpy as np

from tanoak._engine.categories.binning import TreeBins
from tanoak._engine.categories.plan import MAX_BINS, CategoryLayout, CategoryPlan
from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import IN_SET, LEAF, MISSING_LEFT, Forest, Tree, count_set_words
from tanoak._utils.arrays import Floats, Int32s, Int64s, UInt8s

_UNUSED = -1


def convert_category_splits(plan: CategoryPlan, bins: TreeBins, forest: Forest) -> Forest:
    """Return a forest over the original features. The arrays of `forest` are modified in place."""
    arrays, starts = store_category_sets(plan.layout, bins, forest.arrays, forest.starts)
    return Forest(arrays, starts, plan.layout.columns.n_categories, forest.n_classes, forest.criterion)


def store_category_sets(
    layout: CategoryLayout, bins: TreeBins, trees: Tree, starts: Int64s
) -> tuple[Tree, Int64s]:
    """Do `convert_category_splits` for a forest's `arrays` and `starts`."""
    starts, n_trees = starts.copy(), len(starts) - 1
    max_bins = min(MAX_BINS, int(layout.columns.n_categories.max()) + 1)
    set_offsets = np.full((n_trees, len(layout.source_feature), max_bins), _UNUSED, np.int32)
    splits, split_start = np.empty(starts[-1, 0], np.int64), np.zeros(n_trees + 1, np.int64)
    _list_binned_splits(layout, trees.feature, starts, splits, split_start)
    _allocate_sets(layout, trees.feature, trees.threshold, splits, split_start, starts, set_offsets)
    sets = np.zeros(starts[-1, 2], np.int64)
    _write_sets(layout, bins.category_bins, starts, set_offsets, sets)
    _rewrite_splits(
        layout,
        bins.category_bins,
        trees.feature,
        trees.threshold,
        trees.flags,
        splits,
        split_start,
        set_offsets,
    )
    return trees._replace(sets=sets.view(np.uint64)), starts


@jit_kernel
def _list_binned_splits(
    layout: CategoryLayout, features: Int32s, starts: Int64s, splits: Int64s, split_start: Int64s
) -> None:
    """List the nodes that split a projection, tree by tree. A branch per node would be mispredicted."""
    count = 0
    for tree in range(len(split_start) - 1):
        for node in range(starts[tree, 0], starts[tree + 1, 0]):
            splits[count] = node
            count += (features[node] != LEAF) & (layout.projection_of_feature[max(0, features[node])] >= 0)
        split_start[tree + 1] = count


@jit_inline
def _count_set_words(layout: CategoryLayout, projection: int) -> int:
    return count_set_words(layout.columns.n_categories[layout.source_feature[projection]])


@jit_kernel
def _allocate_sets(
    layout: CategoryLayout,
    features: Int32s,
    thresholds: Floats,
    splits: Int64s,
    split_start: Int64s,
    starts: Int64s,
    set_offsets: Int32s,
) -> None:
    """Give each (tree, projection, highest left bin) that a split uses an offset, and complete `starts`."""
    for tree in range(len(set_offsets)):
        for node in splits[split_start[tree] : split_start[tree + 1]]:
            set_offsets[tree, layout.projection_of_feature[features[node]], int(thresholds[node])] = 0
        n_words = 0
        for projection in range(len(layout.source_feature)):
            for highest_bin in range(set_offsets.shape[2]):
                if set_offsets[tree, projection, highest_bin] != _UNUSED:
                    set_offsets[tree, projection, highest_bin] = n_words
                    n_words += _count_set_words(layout, projection)
        starts[tree + 1, 2] = starts[tree, 2] + n_words


@jit_kernel
def _write_sets(
    layout: CategoryLayout, category_bins: UInt8s, starts: Int64s, set_offsets: Int32s, sets: Int64s
) -> None:
    """Add each category to the first set that holds it, and then each set to the next."""
    for tree in range(len(set_offsets)):
        words = sets[starts[tree, 2] :]
        for projection in range(len(layout.source_feature)):
            offsets, n_words = set_offsets[tree, projection], _count_set_words(layout, projection)
            # An unused bin takes the next set. No split refers to its entry.
            last_offset = _UNUSED
            for highest_bin in range(len(offsets) - 2, -1, -1):
                last_offset = max(last_offset, offsets[highest_bin])
                if offsets[highest_bin] == _UNUSED:
                    offsets[highest_bin] = offsets[highest_bin + 1]
            table = category_bins[tree, layout.table_start[projection] : layout.table_start[projection + 1]]
            for category in range(len(table) - 1):
                if offsets[table[category]] != _UNUSED:
                    words[offsets[table[category]] + (category >> 6)] |= 1 << (category & 63)
            for word in range(offsets[0], last_offset):
                words[word + n_words] |= words[word]


@jit_kernel
def _rewrite_splits(
    layout: CategoryLayout,
    category_bins: UInt8s,
    features: Int32s,
    thresholds: Floats,
    flags: UInt8s,
    splits: Int64s,
    split_start: Int64s,
    set_offsets: Int32s,
) -> None:
    for tree in range(len(set_offsets)):
        for node in splits[split_start[tree] : split_start[tree + 1]]:
            projection, highest_bin = layout.projection_of_feature[features[node]], int(thresholds[node])
            missing_bin = category_bins[tree, layout.table_start[projection + 1] - 1]
            flags[node] = IN_SET | MISSING_LEFT * (missing_bin <= highest_bin)
            features[node] = layout.source_feature[projection]
            thresholds[node] = set_offsets[tree, projection, highest_bin]
