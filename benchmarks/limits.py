"""Measure one-row latency, scaling with rows, speed against fastforest, and compile time."""

import os
import subprocess
import sys
import tempfile
import timeit
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from benchmarks.harness import create_argument_parser, measure_best_time, print_header, print_row
from benchmarks.peers import compute_score, create_forest
from benchmarks.tables import BenchmarkDataset, generate_continuous_dataset, load_dataset
from tanoak.analysis import staged_predict
from tanoak.export import from_sklearn


def measure_latency(predict: Callable, rows: list, repeats: int) -> float:
    """Return the microseconds per row."""
    times = timeit.repeat(lambda: [predict(row) for row in rows], number=1, repeat=repeats)
    return min(times) / len(rows) * 1e6


def benchmark_one_row(args: Namespace) -> None:
    import onnxruntime
    from skl2onnx import to_onnx

    print_header("table", "array (us)", "ONNX Runtime ratio", "DataFrame (us)", "scikit-learn ratio")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for name in ("sonar", "ccpp", "letters", "bank_marketing") if args.directory else ("gaps",):
        train, test = load_dataset(args.directory, name).split_train_test()
        columns = [f"x{index}" for index in range(train.X.shape[1])]
        peer = create_forest("scikit-learn", train, 100, args.threads)
        peer.fit(pd.DataFrame(train.X, columns=columns), train.y).set_params(n_jobs=None)
        # All three libraries run the same trees, on a different row in each call.
        model, rows = from_sklearn(peer), [row[None].astype(np.float32) for row in test.X[:200]]
        graph = to_onnx(peer, rows[0], options=None if train.is_regression else {"zipmap": False})
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
        frames = [pd.DataFrame(row, columns=columns) for row in rows]
        frame_latency = measure_latency(model.predict, frames, 5)
        frame_ratio = measure_latency(peer.predict, frames[:10], 3) / frame_latency
        del peer.feature_names_in_
        array_latency = measure_latency(from_sklearn(peer).predict, rows, 20)
        onnx_latency = measure_latency(lambda row, run=session.run: run(None, {"X": row}), rows, 20)
        print_row([name, array_latency, onnx_latency / array_latency, frame_latency, frame_ratio])


def measure_fit_time(n_rows: int, n_trees: int, n_threads: int) -> float:
    dataset = generate_continuous_dataset(n_rows)
    model = create_forest("tanoak", dataset, n_trees, n_threads)
    return measure_best_time(partial(model.fit, dataset.X, dataset.y), 3, 3)[0]


def benchmark_scaling(args: Namespace) -> None:
    print_header("rows", "trees", "fit (s)", "ratio to a tenth of the rows")
    measure_fit_time(1000, 1, 1)
    previous_seconds = np.nan
    for n_rows in (10_000, 100_000) if args.quick else (100_000, 1_000_000, 10_000_000):
        seconds = measure_fit_time(n_rows, 8, args.threads)
        print_row([f"{n_rows:,}", 8, seconds, seconds / previous_seconds])
        previous_seconds = seconds


def benchmark_fastforest(args: Namespace) -> None:
    """Tune on a validation split, then time the fewest trees that match fastforest's test score."""
    print_header("table", "parameters", "fastforest (s)", "its score", "fraction of its time", "score")
    names = "letters", "adult", "california_housing", "gas_turbine_nox", "electricity", "covertype"
    for name in names if args.directory else ("two_valued",):
        train, test = load_dataset(args.directory, name).split_train_test()
        peer_seconds, peer_score = run_fastforest(train, test)
        model = create_forest("tanoak", train, 200 if len(train.y) < 100_000 else 40, args.threads)
        params = find_best_params(model, *train.split_train_test())
        stages = staged_predict(model.set_params(**params).fit(train.X, train.y), test.X)
        # Use the count after the last lower score, since an earlier count may match by chance.
        lower_stages = np.flatnonzero([compute_score(test, y_pred) < peer_score for y_pred in stages])
        params["n_estimators"] = min(model.n_estimators, int(lower_stages.max(initial=-1)) + 2)
        seconds, _ = measure_best_time(partial(model.set_params(**params).fit, train.X, train.y), 5, 2)
        score = compute_score(test, model.predict(test.X))
        print_row([name, params, peer_seconds, peer_score, seconds / peer_seconds, score])


def run_fastforest(train: BenchmarkDataset, test: BenchmarkDataset) -> tuple[float, float]:
    """Return fastforest's fit time in seconds and its test score."""
    script = Path(__file__).with_name("fastforest_peer.py").resolve()
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.npz"), Path(directory, "output.npz")
        np.savez(
            input_path, X_train=train.X, y_train=train.y, X_test=test.X, is_regression=train.is_regression
        )
        # A pyenv shim runs only the version that PYENV_VERSION or .python-version selects.
        environment = os.environ | {"PYENV_VERSION": "3.13"}
        command = ["uv", "run", "--quiet", "--python", "3.13", "--script", script, input_path, output_path]
        subprocess.run(command, env=environment, check=True)
        with np.load(output_path) as result:
            return float(result["fit_seconds"]), compute_score(test, result["y_pred"])


def find_best_params(model, train: BenchmarkDataset, validation: BenchmarkDataset) -> dict:
    def score_params(params: dict) -> float:
        candidate = clone(model).set_params(n_estimators=model.n_estimators // 3, **params)
        return compute_score(validation, candidate.fit(train.X, train.y).predict(validation.X))

    grid = {"max_features": ["sqrt", 0.5], "min_samples_leaf": [1, 3, 8], "bootstrap": [True, False]}
    return max(ParameterGrid(grid), key=score_params)


def benchmark_first_compile(args: Namespace) -> None:
    script = "import tanoak; tanoak.RandomForestClassifier().fit([[0], [1], [2]], [0, 1, 1]).predict([[1]])"
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"TANOAK_CACHE_DIR": cache_directory}
        run_script = partial(subprocess.run, [sys.executable, "-c", script], env=environment)
        cold, warm = measure_best_time(run_script, 1)[0], measure_best_time(run_script, 1)[0]
    print(f"Fit and predict in a new process: {cold:.1f} s with an empty cache, then {warm:.1f} s.")


BENCHMARKS = {
    "one_row": benchmark_one_row,
    "scaling": benchmark_scaling,
    "fastforest": benchmark_fastforest,
    "first_compile": benchmark_first_compile,
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    args = parser.parse_args()
    for name in args.only:
        BENCHMARKS[name](args)
        print()


if __name__ == "__main__":
    main()
