"""The arithmetic of a split, which the GPU's kernels share."""

from tanoak._jit.decorators import jit_inline
from tanoak._jit.random import draw_random_bits
from tanoak._utils.arrays import Floats


def get_max_constant_draws(max_features: int) -> int:
    """Return how many constant features a node draws before it stops."""
    return max(256, 4 * max_features)


@jit_inline
def has_drawn_enough(
    n_tried: int, n_constant: int, is_stuck: bool, max_features: int, max_constant_draws: int
) -> bool:
    """Return whether a node stops drawing. It is stuck while leaf limits forbid every split so far."""
    if n_tried >= max_features and not is_stuck:
        return True
    return n_tried > 0 and n_constant + max(0, n_tried - max_features) >= max_constant_draws


@jit_inline
def compute_centered_sum(total: float, weight: float, fraction: float) -> float:
    """Return a statistic's `total` over one side, minus the total that the side's weight predicts."""
    return total - weight * fraction


@jit_inline
def compute_quadratic_gain(squares: float, left_weight: float, right_weight: float) -> float:
    """Return the gain under Gini or squared error, given the sum of the squared centered sums."""
    return squares / (left_weight * right_weight)


@jit_inline
def compute_midpoint(low: float, high: float) -> float:
    """Return the threshold between two adjacent distinct values."""
    middle = low / 2 + high / 2
    # No double lies between two adjacent ones.
    return middle if low <= middle < high else low


@jit_inline
def interpolate_threshold(low: float, high: float, fraction: float) -> float:
    """Return a threshold in [low, high), at `fraction` of the distance between them."""
    point = low * (1 - fraction) + high * fraction
    return point if low <= point < high else low


@jit_inline
def derive_feature_seed(node_seed: int, feature: int) -> int:
    """Return the seed of a feature's random split in one node."""
    return draw_random_bits(node_seed, -2 - feature)


@jit_inline
def find_split_rank(distinct_values: Floats, low: int, high: int, threshold: float) -> int:
    """Return the highest rank in `range(low, high)` whose value is at most `threshold`, or else `low`."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half & -int(distinct_values[low + half] <= threshold)
        size -= half
    return low
