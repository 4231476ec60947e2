"""Compare IsolationForest with scikit-learn and coniferest, and RandomTreesEmbedding with scikit-learn.

All have 100 trees and one thread, and times are CPU seconds. With a directory, also compare the AUC on
classification tables whose rarest class is taken as the anomalies.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.ensemble
from coniferest.isoforest import IsolationForest as ConiferestForest
from sklearn.metrics import roc_auc_score

import tanoak
from benchmarks.harness import create_argument_parser, encode_ordinal, print_header, print_row, sample_table

FORESTS = {
    "tanoak": lambda seed: tanoak.IsolationForest(n_jobs=1, random_state=seed),
    "scikit-learn": lambda seed: sklearn.ensemble.IsolationForest(random_state=seed),
    "coniferest": lambda seed: ConiferestForest(n_trees=100, n_jobs=1, random_seed=seed),
}
SHAPES = [(1000, 10), (100_000, 20), (20_000, 300), (1_000_000, 20)]
TABLES = ["ionosphere", "diabetes_pima", "glass", "segment", "letters", "covertype", "bank_marketing"]
SEED_COUNT = 10


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Return the minimum CPU seconds and the result, of up to 7 calls within 2 seconds."""
    times: list[float] = []
    while len(times) < 7 and sum(times) < 2:
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def compare_isolation_times(shapes: list[tuple[int, int]]) -> None:
    print_header("rows x columns", "library", "fit (s)", "score (s)", "times tanoak's total")
    for shape in shapes:
        X, baseline = np.random.default_rng(0).normal(size=shape), None
        for name, create_forest in FORESTS.items():
            # A small fit compiles or loads the kernels.
            create_forest(0).fit(X[:1000]).score_samples(X[:1000])
            fit_seconds, forest = measure_cpu_time(partial(create_forest(0).fit, X))
            score_seconds, _ = measure_cpu_time(partial(forest.score_samples, X))
            baseline = baseline or fit_seconds + score_seconds
            ratio = (fit_seconds + score_seconds) / baseline
            print_row([f"{shape[0]:,} x {shape[1]}", name, fit_seconds, score_seconds, ratio])


def compare_embedding_times(shapes: list[tuple[int, int]]) -> None:
    print_header("rows x columns", "tanoak fit_transform (s)", "scikit-learn (s)", "ratio")
    for shape in shapes:
        X = np.random.default_rng(0).normal(size=shape)
        tanoak.RandomTreesEmbedding(2).fit_transform(X[:1000])
        seconds, peer_seconds = (
            measure_cpu_time(partial(library.RandomTreesEmbedding(n_jobs=1).fit_transform, X))[0]
            for library in (tanoak, sklearn.ensemble)
        )
        print_row([f"{shape[0]:,} x {shape[1]}", seconds, peer_seconds, peer_seconds / seconds])


def compare_auc(directory: Path) -> None:
    print_header("table", *FORESTS)
    for table in TABLES:
        frame, y = sample_table(directory, table, 5000)
        X, is_anomaly = encode_ordinal(frame), y == y.value_counts().idxmin()
        scores = [
            [roc_auc_score(is_anomaly, -create(seed).fit(X).score_samples(X)) for seed in range(SEED_COUNT)]
            for create in FORESTS.values()
        ]
        print_row([table, *(f"{np.mean(aucs):.3f} ± {np.std(aucs):.3f}" for aucs in scores)])


def main() -> None:
    args = create_argument_parser(__doc__).parse_args()
    compare_isolation_times(SHAPES[:3] if args.quick else SHAPES)
    compare_embedding_times(SHAPES[:3])
    if args.directory:
        compare_auc(args.directory)


if __name__ == "__main__":
    main()
