"""The affine maps of the members: random rotations, and linear and kernel ridge regressions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.thread_pool import split_range

_BATCH_ROWS = 2048
_ROTATION_BLOCK_SIZE = 3
_ROWS_PER_ROTATION = 40
_MAX_ROTATED_FEATURES = 96
_MAX_RIDGE_ROWS, _MAX_KERNEL_ROWS = 12_000, 6000
# The cost of a ridge fit is cubic in the smaller of its row count and its column count.
_MAX_RIDGE_DIMENSION = 320
#: The typical standard deviation of a Fourier feature's phase, in radians, and that of its logarithm.
_PHASE_SCALE, _LOG_PHASE_DEVIATION = 1.2, 0.5
_MIN_FREQUENCIES, _MAX_FREQUENCIES, _ROWS_PER_FREQUENCY = 48, 96, 8
#: The small fits that learn the kernel's metric.
_PILOT_COUNT, _PILOT_FREQUENCIES, _MAX_PILOT_ROWS = 2, 40, 3000
#: The factor that shrinks the off-diagonal entries of the metric.
_METRIC_SHRINKAGE = 0.7
#: The number of rows, and of outputs, that estimate a mean.
_MAX_PROBE_ROWS, _MAX_PROBE_OUTPUTS = 500, 8
_RIDGE_PENALTIES = np.logspace(-4, 2, 13)


@dataclass(frozen=True)
class Projection:
    """An affine map of some scaled features and of their random Fourier features."""

    inputs: Int64s
    #: Of shape (n_inputs, n_frequencies). They approximate a Gaussian kernel (Rahimi and Recht 2007).
    frequencies: Floats
    weights: Floats
    bias: Floats

    def project_rows(self, X: Array) -> Floats:
        """Apply the map to scaled rows."""
        batches = (X[rows][:, self.inputs] for rows in split_range(len(X), _BATCH_ROWS))
        # BLAS rounds a row differently by its position in a batch, and a tree would split on that error.
        # No tree reads Fourier features.
        weights = self.weights if self.frequencies.size else csr_array(self.weights)
        outputs = [build_design_matrix(batch, self.frequencies) @ weights for batch in batches]
        return np.asarray(np.concatenate(outputs) + self.bias)


def sample_indices(size: int, max_count: int, rng: np.random.Generator) -> Int64s:
    """Return a sorted sample of at most `max_count` distinct indices in [0, size)."""
    return np.arange(size) if size <= max_count else np.sort(rng.choice(size, max_count, replace=False))


def fit_rotation(X: Array, rng: np.random.Generator) -> Projection:
    """Rotate random blocks of features to the principal axes of a few rows (Rodriguez's rotation forest)."""
    block_size = min(_ROTATION_BLOCK_SIZE, X.shape[1])
    n_blocks = -(-min(X.shape[1], _MAX_ROTATED_FEATURES) // block_size)
    inputs = np.resize(rng.permutation(X.shape[1]), n_blocks * block_size)
    rows = rng.integers(len(X), size=(n_blocks, _ROWS_PER_ROTATION, 1))
    samples = X[rows, inputs.reshape(n_blocks, 1, block_size)].astype(np.float64)
    samples -= samples.mean(axis=1, keepdims=True)
    weights = np.zeros((n_blocks, block_size, n_blocks, block_size))
    weights[range(n_blocks), :, range(n_blocks)] = np.linalg.eigh(samples.mT @ samples)[1]
    n_inputs = len(inputs)
    return Projection(inputs, np.zeros((n_inputs, 0)), weights.reshape(n_inputs, -1), np.zeros(n_inputs))


def fit_ridge(X: Array, targets: Floats, weights: Floats | None, rng: np.random.Generator) -> Projection:
    """Fit a linear ridge regression."""
    rows, n_features = sample_indices(len(X), _MAX_RIDGE_ROWS, rng), X.shape[1]
    max_inputs = n_features if len(rows) <= _MAX_RIDGE_DIMENSION else _MAX_RIDGE_DIMENSION
    inputs = sample_indices(n_features, max_inputs, rng)
    return _fit_coefficients(X, targets, weights, rows, inputs, np.zeros((len(inputs), 0)))


def fit_kernel_ridge(
    X: Array, targets: Floats, weights: Floats | None, rng: np.random.Generator
) -> Projection:
    """Fit a ridge regression on Fourier features whose frequencies follow the target.

    Each fit draws its frequencies along the gradients of the one before, as in a recursive feature machine
    (Radhakrishnan et al. 2024), so the kernel is wide in the directions in which the target is constant.
    """
    inputs, basis = np.arange(X.shape[1]), np.eye(X.shape[1])
    probe = X[sample_indices(len(X), _MAX_PROBE_ROWS, rng)]

    def fit_frequencies(basis: Floats, count: int, max_rows: int) -> Projection:
        frequencies = basis @ rng.standard_normal((len(basis), count))
        frequencies /= np.sqrt(np.square(probe @ frequencies).mean()) or 1.0
        frequencies *= _PHASE_SCALE * rng.lognormal(0, _LOG_PHASE_DEVIATION, count)
        rows = sample_indices(len(X), max_rows, rng)
        return _fit_coefficients(X, targets, weights, rows, inputs, frequencies)

    for _ in range(_PILOT_COUNT):
        basis = _compute_gradient_basis(
            fit_frequencies(basis, _PILOT_FREQUENCIES, _MAX_PILOT_ROWS), probe, rng
        )
    count = min(max(_MIN_FREQUENCIES, len(X) // _ROWS_PER_FREQUENCY), _MAX_FREQUENCIES)
    return fit_frequencies(basis, count, _MAX_KERNEL_ROWS)


def scale_to_log_odds(trend: Projection, X: Array, targets: Floats, rng: np.random.Generator) -> Projection:
    """Scale a regression on one-hot classes so that its softmax approximates their probabilities.

    The factor rises with R2, from the slope of the logit at probability 0.5 to a nearly certain prediction.
    """
    rows = sample_indices(len(X), _MAX_PROBE_ROWS, rng)
    residual, total = (
        np.square(targets[rows] - trend.project_rows(X[rows])).mean(),
        targets.var(axis=0).mean(),
    )
    factor = 2 + 6 * (1 - residual / total if residual < total else 0)
    return replace(trend, weights=factor * trend.weights, bias=factor * trend.bias)


def _compute_gradient_basis(trend: Projection, X: Array, rng: np.random.Generator) -> Floats:
    """Return a square root of the mean outer product of the gradients of `trend` at the rows `X`."""
    n_inputs, n_frequencies = trend.frequencies.shape
    boundaries = [n_inputs, n_inputs + n_frequencies]
    _, cosines, sines = np.split(build_design_matrix(X, trend.frequencies), boundaries, axis=1)
    weights = trend.weights[:, sample_indices(len(trend.bias), _MAX_PROBE_OUTPUTS, rng)]
    metric = np.zeros((n_inputs, n_inputs))
    for column in weights.T / (np.abs(weights).max() or 1.0):
        slopes, cosine_weights, sine_weights = np.split(column, boundaries)
        gradients = slopes + (cosines * sine_weights - sines * cosine_weights) @ trend.frequencies.T
        metric += gradients.T @ gradients
    metric = _METRIC_SHRINKAGE * metric + (1 - _METRIC_SHRINKAGE) * np.diag(metric.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(metric)
    basis: Floats = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return basis


def _fit_coefficients(
    X: Array, targets: Floats, weights: Floats | None, rows: Int64s, inputs: Int64s, frequencies: Floats
) -> Projection:
    """Fit a ridge regression whose penalty is selected by generalized cross-validation."""
    design, targets = build_design_matrix(X[rows][:, inputs], frequencies), targets[rows]
    weights = np.full(len(rows), 1 / len(rows)) if weights is None else weights[rows] / weights[rows].sum()
    design_mean, target_mean, row_scales = weights @ design, weights @ targets, np.sqrt(weights)[:, None]
    design -= design_mean
    design *= row_scales
    coefficients = _solve_ridge(design, (targets - target_mean) * row_scales)
    return Projection(inputs, frequencies, coefficients, target_mean - design_mean @ coefficients)


def build_design_matrix(X: Array, frequencies: Floats) -> Floats:
    """Return the columns of `X`, followed by the cosine and sine features."""
    linear = X.astype(np.float64)
    if not frequencies.size:
        return linear
    # NumPy vectorizes cos and sin only in single precision.
    phases = (linear @ frequencies).astype(np.float32)
    return np.hstack([linear, np.cos(phases), np.sin(phases)])


def _solve_ridge(design: Floats, targets: Floats) -> Floats:
    n_rows, is_tall = len(design), len(design) > design.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design if is_tall else design @ design.T)
    if not eigenvalues[-1] > 0:
        return np.zeros((design.shape[1], targets.shape[1]))
    is_nonzero = eigenvalues > 1e-10 * eigenvalues[-1]
    eigenvalues, eigenvectors = eigenvalues[is_nonzero], eigenvectors[:, is_nonzero]
    projected = eigenvectors.T @ (design.T @ targets if is_tall else targets)
    # The sum of squares of `targets` along each singular direction.
    explained = (projected**2).sum(axis=1) / (eigenvalues if is_tall else 1)
    penalties = _RIDGE_PENALTIES * eigenvalues.mean()
    shrinkage = eigenvalues / (eigenvalues + penalties[:, None])
    residuals = max(np.vdot(targets, targets) - explained.sum(), 0) + (1 - shrinkage) ** 2 @ explained
    penalty = penalties[np.argmin(residuals / np.maximum(n_rows - 1 - shrinkage.sum(axis=1), 1e-9) ** 2)]
    solution: Floats = eigenvectors @ (projected / (eigenvalues + penalty)[:, None])
    return solution if is_tall else design.T @ solution
