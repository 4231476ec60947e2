"""Fit and predict with EconML, in its own environment, with the arguments and the files of grf.R."""

import sys
import time
from pathlib import Path

import numpy as np
from econml.grf import CausalForest


def main() -> None:
    directory, n_columns, n_trees = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    X, X_test = (np.fromfile(directory / name).reshape(-1, n_columns) for name in ("X", "X_test"))
    treatment, y = (np.fromfile(directory / name) for name in ("treatment", "y"))
    start = time.process_time()
    model = CausalForest(n_estimators=n_trees, n_jobs=1, random_state=1).fit(X, treatment, y)
    seconds = time.process_time() - start
    effects, variances = model.predict_and_var(X_test)
    result = [[seconds, np.nan, np.nan], effects.ravel(), np.sqrt(variances.ravel())]
    np.concatenate(result).tofile(directory / "result")


if __name__ == "__main__":
    main()
