import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def classification_data():
    """Numeric features with missing values, a text feature, and three classes that depend on both."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 5)), columns=list("abcde"))
    X["kind"] = rng.choice(["x", "y", "z"], 120)
    signal = X["a"] + X["b"] + (X["kind"] == "x") + rng.normal(size=120)
    X.loc[::9, "b"] = np.nan
    return X, np.array(["low", "middle", "top"])[np.digitize(signal, [-0.5, 1])]


@pytest.fixture
def regression_data():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(100, 6))
    return X, 10 + X[:, 0] + X[:, 1] ** 2 + rng.normal(size=100) / 2
