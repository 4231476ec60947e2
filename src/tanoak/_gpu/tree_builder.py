"""Grow a batch of trees together, depth by depth. The host reads only a few counters per depth."""

import functools
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tanoak._gpu.device import BoundKernel, Device
from tanoak._gpu.kernels.intrinsics import WARP_SIZE
from tanoak._gpu.kernels.node_queue import enqueue_nodes, split_nodes
from tanoak._gpu.kernels.output import OutputIndices, measure_subtrees, write_leaf_values, write_nodes
from tanoak._gpu.kernels.state import MIXED_LEAF, Context
from tanoak._gpu.launch_config import LaunchConfig
from tanoak._gpu.linker import BuildOptions
from tanoak._gpu.workspace import allocate_queues
from tanoak._model.forest import Tree
from tanoak._utils.arrays import Int64s

_WARPS_PER_MULTIPROCESSOR = 32


def grow_from_roots(
    device: Device, context: Context, configs: Sequence[LaunchConfig], n_trees: int
) -> list[int]:
    """Split until no node can split. Return each depth's first pool index, and the pool's size."""
    queues, depth_starts = allocate_queues(device, len(context.in_bag.rows), n_trees, configs), [0]
    enqueue = device.bind_kernel(enqueue_nodes, context, queues)

    @functools.cache
    def bind_splitter(tier: int) -> BoundKernel:
        config = configs[tier]
        return device.bind_kernel(
            split_nodes,
            context._replace(memory=config.memory),
            queues,
            options=config.options,
            block_size=config.block_size,
            shared_words=config.shared_words,
            concurrent=True,
        )

    tier_counters, max_new_nodes = queues.counters[1:], n_trees
    while True:
        enqueue(device.get_grid_size(max_new_nodes), depth_starts[-1], len(depth_starts) - 1)
        n_nodes, *counters = device.download(queues.counters).tolist()
        queue_lengths = counters[::2]
        if n_nodes > depth_starts[-1]:
            depth_starts.append(n_nodes)
        if not any(queue_lengths):
            return depth_starts
        # The largest nodes start first, and the others fill the device around them.
        for tier, length in reversed(list(enumerate(queue_lengths))):
            if length:
                bind_splitter(tier)(min(length, configs[tier].max_grid_size), tier, length)
        tier_counters.fill(0)
        max_new_nodes = 2 * sum(queue_lengths)


def write_trees(device: Device, context: Context, depth_starts: Sequence[int]) -> tuple[Tree, Int64s]:
    """Return the pool as the trees' arrays, still on the device, and their `Forest.starts`."""
    xp, n_trees, n_nodes, depths = device.xp, depth_starts[1], depth_starts[-1], list(pairwise(depth_starts))
    indices = OutputIndices._make([*xp.zeros((3, n_nodes), np.int32), xp.empty((n_trees + 1, 3), np.int64)])
    measure = device.bind_kernel(measure_subtrees, context, indices)
    for first, stop in reversed(depths):
        measure(device.get_grid_size(stop - first), first, stop)

    # A root is node 0, and not its own descendant.
    starts = np.zeros((n_trees + 1, 3), np.int64)
    starts[1:, 0] = np.cumsum(device.download(indices.descendants[:n_trees]) + 1)
    starts[1:, 1] = np.cumsum(device.download(indices.value_rows[:n_trees]))
    indices.tree_starts[:], indices.descendants[:n_trees], indices.value_rows[:n_trees] = (
        device.upload(starts),
        1,
        0,
    )
    n_values, node_dtypes = (
        int(starts[-1, 1]),
        (np.int32, np.int32, np.float64, np.uint8, np.float64, np.int32, np.int32),
    )
    values = xp.zeros((n_values, max(1, context.table.n_classes))), xp.zeros(n_values), xp.empty(0, np.uint64)
    trees = Tree._make([*(xp.empty(n_nodes, dtype) for dtype in node_dtypes), *values])
    write = device.bind_kernel(write_nodes, context, indices, trees)
    for first, stop in depths:
        write(device.get_grid_size(stop - first), first, stop)

    leaves = xp.flatnonzero(context.pool.feature[:n_nodes] == MIXED_LEAF)
    if len(leaves):
        options = BuildOptions(single_warp=True)
        write = device.bind_kernel(
            write_leaf_values, context, indices, trees, leaves, options=options, block_size=WARP_SIZE
        )
        write(min(len(leaves), _WARPS_PER_MULTIPROCESSOR * device.n_multiprocessors), len(leaves))
    return trees, starts
