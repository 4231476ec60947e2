"""Fit blend weights from two independent replicates of each candidate's out-of-fold predictions.

An out-of-fold prediction averages few trees, so it has more Monte Carlo variance than the final model. The
product of the errors of two replicates is free from that variance, and their difference estimates it.
"""

import numpy as np
from scipy.optimize import nnls

from tanoak._utils.arrays import Bools, Floats
from tanoak.methods._validation import N_FOLDS

#: The strength, in rows, of a ridge penalty that shrinks the weights toward uniform.
_PRIOR_ROWS = 40
#: To save space and prediction time, candidates are dropped until the error has risen by this fraction.
_MAX_PRUNING_LOSS = 0.0005


def decompose_errors(gram: Floats) -> tuple[Floats, Floats]:
    """Return the error Gram matrix of infinite forests, and each candidate's Monte Carlo variance.

    In `gram`, the two replicates of each candidate are adjacent.
    """
    asymptotic_gram = (gram[::2, 1::2] + gram[1::2, ::2]) / 2
    variances = gram.diagonal().reshape(-1, 2).mean(axis=1) - asymptotic_gram.diagonal()
    # A new row is predicted by every fold of both replicates.
    return asymptotic_gram, np.maximum(variances, 0) / (2 * N_FOLDS)


def fit_blend_weights(gram: Floats, n_rows: int) -> Floats:
    """Return the non-negative weights with sum 1 that minimize the squared error."""
    asymptotic_gram, variances = decompose_errors(gram)
    errors, n_candidates = asymptotic_gram + np.diag(variances), len(variances)
    if not errors.diagonal().max() > 0:
        return np.full(n_candidates, 1 / n_candidates)
    errors /= errors.diagonal().max()
    eigenvalues, eigenvectors = np.linalg.eigh(errors)
    scales = np.sqrt(np.maximum(eigenvalues, 0) + _PRIOR_ROWS / n_rows * max(errors.diagonal().min(), 1e-9))
    design, target = scales[:, None] * eigenvectors.T, eigenvectors.sum(axis=0) / scales

    def solve_subset(is_used: Bools) -> tuple[Floats, float]:
        # The minimizer of `w G w - 2 sum(w)` is proportional to that of `w G w` subject to `sum(w) == 1`.
        weights = np.zeros(n_candidates)
        weights[is_used] = nnls(design[:, is_used], target)[0]
        weights /= weights.sum()
        return weights, float(np.square(design @ weights).sum())

    weights, best_error = solve_subset(np.ones(n_candidates, bool))
    while (is_used := weights > 0).sum() > 1:
        is_used[np.where(is_used, weights, np.inf).argmin()] = False
        pruned, error = solve_subset(is_used)
        if error > best_error * (1 + _MAX_PRUNING_LOSS):
            break
        weights = pruned
    return weights
