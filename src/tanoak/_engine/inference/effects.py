"""Treatment effects and their standard errors, from a forest whose leaves hold *moments*.

The moments of a row are its weight times 1, `t`, `y`, `t * t` and `t * y`, for the treatment `t` and the
outcome `y`. Their mean over the trees defines a weighted regression of `y` on `t`, whose slope is
the effect.
"""

import numpy as np
from scipy.special import erfcx

from tanoak._engine.inference.predict import MAX_LEAVES_PER_BATCH, predict_leaves
from tanoak._engine.nested_sampling import NestedSampler
from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import LEAF, Forest
from tanoak._utils.arrays import Bools, Floats, Int32s, Int64s
from tanoak._utils.thread_pool import run_for_each, split_range
from tanoak._utils.typing import FeatureMatrix

N_MOMENTS = 5
_MAX_IMPORTANCE_DEPTH = 4
#: A variance below this fraction of the mean square is rounding error.
_NEGLIGIBLE_VARIANCE = 1e-12


def compute_moments(treatment: Floats, outcome: Floats, weights: Floats) -> Floats:
    """Return the moments of each row."""
    terms = np.ones(len(weights)), treatment, outcome, treatment * treatment, treatment * outcome
    return np.asarray(np.column_stack(terms) * weights[:, None])


def compute_split_frequencies(forest: Forest) -> Floats:
    """Return each feature's share of the splits at the first depths, weighted by the inverse squared depth.

    Deep splits mostly follow noise. Impurity would favor them, because a small leaf has a noisy effect.
    """
    arrays, shares = forest.arrays, np.zeros(len(forest.category_counts))
    nodes = roots = forest.starts[:-1, 0]
    for depth in range(1, _MAX_IMPORTANCE_DEPTH + 1):
        is_split = arrays.feature[nodes] != LEAF
        nodes, roots = nodes[is_split], roots[is_split]
        shares += np.bincount(arrays.feature[nodes], minlength=len(shares)) / max(len(nodes), 1) / depth**2
        left = roots + arrays.child[nodes]
        nodes, roots = np.concatenate([left, left + 1]), np.tile(roots, 2)
    return shares / (shares.sum() or 1.0)


def solve_effects(means: Floats) -> Floats:
    """Return the effect for each row of mean moments; NaN where the treatment does not vary."""
    treatment, outcome, product, variance = _normalize_moments(means)
    return (product - treatment * outcome) / variance


def estimate_standard_errors(
    forest: Forest, X: FeatureMatrix, means: Floats, threads: int, pair_sampler: NestedSampler | None = None
) -> Floats:
    """Return the standard error of `solve_effects(means)`, where `means` are the mean moments of `X`.

    The two trees of a pair share a half-sample, so the variance between pairs is the sampling variance of the
    forest plus the noise of a pair, which the differences within pairs measure. With `pair_sampler`, a row
    uses only the pairs for which it is out of bag.
    """
    n_rows, gradients = X.shape[0], _compute_gradients(means)
    sums = np.zeros((n_rows, 3))

    def add_pairs(pairs: slice) -> None:
        is_whole = pairs.stop - pairs.start == len(forest) // 2
        batch = forest if is_whole else forest.slice_trees(2 * pairs.start, 2 * pairs.stop)
        trees = range(2 * pairs.start, 2 * pairs.stop, 2)
        is_in_bag = pair_sampler.mark_rows(trees) if pair_sampler else np.zeros((len(trees), n_rows), bool)
        nodes, leaves = batch.arrays, predict_leaves(batch, X, threads)
        arrays = batch.starts, nodes.value_row, nodes.values, leaves, is_in_bag, gradients, sums
        run_for_each(
            lambda rows: _add_pair_squares(*arrays, rows.start, rows.stop),
            split_range(n_rows, max(64, -(-n_rows // threads))),
            threads,
        )

    for pairs in split_range(len(forest) // 2, max(4, MAX_LEAVES_PER_BATCH // (2 * n_rows))):
        add_pairs(pairs)
    n_pairs = np.where(sums[:, 0] > 1, sums[:, 0], np.nan)
    between, within = sums[:, 1] / (n_pairs - 1), sums[:, 2] / n_pairs
    # The last term is the Monte Carlo error of a finite number of trees.
    return np.asarray(np.sqrt(_subtract_noise(between, within, n_pairs) + between / n_pairs))


def _normalize_moments(means: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the means of `t`, `y` and `t * y`, and the variance of `t`, which is NaN if it is zero."""
    treatment, outcome, square, product = means[:, 1:].T / means[:, 0]
    variance = square - treatment * treatment
    return treatment, outcome, product, np.where(variance > _NEGLIGIBLE_VARIANCE * square, variance, np.nan)


def _compute_gradients(means: Floats) -> Floats:
    """Return the gradient of the effect with respect to the moments. It is orthogonal to `means`."""
    treatment, outcome, _, variance = _normalize_moments(means)
    effect = solve_effects(means)
    intercept = outcome - effect * treatment
    # These are the coefficients of the moments in (t - mean t) * (y - intercept - effect * t).
    terms = treatment * intercept, treatment * effect - intercept, -treatment, -effect, np.ones(len(means))
    return np.asarray(np.column_stack(terms) / (variance * means[:, 0])[:, None])


def _subtract_noise(between: Floats, within: Floats, n_pairs: Floats) -> Floats:
    """Return the posterior mean of `between - within`, under a flat prior on the positive numbers."""
    error = np.maximum(between, within) * np.sqrt(2 / n_pairs)
    ratio = (between - within) / np.maximum(error, np.finfo(float).tiny)
    # This is the mean of a truncated normal distribution. `erfcx` keeps its far tail accurate.
    return np.asarray(error * (ratio + np.sqrt(2 / np.pi) / erfcx(-ratio / np.sqrt(2))))


@jit_kernel
def _add_pair_squares(
    starts: Int64s,
    value_row: Int32s,
    values: Floats,
    leaves: Int32s,
    is_in_bag: Bools,
    gradients: Floats,
    sums: Floats,
    first_row: int,
    stop_row: int,
) -> None:
    """Add to `sums` each pair's count, and the squared half sum and half difference of its influences."""
    for row in range(first_row, stop_row):
        count, between, within = sums[row, 0], sums[row, 1], sums[row, 2]
        for pair in range(len(is_in_bag)):
            first = starts[2 * pair, 1] + value_row[starts[2 * pair, 0] + leaves[row, 2 * pair]]
            second = starts[2 * pair + 1, 1] + value_row[starts[2 * pair + 1, 0] + leaves[row, 2 * pair + 1]]
            first_influence = second_influence = 0.0
            for moment in range(N_MOMENTS):
                first_influence += gradients[row, moment] * values[first, moment]
                second_influence += gradients[row, moment] * values[second, moment]
            is_used = 1.0 - is_in_bag[pair, row]
            count += is_used
            between += is_used * ((first_influence + second_influence) / 2) ** 2
            within += is_used * ((first_influence - second_influence) / 2) ** 2
        sums[row, 0], sums[row, 1], sums[row, 2] = count, between, within
