"""The exact best split under the log-rank statistic, by branch and bound.

The statistic is `score**2 / variance`. With the node's rows in time order and their weights `m`,

    score    = sum(residual[i])
    variance = sum(m[i] * linear[i]) - sum(m[i] * m[j] * quadratic[min(i, j)])

over the rows `i` and `j` on the left; `objectives.log_rank` computes the three terms of each row.

1. A pass from the last row to the first gives the statistic of eight splits, one per SIMD lane. That scores
   every split of a few rows or a few ranks.
2. Otherwise the ranks are divided into eight *intervals*. The variance is concave in the rows on the left, so
   inside an interval it is at least its *chord*: the sum of one term per row that is exact at both ends. A
   histogram of these terms and of the residuals bounds the statistic of every split in the interval.
3. An interval whose bound reaches the best gain is searched in the same way. The rows of lower rank only
   change the linear terms of its rows, so that search reads no other row.
"""

from typing import NamedTuple

import numpy as np

from tanoak._engine.growth.state import NONE, TreeBuilder
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, get_lowest_tie, select_best_scored
from tanoak._engine.splitting.small_node import forbid_small_sides
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import count_set_bits, find_lowest_bit, get_bit_length
from tanoak._jit.simd import (
    SIMD_WIDTH,
    get_compress_indices,
    get_lane_indices,
    load_lanes,
    permute_lanes,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_bitmask,
    to_float_lanes,
    to_int_lanes,
)
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, allocate_aligned

#: Up to this many splits, scoring all of them is faster than bounding them.
_MAX_SCORED_SPLITS = 32
#: An interval has up to 2 to this power bins, which keeps the histogram in the L1 cache.
_MAX_BIN_BITS = 6
#: A bin is the sums of these terms of its rows.
_WEIGHT, _CHORD, _RESIDUAL, _ABSOLUTE_RESIDUAL, _BIN_SIZE = range(5)
#: The fractional bits of the number of bins per rank.
_SCALE_BITS = 40


class LogRankWorkspace(Struct):
    """One thread's scratch. A *level* is a subset of the rows whose intervals are being searched."""

    #: The terms of each row of the node.
    residuals: Floats
    linear: Floats
    quadratic: Floats
    #: A lower variance is rounding error.
    min_variance: float = 0.0
    #: `linear`, given the rows of lower rank than the row's interval, less `_Subset.linear_offset`.
    conditional_linear: Floats
    #: For each entry of `NodeState.ranks`, the row's index in the node.
    row_indices: Int32s
    bins: Floats
    #: A vector of zeros followed by a vector whose lanes are read one at a time.
    spilled_lanes: Floats
    #: Per level, its `_Subset.start` and `_Subset.count`.
    level_starts: Int32s
    level_counts: Int32s
    #: Per level and interval: the bound on its gains, its ranks, and the last five fields of its `_Subset`.
    bounds: Floats
    first_ranks: Int32s
    last_ranks: Int32s
    left_rows: Int32s
    left_weights: Floats
    left_scores: Floats
    left_variances: Floats
    linear_offsets: Floats


class _Subset(NamedTuple):
    """The node's rows with a rank from `low` to `high`, at `start` in `NodeState.ranks`."""

    start: int
    count: int  # type: ignore[assignment]
    low: int
    high: int
    #: The sums over the node's rows of lower rank.
    left_rows: int
    left_weight: float
    left_score: float
    left_variance: float
    linear_offset: float


def allocate_log_rank_workspace(n_rows: int) -> LogRankWorkspace:
    """Allocate the scratch for nodes of up to `n_rows` rows."""
    # Each level narrows the range of ranks eightfold.
    n_levels = n_rows.bit_length() // 3 + 3
    n_intervals = n_levels * SIMD_WIDTH
    # A store that crosses a cache line is slow to read back.
    spilled_lanes = allocate_aligned(2 * SIMD_WIDTH, np.float64)
    spilled_lanes.fill(0)
    return LogRankWorkspace(
        residuals=np.empty(n_rows),
        linear=np.empty(n_rows),
        quadratic=np.empty(n_rows),
        conditional_linear=np.empty(n_rows),
        row_indices=np.empty(n_levels * (n_rows + 2 * SIMD_WIDTH), np.int32),
        bins=np.empty(_BIN_SIZE * SIMD_WIDTH << _MAX_BIN_BITS),
        spilled_lanes=spilled_lanes,
        level_starts=np.empty(n_levels, np.int32),
        level_counts=np.empty(n_levels, np.int32),
        bounds=np.empty(n_intervals),
        first_ranks=np.empty(n_intervals, np.int32),
        last_ranks=np.empty(n_intervals, np.int32),
        left_rows=np.empty(n_intervals, np.int32),
        left_weights=np.empty(n_intervals),
        left_scores=np.empty(n_intervals),
        left_variances=np.empty(n_intervals),
        linear_offsets=np.empty(n_intervals),
    )


@jit_function
def search_log_rank(
    builder: TreeBuilder, workspace: LogRankWorkspace, low: int, high: int
) -> tuple[float, int]:
    """Implement `Objective.search_feature`."""
    subset = _Subset(0, builder.node.count, low, high, 0, 0.0, 0.0, 0.0, 0.0)
    gain, split_rank, level = builder.best.gain, NONE, -1
    while True:
        if min(subset.count, subset.high - subset.low + 1) <= _MAX_SCORED_SPLITS:
            gain, split_rank = _score_all_splits(builder, workspace, subset, gain, split_rank)
        else:
            level += 1
            _bound_intervals(builder, workspace, subset, level)
        min_bound = max(get_lowest_tie(builder.node, gain), 0.0)
        while level >= 0 and not reduce_max(load_lanes(workspace.bounds, level * SIMD_WIDTH)) >= min_bound:
            level -= 1
        if level < 0:
            return gain, split_rank
        subset = _extract_best_interval(builder, workspace, level)


@jit_inline
def _get_linear_terms(workspace: LogRankWorkspace, subset: _Subset) -> Floats:
    return workspace.conditional_linear if subset.start else workspace.linear


@jit_inline
def _score_all_splits(
    builder: TreeBuilder, workspace: LogRankWorkspace, subset: _Subset, gain: float, split_rank: int
) -> tuple[float, int]:
    """Return the better of (gain, split_rank) and the best split among the rows of `subset`."""
    ranks, row_indices = builder.node.ranks[subset.start :], workspace.row_indices[subset.start :]
    linear, weights = _get_linear_terms(workspace, subset), builder.statistics.weights
    n_splits, max_gain = min(subset.count, subset.high - subset.low + 1), to_float_lanes(FORBIDDEN)
    for block in range(0, n_splits, SIMD_WIDTH):
        split_ranks = (
            load_lanes(ranks, block)
            if n_splits == subset.count
            else select_min(get_lane_indices() + subset.low + block, subset.high)
        )
        at_risk, left_rows = to_float_lanes(0), to_int_lanes(subset.left_rows)
        score, variance = to_float_lanes(subset.left_score), to_float_lanes(subset.left_variance)
        for i in range(subset.count - 1, -1, -1):
            row, is_left = row_indices[i], ranks[i] <= split_ranks
            weight, later = select_lanes(is_left, to_float_lanes(weights[row]), 0), at_risk
            at_risk += weight
            variance += weight * (linear[row] - (later + at_risk) * workspace.quadratic[row])
            score += select_lanes(is_left, to_float_lanes(workspace.residuals[row]), 0)
            left_rows += select_lanes(is_left, to_int_lanes(1), 0)
        variance += at_risk * subset.linear_offset
        left_weight = at_risk + subset.left_weight
        is_allowed = (variance > workspace.min_variance) & (
            select_min(left_weight, builder.node.weight - left_weight) >= builder.in_bag.min_weight
        )
        gains = select_lanes(is_allowed, score * score / variance, FORBIDDEN)
        gains = forbid_small_sides(builder, gains, left_rows)
        store_lanes(builder.histogram.gains, block, gains)
        store_lanes(builder.histogram.split_ranks, block, split_ranks)
        max_gain = select_max(max_gain, gains)
    return select_best_scored(builder, n_splits, reduce_max(max_gain), gain, split_rank)


@jit_inline
def _bound_intervals(builder: TreeBuilder, workspace: LogRankWorkspace, subset: _Subset, level: int) -> None:
    """Divide `subset` into intervals, and store them at `level`."""
    node, min_rows, min_weight = builder.node, builder.params.min_rows, builder.in_bag.min_weight
    span = subset.high - subset.low + 1
    bin_bits = min(get_bit_length(min(subset.count >> 6, span >> 4)), _MAX_BIN_BITS)
    scale = (SIMD_WIDTH << bin_bits + _SCALE_BITS) // span
    first = level * SIMD_WIDTH
    _build_histogram(builder, workspace, subset, bin_bits, scale, first)
    workspace.level_starts[level], workspace.level_counts[level] = subset.start, subset.count
    rows, weight, score = subset.left_rows, subset.left_weight, subset.left_score
    variance, max_linear, first_rank = subset.left_variance, workspace.linear[node.count - 1], subset.low
    for lane in range(SIMD_WIDTH):
        interval, totals = first + lane, workspace.spilled_lanes[SIMD_WIDTH - 1 + lane :]
        first_row, first_weight, rows = rows, weight, workspace.left_rows[interval]
        workspace.left_rows[interval], workspace.left_weights[interval] = first_row, weight
        workspace.left_scores[interval], workspace.left_variances[interval] = score, variance
        workspace.linear_offsets[interval] = subset.linear_offset - 2 * totals[0]
        workspace.first_ranks[interval] = first_rank
        first_rank = subset.low + ((lane + 1 << bin_bits + _SCALE_BITS) + scale - 1) // scale
        workspace.last_ranks[interval] = first_rank - 1
        chord_offset, bound = subset.linear_offset - totals[0] - totals[1], 0.0
        for index in range(lane << bin_bits, lane + 1 << bin_bits):
            sums = workspace.bins[index * _BIN_SIZE :]
            chord = sums[_CHORD] + sums[_WEIGHT] * chord_offset
            # A row's chord term is within its weight times its `linear`, which is at most its hazard.
            absolute_chord = min(sums[_WEIGHT] * max_linear, sums[_WEIGHT] - sums[_RESIDUAL])
            max_score = abs(score + sums[_RESIDUAL] / 2) + sums[_ABSOLUTE_RESIDUAL] / 2
            min_variance = variance + (chord - absolute_chord) / 2 - workspace.min_variance
            bound = max(bound, max_score * max_score / max(min_variance, workspace.min_variance))
            weight, score, variance = weight + sums[_WEIGHT], score + sums[_RESIDUAL], variance + chord
        has_rows = rows > first_row and min(rows, node.count - first_row) >= min_rows
        has_weight = min(weight, node.weight - first_weight) >= min_weight
        workspace.bounds[interval] = bound if has_rows and has_weight else FORBIDDEN


@jit_inline
def _build_histogram(
    builder: TreeBuilder, workspace: LogRankWorkspace, subset: _Subset, bin_bits: int, scale: int, first: int
) -> None:
    """Fill `bins` and `conditional_linear`, and `left_rows` from `first` on for the end of each interval.

    Lane `k` sums over the rows `j` up to the end of interval `k`. Row `i` needs their sum of
    `m[j] * quadratic[min(i, j)]`, which is a total less an `excess` over the later rows. The totals are known
    only at the end, so they are left in `spilled_lanes` for the caller to subtract.
    """
    ranks, row_indices = builder.node.ranks[subset.start :], workspace.row_indices[subset.start :]
    linear, weights = _get_linear_terms(workspace, subset), builder.statistics.weights
    for index in range(0, _BIN_SIZE * SIMD_WIDTH << bin_bits, SIMD_WIDTH):
        store_lanes(workspace.bins, index, 0.0)
    at_risk, excess, quadratic = to_float_lanes(0), to_float_lanes(0), 0.0
    left_rows = to_int_lanes(subset.left_rows)
    for i in range(subset.count - 1, -1, -1):
        row, index = row_indices[i], (ranks[i] - subset.low) * scale >> _SCALE_BITS
        weight, residual, lane = weights[row], workspace.residuals[row], index >> bin_bits
        excess += at_risk * (quadratic - workspace.quadratic[row])
        quadratic, is_left = workspace.quadratic[row], get_lane_indices() >= lane
        at_risk += select_lanes(is_left, to_float_lanes(weight), 0)
        left_rows += select_lanes(is_left, to_int_lanes(1), 0)
        store_lanes(workspace.spilled_lanes, SIMD_WIDTH, excess)
        before, through = (
            workspace.spilled_lanes[SIMD_WIDTH - 1 + lane],
            workspace.spilled_lanes[SIMD_WIDTH + lane],
        )
        term, sums = linear[row] + before, workspace.bins[index * _BIN_SIZE :]
        workspace.conditional_linear[row] = term + before
        sums[_WEIGHT] += weight
        sums[_CHORD] += weight * (term + through)
        sums[_RESIDUAL] += residual
        sums[_ABSOLUTE_RESIDUAL] += abs(residual)
    store_lanes(workspace.spilled_lanes, SIMD_WIDTH, excess + at_risk * quadratic)
    store_lanes(workspace.left_rows, first, left_rows)


@jit_inline
def _extract_best_interval(builder: TreeBuilder, workspace: LogRankWorkspace, level: int) -> _Subset:
    """Remove the interval with the highest bound from `level`, and copy its rows after the level's."""
    bounds = load_lanes(workspace.bounds, level * SIMD_WIDTH)
    interval = level * SIMD_WIDTH + find_lowest_bit(to_bitmask(bounds == reduce_max(bounds)))
    workspace.bounds[interval] = FORBIDDEN
    first_rank, last_rank = workspace.first_ranks[interval], workspace.last_ranks[interval]
    ranks, row_indices, source = builder.node.ranks, workspace.row_indices, workspace.level_starts[level]
    stop = source + workspace.level_counts[level]
    start = end = stop + SIMD_WIDTH
    low, high = to_int_lanes(last_rank), to_int_lanes(first_rank)
    for i in range(source, stop, SIMD_WIDTH):
        block = load_lanes(ranks, i)
        is_inside = (block >= first_rank) & (block <= last_rank) & (get_lane_indices() < stop - i)
        low = select_min(low, select_lanes(is_inside, block, low))
        high = select_max(high, select_lanes(is_inside, block, high))
        inside_first = get_compress_indices(to_bitmask(is_inside))
        store_lanes(ranks, end, permute_lanes(block, inside_first))
        store_lanes(row_indices, end, permute_lanes(load_lanes(row_indices, i), inside_first))
        end += count_set_bits(to_bitmask(is_inside))
    store_lanes(ranks, end, ranks[start])
    return _Subset(
        start,
        end - start,
        int(reduce_min(low)),
        int(reduce_max(high)),
        int(workspace.left_rows[interval]),
        workspace.left_weights[interval],
        workspace.left_scores[interval],
        workspace.left_variances[interval],
        workspace.linear_offsets[interval],
    )
