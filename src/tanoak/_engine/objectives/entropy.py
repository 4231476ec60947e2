"""Shannon entropy."""

import math

from tanoak._engine.growth.node_summary import summarise_classes
from tanoak._engine.growth.state import GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.additive import AdditiveObjective
from tanoak._engine.objectives.likelihood import (
    compute_likelihood_gain,
    compute_x_log_x,
    scale_likelihood_gains,
)
from tanoak._jit.decorators import jit_inline

_LOG_2 = math.log(2)


class EntropyObjective(AdditiveObjective):
    """The gain is the information gain in nats, times the node's weight. Impurity is in bits."""

    supports_segments = uses_log_table = has_derived_values = True

    @jit_inline
    def prepare_node(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> None:
        if builder.params.has_segments:
            summarise_classes(builder)
            self.scale_gains(builder, 1.0)
        else:
            self.compute_row_statistics(builder)

    @jit_inline
    def scale_gains(self, builder: TreeBuilder, scale: float) -> None:
        scale_likelihood_gains(builder, scale / builder.targets.n_outputs / _LOG_2, builder.node.weight)

    @jit_inline
    def compute_gain(
        self, builder: TreeBuilder, left_weight: float, right_weight: float, gain_to_beat: float
    ) -> float:
        if not len(builder.params.x_log_x):
            return compute_likelihood_gain(builder, left_weight, right_weight, gain_to_beat)
        node, gain = builder.node, 0.0
        for statistic in range(node.n_statistics):
            left = builder.statistics.left_sums[statistic]
            gain += compute_x_log_x(builder, left) + compute_x_log_x(builder, node.totals[statistic] - left)
        side_terms = compute_x_log_x(builder, left_weight) + compute_x_log_x(builder, right_weight)
        return max(gain - builder.targets.n_outputs * side_terms - builder.statistics.parent_term, 0.0)

    @jit_inline
    def compute_class_impurity(self, fraction: float) -> float:
        return fraction * -math.log2(fraction)
