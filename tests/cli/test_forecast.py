from pathlib import Path

import numpy as np
import pandas as pd
import pytest

TIMES = pd.date_range("2024-03-16", periods=24 * 16, freq="h")
LOAD = (100.5 + 20 * np.sin(np.arange(len(TIMES)) * np.pi / 12) + np.arange(len(TIMES)) / 10).round(3)
COMMAND = "forecast load.csv --target MW --horizon 24h -o out.csv"


@pytest.fixture
def history(cli):
    frame = pd.DataFrame({"Time": TIMES, "MW": LOAD})[:-24]
    frame.to_csv("load.csv", index=False)
    return frame


def test_the_future_rows_and_the_backtest_are_written(cli, history):
    output = cli.run_command(COMMAND)
    assert "24 steps of 1 hour, from 2024-03-31 00:00:00" in output
    assert "seasonal naive" in output
    rows = pd.read_csv("out.csv", parse_dates=["Time"])
    assert list(rows) == ["Time", "prediction", "lower", "upper"]
    assert rows["Time"].tolist() == TIMES[-24:].tolist()
    np.testing.assert_allclose(rows["prediction"], LOAD[-24:], atol=0.1)
    assert cli.get_json(COMMAND)["backtest"][0]["seasonal_naive"] == pytest.approx(2.4, abs=0.01)


def test_a_european_export_with_separate_dates_and_times_gives_the_same_forecast(cli, history):
    cli.run_command(COMMAND)
    expected = pd.read_csv("out.csv")["prediction"]
    times = history.pop("Time").dt
    history.assign(Datum=times.strftime("%d.%m.%Y"), Uhrzeit=times.strftime("%H:%M"))[::-1].to_csv(
        "load.csv", index=False, sep=";", decimal=","
    )
    cli.run_command(COMMAND)
    pd.testing.assert_series_equal(pd.read_csv("out.csv", sep=";", decimal=",")["prediction"], expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_utc_offsets_are_kept(cli, suffix):
    times = pd.date_range("2024-03-20", periods=384, freq="h", tz="Europe/Berlin")
    pd.DataFrame({"Time": times, "MW": LOAD})[:-24].to_csv("load.csv", index=False)
    cli.run_command(COMMAND.replace("out.csv", f"out.{suffix}"))
    written = getattr(pd, f"read_{suffix}")(f"out.{suffix}")["Time"]
    assert [pd.Timestamp(value).isoformat() for value in written] == [
        time.isoformat() for time in times[-24:]
    ]


def test_groups_keep_their_text_and_dates_have_no_time(cli):
    days = pd.date_range("2024-01-01", periods=60)
    frame = pd.DataFrame({"day": days.repeat(3), "area": ["NA", "007", "=1+1"] * 60, "sales": [1, 2, 3] * 60})
    frame.to_csv("sales.csv", index=False)
    assert "--groups 'area'" in cli.get_error("forecast sales.csv --target sales --horizon 1 -o out.csv")
    cli.run_command("forecast sales.csv --target sales --horizon 1 --groups area -o out.csv")
    assert Path("out.csv").read_text().splitlines()[1:] == [
        "007,2024-03-01,2,2,2",
        "'=1+1,2024-03-01,3,3,3",
        "NA,2024-03-01,1,1,1",
    ]


def test_a_saved_forecaster_continues_newer_rows(cli, history):
    history[:-12].to_csv("load.csv", index=False)
    history[-12:].to_csv("new.csv", index=False)
    cli.run_command(f"{COMMAND} --save load.tanoak")
    cli.run_command("forecast new.csv --model load.tanoak -o out.xlsx")
    np.testing.assert_allclose(
        pd.read_excel("out.xlsx", engine="calamine")["prediction"], LOAD[-24:], atol=0.1
    )
    assert "cannot be combined" in cli.get_error(
        "forecast new.csv --model load.tanoak --horizon 2 -o out.csv"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target MW -o out.csv", "--horizon are required"),
        ("--target MW --horizon soon -o out.csv", "--horizon soon is neither"),
        ("--target MW --horizon 2 -o load.csv", "would be overwritten"),
        ("--target MW --horizon 2 --interval 90 -o out.csv", "--interval must be"),
    ],
)
def test_errors_name_the_option(cli, history, options, message):
    assert message in cli.get_error(f"forecast load.csv {options}")
    assert not Path("out.csv").exists()
