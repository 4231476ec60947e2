"""CART's split of one feature: the best threshold, with the missing values on either side."""

from tanoak._engine.growth.node_summary import NO_UPPER_BOUND
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.constraints import get_monotonic_direction
from tanoak._engine.objectives.tie_breaking import record_split
from tanoak._engine.splitting.feature_ranks import get_missing_rank, move_missing_first
from tanoak._jit.decorators import jit_inline


@jit_inline
def is_fast_path(builder: TreeBuilder, feature: int) -> bool:
    """Return whether the fast path can search this feature."""
    return builder.params.is_fast_path and not get_monotonic_direction(builder, feature)


@jit_inline
def try_best_split(
    builder: TreeBuilder,
    objective: Objective,
    general: GeneralWorkspace | None,
    feature: int,
    low: int,
    high: int,
) -> None:
    """Record this feature's best split, if it beats those of the features drawn before."""
    node = builder.node
    # Most splits are of two rows, where there is nothing to choose.
    is_pair = node.count == 2 and node.gain_upper_bound < NO_UPPER_BOUND and builder.in_bag.min_weight <= 1
    if is_pair and is_fast_path(builder, feature):
        record_split(builder.best, node.gain_upper_bound, feature, low, False)
    else:
        try_thresholds(builder, objective, general, feature, low, high)


@jit_inline
def try_thresholds(
    builder: TreeBuilder,
    objective: Objective,
    general: GeneralWorkspace | None,
    feature: int,
    low: int,
    high: int,
) -> None:
    """Search with the missing values on the right, where their rank puts them, and then on the left."""
    missing_rank, missing_left = get_missing_rank(builder, feature), False
    while True:
        gain, split_rank = objective.search_feature(builder, general, feature, low, high)
        # Missing values alone on the left mirror a split that has been scored.
        if split_rank != NONE and not (missing_left and split_rank == low):
            record_split(builder.best, gain, feature, split_rank - missing_left, missing_left)
        if high != missing_rank or missing_left:
            return
        high, missing_left = move_missing_first(builder, missing_rank, low), True
