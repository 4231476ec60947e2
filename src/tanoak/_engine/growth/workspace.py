"""Allocate the tree builder's state. Arrays are sized for the worst case; untouched pages cost nothing."""

import numpy as np

from tanoak._engine.categories.binning import TreeBins
from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.data.sorting import allocate_sorter
from tanoak._engine.growth.node_queue import RECORD_SIZE
from tanoak._engine.growth.params import Splitter
from tanoak._engine.growth.state import (
    FIRST_WORD_BUFFER,
    GeneralWorkspace,
    HistogramWorkspace,
    InBagSample,
    NodeState,
    ResolvedParams,
    RowStatistics,
    SplitRecord,
    TreeBuffer,
    TreeBuilder,
)
from tanoak._engine.sampling import Sampler
from tanoak._engine.splitting.branch_and_bound import get_record_size
from tanoak._engine.splitting.histogram import MAX_BINS_PER_HISTOGRAM, MAX_HISTOGRAM_SIZE
from tanoak._engine.splitting.multiway import CANDIDATE_SIZE
from tanoak._jit.simd import SIMD_WIDTH
from tanoak._utils.arrays import Floats, Int32s

_MAX_RANK_SUMS_SIZE = 2**21


def _allocate_ints(size: int) -> Int32s:
    return np.empty(size, np.int32)


def allocate_tree_buffer(training: TrainingSet, n_trees: int, n_values: int, n_words: int) -> TreeBuffer:
    """Allocate the nodes of `n_trees` trees, `n_values` value rows and `n_words` words of sets."""
    n_nodes = 2 * training.columns.n_rows * n_trees
    return TreeBuffer(
        feature=_allocate_ints(n_nodes),
        child=_allocate_ints(n_nodes),
        threshold=np.empty(n_nodes),
        flags=np.empty(n_nodes, np.uint8),
        weight=np.empty(n_nodes),
        n_rows=_allocate_ints(n_nodes),
        value_row=_allocate_ints(n_nodes),
        values=np.empty((n_values, training.targets.n_statistics)),
        impurity=np.empty(n_values),
        sets=np.empty(n_words, np.int64),
        starts=np.zeros((n_trees + 1, 3), np.int64),
    )


def allocate_builder(
    training: TrainingSet,
    params: ResolvedParams,
    sampler: Sampler,
    output: TreeBuffer,
    bins: TreeBins,
    cancelled: Int32s,
) -> TreeBuilder:
    """Allocate one thread's state."""
    columns, targets, n_statistics = training.columns, training.targets, training.targets.n_statistics
    max_draws = int(sampler.sampling_table.sample_sizes.sum()) if sampler.groups is None else columns.n_rows
    n_rows = min(columns.n_rows, max_draws) + 2 * SIMD_WIDTH
    n_bins = min(MAX_BINS_PER_HISTOGRAM, 2 * n_rows) + 12 * SIMD_WIDTH
    # Each refinement narrows the range of ranks at least fourfold.
    max_refinements = columns.n_rows.bit_length() // 2 + 2
    n_refined_rows = max_refinements * (n_rows + SIMD_WIDTH * n_bins)
    rank_sums_size = max(64, min(_MAX_RANK_SUMS_SIZE // (n_statistics + 2), 4 * n_rows)) * (n_statistics + 2)
    return TreeBuilder(
        columns=columns,
        targets=targets,
        sampling_table=sampler.sampling_table,
        params=params,
        in_bag=_allocate_in_bag_sample(params, sampler, bins, n_rows, n_statistics),
        node=NodeState(
            rows=_allocate_ints(n_rows),
            local_rows=_allocate_ints(params.by_row_limit + SIMD_WIDTH),
            draw_counts=_allocate_ints(n_refined_rows),
            ranks=_allocate_ints(n_refined_rows),
            pairs=np.empty(2 * n_refined_rows * (not targets.is_classification)),
            segment_end=_allocate_ints(n_statistics + 1),
            totals=np.empty(n_statistics),
            fractions=np.empty(n_statistics),
        ),
        statistics=RowStatistics(
            weights=np.empty(n_rows),
            indices=_allocate_ints(n_rows * targets.n_outputs),
            contributions=np.empty(n_rows * targets.n_outputs),
            class_of_statistic=_allocate_ints(n_statistics),
            statistic_of_class=np.zeros(n_statistics, np.int32),
            left_sums=np.empty(n_statistics),
            rank_sums=np.empty(rank_sums_size),
            present_ranks=_allocate_ints(rank_sums_size // 3 + 1),
            mean=np.empty(targets.n_outputs),
        ),
        histogram=_allocate_histograms(n_rows, n_statistics, n_bins, max_refinements),
        sorter=allocate_sorter(n_rows),
        best=SplitRecord(),
        output=output,
        stack=np.empty(n_rows * RECORD_SIZE),
        cancelled=cancelled,
    )


def _allocate_in_bag_sample(
    params: ResolvedParams, sampler: Sampler, bins: TreeBins, n_rows: int, n_statistics: int
) -> InBagSample:
    n_words = params.packed_rows.n_words
    n_buffers = FIRST_WORD_BUFFER + (n_words if params.carries_words else params.by_row_limit > 0)
    # An odd number of cache lines keeps the buffers from evicting one another.
    stride = 16 * (n_rows // 16 + 1 | 1)
    buffers = _allocate_ints(n_buffers * stride)
    return InBagSample(
        unit_counts=_allocate_ints(sampler.sampling_table.stratum_offsets[-1] + 1),
        buffers=buffers,
        n_buffers=n_buffers,
        stride=stride,
        rows=buffers[:stride],
        draw_counts=buffers[stride : 2 * stride],
        right_buffers=_allocate_ints(n_buffers * stride),
        real_weights=params.real_weights.copy() if params.balance_classes else params.real_weights,
        class_counts=np.empty(n_statistics),
        constant_until=_allocate_ints(len(params.packed_rows.word_index)),
        neighbors=np.empty(3 * n_rows, np.int64),
        row_bins=bins.row_bins,
        max_features_by_tree=bins.max_features,
        local_words=_allocate_ints(params.by_row_limit * n_words + SIMD_WIDTH),
    )


def _allocate_histograms(
    n_rows: int, n_statistics: int, n_bins: int, max_refinements: int
) -> HistogramWorkspace:
    max_size = min(MAX_HISTOGRAM_SIZE, n_bins * n_statistics) + 96 * (n_statistics + 2)
    n_records, record_size = max_refinements * min(n_bins, n_rows), get_record_size(n_statistics)
    return HistogramWorkspace(
        row_bins=_allocate_ints(n_rows),
        weights=_allocate_ints(max_size + 2 * n_bins + 4096),
        pairs=np.empty(4 * n_bins),
        residuals=_allocate_with_zero_prefix(n_bins, SIMD_WIDTH),
        split_ranks=_allocate_ints(n_bins),
        gains=np.empty(n_bins),
        bounds=np.empty(n_bins),
        runs=_allocate_ints(2 * n_bins),
        float_ranks=np.empty(n_rows),
        stack=_allocate_with_zero_prefix(n_records * record_size, record_size),
        segment_ends=_allocate_ints(n_records * (n_statistics + 1)),
    )


def _allocate_with_zero_prefix(size: int, n_zeros: int) -> Floats:
    array = np.empty(size)
    array[:n_zeros] = 0
    return array


def allocate_general_workspace(training: TrainingSet, params: ResolvedParams) -> GeneralWorkspace | None:
    """Allocate the scratch of the non-default options, or return None if the fit uses none."""
    columns, n_features = training.columns, len(training.distinct_counts)
    has_options = params.splitter != Splitter.BEST or params.max_leaves > 0 or len(params.monotonic) > 0
    if not training.is_ranked or (params.is_fast_path and not (has_options or columns.is_sparse)):
        return None
    return GeneralWorkspace(
        heap=np.empty((params.max_leaves + 1) * RECORD_SIZE),
        position=np.zeros(columns.n_rows * columns.is_sparse, np.int64),
        last_seen=np.zeros(n_features * columns.is_sparse, np.int64),
        candidates=np.zeros((n_features + 1) * CANDIDATE_SIZE),
    )
