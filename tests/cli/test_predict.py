import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tanoak
from tanoak.tables._readers import delimited, summary_rows
from tanoak.tables._writers import dispatch


def read_csv_rows(path, **dialect):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **dialect))


def run_predict(cli, arguments):
    cli.run_command(f"predict {arguments} -o output.parquet")
    return pd.read_parquet("output.parquet")["prediction"].to_numpy()


@pytest.fixture
def coal_model(cli, plant):
    cli.run_command("fit plant.csv --target 5 --trees 20 -o coal.tanoak")
    return tanoak.load("coal.tanoak")


def test_output_keeps_input_rows_and_appends_labels_and_probabilities(cli, iris):
    iris.assign(code="007", prediction="1.50").to_csv("t.csv", index=False)
    added = cli.get_json("predict iris.tanoak t.csv -o output.csv")["added"]
    assert added == ["prediction_2", "probability_setosa", "probability_versicolor", "probability_virginica"]
    assert [row[:7] for row in read_csv_rows("output.csv")] == read_csv_rows("t.csv")
    output, model = pd.read_csv("output.csv"), tanoak.load("iris.tanoak")
    assert np.allclose(output[added[1:]], model.predict_proba(iris), rtol=1e-14, atol=0)
    assert np.array_equal(output[added[0]], model.predict(iris))


def test_cli_model_predicts_identically_in_python_with_any_reader(cli, plant):
    plant["Load"] = plant["Load"].astype(object).mask(plant.index == 3, "I/O Timeout")
    plant.rename(columns={"Time": "", "Unit": " unit "}).to_csv(
        "t.csv", index=False, date_format="%m/%d/%Y %H:%M"
    )
    cli.run_command("fit t.csv --target 5 --trees 20 -o m.tanoak")
    expected, model = run_predict(cli, "m.tanoak t.csv"), tanoak.load("m.tanoak")
    with pytest.warns(UserWarning, match="I/O Timeout"):
        for table in (tanoak.read_table("t.csv"), pd.read_csv("t.csv"), pl.read_csv("t.csv")):
            assert np.array_equal(model.predict(table), expected)
        # 03/08/2024 is ambiguous in a single row, so the model's stored date order must apply.
        assert model.predict(pd.read_csv("t.csv", nrows=1)) == expected[0]


def test_python_model_predicts_identically_in_the_cli(cli, plant):
    X = plant.drop(columns="Coal flow").assign(
        Tag=["007", "NA", " x"] * 80, on=plant["Load"] > 200, mill=pd.Categorical([1, 2, 3, 4] * 60)
    )
    model = tanoak.RandomForestRegressor(20, random_state=0).fit(X, plant["Coal flow"])
    tanoak.save(model, "m.tanoak")
    X.iloc[:, ::-1].to_csv("t.csv", index=False)
    X.to_excel("t.xlsx", index=False)
    X.to_parquet("t.parquet")
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        assert np.array_equal(run_predict(cli, f"m.tanoak {name}"), model.predict(X)), name


@pytest.mark.parametrize("has_feature_names", [True, False])
def test_pipeline_supports_predict_evaluate_and_inspect(cli, iris, has_feature_names):
    X = iris.iloc[:, :4] if has_feature_names else iris.iloc[:, :4].to_numpy()
    model = make_pipeline(StandardScaler(), tanoak.RandomForestClassifier(5, max_depth=2, random_state=0))
    tanoak.save(model.fit(X, iris["species"]), "m.tanoak")
    assert np.array_equal(run_predict(cli, "m.tanoak iris.csv --drop species"), model.predict(X))
    assert cli.get_json("evaluate m.tanoak iris.csv --target species")["accuracy"] == model.score(
        X, iris["species"]
    )
    assert "Rules of tree 1" in cli.run_command("inspect m.tanoak")


def test_single_row_is_parsed_with_the_model_schema(cli):
    Path("t.csv").write_text("y,code,shade,x\n" + "a,007,red,1\nb,7b,red,1\nc,010,blue,1\n" * 10)
    cli.run_command("fit t.csv --target y --trees 20 -o m.tanoak")
    for content in ("code,shade,x\n007,red,Bad\n", "X,Shade,CODE\n1,RED,7\n", "007,red,1\n", "b,007,red,1\n"):
        Path("one.csv").write_text(content)
        assert run_predict(cli, "m.tanoak one.csv").tolist() == ["a"], content


def test_headerless_input_keeps_its_first_row(cli):
    Path("t.csv").write_text("no,sunny,hot\nyes,rainy,mild\n" * 10)
    cli.run_command("fit t.csv --target 1 --trees 20 -o m.tanoak")
    Path("two.csv").write_text("sunny,hot\nrainy,mild\n")
    assert run_predict(cli, "m.tanoak two.csv").tolist() == ["no", "yes"]


def test_output_and_notes_are_independent_of_batch_size(cli, plant, coal_model, monkeypatch):
    plant.assign(Unit=plant["Unit"].mask(plant.index % 10 == 0, "北")).to_csv("t.csv", index=False)
    cli.run_command("predict coal.tanoak t.csv -o single_batch.csv")
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 900)
    monkeypatch.setattr(summary_rows, "_OVERLAP_ROWS", 10)
    batch_sizes, original_predict = [], type(coal_model).predict
    monkeypatch.setattr(
        type(coal_model), "predict", lambda model, X: batch_sizes.append(len(X)) or original_predict(model, X)
    )
    notes = cli.get_json("predict coal.tanoak t.csv -o batched.csv")["notes"]
    assert Path("batched.csv").read_bytes() == Path("single_batch.csv").read_bytes()
    assert max(batch_sizes) < 60
    assert "warning" not in cli.stderr
    assert notes == ["Categories not seen in training were treated as missing: 24 in 'Unit' (such as '北')."]


def test_output_keeps_semicolons_and_decimal_commas(cli, plant, coal_model):
    plant.to_csv("t.csv", sep=";", decimal=",", index=False)
    cli.run_command("predict coal.tanoak t.csv -o output.csv")
    assert [row[:-1] for row in read_csv_rows("output.csv", delimiter=";")] == read_csv_rows(
        "t.csv", delimiter=";"
    )
    assert np.allclose(
        pd.read_csv("output.csv", sep=";", decimal=",")["prediction"], coal_model.predict(plant)
    )


def test_excel_output_keeps_value_types(cli, plant, coal_model):
    plant.to_excel("t.xlsx", index=False)
    cli.run_command("predict coal.tanoak t.xlsx -o output.xlsx")
    before, after = (list(openpyxl.load_workbook(name).active.values) for name in ("t.xlsx", "output.xlsx"))
    assert [row[:-1] for row in after] == before


def test_excel_row_limit_is_checked_before_predicting(cli, plant, coal_model, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_SHEET_ROWS", 200)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 900)
    monkeypatch.setattr(summary_rows, "_OVERLAP_ROWS", 10)
    monkeypatch.setattr(type(coal_model), "predict", lambda *_: pytest.fail("predict was called"))
    assert cli.get_exit_code("predict coal.tanoak plant.csv -o output.xlsx") == 1
    assert "Write .csv or .parquet" in cli.stderr


def test_parse_error_in_a_later_batch_keeps_the_existing_output(cli, plant, coal_model, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 900)
    monkeypatch.setattr(summary_rows, "_OVERLAP_ROWS", 10)
    Path("t.csv").write_bytes(Path("plant.csv").read_bytes() + b"1,2,3,4,5,6\n")
    Path("output.csv").write_text("old")
    before = set(Path().iterdir())
    assert cli.get_exit_code("predict coal.tanoak t.csv -o output.csv") == 1
    assert "line 242" in cli.stderr
    assert (Path("output.csv").read_text(), set(Path().iterdir())) == ("old", before)


def test_multi_output_model_writes_one_column_per_target(cli, iris):
    model = tanoak.RandomForestRegressor(5, random_state=0).fit(iris.iloc[:, :2], iris.iloc[:, 2:4])
    tanoak.save(model, "m.tanoak")
    cli.run_command("predict m.tanoak iris.csv -o output.parquet")
    assert np.array_equal(
        pd.read_parquet("output.parquet")[["prediction_1", "prediction_2"]], model.predict(iris)
    )


def test_wide_table_predictions_match_the_python_estimator(cli):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(-99, 99, (40, 200)) / np.repeat([1, 8], 100)).add_prefix("gene")
    X = X.astype(dict.fromkeys(X.columns[:100], int)).copy()
    X.iloc[::7, 150] = np.nan
    y = X["gene3"] + X["gene160"]
    X.assign(y=y).to_csv("wide.csv", index=False)
    cli.run_command("fit wide.csv --target y --trees 30 -o m.tanoak")
    cli.run_command("predict m.tanoak wide.csv -o output.parquet")
    reference = tanoak.RandomForestRegressor(30, random_state=0).fit(X, y)
    assert np.array_equal(pd.read_parquet("output.parquet")["prediction"], reference.predict(X))
