"""Jackknife standard errors against ranger's, and against the spread of forests over repeated samples.

python -m benchmarks.jackknife [--quick]    # needs Rscript with ranger
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

import tanoak
from benchmarks.harness import create_argument_parser, measure_peak_memory, print_header, print_row
from tanoak.analysis import predict_standard_errors

REPEAT_COUNT, ESTIMATE_COUNT = 20, 3


def make_data(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return make_friedman1(row_count, 5, noise=3, random_state=seed)


def fit_forest(X: np.ndarray, y: np.ndarray, tree_count: int, seed: int = 0) -> tanoak.RandomForestRegressor:
    return tanoak.RandomForestRegressor(tree_count, max_features=2, random_state=seed, n_jobs=1).fit(X, y)


def run_ranger(mode: str | int, **arrays: np.ndarray) -> tuple[float, np.ndarray]:
    """Return CPU seconds and standard errors. `mode` is a tree count, or "formula" for given trees."""
    with tempfile.TemporaryDirectory() as directory:
        for name, array in arrays.items():
            np.savetxt(Path(directory, name), array, "%.10g", ",")
        command = ["Rscript", Path(__file__).with_suffix(".R"), directory, str(mode)]
        subprocess.run(command, check=True, capture_output=True)
        result = np.fromfile(Path(directory, "result"))
    return result[0], result[1:]


def compare_formula() -> None:
    """Give ranger's formula the same trees, and so many that neither needs to shrink its estimates."""
    (X, y), X_new = make_data(100, 0), make_data(100, 1)[0]
    forest = fit_forest(X, y, 10_000)
    counts = np.column_stack([np.bincount(rows, minlength=len(y)) for rows in forest.estimators_samples_])
    predictions = np.column_stack([tree.predict(X_new) for tree in forest.estimators_])
    expected = run_ranger("formula", counts=counts, predictions=predictions)[1]
    differences = np.abs(predict_standard_errors(forest, X, y, X_new) / expected - 1)
    print(f"On the same trees: median difference {np.median(differences):.2%}, max {differences.max():.2%}\n")


def compare_accuracy(row_count: int, tree_count: int) -> None:
    """Print each library's mean standard error and its RMS error, relative to the true standard error."""
    X_new, predictions, tanoak_errors, ranger_errors = make_data(200, 999)[0], [], [], []
    for seed in range(REPEAT_COUNT):
        X, y = make_data(row_count, seed)
        forest = fit_forest(X, y, tree_count, seed)
        predictions.append(forest.predict(X_new))
        if seed < ESTIMATE_COUNT:
            tanoak_errors.append(predict_standard_errors(forest, X, y, X_new))
            ranger_errors.append(run_ranger(tree_count, X=X, y=y, X_new=X_new)[1])
    expected = np.std(predictions, axis=0, ddof=1)
    biases = [np.nanmean(errors) / expected.mean() for errors in (tanoak_errors, ranger_errors)]
    deviations = [
        np.nanmean((errors - expected) ** 2) ** 0.5 / expected.mean()
        for errors in (tanoak_errors, ranger_errors)
    ]
    print_row([row_count, tree_count, *(f"{value:.2f}" for value in (*biases, *deviations))])


def compare_cost(row_count: int, has_peer: bool) -> None:
    (X, y), X_new = make_data(row_count, 0), make_data(row_count // 10, 1)[0]
    forest = fit_forest(X, y, 100)
    start = time.process_time()
    megabytes, _ = measure_peak_memory(lambda: predict_standard_errors(forest, X, y, X_new))
    seconds = time.process_time() - start
    peer_seconds = run_ranger(100, X=X, y=y, X_new=X_new)[0] if has_peer else ""
    print_row([row_count, len(X_new), seconds, peer_seconds, round(megabytes)])


def main() -> None:
    is_quick = create_argument_parser(__doc__).parse_args().quick
    compare_formula()
    print_header("rows", "trees", "mean / true", "ranger", "RMS error / true", "ranger")
    for row_count, tree_count in [(200, 1000), (2000, 100), (2000, 500), (10_000, 100)][
        : 2 if is_quick else 4
    ]:
        compare_accuracy(row_count, tree_count)
    print()
    print_header("rows", "new rows", "CPU seconds", "ranger", "added MB")
    compare_cost(20_000, has_peer=True)
    if not is_quick:
        compare_cost(200_000, has_peer=False)


if __name__ == "__main__":
    main()
