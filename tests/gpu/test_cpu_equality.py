"""One seed gives the same forest on the CPU and the GPU."""

import numpy as np
import pytest

from tanoak._engine.growth.params import Splitter
from tanoak._engine.inference.predict import predict_means
from tanoak._engine.sampling import Sampler
from tanoak._gpu.device import use_device
from tanoak._gpu.sampling import DeviceSampler
from tanoak._model.forest import IN_SET
from tests.engine.oracle import make_edge_case_data
from tests.gpu.builders import assert_same_trees, grow_trees, make_target

_ROWS = np.arange(90, dtype=np.int32)


def assert_equals_cpu(X, y, seed=1, n_trees=2, **options):
    options = {"sampler": Sampler(seed, len(y), (len(y),)), "trees": range(n_trees), **options}
    actual, expected = (grow_trees(X, y, device=device, **options) for device in ("cuda", "cpu"))
    assert len(expected.arrays.child) > n_trees
    # Floats are summed in another order.
    rounded = ["values", "impurity"] if y.dtype.kind == "f" else []
    if options["sampler"].is_weighted and not options["sampler"].weights_are_probabilities:
        rounded = ["values", "impurity", "weight"]
    assert_same_trees(actual, expected, rounded)
    return actual


@pytest.mark.parametrize(
    "options",
    [
        {"sample_sizes": (90,)},
        {"sample_sizes": None, "weights": _ROWS % 3.0},
        {"sample_sizes": (200,), "weights": _ROWS % 4.0},
        {"sample_sizes": (200,), "weights": _ROWS % 4.0 + 50 * (_ROWS == 7), "exclusion_rate": 0.25},
        {"sample_sizes": (10, 20, 5), "strata": _ROWS % 3},
        {"sample_sizes": (10, 20, 5), "strata": _ROWS % 3, "replace": False},
        {"sample_sizes": (9,), "groups": _ROWS // 10},
    ],
)
def test_samples_are_equal(scale, options):
    sampler = Sampler(2**63 + 5, 90, **options)
    with use_device() as device:
        counts = DeviceSampler(device, sampler, device.xp.arange(90)).draw_counts(range(2, 5))
        np.testing.assert_array_equal(
            device.download(counts), [sampler.count_draws(tree) for tree in range(2, 5)]
        )


@pytest.mark.parametrize("n_classes", [0, 2, 5])
@pytest.mark.parametrize("splitter", [Splitter.BEST, Splitter.RANDOM])
@pytest.mark.parametrize(
    ("missing_fraction", "max_features", "min_rows"), [(0, 2, 1), (0.2, 6, 1), (0.1, 1, 3)]
)
def test_numeric_forests_are_equal(scale, n_classes, splitter, missing_fraction, max_features, min_rows):
    X, signal = make_edge_case_data(40 * scale**2, n_classes, missing_fraction)
    y = make_target(signal, n_classes)
    assert_equals_cpu(X, y, splitter=splitter, max_features=max_features, min_samples_leaf=min_rows)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_forests_with_real_weights_are_equal(scale, n_classes):
    X, signal = make_edge_case_data(40 * scale**2, 3, 0.1)
    weights = np.random.default_rng(0).lognormal(size=len(X)) * (np.arange(len(X)) % 7 > 0)
    sampler = Sampler(0, len(X), None, weights=weights)
    assert_equals_cpu(X, make_target(signal, n_classes), sampler=sampler, max_features=3)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int16, np.int64, np.bool_])
@pytest.mark.parametrize("order", ["C", "F"])
def test_forests_are_equal_for_each_dtype_and_layout(scale, dtype, order):
    rng = np.random.default_rng(0)
    X = rng.integers(-3 * (dtype != np.uint8), 9, (20 * scale, 3)).astype(dtype, order=order)
    assert_equals_cpu(X, rng.integers(0, 2, len(X)), n_trees=1, max_features=1)


def test_empty_and_constant_features_change_no_draw(scale):
    X, signal = make_edge_case_data(30 * scale, 1)
    X[:, 1], X[:, 2], X[::2, 3], X[1::2, 3], X[::2, 4] = np.nan, 5.0, np.nan, 1.0, -0.0
    assert_equals_cpu(X, make_target(signal, 2), max_features=2)


@pytest.mark.parametrize("max_constant_draws", [3, 256])
def test_both_stop_drawing_after_the_same_number_of_constant_features(scale, monkeypatch, max_constant_draws):
    monkeypatch.setattr(
        "tanoak._engine.growth.resolved_params.get_max_constant_draws", lambda _: max_constant_draws
    )
    rng = np.random.default_rng(0)
    X = rng.random((30 * scale, 40 * scale)) < 0.05 / scale
    assert_equals_cpu(X, rng.integers(0, 3, len(X)), n_trees=1, max_features=5)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("splitter", [Splitter.BEST, Splitter.RANDOM])
def test_categorical_forests_are_equal(scale, n_classes, splitter):
    rng, n_categories = np.random.default_rng(n_classes), [20 * scale**2, 5, 2, 0]
    X = np.column_stack([rng.integers(0, count or 9, 50 * scale**2) for count in n_categories])
    signal = 3 * rng.normal(size=n_categories[0])[X[:, 0]] + X[:, 1] % 2 + rng.normal(size=len(X))
    X, y = np.where(rng.random(X.shape) < 0.1, np.nan, X), make_target(signal, n_classes)
    forest = assert_equals_cpu(X, y, n_categories=n_categories, splitter=splitter, max_features=2)
    assert (forest.arrays.flags & IN_SET).any()


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_impurity_decrease": 0.02},
        {"min_samples_split": 20},
        {"min_weight_fraction_leaf": 0.07},
    ],
)
def test_limited_trees_are_equal(scale, limit):
    X, signal = make_edge_case_data(50 * scale, 4)
    assert_equals_cpu(X, signal, max_features=3, **limit)


def test_a_leaf_limit_keeps_the_same_splits(scale):
    X, signal = make_edge_case_data(50 * scale, 4)
    actual, expected = (
        grow_trees(X, signal, device=device, max_leaf_nodes=6, max_features=3) for device in ("cuda", "cpu")
    )
    assert len(actual.arrays.child) == len(expected.arrays.child) == 11
    np.testing.assert_allclose(predict_means(actual, X, 1), predict_means(expected, X, 1))


@pytest.mark.parametrize("n_classes", [0, 2, 7, 500])
def test_forests_whose_nodes_reach_every_tier_are_equal(gpu, n_classes):
    X, signal = make_edge_case_data(20_000 if n_classes > 7 else 200_000, 2, 0.05)
    assert_equals_cpu(X, make_target(signal, n_classes), n_trees=4, max_features=3)
