"""Sum a node's rows by rank, and scan the sums. This serves every additive objective."""

from tanoak._engine.growth.state import NONE, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.constraints import score_left_sums
from tanoak._engine.objectives.tie_breaking import is_higher_gain
from tanoak._engine.splitting.branch_and_bound import get_node_rows
from tanoak._engine.splitting.histogram import (
    MAX_BINS_PER_HISTOGRAM,
    MAX_HISTOGRAM_SIZE,
    build_histogram,
    create_layout,
    get_series,
)
from tanoak._engine.splitting.small_node import FIRST_STATISTIC, ROW_COUNTS
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import get_bit_length
from tanoak._jit.simd import SIMD_WIDTH
from tanoak._utils.arrays import Floats, Int32s

#: A rank's entry is its weight and its row count, followed by each statistic.
WEIGHT_SUM, ROW_COUNT, FIRST_SUM = 0, 1, 2
#: Repeated additions to one entry form a dependency chain, so a large node uses several copies of the table.
_TABLE_COPIES = 4
#: The histogram has the capacity for this many ranks, whatever the number of classes.
_MIN_HISTOGRAM_RANKS = 64


@jit_inline
def get_rank_sums(builder: TreeBuilder, position: int) -> Floats:
    """Return one rank's entry."""
    return builder.statistics.rank_sums[position * (FIRST_SUM + builder.node.n_statistics) :]


@jit_function
def sum_by_rank(builder: TreeBuilder, objective: Objective, low: int, high: int) -> int:
    """Sum the node's rows at position `rank - low`. List the positions in use, and return their number."""
    span, n_present = high - low, 0
    is_small = span <= MAX_BINS_PER_HISTOGRAM and span * builder.node.n_segments <= MAX_HISTOGRAM_SIZE
    if builder.params.has_segments and (span < _MIN_HISTOGRAM_RANKS or is_small):
        _sum_by_histogram(builder, low, high)
    else:
        objective.compute_row_statistics(builder)
        _sum_by_row(builder, low, high)
    for position in range(span + 1):
        builder.statistics.present_ranks[n_present] = position
        n_present += get_rank_sums(builder, position)[ROW_COUNT] > 0
    return n_present


@jit_inline
def _sum_by_histogram(builder: TreeBuilder, low: int, high: int) -> None:
    node, pairs, rows = builder.node, builder.histogram.pairs, get_node_rows(builder, low, high)
    bins_per_rank = min(node.count >> 3, MAX_BINS_PER_HISTOGRAM) // ((high - low) * node.n_segments)
    layout, first = create_layout(rows, min(3, get_bit_length(bins_per_rank >> 1)), 0), 0
    build_histogram(builder, rows, layout)
    for position in range(high - low + 1):
        sums = get_rank_sums(builder, position)
        stop = SIMD_WIDTH + (position << layout.spread_bits)
        weight = 0.0
        if builder.targets.is_classification:
            for statistic in range(node.n_statistics):
                series = get_series(builder, layout, FIRST_STATISTIC + statistic)
                sums[FIRST_SUM + statistic] = _sum_bins(series, first, stop)
                weight += sums[FIRST_SUM + statistic]
        else:
            residual, positive_pairs = 0.0, pairs[2 * layout.n_bins :]
            for i in range(2 * first, 2 * stop, 2):
                weight += pairs[i] + positive_pairs[i]
                residual += pairs[i + 1] + positive_pairs[i + 1]
            weight, sums[FIRST_SUM] = float(int(weight + 0.5)), residual
        # Rows are counted only if `min_samples_leaf` needs them.
        sums[WEIGHT_SUM] = sums[ROW_COUNT] = weight
        if builder.params.min_rows > 1:
            sums[ROW_COUNT] = _sum_bins(get_series(builder, layout, ROW_COUNTS), first, stop)
        first = stop


@jit_inline
def _sum_bins(series: Int32s, first: int, stop: int) -> int:
    total = 0
    while first < stop:
        total += series[SIMD_WIDTH + first]
        first += 1
    return total


@jit_function
def _sum_by_row(builder: TreeBuilder, low: int, high: int) -> None:
    node, statistics, n_outputs = builder.node, builder.statistics, builder.targets.n_outputs
    table, entry_size = statistics.rank_sums, FIRST_SUM + node.n_statistics
    size = (high - low + 1) * entry_size
    n_copies = _TABLE_COPIES if node.count > 4 * size and _TABLE_COPIES * size <= len(table) else 1
    for element in range(n_copies * size):
        table[element] = 0.0
    for i in range(node.count):
        sums = table[(node.ranks[i] - low) * entry_size + (i & n_copies - 1) * size :]
        sums[WEIGHT_SUM] += statistics.weights[i]
        sums[ROW_COUNT] += 1.0
        sums[FIRST_SUM + statistics.indices[i * n_outputs]] += statistics.contributions[i * n_outputs]
        for element in range(i * n_outputs + 1, (i + 1) * n_outputs):
            sums[FIRST_SUM + statistics.indices[element]] += statistics.contributions[element]
    for copy in range(1, n_copies):
        for element in range(size):
            table[element] += table[copy * size + element]


@jit_inline
def clear_left_sums(builder: TreeBuilder) -> None:
    """Start a scan with an empty left side."""
    for statistic in range(builder.node.n_statistics):
        builder.statistics.left_sums[statistic] = 0.0


@jit_inline
def add_to_left_sums(builder: TreeBuilder, sums: Floats) -> None:
    """Add one rank's entry to the left side."""
    for statistic in range(builder.node.n_statistics):
        builder.statistics.left_sums[statistic] += sums[FIRST_SUM + statistic]


@jit_function
def scan_rank_sums(
    builder: TreeBuilder, objective: Objective, count: int, direction: int
) -> tuple[float, int]:
    """Return the gain that beats the best split and the index of its last rank on the left, or NONE."""
    clear_left_sums(builder)
    gain, best_index, left_weight, left_rows = builder.best.gain, NONE, 0.0, 0.0
    for i in range(count - 1):
        sums = get_rank_sums(builder, builder.statistics.present_ranks[i])
        add_to_left_sums(builder, sums)
        left_weight, left_rows = left_weight + sums[WEIGHT_SUM], left_rows + sums[ROW_COUNT]
        candidate = score_left_sums(builder, objective, direction, left_rows, left_weight, gain)
        if is_higher_gain(builder.node, candidate, gain):
            gain, best_index, builder.statistics.best_left_weight = candidate, i, left_weight
    return gain, best_index
