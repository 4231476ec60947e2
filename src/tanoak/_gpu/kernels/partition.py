"""Apply a split: partition the node's rows stably, and add its children to the pool."""

import math

from tanoak._engine.objectives.formulas import compute_midpoint
from tanoak._engine.splitting.feature_order import derive_node_seed
from tanoak._gpu.kernels.collectives import (
    count_lower_lanes,
    get_lane_index,
    iterate_in_block,
    reduce_max_int,
    reduce_min_int,
    reduce_sum,
    scan_sum,
)
from tanoak._gpu.kernels.feature_ranks import create_rank_reader, get_distinct_values, read_rank
from tanoak._gpu.kernels.intrinsics import (
    INT32_SUMS,
    WARP_SIZE,
    atomic_add,
    ballot_votes,
    count_set_bits,
    get_bit_length,
    get_block_size,
    get_thread_index,
    shuffle_value,
    sync_threads,
    to_int32,
)
from tanoak._gpu.kernels.state import (
    NO_RANK,
    BestSplit,
    Context,
    NodePool,
    NodeSummary,
    count_mask_words,
    get_constant_mask,
)
from tanoak._model.forest import MISSING_LEFT
from tanoak._utils.arrays import Int32s


def apply_split(context: Context, index: int, node: NodeSummary, best: BestSplit, pool_size: Int32s) -> None:
    """Split the node at a pool index. Each warp moves one contiguous chunk of its rows."""
    in_bag, scratch, pool, offset = context.in_bag, context.scratch, context.pool, node.in_bag_offset
    reader, (first, stop) = create_rank_reader(context, node, best.feature), _get_warp_chunk(node)
    n_left, below, above, left_weight, right_weight = to_int32(0), to_int32(0), to_int32(NO_RANK), 0.0, 0.0
    sync_threads()
    for i in range(to_int32(first + get_lane_index()), stop, to_int32(WARP_SIZE)):
        row, weight = in_bag.rows[i + offset], in_bag.weights[i + offset]
        rank = read_rank(reader, row)
        is_missing = rank == reader.missing_rank
        goes_left = best.missing_left if is_missing else rank <= best.split_rank
        # The sign of a buffered row is its side.
        scratch.ranks[i], scratch.weight_buffer[i] = row if goes_left else ~row, weight
        if goes_left:
            n_left, left_weight, below = (
                to_int32(n_left + 1),
                left_weight + weight,
                below if is_missing else max(below, rank),
            )
        else:
            right_weight, above = right_weight + weight, above if is_missing else min(above, rank)
    (n_earlier_left, total_left), below, above = (
        scan_sum(n_left),
        reduce_max_int(below),
        reduce_min_int(above),
    )
    left_weight = reduce_sum(left_weight)
    right_weight = pool.weight[index] - left_weight if INT32_SUMS else reduce_sum(right_weight)
    start, middle, end = node.start + offset, node.start + offset + total_left, node.stop + offset
    sync_threads()
    n_earlier_left = shuffle_value(n_earlier_left, 0)
    _scatter_rows(context, first, stop, start + n_earlier_left, middle + first - node.start - n_earlier_left)
    if end - middle >= 2:
        # The left child shares its parent's start, and so its mask.
        for word in iterate_in_block(0, count_mask_words(context.table.n_features)):
            get_constant_mask(context, middle)[word] = get_constant_mask(context, start)[word]
    if get_thread_index() == 0:
        left = atomic_add(pool_size, 0, 2)
        initialize_node(pool, left, start, middle, left_weight, derive_node_seed(node.seed, 0))
        initialize_node(pool, left + 1, middle, end, right_weight, derive_node_seed(node.seed, 1))
        # If the node has no missing value, one at prediction follows the heavier child.
        missing_left = best.missing_left if best.has_missing else left_weight > right_weight
        pool.feature[index], pool.child[index] = best.feature, left
        pool.flags[index], pool.threshold[index] = (
            MISSING_LEFT * missing_left,
            _get_threshold(context, best, below, above),
        )


def initialize_node(pool: NodePool, index: int, start: int, stop: int, weight: float, seed: int) -> None:
    """Record a new node whose rows are entries `start` to `stop` of the in-bag rows."""
    pool.start[index], pool.n_rows[index], pool.weight[index], pool.seed[index] = (
        start,
        stop - start,
        weight,
        seed,
    )


def _get_warp_chunk(node: NodeSummary) -> tuple[int, int]:
    size = ((node.stop - node.start - 1 >> get_bit_length(get_block_size() - 1)) + 1) * WARP_SIZE
    first = min(node.start + get_thread_index() // WARP_SIZE * size, node.stop)
    return to_int32(first), to_int32(min(first + size, node.stop))


def _scatter_rows(context: Context, first: int, stop: int, next_left: int, next_right: int) -> None:
    """Copy a warp's buffered rows back, to consecutive indices from `next_left` and `next_right`."""
    scratch, in_bag, next_left, next_right = (
        context.scratch,
        context.in_bag,
        to_int32(next_left),
        to_int32(next_right),
    )
    for base in range(first, stop, to_int32(WARP_SIZE)):
        i = to_int32(base + get_lane_index())
        signed_row = scratch.ranks[i] if i < stop else to_int32(-1)
        left_votes = ballot_votes(signed_row >= 0)
        n_lower_left, n_left = count_lower_lanes(left_votes), count_set_bits(left_votes)
        if i < stop:
            target = (
                next_left + n_lower_left if signed_row >= 0 else next_right + get_lane_index() - n_lower_left
            )
            in_bag.rows[target] = signed_row if signed_row >= 0 else ~signed_row
            in_bag.weights[target] = scratch.weight_buffer[i]
        next_left, next_right = to_int32(next_left + n_left), to_int32(next_right + WARP_SIZE - n_left)


def _get_threshold(context: Context, best: BestSplit, below: int, above: int) -> float:
    if best.threshold == best.threshold:
        return best.threshold
    values = get_distinct_values(context.table, best.feature)
    return math.inf if above == NO_RANK else compute_midpoint(values[below], values[above])
