import numpy as np
import pandas as pd
import pytest

import tanoak
from tanoak.analysis import check_data
from tanoak.estimators.survival import RandomSurvivalForest, make_survival_target

FIT = "fit trial.csv --task survival --target days --event status --trees 30 -o trial.tanoak"


def make_trial(row_count, seed):
    rng = np.random.default_rng(seed)
    stage, noise = rng.choice(["I", "II", "III"], row_count), rng.normal(size=row_count).round(3)
    days = rng.exponential(np.select([stage == "I", stage == "II"], [900, 300], 100)).round(1)
    end = rng.uniform(0, 1500, row_count).round(1)
    status = np.where(days <= end, "dead", "alive")
    return pd.DataFrame({"stage": stage, "noise": noise, "days": np.minimum(days, end), "status": status})


def get_target(frame):
    return make_survival_target(frame["status"] == "dead", frame["days"])


@pytest.fixture
def trial(cli):
    frame = make_trial(400, 0)
    frame.to_csv("trial.csv", index=False)
    return frame


def test_fit_and_evaluate_give_the_estimators_oob_concordance(cli, trial):
    forest = RandomSurvivalForest(30, oob_score=True, random_state=0)
    expected = forest.fit(trial[["stage", "noise"]], get_target(trial)).oob_score_
    result = cli.get_json(FIT)
    assert result["concordance"] == pytest.approx(expected) and next(iter(result["importance"])) == "stage"
    groups = result["risk_groups"]
    assert sum(group["events"] for group in groups) == (trial["status"] == "dead").sum()
    assert groups[0]["median_time"] > 3 * groups[-1]["median_time"]
    assert cli.get_json("evaluate trial.tanoak trial.csv")["risk_groups"] == groups
    assert f"concordance {expected:.4f}" in cli.run_command("inspect trial.tanoak")
    assert "'days' as the time until 'status' is 'dead'" in cli.stdout


def test_evaluate_accepts_synonyms_and_leaves_out_training_rows(cli, trial):
    cli.run_command(FIT)
    test = make_trial(100, 1)
    mixed = pd.concat([test, trial[:50]])
    mixed.assign(status=mixed["status"] == "dead").to_csv("test.csv", index=False)
    result = cli.get_json("evaluate trial.tanoak test.csv")
    assert (result["rows"], result["method"]) == (100, "test")
    assert result["concordance"] == pytest.approx(tanoak.load("trial.tanoak").score(test, get_target(test)))
    mixed.assign(status="moved").to_csv("test.csv", index=False)
    assert "has the value 'moved'" in cli.get_error("evaluate trial.tanoak test.csv")


def test_a_model_from_python_needs_its_columns_named(cli, trial):
    forest = RandomSurvivalForest(30, oob_score=True).fit(trial[["stage", "noise"]], get_target(trial))
    tanoak.save(forest, "trial.tanoak")
    assert "--event is required" in cli.get_error("evaluate trial.tanoak trial.csv --target days")
    result = cli.get_json("evaluate trial.tanoak trial.csv --target days --event status")
    assert result["concordance"] == pytest.approx(forest.oob_score_)


def test_predict_writes_risks_medians_and_survival_probabilities(cli, trial):
    cli.run_command(FIT)
    X = trial[["stage", "noise"]]
    X.to_csv("new.csv", index=False, header=False)
    cli.run_command("predict trial.tanoak new.csv --at 90,365.5 -o out.parquet")
    output, forest = pd.read_parquet("out.parquet"), tanoak.load("trial.tanoak")
    curves = forest.predict_survival_function(X)
    medians = [min(curve.x[curve.y <= 0.5], default=np.nan) for curve in curves]
    np.testing.assert_allclose(output["risk"], forest.predict(X))
    np.testing.assert_array_equal(output["median_time"], medians)
    expected = [curve([90, 365.5]) for curve in curves]
    np.testing.assert_allclose(output[["survival_90", "survival_365.5"]], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("change", "plan", "method"),
    [
        (lambda frame: frame.sort_values("days"), "independent", "out_of_bag"),
        (lambda frame: pd.concat([frame] * 3), "repeated", "out_of_bag"),
        (lambda frame: frame.assign(at=pd.date_range("2020-01-01", periods=400)), "time_ordered", "forward"),
    ],
)
def test_noise_scores_at_chance_under_each_plan(cli, trial, change, plan, method):
    change(trial.drop(columns="stage")).to_csv("trial.csv", index=False)
    result = cli.get_json(FIT)
    assert (result["evaluation"]["plan"], result["method"]) == (plan, method)
    assert abs(result["concordance"] - 0.5) < 0.1
    assert cli.get_json("evaluate trial.tanoak trial.csv")["concordance"] == result["concordance"]


def test_a_column_that_leaks_the_event_is_reported(cli, trial):
    trial.assign(cause=trial["status"].map({"dead": "cardiac"})).to_csv("trial.csv", index=False)
    assert "'cause' is likely target leakage" in cli.run_command(FIT)


def test_the_time_to_another_event_is_reported_as_leakage(cli, trial):
    rng = np.random.default_rng(1)
    trial["relapse_days"] = np.minimum(trial["days"], rng.exponential(1500, len(trial)).round(1))
    trial["other_days"] = rng.permutation(trial["days"])
    trial.to_csv("trial.csv", index=False)
    output = cli.run_command(FIT)
    assert "'relapse_days' is likely target leakage" in output and output.count("leakage") == 1
    findings = check_data(trial.drop(columns=["days", "status"]), get_target(trial)).findings
    assert [(finding.kind, finding.column) for finding in findings] == [("leakage", "relapse_days")]


def test_a_forest_without_bootstrap_has_no_held_out_score(cli, trial):
    result = cli.get_json(FIT, "--no-bootstrap")
    assert (result["method"], result["evaluation"]["scores"]) == ("training", None)


def test_unsupported_options_are_refused_by_name(cli, trial):
    cli.run_command(FIT)
    predict = "predict trial.tanoak trial.csv -o out.csv"
    for command, message in {
        f"{FIT} --device cuda": "RandomSurvivalForest does not support the GPU",
        f"{FIT} --method auto": "--method cannot be combined with --event",
        f"{FIT} --criterion gini": "--criterion gini does not apply to RandomSurvivalForest",
        f"{predict} --device cuda": "RandomSurvivalForest does not support the GPU",
        f"{predict} --interval 0.9": "--interval 0.9 does not apply to RandomSurvivalForest",
        f"{predict} --at 9999": "--at 9999 must be between 0 and",
        f"{predict} --at 1y": "--at 1y must be numbers",
        "tune trial.csv --target days --event status": "--event status applies only to 'tanoak fit'",
        "export trial.tanoak -o trial.onnx": "RandomSurvivalForest",
    }.items():
        assert message in cli.get_error(command)
