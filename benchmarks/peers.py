"""Run one library on one dataset, with the same trees, max_features, leaf size and threads as the others."""

import importlib
import importlib.util
import math
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import get_estimator_class, measure_best_time, measure_peak_memory
from benchmarks.tables import BenchmarkDataset

MODULES = {
    "tanoak": "tanoak",
    "intelex": "sklearnex.ensemble",
    "scikit-learn": "sklearn.ensemble",
    "YDF": "ydf",
}


class LibraryResult(NamedTuple):
    fit_seconds: float = math.nan
    predict_seconds: float = math.nan
    megabytes: float = math.nan
    leaf_count: float = math.nan
    score: float = math.nan
    #: tanoak's time to traverse every tree. `predict_proba` does; a classifier's `predict` may exit early.
    all_trees_seconds: float = math.nan


class LibraryAdapter(NamedTuple):
    fit: Callable  #: (n_trees, training rows) -> model
    predict: Callable  #: (model, test rows) -> predictions
    count_leaves: Callable  #: model -> mean leaves per tree


def find_installed_libraries() -> list[str]:
    names = [name for name, module in MODULES.items() if importlib.util.find_spec(module.split(".")[0])]
    command = ["Rscript", "-e", "library(ranger)"]
    has_ranger = shutil.which("Rscript") and subprocess.run(command, capture_output=True).returncode == 0
    return [*names, "ranger"] if has_ranger else names


def compute_score(test: BenchmarkDataset, y_pred: np.ndarray) -> float:
    """Return R2 or accuracy."""
    if test.is_regression:
        return float(1 - np.mean((y_pred - test.y) ** 2) / test.y.var())
    return float(np.mean(y_pred == test.y))


def create_forest(library: str, dataset: BenchmarkDataset, n_trees: int, n_threads: int):
    forest_class = get_estimator_class(dataset.is_regression, importlib.import_module(MODULES[library]))
    return forest_class(n_trees, max_features=dataset.max_features, n_jobs=n_threads, random_state=0)


def run_library(
    library: str, train: BenchmarkDataset, test: BenchmarkDataset, n_trees: int, n_threads: int
) -> LibraryResult | None:
    """Measure `library`. Return None if it does not support the dataset."""
    if library in ("ranger", "intelex") and np.isnan(train.X).any():
        return None  # ranger rejects missing values, and intelex falls back to scikit-learn.
    if library == "ranger":
        return _run_ranger(train, test, n_trees, n_threads)
    create_adapter = _create_ydf_adapter if library == "YDF" else partial(_create_sklearn_adapter, library)
    adapter = create_adapter(train, test, n_threads)
    adapter.predict(adapter.fit(1, slice(200)), slice(20))  # Warm-up.
    fit_model = partial(adapter.fit, n_trees, slice(None))
    megabytes, (fit_seconds, model) = measure_peak_memory(lambda: measure_best_time(fit_model, 1))
    if fit_seconds < 1:
        fit_seconds = min(fit_seconds, measure_best_time(fit_model, 10, 1 - fit_seconds)[0])
    predict_seconds, y_pred = measure_best_time(partial(adapter.predict, model, slice(None)), 10, 0.3)
    all_trees_seconds = predict_seconds
    if library == "tanoak" and not train.is_regression:
        X_test = test.X if test.frame is None else test.frame
        all_trees_seconds, _ = measure_best_time(partial(model.predict_proba, X_test), 10, 0.3)
    leaf_count, score = adapter.count_leaves(model), compute_score(test, y_pred)
    return LibraryResult(fit_seconds, predict_seconds, megabytes, leaf_count, score, all_trees_seconds)


def _create_sklearn_adapter(
    library: str, train: BenchmarkDataset, test: BenchmarkDataset, n_threads: int
) -> LibraryAdapter:
    use_frames = library == "tanoak" and train.frame is not None
    X, X_test = (train.frame, test.frame) if use_frames else (train.X, test.X)
    return LibraryAdapter(
        lambda n_trees, rows: create_forest(library, train, n_trees, n_threads).fit(X[rows], train.y[rows]),
        lambda model, rows: model.predict(X_test[rows]),
        lambda model: float(np.mean([(tree.tree_.node_count + 1) / 2 for tree in model.estimators_[:5]])),
    )


def _create_ydf_adapter(train: BenchmarkDataset, test: BenchmarkDataset, n_threads: int) -> LibraryAdapter:
    ydf = importlib.import_module("ydf")
    ydf.verbose(0)

    def fit_model(n_trees: int, rows: slice):
        learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.REGRESSION if train.is_regression else ydf.Task.CLASSIFICATION,
            num_trees=n_trees,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=train.max_features,
            compute_oob_performances=False,
            num_threads=n_threads,
        )
        return learner.train({"X": train.X[rows], "y": train.y[rows]})

    def predict_rows(model, rows: slice) -> np.ndarray:
        if train.is_regression:
            return model.predict({"X": test.X[rows]}, num_threads=n_threads)
        return model.predict_class({"X": test.X[rows]}, num_threads=n_threads).astype(int)

    return LibraryAdapter(fit_model, predict_rows, lambda model: math.nan)


def _run_ranger(
    train: BenchmarkDataset, test: BenchmarkDataset, n_trees: int, n_threads: int
) -> LibraryResult:
    script = Path(__file__).with_name("ranger.R")
    params = train.X.shape[1], int(train.is_regression), n_trees, train.max_features, n_threads
    with tempfile.TemporaryDirectory() as directory:
        for name, array in {"X": train.X, "y": train.y, "test": test.X}.items():
            array.astype(np.float64).tofile(Path(directory, name))
        subprocess.run(["Rscript", script, directory, *map(str, params)], check=True)
        output = np.fromfile(Path(directory, "result"))
    return LibraryResult(output[0], output[1], math.nan, output[2], compute_score(test, output[3:]))
