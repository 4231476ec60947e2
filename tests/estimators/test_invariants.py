"""Invariants that known bugs of other forest libraries violate, tested through the public classes."""

import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tanoak import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tanoak.tables.encoding import UnseenCategoryWarning


def assert_same_trees(first, second):
    for actual, expected in zip(first.forest_.arrays, second.forest_.arrays, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "column",
    [
        1_700_000_000 + np.arange(100),
        2**62 + np.arange(100),
        np.uint64(2**64 - 200) + np.arange(100, dtype=np.uint64),
        np.append(-(2**62), 2**62 + np.arange(99)),
        np.datetime64("2024-01-01T00:00:00.000000000") + np.arange(100),
        1 + np.arange(100) * np.finfo(float).eps,
    ],
    ids=["seconds", "int64", "uint64", "far apart", "nanoseconds", "adjacent doubles"],
)
def test_adjacent_values_are_separable(column):
    X, y = column[:, None], np.arange(100) // 5 % 2
    assert_array_equal(DecisionTreeClassifier().fit(X, y).predict(X), y)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-9)])
def test_affine_target_transform_only_transforms_predictions(regression_data, shift, scale):
    X, y = regression_data
    model = RandomForestRegressor(10, min_samples_leaf=10, random_state=0)
    expected = model.fit(X, y).predict(X)
    assert_allclose((model.fit(X, y * scale + shift).predict(X) - shift) / scale, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_adjacent_to_threshold_follow_printed_rule(dtype):
    tree = DecisionTreeClassifier().fit([[0.1], [0.2]], ["low", "high"])
    threshold = float(tree.rules().split()[2].rstrip(":"))
    nearest = dtype(threshold)
    queries = np.array([np.nextafter(nearest, dtype(0)), nearest, np.nextafter(nearest, dtype(1))])
    expected = ["low" if float(query) <= threshold else "high" for query in queries]
    assert tree.predict(queries[:, None]).tolist() == expected


@pytest.mark.parametrize("estimator_class", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize(
    "convert", [np.float32, np.int64, np.uint8, np.asfortranarray, pd.DataFrame, np.ndarray.tolist]
)
def test_trees_are_invariant_to_input_type(rng, estimator_class, convert):
    X, y = rng.integers(0, 200, (200, 4)).astype(float), rng.integers(0, 3, 200)
    assert_same_trees(
        estimator_class(5, random_state=0).fit(X, y), estimator_class(5, random_state=0).fit(convert(X), y)
    )


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_predict_returns_first_most_probable_class(classification_data, rng, voting):
    model = RandomForestClassifier(4, voting=voting, min_samples_leaf=2, random_state=0).fit(
        *classification_data
    )
    queries = rng.normal(size=(500, 5))
    proba = model.predict_proba(queries)
    assert_allclose(proba.sum(axis=1), 1)
    assert ((proba == proba.max(axis=1, keepdims=True)).sum(axis=1) > 1).any()
    assert_array_equal(model.predict(queries), proba.argmax(axis=1))


def test_feature_sampling_is_unbiased_by_column_index(rng):
    X, y = rng.normal(size=(100, 6)), rng.integers(0, 2, 100)
    model = RandomForestClassifier(600, max_features=1, max_depth=1, random_state=0).fit(X, y)
    assert_allclose(model.feature_importances_, 1 / 6, atol=0.05)


def test_ties_between_duplicate_columns_are_broken_uniformly(rng):
    X, y = rng.normal(size=(100, 6)), rng.integers(0, 2, 100)
    copies = RandomForestClassifier(600, max_depth=1, max_features=None, random_state=0).fit(X[:, [0] * 3], y)
    assert_allclose(copies.feature_importances_, 1 / 3, atol=0.07)


def test_constant_features_do_not_count_toward_max_features(classification_data):
    X, y = classification_data
    padded = np.column_stack([np.ones((len(X), 50)), X[:, 0]])
    assert DecisionTreeClassifier(max_features=1, random_state=0).fit(padded, y).score(padded, y) == 1


def test_feature_constant_in_one_child_can_split_its_sibling():
    X, y = [[0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 1, 0]] * 3, [0, 1, 100, 101] * 3
    for seed in range(10):
        assert DecisionTreeRegressor(max_features=2, random_state=seed).fit(X, y).score(X, y) == 1


def test_constant_target_gives_single_leaf(regression_data):
    tree = DecisionTreeRegressor().fit(regression_data[0], np.full(300, 0.1))
    assert (tree.get_n_leaves(), tree.predict(regression_data[0][:1]).tolist()) == (1, [0.1])


def test_adjacent_seeds_share_no_tree(regression_data):
    first, second = (
        {
            tree.tree_.threshold.tobytes()
            for tree in RandomForestRegressor(20, random_state=seed).fit(*regression_data)
        }
        for seed in (1, 2)
    )
    assert len(first | second) == 40


def test_very_deep_tree_needs_no_recursion():
    X, y = np.arange(3000)[:, None], np.arange(3000) % 2
    tree = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit(X, y)))
    assert tree.get_depth() == 2999
    assert tree.score(X, y) == 1
    assert tree.decision_path(X).sum(axis=1).max() == 3000
    assert len(str(tree).splitlines()) == 5998
    assert len(str(tree)) < 250 * 5998
    assert tree.cost_complexity_pruning_path(X, y).impurities[-1] == pytest.approx(0.5)


@pytest.mark.parametrize("value", [7.0, "text"])
def test_missingness_alone_is_a_split(value):
    X, y = [[value], [None]] * 10, ["observed", "missing"] * 10
    tree = DecisionTreeClassifier().fit(X, y)
    assert tree.predict(X).tolist() == y
    assert sorted(tree.rules().splitlines()) == [
        "x0 is missing: missing (100% of 10 rows)",
        "x0 is present: observed (100% of 10 rows)",
    ]


def test_node_statistics_include_missing_values():
    X, y = [[1], [np.nan], [np.nan], [5], [6]], [0.0, 1, 2, 10, 12]
    nodes = DecisionTreeRegressor(max_depth=1).fit(X, y).tree_
    assert nodes.n_node_samples.tolist() == [5, 3, 2]
    assert_allclose(nodes.value[:, 0, 0], [5, 1, 11])
    assert_allclose(nodes.impurity, [np.var(y), np.var(y[:3]), np.var(y[3:])])


def test_prediction_is_invariant_to_batch_size(mixed_type_data):
    X, y = mixed_type_data
    model = RandomForestClassifier(10, random_state=0).fit(X, y)
    expected = model.predict_proba(X)
    assert_array_equal(np.vstack([model.predict_proba(X[row : row + 1]) for row in range(30)]), expected[:30])


def test_prediction_matches_columns_by_name(mixed_type_data):
    X, y = mixed_type_data
    model = RandomForestClassifier(10, random_state=0).fit(X, y)
    expected = model.predict_proba(X)
    assert_array_equal(model.predict_proba(X[["member", "age", "city"]].assign(note="x")), expected)
    with pytest.raises(ValueError, match="no column 'age'"):
        model.predict(X.drop(columns="age"))


def test_unseen_category_is_routed_as_missing(mixed_type_data):
    X, y = mixed_type_data
    model = RandomForestClassifier(10, random_state=0).fit(X, y)
    with pytest.warns(UnseenCategoryWarning, match="'city'") as caught:
        unseen = model.predict_proba(X.assign(city="Rome"))
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(unseen, model.predict_proba(X.assign(city=None)))


def test_class_order_is_consistent_across_outputs():
    X, y = np.repeat([[0], [1], [2]], 20, axis=0), np.repeat(["pear", "apple", "fig"], 20)
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, y)
    assert model.classes_.tolist() == ["apple", "fig", "pear"]
    for proba in model.predict_proba(X), model.oob_decision_function_, model[0].predict_proba(X):
        assert_array_equal(model.classes_[proba.argmax(axis=1)], y)


def test_high_cardinality_noise_feature_barely_lowers_accuracy(rng):
    X = pd.DataFrame(rng.normal(size=(12_000, 4)), columns=list("abcd"))
    y = X["a"] + X["b"] * X["c"] + rng.normal(0, 0.5, len(X)) > 0
    model = RandomForestClassifier(40, oob_score=True, random_state=0)
    clean = model.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])
    X["id"] = [f"id{code}" for code in np.tile(rng.integers(0, 2000, 6000), 2)]
    noisy = model.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])
    assert noisy == pytest.approx(clean, abs=0.015)
    assert model.oob_score_ == pytest.approx(noisy, abs=0.02)


@pytest.mark.parametrize(
    "params",
    [
        {"oob_score": True},
        {"oob_score": True, "max_samples": 0.5, "min_samples_leaf": 0.03},
        {"oob_score": True, "replace": False},
        {"oob_score": True, "sampling": "balanced"},
        {"oob_score": True, "class_weight": "balanced"},
        {"bootstrap": False},
    ],
    ids=str,
)
def test_zero_weight_equals_dropping_the_row(mixed_type_data, rng, params):
    X, y = mixed_type_data
    keep_mask = rng.random(len(X)) < 0.3
    X = X.assign(city=X["city"].where(keep_mask, "Apia"))
    weighted = RandomForestClassifier(30, random_state=0, **params).fit(X, y, keep_mask * 1.0)
    dropped = RandomForestClassifier(30, random_state=0, **params).fit(X[keep_mask], y[keep_mask])
    assert weighted.schema_ == dropped.schema_
    assert_same_trees(weighted, dropped)
    assert getattr(weighted, "oob_score_", None) == getattr(dropped, "oob_score_", None)


@pytest.mark.parametrize(
    "params",
    [
        {"class_weight": {1: 20}},
        {"class_weight": "balanced"},
        {"class_weight": "balanced_subsample"},
        {"class_weight": {1: 20}, "bootstrap": False},
        {"class_weight": "balanced", "replace": False},
        {"class_weight": "balanced", "sampling": "stratified"},
        {"sampling": "balanced"},
    ],
    ids=str,
)
def test_upweighting_rare_class_raises_its_recall(rng, params):
    y = (rng.random(4000) < 0.05).astype(int)
    X = rng.normal(size=(4000, 3)) + 0.7 * y[:, None]

    def compute_recall(**overrides):
        model = RandomForestClassifier(20, min_samples_leaf=15, random_state=0, **overrides)
        return model.fit(X[:2000], y[:2000]).predict(X[2000:][y[2000:] == 1]).mean()

    assert compute_recall(**params) > compute_recall() + 0.15


def test_rows_never_out_of_bag_are_reported_and_excluded(regression_data):
    X, y = regression_data
    with pytest.warns(UserWarning, match="never out of bag") as caught:
        model = RandomForestRegressor(3, oob_score=True, random_state=0).fit(X, y + 1000)
    is_never_oob = np.all([np.isin(np.arange(300), rows) for rows in model.estimators_samples_], axis=0)
    assert str(caught[0].message).startswith(f"{is_never_oob.sum()} of 300 rows")
    assert_array_equal(np.isnan(model.oob_prediction_), is_never_oob)
    errors = (model.oob_prediction_ - y - 1000)[~is_never_oob]
    assert model.oob_score_ == pytest.approx(1 - np.mean(errors**2) / y[~is_never_oob].var())


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("sampling", ["uniform", "stratified", "balanced"])
def test_random_labels_have_chance_oob_score(rng, sampling, replace):
    X, y = rng.normal(size=(1500, 3)), rng.integers(0, 2, 1500)
    model = RandomForestClassifier(40, sampling=sampling, replace=replace, oob_score=True, random_state=0)
    assert model.fit(X, y).oob_score_ == pytest.approx(0.5, abs=0.05)


def test_encode_training_data_accepts_only_the_fitted_rows(regression_data):
    X, y = regression_data
    model = pickle.loads(pickle.dumps(RandomForestRegressor(2).fit(X, y)))
    assert_array_equal(model.encode_training_data(np.asfortranarray(X, float), y.tolist()).y[:, 0], y)
    perturbed = X.astype(float)
    perturbed[123, 4] = np.nextafter(perturbed[123, 4], 9)
    for other in (perturbed, y), (-X, y), (X[:, ::-1], y), (X[::-1], y[::-1]), (X, y + 1), (X, y, y**2):
        with pytest.raises(ValueError, match="not the rows"):
            model.encode_training_data(*other)


@pytest.mark.parametrize("params", [{"oob_score": True}, {"verbose": 2}, {"n_jobs": 3}], ids=str)
def test_diagnostics_and_n_jobs_do_not_change_the_model(mixed_type_data, params):
    baseline = RandomForestClassifier(30, n_jobs=1, random_state=0).fit(*mixed_type_data)
    other = RandomForestClassifier(30, random_state=0, **params).fit(*mixed_type_data)
    assert_same_trees(baseline, other)
    assert_array_equal(baseline.predict_proba(mixed_type_data[0]), other.predict_proba(mixed_type_data[0]))


def test_concurrent_predict_equals_serial_predict(regression_data):
    X, y = regression_data
    model = RandomForestRegressor(20).fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(np.concatenate(list(pool.map(model.predict, np.split(X, 30)))), model.predict(X))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_process_can_fit(regression_data):
    model = RandomForestRegressor(8, n_jobs=2, random_state=0).fit(*regression_data)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_trees(pool.apply_async(model.fit, regression_data).get(60), model)


def test_prediction_memory_is_independent_of_n_estimators(regression_data, rng):
    model = RandomForestRegressor(300, max_depth=2).fit(*regression_data)
    X = rng.normal(size=(50_000, 5))
    model.predict(X)
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


def test_pickle_holds_no_training_rows(rng):
    X = rng.normal(size=(20_000, 3))
    model = RandomForestRegressor(3, max_depth=2).fit(X, X[:, 0])
    assert model.estimators_[0].tree_.node_count == 7
    assert len(pickle.dumps(model)) < 5000


@pytest.mark.parametrize("n_rows", [1, 5, 2000])
@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply"])
@pytest.mark.parametrize("column", [0, 2])
def test_infinity_at_predict_is_located_even_in_unused_column(n_rows, method, column):
    X = np.c_[np.random.default_rng(0).normal(size=(2000, 2)), np.ones(2000)]
    model = RandomForestClassifier(8, random_state=0).fit(X, X[:, 0] > 0)
    X[n_rows - 1, column] = -np.inf
    with pytest.raises(ValueError, match=f"'x{column}' has infinity in row {n_rows - 1} "):
        getattr(model, method)(X[:n_rows])
