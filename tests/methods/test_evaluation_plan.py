"""Methods, selectors and AutoForest follow the evaluation plan of their training rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import recall_score

import tanoak
from tanoak import AutoForestRegressor, RandomForestClassifier, RandomForestRegressor, methods
from tanoak.analysis import oob_curve
from tanoak.features import FeatureClusterSelector, OOBFeatureEliminator
from tests.dependent_rows import make_drifting_log, make_repeated_noise

FOREST = RandomForestRegressor(20, random_state=0)
REGRESSORS = [
    methods.PCAForestRegressor(forest=FOREST, random_state=0),
    methods.EliminationForestRegressor(OOBFeatureEliminator(FOREST), forest=FOREST, random_state=0),
    AutoForestRegressor(effort=0.3, random_state=0),
]


@pytest.mark.parametrize("model", REGRESSORS)
def test_validation_of_a_drifting_log_goes_forward(model):
    X, y = make_drifting_log()
    assert (
        clone(model).fit(X, y).validation_score_
        < 0
        < 0.8
        < clone(model).fit(X, y, times=False).validation_score_
    )


@pytest.mark.parametrize("model", REGRESSORS[::2])
def test_explicit_times_order_shuffled_rows(model):
    X, y = make_drifting_log()
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X.drop(columns="time").assign(age=np.arange(len(y)) / 7).iloc[order], y[order]
    assert (
        clone(model).fit(X, y, times=order).validation_score_
        < 0
        < 0.8
        < clone(model).fit(X, y).validation_score_
    )


def test_forward_validation_equals_the_score_of_a_fit_on_the_earlier_rows():
    X, y = make_drifting_log()
    model = clone(REGRESSORS[0])
    expected = clone(model).fit(X[:160], y[:160]).score(X[160:], y[160:])
    assert model.fit(X, y).validation_score_ == pytest.approx(expected)


def test_invalid_times_are_named_in_the_error():
    with pytest.raises(ValueError, match=r"times has shape \(3,\), but X has 200 rows"):
        clone(REGRESSORS[0]).fit(*make_drifting_log(), times=[1, 2, 3])


@pytest.mark.parametrize("sampling", ["uniform", "stratified"])
def test_copies_do_not_inflate_a_method_whose_forest_has_any_sampling(sampling):
    forest = RandomForestClassifier(30, sampling=sampling)
    model = methods.PCAForestClassifier(forest=forest, random_state=0).fit(*make_repeated_noise())
    assert model.validation_score_ < 0.65
    assert getattr(model, "oob_score_", 0) < 0.65


def test_analyses_accept_the_training_rows_of_a_forest_that_sampled_copies_together():
    X, y = make_repeated_noise()
    model = methods.PCAForestClassifier(standardize=False, random_state=0).fit(X, y)
    assert 1 - oob_curve(model.model_, model.features(X), y).error[-1] == pytest.approx(model.oob_score_)


def test_selectors_keep_copies_on_one_side_of_the_bag():
    X, y = make_repeated_noise()
    forest = RandomForestClassifier(30, random_state=0)
    assert OOBFeatureEliminator(forest).fit(X, y).baseline_curve_[-1] > 0.35
    selector = FeatureClusterSelector(forest=forest, random_state=0)
    by_copies, by_row = (selector.fit(X, y, groups).importances_.mean() for groups in (None, np.arange(300)))
    assert by_copies < by_row / 3


def test_elimination_keeps_adjacent_rows_on_one_side_of_the_bag():
    X, y = make_drifting_log()
    by_block, by_row = (OOBFeatureEliminator(FOREST).fit(X, y, times=times) for times in (None, False))
    assert by_block.baseline_curve_[-1] > 3 * by_row.baseline_curve_[-1]


def test_validation_recall_matches_scikit_learn():
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = np.where(X[:, 0] > 1.3, "trip", "normal")
    model = methods.PCAForestClassifier(random_state=0).fit(X, y)
    y_pred = model.classes_[model.model_.oob_decision_function_.argmax(axis=1)]
    np.testing.assert_allclose(model.validation_recall_, recall_score(y, y_pred, average=None))
    assert model.validation_support_.tolist() == np.unique(y, return_counts=True)[1].tolist()


@pytest.fixture
def hourly_load():
    rng = np.random.default_rng(0)
    time = pd.date_range("2024-01-01", periods=480, freq="h")
    X = pd.DataFrame({"id": np.arange(480), "time": time, "unit": rng.integers(3, size=480)})
    return X, 10.0 * (time.hour.to_numpy() >= 12) + rng.normal(size=480)


def test_auto_forest_adds_calendar_features_and_excludes_identifiers(hourly_load, tmp_path):
    X, y = hourly_load
    model = AutoForestRegressor(effort=0.3, random_state=0).fit(X[:400], y[:400])
    assert "id" not in model.feature_names_in_
    assert model.feature_names_in_[model.feature_importances_.argmax()] == "time (hour)"
    assert min(model.validation_score_, model.score(X[400:], y[400:])) > 0.9
    tanoak.save(model, tmp_path / "model")
    loaded = tanoak.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X[400:].drop(columns="id")), model.predict(X[400:]))


@pytest.mark.parametrize("selection", [["unit"], [2], [False, False, True]])
def test_categorical_features_refer_to_the_unprepared_columns(hourly_load, selection):
    model = AutoForestRegressor(effort=0.1, categorical_features=selection).fit(*hourly_load)
    assert [column.name for column in model.schema_.columns if column.kind == "category"] == ["unit"]


def test_keep_retains_an_identifier_and_is_pickled(hourly_load):
    model = AutoForestRegressor(effort=0.1, keep=["id"]).fit(*hourly_load)
    assert "id" in model.feature_names_in_
    assert pickle.loads(pickle.dumps(model)).keep == ["id"]
    assert (
        pickle.loads(pickle.dumps(AutoForestRegressor())).get_params() == AutoForestRegressor().get_params()
    )
