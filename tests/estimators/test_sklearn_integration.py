"""scikit-learn's meta-estimators and tools accept the estimators."""

import re

import numpy as np
import pytest
import sklearn
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingRegressor
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tanoak import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


def test_grid_search_over_pipeline_selects_deeper_forest(classification_data):
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(10, random_state=0))
    search = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [1, 8]}, cv=3).fit(
        *classification_data
    )
    assert search.best_params_ == {"randomforestclassifier__max_depth": 8}


def test_calibration_accepts_string_columns(mixed_type_data):
    assert (
        CalibratedClassifierCV(RandomForestClassifier(10, random_state=0), cv=3)
        .fit(*mixed_type_data)
        .score(*mixed_type_data)
        > 0.9
    )


def test_feature_selectors_keep_informative_columns(regression_data):
    X, forest = regression_data[0], RandomForestRegressor(10, random_state=0)
    for selector in RFE(forest, n_features_to_select=2), SelectFromModel(forest):
        assert selector.fit(X, X[:, 1] - X[:, 3]).get_support(indices=True).tolist() == [1, 3]


def test_adaboost_outperforms_its_base_tree(regression_data):
    X, y = regression_data
    stump = DecisionTreeClassifier(max_depth=1)
    boosted = AdaBoostClassifier(stump, n_estimators=20).fit(X, y > 0)
    assert boosted.score(X, y > 0) > stump.fit(X, y > 0).score(X, y > 0)


def test_bagging_outperforms_its_base_tree(regression_data):
    X, y = regression_data
    tree = DecisionTreeRegressor(random_state=0)
    bagged = BaggingRegressor(tree, random_state=0).fit(X[:200], y[:200])
    assert bagged.score(X[200:], y[200:]) > tree.fit(X[:200], y[:200]).score(X[200:], y[200:])


def test_partial_dependence_recovers_true_slope(regression_data):
    result = partial_dependence(
        RandomForestRegressor(20, random_state=0).fit(*regression_data), regression_data[0], [0]
    )
    assert np.polyfit(result["grid_values"][0], result["average"][0], 1)[0] == pytest.approx(1, abs=0.2)


def test_tree_partial_dependence_equals_sklearn(regression_data):
    actual, expected = (
        partial_dependence(
            estimator_class(min_samples_leaf=15).fit(*regression_data),
            regression_data[0],
            [1, 0],
            grid_resolution=7,
        )
        for estimator_class in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert_allclose(actual["average"], expected["average"])


def test_weights_and_groups_are_routed_only_on_request(regression_data, rng):
    params = {"groups": np.arange(300) // 5, "sample_weight": rng.uniform(1, 2, 300)}
    cv_kwargs = {"cv": GroupKFold(2), "params": params, "return_estimator": True, "return_indices": True}
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            RandomForestRegressor(2).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        )
        assert cross_validate(model, *regression_data, **cv_kwargs)["estimator"][0].sampler_.groups is None
        result = cross_validate(model.set_fit_request(groups=True), *regression_data, **cv_kwargs)
    sampler = result["estimator"][0].sampler_
    assert_array_equal(sampler.weights, params["sample_weight"][result["indices"]["train"][0]])
    assert len(np.unique(sampler.groups)) == 30


@pytest.fixture
def trees(classification_data):
    """The same tree from tanoak and from scikit-learn."""
    tree_classes = DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier
    return [tree_class(max_depth=2).fit(*classification_data) for tree_class in tree_classes]


def test_export_text_equals_sklearn(trees):
    actual, expected = (sklearn.tree.export_text(tree, show_weights=True) for tree in trees)
    assert actual == expected


def test_plot_tree_equals_sklearn(trees):
    actual, expected = (
        [
            re.sub(r"\.0\b", "", box.get_text())
            for box in sklearn.tree.plot_tree(tree, ax=FigureCanvasAgg(Figure()).figure.gca())
        ]
        for tree in trees
    )
    assert actual == expected
