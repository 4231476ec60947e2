"""The alternating optimization of fuzzy C-means (Bezdek 1981). The fuzzifier is written `m`."""

import math
from typing import NamedTuple

import numpy as np

from tanoak._utils.arrays import Floats
from tanoak._utils.thread_pool import split_range

# The memberships of one chunk of rows stay in cache for all passes over them.
_ELEMENTS_PER_CHUNK = 1 << 15
_MIN_CHUNK_ROWS = 512
MIN_SQUARED_DISTANCE = np.finfo(np.float64).tiny


class FuzzyPartition(NamedTuple):
    """The result of one run."""

    centers: Floats
    memberships: Floats  #: Shape (n_rows, n_clusters).
    objective: float
    n_iter: int
    converged: bool

    @property
    def crispness(self) -> float:
        """Bezdek's partition coefficient, rescaled: 0 for uniform memberships, 1 for hard ones."""
        n_rows, n_clusters = self.memberships.shape
        coefficient = float(np.vdot(self.memberships, self.memberships)) / n_rows
        return (n_clusters * coefficient - 1) / (n_clusters - 1) if n_clusters > 1 else 1.0

    @property
    def collapsed(self) -> bool:
        """Whether the centers coincide, which makes the memberships uniform."""
        return self.crispness < 0.02


def fit_fuzzy_partition(
    X: Floats, centers: Floats, fuzzifier: float, max_iter: int, tol: float
) -> FuzzyPartition:
    """Iterate until no center moves by more than `tol` times the RMS norm of the centered rows `X`."""
    norms = _compute_squared_norms(X)
    chunks = split_range(len(X), max(_MIN_CHUNK_ROWS, _ELEMENTS_PER_CHUNK // len(centers)))
    squared_tolerance, n_iter, converged = tol**2 * norms.mean(), 0, False
    while n_iter < max_iter and not converged:
        weighted_sums, weight_sums = np.zeros_like(centers), np.zeros((len(centers), 1))
        for rows in chunks:
            weights = _compute_weights(_compute_squared_distances(X[rows], norms[rows], centers), fuzzifier)
            weighted_sums += weights @ X[rows]
            weight_sums += weights.sum(axis=1, keepdims=True)
        updated = np.divide(weighted_sums, weight_sums, out=centers.copy(), where=weight_sums > 0)
        converged = bool(((updated - centers) ** 2).sum(axis=1).max() <= squared_tolerance)
        centers, n_iter = updated, n_iter + 1
    distances = _compute_squared_distances(X, norms, centers)
    objective = float(np.vdot(_compute_weights(distances.copy(), fuzzifier), distances))
    return FuzzyPartition(
        centers, _convert_to_memberships(distances, fuzzifier), objective, n_iter, converged
    )


def compute_memberships(X: Floats, centers: Floats, fuzzifier: float) -> Floats:
    """Return the memberships of `X`, of shape (n_rows, n_clusters)."""
    return _convert_to_memberships(
        _compute_squared_distances(X, _compute_squared_norms(X), centers), fuzzifier
    )


def _compute_squared_norms(X: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", X, X)
    return norms


def _compute_squared_distances(X: Floats, norms: Floats, centers: Floats) -> Floats:
    """Return shape (n_clusters, n_rows), so that reductions over clusters add contiguous vectors."""
    distances: Floats = (-2 * centers) @ X.T
    distances += norms
    distances += _compute_squared_norms(centers)[:, None]
    return np.maximum(distances, MIN_SQUARED_DISTANCE, out=distances)


def _compute_affinities(distances: Floats, fuzzifier: float) -> tuple[Floats, Floats]:
    """Return ratio = min distance / distance, which overwrites `distances`, and ratio ** (1 / (m - 1))."""
    ratios = np.divide(distances.min(axis=0), distances, out=distances)
    return ratios, _compute_power(ratios, 1 / (fuzzifier - 1))


def _compute_power(base: Floats, exponent: float) -> Floats:
    """Common fuzzifiers (2, 1.5, 1.2, 1.1) give integer exponents, where squaring is faster than `pow`."""
    if not math.isclose(exponent, integer_exponent := round(exponent), rel_tol=1e-12):
        return base**exponent
    result = base if integer_exponent == 1 else base.copy()
    for bit in f"{integer_exponent:b}"[1:]:
        result *= result
        if bit == "1":
            result *= base
    return result


def _convert_to_memberships(distances: Floats, fuzzifier: float) -> Floats:
    affinities = _compute_affinities(distances, fuzzifier)[1]
    return np.ascontiguousarray((affinities / affinities.sum(axis=0)).T)


def _compute_weights(distances: Floats, fuzzifier: float) -> Floats:
    """Return membership ** m. The identity affinity ** m = affinity * ratio saves an elementwise power."""
    weights, affinities = _compute_affinities(distances, fuzzifier)
    normalizer = _compute_power(affinities.sum(axis=0), fuzzifier)
    weights *= affinities
    weights *= 1 / normalizer
    return weights
