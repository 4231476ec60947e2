"""Tags, configuration and exporters, against scikit-learn's own estimators."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from matplotlib.figure import Figure
from sklearn import config_context
from sklearn.utils import get_tags

import tanoak

SKLEARN_CLASSES = [
    sklearn.ensemble.RandomForestClassifier,
    sklearn.ensemble.RandomForestRegressor,
    sklearn.ensemble.ExtraTreesClassifier,
    sklearn.ensemble.ExtraTreesRegressor,
    sklearn.tree.DecisionTreeClassifier,
    sklearn.tree.DecisionTreeRegressor,
]
EXPORTERS = {
    "export_text": sklearn.tree.export_text,
    "export_graphviz": sklearn.tree.export_graphviz,
    "plot_tree": lambda tree: sklearn.tree.plot_tree(tree, ax=Figure().subplots()),
}


@pytest.mark.parametrize("sklearn_class", SKLEARN_CLASSES)
def test_tags_equal_sklearn(sklearn_class):
    assert get_tags(getattr(tanoak, sklearn_class.__name__)()) == get_tags(sklearn_class())


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_decision_paths_follow_sparse_interface(interface):
    X, y = [[0], [1]], [0, 1]
    with config_context(sparse_interface=interface):
        expected = type(sklearn.tree.DecisionTreeClassifier().fit(X, y).decision_path(X))
        assert type(tanoak.DecisionTreeClassifier().fit(X, y).decision_path(X)) is expected
        assert type(tanoak.RandomForestClassifier(2).fit(X, y).decision_path(X)[0]) is expected


@pytest.mark.parametrize("export", EXPORTERS.values(), ids=EXPORTERS)
@pytest.mark.parametrize("cities", [["Kyiv", "Lima"], ["Kyiv", "Lima", "Oslo", "Rome"]], ids=len)
def test_exporters_reject_categorical_splits(export, cities):
    X = pd.DataFrame({"city": cities * 20})
    tree = tanoak.DecisionTreeClassifier().fit(X, np.arange(len(X)) % 2)
    with pytest.raises(ValueError, match=r"splits on categories.*tree\.rules\(\)"):
        export(tree)


def test_exporters_accept_tree_with_only_numeric_splits():
    X = pd.DataFrame({"city": ["Kyiv", "Lima"] * 2, "age": [1, 1, 2, 2]})
    assert "feature_1 <= 1.50" in sklearn.tree.export_text(tanoak.DecisionTreeClassifier().fit(X, X["age"]))
