"""Studies follow the evaluation plan, and report a constant predictor."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tanoak import RandomForestClassifier, RandomForestRegressor
from tanoak.analysis import oob_curve
from tanoak.studies import Splits, compare, sweep, tune
from tests.dependent_rows import make_drifting_log, make_repeated_noise

CLASSIFIER, REGRESSOR = RandomForestClassifier(30, random_state=0), RandomForestRegressor(20, random_state=0)


@pytest.mark.parametrize("cv", [None, 3, Splits("random"), KFold(3)])
def test_copies_stay_on_one_side_of_every_split_and_bag(cv):
    models = {"forest": CLASSIFIER, "nearest": KNeighborsClassifier(1)}
    comparison = compare(models, *make_repeated_noise(), cv=cv, n_jobs=1)
    assert max(*comparison.runs.mean(), comparison.table()["oob_accuracy"][0]) < 0.65
    assert "repeated in 200 rows" in repr(comparison)


@pytest.mark.parametrize("sampling", ["uniform", "balanced"])
def test_tuning_on_copies_is_at_chance_level(sampling):
    tuning = tune(CLASSIFIER, {"sampling": [sampling]}, *make_repeated_noise(), refit=False)
    assert tuning.selection_score < 0.65
    assert ("out-of-bag" in tuning.runs.design) == (sampling == "uniform")


def test_the_tuned_forest_supports_oob_analyses_without_groups():
    X, y = make_repeated_noise()
    tuning = tune(CLASSIFIER, {"max_depth": [None]}, X, y)
    assert 1 - oob_curve(tuning.best_estimator, X, y).error[-1] == pytest.approx(tuning.selection_score)


def test_a_few_copies_are_omitted_from_the_oob_score_of_a_forest_that_cannot_sample_groups(regression_data):
    X, y = (np.concatenate([values, values[:2]]) for values in regression_data)
    forest = RandomForestRegressor(30, sampling="stratified", oob_score=True, random_state=0)
    actual = compare({"forest": forest}, X, y, cv="oob", scoring="mae").runs.mean()[0]
    assert actual == pytest.approx(np.abs(forest.fit(X, y).oob_prediction_ - y)[2:-2].mean())


def test_a_timestamp_column_selects_forward_splits_unless_times_is_false():
    X, y = make_drifting_log()
    forward, shuffled = (sweep(REGRESSOR, "max_depth", [None], X, y, times=times) for times in (None, False))
    assert forward.runs.mean()[0] < 0 < 0.9 < shuffled.runs.mean()[0]
    assert (forward.runs.plan, shuffled.runs.plan) == ("time_ordered", "independent")


def test_a_requested_split_that_ignores_the_plan_has_a_warning(regression_data):
    options = {"cv": Splits("random", repeats=2)}
    assert "only forward splits" in repr(compare({"a": REGRESSOR}, *make_drifting_log(), **options))
    assert "divides groups" in repr(
        compare({"a": REGRESSOR}, *regression_data, groups=np.arange(100) // 4, **options)
    )
    assert not compare({"a": REGRESSOR}, *regression_data, **options).list_warnings()


def test_training_rows_in_the_test_table_are_not_scored(regression_data):
    X, y = regression_data
    runs = compare({"a": REGRESSOR}, X[:70], y[:70], test=(X[50:], y[50:]), seeds=1).runs
    assert runs.mean()[0] == pytest.approx(REGRESSOR.fit(X[:70], y[:70]).score(X[70:], y[70:]))
    with pytest.raises(ValueError, match="All 20 rows of test are training rows"):
        compare({"a": REGRESSOR}, X, y, test=(X[:20], y[:20]))


@pytest.mark.parametrize("scoring", [None, "f_score", "neg_log_loss", "mae"])
def test_the_baseline_equals_a_scikit_learn_dummy(classification_data, regression_data, scoring):
    dummy, data = (
        (DummyRegressor(), regression_data) if scoring == "mae" else (DummyClassifier(), classification_data)
    )
    comparison = compare({"dummy": dummy}, *data, scoring=scoring, n_jobs=1)
    np.testing.assert_allclose(comparison.runs.baseline[scoring or "accuracy"], comparison.runs.values[0])
    assert f"{comparison.runs.mean()[0]:.4g}" in comparison.findings()[1]
    assert "No model outperforms the constant predictor." in comparison.list_warnings()


def test_a_custom_scorer_is_not_called_for_the_baseline(regression_data):
    runs = compare(
        {"a": Ridge()}, *regression_data, cv=2, n_jobs=1, scoring=lambda model, X, y: model.alpha
    ).runs
    assert np.isnan(runs.compute_baseline_mean())


def test_input_that_is_not_a_table_has_an_independent_plan():
    documents = [f"{word} report{index}" for index, word in enumerate(["good", "bad"] * 20)]
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    assert compare({"a": model}, documents, [0, 1] * 20, cv=2, n_jobs=1).runs.mean()[0] == 1
