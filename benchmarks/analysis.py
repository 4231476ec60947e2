"""Compare permutation importance, quantiles, nearest neighbors and interval coverage with peers.

Without a directory of tables, synthetic data is used.
"""

import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, inspection
from sklearn.model_selection import KFold

import tanoak
from benchmarks.harness import (
    create_argument_parser,
    encode_ordinal,
    get_estimator_class,
    is_regression,
    measure_best_time,
    measure_peak_memory,
    print_header,
    print_row,
    sample_table,
)
from tanoak import analysis

QUANTILES = [0.05, 0.5, 0.95]


def iterate_tables(
    args: Namespace, names: Sequence[str], max_rows: int
) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    max_rows = min(max_rows, 3000) if args.quick else max_rows
    if args.directory:
        for name in names[:2] if args.quick else names:
            yield name, *sample_table(args.directory, name, max_rows)
        return
    X, y = datasets.make_friedman1(min(max_rows, 200_000), noise=1, random_state=0)
    yield "friedman", pd.DataFrame(X), pd.Series(y)


def create_forest_pair(y: pd.Series, n_trees: int, **params: object) -> list:
    """Return tanoak's forest and scikit-learn's, with the same parameters."""
    classes = (get_estimator_class(is_regression(y), library) for library in (tanoak, ensemble))
    return [forest_class(n_trees, random_state=0, **params) for forest_class in classes]


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def benchmark_importance(args: Namespace) -> None:
    """scikit-learn runs with n_repeats=1 instead of its default of 5."""
    print_header("table", "fit, s", "importance, s", "importance / fit", "scikit-learn / tanoak")
    for name, frame, y in iterate_tables(args, ["sonar", "ccpp", "letters", "adult"], 20_000):
        X = encode_ordinal(frame)
        model, peer = create_forest_pair(y, 20 if args.quick else 100, n_jobs=args.threads)
        analysis.permutation_importance(model.fit(X[:200], y[:200]), X[:200], y[:200])
        fit_seconds, _ = measure_best_time(partial(model.fit, X, y))
        seconds, _ = measure_best_time(partial(analysis.permutation_importance, model, X, y))
        peer_importance = partial(inspection.permutation_importance, peer.fit(X, y), X, y, n_repeats=1)
        peer_seconds, _ = measure_best_time(peer_importance, 1)
        print_row([name, fit_seconds, seconds, seconds / fit_seconds, peer_seconds / seconds])


def measure_quantile_model(model, X: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """Return the seconds to fit 80% of the rows, the seconds to predict the rest, and the peak MB."""
    model.fit(X[:100], y[:100]).predict(X[:100], quantiles=QUANTILES)
    n_train = len(X) * 4 // 5
    steps = (
        lambda: model.fit(X[:n_train], y[:n_train]),
        lambda: model.predict(X[n_train:], quantiles=QUANTILES),
    )
    megabytes, times = measure_peak_memory(lambda: [measure_best_time(step, 1)[0] for step in steps])
    return *times, megabytes


def benchmark_quantiles(args: Namespace) -> None:
    """tanoak stores every target of a leaf. The peer runs with the same, and with its default of one."""
    from quantile_forest import RandomForestQuantileRegressor

    print_header(
        "table", "leaf", "max_samples_leaf", "fit, s", "predict, s", "MB", "fit", "predict", "memory"
    )
    for name, frame, y in iterate_tables(args, ["california_housing"], 20_000):
        data = encode_ordinal(frame), y.to_numpy(np.float64)
        for leaf_size in args.leaves:
            params = {"min_samples_leaf": leaf_size, "n_jobs": args.threads, "random_state": 0}
            actual = run_in_subprocess(
                measure_quantile_model, tanoak.QuantileForestRegressor(**params), *data
            )
            for max_samples_leaf in None, 1:
                peer = RandomForestQuantileRegressor(max_samples_leaf=max_samples_leaf, **params)
                reference = run_in_subprocess(measure_quantile_model, peer, *data)
                print_row(
                    [name, leaf_size, max_samples_leaf or "all", *actual, *np.divide(reference, actual)]
                )


def measure_neighbors(X: pd.DataFrame, y: pd.Series, n_threads: int) -> tuple[float, float, float]:
    """Return the seconds and peak MB of the search, and the peak MB including the fit."""
    model = get_estimator_class(is_regression(y))(n_jobs=n_threads, random_state=0)
    analysis.nearest_neighbors(model.fit(X[:100], y[:100]), X[:100])

    def fit_and_search() -> tuple[float, float]:
        model.fit(X, y)
        start = time.perf_counter()
        megabytes, _ = measure_peak_memory(lambda: analysis.nearest_neighbors(model, X))
        return time.perf_counter() - start, megabytes

    total_megabytes, search_cost = measure_peak_memory(fit_and_search)
    return *search_cost, total_megabytes


def benchmark_neighbors(args: Namespace) -> None:
    print_header("table", "rows", "top 20, s", "MB", "MB with the fit")
    for name, X, y in iterate_tables(args, ["covertype", "kddcup99_10pct"], 200_000):
        print_row([name, len(X), *run_in_subprocess(measure_neighbors, X, y, args.threads)])


def compute_covered_mask(
    X: pd.DataFrame, y: pd.Series, train: np.ndarray, test: np.ndarray, coverage: float
) -> np.ndarray:
    X_train, y_train, X_test, y_true = X.iloc[train], y.iloc[train], X.iloc[test], y.to_numpy()[test]
    if is_regression(y):
        model = tanoak.QuantileForestRegressor(random_state=0).fit(X_train, y_train)
        lower, upper = model.predict_interval(X_test, coverage).T
        return (lower <= y_true) & (y_true <= upper)
    model = tanoak.RandomForestClassifier(random_state=0).fit(X_train, y_train)
    result = analysis.prediction_sets(model, X_train, y_train, X_test, coverage)
    return (result.included & (result.classes == y_true[:, None])).any(axis=1)


def benchmark_coverage(args: Namespace) -> None:
    regression = [
        "boston",
        "ccpp",
        "california_housing",
        "gas_turbine_nox",
        "boiler_steam_zhengqi",
        "flights",
    ]
    classification = ["german_credit", "letters", "adult", "higgs_7500", "segment"]
    print_header("table", "coverage at 90%, 5 folds")
    for name, X, y in iterate_tables(args, regression + classification, 10_000):
        masks = [compute_covered_mask(X, y, *fold, 0.9) for fold in KFold().split(X)]
        print_row([name, 100 * np.concatenate(masks).mean()])


BENCHMARKS = {
    "importance": benchmark_importance,
    "quantiles": benchmark_quantiles,
    "neighbours": benchmark_neighbors,
    "coverage": benchmark_coverage,
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, help="run one comparison")
    parser.add_argument("--leaves", type=int, nargs="+", default=[5], help="leaf sizes for the quantiles")
    args = parser.parse_args()
    for name in [args.only] if args.only else BENCHMARKS:
        print(f"\n{name}\n")
        BENCHMARKS[name](args)


if __name__ == "__main__":
    main()
