"""Grow a forest on threads. Tree `i` depends only on the seed and `i`."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tanoak._engine.categories.binning import NO_BINS, allocate_binner, allocate_bins, fill_tree_bins
from tanoak._engine.categories.plan import CategoryPlan, plan_categories
from tanoak._engine.categories.sets import store_category_sets
from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._engine.growth.resolved_params import resolve_params
from tanoak._engine.growth.state import ResolvedParams, TreeBuffer
from tanoak._engine.growth.tree_builder import grow_trees
from tanoak._engine.growth.workspace import allocate_builder, allocate_general_workspace, allocate_tree_buffer
from tanoak._engine.inference.packed_forest import get_packed_forest
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.registry import OBJECTIVES
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Criterion, Forest, Tree
from tanoak._utils.arrays import Array, Int32s, Int64s, concatenate_chunks
from tanoak._utils.thread_pool import map_ordered

#: Small trees are grown in batches of about this many rows, which amortises Python's overhead.
_ROWS_PER_BATCH = 2**14
#: Below this many rows times drawn features a tree takes well under a second, so Ctrl-C can wait for it.
_MAX_UNINTERRUPTIBLE_SIZE = 2**17
_NODE_FIELDS = Tree._fields[: Tree._fields.index("values")]

#: A buffer, and views of its trees as a forest's `arrays` and `starts`.
_GrownTrees = tuple[TreeBuffer, Tree, Int64s]


def grow_forest(
    training: TrainingSet,
    params: TreeParams,
    sampler: Sampler,
    trees: range,
    threads: int,
    progress: Callable[[int], None] | None = None,
) -> Forest:
    """Grow the trees with these indices, passing `progress` the size of each finished batch."""
    if params.splitter >= Splitter.ID3 and (params.criterion != Criterion.ENTROPY or params.max_leaf_nodes):
        raise ValueError("ID3 and C4.5 trees use entropy, and cannot be limited by max_leaf_nodes.")
    n_categories = training.columns.n_categories
    plan = plan_categories(training, params) if training.is_ranked else None
    if plan is not None:
        training, params = plan.training, plan.params
    resolved, n_rows = resolve_params(training, params, sampler, threads), training.columns.n_rows
    batch_size = max(1, min(_ROWS_PER_BATCH // n_rows, -(-len(trees) // threads)))
    batches = [trees[start : start + batch_size] for start in range(0, len(trees), batch_size)]
    cancelled = np.zeros(1, np.int32)
    workers: dict[int, _TreeWorker] = {}
    free_buffers: deque[TreeBuffer] = deque()

    def grow_batch(batch: range) -> list[_GrownTrees]:
        if (thread := threading.get_ident()) not in workers:
            objective = OBJECTIVES[params.criterion].allocate_scratch(training)
            workers[thread] = _TreeWorker(
                training, plan, resolved, objective, sampler, batch_size, free_buffers, cancelled
            )
        return list(workers[thread].grow_batch(batch))

    def iterate_chunks() -> Iterator[tuple[Array, ...]]:
        is_slow = n_rows * params.max_features > _MAX_UNINTERRUPTIBLE_SIZE
        for results in map_ordered(grow_batch, batches, min(threads, len(batches)), interruptible=is_slow):
            for buffer, arrays, starts in results:
                yield np.diff(starts, axis=0), *arrays
                free_buffers.append(buffer)
                if progress is not None:
                    progress(len(starts) - 1)

    try:
        sizes, *arrays = concatenate_chunks(iterate_chunks(), len(trees) / batch_size)
    finally:
        cancelled[0] = 1
        workers.clear()
        free_buffers.clear()
    starts = np.concatenate([np.zeros((1, 3), np.int64), np.cumsum(sizes, axis=0)])
    forest = Forest(Tree(*arrays), starts, n_categories, training.n_classes, params.criterion)
    # Nearly every forest goes on to predict, and its first prediction should be as fast as the rest.
    get_packed_forest(forest, threads, training.has_missing)
    return forest


def _view_trees(buffer: TreeBuffer, n_trees: int) -> tuple[Tree, Int64s]:
    n_nodes, n_values, n_words = buffer.starts[n_trees].tolist()
    arrays = [getattr(buffer, name)[:n_nodes] for name in _NODE_FIELDS]
    arrays += buffer.values[:n_values], buffer.impurity[:n_values], buffer.sets[:n_words].view(np.uint64)
    return Tree._make(arrays), buffer.starts[: n_trees + 1]


class _TreeWorker:
    """One thread's builder. It yields its buffer uncopied, and continues with one of `free_buffers`."""

    def __init__(
        self,
        training: TrainingSet,
        plan: CategoryPlan | None,
        params: ResolvedParams,
        objective: Objective,
        sampler: Sampler,
        batch_size: int,
        free_buffers: deque[TreeBuffer],
        cancelled: Int32s,
    ) -> None:
        self._allocate_buffer = partial(allocate_tree_buffer, training, batch_size)
        self._objective = objective
        self._free_buffers = free_buffers
        n_rows = training.columns.n_rows * batch_size
        #: The number of value rows and of set words in a buffer, which grows if a tree needs more.
        self._capacity = min(n_rows, 2**22 // training.targets.n_statistics + 1), n_rows
        self._bins = NO_BINS if plan is None else allocate_bins(plan.layout, batch_size)
        self._binner = None if plan is None else allocate_binner(plan, sampler)
        buffer = self._allocate_buffer(*self._capacity)
        self._builder = allocate_builder(training, params, sampler, buffer, self._bins, cancelled)
        self._general, self._is_buffer_used = allocate_general_workspace(training, params), False

    def grow_batch(self, trees: range) -> Iterator[_GrownTrees]:
        """Yield these trees, as many at a time as fit in one buffer."""
        while trees and not self._builder.cancelled[0]:
            if self._is_buffer_used:
                self._builder = self._builder.replace_fields(output=self._take_buffer())
            if self._binner is not None:
                fill_tree_bins(self._binner, trees, self._bins)
            count = grow_trees(self._builder, self._objective, self._general, trees.start, trees.stop)
            trees, buffer, self._is_buffer_used = trees[count:], self._builder.output, True
            if count:
                grown = _view_trees(buffer, count)
                if self._binner is not None:
                    grown = store_category_sets(self._binner.statistics.sample.layout, self._bins, *grown)
                yield buffer, *grown
            else:
                self._capacity = max(self._capacity, (2 * len(buffer.values), 2 * len(buffer.sets)))

    def _take_buffer(self) -> TreeBuffer:
        try:
            return self._free_buffers.pop()
        except IndexError:
            return self._allocate_buffer(*self._capacity)
