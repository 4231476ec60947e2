"""Gini impurity and squared error, which are one formula: Gini is the squared error of one-hot targets."""

from tanoak._engine.growth.node_summary import (
    can_skip_summary,
    scale_quadratic_gains,
    summarise_classes,
    summarise_residuals,
)
from tanoak._engine.growth.state import GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.additive import AdditiveObjective
from tanoak._engine.objectives.formulas import compute_centered_sum, compute_quadratic_gain
from tanoak._engine.objectives.relabeling import get_target
from tanoak._engine.splitting.best_split import is_fast_path
from tanoak._engine.splitting.branch_and_bound import search_fast_path
from tanoak._engine.splitting.sorted_scan import search_by_sums
from tanoak._jit.decorators import jit_inline


class QuadraticObjective(AdditiveObjective):
    """The gain is `sum(D**2) / (left weight * right weight)`, where `D` is a centered sum on the left."""

    supports_fast_path = supports_segments = has_derived_values = True

    @jit_inline
    def prepare_node(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> None:
        if general is not None and not builder.params.has_segments:
            self.compute_row_statistics(builder)
        elif general is None and can_skip_summary(builder):
            builder.node.gain_upper_bound = builder.node.gain_scale = 1.0
        elif builder.targets.is_classification:
            summarise_classes(builder)
        else:
            summarise_residuals(builder)

    @jit_inline
    def scale_gains(self, builder: TreeBuilder, scale: float) -> None:
        scale_quadratic_gains(
            builder.node, builder.targets.is_classification, builder.targets.n_outputs, scale
        )

    @jit_inline
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        if general is not None and not is_fast_path(builder, feature):
            return search_by_sums(builder, self, feature, low, high)
        return search_fast_path(builder, low, high, builder.best.gain)

    @jit_inline
    def compute_gain(
        self, builder: TreeBuilder, left_weight: float, right_weight: float, gain_to_beat: float
    ) -> float:
        node, left_sums, squares = builder.node, builder.statistics.left_sums, 0.0
        for statistic in range(node.n_scored):
            squares += compute_centered_sum(left_sums[statistic], left_weight, node.fractions[statistic]) ** 2
        can_win = squares >= gain_to_beat * left_weight * right_weight
        return compute_quadratic_gain(squares, left_weight, right_weight) if can_win else 0.0

    @jit_inline
    def estimate_output(self, builder: TreeBuilder, output: int) -> tuple[float, float]:
        mean, squares = builder.statistics.mean[output], 0.0
        for i in range(builder.node.count):
            residual = get_target(builder, i, output) - mean
            squares += builder.statistics.weights[i] * residual * residual
        return float(mean), squares / builder.node.weight

    @jit_inline
    def compute_class_impurity(self, fraction: float) -> float:
        return fraction * (1 - fraction)
