"""Load one tree's in-bag rows, with their scaled targets and the moments of the residuals."""

import numpy as np

from tanoak._engine.categories.plan import MAX_DIMENSIONS, CategoryLayout
from tanoak._engine.sampling import Sampler, SamplingTable, derive_tree_seed, draw_units
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.random import draw_random_bits, draw_random_index
from tanoak._jit.simd import SIMD_WIDTH
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, Int64s

#: Strata and nodes use the other counters of a tree's seed.
_SEED_COUNTER = 2**40


class TargetSample(Struct):
    """One tree's distinct in-bag rows, in *runs* of rows that have the same target and weight."""

    layout: CategoryLayout
    sampling_table: SamplingTable
    #: By row in target order. `row_weight` is empty unless drawn rows count at their weights.
    row_units: Int32s
    row_weight: Floats
    #: Whether a row counts as often as it is drawn, because the draws express its sample weight.
    counts_draws: bool
    draw_counts: Int32s
    dimension_of_statistic: Int32s
    rows: Int32s
    #: Each run's first position in `rows`, followed by `count`.
    run_start: Int32s
    #: Per run. The mean weight of a row is 1.
    weights: Floats
    #: Per run and output, the target as a dimension and a value. The value is multiplied by the weight.
    dimensions: Int32s
    values: Floats
    #: Per run, the squared length of a row's weighted residual.
    squares: Floats
    mean: Floats
    #: Of the weighted residuals, with its trace and its squared Frobenius norm.
    covariance: Floats
    variance: float = 0.0
    squared_norm: float = 0.0
    #: The row length of the matrices, in whole SIMD vectors.
    stride: int
    count: int = 0
    n_runs: int = 0
    seed: int = 0


def allocate_sample(layout: CategoryLayout, sampler: Sampler, order: Int64s) -> TargetSample:
    """Return an empty sample. `order` has the sampler's index of each row."""
    n_rows, size, sampling_table = len(order), layout.n_dimensions, sampler.sampling_table
    n_values = n_rows * layout.targets.n_outputs
    weights = (
        np.empty(0)
        if sampler.weights is None or sampler.weights_are_probabilities
        else sampler.weights[order]
    )
    stride = size + SIMD_WIDTH - 1 & -SIMD_WIDTH
    return TargetSample(
        layout=layout,
        sampling_table=sampling_table,
        row_units=sampling_table.row_units[order],
        row_weight=weights / weights.max(initial=0),
        counts_draws=sampler.is_weighted and sampler.weights_are_probabilities,
        draw_counts=np.empty(sampling_table.stratum_offsets[-1] + 1, np.int32),
        dimension_of_statistic=np.empty(layout.targets.n_statistics, np.int32),
        rows=np.empty(n_rows + 1, np.int32),
        run_start=np.empty(n_rows + 1, np.int32),
        weights=np.empty(n_rows + 1),
        dimensions=np.empty(n_values, np.int32),
        values=np.empty(n_values),
        squares=np.empty(n_rows),
        mean=np.empty(size),
        covariance=np.zeros(size * stride),
        stride=stride,
    )


@jit_function
def load_sample(sample: TargetSample, tree: int, scratch: Floats) -> None:
    """Fill `sample` for the tree with index `tree`. `scratch` has an element per dimension."""
    count = 0
    draw_units(sample.sampling_table, tree, sample.draw_counts)
    for row in range(len(sample.row_units)):
        sample.rows[count] = row
        count += sample.draw_counts[sample.row_units[row]] > 0
    sample.count, sample.seed = (
        count,
        draw_random_bits(derive_tree_seed(sample.sampling_table, tree), _SEED_COUNTER),
    )
    _find_runs(sample)
    _load_targets(sample)
    _compute_covariance(sample, scratch)


@jit_inline
def _find_runs(sample: TargetSample) -> None:
    """Fill `run_start` and `weights`."""
    n_runs, targets = 0, sample.layout.targets
    if sample.counts_draws or len(sample.row_weight):
        _find_weighted_runs(sample)
        return
    start = 0
    while start < sample.count:
        sample.run_start[n_runs], sample.weights[n_runs] = start, 1.0
        stop_row, n_runs = targets.group_end[targets.group[sample.rows[start]]], n_runs + 1
        start += 1
        while start < sample.count and sample.rows[start] < stop_row:
            start += 1
    sample.n_runs, sample.run_start[n_runs] = n_runs, sample.count


@jit_inline
def _find_weighted_runs(sample: TargetSample) -> None:
    n_runs, total, previous_group, previous_weight = 0, 0.0, -1, 0.0
    for i in range(sample.count):
        row = sample.rows[i]
        weight = sample.draw_counts[sample.row_units[row]] if sample.counts_draws else 1.0
        weight *= sample.row_weight[row] if len(sample.row_weight) else 1.0
        group = sample.layout.targets.group[row]
        sample.run_start[n_runs], sample.weights[n_runs] = i, weight
        n_runs += (group != previous_group) | (weight != previous_weight)
        total, previous_group, previous_weight = total + weight, group, weight
    sample.n_runs, sample.run_start[n_runs] = n_runs, sample.count
    for run in range(n_runs):
        sample.weights[run] = sample.weights[run] / total * sample.count


@jit_inline
def _load_targets(sample: TargetSample) -> None:
    targets, n_outputs = sample.layout.targets.values, sample.layout.targets.n_outputs
    n_statistics, seed = len(sample.dimension_of_statistic), draw_random_bits(sample.seed, -2)
    for statistic in range(n_statistics):
        is_hashed = n_statistics > MAX_DIMENSIONS
        sample.dimension_of_statistic[statistic] = (
            draw_random_index(draw_random_bits(seed, statistic), MAX_DIMENSIONS) if is_hashed else statistic
        )
    # Numbers are shifted and scaled into [-1, 1], so that their squares neither overflow nor cancel.
    spread = 1e-308
    for output in range(n_outputs):
        origin = targets[sample.rows[sample.count >> 1] * n_outputs + output] / 2
        for run in range(sample.n_runs):
            target, entry = (
                targets[sample.rows[sample.run_start[run]] * n_outputs + output],
                run * n_outputs + output,
            )
            statistic, value = (
                (int(target), 1.0) if sample.layout.is_one_hot else (output, target / 2 - origin)
            )
            sample.dimensions[entry], sample.values[entry] = sample.dimension_of_statistic[statistic], value
            spread = max(spread, abs(value))
    for run in range(sample.n_runs):
        for entry in range(run * n_outputs, (run + 1) * n_outputs):
            sample.values[entry] = sample.values[entry] / spread * sample.weights[run]


@jit_inline
def _compute_covariance(sample: TargetSample, weighted_sums: Floats) -> None:
    """Compute the moments of the weighted residuals, without expanding a one-hot target."""
    size, stride, n_outputs = sample.layout.n_dimensions, sample.stride, sample.layout.targets.n_outputs
    mean, covariance, squared_weights = sample.mean, sample.covariance, 0.0
    fill_zeros(mean, size)
    fill_zeros(weighted_sums, size)
    fill_zeros(covariance, size * stride)
    for run in range(sample.n_runs):
        squares, fraction = 0.0, (sample.run_start[run + 1] - sample.run_start[run]) / sample.count
        for entry in range(run * n_outputs, (run + 1) * n_outputs):
            dimension, value = sample.dimensions[entry], sample.values[entry]
            mean[dimension] += fraction * value
            weighted_sums[dimension] += fraction * value * sample.weights[run]
            for other in range(run * n_outputs, (run + 1) * n_outputs):
                product = value * sample.values[other]
                covariance[dimension * stride + sample.dimensions[other]] += fraction * product
                squares += product * (dimension == sample.dimensions[other])
        sample.squares[run] = squares
        squared_weights += fraction * sample.weights[run] * sample.weights[run]
    sample.variance = sample.squared_norm = 0.0
    for a in range(size):
        row = covariance[a * stride :]
        for b in range(size):
            row[b] += (squared_weights * mean[a] - weighted_sums[a]) * mean[b] - weighted_sums[b] * mean[a]
        sample.variance += row[a]
        sample.squared_norm += compute_dot_product(row, row, size)
    mean_squares = compute_dot_product(mean, mean, size)
    for run in range(sample.n_runs):
        weight = sample.weights[run]
        sample.squares[run] += weight * (weight * mean_squares - 2 * project_target(sample, run, mean))


@jit_inline
def project_target(sample: TargetSample, run: int, axis: Floats) -> float:
    """Return the dot product of `axis` and the weighted target of one row of `run`."""
    n_outputs = sample.layout.targets.n_outputs
    result = sample.values[run * n_outputs] * axis[sample.dimensions[run * n_outputs]]
    for entry in range(run * n_outputs + 1, (run + 1) * n_outputs):
        result += sample.values[entry] * axis[sample.dimensions[entry]]
    return float(result)


@jit_inline
def fill_zeros(array: Floats, size: int) -> None:
    for i in range(size):
        array[i] = 0.0


@jit_inline
def compute_dot_product(first: Floats, second: Floats, size: int) -> float:
    """Return the dot product of the first `size` elements."""
    result = float(first[0] * second[0])
    for i in range(1, size):
        result += first[i] * second[i]
    return result
