"""Draw each tree's sample with the CPU engine's functions, and list its rows."""

from typing import NamedTuple

from tanoak._engine.sampling import (
    count_independent_draws,
    derive_stratum_seed,
    derive_tree_seed,
    draw_weighted_unit,
    find_last_included_unit,
    select_units,
)
from tanoak._engine.splitting.feature_order import derive_node_seed
from tanoak._gpu.kernels.collectives import iterate_in_block, reduce_sum, scan_sum
from tanoak._gpu.kernels.intrinsics import (
    atomic_add,
    device_kernel,
    get_block_index,
    get_block_size,
    get_grid_size,
    get_thread_index,
    offset_pointer,
)
from tanoak._gpu.kernels.partition import initialize_node
from tanoak._gpu.kernels.state import Context, count_mask_words, get_constant_mask
from tanoak._jit.random import draw_random_bits, draw_random_index
from tanoak._utils.arrays import Floats, Int32s, Int64s


class DeviceSamplingTable(NamedTuple):
    """`_engine.sampling.SamplingTable`, with the lengths that a pointer lacks."""

    seed: int
    replace: int
    stratum_offsets: Int64s
    sample_sizes: Int64s
    cumulative_weights: Floats
    guide_table: Int32s
    exclusion_rate: float
    n_strata: int
    is_weighted: int


class SampleWeights(NamedTuple):
    """A row's weight in a tree is the product of its three entries."""

    #: Of shape (n_trees, n_rows).
    draw_counts: Int32s
    row_weights: Floats
    #: Of shape (n_trees, max(1, n_classes)).
    class_weights: Floats


@device_kernel
def count_draws(table: DeviceSamplingTable, draw_counts: Int32s, first_tree: int, n_trees: int) -> None:
    """Add each tree's draws of each sampling unit to `draw_counts`. Several blocks may share a tree."""
    blocks_per_tree, thread = get_grid_size() // n_trees, get_thread_index()
    tree, part = get_block_index() // blocks_per_tree, get_block_index() % blocks_per_tree
    counts = offset_pointer(draw_counts, tree * (table.stratum_offsets[table.n_strata] + 1))
    for stratum in (
        range(table.n_strata) if table.replace else range(thread, table.n_strata, get_block_size())
    ):
        seed, start = derive_stratum_seed(table, first_tree + tree, stratum), table.stratum_offsets[stratum]  # type: ignore[arg-type]
        size, n_draws = table.stratum_offsets[stratum + 1] - start, table.sample_sizes[stratum]
        if table.replace:
            last = find_last_included_unit(table, seed, start, size)  # type: ignore[arg-type]
            n_independent = count_independent_draws(table, n_draws)  # type: ignore[arg-type]
            for i in range(part * get_block_size() + thread, n_draws, blocks_per_tree * get_block_size()):
                if table.is_weighted:
                    draw_index = i if i < n_independent else i - n_independent
                    unit = draw_weighted_unit(table, seed, draw_index, start, last)  # type: ignore[arg-type]
                else:
                    unit = start + draw_random_index(draw_random_bits(seed, i), size)
                atomic_add(counts, unit, 1)
        elif part == 0:
            select_units(seed, n_draws, size, counts, start)


@device_kernel
def create_roots(
    context: Context, sampling: DeviceSamplingTable, weights: SampleWeights, first_tree: int
) -> None:
    """List one tree's in-bag rows per block, in target order, and add its root to the pool."""
    table, in_bag, tree = context.table, context.in_bag, get_block_index()
    draw_counts = offset_pointer(weights.draw_counts, tree * table.n_rows)
    class_weights = offset_pointer(weights.class_weights, tree * max(1, table.n_classes))
    start = stop = tree * in_bag.stride
    subtotal = 0.0
    for first in range(0, table.n_rows, get_block_size()):
        row = first + get_thread_index()
        is_in_bag = row < table.n_rows and draw_counts[row] > 0
        n_earlier, n_in_bag = scan_sum(int(is_in_bag))
        if is_in_bag:
            label = int(table.targets[row]) if table.n_classes else 0
            weight = draw_counts[row] * (weights.row_weights[row] * class_weights[label])
            in_bag.rows[stop + n_earlier], in_bag.weights[stop + n_earlier] = row, weight
            subtotal += weight
        stop += n_in_bag
    for word in iterate_in_block(0, count_mask_words(table.n_features) if stop - start > 1 else 0):
        get_constant_mask(context, start)[word] = 0
    total_weight = reduce_sum(subtotal)
    if get_thread_index() == 0:
        seed = derive_node_seed(derive_tree_seed(sampling, first_tree + tree), 0)  # type: ignore[arg-type]
        initialize_node(context.pool, tree, start, stop, total_weight, seed)
