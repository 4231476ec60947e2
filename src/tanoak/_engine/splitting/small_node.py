"""The fast path for a few rows: eight split ranks occupy SIMD lanes, and every row is compared with all.

There is no sort and no branch. The rows may be a whole node or a bin that is being refined.
"""

from typing import NamedTuple

from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, select_best_scored
from tanoak._jit.decorators import jit_inline
from tanoak._jit.simd import (
    SIMD_WIDTH,
    Lanes,
    get_lane_indices,
    load_lanes,
    reduce_max,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_float_lanes,
    to_int_lanes,
)
from tanoak._utils.arrays import Floats, Int32s

#: Comparing all pairs beats a histogram up to about this many pairs.
MAX_PAIRS = 48 * 48
#: Adding and subtracting this rounds a float to an integer.
ROUNDING_OFFSET = 1.5 * 2**52


class RowSubset(NamedTuple):
    """The rows of a node whose ranks lie from `low` to `high`, both of which occur."""

    start: int  #: Their offset in the node's row arrays.
    count: int  # type: ignore[assignment]
    low: int
    high: int
    segment_end: Int32s
    #: The sums over the node's rows of lower rank: ROW_COUNTS, WEIGHTS, then from FIRST_STATISTIC on.
    base_sums: Floats


ROW_COUNTS, WEIGHTS, FIRST_STATISTIC = 0, 1, 2


@jit_inline
def count_split_candidates(rows: RowSubset) -> int:
    """Return the number of splits to score: one per row or one per rank, whichever is fewer."""
    return min(rows.count, rows.high - rows.low + 1)


@jit_inline
def compute_lane_gains(builder: TreeBuilder, squares: Lanes, left: Lanes) -> Lanes:
    """Return the gains of eight splits, given their left weights and squared centered sums."""
    right = builder.node.weight - left
    return select_lanes(
        select_min(left, right) >= builder.in_bag.min_weight, squares / (left * right), FORBIDDEN
    )


@jit_inline
def forbid_small_sides(builder: TreeBuilder, gains: Lanes, left_rows: Lanes) -> Lanes:
    """Forbid the splits that leave too few rows on a side."""
    return select_lanes(
        select_min(left_rows, builder.node.count - left_rows) >= builder.params.min_rows, gains, FORBIDDEN
    )


@jit_inline
def search_all_pairs(
    builder: TreeBuilder, rows: RowSubset, gain: float, split_rank: int
) -> tuple[float, int]:
    """Return the better of (gain, split_rank) and the best split among these rows."""
    ranks, n_splits = builder.node.ranks[rows.start :], count_split_candidates(rows)
    if not builder.targets.is_classification:
        for i in range(0, rows.count, SIMD_WIDTH):
            store_lanes(builder.histogram.float_ranks, i, to_float_lanes(load_lanes(ranks, i)))
    max_gain = to_float_lanes(FORBIDDEN)
    for block in range(0, n_splits, SIMD_WIDTH):
        split_ranks = (
            load_lanes(ranks, block)
            if n_splits == rows.count
            else select_min(get_lane_indices() + rows.low + block, rows.high)
        )
        if builder.targets.is_classification:
            gains = _compute_class_gains(builder, rows, split_ranks)
        else:
            gains = _compute_regression_gains(builder, rows, to_float_lanes(split_ranks))
        if builder.params.min_rows > 1:
            left_rows = to_int_lanes(rows.base_sums[ROW_COUNTS])
            for i in range(rows.count):
                left_rows += select_lanes(ranks[i] > split_ranks, to_int_lanes(0), 1)
            gains = forbid_small_sides(builder, gains, left_rows)
        store_lanes(builder.histogram.gains, block, gains)
        store_lanes(builder.histogram.split_ranks, block, split_ranks)
        max_gain = select_max(max_gain, gains)
    return select_best_scored(builder, n_splits, reduce_max(max_gain), gain, split_rank)


@jit_inline
def _compute_class_gains(builder: TreeBuilder, rows: RowSubset, split_ranks: Lanes) -> Lanes:
    node, prefix_sums = builder.node, builder.histogram.weights
    ranks, weights = node.ranks[rows.start :], node.draw_counts[rows.start :]
    # Keeping every prefix sum gives each class's by subtraction, with no loop per class to mispredict.
    running = to_int_lanes(0)
    store_lanes(prefix_sums, 0, running)
    for i in range(rows.count):
        running += select_lanes(ranks[i] > split_ranks, 0, to_int_lanes(weights[i]))
        store_lanes(prefix_sums, (i + 1) * SIMD_WIDTH, running)
    left = to_float_lanes(running) + rows.base_sums[WEIGHTS]
    squares = to_float_lanes(0)
    before_class = to_int_lanes(0)
    for statistic in range(node.n_scored):
        through_class = load_lanes(prefix_sums, rows.segment_end[statistic] * SIMD_WIDTH)
        centered = (
            to_float_lanes(through_class - before_class)
            + rows.base_sums[FIRST_STATISTIC + statistic]
            - left * node.fractions[statistic]
        )
        squares, before_class = squares + centered * centered, through_class
    return compute_lane_gains(builder, squares, left)


@jit_inline
def _compute_regression_gains(builder: TreeBuilder, rows: RowSubset, split_ranks: Lanes) -> Lanes:
    ranks, pairs = builder.histogram.float_ranks, builder.node.pairs[2 * rows.start :]
    # Two sums hide the latency of an addition. The row after an odd count is zero-weight padding.
    even = odd = to_float_lanes(0)
    for i in range(0, rows.count, 2):
        even += select_lanes(ranks[i] <= split_ranks, to_float_lanes(pairs[2 * i]), 0)
        odd += select_lanes(ranks[i + 1] <= split_ranks, to_float_lanes(pairs[2 * i + 2]), 0)
    both = even + odd
    weight = both + ROUNDING_OFFSET - ROUNDING_OFFSET
    centered = both - weight + rows.base_sums[FIRST_STATISTIC]
    return compute_lane_gains(builder, centered * centered, weight + rows.base_sums[WEIGHTS])
