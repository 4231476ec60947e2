"""`calibrate=True`, and scorer names for `oob_score`."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import KFold, cross_val_score

import tanoak
from tanoak import analysis, studies
from tanoak.distributed import merge


def make_forest(n_estimators=60, **params):
    defaults = {"calibrate": True, "random_state": 0, "n_jobs": 1}
    return tanoak.RandomForestClassifier(n_estimators, **defaults | params)


def make_noisy_data(row_count, seed=0):
    """A rare class and a weak signal, for which a forest is overconfident."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3))
    return X, (X[:, 0] + rng.logistic(size=row_count) > 2.5).astype(int)


def compute_test_loss(model):
    X, y = make_noisy_data(4000, seed=1)
    return metrics.log_loss(y, model.predict_proba(X))


@pytest.mark.parametrize(
    "params",
    [{}, {"voting": "hard"}, {"class_weight": "balanced"}, {"sampling": "balanced"}, {"replace": False}],
    ids=str,
)
def test_calibration_lowers_the_log_loss_and_preserves_the_labels(params):
    X, y = make_noisy_data(1500)
    calibrated, raw = (make_forest(calibrate=value, **params).fit(X, y) for value in (True, False))
    assert compute_test_loss(calibrated) < compute_test_loss(raw)
    X_new, _ = make_noisy_data(500, seed=2)
    probabilities = calibrated.predict_proba(X_new)
    np.testing.assert_array_equal(calibrated.apply(X_new), raw.apply(X_new))
    np.testing.assert_array_equal(calibrated.predict(X_new), raw.predict(X_new))
    np.testing.assert_array_equal(calibrated.predict(X_new), probabilities.argmax(axis=1))
    np.testing.assert_array_equal(calibrated.predict_proba(X_new[:1]), probabilities[:1])
    np.testing.assert_allclose(np.exp(calibrated.predict_log_proba(X_new)), probabilities)


def test_calibration_follows_the_sample_weights():
    """Weights restore the frequency of a subsampled class."""
    X, y = make_noisy_data(3000)
    is_kept = (y == 1) | (np.arange(len(y)) % 2 == 0)
    model = make_forest().fit(X[is_kept], y[is_kept], sample_weight=2.0 - y[is_kept])
    assert model.predict_proba(make_noisy_data(4000, 1)[0])[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize("copied_classes", [[0, 1], [1]])
@pytest.mark.parametrize(
    "params", [{}, {"sampling": "stratified"}, {"replace": False, "max_samples": 1200}], ids=str
)
def test_copied_rows_do_not_cause_overconfidence(copied_classes, params):
    X, y = make_noisy_data(1000)
    rows = np.repeat(np.arange(1000), np.where(np.isin(y, copied_classes), 5, 1))
    model = make_forest(**params).fit(X[rows], y[rows])
    assert compute_test_loss(model) < 1.08 * compute_test_loss(make_forest().fit(X, y))


@pytest.mark.parametrize(
    ("replace", "max_samples"), [(True, 1.3), (True, 1.8), (True, 5.0), (False, 0.75), (False, 1.0)]
)
@pytest.mark.parametrize("groups", [None, np.arange(500) // 2], ids=["rows", "groups"])
def test_large_samples_do_not_cause_underconfidence(replace, max_samples, groups):
    X, y = make_classification(2500, 8, n_informative=6, random_state=0)
    losses = []
    for calibrate in True, False:
        model = make_forest(calibrate=calibrate, replace=replace, max_samples=max_samples)
        model.fit(X[:500], y[:500], groups=groups)
        losses.append(metrics.log_loss(y[500:], model.predict_proba(X[500:])[:, 1].clip(1e-4, 1 - 1e-4)))
    assert losses[0] < losses[1]


def test_copied_rows_may_be_sparse_and_have_zero_weights():
    X, y = make_noisy_data(600)
    rows, weights = np.tile(np.arange(600), 4), np.repeat([0.0, 1.0], [700, 1700])
    dense = make_forest(oob_score=True).fit(X[rows], y[rows], weights)
    sparse = clone(dense).fit(scipy.sparse.csc_array(X[rows]), y[rows], weights)
    assert sparse.calibrators_ == dense.calibrators_
    assert compute_test_loss(dense) < 1.08 * compute_test_loss(make_forest().fit(X, y))


def test_oob_probabilities_are_cross_fitted_and_change_no_calibrator():
    X, y = make_noisy_data(500)
    model = make_forest(oob_score="neg_log_loss").fit(X, y)
    raw = make_forest(oob_score=True, calibrate=False).fit(X, y).oob_decision_function_
    np.testing.assert_array_equal(model.oob_uncalibrated_proba_, raw)
    np.testing.assert_array_equal(model.oob_decision_function_.argmax(axis=1), raw.argmax(axis=1))
    assert model.oob_score_ == pytest.approx(-metrics.log_loss(y, model.oob_decision_function_))
    assert -model.oob_score_ > metrics.log_loss(y, model.calibrators_[0].transform(raw))
    assert model.calibrators_ == make_forest().fit(X, y).calibrators_


def test_each_output_has_its_own_calibrator(classification_data):
    X, y = classification_data
    Y = np.column_stack([y, X[:, 4] > 0])
    model = make_forest(oob_score=True).fit(X, Y)
    raw = make_forest(calibrate=False).fit(X, Y).predict_proba(X)
    for calibrator, actual, probabilities in zip(
        model.calibrators_, model.predict_proba(X), raw, strict=True
    ):
        np.testing.assert_array_equal(actual, calibrator.transform(probabilities))
    assert model.calibrators_[0] != model.calibrators_[1]
    assert model.oob_decision_function_.shape == (300, 3, 2)


@pytest.mark.parametrize("y", [[0], [0, 1], [1, 1, 1], [0, 1, 2]])
def test_a_tiny_table_gives_valid_probabilities(y):
    X = np.arange(len(y))[:, None]
    probabilities = make_forest(2).fit(X, y).predict_proba(X)
    assert (probabilities > 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_calibration_requires_a_bootstrap(classification_data):
    with pytest.raises(ValueError, match="calibrate=True needs bootstrap=True"):
        tanoak.ExtraTreesClassifier(calibrate=True).fit(*classification_data)


def test_warm_start_recalibrates_on_the_same_rows_only(classification_data):
    X, y = classification_data
    model = make_forest(20, warm_start=True).fit(X, y).set_params(n_estimators=60).fit(X, y)
    assert model.calibrators_ == make_forest().fit(X, y).calibrators_
    with pytest.raises(ValueError, match="Set calibrate=False"):
        model.set_params(n_estimators=70).fit(X[1:], y[1:])
    assert not hasattr(model.set_params(calibrate=False).fit(X[1:], y[1:]), "calibrators_")


def test_assigning_trees_discards_the_calibrators(classification_data):
    model = make_forest().fit(*classification_data)
    with pytest.warns(UserWarning, match="discards calibrators_"):
        model.estimators_ = model.estimators_[:3]
    assert not hasattr(model, "calibrators_")


def test_a_calibrated_forest_is_saved_and_pickled(mixed_type_data, tmp_path):
    X, y = mixed_type_data
    model = make_forest(oob_score="roc_auc").fit(X, y)
    tanoak.save(model, tmp_path / "model.tanoak")
    loaded = tanoak.load(tmp_path / "model.tanoak")
    assert not hasattr(loaded, "oob_uncalibrated_proba_")
    for restored in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    model.calibrators_ *= 2
    with pytest.raises(ValueError, match="one Calibrator for each output"):
        tanoak.save(model, tmp_path / "model.tanoak")


def test_the_stored_fixtures_predict_as_recorded():
    path = Path(__file__).parents[1] / "persist" / "fixtures" / "unreleased" / "calibrated-forest"
    pickled = pickle.loads(path.with_suffix(".pickle").read_bytes())
    for model in tanoak.load(path.with_suffix(".tanoak")), pickled:
        np.testing.assert_allclose(model.predict_proba([[0.0]]), [[0.97147975, 0.02852025]], atol=1e-8)


def test_a_merged_forest_stays_calibrated():
    X, y = make_noisy_data(2000)
    forests = [make_forest(random_state=seed).fit(X[seed::2], y[seed::2]) for seed in range(2)]
    assert compute_test_loss(merge(forests)) < min(map(compute_test_loss, forests))
    with pytest.raises(ValueError, match="calibrate=True"):
        merge([forests[0], make_forest(calibrate=False).fit(X, y)])


def test_conformal_sets_equal_those_of_the_uncalibrated_forest():
    """With two classes the calibrator is monotonic, so it must not move a threshold, even among ties."""
    X, _ = make_noisy_data(600)
    y, X_new = X[:, 0] > 0, make_noisy_data(500, seed=1)[0]
    expected = analysis.prediction_sets(make_forest(calibrate=False).fit(X, y), X, y, X_new, 0.6).included
    model = make_forest(oob_score=True).fit(X, y)
    analysis.calibrate_conformal(model, y)
    stored_sets = analysis.predict_conformal_sets(model, X_new, 0.6, allow_empty=True)
    np.testing.assert_array_equal(stored_sets.included, expected)
    np.testing.assert_array_equal(analysis.prediction_sets(model, X, y, X_new, 0.6).included, expected)


def test_a_study_scores_calibrated_probabilities():
    X, y = make_noisy_data(400)
    options = {"cv": KFold(2), "scoring": "neg_log_loss"}
    models = {"calibrated": make_forest(), "raw": make_forest(calibrate=False)}
    scores = studies.compare(models, X, y, progress=False, **options).runs.scores["neg_log_loss"]
    expected = [cross_val_score(model, X, y, **options)[0] for model in models.values()]
    np.testing.assert_allclose(np.reshape(scores, (2, -1))[:, 0], expected)


@pytest.mark.parametrize(
    ("name", "labels", "compute_expected"),
    [
        ("roc_auc", ["no", "yes"], lambda y, proba: metrics.roc_auc_score(y, proba[:, 1])),
        ("roc_auc", [3, 5, 9], lambda y, proba: metrics.roc_auc_score(y, proba, multi_class="ovr")),
        ("neg_log_loss", ["a", "b", "c"], lambda y, proba: -metrics.log_loss(y, proba)),
        ("average_precision", [-1, 1], lambda y, proba: metrics.average_precision_score(y, proba[:, 1])),
        ("f1", [1, 2], lambda y, proba: metrics.f1_score(y, proba.argmax(axis=1) + 1)),
        ("f1", ["no", "yes"], lambda y, proba: metrics.f1_score(y == "yes", proba.argmax(axis=1))),
    ],
)
def test_a_scorer_name_scores_the_oob_probabilities(classification_data, name, labels, compute_expected):
    X, codes = classification_data
    y = np.array(labels)[codes % len(labels)]
    model = make_forest(calibrate=False, oob_score=name).fit(X, y)
    assert model.oob_score_ == pytest.approx(compute_expected(y, model.oob_decision_function_))


def test_a_scorer_name_excludes_a_class_of_zero_weight(classification_data):
    X, y = classification_data
    model = make_forest(oob_score="neg_log_loss").fit(X, y, sample_weight=y > 0)
    expected = metrics.log_loss(y[y > 0], model.oob_decision_function_[y > 0], labels=[0, 1, 2])
    assert model.oob_score_ == pytest.approx(-expected)


def test_a_scorer_name_supports_several_outputs(regression_data):
    X, _ = regression_data
    Y = X[:, :2] + X[:, 2:4]
    regressor = tanoak.RandomForestRegressor(40, oob_score="neg_mean_absolute_error", random_state=0).fit(
        X, Y
    )
    assert regressor.oob_score_ == pytest.approx(-np.abs(regressor.oob_prediction_ - Y).mean())
    classifier = make_forest(oob_score="roc_auc").fit(X, Y > 0)
    expected = metrics.roc_auc_score(Y > 0, classifier.oob_decision_function_[:, 1])
    assert classifier.oob_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "message"), [("auc", "get_scorer_names"), ("roc_auc", "cannot score this regression target")]
)
def test_an_invalid_scorer_name_is_rejected(regression_data, name, message):
    with pytest.raises(ValueError, match=message):
        tanoak.RandomForestRegressor(40, oob_score=name, random_state=0).fit(*regression_data)
