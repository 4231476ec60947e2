"""Sum rows in bins of adjacent ranks, score each bin's upper edge, and bound the gain inside it.

Inside a bin, a centered sum can move no further than the bin's rows can take it in one direction. That bounds
the gain of every split there, whatever the order of the rows.

`HistogramWorkspace.weights` holds one *series* of prefix sums after another: row counts, weights and each
class. A series starts with a block of zeros, so that the sum before bin 0 needs no special case.
"""

from typing import NamedTuple

from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._engine.splitting.small_node import (
    FIRST_STATISTIC,
    ROW_COUNTS,
    WEIGHTS,
    RowSubset,
    compute_lane_gains,
    forbid_small_sides,
)
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import get_bit_length
from tanoak._jit.simd import (
    SIMD_WIDTH,
    Lanes,
    add_pair,
    get_lane_indices,
    load_lanes,
    load_pairs,
    reduce_max,
    scan_sum,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_float_lanes,
    to_int_lanes,
)
from tanoak._utils.arrays import Floats, Int32s

MIN_BINS, MAX_BINS_PER_HISTOGRAM = 16, 2048
#: With many classes there are fewer bins, so that a histogram stays in the cache.
MAX_HISTOGRAM_SIZE = 2**14


class BinLayout(NamedTuple):
    """How ranks map to bins.

    Repeated additions to one bin form a dependency chain. The lowest rank, often the majority of a feature,
    is therefore spread over the first eight bins, and if ranks are few each is spread over several.
    """

    low: int
    n_bins: int
    spread_bits: int  #: Each rank has 2**spread_bits bins,
    merge_bits: int  #: or each bin has 2**merge_bits ranks.


@jit_inline
def choose_layout(builder: TreeBuilder, rows: RowSubset) -> BinLayout:
    """Choose bins for these rows: at least one per rank if that is cheap, so that none needs refining."""
    n_segments, span = builder.node.n_segments, rows.high - rows.low
    max_bins = max(
        MIN_BINS, min(MAX_BINS_PER_HISTOGRAM, MAX_HISTOGRAM_SIZE >> get_bit_length(n_segments - 1))
    )
    # About four bins per square root of the rows balances scanning bins against refining them.
    n_requested = max(MIN_BINS, min(max_bins, 4 << (get_bit_length(rows.count) >> 1)))
    if span <= min(max_bins, 2 * n_requested) or (span <= max_bins and span * n_segments <= rows.count):
        merge_bits, spread_bits = 0, min(3, max(0, get_bit_length(n_requested) - get_bit_length(span) - 2))
    else:
        merge_bits, spread_bits = get_bit_length(span - 1) - get_bit_length(n_requested - 1), 0
    return create_layout(rows, spread_bits, merge_bits)


@jit_inline
def create_layout(rows: RowSubset, spread_bits: int, merge_bits: int) -> BinLayout:
    """Return a layout with enough full SIMD blocks of bins for the rows' ranks."""
    last = (rows.high - rows.low << spread_bits) - 1 >> merge_bits
    return BinLayout(rows.low, SIMD_WIDTH + (last + SIMD_WIDTH & -SIMD_WIDTH), spread_bits, merge_bits)


@jit_inline
def get_highest_rank(layout: BinLayout, bin_index: Lanes) -> Lanes:
    """Return the highest rank that a bin can hold."""
    return layout.low + (((bin_index - (SIMD_WIDTH - 1)) << layout.merge_bits) >> layout.spread_bits)


@jit_inline
def get_series(builder: TreeBuilder, layout: BinLayout, series: int) -> Int32s:
    """Return the series ROW_COUNTS, WEIGHTS or FIRST_STATISTIC + class, with its leading zeros."""
    return builder.histogram.weights[series * (layout.n_bins + SIMD_WIDTH) :]


@jit_function
def build_histogram(builder: TreeBuilder, rows: RowSubset, layout: BinLayout) -> None:
    """Sum the rows by bin."""
    node, histogram, row_bins = builder.node, builder.histogram, builder.histogram.row_bins
    ranks, weights = node.ranks[rows.start :], node.draw_counts[rows.start :]
    lane_offset = get_lane_indices() & (1 << layout.spread_bits) - 1
    for i in range(0, rows.count, SIMD_WIDTH):
        above = load_lanes(ranks, i) - (layout.low + 1)
        bin_index = (((above << layout.spread_bits) | lane_offset) >> layout.merge_bits) + SIMD_WIDTH
        store_lanes(row_bins, i, select_lanes(above < 0, get_lane_indices(), bin_index))
    n_series = FIRST_STATISTIC + node.n_segments * builder.targets.is_classification
    for i in range(0, n_series * (layout.n_bins + SIMD_WIDTH), SIMD_WIDTH):
        store_lanes(histogram.weights, i, 0)
    if builder.params.min_rows > 1:
        sums = get_series(builder, layout, ROW_COUNTS)[SIMD_WIDTH:]
        for i in range(rows.count):
            sums[row_bins[i]] += 1
    if builder.targets.is_classification:
        first = 0
        for statistic in range(node.n_segments):
            sums = get_series(builder, layout, FIRST_STATISTIC + statistic)[SIMD_WIDTH:]
            for i in range(first, rows.segment_end[statistic]):
                sums[row_bins[i]] += weights[i]
            first = rows.segment_end[statistic]
        return
    for i in range(0, 4 * layout.n_bins, SIMD_WIDTH):
        store_lanes(histogram.pairs, i, 0)
    pairs, positive = node.pairs[2 * rows.start :], histogram.pairs[2 * layout.n_bins :]
    for i in range(rows.segment_end[0]):
        add_pair(histogram.pairs, 2 * row_bins[i], pairs, 2 * i)
    for i in range(rows.segment_end[0], rows.count):
        add_pair(positive, 2 * row_bins[i], pairs, 2 * i)


@jit_inline
def score_bins(builder: TreeBuilder, rows: RowSubset, layout: BinLayout) -> float:
    """Turn the sums into prefix sums, store the edges' gains and the bounds, and return the best gain."""
    node, histogram, max_gain = builder.node, builder.histogram, to_float_lanes(FORBIDDEN)
    # Only the last of a rank's bins ends at a split.
    is_edge, last_of_code = get_lane_indices() == SIMD_WIDTH - 1, (1 << layout.spread_bits) - 1
    for block in range(0, layout.n_bins, SIMD_WIDTH):
        if builder.targets.is_classification:
            inside, left, squares, max_squares = _score_class_block(builder, rows, layout, block)
        else:
            inside, left, squares, max_squares = _score_regression_block(builder, rows, layout, block)
        gains = select_lanes(is_edge, compute_lane_gains(builder, squares, left), FORBIDDEN)
        if builder.params.min_rows > 1:
            counts = get_series(builder, layout, ROW_COUNTS)
            left_rows = (
                _accumulate_block(counts, block, load_lanes(counts, block + SIMD_WIDTH))
                + rows.base_sums[ROW_COUNTS]
            )
            gains = forbid_small_sides(builder, gains, left_rows)
        store_lanes(histogram.gains, block, gains)
        store_lanes(histogram.split_ranks, block, get_highest_rank(layout, get_lane_indices() + block))
        max_gain, is_edge = select_max(max_gain, gains), get_lane_indices() & last_of_code == last_of_code
        if layout.merge_bits:
            # Left times right weight is smallest at the first or the last split inside a bin.
            first, last = left - inside + 1, left - 1
            min_product = select_min(first * (node.weight - first), last * (node.weight - last))
            store_lanes(
                histogram.bounds, block, select_lanes(inside > 1, max_squares / min_product, 2 * FORBIDDEN)
            )
    return float(reduce_max(max_gain))


@jit_inline
def _accumulate_block(totals: Int32s | Floats, block: int, increments: Lanes) -> Lanes:
    running = scan_sum(increments) + totals[block + SIMD_WIDTH - 1]
    store_lanes(totals, block + SIMD_WIDTH, running)
    return running


@jit_inline
def _score_class_block(
    builder: TreeBuilder, rows: RowSubset, layout: BinLayout, block: int
) -> tuple[Lanes, ...]:
    node, weight = builder.node, to_int_lanes(0)
    for statistic in range(node.n_segments):
        weight += load_lanes(get_series(builder, layout, FIRST_STATISTIC + statistic), block + SIMD_WIDTH)
    inside = to_float_lanes(weight)
    left = (
        to_float_lanes(_accumulate_block(get_series(builder, layout, WEIGHTS), block, weight))
        + rows.base_sums[WEIGHTS]
    )
    squares = max_squares = to_float_lanes(0)
    for statistic in range(node.n_scored):
        totals, fraction = get_series(builder, layout, FIRST_STATISTIC + statistic), node.fractions[statistic]
        class_weight = load_lanes(totals, block + SIMD_WIDTH)
        centered = (
            to_float_lanes(_accumulate_block(totals, block, class_weight))
            + rows.base_sums[FIRST_STATISTIC + statistic]
            - left * fraction
        )
        squares += centered * centered
        if layout.merge_bits:
            extreme = select_max(
                centered + (inside - to_float_lanes(class_weight)) * fraction,
                to_float_lanes(class_weight) * (1 - fraction) - centered,
            )
            max_squares += extreme * extreme
    return inside, left, squares, max_squares


@jit_inline
def _score_regression_block(
    builder: TreeBuilder, rows: RowSubset, layout: BinLayout, block: int
) -> tuple[Lanes, ...]:
    histogram = builder.histogram
    negative_sums, negative = load_pairs(histogram.pairs, block)
    positive_sums, positive = load_pairs(histogram.pairs, layout.n_bins + block)
    # Residuals sum to at most a quarter in magnitude, so rounding leaves the weight.
    weight = to_int_lanes(negative_sums + positive_sums + 0.5)
    left = (
        to_float_lanes(_accumulate_block(get_series(builder, layout, WEIGHTS), block, weight))
        + rows.base_sums[WEIGHTS]
    )
    centered = (
        _accumulate_block(histogram.residuals, block, positive + negative) + rows.base_sums[FIRST_STATISTIC]
    )
    extreme = select_max(centered - negative, positive - centered)
    return to_float_lanes(weight), left, centered * centered, extreme * extreme
