"""Draw a batch of candidate features, and gather their ranks for a node's rows.

Adjacent threads read different features of one row, so that a cache line serves the whole batch.
"""

from typing import NamedTuple

from tanoak._engine.splitting.feature_order import draw_feature_order, get_drawn_feature
from tanoak._gpu.kernels.collectives import count_lower_lanes, get_lane_index
from tanoak._gpu.kernels.intrinsics import (
    CATEGORY_BINS,
    SHARED_SCRATCH,
    WARP_SIZE,
    atomic_max,
    atomic_min,
    atomic_or,
    ballot_votes,
    count_set_bits,
    get_block_size,
    get_thread_index,
    offset_pointer,
    sync_threads,
    to_int32,
)
from tanoak._gpu.kernels.state import (
    NO_RANK,
    Context,
    NodeSummary,
    RankedTable,
    get_constant_mask,
    get_shared_int32_at,
)
from tanoak._utils.arrays import Floats, Int32s, UInt8s


class Candidates(NamedTuple):
    """Shared arrays with one entry per slot. A warp inspects them with one lane each."""

    feature: Int32s
    #: The feature's position in the node's draw order.
    position: Int32s
    #: The range of the ranks that are not missing. `low > high` if all are missing.
    low: Int32s
    high: Int32s
    has_missing: Int32s
    #: Free for a search to list the slots that it evaluates.
    slot_list: Int32s


class RankReader(NamedTuple):
    """Where one feature's ranks are, for one tree."""

    words: Int32s
    n_words: int
    shift: int
    mask: int
    missing_rank: int
    is_binned: bool
    bins: UInt8s


def get_candidates(context: Context) -> Candidates:
    """Return the block's candidates."""
    first = get_shared_int32_at(context.memory.candidates)
    return Candidates(
        first,
        offset_pointer(first, WARP_SIZE),
        offset_pointer(first, 2 * WARP_SIZE),
        offset_pointer(first, 3 * WARP_SIZE),
        offset_pointer(first, 4 * WARP_SIZE),
        offset_pointer(first, 5 * WARP_SIZE),
    )


def _get_slot_stride(context: Context, node: NodeSummary) -> int:
    # An odd stride puts the same row of different slots in different banks.
    return to_int32(min(node.stop | 1, context.scratch.size) if SHARED_SCRATCH else context.scratch.size)


def count_slots(context: Context, node: NodeSummary) -> int:
    """Return how many candidates fit in the scratch memory."""
    if not SHARED_SCRATCH:
        return to_int32(context.scratch.n_slots)
    capacity = to_int32(context.scratch.n_slots * context.scratch.size)
    return to_int32(min(WARP_SIZE, capacity // _get_slot_stride(context, node)))


def get_slot_ranks(context: Context, node: NodeSummary, slot: int) -> Int32s:
    """Return the ranks of the candidate in `slot`, by scratch index."""
    return offset_pointer(context.scratch.ranks, int(slot) * _get_slot_stride(context, node))


def get_distinct_values(table: RankedTable, feature: int) -> Floats:
    """Return a feature's values by rank."""
    return offset_pointer(table.distinct_values, table.value_offsets[feature])


def get_missing_rank(table: RankedTable, feature: int) -> int:
    """Return the rank of a feature's missing values, which is its number of distinct values."""
    return to_int32(table.value_offsets[feature + 1] - table.value_offsets[feature])


def create_rank_reader(context: Context, node: NodeSummary, feature: int) -> RankReader:
    """Look up a feature's location once, for all rows."""
    table, in_bag = context.table, context.in_bag
    bin_offset = table.bin_offsets[feature] if CATEGORY_BINS else -1
    return RankReader(
        offset_pointer(table.packed_rows, table.word_index[feature]),
        to_int32(table.n_words),
        to_int32(table.shift[feature]),
        to_int32(table.mask[feature]),
        get_missing_rank(table, feature),
        bin_offset >= 0,
        offset_pointer(in_bag.category_bins, node.tree * in_bag.bins_per_tree + max(0, bin_offset)),
    )


def read_rank(reader: RankReader, row: int) -> int:
    """Return one row's rank."""
    if CATEGORY_BINS and reader.is_binned:
        return to_int32(reader.bins[row])
    return to_int32(int(reader.words[int(row) * reader.n_words]) >> (reader.shift & 31) & reader.mask)


def distribute_rows(node: NodeSummary, n_slots: int) -> tuple[int, int, int]:
    """Assign this thread to one of `n_slots` slots. Return the slot, a first scratch index and a step."""
    thread, step = to_int32(get_thread_index()), to_int32(to_int32(get_block_size()) // n_slots)
    first = to_int32(thread // n_slots)
    return (
        to_int32(thread - first * n_slots),
        to_int32(node.start + first if first < step else node.stop),
        step,
    )


def draw_candidates(context: Context, node: NodeSummary, position: int, max_count: int) -> int:
    """Fill up to `max_count` slots from `position` on, skipping known constants. Return the slot count."""
    permutations, candidates = context.params.permutations, get_candidates(context)
    counters = get_shared_int32_at(context.memory.counters)
    sync_threads()
    if get_thread_index() < WARP_SIZE:
        order, count = draw_feature_order(permutations, node.seed), to_int32(0)  # type: ignore[arg-type]
        constant_mask = get_constant_mask(context, node.start + node.in_bag_offset)
        while count < max_count and position < permutations.n_features:
            lane_position = position + get_lane_index()
            last = permutations.n_features - 1
            feature = get_drawn_feature(permutations, order, min(lane_position, last))  # type: ignore[arg-type]
            is_eligible = (
                lane_position <= last and int(constant_mask[feature >> 5]) >> (feature & 31) & 1 == 0
            )
            votes = ballot_votes(is_eligible)
            slot = count + count_lower_lanes(votes)
            if is_eligible and slot < max_count:
                candidates.feature[slot], candidates.position[slot] = feature, lane_position
                candidates.low[slot], candidates.high[slot], candidates.has_missing[slot] = NO_RANK, -1, 0
            count, position = to_int32(count + count_set_bits(votes)), to_int32(position + WARP_SIZE)
        if get_thread_index() == 0:
            counters[0] = min(count, max_count)
    sync_threads()
    return to_int32(counters[0])


def gather_ranks(context: Context, node: NodeSummary, n_slots: int) -> None:
    """Copy the candidates' ranks to their slots, and record the range of each."""
    candidates, (slot, first, step) = get_candidates(context), distribute_rows(node, n_slots)
    reader, ranks = (
        create_rank_reader(context, node, candidates.feature[slot]),
        get_slot_ranks(context, node, slot),
    )
    rows, missing = offset_pointer(context.in_bag.rows, node.in_bag_offset), reader.missing_rank
    low, high, highest_with_missing = to_int32(NO_RANK), to_int32(-1), to_int32(-1)
    # Four loads are in flight at once. An index past the end repeats the first.
    for i in range(first, node.stop, to_int32(4 * step)):
        j, k, m = (
            _advance_index(node, i, step),
            _advance_index(node, i, 2 * step),
            _advance_index(node, i, 3 * step),
        )
        a, b = read_rank(reader, rows[i]), read_rank(reader, rows[j])
        c, d = read_rank(reader, rows[k]), read_rank(reader, rows[m])
        ranks[i], ranks[j], ranks[k], ranks[m] = a, b, c, d
        low, highest = min(low, a, b, c, d), max(a, b, c, d)
        highest_with_missing = max(highest_with_missing, highest)
        if highest == missing:
            highest = max(_mask_rank(a, missing), _mask_rank(b, missing))
            highest = max(highest, _mask_rank(c, missing), _mask_rank(d, missing))
        high = max(high, highest)
    if first < node.stop:
        atomic_min(candidates.low, slot, low)
        atomic_max(candidates.high, slot, high)
        if highest_with_missing == missing:
            atomic_or(candidates.has_missing, slot, 1)
    sync_threads()


def _advance_index(node: NodeSummary, index: int, step: int) -> int:
    return to_int32(index + step) if to_int32(index + step) < node.stop else index


def _mask_rank(rank: int, missing_rank: int) -> int:
    return to_int32(-1) if rank == missing_rank else rank
