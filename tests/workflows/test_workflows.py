"""The workflows, called from Python. tests/cli covers them through the commands."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import tanoak
from tanoak import workflows
from tanoak.analysis import ForestImputer
from tanoak.cli.app import run_cli


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflows.write_example("iris", "iris.csv")
    return workflows.load_dataset("iris.csv", workflows.ColumnRoles(target="species"))


@pytest.fixture
def forest():
    return tanoak.RandomForestClassifier(30, random_state=0)


def test_every_exported_name_resolves():
    assert [getattr(workflows, name).__name__ for name in workflows.__all__] == workflows.__all__


def test_fit_and_predict_write_the_same_file_as_the_commands(dataset, forest, tmp_path):
    model = workflows.fit_dataset(forest.set_params(calibrate=True), dataset).model
    result = workflows.predict_file(model, "iris.csv", "python.csv", coverage=0.9)
    assert run_cli(["fit", "iris.csv", "--target=species", "--trees=30", "-o=model"]) == 0
    assert run_cli(["predict", "model", "iris.csv", "--interval=0.9", "-o=cli.csv"]) == 0
    assert (tmp_path / "python.csv").read_bytes() == (tmp_path / "cli.csv").read_bytes()
    assert (result.row_count, result.added_columns[:2]) == (150, ["prediction", "prediction_set"])


def test_evaluation_matches_scikit_learn(dataset, forest):
    model = workflows.fit_dataset(forest.set_params(max_depth=1), dataset).model
    frame = pd.read_csv("iris.csv")
    expected = accuracy_score(frame["species"], model.predict(frame))
    assert workflows.evaluate_file(model, "iris.csv").scores["accuracy"] == expected


def test_tuning_an_estimator_returns_a_calibrated_model(dataset, forest):
    result = workflows.tune_dataset(forest, {"max_depth": [1, None]}, dataset)
    assert result.best_params == {"max_depth": None}
    assert (
        workflows.predict_file(result.best_estimator, "iris.csv", "output.csv", coverage=0.9).row_count == 150
    )


def test_fitted_imputer_applies_to_another_file(dataset):
    imputer = ForestImputer(10, random_state=0)
    workflows.fit_impute_file(imputer, "iris.csv", "output.csv")
    pd.read_csv("iris.csv")[:2].assign(species=["setosa", np.nan]).to_csv("new.csv", index=False)
    assert workflows.impute_file(imputer, "new.csv", "output.csv").imputed_counts == {"species": 1}
    assert pd.read_csv("output.csv")["species"].tolist() == ["setosa", "setosa"]


def test_progress_display_receives_every_tree(dataset, forest):
    stages, increments = [], []

    def record_stage(label, total):
        stages.append((label, total))
        return nullcontext(increments.append)

    with workflows.use_progress_display(record_stage):
        workflows.fit_dataset(forest, dataset)
    assert (stages, sum(increments)) == ([("Growing trees", 30)], 30)


def test_unlabeled_dataset_is_rejected_by_fit(dataset, forest):
    with pytest.raises(ValueError, match="dataset has no target"):
        workflows.fit_dataset(forest, workflows.load_dataset("iris.csv"))


@pytest.mark.parametrize(
    ("output", "coverage", "message"),
    [("output.csv", 90, "coverage=90 must be between 0 and 1"), ("iris.csv", None, "also an input")],
)
def test_invalid_prediction_arguments_are_rejected(dataset, forest, output, coverage, message):
    model = workflows.fit_dataset(forest, dataset).model
    with pytest.raises(ValueError, match=message):
        workflows.predict_file(model, "iris.csv", output, coverage=coverage)


def test_imputation_cannot_overwrite_its_input(dataset):
    with pytest.raises(ValueError, match="also an input"):
        workflows.fit_impute_file(ForestImputer(10), "iris.csv", "iris.csv")
