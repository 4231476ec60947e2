import io
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tanoak


def _make_mixed_data(n_rows, seed):
    """Two informative numeric features (one with missing values), an informative category and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "town": rng.choice(["Aix", "Bath", "Cork", "大连", "Essen"], n_rows),
            "age": rng.uniform(0, 1, n_rows),
            "noise": rng.normal(size=n_rows),
        }
    )
    y = 3 * X["size"] + 3 * X["town"].isin(["Bath", "大连"]) + 3 * X["age"] + rng.normal(0, 0.5, n_rows)
    X.loc[rng.random(n_rows) < 0.15, "age"] = np.nan
    return X, y.to_numpy(), np.array(["low", "mid", "top"])[np.digitize(y, [1, 4])]


@pytest.fixture(scope="session")
def data():
    """Mixed-type training and test data, with a fitted regressor and classifier."""
    X, y, labels = _make_mixed_data(300, 0)
    X_test, y_test, labels_test = _make_mixed_data(60, 1)
    params = {"n_estimators": 40, "oob_score": True, "random_state": 0}
    return SimpleNamespace(
        X=X,
        y=y,
        labels=labels,
        X_test=X_test,
        y_test=y_test,
        labels_test=labels_test,
        regressor=tanoak.RandomForestRegressor(min_samples_leaf=3, **params).fit(X, y),
        classifier=tanoak.RandomForestClassifier(**params).fit(X, labels),
    )


@pytest.fixture(scope="session")
def get_draw_counts():
    """A function that returns a forest's bootstrap counts, with shape (n_rows, n_trees)."""
    return lambda model: np.column_stack([model.sampler_.count_draws(i) for i in range(len(model))])


@pytest.fixture(scope="session")
def compare_leaves():
    """A function that tests pairs of rows for equal leaves, with shape (len(X), len(Y), n_trees)."""
    return lambda model, X, Y: model.apply(X)[:, None] == model.apply(Y)[None]


@pytest.fixture
def run_r():
    """A function that evaluates R code on a matrix `m`, with randomForest loaded, and returns the result."""

    def evaluate_code(code, matrix):
        script = f"""
            if (!suppressMessages(require(randomForest))) quit(status = 77)
            set.seed(1); m <- read.table(file("stdin"))
            write.table({{ {code} }}, row.names = FALSE, col.names = FALSE)"""
        stdin = pd.DataFrame(matrix).to_csv(sep=" ", header=False, index=False)
        process = subprocess.run(["Rscript", "-e", script], input=stdin, capture_output=True, text=True)
        if process.returncode == 77:
            pytest.skip("requires R's randomForest")
        assert process.returncode == 0, process.stderr
        return np.loadtxt(io.StringIO(process.stdout))

    if not shutil.which("Rscript"):
        pytest.skip("requires R")
    return evaluate_code
