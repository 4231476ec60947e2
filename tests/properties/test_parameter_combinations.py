"""Properties that hold for every combination of parameters.

Set TANOAK_PROPERTY_CASES to run more seeds than the default.
"""

import os
import pickle

import numpy as np
import pytest

import tanoak
from tanoak._engine.inference.leaf_membership import iterate_leaf_membership
from tests.properties.cases import make_case

pytestmark = pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")


@pytest.fixture(scope="module", params=range(int(os.environ.get("TANOAK_PROPERTY_CASES", "300"))))
def case(request):
    return make_case(request.param)


@pytest.fixture(scope="module")
def model(case):
    return case.fit()


def get_trees(case, model):
    return [tree.tree_ for tree in (model.estimators_ if case.is_forest else [model])]


def assert_same_trees(actual, expected):
    for name, array in expected.forest_.arrays._asdict().items():
        np.testing.assert_array_equal(getattr(actual.forest_.arrays, name), array, err_msg=name)


def get_in_bag_weights(case, model, tree_index):
    """Return each training row's weight in one tree, by the documented meaning of the weights."""
    sampler = model.sampler_
    counts = weights = sampler.count_draws(tree_index).astype(float)
    if sampler.weights is not None and not sampler.weights_are_probabilities:
        weights = weights * sampler.weights
    if case.parameters.get("class_weight") == "balanced_subsample" and case.parameters["bootstrap"]:
        for labels in case.y.reshape(len(case.y), -1).T:
            weights = weights / np.maximum(np.bincount(labels, counts), 1)[labels]
    return weights


def test_the_trees_do_not_depend_on_threads_or_warm_starts(case, model):
    if not case.is_forest:
        assert_same_trees(case.fit(), model)
        return
    for n_jobs in 1, 3:
        assert_same_trees(case.fit(n_jobs=n_jobs), model)
    warm = case.fit(case.fit(n_estimators=1), n_estimators=model.n_estimators, warm_start=True)
    assert_same_trees(warm, model)
    np.testing.assert_array_equal(case.predict(warm), case.predict(model))


def test_saving_and_pickling_keep_the_predictions(case, model, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "property.tanoak"
    tanoak.save(model, path)
    for loaded in tanoak.load(path), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(case.predict(loaded), case.predict(model))
        np.testing.assert_array_equal(*(each.apply(case.container(case.X_test)) for each in (loaded, model)))


def test_the_size_limits_hold(case, model):
    for tree in get_trees(case, model):
        is_leaf, weights = tree.children_left < 0, tree.weighted_n_node_samples
        assert is_leaf.sum() <= (model.max_leaf_nodes or np.inf)
        # A multiway split is stored as several binary nodes, and only two branches need the leaf size.
        if "algorithm" not in case.parameters:
            assert tree.n_node_samples[1:].min(initial=10**6) >= model.min_samples_leaf
            assert weights.min() >= model.min_weight_fraction_leaf * weights[0] * (1 - 1e-9)
            assert tree.n_node_samples[~is_leaf].min(initial=10**6) >= model.min_samples_split
    for tree in model.estimators_ if case.is_forest else [model]:
        assert tree.get_depth() <= (model.max_depth or np.inf)


def test_predictions_are_in_range_and_monotonic_and_statistics_are_finite(case, model):
    predictions, tolerance = case.predict(model), 1e-12 * (1 if case.is_classification else abs(case.y).max())
    low, high = (0, 1) if case.is_classification else (case.y.min(axis=0), case.y.max(axis=0))
    assert ((low - tolerance <= predictions) & (predictions <= high + tolerance)).all()
    if case.is_classification:
        np.testing.assert_allclose(predictions.sum(axis=1), model.n_outputs_)
    assert np.isfinite(model.feature_importances_).all()
    assert all(np.isfinite(tree.impurity).all() for tree in get_trees(case, model))
    directions = case.parameters.get("monotonic_cst", [])
    for column in np.flatnonzero(directions):
        grid = np.unique(np.nan_to_num(case.X_test[:, column]))
        X = np.repeat(case.X_test[-30:], len(grid), axis=0)
        X[:, column] = np.resize(grid, len(X))
        curves = case.predict(model, X)[:, -1].reshape(-1, len(grid))
        assert (np.diff(curves) * directions[column] >= -tolerance).all()


def test_each_leaf_summarizes_the_in_bag_rows_that_reach_it(case, model):
    leaves = model.apply(case.container(case.X)).reshape(len(case.X), -1)
    y = case.y.reshape(len(case.y), -1)
    # A cross-fitted row of a small category is grown into another leaf than prediction takes it to.
    data = model.encode_training_data(case.container(case.X), case.y, **case.fit_keywords)
    memberships = list(iterate_leaf_membership(model.forest_, data.X, data.y, data.sampler, 1))
    for tree_index, tree in enumerate(get_trees(case, model)):
        weights = get_in_bag_weights(case, model, tree_index)
        grown_leaves = memberships[tree_index].leaves
        is_exact = (weights == 0) | (not model.forest_.category_counts.any())
        np.testing.assert_array_equal(grown_leaves[is_exact], leaves[is_exact, tree_index])
        for leaf in np.flatnonzero(tree.children_left < 0):
            rows = np.flatnonzero((grown_leaves == leaf) & (weights > 0))
            assert len(rows) == tree.n_node_samples[leaf]
            # A monotonic constraint clips the values.
            if not np.any(case.parameters.get("monotonic_cst", 0)):
                for output, value in enumerate(tree.value[leaf]):
                    assert_is_leaf_value(
                        model, output, value, y[rows, output], weights[rows] / weights[rows].sum()
                    )


def assert_is_leaf_value(model, output, value, targets, weights):
    if hasattr(model, "classes_"):
        classes = model.classes_ if model.n_outputs_ == 1 else model.classes_[output]
        assert np.abs(value[: len(classes)] - weights @ (targets[:, None] == classes)).max() < 1e-9
    elif model.criterion == "absolute_error":
        assert max(weights[targets < value].sum(), weights[targets > value].sum()) <= 0.5 + 1e-9
    else:
        assert abs(value - weights @ targets) <= 1e-12 * np.abs(targets).max()
