"""Load a node's rows and summarise its targets once, for all the features that it draws."""

from tanoak._engine.data.dataset import Targets
from tanoak._engine.growth.state import NodeState, TreeBuilder
from tanoak._engine.objectives.formulas import compute_quadratic_gain
from tanoak._jit.decorators import jit_inline
from tanoak._jit.intrinsics import count_set_bits
from tanoak._jit.simd import (
    SIMD_WIDTH,
    gather_floats,
    get_lane_indices,
    load_lanes,
    load_pairs,
    reduce_max,
    reduce_sum,
    scan_sum,
    select_lanes,
    select_max,
    store_lanes,
    store_pairs,
    to_bitmask,
    to_float_lanes,
    to_int_lanes,
)

#: In heavier nodes a feature rarely orders the targets perfectly, so the upper bound is not worth computing.
#: The limit is on weight so that a row of weight 2 grows the same tree as a repeated row.
_MAX_BOUNDED_WEIGHT = 18
NO_UPPER_BOUND = 1e300


@jit_inline
def find_target_group(targets: Targets, row: int) -> int:
    """Return `Targets.group` of a row, without a memory access by row if the groups are few."""
    if len(targets.group_end) == SIMD_WIDTH:
        return int(count_set_bits(to_bitmask(load_lanes(targets.group_end, 0) <= row)))
    return int(targets.group[row])


@jit_inline
def load_node_rows(builder: TreeBuilder, start: int, count: int) -> None:
    """Copy a range of the in-bag sample into the node."""
    node, rows, weights = builder.node, builder.in_bag.rows[start:], builder.in_bag.draw_counts[start:]
    last = rows[count - 1]
    for i in range(0, count, SIMD_WIDTH):
        inside = get_lane_indices() < count - i
        store_lanes(node.rows, i, select_lanes(inside, load_lanes(rows, i), last))
        store_lanes(node.draw_counts, i, select_lanes(inside, load_lanes(weights, i), 0))
    node.start = start
    node.count, node.has_row_statistics, node.gain_upper_bound = count, False, NO_UPPER_BOUND


@jit_inline
def scale_quadratic_gains(node: NodeState, is_classification: bool, n_outputs: int, scale: float) -> None:
    """Choose the statistics to score, and scale the quadratic gain to a decrease in impurity."""
    is_mirrored = is_classification and n_outputs == 1 and node.n_statistics == 2
    node.n_scored = node.n_statistics - is_mirrored
    # Residuals are per unit of weight, so a regression's gains shrink with its square.
    node.tie_tolerance = 1e-24 if is_classification else 1e-24 / (node.weight * node.weight)
    node.gain_scale = node.weight * scale * scale * (1 + is_mirrored) / n_outputs


@jit_inline
def can_skip_summary(builder: TreeBuilder) -> bool:
    """Return whether the node has two rows that will be split whatever the gain."""
    is_unconstrained = builder.in_bag.min_weight <= 1 and builder.params.min_decrease == 0
    return builder.node.count == 2 and builder.node.weight <= _MAX_BOUNDED_WEIGHT and is_unconstrained


@jit_inline
def summarise_classes(builder: TreeBuilder) -> None:
    """Find the node's classes, whose rows are contiguous, and their weights."""
    node, targets = builder.node, builder.targets
    start = n_classes = 0
    while start < node.count:
        first = node.rows[start]
        stop_row = targets.group_end[find_target_group(targets, first)]
        weight = to_int_lanes(0)
        block = start & -SIMD_WIDTH
        while True:
            rows = load_lanes(node.rows, block)
            weight += select_lanes(
                (rows >= first) & (rows < stop_row), load_lanes(node.draw_counts, block), 0
            )
            start = block + count_set_bits(to_bitmask(rows < stop_row))
            block += SIMD_WIDTH
            if start < block or start >= node.count:
                break
        node.segment_end[n_classes], node.totals[n_classes] = min(start, node.count), reduce_sum(weight)
        node.fractions[n_classes] = node.totals[n_classes] / node.weight
        n_classes += 1
    node.n_segments = node.n_statistics = n_classes
    scale_quadratic_gains(node, True, 1, 1.0)
    if n_classes == 2:
        node.gain_upper_bound = node.fractions[0] * node.fractions[1]


@jit_inline
def summarise_residuals(builder: TreeBuilder) -> None:
    """Turn the node's targets into residuals, independent of the target's offset and scale."""
    node, targets, count = builder.node, builder.targets.values, builder.node.count
    lowest = targets[node.rows[0]]
    spread = targets[node.rows[count - 1]] - lowest
    scaled, weighted = builder.histogram.float_ranks, to_float_lanes(0)
    for i in range(0, count, SIMD_WIDTH):
        target = (gather_floats(targets, node.rows, i, 1) - lowest) / spread
        store_lanes(scaled, i, target)
        weighted += target * to_float_lanes(load_lanes(node.draw_counts, i))
    # Dividing by the weight keeps every sum of residuals within a quarter of zero.
    inverse_weight, n_negative = 1 / node.weight, 0
    mean = reduce_sum(weighted) * inverse_weight
    for i in range(0, count, SIMD_WIDTH):
        weight = to_float_lanes(load_lanes(node.draw_counts, i))
        residual = (load_lanes(scaled, i) - mean) * (weight * inverse_weight)
        store_pairs(node.pairs, i, weight + residual, residual)
        n_negative += count_set_bits(to_bitmask(residual < 0))
    node.segment_end[0], node.segment_end[1] = n_negative, count
    node.n_segments, node.n_statistics, node.totals[0], node.fractions[0] = 2, 1, 0.0, 0.0
    scale_quadratic_gains(node, False, 1, spread * node.weight)
    if node.weight <= _MAX_BOUNDED_WEIGHT:
        node.gain_upper_bound = _compute_gain_upper_bound(node)


@jit_inline
def _compute_gain_upper_bound(node: NodeState) -> float:
    """Return the best gain of a feature that orders the rows as their targets do. None can do better."""
    left, centered, max_gain = to_float_lanes(0), to_float_lanes(0), to_float_lanes(0)
    for i in range(0, node.count, SIMD_WIDTH):
        weights, residuals = load_lanes(node.draw_counts, i), load_pairs(node.pairs, i)[1]
        left_weights, centered_sums = left + to_float_lanes(scan_sum(weights)), centered + scan_sum(residuals)
        max_gain = select_max(
            max_gain,
            select_lanes(
                left_weights < node.weight,
                compute_quadratic_gain(
                    centered_sums * centered_sums, left_weights, node.weight - left_weights
                ),
                0,
            ),
        )
        left, centered = left + reduce_sum(weights), centered + reduce_sum(residuals)
    return float(reduce_max(max_gain))
