"""explain, cluster, impute and predict --interval."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs, make_friedman1
from sklearn.metrics import adjusted_rand_score

import tanoak
from tanoak import analysis

FEATURES = ["size", "town", "age", "noise"]
SEMICOLON_ROWS = [f"{index % 2 * 10},50;{['007', 'b'][index % 2]};{index % 2 * 4}" for index in range(60)]


def make_mixed_type_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=row_count),
            "town": rng.choice(["Aix", "Bath", "Cork", "大连", "Essen"], row_count),
            "age": rng.uniform(0, 1, row_count),
            "noise": rng.normal(size=row_count),
        }
    )
    y = 3 * (frame["size"] + frame["town"].isin(["Bath", "大连"]) + frame["age"]) + rng.normal(
        0, 0.5, row_count
    )
    frame.loc[rng.random(row_count) < 0.15, "age"] = np.nan
    return frame.assign(y=y, label=np.array(["low", "mid", "top"])[np.digitize(y, [1, 4])])


@pytest.fixture
def training_frame(cli):
    """Write train.parquet and new.parquet, and fit the models `regressor` and `classifier`."""
    frame = make_mixed_type_frame(300, 0)
    frame.to_parquet("train.parquet")
    make_mixed_type_frame(60, 1)[FEATURES].to_parquet("new.parquet")
    cli.run_command("fit train.parquet --target y --drop label --trees 30 -o regressor")
    cli.run_command("fit train.parquet --target label --drop y --trees 30 -o classifier")
    return frame


def test_explain_matches_permutation_importance_on_the_training_file(cli, training_frame):
    actual = cli.get_json("explain classifier train.parquet")["importance"]
    X, y = training_frame[FEATURES], training_frame["label"]
    expected = analysis.permutation_importance(tanoak.load("classifier"), X, y).table()
    assert actual["feature"] == list(expected["feature"])
    assert actual["importance"] == pytest.approx(expected["importance"])


def test_explain_plots_partial_dependence_over_every_category(cli, training_frame):
    result = cli.get_json("explain classifier train.parquet --feature town --plot plot.png")
    assert result["dependence"]["town"]["town"] == sorted(set(training_frame["town"]))
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("model", "total"), [("regressor", "prediction"), ("classifier", "probability")])
def test_explain_writes_additive_shap_values_for_new_rows(cli, training_frame, model, total):
    result = cli.get_json(f"explain {model} new.parquet -o shap.csv")
    assert "importance" not in result
    assert result["shap"]["feature"][:2] == ["size", "town"]
    output = pd.read_csv("shap.csv")
    assert len(output) == 60
    np.testing.assert_allclose(output["base"] + output.filter(like="shap_").sum(axis=1), output[total])


def test_explain_prints_every_result(cli, training_frame):
    text = cli.run_command("explain classifier train.parquet --top 2").lower()
    assert all(expected in text for expected in ("importance", "and 2 more", "oob error rate", "strength"))


@pytest.mark.parametrize("option", ["", "--quantiles", "--task classification"])
def test_intervals_and_prediction_sets_have_the_nominal_coverage(cli, option):
    X, y = make_friedman1(6000, 5, noise=1, random_state=0)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y // 8 if "class" in option else y)
    frame[:3000].to_csv("train.csv", index=False)
    frame[3000:].to_csv("new.csv", index=False)
    cli.run_command(f"fit train.csv --target y {option} -o model")
    cli.run_command("predict model new.csv --interval 0.9 -o output.csv")
    output = pd.read_csv("output.csv", dtype={"prediction_set": str})
    if "class" in option:
        pairs = zip(output["y"], output["prediction_set"], strict=True)
        is_covered = [str(int(y_true)) in labels.split(" | ") for y_true, labels in pairs]
    else:
        is_covered = output["y"].between(output["lower"], output["upper"])
        assert ((output["upper"] - output["lower"]).std() > 0.1) == (option == "--quantiles")
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.025)


def test_interval_outside_the_unit_range_is_rejected(cli, training_frame):
    error = cli.get_error("predict regressor new.parquet --interval 90 -o output.csv")
    assert "--interval 90 must be between 0 and 1" in error


def test_interval_requires_a_calibrated_model(cli, training_frame):
    model = tanoak.RandomForestRegressor(40, oob_score=True, random_state=0)
    tanoak.save(model.fit(training_frame[FEATURES], training_frame["y"]), "model")
    assert "QuantileForestRegressor" in cli.get_error(
        "predict model new.parquet --interval 0.9 -o output.csv"
    )


@pytest.fixture
def clustering(cli):
    """Cluster three blobs, and return the JSON result and the output table."""
    X, y_true = make_blobs(300, 5, centers=3, random_state=1)
    pd.DataFrame(X, columns=list("abcde")).assign(y_true=y_true).to_csv("blobs.csv", index=False)
    result = cli.get_json(
        "cluster blobs.csv --drop y_true --outliers --plot map.svg --save model -o output.csv"
    )
    return result, pd.read_csv("output.csv")


def test_cluster_recovers_blobs_and_their_medians(clustering):
    result, output = clustering
    assert list(output)[-3:] == ["y_true", "cluster", "outlier_score"]
    assert adjusted_rand_score(output["y_true"], output["cluster"]) == 1
    for cluster in result["clusters"]:
        members = output[output["cluster"] == cluster["cluster"]]
        for name, value in cluster["typical"].items():
            assert value == pytest.approx(members[name].median(), abs=0.1)


def test_saved_clusterer_predicts_the_training_labels(cli, clustering):
    cli.run_command("predict model blobs.csv -o predictions.csv")
    assert list(pd.read_csv("predictions.csv")["prediction"]) == list(clustering[1]["cluster"])


@pytest.fixture
def imputation(cli):
    Path("input.csv").write_text("\n".join(["x;code;n", *SEMICOLON_ROWS, "NA;b;4", "0,50;;0", "10,50;b;?"]))
    return cli.get_json("impute input.csv --save imputer -o output.csv")


def test_impute_changes_only_missing_values_and_keeps_the_dialect(imputation):
    assert imputation["filled"] == {"x": 1, "code": 1, "n": 1}
    lines = Path("output.csv").read_text().splitlines()
    assert lines == [
        "x;code;n;imputed",
        *(f"{row};" for row in SEMICOLON_ROWS),
        "10,5;b;4;x",
        "0,50;007;0;code",
        "10,50;b;4;n",
    ]


def test_saved_imputer_applies_to_reordered_columns_and_unseen_categories(cli, imputation):
    Path("new.csv").write_text("n;code;x;extra\n4;unseen;10,5;1\n;007;0,5;2\n")
    cli.run_command("impute new.csv --model imputer -o output.csv")
    assert Path("output.csv").read_text().splitlines()[1:] == ["4;unseen;10,5;1;", "0;007;0,5;2;n"]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("impute new.parquet -o new.parquet", "also an input"),
        ("explain classifier new.parquet -o new.parquet", "also an input"),
        ("cluster new.parquet -o output.csv --save output.csv", "more than one output"),
    ],
)
def test_output_cannot_overwrite_an_input_or_another_output(cli, training_frame, command_line, message):
    assert message in cli.get_error(command_line)
