"""The GPU's trees against brute force."""

import numpy as np
import pytest

from tanoak._engine.inference.predict import predict_means
from tanoak._engine.sampling import Sampler
from tanoak._model.node_statistics import compute_node_statistics
from tests.engine import oracle
from tests.engine.oracle import (
    assert_exact,
    bin_into_classes,
    compute_left_mask,
    iterate_node_rows,
    make_edge_case_data,
)
from tests.gpu.builders import assert_same_trees, grow_trees, make_target


def assert_values(forest, X, y, weights):
    """Each node's value and impurity are those of its rows."""
    Y = np.eye(forest.value_width)[y] if forest.n_classes else y[:, None]
    statistics = compute_node_statistics(forest, 0)
    for node, rows in iterate_node_rows(forest.get_tree(0), X, np.flatnonzero(weights)):
        mean = np.average(Y[rows], 0, weights[rows])
        np.testing.assert_allclose(statistics.values[node], mean, rtol=1e-12, atol=1e-12)
        variance = np.average(((Y[rows] - mean) ** 2).sum(axis=1), 0, weights[rows])
        assert statistics.impurity[node] == pytest.approx(variance, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("n_classes", [0, 2, 5])
@pytest.mark.parametrize(("missing_fraction", "min_rows"), [(0, 1), (0.15, 3)])
def test_splits_of_a_bootstrap_are_the_best(scale, n_classes, missing_fraction, min_rows):
    n_rows = 60 * scale
    X, signal = make_edge_case_data(n_rows, n_classes, missing_fraction)
    y, sampler = make_target(signal, n_classes), Sampler(1, n_rows, (n_rows,))
    forest = grow_trees(X, y, sampler=sampler, min_samples_leaf=min_rows)
    assert_exact(forest, X, y, sampler.count_draws(0).astype(float), min_rows)
    assert_values(forest, X, y, sampler.count_draws(0).astype(float))


@pytest.mark.parametrize("n_classes", [0, 3])
def test_real_weights_and_a_minimum_weight_per_leaf_cost_no_better_split(scale, n_classes):
    X, signal = make_edge_case_data(50 * scale, 3, 0.1)
    y, weights = make_target(signal, n_classes), np.random.default_rng(0).lognormal(size=len(X))
    weights[::7] = 0
    forest = grow_trees(
        X, y, sampler=Sampler(0, len(X), None, weights=weights), min_weight_fraction_leaf=0.04
    )
    assert_exact(forest, X, y, weights, min_weight=0.04 * weights.sum())
    assert_values(forest, X, y, weights)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_a_minimum_weight_between_two_integers_is_respected(scale, n_classes):
    X, signal = make_edge_case_data(30 * scale, 5)
    y = make_target(signal, n_classes)
    assert_exact(
        grow_trees(X, y, min_weight_fraction_leaf=2.5 / len(X)), X, y, np.ones(len(X)), min_weight=2.5
    )


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("n_rows", [24, 150])
def test_noise_whose_ranks_form_nested_clusters_is_split_best(scale, n_classes, n_rows):
    rng = np.random.default_rng(n_rows)
    for _ in range(4):
        # Rows that no tree draws spread the ranks out, so that bins are refined repeatedly.
        X, drawn = np.arange(729.0)[:, None], np.zeros(729)
        drawn[rng.choice([0, 1, 2, 3, 8], (n_rows * scale, 3), p=[0.3, 0.3, 0.2, 0.1, 0.1]) @ [1, 9, 81]] = 1
        y = make_target(rng.normal(size=len(X)), n_classes)
        sampler = Sampler(0, len(X), (n_rows * scale,), weights=drawn + 1e-99)
        forest = grow_trees(X, y, sampler=sampler)
        assert_exact(forest, X, y, sampler.count_draws(0).astype(float))


def test_classes_of_rows_drawn_in_groups_are_split_best(scale):
    X, signal = make_edge_case_data(50 * scale, 4, 0.1)
    y, sampler = bin_into_classes(signal, 3), Sampler(0, len(X), (10,), groups=np.arange(len(X)) % 10)
    assert_exact(grow_trees(X, y, sampler=sampler), X, y, sampler.count_draws(0).astype(float))


def test_neighbouring_doubles_and_missing_values_are_separated(scale):
    X = np.array([1, np.nextafter(1, 2), 1.7e9, 1.7e9 + 1, -0.0, 0.0, np.nan])[:, None]
    y = np.array([0, 1, 0, 1, 1, 1, 0])
    np.testing.assert_array_equal(predict_means(grow_trees(X, y), X, 1).argmax(axis=1), y)


@pytest.mark.parametrize("dtype", [int, float])
def test_missing_values_of_tiny_weight_are_separated_from_the_rest(scale, dtype):
    X, y = np.array([[np.nan], [5.0], [6.0]]), np.array([1, 0, 0], dtype)
    for weights in np.random.default_rng(0).random((12, 3)) * [1e-9, 1, 1]:
        forest = grow_trees(X, y, sampler=Sampler(0, 3, None, weights=weights))
        np.testing.assert_array_equal(predict_means(forest, X, 1)[:, -1], y)


def test_no_class_fraction_is_negative_when_a_child_has_nearly_all_the_weight(scale):
    # The GPU groups each node's sum differently, so the heavy child's weight can come out above its parent's.
    forest = grow_trees(np.eye(2), np.arange(2))
    forest.arrays.weight[:] = 1, 1e-30, np.nextafter(1, 2)
    assert compute_node_statistics(forest, 0).values.min() >= 0


def test_constant_features_do_not_use_up_the_draws(scale):
    rng = np.random.default_rng(0)
    X, y = np.zeros((20 * scale, 40)), rng.integers(0, 2, 20 * scale)
    X[:, 35] = rng.normal(size=len(X))
    np.testing.assert_array_equal(predict_means(grow_trees(X, y, max_features=1), X, 1).argmax(axis=1), y)


def test_balancing_gives_each_class_the_same_weight(scale):
    X, signal = make_edge_case_data(40 * scale, 0)
    y, sampler = (signal > 1.5).astype(int), Sampler(0, len(X), (len(X),))
    counts = sampler.count_draws(0)
    weights = counts * (counts.sum() / (2 * np.bincount(y, counts)))[y]
    assert_exact(grow_trees(X, y, sampler=sampler, balance_each_tree=True), X, y, weights)


def test_trees_depend_on_neither_the_order_of_threads_nor_the_batch(simulate_device):
    X, signal = make_edge_case_data(40, 2, 0.1)
    options = {"sampler": Sampler(5, 40, (40,)), "n_categories": [0, 9, 0, 0, 0, 0], "max_features": 2}
    simulate_device(seed=0)
    one_batch = grow_trees(X, signal, trees=range(3), **options)
    simulate_device(seed=1, memory=42_000)
    batches = []
    two_batches = grow_trees(X, signal, trees=range(1, 3), progress=batches.append, **options)
    assert batches == [1, 1]
    assert_same_trees(one_batch.slice_trees(1, 3), two_batches)


@pytest.mark.parametrize("n_classes", [0, 2, 7])
def test_one_seed_gives_one_forest(gpu, n_classes):
    X, signal = make_edge_case_data(150_000, 2, 0.05)
    weights = np.random.default_rng(0).lognormal(size=len(X)) if n_classes == 7 else None
    options = {"n_categories": [0, 9, 0, 0, 0, 0], "max_features": 2}
    options["sampler"] = Sampler(5, len(X), (120_000,), replace=not n_classes, weights=weights)
    y = make_target(signal, n_classes)
    assert_same_trees(
        grow_trees(X, y, trees=range(9), **options).slice_trees(4, 9),
        grow_trees(X, y, trees=range(4, 9), **options),
    )


@pytest.mark.parametrize("n_classes", [0, 2, 5, 500])
@pytest.mark.parametrize("min_rows", [1, 30])
def test_large_nodes_whose_bins_are_refined_repeatedly_are_exact(gpu, n_classes, min_rows):
    X, signal = make_edge_case_data(5000 if n_classes > 5 else 150_000, n_classes)
    y = bin_into_classes(signal, n_classes) if n_classes else signal
    Y = np.eye(n_classes)[y] if n_classes else y[:, None]
    tree = grow_trees(X, y, max_depth=7, min_samples_leaf=min_rows).get_tree(0)
    for node, rows in iterate_node_rows(tree, X, np.arange(len(X))):
        if tree.feature[node] >= 0:
            scans = [oracle.scan_gains(values, Y[rows], min_rows) for values in X[rows].T]
            n_left = compute_left_mask(tree, node, X[rows, tree.feature[node]]).sum()
            assert scans[tree.feature[node]][n_left - 1] == pytest.approx(np.max(scans), rel=1e-9)
