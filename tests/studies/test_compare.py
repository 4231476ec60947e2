import inspect
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, stats
from sklearn import ensemble, metrics
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from tanoak import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tanoak.studies import compare, sweep, tune
from tanoak.studies._statistics import compute_paired_difference


@pytest.fixture
def cross_validated(regression_data):
    """A comparison on eight splits of 75 and 25 rows, and scikit-learn's scores on the same splits."""
    models = {"ridge": Ridge(), "forest": RandomForestRegressor(15, random_state=0)}
    cv = ShuffleSplit(8, test_size=25, random_state=0)
    scores = np.array([cross_val_score(model, *regression_data, cv=cv) for model in models.values()])
    return compare(models, *regression_data, cv=cv, n_jobs=1), scores


def test_the_table_summarizes_the_cross_validation_scores(cross_validated):
    comparison, scores = cross_validated
    table = comparison.to_frame()
    expected = [scores.mean(1), scores.var(1, ddof=1), scores.min(1), scores.max(1)]
    np.testing.assert_allclose(table[["r2", "variance", "min", "max"]].T, expected)
    assert np.isnan(table["oob_error"]).tolist() == [True, False]


def test_differences_follow_the_corrected_resampled_t_test(cross_validated):
    comparison, scores = cross_validated
    paired, actual = scores[1] - scores[0], comparison.differences
    expected = stats.t(7, paired.mean(), np.sqrt((1 / 8 + 25 / 75) * paired.var(ddof=1)))
    np.testing.assert_allclose([actual.low[0], actual.high[0]], expected.interval(0.95))
    assert actual.p_value[0] == pytest.approx(2 * min(expected.cdf(0), expected.sf(0)))


def test_findings_start_with_the_best_estimator(cross_validated):
    comparison, scores = cross_validated
    assert comparison.findings()[0].startswith(["ridge", "forest"][scores.mean(1).argmax()])


@pytest.mark.parametrize("forest_class", [RandomForestRegressor, ensemble.RandomForestRegressor])
def test_seeds_increment_the_random_state(regression_data, forest_class):
    X, y = regression_data
    models = {"forest": forest_class(25, random_state=7)}
    comparison = compare(models, X[:70], y[:70], test=(X[70:], y[70:]), seeds=3, n_jobs=1)
    fits = [forest_class(25, random_state=seed, oob_score=True).fit(X[:70], y[:70]) for seed in (7, 8, 9)]
    np.testing.assert_allclose(comparison.runs.values[0], [fit.score(X[70:], y[70:]) for fit in fits])
    errors = [metrics.mean_squared_error(y[:70], fit.oob_prediction_) for fit in fits]
    assert comparison.table()["oob_error"][0] == pytest.approx(np.mean(errors))


def test_seeds_on_one_split_use_the_paired_t_test_and_warn(regression_data):
    X, y = regression_data
    models = {"tanoak": RandomForestRegressor(25), "sklearn": ensemble.RandomForestRegressor(25)}
    comparison = compare(models, X[:70], y[:70], test=(X[70:], y[70:]), seeds=3, n_jobs=1)
    expected = stats.ttest_rel(*comparison.runs.values).pvalue
    assert comparison.differences.p_value[0] == pytest.approx(expected)
    assert "Only the seed changed" in repr(comparison)


def test_macro_scores_match_scikit_learn(classification_data):
    X, y = classification_data
    forest = RandomForestClassifier(10, random_state=0)
    runs = compare({"forest": forest}, X[:80], y[:80], test=(X[80:], y[80:]), seeds=1).runs
    y_pred = forest.fit(X[:80], y[:80]).predict(X[80:])
    expected = metrics.precision_recall_fscore_support(y[80:], y_pred, average="macro")[:3]
    np.testing.assert_allclose([runs.mean(name)[0] for name in ("precision", "recall", "f_score")], expected)


def test_feature_selection_in_a_pipeline_does_not_leak_the_target():
    X, y = np.random.default_rng(0).normal(size=(80, 2000)), np.arange(80) % 2
    models = {
        "forest": make_pipeline(SelectKBest(k=20), RandomForestClassifier(30)),
        "linear": make_pipeline(SelectKBest(k=20), LogisticRegression()),
    }
    comparison = compare(models, X, y, n_jobs=1)
    assert comparison.runs.mean().max() < 0.65
    assert "oob_error" not in comparison.table()
    # The control: the same selection before the splits does leak.
    leaked = compare({"forest": RandomForestClassifier(30)}, SelectKBest(k=20).fit_transform(X, y), y)
    assert leaked.runs.mean()[0] > 0.75


def test_groups_prevent_leakage_between_duplicate_rows():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    X, y = rng.normal(size=(60, 4))[groups], rng.integers(2, size=60)[groups]
    models = {"tanoak": RandomForestClassifier(30), "sklearn": ensemble.RandomForestClassifier(5)}
    table = compare(models, X, y, groups=groups, cv=5, n_jobs=1).table()
    assert max(*table["accuracy"], table["oob_accuracy"][0]) < 0.7
    assert np.isnan(table["oob_accuracy"][1])


@pytest.fixture
def forests():
    return {"forest": RandomForestRegressor(5), "extra": ExtraTreesRegressor(5)}


def test_scores_are_independent_of_n_jobs_and_the_table_type(regression_data, forests):
    X, y = regression_data
    expected = compare(forests, X, y, n_jobs=1).runs.values
    frame = pd.DataFrame(X, columns=list("abcdef"), index=np.arange(100)[::-1])
    for table in X, X.tolist(), sparse.coo_array(X), frame, pl.from_pandas(frame), pa.table(dict(frame)):
        np.testing.assert_array_equal(compare(forests, table, pd.Series(y), n_jobs=2).runs.values, expected)


def test_scores_are_equal_in_worker_processes(regression_data, forests):
    X, y = regression_data
    actual = compare({**forests, "ridge": Ridge()}, pd.DataFrame(X, columns=list("abcdef")), y, n_jobs=2)
    np.testing.assert_array_equal(actual.runs.values[:2], compare(forests, X, y, n_jobs=1).runs.values)


def test_the_estimators_are_not_modified(regression_data, forests):
    compare(forests, *regression_data, n_jobs=2)
    assert forests["forest"].get_params() == RandomForestRegressor(5).get_params()


def test_a_fit_error_names_the_estimator_and_the_split(regression_data):
    message = "knn failed on split 1: KNeighborsRegressor does not support sample_weight"
    with pytest.raises(ValueError, match=message):
        compare({"knn": KNeighborsRegressor()}, *regression_data, sample_weight=np.ones(100), n_jobs=1)


def test_mixing_classifiers_and_regressors_is_rejected(regression_data):
    with pytest.raises(ValueError, match="not both"):
        compare({"a": Ridge(), "b": LogisticRegression()}, *regression_data)


def test_an_unknown_option_is_rejected(regression_data):
    with pytest.raises(TypeError, match="keyword argument 'repeats'"):
        compare({"a": Ridge()}, *regression_data, repeats=3)


@pytest.mark.parametrize("function", [compare, sweep, tune])
def test_the_docstring_lists_the_shared_options(function):
    assert "Other Parameters\n----------------\ncv : " in inspect.getdoc(function)


def test_equal_totals_are_a_tie_despite_rounding():
    values = np.array([[0.1, 0.2, 0.3], [0.2, 0.4, 0.0]])
    assert (values[0] - values[1]).mean() != 0
    runs = SimpleNamespace(values=values, seeds=1, test_train_ratio=0.25)
    assert compute_paired_difference(runs, 0, 1).mean == 0
