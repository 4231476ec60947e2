"""Grow top trees: the first splits of a tree, which divide the table into leaves that fit a worker."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tanoak._engine.data.dataset import rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.inference.predict import predict_leaves
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Criterion, Forest, Tree
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak.distributed._grafting import EMPTY_TOP_TREE, compute_depths, graft_subtrees, remove_values
from tanoak.distributed._plan import FitPlan, RowBlock, allocate_sample
from tanoak.distributed._shuffle import ClusterTable, LeafRouter

#: Leaves are aimed at this fraction of `sample_rows`, so that few exceed it through sampling error.
_TARGET_LEAF_FRACTION = 0.7
#: A leaf whose size is only estimated is split above this fraction.
_MAX_ESTIMATED_LEAF_FRACTION = 0.88
#: A child has at least this fraction of that size, because many tiny leaves would be slow.
_MIN_CHILD_FRACTION = 1 / 16
#: A split of fewer sampled rows is too noisy, and is left to the next round with a new sample.
_MIN_SPLIT_ROWS = 1000
#: A node that draws only noise features would split a whole table off-center, at little cost. In a sample
#: it splits near the middle and halves the rows of every later split, so top nodes draw more features.
_MIN_FEATURE_FRACTION = 1 / 3
#: The sample of a leaf has one in this many rows, within bounds, so a round costs far less than a shuffle.
_SAMPLE_PERIOD = 8
_MAX_ROUNDS = 16


class TopTrees(NamedTuple):
    """Trees without values, and the rows in their leaves."""

    trees: list[Tree]
    router: LeafRouter
    #: Shape (n_partitions, n_leaves).
    row_counts: Int32s

    @property
    def leaf_depths(self) -> Int64s:
        return np.concatenate([compute_depths(tree)[tree.child < 0] for tree in self.trees])

    def allocate_quotas(self, is_selected: Array, max_rows: int | Array) -> Int32s:
        """Return the number of rows that each partition sends to each leaf, up to `max_rows` per leaf."""
        quotas: Int32s = self.row_counts * is_selected
        limits = np.broadcast_to(max_rows, is_selected.shape)
        for leaf in np.flatnonzero(quotas.sum(axis=0) > limits):
            quotas[:, leaf] = allocate_sample(quotas[:, leaf], limits[leaf])
        return quotas


def create_unsplit_trees(table: ClusterTable, tree_count: int) -> TopTrees:
    """Return top trees whose only leaf has the whole table."""
    trees, counts = [EMPTY_TOP_TREE] * tree_count, table.plan.positive_counts[table.partition_indices]
    router = LeafRouter(trees, table.plan.schema.category_counts)
    return TopTrees(trees, router, np.tile(counts[:, None], tree_count).astype(np.int32))


def grow_top_trees(table: ClusterTable, tree_count: int) -> TopTrees:
    """Grow trees whose leaves have at most `sample_rows` rows.

    A leaf stays larger if it is at `max_depth`, or if its sampled rows are all equal.
    """
    plan, tops = table.plan, create_unsplit_trees(table, tree_count)
    # A table this large needs several rounds, which would each read all of it twice.
    if plan.positive_counts.sum() / _SAMPLE_PERIOD > plan.sample_rows >= _SAMPLE_PERIOD * _MIN_SPLIT_ROWS:
        sample = table.persist_sample(_SAMPLE_PERIOD)
        tops = _split_large_leaves(sample, create_unsplit_trees(sample, tree_count), _SAMPLE_PERIOD)
        del sample
        tops = tops._replace(row_counts=table.count_leaf_rows(tops.router))
    return _split_large_leaves(table, tops, 1)


def _split_large_leaves(table: ClusterTable, tops: TopTrees, scale: int) -> TopTrees:
    """Repeatedly split each large leaf on a sample, and count again. A row represents `scale` rows."""
    plan = table.plan
    max_size = plan.sample_rows * (1 if scale == 1 else _MAX_ESTIMATED_LEAF_FRACTION)
    for round_index in range(scale * _MAX_ROUNDS, (scale + 1) * _MAX_ROUNDS):
        sizes, depths = scale * tops.row_counts.sum(axis=0), tops.leaf_depths
        is_oversized = (sizes > max_size) & (depths < (plan.tree_params.max_depth or math.inf))
        if not is_oversized.any():
            break
        split_leaf = partial(_split_leaf, round_index, sizes, depths)
        sample_sizes = (sizes // _SAMPLE_PERIOD).clip(2 * _MIN_SPLIT_ROWS)
        quotas = tops.allocate_quotas(is_oversized, np.minimum(sample_sizes, plan.sample_rows))
        extensions = list(table.map_leaves(split_leaf, tops.router, quotas, round_index))
        if all(len(tree.child) == 1 for tree in extensions):
            break
        by_tree: list[dict[int, Tree]] = [{} for _ in tops.trees]
        for leaf, extension in zip(np.flatnonzero(is_oversized), extensions, strict=True):
            by_tree[tops.router.tree_indices[leaf]][int(tops.router.nodes[leaf])] = extension
        trees = list(map(graft_subtrees, tops.trees, by_tree))
        router = LeafRouter(trees, plan.schema.category_counts)
        tops = TopTrees(trees, router, table.count_leaf_rows(router))
    return tops


def _split_leaf(round_index: int, sizes: Int64s, depths: Int64s, plan: FitPlan, block: RowBlock) -> Tree:
    """Grow the splits below one leaf, on `block`, a sample of its rows."""
    leaf, params = int(block.leaves[0]), plan.tree_params
    if (block.scoring_indices < 0).any():
        block = block.take_rows(block.scoring_indices < 0)
    rng, rate = np.random.default_rng([plan.seed, 2, round_index, leaf]), len(block.y) / sizes[leaf]
    fractions, target_size = plan.compute_tree_fractions(block), _TARGET_LEAF_FRACTION * plan.sample_rows
    # The factors of 2 allow for sampling error, and for the rows that a tree does not draw.
    min_leaf = math.ceil(2 * params.min_samples_leaf * rate)
    min_split = math.ceil(max(target_size, 2 * params.min_samples_split) * rate)
    params = replace(
        params,
        max_features=max(params.max_features, math.ceil(_MIN_FEATURE_FRACTION * block.X.shape[1])),
        max_depth=params.max_depth and params.max_depth - int(depths[leaf]),
        min_samples_split=max(2, min_split, min(_MIN_SPLIT_ROWS, len(block.y) // 8)),
        min_samples_leaf=max(min_leaf, int(_MIN_CHILD_FRACTION * target_size * rate)),
        min_weight_fraction_leaf=params.min_weight_fraction_leaf * rate / fractions.sum(),
        # These two are applied to the whole tree.
        min_impurity_decrease=0.0,
        max_leaf_nodes=None,
    )
    n_classes = tuple(map(len, plan.schema.classes))
    weights = None if np.ptp(fractions) == 0 else fractions / fractions.mean()
    forest = _grow_tree(plan, params, block.X, block.y, n_classes, weights, rng)

    # A leaf that is pure in the sample can still have rare rows in the table, so it is split by position.
    tree, nodes, extensions = forest.get_tree(0), predict_leaves(forest, block.X, 1)[:, 0], {}
    node_depths = compute_depths(tree)
    for node in np.flatnonzero(np.bincount(nodes) >= params.min_samples_split).tolist():
        if node_depths[node] == params.max_depth:
            continue
        X = block.X[nodes == node]
        ranks = np.lexsort(X.T[rng.permutation(X.shape[1])]).argsort().astype(np.float64)
        median_params = TreeParams(
            Criterion.SQUARED_ERROR,
            X.shape[1],
            max_depth=params.max_depth and params.max_depth - int(node_depths[node]),
            min_samples_split=params.min_samples_split,
            min_samples_leaf=min_leaf,
            min_weight_fraction_leaf=params.min_weight_fraction_leaf * len(nodes) / len(X),
        )
        extensions[node] = remove_values(_grow_tree(plan, median_params, X, ranks, (), None, rng).get_tree(0))
    return graft_subtrees(remove_values(tree), extensions)


def _grow_tree(
    plan: FitPlan,
    params: TreeParams,
    X: Array,
    y: Array,
    n_classes: tuple[int, ...],
    weights: Floats | None,
    rng: np.random.Generator,
) -> Forest:
    training = rank_table(X, plan.schema.category_counts, y, n_classes, 1)
    sampler = Sampler(int(rng.integers(2**62)), len(y), None, weights=weights)
    return grow_forest(training, params, sampler, range(1), 1)
