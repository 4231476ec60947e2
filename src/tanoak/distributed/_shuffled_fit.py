"""Fit a forest on every row of a table that exceeds a worker's memory.

Each *batch* of trees shares a *top tree*, which is grown on a sample until each leaf's rows fit a worker.
The rows are shuffled to those leaves, where the ordinary grower makes one subtree per tree of the batch.
The client grafts the subtrees onto the top tree.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tanoak._engine.inference.predict import predict_oob
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Bools, Floats, Int32s
from tanoak._utils.dask_tasks import submit_value
from tanoak._utils.warnings import warn_user
from tanoak.distributed._grafting import assemble_tree
from tanoak.distributed._memory import check_forest_size, estimate_max_rows
from tanoak.distributed._plan import create_plan
from tanoak.distributed._schema import TableSummary
from tanoak.distributed._shuffle import ClusterTable, LeafRouter
from tanoak.distributed._subtrees import grow_subtrees
from tanoak.distributed._top_trees import TopTrees, grow_top_trees
from tanoak.distributed.merging import MERGEABLE_CLASSES, concatenate_forests
from tanoak.estimators import BaseForest
from tanoak.estimators._fitting import assign_forest
from tanoak.estimators._out_of_bag import (
    CalibrationData,
    cross_calibrate_outputs,
    fit_calibrators,
    score_out_of_bag,
)
from tanoak.estimators._prediction import get_thread_count, get_voting_forest

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client

#: Larger leaves gain no accuracy, and a fixed default gives the same forest on all workers that can hold it.
_MAX_DEFAULT_SAMPLE_ROWS = 2**18
#: The batches of trees that are so shallow that their top trees are much of them.
_SHALLOW_BATCH_COUNT = 25


class ScoringSample(NamedTuple):
    """Encoded targets and sample weights of random rows, with their out-of-bag outputs."""

    y: Array
    weights: Floats
    #: The mean leaf values, and the same after calibration on other rows.
    means: Floats
    calibrated_means: Floats


class ShuffledFitResult(NamedTuple):
    """What a fit learned about the table."""

    #: None unless the model has `oob_score` or `calibrate`.
    scoring_sample: ScoringSample | None
    #: The number of rows that are copies of an earlier row.
    copy_count: int
    #: Whether copies were sampled together. Otherwise they are left out of the score.
    groups_copies: bool


@dataclass(frozen=True, eq=False)
class _RecordedSampler(Sampler):
    """The scoring rows that each tree drew, as the workers report them."""

    in_bag: Bools = field(kw_only=True)

    def count_draws(self, tree: int) -> Int32s:
        return np.asarray(self.in_bag[tree], np.int32)


def fit_shuffled(
    client: "Client",
    model: BaseForest,
    partitions: list["Delayed"],
    summary: TableSummary,
    sample_rows: int | None,
    batch_count: int | None,
    progress: Callable[[int], None],
) -> ShuffledFitResult:
    """Fit `model` in place, including its `calibrators_` and `oob_score_` if it asks for them."""
    tree_count, row_count = model.n_estimators, int(summary.row_counts.sum())
    _validate_model(model, row_count)
    # Each batch costs a shuffle, but with only one, nothing averages out the errors of the top tree.
    default_batch_count = max(2, math.ceil(math.sqrt(tree_count) / 2))
    if sample_rows is None:
        batch_size = math.ceil(tree_count / (batch_count or default_batch_count))
        capacity = estimate_max_rows(client, len(summary.schema.columns) + 1, batch_size)
        sample_rows = min(capacity, _MAX_DEFAULT_SAMPLE_ROWS)
    plan = create_plan(model, summary, sample_rows)
    if batch_count is None:
        depth = min(model.max_depth or math.inf, math.log2(model.max_leaf_nodes or math.inf))
        is_shallow = depth < 3 * (math.log2(row_count / sample_rows) + 1)
        batch_count = max(default_batch_count, _SHALLOW_BATCH_COUNT * is_shallow)
    batch_count = min(batch_count, tree_count)

    table = ClusterTable(client, plan, submit_value(client, plan), partitions)
    check_forest_size(table, tree_count)
    tops = grow_top_trees(table, batch_count)
    in_bag = np.zeros((tree_count, plan.scoring_row_count), bool)
    copy_counts = np.zeros((batch_count, 2), np.int64)

    def iterate_trees() -> Iterator[Forest]:
        bounds = [tree_count * batch // batch_count for batch in range(batch_count + 1)]
        for batch, (start, stop) in enumerate(pairwise(bounds)):
            top, trees = _select_top_tree(table, tops, batch), range(start, stop)
            sizes, subtrees = top.row_counts.sum(axis=0), {}
            reported_counts = np.diff(np.cumsum(sizes) * len(trees) // sizes.sum(), prepend=0).tolist()
            grow_leaf = partial(grow_subtrees, trees, sizes, top.leaf_depths)
            quotas = top.allocate_quotas(sizes > 0, plan.sample_rows)
            for grown in table.map_leaves(grow_leaf, top.router, quotas, batch):
                subtrees[int(top.router.nodes[grown.leaf])] = grown.subtrees
                in_bag[start:stop, grown.scoring_indices] = grown.in_bag
                copy_counts[batch, int(grown.groups_copies)] += grown.copy_count
                if reported_counts[grown.leaf]:
                    progress(reported_counts[grown.leaf])
            for index in range(len(trees)):
                parts = {node: forest.get_tree(index) for node, forest in subtrees.items()}
                yield assemble_tree(top.trees[0], parts, grown.subtrees, plan.tree_params, model.ccp_alpha)

    assign_forest(model, plan.schema, concatenate_forests(iterate_trees(), tree_count, lambda _: None))
    model.seed_ = plan.seed
    is_scored = (model.oob_score or vars(model).get("calibrate")) and plan.scoring_row_count
    sample = _score_sample(model, table, in_bag) if is_scored else None
    return ShuffledFitResult(sample, int(copy_counts.sum(axis=1).max()), not copy_counts[:, 0].any())


def _validate_model(model: BaseForest, row_count: int) -> None:
    algorithm = vars(model).get("algorithm", "cart")
    if type(model) not in MERGEABLE_CLASSES or algorithm != "cart":
        subject = type(model).__name__ if algorithm == "cart" else f"algorithm={algorithm!r}"
        raise ValueError(
            f"{subject} requires all {row_count:,} rows on one worker, which is more than sample_rows. "
            "Fit it on a sample, or use workers with more memory."
        )


def _select_top_tree(table: ClusterTable, tops: TopTrees, index: int) -> TopTrees:
    trees = [tops.trees[index]]
    router = LeafRouter(trees, table.plan.schema.category_counts)
    return TopTrees(trees, router, tops.row_counts[:, tops.router.tree_indices == index])


def _score_sample(model: BaseForest, table: ClusterTable, in_bag: Bools) -> ScoringSample:
    """Set `calibrators_` and `oob_score_` from the out-of-bag outputs of the scoring sample."""
    block = table.gather_scoring_rows()
    sampler = _RecordedSampler(0, len(block.y), None, in_bag=in_bag)
    means = calibrated_means = predict_oob(
        get_voting_forest(model), block.X, sampler, get_thread_count(model)
    )
    if in_bag.all():
        warn_user("No row was out of bag without its copies, so there is no score. Use sampling='uniform'.")
    if vars(model).get("calibrate"):
        calibration_data = CalibrationData(means, block.weights)
        fit_calibrators(model, block.y, calibration_data)
        calibrated_means = cross_calibrate_outputs(model, means, block.y, calibration_data)
    if model.oob_score:
        model.oob_score_ = score_out_of_bag(model, calibrated_means, block.y, block.weights)
    return ScoringSample(block.y, block.weights, means, calibrated_means)
