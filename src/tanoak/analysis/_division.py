"""Divide the SHAP values of an affine map's outputs among its inputs, preserving their sum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import split_range

#: A slope costs two predictions, so each row measures those of the outputs that matter most to it.
_MAX_SLOPES_PER_ROW = 128
_PREDICTIONS_PER_BATCH = 2048

#: Maps row indices, and a replacement for those rows of a stage's output, to the model's margins.
type Downstream = Callable[[Array, Any], Floats]


class AffineTrace(NamedTuple):
    """An affine map on the explained rows, and the rest of the model."""

    inputs: Floats
    weights: Floats
    outputs: Floats
    downstream: Downstream


def draw_orders(n_donors: int, n_players: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the donor of each path, and its order of the players: a random order and then its reverse."""
    orders = rng.permuted(np.tile(np.arange(n_players), (n_donors, 1)), axis=1)
    return np.tile(np.arange(n_donors), 2), np.vstack([orders, orders[:, ::-1]])


def spread_difference(values: Floats, difference: Floats) -> Floats:
    """Add `difference` to the sum of each row's `values`, in proportion to their magnitudes."""
    magnitudes = np.abs(values).sum(axis=2, keepdims=True)
    totals = magnitudes.sum(axis=1, keepdims=True)
    shares = np.full_like(magnitudes, 1 / values.shape[1])
    return values + np.divide(magnitudes, totals, out=shares, where=totals > 0) * difference


def divide_by_sampling(
    trace: AffineTrace, groups: Array, donors: Floats, rng: np.random.Generator, values: Floats
) -> Floats:
    """Return values for the `groups` of inputs, by permutation sampling against the input rows `donors`."""
    inputs, weights, outputs, downstream = trace
    n_rows, n_groups = len(inputs), int(groups.max()) + 1
    path_donors, orders = draw_orders(len(donors), n_groups, rng)
    membership = groups == np.arange(n_groups)[:, None]
    donor_terms = (donors[:, None] * membership) @ weights
    sums = np.zeros((n_rows, n_groups, values.shape[2]))
    for batch in split_range(n_rows, max(1, _PREDICTIONS_PER_BATCH // orders.size)):
        rows = np.arange(batch.start, batch.stop)
        # Each path replaces one group after another by the donor's, so its first point is the row itself.
        changes = donor_terms[path_donors] - ((inputs[batch, None] * membership) @ weights)[:, None]
        steps = changes[:, np.arange(len(orders))[:, None], orders].cumsum(axis=2)
        points = (outputs[batch, None, None] + steps).reshape(-1, weights.shape[1])
        margins = downstream(np.append(rows, rows.repeat(orders.size)), np.vstack([outputs[batch], points]))
        paths = margins[len(rows) :].reshape(len(rows), *orders.shape, -1)
        starts = np.broadcast_to(margins[: len(rows), None, None], paths[:, :, :1].shape)
        gains = -np.diff(paths, axis=2, prepend=starts)
        sums[batch] = gains[:, np.arange(len(orders))[:, None], orders.argsort(axis=1)].mean(axis=1)
    return spread_difference(sums, (values.sum(axis=1) - sums.sum(axis=1))[:, None])


def divide_by_rescaling(trace: AffineTrace, center: Floats, values: Floats) -> Floats:
    """Return values for the inputs from the terms `(inputs[:, j] - center[j]) * weights[j, k]` of output `k`.

    The rescale rule multiplies each term by the output's value over the sum of its terms. That ratio is
    unbounded where the terms cancel, so it is shrunk toward the model's slope, and the rest of the value is
    divided in proportion to the squared terms. For a linear model the result is exact.
    """
    deltas, weights = trace.inputs - center, trace.weights
    # The floor divides the values of a row that equals the center by the weights alone.
    squares = np.maximum(deltas**2, 1e-200)
    sums, variances = deltas @ weights, np.maximum(squares @ weights**2, 1e-300)
    slopes = _measure_slopes(trace, sums, np.sqrt(sums**2 + variances) / 2, values)
    sums, variances = sums[:, :, None], variances[:, :, None]
    ratios = (values * sums + slopes * variances) / (sums**2 + variances)
    remainders = (values - ratios * sums) / variances
    return np.asarray(
        deltas[:, :, None] * (weights @ ratios) + squares[:, :, None] * (weights**2 @ remainders)
    )


def _measure_slopes(trace: AffineTrace, sums: Floats, steps: Floats, values: Floats) -> Floats:
    """Return the central difference in each output, halfway between the center and the row."""
    slopes, magnitudes = np.zeros(values.shape), np.abs(values).sum(axis=2)
    largest = np.argsort(-magnitudes, axis=1, kind="stable")[:, :_MAX_SLOPES_PER_ROW]
    all_rows, ranks = np.nonzero(np.take_along_axis(magnitudes, largest, axis=1))
    for batch in split_range(len(all_rows), _PREDICTIONS_PER_BATCH // 2):
        rows, columns = all_rows[batch], largest[all_rows[batch], ranks[batch]]
        step, shifted = steps[rows, columns], np.tile(trace.outputs[rows], (2, 1))
        shifts = np.concatenate([step, -step]) - np.tile(sums[rows, columns] / 2, 2)
        shifted[np.arange(len(shifted)), np.tile(columns, 2)] += shifts
        upper, lower = np.split(trace.downstream(np.tile(rows, 2), shifted), 2)
        slopes[rows, columns] = (upper - lower) / (2 * step[:, None])
    return slopes
