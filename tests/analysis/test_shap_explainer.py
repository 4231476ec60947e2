import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

import tanoak
from tanoak.analysis import shap_interaction_values, shap_values

shap = pytest.importorskip("shap")


@pytest.fixture(scope="module")
def table():
    """Numeric columns: with missing values, boolean, and with timestamps that float32 cannot separate."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=200), "b": rng.random(200) < 0.5, "time": 1.7e9 + np.arange(200)})
    y = X.a * X.b + np.arange(200) // 5 % 2
    return X.assign(a=X.a.mask(y > 1.5)), y.to_numpy()


@pytest.fixture(scope="module")
def regressor(table):
    return tanoak.RandomForestRegressor(4, random_state=0).fit(*table)


@pytest.mark.parametrize("n_background", [0, 30])
@pytest.mark.parametrize(
    "model",
    [
        tanoak.RandomForestRegressor(3),
        tanoak.ExtraTreesRegressor(3),
        tanoak.QuantileForestRegressor(3),
        tanoak.DecisionTreeRegressor(),
        tanoak.RandomForestClassifier(3),
        tanoak.RandomForestClassifier(3, max_depth=3, voting="hard"),
        tanoak.DecisionTreeClassifier(),
    ],
    ids=repr,
)
def test_tree_explainer_equals_tanoak_and_shaps_own_algorithm(table, model, n_background):
    X, y = table
    model.set_params(random_state=0).fit(X, np.digitize(y, [0, 1]) if hasattr(model, "predict_proba") else y)
    background = X[:n_background] if n_background else None
    explainer, expected = shap.TreeExplainer(model, background), shap_values(model, X, background=background)
    explanation = explainer(X)
    np.testing.assert_array_equal(explanation.values, expected.values)
    np.testing.assert_allclose(explanation.base_values[0], expected.base, atol=1e-12)
    assert explanation.feature_names == list(X)
    np.testing.assert_allclose(shap.TreeExplainer.shap_values(explainer, X), expected.values, atol=1e-12)
    matrices = shap_interaction_values(model, X, background=background).values
    np.testing.assert_array_equal(explainer.shap_interaction_values(X), matrices)
    if background is None:
        np.testing.assert_allclose(
            shap.TreeExplainer.shap_interaction_values(explainer, X), matrices, atol=1e-12
        )


def test_generic_explainer_selects_the_tree_explainer(table, regressor):
    X, _ = table
    np.testing.assert_array_equal(shap.Explainer(regressor)(X).values, shap_values(regressor, X).values)
    expected = shap_values(regressor, X, background=X[:20]).values
    np.testing.assert_array_equal(shap.Explainer(regressor, X[:20])(X).values, expected)


def test_every_container_gives_the_same_values(table, regressor):
    X, _ = table
    explainer, expected, array = (
        shap.TreeExplainer(regressor),
        shap_values(regressor, X).values,
        X.to_numpy(float),
    )
    for rows in array, sparse.csr_array(array), pl.from_pandas(X), pa.table(X), X.convert_dtypes():
        np.testing.assert_array_equal(explainer.shap_values(rows), expected)
    for row in array[3], X.iloc[3]:
        np.testing.assert_array_equal(explainer.shap_values(row), expected[3])


def test_shaps_own_options_add_up(table, regressor):
    X, y = table
    explainer = shap.TreeExplainer(regressor)
    first_tree = regressor[0].predict(X) / 4
    for options, expected in [({"tree_limit": 1}, first_tree), ({}, None), ({"approximate": True}, None)]:
        totals = explainer.shap_values(X, **options).sum(axis=1) + explainer.expected_value
        np.testing.assert_allclose(totals, regressor.predict(X) if expected is None else expected, atol=1e-12)
    explainer = shap.TreeExplainer(regressor, X[:20], model_output="log_loss")
    total = explainer.shap_values(X[50:51], y[50:51]).sum() + explainer.expected_value(y[50])
    np.testing.assert_allclose(total, (regressor.predict(X[50:51]) - y[50]) ** 2, atol=1e-12)


def test_explainer_survives_pickling_and_a_refit_of_the_forest(table):
    X, y = table
    model = tanoak.RandomForestRegressor(2, random_state=0).fit(X, y)
    explainer, expected = shap.TreeExplainer(model), shap_values(model, X).values
    model.fit(X, -y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(explainer)).shap_values(X), expected)


def test_columns_in_another_order_are_rejected(table, regressor):
    X = table[0].iloc[:20, ::-1]
    with pytest.raises(ValueError, match="X must have the columns of the fit"):
        shap.TreeExplainer(regressor).shap_values(X)
    with pytest.raises(ValueError, match="data must have the columns of the fit"):
        shap.TreeExplainer(regressor, X)


@pytest.mark.parametrize("width", [2, 4])
def test_arrays_of_another_width_are_rejected(regressor, width):
    with pytest.raises(ValueError, match=f"{width} features"):
        shap.TreeExplainer(regressor).shap_values(np.zeros((5, width)))
    with pytest.raises(ValueError, match=f"{width} features"):
        shap.TreeExplainer(regressor, np.zeros((5, width)))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (list("abcd") * 50, "'extra' is a category"),
        (pd.Categorical([1, 2] * 100, ordered=True), "'extra' is a category"),
        (pd.date_range("2020", periods=200), "'extra' is a time"),
        (2**60 + np.arange(200), "'extra' is an integer too large"),
    ],
)
def test_encoded_columns_are_rejected_by_name(table, column, message):
    model = tanoak.RandomForestRegressor(2).fit(table[0].assign(extra=column), table[1])
    with pytest.raises(ValueError, match=message):
        shap.TreeExplainer(model)


def test_models_whose_output_is_not_the_mean_of_trees_are_rejected(table):
    X, y = table
    with pytest.raises(ValueError, match="calibrate=True"):
        shap.TreeExplainer(tanoak.RandomForestClassifier(30, calibrate=True).fit(X, y > 0.5))
    with pytest.raises(ValueError, match="AutoForestRegressor, because it is not a single forest"):
        shap.TreeExplainer(tanoak.AutoForestRegressor())
    with pytest.raises(NotFittedError):
        shap.TreeExplainer(tanoak.RandomForestRegressor())


def test_survival_forest_explains_its_risk(table):
    X, y = table
    target = pd.DataFrame({"event": np.arange(200) % 3 > 0, "time": np.exp(y)})
    model = tanoak.RandomSurvivalForest(3, random_state=0).fit(X, target)
    explanation = shap.TreeExplainer(model)(X)
    np.testing.assert_array_equal(explanation.values, shap_values(model, X).values)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(X))


def test_isolation_forest_explains_its_path_length(table):
    X, _ = table
    model = tanoak.IsolationForest(n_estimators=5, random_state=0).fit(X)
    explanation = shap.TreeExplainer(model)(X)
    path_lengths = explanation.base_values + explanation.values.sum(axis=1)
    mean_path_length = 2 * (np.log(199) + np.euler_gamma) - 2 * 199 / 200
    np.testing.assert_allclose(-(2 ** (-path_lengths / mean_path_length)), model.score_samples(X), rtol=1e-3)


def test_causal_forest_is_rejected(table):
    X, y = table
    model = tanoak.CausalForest(20, random_state=0).fit(X, np.arange(200) % 2, y)
    with pytest.raises(ValueError, match="not a mean of leaf values"):
        shap.TreeExplainer(model)


def test_other_models_keep_shaps_explainer(table):
    explainer = shap.TreeExplainer(model=ensemble.RandomForestRegressor(2).fit(*table))
    assert type(explainer) is shap.TreeExplainer
    assert not explainer.enable_experimental


def test_shap_may_be_imported_before_tanoak():
    script = """import shap, tanoak
print(shap.TreeExplainer(tanoak.DecisionTreeRegressor().fit([[0], [1]], [0, 4])).shap_values([[1]]))"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "[[2.]]\n", process.stderr
