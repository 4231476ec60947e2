"""Score splits from integer sums, and break ties as the CPU engine does: toward the lowest key."""

from tanoak._engine.objectives.formulas import compute_centered_sum, compute_quadratic_gain
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, get_lowest_tie, is_higher_gain
from tanoak._gpu.kernels.collectives import reduce_any, reduce_max, reduce_min_int
from tanoak._gpu.kernels.intrinsics import to_int32, to_sum_type
from tanoak._gpu.kernels.state import NO_RANK, Context, NodeSummary, get_class_fractions

#: A gain and the key that breaks its ties.
ScoredKey = tuple[float, int]


def center_sum(context: Context, node: NodeSummary, statistic: int, total: int, fixed_weight: int) -> float:
    """Return a statistic's `total` over one side, minus the total that the side's weight predicts."""
    fraction = get_class_fractions(context)[statistic]
    return compute_centered_sum(total * node.contribution_scale, fixed_weight * node.weight_scale, fraction)


def compute_gain(
    context: Context, node: NodeSummary, squares: float, n_rows: int, fixed_weight: int
) -> float:
    """Return the gain of a split, given one side's squared centered sums, row count and weight."""
    other_weight = to_sum_type(node.fixed_weight - fixed_weight)
    has_too_few_rows = (
        min(to_int32(n_rows), to_int32(node.stop - node.start - n_rows)) < context.params.min_rows
    )
    if has_too_few_rows | (min(fixed_weight, other_weight) < node.min_fixed_weight):
        return FORBIDDEN
    return compute_quadratic_gain(squares, fixed_weight * node.weight_scale, other_weight * node.weight_scale)


def exceeds_gain(node: NodeSummary, gain: float, other: float) -> bool:
    """Return whether `gain` exceeds `other` by more than the tolerance."""
    return is_higher_gain(node, gain, other)  # type: ignore[arg-type]


def get_tie_bound(node: NodeSummary, gain: float) -> float:
    """Return the lowest gain that ties with `gain`."""
    return get_lowest_tie(node, gain)  # type: ignore[arg-type]


def select_better(node: NodeSummary, first: ScoredKey, second: ScoredKey) -> ScoredKey:
    """Return the higher gain with the lowest key that ties with it."""
    gain = second[0] if second[0] > first[0] else first[0]
    lowest_tie, no_key = get_tie_bound(node, gain), to_int32(NO_RANK)
    return gain, min(
        first[1] if first[0] >= lowest_tie else no_key, second[1] if second[0] >= lowest_tie else no_key
    )


def reduce_best(node: NodeSummary, scored: ScoredKey, gain_to_beat: float) -> ScoredKey:
    """Apply `select_better` across the block. The key is -1 unless the gain beats `gain_to_beat`."""
    if not reduce_any(exceeds_gain(node, scored[0], gain_to_beat)):
        return FORBIDDEN, to_int32(-1)
    gain = reduce_max(scored[0])
    return gain, reduce_min_int(scored[1] if scored[0] >= get_tie_bound(node, gain) else NO_RANK)
