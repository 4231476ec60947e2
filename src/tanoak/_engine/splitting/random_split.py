"""An extra tree's split of one feature: one random threshold, scored like any other."""

import math

from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.formulas import derive_feature_seed, find_split_rank, interpolate_threshold
from tanoak._engine.objectives.tie_breaking import record_split
from tanoak._engine.splitting.best_split import is_fast_path
from tanoak._engine.splitting.branch_and_bound import get_node_rows
from tanoak._engine.splitting.feature_ranks import encode_sides, get_missing_rank, move_missing_first
from tanoak._engine.splitting.single_split import score_lowest_rank
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.random import to_unit_interval
from tanoak._jit.simd import (
    SIMD_WIDTH,
    gather_floats,
    load_lanes,
    reduce_max,
    select_lanes,
    select_max,
    to_float_lanes,
)
from tanoak._utils.arrays import Floats

_MAX_LINEAR_SEARCH_ROWS = 48


@jit_inline
def _get_feature_seed(builder: TreeBuilder, feature: int) -> int:
    """Return a seed that is the same whenever this node tries this feature."""
    return derive_feature_seed(builder.node.seed, feature)


@jit_inline
def _get_distinct_values(builder: TreeBuilder, feature: int) -> Floats:
    return builder.columns.distinct_values[builder.columns.value_offsets[feature] :]


@jit_inline
def draw_threshold(builder: TreeBuilder, feature: int, low: int, high: int) -> float:
    """Return a threshold drawn uniformly between the values of two ranks."""
    distinct_values = _get_distinct_values(builder, feature)
    return interpolate_threshold(
        distinct_values[low], distinct_values[high], to_unit_interval(_get_feature_seed(builder, feature))
    )


@jit_inline
def find_threshold_rank(builder: TreeBuilder, feature: int, low: int, high: int, threshold: float) -> int:
    """Return the highest rank in `range(low, high)` whose value is at most the threshold."""
    return find_split_rank(_get_distinct_values(builder, feature), low, high, threshold)


@jit_inline
def _find_threshold_rank_by_row(builder: TreeBuilder, feature: int, threshold: float) -> int:
    """Do `find_threshold_rank` by looking up each row, which for a few rows beats a binary search."""
    node, split_rank = builder.node, to_float_lanes(0)
    for i in range(0, node.count, SIMD_WIDTH):
        is_left = gather_floats(_get_distinct_values(builder, feature), node.ranks, i, 1) <= threshold
        split_rank = select_max(
            split_rank, select_lanes(is_left, to_float_lanes(load_lanes(node.ranks, i)), 0)
        )
    return int(reduce_max(split_rank))


@jit_function
def try_random_split(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace, feature: int, low: int, high: int
) -> None:
    """Record a random split of this feature, if it beats those of the features drawn before."""
    if high == get_missing_rank(builder, feature):
        _try_with_missing(builder, objective, general, feature, low, high)
    else:
        threshold = draw_threshold(builder, feature, low, high)
        if builder.node.count <= _MAX_LINEAR_SEARCH_ROWS and high - low > _MAX_LINEAR_SEARCH_ROWS:
            split_rank = _find_threshold_rank_by_row(builder, feature, threshold)
        else:
            split_rank = find_threshold_rank(builder, feature, low, high, threshold)
        if is_fast_path(builder, feature):
            scored = score_lowest_rank(
                builder, get_node_rows(builder, split_rank, high), builder.best.gain, NONE
            )
        else:
            encode_sides(builder, split_rank, NONE, 0)
            scored = objective.search_feature(builder, general, feature, 0, 1)
        record_if_found(builder, scored, feature, split_rank, False, threshold)


@jit_inline
def record_if_found(
    builder: TreeBuilder,
    scored: tuple[float, int],
    feature: int,
    split_rank: int,
    missing_left: bool,
    threshold: float,
) -> None:
    """Record a split if scoring its two sides found that it beats the best."""
    if scored[1] != NONE:
        record_split(builder.best, scored[0], feature, split_rank, missing_left)
        builder.best.threshold = threshold


@jit_inline
def _try_with_missing(
    builder: TreeBuilder,
    objective: Objective,
    general: GeneralWorkspace,
    feature: int,
    low: int,
    missing_rank: int,
) -> None:
    """Send the missing values to a random side. If the other rows have one value, separate them from it."""
    threshold = math.nan
    split_rank = low
    missing_left = False
    high = move_missing_first(builder, missing_rank, low) - 1
    if high > low:
        threshold = draw_threshold(builder, feature, low, high)
        split_rank = find_threshold_rank(builder, feature, low, high, threshold)
        missing_left = _get_feature_seed(builder, feature) < 0
    encode_sides(builder, split_rank + 1, low, 1 - missing_left)
    record_if_found(
        builder,
        objective.search_feature(builder, general, feature, 0, 1),
        feature,
        split_rank,
        missing_left,
        threshold,
    )
