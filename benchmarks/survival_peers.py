"""Run a Python peer for `survival.py`. The peers need an environment of their own, without tanoak.

Usage: survival_peers.py export DIRECTORY, or survival_peers.py LIBRARY DIRECTORY TREES COLUMNS.
"""

import sys
import time
from pathlib import Path

import numpy as np


def export_datasets(directory: Path) -> None:
    """Write the clinical tables that scikit-survival ships, one-hot encoded, with (time, event) last."""
    from sksurv import datasets
    from sksurv.column import encode_categorical

    for name in "gbsg2", "whas500", "veterans_lung_cancer":
        X, y = getattr(datasets, f"load_{name}")()
        event, duration = (y[field] for field in y.dtype.names)
        np.save(
            directory / name, np.column_stack([encode_categorical(X), duration, event]).astype(np.float64)
        )


def fit_scikit_survival(X: np.ndarray, duration: np.ndarray, event: np.ndarray, n_trees: int):
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    # Without its curves, scikit-survival is faster and fits in memory.
    forest = RandomSurvivalForest(n_trees, low_memory=True, n_jobs=1, random_state=0)
    return forest.fit(X, Surv.from_arrays(event > 0, duration)).predict


def fit_comprisk(X: np.ndarray, duration: np.ndarray, event: np.ndarray, n_trees: int):
    from comprisk import CompetingRiskForest

    forest = CompetingRiskForest(n_trees, n_jobs=1, random_state=0)
    return forest.fit(X, duration, event.astype(int)).predict_risk


def run_peer(library: str, directory: Path, n_trees: int, n_columns: int) -> None:
    """Write the CPU seconds of the fit and the test risks to `result`, as `ranger_survival.R` does."""
    X, X_test = (np.fromfile(directory / name).reshape(-1, n_columns) for name in ("X", "test"))
    duration, event = (np.fromfile(directory / name) for name in ("time", "event"))
    fit_forest = {"scikit-survival": fit_scikit_survival, "comprisk": fit_comprisk}[library]
    fit_forest(X[:200], duration[:200], event[:200], 1)  # Warm-up.
    start = time.process_time()
    predict_risk = fit_forest(X, duration, event, n_trees)
    np.append(time.process_time() - start, predict_risk(X_test)).tofile(directory / "result")


if __name__ == "__main__":
    if sys.argv[1] == "export":
        export_datasets(Path(sys.argv[2]))
    else:
        run_peer(sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:]))
