"""The future times continue the input's, as pandas' own offsets do."""

import datetime

import numpy as np
import pandas as pd
import pytest

from tanoak import ForestForecaster


def fit_forecaster(times, horizon, **parameters):
    values = np.random.default_rng(0).normal(size=len(times))
    frame = pd.DataFrame({"when": times, "y": values})
    return ForestForecaster("y", horizon, n_estimators=4, **parameters).fit(frame)


def forecast_times(times, horizon):
    return fit_forecaster(times, horizon).predict().to_frame()["when"].tolist()


@pytest.mark.parametrize(
    "frequency",
    ["250ms", "s", "7min", "h", "6h", "D", "B", "W-WED", "2W", "4W", "MS", "ME", "QS", "QE", "YS", "YE"],
)
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_every_frequency_is_continued(frequency, zone):
    times = pd.date_range("2004-02-06", periods=70, freq=frequency, tz=zone)
    assert forecast_times(times[:60], 10) == times[60:].tolist()


def test_working_hours_skip_nights_and_weekends():
    times = pd.date_range("2024-02-05 09:00", periods=8 * 28, freq="bh", tz="Europe/Berlin")
    assert forecast_times(times[:200], 24) == times[200:].tolist()


@pytest.mark.parametrize("missing_fraction", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("row_count", [300, 600, 1500])
def test_random_gaps_repeats_and_order_do_not_change_the_times(missing_fraction, row_count):
    rng = np.random.default_rng(1)
    times = pd.date_range("2024-01-01", periods=row_count + 48, freq="h")
    rows = np.flatnonzero(rng.random(row_count) > missing_fraction)
    rows = rng.permutation([*rows, *rows[:20], row_count - 1])
    assert forecast_times(times[rows], 48) == times[row_count:].tolist()


def test_jitter_is_rounded_to_the_step():
    times = pd.date_range("2024-01-01", periods=205, freq="15min")
    jitter = pd.to_timedelta(np.random.default_rng(0).uniform(-20, 20, 200).round(), unit="s")
    assert forecast_times(times[:200] + jitter, 5) == times[200:].tolist()


@pytest.mark.parametrize("end", ["2024-03-30 20:00", "2024-10-26 20:00", "2024-10-27 00:00"])
def test_hours_stay_an_hour_apart_across_daylight_saving(end):
    times = pd.date_range(end=end, periods=200, freq="h", tz="UTC")
    expected = pd.date_range(end, periods=25, freq="h", tz="UTC")[1:]
    assert forecast_times(times.tz_convert("Europe/Berlin"), "24h") == expected.tolist()


def test_the_daily_pattern_follows_the_local_clock_across_daylight_saving():
    times = pd.date_range(end="2024-03-31 23:00", periods=24 * 20, freq="h", tz="Europe/Berlin")
    load = pd.Series(100.0 + 50 * (times.hour == 8), times)
    forecast = ForestForecaster(horizon=24, n_estimators=4).fit(load[:-24]).predict().to_frame()
    np.testing.assert_allclose(forecast["prediction"], load[-24:], atol=1)


def test_a_naive_clock_with_a_repeated_and_a_skipped_hour_is_continued():
    times = pd.date_range("2023-10-20", "2024-04-05", freq="h", tz="Europe/Berlin").tz_localize(None)
    model = fit_forecaster(times[:-3], 3)
    assert model.predict().to_frame()["when"].tolist() == times[-3:].tolist()
    assert model.notes_ == ["Averaged rows that repeat a time: 1.", "Time steps without a target value: 1."]


@pytest.mark.parametrize(
    ("frequency", "horizon", "expected"),
    [
        ("15min", "6h", 24),
        ("h", "1 day", 24),
        ("h", datetime.timedelta(hours=5), 5),
        ("h", "7", 7),
        ("D", "2w", 14),
        ("B", "2w", 10),
        ("D", "1mo", 31),
        ("MS", "1y", 12),
        ("ME", "6 months", 6),
        ("QS", "1.5y", 6),
    ],
)
def test_a_duration_is_converted_to_steps(frequency, horizon, expected):
    times = pd.date_range(end="2024-01-01", periods=120, freq=frequency)
    assert fit_forecaster(times, horizon).horizon_ == expected


@pytest.mark.parametrize(
    ("horizon", "message"),
    [
        ("3m", "neither a step count"),
        ("10min", "shorter than the time step of 1 hour"),
        ("0", "shorter"),
        (0, "horizon"),
        (27, "at most 26"),
        ("9999999y", "1,000 years"),
    ],
)
def test_an_invalid_horizon_is_named(horizon, message):
    with pytest.raises(ValueError, match=message):
        fit_forecaster(pd.date_range("2024", periods=60, freq="h"), horizon)


@pytest.mark.parametrize(("row_count", "horizon"), [(60, 26), (10, 1)])
def test_the_longest_horizon_is_forecast(row_count, horizon):
    assert len(forecast_times(pd.date_range("2024", periods=row_count, freq="h"), horizon)) == horizon


def test_years_and_row_numbers_are_times():
    values = np.arange(30.0) ** 1.1
    by_year = pd.DataFrame({"Year": range(1990, 2020), "y": values})[::-1]
    assert ForestForecaster("y", 2).fit(by_year).predict().table()["Year"].tolist() == [2020, 2021]
    assert ForestForecaster(horizon=2).fit(values).predict().table()["step"].tolist() == [31, 32]
    with pytest.raises(ValueError, match="no dates"):
        ForestForecaster(horizon="2d").fit(values)


def test_a_distant_timestamp_allocates_no_grid():
    times = pd.date_range("2024", periods=103, freq="s")
    assert forecast_times([pd.Timestamp("1900"), *times[:100]], 3) == times[100:].tolist()


def test_each_series_continues_from_its_own_end_and_weekday():
    first, second = (pd.date_range(start, periods=42, freq="7D") for start in ("2023-01-02", "2023-03-01"))
    frame = pd.DataFrame({"week": [*first[:40], *second[:40]], "id": ["a"] * 40 + ["b"] * 40, "y": range(80)})
    forecast = ForestForecaster("y", 2, groups="id").fit(frame).predict().to_frame()
    assert forecast["week"].tolist() == [*first[40:], *second[40:]]


@pytest.mark.parametrize(
    ("frequency", "label"),
    [
        ("Q", "%Y Q%q"),
        ("Q", "Q%q-%Y"),
        ("M", "%Y%m"),
        ("M", "%YM%m"),
        ("M", "%b-%y"),
        ("M", "%Y %B"),
        ("W", "%G-W%V"),
    ],
)
def test_period_labels_are_dates(frequency, label):
    periods = pd.period_range("2014-06-02", periods=42, freq=frequency)
    labels = (periods.start_time if frequency == "W" else periods).strftime(label)
    frame = pd.DataFrame({"period": labels, "y": np.arange(42.0)})
    model = ForestForecaster("y", 2, n_estimators=4).fit(frame[:38][::-1])
    assert model.predict(frame[38:40]).to_frame()["period"].tolist() == periods[40:].start_time.tolist()


def test_numbers_past_december_are_not_months():
    frame = pd.DataFrame({"step": range(202401, 202431), "y": np.arange(30.0)})
    assert ForestForecaster("y", 1).fit(frame).predict().table()["step"].tolist() == [202431]
