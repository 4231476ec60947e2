"""Train an autoencoder with Adam and early stopping, and restart it if it diverges or collapses."""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from tanoak._utils.arrays import Array
from tanoak._utils.thread_pool import split_range
from tanoak.features._network import (
    AutoencoderNetwork,
    LossParams,
    TrainingBatch,
    compute_data_loss,
    compute_gradient,
)

Noise = Literal["masking", "gaussian"]

_MAX_ATTEMPTS = 6
_MAX_MONITORED_ROWS = 1000
# An epoch of a small dataset has too few steps for a measurable improvement.
_MIN_STEPS_PER_EVALUATION = 40
_NOISE_OFFSET_COUNT = 1 << 16


@dataclass(frozen=True)
class OptimizerParams:
    """The autoencoder's training parameters, with their defaults resolved."""

    noise: Noise
    noise_level: float
    learning_rate: float
    batch_size: int
    max_epochs: int
    #: The fraction of rows held out for early stopping. 0 trains on all rows for `max_epochs`.
    validation_fraction: float
    n_iter_no_change: int


class TrainedNetwork(NamedTuple):
    """The result of `train_network`."""

    network: AutoencoderNetwork
    losses: list[float]
    n_epochs: int
    #: "diverged" or "collapsed" for each failed attempt.
    failures: list[str]


class AdamOptimizer:
    """Adam without temporary arrays. The moments' constant factors are folded into the step size."""

    BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, network: AutoencoderNetwork, learning_rate: float) -> None:
        self.xp, self.parameters, self.learning_rate = network.xp, network.parameters, learning_rate
        self.first_moment, self.second_moment = (self.xp.zeros_like(self.parameters) for _ in range(2))
        self.step_count, self.chunks = 0, split_range(len(self.parameters), network.chunk_size)

    def apply_gradient(self, gradient: Array) -> None:
        """Update the parameters. `gradient` is overwritten as scratch memory."""
        self.step_count += 1
        first_scale = (1 - self.BETA1) / (1 - self.BETA1**self.step_count)
        second_scale = math.sqrt((1 - self.BETA2) / (1 - self.BETA2**self.step_count))
        for chunk in self.chunks:
            update, first, second = gradient[chunk], self.first_moment[chunk], self.second_moment[chunk]
            first *= self.BETA1
            first += update
            update *= update
            second *= self.BETA2
            second += update
            self.xp.sqrt(second, out=update)
            update += self.EPSILON / second_scale
            self.xp.divide(first, update, out=update)
            update *= self.learning_rate * first_scale / second_scale
            self.parameters[chunk] -= update


class NoisyBatchSource:
    """Corrupts each batch with a random window of one noise buffer, which is cheaper than new noise."""

    def __init__(
        self,
        X: Array,
        targets: Array | None,
        params: OptimizerParams,
        rng: np.random.Generator,
        xp: ModuleType,
    ) -> None:
        self.X, self.targets, self.rng = X, targets, rng
        self.is_masking = params.noise == "masking"
        size = min(len(X), max(params.batch_size, _MAX_MONITORED_ROWS)) * X.shape[1] + _NOISE_OFFSET_COUNT
        if self.is_masking:
            # As in inverted dropout, rescaling preserves each input's expected value.
            noise = (rng.random(size, dtype=np.float32) >= params.noise_level).astype(np.float32)
            noise /= 1 - params.noise_level
        else:
            noise = params.noise_level * rng.standard_normal(size, dtype=np.float32)
        self.noise_buffer = xp.asarray(noise)

    def draw_batch(self, rows: Array) -> TrainingBatch:
        clean, offset = self.X[rows], int(self.rng.integers(_NOISE_OFFSET_COUNT))
        noise = self.noise_buffer[offset : offset + clean.size].reshape(clean.shape)
        noisy = clean * noise if self.is_masking else clean + noise
        return TrainingBatch(noisy, clean, None if self.targets is None else self.targets[rows])


def train_network(
    X: Array,
    targets: Array | None,
    hidden_widths: tuple[int, ...],
    loss: LossParams,
    params: OptimizerParams,
    rng: np.random.Generator,
    xp: ModuleType = np,
) -> TrainedNetwork:
    """Fit a network to `X`, a centered float32 array of the namespace `xp`."""
    source = NoisyBatchSource(X, targets, params, rng, xp)
    order = xp.asarray(rng.permutation(len(X)))
    n_validation = min(int(params.validation_fraction * len(X)), _MAX_MONITORED_ROWS)
    rows = order[n_validation:]
    sample = source.draw_batch(rows[:_MAX_MONITORED_ROWS])
    monitored = source.draw_batch(order[:n_validation]) if n_validation else sample
    is_constant = not xp.any(sample.clean != sample.clean[0])
    failures: list[str] = []
    while len(failures) < _MAX_ATTEMPTS:
        network = AutoencoderNetwork(
            (X.shape[1], *hidden_widths), 0 if targets is None else targets.shape[1], xp
        )
        network.initialize_weights(rng)
        initial_ratio = _compute_variance_ratio(network, sample.clean, loss)
        with np.errstate(over="ignore", invalid="ignore"):
            losses, n_epochs = _run_epochs(network, source, rows, monitored, loss, params, n_validation > 0)
        if _has_diverged(losses):
            failures.append("diverged")
        elif not is_constant and _has_collapsed(network, sample.clean, loss, initial_ratio):
            failures.append("collapsed")
            loss = replace(loss, sparsity_weight=loss.sparsity_weight / 100, l2=loss.l2 / 100)
        else:
            return TrainedNetwork(network, losses, n_epochs, failures)
        # A high learning rate also saturates units, so it is lowered after either failure.
        params = replace(params, learning_rate=min(params.learning_rate / 2, 0.01))
    raise ValueError(
        f"The autoencoder {failures[-1]} in each of {_MAX_ATTEMPTS} attempts. "
        f"Lower noise_level={params.noise_level:g}, sparsity_weight, l2 or learning_rate."
    )


def _run_epochs(
    network: AutoencoderNetwork,
    source: NoisyBatchSource,
    rows: Array,
    monitored: TrainingBatch,
    loss: LossParams,
    params: OptimizerParams,
    early_stopping: bool,
) -> tuple[list[float], int]:
    """Train in place. Return the loss on `monitored` at the start and at each evaluation, and the epochs."""
    optimizer, gradient = AdamOptimizer(network, params.learning_rate), network.allocate_gradient()
    batches = split_range(len(rows), params.batch_size)
    epochs_per_evaluation = math.ceil(_MIN_STEPS_PER_EVALUATION / len(batches))
    losses = [compute_data_loss(network, monitored, loss)]
    best_parameters, best_loss, no_improvement_count = network.parameters.copy(), math.inf, 0
    for epoch in range(1, params.max_epochs + 1):
        shuffled = rows[network.xp.asarray(source.rng.permutation(len(rows)))]
        for batch in batches:
            compute_gradient(network, source.draw_batch(shuffled[batch]), loss, gradient)
            optimizer.apply_gradient(gradient.parameters)
        if epoch % epochs_per_evaluation and epoch < params.max_epochs:
            continue
        losses.append(compute_data_loss(network, monitored, loss))
        if _has_diverged(losses):
            return losses, epoch
        no_improvement_count = 0 if losses[-1] < 0.998 * best_loss else no_improvement_count + 1
        if losses[-1] < best_loss:
            best_parameters[...], best_loss = network.parameters, losses[-1]
        if early_stopping and no_improvement_count >= params.n_iter_no_change:
            break
    if early_stopping:
        network.parameters[...] = best_parameters
    return losses, epoch


def _has_diverged(losses: list[float]) -> bool:
    # The negation also catches NaN.
    return not losses[-1] < 3 * losses[0] + 1


def _compute_variance_ratio(network: AutoencoderNetwork, X: Array, loss: LossParams) -> float:
    """Return the total variance of the reconstruction of `X`, divided by that of the input."""
    reconstruction = network.run_forward_pass(X, loss.activation)[-1]
    return float(network.xp.sum(network.xp.var(reconstruction, axis=0))) / loss.variance


def _has_collapsed(network: AutoencoderNetwork, X: Array, loss: LossParams, initial_ratio: float) -> bool:
    """Return whether over 90% of the code's units are saturated, or the reconstruction is nearly constant."""
    xp, widths = network.xp, network.widths
    code = network.run_forward_pass(X, loss.activation)[network.encoder_depth]
    if loss.activation == "relu":
        is_saturated = xp.all(code == 0, axis=0)
    else:
        is_saturated = xp.all(xp.abs(code if loss.activation == "tanh" else 2 * code - 1) > 0.998, axis=0)
    # A narrow code retains little variance, and so does a network that has had few training steps.
    min_ratio = min(0.05 * min(widths) / widths[0], initial_ratio / 2)
    return float(xp.mean(is_saturated)) > 0.9 or _compute_variance_ratio(network, X, loss) < min_ratio
