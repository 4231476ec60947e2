"""The exact best split of a large node: bin the ranks, bound each bin's gain, and refine what may win.

Among the bins whose bound reaches the best gain so far, the small ones are searched together by comparing
all pairs of rows, and each large one gets a histogram of its own. Every sum is an exact integer, so the
result does not depend on the order in which threads run.
"""

import math

from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._gpu.kernels.collectives import (
    find_lowest_bit,
    iterate_in_block,
    reduce_any,
    reduce_max,
    reduce_max_int,
    reduce_min_int,
)
from tanoak._gpu.kernels.feature_ranks import get_candidates, get_slot_ranks
from tanoak._gpu.kernels.gains import (
    ScoredKey,
    center_sum,
    compute_gain,
    get_tie_bound,
    reduce_best,
    select_better,
)
from tanoak._gpu.kernels.histogram import (
    ROW_COUNTS,
    WEIGHTS,
    HistogramLayout,
    RowRange,
    build_histogram,
    get_bin_index,
    get_scratch_index,
    plan_histogram,
    plan_largest_histogram,
    score_bin,
    sum_before_bin,
    sum_in_bin,
    sum_statistic_before_bin,
)
from tanoak._gpu.kernels.intrinsics import (
    RANDOM_SPLITS,
    atomic_add,
    get_block_index,
    get_shared_float64,
    get_shared_int64,
    get_shared_sums,
    get_thread_index,
    offset_pointer,
    sync_threads,
    to_int32,
    to_sum_type,
)
from tanoak._gpu.kernels.state import (
    NO_RANK,
    CandidateSplit,
    Context,
    NodeSummary,
    get_contribution,
    get_shared_int32_at,
)
from tanoak._utils.arrays import Array, Int32s

#: A bin whose rows times scored statistics exceed this gets a histogram of its own.
MAX_COMPARISONS_PER_THREAD = 64
#: A large bin waits on the block's stack as these fields, followed by each series' sum before it.
_START, _STOP, _DEPTH, STACK_HEADER_SIZE = 0, 1, 2, 3
#: Counter 0 belongs to `draw_candidates`.
_SMALL_BIN_ROWS, _LARGE_BIN_ROWS, _STACK_HEIGHT = 1, 2, 3
_PRUNED = -1


def search_histograms(
    context: Context, node: NodeSummary, slot_mask: int, gain_to_beat: float
) -> CandidateSplit:
    """Return the best split of the candidates in `slot_mask`, if it beats `gain_to_beat`."""
    candidates, largest = get_candidates(context), plan_largest_histogram(context, node)
    best, missing_left = CandidateSplit(gain_to_beat, to_int32(-1), to_int32(0), False), False
    while slot_mask:
        slot = find_lowest_bit(slot_mask)
        ranks, low, high = get_slot_ranks(context, node, slot), candidates.low[slot], candidates.high[slot]
        has_missing = not RANDOM_SPLITS and candidates.has_missing[slot] != 0
        rows = RowRange(node.start, node.stop, to_int32(0), low, high)
        if RANDOM_SPLITS:
            rows = RowRange(node.start, node.stop, to_int32(0), to_int32(0), to_int32(1))
        elif has_missing:
            rows = _move_missing_values(ranks, rows, missing_left)
        gain, split_rank = _search_ranks(context, node, ranks, rows, largest, best.gain)
        # Missing values alone on the left mirror a split that has been scored.
        if split_rank >= rows.low + missing_left and gain > FORBIDDEN:
            best = CandidateSplit(gain, slot, split_rank, missing_left)
        missing_left = has_missing and not missing_left and low < high
        if not missing_left:
            slot_mask &= slot_mask - 1
    return best


def _move_missing_values(ranks: Int32s, rows: RowRange, missing_left: bool) -> RowRange:
    """Give the missing values the rank next to the others, on one side. Return the widened range."""
    missing_rank = to_int32(rows.low - 1 if missing_left else rows.high + 1)
    sync_threads()
    for i in iterate_in_block(rows.start, rows.stop):
        if ranks[i] > rows.high:
            ranks[i] = missing_rank
    return RowRange(
        rows.start, rows.stop, rows.depth, min(rows.low, missing_rank), max(rows.high, missing_rank)
    )


def _search_ranks(
    context: Context,
    node: NodeSummary,
    ranks: Int32s,
    rows: RowRange,
    largest: HistogramLayout,
    gain_to_beat: float,
) -> ScoredKey:
    """Return the best gain and its split rank. The gain is FORBIDDEN unless it beats `gain_to_beat`."""
    best, stack_height = (FORBIDDEN, to_int32(NO_RANK)), to_int32(0)
    sync_threads()
    while True:
        if rows.low < rows.high:
            layout = plan_histogram(largest, rows)
            best, stack_height = _search_bins(
                context, node, ranks, rows, layout, best, gain_to_beat, stack_height
            )
        if stack_height == 0:
            return reduce_best(node, best, gain_to_beat)
        stack_height = to_int32(stack_height - 1)
        rows = _pop_bin(context, ranks, largest, stack_height)


def _search_bins(
    context: Context,
    node: NodeSummary,
    ranks: Int32s,
    rows: RowRange,
    layout: HistogramLayout,
    best: ScoredKey,
    gain_to_beat: float,
    stack_height: int,
) -> tuple[ScoredKey, int]:
    """Score the bin boundaries and the small bins that may win, and push the large ones."""
    counters, max_bound = get_shared_int32_at(context.memory.counters), -math.inf
    build_histogram(context, node, ranks, rows, layout)
    for bin_index in iterate_in_block(0, layout.n_bins):
        gain, bound = score_bin(context, node, layout, bin_index)
        get_shared_float64()[context.memory.histogram + bin_index] = bound
        max_bound = bound if bound > max_bound else max_bound
        split_rank = max(to_int32(rows.high - (bin_index + 1 << layout.shift)), rows.low)
        best = select_better(node, best, (gain, split_rank))
    if layout.shift == 0 or not reduce_any(max_bound >= gain_to_beat):
        return best, stack_height
    if get_thread_index() == 0:
        counters[_SMALL_BIN_ROWS], counters[_LARGE_BIN_ROWS], counters[_STACK_HEIGHT] = 0, 0, stack_height
    min_bound = max(get_tie_bound(node, reduce_max(best[0])), gain_to_beat)
    _allocate_bin_rows(context, node, rows, layout, min_bound)
    if counters[_SMALL_BIN_ROWS] + counters[_LARGE_BIN_ROWS]:
        best = _refine_bins(context, node, ranks, rows, layout, best)
    return best, to_int32(counters[_STACK_HEIGHT])


def _allocate_bin_rows(
    context: Context, node: NodeSummary, rows: RowRange, layout: HistogramLayout, min_bound: float
) -> None:
    """Replace each bound with its bin's start in a row list: small bins first, large ones last."""
    counters = get_shared_int32_at(context.memory.counters)
    sync_threads()
    for bin_index in iterate_in_block(0, layout.n_bins):
        n_rows, start = sum_in_bin(layout, ROW_COUNTS, bin_index), _PRUNED
        if get_shared_float64()[context.memory.histogram + bin_index] >= min_bound:
            if n_rows <= 2 or n_rows * node.n_scored <= MAX_COMPARISONS_PER_THREAD:
                start = rows.start + atomic_add(counters, _SMALL_BIN_ROWS, n_rows)
            else:
                start = rows.stop - n_rows - atomic_add(counters, _LARGE_BIN_ROWS, n_rows)
                entry = _get_stack_entry(context, layout, atomic_add(counters, _STACK_HEIGHT, 1))
                entry[_START], entry[_STOP], entry[_DEPTH] = start, start + n_rows, rows.depth + 1
                for series in range(layout.n_series):
                    entry[STACK_HEADER_SIZE + series] = sum_before_bin(layout, series, bin_index)
        get_shared_int64()[context.memory.histogram + bin_index] = start
    sync_threads()


def _refine_bins(
    context: Context,
    node: NodeSummary,
    ranks: Int32s,
    rows: RowRange,
    layout: HistogramLayout,
    best: ScoredKey,
) -> ScoredKey:
    """List the rows of the bins that were not pruned, and score the splits inside the small ones."""
    row_list = offset_pointer(context.scratch.row_lists, (~rows.depth & 1) * context.scratch.size)
    # A bin's word is its write cursor in the low half, and -1 in the high half if it was pruned.
    cursors = get_shared_int32_at(context.memory.histogram)
    for position in iterate_in_block(rows.start, rows.stop):
        i = get_scratch_index(context, rows.depth, position)
        cursor = to_int32(2 * get_bin_index(rows, layout, ranks[i]))
        if ranks[i] > rows.low and cursors[cursor + 1] != _PRUNED:
            row_list[atomic_add(cursors, cursor, 1)] = i
    sync_threads()
    n_listed = get_shared_int32_at(context.memory.counters)[_SMALL_BIN_ROWS]
    for position in iterate_in_block(rows.start, rows.start + n_listed):
        rank = ranks[row_list[position]]
        bin_index = get_bin_index(rows, layout, rank)
        bin_size = to_int32(sum_in_bin(layout, ROW_COUNTS, bin_index))
        bin_rows = offset_pointer(row_list, cursors[2 * bin_index] - bin_size)
        gain = _score_below_rank(context, node, ranks, layout, bin_index, bin_rows, rank)
        best = select_better(node, best, (gain, to_int32(rank - 1)))
    return best


def _score_below_rank(
    context: Context,
    node: NodeSummary,
    ranks: Int32s,
    layout: HistogramLayout,
    bin_index: int,
    bin_rows: Int32s,
    rank: int,
) -> float:
    """Return the gain of the split whose right side starts at `rank`, which is inside a bin."""
    scratch, squares, zero = context.scratch, 0.0, to_sum_type(0)
    n_rows, weight = to_int32(0), zero
    for statistic in range(node.n_scored):
        n_rows = to_int32(sum_before_bin(layout, ROW_COUNTS, bin_index))
        weight = sum_before_bin(layout, WEIGHTS, bin_index)
        total = sum_statistic_before_bin(context, layout, statistic, bin_index)
        for position in range(to_int32(sum_in_bin(layout, ROW_COUNTS, bin_index))):
            i = bin_rows[position]
            is_right, row_weight, contribution = (
                ranks[i] >= rank,
                scratch.fixed_weights[i],
                get_contribution(context, i),
            )
            is_counted = is_right & (scratch.statistic_indices[i] == statistic)
            n_rows = to_int32(n_rows + is_right)
            weight = to_sum_type(weight + (row_weight if is_right else zero))
            total = to_sum_type(total + (contribution if is_counted else zero))
        squares += center_sum(context, node, statistic, total, weight) ** 2
    return compute_gain(context, node, squares, n_rows, weight)


def _get_stack_entry(context: Context, layout: HistogramLayout, index: int) -> Array:
    offset = get_block_index() * context.memory.bin_stack_size + index * (STACK_HEADER_SIZE + layout.n_series)
    return offset_pointer(context.memory.bin_stacks, offset)


def _pop_bin(context: Context, ranks: Int32s, layout: HistogramLayout, index: int) -> RowRange:
    """Return the rows of a queued bin, and restore the sums of the rows before it."""
    sync_threads()
    entry, low, high = _get_stack_entry(context, layout, index), to_int32(NO_RANK), to_int32(-1)
    start, stop, depth = to_int32(entry[_START]), to_int32(entry[_STOP]), to_int32(entry[_DEPTH])
    for series in iterate_in_block(0, layout.n_series):
        get_shared_sums()[layout.first_base_sum + series] = entry[STACK_HEADER_SIZE + series]
    for position in iterate_in_block(start, stop):
        rank = ranks[get_scratch_index(context, depth, position)]
        low, high = min(low, rank), max(high, rank)
    return RowRange(start, stop, depth, reduce_min_int(low), reduce_max_int(high))
