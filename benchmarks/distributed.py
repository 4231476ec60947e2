"""Compare two single-threaded Dask workers with two local threads, and fit a table larger than memory."""

import logging
import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from sklearn.base import clone

import tanoak
from benchmarks.harness import (
    create_argument_parser,
    measure_best_time,
    measure_peak_memory,
    print_header,
    print_row,
    sample_table,
)
from tanoak import distributed

WORKER_MB = 600
COLUMN_COUNT, ROWS_PER_FILE = 100, 20_000


def generate_table(n_rows: int, n_columns: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + 0.5 * rng.normal(size=n_rows)
    return pd.DataFrame(X).add_prefix("x").assign(target=signal > 0)


def start_cluster(memory_limit: str) -> LocalCluster:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    return LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=memory_limit, **options)


def benchmark_overhead(n_rows: int, n_trees: int) -> None:
    table = generate_table(n_rows, 28, 0)
    X, y = table.iloc[:, :-1], table["target"]
    model = tanoak.RandomForestClassifier(n_trees, n_jobs=2, random_state=0)
    with start_cluster("auto") as cluster, Client(cluster) as client:
        # Load the kernels in this process and in the workers before timing.
        clone(model).fit(X[:2000], y[:2000])
        distributed.fit(clone(model), X[:2000], y[:2000], client=client)
        seconds, _ = measure_best_time(lambda: len(distributed.fit(clone(model), X, y, client=client)), 1)
    local_seconds, _ = measure_best_time(lambda: len(clone(model).fit(X, y)), 1)
    print_header("rows x columns", "trees", "two threads, s", "two workers, s", "ratio")
    print_row([f"{n_rows:,} x 28", n_trees, local_seconds, seconds, seconds / local_seconds])


def write_table(directory: Path, file_count: int) -> float:
    """Write files of one class each, as in a table sorted by its target. Return the total in MB."""
    directory.mkdir()
    for seed in range(1, file_count // 2 + 1):
        for label, rows in generate_table(2 * ROWS_PER_FILE, COLUMN_COUNT, seed).groupby("target"):
            path = directory / f"{label}-{seed:04}.parquet"
            rows.to_parquet(path, index=False, compression=None, use_dictionary=False)
    return sum(path.stat().st_size for path in directory.iterdir()) / 1e6


def measure_processor_time(includes_workers: bool = True) -> float:
    """Return the processor seconds of this process, which has the scheduler, and of its workers."""
    process = psutil.Process()
    workers = process.children(recursive=True) if includes_workers else []
    return sum(sum(item.cpu_times()[:4]) for item in [process, *workers])


def fit_in_memory(model: tanoak.RandomForestClassifier, directory: Path) -> tanoak.RandomForestClassifier:
    """Read the files into one array, which takes far less memory and time than one dataframe."""
    paths = sorted(directory.iterdir())
    bounds = np.cumsum([0, *(pq.read_metadata(path).num_rows for path in paths)])
    X, y = np.empty((bounds[-1], COLUMN_COUNT), order="F"), np.empty(bounds[-1], bool)
    for path, (start, stop) in zip(paths, pairwise(bounds), strict=True):
        frame = pd.read_parquet(path)
        y[start:stop] = frame.pop("target")
        X[start:stop] = frame
    return model.fit(pd.DataFrame(X, columns=frame.columns, copy=False), y)


def benchmark_larger_than_memory(file_count: int, tree_count: int) -> None:
    """Fit a table on memory-limited workers and in memory, and a tenth of it on the workers."""
    model = tanoak.RandomForestClassifier(tree_count, min_samples_leaf=5, n_jobs=2, random_state=0)
    test = generate_table(50_000, COLUMN_COUNT, 0)

    def report_fit(name: str, megabytes: float, fit_model: Callable) -> None:
        start = measure_processor_time()
        peak_megabytes, (seconds, fitted) = measure_peak_memory(lambda: measure_best_time(fit_model, 1))
        processor_seconds, row_count = measure_processor_time() - start, fitted.forest_.arrays.weight[0]
        sizes = f"{row_count:,.0f}", round(megabytes)
        score = fitted.score(test, test["target"])
        print_row([name, *sizes, seconds, processor_seconds, round(peak_megabytes), score])

    with tempfile.TemporaryDirectory() as directory:
        small, large = Path(directory, "small"), Path(directory, "large")
        sizes = {small: write_table(small, max(2, file_count // 10)), large: write_table(large, file_count)}
        print(f"\n2 workers of {WORKER_MB} MB; {tree_count} trees.\n")
        print_header("fit", "rows", "MB", "seconds", "processor seconds", "client peak MB", "accuracy")
        with start_cluster(f"{WORKER_MB}MB") as cluster, Client(cluster) as client:
            process_ids = set(client.run(os.getpid).values())
            # Load the kernels before timing.
            distributed.fit(
                clone(model), dd.from_pandas(test[:2000], 2), "target", client=client, sample_rows=1000
            )
            for path, megabytes in sizes.items():
                report_fit(
                    "cluster",
                    megabytes,
                    partial(distributed.fit, clone(model), path, "target", client=client),
                )
            restart_count = len(process_ids - set(client.run(os.getpid).values()))
        report_fit("in memory", sizes[large], partial(fit_in_memory, clone(model), large))
        print(f"\nWorkers restarted: {restart_count}.")


def benchmark_covertype(directory: Path, tree_count: int) -> None:
    """Fit four fifths of covertype, sorted by class, with 25,000 rows on a worker at a time."""
    X, y = sample_table(directory, "covertype", 10**6)
    test_count = len(y) // 5
    train = X.assign(target=y)[test_count:].sort_values("target", ignore_index=True)
    model = tanoak.RandomForestClassifier(tree_count, oob_score=True, n_jobs=1, random_state=0)
    print_header("fit", "processor seconds", "out-of-bag accuracy", "held-out accuracy")
    with (
        tempfile.TemporaryDirectory() as output_directory,
        start_cluster("2GB") as cluster,
        Client(cluster) as client,
    ):
        path, small_path = Path(output_directory, "all.parquet"), Path(output_directory, "small.parquet")
        train.to_parquet(path, index=False, row_group_size=20_000)
        train[::15].to_parquet(small_path, index=False, row_group_size=20_000)

        def fit_locally(source: Path) -> None:
            table = pd.read_parquet(source)
            model.fit(table[X.columns], table["target"])

        fit_on_cluster = partial(distributed.fit, model, y="target", client=client, sample_rows=25_000)
        for name, fit_file in {"in memory": fit_locally, "cluster": fit_on_cluster}.items():
            # Load the kernels before timing.
            fit_file(small_path)
            start = measure_processor_time(name == "cluster")
            fit_file(path)
            seconds = measure_processor_time(name == "cluster") - start
            print_row([name, seconds, model.oob_score_, model.score(X[:test_count], y[:test_count])])


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", choices=["overhead", "covertype", "large"], help="run one benchmark")
    parser.add_argument("--trees", type=int, help="by default 500 for the overhead, and 16 for the others")
    args = parser.parse_args()
    if args.only == "covertype" and not args.directory:
        parser.error("--only covertype needs the directory with covertype.parquet")
    if args.only in (None, "covertype") and args.directory:
        benchmark_covertype(args.directory, args.trees or 16)
    if args.only in (None, "overhead"):
        benchmark_overhead(50_000 if args.quick else 500_000, args.trees or 500)
    if args.only in (None, "large"):
        benchmark_larger_than_memory(20 if args.quick else 302, args.trees or 16)


if __name__ == "__main__":
    main()
