"""Calendar features follow the local clock, however a later table spells the same instants."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.features import TablePreparer
from tanoak.tables.options import ColumnRoles, TableError
from tanoak.workflows import fit_dataset, load_dataset

SPELLINGS = {
    "typed": lambda times: times,
    "text": lambda times: times.astype(str),
    "objects": lambda times: pd.Series(
        [pd.Timestamp(str(time)).to_pydatetime() for time in times], dtype=object
    ),
    "utc text": lambda times: times.tz_convert("UTC").strftime("%Y-%m-%dT%H:%MZ"),
}


def create_times(start, zone, count=400):
    return pd.date_range(start, periods=count, freq="13h", tz=zone)


def transform_hours(preparer, values):
    return preparer.transform(pd.DataFrame({"t": values}))["t (hour)"].tolist()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "UTC"])
@pytest.mark.parametrize("training_spelling", ["typed", "text", "objects"])
def test_date_parts_follow_the_training_zone_in_every_spelling(zone, training_spelling):
    training, later = create_times("2024-01-01", zone), create_times("2025-08-01", zone)
    preparer = TablePreparer().fit(pd.DataFrame({"t": SPELLINGS[training_spelling](training)}))
    for spell in SPELLINGS.values():
        result = preparer.transform(pd.DataFrame({"t": spell(later)}))
        assert result["t (hour)"].tolist() == later.hour.tolist()
        assert result["t (weekday)"].tolist() == later.isocalendar().day.tolist()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
def test_model_fitted_in_winter_follows_daylight_saving_offsets(zone):
    winter, summer = create_times("2024-01-01", zone, 50), create_times("2024-07-01", zone, 50)
    preparer = TablePreparer().fit(pd.DataFrame({"t": winter.astype(str)}))
    assert transform_hours(preparer, summer.astype(str)) == summer.hour.tolist()
    assert transform_hours(preparer, winter.tz_convert("Asia/Tokyo")) == winter.hour.tolist()


def test_rows_from_several_zones_each_follow_their_own_offset():
    times = [f"2024-01-{day:02} {day:02}:00{offset}" for day in range(1, 9) for offset in ("-0530", "+09")]
    preparer = TablePreparer().fit(pd.DataFrame({"t": times}))
    assert transform_hours(preparer, times) == [day for day in range(1, 9) for _ in range(2)]


def fit_file(times, path):
    pd.DataFrame({"t": times, "y": np.arange(len(times)) % 7 / 3}).to_csv(path, index=False)
    dataset = load_dataset(path, ColumnRoles(target="y", time="none"))
    return fit_dataset(tanoak.RandomForestRegressor(30, random_state=0), dataset).model, dataset.X


def test_naive_utc_from_read_table_is_converted_to_the_training_zone(tmp_path):
    model, X = fit_file(create_times("2024-01-01", "Europe/Berlin"), tmp_path / "log.csv")
    np.testing.assert_array_equal(model.predict(tanoak.read_table(tmp_path / "log.csv")), model.predict(X))


def test_naive_utc_is_rejected_if_the_training_rows_had_several_zones(tmp_path):
    times = [f"2024-01-{day:02} 10:00{offset}" for day in range(1, 9) for offset in ("-05:30", "+09:00")]
    model, _ = fit_file(times, tmp_path / "log.csv")
    with pytest.raises(TableError, match="'t' in X has no UTC offsets"):
        model.predict(tanoak.read_table(tmp_path / "log.csv"))


def test_model_without_a_stored_clock_keeps_utc_date_parts(tmp_path):
    times = create_times("2024-01-01", "Europe/Berlin")
    pd.DataFrame({"t": times, "x": 1.5}).to_csv(tmp_path / "log.csv", index=False)
    preparer = TablePreparer().fit(pd.DataFrame({"t": times}))
    released_config = {key: value for key, value in preparer.schema_.read_config.items() if key != "clocks"}
    preparer.schema_ = dataclasses.replace(preparer.schema_, read_config=released_config)
    hours = tanoak.read_table(tmp_path / "log.csv", model=preparer)["t (hour)"]
    assert hours.to_pylist() == times.tz_convert("UTC").hour.tolist()
