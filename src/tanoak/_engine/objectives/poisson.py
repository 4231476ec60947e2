"""Half the Poisson deviance."""

import math

from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.additive import AdditiveObjective
from tanoak._engine.objectives.constraints import NEGLIGIBLE_FRACTION
from tanoak._engine.objectives.likelihood import compute_likelihood_gain, scale_likelihood_gains
from tanoak._engine.objectives.relabeling import get_target, relabel_values
from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._jit.decorators import jit_inline


class PoissonObjective(AdditiveObjective):
    """The deviance is not a function of residuals, so the targets are rescaled but not centered."""

    has_derived_values = True

    @jit_inline
    def relabel_rows(self, builder: TreeBuilder) -> None:
        relabel_values(builder, False)

    @jit_inline
    def scale_gains(self, builder: TreeBuilder, scale: float) -> None:
        scale_likelihood_gains(builder, scale / builder.targets.n_outputs, 1.0)

    @jit_inline
    def compute_gain(
        self, builder: TreeBuilder, left_weight: float, right_weight: float, gain_to_beat: float
    ) -> float:
        # A child must predict a positive mean.
        for statistic in range(builder.node.n_statistics):
            total, left = builder.node.totals[statistic], builder.statistics.left_sums[statistic]
            if min(left, total - left) <= NEGLIGIBLE_FRACTION * total:
                return FORBIDDEN
        return compute_likelihood_gain(builder, left_weight, right_weight, gain_to_beat)

    @jit_inline
    def compute_side_value(self, builder: TreeBuilder, total: float, weight: float) -> float:
        return total / weight * builder.statistics.scale

    @jit_inline
    def estimate_output(self, builder: TreeBuilder, output: int) -> tuple[float, float]:
        mean, deviance = builder.statistics.mean[output], 0.0
        for i in range(builder.node.count):
            target = get_target(builder, i, output)
            if target > 0:
                deviance += builder.statistics.weights[i] * target * math.log(target / mean)
        return float(mean), deviance / builder.node.weight
