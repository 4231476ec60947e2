"""The best split under any additive objective, weights and constraint: order the rows by rank, and scan."""

from tanoak._engine.data.sorting import sort_by_key
from tanoak._engine.growth.state import NONE, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.constraints import get_monotonic_direction, score_left_sums
from tanoak._engine.objectives.tie_breaking import is_higher_gain
from tanoak._engine.splitting.rank_sums import (
    FIRST_SUM,
    ROW_COUNT,
    WEIGHT_SUM,
    add_to_left_sums,
    clear_left_sums,
    get_rank_sums,
    scan_rank_sums,
    sum_by_rank,
)
from tanoak._jit.decorators import jit_function, jit_inline

#: In the sorter, this item stands for all the rows in which a sparse feature is zero.
_ZEROS = -1


@jit_function
def search_by_sums(
    builder: TreeBuilder, objective: Objective, feature: int, low: int, high: int
) -> tuple[float, int]:
    """Implement `Objective.search_feature`."""
    node, direction = builder.node, get_monotonic_direction(builder, feature)
    if direction:
        objective.compute_row_statistics(builder)
    # Summing by rank beats sorting while the ranks are few.
    if (high - low + 1) * (FIRST_SUM + node.n_statistics) > min(
        8 * node.count, len(builder.statistics.rank_sums)
    ):
        sort_by_rank(builder, objective)
        return _scan_rows(builder, objective, node.count, direction)
    gain, last = scan_rank_sums(builder, objective, sum_by_rank(builder, objective, low, high), direction)
    return gain, NONE if last == NONE else low + builder.statistics.present_ranks[last]


@jit_inline
def sort_by_rank(builder: TreeBuilder, objective: Objective) -> None:
    """Put the node's ranks in the sorter in order, each with its row's index in the node."""
    objective.compute_row_statistics(builder)
    for i in range(builder.node.count):
        builder.sorter.keys[i], builder.sorter.items[i] = builder.node.ranks[i], i
    sort_by_key(builder.sorter, builder.node.count)


@jit_function
def search_nonzeros(
    builder: TreeBuilder, objective: Objective, feature: int, count: int, zero_rank: int
) -> tuple[float, int]:
    """Search a sparse feature whose `count` non-zero rows are in the sorter, in time linear in `count`."""
    node, statistics, n_outputs = builder.node, builder.statistics, builder.targets.n_outputs
    objective.compute_row_statistics(builder)
    zero_sums = get_rank_sums(builder, 0)
    zero_sums[WEIGHT_SUM], zero_sums[ROW_COUNT] = node.weight, node.count - count
    for statistic in range(node.n_statistics):
        zero_sums[FIRST_SUM + statistic] = node.totals[statistic]
    for i in range(count):
        row = builder.sorter.items[i]
        zero_sums[WEIGHT_SUM] -= statistics.weights[row]
        for element in range(row * n_outputs, (row + 1) * n_outputs):
            zero_sums[FIRST_SUM + statistics.indices[element]] -= statistics.contributions[element]
    builder.sorter.keys[count], builder.sorter.items[count] = zero_rank, _ZEROS
    sort_by_key(builder.sorter, count + 1)
    return _scan_rows(builder, objective, count + 1, get_monotonic_direction(builder, feature))


@jit_function
def _scan_rows(builder: TreeBuilder, objective: Objective, count: int, direction: int) -> tuple[float, int]:
    statistics, ranks, n_outputs = builder.statistics, builder.sorter.keys, builder.targets.n_outputs
    clear_left_sums(builder)
    gain, split_rank, left_weight, left_rows = builder.best.gain, NONE, 0.0, 0.0
    for i in range(count - 1):
        row = builder.sorter.items[i]
        if row == _ZEROS:
            zero_sums = get_rank_sums(builder, 0)
            add_to_left_sums(builder, zero_sums)
            left_weight, left_rows = left_weight + zero_sums[WEIGHT_SUM], left_rows + zero_sums[ROW_COUNT]
        else:
            for element in range(row * n_outputs, (row + 1) * n_outputs):
                statistics.left_sums[statistics.indices[element]] += statistics.contributions[element]
            left_weight, left_rows = left_weight + statistics.weights[row], left_rows + 1
        if ranks[i] != ranks[i + 1]:
            candidate = score_left_sums(builder, objective, direction, left_rows, left_weight, gain)
            if is_higher_gain(builder.node, candidate, gain):
                gain, split_rank, statistics.best_left_weight = candidate, ranks[i], left_weight
    return gain, split_rank
