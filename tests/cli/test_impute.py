"""`tanoak impute` marks what it fills, scores each column and does not use the target."""

import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.analysis._imputation_quality import ImputationQuality


@pytest.fixture
def survey(cli):
    """Write survey.csv, in which `double` and `side` follow `x`, and `noise` and `sparse` follow nothing."""
    rng, row_count = np.random.default_rng(0), 400
    x, noise, sparse = rng.normal(size=(3, row_count)).round(3)
    frame = pd.DataFrame({"x": x, "double": 2 * x, "side": np.where(x > 0, "right", "left")})
    frame = frame.assign(noise=noise, sparse=sparse)
    for name, fraction in {"double": 0.7, "side": 0.1, "noise": 0.1, "sparse": 0.7}.items():
        frame.loc[rng.random(row_count) < fraction, name] = np.nan
    frame.to_csv("survey.csv", index=False)
    return frame


def test_imputed_cells_are_marked_and_an_unpredictable_sparse_column_stays_missing(cli, survey):
    result = cli.get_json("impute survey.csv --trees 20 -o output.csv")
    output, is_missing = pd.read_csv("output.csv"), survey[["double", "side", "noise"]].isna()
    assert result["filled"] == is_missing.sum().to_dict()
    assert result["unfilled"] == {"sparse": survey["sparse"].isna().sum()}
    assert output["imputed"].fillna("").tolist() == [
        ", ".join(row.index[row]) for _, row in is_missing.iterrows()
    ]
    pd.testing.assert_series_equal(output["sparse"], survey["sparse"])
    assert "Imputed values are no more accurate than a constant in these columns: 'noise'." in result["notes"]


def test_quality_is_reported_for_each_incomplete_column(cli, survey):
    quality = cli.get_json("impute survey.csv --trees 20 -o output.csv")["quality"]
    assert [entry["metric"] for entry in quality.values()] == ["r2", "accuracy", "r2", "r2"]
    assert min(quality["double"]["score"], quality["side"]["score"]) > 0.9
    assert max(quality["noise"]["score"], quality["sparse"]["score"]) < 0.05
    assert quality["side"]["baseline"] == survey["side"].value_counts(normalize=True).max()
    assert "left missing" in cli.run_command("impute survey.csv --trees 20 -o output.csv")


def test_saved_imputer_leaves_the_same_columns_unless_fill_all_is_given(cli, survey):
    cli.run_command("impute survey.csv --trees 20 --save imputer -o output.csv")
    assert list(cli.get_json("impute survey.csv --model imputer -o output.csv")["unfilled"]) == ["sparse"]
    for options in ("--model imputer", "--trees 5"):
        cli.run_command(f"impute survey.csv {options} --fill-all -o output.csv")
        assert pd.read_csv("output.csv")[list(survey)].notna().all(axis=None)


def test_columns_that_are_missing_together_do_not_score_each_other(cli, survey):
    survey.assign(copy=survey["sparse"]).to_csv("survey.csv", index=False)
    assert list(cli.get_json("impute survey.csv --trees 20 -o output.csv")["unfilled"]) == ["sparse", "copy"]


def test_flag_whose_only_value_is_one_is_not_filled_with_ones(cli, survey):
    survey[["x"]].assign(flag=survey["sparse"] * 0 + 1).to_csv("survey.csv", index=False)
    assert cli.get_json("impute survey.csv --trees 5 -o output.csv")["filled"] == {}
    assert list(pd.read_csv("output.csv")) == ["x", "flag"]


def test_target_is_neither_used_nor_imputed(cli, survey):
    survey.assign(Label=survey["noise"].fillna(9).mask(survey.index < 5)).to_csv("labeled.csv", index=False)
    cli.run_command("impute labeled.csv --target label --trees 10 -o with_target.csv")
    cli.run_command("impute survey.csv --trees 10 -o without_target.csv")
    output = pd.read_csv("with_target.csv")
    assert output.pop("Label").isna().sum() == 5
    pd.testing.assert_frame_equal(output, pd.read_csv("without_target.csv"))
    assert "--target: labeled.csv has no column 'z'" in cli.get_error(
        "impute labeled.csv --target z -o o.csv"
    )


@pytest.mark.parametrize(
    ("score", "missing_fraction", "expected"),
    [(-1, 0.33, True), (-1, 0.34, False), (np.nan, 0.34, False), (0.76, 0.66, True), (0.74, 0.66, False)],
)
def test_fill_threshold_discounts_the_missing_fraction_by_the_skill(score, missing_fraction, expected):
    assert ImputationQuality("accuracy", score, 0.5, missing_fraction).is_fillable is expected


@pytest.mark.filterwarnings("ignore::tanoak.tables.options.TableWarning")
@pytest.mark.parametrize(
    "values",
    [
        ["30.7%", "81.1%"],
        ["30:15:00", "81:00:07"],
        ["2024-01-01 09:00+09:00", "2024-01-01 20:00+09:00"],
    ],
)
def test_imputed_text_is_parsed_like_the_rest_of_its_column(cli, values):
    pd.DataFrame({"x": [0, 1] * 30, "value": [None, None, *values * 29]}).to_csv("input.csv", index=False)
    cli.run_command("impute input.csv --trees 10 -o output.csv")
    parsed = tanoak.read_table("output.csv")["value"].to_pylist()
    assert parsed[:2] == parsed[2:4] == tanoak.read_table("input.csv")["value"].to_pylist()[2:4]


def test_imputed_durations_remain_durations(cli):
    durations = pd.to_timedelta([30, 81] * 30, "h")
    pd.DataFrame({"x": [0, 1] * 30, "run": durations.where(np.arange(60) > 1)}).to_parquet("input.parquet")
    cli.run_command("impute input.parquet --trees 10 -o output.parquet")
    assert pd.read_parquet("output.parquet")["run"].tolist() == durations.tolist()
