"""Tables on which a random split gives a false score."""

import numpy as np
import pandas as pd


def make_repeated_noise():
    """Return 100 rows of noise with coin-flip labels, each repeated three times."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(300) % 100
    return rng.normal(size=(100, 4))[rows], (rng.permutation(100) % 2)[rows]


def make_drifting_log():
    """Return 200 hourly rows whose target keeps rising, which a forest cannot extrapolate."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=200, freq="h"), "load": rng.normal(size=200)}
    )
    return X, np.arange(200) / 10 + rng.normal(size=200) / 4
