"""Conversion to and from scikit-learn preserves a model's outputs."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets
import sklearn.ensemble
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import tanoak
from tanoak.export import ExportError, from_sklearn, to_sklearn

MODEL_CASES = [
    ("RandomForestClassifier", {}, "string"),
    ("RandomForestClassifier", {"criterion": "entropy", "max_leaf_nodes": 30}, "multioutput_integer"),
    ("RandomForestClassifier", {"class_weight": "balanced", "min_samples_leaf": 4}, "boolean"),
    ("RandomForestRegressor", {}, "float"),
    ("RandomForestRegressor", {"criterion": "poisson", "ccp_alpha": 0.002}, "nonnegative"),
    ("RandomForestRegressor", {"monotonic_cst": [1, 0, 0, 0]}, "float"),
    ("ExtraTreesClassifier", {}, "string"),
    ("ExtraTreesRegressor", {}, "multioutput_float"),
    ("DecisionTreeClassifier", {"max_depth": 4}, "string"),
    ("DecisionTreeRegressor", {"criterion": "absolute_error", "max_depth": 5}, "float"),
]


def make_data(seed, dtype=np.float64):
    """Rounding to two decimals puts many values within a rounding error of a split's midpoint."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 4)).round(2)
    continuous = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=len(X))
    X[rng.random(X.shape) < 0.05] = np.nan
    codes = np.digitize(continuous, [0, 2])
    targets = {
        "string": np.array(["c", "a", "b"])[codes],
        "boolean": codes > 0,
        "multioutput_integer": np.c_[codes, codes % 2 + 7],
        "float": continuous,
        "nonnegative": np.abs(continuous),
        "multioutput_float": np.c_[continuous, codes],
    }
    return pd.DataFrame(X.astype(dtype), columns=list("wxyz")), targets


def fit_model(module, class_name, params, X, y):
    forest_params = {} if class_name.startswith("Decision") else {"n_estimators": 7}
    return getattr(module, class_name)(random_state=0, **forest_params, **params).fit(X, y)


def assert_same_outputs(actual, expected, X):
    assert type(actual).__name__ == type(expected).__name__
    if hasattr(actual, "classes_"):
        np.testing.assert_array_equal(actual.predict(X), expected.predict(X), strict=True)
        probabilities = [np.hstack(model.predict_proba(X)) for model in (actual, expected)]
        np.testing.assert_allclose(*probabilities, atol=1e-12)
    else:
        np.testing.assert_allclose(actual.predict(X), expected.predict(X), atol=1e-12, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("class_name", "params", "target_type"),
    [*MODEL_CASES, ("RandomForestClassifier", {"algorithm": "c45"}, "string")],
)
def test_to_sklearn_preserves_outputs(class_name, params, target_type, dtype):
    (X, targets), X_test = make_data(0, dtype), make_data(1, dtype)[0]
    model = fit_model(tanoak, class_name, params, X, targets[target_type])
    converted = pickle.loads(pickle.dumps(to_sklearn(model)))
    assert type(converted).__module__.startswith("sklearn.")
    assert_same_outputs(converted, model, X_test)
    np.testing.assert_array_equal(converted.apply(X_test), model.apply(X_test))
    np.testing.assert_allclose(converted.feature_importances_, model.feature_importances_, atol=1e-9)


def test_to_sklearn_preserves_hard_voting():
    X, targets = make_data(0)
    model = tanoak.RandomForestClassifier(7, max_depth=3, voting="hard", random_state=0)
    assert_same_outputs(to_sklearn(model.fit(X, targets["string"])), model, X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_to_sklearn_preserves_the_branch_of_a_value_equal_to_a_threshold(dtype):
    rng = np.random.default_rng(0)
    model = tanoak.DecisionTreeRegressor().fit(rng.normal(size=(300, 1)).astype(dtype), rng.random(300))
    assert_same_outputs(to_sklearn(model), model, model.forest_.arrays.threshold.astype(dtype)[:, None])


@pytest.fixture(scope="module")
def regressor():
    X, targets = make_data(0)
    return tanoak.RandomForestRegressor(5, max_depth=6, random_state=0).fit(X, targets["float"])


def test_shap_accepts_an_exported_forest(regressor):
    import shap

    X = make_data(0)[0][:40]
    explanation = shap.TreeExplainer(to_sklearn(regressor))(X)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, regressor.predict(X))


def test_plot_tree_accepts_an_exported_tree(regressor):
    axes = FigureCanvasAgg(Figure()).figure.add_subplot()
    annotations = sklearn.tree.plot_tree(to_sklearn(regressor).estimators_[0], max_depth=1, ax=axes)
    assert f"x[{regressor.forest_.arrays.feature[0]}] <= " in annotations[0].get_text()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (list("abab") * 5, "'x' holds categories"),
        (pd.date_range("2020", periods=20), "'x' holds times"),
        (1_700_000_000 + np.arange(20), "too coarse for column 'x'"),
        (0.5 + 1e-10 * np.arange(20), "too coarse for column 'x'"),
    ],
)
def test_to_sklearn_rejects_unrepresentable_features(column, message):
    X = pd.DataFrame({"x": column})
    model = tanoak.DecisionTreeClassifier().fit(X, np.arange(20) % 2)
    with pytest.raises(ExportError, match=message):
        to_sklearn(model)
    with pytest.raises(ExportError, match=f"{message}|of 20 rows of X to a different leaf"):
        to_sklearn(model, X)


def test_to_sklearn_with_data_accepts_large_values_that_are_distinct_in_float32():
    X = 1e9 * np.arange(20.0)[:, None]
    model = tanoak.DecisionTreeClassifier().fit(X, np.arange(20) % 2)
    assert to_sklearn(model, X).predict(X).tolist() == [0, 1] * 10


def test_to_sklearn_with_data_separates_values_one_float32_ulp_apart():
    X = (1617.5 + np.arange(200) * 2.0**-13).round(6)[:, None]
    model = tanoak.DecisionTreeClassifier().fit(X, np.arange(200) // 5 % 2)
    np.testing.assert_array_equal(to_sklearn(model, X).predict(X), np.arange(200) // 5 % 2)


def test_to_sklearn_requires_data_for_standardized_integers():
    X, y = sklearn.datasets.load_diabetes(return_X_y=True)
    model = tanoak.RandomForestRegressor(10, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match=r"to_sklearn\(model, X\)"):
        to_sklearn(model)
    np.testing.assert_allclose(to_sklearn(model, X).predict(X), model.predict(X))


@pytest.mark.parametrize(("class_name", "params", "target_type"), MODEL_CASES)
def test_from_sklearn_preserves_outputs_through_save_and_export(class_name, params, target_type, tmp_path):
    (X, targets), X_test = make_data(0), make_data(1)[0]
    module = sklearn.tree if class_name.startswith("Decision") else sklearn.ensemble
    source = fit_model(module, class_name, params, X, targets[target_type])
    tanoak.save(from_sklearn(source), tmp_path / "model.tanoak")
    model = tanoak.load(tmp_path / "model.tanoak")
    assert_same_outputs(model, source, X_test)
    assert_same_outputs(to_sklearn(model), source, X_test)
    np.testing.assert_allclose(model.feature_importances_, source.feature_importances_, atol=1e-9)


def test_from_sklearn_reproduces_float32_rounding_at_every_threshold():
    rng = np.random.default_rng(0)
    source = sklearn.tree.ExtraTreeRegressor(random_state=0).fit(rng.normal(size=(300, 1)), rng.random(300))
    model = from_sklearn(source)
    thresholds = np.concatenate([source.tree_.threshold, model.forest_.arrays.threshold])
    adjacent = [np.nextafter(thresholds, 9), np.nextafter(thresholds, -9), thresholds.astype(np.float32)]
    X = np.concatenate([thresholds, *adjacent])[:, None]
    np.testing.assert_array_equal(model.predict(X), source.predict(X))


@pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")
@pytest.mark.parametrize("class_name", ["RandomForestRegressor", "ExtraTreesRegressor"])
def test_from_sklearn_preserves_categorical_splits(class_name):
    X, targets = make_data(0)
    X["z"] = X["z"].round(1).map(str, na_action="ignore")
    params = {"categorical_features": ["z"]}
    source = fit_model(sklearn.ensemble, class_name, params, X[:200], targets["float"][:200])
    assert_same_outputs(from_sklearn(source), source, X)


def test_from_sklearn_rejects_other_estimator_types():
    with pytest.raises(ExportError, match="GradientBoostingRegressor"):
        from_sklearn(sklearn.ensemble.GradientBoostingRegressor())


def test_from_sklearn_rejects_an_unfitted_model():
    with pytest.raises(ValueError, match="not fitted"):
        from_sklearn(sklearn.ensemble.RandomForestRegressor())


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("target_type", ["string", "boolean"])
def test_calibrated_forest_keeps_its_probabilities(target_type, voting):
    (X, targets), X_new = make_data(0, np.float32), make_data(1, np.float32)[0]
    model = tanoak.RandomForestClassifier(30, calibrate=True, voting=voting, random_state=0)
    converted = pickle.loads(pickle.dumps(to_sklearn(model.fit(X, targets[target_type]))))
    np.testing.assert_allclose(converted.predict_proba(X_new), model.predict_proba(X_new), atol=1e-9)
    np.testing.assert_array_equal(converted.predict(X_new), model.predict(X_new))


def test_calibrated_forest_with_several_outputs_is_rejected():
    X, targets = make_data(0, np.float32)
    with pytest.raises(ExportError, match="calibrated and has 2 outputs"):
        to_sklearn(tanoak.RandomForestClassifier(30, calibrate=True).fit(X, targets["multioutput_integer"]))


def test_named_constraints_and_scorers_become_valid_parameters():
    X, targets = make_data(0, np.float32)
    X = pd.DataFrame(X, columns=list("abcd")).fillna(0)
    model = tanoak.RandomForestRegressor(30, monotonic_cst={"b": 1}, oob_score="neg_mean_absolute_error")
    refitted = to_sklearn(model.fit(X, targets["float"])).fit(X, targets["float"])
    assert (refitted.monotonic_cst, refitted.oob_score) == ((0, 1, 0, 0), True)
