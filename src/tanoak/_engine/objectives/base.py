"""What the tree builder needs from a split criterion."""

from typing import Self

from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.growth.in_bag import load_in_bag_sample
from tanoak._engine.growth.node_summary import NO_UPPER_BOUND, find_target_group
from tanoak._engine.growth.partition import apply_split
from tanoak._engine.growth.state import GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.relabeling import relabel_classes, relabel_values
from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.methods import PolymorphicStruct
from tanoak._utils.arrays import Array


class Objective(PolymorphicStruct):
    """A split criterion: it relabels a node's rows, tests for purity, scores splits and estimates leaves.

    The builder is compiled once per subclass. Each thread has its own instance, whose fields are scratch.
    """

    #: Whether `branch_and_bound` computes this gain, given one output and integer weights.
    supports_fast_path = False
    #: Whether `prepare_node` then finds the segments that `histogram` needs.
    supports_segments = False
    #: Whether the gain reads `ResolvedParams.x_log_x`.
    uses_log_table = False
    #: Whether `_model.node_statistics` derives a split's value and impurity from its children's.
    has_derived_values = False

    @classmethod
    def derive_targets(cls, y: Array) -> Array:
        """Return the `Targets` of the sorted rows of `y`. They order categories and set the leaf width."""
        return y

    @classmethod
    def allocate_scratch(cls, training: TrainingSet) -> Self:
        """Return one thread's instance."""
        return cls()

    @jit_inline
    def load_sample(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, tree: int, batch_index: int
    ) -> int:
        """Fill `InBagSample` for the tree with index `tree`, and return its number of distinct rows."""
        return load_in_bag_sample(builder, general, tree, batch_index)

    @jit_inline
    def draws_splits(self) -> bool:
        """Return whether `draw_split` replaces the search of a feature's ranks."""
        return False

    @jit_inline
    def draw_split(self, builder: TreeBuilder, feature: int) -> bool:
        """Record a split of `feature` in `TreeBuilder.best`, or return False if it is constant."""
        return False

    @jit_inline
    def apply_split(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> int:
        """Partition the node's rows by `TreeBuilder.best`, store the split and return its split rank."""
        return apply_split(builder, general)

    @jit_inline
    def is_pure(self, builder: TreeBuilder, first_row: int, last_row: int) -> bool:
        """Return whether a node with this first and last row, in target order, has nothing to split."""
        targets = builder.targets
        if targets.n_outputs == 1 and not targets.is_classification:
            return bool(targets.values[first_row] == targets.values[last_row])
        return bool(last_row < targets.group_end[find_target_group(targets, first_row)])

    @jit_inline
    def prepare_node(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> None:
        """Compute what the searches of all the node's features share."""
        self.compute_row_statistics(builder)

    @jit_function
    def compute_row_statistics(self, builder: TreeBuilder) -> None:
        """Fill `RowStatistics` and the node's totals, unless that has been done."""
        node, statistics, real_weights = builder.node, builder.statistics, builder.in_bag.real_weights
        if node.has_row_statistics:
            return
        node.has_row_statistics, weight = True, 0.0
        for i in range(node.count):
            statistics.weights[i] = node.draw_counts[i] * (
                real_weights[node.rows[i]] if len(real_weights) else 1.0
            )
            weight += statistics.weights[i]
        node.weight = weight
        self.relabel_rows(builder)
        for statistic in range(node.n_statistics):
            node.fractions[statistic] = node.totals[statistic] / weight
        self.scale_gains(builder, statistics.scale)

    @jit_inline
    def relabel_rows(self, builder: TreeBuilder) -> None:
        """Give each row and output a statistic and a contribution to it, and sum them in the node."""
        if builder.targets.is_classification:
            relabel_classes(builder)
        else:
            relabel_values(builder, True)

    @jit_inline
    def scale_gains(self, builder: TreeBuilder, scale: float) -> None:
        """Set the node's gain scale, tie tolerance and bound, given the `scale` of the contributions."""
        node = builder.node
        node.n_scored, node.gain_scale = node.n_statistics, scale / builder.targets.n_outputs
        node.gain_upper_bound, node.tie_tolerance = NO_UPPER_BOUND, 1e-14

    @jit_inline
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        """Return the gain and split rank of `NodeState.ranks` that beat the best split, or the rank NONE."""
        raise NotImplementedError

    @jit_inline
    def is_additive(self) -> bool:
        """Return whether the gain is a function of each side's sums, which `compute_gain` evaluates."""
        return False

    @jit_inline
    def compute_gain(
        self, builder: TreeBuilder, left_weight: float, right_weight: float, gain_to_beat: float
    ) -> float:
        """Return the gain of `RowStatistics.left_sums`, or any lower value if it is below `gain_to_beat`."""
        return FORBIDDEN

    @jit_inline
    def compute_side_value(self, builder: TreeBuilder, total: float, weight: float) -> float:
        """Return the prediction that monotonic constraints bound, given a side's last statistic."""
        if builder.targets.is_classification:
            return total / weight
        return float(builder.statistics.mean[0] + total / weight * builder.statistics.scale)

    @jit_inline
    def compute_child_bound(self, builder: TreeBuilder, split_rank: int, direction: int) -> float:
        """Return the value that separates the two subtrees' predictions under a monotonic constraint."""
        node, statistics, last = builder.node, builder.statistics, builder.node.n_statistics - 1
        # Each side has its own sums: subtracted from the total, a very light side would be rounding error.
        left_weight = left_sum = right_weight = right_sum = 0.0
        for i in range(node.count):
            contribution = statistics.contributions[i] * (statistics.indices[i] == last)
            if node.ranks[i] <= split_rank:
                left_weight, left_sum = left_weight + statistics.weights[i], left_sum + contribution
            else:
                right_weight, right_sum = right_weight + statistics.weights[i], right_sum + contribution
        left = self.compute_side_value(builder, left_sum, left_weight)
        right = self.compute_side_value(builder, right_sum, right_weight)
        if (right - left) * direction >= 0:
            return (left + right) / 2
        # The search cannot resolve the mean of such a side. If the order is wrong, the pooled mean fits best.
        return self.compute_side_value(builder, node.totals[last], node.weight)

    @jit_inline
    def estimate_output(self, builder: TreeBuilder, output: int) -> tuple[float, float]:
        """Return a regression node's prediction and impurity for one output."""
        return float(builder.statistics.mean[output]), 0.0

    @jit_inline
    def compute_class_impurity(self, fraction: float) -> float:
        """Return the term of a classification node's impurity for a class with this fraction."""
        return 0.0
