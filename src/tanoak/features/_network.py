"""The autoencoder's layers, loss and gradient.

With `h` the code of a noisy row and `V` the total variance of the input, the loss is

    mean(|x - decode(h)|^2 / V + supervision * label_loss(head(h), y)) + sparsity_weight * sparsity(h)
        + l2 / 2 * sum(W^2)

All array operations go through the namespace `xp`, so that NumPy and CuPy run the same code.
"""

from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tanoak._utils.arrays import Array
from tanoak._utils.thread_pool import split_range

Activation = Literal["sigmoid", "tanh", "relu"]
Sparsity = Literal["l1", "kl"]

# Keeps the KL penalty finite when a unit's mean activation is 0 or 1.
_RATE_EPSILON = 1e-6


class DenseLayer(NamedTuple):
    """An affine map."""

    weights: Array
    bias: Array

    def compute_outputs(self, inputs: Array) -> Array:
        outputs: Array = inputs @ self.weights
        outputs += self.bias
        return outputs


@dataclass(frozen=True)
class LossParams:
    """The parameters of the loss in the module docstring."""

    activation: Activation
    variance: float
    sparsity: Sparsity
    sparsity_weight: float
    sparsity_target: float
    l2: float
    supervision: float = 0.0
    #: Whether the label loss is cross-entropy on one-hot labels, rather than squared error.
    is_classification: bool = False


class AutoencoderNetwork:
    """An encoder, a symmetric decoder and an optional supervised head.

    The layers are views of the flat vector `parameters`, so that the optimizer updates all of them at once.
    """

    def __init__(
        self, widths: tuple[int, ...], n_targets: int, xp: ModuleType = np, dtype: DTypeLike = np.float32
    ) -> None:
        shapes = [*pairwise(widths), *pairwise(reversed(widths))]
        if n_targets:
            shapes.append((widths[-1], n_targets))
        self.widths, self.n_targets, self.xp = widths, n_targets, xp
        n_weights = sum(n_in * n_out for n_in, n_out in shapes)
        self.parameters = xp.zeros(n_weights + sum(n_out for _, n_out in shapes), dtype=dtype)
        self.weights = weights = self.parameters[:n_weights]
        biases = self.parameters[n_weights:]
        self.layers: list[DenseLayer] = []
        for n_in, n_out in shapes:
            self.layers.append(DenseLayer(weights[: n_in * n_out].reshape(n_in, n_out), biases[:n_out]))
            weights, biases = weights[n_in * n_out :], biases[n_out:]
        self.encoder_depth = len(widths) - 1
        #: The number of parameters to update at a time. On a CPU, a chunk stays in cache between passes.
        self.chunk_size = 1 << 15 if xp is np else len(self.parameters)

    def allocate_gradient(self) -> "AutoencoderNetwork":
        """Return a network of zeros with the same shape."""
        return AutoencoderNetwork(self.widths, self.n_targets, self.xp, self.parameters.dtype)

    def initialize_weights(self, rng: np.random.Generator) -> None:
        """Apply Glorot initialization. Drawing on the host gives every device the same weights."""
        for weights, _ in self.layers:
            limit = (6 / sum(weights.shape)) ** 0.5
            weights[...] = self.xp.asarray(limit * (2 * rng.random(weights.shape, dtype=np.float32) - 1))

    def run_forward_pass(self, inputs: Array, activation: Activation) -> list[Array]:
        """Return `inputs` and each layer's outputs. The code is at index `encoder_depth`."""
        *hidden_layers, output_layer = self.layers[: 2 * self.encoder_depth]
        outputs = [inputs]
        for layer in hidden_layers:
            outputs.append(apply_activation(layer.compute_outputs(outputs[-1]), activation, self.xp))
        return [*outputs, output_layer.compute_outputs(outputs[-1])]


class TrainingBatch(NamedTuple):
    """Corrupted inputs, their clean originals, and the targets of the supervised head if there is one."""

    noisy: Array
    clean: Array
    targets: Array | None


def apply_activation(values: Array, activation: Activation, xp: ModuleType = np) -> Array:
    """Apply `activation` to `values` in place."""
    if activation == "relu":
        xp.maximum(values, 0, out=values)
    elif activation == "tanh":
        xp.tanh(values, out=values)
    else:
        # This form of the sigmoid cannot overflow.
        values *= 0.5
        xp.tanh(values, out=values)
        values += 1
        values *= 0.5
    return values


def compute_data_loss(network: AutoencoderNetwork, batch: TrainingBatch, loss: LossParams) -> float:
    """Return the loss without the sparsity and L2 penalties, which is what early stopping monitors."""
    xp = network.xp
    outputs = network.run_forward_pass(batch.noisy, loss.activation)
    total = xp.sum((outputs[-1] - batch.clean) ** 2) / loss.variance
    if batch.targets is not None:
        scores = network.layers[-1].compute_outputs(outputs[network.encoder_depth])
        if loss.is_classification:
            total -= loss.supervision * xp.sum(batch.targets * _compute_log_softmax(scores, xp))
        else:
            total += loss.supervision * xp.sum((scores - batch.targets) ** 2)
    return float(total) / len(batch.clean)


def compute_gradient(
    network: AutoencoderNetwork, batch: TrainingBatch, loss: LossParams, gradient: AutoencoderNetwork
) -> None:
    """Backpropagate the full loss into `gradient`."""
    outputs = network.run_forward_pass(batch.noisy, loss.activation)
    delta = outputs.pop()
    delta -= batch.clean
    delta *= 2 / (loss.variance * len(batch.clean))
    for index, inputs in reversed(list(enumerate(outputs))):
        _store_layer_gradient(gradient.layers[index], inputs, delta, network.xp)
        if index == 0:
            break
        delta = delta @ network.layers[index].weights.T
        if index == network.encoder_depth:
            delta += _compute_sparsity_gradient(inputs, loss, network.xp)
            if batch.targets is not None:
                delta += _backpropagate_head(network, inputs, batch.targets, loss, gradient)
        delta *= _compute_activation_derivative(inputs, loss.activation)
    for chunk in split_range(len(network.weights), network.chunk_size):
        gradient.weights[chunk] += loss.l2 * network.weights[chunk]


def _store_layer_gradient(gradient: DenseLayer, inputs: Array, delta: Array, xp: ModuleType) -> None:
    xp.matmul(inputs.T, delta, out=gradient.weights)
    xp.sum(delta, axis=0, out=gradient.bias)


def _backpropagate_head(
    network: AutoencoderNetwork, code: Array, targets: Array, loss: LossParams, gradient: AutoencoderNetwork
) -> Array:
    """Store the head's gradient, and return the gradient of the label loss with respect to `code`."""
    xp, head = network.xp, network.layers[-1]
    scores = head.compute_outputs(code)
    is_softmax = loss.is_classification
    delta: Array = (
        xp.exp(_compute_log_softmax(scores, xp)) - targets if is_softmax else 2 * (scores - targets)
    )
    delta *= loss.supervision / len(code)
    _store_layer_gradient(gradient.layers[-1], code, delta, xp)
    return delta @ head.weights.T


def _compute_log_softmax(scores: Array, xp: ModuleType) -> Array:
    shifted: Array = scores - xp.max(scores, axis=1, keepdims=True)
    shifted -= xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
    return shifted


def _compute_activation_derivative(outputs: Array, activation: Activation) -> Array:
    if activation == "relu":
        return outputs > 0
    derivative: Array = 1 - outputs * outputs if activation == "tanh" else outputs * (1 - outputs)
    return derivative


def _compute_sparsity_gradient(code: Array, loss: LossParams, xp: ModuleType) -> Array | float:
    """Differentiate the mean of `|h|`, or the mean over units of KL(sparsity_target || activation rate)."""
    scale = loss.sparsity_weight / code.size
    if loss.sparsity == "l1":
        # Only tanh is ever negative, and a ReLU at zero has a zero derivative.
        return scale * xp.sign(code) if loss.activation == "tanh" else scale
    # The KL divergence needs a rate in (0, 1), so tanh and ReLU means are mapped to that interval.
    rate = mean = xp.mean(code, axis=0)
    if loss.activation == "tanh":
        rate, scale = (mean + 1) / 2, scale / 2
    elif loss.activation == "relu":
        rate, scale = mean / (1 + mean), scale / (1 + mean) ** 2
    rate, target = xp.clip(rate, _RATE_EPSILON, 1 - _RATE_EPSILON), loss.sparsity_target
    gradient: Array = scale * ((1 - target) / (1 - rate) - target / rate)
    return gradient
