"""The code paths for duplicate rows, deep sparse trees and wide tables: their results and their work."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tanoak
from tanoak import RandomForestClassifier, RandomForestRegressor
from tanoak.analysis import ForestImputer, QuantileForestRegressor, permutation_importance
from tanoak.analysis._imputation_quality import estimate_imputation_quality
from tanoak.analysis._leaf_quantiles import LeafQuantiles
from tanoak.analysis._predictor_selection import select_predictors
from tanoak.estimators import _base, survival

QUANTILES = [0.9, 0.0, 0.5, 1.0, 0.25, 0.5]


def count_rows(monkeypatch, method_name):
    """Return a list that receives the row count of each call of a method of `LeafQuantiles`."""
    row_counts, method = [], getattr(LeafQuantiles, method_name)

    def record_call(self, *arguments):
        row_counts.append(len(arguments[-1]))
        return method(self, *arguments)

    monkeypatch.setattr(LeafQuantiles, method_name, record_call)
    return row_counts


def test_quantiles_of_duplicate_rows_are_computed_once(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 3, (3000, 1)), rng.normal(size=3000)
    model = QuantileForestRegressor(3, bootstrap=False, random_state=0).fit(X, y)
    scanned, bisected = (count_rows(monkeypatch, name) for name in ("_scan_leaves", "_bisect_leaves"))
    expected = np.array([np.quantile(y[X[:, 0] == i], QUANTILES, method="inverted_cdf") for i in range(3)])
    assert_array_equal(model.predict(X, QUANTILES), expected[X[:, 0]])
    assert sum(scanned + bisected) == 3


@pytest.mark.parametrize("decimals", [2, 12])
def test_bisection_of_large_leaves_equals_the_scan(monkeypatch, decimals):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(8000, 5)), rng.normal(size=8000).round(decimals)
    model = QuantileForestRegressor(20, min_samples_leaf=1000, max_features=1, random_state=0)
    bisected = count_rows(monkeypatch, "_bisect_leaves")
    weights = rng.exponential(size=8000)
    quantiles, scores = model.fit(X, y, weights).predict(X[:200], QUANTILES), model.calibration_scores_
    assert sum(bisected) > 200
    bisected.clear()
    monkeypatch.setattr("tanoak.analysis._leaf_quantiles._MEMBERS_PER_STEP", 10**6)
    assert_array_equal(model.fit(X, y, weights).predict(X[:200], QUANTILES), quantiles)
    assert_array_equal(model.calibration_scores_, scores)
    assert not bisected


@pytest.mark.parametrize("forest_type", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize("values_per_row", [1, 6, 30])
def test_importance_in_deep_sparse_trees_equals_the_dense_one(forest_type, values_per_row):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 900)) * (rng.random((600, 900)) < values_per_row / 900)
    X[X > 2] = np.nan
    y = rng.integers(0, 2, 600)
    model = forest_type(4, max_features="sqrt", random_state=0).fit(X, y)
    assert model.estimators_[0].get_depth() > 30
    for features in (None, {"low": list(range(300)), "high": list(range(600, 900))}):
        expected, actual = (
            permutation_importance(model, table, y, features=features, per_row=True)
            for table in (X, sparse.csr_array(X))
        )
        assert np.abs(expected.mean).max() > 0
        assert_allclose(actual.mean, expected.mean, atol=1e-14)
        assert_allclose(actual.per_row, expected.per_row, atol=1e-14)


@pytest.mark.parametrize("scoring", [None, "roc_auc", "neg_log_loss"])
def test_held_out_importance_traverses_only_the_changed_sparse_rows(monkeypatch, scoring):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 20)) * (rng.random((600, 20)) < 0.05)
    X[:, -1], y = 0, X.sum(axis=1) > 0
    model = RandomForestClassifier(5, random_state=0).fit(X[:300], y[:300])
    expected = permutation_importance(model, X[300:], y[300:], scoring=scoring, n_repeats=2)
    row_counts, run_backend = [], _base.run_backend

    def record_rows(model, method, X):
        row_counts.append(X.shape[0])
        return run_backend(model, method, X)

    monkeypatch.setattr(_base, "run_backend", record_rows)
    actual = permutation_importance(model, sparse.csr_array(X[300:]), y[300:], scoring=scoring, n_repeats=2)
    assert_array_equal(actual.mean, expected.mean)
    # In each repeat, a stored value changes its own row and at most one other.
    assert 300 < sum(row_counts) <= 300 + 2 * 2 * np.count_nonzero(X[300:])


def test_survival_curves_of_duplicate_rows_are_computed_once(monkeypatch):
    rng = np.random.default_rng(0)
    X, times = rng.integers(0, 3, (300, 1)), rng.exponential(size=300)
    y = np.column_stack([np.ones(300), times])
    model = tanoak.RandomSurvivalForest(2, bootstrap=False, random_state=0).fit(X, y)
    row_counts, compute_curves = [], survival.compute_mean_curves

    def record_rows(forest, steps, leaves, *arguments):
        row_counts.append(len(leaves))
        return compute_curves(forest, steps, leaves, *arguments)

    monkeypatch.setattr(survival, "compute_mean_curves", record_rows)
    expected = np.array([np.mean(times[X[:, 0] == i] > 1) for i in range(3)])
    assert_allclose(model.predict_survival_function(X, times=[1.0])[:, 0], expected[X[:, 0]])
    assert sum(row_counts) == 3


def test_selection_finds_linear_u_shaped_and_categorical_dependence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 200))
    X[:, 150] = rng.integers(0, 4, 400)
    X[:, :3] = 0.2 * X[:, :3] + np.column_stack([X[:, 50], X[:, 100] ** 2, X[:, 150] % 2])
    X[:, 3], X[:, 4] = 1, np.nan
    X[rng.random(X.shape) < 0.2] = np.nan
    assert select_predictors(X, 1, rng)[:3, 0].tolist() == [50, 100, 150]
    predictors = select_predictors(X, 198, rng)
    assert not (predictors == np.arange(200)[:, None]).any()


@pytest.mark.parametrize(("max_predictors", "expected_width"), [(4, 4), (28, 28), (29, 30)])
def test_imputer_fits_each_forest_on_at_most_max_predictors(monkeypatch, max_predictors, expected_width):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 29))).add_prefix("x")
    frame["group"] = rng.choice(list("abcde"), 300)
    frame["x3"] = expected = frame["x20"] + 3.0 * frame["group"].isin(["a", "d"])
    frame.loc[:49, "x3"] = np.nan
    widths, fit = [], RandomForestRegressor.fit

    def record_fit(self, X, y):
        widths.append(X.table.shape[1])
        return fit(self, X, y)

    monkeypatch.setattr(RandomForestRegressor, "fit", record_fit)
    imputer = ForestImputer(20, max_predictors=max_predictors, skip_complete=True, random_state=0).fit(frame)
    assert widths == [expected_width]
    imputed = imputer.transform(frame)
    assert np.mean((imputed["x3"] - expected)[:50] ** 2) < 0.15 * expected.var()
    tanoak.save(imputer, buffer := io.BytesIO())
    assert tanoak.load(io.BytesIO(buffer.getvalue())).transform(frame).equals(imputed)


def test_predictor_selection_does_not_inflate_the_quality_of_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 400))
    X[:4, :15] = np.nan
    imputer = ForestImputer(30, max_iter=1, max_predictors=10, skip_complete=True, random_state=0).fit(X)
    assert np.mean([quality.score for quality in estimate_imputation_quality(imputer, X).values()]) < 0
