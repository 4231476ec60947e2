"""Time `tune` against GridSearchCV on the grid of Yuan (2021), and a model report against the model's fit."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import datasets, ensemble
from sklearn.model_selection import GridSearchCV, StratifiedKFold

import tanoak
from benchmarks.harness import (
    create_argument_parser,
    get_estimator_class,
    is_regression,
    measure_best_time,
    print_header,
    print_row,
    read_table,
    sample_table,
)
from tanoak.features import SpectrumNormalizer
from tanoak.report import model_report
from tanoak.studies import tune

LARGE_TABLES = ("adult", "mnist", "flights", "covertype")


def load_spectra(directory: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Return 159 spectra of about 481 values, as in the paper."""
    if directory is None:
        return datasets.make_classification(159, 481, n_informative=20, n_classes=7, random_state=0)
    flux, spectral_types = sample_table(directory, "spectra_lamost", 159)
    return SpectrumNormalizer(bin_size=8).fit_transform(flux), spectral_types.to_numpy(str)


def benchmark_tuning(directory: Path | None, n_threads: int, quick: bool) -> None:
    X, y = load_spectra(directory)
    tree_counts = [5, 10, 100, 150] if quick else [50, 100, 1000, 1500]
    grid = {"n_estimators": tree_counts, "max_features": [None, 8, "log2", "sqrt"]}
    folds, forest = StratifiedKFold(5, shuffle=True, random_state=0), tanoak.RandomForestClassifier()
    tune(forest, {"n_estimators": [30]}, X, y)
    # CPU time varies less than wall time on a loaded machine.
    print_header("search", "seconds", "CPU seconds", "best score")
    peer = GridSearchCV(ensemble.RandomForestClassifier(random_state=0), grid, cv=folds, n_jobs=n_threads)
    tune_forest = partial(tune, forest, grid, X, y, n_jobs=n_threads, progress=False)
    searches = {
        "tune, out of bag": lambda: tune_forest().selection_score,
        "tune, 5 folds": lambda: tune_forest(cv=folds).selection_score,
        "GridSearchCV, 5 folds": lambda: float(peer.fit(X, y).best_score_),
    }
    for name, search in searches.items():
        start = time.process_time()
        seconds, score = measure_best_time(search, repeats=1)
        print_row([name, seconds, time.process_time() - start if n_threads == 1 else "-", score])


def iterate_large_tables(directory: Path | None, names: list[str], quick: bool) -> Iterator[tuple]:
    """Yield a name, X, y and whether the task is regression."""
    if directory is None:
        X, y = datasets.make_classification(50_000 if quick else 200_000, 28, random_state=0)
        yield "generated", X, y, False
        return
    for name in names[:1] if quick else names:
        X, y = read_table(directory, name)
        yield name, X, y, is_regression(y)


def benchmark_reports(directory: Path | None, names: list[str], n_threads: int, quick: bool) -> None:
    print_header("table", "rows", "fit, s", "report, s", "report / fit")
    for name, X, y, regression in iterate_large_tables(directory, names, quick):
        model = get_estimator_class(regression)(random_state=0, n_jobs=n_threads)
        model_report(model.fit(X[:200], y[:200]), X[:200], y[:200])
        fit_seconds, _ = measure_best_time(partial(model.fit, X, y), repeats=1)
        report_seconds, _ = measure_best_time(lambda: model_report(model, X, y).html, repeats=1)  # noqa: B023
        print_row([name, f"{len(y):,}", fit_seconds, report_seconds, report_seconds / fit_seconds])


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=["tune", *LARGE_TABLES], help="'tune', or table names")
    args = parser.parse_args()
    if "tune" in args.only:
        benchmark_tuning(args.directory, args.threads, args.quick)
        print()
    if names := [name for name in args.only if name != "tune"]:
        benchmark_reports(args.directory, names, args.threads, args.quick)


if __name__ == "__main__":
    main()
