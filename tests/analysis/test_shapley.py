import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tanoak
from tanoak._model.forest import LEAF
from tanoak._model.node_statistics import compute_node_statistics
from tanoak.analysis import shap_interaction_values, shap_values
from tests.analysis import shapley_oracle as oracle


def assert_local_accuracy(result, predictions, atol):
    np.testing.assert_allclose(result.base + result.values.sum(axis=1), predictions, atol=atol)


@pytest.mark.parametrize(
    "model",
    [
        tanoak.RandomForestRegressor(3, max_depth=7),
        tanoak.RandomForestRegressor(2, max_depth=4, criterion="absolute_error"),
        tanoak.ExtraTreesRegressor(2, max_depth=6),
        tanoak.RandomForestClassifier(3),
        tanoak.RandomForestClassifier(3, max_depth=3, voting="hard"),
        tanoak.RandomForestClassifier(2, algorithm="c45"),
        tanoak.DecisionTreeClassifier(),
    ],
    ids=str,
)
def test_values_match_brute_force_with_categories_missing_values_and_weights(data, model):
    is_classifier = hasattr(model, "predict_proba")
    weights = np.random.default_rng(0).uniform(0.1, 3, len(data.X))
    model.set_params(random_state=0).fit(data.X, data.labels if is_classifier else data.y, weights)
    X = data.X_test.sort_values("age").iloc[[0, 20, -1]]
    result = shap_values(model, X)
    assert_local_accuracy(result, model.predict_proba(X) if is_classifier else model.predict(X), atol=1e-12)
    if getattr(model, "voting", "soft") == "soft":
        games = [oracle.create_path_game(model.forest_, row) for row in result.data]
        expected = np.array([oracle.compute_interactions(game, 4) for game in games])
        np.testing.assert_allclose(np.atleast_3d(result.values), expected.sum(axis=2), atol=1e-12)
        actual = shap_interaction_values(model, X).values
        np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-12)


def test_values_match_the_shap_package_on_the_same_trees():
    shap = pytest.importorskip("shap")
    X = np.random.default_rng(0).normal(size=(400, 12))
    y = X[:, 0] * X[:, 1] + X.sum(axis=1)
    model = tanoak.RandomForestRegressor(4, max_features=3, random_state=0).fit(X, y)
    trees = [
        {
            "children_left": tree.child,
            "children_right": np.where(tree.child == LEAF, LEAF, tree.child + 1),
            "children_default": tree.child,
            "features": tree.feature,
            "thresholds": tree.threshold,
            "values": compute_node_statistics(model.forest_, i).values / 4,
            "node_sample_weight": tree.weight,
        }
        for i, tree in enumerate(model.forest_)
    ]
    expected = shap.TreeExplainer({"trees": trees})(X[:70])
    actual = shap_values(model, X[:70]).to_explanation()
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-10)
    np.testing.assert_allclose(actual.base_values, expected.base_values.ravel(), atol=1e-10)


def test_classifier_explanation_is_indexable_by_class_name(data):
    pytest.importorskip("shap")
    result = shap_values(data.classifier, data.X_test)
    explanation = result.to_explanation()[:, :, "top"]
    assert explanation.feature_names == list(data.X)
    np.testing.assert_array_equal(explanation.values, result.values[:, :, 2])
    assert list(explanation[:, "town"].display_data) == list(data.X_test["town"].fillna("missing"))


def test_values_sum_to_the_prediction_for_sparse_input():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 100)) * (rng.random((1000, 100)) < 0.05)
    model = tanoak.DecisionTreeRegressor(random_state=0).fit(X, rng.normal(size=1000))
    assert model.get_depth() > 150
    assert_local_accuracy(shap_values(model, sparse.csr_array(X[:100])), model.predict(X[:100]), atol=1e-11)


def test_values_sum_to_the_prediction_for_paths_of_2000_features():
    X = np.eye(2100, dtype=np.uint8)
    y = np.r_[1 + np.arange(2050) % 2 * -2, np.zeros(50)]
    model = tanoak.DecisionTreeRegressor(random_state=0).fit(X, y * np.linspace(1, 2, 2100))
    assert model.get_depth() > 2000
    X_test = np.vstack([X[[0, 1000, 2099]], np.ones(2100, np.uint8)])
    assert_local_accuracy(shap_values(model, X_test), model.predict(X_test), atol=1e-10)


def test_outputs_of_a_multioutput_classifier_are_concatenated(data):
    y = np.column_stack([data.labels, np.where(data.X["size"] > 0, "big", "small")])
    model = tanoak.RandomForestClassifier(3, random_state=0).fit(data.X, y)
    expected = np.hstack(model.predict_proba(data.X_test))
    assert_local_accuracy(shap_values(model, data.X_test), expected, atol=1e-12)


def test_values_of_a_constant_model_are_zero(data):
    result = shap_values(tanoak.RandomForestRegressor(2).fit(data.X, np.full(300, 7.0)), data.X_test)
    assert result.base == 7
    assert not result.values.any()


@pytest.mark.parametrize("explain", [shap_values, shap_interaction_values])
@pytest.mark.parametrize("n_background", [0, 70])
def test_values_of_a_row_are_independent_of_the_batch_and_the_thread_count(data, explain, n_background):
    model = tanoak.RandomForestClassifier(10, n_jobs=1, random_state=0).fit(data.X, data.labels)
    background = data.X[:n_background] if n_background else None
    expected = explain(model, data.X, background=background).values
    for n_rows in (1, 2, 3, 4, 8, 9, 11, 63, 64, 65):
        actual = explain(model, data.X[70 : 70 + n_rows], background=background).values
        np.testing.assert_array_equal(actual, expected[70 : 70 + n_rows])
    actual = explain(model.set_params(n_jobs=3), data.X, background=background).values
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("n_background", [1, 5, 64, 70])
@pytest.mark.parametrize("model_name", ["regressor", "classifier"])
def test_values_against_background_match_brute_force_on_predictions(data, model_name, n_background):
    model, background = getattr(data, model_name), data.X[:n_background]
    predict = getattr(model, "predict_proba", model.predict)
    X = data.X_test.sort_values("age").iloc[[0, 20, -1]]

    def create_game(row):
        return lambda coalition: np.atleast_1d(
            predict(background.assign(**row.iloc[sorted(coalition)])).mean(axis=0)
        )

    expected = np.array([oracle.compute_interactions(create_game(row), 4) for _, row in X.iterrows()])
    result = shap_values(model, X, background=background)
    np.testing.assert_allclose(np.atleast_3d(result.values), expected.sum(axis=2), atol=1e-12)
    assert_local_accuracy(result, predict(X), atol=1e-12)
    actual = shap_interaction_values(model, X, background=background).values
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-12)


def test_background_is_aligned_by_name_and_validated(data):
    expected = shap_values(data.regressor, data.X_test, background=data.X[:9]).values
    actual = shap_values(data.regressor, data.X_test, background=data.X.iloc[:9, ::-1]).values
    np.testing.assert_array_equal(actual, expected)
    with pytest.raises(ValueError, match=r"background.*noise"):
        shap_values(data.regressor, data.X_test, background=data.X.drop(columns="noise"))
    with pytest.raises(ValueError, match="background"):
        shap_values(data.regressor, data.X_test, background=data.X[:0])


def test_row_frame_has_the_features_and_the_index_of_the_input(data):
    X = data.X_test.iloc[[7, 3, 5]]
    result = shap_values(data.regressor, X)
    pd.testing.assert_frame_equal(result.to_row_frame(), pd.DataFrame(result.values, X.index, X.columns))
    np.testing.assert_array_equal(result.to_row_frame("polars").to_numpy(), result.values)
    assert result.to_row_frame("pyarrow").column_names == list(X)


def test_row_frame_of_a_classifier_has_one_class_or_all(data):
    result = shap_values(data.classifier, data.X_test)
    np.testing.assert_array_equal(result.to_row_frame(output="mid"), result.values[:, :, 1])
    np.testing.assert_array_equal(result.to_row_frame()["age [top]"], result.values[:, 2, 2])
    with pytest.raises(ValueError, match="output='high' is not one of"):
        result.to_row_frame(output="high")


@pytest.mark.parametrize("labels", [(3, 7), (False, True), (1.0, 2.0)])
def test_row_frame_selects_a_class_by_its_label(data, labels):
    model = tanoak.DecisionTreeClassifier(max_depth=2).fit(data.X, np.where(data.y > 2, *labels))
    result = shap_values(model, data.X_test)
    np.testing.assert_array_equal(result.to_row_frame(output=labels[0]), result.values[:, :, 0])


def test_interactions_rank_the_multiplied_pair_first_and_add_up():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 4)), columns=list("abcd"))
    model = tanoak.RandomForestRegressor(10, random_state=0).fit(X, X.a + 3 * X.b * X.d)
    result = shap_interaction_values(model, X[:50])
    assert result.to_frame().iloc[0, :2].tolist() == ["b", "d"]
    frame = result.to_row_frame()
    np.testing.assert_allclose(frame["b * d"], result.values[:, 1, 3] + result.values[:, 3, 1])
    np.testing.assert_allclose(result.base + frame.sum(axis=1), model.predict(X[:50]), atol=1e-12)
    assert result.plot().get_yticklabels()[-1].get_text() == "b * d"


def test_row_frame_rejects_colliding_column_names():
    X = pd.DataFrame(np.eye(3), columns=["a", "b", "a * b"])
    with pytest.raises(ValueError, match="same name"):
        shap_interaction_values(tanoak.DecisionTreeRegressor().fit(X, [1, 2, 3]), X).to_row_frame()
