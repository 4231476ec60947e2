"""The mean leaf value of a forest, as TreeEnsemble operators of bounded depth and input width."""

import numpy as np

from tanoak._model.forest import LEAF, MISSING_LEFT, PURE, Forest
from tanoak._utils.arrays import Int64s, UInt8s
from tanoak._utils.thread_pool import split_range
from tanoak.export._common import compute_global_children, group_splits_by_depth
from tanoak.export._onnx.category_sets import ThresholdSplits, replace_category_sets
from tanoak.export._onnx.graph import Tensor, concatenate_columns
from tanoak.export._onnx.tree_ensemble import FlatTrees, add_tree_ensemble

#: ONNX Runtime loads a tree recursively, with about 1 kB of stack per level.
MAX_DEPTH = 200
#: An operator reads about this many rank columns at most, so that the memory per row does not grow with the
#: number of trees.
_MAX_RANK_COLUMNS = 128


def add_forest_means(forest: Forest, features: Tensor) -> Tensor:
    """Return the mean leaf value for each row of the encoded `features`."""
    splits = replace_category_sets(forest)
    tree_count = max(1, len(forest) * _MAX_RANK_COLUMNS // max(1, splits.chain_count))
    sums = []
    for trees in split_range(len(forest), tree_count):
        group = forest.slice_trees(trees.start, trees.stop)
        splits = splits if len(group) == len(forest) else replace_category_sets(group)
        ranks = [_look_up_ranks(features.take([index]), table) for index, table in splits.rank_tables.items()]
        sums += _add_stages(group, splits, concatenate_columns([features, *ranks]))
    return sum(sums[1:], sums[0]) / float(len(forest))


def _look_up_ranks(codes: Tensor, table: UInt8s) -> Tensor:
    """Return each row's rank in each chain. A missing category has NaN ranks."""
    ranks = codes.fill_nan(0.0).take(0).cast(np.int64).look_up(table)
    return ranks.cast(np.float64) + codes * 0.0


def _add_stages(forest: Forest, splits: ThresholdSplits, features: Tensor) -> list[Tensor]:
    """Return one term of the sum of the leaf values for every MAX_DEPTH levels of `forest`.

    A split at the last level of a stage becomes a leaf that sets an indicator. The next stage has a tree for
    each indicator, whose root tests it and then continues with that split.
    """
    trees, roots, width = _flatten_forest(forest, splits), forest.starts[:-1, 0], forest.value_width
    first_indicator = len(forest.category_counts) + splits.chain_count
    sums, stage_input = [], features
    for cuts in [*group_splits_by_depth(roots, trees.left)[MAX_DEPTH::MAX_DEPTH], np.arange(0)]:
        trees, next_roots = _cut_trees(trees, cuts, width, first_indicator)
        outputs = add_tree_ensemble(trees, roots, stage_input, width + len(cuts))
        sums.append(outputs.take(np.arange(width)) if len(cuts) else outputs)
        if len(roots := next_roots):
            stage_input = concatenate_columns([features, outputs.take(width + np.arange(len(cuts)))])
    return sums


def _cut_trees(
    trees: FlatTrees, cuts: Int64s, first_target: int, first_feature: int
) -> tuple[FlatTrees, Int64s]:
    """Turn the splits at `cuts` into indicator leaves, and return the roots that continue them."""
    if not len(cuts):
        return trees, cuts
    indices = np.arange(len(cuts))
    # Three copies of each split become a root, its empty left leaf and its right child.
    nodes = np.append(np.arange(len(trees.left)), np.repeat(cuts, 3))
    roots = len(trees.left) + 3 * indices
    entries = (
        np.append(trees.entry_target, first_target + indices),
        np.append(trees.entry_value, np.ones(len(cuts))),
    )
    result = FlatTrees._make([*(array[nodes] for array in trees[:-2]), *entries])
    result.left[roots], result.left[roots + 1], result.left[cuts] = roots + 1, LEAF, LEAF
    result.feature[roots], result.threshold[roots] = first_feature + indices, 0.5
    result.entry_offset[cuts], result.entry_count[cuts] = len(trees.entry_value) + indices, 1
    return result, roots


def _flatten_forest(forest: Forest, splits: ThresholdSplits) -> FlatTrees:
    nodes, width = forest.arrays, forest.value_width
    row, target = np.nonzero(nodes.values)
    # The stored value rows are followed by one row per pure class.
    counts = np.append(np.bincount(row, minlength=len(nodes.values)), np.ones(width, np.int64))
    stored_rows = np.repeat(forest.starts[:-1, 1], np.diff(forest.starts[:, 0])) + nodes.value_row
    is_leaf = nodes.feature == LEAF
    rows = np.where(nodes.value_row >= 0, stored_rows, len(nodes.values) + PURE - nodes.value_row) * is_leaf
    return FlatTrees(
        left=compute_global_children(forest),
        feature=splits.feature,
        threshold=splits.threshold,
        is_missing_left=nodes.flags & MISSING_LEFT != 0,
        entry_offset=(np.cumsum(counts) - counts)[rows],
        entry_count=counts[rows] * is_leaf,
        entry_target=np.append(target, np.arange(width)),
        entry_value=np.append(nodes.values[row, target], np.ones(width)),
    )
