"""Extra trees: draw one split per candidate, and replace its ranks with the side that each row takes."""

import math

from tanoak._engine.objectives.formulas import derive_feature_seed, find_split_rank, interpolate_threshold
from tanoak._gpu.kernels.feature_ranks import (
    distribute_rows,
    get_candidates,
    get_distinct_values,
    get_slot_ranks,
)
from tanoak._gpu.kernels.intrinsics import sync_threads, to_int32
from tanoak._gpu.kernels.state import Context, NodeSummary
from tanoak._jit.random import to_unit_interval


def draw_random_split(context: Context, node: NodeSummary, slot: int) -> tuple[float, int, bool]:
    """Return a candidate's threshold, split rank and whether missing values go left.

    A candidate with one distinct value separates it from the missing values, and its threshold is NaN.
    """
    candidates = get_candidates(context)
    feature, low, high = candidates.feature[slot], candidates.low[slot], candidates.high[slot]
    if low >= high:
        return math.nan, to_int32(low), False
    values, seed = get_distinct_values(context.table, feature), derive_feature_seed(node.seed, feature)
    threshold = interpolate_threshold(values[low], values[high], to_unit_interval(seed))
    return threshold, to_int32(find_split_rank(values, int(low), int(high), threshold)), seed < 0


def apply_random_splits(context: Context, node: NodeSummary, n_slots: int) -> None:
    """Replace the ranks in the first `n_slots` slots with 0 for the left side and 1 for the right."""
    slot, first, step = distribute_rows(node, n_slots)
    ranks, high = get_slot_ranks(context, node, slot), get_candidates(context).high[slot]
    _, split_rank, missing_left = draw_random_split(context, node, slot)
    for i in range(first, node.stop, step):
        ranks[i] = not missing_left if ranks[i] > high else ranks[i] > split_rank
    sync_threads()
