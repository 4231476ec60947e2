import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def regression_data(rng):
    """float32 features, so that scikit-learn, which converts to float32, sees the same values."""
    X = rng.normal(size=(300, 5)).astype(np.float32)
    return X, X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(0, 0.3, 300)


@pytest.fixture
def classification_data(regression_data):
    X, y = regression_data
    return X, np.digitize(y, [-0.5, 0.7])


@pytest.fixture
def mixed_type_data(rng):
    """A dataframe with string, numeric and boolean columns and missing values, and string labels."""
    X = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Lima", "Kyiv", "Pune"], 400),
            "age": np.where(rng.random(400) < 0.1, np.nan, rng.integers(18, 80, 400)),
            "member": rng.random(400) < 0.5,
        }
    )
    is_positive = (X["city"].isin(["Oslo", "Kyiv"]) ^ (X["age"] > 60)) ^ (rng.random(400) < 0.05)
    return X, pd.Series(np.where(is_positive, "yes", "no"))


@pytest.fixture
def weather_data():
    """Quinlan's 14 days, from "Induction of Decision Trees" (1986)."""
    days = """sunny hot high 0 N, sunny hot high 1 N, overcast hot high 0 P, rain mild high 0 P,
        rain cool normal 0 P, rain cool normal 1 N, overcast cool normal 1 P, sunny mild high 0 N,
        sunny cool normal 0 P, rain mild normal 0 P, sunny mild normal 1 P, overcast mild high 1 P,
        overcast hot normal 0 P, rain mild high 1 N"""
    names = ["outlook", "temperature", "humidity", "windy", "class"]
    table = pd.DataFrame([day.split() for day in days.split(",")], columns=names)
    return table.assign(windy=table["windy"] == "1").drop(columns="class"), table["class"]
