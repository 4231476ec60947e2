import itertools
import warnings

import numpy as np
import pytest
from scipy.special import expit, log_softmax, rel_entr
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from tanoak.features import SparseDenoisingAutoencoder
from tanoak.features._network import (
    AutoencoderNetwork,
    LossParams,
    TrainingBatch,
    compute_data_loss,
    compute_gradient,
)
from tanoak.features._optimizer import AdamOptimizer, NoisyBatchSource, OptimizerParams

ACTIVATIONS = {"sigmoid": expit, "tanh": np.tanh, "relu": lambda z: np.maximum(z, 0)}
RATES = {"sigmoid": lambda m: m, "tanh": lambda m: (m + 1) / 2, "relu": lambda m: m / (1 + m)}


def compute_reference_loss(network, batch, params, include_penalties=True):
    values = batch.noisy
    for index, (weights, bias) in enumerate(network.layers[: 2 * network.encoder_depth]):
        values = values @ weights + bias
        if index < 2 * network.encoder_depth - 1:
            values = ACTIVATIONS[params.activation](values)
        if index == network.encoder_depth - 1:
            code = values
    loss = ((values - batch.clean) ** 2).sum(axis=1).mean() / params.variance
    if batch.targets is not None:
        scores = code @ network.layers[-1].weights + network.layers[-1].bias
        terms = (
            -batch.targets * log_softmax(scores, axis=1)
            if params.is_classification
            else (scores - batch.targets) ** 2
        )
        loss += params.supervision * terms.sum(axis=1).mean()
    if not include_penalties:
        return loss
    rate, target = RATES[params.activation](code.mean(axis=0)), params.sparsity_target
    terms = (
        np.abs(code) if params.sparsity == "l1" else rel_entr(target, rate) + rel_entr(1 - target, 1 - rate)
    )
    squares = sum((weights**2).sum() for weights, _ in network.layers)
    return loss + params.sparsity_weight * terms.mean() + params.l2 / 2 * squares


@pytest.mark.parametrize(
    ("activation", "sparsity", "hidden", "head"),
    list(
        itertools.product(ACTIVATIONS, ["l1", "kl"], [(6,), (5, 2)], [None, "classification", "regression"])
    ),
)
def test_gradient_matches_finite_differences_of_the_reference_loss(activation, sparsity, hidden, head):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(30, 4))
    targets = {
        None: None,
        "classification": np.eye(3)[rng.integers(3, size=30)],
        "regression": clean[:, :1] ** 2,
    }[head]
    batch = TrainingBatch(clean + 0.1 * rng.normal(size=clean.shape), clean, targets)
    params = LossParams(activation, 3.0, sparsity, 0.3, 0.1, 0.02, 0.7, head == "classification")
    network = AutoencoderNetwork((4, *hidden), 0 if head is None else targets.shape[1], dtype=np.float64)
    network.parameters[:] = rng.normal(0.3, 0.4, size=len(network.parameters))
    gradient = network.allocate_gradient()
    compute_gradient(network, batch, params, gradient)

    def compute_perturbed_loss(index, step):
        network.parameters[index] += step
        loss = compute_reference_loss(network, batch, params)
        network.parameters[index] -= step
        return loss

    expected = [
        (compute_perturbed_loss(i, 1e-6) - compute_perturbed_loss(i, -1e-6)) / 2e-6
        for i in range(len(network.parameters))
    ]
    np.testing.assert_allclose(gradient.parameters, expected, atol=1e-6)
    assert compute_data_loss(network, batch, params) == pytest.approx(
        compute_reference_loss(network, batch, params, False)
    )


def test_optimizer_matches_the_published_adam_update():
    network, rng = AutoencoderNetwork((2, 2), 0, dtype=np.float64), np.random.default_rng(0)
    optimizer, expected, first_moment, second_moment = AdamOptimizer(network, 0.01), 0, 0, 0
    for step in range(1, 20):
        gradient = rng.normal(size=len(network.parameters))
        first_moment, second_moment = (
            0.9 * first_moment + 0.1 * gradient,
            0.999 * second_moment + 0.001 * gradient**2,
        )
        expected -= (
            0.01 * first_moment / (1 - 0.9**step) / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
        )
        optimizer.apply_gradient(gradient)
    np.testing.assert_allclose(network.parameters, expected)


def corrupt_ones(noise, noise_level):
    params = OptimizerParams(noise, noise_level, 0.01, 500, 1, 0, 1)
    source = NoisyBatchSource(np.ones((500, 40), np.float32), None, params, np.random.default_rng(0), np)
    return source.draw_batch(np.arange(500)).noisy


def test_masking_noise_zeroes_the_noise_level_fraction_of_inputs():
    assert (corrupt_ones("masking", 0.3) == 0).mean() == pytest.approx(0.3, abs=0.01)


def test_gaussian_noise_has_the_noise_level_as_its_standard_deviation():
    assert corrupt_ones("gaussian", 0.3).std() == pytest.approx(0.3, abs=0.01)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X[:600], y[:600]


@pytest.mark.parametrize(
    ("hidden", "activation"), [(16, "tanh"), (64, "sigmoid"), ((48, 16), "relu"), (96, "relu")]
)
def test_reconstruction_error_is_below_that_of_six_principal_components(digits, hidden, activation):
    X, _ = digits
    model = SparseDenoisingAutoencoder(hidden, activation=activation, max_epochs=30, random_state=0).fit(X)
    pca = PCA(6).fit(X)
    assert np.mean((model.reconstruct(X) - X) ** 2) < np.mean(
        (pca.inverse_transform(pca.transform(X)) - X) ** 2
    )
    codes = model.transform(X)
    assert codes.dtype == np.float32
    assert codes.shape == (600, np.atleast_1d(hidden)[-1])
    assert not model.restarts_


@pytest.mark.parametrize("sparsity", ["l1", "kl"])
def test_sparsity_penalty_lowers_the_mean_activation(digits, sparsity):
    def compute_mean_activation(weight):
        model = SparseDenoisingAutoencoder(
            32, sparsity=sparsity, sparsity_weight=weight, max_epochs=30, random_state=0
        )
        return model.fit_transform(digits[0]).mean()

    assert compute_mean_activation(1.0) < 0.6 * compute_mean_activation(0.0)


def encode_with_supervision(supervision, pass_labels=True):
    """Return the codes and the labels of data whose label depends only on a low-variance direction."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.repeat(rng.normal(size=(400, 2)), 5, axis=1), rng.normal(size=400)])
    y = X[:, -1] > 0
    model = SparseDenoisingAutoencoder(2, supervision=supervision, max_epochs=60, random_state=0)
    return model.fit(X, y if pass_labels else None).transform(X), y


def test_labels_are_ignored_without_supervision():
    np.testing.assert_array_equal(encode_with_supervision(0)[0], encode_with_supervision(0, False)[0])


def test_supervision_makes_the_codes_predictive():
    datasets = map(encode_with_supervision, (0, 5))
    unsupervised, supervised = (LogisticRegression().fit(codes, y).score(codes, y) for codes, y in datasets)
    assert unsupervised < 0.7 < 0.9 < supervised


def test_early_stopping_ends_training_before_max_epochs():
    X = np.random.default_rng(0).normal(size=(100, 20))
    assert SparseDenoisingAutoencoder(max_epochs=5000, random_state=0).fit(X).n_iter_ < 1000


def test_training_runs_max_epochs_without_early_stopping():
    X = np.random.default_rng(0).normal(size=(100, 20))
    assert SparseDenoisingAutoencoder(max_epochs=150, early_stopping=False).fit(X).n_iter_ == 150


@pytest.mark.parametrize(
    ("params", "failure"),
    [
        ({"learning_rate": 1e6, "activation": "relu"}, "diverged"),
        ({"sparsity_weight": 1e3, "activation": "relu"}, "collapsed"),
        ({"l2": 10.0}, "collapsed"),
    ],
)
def test_failed_training_warns_and_restarts(digits, params, failure):
    X, _ = digits
    with pytest.warns(ConvergenceWarning, match=failure):
        model = SparseDenoisingAutoencoder(32, max_epochs=20, random_state=0, **params).fit(X)
    assert model.restarts_[0] == failure
    assert np.mean((model.reconstruct(X) - X) ** 2) < 0.85 * X.var(axis=0).mean()


def test_codes_are_invariant_to_input_scale(digits):
    X = digits[0][:100]
    with warnings.catch_warnings(action="error"):
        codes = [
            SparseDenoisingAutoencoder(8, random_state=0).fit_transform(X * k)
            for k in (1, 2.0**600, 2.0**-600)
        ]
    np.testing.assert_array_equal(codes[0], codes[1])
    np.testing.assert_array_equal(codes[0], codes[2])


@pytest.mark.parametrize(
    "params", [{"hidden_layer_sizes": (4, 0)}, {"noise_level": 1.0}, {"noise": "unknown"}]
)
def test_invalid_parameter_is_named_in_the_error(digits, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        SparseDenoisingAutoencoder(**params).fit(digits[0])


def test_codes_do_not_depend_on_the_batch():
    X = np.random.default_rng(0).normal(size=(60, 40))
    model = SparseDenoisingAutoencoder(activation="tanh", max_epochs=2, random_state=0).fit(X)
    np.testing.assert_array_equal(np.vstack([model.transform(row[None]) for row in X]), model.transform(X))
