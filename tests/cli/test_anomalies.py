import numpy as np
import pandas as pd
import pytest

import tanoak


@pytest.fixture
def readings(cli):
    """Write readings.csv, whose rows 100, 200 and 300 each have one wrong value."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 5, (2000, 5)).round(2), columns=list("abcde"))
    frame.insert(0, "time", pd.date_range("2024-01-01", periods=2000, freq="h"))
    frame["mode"] = rng.choice(["auto", "manual"], 2000, p=[0.7, 0.3])
    frame.loc[100, "b"], frame.loc[200, "d"], frame.loc[300, "mode"] = 150, -9999, "=test"
    frame.to_csv("readings.csv", index=False)
    return frame


def test_rows_with_one_wrong_value_are_listed_with_that_value(cli, readings):
    result = cli.get_json("anomalies readings.csv --top 3 -o out.csv")
    reasons = {entry["row"] - 1: entry["reasons"][0] for entry in result["anomalies"]}
    assert {row: (reason["feature"], reason["value"]) for row, reason in reasons.items()} == {
        100: ("b", 150),
        200: ("d", -9999),
        300: ("mode", "=test"),
    }
    assert reasons[300]["typical"] == "auto"
    assert reasons[100]["typical"] == pytest.approx(readings["b"].median(), abs=0.05)
    first = result["anomalies"][0]
    assert first["label"] == str(readings["time"][first["row"] - 1]) and "time" not in result["features"]
    output = pd.read_csv("out.csv")
    assert output["is_anomaly"].sum() == output["reasons"].count() == result["flagged"] == 20
    assert output["reasons"][100].startswith("b = 150 (typically ")


def test_one_extreme_value_among_many_columns_and_rows_ranks_first(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(5000, 60))).add_prefix("x")
    frame["skewed"], frame["constant"] = rng.lognormal(size=5000), 0.0
    frame["flag"] = (np.arange(5000) % 1000 == 999).astype(int)
    frame.loc[[1, 2], "x7"], frame.loc[3, "x50"], frame.loc[4, "constant"] = -999, 12, 500
    frame.loc[5, "x7"] = np.nan
    frame.to_parquet("wide.parquet")
    result = cli.get_json("anomalies wide.parquet --top 4 --save wide.tanoak")
    features = {
        entry["row"] - 1: [reason["feature"] for reason in entry["reasons"]] for entry in result["anomalies"]
    }
    assert features == {1: ["x7"], 2: ["x7"], 3: ["x50"], 4: ["constant"]}
    assert result["flagged"] == 50

    # In a later file, a value one range width beyond the training range scores 0.75.
    later = frame[10:12].assign(x0=[0, 2 * frame["x0"].max() - frame["x0"].min()])
    later.to_parquet("later.parquet")
    result = cli.get_json("anomalies later.parquet --model wide.tanoak")
    assert result["flagged"] == 1 and result["anomalies"][0]["score"] == pytest.approx(0.75)


def test_a_central_value_is_not_an_additional_reason(cli):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 40))).add_prefix("x")
    frame.to_parquet("noise.parquet")
    entries = cli.get_json("anomalies noise.parquet --top 100 --trees 10")["anomalies"]
    reasons = [reason for entry in entries for reason in entry["reasons"][1:]]
    fractions = np.array([(frame[reason["feature"]] < reason["value"]).mean() for reason in reasons])
    assert len(reasons) > 20 and (abs(fractions - 0.5) >= 0.25).all()


def test_a_saved_model_scores_other_files_as_it_scored_its_own(cli, readings):
    cli.run_command("anomalies readings.csv --trees 50 -o all.csv --save normal.tanoak")
    expected = pd.read_csv("all.csv")[200:201]
    readings[200:201].to_csv("one.csv", index=False)
    cli.run_command("anomalies one.csv --model normal.tanoak -o out.csv")
    assert pd.read_csv("out.csv").values.tolist() == expected.values.tolist()
    cli.run_command("predict normal.tanoak one.csv -o out.csv")
    columns = ["anomaly_score", "is_anomaly"]
    assert pd.read_csv("out.csv")[columns].values.tolist() == expected[columns].values.tolist()
    assert "Rules of tree 1" in cli.run_command("inspect normal.tanoak")
    assert "tanoak anomalies FILE --model" in cli.get_error("evaluate normal.tanoak one.csv")


def test_invalid_feature_ranges_in_a_model_file_are_refused(cli, readings):
    cli.run_command("anomalies readings.csv --trees 5 --save normal.tanoak")
    model = tanoak.load("normal.tanoak")
    model.schema_.read_config["feature_ranges"][0]["feature"] = 99
    tanoak.save(model, "normal.tanoak")
    assert "feature ranges do not match" in cli.get_error("anomalies readings.csv --model normal.tanoak")


def test_a_model_from_python_and_identical_rows_work(cli):
    frame = pd.DataFrame({"a": [1.5] * 20, "b": ["x"] * 20})
    frame.to_csv("same.csv", index=False)
    tanoak.save(tanoak.IsolationForest().fit(frame), "same.tanoak")
    for options in [], ["--model", "same.tanoak"]:
        result = cli.get_json("anomalies same.csv", *options)
        assert result["flagged"] == 0 and not any(entry["reasons"] for entry in result["anomalies"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--top 0", "--top 0 must be at least 1"),
        ("--contamination 0.7", "--contamination must be"),
        ("--max-samples 0", "--max-samples must be"),
        ("-o readings.csv", "would be overwritten"),
        ("--model iris.tanoak --trees 5", "--trees cannot be combined with --model"),
        ("--model iris.tanoak", "RandomForestClassifier, but anomalies need an IsolationForest"),
    ],
)
def test_bad_options_are_named(cli, readings, iris, options, message):
    assert message in cli.get_error(f"anomalies readings.csv {options}")
