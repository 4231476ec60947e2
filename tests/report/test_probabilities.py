import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from tanoak import RandomForestClassifier
from tanoak.report import model_report
from tanoak.report._sections.probabilities import compute_class_curve, compute_reliability

pytestmark = pytest.mark.usefixtures("stub_savefig")


def get_blocks(report, title="Probabilities and thresholds"):
    return next(section for section in report.sections if section.title == title).blocks


def make_rows(row_count, offset=0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 3))
    return X, np.where(X[:, 0] + rng.normal(size=row_count) > offset, "pass", "fail")


def test_areas_match_scikit_learn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    probabilities, weights = rng.random(300).round(1), rng.uniform(0.1, 3, 300)
    y = rng.random(300) < probabilities
    curve = compute_class_curve("", y, probabilities, weights)
    assert curve.auc == pytest.approx(metrics.roc_auc_score(y, probabilities, sample_weight=weights))
    expected = metrics.average_precision_score(y, probabilities, sample_weight=weights)
    assert curve.average_precision == pytest.approx(expected)


def test_reliability_matches_scikit_learn_and_merges_small_bins():
    rng = np.random.default_rng(0)
    probabilities = rng.random(1000)
    y = rng.random(1000) < probabilities**2
    predicted, observed, _ = compute_reliability(y, probabilities, np.ones(1000))
    np.testing.assert_allclose(
        [observed, predicted], calibration_curve(y, probabilities, n_bins=10, strategy="uniform")
    )
    for row_count, expected in (9, [29]), (10, [20, 10]):
        probabilities = np.repeat([0.0, 1.0], [20, row_count])
        counts = compute_reliability(probabilities > 0, probabilities, np.ones(20 + row_count))[2]
        assert counts.tolist() == expected


def test_threshold_tables_cover_the_second_class_and_a_rare_first_class():
    X, y = make_rows(900, offset=-2)
    model = RandomForestClassifier(20, random_state=0).fit(X[:400], y[:400])
    *_, second, first = get_blocks(model_report(model, test=(X[400:], y[400:])))
    assert [table.rows[0][0] for table in (second, first)] == ["0.1", "0.01"]
    for table, label, probabilities in zip(
        (first, second), model.classes_, model.predict_proba(X[400:]).T, strict=True
    ):
        for threshold, flagged, precision, recall, _, accuracy in table.rows[:6]:
            pair = y[400:] == label, probabilities >= float(threshold)
            scorers = metrics.precision_score, metrics.recall_score, metrics.accuracy_score
            expected = [pair[1].mean(), *(score(*pair) for score in scorers)]
            assert [flagged, precision, recall, accuracy] == pytest.approx(expected)


def test_calibrated_forest_is_cross_fitted_without_stored_oob_probabilities():
    X, y = make_rows(300)
    stored, recomputed = (
        RandomForestClassifier(30, calibrate=True, oob_score=oob_score, random_state=0).fit(X, y)
        for oob_score in (True, False)
    )
    table = get_blocks(model_report(recomputed, X, y), "Scores")[0]
    log_loss = table.rows[0][table.header.index("log loss")]
    assert log_loss == pytest.approx(metrics.log_loss(y, stored.oob_decision_function_), abs=1e-9)
    in_sample = stored.calibrators_[0].transform(stored.oob_uncalibrated_proba_)
    assert log_loss > metrics.log_loss(y, in_sample)


def test_test_rows_of_one_class_have_no_curves():
    X, y = make_rows(100)
    model = RandomForestClassifier(5, random_state=0).fit(X[:50], y[:50])
    assert "ROC curve" not in model_report(model, test=(X[50:], np.full(50, "pass"))).html
