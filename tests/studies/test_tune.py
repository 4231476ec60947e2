import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, mean_absolute_percentage_error
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from tanoak import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor
from tanoak.estimators._backend import CpuBackend
from tanoak.estimators._growth import ForestGrower
from tanoak.studies import tune

FOLDS = KFold(3, shuffle=True, random_state=0)


def assert_matches_grid_search(estimator, grid, X, y, scoring=None):
    tuning = tune(estimator, grid, X, y, cv=FOLDS, scoring=scoring, n_jobs=1)
    search = GridSearchCV(estimator, grid, cv=FOLDS, scoring=scoring).fit(X, y)
    order = [search.cv_results_["params"].index(params) for params in tuning.settings]
    np.testing.assert_allclose(tuning.runs.mean(), search.cv_results_["mean_test_score"][order], atol=1e-12)
    assert tuning.selection_score == pytest.approx(search.best_score_)
    expected = clone(estimator).set_params(**tuning.best_params).fit(X, y)
    np.testing.assert_array_equal(tuning.best_estimator.predict(X), expected.predict(X))


@pytest.mark.filterwarnings("ignore::tanoak.tables.encoding.UnseenCategoryWarning")
@pytest.mark.parametrize(
    "grid",
    [
        {"n_estimators": [4, 12, 7], "max_features": [1, None]},
        {"class_weight": [None, "balanced", "balanced_subsample"], "bootstrap": [True, False]},
        {
            "sampling": ["uniform", "balanced"],
            "max_samples": [0.5, None],
            "voting": ["hard"],
            "max_depth": [2],
        },
        [{"ccp_alpha": [0.0, 0.02], "min_samples_leaf": [0.05]}, {"algorithm": ["id3"], "decimals": [0, 1]}],
    ],
)
def test_forests_that_share_ranks_and_trees_match_grid_search(classification_data, grid):
    assert_matches_grid_search(RandomForestClassifier(8, random_state=3), grid, *classification_data)


def test_a_decision_tree_matches_grid_search(classification_data):
    grid = {"max_depth": [2, 4], "splitter": ["best", "random"]}
    assert_matches_grid_search(DecisionTreeClassifier(random_state=0), grid, *classification_data, "f1_macro")


def test_a_pipeline_matches_grid_search(regression_data):
    pipeline = make_pipeline(SelectKBest(f_regression), RandomForestRegressor(random_state=0))
    grid = {"selectkbest__k": [1, 3], "randomforestregressor__n_estimators": [3, 9]}
    assert_matches_grid_search(pipeline, grid, *regression_data)


def test_a_scikit_learn_estimator_matches_grid_search(regression_data):
    assert_matches_grid_search(Ridge(), {"alpha": [0.1, 100]}, *regression_data, "neg_mean_absolute_error")


def test_a_forest_subclass_is_fitted_through_its_own_fit(regression_data):
    class NegatingForest(RandomForestRegressor):
        def fit(self, X, y):
            return super().fit(X, -y)

    assert_matches_grid_search(NegatingForest(3, random_state=0), {"max_depth": [2]}, *regression_data)


def test_oob_scores_match_separate_fits(classification_data):
    X, y = classification_data
    options = {"sample_weight": np.arange(120) % 3, "groups": np.array(list("abcdefghijklmnopqrst") * 6)}
    forest, grid = RandomForestClassifier(random_state=5), {"n_estimators": [30, 40], "max_depth": [1, None]}
    tuning = tune(forest, grid, X, y, **options)
    models = [clone(forest).set_params(oob_score=True, **params) for params in tuning.settings]
    np.testing.assert_allclose(
        tuning.runs.mean(), [model.fit(X, y, **options).oob_score_ for model in models]
    )


def test_a_scikit_learn_scorer_receives_the_oob_probabilities(classification_data):
    X, y = classification_data
    tuning = tune(
        RandomForestClassifier(random_state=5), {"n_estimators": [40]}, X, y, scoring="neg_log_loss"
    )
    y_proba = RandomForestClassifier(40, random_state=5, oob_score=True).fit(X, y).oob_decision_function_
    assert tuning.selection_score == pytest.approx(-log_loss(y, y_proba))


def test_a_loss_is_minimized_on_the_test_table(regression_data):
    X, y = regression_data
    forest, grid = RandomForestRegressor(20, random_state=0), {"min_samples_leaf": [30, 2]}
    tuning = tune(forest, grid, X[:70], y[:70], test=(X[70:], y[70:]), scoring="mape")
    assert tuning.best_params == {"min_samples_leaf": 2}
    expected = 100 * mean_absolute_percentage_error(y[70:], tuning.best_estimator.predict(X[70:]))
    assert tuning.selection_score == pytest.approx(expected)
    assert tuning.to_frame()["min_samples_leaf"].tolist() == [2, 30]


def test_the_text_and_html_forms_warn_about_selection_bias(regression_data):
    tuning = tune(RandomForestRegressor(5), {"max_depth": [2, 3]}, *regression_data)
    assert "selection bias" in repr(tuning)
    assert "selection bias" in tuning._repr_html_()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_features_are_ranked_once_and_only_the_largest_forests_grow(regression_data, monkeypatch, n_jobs):
    rank_calls, tree_counts = [], []
    rank_features, grow_trees = CpuBackend.rank_features, ForestGrower.grow_trees
    monkeypatch.setattr(
        CpuBackend, "rank_features", lambda *args: rank_calls.append(1) or rank_features(*args)
    )
    monkeypatch.setattr(
        ForestGrower, "grow_trees", lambda *args: tree_counts.append(len(args[1])) or grow_trees(*args)
    )
    grid = {"n_estimators": [10, 20, 30], "max_features": [1, 2, 3, 4], "max_samples": [0.5, 1.0]}
    tune(RandomForestRegressor(), grid, *regression_data, refit=False, n_jobs=n_jobs)
    assert (len(rank_calls), tree_counts) == (1, [30] * 8)


def test_oob_scoring_is_rejected_after_a_supervised_step(regression_data):
    pipeline = make_pipeline(SelectKBest(f_regression, k=2), RandomForestRegressor(20))
    with pytest.raises(ValueError, match="requires an unbiased out-of-bag score"):
        tune(pipeline, {}, *regression_data, cv="oob")


@pytest.mark.parametrize(
    ("steps", "times", "expected"),
    [
        ([SelectKBest(f_regression, k=2)], None, "5 random folds"),
        ([PCA(2)], None, "out-of-bag rows"),
        ([], np.arange(100), "5 splits forward in time"),
    ],
)
def test_the_default_design_is_oob_unless_that_leaks(regression_data, steps, times, expected):
    forest = RandomForestRegressor(20)
    estimator = make_pipeline(*steps, forest) if steps else forest
    assert tune(estimator, {}, *regression_data, times=times, n_jobs=1).runs.design == expected


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"max_depth": [3, -1]}, {}, "'max_depth' parameter"),
        ({"depth": [3]}, {}, "Invalid parameter 'depth'"),
        ({"max_features": "sqrt"}, {}, "'max_features' must be a non-empty list"),
        ({}, {"scoring": "accuracy"}, "scoring='accuracy' is not a regression metric"),
        ({}, {"cv": 101}, "folds=101 is too large: there are only 100 rows"),
        ({}, {"cv": "loo"}, "cv must be .* Got 'loo'"),
        ({}, {"cv": 100}, "R2 is undefined in every run"),
        ({}, {"cv": [([0, 1, 2], [2, 3])]}, "overlapping train and test sets"),
        ({}, {"groups": [1, 2]}, r"groups has shape \(2,\)"),
        ({}, {"seeds": 0}, "'seeds' parameter .* Got 0"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(regression_data, grid, options, message):
    with pytest.raises(ValueError, match=message):
        tune(RandomForestRegressor(2), grid, *regression_data, **options)
