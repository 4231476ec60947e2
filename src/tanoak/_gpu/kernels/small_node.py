"""The best split of a small node, by comparing all pairs of rows. One warp searches all candidates."""

from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._gpu.kernels.collectives import count_lower_lanes, get_lane_index
from tanoak._gpu.kernels.feature_ranks import distribute_rows, get_candidates, get_slot_ranks
from tanoak._gpu.kernels.gains import center_sum, compute_gain, reduce_best, select_better
from tanoak._gpu.kernels.intrinsics import (
    RANDOM_SPLITS,
    count_set_bits,
    reduce_warp_max,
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
from tanoak._utils.arrays import Int32s

#: A key is the slot, then whether missing values go left, then the number of rows on the left.
_ROW_COUNT_BITS = 12


def search_all_pairs(
    context: Context, node: NodeSummary, slot_mask: int, gain_to_beat: float
) -> CandidateSplit:
    """Return the best split of the candidates in `slot_mask`, if it beats `gain_to_beat`."""
    candidates, lane = get_candidates(context), get_lane_index()
    if slot_mask >> lane & 1:
        candidates.slot_list[count_lower_lanes(slot_mask)] = lane
    sync_threads()
    list_index, first, step = distribute_rows(node, to_int32(count_set_bits(slot_mask)))
    slot = candidates.slot_list[list_index]
    ranks, high = get_slot_ranks(context, node, slot), candidates.high[slot]
    has_missing = not RANDOM_SPLITS and candidates.has_missing[slot] != 0
    best, best_rank = (FORBIDDEN, to_int32(NO_RANK)), to_int32(0)
    for missing_left in range(1 + has_missing):
        max_right_rank = high if missing_left else to_int32(NO_RANK)
        for i in range(first, 1 if RANDOM_SPLITS else node.stop, step):
            split_rank = to_int32(0) if RANDOM_SPLITS else ranks[i]
            gain, n_right = _score_split(context, node, ranks, split_rank, max_right_rank)
            key = to_int32((2 * slot + missing_left << _ROW_COUNT_BITS) + node.stop - n_right)
            best = select_better(node, best, (gain, key))
            best_rank = split_rank if best[1] == key else best_rank
    gain, key = reduce_best(node, best, gain_to_beat)
    if key < 0:
        return CandidateSplit(FORBIDDEN, to_int32(-1), to_int32(0), False)
    split_rank = reduce_warp_max(best_rank if best[1] == key else to_int32(-1))
    return CandidateSplit(
        gain, to_int32(key >> _ROW_COUNT_BITS + 1), split_rank, key >> _ROW_COUNT_BITS & 1 != 0
    )


def _score_split(
    context: Context, node: NodeSummary, ranks: Int32s, split_rank: int, max_rank: int
) -> tuple[float, int]:
    """Return the gain and the size of the right side `split_rank < rank <= max_rank`."""
    # The rows of a class are contiguous.
    class_ends = get_shared_int32_at(context.memory.class_ends)
    n_rows, weight, total = _sum_right_side(context, ranks, to_int32(0), class_ends[0], split_rank, max_rank)
    more_rows, more_weight, _ = _sum_right_side(
        context, ranks, class_ends[0], node.stop, split_rank, max_rank
    )
    n_rows, weight = to_int32(n_rows + more_rows), to_sum_type(weight + more_weight)
    squares = center_sum(context, node, 0, total, weight) ** 2
    for statistic in range(1, node.n_scored):
        start, stop = class_ends[statistic - 1], class_ends[statistic]
        total = _sum_right_side(context, ranks, start, stop, split_rank, max_rank)[2]
        squares += center_sum(context, node, statistic, total, weight) ** 2
    return compute_gain(context, node, squares, n_rows, weight), n_rows


def _sum_right_side(
    context: Context, ranks: Int32s, start: int, stop: int, split_rank: int, max_rank: int
) -> tuple[int, int, int]:
    """Return the count, fixed weight and contributions of the right side's rows from `start` to `stop`."""
    n_rows, weight, total, zero = to_int32(0), to_sum_type(0), to_sum_type(0), to_sum_type(0)
    i = start
    while i < stop:
        is_right = (ranks[i] > split_rank) & (ranks[i] <= max_rank)
        row_weight, contribution = context.scratch.fixed_weights[i], get_contribution(context, i)
        n_rows = to_int32(n_rows + is_right)
        weight = to_sum_type(weight + (row_weight if is_right else zero))
        total = to_sum_type(total + (contribution if is_right else zero))
        i = to_int32(i + 1)
    return n_rows, weight, total
