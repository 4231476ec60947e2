"""Process one depth of every tree in a batch: queue its nodes by size, and split each with one block."""

from typing import NamedTuple

from tanoak._gpu.kernels.collectives import count_lower_lanes, get_lane_index, iterate_in_grid, reduce_max_int
from tanoak._gpu.kernels.intrinsics import (
    SHARED_SCRATCH,
    SMALL_NODES,
    WARP_SIZE,
    atomic_add,
    ballot_votes,
    count_set_bits,
    device_kernel,
    get_block_index,
    get_grid_size,
    get_thread_index,
    shuffle_value,
)
from tanoak._gpu.kernels.node_summary import get_target_range, summarise_node, use_shared_scratch
from tanoak._gpu.kernels.partition import apply_split
from tanoak._gpu.kernels.splitter import find_best_split
from tanoak._gpu.kernels.state import MIXED_LEAF, PURE_LEAF, Context
from tanoak._utils.arrays import Int32s, Int64s


class NodeQueues(NamedTuple):
    """The nodes of one depth that may split, with one queue per *tier* of node sizes."""

    nodes: Int32s
    #: Each queue's offset in `nodes`, and the minimum size of its nodes. Both have one more entry.
    offsets: Int64s
    min_rows: Int64s
    n_tiers: int
    #: The size of the pool. Then, per tier, its queue's length and the number of nodes claimed.
    counters: Int32s


@device_kernel
def enqueue_nodes(context: Context, queues: NodeQueues, first: int, depth: int) -> None:
    """Make the nodes from pool index `first` on leaves, and queue those that may split."""
    pool, params, stop = context.pool, context.params, int(queues.counters[0])
    # Whole warps iterate, and reserve their queue entries with one atomic each.
    for index in iterate_in_grid(first, first + (stop - first + WARP_SIZE - 1 & -WARP_SIZE)):
        n_rows = 0
        if index < stop:
            low, high = get_target_range(context, index)
            pool.feature[index] = PURE_LEAF if low == high else MIXED_LEAF
            if low < high and pool.n_rows[index] >= params.min_rows_to_split and depth < params.max_depth:
                n_rows = int(pool.n_rows[index])
        for tier in range(queues.n_tiers):
            is_in_tier = queues.min_rows[tier] <= n_rows < queues.min_rows[tier + 1]
            votes, length = ballot_votes(is_in_tier), 0
            if votes and get_lane_index() == 0:
                length = atomic_add(queues.counters, 1 + 2 * tier, count_set_bits(votes))
            position = queues.offsets[tier] + shuffle_value(length, 0) + count_lower_lanes(votes)
            if is_in_tier:
                queues.nodes[position] = index


@device_kernel
def split_nodes(global_context: Context, queues: NodeQueues, tier: int, n_queued: int) -> None:
    """Split the nodes in one tier's queue, and add their children to the pool."""
    context = use_shared_scratch(global_context) if SHARED_SCRATCH else global_context
    position = get_block_index()
    while position < n_queued:
        _split_node(context, int(queues.nodes[queues.offsets[tier] + position]), queues.counters)
        # Claiming nodes balances the load, but would cost too much for small ones.
        if SMALL_NODES:
            position += get_grid_size()
        else:
            n_claimed = atomic_add(queues.counters, 2 + 2 * tier, 1) if get_thread_index() == 0 else 0
            position = get_grid_size() + reduce_max_int(n_claimed)


def _split_node(context: Context, index: int, pool_size: Int32s) -> None:
    node = summarise_node(context, index)
    if node.fixed_weight < 2 * node.min_fixed_weight:
        return
    best = find_best_split(context, node)
    min_decrease = context.params.min_decrease * context.pool.weight[node.tree]
    if best.feature >= 0 and best.gain * node.gain_scale >= min_decrease:
        apply_split(context, index, node, best, pool_size)
