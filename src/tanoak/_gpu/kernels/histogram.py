"""Sum some of a node's rows by bin of ranks, in shared memory, and score the bins.

Bins run from the highest rank down, so the bins *before* a boundary are the right side of its split. The
rows of the lowest rank, often the majority, are on no right side and go into no bin.

The histogram has one *series* of bins per kind of sum. One prefix sum runs through all the series, so the
sum up to any bin is the difference of two entries.
"""

import math
from typing import NamedTuple

from tanoak._engine.objectives.formulas import compute_quadratic_gain
from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._gpu.kernels.collectives import add_to_shared_sum, iterate_in_block, scan_sum
from tanoak._gpu.kernels.gains import center_sum, compute_gain
from tanoak._gpu.kernels.intrinsics import (
    INT32_SUMS,
    get_bit_length,
    get_block_size,
    get_shared_sums,
    get_thread_index,
    sync_threads,
    to_int32,
    to_sum_type,
)
from tanoak._gpu.kernels.state import (
    Context,
    NodeSummary,
    get_class_fractions,
    get_contribution,
    is_classification,
)
from tanoak._utils.arrays import Int32s

#: The series: row counts, fixed weights, and then one per scored class, or positive and negative residuals.
ROW_COUNTS, WEIGHTS, FIRST_STATISTIC = 0, 1, 2
#: With this many bins, each refinement narrows the range of ranks at least fourfold.
MIN_BINS = 8
_ROWS_PER_BIN = 4


class RowRange(NamedTuple):
    """Rows with ranks from `low` to `high`. At depth 0 they are the node; see `get_scratch_index`."""

    start: int
    stop: int
    depth: int
    low: int
    high: int


class HistogramLayout(NamedTuple):
    """A histogram's shape. In memory, one word per bin for its gain bound precedes the sums."""

    n_bins: int
    shift: int
    n_series: int
    #: The index in the shared sums of each series' total over the rows before the range. A zero follows.
    first_base_sum: int
    first_sum: int


def get_scratch_index(context: Context, depth: int, position: int) -> int:
    """Return the scratch index of a range's row. Refinements alternate between the two row lists."""
    scratch = context.scratch
    return to_int32(scratch.row_lists[(depth & 1) * scratch.size + position] if depth else position)


def plan_largest_histogram(context: Context, node: NodeSummary) -> HistogramLayout:
    """Return the layout with as many bins as the shared memory holds."""
    memory, sums_per_word = context.memory, 2 if INT32_SUMS else 1
    n_series = to_int32(FIRST_STATISTIC + (node.n_scored if is_classification(context) else 2))
    n_bins = to_int32(
        to_int32(memory.histogram_size * sums_per_word - n_series - 1) // (n_series + sums_per_word)
    )
    first_base_sum = to_int32((memory.histogram + n_bins) * sums_per_word)
    return HistogramLayout(
        n_bins, to_int32(0), n_series, first_base_sum, to_int32(first_base_sum + n_series + 1)
    )


def plan_histogram(largest: HistogramLayout, rows: RowRange) -> HistogramLayout:
    """Return a layout with as many bins as `rows` need, within the `largest` one."""
    n_requested = to_int32(
        max(get_block_size(), MIN_BINS, to_int32((rows.stop - rows.start) // _ROWS_PER_BIN))
    )
    max_bins, last = min(n_requested, largest.n_bins), to_int32(rows.high - rows.low - 1)
    shift = to_int32(max(0, get_bit_length(last) - get_bit_length(max_bins)))
    shift = to_int32(shift + (to_int32(last >> shift) >= max_bins))
    n_bins = to_int32((last >> shift) + 1)
    return HistogramLayout(n_bins, shift, largest.n_series, largest.first_base_sum, largest.first_sum)


def get_bin_index(rows: RowRange, layout: HistogramLayout, rank: int) -> int:
    """Return the bin of any rank above `rows.low`."""
    return to_int32(to_int32(rows.high - rank) >> layout.shift)


def build_histogram(
    context: Context, node: NodeSummary, ranks: Int32s, rows: RowRange, layout: HistogramLayout
) -> None:
    """Fill the histogram and replace it with its prefix sums."""
    sums, stop = get_shared_sums(), to_int32(layout.first_sum + layout.n_series * layout.n_bins)
    for index in iterate_in_block(layout.first_sum - 1 if rows.depth else layout.first_base_sum, stop):
        sums[index] = 0
    sync_threads()
    _accumulate_rows(context, node, ranks, rows, layout)
    sync_threads()
    # An odd chunk size keeps the threads in different banks.
    chunk_size = to_int32((stop - layout.first_sum - 1 >> get_bit_length(get_block_size() - 1)) + 1 | 1)
    first, running = to_int32(layout.first_sum + get_thread_index() * chunk_size), to_sum_type(0)
    chunk = range(first, min(to_int32(first + chunk_size), stop))
    for index in chunk:
        running = to_sum_type(running + sums[index])
    running = scan_sum(running)[0]
    for index in chunk:
        sums[index] = running = to_sum_type(running + sums[index])
    sync_threads()


def _accumulate_rows(
    context: Context, node: NodeSummary, ranks: Int32s, rows: RowRange, layout: HistogramLayout
) -> None:
    # Runs of one bin and series are summed in registers, since atomics on one address are serialised.
    scratch, run_bin, run_series = context.scratch, to_int32(0), to_int32(0)
    run_count, run_weight, run_total = to_int32(0), to_sum_type(0), to_sum_type(0)
    for position in iterate_in_block(rows.start, rows.stop):
        i = get_scratch_index(context, rows.depth, position)
        rank, weight, statistic = ranks[i], scratch.fixed_weights[i], scratch.statistic_indices[i]
        contribution = get_contribution(context, i)
        if rank > rows.low:
            is_negative = not INT32_SUMS and contribution < 0
            bin_index, series = (
                get_bin_index(rows, layout, rank),
                to_int32(FIRST_STATISTIC + statistic + is_negative),
            )
            if (bin_index != run_bin) | (series != run_series):
                _add_to_bin(layout, run_bin, run_series, run_count, run_weight, run_total)
                run_bin, run_series = bin_index, series
                run_count, run_weight, run_total = to_int32(0), to_sum_type(0), to_sum_type(0)
            run_count, run_weight = to_int32(run_count + 1), to_sum_type(run_weight + weight)
            run_total = to_sum_type(run_total + (-contribution if is_negative else contribution))
    _add_to_bin(layout, run_bin, run_series, run_count, run_weight, run_total)


def _add_to_bin(
    layout: HistogramLayout, bin_index: int, series: int, count: int, weight: int, total: int
) -> None:
    if count:
        index = layout.first_sum + bin_index
        add_to_shared_sum(to_int32(index + ROW_COUNTS * layout.n_bins), count)
        add_to_shared_sum(to_int32(index + WEIGHTS * layout.n_bins), weight)
        if series < layout.n_series:
            add_to_shared_sum(to_int32(index + series * layout.n_bins), total)


def sum_in_bin(layout: HistogramLayout, series: int, bin_index: int) -> int:
    """Return a series' sum over one bin."""
    index = to_int32(layout.first_sum + series * layout.n_bins + bin_index)
    return to_sum_type(get_shared_sums()[index] - get_shared_sums()[index - 1])


def sum_before_bin(layout: HistogramLayout, series: int, bin_index: int) -> int:
    """Return a series' sum over all the node's rows that come before a bin."""
    sums, origin = get_shared_sums(), to_int32(layout.first_sum + series * layout.n_bins - 1)
    return to_sum_type(sums[layout.first_base_sum + series] + sums[origin + bin_index] - sums[origin])


def sum_statistic_before_bin(
    context: Context, layout: HistogramLayout, statistic: int, bin_index: int
) -> int:
    """Return a scored statistic's total over the rows that come before a bin."""
    total = sum_before_bin(layout, FIRST_STATISTIC + statistic, bin_index)
    if is_classification(context):
        return total
    return to_sum_type(total - sum_before_bin(layout, FIRST_STATISTIC + 1, bin_index))


def score_bin(
    context: Context, node: NodeSummary, layout: HistogramLayout, bin_index: int
) -> tuple[float, float]:
    """Return the gain of the split after a bin, and an upper bound on the gain of any split inside it."""
    n_inside = sum_in_bin(layout, ROW_COUNTS, bin_index)
    if n_inside == 0:
        return FORBIDDEN, -math.inf
    n_before, weight_inside = (
        sum_before_bin(layout, ROW_COUNTS, bin_index),
        sum_in_bin(layout, WEIGHTS, bin_index),
    )
    weight_before = sum_before_bin(layout, WEIGHTS, bin_index)
    weight, squares, max_squares = to_sum_type(weight_before + weight_inside), 0.0, 0.0
    for statistic in range(node.n_scored):
        positive = sum_in_bin(layout, FIRST_STATISTIC + statistic, bin_index)
        fraction = get_class_fractions(context)[statistic]
        # The centered sum is highest if the rows that lower it come last, and lowest if they come first.
        if is_classification(context):
            net, decrease = positive, to_sum_type(weight_inside - positive) * node.weight_scale * fraction
        else:
            negative = sum_in_bin(layout, FIRST_STATISTIC + 1, bin_index)
            net, decrease = to_sum_type(positive - negative), negative * node.contribution_scale
        total = to_sum_type(sum_statistic_before_bin(context, layout, statistic, bin_index) + net)
        centered = center_sum(context, node, statistic, total, weight)
        above, below = centered + decrease, positive * node.contribution_scale * (1 - fraction) - centered
        extreme = above if above > below else below
        squares, max_squares = squares + centered * centered, max_squares + extreme * extreme
    gain = compute_gain(context, node, squares, n_before + n_inside, weight)
    has_too_few_rows = min(n_before + n_inside, node.stop - node.start - n_before) <= context.params.min_rows
    if layout.shift == 0 or (n_inside == 1) | has_too_few_rows:
        return gain, -math.inf
    smaller_side = (
        to_sum_type(min(weight_before, to_sum_type(node.fixed_weight - weight)) + 1) * node.weight_scale
    )
    return gain, compute_quadratic_gain(max_squares, smaller_side, 1 - smaller_side)
