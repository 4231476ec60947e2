"""Time every public function on every type of input, and every command on every type of file.

The first value of a row is in milliseconds, and the others are multiples of it. A dash marks an unsupported
input. This benchmark finds slow paths; the others compare with peers.
"""

import contextlib
import io
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import sklearn.ensemble
from dask.distributed import Client
from scipy import sparse
from sklearn.base import clone

import tanoak
from benchmarks.harness import create_argument_parser, measure_best_time, print_header, print_row
from tanoak import analysis, distributed, export, features, methods, studies
from tanoak.cli.app import run_cli
from tanoak.report import model_report

TREES = 30
#: A name, and a function of X.
Job = tuple[str, Callable]

INPUTS: dict[str, Callable[[np.ndarray], object]] = {
    "C array": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, schema=[f"x{i}" for i in range(X.shape[1])]),
    "Arrow": lambda X: pa.table({f"x{i}": column.copy() for i, column in enumerate(X.T)}),
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_array,
}
COMMANDS = (
    "inspect FILE",
    "fit FILE --target y --trees 30 -o m.tanoak",
    "predict m.tanoak FILE -o out.SUFFIX",
    "evaluate m.tanoak FILE",
    "explain m.tanoak FILE",
    "report m.tanoak FILE -o out.html",
    "export m.tanoak -o out.onnx",
    "cluster FILE --drop y -o out.SUFFIX",
    "impute FILE --drop y -o out.SUFFIX",
    "tune FILE --target y --trees 30 --grid max-features=2,4 --repeats 2",
    "compare FILE --target y --trees 30 --model forest --model tree --repeats 2",
    "sweep FILE --target y --over trees=10,30 --repeats 2",
)


def generate_dataset(n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return continuous, count and sparse features with missing values, labels, and a regression target."""
    rng = np.random.default_rng(7)
    sparse_columns = rng.exponential(size=(n_rows, 8)) * (rng.random((n_rows, 8)) < 0.1)
    X = np.c_[rng.lognormal(size=(n_rows, 10)), rng.poisson(2, (n_rows, 6)), sparse_columns].round(4)
    y_numeric = np.log1p(X[:, 0]) * X[:, 10] + np.sin(X[:, 1]) + 2 * X[:, 16] + rng.normal(0, 0.5, n_rows)
    X[::20, :2] = np.nan
    return X, np.digitize(y_numeric, np.quantile(y_numeric, [0.4, 0.8])), y_numeric


def iterate_estimator_jobs(X, labels: np.ndarray, y_numeric: np.ndarray, n_threads: int) -> Iterator[Job]:
    params = {"random_state": 0, "n_jobs": n_threads}
    forest = tanoak.RandomForestClassifier(TREES, **params)
    models = [
        forest,
        tanoak.RandomForestRegressor(TREES, **params),
        tanoak.ExtraTreesClassifier(TREES, **params),
        tanoak.DecisionTreeClassifier(random_state=0),
        tanoak.QuantileForestRegressor(TREES, **params),
        tanoak.AutoForestClassifier(**params),
        methods.PCAForestClassifier(forest=forest, **params),
        methods.EliminationForestClassifier(forest=forest, **params),
        methods.FeatureClusterForestClassifier(forest=forest, **params),
        methods.AutoencoderForestClassifier(forest=forest, **params),
        analysis.UnsupervisedForest(n_estimators=TREES, **params),
        analysis.ForestImputer(10, max_iter=1, skip_complete=True, **params),
        features.PrincipalComponents(),
        features.FuzzyCMeans(random_state=0, max_iter=20),
        features.SpectrumNormalizer(),
        features.SpikeFilter(),
    ]
    for model in models:
        name = type(model).__name__
        yield f"{name}.fit", partial(model.fit, y=y_numeric if "Regressor" in name else labels)
        extra_methods = "predict_proba apply decision_path" if model is forest else ""
        for method in "predict" if hasattr(model, "predict") else "transform", *extra_methods.split():
            yield f"{name}.{method}", getattr(model, method)


def iterate_function_jobs(X, y: np.ndarray, y_numeric: np.ndarray, n_threads: int) -> Iterator[Job]:
    forest = tanoak.RandomForestClassifier(TREES, min_samples_leaf=3, random_state=0, n_jobs=n_threads)
    forest.fit(X, y)
    for function in (
        analysis.oob_curve,
        analysis.holdout_curve,
        analysis.permutation_importance,
        analysis.unbiased_importance,
        analysis.strength_correlation,
        analysis.nearest_neighbors,
        analysis.outlier_scores,
        analysis.proximity_map,
        analysis.proximities,
    ):
        yield function.__name__, partial(function, forest, y=y)
    yield "staged_predict", lambda X: list(analysis.staged_predict(forest, X))
    yield "partial_dependence", lambda X: analysis.partial_dependence(forest, X, 0)
    yield "shap_values, 200 rows", lambda X: analysis.shap_values(forest, X[:200])
    yield "prediction_sets", lambda X: analysis.prediction_sets(forest, X, y, X)
    yield "model_report", lambda X: model_report(forest, X, y).html
    yield "to_sklearn", partial(export.to_sklearn, forest)
    yield "distributed.fit", lambda X: distributed.fit(clone(forest), X, y)
    yield "distributed.predict", partial(distributed.predict, forest)
    splits = studies.Splits(repeats=2)
    yield "tune", lambda X: studies.tune(forest, {"max_features": [2, 4]}, X, y, cv=splits)
    yield "sweep", lambda X: studies.sweep(forest, "n_estimators", [10, TREES], X, y, cv=splits)
    models = {"forest": forest, "tree": tanoak.DecisionTreeClassifier()}
    yield "compare", lambda X: studies.compare(models, X, y, cv=splits)


def measure_seconds(function: Callable, *arguments: object) -> float:
    try:
        return measure_best_time(partial(function, *arguments), 3, 0.2)[0]
    except (TypeError, ValueError):
        if any(map(sparse.issparse, arguments)):
            return np.nan
        raise


def print_times(name: str, times: list[float]) -> None:
    ratios = ["-" if np.isnan(seconds) else f"{seconds / times[0]:.1f}" for seconds in times[1:]]
    print_row([name, 1e3 * times[0], *ratios])


def time_functions(n_rows: int, n_threads: int, only: str) -> None:
    X, labels, y_numeric = generate_dataset(n_rows)
    inputs = [convert(X) for convert in INPUTS.values()]
    print_header(f"{n_rows:,} rows", *INPUTS)
    for iterate_jobs in iterate_estimator_jobs, iterate_function_jobs:
        jobs_by_input = [iterate_jobs(table, labels, y_numeric, n_threads) for table in inputs]
        for jobs in zip(*jobs_by_input, strict=True):
            if only in (name := jobs[0][0]):
                print_times(name, [measure_seconds(job, X) for (_, job), X in zip(jobs, inputs, strict=True)])


def time_conversions(n_rows: int, only: str) -> None:
    """Time the functions that take a model and no table."""
    X, labels, _ = generate_dataset(n_rows)
    model, peer = (
        library.RandomForestClassifier(TREES, random_state=0).fit(X, labels)
        for library in (tanoak, sklearn.ensemble)
    )
    print_header(f"{n_rows:,} rows", "ms")
    for function, argument in (
        (export.from_sklearn, peer),
        (export.to_onnx, model),
        (distributed.merge, [model, model]),
    ):
        if only in (name := f"{function.__module__.split('.')[1]}.{function.__name__}"):
            print_times(name, [measure_seconds(function, argument)])


def run_command(command: str, suffix: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = run_cli(command.replace("FILE", "table.SUFFIX").replace("SUFFIX", suffix).split())
    if status:
        sys.exit(errors.getvalue())


def time_commands(n_rows: int, only: str) -> None:
    """Time the commands inside this process, which excludes import time."""
    X, labels, _ = generate_dataset(n_rows)
    suffixes = ("parquet", "csv", "xlsx")
    frame = INPUTS["Arrow"](X).append_column("y", [np.array(["low", "middle", "high"])[labels]])
    print_header(f"{n_rows:,} rows", *suffixes)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        paths = [f"table.{suffix}" for suffix in suffixes]
        print_times("write_table", [measure_seconds(tanoak.write_table, path, frame) for path in paths])
        print_times("read_table", [measure_seconds(tanoak.read_table, path) for path in paths])
        for command in COMMANDS:
            if only in command or command.startswith("fit"):
                times = [measure_seconds(run_command, command, suffix) for suffix in suffixes]
                print_times(f"tanoak {command.split()[0]}", times)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", help="the row counts to test")
    parser.add_argument("--only", default="", help="time the functions and commands that contain this text")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with Client(processes=False, n_workers=1, threads_per_worker=args.threads, dashboard_address=None):
        time_interfaces(args)


def time_interfaces(args: Namespace) -> None:
    # A warm-up run compiles the kernels.
    with contextlib.redirect_stdout(io.StringIO()):
        time_functions(100, args.threads, args.only)
        time_conversions(100, args.only)
        time_commands(100, args.only)
    for n_rows in args.rows or ((300,) if args.quick else (300, 20_000)):
        time_functions(n_rows, args.threads, args.only)
        print()
        time_conversions(n_rows, args.only)
        print()
        time_commands(n_rows, args.only)
        print()


if __name__ == "__main__":
    main()
