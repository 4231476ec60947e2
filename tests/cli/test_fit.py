from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from sklearn.metrics import r2_score

import tanoak
from tanoak.analysis import unbiased_importance

FIT = "fit --trees 30 -o m.tanoak"


def test_fit_matches_the_python_estimator(cli, iris):
    X, y = iris.iloc[:, :4], iris["species"]
    reference = tanoak.RandomForestClassifier(30, random_state=7, oob_score=True, calibrate=True).fit(X, y)
    result = cli.get_json(f"{FIT} iris.csv --target Species --seed 7")
    assert np.array_equal(tanoak.load("m.tanoak").predict_proba(X), reference.predict_proba(X))
    assert result["out_of_bag"]["accuracy"] == reference.oob_score_
    gini = 1 - (y.value_counts(normalize=True) ** 2).sum()
    expected = unbiased_importance(reference, X, y).mean / gini
    assert result["importance"] == pytest.approx(dict(zip(X, expected, strict=True)))
    assert result["forward_in_time"] is None


def test_summary_contains_the_task_score_and_top_features(cli, iris):
    text = cli.run_command(f"{FIT} iris.csv --target last")
    for expected in (
        "classification of 'species' (inferred from 3 labels",
        "Out of bag",
        "accuracy",
        "petal width",
    ):
        assert expected in text
    assert "\r" not in cli.stderr and "\x1b" not in cli.stderr + text


@pytest.mark.parametrize(
    ("values", "option", "task"),
    [
        ([1, 2, 3] * 10, "", "classification"),
        ([1, 2, 3] * 10, "--task regression", "regression"),
        (range(0, 90, 3), "", "regression"),
        ([0.5, 1.5] * 15, "", "regression"),
        ([0.5, 1.5] * 15, "--task classification", "classification"),
        ([True, False] * 15, "", "classification"),
    ],
)
def test_task_is_inferred_from_the_target_unless_specified(cli, values, option, task):
    pd.DataFrame({"x": np.sin(range(30)), "y": values}).to_csv("t.csv", index=False)
    assert cli.get_json(f"{FIT} t.csv --target y {option}")["task"] == task
    assert cli.get_json("evaluate m.tanoak t.csv")["rows"] == 30


def test_forest_options_map_to_estimator_parameters(cli, plant):
    plant.assign(y=np.where(plant["Load"] > 200, "high", "low")).to_csv("t.csv", index=False)
    cli.run_command(
        f"{FIT} t.csv --target y --features Load,Unit --criterion entropy --max-features all --max-depth 4 "
        "--min-samples-leaf 2 --min-samples-split 0.05 --max-leaf-nodes 9 --min-impurity-decrease 0.001 "
        "--min-weight-fraction-leaf 0.01 --ccp-alpha 0.002 --max-samples 0.5 --no-replace "
        "--sampling stratified --class-weight high=3,low=1 --voting hard --monotonic load=down --threads 1"
    )
    expected = {
        "criterion": "entropy", "max_features": None, "max_depth": 4, "min_samples_leaf": 2,
        "min_samples_split": 0.05, "max_leaf_nodes": 9, "min_impurity_decrease": 0.001,
        "min_weight_fraction_leaf": 0.01, "ccp_alpha": 0.002, "max_samples": 0.5, "replace": False,
        "sampling": "stratified", "class_weight": {"high": 3, "low": 1}, "voting": "hard",
        "monotonic_cst": [0, -1], "n_jobs": 1,
    }  # fmt: skip
    assert tanoak.load("m.tanoak").get_params().items() >= expected.items()


def test_extra_trees_without_bootstrap_have_no_score(cli, iris):
    text = cli.run_command(f"{FIT} iris.csv --target species --algorithm extra --no-bootstrap --time none")
    assert "No rows were held out" in text
    assert isinstance(tanoak.load("m.tanoak"), tanoak.ExtraTreesClassifier)


def test_model_is_independent_of_file_format_and_dialect(cli, plant):
    cli.run_command(f"{FIT} plant.csv --target", "Coal flow")
    expected = tanoak.load("m.tanoak").predict(plant)
    irregular = plant.rename(columns=lambda name: f" {name.upper()} ")
    text = irregular.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False)
    Path("irregular.csv").write_bytes(f"锅炉运行日报\r\n\r\n{text}\r\n;;;;\r\n".encode("gbk"))
    irregular.to_excel("irregular.xlsx", index=False, startrow=2, startcol=1)
    plant.to_csv("headerless.csv", index=False, header=False)
    plant.to_parquet("typed.parquet")
    for name, target in (
        ("irregular.csv", "coal_flow"),
        ("irregular.xlsx", "Coal flow"),
        ("headerless.csv", 5),
        ("typed.parquet", -1),
    ):
        cli.run_command(f"{FIT} {name} --target", target)
        cli.run_command("predict m.tanoak plant.csv -o out.parquet")
        assert np.array_equal(pd.read_parquet("out.parquet")["prediction"], expected), name


def test_date_parts_are_added_and_identifiers_are_dropped(cli, plant):
    result = cli.get_json(f"{FIT} plant.csv --target 5")
    assert result["features"] == ["Time", "Time (hour)", "Time (weekday)", "Unit", "Load"]
    assert result["importance"]["Time (hour)"] > 0.1
    assert any("identify rows" in note and "'Tag'" in note for note in result["notes"])


def test_keep_drop_and_categorical_override_feature_inference(cli, plant):
    cli.run_command(f"{FIT} plant.csv --target 5 --keep tag --drop time,unit --categorical load")
    assert [(column.name, column.kind) for column in tanoak.load("m.tanoak").schema_.columns] == [
        ("Tag", "category"),
        ("Load", "category"),
    ]


def test_counter_is_an_identifier_but_year_is_not(cli):
    noise = np.sin(range(30))
    columns = {
        "n": range(1, 31),
        "Year": range(1990, 2020),
        "patient_id": range(700, 910, 7),
        "dose": range(0, 60, 2),
    }
    pd.DataFrame(columns | {"y": noise}).to_csv("t.csv", index=False)
    assert cli.get_json(f"{FIT} t.csv --target y")["features"] == ["Year", "dose"]


def test_shuffled_dataframe_index_is_an_identifier(cli, iris):
    iris.sample(frac=1, random_state=0).to_csv("t.csv")
    assert cli.get_json(f"{FIT} t.csv --target species")["features"] == list(iris)[:4]


def test_forward_score_uses_the_latest_fifth_of_the_rows(cli, plant):
    plant.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    shuffled = pd.read_csv("shuffled.csv")
    is_test = shuffled["Time"] >= str(plant["Time"][192])
    X, y = shuffled[["Load"]], shuffled["Coal flow"]
    reference = tanoak.RandomForestRegressor(30, random_state=0).fit(X[~is_test], y[~is_test])
    forward = cli.get_json(f"{FIT} shuffled.csv --target 5 --time time --features load")["forward_in_time"]
    assert forward["r2"] == pytest.approx(r2_score(y[is_test], reference.predict(X[is_test])))


def test_fit_and_inspect_print_only_the_forward_score_of_a_log(cli, plant):
    forward = cli.get_json(f"{FIT} plant.csv --target 5")["forward_in_time"]
    for text in cli.run_command(f"{FIT} plant.csv --target 5"), cli.run_command("inspect m.tanoak"):
        assert f"scored on the rest)\n  R2 {forward['r2']:.4f}" in text
        assert "Out of bag" not in text and "Out-of-bag" not in text


def test_time_option_overrides_the_detected_time_order(cli, plant):
    assert "Forward in time" not in cli.run_command(f"{FIT} plant.csv --target 5 --time none")
    assert (
        cli.get_json(f"{FIT} plant.csv --target 5 --drop time --time rows")["forward_in_time"]["rows"] == 48
    )


def test_weights_and_groups_are_fit_parameters_not_features(cli, plant):
    frame = plant[["Load", "Coal flow"]].assign(
        w=np.arange(240) % 3, batch=[f"b{i // 12}" for i in range(240)]
    )
    frame.to_csv("t.csv", index=False)
    result = cli.get_json(f"{FIT} t.csv --target 2 --weights w --groups batch")
    reference = tanoak.RandomForestRegressor(30, random_state=0, oob_score=True)
    reference.fit(frame[["Load"]], frame["Coal flow"], sample_weight=frame["w"], groups=frame["batch"])
    assert result["out_of_bag"]["r2"] == pytest.approx(reference.oob_score_)


def test_missing_targets_are_rejected_unless_skip_unlabelled_is_set(cli, plant):
    plant["Coal flow"] = plant["Coal flow"].astype(object).mask(plant.index.isin([4, 9]), "Bad")
    plant.to_csv("t.csv", index=False)
    assert cli.get_exit_code(f"{FIT} t.csv --target 5") == 1
    assert "missing in 2 of 240 rows" in cli.stderr and "data row 5, 'Bad'" in cli.stderr
    result = cli.get_json(f"{FIT} t.csv --target 5 --skip-unlabelled")
    assert result["rows"] == 238 and any("Excluded rows" in note for note in result["notes"])


def test_suggested_options_keep_a_label_that_equals_a_missing_value_token(cli):
    Path("t.csv").write_text("x,region\n" + "1,NA\n2,EU\n" * 10)
    assert cli.get_exit_code(f"{FIT} t.csv --target region") == 1
    assert "--task classification --gaps=''" in cli.stderr
    cli.run_command(f"{FIT} t.csv --target region --task classification --gaps=")
    assert [entry["label"] for entry in cli.get_json("evaluate m.tanoak t.csv")["classes"]] == ["EU", "NA"]


def test_spectra_are_resampled_to_the_model_grid(cli):
    def write_spectra(directory, start):
        Path(directory).mkdir()
        for index in range(12):
            log_wavelengths = start + 1e-4 * np.arange(60)
            flux = 1 - 0.8 * np.exp(-(((log_wavelengths - (3.602, 3.604)[index % 2]) / 2e-4) ** 2))
            header = fits.Header(
                {"COEFF0": start, "COEFF1": 1e-4, "SUBCLASS": "AK"[index % 2] + "5", "OBSID": index}
            )
            fits.PrimaryHDU((index + 1) * flux[None], header).writeto(f"{directory}/{index:02d}.fits")

    write_spectra("first", 3.6)
    write_spectra("later", 3.5997)
    result = cli.get_json(f"{FIT} first --target spectral_type")
    assert all(name[0].isdigit() for name in result["features"])
    cli.run_command("predict m.tanoak later -o out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == ["A", "K"] * 6
    model = tanoak.load("m.tanoak")
    with pytest.warns(UserWarning, match="60 wavelengths"):
        assert model.predict(tanoak.read_table("later", model=model)).tolist() == ["A", "K"] * 6


@pytest.mark.parametrize("option", ["--quantiles", "--criterion poisson"])
def test_regression_option_overrides_task_inference(cli, plant, option):
    plant.assign(Trips=plant["Load"] // 50).to_csv("trips.csv", index=False)
    assert cli.get_json(f"{FIT} trips.csv --target Trips")["task"] == "classification"
    assert cli.get_json(f"{FIT} trips.csv --target Trips {option}")["task"] == "regression"
