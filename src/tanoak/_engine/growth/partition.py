"""Apply the best split: partition the node's rows stably, and write the split to the tree."""

import math

from tanoak._engine.growth.state import GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.formulas import compute_midpoint
from tanoak._engine.splitting.feature_ranks import gather_ranks, get_missing_rank, move_missing_first
from tanoak._jit.decorators import jit_inline
from tanoak._jit.intrinsics import count_set_bits
from tanoak._jit.simd import (
    SIMD_WIDTH,
    get_compress_indices,
    get_lane_indices,
    load_lanes,
    permute_lanes,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_bitmask,
    to_int_lanes,
)
from tanoak._model.forest import IN_SET, MISSING_LEFT

#: Up to this many categories and a missing value fit one word. A multiway split of more stores thresholds.
_MAX_SET_CATEGORIES = 63


@jit_inline
def apply_split(builder: TreeBuilder, general: GeneralWorkspace | None) -> int:
    """Partition the node's rows, record the split and its children's sizes, and return the split rank.

    Afterwards a row went left if its entry in `NodeState.ranks` is at most the returned rank.
    """
    node, best, output, split_rank = builder.node, builder.best, builder.output, builder.best.split_rank
    low, high = gather_ranks(builder, general, best.feature)
    missing_rank = get_missing_rank(builder, best.feature)
    if best.missing_left:
        move_missing_first(builder, missing_rank, low)
        split_rank += 1
    below, above = create_children(builder, split_rank)
    node_index, left = output.first_node + node.index, output.first_node + output.n_nodes
    if general is not None and len(builder.in_bag.real_weights):
        _sum_child_weights(builder, split_rank, left)
    # A missing value or a category that this node never saw follows the heavier child.
    default_left = output.weight[left] > output.weight[left + 1]
    output.flags[node_index] = MISSING_LEFT * (best.missing_left if high == missing_rank else default_left)
    if (
        general is not None
        and best.is_multiway
        and 2 < builder.columns.n_categories[best.feature] <= _MAX_SET_CATEGORIES
    ):
        output.flags[node_index] |= IN_SET
        output.threshold[node_index] = _write_set(builder, missing_rank, default_left)
    elif best.threshold == best.threshold:
        output.threshold[node_index] = best.threshold
    elif above - best.missing_left == missing_rank:
        output.threshold[node_index] = math.inf
    else:
        first_value = builder.columns.value_offsets[best.feature] - best.missing_left
        neighbors = builder.in_bag.neighbors[builder.in_bag.n_neighbors :]
        neighbors[0], neighbors[1], neighbors[2] = node_index, first_value + below, first_value + above
        builder.in_bag.n_neighbors += 3
    return split_rank


@jit_inline
def create_children(builder: TreeBuilder, split_rank: int) -> tuple[int, int]:
    """Partition the rows by `NodeState.ranks`, link the children, and return the ranks beside the split."""
    node, output = builder.node, builder.output
    n_left, left_weight, below, above = _partition_rows(builder, split_rank)
    node_index, left = output.first_node + node.index, output.first_node + output.n_nodes
    output.feature[node_index], output.child[node_index] = builder.best.feature, output.n_nodes
    output.n_rows[left], output.n_rows[left + 1] = n_left, node.count - n_left
    output.weight[left], output.weight[left + 1] = left_weight, node.weight - left_weight
    return below, above


@jit_inline
def _partition_rows(builder: TreeBuilder, split_rank: int) -> tuple[int, int, int, int]:
    """Return the left side's row count and weight, and the ranks on both sides of the split.

    Full SIMD blocks are moved. Lanes past the node's end count as going right, which leaves them unchanged.
    """
    node, in_bag, count = builder.node, builder.in_bag, builder.node.count
    buffers, stride, end = in_bag.buffers[node.start :], in_bag.stride, in_bag.n_buffers * in_bag.stride
    n_left, weight, below, above = 0, to_int_lanes(0), to_int_lanes(0), to_int_lanes(2**31 - 1)
    for i in range(0, count, SIMD_WIDTH):
        ranks = load_lanes(node.ranks, i)
        left = ranks <= split_rank
        weight += select_lanes(left, load_lanes(node.draw_counts, i), 0)
        below = select_max(below, select_lanes(left, ranks, 0))
        above = select_min(above, select_lanes(left, above, ranks))
        left_mask = to_bitmask(left & (get_lane_indices() < count - i))
        left_first = get_compress_indices(left_mask)
        right_first = get_compress_indices(left_mask ^ 255)
        offset = 0
        while offset < end:
            values = load_lanes(buffers, offset + i)
            store_lanes(buffers, offset + n_left, permute_lanes(values, left_first))
            store_lanes(in_bag.right_buffers, offset + i - n_left, permute_lanes(values, right_first))
            offset += stride
        n_left += count_set_bits(left_mask)
    n_right, offset = (count + SIMD_WIDTH - 1 & -SIMD_WIDTH) - n_left, 0
    # With a single block, the right side is already in position.
    while offset < end and count > SIMD_WIDTH:
        source = in_bag.right_buffers[offset:]
        target = buffers[offset + n_left :]
        n_full = n_right & -SIMD_WIDTH
        for i in range(0, n_full, SIMD_WIDTH):
            store_lanes(target, i, load_lanes(source, i))
        store_lanes(
            target,
            n_full,
            select_lanes(
                get_lane_indices() < n_right - n_full, load_lanes(source, n_full), load_lanes(target, n_full)
            ),
        )
        offset += stride
    return n_left, reduce_sum(weight), reduce_max(below), reduce_min(above)


@jit_inline
def _sum_child_weights(builder: TreeBuilder, split_rank: int, left: int) -> None:
    weights = builder.output.weight[left:]
    weights[0] = weights[1] = 0.0
    for i in range(builder.node.count):
        weights[int(builder.node.ranks[i] > split_rank)] += builder.statistics.weights[i]


@jit_inline
def write_thresholds(builder: TreeBuilder) -> None:
    """Compute a finished tree's thresholds. In one loop, the cache misses overlap."""
    output, distinct_values = builder.output, builder.columns.distinct_values
    for i in range(0, builder.in_bag.n_neighbors, 3):
        below = distinct_values[builder.in_bag.neighbors[i + 1]]
        above = distinct_values[builder.in_bag.neighbors[i + 2]]
        output.threshold[builder.in_bag.neighbors[i]] = compute_midpoint(below, above)
    builder.in_bag.n_neighbors = 0


@jit_inline
def _write_set(builder: TreeBuilder, n_categories: int, default_left: bool) -> int:
    """Store the left categories of one step of a multiway split, and return the index of the word."""
    output, present = builder.output, 0
    if output.first_word + output.n_words == len(output.sets):
        output.is_full = True
        return 0
    for i in range(builder.node.count):
        present |= 1 << builder.node.ranks[i]
    left = present & (2 << builder.best.split_rank) - 1 | ~present & -int(default_left)
    output.sets[output.first_word + output.n_words] = left & (2 << n_categories - 1) - 1
    output.n_words += 1
    return output.n_words - 1
