"""Compare a model file with scikit-learn's pickle of an equivalent forest: size, save time and load time."""

import multiprocessing
import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import sklearn.ensemble

import tanoak
from benchmarks.harness import (
    create_argument_parser,
    encode_ordinal,
    get_estimator_class,
    is_regression,
    measure_best_time,
    print_header,
    print_row,
    read_table,
)

TABLES = ("sonar", "leukemia_golub", "ccpp", "letters", "california_housing", "adult", "electricity")
#: A name, X, y, whether the task is regression, and forest parameters.
PersistCase = tuple[str, np.ndarray, np.ndarray, bool, dict]


def generate_cases(n_rows: int) -> Iterator[PersistCase]:
    """Continuous noise is the worst case, since thresholds and leaf values are incompressible."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 8))
    y = X[:, 0] + rng.normal(size=n_rows)
    yield "noise, 2 classes", X, y > 0, False, {}
    yield "noise, 10 classes, leaves of 5", X, (y * 3).astype(int) % 10, False, {"min_samples_leaf": 5}
    yield "noise, regression", X, y, True, {}
    yield "noise, regression, leaves of 5", X, y, True, {"min_samples_leaf": 5}


def read_cases(directory: Path) -> Iterator[PersistCase]:
    for name in TABLES:
        X, y = read_table(directory, name)
        yield name, encode_ordinal(X), y.to_numpy(), is_regression(y), {}


def measure_load_times(model_path: Path, pickle_path: Path) -> tuple[float, float]:
    def load_pickle():
        with pickle_path.open("rb") as stream:
            return pickle.load(stream)

    # The first calls import modules and load kernels.
    tanoak.load(model_path), load_pickle()
    return measure_best_time(lambda: tanoak.load(model_path), 3)[0], measure_best_time(load_pickle, 3)[0]


def compare_formats(model, peer, directory: Path, executor: Executor) -> list[float]:
    model_path, pickle_path = directory / "model.tanoak", directory / "model.pkl"

    def dump_pickle() -> None:
        with pickle_path.open("wb") as stream:
            pickle.dump(peer, stream, protocol=5)

    save_seconds, _ = measure_best_time(lambda: tanoak.save(model, model_path), 2)
    save_ratio = measure_best_time(dump_pickle, 2)[0] / save_seconds
    load_seconds, peer_load_seconds = executor.submit(measure_load_times, model_path, pickle_path).result()
    size, peer_size = model_path.stat().st_size, pickle_path.stat().st_size
    return [size / 1e6, peer_size / size, 1e3 * load_seconds, peer_load_seconds / load_seconds, save_ratio]


def main() -> None:
    args = create_argument_parser(__doc__).parse_args()
    n_trees, n_rows = (30, 10_000) if args.quick else (100, 20_000)
    cases = read_cases(args.directory) if args.directory else generate_cases(n_rows)
    print(f"{n_trees} trees. A ratio is the pickle's size or time divided by tanoak's.\n")
    print_header("table", "MB", "size ratio", "load, ms", "load ratio", "save ratio")
    # As in deployment, the process that loads a model is not the one that fitted it.
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    for name, X, y, regression, params in cases:
        params |= {"max_features": "sqrt", "n_jobs": args.threads, "random_state": 0}
        classes = (get_estimator_class(regression, library) for library in (tanoak, sklearn.ensemble))
        models = [forest_class(n_trees, **params).fit(X, y) for forest_class in classes]
        with tempfile.TemporaryDirectory() as directory:
            values = compare_formats(*models, Path(directory), executor)
        print_row([name, *(float(f"{value:.3g}") for value in values)])


if __name__ == "__main__":
    main()
