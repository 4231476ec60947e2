"""How trees grow, apart from which split is best."""

import _thread
import signal
import threading

import numpy as np
import pytest
from scipy import stats

from tanoak._engine.growth import forest_builder, resolved_params, workspace
from tanoak._engine.growth.params import Splitter
from tanoak._engine.inference import predict
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tanoak._model.node_statistics import compute_node_statistics
from tests.engine.oracle import (
    IMPURITY_CRITERIA,
    bin_into_classes,
    compute_gains,
    compute_left_mask,
    compute_losses,
    grow_from_arrays,
    iterate_node_rows,
    make_edge_case_data,
)


def assert_same_trees(first, second):
    for first_array, second_array in zip(first.arrays, second.arrays, strict=True):
        np.testing.assert_array_equal(first_array, second_array)


def test_a_tree_depends_only_on_the_seed_and_its_index():
    X, y = make_edge_case_data(3000, 0, 0.05)
    options = {"sampler": Sampler(7, 3000, (3000,)), "max_features": 2}
    many = grow_from_arrays(X, y, Criterion.SQUARED_ERROR, trees=30, threads=3, **options)
    assert_same_trees(
        many.slice_trees(0, 11), grow_from_arrays(X, y, Criterion.SQUARED_ERROR, trees=11, **options)
    )


@pytest.mark.parametrize("max_leaf_nodes", [None, 70_000])
def test_ranks_read_by_column_by_row_or_carried_grow_the_same_trees(monkeypatch, max_leaf_nodes):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2**bits, 70_000) for bits in (1, 3, 8, 9, 14, 30, 5)])
    y = bin_into_classes((X / X.max(axis=0)).sum(axis=1), 3)
    forests = []
    for words_per_feature in 0, 99:
        monkeypatch.setattr(resolved_params, "_WORDS_PER_FEATURE", words_per_feature)
        forests.append(grow_from_arrays(X, y, Criterion.GINI, max_features=2, max_leaf_nodes=max_leaf_nodes))
    assert_same_trees(*forests)
    np.testing.assert_array_equal(predict.predict_means(forests[0], X, 1).argmax(axis=1), y)


def test_a_tree_that_overflows_its_buffer_is_regrown_identically(monkeypatch):
    X, signal = make_edge_case_data(500, 0)
    options = {"n_categories": [0, 9, 0, 0, 0, 0], "trees": 3, "min_samples_leaf": 3}
    expected = grow_from_arrays(X, bin_into_classes(signal, 3), Criterion.GINI, **options)
    sizes = iter([(1, 1)])
    monkeypatch.setattr(
        forest_builder,
        "allocate_tree_buffer",
        lambda data, n, *capacity: workspace.allocate_tree_buffer(data, n, *next(sizes, capacity)),
    )
    assert_same_trees(expected, grow_from_arrays(X, bin_into_classes(signal, 3), Criterion.GINI, **options))


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
def test_every_nodes_impurity_and_gain_match_the_reference(criterion):
    X, signal = make_edge_case_data(150, 1, 0.05)
    y = (bin_into_classes(signal, 3) if criterion <= Criterion.ENTROPY else np.exp(signal / 2))[:, None]
    weights = np.random.default_rng(0).uniform(0.5, 2, 150)
    forest = grow_from_arrays(
        X, y, criterion, sampler=Sampler(0, 150, None, weights=weights), min_samples_leaf=4
    )
    tree, statistics = forest.get_tree(0), compute_node_statistics(forest, 0)
    for node, rows in iterate_node_rows(tree, X, np.arange(150)):
        loss = compute_losses(criterion, y[rows], weights[rows][None])[0]
        assert statistics.impurity[node] * tree.weight[node] == pytest.approx(loss, abs=1e-9)
        if tree.feature[node] != LEAF:
            left = compute_left_mask(tree, node, X[rows, tree.feature[node]])[None]
            assert statistics.gain[node] == pytest.approx(
                compute_gains(criterion, y[rows], weights[rows], left)[0], abs=1e-9
            )


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
def test_best_first_growth_always_expands_the_leaf_of_highest_gain(criterion):
    X, signal = make_edge_case_data(300, 2)
    y = bin_into_classes(signal, 3) if criterion <= Criterion.ENTROPY else np.exp(signal / 2)
    full = grow_from_arrays(X, y, criterion)
    gain, child, leaves, expanded = compute_node_statistics(full, 0).gain, full.arrays.child, [0], []
    for _ in range(7):
        expanded.append(max(leaves, key=gain.__getitem__))
        leaves = [*(set(leaves) - {expanded[-1]}), child[expanded[-1]], child[expanded[-1]] + 1]
    limited = compute_node_statistics(grow_from_arrays(X, y, criterion, max_leaf_nodes=8), 0).gain
    np.testing.assert_allclose(np.sort(limited[limited > 0]), np.sort(gain[expanded]), rtol=1e-9)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_monotonic_root_is_the_best_split_in_the_allowed_direction(direction):
    rng = np.random.default_rng(0)
    x = rng.random(200)
    y = np.sin(7 * x) + rng.normal(0, 0.1, 200)
    left_masks = x <= np.sort(x)[:-1, None]
    allowed = np.array([(y[~left].mean() - y[left].mean()) * direction >= 0 for left in left_masks])
    best = left_masks[allowed][
        compute_gains(Criterion.SQUARED_ERROR, y[:, None], np.ones(200), left_masks[allowed]).argmax()
    ]
    forest = grow_from_arrays(x[:, None], y, Criterion.SQUARED_ERROR, monotonic=(direction,))
    np.testing.assert_array_equal(compute_left_mask(forest.get_tree(0), 0, x), best)
    assert (np.diff(predict.predict_means(forest, np.sort(x)[:, None], 1)[:, 0]) * direction >= 0).all()


@pytest.mark.parametrize("n_rows", [20, 400])
def test_random_thresholds_are_uniform_in_value_and_not_in_rank(n_rows):
    x = np.linspace(0, 1, n_rows)[:, None] ** 4
    forest = grow_from_arrays(
        x, x[:, 0], Criterion.SQUARED_ERROR, trees=300, splitter=Splitter.RANDOM, max_depth=1
    )
    roots = forest.starts[:-1, 0]
    assert stats.kstest(forest.arrays.threshold[roots], "uniform").pvalue > 0.001
    np.testing.assert_array_equal(
        forest.arrays.n_rows[roots + 1], (x <= forest.arrays.threshold[roots]).sum(axis=0)
    )


def test_ctrl_c_cancels_a_tree_during_growth(monkeypatch, request):
    # A background job inherits an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    X, y = make_edge_case_data(200_000, 0)
    grow_trees, grown, finished = forest_builder.grow_trees, [], threading.Event()

    def interrupt_and_grow(builder, *arguments):
        _thread.interrupt_main()
        for _ in range(3000):
            if not builder.cancelled[0]:
                finished.wait(0.01)
        grown.append(grow_trees(builder, *arguments))
        finished.set()
        return grown[-1]

    monkeypatch.setattr(forest_builder, "grow_trees", interrupt_and_grow)
    with pytest.raises(KeyboardInterrupt):
        grow_from_arrays(X, y, Criterion.SQUARED_ERROR)
    assert finished.wait(120)
    assert grown == [0]


def test_a_monotonic_stump_under_absolute_error_predicts_its_medians():
    rng = np.random.default_rng(0)
    x = np.arange(40.0)
    y = (x > 19) + rng.normal(0, 0.01, 40) + 50 * (x % 10 == 5)
    forest = grow_from_arrays(x[:, None], y, Criterion.ABSOLUTE_ERROR, monotonic=(1,), max_depth=1)
    medians = [np.median(y[:20]), np.median(y[20:])]
    np.testing.assert_allclose(predict.predict_means(forest, np.array([[0.0], [39.0]]), 1)[:, 0], medians)


def test_a_node_keeps_drawing_while_the_leaf_size_forbids_every_split_so_far():
    X = np.c_[np.eye(40), np.arange(40)]
    forest = grow_from_arrays(
        X, np.arange(40) // 20, Criterion.GINI, trees=20, max_features=1, min_samples_leaf=3
    )
    assert (forest.arrays.feature[forest.starts[:-1, 0]] == 40).all()


def test_gains_stay_finite_when_weights_span_more_than_a_float_resolves():
    rng = np.random.default_rng(0)
    sampler = Sampler(0, 600, None, weights=10 ** rng.uniform(-30, 30, 600))
    forest = grow_from_arrays(
        rng.random((600, 3)), rng.integers(0, 2, 600), Criterion.ENTROPY, sampler=sampler
    )
    assert np.isfinite(compute_node_statistics(forest, 0).gain).all()
