"""The exact best split on the fast path, at about the cost of one histogram.

A few rows are searched by `small_node`. More go into a `histogram`, and only the bins whose bound reaches the
best gain so far are *refined*: their rows are copied out and searched in the same way.
"""

from tanoak._engine.growth.state import NONE, TreeBuilder
from tanoak._engine.objectives.tie_breaking import get_lowest_tie, select_best_scored
from tanoak._engine.splitting.histogram import (
    BinLayout,
    build_histogram,
    choose_layout,
    get_highest_rank,
    get_series,
    score_bins,
)
from tanoak._engine.splitting.single_split import score_lowest_rank
from tanoak._engine.splitting.small_node import (
    FIRST_STATISTIC,
    MAX_PAIRS,
    WEIGHTS,
    RowSubset,
    count_split_candidates,
    search_all_pairs,
)
from tanoak._jit.decorators import jit_inline
from tanoak._jit.intrinsics import count_set_bits, find_lowest_bit
from tanoak._jit.simd import (
    SIMD_WIDTH,
    gather_ints,
    get_compress_indices,
    get_lane_indices,
    load_lanes,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_bitmask,
    to_int_lanes,
)

#: A row subset on the stack is a record of these, followed by its `base_sums`.
_START, _COUNT, _LOW, _HIGH, RECORD_HEADER_SIZE = 0, 1, 2, 3, 4
#: Record 0 is all zeros, the base sums of a whole node. Record 1 is the one being searched.
_FIRST_QUEUED = 2


@jit_inline
def get_node_rows(builder: TreeBuilder, low: int, high: int) -> RowSubset:
    """Return all of the node's rows as a subset."""
    return RowSubset(
        0,
        builder.node.count,
        low,
        high,
        builder.node.segment_end,
        builder.histogram.stack[RECORD_HEADER_SIZE:],
    )


@jit_inline
def search_fast_path(builder: TreeBuilder, low: int, high: int, gain: float) -> tuple[float, int]:
    """Return the best gain of the node's ranks and its split rank, or (gain, NONE) if none beats `gain`."""
    node, stack, ends = builder.node, builder.histogram.stack, builder.histogram.segment_ends
    rows = get_node_rows(builder, low, high)
    split_rank, n_records = NONE, _FIRST_QUEUED
    while True:
        if rows.high - rows.low == 1 and rows.count > SIMD_WIDTH:
            gain, split_rank = score_lowest_rank(builder, rows, gain, split_rank)
        elif (count_split_candidates(rows) + SIMD_WIDTH - 1 & -SIMD_WIDTH) * rows.count <= MAX_PAIRS:
            gain, split_rank = search_all_pairs(builder, rows, gain, split_rank)
        else:
            layout = choose_layout(builder, rows)
            build_histogram(builder, rows, layout)
            gain, split_rank = select_best_scored(
                builder, layout.n_bins, score_bins(builder, rows, layout), gain, split_rank
            )
            if layout.merge_bits:
                for run in range(0, _find_bin_runs(builder, rows, layout, get_lowest_tie(node, gain)), 2):
                    n_records = _push_bin_run(builder, rows, layout, run, n_records)
        if n_records == _FIRST_QUEUED:
            return gain, split_rank
        n_records -= 1
        size = get_record_size(builder.targets.n_statistics)
        for i in range(size):
            stack[size + i] = stack[n_records * size + i]
        for i in range(node.n_segments):
            ends[i] = ends[n_records * node.n_segments + i]
        record = stack[size:]
        start = int(record[_START])
        count = int(record[_COUNT])
        low = int(record[_LOW])
        high = int(record[_HIGH])
        rows = RowSubset(start, count, low, high, ends, record[RECORD_HEADER_SIZE:])


@jit_inline
def get_record_size(n_statistics: int) -> int:
    """Return the length of a record on the stack."""
    return RECORD_HEADER_SIZE + FIRST_STATISTIC + n_statistics


@jit_inline
def _find_bin_runs(builder: TreeBuilder, rows: RowSubset, layout: BinLayout, lowest_tie: float) -> int:
    """List the runs of bins to refine, and return the list's length."""
    runs = builder.histogram.runs
    weight_before = get_series(builder, layout, WEIGHTS)[SIMD_WIDTH - 1 :]
    length = 0
    # Every run costs a pass over the rows, so nearby bins are refined together.
    max_rows_between = 8 + (rows.count >> 4)
    max_run_bins = max(1, rows.high - rows.low >> layout.merge_bits + 2)
    for block in range(SIMD_WIDTH, layout.n_bins, SIMD_WIDTH):
        surviving = to_bitmask(load_lanes(builder.histogram.bounds, block) >= lowest_tie)
        while surviving:
            bin_index = block + find_lowest_bit(surviving)
            surviving &= surviving - 1
            if (
                length == 0
                or weight_before[bin_index] - weight_before[runs[length - 1] + 1] > max_rows_between
                or bin_index - runs[length - 2] >= max_run_bins
            ):
                runs[length] = bin_index
                length += 2
            runs[length - 1] = bin_index
    return length


@jit_inline
def _push_bin_run(builder: TreeBuilder, rows: RowSubset, layout: BinLayout, run: int, n_records: int) -> int:
    """Copy the rows of a run of bins behind those on the stack, and return the new number of records."""
    node, histogram, size = builder.node, builder.histogram, get_record_size(builder.targets.n_statistics)
    first, selected = histogram.runs[run], histogram.row_bins
    count = _select_rows(
        builder, rows, get_highest_rank(layout, first - 1), get_highest_rank(layout, histogram.runs[run + 1])
    )
    previous = histogram.stack[(n_records - 1) * size :]
    start = rows.start + rows.count
    if n_records > _FIRST_QUEUED:
        start = max(start, int(previous[_START] + previous[_COUNT]))
    start += SIMD_WIDTH
    low, high = to_int_lanes(rows.high), to_int_lanes(rows.low)
    for i in range(0, count, SIMD_WIDTH):
        ranks = gather_ints(node.ranks[rows.start :], selected, i, 1)
        weights = gather_ints(node.draw_counts[rows.start :], selected, i, 1)
        store_lanes(node.ranks, start + i, ranks)
        store_lanes(node.draw_counts, start + i, select_lanes(get_lane_indices() < count - i, weights, 0))
        low, high = select_min(low, ranks), select_max(high, ranks)
    record = histogram.stack[n_records * size :]
    record[_START] = start
    record[_COUNT] = count
    record[_LOW] = reduce_min(low)
    record[_HIGH] = reduce_max(high)
    if record[_LOW] == record[_HIGH]:
        return n_records
    for segment in range(node.n_segments):
        end = 0
        for i in range(0, count, SIMD_WIDTH):
            end += count_set_bits(to_bitmask(load_lanes(selected, i) < rows.segment_end[segment]))
        histogram.segment_ends[n_records * node.n_segments + segment] = min(end, count)
    before = record[RECORD_HEADER_SIZE:]
    for series in range(FIRST_STATISTIC + node.n_scored * builder.targets.is_classification):
        before[series] = rows.base_sums[series] + get_series(builder, layout, series)[SIMD_WIDTH + first - 1]
    if not builder.targets.is_classification:
        before[FIRST_STATISTIC] = (
            rows.base_sums[FIRST_STATISTIC] + histogram.residuals[SIMD_WIDTH + first - 1]
        )
        source, target = node.pairs[2 * rows.start :], node.pairs[2 * start :]
        for i in range(count):
            target[2 * i], target[2 * i + 1] = source[2 * selected[i]], source[2 * selected[i] + 1]
        target[2 * count] = 0.0
    return n_records + 1


@jit_inline
def _select_rows(builder: TreeBuilder, rows: RowSubset, above: int, up_to: int) -> int:
    """List in `row_bins` the rows whose ranks are in a range, padded with the last. Return their number."""
    ranks, selected, count = builder.node.ranks[rows.start :], builder.histogram.row_bins, 0
    for i in range(0, rows.count, SIMD_WIDTH):
        rank, row = load_lanes(ranks, i), get_lane_indices() + i
        hits = to_bitmask((rank > above) & (rank <= up_to) & (row < rows.count))
        store_lanes(selected, count, get_compress_indices(hits) + i)
        count += count_set_bits(hits)
    store_lanes(selected, count, selected[count - 1])
    return count
