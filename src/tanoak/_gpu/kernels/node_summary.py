"""Summarise a node's targets once, for all the features that it draws."""

import math

from tanoak._gpu.kernels.collectives import iterate_in_block, reduce_min_int, reduce_sum, scan_sum
from tanoak._gpu.kernels.intrinsics import (
    INT32_SUMS,
    SHARED_SCRATCH,
    SMALL_NODES,
    get_block_size,
    get_shared_float64,
    get_shared_int64,
    get_shared_sums,
    get_thread_index,
    offset_pointer,
    sync_threads,
    to_int32,
    to_sum_type,
)
from tanoak._gpu.kernels.state import (
    Context,
    NodeSummary,
    Scratch,
    get_class_fractions,
    get_shared_int32_at,
    is_classification,
)

#: Real weights and residuals are scaled so that a node's add up to this. Three such sums fit in an int64.
_FIXED_POINT_ONE = 2.0**60
_TIE_TOLERANCE = 1e-24


def count_scratch_words(n_rows: int, n_slots: int, int32_sums: bool, small_nodes: bool) -> int:
    """Return the size of the shared memory that `use_shared_scratch` lays out for an even `n_rows`."""
    return n_rows // 2 * ((1 if int32_sums else 4) + 1 + n_slots + (0 if small_nodes else 2))


def use_shared_scratch(context: Context) -> Context:
    """Return a context whose scratch arrays are in shared memory."""
    size, first, n_slots = context.memory.scratch_rows, context.memory.scratch, context.memory.scratch_slots
    statistic_indices = offset_pointer(get_shared_int32_at(first), size if INT32_SUMS else 4 * size)
    scratch = Scratch(
        size=size,
        ranks=offset_pointer(statistic_indices, size),
        n_slots=n_slots,
        row_lists=offset_pointer(statistic_indices, (1 + n_slots) * size),
        statistic_indices=statistic_indices,
        fixed_weights=offset_pointer(get_shared_sums(), 2 * first if INT32_SUMS else first),
        contributions=offset_pointer(
            get_shared_int64(), first if is_classification(context) else first + size
        ),
        weight_buffer=statistic_indices if INT32_SUMS else offset_pointer(get_shared_float64(), first),
    )
    return Context(context.table, context.params, context.in_bag, scratch, context.pool, context.memory)


def get_target_range(context: Context, index: int) -> tuple[float, float]:
    """Return the lowest and the highest target of the node at a pool index."""
    first, rows, targets = context.pool.start[index], context.in_bag.rows, context.table.targets
    return targets[rows[first]], targets[rows[first + context.pool.n_rows[index] - 1]]


def compute_mean_offset(context: Context, index: int, origin: float) -> float:
    """Return a node's mean target minus `origin`, which keeps a large common offset out of the sum."""
    first, in_bag, subtotal = context.pool.start[index], context.in_bag, 0.0
    for i in iterate_in_block(first, first + context.pool.n_rows[index]):
        subtotal += (context.table.targets[in_bag.rows[i]] - origin) * in_bag.weights[i]
    return reduce_sum(subtotal) / float(context.pool.weight[index])


def summarise_node(context: Context, index: int) -> NodeSummary:
    """Fill the scratch arrays of a node that has more than one target."""
    pool, params = context.pool, context.params
    in_bag_start, n_rows, weight = pool.start[index], pool.n_rows[index], pool.weight[index]
    tree, start = (
        to_int32(in_bag_start // context.in_bag.stride),
        to_int32(0 if SHARED_SCRATCH else in_bag_start),
    )
    stop, offset = to_int32(start + n_rows), to_int32(in_bag_start if SHARED_SCRATCH else 0)
    fixed_weight = _store_fixed_weights(context, start, stop, offset, weight)
    if is_classification(context):
        n_statistics = _index_classes(context, start, stop, offset, fixed_weight)
        contribution_scale, gain_scale = 1 / fixed_weight, weight * (1 + (n_statistics == 2))
    else:
        spread = _store_residuals(context, index, start, stop, offset)
        n_statistics, contribution_scale, gain_scale = to_int32(1), 1 / _FIXED_POINT_ONE, weight * spread**2
    sync_threads()
    min_weight = params.min_weight_fraction * pool.weight[tree]
    if not (INT32_SUMS or params.has_integer_weights):
        min_weight = min_weight / weight * fixed_weight * (1 - 1e-12)
    fractions = get_class_fractions(context)
    # All splits of two rows have the same gain, so the first is the best.
    upper_bound = 0.0 if n_rows == 2 else fractions[0] * fractions[1] if n_statistics == 2 else math.inf
    return NodeSummary(
        start,
        stop,
        offset,
        tree,
        pool.seed[index],
        to_sum_type(fixed_weight),
        to_sum_type(max(1, int(min_weight) + (int(min_weight) < min_weight))),
        1 / fixed_weight,
        contribution_scale,
        to_int32(n_statistics - (n_statistics == 2)),
        gain_scale,
        _TIE_TOLERANCE,
        upper_bound,
    )


def _store_fixed_weights(context: Context, start: int, stop: int, offset: int, node_weight: float) -> int:
    """Store each row's fixed weight, and return their sum."""
    is_integer, subtotal = INT32_SUMS or context.params.has_integer_weights, 0
    sync_threads()
    if SHARED_SCRATCH or not INT32_SUMS:
        for i in iterate_in_block(start, stop):
            weight = context.in_bag.weights[i + offset]
            fixed_weight = int(weight) if is_integer else max(1, int(weight / node_weight * _FIXED_POINT_ONE))
            context.scratch.fixed_weights[i] = fixed_weight
            subtotal += fixed_weight
    return int(node_weight) if is_integer else scan_sum(subtotal)[1]


def _index_classes(context: Context, start: int, stop: int, offset: int, fixed_weight: int) -> int:
    """Give each class in the node a statistic, so that absent ones cost nothing. Return their number."""
    scratch, rows = context.scratch, context.in_bag.rows
    statistic, i = to_int32(0), to_int32(start + get_thread_index())
    while start < stop:
        class_end, subtotal = context.table.class_ends[rows[start + offset]], to_sum_type(0)
        while i < stop and rows[i + offset] < class_end:
            scratch.statistic_indices[i] = statistic
            subtotal = to_sum_type(subtotal + scratch.fixed_weights[i])
            i = to_int32(i + get_block_size())
        subtotal, start = scan_sum(subtotal)[1], reduce_min_int(i)
        if get_thread_index() == 0:
            get_class_fractions(context)[statistic] = subtotal / fixed_weight
            if SMALL_NODES:
                get_shared_int32_at(context.memory.class_ends)[statistic] = start
        statistic = to_int32(statistic + 1)
    return statistic


def _store_residuals(context: Context, index: int, start: int, stop: int, offset: int) -> float:
    """Store the weighted residuals in units of the targets' range, and return that range."""
    scratch, in_bag, (low, high) = context.scratch, context.in_bag, get_target_range(context, index)
    mean_offset = compute_mean_offset(context, index, low)
    for i in iterate_in_block(start, stop):
        residual = (context.table.targets[in_bag.rows[i + offset]] - low - mean_offset) / (high - low)
        fraction = in_bag.weights[i + offset] / context.pool.weight[index]
        scratch.statistic_indices[i], scratch.contributions[i] = (
            0,
            int(residual * fraction * _FIXED_POINT_ONE),
        )
    if get_thread_index() == 0:
        get_class_fractions(context)[0] = 0.0
        if SMALL_NODES:
            get_shared_int32_at(context.memory.class_ends)[0] = stop
    return high - low
