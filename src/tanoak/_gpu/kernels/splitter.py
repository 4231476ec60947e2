"""Draw a node's features in the CPU engine's order, a batch at a time, and keep the best split."""

import math

from tanoak._engine.objectives.formulas import has_drawn_enough
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, TOLERANCE
from tanoak._gpu.kernels.branch_and_bound import search_histograms
from tanoak._gpu.kernels.collectives import count_lower_lanes, find_lowest_bit, get_lane_index
from tanoak._gpu.kernels.feature_ranks import count_slots, draw_candidates, gather_ranks, get_candidates
from tanoak._gpu.kernels.intrinsics import (
    RANDOM_SPLITS,
    SMALL_NODES,
    WARP_SIZE,
    atomic_or,
    ballot_votes,
    count_set_bits,
    get_thread_index,
    to_int32,
)
from tanoak._gpu.kernels.random_split import apply_random_splits, draw_random_split
from tanoak._gpu.kernels.small_node import search_all_pairs
from tanoak._gpu.kernels.state import BestSplit, CandidateSplit, Context, NodeSummary, get_constant_mask

#: Once a node has met constant features, it draws this many times the number that it still needs.
_OVERDRAW_FACTOR = 3


def find_best_split(context: Context, node: NodeSummary) -> BestSplit:
    """Return the best split among the features that the node draws."""
    best = BestSplit(FORBIDDEN, to_int32(-1), to_int32(0), False, False, math.nan)
    position, n_tried = to_int32(0), to_int32(0)
    while best.gain < node.gain_upper_bound * (1 - TOLERANCE):
        is_stuck = best.feature < 0 and not RANDOM_SPLITS
        if _is_draw_complete(context, node, position, n_tried, is_stuck):
            break
        n_needed = max(1, context.in_bag.max_features[node.tree] - n_tried)
        n_requested = n_needed * (_OVERDRAW_FACTOR if SMALL_NODES and position > n_tried else 1)
        n_slots = draw_candidates(
            context, node, position, to_int32(min(n_requested, count_slots(context, node)))
        )
        if n_slots == 0:
            break
        gather_ranks(context, node, n_slots)
        slot_mask, position = _select_slots(context, node, n_slots, n_tried, is_stuck)
        n_tried = to_int32(n_tried + count_set_bits(slot_mask))
        if slot_mask:
            if RANDOM_SPLITS:
                apply_random_splits(context, node, n_slots)
            if SMALL_NODES:
                split = search_all_pairs(context, node, slot_mask, best.gain)
            else:
                split = search_histograms(context, node, slot_mask, best.gain)
            if split.slot >= 0:
                best = _describe_split(context, node, split)
    return best


def _is_draw_complete(
    context: Context, node: NodeSummary, position: int, n_tried: int, is_stuck: bool
) -> bool:
    max_features = context.in_bag.max_features[node.tree]
    return has_drawn_enough(
        n_tried, position - n_tried, is_stuck, max_features, context.params.max_constant_draws
    )


def _select_slots(
    context: Context, node: NodeSummary, n_slots: int, n_tried: int, is_stuck: bool
) -> tuple[int, int]:
    """Return a mask of the varying candidates that a sequential draw reaches, and the next position.

    A node that is still stuck after searching them resumes from that position.
    """
    candidates, slot = get_candidates(context), min(get_lane_index(), n_slots - 1)
    is_filled, feature = get_lane_index() < n_slots, candidates.feature[slot]
    varies = is_filled and int(candidates.low[slot]) < candidates.high[slot] + candidates.has_missing[slot]
    if get_thread_index() < n_slots and not varies:
        constant_mask = get_constant_mask(context, node.start + node.in_bag_offset)
        atomic_or(constant_mask, feature >> 5, 1 << (int(feature) & 31))
    varying_mask = ballot_votes(varies)
    n_earlier = count_lower_lanes(varying_mask)
    is_beyond = not is_filled or _is_draw_complete(
        context, node, candidates.position[slot], n_tried + n_earlier, is_stuck and n_earlier == 0
    )
    n_reached = find_lowest_bit(ballot_votes(is_beyond) | 1 << WARP_SIZE)
    position = candidates.position[min(n_reached, n_slots - 1)] + (n_reached == n_slots)
    return varying_mask & (1 << int(n_reached)) - 1, to_int32(position)


def _describe_split(context: Context, node: NodeSummary, split: CandidateSplit) -> BestSplit:
    candidates = get_candidates(context)
    threshold, split_rank, missing_left = math.nan, split.split_rank, split.missing_left
    if RANDOM_SPLITS:
        threshold, split_rank, missing_left = draw_random_split(context, node, split.slot)
    feature, has_missing = candidates.feature[split.slot], candidates.has_missing[split.slot] != 0
    return BestSplit(split.gain, to_int32(feature), split_rank, missing_left, has_missing, threshold)
