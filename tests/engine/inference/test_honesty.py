"""Nested samples, honest leaves, and the effects and standard errors that follow from them."""

import numpy as np
import pytest
from scipy.stats import truncnorm

from tanoak._engine.inference import effects, honesty
from tanoak._engine.inference.predict import predict_means
from tanoak._engine.nested_sampling import NestedSampler
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tests.engine.oracle import grow_from_arrays, iterate_node_rows, make_edge_case_data, trace_leaves


def test_samples_are_nested_uniform_and_shared_by_pairs():
    sampler = NestedSampler(3, 21, (8,), outer_sizes=(10,))
    samplers = sampler.create_pair_sampler(), sampler, sampler.create_inner_sampler(3)
    halves, samples, inner = (np.array([item.count_draws(tree) for tree in range(2000)]) for item in samplers)
    np.testing.assert_array_equal(sampler.mark_rows(range(2, 9, 2)), samples[2:9:2])
    assert (inner <= samples).all() and (samples <= halves).all()
    np.testing.assert_array_equal(halves[::2], halves[1::2])
    assert (halves[:-2:2] != halves[2::2]).any(axis=1).all()
    assert (inner[::2] != inner[1::2]).any(axis=1).mean() > 0.95
    for counts, size in (halves, 10), (samples, 8), (inner, 3):
        assert (counts.sum(axis=1) == size).all()
        np.testing.assert_allclose(counts.mean(axis=0), size / 21, atol=0.06)


@pytest.fixture
def grown():
    """Return the features, a forest with a categorical split, and a function that selects few rows."""
    X, y = make_edge_case_data(150, 0, 0.1)
    forest = grow_from_arrays(
        X, y, Criterion.SQUARED_ERROR, [0, 9, 0, 0, 0, 0], Sampler(0, 150, (60,), False), trees=12
    )
    return X, forest, (np.random.default_rng(0).random((12, 150)) < 0.3).__getitem__


def test_leaves_hold_the_means_of_the_selected_rows_and_none_is_empty(grown):
    X, forest, select_rows = grown
    values = np.random.default_rng(0).lognormal(size=(150, 2))
    pruned = honesty.estimate_leaves(forest, X, values, select_rows, 2)
    old_leaves = trace_leaves(forest, X)
    assert len(pruned.arrays.child) < len(forest.arrays.child)
    for index, tree in enumerate(pruned):
        selected = np.flatnonzero(select_rows(index))
        assert np.count_nonzero(tree.child == LEAF) == len(set(old_leaves[selected, index]))
        for node, rows in iterate_node_rows(tree, X, selected):
            assert tree.n_rows[node] == len(rows) > 0
            assert tree.weight[node] == pytest.approx(values[rows, 0].sum())
            if tree.child[node] == LEAF:
                assert len(set(old_leaves[rows, index])) == 1
                np.testing.assert_allclose(tree.values[tree.value_row[node]], values[rows].mean(axis=0))


@pytest.mark.parametrize("max_leaves_per_batch", [1, 2**21])
def test_effects_and_errors_follow_from_the_forest_weights(grown, monkeypatch, max_leaves_per_batch):
    monkeypatch.setattr(effects, "MAX_LEAVES_PER_BATCH", max_leaves_per_batch)
    (X, forest, select_rows), rng = grown, np.random.default_rng(1)
    treatment, outcome, weights = rng.normal(size=150), rng.normal(size=150), rng.lognormal(size=150)
    moments = effects.compute_moments(treatment, outcome, weights)
    forest = honesty.estimate_leaves(forest, X, moments, select_rows, 1)
    means, leaves = predict_means(forest, X, 1), trace_leaves(forest, X)
    actual = effects.solve_effects(means), effects.estimate_standard_errors(forest, X, means, 2)
    design, is_selected = np.column_stack([np.ones(150), treatment]), select_rows(range(12))
    for row in range(0, 150, 15):
        neighbors = (leaves == leaves[row]).T & is_selected
        tree_weights = neighbors / neighbors.sum(axis=1, keepdims=True) * weights
        inverse = np.linalg.inv(design.T * tree_weights.mean(axis=0) @ design)
        coefficients = inverse @ design.T @ (tree_weights.mean(axis=0) * outcome)
        influences = (tree_weights @ (design @ inverse[1] * (outcome - design @ coefficients))).reshape(6, 2)
        between, noise = influences.mean(axis=1).var(ddof=1), influences.var(axis=1, ddof=1).mean() / 2
        scale = max(between, noise) * np.sqrt(2 / 6)
        variance = truncnorm.mean((noise - between) / scale, np.inf, between - noise, scale) + between / 6
        assert (actual[0][row], actual[1][row]) == pytest.approx((coefficients[1], np.sqrt(variance)))


def test_a_constant_treatment_has_no_effect():
    moments = effects.compute_moments(np.full(7, 0.1), np.arange(7.0), np.ones(7))
    assert np.isnan(effects.solve_effects(moments.mean(axis=0, keepdims=True))).all()
