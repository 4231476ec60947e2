"""Jackknife standard errors, against the defining formula, the textbook and repeated sampling."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import truncnorm

import tanoak
from tanoak.analysis import jackknife, staged_predict
from tanoak.analysis.jackknife import predict_standard_errors


def make_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, X[:, 0] + rng.normal(size=row_count)


def make_regressor(n_estimators, **params):
    return tanoak.RandomForestRegressor(n_estimators, **{"random_state": 0, "n_jobs": 1} | params)


X_NEW = make_data(20, seed=99)[0]


@pytest.mark.parametrize(("replace", "inflation"), [(True, 1), (False, 1 / (1 - 0.5) ** 2)])
def test_many_trees_give_the_sum_of_squared_covariances(replace, inflation):
    X, y = make_data(40)
    forest = make_regressor(4000, replace=replace, max_samples=40 if replace else 20).fit(X, y)
    counts = np.array([np.bincount(rows, minlength=40) for rows in forest.estimators_samples_])
    sums = np.array(list(staged_predict(forest, X_NEW))) * np.arange(1, len(forest) + 1)[:, None]
    predictions = np.diff(sums, axis=0, prepend=0)
    covariances = np.cov(counts.T, predictions.T)[:40, 40:]
    expected = np.sqrt(inflation * np.square(covariances).sum(axis=0))
    np.testing.assert_allclose(predict_standard_errors(forest, X, y, X_NEW), expected, rtol=0.1)


@pytest.mark.parametrize("case", ["uniform", "subsample", "weights", "zero weights", "groups"])
def test_a_forest_of_single_leaves_has_the_standard_error_of_a_mean(case):
    y = make_data(150)[1]
    weights = {"weights": np.tile([1.0, 1.0, 6.0], 50), "zero weights": np.tile([0.0, 1.0, 1.0], 50)}.get(
        case
    )
    fractions = np.full(150, 1 / 150) if weights is None else weights / weights.sum()
    expected = np.linalg.norm(fractions * (y - fractions @ y))
    arguments = {"sample_weight": weights}
    if case == "groups":
        y, arguments = y.repeat(4), {"groups": np.arange(600) // 4}
    X = np.zeros((len(y), 1))
    forest = make_regressor(1500, replace=case != "subsample").fit(X, y, **arguments)
    assert predict_standard_errors(forest, X, y, X[:1], **arguments) == pytest.approx([expected], rel=0.1)


@pytest.mark.parametrize("calibrate", [False, True])
def test_the_errors_of_probabilities_match_repeated_sampling(calibrate):
    probabilities, errors = [], []
    for seed in range(25):
        X, y = make_data(300, seed)
        forest = tanoak.RandomForestClassifier(
            100, min_samples_leaf=10, calibrate=calibrate, random_state=seed, n_jobs=1
        ).fit(X, y > 0)
        probabilities.append(forest.predict_proba(X_NEW))
        errors.append(predict_standard_errors(forest, X, y > 0, X_NEW))
    assert np.mean(errors) == pytest.approx(np.std(probabilities, axis=0).mean(), rel=0.25)


def test_a_result_depends_on_neither_the_batch_nor_the_block_size(monkeypatch):
    X, y = make_data(600)
    forest = make_regressor(30).fit(X, y)
    expected = predict_standard_errors(forest, X, y, X_NEW)
    assert (expected > 0).all()
    assert predict_standard_errors(forest, X, y, X_NEW[3:4]) == pytest.approx(expected[3:4])
    monkeypatch.setattr(jackknife, "MAX_LEAVES_PER_BATCH", 200)
    np.testing.assert_allclose(predict_standard_errors(forest, X, y, X_NEW), expected)
    # The scale of the counts is estimated in each block.
    monkeypatch.setattr(jackknife, "_MAX_DRAW_COUNTS", 30 * 300)
    np.testing.assert_allclose(predict_standard_errors(forest, X, y, X_NEW), expected, rtol=0.05)


@pytest.mark.parametrize(("scale", "shift"), [(1e-140, 0), (1e140, 0), (1, 1e9), (0, 0.1)])
def test_the_errors_scale_with_the_target_and_ignore_its_offset(scale, shift):
    X, y = make_data(100)
    expected = predict_standard_errors(make_regressor(30, max_depth=2).fit(X, y), X, y, X_NEW)
    y = y * scale + shift
    actual = predict_standard_errors(make_regressor(30, max_depth=2).fit(X, y), X, y, X_NEW)
    np.testing.assert_allclose(actual, expected * scale, rtol=1e-4, atol=0 if scale else 1e-15)


def test_several_outputs_have_the_shape_of_the_predictions():
    X, y = make_data(100)
    table = pd.DataFrame({"x": X[:, 0], "sign": np.where(X[:, 1] > 0, "plus", None)})
    Y = np.column_stack([y > 0, np.digitize(y, [-1, 1])])
    assert predict_standard_errors(make_regressor(20).fit(table, Y), table, Y, table[:5]).shape == (5, 2)
    classifier = tanoak.RandomForestClassifier(20, random_state=0).fit(table, Y)
    errors = predict_standard_errors(classifier, table, Y, table[:5])
    assert [output.shape for output in errors] == [(5, 2), (5, 3)]


def test_memory_does_not_grow_as_training_rows_times_new_rows():
    X, y = make_data(20_000)
    forest = make_regressor(20, max_depth=3).fit(X, y)
    predict_standard_errors(forest, X, y, X[:100])
    tracemalloc.start()
    predict_standard_errors(forest, X, y, X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50e6


@pytest.mark.parametrize("estimate", [-30.0, -1.0, 0.0, 0.5, 100.0])
def test_the_posterior_mean_is_that_of_a_truncated_normal(estimate):
    location = estimate - 2.0**2 / 0.5
    expected = truncnorm.mean(-location / 2, np.inf, location, 2.0)
    assert jackknife._compute_posterior_mean(estimate, 2.0, 0.5) == pytest.approx(expected)


def test_invalid_arguments_are_rejected():
    X, y = make_data(50)
    with pytest.raises(ValueError, match="9 trees, but standard errors need at least 10"):
        predict_standard_errors(make_regressor(9).fit(X, y), X, y, X)
    with pytest.raises(ValueError, match="bootstrap=True"):
        predict_standard_errors(make_regressor(10, bootstrap=False).fit(X, y), X, y, X)
    with pytest.raises(ValueError, match="not the rows"):
        predict_standard_errors(make_regressor(10).fit(X, y), X, -y, X)
