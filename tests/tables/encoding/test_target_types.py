"""Labels and targets keep their type in every estimator and through a model file."""

import datetime as dt
import enum
import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import accuracy_score, r2_score

import tanoak
from tanoak.analysis import QuantileForestRegressor, oob_curve, staged_predict
from tanoak.methods import AutoForestRegressor, PCAForestClassifier, PCAForestRegressor
from tanoak.persist import ModelFileError
from tanoak.report import model_report
from tanoak.studies import compare

CODES = np.arange(90) % 3
X = CODES[:, None] * 1.0
DAYS = pd.Series(pd.to_datetime(["2024-01-01 06:00", "2024-06-01 06:00", "2024-11-01 06:00"])[CODES])
ZONED = DAYS.dt.tz_localize("America/Denver")
DURATIONS = pd.Series(pd.to_timedelta([90, 3600, 10**7], unit="s")[CODES])
LABELS = {
    "bytes array": np.array([b"cat", b"cow", b"\xff"])[CODES],
    "bytes list": [[b"cat", b"cow", b"\xff"][code] for code in CODES],
    "polars binary": pl.Series([[b"cat", b"cow", b"dog"][code] for code in CODES]),
    "integer objects": pd.Series(CODES, dtype=object),
    "boolean objects": pd.Series(CODES > 0, dtype=object),
    "variable-width text": np.array(["a", "b", "c"], "T")[CODES],
    "intervals": pd.Series(pd.cut(CODES * 9, [-1, 2, 10, 20])),
    "periods": DAYS.dt.to_period("M"),
    "uuids": [uuid.UUID(int=int(code)) for code in CODES],
    "tuples": pd.Series([(int(code), "a") for code in CODES]),
    "dates": DAYS.dt.date,
    "times": DAYS,
    "zoned times": ZONED,
    "polars zoned times": pl.from_pandas(ZONED),
    "durations": DURATIONS,
    "nanosecond durations": CODES.astype("m8[ns]"),
    "duration objects": [dt.timedelta(int(code)) for code in CODES],
}
TIME_TARGETS = {
    "durations": DURATIONS,
    "nanosecond durations": DURATIONS.astype("m8[ns]"),
    "hours": CODES.astype("m8[h]"),
    "duration objects": [dt.timedelta(int(code), 1, 5) for code in CODES],
    "polars durations": pl.from_pandas(DURATIONS.astype("m8[ms]")),
    "times": DAYS,
    "nanosecond times": DAYS.astype("M8[ns]"),
    "months": DAYS.to_numpy().astype("M8[M]"),
    "dates": DAYS.dt.date,
    "zoned times": ZONED,
    "Arrow zoned times": pa.array(ZONED),
}


def list_values(y):
    return y.to_pylist() if isinstance(y, pa.Array) else list(y)


def list_copies(model, directory):
    tanoak.save(model, directory / "model.tanoak")
    return [model, tanoak.load(directory / "model.tanoak"), pickle.loads(pickle.dumps(model))]


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize(
    "model",
    [tanoak.RandomForestClassifier(5), tanoak.DecisionTreeClassifier(), PCAForestClassifier(cv=None)],
    ids=lambda model: type(model).__name__,
)
def test_labels_round_trip_and_score(model, y, tmp_path):
    model.set_params(random_state=0).fit(X, y)
    expected = list_values(y)
    for copy in list_copies(model, tmp_path):
        assert list(copy.predict(X)) == expected
        assert list(copy.classes_) == sorted(set(expected))
        assert copy.score(X, y) == 1
        assert copy.score(X[::-1], y) == np.mean(
            [a == b for a, b in zip(expected, expected[::-1], strict=True)]
        )


def test_accuracy_equals_sklearn_with_weights_and_unknown_labels():
    model, rng = tanoak.DecisionTreeClassifier().fit(X, CODES), np.random.default_rng(0)
    y, weights = rng.integers(0, 5, 90), rng.random(90)
    assert model.score(X, y, weights) == pytest.approx(accuracy_score(y, CODES, sample_weight=weights))


def test_accuracy_rejects_labels_of_other_type_or_shape():
    model, y = tanoak.DecisionTreeClassifier().fit(X, CODES), CODES
    with pytest.raises(ValueError, match="y has labels such as '0'"):
        model.score(X, y.astype(str))
    with pytest.raises(ValueError, match=r"y has shape \(89, 1\)"):
        model.score(X, y[1:])


def test_class_weight_takes_byte_labels():
    tree = tanoak.DecisionTreeClassifier(class_weight={b"a": 3, b"b": 1}).fit([[0], [0]], [b"a", b"b"])
    assert tree.predict_proba([[0]]).tolist() == [[0.75, 0.25]]


def test_custom_class_labels_round_trip_but_cannot_be_saved(tmp_path):
    color = enum.Enum("Color", "RED GREEN BLUE")
    y = [color(int(code) + 1) for code in CODES]
    tree = tanoak.DecisionTreeClassifier().fit(X, y)
    assert tree.predict(X).tolist() == y
    with pytest.raises(ModelFileError, match="Color"):
        tanoak.save(tree, tmp_path / "model.tanoak")


@pytest.mark.parametrize("y", TIME_TARGETS.values(), ids=TIME_TARGETS)
def test_time_target_round_trips(y, tmp_path):
    for copy in list_copies(tanoak.DecisionTreeRegressor().fit(X, y), tmp_path):
        predictions = copy.predict(X)
        assert list(predictions) == list_values(y)
        assert copy.score(X, y) == 1
        if isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype != object:
            assert predictions.dtype == y.dtype


def test_zoned_predictions_keep_their_zone():
    assert tanoak.DecisionTreeRegressor().fit(X, ZONED).predict(X)[0].hour == 6


@pytest.mark.parametrize(
    "model",
    [
        tanoak.RandomForestRegressor(5),
        QuantileForestRegressor(30),
        PCAForestRegressor(cv=None),
        AutoForestRegressor(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_duration_target_is_fitted_as_seconds(model):
    seconds = CODES * 100.0 + np.arange(90)
    y = pd.to_timedelta(seconds, unit="s").as_unit("us")
    expected = model.set_params(random_state=0).fit(X, seconds).predict(X)
    np.testing.assert_allclose(model.fit(X, y).predict(X) / np.timedelta64(1, "s"), expected, atol=1e-6)
    assert model.score(X, y) == pytest.approx(r2_score(seconds, expected))


def test_quantiles_and_analyses_return_durations():
    model = QuantileForestRegressor(30, oob_score=True, random_state=0).fit(X, DURATIONS)
    assert_array_equal(model.predict(X, 0.5), DURATIONS, strict=True)
    assert_array_equal(model.predict_interval(X)[:, 1], DURATIONS, strict=True)
    assert_array_equal(model.oob_prediction_, DURATIONS, strict=True)
    assert_array_equal(next(staged_predict(model, X)), DURATIONS, strict=True)
    assert oob_curve(model, X, DURATIONS).error[-1] == 0


def test_studies_and_reports_score_duration_target():
    model = tanoak.RandomForestRegressor(30, oob_score=True, random_state=0)
    assert compare({"forest": model}, X, DURATIONS, cv=3).runs.scores["r2"].min() == 1
    report = model_report(model.fit(X, DURATIONS), X, DURATIONS, test=(X, DURATIONS))
    assert report.key_figures[0][0] == "1.000"


@pytest.mark.parametrize(("fitted", "scored"), [(DAYS, ZONED), (ZONED, DAYS), (CODES, DURATIONS)])
def test_score_rejects_target_of_other_type(fitted, scored):
    with pytest.raises(ValueError, match=r"y held .* in training"):
        tanoak.DecisionTreeRegressor().fit(X, fitted).score(X, scored)


def test_missing_duration_is_rejected():
    with pytest.raises(ValueError, match="first in row 1"):
        tanoak.DecisionTreeRegressor().fit(X[:2], [dt.timedelta(1), None])
