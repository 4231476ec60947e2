"""Map each tree's categories to ordered bins, from its in-bag rows only.

A category's *key* is its mean residual along a projection, shrunk toward zero by empirical Bayes. If the
feature fails the significance test, the key is random. A category without in-bag rows has the key zero.
In the projection of an interaction, the key is the category's slope.

The key of a small category contains much of each of its rows' own targets, and a tree would learn that
leak. Such rows are therefore *cross-fitted*: a row's bin comes from the other folds of its category, while
prediction uses the bin of the whole category.
"""

import threading
from typing import NamedTuple

import numpy as np

from tanoak._engine.categories.plan import MAX_BINS, CategoryLayout, CategoryPlan
from tanoak._engine.categories.sample import compute_dot_product, fill_zeros, load_sample, project_target
from tanoak._engine.categories.statistics import (
    COUNT,
    RESIDUALS,
    SLOPE_PRIOR_WEIGHT,
    WEIGHT,
    CategoryStatistics,
    allocate_statistics,
    estimate_slopes,
    find_projections,
    get_record,
    sum_categories,
)
from tanoak._engine.data.sorting import Sorter, allocate_sorter, sort_by_key
from tanoak._engine.sampling import Sampler
from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.intrinsics import from_sort_key, to_sort_key
from tanoak._jit.random import draw_random_bits, draw_random_index
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, UInt8s
from tanoak._utils.thread_pool import run_for_each

#: A category with this many in-bag rows is large, and is not cross-fitted.
MIN_LARGE_ROWS = 16
#: A feature with up to this many in-bag categories is not cross-fitted, and gives each category a bin.
MAX_FEW_CATEGORIES = 16
#: One tree in this many omits the features that fail the significance test. In random order, noise would
#: have the importance that it has as integers, and a little more through the test's false positives.
EXCLUSION_PERIOD = 12
#: With fewer in-bag rows the test misses real effects too often, and no feature is omitted.
MIN_EXCLUSION_ROWS = 500
_FOLD_COUNT = 5
#: Values of `Binner.first_fold_entry` for the categories that have no folds.
_LARGE, _SINGLETON = -1, -2
#: Ranks are read as 32 bits, so this many bytes follow a tree's last bin.
_PADDING = 3


class TreeBins(NamedTuple):
    """The bins of some trees, with one entry of each array per tree."""

    #: Projection by projection, the bin of each in-bag row. An unused projection is constant.
    row_bins: UInt8s
    #: Projection by projection, the bin of each category; see `CategoryLayout.table_start`.
    category_bins: UInt8s
    #: Raised with the number of projections in use; see `CategoryPlan.max_features`.
    max_features: Int32s


NO_BINS = TreeBins(np.empty((0, 0), np.uint8), np.empty((0, 0), np.uint8), np.empty(0, np.int32))


class Binner(Struct):
    """One thread's workspace."""

    statistics: CategoryStatistics
    sorter: Sorter
    max_features: Int32s
    #: Per small category and fold, the weight and the projected residual.
    fold_sums: Floats
    #: Per cross-fitted row, its position in the sample, its run and its entry in `fold_sums`.
    cross_fitted: Int32s
    runs: Int32s
    fold_entries: Int32s
    first_fold_entry: Int32s
    #: The rows that are alone in a small category. Their out-of-fold key is zero.
    singleton_rows: Int32s
    #: The highest key of each bin, padded with infinity.
    edges: Floats
    n_cross_fitted: int = 0
    n_fold_entries: int = 0
    n_singletons: int = 0


def allocate_bins(layout: CategoryLayout, n_trees: int) -> TreeBins:
    """Return empty bins for `n_trees` trees."""
    return TreeBins(
        np.zeros((n_trees, len(layout.source_feature) * layout.columns.n_rows + _PADDING), np.uint8),
        np.empty((n_trees, layout.table_start[-1]), np.uint8),
        np.empty(n_trees, np.int32),
    )


def allocate_binner(plan: CategoryPlan, sampler: Sampler) -> Binner:
    """Return one thread's workspace."""
    columns = plan.layout.columns
    n_categories = int(columns.n_categories.max()) + 1
    return Binner(
        statistics=allocate_statistics(plan.layout, sampler, plan.training.order),
        sorter=allocate_sorter(n_categories),
        max_features=plan.max_features,
        fold_sums=np.empty(2 * _FOLD_COUNT * n_categories),
        cross_fitted=np.empty(columns.n_rows, np.int32),
        runs=np.empty(columns.n_rows, np.int32),
        fold_entries=np.empty(columns.n_rows, np.int32),
        first_fold_entry=np.empty(n_categories, np.int32),
        singleton_rows=np.empty(columns.n_rows, np.int32),
        edges=np.empty(MAX_BINS),
    )


def fill_tree_bins(binner: Binner, trees: range, bins: TreeBins) -> None:
    """Write the bins of `trees` to the first entries of `bins`."""
    _fill_bins(binner, trees.start, trees.stop, *bins)


def compute_tree_bins(plan: CategoryPlan, sampler: Sampler, trees: range, threads: int) -> TreeBins:
    """Return the bins of the trees with these indices."""
    bins, local = allocate_bins(plan.layout, len(trees)), threading.local()

    def fill_tree(index: int) -> None:
        if not hasattr(local, "binner"):
            local.binner = allocate_binner(plan, sampler)
        fill_tree_bins(local.binner, trees[index : index + 1], TreeBins._make(a[index:] for a in bins))

    run_for_each(fill_tree, range(len(trees)), min(threads, len(trees)))
    return bins


@jit_kernel
def _fill_bins(
    binner: Binner, first: int, stop: int, row_bins: UInt8s, category_bins: UInt8s, max_features: Int32s
) -> None:
    layout = binner.statistics.sample.layout
    for index in range(stop - first):
        load_sample(binner.statistics.sample, first + index, binner.statistics.scratch)
        n_appended = 0
        for position in range(len(layout.features)):
            n_appended += (
                _bin_feature(binner, position, first + index, row_bins[index], category_bins[index]) - 1
            )
        max_features[index] = binner.max_features[n_appended]


@jit_function
def _bin_feature(binner: Binner, position: int, tree: int, row_bins: UInt8s, category_bins: UInt8s) -> int:
    """Fill the bins of the binned feature at `position`, and return the number of projections in use."""
    statistics, sample = binner.statistics, binner.statistics.sample
    layout, seed = sample.layout, draw_random_bits(sample.seed, position)
    first, stop = layout.first_projection[position], layout.first_projection[position + 1]
    sum_categories(statistics, layout.features[position])
    # A single tree is tree 0. Its rules are read, so it always finds the best subset of a few categories.
    uses_means = tree == 0 and statistics.n_present <= MAX_FEW_CATEGORIES
    first_interaction = layout.first_interaction[position]
    n_interactions = layout.first_interaction[position + 1] - first_interaction
    # An interaction has no gain until one of its features is split. The order by means supplies that split.
    n_axes = find_projections(
        statistics, stop - first - n_interactions, uses_means, n_interactions == 0, draw_random_bits(seed, -2)
    )
    n_ordered = n_axes + n_interactions
    _assign_folds(binner, n_ordered > 0, draw_random_bits(seed, -3))
    excludes = tree % EXCLUSION_PERIOD == EXCLUSION_PERIOD - 1 and sample.count >= MIN_EXCLUSION_ROWS
    n_used = n_ordered or int(not excludes)
    for index in range(stop - first):
        table = category_bins[layout.table_start[first + index] : layout.table_start[first + index + 1]]
        bins = row_bins[(first + index) * layout.columns.n_rows :]
        if index >= n_used:
            for row in range(layout.columns.n_rows):
                bins[row] = 0
            for category in range(len(table)):
                table[category] = 0
            continue
        if index < n_axes:
            _compute_target_keys(binner, index, layout.observed_counts[position])
            _sum_target_folds(binner, index)
            _assign_bins(binner, table, MAX_BINS, 0.5)
        elif n_interactions:
            interaction = first_interaction + index - n_axes
            estimate_slopes(statistics, layout.features[position], interaction, draw_random_bits(seed, index))
            _compute_slope_keys(binner)
            _sum_slope_folds(binner)
            _assign_bins(binner, table, MAX_BINS, 0.5)
        else:
            _assign_bins(binner, table, _draw_random_keys(binner, seed), 0.0)
        rows, categories = sample.rows, statistics.categories
        for i in range(sample.count):
            bins[np.uint64(rows[i])] = table[np.uint64(categories[i])]
        _cross_fit_rows(
            binner, statistics.prior_weights[index] if index < n_axes else SLOPE_PRIOR_WEIGHT, bins
        )
    return max(1, n_ordered)


@jit_inline
def _is_small(statistics: CategoryStatistics, category: int) -> bool:
    is_many = statistics.n_present > MAX_FEW_CATEGORIES
    return is_many and bool(get_record(statistics, category)[COUNT] < MIN_LARGE_ROWS)


@jit_inline
def _assign_folds(binner: Binner, is_ordered: bool, seed: int) -> None:
    """List the rows to cross-fit. Rows that are drawn as one group share a fold."""
    statistics, sample, first_entries = binner.statistics, binner.statistics.sample, binner.first_fold_entry
    n_small = n_entries = count = n_singletons = 0
    for i in range(statistics.n_present if is_ordered else 0):
        category = statistics.present[i]
        is_small, has_folds = _is_small(statistics, category), get_record(statistics, category)[COUNT] > 1
        first_entries[category] = (n_entries if has_folds else _SINGLETON) if is_small else _LARGE
        n_small, n_entries = n_small + is_small, n_entries + 2 * _FOLD_COUNT * (is_small & has_folds)
    for run in range(sample.n_runs if n_small else 0):
        for i in range(sample.run_start[run], sample.run_start[run + 1]):
            first_entry = first_entries[statistics.categories[i]]
            binner.cross_fitted[count], binner.runs[count], binner.fold_entries[count] = i, run, first_entry
            binner.singleton_rows[n_singletons] = sample.rows[i]
            count, n_singletons = count + (first_entry >= 0), n_singletons + (first_entry == _SINGLETON)
    for i in range(count):
        unit = sample.row_units[sample.rows[binner.cross_fitted[i]]]
        binner.fold_entries[i] += 2 * draw_random_index(draw_random_bits(seed, unit), _FOLD_COUNT)
    binner.n_cross_fitted, binner.n_fold_entries, binner.n_singletons = count, n_entries, n_singletons


@jit_inline
def _compute_target_keys(binner: Binner, projection: int, n_observed: int) -> None:
    """Put the in-bag categories and their keys in the sorter, in order.

    A rare category is out of bag in some trees, which predict the mean for it. Larger keys in the other
    trees compensate, so that the forest as a whole does not shrink the effect a second time.
    """
    statistics, sample, size = (
        binner.statistics,
        binner.statistics.sample,
        binner.statistics.sample.layout.n_dimensions,
    )
    axis, n_singletons = statistics.axes[projection * size :], 0
    for i in range(statistics.n_present):
        n_singletons += get_record(statistics, statistics.present[i])[COUNT] == 1
    in_bag_fraction = sample.count / len(sample.row_units)
    n_out_of_bag = n_observed - statistics.n_present
    singleton_factor = min(1 + n_out_of_bag / max(1, n_singletons), 1 / in_bag_fraction)
    prior_weight = statistics.prior_weights[projection] * in_bag_fraction
    for i in range(statistics.n_present):
        record = get_record(statistics, statistics.present[i])
        key = compute_dot_product(record[RESIDUALS:], axis, size) / (record[WEIGHT] + prior_weight)
        key *= singleton_factor if record[COUNT] == 1 else 1.0
        binner.sorter.keys[i], binner.sorter.items[i] = to_sort_key(key), statistics.present[i]
    sort_by_key(binner.sorter, statistics.n_present)


@jit_inline
def _compute_slope_keys(binner: Binner) -> None:
    """Put the in-bag categories and their slopes in the sorter, in order."""
    statistics = binner.statistics
    for i in range(statistics.n_present):
        category = statistics.present[i]
        binner.sorter.keys[i] = to_sort_key(statistics.estimator.slopes[category])
        binner.sorter.items[i] = category
    sort_by_key(binner.sorter, statistics.n_present)


@jit_inline
def _draw_random_keys(binner: Binner, seed: int) -> int:
    """Put the in-bag categories in the sorter in random order, and return the number of bins for them.

    Large categories stay separable, for interactions. Small ones share bins, and so fit less noise.
    """
    statistics, n_bins = binner.statistics, MAX_FEW_CATEGORIES
    for i in range(statistics.n_present):
        other = draw_random_index(draw_random_bits(seed, i), i + 1)
        binner.sorter.items[i] = binner.sorter.items[other]
        binner.sorter.items[other], binner.sorter.keys[i] = (
            statistics.present[i],
            to_sort_key(i - statistics.n_present / 2),
        )
        n_bins += not _is_small(statistics, statistics.present[i])
    return min(n_bins, MAX_BINS)


@jit_function
def _assign_bins(binner: Binner, table: UInt8s, max_bins: int, key_fraction: float) -> None:
    """Fill `table` and `edges` from the sorted keys.

    Bins have equal widths on a scale that is `key_fraction` the key and otherwise the cumulative row
    count. The key's part keeps extreme categories apart from the rest.
    """
    statistics, sorter, count = binner.statistics, binner.sorter, binner.statistics.n_present
    lowest = previous_key = from_sort_key(sorter.keys[0])
    key_scale = key_fraction / max(from_sort_key(sorter.keys[count - 1]) - lowest, 1e-300)
    row_scale, rows_before = (1 - key_fraction) / statistics.sample.count, 0.0
    last_bin, previous_slot = 0, 0
    for i in range(count):
        key, n_rows = from_sort_key(sorter.keys[i]), get_record(statistics, sorter.items[i])[COUNT]
        position = (key - lowest) * key_scale + (rows_before + n_rows / 2) * row_scale
        slot = i if count <= max_bins else min(int(position * max_bins), max_bins - 1)
        # A cross-fitted row has only its key, so small categories with equal keys must share a bin.
        if i == 0:
            previous_slot = slot
        elif slot > previous_slot and (key > previous_key or not _is_small(statistics, sorter.items[i])):
            binner.edges[last_bin] = (previous_key + key) / 2
            last_bin, previous_slot = last_bin + 1, slot
        sorter.item_buffer[i], previous_key, rows_before = last_bin, key, rows_before + n_rows
    for unused_bin in range(last_bin, MAX_BINS):
        binner.edges[unused_bin] = np.inf
    mean_bin = _find_bin(binner.edges, 0.0)
    for category in range(len(table)):
        table[category] = mean_bin
    for i in range(count):
        table[sorter.items[i]] = sorter.item_buffer[i]


@jit_inline
def _find_bin(edges: Floats, key: float) -> int:
    result, step = 0, MAX_BINS >> 1
    while step:
        result += step & -int(edges[result + step - 1] < key)
        step >>= 1
    return result


@jit_inline
def _sum_target_folds(binner: Binner, projection: int) -> None:
    """Fill `fold_sums` with the weights and the residuals along a projection's axis."""
    sample, size = binner.statistics.sample, binner.statistics.sample.layout.n_dimensions
    axis, sums = binner.statistics.axes[projection * size :], binner.fold_sums
    mean = compute_dot_product(sample.mean, axis, size)
    fill_zeros(sums, binner.n_fold_entries)
    for i in range(binner.n_cross_fitted):
        run, entry = binner.runs[i], binner.fold_entries[i]
        sums[entry] += sample.weights[run]
        sums[entry + 1] += project_target(sample, run, axis) - sample.weights[run] * mean


@jit_inline
def _sum_slope_folds(binner: Binner) -> None:
    """Fill `fold_sums` with the denominators and the numerators of the slopes."""
    estimator, sums = binner.statistics.estimator, binner.fold_sums
    fill_zeros(sums, binner.n_fold_entries)
    for i in range(binner.n_cross_fitted):
        index, entry = binner.cross_fitted[i], binner.fold_entries[i]
        score = estimator.scores[estimator.levels[index]]
        sums[entry] += estimator.weights[index] * score * score
        sums[entry + 1] += estimator.residuals[index] * score


@jit_inline
def _cross_fit_rows(binner: Binner, prior_weight: float, bins: UInt8s) -> None:
    """Overwrite the bins of the rows of small categories with the bins of their out-of-fold keys."""
    statistics, sample, sums = binner.statistics, binner.statistics.sample, binner.fold_sums
    mean_bin = _find_bin(binner.edges, 0.0)
    for i in range(binner.n_singletons):
        bins[binner.singleton_rows[i]] = mean_bin
    for i in range(binner.n_cross_fitted):
        index, weight, residual = binner.cross_fitted[i], prior_weight, 0.0
        first_entry = binner.first_fold_entry[statistics.categories[index]]
        # Subtracting the row's fold from the total would leave its target in the rounding error.
        for fold in range(_FOLD_COUNT):
            entry = first_entry + 2 * fold
            weight += sums[entry] * (entry != binner.fold_entries[i])
            residual += sums[entry + 1] * (entry != binner.fold_entries[i])
        bins[sample.rows[index]] = _find_bin(binner.edges, residual / weight)
