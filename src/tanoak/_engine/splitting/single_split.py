"""Score a single split on the fast path, eight rows at a time: for binary features and extra trees."""

from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.tie_breaking import select_best_scored
from tanoak._engine.splitting.small_node import (
    FIRST_STATISTIC,
    ROW_COUNTS,
    WEIGHTS,
    RowSubset,
    compute_lane_gains,
    forbid_small_sides,
)
from tanoak._jit.decorators import jit_function
from tanoak._jit.simd import (
    SIMD_WIDTH,
    get_lane_indices,
    load_lanes,
    load_pairs,
    reduce_max,
    reduce_sum,
    select_lanes,
    store_lanes,
    to_float_lanes,
    to_int_lanes,
)


@jit_function
def score_lowest_rank(
    builder: TreeBuilder, rows: RowSubset, gain: float, split_rank: int
) -> tuple[float, int]:
    """Return the better of (gain, split_rank) and the split after `rows.low`."""
    node = builder.node
    ranks = builder.node.ranks[rows.start :]
    weights = builder.node.draw_counts[rows.start :]
    weight, squares = to_int_lanes(0), 0.0
    if builder.targets.is_classification:
        prefix_sums, block = builder.histogram.weights, 0
        prefix_sums[0] = 0
        for statistic in range(node.n_segments):
            end = rows.segment_end[statistic]
            while block + SIMD_WIDTH < end:
                weight += select_lanes(load_lanes(ranks, block) <= rows.low, load_lanes(weights, block), 0)
                block += SIMD_WIDTH
            is_counted = (load_lanes(ranks, block) <= rows.low) & (get_lane_indices() < end - block)
            prefix_sums[statistic + 1] = reduce_sum(
                weight + select_lanes(is_counted, load_lanes(weights, block), 0)
            )
        left = prefix_sums[node.n_segments] + rows.base_sums[WEIGHTS]
        for statistic in range(node.n_scored):
            class_weight = (
                prefix_sums[statistic + 1]
                - prefix_sums[statistic]
                + rows.base_sums[FIRST_STATISTIC + statistic]
            )
            squares += (class_weight - left * node.fractions[statistic]) * (
                class_weight - left * node.fractions[statistic]
            )
    else:
        residual = to_float_lanes(0)
        for i in range(0, rows.count, SIMD_WIDTH):
            is_counted = (load_lanes(ranks, i) <= rows.low) & (get_lane_indices() < rows.count - i)
            weight += select_lanes(is_counted, load_lanes(weights, i), 0)
            residual += select_lanes(is_counted, load_pairs(node.pairs, rows.start + i)[1], 0)
        left = reduce_sum(weight) + rows.base_sums[WEIGHTS]
        centered = reduce_sum(residual) + rows.base_sums[FIRST_STATISTIC]
        squares = centered * centered
    gains = compute_lane_gains(builder, to_float_lanes(squares), to_float_lanes(left))
    if builder.params.min_rows > 1:
        left_rows = rows.base_sums[ROW_COUNTS]
        for i in range(rows.count):
            left_rows += ranks[i] <= rows.low
        gains = forbid_small_sides(builder, gains, to_int_lanes(left_rows))
    store_lanes(builder.histogram.gains, 0, gains)
    store_lanes(builder.histogram.split_ranks, 0, rows.low)
    return select_best_scored(builder, 1, reduce_max(gains), gain, split_rank)
