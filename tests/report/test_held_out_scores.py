"""The report leads with the score that is valid under the evaluation plan."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from tanoak import RandomForestClassifier, RandomForestRegressor
from tanoak.report import model_report, study_report
from tanoak.studies import compare
from tests.dependent_rows import make_drifting_log, make_repeated_noise

pytestmark = pytest.mark.usefixtures("stub_savefig")


def get_section(report, title):
    return next(section for section in report.sections if section.title == title)


def get_score_rows(report):
    return {label: values for label, *values in get_section(report, "Scores").blocks[0].rows}


def test_a_log_leads_with_forward_scores_and_residuals():
    X, y = make_drifting_log()
    model = RandomForestRegressor(20, random_state=0).fit(X, y)
    y_pred = clone(model).fit(X[:160], y[:160]).predict(X[160:])
    report = model_report(model, X, y)
    assert report.key_figures[:2] == [
        (f"{metrics.r2_score(y[160:], y_pred):.3f}", "R² (forward in time)"),
        (f"{metrics.r2_score(y[160:], np.full(40, y[:160].mean())):.3f}", "R² of a constant predictor"),
    ]
    residuals = get_section(report, "Residuals")
    assert f"and {np.quantile(y[160:] - y_pred, 0.95):.4g}." in residuals.description
    assert residuals.blocks[-1].caption == "Residuals in time order"
    assert model_report(model, X, y, times=False).key_figures[0][1] == "R² (out of bag)"


def test_a_model_that_cannot_be_refitted_has_no_forward_score():
    X, y = make_drifting_log()
    report = model_report(FrozenEstimator(RandomForestRegressor(5).fit(X, y)), X, y)
    assert "No rows were held out" in report.warnings[0]


def test_a_forest_that_sampled_copies_separately_is_scored_on_distinct_rows():
    X, y = make_repeated_noise()
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, y)
    report = model_report(model, X, y)
    assert list(get_score_rows(report)) == ["Validation", "Validation, constant predictor"]
    assert get_score_rows(report)["Validation"][1] < 0.7 < 0.9 < model.oob_score_
    assert "Permutation importance:" not in report.html


def test_a_few_copies_are_omitted_from_the_oob_score():
    X = np.random.default_rng(0).normal(size=(100, 3))[np.arange(102) % 100]
    model = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, X[:, 0])
    report = model_report(model, X, X[:, 0])
    expected = metrics.r2_score(X[2:100, 0], model.oob_prediction_[2:100])
    assert get_score_rows(report)["Out of bag"][:2] == [98, pytest.approx(expected)]
    assert "Permutation importance:" in report.html


def test_training_rows_in_the_test_set_are_counted_and_not_scored():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = RandomForestRegressor(20, random_state=0).fit(X[:70], X[:70, 0])
    report = model_report(model, X[:70], X[:70, 0], test=(X[50:], X[50:, 0]))
    assert get_score_rows(report)["Test set"][:2] == [30, pytest.approx(model.score(X[70:], X[70:, 0]))]
    assert "20 of the 50 test rows were seen in training, and are not scored." in report.warnings


def test_leakage_is_listed_in_the_data_check_and_in_the_summary():
    rng = np.random.default_rng(0)
    y = rng.permutation(200) % 2
    X = pd.DataFrame({"noise": rng.normal(size=200), "verdict": np.array(["pass", "fail"])[y]})
    model = RandomForestClassifier(20, random_state=0).fit(X, y)
    for report in model_report(model, X, y), study_report(compare({"a": model}, X, y, cv=2), X, y):
        ((kind, message),) = get_section(report, "Data check").blocks[0].rows
        assert kind == "leakage"
        assert "verdict" in message
        assert message in report.warnings
    clean = model_report(model.fit(X[["noise"]], y), X[["noise"]], y)
    assert get_section(clean, "Data check").description.endswith("Nothing was found.")
