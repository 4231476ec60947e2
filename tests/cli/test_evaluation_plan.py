import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tanoak
from tanoak import workflows
from tanoak._evaluation.stored import get_stored_evaluation
from tanoak.analysis import permutation_importance
from tanoak.features import OnNumbers
from tanoak.tables._schema.estimator_schema import update_read_config

FIT = "fit train.csv --target y --trees 30 -o m.tanoak"


@pytest.fixture
def noise(cli):
    """Write train.csv: 400 rows whose label is independent of the features."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 3)).round(3), columns=["a", "b", "c"])
    frame["y"] = rng.choice(["good", "scrap"], 400)
    frame.to_csv("train.csv", index=False)
    return frame


@pytest.fixture
def log(cli):
    """Write train.csv and later.csv: a log without timestamps whose target has an unmeasured drift."""
    rng = np.random.default_rng(0)
    time = np.arange(1500)
    X = np.sin(time[:, None] / [23, 37, 59, 83]) + 0.005 * rng.normal(size=(1500, 4))
    y = 50 + X[:, 0] + 3 * np.sin(time / 7) + 0.1 * rng.normal(size=1500)
    frame = pd.DataFrame(X.round(4), columns=["a", "b", "c", "d"]).assign(y=y.round(4))
    frame[:1000].to_csv("train.csv", index=False)
    frame[1000:].to_csv("later.csv", index=False)
    return frame[:1000]


@pytest.mark.parametrize(
    "options", ["", "--class-weight balanced", "--sampling stratified", "--zscore", "--method pca"]
)
def test_copies_of_noise_score_at_chance(cli, noise, options):
    pd.concat([noise, noise[:200], noise[:200]]).to_csv("train.csv", index=False)
    result = cli.get_json(f"{FIT} {options}")
    assert result["evaluation"]["plan"] == "repeated"
    assert result["evaluation"]["scores"]["accuracy"] == pytest.approx(0.5, abs=0.1)
    assert "repeated_rows" in [finding["kind"] for finding in result["data_check"]]
    description = cli.get_json("inspect m.tanoak")
    assert description["evaluation"] == result["evaluation"]
    assert (description["out_of_bag_score"] or 0.5) == pytest.approx(0.5, abs=0.1)


def test_a_forest_fitted_on_copies_is_analyzed_without_groups(cli, noise):
    frame = pd.concat([noise, noise])
    frame.to_csv("train.csv", index=False)
    cli.run_command(FIT)
    importance = permutation_importance(tanoak.load("m.tanoak"), frame[["a", "b", "c"]], frame["y"])
    assert np.abs(importance.mean).max() < 0.04


def test_a_few_copies_leave_a_weighted_forest_unchanged(cli, noise):
    frame = pd.concat([noise, noise[:5]])
    frame.to_csv("train.csv", index=False)
    assert cli.get_json(f"{FIT} --class-weight balanced")["out_of_bag"]["rows"] == 395
    X = frame[["a", "b", "c"]]
    reference = tanoak.RandomForestClassifier(30, class_weight="balanced", calibrate=True, random_state=0)
    reference.fit(X, frame["y"])
    assert np.array_equal(tanoak.load("m.tanoak").predict_proba(X), reference.predict_proba(X))


@pytest.mark.parametrize("options", ["", "--zscore", "--method pca"])
def test_evaluate_scores_only_unseen_rows(cli, noise, options):
    noise[:300].to_csv("train.csv", index=False)
    noise[300:].to_csv("new.csv", index=False)
    noise.iloc[::-1, ::-1].to_parquet("all.parquet", index=False)
    cli.run_command(f"{FIT} {options}")
    expected, result = (cli.get_json(f"evaluate m.tanoak {name}") for name in ("new.csv", "all.parquet"))
    assert (expected["seen_rows"], result["seen_rows"], result["rows"]) == (0, 300, 100)
    assert result["confusion"] == expected["confusion"]
    assert "300 of 400" in result["notes"][0]


def test_evaluate_labels_a_subset_of_the_training_rows(cli, noise):
    noise[::2].to_csv("subset.csv", index=False)
    accuracy = cli.get_json(FIT)["out_of_bag"]["accuracy"]
    text = cli.run_command("evaluate m.tanoak subset.csv")
    assert "on 200 training rows" in text
    assert f"accuracy {accuracy:.4f}" in text


def test_rows_of_zero_weight_are_not_seen(cli, noise):
    noise.assign(w=(noise.index < 300) * 1).to_csv("train.csv", index=False)
    cli.run_command(f"{FIT} --weights w")
    result = cli.get_json("evaluate m.tanoak train.csv")
    assert (result["seen_rows"], result["rows"], result["is_training_data"]) == (300, 100, False)


def test_fit_prints_the_baseline_and_the_recall_of_a_rare_class(cli, noise):
    noise["y"] = np.where(noise.index % 20, "ok", "trip")
    noise.to_csv("train.csv", index=False)
    reference = tanoak.RandomForestClassifier(30, oob_score=True, random_state=0)
    reference.fit(noise[["a", "b", "c"]], noise["y"])
    recall = recall_score(noise["y"] == "trip", reference.oob_decision_function_.argmax(axis=1) == 1)
    text = cli.run_command(FIT)
    assert "Baseline (always 'ok'): accuracy 0.9500" in text
    assert f"Rare class 'trip': recall {recall:.4f} on 20 rows" in text
    assert "Rare class 'ok'" not in text


@pytest.mark.parametrize("options", ["", "--no-bootstrap", "--zscore"])
def test_a_weak_binary_feature_outranks_continuous_noise(cli, noise, options):
    noise["flag"] = ((noise["y"] == "good") ^ (np.random.default_rng(1).random(400) < 0.3)) * 1
    noise.to_csv("train.csv", index=False)
    assert next(iter(cli.get_json(f"{FIT} {options}")["importance"])) == "flag"
    assert (
        tanoak.RandomForestClassifier(30, random_state=0)
        .fit(noise.drop(columns="y"), noise["y"])
        .feature_importances_[3]
        < 0.2
    )


def test_a_log_without_timestamps_is_scored_forward(cli, log):
    result = cli.get_json(FIT)
    assert result["evaluation"]["scores"]["r2"] == result["forward_in_time"]["r2"] < 0.3
    assert result["out_of_bag"]["r2"] > 0.7
    baseline = DummyRegressor().fit(log[:800], log["y"][:800]).score(log[800:], log["y"][800:])
    assert result["evaluation"]["baseline"]["r2"] == pytest.approx(baseline)
    assert cli.get_json(f"{FIT} --time none")["evaluation"]["plan"] == "independent"


@pytest.mark.parametrize("options", ["", "--quantiles", "--method pca", "--zscore", "--no-bootstrap"])
def test_intervals_of_a_log_cover_its_later_rows(cli, log, options):
    cli.run_command(f"{FIT} {options}")
    cli.run_command("predict m.tanoak later.csv --interval 0.9 -o out.csv")
    output = pd.read_csv("out.csv")
    assert output["y"].between(output["lower"], output["upper"]).mean() >= 0.85
    half_width = (output["upper"] - output["lower"]).mean() / 2
    assert half_width < 2.5 * (output["y"] - output["prediction"]).abs().quantile(0.9)


def test_prediction_sets_of_a_log_cover_its_later_rows(cli, log):
    for name in "train.csv", "later.csv":
        frame = pd.read_csv(name)
        frame.assign(y=np.where(frame["y"] > 50, "high", "low")).to_csv(name, index=False)
    cli.run_command(FIT)
    cli.run_command("predict m.tanoak later.csv --interval 0.9 -o out.csv")
    output = pd.read_csv("out.csv")
    assert np.mean(list(map(str.__contains__, output["prediction_set"], output["y"]))) >= 0.85


@pytest.mark.parametrize(("step", "has_score"), [(SelectKBest(k=2), False), (StandardScaler(), True)])
def test_a_forest_behind_a_supervised_step_has_no_oob_score(noise, step, has_score):
    dataset = workflows.load_dataset("train.csv", workflows.ColumnRoles(target="y"))
    pipeline = make_pipeline(
        OnNumbers(step), tanoak.RandomForestClassifier(30, oob_score=True, random_state=0)
    )
    assert (workflows.fit_dataset(pipeline, dataset).oob_scores is not None) == has_score
    pipeline[-1].set_params(oob_score=True)
    pipeline.fit(dataset.X, dataset.y)
    assert (workflows.describe_model(pipeline)["out_of_bag_score"] is not None) == has_score


def test_the_evaluation_survives_pickling_but_not_refitting(cli, noise):
    expected = cli.get_json(FIT)["out_of_bag"]["accuracy"]
    model = pickle.loads(pickle.dumps(tanoak.load("m.tanoak")))
    assert get_stored_evaluation(model).scores["accuracy"] == expected
    assert get_stored_evaluation(model.fit(noise[["a"]], noise["y"])) is None


@pytest.mark.parametrize(
    "entries",
    [
        {"evaluation": {"plan": "unknown", "reason": ""}},
        {"evaluation": {"plan": "independent", "reason": "", "method": "forward"}},
        {"training_rows": {"hashes": "AAAA", "match_probability": 0}},
        {"training_rows": {"hashes": "AAAAAAAA", "match_probability": 2}},
    ],
)
def test_an_invalid_stored_evaluation_is_rejected(cli, noise, entries):
    model = tanoak.RandomForestClassifier(3).fit(noise[["a"]], noise["y"])
    update_read_config(model, entries)
    with pytest.raises(ValueError, match=r"Cannot save|corrupt"):
        tanoak.save(model, "m.tanoak")
        tanoak.load("m.tanoak")
