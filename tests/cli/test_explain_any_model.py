"""explain and report on methods, pipelines and searches."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tanoak
from tanoak import analysis
from tanoak.methods import AutoForestClassifier

FEATURES = ["size", "town", "noise"]


def make_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    towns = rng.choice(np.array(["Aix", "Bath", "Cork", None], object), row_count)
    frame = pd.DataFrame(
        {"size": rng.normal(size=row_count), "town": towns, "noise": rng.normal(size=row_count)}
    )
    return frame.assign(y=np.where(frame["size"] + frame["town"].isna() > 0, "yes", "no"))


def create_search():
    columns = ColumnTransformer([("text", OneHotEncoder(), ["town"])], remainder=StandardScaler())
    pipeline = make_pipeline(columns, tanoak.RandomForestClassifier(20, random_state=0))
    return GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [6]}, cv=2)


@pytest.fixture(
    params=["auto", "search", "--method pca --zscore --trees 10", "--despike --time rows --trees 10"]
)
def model_options(request, cli):
    """Write train.csv, new.csv and `model`, and return the options that a command then needs."""
    train = make_frame(200, 0)
    train.to_csv("train.csv", index=False)
    make_frame(80, 1).to_csv("new.csv", index=False)
    if request.param.startswith("--"):
        cli.run_command(f"fit train.csv --target y {request.param} -o model")
        return ""
    model = create_search() if request.param == "search" else AutoForestClassifier(effort=0.1, random_state=0)
    tanoak.save(model.fit(train[FEATURES], train["y"]), "model")
    return "--target y"


def test_explain_and_report_use_the_columns_of_the_file(cli, model_options):
    result = cli.get_json(f"explain model new.csv {model_options} --feature town -o shap.csv")
    assert result["shap"]["feature"] == result["importance"]["feature"] == FEATURES
    assert result["dependence"]["town"]["town"] == ["Aix", "Bath", "Cork"]
    output = pd.read_csv("shap.csv")
    expected = tanoak.load("model").predict_proba(make_frame(80, 1)[FEATURES]).max(axis=1)
    np.testing.assert_allclose(output["base"] + sum(output[f"shap_{name}"] for name in FEATURES), expected)
    np.testing.assert_allclose(output["probability"], expected)
    training_result = cli.get_json(f"explain model train.csv {model_options}")
    assert training_result.get("importance", training_result.get("shap"))["feature"][0] == "size"
    cli.run_command(f"report model new.csv {model_options} -o report.html")
    text = re.sub("<[^>]*>", "", Path("report.html").read_text())
    assert re.search("most important features are .size.(,| and) .town", text)
    assert "decrease in the accuracy on 80 test rows" in text
    assert "Partial dependence" in text


def test_explain_takes_a_scorer(cli):
    frame = make_frame(200, 0)
    frame.to_csv("train.csv", index=False)
    frame[FEATURES].to_csv("unlabeled.csv", index=False)
    cli.run_command("fit train.csv --target y --trees 20 -o model")
    actual = cli.get_json("explain model train.csv --scoring roc_auc")["importance"]
    expected = analysis.permutation_importance(
        tanoak.load("model"), frame[FEATURES], frame["y"], scoring="roc_auc"
    )
    assert actual["importance"] == pytest.approx(expected.table()["importance"])
    assert "requires the true values" in cli.get_error("explain model unlabeled.csv --scoring roc_auc")


@pytest.mark.parametrize(
    ("command", "output_name"),
    [
        ("fit train.csv --task survival --target time --event event --drop outcome", "risk"),
        ("fit train.csv --target outcome --treatment event --drop time", "effect"),
        ("anomalies features.csv --save model", "score"),
    ],
)
def test_explain_takes_a_forest_family(cli, command, output_name):
    for name, seed in ("train", 0), ("new", 1):
        rng, frame = np.random.default_rng(seed), make_frame(300, seed)[FEATURES]
        frame.to_csv("features.csv", index=False)
        event, size = (rng.random(300) < 0.6).astype(int), frame["size"]
        outcome = 3 * event * size + rng.normal(size=300)
        frame.assign(event=event, time=rng.exponential(np.exp(2 * size)), outcome=outcome).to_csv(
            f"{name}.csv", index=False
        )
    cli.run_command(f"{command} --trees 40" + " -o model" * command.startswith("fit"))
    for name in "train", "new":
        result = cli.get_json(f"explain model {name}.csv --feature size -o shap.csv")
        assert output_name == "score" or result["importance"]["feature"][0] == "size"
        output = pd.read_csv("shap.csv")
        np.testing.assert_allclose(
            output["base"] + output.filter(like="shap_").sum(axis=1), output[output_name], atol=1e-9
        )


@pytest.mark.parametrize("convert", [pl.from_pandas, pd.DataFrame.to_numpy])
def test_missing_text_in_a_file_is_the_category_that_the_encoder_learned(cli, convert):
    frame = make_frame(100, 0)
    frame[FEATURES].to_csv("features.csv", index=False)
    X = convert(frame[FEATURES])
    columns = ColumnTransformer([("text", OneHotEncoder(), [1])], remainder="passthrough")
    model = make_pipeline(columns, tanoak.RandomForestClassifier(10, random_state=0)).fit(X, frame["y"])
    tanoak.save(model, "model")
    cli.run_command("explain model features.csv -o shap.csv")
    np.testing.assert_allclose(pd.read_csv("shap.csv")["probability"], model.predict_proba(X).max(axis=1))
