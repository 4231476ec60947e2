"""Columns are matched by their labels, whatever their type, and a table without them gives a warning."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import ColumnTransformer

import tanoak
from tanoak import analysis
from tanoak.features import OOBFeatureEliminator, PrincipalComponents
from tanoak.methods import PCAForestClassifier

pytestmark = pytest.mark.filterwarnings("error:X does not have valid feature names")

X = np.random.default_rng(0).normal(size=(80, 3))
Y = X[:, 0] > 0
NAMED = pd.DataFrame(X, columns=["a", "b", "c"])
LABELS = {
    "default": pd.RangeIndex(3),
    "permuted": [1, 2, 0],
    "integer": [2021, 2022, 2023],
    "float": [400.5, 401.0, 401.5],
    "tuple": pd.MultiIndex.from_product([["pay"], [1, 2, 3]]),
    "time": pd.date_range("2020-01-01", periods=3),
}
METHODS = [
    (tanoak.RandomForestClassifier(5), "predict_proba"),
    (tanoak.DecisionTreeRegressor(), "apply"),
    (analysis.QuantileForestRegressor(30), "predict_interval"),
    (analysis.ForestImputer(3), "transform"),
    (analysis.UnsupervisedForest(2, n_estimators=5), "transform"),
    (OOBFeatureEliminator(), "transform"),
    (PCAForestClassifier(cv=None), "predict"),
]
parametrize_methods = pytest.mark.parametrize(
    ("model", "method"), METHODS, ids=[type(m).__name__ for m, _ in METHODS]
)


@parametrize_methods
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_reordered_labels_are_matched_by_name(model, method, labels, tmp_path):
    frame = pd.DataFrame(X, columns=labels)
    expected = getattr(model.set_params(random_state=0).fit(X, Y), method)(X)
    tanoak.save(model.fit(frame, Y), tmp_path / "model.tanoak")
    for copy in model, tanoak.load(tmp_path / "model.tanoak"):
        np.testing.assert_allclose(getattr(copy, method)(frame.iloc[:, ::-1]), expected)
    assert not hasattr(model, "feature_names_in_")


def test_labels_match_their_string_form():
    frame = pd.DataFrame(X, columns=[2021, 2022, 2023])
    tree = tanoak.DecisionTreeClassifier().fit(frame, Y)
    assert_array_equal(tree.predict(frame.rename(columns=str).iloc[:, ::-1]), Y)
    assert_array_equal(tree.predict(frame.rename(columns=float).iloc[:, ::-1]), Y)
    assert analysis.partial_dependence(tree, frame, 2022).names == ["2022"]


def test_missing_integer_label_error_names_the_label():
    frame = pd.DataFrame(X, columns=[2021, 2022, 2023])
    tree = tanoak.DecisionTreeClassifier().fit(frame, Y)
    with pytest.raises(ValueError, match="no column '2021'"):
        tree.predict(frame.set_axis([2022, 2023, 2024], axis=1))


@pytest.mark.parametrize(
    ("fitted", "labels"),
    [(X, [2, 1, 0]), (pd.DataFrame(X), [1, 2, 3]), (pd.DataFrame(X, columns=[0, 1, 0]), [0, 1, 0])],
)
def test_uninformative_labels_are_matched_by_position(fitted, labels):
    tree = tanoak.DecisionTreeClassifier().fit(fitted, Y)
    assert_array_equal(tree.predict(pd.DataFrame(X, columns=labels)), Y)


def test_column_transformer_names_output_for_integer_labels():
    transformer = ColumnTransformer([("pca", PrincipalComponents(), [1, 2])]).fit(pd.DataFrame(X))
    assert transformer.get_feature_names_out().tolist() == ["pca__pc0", "pca__pc1"]


@parametrize_methods
@pytest.mark.parametrize(
    "rows", [X, X[:1], X.tolist(), pd.DataFrame(X)], ids=["array", "row", "list", "frame"]
)
def test_table_without_names_warns_once(model, method, rows):
    call = getattr(model.set_params(random_state=0).fit(NAMED, Y), method)
    expected = call(NAMED[: len(rows)])
    with pytest.warns(
        UserWarning, match=f"X does not have valid feature names, but {type(model).__name__}"
    ) as caught:
        np.testing.assert_allclose(call(rows), expected)
    assert len(caught) == 1


@pytest.mark.parametrize("rows", [X[:1], sparse.csr_array(X)], ids=["row", "sparse"])
def test_missing_names_warning_points_at_caller(rows):
    with pytest.warns(UserWarning, match="valid feature names") as caught:
        tanoak.DecisionTreeClassifier().fit(NAMED, Y).predict(rows)
    assert caught[0].filename == __file__


def test_subestimators_accept_arrays_without_warning():
    forest = tanoak.RandomForestRegressor(3, random_state=0).fit(NAMED, Y)
    for rows in X, X[:1]:
        by_tree = [tree.predict(rows) for tree in forest.estimators_]
        np.testing.assert_allclose(np.mean(by_tree, axis=0), forest.predict(NAMED[: len(rows)]))
    assert_array_equal(forest[0].tree_.apply(X), forest.apply(NAMED)[:, 0])
