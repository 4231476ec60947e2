"""Select the columns of a wide table from which the imputer predicts each column."""

import numpy as np

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import split_range

#: A cubic detects a U-shaped dependence, and spans every function of a column with up to four values.
_DEGREE = 3
#: This many rows give a correlation a standard error of about 0.02.
_MAX_ROWS = 2048
_COLUMNS_PER_BLOCK = 128


def select_predictors(matrix: Floats, count: int, rng: np.random.Generator) -> Array:
    """Return each column's `count` most associated other columns, in shape (n_columns, count).

    The association is the sum of the squared correlations between polynomials of two columns' ranks, on the
    rows where both are observed, less its expected value for independent columns.
    """
    n_columns = matrix.shape[1]
    is_observed = ~np.isnan(matrix)
    # Each column has an equal share of the sample, so that a rarely observed one is represented.
    priorities = rng.exponential(size=len(matrix)) / (
        np.einsum("ij,j->i", is_observed, 1 / np.maximum(is_observed.sum(axis=0), 1)) + 1e-300
    )
    rows = np.argsort(priorities)[:_MAX_ROWS]
    bases = np.array([_compute_basis(matrix[rows, j]) for j in range(n_columns)])
    ranks, observed = bases.any(axis=2).sum(axis=1), is_observed[rows].T.astype(np.float32)
    bases = bases.reshape(-1, len(rows))
    predictors = np.empty((n_columns, count), np.intp)
    for block in split_range(n_columns, _COLUMNS_PER_BLOCK):
        products = bases[block.start * _DEGREE : block.stop * _DEGREE] @ bases.T
        squares = np.square(products).reshape(-1, _DEGREE, n_columns, _DEGREE).sum(axis=(1, 3))
        # For independent columns, this statistic is chi-squared.
        scores = squares / np.maximum(observed[block] @ observed.T, 1) - np.outer(ranks[block], ranks)
        scores[:, ranks == 0] = np.finfo(np.float32).min
        scores[np.arange(len(scores)), np.arange(block.start, block.stop)] = -np.inf
        predictors[block] = np.sort(np.argsort(-scores, axis=1, stable=True)[:, :count])
    return predictors


def _compute_basis(column: Floats) -> Array:
    """Return uncorrelated polynomials of the ranks, with unit variance, and 0 where `column` is missing."""
    basis, is_observed = np.zeros((_DEGREE, len(column)), np.float32), ~np.isnan(column)
    _, codes, counts = np.unique(column[is_observed], return_inverse=True, return_counts=True)
    if len(counts) > 1:
        degree, ranks = min(_DEGREE, len(counts) - 1), (counts.cumsum() - counts / 2)[codes] / len(codes)
        orthonormal = np.linalg.qr(np.vander(ranks - 0.5, degree + 1, increasing=True)).Q
        basis[:degree, is_observed] = orthonormal.T[1:] * np.sqrt(len(codes))
    return basis
