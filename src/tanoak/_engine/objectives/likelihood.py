"""The gain in log-likelihood, which entropy and Poisson deviance share."""

import math

from tanoak._engine.growth.node_summary import NO_UPPER_BOUND
from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.formulas import compute_centered_sum
from tanoak._jit.decorators import jit_function, jit_inline


@jit_function
def scale_likelihood_gains(builder: TreeBuilder, gain_scale: float, magnitude: float) -> None:
    """Set the node's own term of the gain, and a tie tolerance for sums of this `magnitude`."""
    node, parent_term = builder.node, 0.0
    for statistic in range(node.n_statistics):
        if node.totals[statistic] > 0:
            parent_term += node.totals[statistic] * math.log(node.fractions[statistic])
    node.n_scored, node.gain_scale, node.gain_upper_bound = node.n_statistics, gain_scale, NO_UPPER_BOUND
    builder.statistics.parent_term, node.tie_tolerance = parent_term, 1e-14 * (abs(parent_term) + magnitude)


@jit_inline
def compute_likelihood_gain(
    builder: TreeBuilder, left_weight: float, right_weight: float, gain_to_beat: float
) -> float:
    """Implement `Objective.compute_gain`."""
    node, left_sums, chi_squared, gain = builder.node, builder.statistics.left_sums, 0.0, 0.0
    for statistic in range(node.n_statistics):
        fraction = node.fractions[statistic]
        chi_squared += compute_centered_sum(left_sums[statistic], left_weight, fraction) ** 2 / fraction
    # The gain never exceeds chi-squared, which needs no logarithm.
    if chi_squared * node.weight < gain_to_beat * left_weight * right_weight:
        return 0.0
    for statistic in range(node.n_statistics):
        left, right = left_sums[statistic], node.totals[statistic] - left_sums[statistic]
        gain += left * math.log(left / left_weight) if left > 0 else 0.0
        gain += right * math.log(right / right_weight) if right > 0 else 0.0
    return max(gain - builder.statistics.parent_term, 0.0)


@jit_inline
def compute_x_log_x(builder: TreeBuilder, x: float) -> float:
    """Return x log x, from a table if the weights are integers."""
    if x < len(builder.params.x_log_x):
        return float(builder.params.x_log_x[int(x)]) if x > 0 else 0.0
    return x * math.log(x)
