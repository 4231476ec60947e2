"""The sparse denoising autoencoder as a scikit-learn transformer."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import ClassVar, Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from tanoak._utils.arrays import Array
from tanoak._utils.param_validation import (
    ARRAY_LIKE,
    BOOLEAN,
    NON_NEGATIVE_REAL,
    NONE,
    POSITIVE_INTEGER,
    POSITIVE_REAL,
    RANDOM_STATE,
    Constraints,
    allow_options,
    allow_reals,
)
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak.estimators._backend import DeviceMixin, get_backend, to_host
from tanoak.features._base import TASK_CONSTRAINT, FeatureExtractor, TaskOption, create_generator, read_target
from tanoak.features._network import Activation, DenseLayer, LossParams, Sparsity, apply_activation
from tanoak.features._optimizer import Noise, OptimizerParams, train_network
from tanoak.features.numeric import NumericView

_MAX_DEFAULT_WIDTH = 256
_DEFAULT_STEP_COUNT = 800
_MIN_DEFAULT_EPOCHS, _MAX_DEFAULT_EPOCHS = 10, 200
_MIN_EARLY_STOPPING_ROWS = 50
#: Codes are computed in float64 and rounded to multiples of this. Rounding errors, which depend on the batch
#: and the runtime, would otherwise decide the splits of a tree on a saturated unit.
CODE_RESOLUTION = 2.0**-24


@dataclass(repr=False, eq=False)
class SparseDenoisingAutoencoder(DeviceMixin, FeatureExtractor):
    """Learn features by reconstructing rows from corrupted copies (the encoder of Wu, Ding and Jing).

    Columns are standardized, missing values are mean-imputed, and categories are one-hot encoded. If training
    diverges or collapses, it restarts with a lower learning rate and emits a `ConvergenceWarning`.

    Parameters
    ----------
    hidden_layer_sizes : int, sequence of int, "wide" or None, default=None
        The widths of the encoder's layers. The last layer is the code, and the decoder is symmetric.
        None is one layer of twice the input width, clipped to [32, 256]. "wide" is the same, but at least
        the input width.
    activation : {"sigmoid", "tanh", "relu"}, default="sigmoid"
        The activation function of the hidden layers.
    noise : {"masking", "gaussian"}, default="masking"
        The corruption applied to the inputs during training.
    noise_level : float, default=0.2
        The fraction of inputs replaced by their mean, or the standard deviation of the Gaussian noise.
    sparsity : {"l1", "kl"}, default="l1"
        Penalize the code's mean absolute value, or the KL divergence of each unit's mean activation from
        `sparsity_target`.
    sparsity_weight : float, default=1e-3
        The coefficient of the sparsity penalty.
    sparsity_target : float, default=0.05
        The target mean activation for `sparsity="kl"`.
    l2 : float, default=1e-5
        The coefficient of the penalty on squared weights.
    supervision : float, default=0.0
        The loss weight of a linear head that predicts `y` from the code. 0 ignores `y`. Above 0 the codes
        leak the target, so the out-of-bag score of a forest fitted on them is optimistically biased.
    task : {"auto", "classification", "regression"}, default="auto"
        The task of the supervised head. "auto" infers it from the values of `y`.
    learning_rate : float or None, default=None
        Adam's step size. None is `0.01 * min(1, 10 / sqrt(n_inputs))`.
    batch_size : int or None, default=None
        The rows per step. None is 64, or 256 for more than 10,000 rows.
    max_epochs : int or None, default=None
        None is the epoch count that gives 800 steps, clipped to [10, 200].
    early_stopping : bool, default=True
        Whether to stop when the validation loss stops improving, and restore the best weights.
        It has no effect with fewer than 50 rows.
    validation_fraction : float, default=0.1
        The fraction of rows held out for early stopping, up to 1,000 rows.
    n_iter_no_change : int, default=4
        The number of evaluations without improvement after which training stops. Evaluations are at the
        end of an epoch, and at least 40 steps apart.
    device : {"cpu", "cuda"}, default="cpu"
        The device for training and inference. "cuda" requires an NVIDIA GPU and the gpu extra.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initial weights, the noise and the row order.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (n_in, n_out)
        The weights of the encoder's layers, then of the decoder's.
    intercepts_ : list of ndarray of shape (n_out,)
        The biases of the same layers.
    loss_curve_ : list of float
        The loss without penalties, before training and at each evaluation. It is computed on the
        validation rows if there are any.
    n_iter_ : int
        The number of epochs run.
    restarts_ : list of str
        "diverged" or "collapsed" for each failed attempt.
    """

    hidden_layer_sizes: int | Sequence[int] | Literal["wide"] | None = None
    _: KW_ONLY
    activation: Activation = "sigmoid"
    noise: Noise = "masking"
    noise_level: float = 0.2
    sparsity: Sparsity = "l1"
    sparsity_weight: float = 1e-3
    sparsity_target: float = 0.05
    l2: float = 1e-5
    supervision: float = 0.0
    task: TaskOption = "auto"
    learning_rate: float | None = None
    batch_size: int | None = None
    max_epochs: int | None = None
    early_stopping: bool = True
    validation_fraction: float = 0.1
    n_iter_no_change: int = 4
    device: Literal["cpu", "cuda"] = "cpu"
    random_state: RandomStateLike = None

    _param_constraints: ClassVar[Constraints] = {
        "hidden_layer_sizes": POSITIVE_INTEGER | allow_options("wide") | ARRAY_LIKE | NONE,
        "activation": allow_options("sigmoid", "tanh", "relu"),
        "noise": allow_options("masking", "gaussian"),
        "noise_level": NON_NEGATIVE_REAL,
        "sparsity": allow_options("l1", "kl"),
        "sparsity_weight": NON_NEGATIVE_REAL,
        "sparsity_target": allow_reals(0, 1, closed="neither"),
        "l2": NON_NEGATIVE_REAL,
        "supervision": NON_NEGATIVE_REAL,
        "task": TASK_CONSTRAINT,
        "learning_rate": POSITIVE_REAL | NONE,
        "batch_size": POSITIVE_INTEGER | NONE,
        "max_epochs": POSITIVE_INTEGER | NONE,
        "early_stopping": BOOLEAN,
        "validation_fraction": allow_reals(0, 1, closed="neither"),
        "n_iter_no_change": POSITIVE_INTEGER,
        "device": allow_options("cpu", "cuda"),
        "random_state": RANDOM_STATE,
    }
    _output_dtypes = ("float32",)
    _output_prefix = "code"
    #: False in a model of release 0.1.0, which computes its codes in float32.
    _rounds_codes = False

    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data. Categorical columns and missing values are supported.
        y : array-like of shape (n_samples,), optional
            The targets of the supervised head. Ignored if `supervision` is 0.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        encoded = self._start_fit(X)
        if self.noise == "masking" and self.noise_level >= 1:
            raise ValueError(f"noise_level={self.noise_level} must be below 1 with noise='masking'.")
        self.view_ = NumericView.from_encoded(encoded, self.schema_.columns, "bounded")
        inputs = self.view_.transform_rows(encoded)
        target = read_target(to_host(y), len(inputs), self.task) if self.supervision else None
        loss = LossParams(
            self.activation,
            float(np.einsum("ij,ij->i", inputs, inputs).mean(dtype=np.float64)) or 1.0,
            self.sparsity,
            float(self.sparsity_weight),
            float(self.sparsity_target),
            float(self.l2),
            float(self.supervision),
            is_classification=target is not None and target.n_classes > 0,
        )
        widths = self._resolve_hidden_widths(inputs.shape[1])
        params, rng = self._resolve_optimizer_params(*inputs.shape), create_generator(self.random_state)
        with get_backend(self.device).use_arrays() as device:
            targets = None if target is None else device.upload(target.to_matrix().astype(np.float32))
            result = train_network(device.upload(inputs), targets, widths, loss, params, rng, device.xp)
            layers = result.network.layers[: 2 * len(widths)]
            self.coefs_ = [device.download(layer.weights).copy() for layer in layers]
            self.intercepts_ = [device.download(layer.bias).copy() for layer in layers]
        self.loss_curve_, self.n_iter_, self.restarts_ = result.losses, result.n_epochs, result.failures
        self._n_features_out, self._rounds_codes = widths[-1], True
        if result.failures:
            message = f"The autoencoder {result.failures[0]}, and was restarted with a lower learning_rate."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def reconstruct(self, X: TableLike) -> Array:
        """Encode and decode `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Categorical columns and missing values are supported.

        Returns
        -------
        X_reconstructed : ndarray of shape (n_samples, n_inputs)
            The reconstruction in the units of `X`. Categorical columns remain one-hot encoded.
        """
        hidden = self._run_layers(self._encode_input(X), len(self.coefs_) - 1)
        scaled = DenseLayer(self.coefs_[-1], self.intercepts_[-1]).compute_outputs(hidden)
        reconstruction: Array = scaled * self.view_.scale + self.view_.mean
        return reconstruction

    def _extract_features(self, encoded: Array) -> Array:
        return self._run_layers(encoded, len(self.coefs_) // 2)

    def _run_layers(self, encoded: Array, n_layers: int) -> Array:
        dtype = np.float64 if self._rounds_codes else np.float32
        with get_backend(self.device).use_arrays() as device:
            layers = [
                DenseLayer(device.upload(weights).astype(dtype), device.upload(bias))
                for weights, bias in zip(self.coefs_[:n_layers], self.intercepts_, strict=False)
            ]

            def transform_chunk(values: Array) -> Array:
                values = device.upload(values)
                for layer in layers:
                    values = apply_activation(layer.compute_outputs(values), self.activation, device.xp)
                if self._rounds_codes:
                    values = device.xp.rint(values / CODE_RESOLUTION) * CODE_RESOLUTION
                return np.asarray(device.download(values), np.float32)

            return self.view_.map_chunks(encoded, transform_chunk)

    def _resolve_hidden_widths(self, n_inputs: int) -> tuple[int, ...]:
        sizes = self.hidden_layer_sizes
        if sizes is None or isinstance(sizes, str):
            width = min(max(32, 2 * n_inputs), _MAX_DEFAULT_WIDTH)
            return (width if sizes is None else max(width, n_inputs),)
        widths = np.atleast_1d(sizes)
        if widths.ndim != 1 or widths.dtype.kind not in "iu" or not (widths > 0).all():
            raise ValueError(f"hidden_layer_sizes={sizes!r} must contain only positive integers.")
        return tuple(widths.tolist())

    def _resolve_optimizer_params(self, n_rows: int, n_inputs: int) -> OptimizerParams:
        batch_size = self.batch_size or (256 if n_rows > 10_000 else 64)
        n_epochs = _DEFAULT_STEP_COUNT // math.ceil(n_rows / batch_size)
        return OptimizerParams(
            self.noise,
            float(self.noise_level),
            # Adam changes each weight by about one step, so a unit's change grows with its input count.
            float(self.learning_rate or 0.01 * min(1, 10 / math.sqrt(n_inputs))),
            batch_size,
            self.max_epochs or min(_MAX_DEFAULT_EPOCHS, max(_MIN_DEFAULT_EPOCHS, n_epochs)),
            self.validation_fraction if self.early_stopping and n_rows >= _MIN_EARLY_STOPPING_ROWS else 0.0,
            self.n_iter_no_change,
        )

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        widths = [len(self.view_), *(len(bias) for bias in self.intercepts_)]
        if [weights.shape for weights in self.coefs_] != list(pairwise(widths)):
            raise ValueError(f"the shapes of coefs_ do not match the layer widths {widths}")
        if not all(np.isfinite(values).all() for values in (*self.coefs_, *self.intercepts_)):
            raise ValueError("coefs_ or intercepts_ has a non-finite value")
