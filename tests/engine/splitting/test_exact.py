"""Every search path against brute force."""

import numpy as np
import pytest
from scipy import sparse

from tanoak._engine.data import dataset
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Criterion
from tests.engine.oracle import (
    IMPURITY_CRITERIA,
    assert_exact,
    bin_into_classes,
    compute_left_mask,
    grow_from_arrays,
    iterate_node_rows,
    make_edge_case_data,
    scan_gains,
)


def make_target(criterion, signal, n_classes=3):
    if criterion <= Criterion.ENTROPY:
        return bin_into_classes(signal, n_classes)
    return np.exp(signal / 2).round() if criterion == Criterion.POISSON else signal + 1e6


def get_quadratic_criterion(n_classes):
    return Criterion.GINI if n_classes else Criterion.SQUARED_ERROR


@pytest.mark.parametrize("n_classes", [0, 2, 7])
@pytest.mark.parametrize(("missing_fraction", "min_rows"), [(0, 1), (0.15, 1), (0.05, 4)])
def test_fast_path_splits_of_a_bootstrap_are_the_best(n_classes, missing_fraction, min_rows):
    X, signal = make_edge_case_data(600, n_classes, missing_fraction)
    criterion, sampler = get_quadratic_criterion(n_classes), Sampler(1, 600, (600,))
    y = make_target(criterion, signal, n_classes)
    forest = grow_from_arrays(X, y, criterion, sampler=sampler, min_samples_leaf=min_rows)
    assert_exact(forest, X, y, sampler.count_draws(0).astype(float), min_rows)


@pytest.mark.parametrize("n_classes", [0, 2, 5, 150])
@pytest.mark.parametrize("min_rows", [1, 30])
def test_large_nodes_whose_bins_are_refined_repeatedly_are_exact(n_classes, min_rows):
    X, signal = make_edge_case_data(20_000 if n_classes > 5 else 120_000, n_classes)
    y = bin_into_classes(signal, n_classes) if n_classes else signal
    Y = np.eye(n_classes)[y] if n_classes else y[:, None]
    tree = grow_from_arrays(
        X, y, get_quadratic_criterion(n_classes), max_depth=3, min_samples_leaf=min_rows
    ).get_tree(0)

    for node, rows in iterate_node_rows(tree, X, np.arange(len(X))):
        if tree.feature[node] >= 0:
            scans = [scan_gains(values, Y[rows], min_rows) for values in X[rows].T]
            n_left = compute_left_mask(tree, node, X[rows, tree.feature[node]]).sum()
            assert scans[tree.feature[node]][n_left - 1] == pytest.approx(np.max(scans), rel=1e-9)


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_criterion_is_exact_with_missing_values_weights_and_outputs(criterion, n_outputs, weighted):
    X, signal = make_edge_case_data(130, criterion, 0.1)
    y = np.column_stack([make_target(criterion, s) for s in (signal, signal[::-1])][:n_outputs])
    weights = np.random.default_rng(0).lognormal(size=130) if weighted else np.ones(130)
    forest = grow_from_arrays(
        X, y, criterion, sampler=Sampler(0, 130, None, weights=weights if weighted else None)
    )
    assert_exact(forest, X, y, weights)


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
def test_leaf_limits_hold_and_cost_no_better_split(criterion):
    X, signal = make_edge_case_data(300, 3, 0.05)
    y, sampler = make_target(criterion, signal), Sampler(2, 300, (300,))
    forest = grow_from_arrays(
        X, y, criterion, sampler=sampler, min_samples_leaf=4, min_weight_fraction_leaf=0.025
    )
    assert_exact(forest, X, y, sampler.count_draws(0).astype(float), 4, 7.5)


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
def test_splits_of_two_categories_and_missing_values_are_the_best_subsets(criterion):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [2, 2, 5], (250, 3))
    y = make_target(criterion, X[:, 0] + rng.normal(size=250)) + (criterion == Criterion.POISSON)
    X, sampler = np.where(rng.random(X.shape) < 0.1, np.nan, X), Sampler(3, 250, (250,))
    assert_exact(
        grow_from_arrays(X, y, criterion, [2, 2, 0], sampler), X, y, sampler.count_draws(0).astype(float)
    )


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_the_fast_and_the_general_search_grow_the_same_trees(n_classes):
    X, signal = make_edge_case_data(5000, 4, 0.03)
    y = bin_into_classes(signal, n_classes) if n_classes else signal
    fast = grow_from_arrays(X, y, get_quadratic_criterion(n_classes), min_samples_split=200)
    # Real-valued weights take the general search.
    weighted = Sampler(0, 5000, None, weights=np.full(5000, 0.5))
    general = grow_from_arrays(X, y, fast.criterion, sampler=weighted, min_samples_split=200)
    for first, second in zip(
        fast.arrays._replace(weight=fast.arrays.weight / 2), general.arrays, strict=True
    ):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
@pytest.mark.parametrize("splitter", [0, 1])
@pytest.mark.parametrize("elements_per_nonzero", [0, 99])
def test_a_sparse_table_grows_the_same_forest_as_a_dense_one(
    monkeypatch, criterion, splitter, elements_per_nonzero
):
    monkeypatch.setattr(dataset, "_MAX_ELEMENTS_PER_NONZERO", elements_per_nonzero)
    rng = np.random.default_rng(5)
    X = rng.normal(size=(400, 30)).round(1) * (rng.random((400, 30)) < np.geomspace(0.01, 1, 30))
    X[::50], X[-1] = 0, 0
    y = make_target(criterion, X.sum(axis=1) / 3 + rng.normal(size=400))
    options = {"sampler": Sampler(4, 400, (400,)), "trees": 3, "max_features": 5, "splitter": splitter}
    dense, from_sparse = (
        grow_from_arrays(table, y, criterion, **options) for table in (X, sparse.csr_array(X))
    )
    for first, second in zip(dense.arrays, from_sparse.arrays, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("criterion", IMPURITY_CRITERIA)
@pytest.mark.parametrize("scale", [1e-40, 2.0**31, 1e40])
def test_the_scale_of_the_weights_does_not_matter(criterion, scale):
    X, signal = make_edge_case_data(100, 6)
    y, weights = make_target(criterion, signal), np.random.default_rng(0).uniform(0.5, 1, 100) * scale
    assert_exact(
        grow_from_arrays(X, y, criterion, sampler=Sampler(0, 100, None, weights=weights)), X, y, weights
    )
