"""Draw small samples of a large table, in time that does not depend on its row count.

`sampling` gives every row a draw count, which for 256 rows of a million takes longer than growing the tree.
"""

import numpy as np

from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.random import draw_random_bits, draw_random_index, to_unit_interval
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, UInt8s


class Subsampler(Struct):
    """One thread's sampling parameters and scratch."""

    seed: int
    replace: bool
    #: The draw probabilities up to a factor; empty if they are equal.
    weights: Floats
    #: A binary tree whose node `i` is the sum of nodes `2i` and `2i + 1`. Its second half is `weights`.
    weight_sums: Floats
    #: One flag per row, which is 0 between calls.
    is_drawn: UInt8s
    #: The draws of the last tree, in order.
    draws: Int32s


def create_subsampler(
    seed: int, n_rows: int, sample_size: int, replace: bool, weights: Floats | None
) -> Subsampler:
    """Allocate a subsampler. All `weights` must be positive."""
    weights = np.empty(0) if weights is None else weights
    sums, stop = np.tile(weights, 2), len(weights)
    while stop > 1:
        start = (stop + 1) // 2
        sums[start:stop] = sums[2 * start : 2 * stop : 2] + sums[2 * start + 1 : 2 * stop : 2]
        stop = start
    return Subsampler(
        seed=seed,
        replace=replace,
        weights=weights,
        weight_sums=sums,
        is_drawn=np.zeros(n_rows, np.uint8),
        draws=np.empty(sample_size, np.int32),
    )


@jit_function
def draw_distinct_rows(sampler: Subsampler, tree: int, rows: Int32s) -> int:
    """Fill `Subsampler.draws` for `tree`, write the distinct ones to `rows`, and return their number."""
    n_rows, sample_size, count = len(sampler.is_drawn), len(sampler.draws), 0
    # The counters of a tree's seed from 0 up are those of its nodes.
    seed = draw_random_bits(draw_random_bits(sampler.seed, tree), -2)
    removes_weights = len(sampler.weights) > 0 and not sampler.replace
    for i in range(sample_size):
        random_bits = draw_random_bits(seed, i)
        if len(sampler.weights):
            row = _draw_weighted_row(sampler, random_bits)
        elif sampler.replace:
            row = draw_random_index(random_bits, n_rows)
        else:
            # Floyd's algorithm: a repeated draw takes the row that has just become eligible.
            last = n_rows - sample_size + i
            row = draw_random_index(random_bits, last + 1)
            row = last if sampler.is_drawn[row] else row
        if removes_weights:
            _set_weight(sampler, row, 0.0)
        sampler.draws[i] = rows[count] = row
        count += 1 - sampler.is_drawn[row]
        sampler.is_drawn[row] = 1
    for i in range(count):
        sampler.is_drawn[rows[i]] = 0
        if removes_weights:
            _set_weight(sampler, rows[i], sampler.weights[rows[i]])
    return count


@jit_kernel
def draw_subsample(sampler: Subsampler, tree: int, rows: Int32s) -> int:
    """Run `draw_distinct_rows` from Python."""
    return draw_distinct_rows(sampler, tree, rows)


@jit_inline
def _draw_weighted_row(sampler: Subsampler, random_bits: int) -> int:
    sums, node = sampler.weight_sums, 1
    point = to_unit_interval(random_bits) * sums[1]
    while node < len(sampler.weights):
        node *= 2
        # Rounding must not lead into a subtree whose rows have all been drawn.
        if point >= sums[node] and sums[node + 1] > 0:
            point -= sums[node]
            node += 1
    return node - len(sampler.weights)


@jit_inline
def _set_weight(sampler: Subsampler, row: int, weight: float) -> None:
    """Recompute the sums instead of updating them, so that restoring a weight restores them exactly."""
    sums, node = sampler.weight_sums, len(sampler.weights) + row
    sums[node] = weight
    while node > 1:
        node >>= 1
        sums[node] = sums[2 * node] + sums[2 * node + 1]
