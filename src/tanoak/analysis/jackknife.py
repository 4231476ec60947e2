"""Standard errors of a forest's predictions by the infinitesimal jackknife (Wager, Hastie and Efron, 2014).

A *unit* is what the bootstrap draws: a row or a group. The variance of a prediction is the sum over the
units of the squared covariance, across trees, between the unit's draw count and the tree's prediction. That
is a quadratic form in the trees' predictions, whose matrix does not grow with the number of units.

Unless there are about as many trees as units, the unbiased estimate is noisy and often negative. It is
therefore replaced by its posterior mean. The prior is learned from training rows, so that a row's result
does not depend on the other rows that are predicted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from tanoak._engine.inference.predict import MAX_LEAVES_PER_BATCH, predict_leaves
from tanoak._engine.sampling import Sampler
from tanoak._utils.arrays import Array, Bools, Floats, Int64s
from tanoak._utils.thread_pool import map_ordered, split_range
from tanoak._utils.typing import ColumnLike, FeatureMatrix, TableLike
from tanoak.analysis._fitted_model import FittedModel
from tanoak.analysis.curves import accumulate_leaves
from tanoak.estimators import BaseForest, TrainingData
from tanoak.estimators._prediction import apply_calibrators, get_calibrators, split_outputs

_MIN_TREE_COUNT = 10
#: The number of draw counts that are held at a time, most in one byte each.
_MAX_DRAW_COUNTS = 2**28
_MAX_REFERENCE_ROWS = 2000
#: A typical variance of a forest's prediction, relative to the variance among its trees.
_TYPICAL_VARIANCE_RATIO = 0.1
_DIFFERENCE_STEP = 1e-7


class _CountProducts(NamedTuple):
    """The products of the trees' centered draw counts, summed over the units."""

    #: Of shape (n_trees, n_trees), or with fewer units than trees its factor of shape (n_trees, n_units).
    matrix: Floats
    #: The sums over the units of the variances of their counts, and of the squares of those variances.
    total_variance: float
    total_squared_variance: float


class _RatioEstimates(NamedTuple):
    """Unbiased estimates of the variance of a forest's prediction, relative to `tree_variance`."""

    ratio: Floats
    #: The standard deviation of the Monte Carlo error of `ratio`.
    noise: Floats
    tree_variance: Floats


def predict_standard_errors(
    forest: BaseForest,
    X: TableLike,
    y: ColumnLike,
    X_new: TableLike,
    *,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Floats | list[Floats]:
    """Estimate how much each prediction would vary if the forest were fitted on another sample.

    The estimate is the infinitesimal jackknife, corrected for the finite number of trees. It includes
    neither the bias of the forest nor the noise of a new target.

    Parameters
    ----------
    forest : fitted tanoak forest
        Fitted with ``bootstrap=True`` and at least 10 trees. More trees make the estimate more precise.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The training features, as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The training target, as passed to ``fit``.
    X_new : array-like, sparse matrix or dataframe of shape (n_new, n_features)
        The samples to predict.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``. The groups are then the independent observations.

    Returns
    -------
    standard_errors : ndarray, or a list of them
        In the shape of ``predict(X_new)`` for a regressor, and of ``predict_proba(X_new)`` for a
        classifier. For a target of times they are in seconds.
    """
    model = FittedModel(forest)
    data, tree_count = model.encode_training_data(X, y, sample_weight, groups), len(model.forest)
    if tree_count < _MIN_TREE_COUNT:
        raise ValueError(
            f"forest has {tree_count} trees, but standard errors need at least {_MIN_TREE_COUNT}. "
            "Increase n_estimators."
        )
    matrix = model.encode_input(X_new)
    products = _compute_count_products(data.sampler, tree_count, model.n_threads)
    prior_mean = _estimate_mean_ratio(model, data, products)
    chunks = []
    for _, outputs in _iterate_tree_outputs(model, matrix):
        deviations = _compute_deviations(model, outputs)
        # Squares of the deviations must neither overflow nor underflow.
        scale = np.maximum(np.abs(deviations).max(axis=0), np.finfo(float).tiny)
        estimates = _estimate_ratios(deviations / scale, np.array(tree_count), products)
        ratio = _compute_posterior_mean(estimates.ratio, estimates.noise, prior_mean)
        # The second term is the variance that the random choice of trees adds.
        chunks.append(scale * np.sqrt(estimates.tree_variance * (ratio + 1 / tree_count)))
    errors = np.concatenate(chunks)
    if model.schema.classes and model.forest.n_outputs > 1:
        return split_outputs(model.forest, errors)
    return errors[:, 0] if model.has_scalar_output else errors


def _iterate_scaled_counts(sampler: Sampler, tree_count: int, threads: int) -> Iterator[Floats]:
    """Yield centered draw counts of shape (n_trees, n_units), for a few units at a time.

    The formula assumes Poisson counts, whose variance equals their mean. Scaling by the ratio of the two
    extends it to the other samplers: without replacement, this is the usual 1 / (1 - sample fraction).
    """
    rows = np.arange(sampler.n_rows) if sampler.weights is None else np.flatnonzero(sampler.weights)
    if sampler.groups is not None:
        rows = rows[np.unique(sampler.groups[rows], return_index=True)[1]]
    for block in split_range(len(rows), max(1, _MAX_DRAW_COUNTS // tree_count)):

        def draw_counts(tree: int, units: Int64s = rows[block]) -> Array:
            counts = sampler.count_draws(tree)[units]
            return counts.astype(np.min_scalar_type(counts.max()))

        counts = list(map_ordered(draw_counts, range(tree_count), threads))
        means = sum(counts, np.zeros(len(counts[0]))) / tree_count
        variances = sum((np.square(tree_counts - means) for tree_counts in counts), 0.0) / (tree_count - 1)
        pools = _pool_similar_units(sampler, rows[block])
        pooled_variances = np.bincount(pools, variances)
        scales = (np.bincount(pools, means) / np.where(pooled_variances, pooled_variances, np.inf))[pools]
        for units in split_range(len(means), max(256, MAX_LEAVES_PER_BATCH // tree_count)):
            yield (np.array([tree_counts[units] for tree_counts in counts]) - means[units]) * scales[units]


def _pool_similar_units(sampler: Sampler, rows: Int64s) -> Int64s:
    """Label the units so that those with one label have about the same distribution of draw counts."""
    keys = np.zeros(len(rows)) if sampler.strata is None else sampler.strata[rows].astype(np.float64)
    if sampler.weights is not None and sampler.weights_are_probabilities:
        keys += np.frexp(sampler.weights[rows])[1] * (keys.max() + 1)
    return np.unique(keys, return_inverse=True)[1]


def _compute_count_products(sampler: Sampler, tree_count: int, threads: int) -> _CountProducts:
    is_factored = sampler.n_rows < tree_count
    matrix = np.zeros((tree_count, 0 if is_factored else tree_count))
    total_variance = total_squared_variance = 0.0
    for counts in _iterate_scaled_counts(sampler, tree_count, threads):
        if is_factored:
            matrix = np.hstack([matrix, counts])
        else:
            matrix += counts @ counts.T
        variances = np.einsum("tu,tu->u", counts, counts) / (tree_count - 1)
        total_variance += variances.sum()
        total_squared_variance += variances @ variances
    return _CountProducts(matrix, total_variance, total_squared_variance)


def _iterate_tree_outputs(model: FittedModel, X: FeatureMatrix) -> Iterator[tuple[slice, Floats]]:
    """Yield a batch of rows and their leaf values, of shape (n_trees, n_rows, n_values)."""
    trees, width = list(model.forest), model.forest.value_width
    for rows in split_range(X.shape[0], max(1, MAX_LEAVES_PER_BATCH // (len(trees) * width))):
        leaves = np.ascontiguousarray(predict_leaves(model.forest, X[rows], model.n_threads).T)
        outputs = np.zeros((*leaves.shape, width))
        for arguments in zip(trees, leaves, outputs, strict=True):
            accumulate_leaves(*arguments)
        yield rows, outputs


def _compute_deviations(model: FittedModel, outputs: Floats) -> Floats:
    """Center the leaf values over the trees, and apply the derivative of the calibrators."""
    # Subtracting one tree makes the deviations exactly zero where all trees agree.
    deviations: Floats = outputs - outputs[0]
    deviations -= deviations.mean(axis=0)
    if not get_calibrators(model.estimator):
        return deviations
    points = outputs.mean(axis=0) + _DIFFERENCE_STEP * deviations
    calibrated = apply_calibrators(model.estimator, points.reshape(-1, points.shape[2])).reshape(points.shape)
    deviations = (calibrated - calibrated[0]) / _DIFFERENCE_STEP
    return np.asarray(deviations - deviations.mean(axis=0))


def _estimate_ratios(deviations: Floats, tree_counts: Array, products: _CountProducts) -> _RatioEstimates:
    """Apply the jackknife along the first axis, to `tree_counts` trees. The others deviate by 0."""
    squares = np.square(deviations)
    sum_squares, degrees = squares.sum(axis=0), tree_counts - 1
    denominator = np.where(sum_squares, sum_squares, 1.0)
    projected = np.tensordot(products.matrix, deviations, (0, 0))
    quadratic_form = (projected * (deviations if projected.shape == deviations.shape else projected)).sum(0)
    # The subtracted term is the expectation for predictions that are independent of the counts.
    ratio = (quadratic_form / denominator - products.total_variance) / degrees
    pair_fraction = 1 - np.square(squares / denominator).sum(axis=0)
    noise = np.sqrt(2 * products.total_squared_variance * pair_fraction) / degrees
    return _RatioEstimates(ratio, noise, sum_squares / degrees)


def _estimate_mean_ratio(model: FittedModel, data: TrainingData, products: _CountProducts) -> float:
    """Average the ratio over training rows, which are like new rows to the trees that did not draw them."""
    sampler, mask = data.sampler, data.nonzero_weight_mask
    rows = np.arange(sampler.n_rows) if mask is None else np.flatnonzero(mask)
    rows = np.random.default_rng(sampler.seed).permutation(rows)[:_MAX_REFERENCE_ROWS]
    is_oob: Bools = np.array([sampler.count_draws(tree)[rows] == 0 for tree in range(len(model.forest))])
    is_usable = is_oob.sum(axis=0) > 2
    rows, is_oob = rows[is_usable], is_oob[:, is_usable, None]
    if not len(rows):
        return _TYPICAL_VARIANCE_RATIO
    scale = 1.0 if model.schema.classes else np.maximum(np.abs(data.y[rows]).max(), np.finfo(float).tiny)
    # A row's own unit has a constant count among those trees.
    products = products._replace(
        total_variance=products.total_variance - products.total_squared_variance / products.total_variance
    )
    weighted_sums, weights = [], []
    for batch, outputs in _iterate_tree_outputs(model, data.X[rows]):
        used = is_oob[:, batch]
        deviations = (outputs - outputs.mean(axis=0, where=used)) * used / scale
        estimates = _estimate_ratios(deviations, used.sum(axis=0), products)
        weighted_sums.append((estimates.ratio * estimates.tree_variance).sum(axis=1))
        weights.append(estimates.tree_variance.sum(axis=1))
    row_sums, row_weights = np.concatenate(weighted_sums), np.concatenate(weights)
    if not (total_weight := row_weights.sum()):
        return _TYPICAL_VARIANCE_RATIO
    mean = row_sums.sum() / total_weight
    noise = np.linalg.norm(row_sums - mean * row_weights) / total_weight
    return float(_compute_posterior_mean(mean, noise, _TYPICAL_VARIANCE_RATIO))


def _compute_posterior_mean(estimate: Floats | float, noise: Floats | float, prior_mean: float) -> Floats:
    """Return the mean of an exponentially distributed value, given an `estimate` with Gaussian `noise`."""
    noise = np.maximum(noise, 1e-9)
    # The posterior is a normal distribution that is truncated at zero.
    location = estimate / noise - noise / prior_mean
    # Far below zero the two terms cancel, and their sum tends to -1 / location.
    tail = np.maximum(location, -1e4)
    means = (tail + np.sqrt(2 / np.pi) / erfcx(-tail / np.sqrt(2))) * 1e4 / np.maximum(-location, 1e4)
    return np.asarray(noise * means)
