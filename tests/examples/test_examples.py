import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Run an example on a frame, and return its variables and its standard output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run_script(name, frame, *options):
        frame.to_csv("table.csv", index=False)
        monkeypatch.setattr(sys, "argv", [name, "table.csv", "--repeats", "2", *options])
        return runpy.run_path(str(EXAMPLES / name)), capsys.readouterr().out

    return run_script


@pytest.fixture
def iris():
    return datasets.load_iris(as_frame=True).frame


def parse_first_values(name, output):
    """Return the first number of each output line that starts with `name`."""
    return [float(value) for value in re.findall(rf"^ *{name} +([\d.]+)", output, re.MULTILINE)]


def test_basic_forest_reports_errors_and_writes_oob_predictions(run_example, iris):
    variables, output = run_example("basic_forest.py", iris, "--output", "out.xlsx")
    assert variables["study"].runs.mean().max() < 0.2
    assert "out-of-bag selection" in output
    predictions = pd.read_excel("out.xlsx", engine="openpyxl")
    assert 0.85 < (predictions["prediction"] == iris["target"]).mean() < 1


def test_stellar_spectra_tunes_the_grid_and_classifies_scaled_spectra(run_example):
    rng, types = np.random.default_rng(0), np.arange(48) % 3
    shapes = 1 + np.outer(types - 1, np.linspace(-0.5, 0.5, 20)) + rng.normal(size=(48, 20)) / 20
    frame = pd.DataFrame(shapes * 10 ** rng.uniform(0, 4, (48, 1))).add_prefix("flux_").assign(type=types)
    variables, _ = run_example("stellar_spectra.py", frame, "--train-rows", "30")
    assert len(variables["tuning"].settings) == 16
    assert variables["study"].runs.mean().min() > 0.9


def test_encoded_forests_reports_a_low_error_for_each_method(run_example, iris):
    _, output = run_example("encoded_forests.py", iris, "--folds", "2")
    assert all(parse_first_values(name, output)[0] < 0.2 for name in ("forest", "PCA-RF", "EN-RF"))


def test_coal_plant_reports_errors_and_importances(run_example):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"load": rng.uniform(100, 300, 150), "noise": rng.normal(size=150)})
    frame["coal"] = frame["load"] / 2 + rng.normal(size=150)
    frame.loc[::20, "noise"] = np.nan
    _, output = run_example("coal_plant.py", frame)
    errors = parse_first_values("forest", output) + parse_first_values("feature elimination", output)
    assert len(errors) == 4
    assert max(errors) < 15
    assert parse_first_values("load", output)[0] > 100


def test_feature_clusters_deduplicates_rows_and_scores_both_models(run_example, iris):
    variables, output = run_example("feature_clusters.py", pd.concat([iris, iris]))
    assert len(variables["y"]) == len(iris.drop_duplicates())
    assert all(parse_first_values(name, output)[0] > 0.8 for name in ("forest", "KM-FCM-RF"))
