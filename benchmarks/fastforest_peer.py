# /// script
# requires-python = "==3.13.*"
# dependencies = ["fastforest>=0.1.4", "numpy"]
# ///
"""Time fastforest, which has no wheels for Python 3.14, in its own environment. `limits.py` runs this."""

import sys
import time

import numpy as np
from fastforest import FastForest, FastForestClassifier

# As for tanoak's fits in `limits.py`.
MAX_REPEATS, BUDGET_SECONDS = 5, 2


def main(input_path: str, output_path: str) -> None:
    data = dict(np.load(input_path))
    model = (FastForest if data["is_regression"] else FastForestClassifier)(seed=0)
    fit_seconds: list[float] = []
    while len(fit_seconds) < MAX_REPEATS and sum(fit_seconds) < BUDGET_SECONDS:
        start = time.perf_counter()
        model.fit(data["X_train"], data["y_train"])
        fit_seconds.append(time.perf_counter() - start)
    np.savez(output_path, fit_seconds=min(fit_seconds), y_pred=model.predict(data["X_test"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
