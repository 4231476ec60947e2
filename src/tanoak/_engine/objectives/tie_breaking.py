"""Compare gains. Every search breaks ties alike, so all of them grow the same tree.

Gains that differ only by rounding are equal. Among equals the feature drawn first wins, and then the lowest
split rank.
"""

import math

from tanoak._engine.growth.state import NodeState, SplitRecord, TreeBuilder
from tanoak._jit.decorators import jit_inline
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, reduce_min, select_lanes, select_min, to_float_lanes

#: The gain of a split that is not allowed. A gain of zero is allowed: XOR starts with one.
FORBIDDEN = -1.0
TOLERANCE = 1e-10
_NO_RANK = 1e18


@jit_inline
def get_lowest_tie(node: NodeState, gain: float) -> float:
    """Return the lowest gain that equals `gain`."""
    return gain - (abs(gain) * TOLERANCE + node.tie_tolerance)


@jit_inline
def is_higher_gain(node: NodeState, gain: float, other: float) -> bool:
    """Return whether `gain` exceeds `other` by more than rounding."""
    return gain > other and get_lowest_tie(node, gain) > other


@jit_inline
def select_best_scored(
    builder: TreeBuilder, count: int, max_gain: float, gain: float, split_rank: int
) -> tuple[float, int]:
    """Return the better of (gain, split_rank) and the `count` splits in `HistogramWorkspace`."""
    node, scored = builder.node, builder.histogram
    if max_gain < max(get_lowest_tie(node, gain), 0.0):
        return gain, split_rank
    lowest, lowest_tie = to_float_lanes(_NO_RANK), get_lowest_tie(node, max_gain)
    for i in range(0, count, SIMD_WIDTH):
        lowest = select_min(
            lowest,
            select_lanes(
                load_lanes(scored.gains, i) >= lowest_tie,
                to_float_lanes(load_lanes(scored.split_ranks, i)),
                _NO_RANK,
            ),
        )
    best_rank = int(reduce_min(lowest))
    return (max_gain, best_rank) if lowest_tie > gain or best_rank < split_rank else (gain, split_rank)


@jit_inline
def record_split(best: SplitRecord, gain: float, feature: int, split_rank: int, missing_left: bool) -> None:
    """Replace the best split with a threshold split."""
    best.gain, best.feature, best.split_rank, best.missing_left = gain, feature, split_rank, missing_left
    best.is_multiway, best.threshold = False, math.nan
