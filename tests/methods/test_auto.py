import itertools
import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import ensemble
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, recall_score

import tanoak
from tanoak import AutoForestClassifier, AutoForestRegressor
from tanoak.estimators import report_progress
from tanoak.methods._validation import compute_error_gram
from tanoak.methods.auto import _search, estimators, projections
from tanoak.methods.auto._blending import decompose_errors, fit_blend_weights
from tanoak.methods.auto.boosting import early_stopping


def compute_error(model, X, y, n_train):
    return 1 - model.fit(X[:n_train], y[:n_train]).score(X[n_train:], y[n_train:])


def test_the_blend_outperforms_a_default_forest_on_a_smooth_target():
    X, y = make_friedman1(1500, noise=0.5, random_state=0)
    model = AutoForestRegressor(random_state=0)
    assert compute_error(model, X, y, 400) < 0.8 * compute_error(
        ensemble.RandomForestRegressor(random_state=0), X, y, 400
    )


def test_predictions_for_outliers_stay_in_the_target_range():
    X, y = make_friedman1(400, noise=0.5, random_state=0)
    model = AutoForestRegressor(random_state=0).fit(X, y)
    y_pred = model.predict(np.array([[1e30], [-1e30]]).repeat(10, axis=1))
    assert y.min() <= y_pred.min() <= y_pred.max() <= y.max()


def test_the_discriminant_candidate_outperforms_a_default_forest_on_oblique_boundaries():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 8))
    y = (X @ rng.normal(size=(8, 3))).argmax(axis=1)
    model = AutoForestClassifier(random_state=0)
    assert compute_error(model, X, y, 400) < 0.7 * compute_error(
        ensemble.RandomForestClassifier(random_state=0), X, y, 400
    )
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.report_.names[0] == "discriminant"
    assert "discriminant" in repr(model.report_)


def test_row_normalization_is_selected_for_randomly_scaled_spectra():
    rng = np.random.default_rng(0)
    y, X = np.arange(200) % 2, rng.uniform(0.9, 1.1, (200, 250))
    X[:, :20] += 0.1 * y[:, None]
    model = AutoForestClassifier(random_state=0)
    assert compute_error(model, X * rng.lognormal(0, 2, (200, 1)), y, 100) < 0.05
    assert model.report_.names[0] == "row shapes"


def test_growth_stops_at_the_time_budget(monkeypatch):
    # This fake clock advances by one second per call.
    seconds = itertools.count()
    for module in _search, early_stopping, estimators:
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: next(seconds)))
    model = AutoForestRegressor(time_budget=15, random_state=0).fit(*make_friedman1(200, random_state=0))
    assert 1 < len(model.report_.names) < 7
    assert "time budget" in model.report_.stop_reason
    assert model.validation_score_ > 0.3


def test_replicates_separate_asymptotic_error_from_monte_carlo_variance():
    rng = np.random.default_rng(0)
    errors = rng.normal(0, 1, (1, 50_000, 1)) + rng.normal(0, 2, (2, 50_000, 1))
    asymptotic_gram, variances = decompose_errors(compute_error_gram(errors, None) / 50_000)
    assert asymptotic_gram[0, 0] == pytest.approx(1, abs=0.06)
    assert variances[0] == pytest.approx(4 / 10, abs=0.02)


def test_blend_weights_match_a_constrained_optimizer():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(4, 500, 1)) * [[[1]], [[1.5]], [[2]], [[1]]] + rng.normal(size=(500, 1))
    errors[3] = 3 * errors[0]
    gram = compute_error_gram(errors, None) / 500
    sums_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1}
    expected = minimize(
        lambda w: w @ gram @ w, np.ones(4) / 4, bounds=[(0, 1)] * 4, constraints=sums_to_one
    ).x
    np.testing.assert_allclose(fit_blend_weights(np.kron(gram, np.ones((2, 2))), 10**9), expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(60, 8), (20, 50)])
def test_the_trend_matches_scikit_learn_ridge(shape, monkeypatch):
    monkeypatch.setattr(projections, "_RIDGE_PENALTIES", np.array([0.3]))
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=(shape[0], 2))
    eigenvalues = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[: shape[0] - 1] ** 2
    expected = Ridge(0.3 * eigenvalues.mean()).fit(X, y).predict(X + 1)
    np.testing.assert_allclose(projections.fit_ridge(X, y, None, rng).project_rows(X + 1), expected)


def test_the_score_is_invariant_to_shifting_and_scaling_the_target():
    X, y = make_friedman1(500, noise=0.5, random_state=0)
    model = AutoForestRegressor(effort=0.5, random_state=0)
    errors = [compute_error(model, X, target, 200) for target in (y, y + 1e9, y * 1e-9)]
    np.testing.assert_allclose(errors, errors[0], atol=0.02)


def test_a_constant_target_is_predicted_exactly():
    X, _ = make_friedman1(500, random_state=0)
    model = AutoForestRegressor(effort=0.5, random_state=0)
    np.testing.assert_allclose(model.fit(X, np.full(500, 7.0)).predict(X), 7)


@pytest.mark.parametrize("n_features", [5, 17, 40])
def test_a_projected_row_is_independent_of_its_batch(n_features):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (103, n_features)) / 7
    for projection in projections.fit_rotation(X, rng), projections.fit_ridge(X, X[:, :3] ** 2, None, rng):
        expected = np.vstack([projection.project_rows(row[None]) for row in X])
        np.testing.assert_array_equal(projection.project_rows(X), expected)


def test_the_kernel_has_low_frequencies_along_features_without_an_effect(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 12))
    y = np.sin(X[:, :1] + X[:, 1:2]) + X[:, 2:3] * X[:, :1]
    trend = projections.fit_kernel_ridge(X[:1000], y[:1000], None, rng)
    magnitudes = np.abs(trend.frequencies).mean(axis=1)
    assert magnitudes[3:].mean() < magnitudes[:3].mean() / 2
    monkeypatch.setattr(projections, "_PILOT_COUNT", 0)
    isotropic = projections.fit_kernel_ridge(X[:1000], y[:1000], None, rng)
    errors = [np.square(fit.project_rows(X[1000:]) - y[1000:]).mean() for fit in (trend, isotropic)]
    assert errors[0] < errors[1] / 2


def test_a_candidate_with_a_negligible_gain_gets_no_weight():
    # Independent errors have weights in inverse proportion to their variances.
    for variance, expected in (50, 1 / 51), (5000, 0):
        gram = np.kron(np.diag([1.0, variance]), np.ones((2, 2)))
        assert fit_blend_weights(gram, 10**9)[1] == pytest.approx(expected, abs=1e-6)


def make_rare_class_data(row_count=3000):
    """Return features, labels of which a seventh are True, and the probability of True."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 6))
    proba = expit(-3.5 + 1.5 * (X[:, 0] > 0) + 1.5 * (X[:, 1] > 0.5) + (abs(X[:, 2]) > 1))
    return X, rng.random(row_count) < proba, proba


def test_probabilities_approach_the_true_ones_and_calibration_changes_no_label():
    X, y, true_proba = make_rare_class_data()
    calibrated, raw = (
        AutoForestClassifier(effort=0.5, calibrate=calibrate, random_state=0).fit(X[:1500], y[:1500])
        for calibrate in (True, False)
    )
    X, y = X[1500:], y[1500:]
    assert "boosting" in calibrated.report_.names[0]
    assert log_loss(y, calibrated.predict_proba(X)) < 1.04 * log_loss(y, true_proba[1500:])
    assert raw.calibrator_ is None
    np.testing.assert_allclose(
        calibrated.predict_proba(X), calibrated.calibrator_.transform(raw.predict_proba(X))
    )
    np.testing.assert_array_equal(calibrated.predict(X), raw.predict(X))


def test_balanced_class_weights_raise_the_recall_of_a_rare_class():
    X, y, _ = make_rare_class_data()
    model = AutoForestClassifier(effort=0.3, class_weight="balanced", random_state=0).fit(X[:1500], y[:1500])
    assert recall_score(y[1500:], model.predict(X[1500:])) > 0.55
    assert model.validation_score_ == pytest.approx(
        np.average(model.validation_recall_, weights=model.validation_support_)
    )


@pytest.mark.parametrize("factor", [0, 4])
def test_a_class_weight_is_a_factor_on_the_sample_weights(factor):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(90, 3)), np.array(list("abc") * 30), rng.uniform(1, 2, 90)
    model = AutoForestClassifier(effort=0.1, random_state=0)
    expected = model.fit(X, y, weights * np.where(y == "b", factor, 1)).predict_proba(X)
    actual = model.set_params(class_weight={"b": factor}).fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ("balanced_subsample", "'class_weight' parameter"),
        ({"x": 2}, "label 'x'"),
        ({True: -1}, "class_weight"),
    ],
)
def test_an_invalid_class_weight_is_named_in_the_error(class_weight, message):
    with pytest.raises(ValueError, match=message):
        AutoForestClassifier(class_weight=class_weight).fit(*make_rare_class_data(100)[:2])


@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_goes_to_the_callback_and_with_verbose_to_standard_error(verbose, capsys):
    tree_counts = []
    with report_progress(tree_counts.append):
        model = AutoForestRegressor(effort=0.1, verbose=verbose).fit(*make_friedman1(60, random_state=0))
    output = capsys.readouterr()
    assert sum(tree_counts) >= model.report_.trees.sum()
    assert not output.out
    assert [f"{name}: " in output.err for name in model.report_.names] == [bool(verbose)] * len(
        model.report_.names
    )


@pytest.mark.parametrize(("row_count", "member_count"), [(6000, 5), (6001, 3)])
def test_a_large_table_boosts_fewer_folds_and_validates_their_rows(row_count, member_count):
    X = np.random.default_rng(0).normal(size=(row_count, 1))
    y = np.random.default_rng(1).random(row_count) < expit(3 * X[:, 0])
    model = AutoForestClassifier(effort=0.02, random_state=0).fit(X, y)
    assert model.report_.trees[model.report_.names == "deep boosting"] == 8 * member_count
    assert model.validation_support_.sum() == pytest.approx(row_count * member_count / 5, abs=3)
    assert model.validation_score_ == pytest.approx(np.mean(y == (X[:, 0] > 0)), abs=0.03)


@pytest.mark.parametrize(
    ("changes", "message"), [({"link": "logistic"}, "link="), ({"forests": (), "trend": None}, "neither")]
)
def test_a_file_with_an_invalid_member_is_rejected(changes, message, tmp_path):
    model = AutoForestRegressor(effort=0.1, random_state=0).fit(*make_friedman1(30, random_state=0))
    model.members_ = [(weight, replace(member, **changes)) for weight, member in model.members_]
    with pytest.raises(ValueError, match=message):
        tanoak.save(model, tmp_path / "model")
        tanoak.load(tmp_path / "model")


@pytest.mark.parametrize("suffix", ["tanoak", "pickle"])
def test_a_stored_model_with_logistic_members_predicts_its_classes(suffix):
    """The fixture was fitted on `x` from 0 to 2.95 in steps of 0.05, with the label `int(x)`."""
    path = Path(__file__).parents[1] / "persist/fixtures/unreleased" / f"auto-boosted.{suffix}"
    model = tanoak.load(path) if suffix == "tanoak" else pickle.loads(path.read_bytes())
    assert {len(member.forests) for _, member in model.members_ if member.link == "logistic"} == {0, 1}
    assert model.calibrator_ is not None
    np.testing.assert_allclose(model.predict_proba([[0.5], [1.5], [2.5]]), np.eye(3), atol=0.1)


def test_a_table_that_is_fitted_on_threads_gives_the_same_model_on_any_number():
    X, y, _ = make_rare_class_data(1700)
    assert X.size > _search._MIN_ELEMENTS_FOR_THREADS
    models = [AutoForestClassifier(effort=0.1, n_jobs=n_jobs, random_state=0).fit(X, y) for n_jobs in (1, 3)]
    np.testing.assert_array_equal(*(model.predict_proba(X) for model in models))
