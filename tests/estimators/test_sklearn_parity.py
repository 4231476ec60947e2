"""Parameters and attributes have the same semantics as in scikit-learn."""

import inspect

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import accuracy_score, f1_score, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import tanoak

ESTIMATOR_NAMES = [
    family + task
    for family in ("RandomForest", "ExtraTrees", "DecisionTree")
    for task in ("Classifier", "Regressor")
]


def get_sklearn_class(name):
    return getattr(sklearn.tree if name.startswith("Decision") else sklearn.ensemble, name)


def get_expected_failures(model):
    """scikit-learn's forests fail these too: doubling a sampling probability is not duplicating a row."""
    names = [f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")]
    return dict.fromkeys(names, "rows are drawn at random") if getattr(model, "bootstrap", False) else {}


@parametrize_with_checks(
    [
        getattr(tanoak, name)(**({} if "Decision" in name else {"n_estimators": 8}))
        for name in ESTIMATOR_NAMES
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_parameters_match_sklearn_in_name_default_and_kind(name):
    actual, expected = (
        inspect.signature(estimator_class).parameters
        for estimator_class in (getattr(tanoak, name), get_sklearn_class(name))
    )
    for key, parameter in expected.items():
        assert (actual[key].default, actual[key].kind) == (parameter.default, parameter.kind)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_every_parameter_is_documented(name):
    estimator_class = getattr(tanoak, name)
    assert all(f"\n{key} : " in estimator_class.__doc__ for key in estimator_class().get_params())


def assert_same_tree(actual, expected, X):
    """Compare the properties that are independent of node order."""
    assert (actual.get_n_leaves(), actual.get_depth()) == (expected.get_n_leaves(), expected.get_depth())
    for attribute in "impurity", "n_node_samples", "weighted_n_node_samples", "value":
        actual_values, expected_values = (
            getattr(tree.tree_, attribute)[tree.decision_path(X).indices] for tree in (actual, expected)
        )
        assert_allclose(actual_values, expected_values, atol=1e-9)
    assert_allclose(actual.tree_.predict(X), expected.tree_.predict(X), atol=1e-9)
    assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=1e-9)


# Random weights and leaves of several rows leave no ties, which the two libraries would break differently.
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.06},
        {"min_samples_split": 0.3},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.02},
        {"max_leaf_nodes": 9},
        {"ccp_alpha": 0.02},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "criterion", ["gini", "entropy", "log_loss", "squared_error", "absolute_error", "poisson"]
)
def test_tree_equals_sklearn(regression_data, classification_data, rng, criterion, params):
    is_classifier = criterion in ("gini", "entropy", "log_loss")
    X, y = classification_data if is_classifier else (regression_data[0], np.exp(regression_data[1] / 2))
    name, weights = (
        "DecisionTreeClassifier" if is_classifier else "DecisionTreeRegressor",
        rng.uniform(0.5, 2, 300),
    )
    params = {"criterion": criterion, "min_samples_leaf": 12, "random_state": 0, **params}
    assert_same_tree(
        *(
            estimator_class(**params).fit(X, y, weights)
            for estimator_class in (getattr(tanoak, name), get_sklearn_class(name))
        ),
        X,
    )


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 3, 1: 1, 2: 2}, {0: 1, 1: 4}]], ids=str)
def test_multi_output_class_weight_tree_equals_sklearn(classification_data, class_weight):
    X, y = classification_data
    y = np.column_stack([y, X[:, 4] + X[:, 0] > 0.5])
    actual, expected = (
        estimator_class(max_depth=3, min_samples_leaf=15, class_weight=class_weight).fit(X, y)
        for estimator_class in (tanoak.DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier)
    )
    assert_same_tree(actual, expected, X)
    assert_array_equal(actual.predict(X), expected.predict(X))
    with np.errstate(divide="ignore"):
        assert_allclose(
            np.hstack(actual.predict_log_proba(X)), np.hstack(expected.predict_log_proba(X)), atol=1e-12
        )


def test_monotonic_cst_holds_for_predictions_and_probabilities(regression_data, rng):
    X, y = np.where(rng.random((300, 5)) < 0.1, np.nan, regression_data[0]), regression_data[1]
    params = {"n_estimators": 10, "monotonic_cst": [1, -1, 0, 0, 0], "random_state": 0}
    regressor = tanoak.RandomForestRegressor(**params).fit(X, y)
    classifier = tanoak.ExtraTreesClassifier(**params).fit(X, y > 0)
    queries = rng.normal(size=(500, 5))
    for predict in regressor.predict, lambda rows: classifier.predict_proba(rows)[:, 1]:
        for step in [0.5, 0, 0, 0, 0], [0, -0.5, 0, 0, 0]:
            change = predict(queries + step) - predict(queries)
            assert change.min() >= -1e-12 and change.max() > 0


def test_pruning_path_equals_sklearn(regression_data):
    actual, expected = (
        estimator_class(min_samples_leaf=8).cost_complexity_pruning_path(*regression_data)
        for estimator_class in (tanoak.DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert_allclose(actual.ccp_alphas, expected.ccp_alphas)
    assert_allclose(actual.impurities, expected.impurities)


def test_each_pruning_path_alpha_gives_its_impurity(regression_data):
    path = tanoak.DecisionTreeRegressor(min_samples_leaf=8).cost_complexity_pruning_path(*regression_data)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        tree = tanoak.DecisionTreeRegressor(min_samples_leaf=8, ccp_alpha=alpha).fit(*regression_data)
        assert np.mean((tree.predict(regression_data[0]) - regression_data[1]) ** 2) == pytest.approx(
            impurity
        )


@pytest.mark.parametrize("name", ESTIMATOR_NAMES[:4])
def test_forest_score_and_importances_match_sklearn(rng, name):
    X = rng.normal(size=(3000, 6))
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.3, 3000)
    y = y > 0 if name.endswith("Classifier") else y
    actual, expected = (
        estimator_class(200, random_state=0).fit(X[:600], y[:600])
        for estimator_class in (getattr(tanoak, name), get_sklearn_class(name))
    )
    assert actual.score(X[600:], y[600:]) == pytest.approx(expected.score(X[600:], y[600:]), abs=0.02)
    assert_allclose(actual.feature_importances_, expected.feature_importances_, atol=0.04)


@pytest.mark.parametrize("max_samples", [None, 50, 0.4, 1.5])
@pytest.mark.parametrize("weighted", [False, True])
def test_draw_count_equals_sklearn(regression_data, rng, max_samples, weighted):
    weights = rng.uniform(1, 3, 300) if weighted else None
    actual, expected = (
        estimator_class(1, max_samples=max_samples, max_depth=1).fit(*regression_data, weights)
        for estimator_class in (tanoak.RandomForestRegressor, sklearn.ensemble.RandomForestRegressor)
    )
    assert len(actual.estimators_samples_[0]) == len(expected.estimators_samples_[0])
    assert actual[0].tree_.weighted_n_node_samples[0] == expected[0].tree_.weighted_n_node_samples[0]


def test_subestimator_equals_sklearn_tree_on_its_in_bag_rows(regression_data):
    X, y = regression_data
    forest = tanoak.RandomForestRegressor(3, min_samples_leaf=10, ccp_alpha=0.03, random_state=0).fit(X, y)
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        expected = sklearn.tree.DecisionTreeRegressor(min_samples_leaf=10, ccp_alpha=0.03)
        assert_same_tree(tree, expected.fit(X, y, np.bincount(rows, minlength=300)), X[rows])


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("name", ["RandomForestRegressor", "ExtraTreesRegressor"])
def test_sparse_input_predicts_like_dense_input(regression_data, layout, name):
    X, y = np.where(abs(regression_data[0]) > 1, regression_data[0], 0), regression_data[1]
    model = getattr(tanoak, name)(25, bootstrap=True, oob_score=True, min_samples_leaf=10, random_state=0)
    expected, score = model.fit(X, y).predict(X), model.oob_score_
    assert_array_equal(model.predict(layout(X)), expected)
    assert model.encode_training_data(layout(X), y).X.shape == X.shape
    assert model.fit(layout(X), y).oob_score_ == pytest.approx(score, abs=0.05)
    assert_array_equal(model.predict(layout(X)), model.predict(X))


def test_oob_score_equals_sklearn_r2(regression_data):
    X, y = regression_data
    targets = np.column_stack([y, X[:, 0]])
    model = tanoak.RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, targets)
    assert model.oob_score_ == pytest.approx(r2_score(targets, model.oob_prediction_))


def test_oob_score_equals_sklearn_subset_accuracy(regression_data):
    X, y = regression_data
    targets = np.column_stack([y, X[:, 0]])
    model = tanoak.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, targets > 0)
    assert model.oob_decision_function_.shape == (300, 2, 2)
    assert model.oob_score_ == accuracy_score(targets > 0, model.oob_decision_function_.argmax(axis=1))


def test_callable_oob_score_receives_class_indices(regression_data):
    X, y = regression_data
    model = tanoak.RandomForestClassifier(30, random_state=0)
    model.set_params(oob_score=f1_score).fit(X, np.where(y > 0, "up", "down"))
    assert model.oob_score_ == f1_score(y > 0, model.oob_decision_function_.argmax(axis=1))
