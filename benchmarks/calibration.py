"""Held-out log loss of the default forest with and without `calibrate=True`, on each classification table.

python -m benchmarks.calibration DATA_DIRECTORY [--quick]
"""

import time
import warnings
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold

import tanoak
from benchmarks.harness import create_argument_parser, is_regression, print_header, print_row, sample_table
from tanoak.tables.encoding import UnseenCategoryWarning

MAX_ROWS, MAX_VALUES = 12_000, 2_000_000
#: A class that no tree predicts costs this much. scikit-learn's limit of 2e-16 would favor calibration.
MIN_PROBABILITY = 1e-4


def score_forests(X: pd.DataFrame, y: np.ndarray, split_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the loss of each test row and the CPU seconds of the fits: uncalibrated, then calibrated."""
    losses, seconds = [[], []], np.zeros(2)
    splits = RepeatedKFold(n_splits=5, n_repeats=2, random_state=1).split(X)
    for seed, (train, test) in enumerate(islice(splits, split_count)):
        test = test[np.isin(y[test], y[train])]
        for index, calibrate in enumerate([False, True]):
            forest = tanoak.RandomForestClassifier(calibrate=calibrate, random_state=seed, n_jobs=1)
            start = time.process_time()
            forest.fit(X.iloc[train], y[train])
            seconds[index] += time.process_time() - start
            probabilities = forest.predict_proba(X.iloc[test])[y[test, None] == forest.classes_]
            losses[index] += list(-np.log(np.maximum(probabilities, MIN_PROBABILITY)))
    return np.array(losses), seconds


def main() -> None:
    args = create_argument_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", UnseenCategoryWarning)
    tanoak.RandomForestClassifier(calibrate=True).fit(pd.DataFrame({"text": list("abab")}), [0, 1, 0, 1])
    print_header("table", "rows", "default", "calibrated", "change", "standard error", "fit time ratio")
    ratios, time_ratios = [], []
    for path in sorted(args.directory.glob("*.parquet")):
        X, y = sample_table(args.directory, path.stem, MAX_ROWS)
        if is_regression(y):
            continue
        row_count = min(len(y), MAX_VALUES // X.shape[1])
        split_count = (1 if row_count > 2000 else 5) * (1 if args.quick else 2)
        losses, seconds = score_forests(X[:row_count], pd.factorize(y[:row_count])[0], split_count)
        default, calibrated = losses.mean(axis=1)
        error = np.std(losses[1] - losses[0]) / np.sqrt(min(row_count, losses.shape[1])) / default
        ratios.append(calibrated / default)
        time_ratios.append(seconds[1] / seconds[0])
        print_row(
            [
                path.stem,
                row_count,
                default,
                calibrated,
                f"{ratios[-1] - 1:+.1%}",
                f"{error:.1%}",
                time_ratios[-1],
            ]
        )
    change, time_ratio = np.exp(np.log([ratios, time_ratios]).mean(axis=1))
    print(f"\nGeometric mean: log loss {change - 1:+.1%}, fit time x{time_ratio:.2f}")


if __name__ == "__main__":
    main()
