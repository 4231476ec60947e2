"""The exact best split of a causal tree: squared error on pseudo-outcomes, with both arms in each child.

Each row is a vector of *sums*, one per SIMD lane, so that one addition puts it in a histogram. As in
`branch_and_bound`, the histogram scores each bin's upper edge and bounds the gain inside the bin. Only the
rows of the bins that can hold the best split are sorted. That module cannot serve: it needs the rows in the
order of their residuals, which changes from node to node here, and it cannot constrain the treatment.
"""

import numpy as np

from tanoak._engine.data.sorting import sort_by_key
from tanoak._engine.growth.state import NONE, TreeBuilder
from tanoak._engine.objectives.tie_breaking import get_lowest_tie, is_higher_gain
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import get_bit_length
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, store_lanes
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, UInt8s, allocate_aligned

#: The lanes of a vector of sums. A node's weights sum to 1, and its treatments and pseudo-outcomes to 0.
#: The counts are of the rows below the node's mean treatment, and of the others.
WEIGHT, TREATMENT, SQUARED_TREATMENT, LOW_COUNT, HIGH_COUNT, PSEUDO_OUTCOME, POSITIVE_PART = range(7)
#: Each child keeps this fraction of the node's sum of squares of the treatment. The margin is for rounding.
_MIN_SQUARES_FRACTION = 0.05 * (1 - 1e-9)
_MAX_BIN_BITS = 10


class EffectWorkspace(Struct):
    """One node's vectors of sums."""

    rows: Floats
    totals: Floats
    #: Per bin, the sums over all lower bins.
    prefix_sums: Floats
    is_refined: UInt8s
    #: The two sides of a candidate split.
    left: Floats
    right: Floats


def allocate_effect_workspace(n_rows: int) -> EffectWorkspace:
    """Allocate one thread's workspace for nodes of up to `n_rows` rows."""
    return EffectWorkspace(
        rows=allocate_aligned(n_rows * SIMD_WIDTH, np.float64),
        totals=np.empty(SIMD_WIDTH),
        prefix_sums=allocate_aligned((2**_MAX_BIN_BITS + 1) * SIMD_WIDTH, np.float64),
        is_refined=np.empty(2**_MAX_BIN_BITS, np.uint8),
        left=allocate_aligned(SIMD_WIDTH, np.float64),
        right=allocate_aligned(SIMD_WIDTH, np.float64),
    )


@jit_function
def search_effect_split(
    builder: TreeBuilder, workspace: EffectWorkspace, low: int, high: int
) -> tuple[float, int]:
    """Implement `Objective.search_feature`, once `workspace.rows` and `workspace.totals` are filled."""
    node, prefix_sums = builder.node, workspace.prefix_sums
    # A few bins per square root of the rows balances scanning bins against sorting their rows.
    bin_bits = min(_MAX_BIN_BITS, (get_bit_length(node.count) + 3) // 2)
    shift = max(0, get_bit_length(high - low) - bin_bits)
    last = high - low >> shift
    _build_prefix_sums(builder, workspace, low, shift, last + 1)
    # A side that is valid stays so as it gains rows, so the valid splits lie in one range of bins.
    first = 0
    while first < last and not _is_valid_left(builder, workspace, prefix_sums[(first + 1) * SIMD_WIDTH :]):
        first += 1
    while last >= first and not _is_valid_right(builder, workspace, prefix_sums[last * SIMD_WIDTH :]):
        last -= 1
    gain, split_rank = builder.best.gain, NONE
    for bin_index in range(first, last):
        candidate = _compute_gain(prefix_sums[(bin_index + 1) * SIMD_WIDTH :])
        if is_higher_gain(node, candidate, gain):
            gain, split_rank = candidate, low + bin_index
    if shift == 0:
        return gain, split_rank
    if not _mark_refined_bins(workspace, first, last, high - low >> shift, get_lowest_tie(node, gain)):
        return builder.best.gain, NONE
    return _scan_refined_rows(builder, workspace, low, shift)


@jit_inline
def _build_prefix_sums(
    builder: TreeBuilder, workspace: EffectWorkspace, low: int, shift: int, n_bins: int
) -> None:
    sums, ranks = workspace.prefix_sums, builder.node.ranks
    for offset in range(0, (n_bins + 1) * SIMD_WIDTH, SIMD_WIDTH):
        store_lanes(sums, offset, 0)
    for i in range(builder.node.count):
        offset = ((ranks[i] - low >> shift) + 1) * SIMD_WIDTH
        store_lanes(sums, offset, load_lanes(sums, offset) + load_lanes(workspace.rows, i * SIMD_WIDTH))
    running = load_lanes(sums, 0)
    for offset in range(SIMD_WIDTH, (n_bins + 1) * SIMD_WIDTH, SIMD_WIDTH):
        running += load_lanes(sums, offset)
        store_lanes(sums, offset, running)


@jit_inline
def _is_valid_left(builder: TreeBuilder, workspace: EffectWorkspace, sums: Floats) -> bool:
    """Return whether rows with these `sums` may form a child."""
    if min(sums[LOW_COUNT], sums[HIGH_COUNT]) < builder.params.min_rows:
        return False
    squares = sums[SQUARED_TREATMENT] - sums[TREATMENT] * sums[TREATMENT] / sums[WEIGHT]
    return bool(squares >= _MIN_SQUARES_FRACTION * workspace.totals[SQUARED_TREATMENT])


@jit_inline
def _is_valid_right(builder: TreeBuilder, workspace: EffectWorkspace, left_sums: Floats) -> bool:
    """Return whether the rows that are not in `left_sums` may form a child."""
    store_lanes(workspace.right, 0, load_lanes(workspace.totals, 0) - load_lanes(left_sums, 0))
    return _is_valid_left(builder, workspace, workspace.right)


@jit_inline
def _compute_gain(left_sums: Floats) -> float:
    total, weight = left_sums[PSEUDO_OUTCOME], left_sums[WEIGHT]
    return float(total * total / (weight * (1 - weight)))


@jit_inline
def _mark_refined_bins(
    workspace: EffectWorkspace, first: int, last: int, highest_bin: int, lowest_tie: float
) -> bool:
    """Mark the bins from `first` to `last` whose bound reaches `lowest_tie`, and return whether any does."""
    for bin_index in range(highest_bin + 1):
        workspace.is_refined[bin_index] = 0
    has_refined = False
    for bin_index in range(first, last + 1):
        before = workspace.prefix_sums[bin_index * SIMD_WIDTH :]
        after = before[SIMD_WIDTH:]
        # The left sum is highest if the bin's positive rows come first, and lowest if they come last.
        positive = after[POSITIVE_PART] - before[POSITIVE_PART]
        extreme = max(before[PSEUDO_OUTCOME] + positive, positive - after[PSEUDO_OUTCOME])
        min_product = min(before[WEIGHT] * (1 - before[WEIGHT]), after[WEIGHT] * (1 - after[WEIGHT]))
        is_refined = extreme * extreme >= lowest_tie * min_product
        workspace.is_refined[bin_index] = is_refined
        has_refined |= is_refined
    return has_refined


@jit_inline
def _scan_refined_rows(
    builder: TreeBuilder, workspace: EffectWorkspace, low: int, shift: int
) -> tuple[float, int]:
    node, sorter, left, count = builder.node, builder.sorter, workspace.left, 0
    for i in range(node.count):
        sorter.keys[count], sorter.items[count] = node.ranks[i], i
        count += workspace.is_refined[node.ranks[i] - low >> shift]
    sort_by_key(sorter, count)
    sorter.keys[count] = NONE
    gain, split_rank, current_bin = builder.best.gain, NONE, NONE
    for i in range(count):
        rank = sorter.keys[i]
        if rank - low >> shift != current_bin:
            current_bin = rank - low >> shift
            store_lanes(left, 0, load_lanes(workspace.prefix_sums, current_bin * SIMD_WIDTH))
        store_lanes(left, 0, load_lanes(left, 0) + load_lanes(workspace.rows, sorter.items[i] * SIMD_WIDTH))
        candidate = _compute_gain(left)
        if (
            is_higher_gain(node, candidate, gain)
            and rank != sorter.keys[i + 1]
            and _is_valid_left(builder, workspace, left)
            and _is_valid_right(builder, workspace, left)
        ):
            gain, split_rank = candidate, rank
    return gain, split_rank
