"""Columns are shown with descriptions and units, and rows with timestamps and identifiers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from sklearn.base import clone

from tanoak import IsolationForest, RandomForestClassifier, RandomForestRegressor
from tanoak.analysis._proximity_matrix import sum_squared_proximities
from tanoak.methods import FeatureClusterForestClassifier
from tanoak.report import model_report
from tanoak.report._column_labels import ColumnLabels
from tanoak.report._row_labels import RowLabels, TimeAxis
from tanoak.report._sections.stellar_lines import is_stellar_spectrum
from tanoak.report._sections.timeline import render_timeline

pytestmark = pytest.mark.usefixtures("stub_savefig")


def get_blocks(report, title):
    return next(section for section in report.sections if section.title == title).blocks


@pytest.fixture
def plotted_lines(monkeypatch):
    """The (x, y) of every call of `Axes.plot`."""
    calls, plot = [], Axes.plot
    monkeypatch.setattr(
        Axes, "plot", lambda ax, *xy, **options: calls.append(xy[:2]) or plot(ax, *xy, **options)
    )
    return calls


def test_shuffled_log_is_plotted_and_listed_by_its_timestamps(plotted_lines):
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-03-01", periods=200, freq="h", tz="Europe/Paris")
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["F1", "Load (MW)"]).assign(time=times)
    y = (X["F1"] + 50 * (X.index == 190)).rename("DGS3")
    X.loc[17, "Load (MW)"] = 99
    order = rng.permutation(200)
    features, target = X.iloc[order, :2].reset_index(drop=True), y.iloc[order]
    model = RandomForestRegressor(10, random_state=0).fit(features, target)
    metadata = {"DGS3": ("Coal flow", "t/h"), "F1": "Air flow"}
    report = model_report(model, features, target, times=X["time"].iloc[order], metadata=metadata)
    assert report.title == "Predicting Coal flow (DGS3)"
    assert report.key_figures[2][0].endswith(" t/h") and "“Air flow” (F1)" in report.summary[-1]
    assert report.sections[0].title == "Actual and predicted over time"
    (x, actual), (_, predicted) = plotted_lines[:2]
    earlier = clone(model).fit(features[order < 160], target[order < 160])
    np.testing.assert_array_equal(x, times[160:].tz_convert(None))
    np.testing.assert_allclose([actual, predicted], [y[160:], earlier.predict(X.iloc[160:, :2])])
    worst, unusual = get_blocks(report, "Rows to check")
    assert worst.header[:3] == ("row", "time (UTC)", "actual (t/h)")
    assert worst.rows[0][:2] == (order.tolist().index(190) + 1, "2024-03-08 21:00")
    assert unusual.rows[0][1] == "2024-03-01 16:00" and "Load (MW): 99 MW" in unusual.rows[0][-1]


def test_labels_follow_test_rows_after_training_rows_are_excluded():
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(100, 2)), pd.Index([f"S{i}" for i in range(100)], name="sample")
    )
    y = X[0] + 50 * (X.index == "S80")
    model = RandomForestRegressor(10, random_state=0).fit(X[:70], y[:70])
    worst, _ = get_blocks(model_report(model, X[:70], y[:70], test=(X[50:], y[50:])), "Rows to check")
    assert (worst.header[1], worst.rows[0][:2]) == ("sample", (31, "S80"))


def test_method_gets_curves_and_rows_from_one_split(markup_case):
    _, X, y, _ = markup_case
    model = FeatureClusterForestClassifier(forest=RandomForestClassifier(5), cv=2, random_state=0).fit(X, y)
    report = model_report(model, X, y, row_labels=y.rename("true label"))
    assert get_blocks(report, "Probabilities and thresholds")[1].caption == "ROC curve"
    assert all(
        label == actual != predicted
        for _, label, actual, predicted, _ in get_blocks(report, "Rows to check")[0].rows
    )


def test_long_timeline_is_averaged_and_broken_at_a_gap(plotted_lines):
    times = np.r_[np.arange(5000.0), np.arange(10_000, 15_000), np.nan]
    rows = RowLabels(np.arange(10_001), TimeAxis("cycle", times))
    _, notes = render_timeline("", {"value": np.where(times < 5000, 1, 3)}, "", rows, ColumnLabels())
    values = plotted_lines[0][1]
    np.testing.assert_array_equal(values, np.repeat([1, np.nan, 3], [200, 1, 200]))
    assert "10,000 rows make 400 points" in notes[0]


def test_invalid_arguments_are_named():
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = RandomForestRegressor(3).fit(X, X[:, 0])
    with pytest.raises(ValueError, match=r"row_labels has shape \(1,\), but there are 30 rows"):
        model_report(model, X, X[:, 0], row_labels=["a"])
    with pytest.raises(ValueError, match=r"metadata\['x0'\]=3 must be a description"):
        model_report(model, X, X[:, 0], metadata={"x0": 3})
    with pytest.raises(ValueError, match=r"not a IsolationForest.*report_result"):
        model_report(IsolationForest(n_estimators=3).fit(X), X, X[:, 0])


def test_laboratory_spectra_get_no_stellar_lines():
    linear, logarithmic = np.linspace(4000, 9000, 3000), np.geomspace(4000, 9000, 3000)
    assert is_stellar_spectrum("flux_4000", linear, False) and is_stellar_spectrum("4000", logarithmic, False)
    assert not is_stellar_spectrum("4000", linear, False)
    assert not is_stellar_spectrum("4000 cm", logarithmic, False)


@pytest.mark.parametrize("tree_count", [29, 30, 31, 200])
def test_outlier_sums_equal_their_definition_with_more_or_fewer_trees_than_rows(tree_count):
    rng = np.random.default_rng(0)
    leaves, codes = rng.integers(4, size=(30, tree_count), dtype=np.int32), rng.integers(3, size=30)
    expected = ((leaves[:, None] == leaves).mean(axis=2) ** 2 * (codes[:, None] == codes)).sum(axis=1)
    np.testing.assert_allclose(sum_squared_proximities(leaves, codes, 1), expected)
