"""Move the rows of a partitioned table to the leaves of the top trees, and run a function on each leaf.

The row count of every leaf in every partition is known beforehand, so no task gets more than `sample_rows`
rows from other tasks. Each stage splits a block of rows into at most `_MAX_FAN_OUT` shards, which keeps the
task count near linear in the table size. Tasks are pure, so Dask can recompute what a lost worker held.
"""

import math
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tanoak._engine.inference.predict import predict_leaves
from tanoak._model.forest import LEAF, Criterion, Forest, Tree
from tanoak._utils.arrays import Array, Int32s, Int64s
from tanoak._utils.dask_tasks import submit_value
from tanoak._utils.packing import pack_consecutive
from tanoak.distributed._partitions import TableParts, submit_per_partition
from tanoak.distributed._plan import FitPlan, RowBlock

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

_MAX_FAN_OUT = 32
#: Workers fetch the inputs of every task that is assigned to them, so few tasks are submitted ahead.
_PENDING_TASKS_PER_WORKER = 2
#: A worker holds the rows of one bucket at a time, and grows their trees on all of its threads.
_BUCKET_LOCK = threading.Lock()


class LeafRouter:
    """Numbers the leaves of some top trees consecutively, and finds the leaves of rows."""

    def __init__(self, top_trees: list[Tree], category_counts: Int32s) -> None:
        # The predictor requires a value in each leaf.
        values, impurity = np.zeros((1, 1)), np.zeros(1)
        trees = [
            tree._replace(value_row=np.zeros_like(tree.value_row), values=values, impurity=impurity)
            for tree in top_trees
        ]
        self._forest = Forest.from_trees(trees, category_counts, (), Criterion.SQUARED_ERROR)
        is_leaf, roots = self._forest.arrays.child == LEAF, self._forest.starts[:, 0]
        self._leaf_indices = np.cumsum(is_leaf, dtype=np.int32) - 1
        #: Per leaf, the index of its tree, and its node in that tree.
        self.tree_indices = np.arange(len(trees)).repeat(np.diff(roots))[is_leaf]
        self.nodes = np.flatnonzero(is_leaf) - roots[self.tree_indices]

    def find_leaves(self, X: Array) -> Int32s:
        """Return an array of shape (n_samples, n_trees)."""
        nodes: Int64s = predict_leaves(self._forest, X, 1) + self._forest.starts[:-1, 0]
        return self._leaf_indices[nodes]


class _Shard(NamedTuple):
    """The future of a `RowBlock`, and its row count in each of a range of buckets."""

    future: "Future"
    row_counts: Array


@dataclass(frozen=True)
class ClusterTable:
    """The partitions that have rows of positive weight, and the passes over them."""

    client: "Client"
    plan: FitPlan
    plan_future: "Future"
    partitions: list["Delayed | Future"]

    @property
    def partition_indices(self) -> list[int]:
        return list(np.flatnonzero(self.plan.positive_counts).tolist())

    def count_leaf_rows(self, router: LeafRouter) -> Int32s:
        """Return the row counts, with shape (n_partitions, n_leaves)."""
        return np.array(self.client.gather(self._submit_pass(_count_leaf_rows, router)), np.int32)

    def persist_sample(self, period: int) -> "ClusterTable":
        """Return a table of one in `period` rows, which the workers keep in encoded form."""
        futures = dict(zip(self.partition_indices, self._submit_pass(_sample_partition, period), strict=True))
        plan = replace(self.plan, positive_counts=-(-self.plan.positive_counts // period))
        return replace(
            self, plan=plan, partitions=[futures.get(index) for index in range(len(self.partitions))]
        )

    def gather_scoring_rows(self) -> RowBlock:
        """Return the scoring sample, in the order of `RowBlock.scoring_indices`."""
        return RowBlock.concatenate_blocks(self.client.gather(self._submit_pass(_take_scoring_rows, None)))

    def map_leaves[Result](
        self, function: Callable[[FitPlan, RowBlock], Result], router: LeafRouter, quotas: Int32s, seed: int
    ) -> Iterator[Result]:
        """Yield `function(plan, rows)` for each leaf that has a quota, in order.

        `quotas` has shape (n_partitions, n_leaves). A leaf gets that many of its rows, drawn with `seed`.
        """
        pending: deque[tuple[list[Future], bool]] = deque()

        def finish_oldest_task() -> list[Result]:
            futures, has_results = pending.popleft()
            if has_results:
                return list(futures[0].result())
            for future in futures:
                future.exception()
            return []

        for task in self._submit_shuffle(function, router, quotas, seed):
            pending.append(task)
            while len(pending) > _PENDING_TASKS_PER_WORKER * max(1, len(self.client.nthreads())):
                yield from finish_oldest_task()
        while pending:
            yield from finish_oldest_task()

    def _submit_pass(
        self, function: Callable[..., object], shared: object, *arguments: Any
    ) -> list["Future"]:
        indices = self.partition_indices
        futures = self.plan_future, submit_value(self.client, shared)
        repeated = [[future] * len(indices) for future in futures]
        partitions = [self.partitions[index] for index in indices]
        return submit_per_partition(self.client, function, partitions, indices, *repeated, *arguments)

    def _submit_shuffle(
        self, function: Callable[[FitPlan, RowBlock], object], router: LeafRouter, quotas: Int32s, seed: int
    ) -> Iterator[tuple[list["Future"], bool]]:
        """Submit tasks as the caller iterates. Yield their futures, and whether those are of `function`."""
        client, capacity = self.client, self.plan.sample_rows
        # A bucket is a range of leaves that one task processes.
        bucket_starts = np.array(pack_consecutive(quotas.sum(axis=0).tolist(), capacity)[:-1])
        function_future = submit_value(client, function)

        def submit_stages(buckets: range, shards: list[_Shard]) -> Iterator[tuple[list["Future"], bool]]:
            if len(buckets) == 1:
                inputs = [shard.future for shard in shards]
                yield (
                    [client.submit(_process_bucket, function_future, self.plan_future, inputs, pure=False)],
                    True,
                )
                return
            ranges, outputs = _split_buckets(buckets), []
            first_leaves = bucket_starts[[part.start for part in ranges]]
            bounds = pack_consecutive([shard.row_counts.sum() for shard in shards], capacity)
            for size in np.diff(bounds):
                # Removing the inputs from `shards` lets Dask release them.
                inputs, counts = map(list, zip(*shards[:size], strict=True))
                del shards[:size]
                split = client.submit(_merge_and_split, inputs, first_leaves, pure=False)
                outputs += self._select_shards([split], np.sum(counts, axis=0, keepdims=True), ranges)
                del inputs, split
                yield [shard.future for shard in outputs[-1].values()], False
            yield from submit_ranges(ranges, outputs)

        def submit_ranges(
            ranges: list[range], outputs: list[dict[int, _Shard]]
        ) -> Iterator[tuple[list["Future"], bool]]:
            for index, buckets in enumerate(ranges):
                yield from submit_stages(
                    buckets, [output.pop(index) for output in outputs if index in output]
                )

        ranges = _split_buckets(range(len(bucket_starts)))
        shared = router, bucket_starts[[part.start for part in ranges]], seed
        splits = self._submit_pass(_route_partition, shared, list(quotas))
        outputs = self._select_shards(splits, np.add.reduceat(quotas, bucket_starts, axis=1), ranges)
        del splits
        yield from submit_ranges(ranges, outputs)

    def _select_shards(
        self, splits: list["Future"], bucket_counts: Array, ranges: list[range]
    ) -> list[dict[int, _Shard]]:
        """Give each non-empty shard of each split its own task, so that a worker can fetch it alone."""
        counts = np.split(bucket_counts, np.cumsum(list(map(len, ranges)))[:-1], axis=1)
        pairs = np.argwhere(np.column_stack([part.any(axis=1) for part in counts])).tolist()
        arguments = [splits[split] for split, _ in pairs], [index for _, index in pairs]
        # The priority releases a split before the next one is read. Dask never moves tasks with this key.
        futures = self.client.map(operator.getitem, *arguments, key="split-shuffle", priority=1, pure=False)
        outputs: list[dict[int, _Shard]] = [{} for _ in splits]
        for (split, index), future in zip(pairs, futures, strict=True):
            outputs[split][index] = _Shard(future, counts[index][split])
        return outputs


def _split_buckets(buckets: range) -> list[range]:
    """Split `buckets` into ranges, with the lowest fan-out that needs no more stages than the maximum."""
    stage_count = max(1, math.ceil(math.log2(len(buckets)) / math.log2(_MAX_FAN_OUT)))
    fan_out = math.ceil(len(buckets) ** (1 / stage_count))
    bounds = [len(buckets) * index // fan_out for index in range(fan_out + 1)]
    return [buckets[start:stop] for start, stop in pairwise(bounds)]


def _count_leaf_rows(partition: TableParts, index: int, plan: FitPlan, router: LeafRouter) -> Array:
    leaves = router.find_leaves(plan.encode_partition(index, partition).X)
    return np.bincount(leaves.ravel(), minlength=len(router.nodes))


def _sample_partition(partition: TableParts, index: int, plan: FitPlan, period: int) -> RowBlock:
    block = plan.encode_partition(index, partition)
    rows = np.random.default_rng([plan.seed, 4, index]).permutation(len(block.y))[::period]
    return block.take_rows(np.sort(rows))


def _take_scoring_rows(partition: TableParts, index: int, plan: FitPlan, _: None) -> RowBlock:
    block = plan.encode_partition(index, partition)
    return block.take_rows(block.scoring_indices >= 0)


def _route_partition(
    partition: TableParts, index: int, plan: FitPlan, shared: tuple[LeafRouter, Int64s, int], quotas: Int32s
) -> list[RowBlock]:
    router, first_leaves, seed = shared
    block = plan.encode_partition(index, partition)
    leaves_by_tree = router.find_leaves(block.X)
    leaves = leaves_by_tree.ravel()
    order = np.random.default_rng([plan.seed, 1, seed, index]).permutation(np.flatnonzero(quotas[leaves]))
    order = order[leaves[order].argsort(kind="stable")]
    ranks_in_leaf = np.arange(len(order)) - np.searchsorted(leaves[order], leaves[order])
    selected = np.sort(order[ranks_in_leaf < quotas[leaves[order]]])
    return [
        block.take_rows(pairs // leaves_by_tree.shape[1])._replace(leaves=leaves[pairs])
        for pairs in (selected[rows] for rows in _group_rows(leaves[selected], first_leaves))
    ]


def _merge_and_split(blocks: list[RowBlock], first_leaves: Int64s) -> list[RowBlock]:
    block = RowBlock.concatenate_blocks(blocks)
    return [block.take_rows(rows) for rows in _group_rows(block.leaves, first_leaves)]


def _process_bucket[Result](
    function: Callable[[FitPlan, RowBlock], Result], plan: FitPlan, blocks: list[RowBlock]
) -> list[Result]:
    with _BUCKET_LOCK:
        leaves = np.unique(np.concatenate([block.leaves for block in blocks]))
        return [function(plan, leaf_block) for leaf_block in _merge_and_split(blocks, leaves)]


def _group_rows(leaves: Int32s, first_leaves: Array) -> list[Array]:
    """Return the ascending row indices of each range of leaves."""
    range_indices = np.searchsorted(first_leaves, leaves, "right") - 1
    sizes = np.bincount(range_indices, minlength=len(first_leaves))
    return np.split(range_indices.argsort(kind="stable"), np.cumsum(sizes)[:-1])
