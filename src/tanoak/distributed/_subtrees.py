"""Grow the subtrees of one top leaf, with its part of each tree's sample."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tanoak._engine.growth.params import TreeParams
from tanoak._engine.sampling import Sampler
from tanoak._evaluation.bagging import has_few_copies, mark_copied_rows
from tanoak._evaluation.duplicates import DuplicateRows, find_duplicate_rows
from tanoak._evaluation.splitters import SplitData
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Bools, Int32s, Int64s
from tanoak.distributed._plan import FitPlan, RowBlock
from tanoak.estimators._backend import get_backend
from tanoak.estimators._growth import ForestGrower
from tanoak.estimators._hashing import hash_rows
from tanoak.estimators._sampling import build_sampler


class GrownLeaf(NamedTuple):
    """The subtrees of a leaf, and how they sampled its rows."""

    leaf: int
    subtrees: Forest
    #: The leaf's rows in the scoring sample, and per subtree whether each or a copy of it is in the bag.
    scoring_indices: Int32s
    in_bag: Bools
    #: The number of rows that are copies of an earlier row, and whether they were sampled with it.
    copy_count: int
    groups_copies: bool


def grow_subtrees(trees: range, sizes: Int64s, depths: Int64s, plan: FitPlan, block: RowBlock) -> GrownLeaf:
    """Grow one subtree for each of `trees`. `block` is a sample of a leaf that exceeds `sample_rows`."""
    from distributed import get_worker

    leaf, threads = int(block.leaves[0]), get_worker().state.nthreads
    scale = sizes[leaf] / len(block.y)
    seed = int(np.random.default_rng([plan.seed, 3, leaf]).integers(2**62))
    duplicates = _find_copies(block)
    data = SplitData(
        block.X, block.y, bool(plan.schema.classes), None, duplicates.groups, has_copies=duplicates.are_copies
    )
    sampler = _build_leaf_sampler(plan, block, seed, data)
    params = plan.tree_params
    remaining_depth = params.max_depth and params.max_depth - int(depths[leaf])
    params = replace(
        params,
        max_depth=remaining_depth,
        min_samples_split=max(2, round(params.min_samples_split / scale)),
        min_samples_leaf=max(1, round(params.min_samples_leaf / scale)),
    )
    fraction = float(plan.compute_tree_fractions(block).sum() * scale)
    forest = create_leaf_grower(plan, params, block, sampler, fraction, threads).grow_trees(trees, threads)
    nodes = forest.arrays
    if scale > 1:
        nodes = nodes._replace(weight=nodes.weight * scale, n_rows=(nodes.n_rows * scale).astype(np.int32))
    is_scored = block.scoring_indices >= 0
    in_bag = np.array([sampler.count_draws(tree)[is_scored] > 0 for tree in trees])
    if not (groups_copies := _samples_copies_together(plan, block, data)):
        in_bag |= mark_copied_rows(data)[is_scored]
    copy_count = duplicates.repeat_count * duplicates.are_copies
    return GrownLeaf(
        leaf,
        replace(forest, arrays=nodes),
        block.scoring_indices[is_scored],
        in_bag,
        copy_count,
        groups_copies,
    )


def create_leaf_grower(
    plan: FitPlan, params: TreeParams, block: RowBlock, sampler: Sampler, fraction: float, threads: int
) -> ForestGrower:
    """Rank `block`, and convert the relative limits to a subtree that has `fraction` of a tree's weight."""
    device = plan.params["device"]
    params = replace(
        params,
        min_weight_fraction_leaf=params.min_weight_fraction_leaf / fraction,
        min_impurity_decrease=params.min_impurity_decrease / fraction,
    )
    ranked_data = get_backend(device).rank_features(plan.schema, block.X, block.y, None, params, threads)
    return ForestGrower(ranked_data, params, sampler, plan.params["ccp_alpha"] / fraction, None, device)


def _find_copies(block: RowBlock) -> DuplicateRows:
    """Find the copies in a leaf. Equal rows reach the same leaf, so no copy is elsewhere."""
    if np.diff(np.sort(hash_rows(block.X, 1))).all():
        return DuplicateRows(0, False, None)
    return find_duplicate_rows(block.X, hash_rows(block.y, 1) >> 11)


def _samples_copies_together(plan: FitPlan, block: RowBlock, data: SplitData) -> bool:
    """Apply the rule of `select_sampling_groups` to one leaf."""
    is_weighted = (plan.compute_weights(block) != 1).any()
    return plan.params["sampling"] == "uniform" and not (is_weighted and has_few_copies(data))


def _build_leaf_sampler(plan: FitPlan, block: RowBlock, seed: int, data: SplitData) -> Sampler:
    """Return a sampler that makes the expected number of a whole tree's draws from the rows of `block`."""
    params, row_count, weights = plan.params, len(block.y), plan.compute_weights(block)
    optional_weights = weights if (weights != 1).any() else None
    if not params["bootstrap"]:
        return build_sampler(params, seed, block.y, optional_weights)
    if params["sampling"] == "balanced":
        classes, strata = np.unique(block.y[:, 0], return_inverse=True)
        fractions = np.bincount(strata, weights) / plan.stratum_weights[classes]
        if not params["replace"]:
            fractions = np.bincount(strata) / plan.stratum_counts[classes]
        draws = np.maximum(1, np.rint(fractions * plan.draw_count / np.count_nonzero(plan.stratum_counts)))
        sizes = tuple(draws.astype(int).tolist())
        sampler = Sampler(
            seed, row_count, sizes, params["replace"], optional_weights, strata.astype(np.int32)
        )
        return sampler.ensure_oob_fraction()
    groups = data.groups if _samples_copies_together(plan, block, data) else None
    if (
        groups is None
        and params["sampling"] == "uniform"
        and params.get("class_weight") == "balanced_subsample"
    ):
        # With groups, weights apply to the drawn rows instead of to the draw.
        groups = np.arange(row_count)
    unit_count = weights.sum() if params["replace"] else row_count
    if groups is not None:
        unit_count = len(np.unique(groups))
    draw_count = max(1, round(plan.draw_count * unit_count / plan.stratum_counts.sum()))
    return build_sampler({**params, "max_samples": draw_count}, seed, block.y, optional_weights, groups)
