"""Leaf size limits and monotonic constraints, which apply under every objective."""

from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._jit.decorators import jit_function, jit_inline

#: A side with less than this fraction of a sum holds only rounding error.
NEGLIGIBLE_FRACTION = 1e-14


@jit_inline
def get_monotonic_direction(builder: TreeBuilder, feature: int) -> int:
    """Return a feature's monotonic constraint: 1, -1 or 0."""
    return int(builder.params.monotonic[feature]) if len(builder.params.monotonic) else 0


@jit_inline
def is_monotonic_split(builder: TreeBuilder, direction: int, left: float, right: float) -> bool:
    """Return whether two children's values obey a monotonic constraint and the node's bounds."""
    is_within_bounds = min(left, right) >= builder.node.lower and max(left, right) <= builder.node.upper
    return (right - left) * direction >= 0 and is_within_bounds


@jit_function
def find_child_bound(builder: TreeBuilder, objective: Objective, split_rank: int, direction: int) -> float:
    """Return `Objective.compute_child_bound`, clipped to the node's bounds."""
    node, targets = builder.node, builder.targets
    bound = objective.compute_child_bound(builder, split_rank, direction)
    if not targets.is_classification:
        # Rounding must not take the bound, and the values clipped to it, outside the targets' range.
        bound = min(max(bound, targets.values[node.rows[0]]), targets.values[node.rows[node.count - 1]])
    return min(max(bound, node.lower), node.upper)


@jit_inline
def are_sides_large_enough(builder: TreeBuilder, left_rows: float, left_weight: float) -> bool:
    """Return whether both sides of a split have the minimum row count and weight."""
    node, min_rows = builder.node, builder.params.min_rows
    has_rows = min_rows == 1 or min(left_rows, node.count - left_rows) >= min_rows
    return has_rows and min(left_weight, node.weight - left_weight) >= builder.in_bag.min_weight


@jit_inline
def score_left_sums(
    builder: TreeBuilder,
    objective: Objective,
    direction: int,
    left_rows: float,
    left_weight: float,
    gain_to_beat: float,
) -> float:
    """Return `Objective.compute_gain`, or FORBIDDEN if the split breaks a constraint."""
    node = builder.node
    left_sums = builder.statistics.left_sums
    right_weight = builder.node.weight - left_weight
    if not are_sides_large_enough(builder, left_rows, left_weight):
        return FORBIDDEN
    builder.statistics.n_scored_splits += 1
    if min(left_weight, right_weight) < NEGLIGIBLE_FRACTION * node.weight:
        return 0.0
    if direction:
        last = node.n_statistics - 1
        left = objective.compute_side_value(builder, left_sums[last], left_weight)
        right = objective.compute_side_value(builder, node.totals[last] - left_sums[last], right_weight)
        if not is_monotonic_split(builder, direction, left, right):
            return FORBIDDEN
    return objective.compute_gain(builder, left_weight, right_weight, gain_to_beat)
