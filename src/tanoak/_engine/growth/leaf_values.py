"""Store what a node predicts."""

from tanoak._engine.growth.node_summary import find_target_group
from tanoak._engine.growth.state import TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._model.forest import PURE


@jit_inline
def _allocate_value_row(builder: TreeBuilder, node_index: int) -> int:
    """Give a node the next value row. If the buffer is full, reuse the last: the tree will be regrown."""
    output = builder.output
    output.value_row[output.first_node + node_index] = output.n_values
    output.n_values += 1
    output.is_full |= output.first_value + output.n_values > len(output.impurity)
    return min(output.first_value + output.n_values, len(output.impurity)) - 1


@jit_inline
def store_pure_value(builder: TreeBuilder, node_index: int, row: int) -> None:
    """Store the value of a leaf whose rows all have the target of `row`."""
    output, targets = builder.output, builder.targets
    if targets.is_classification:
        # A class's last row stays in the cache.
        label = targets.values[targets.group_end[find_target_group(targets, row)] - 1]
        output.value_row[output.first_node + node_index] = PURE - int(label)
    else:
        value_row = _allocate_value_row(builder, node_index)
        output.values[value_row], output.impurity[value_row] = targets.values[row], 0.0


@jit_function
def store_value(builder: TreeBuilder, objective: Objective) -> None:
    """Store the loaded node's value and impurity."""
    node, targets = builder.node, builder.targets
    objective.compute_row_statistics(builder)
    value_row = _allocate_value_row(builder, node.index)
    values, impurity = builder.output.values[value_row * targets.n_statistics :], 0.0
    if targets.is_classification:
        for label in range(targets.n_statistics):
            values[label] = 0.0
        for statistic in range(node.n_statistics):
            values[builder.statistics.class_of_statistic[statistic]] = node.fractions[statistic]
            impurity += objective.compute_class_impurity(node.fractions[statistic])
    else:
        for output in range(targets.n_outputs):
            values[output], output_impurity = objective.estimate_output(builder, output)
            impurity += output_impurity
    builder.output.impurity[value_row] = max(impurity, 0.0) / targets.n_outputs
    last = targets.n_statistics - 1
    if not node.lower <= values[last] <= node.upper:
        values[last] = min(max(values[last], node.lower), node.upper)
        if targets.is_classification:
            values[0] = 1 - values[last]
