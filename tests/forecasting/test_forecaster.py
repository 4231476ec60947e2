import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tanoak
from tanoak import ForestForecaster
from tanoak.forecasting import _training
from tanoak.forecasting._features import Examples, FeatureBuilder
from tanoak.forecasting._panel import Panel

FIXTURES = Path(__file__).parents[1] / "persist" / "fixtures" / "unreleased"


def create_load(row_count=1000, seed=0, noise=1.0):
    """Return hourly rows with a trend and a daily cycle, and the noiseless values."""
    rng, steps = np.random.default_rng(seed), np.arange(row_count)
    signal = 100 + 0.2 * steps + 10 * np.sin(2 * np.pi * steps / 24)
    times = pd.date_range("2024-01-01", periods=row_count, freq="h")
    return pd.DataFrame({"time": times, "load": signal + noise * rng.normal(size=row_count)}), signal


def get_prediction(forecast):
    return forecast.table()["prediction"]


def test_a_trend_is_followed_beyond_the_training_range():
    frame, signal = create_load(1200)
    model = ForestForecaster("load", 200).fit(frame[:1000])
    prediction = get_prediction(model.predict())
    assert prediction.max() > frame["load"][:1000].max() + 30
    assert np.abs(prediction - signal[1000:]).mean() < 0.05 * (signal[-1] - signal[1000])
    assert set(model.backtest_.methods) == {"forest"}


@pytest.mark.parametrize("slope", [0, 3, -1e-9, 1e9])
def test_an_exact_line_is_continued(slope):
    values = slope * np.arange(70.0) + 5 * slope
    prediction = get_prediction(ForestForecaster(horizon=10).fit(values[:60]).predict())
    np.testing.assert_allclose(prediction, values[60:], rtol=1e-3)


def test_a_season_that_is_not_in_the_calendar_is_detected():
    rng = np.random.default_rng(0)
    signal = np.resize(rng.normal(size=17) * 10, 517)
    model = ForestForecaster(horizon=17).fit(signal[:500] + rng.normal(size=500))
    assert model.backtest_.season_length == 17
    assert np.abs(get_prediction(model.predict()) - signal[500:]).mean() < 1


def test_the_backtest_has_the_textbook_errors_of_the_naive_forecasts():
    frame, _ = create_load(300)
    backtest, y = ForestForecaster("load", 4).fit(frame).backtest_, frame["load"].to_numpy()
    for lead in range(1, 5):
        targets = np.arange(199 + lead, 300)
        for method, lag in {"naive": lead, "seasonal_naive": 24}.items():
            expected = np.abs(y[targets] - y[targets - lag]).mean()
            assert backtest.errors[method][lead - 1] == pytest.approx(expected)


def test_a_naive_forecast_is_used_where_the_forest_does_not_beat_it():
    pattern = np.resize([3.0, 9, 1, 4, 4, 8, 0], 77)
    series = pd.Series(pattern, pd.date_range("2024", periods=77))
    model = ForestForecaster(horizon=6).fit(series[:71])
    assert set(model.backtest_.methods) == {"seasonal_naive"}
    assert "did not beat the naive forecasts at any step" in model.backtest_.verdict
    assert get_prediction(model.predict()).tolist() == pattern[71:].tolist()


@pytest.mark.parametrize("is_random_walk", [False, True])
def test_intervals_cover_later_values(is_random_walk):
    noise = np.random.default_rng(0).normal(size=(200, 110))
    values = (noise.cumsum(axis=1) if is_random_walk else noise) * np.geomspace(1e-3, 1e6, 200)[:, None]
    frame = pd.DataFrame(
        {"id": np.repeat(range(200), 110), "t": np.tile(range(110), 200), "y": values.ravel()}
    )
    forecast = ForestForecaster("y", 10, groups="id").fit(frame.query("t < 100")).predict()
    rows = forecast.to_frame().merge(frame)
    for half in (rows[:1000], rows[1000:]):
        assert 0.86 < half["y"].between(half["lower"], half["upper"]).mean() < 0.94
    widths = (rows["upper"] - rows["lower"]).to_numpy()
    assert widths[9] / widths[0] == pytest.approx(np.sqrt(10) if is_random_walk else 1, rel=0.15)


def test_no_feature_sees_the_future():
    """Replacing everything after an origin, other than the known column, changes none of its features."""
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-10-10", periods=1200, freq="30min", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times.repeat(2), "id": ["a", "b"] * 1200, "plan": rng.random(2400)})
    frame["sensor"] = np.where(rng.random(2400) < 0.1, np.nan, rng.normal(size=2400))
    frame["state"] = rng.choice(["on", "off"], 2400)
    frame["y"] = frame["sensor"].shift(6).fillna(0) + rng.normal(size=2400) / 10
    frame = frame.sample(frac=0.95, random_state=0)
    model = ForestForecaster("y", 60, groups="id", known="plan", n_estimators=4).fit(frame)
    assert model._plan.leading_columns and model._plan.periods == (48, 336)
    history = model._recent_rows
    for origin in rng.choice(len(history.times), 25):
        altered = history.values.copy()
        is_later = history.times > history.times[origin]
        altered[is_later] = rng.normal(size=altered[is_later].shape) * 1e6
        leads = np.arange(1, 61)
        future = history.times[origin] + leads * 1800e6
        examples = Examples(np.full(60, origin), leads, future, rng.random((60, 1)))
        original, changed = (
            FeatureBuilder(panel, model._grid, model._plan).build_features(examples)
            for panel in (history, Panel(history.labels, history.series, history.times, altered))
        )
        for expected, actual in zip(original, changed, strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_no_backtest_model_sees_its_test_rows(monkeypatch):
    forecasts, predict_methods = [], _training.predict_methods

    def record_forecasts(*arguments):
        forecasts.append(predict_methods(*arguments))
        return forecasts[-1]

    monkeypatch.setattr(_training, "predict_methods", record_forecasts)
    frame, _ = create_load(300)
    ForestForecaster("load", 4).fit(frame)
    frame.loc[200:, "load"] += np.random.default_rng(0).normal(size=100) * 20
    ForestForecaster("load", 4).fit(frame)
    # The first fold's first example looks from row 199 to row 200.
    assert forecasts[0][2, 0] == forecasts[3][2, 0]
    assert forecasts[0][2, -1] != forecasts[3][2, -1]


def test_a_copy_of_the_target_counts_only_by_its_past():
    noise = np.random.default_rng(0).normal(size=603)
    frame = pd.DataFrame({"t": range(603), "copy": noise, "y": np.r_[noise[:600], [np.nan] * 3]})
    model = ForestForecaster("y", 3).fit(frame)
    assert model.backtest_.errors["forest"].min() > 0.7
    without_future = ForestForecaster("y", 3).fit(frame[:600])
    assert model.predict().rows == without_future.predict().rows
    known = ForestForecaster("y", 3, known="copy").fit(frame)
    np.testing.assert_allclose(get_prediction(known.predict()), noise[600:], atol=0.1)


def test_a_leading_column_is_used_up_to_its_lag():
    rng = np.random.default_rng(0)
    sensor = rng.normal(size=807)
    frame = (
        pd.DataFrame(rng.normal(size=(800, 30))).add_prefix("noise").assign(x=sensor[7:], y=5 * sensor[:800])
    )
    model = ForestForecaster("y", 9, time="rows").fit(frame)
    ratios = model.backtest_.errors["forest"] / model.backtest_.errors["naive"]
    assert ratios[:7].max() < 0.2 < 0.6 < ratios[7:].min()
    np.testing.assert_allclose(get_prediction(model.predict())[:7], 5 * sensor[800:], atol=1.5)


def test_future_values_of_known_columns_are_required_and_can_come_later():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.date_range("2023", periods=405), "offer": rng.choice(["yes", "no"], 405)})
    frame["sales"] = 50 + 30 * (frame["offer"] == "yes") + rng.normal(size=405)
    model = ForestForecaster("sales", 5, known="offer").fit(frame[:400])
    with pytest.raises(ValueError, match="'offer' are missing for 5 of 5 forecast rows, first at 2024-02-05"):
        model.predict()
    with pytest.raises(ValueError, match="1 of 5"):
        model.predict(frame[["day", "offer"]][400:404])
    prediction = get_prediction(model.predict(frame[["day", "offer"]][400:]))
    np.testing.assert_allclose(prediction, frame["sales"][400:], atol=6)


def test_new_rows_continue_the_training_rows():
    frame, _ = create_load(3000)
    model = ForestForecaster("load", 24, n_estimators=8).fit(frame[:2900])
    assert len(model._recent_rows.times) < 2900
    for rows, start in ((frame[:2900], None), (frame, frame[2900:])):
        pd.testing.assert_frame_equal(model.predict(start).to_frame(), model.predict(rows).to_frame())
    assert model.predict(frame[:500]).table()["time"][0] == frame["time"][500]


def test_libraries_row_orders_and_thread_counts_give_one_forecast():
    frame, _ = create_load(400)
    model = ForestForecaster("load", 6, n_jobs=1)
    expected = model.fit(frame).predict().rows
    for table in (pl.from_pandas(frame), frame.sample(frac=1), frame.set_index("time")["load"]):
        assert clone(model).set_params(n_jobs=2).fit(table).predict().rows == expected


def test_counts_are_not_forecast_below_zero():
    counts = np.random.default_rng(0).poisson(0.5, 300)
    assert ForestForecaster(horizon=5).fit(counts).predict().table()["lower"].min() == 0
    assert ForestForecaster(horizon=5).fit(counts - 0.1).predict().table()["lower"].max() < -0.1


def test_a_series_of_one_row_has_no_interval_and_an_empty_one_no_rows():
    frame = create_load(100)[0].assign(id="long")
    extra = pd.DataFrame({"time": frame["time"][0], "id": ["one", "empty"], "load": [7, np.nan]})
    forecast = ForestForecaster("load", 2, groups="id").fit(pd.concat([frame, extra])).predict()
    assert forecast.rows.to_pylist()[-1] == {
        "id": "one",
        "time": frame["time"][2],
        "prediction": 7,
        "lower": None,
        "upper": None,
    }
    assert forecast.notes == ["Excluded series that have no target value: 'empty'."]


@pytest.mark.parametrize(
    ("change", "parameters", "message"),
    [
        ({"load": "high"}, {}, "must contain numbers"),
        ({"load": np.inf}, {}, "infinity"),
        ({"time": pd.Timestamp("2024")}, {"time": "time"}, "two different times"),
        ({"name": "a"}, {"time": "name"}, "neither dates nor numbers"),
        ({"id": [None] + ["a"] * 99}, {"groups": "id"}, "empty in data row 1"),
        ({}, {"known": "load"}, "two roles"),
        ({}, {"groups": "lod"}, "Did you mean 'load'"),
        ({"other": 1.5}, {"target": None}, "2 numeric columns"),
        ({}, {"coverage": 90}, "coverage"),
    ],
)
def test_bad_input_is_named(change, parameters, message):
    with pytest.raises(ValueError, match=message):
        ForestForecaster(**{"target": "load"} | parameters).fit(create_load(100)[0].assign(**change))


def test_series_are_not_averaged_by_mistake():
    frame = pd.concat([create_load(100, seed)[0].assign(unit=seed) for seed in range(2)])
    with pytest.raises(ValueError, match="--groups 'unit'"):
        ForestForecaster("load").fit(frame)
    assert ForestForecaster("load", drop="unit").fit(frame).notes_ == [
        "Averaged rows that repeat a time: 100."
    ]


def test_predict_requires_a_fit_and_the_same_kind_of_times():
    frame, _ = create_load(100)
    with pytest.raises(NotFittedError):
        ForestForecaster().predict()
    with pytest.raises(ValueError, match="has a time zone, but had none"):
        ForestForecaster("load").fit(frame).predict(frame.assign(time=frame["time"].dt.tz_localize("UTC")))


def test_a_saved_forecaster_gives_the_same_forecast():
    frame = create_load(200)[0].assign(id="=a", time=lambda rows: rows["time"].dt.tz_localize("Asia/Tokyo"))
    model, file = ForestForecaster("load", pd.Timedelta("5h"), groups=["id"]).fit(frame), io.BytesIO()
    tanoak.save(model, file)
    for loaded in (tanoak.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        assert loaded.predict().rows == model.predict().rows
        assert repr(loaded.backtest_) == repr(model.backtest_)


def test_stored_forecasters_continue_their_series():
    """The fixtures were fitted on the first 200 rows of `create_load(noise=0.1)`."""
    for model in (
        tanoak.load(FIXTURES / "forecaster.tanoak"),
        pickle.loads((FIXTURES / "forecaster.pickle").read_bytes()),
    ):
        np.testing.assert_allclose(get_prediction(model.predict()), create_load(206)[1][200:], atol=0.3)


def test_results_plot_their_values():
    from matplotlib.figure import Figure

    model = ForestForecaster("load", 6).fit(create_load(200)[0])
    forecast = model.predict()
    np.testing.assert_array_equal(
        forecast.plot(Figure().subplots()).lines[0].get_ydata(), get_prediction(forecast)
    )
    assert len(model.backtest_.plot(Figure().subplots()).lines) == 3
