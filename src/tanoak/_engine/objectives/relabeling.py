"""Express a node's targets as `RowStatistics`: one statistic and one contribution per row and output."""

from tanoak._engine.growth.state import TreeBuilder
from tanoak._jit.decorators import jit_inline


@jit_inline
def get_target(builder: TreeBuilder, index: int, output: int) -> float:
    """Return one output's target for the node's row at `index`."""
    return float(builder.targets.values[builder.node.rows[index] * builder.targets.n_outputs + output])


@jit_inline
def relabel_classes(builder: TreeBuilder) -> None:
    """Give each class in the node a statistic, to which its rows contribute their weights."""
    node, statistics, n_outputs = builder.node, builder.statistics, builder.targets.n_outputs
    n_statistics = 0
    for output in range(n_outputs):
        previous_label = statistic = -1
        subtotal = 0.0
        for i in range(node.count):
            label = int(get_target(builder, i, output))
            if label != previous_label:
                statistic, previous_label = statistics.statistic_of_class[label], label
                if statistic >= n_statistics or statistics.class_of_statistic[statistic] != label:
                    statistic = statistics.statistic_of_class[label] = n_statistics
                    statistics.class_of_statistic[statistic], node.totals[statistic] = label, 0.0
                    n_statistics += 1
                subtotal = node.totals[statistic]
            subtotal += statistics.weights[i]
            node.totals[statistic] = subtotal
            statistics.indices[i * n_outputs + output] = statistic
            statistics.contributions[i * n_outputs + output] = statistics.weights[i]
    node.n_statistics, statistics.scale = n_statistics, 1.0


@jit_inline
def relabel_values(builder: TreeBuilder, is_centered: bool) -> None:
    """Give each output a statistic, to which rows contribute their weighted, rescaled targets.

    If `is_centered`, the node's mean is subtracted first.
    """
    node, statistics, n_outputs = builder.node, builder.statistics, builder.targets.n_outputs
    # Offsets from a very light row's target cancel, which can leave the mean outside the targets' range.
    heaviest, spread = 0, 0.0
    for i in range(node.count if len(builder.in_bag.real_weights) else 0):
        if statistics.weights[i] > statistics.weights[heaviest]:
            heaviest = i
    for output in range(n_outputs):
        low = high = origin = get_target(builder, heaviest, output)
        offset = 0.0
        for i in range(node.count):
            value = get_target(builder, i, output)
            low, high = min(low, value), max(high, value)
            offset += (value - origin) * statistics.weights[i]
        statistics.left_sums[output] = offset / node.weight
        spread = max(spread, high - low if is_centered else high)
    spread, inverse_weight = spread if spread > 0 else 1.0, 1 / node.weight
    for output in range(n_outputs):
        origin, offset, subtotal = get_target(builder, heaviest, output), statistics.left_sums[output], 0.0
        statistics.mean[output] = origin + offset
        if not is_centered:
            origin = offset = 0.0
        for i in range(node.count):
            residual = (get_target(builder, i, output) - origin - offset) / spread
            contribution = residual * (statistics.weights[i] * inverse_weight)
            statistics.indices[i * n_outputs + output] = output
            statistics.contributions[i * n_outputs + output] = contribution
            subtotal += contribution
        node.totals[output] = subtotal
    node.n_statistics, statistics.scale = n_outputs, spread * node.weight
