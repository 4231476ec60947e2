"""Estimate how the target depends on a categorical feature, from one tree's in-bag rows.

The model is a one-way random-effects model: a row's residual is its category's effect plus noise. Products
of the residuals of two different rows of one category estimate the variance of the effects, and are zero
on average if the feature is noise. With several dimensions, the projections are the principal axes of the
covariance of the effects.

An interaction is a rank-one model: the residual is the category's *slope* times the *score* of the partner's
level. Alternating least squares estimates both.
"""

import math

import numpy as np

from tanoak._engine.categories.interactions import count_levels, load_levels
from tanoak._engine.categories.plan import MAX_PROJECTIONS, CategoryLayout
from tanoak._engine.categories.sample import (
    TargetSample,
    allocate_sample,
    compute_dot_product,
    fill_zeros,
    project_target,
)
from tanoak._engine.sampling import Sampler
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import read_unaligned
from tanoak._jit.random import draw_random_bits, to_unit_interval
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, store_lanes
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, Int64s

#: A category's record has these sums, followed by the sum of weighted residuals in each dimension.
COUNT, WEIGHT, SQUARES, RESIDUALS = 0, 1, 2, 3
#: A feature is ordered by the target if its test statistic exceeds a number of standard errors in this range.
#: A missed effect is larger in a smaller sample, so the number grows with the square root of the row count.
_MIN_Z_SCORE, _MAX_Z_SCORE, _MAX_Z_SCORE_ROWS = 1.5, 2.5, 1600
#: A projection is dropped if its effects have less than this fraction of the largest variance.
MIN_VARIANCE_RATIO = 0.15
_POWER_ITERATIONS = 4
#: Consecutive rows increment different copies of a count, so that they do not wait for one another.
_HISTOGRAM_COPIES = 2
#: Bounds on the variance of the effects, as a fraction of the total. They keep the shrinkage finite.
_MIN_CORRELATION, _MAX_CORRELATION = 1e-6, 0.98
_NEGLIGIBLE_WEIGHT = 1e-30
#: In rows. It shrinks the slopes and the scores toward zero.
SLOPE_PRIOR_WEIGHT = 2.0
#: The iteration stops once it raises the explained sum of squares by less than this factor.
_MAX_SLOPE_ITERATIONS, _MIN_SLOPE_PROGRESS = 12, 1.02


class SlopeEstimator(Struct):
    """The workspace for one interaction. Its arrays are empty if the table has none."""

    #: Per in-bag row, the partner's level, the weight and the weighted residual.
    levels: Int32s
    weights: Floats
    residuals: Floats
    #: Per category and per level.
    slopes: Floats
    scores: Floats
    #: Per category or level, the denominator and the numerator of a regression.
    sums: Floats


class CategoryStatistics(Struct):
    """The sums of one feature's categories, and the projections that follow from them."""

    sample: TargetSample
    estimator: SlopeEstimator
    #: Each in-bag row's category. Missing values are the last category.
    categories: Int32s
    records: Floats
    histogram: Int32s
    #: The categories that have in-bag rows.
    present: Int32s
    effect_covariance: Floats
    #: Per projection, its unit vector, and the weight of the prior that shrinks its effects toward zero.
    axes: Floats
    prior_weights: Floats
    scratch: Floats
    n_present: int = 0


def allocate_statistics(layout: CategoryLayout, sampler: Sampler, order: Int64s) -> CategoryStatistics:
    """Return one thread's workspace. `order` has the sampler's index of each row."""
    sample = allocate_sample(layout, sampler, order)
    n_rows, size, stride = len(order), layout.n_dimensions, sample.stride
    n_categories = int(layout.columns.n_categories.max()) + 1
    return CategoryStatistics(
        sample=sample,
        estimator=_allocate_estimator(layout),
        categories=np.empty(n_rows, np.int32),
        records=np.zeros(n_categories * (RESIDUALS + size) + SIMD_WIDTH),
        histogram=np.zeros(_HISTOGRAM_COPIES * n_categories, np.int32),
        present=np.empty(n_categories, np.int32),
        effect_covariance=np.zeros(size * stride),
        axes=np.empty(MAX_PROJECTIONS * size),
        prior_weights=np.empty(MAX_PROJECTIONS),
        scratch=np.zeros(stride),
    )


def _allocate_estimator(layout: CategoryLayout) -> SlopeEstimator:
    n_rows = n_levels = 0
    if len(layout.partners):
        n_rows, n_levels = layout.columns.n_rows, int(count_levels(layout.columns.n_categories).max())
    return SlopeEstimator(
        levels=np.empty(n_rows, np.int32),
        weights=np.empty(n_rows),
        residuals=np.empty(n_rows),
        slopes=np.empty(n_levels),
        scores=np.empty(n_levels),
        sums=np.empty(2 * n_levels),
    )


@jit_inline
def get_record(statistics: CategoryStatistics, category: int) -> Floats:
    """Return one category's sums."""
    return statistics.records[category * (RESIDUALS + statistics.sample.layout.n_dimensions) :]


@jit_inline
def _add_rows(statistics: CategoryStatistics, category: int, run: int, count: int) -> None:
    sample, record, n_outputs = (
        statistics.sample,
        get_record(statistics, category),
        statistics.sample.layout.targets.n_outputs,
    )
    record[COUNT] += count
    record[WEIGHT] += count * sample.weights[run]
    record[SQUARES] += count * sample.squares[run]
    record[RESIDUALS + sample.dimensions[run * n_outputs]] += count * sample.values[run * n_outputs]
    for entry in range(run * n_outputs + 1, (run + 1) * n_outputs):
        record[RESIDUALS + sample.dimensions[entry]] += count * sample.values[entry]


@jit_function
def sum_categories(statistics: CategoryStatistics, feature: int) -> None:
    """Fill `categories`, `records` and `present` for the loaded sample."""
    sample, columns = statistics.sample, statistics.sample.layout.columns
    size, n_categories = sample.layout.n_dimensions, columns.n_categories[feature] + 1
    column, width = columns.ranks_by_column[columns.column_start[feature] :], columns.rank_bytes[feature]
    rows, categories, histogram, mask = (
        sample.rows,
        statistics.categories,
        statistics.histogram,
        (1 << min(31, 8 * width)) - 1,
    )
    fill_zeros(statistics.records, n_categories * (RESIDUALS + size))
    for run in range(sample.n_runs):
        start, stop = sample.run_start[run], sample.run_start[run + 1]
        if stop - start < 2 * n_categories:
            for i in range(start, stop):
                category = categories[i] = read_unaligned(np.int32, column, rows[i] * width) & mask
                _add_rows(statistics, category, run, 1)
            continue
        for i in range(start, stop):
            category = categories[i] = read_unaligned(np.int32, column, rows[i] * width) & mask
            histogram[_HISTOGRAM_COPIES * category + (i & _HISTOGRAM_COPIES - 1)] += 1
        for category in range(n_categories):
            count = 0
            for entry in range(_HISTOGRAM_COPIES * category, _HISTOGRAM_COPIES * (category + 1)):
                count, histogram[entry] = count + histogram[entry], 0
            _add_rows(statistics, category, run, count)
    n_present = 0
    for category in range(n_categories):
        record = get_record(statistics, category)
        # One dimension is the usual case, and skips the setup of a vectorized loop.
        record[RESIDUALS] -= record[WEIGHT] * sample.mean[0]
        for dimension in range(1, size):
            record[RESIDUALS + dimension] -= record[WEIGHT] * sample.mean[dimension]
        statistics.present[n_present] = category
        n_present += record[COUNT] > 0
    statistics.n_present = n_present


@jit_function
def find_projections(
    statistics: CategoryStatistics, max_count: int, uses_means: bool, is_tested: bool, seed: int
) -> int:
    """Fill `axes` and `prior_weights` and return their count, which is 0 if the feature may be noise.

    With `uses_means` the category means are taken as they are, without the test or the shrinkage.
    Without `is_tested` they are shrunk, but need not be significant.
    """
    sample, size = statistics.sample, statistics.sample.layout.n_dimensions
    noise = 0.0 if uses_means else _test_categories(statistics, is_tested)
    if noise != noise:
        return 0
    _estimate_effect_covariance(statistics, noise, 1 if uses_means else 2)
    largest = 0.0
    for index in range(max_count):
        axis = statistics.axes[index * size :]
        _find_axis(statistics, index, draw_random_bits(seed, index))
        variance = _compute_quadratic_form(statistics, statistics.effect_covariance, axis)
        if index and not variance > MIN_VARIANCE_RATIO * largest:
            return index
        largest = max(largest, variance)
        correlation = variance / max(_compute_quadratic_form(statistics, sample.covariance, axis), 1e-300)
        correlation = min(max(correlation, _MIN_CORRELATION), _MAX_CORRELATION)
        statistics.prior_weights[index] = _NEGLIGIBLE_WEIGHT if uses_means else 1 / correlation - 1
    return max_count


@jit_inline
def _test_categories(statistics: CategoryStatistics, is_tested: bool) -> float:
    """Return the multiple of the covariance that noise adds between categories; NaN if it may be all."""
    sample, size = statistics.sample, statistics.sample.layout.n_dimensions
    between = within = degrees = 0.0
    for i in range(statistics.n_present):
        record = get_record(statistics, statistics.present[i])
        if record[COUNT] > 1:
            between += compute_dot_product(record[RESIDUALS:], record[RESIDUALS:], size) / record[COUNT]
            within += record[SQUARES] / record[COUNT]
            degrees += 1 - 1 / record[COUNT]
    # Centering makes the residuals of two rows correlate by -1 / count.
    within -= sample.variance * (1 - statistics.n_present / sample.count)
    degrees *= 1 - 1 / statistics.n_present
    null_variance = 2 * degrees * sample.squared_norm
    # With several dimensions a false positive adds several projections, so the threshold stays high.
    size_ratio = min(sample.count / _MAX_Z_SCORE_ROWS, 1.0) if size == 1 else 1.0
    z_score = max(_MIN_Z_SCORE, _MAX_Z_SCORE * math.sqrt(size_ratio))
    is_significant = between - within > z_score * math.sqrt(null_variance) > 0
    return within / sample.variance if is_significant or not is_tested else math.nan


@jit_inline
def _estimate_effect_covariance(statistics: CategoryStatistics, noise: float, min_rows: int) -> None:
    """Fill `effect_covariance` from the categories of at least `min_rows` rows."""
    sample, size, result = (
        statistics.sample,
        statistics.sample.layout.n_dimensions,
        statistics.effect_covariance,
    )
    degrees = max(1, sample.count - statistics.n_present)
    fill_zeros(result, size * sample.stride)
    _add_scaled(result, sample.covariance, -noise / degrees, size * sample.stride)
    for i in range(statistics.n_present):
        record = get_record(statistics, statistics.present[i])
        scale = 1 / (record[COUNT] * degrees)
        for a in range(size if record[COUNT] >= min_rows else 0):
            _add_scaled(result[a * sample.stride :], record[RESIDUALS:], scale * record[RESIDUALS + a], size)


@jit_inline
def _find_axis(statistics: CategoryStatistics, index: int, seed: int) -> None:
    """Run power iteration, orthogonal to the earlier axes. Its random start varies the axes among trees."""
    size, product = statistics.sample.layout.n_dimensions, statistics.scratch
    axis = statistics.axes[index * size :]
    for a in range(size):
        product[a] = to_unit_interval(draw_random_bits(seed, a)) - 0.5 if size > 1 else 1.0
    for iteration in range(_POWER_ITERATIONS + 1 if size > 1 else 1):
        if iteration:
            _multiply_symmetric(statistics, statistics.effect_covariance, axis)
        for earlier in range(index):
            overlap = compute_dot_product(product, statistics.axes[earlier * size :], size)
            for a in range(size):
                product[a] -= overlap * statistics.axes[earlier * size + a]
        scale = 1 / max(math.sqrt(compute_dot_product(product, product, size)), 1e-300)
        for a in range(size):
            axis[a] = product[a] * scale


@jit_inline
def _add_scaled(target: Floats, source: Floats, factor: float, size: int) -> None:
    """Add a multiple of `source` to `target`, which is padded to whole SIMD vectors."""
    for i in range(0, size, SIMD_WIDTH):
        store_lanes(target, i, load_lanes(target, i) + load_lanes(source, i) * factor)


@jit_function
def _multiply_symmetric(statistics: CategoryStatistics, matrix: Floats, vector: Floats) -> None:
    """Leave the product in `scratch`."""
    size, stride = statistics.sample.layout.n_dimensions, statistics.sample.stride
    for i in range(0, size, SIMD_WIDTH):
        total = load_lanes(matrix, i) * vector[0]
        for a in range(1, size):
            total += load_lanes(matrix, a * stride + i) * vector[a]
        store_lanes(statistics.scratch, i, total)


@jit_inline
def _compute_quadratic_form(statistics: CategoryStatistics, matrix: Floats, vector: Floats) -> float:
    _multiply_symmetric(statistics, matrix, vector)
    return compute_dot_product(statistics.scratch, vector, statistics.sample.layout.n_dimensions)


@jit_function
def estimate_slopes(statistics: CategoryStatistics, feature: int, interaction: int, seed: int) -> None:
    """Fill `statistics.estimator` for an interaction of the feature that `sum_categories` summed last."""
    sample, estimator, categories = statistics.sample, statistics.estimator, statistics.categories
    columns, partner, n_rows = sample.layout.columns, sample.layout.partners[interaction], sample.count
    levels, slopes, scores, axis = estimator.levels, estimator.slopes, estimator.scores, statistics.scratch
    n_categories = columns.n_categories[feature] + 1
    n_levels = load_levels(columns, partner, sample.rows, n_rows, levels)
    fill_zeros(axis, sample.layout.n_dimensions)
    axis[sample.dimension_of_statistic[sample.layout.partner_statistics[interaction]]] = 1.0
    for run in range(sample.n_runs):
        target = project_target(sample, run, axis)
        for i in range(sample.run_start[run], sample.run_start[run + 1]):
            estimator.weights[i], estimator.residuals[i] = sample.weights[run], target
    # The second pass over the categories removes what they absorbed of the partner's main effect.
    _subtract_means(estimator, n_rows, categories, n_categories)
    _subtract_means(estimator, n_rows, levels, n_levels)
    _subtract_means(estimator, n_rows, categories, n_categories)
    # The effect of a number is most often monotonic.
    is_categorical, previous = columns.n_categories[partner] > 0, 0.0
    for level in range(n_levels):
        scores[level] = to_unit_interval(draw_random_bits(seed, level)) if is_categorical else level
    for iteration in range(_MAX_SLOPE_ITERATIONS):
        if iteration:
            _estimate_slopes(estimator, n_rows, categories, slopes, levels, scores, n_levels)
        _standardize_scores(estimator, n_rows, levels, scores, n_levels)
        explained = _estimate_slopes(estimator, n_rows, levels, scores, categories, slopes, n_categories)
        if explained < _MIN_SLOPE_PROGRESS * previous or iteration == _MAX_SLOPE_ITERATIONS - 1:
            return
        previous = explained
        _standardize_scores(estimator, n_rows, categories, slopes, n_categories)


@jit_function
def _subtract_means(estimator: SlopeEstimator, n_rows: int, groups: Int32s, n_groups: int) -> None:
    sums, weights, residuals = estimator.sums, estimator.weights, estimator.residuals
    fill_zeros(sums, 2 * n_groups)
    for i in range(n_rows):
        sums[2 * groups[i]] += weights[i]
        sums[2 * groups[i] + 1] += residuals[i]
    for group in range(n_groups):
        sums[2 * group + 1] /= sums[2 * group] + _NEGLIGIBLE_WEIGHT
    for i in range(n_rows):
        residuals[i] -= weights[i] * sums[2 * groups[i] + 1]


@jit_function
def _standardize_scores(
    estimator: SlopeEstimator, n_rows: int, groups: Int32s, values: Floats, n_groups: int
) -> None:
    """Give the groups' `values` the weighted mean 0 and variance 1 over the rows."""
    total = squares = 0.0
    for i in range(n_rows):
        total += estimator.weights[i] * values[groups[i]]
        squares += estimator.weights[i] * values[groups[i]] * values[groups[i]]
    mean = total / n_rows
    scale = 1 / math.sqrt(max(squares / n_rows - mean * mean, _NEGLIGIBLE_WEIGHT))
    for group in range(n_groups):
        values[group] = (values[group] - mean) * scale


@jit_function
def _estimate_slopes(
    estimator: SlopeEstimator,
    n_rows: int,
    factor_groups: Int32s,
    factors: Floats,
    groups: Int32s,
    coefficients: Floats,
    n_groups: int,
) -> float:
    """Regress each group's residuals on the rows' `factors`, and return the explained sum of squares."""
    sums, explained = estimator.sums, 0.0
    fill_zeros(sums, 2 * n_groups)
    for i in range(n_rows):
        factor = factors[factor_groups[i]]
        sums[2 * groups[i]] += estimator.weights[i] * factor * factor
        sums[2 * groups[i] + 1] += estimator.residuals[i] * factor
    for group in range(n_groups):
        coefficients[group] = sums[2 * group + 1] / (sums[2 * group] + SLOPE_PRIOR_WEIGHT)
        explained += coefficients[group] * sums[2 * group + 1]
    return explained
