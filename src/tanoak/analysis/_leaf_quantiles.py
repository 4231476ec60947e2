"""Weighted quantiles of the training targets that share a row's leaves (Meinshausen 2006)."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak._utils.distinct_rows import find_first_copies
from tanoak._utils.thread_pool import run_for_each, split_range
from tanoak.analysis._members import SKIPPED, Members, sum_weights

#: A cumulative weight within this tolerance of a quantile counts as reaching it.
_TOLERANCE = 1e-10
#: One step of the bisection, for one tree, takes about as long as scanning this many members.
_MEMBERS_PER_STEP = 6
_ROWS_PER_TASK = 512
#: The leaf sizes of a row are estimated from this many trees.
_SAMPLED_TREES = 16


class LeafQuantiles:
    """Compute `quantiles` for batches of rows. `members` indexes `targets`.

    A row's leaves are scanned if they are small. Duplicate training rows or a depth limit make leaves that
    grow with the training set. Those are searched by bisection, once for all rows with the same leaves.
    """

    def __init__(self, members: Members, targets: Floats, quantiles: Floats, n_threads: int) -> None:
        self._members, self._targets, self._n_threads = members, targets, n_threads
        self._quantiles, self._columns = np.unique(quantiles, return_inverse=True)

    def compute_quantiles(self, leaves: Int32s) -> Floats:
        """Return shape (n_rows, n_quantiles); NaN if every tree is skipped."""
        result = np.full((len(leaves), len(self._quantiles)), np.nan)
        step_cost = _MEMBERS_PER_STEP * len(self._targets).bit_length()
        sizes = self._estimate_leaf_sizes(leaves)
        rows, large_rows = np.arange(len(leaves)), np.flatnonzero(sizes > step_cost)
        # Each row takes its result from its source: the first row with the same large leaves.
        sources = rows.copy()
        sources[large_rows] = large_rows[find_first_copies(leaves[large_rows])]
        is_source = sources == rows
        is_bisected = is_source & (sizes > step_cost * len(self._quantiles))
        # The cumulative weights take a pass over all members, which a few rows do not repay.
        is_bisected &= sizes[is_bisected].sum() * leaves.shape[1] > len(self._members.items)
        tasks = [(self._scan_leaves, is_source & ~is_bisected)]
        if is_bisected.any():
            tasks.append((partial(self._bisect_leaves, self._cumulative_weights), is_bisected))
        for compute_chunk, mask in tasks:
            self._fill_rows(compute_chunk, leaves, rows[mask], result)
        return result[np.ix_(sources, self._columns)]

    @cached_property
    def _cumulative_weights(self) -> Floats:
        """The fraction of its leaf's weight up to and including each member."""
        cumulative = np.empty(len(self._members.items))
        _fill_cumulative_weights(self._members, cumulative)
        return cumulative

    def _estimate_leaf_sizes(self, leaves: Int32s) -> Floats:
        """Return each row's mean number of members per leaf, in the first trees."""
        sample, offsets = leaves[:, :_SAMPLED_TREES], self._members.node_offsets
        nodes, is_used = sample + self._members.tree_offsets[: sample.shape[1]], sample != SKIPPED
        totals = (offsets[nodes + 1] - offsets[nodes]).sum(axis=1, where=is_used)
        sizes: Floats = totals / np.maximum(is_used.sum(axis=1), 1)
        return sizes

    def _fill_rows(
        self, compute_chunk: Callable[[Int32s], Floats], leaves: Int32s, rows: Array, result: Floats
    ) -> None:
        # Rows that are adjacent in one tree tend to share leaves in all, which improves cache locality.
        rows = rows[np.argsort(leaves[rows, 0])]

        def fill_chunk(chunk: slice) -> None:
            result[rows[chunk]] = compute_chunk(np.ascontiguousarray(leaves[rows[chunk]]))

        if chunks := split_range(len(rows), _ROWS_PER_TASK):
            run_for_each(fill_chunk, chunks, min(self._n_threads, len(chunks)))

    def _scan_leaves(self, leaves: Int32s) -> Floats:
        targets, quantiles = self._targets, self._quantiles
        bin_shift = len(targets).bit_length() // 2
        result = np.full((len(leaves), len(quantiles)), np.nan)
        histograms = np.zeros(len(targets)), np.zeros((len(targets) >> bin_shift) + 1)
        buffers = np.empty((leaves.shape[1], 2), np.int64), np.empty(len(targets) + 1, np.uint32)
        _fill_quantiles(self._members, targets, leaves, quantiles, bin_shift, *histograms, *buffers, result)
        return result

    def _bisect_leaves(self, cumulative: Floats, leaves: Int32s) -> Floats:
        result = np.empty((len(leaves), len(self._quantiles)))
        ranges = np.empty((leaves.shape[1], 2), np.int64)
        _bisect_quantiles(self._members, cumulative, self._targets, leaves, self._quantiles, ranges, result)
        return result


@jit_inline
def _find_member_ranges(members: Members, leaves: Int32s, ranges: Int64s) -> tuple[int, int]:
    """Write the member range of each leaf that is not skipped. Return their count and their largest rank."""
    n_trees, max_rank = 0, 0
    # Looking up every leaf before reading any overlaps the cache misses.
    for tree in range(len(leaves)):
        if leaves[tree] != SKIPPED:
            node, offsets = members.tree_offsets[tree] + leaves[tree], members.node_offsets
            ranges[n_trees, 0], ranges[n_trees, 1] = offsets[node], offsets[node + 1]
            n_trees += 1
    for tree in range(n_trees):
        last = ranges[tree, 1] - 1
        max_rank = max(max_rank, members.items[last] * (members.weights[last] > 0))
    return n_trees, max_rank


@jit_inline
def _get_required_weight(quantile: float, n_trees: int) -> float:
    return max((quantile - _TOLERANCE) * n_trees, 1e-300) if quantile < 1 else np.inf


@jit_kernel
def _fill_cumulative_weights(members: Members, cumulative: Floats) -> None:
    for node in range(len(members.node_offsets) - 1):
        start, stop, total = members.node_offsets[node], members.node_offsets[node + 1], 0.0
        for i in range(start, stop):
            total += members.weights[i]
            cumulative[i] = total
        for i in range(start, stop):
            cumulative[i] /= total


@jit_kernel
def _bisect_quantiles(
    members: Members,
    cumulative: Floats,
    targets: Floats,
    leaves: Int32s,
    quantiles: Floats,
    ranges: Int64s,
    result: Floats,
) -> None:
    """Find the least rank at which the sum of the leaves' distribution functions reaches each quantile."""
    for row in range(len(leaves)):
        n_trees, max_rank = _find_member_ranges(members, leaves[row], ranges)
        low = 0
        for q in range(len(quantiles)):
            high = max_rank
            while low < high:
                rank, total = (low + high) >> 1, 0.0
                for tree in range(n_trees):
                    last, size = ranges[tree, 0], ranges[tree, 1] - ranges[tree, 0]
                    while size > 1:
                        last += (size >> 1) * (members.items[last + (size >> 1)] <= rank)
                        size -= size >> 1
                    total += cumulative[last] * (members.items[last] <= rank)
                is_reached = total >= _get_required_weight(quantiles[q], n_trees)
                low, high = (low, rank) if is_reached else (rank + 1, high)
            result[row, q] = targets[low]


@jit_kernel
def _fill_quantiles(
    members: Members,
    targets: Floats,
    leaves: Int32s,
    quantiles: Floats,
    bin_shift: int,
    rank_weights: Floats,
    bin_weights: Floats,
    ranges: Int64s,
    nonzero_ranks: Array,
    result: Floats,
) -> None:
    """Use a two-level histogram, per target rank and per bin of 2**bin_shift ranks, to avoid sorting."""
    for row in range(len(leaves)):
        n_trees, max_rank = _find_member_ranges(members, leaves[row], ranges)
        n_nonzero = 0
        for tree in range(n_trees):
            items = members.items[ranges[tree, 0] : ranges[tree, 1]]
            weights = members.weights[ranges[tree, 0] : ranges[tree, 1]]
            scale = 1 / sum_weights(weights)
            for i in range(len(items)):
                item = nonzero_ranks[n_nonzero] = np.uint32(items[i])
                n_nonzero += rank_weights[item] == 0
                rank_weights[item] += scale * weights[i]
        for item in nonzero_ranks[:n_nonzero]:
            bin_weights[item >> bin_shift] += rank_weights[item]
        if n_trees == 0:
            continue
        bin_index, bin_cumulative = 0, 0.0
        for q in range(len(quantiles)):
            required = _get_required_weight(quantiles[q], n_trees)
            while bin_index < max_rank >> bin_shift and bin_cumulative + bin_weights[bin_index] < required:
                bin_cumulative += bin_weights[bin_index]
                bin_index += 1
            rank, cumulative = bin_index << bin_shift, bin_cumulative
            while rank < max_rank and cumulative + rank_weights[rank] < required:
                cumulative += rank_weights[rank]
                rank += 1
            result[row, q] = targets[rank]
        for item in nonzero_ranks[:n_nonzero]:
            rank_weights[item], bin_weights[item >> bin_shift] = 0, 0
