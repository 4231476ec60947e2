"""`tanoak predict` marks rows far outside the training range, and rejects a column in another unit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tanoak.tables._readers import delimited


@pytest.fixture
def training(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"Load": [300, 400, *rng.uniform(300, 400, 98)], "Temp": rng.uniform(20, 30, 100)})
    frame["Valve"] = [f"{value:.1f}%" for value in rng.uniform(30, 90, 100)]
    frame.assign(Coal=frame["Load"] / 2).to_csv("train.csv", index=False)
    cli.run_command("fit train.csv --target Coal --trees 20 -o model")
    return frame


def test_only_far_rows_are_marked_with_their_columns(cli, training):
    new = training[:6].assign(Load=[499, 501, 201, 199, np.nan, 5000], Temp=[25, 25, 25, 25, 25, -40])
    new.to_csv("new.csv", index=False)
    result = cli.get_json("predict model new.csv -o output.csv")
    assert result["added"] == ["prediction", "out_of_range"]
    assert pd.read_csv("output.csv")["out_of_range"].fillna("").tolist() == [
        "",
        "Load",
        "",
        "Load",
        "",
        "Load, Temp",
    ]
    assert any("3 in 'Load', 1 in 'Temp'" in note for note in result["notes"])


def test_output_has_no_marker_column_without_far_rows(cli, training):
    assert cli.get_json("predict model train.csv -o output.csv")["added"] == ["prediction"]


def test_percentages_without_their_sign_are_rejected_and_leave_the_output_unchanged(cli, training):
    training[:6].assign(Valve=training["Valve"].str.rstrip("%")).to_csv("new.csv", index=False)
    Path("output.csv").write_text("previous")
    error = cli.get_error("predict model new.csv -o output.csv")
    assert all(text in error for text in ("'Valve'", "percent: divide by 100", "--allow-out-of-range"))
    assert Path("output.csv").read_text() == "previous"
    cli.run_command("predict model new.csv --allow-out-of-range -o output.csv")
    assert pd.read_csv("output.csv")["out_of_range"].tolist() == ["Valve"] * 6


@pytest.mark.parametrize("far_rows", [slice(0, 100), slice(2900, 3000)])
def test_whole_file_decides_the_result_and_notes_count_each_row_once(cli, training, monkeypatch, far_rows):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)
    new = pd.concat([training] * 30, ignore_index=True).astype({"Temp": object})
    new.iloc[far_rows, 0] *= 1000
    new.loc[1500, "Temp"] = "Bad"
    new.to_csv("new.csv", index=False)
    notes = cli.get_json("predict model new.csv -o output.parquet")["notes"]
    marked_rows = np.flatnonzero(pd.read_parquet("output.parquet")["out_of_range"].notna())
    assert marked_rows.tolist() == list(range(3000)[far_rows])
    assert any("1 in 'Temp'" in note for note in notes)


def test_later_dates_are_neither_rejected_nor_marked(cli, plant):
    cli.run_command("fit plant.csv --target 5 --trees 20 -o model")
    plant.assign(Time=plant["Time"] + pd.Timedelta(days=4000)).to_csv("new.csv", index=False)
    assert cli.get_json("predict model new.csv -o output.csv")["added"] == ["prediction"]
