"""Time `device="cuda"` against the CPU path, from host arrays to host results, with 100 fully grown trees."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    create_argument_parser,
    get_estimator_class,
    measure_best_time,
    print_header,
    print_row,
    read_table,
)


def iterate_datasets(directory: Path | None, n_rows: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows + n_rows // 4, 28), np.float32)
    signal = X[:, :7].sum(axis=1) / 2 + X[:, 7] * X[:, 8] + np.sin(2 * X[:, 9]) + rng.normal(size=len(X))
    yield "continuous, 2 classes", X, (signal > 0).astype(int)
    for name in ("covertype", "mnist") if directory else ():
        frame, target = read_table(directory, name)
        order = rng.permutation(len(frame))[: len(X)]
        yield name, frame.to_numpy(np.float32)[order], target.to_numpy()[order]
    yield "continuous, regression", X[: len(X) // 5], signal[: len(X) // 5]


def measure_model(model, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> tuple[float, float, float]:
    """Return the seconds to fit 80% of the rows, the seconds to predict `queries`, and the test score."""
    n_train = len(X) * 4 // 5
    # A small fit compiles or loads the kernels.
    model.fit(X[:2000], y[:2000]).predict(X[:2000])
    fit_seconds, _ = measure_best_time(lambda: model.fit(X[:n_train], y[:n_train]), repeats=3, budget=4)
    predict_seconds, _ = measure_best_time(lambda: model.predict(queries), repeats=3, budget=4)
    return fit_seconds, predict_seconds, float(model.score(X[n_train:], y[n_train:]))


def measure_resident_prediction(model, queries: np.ndarray) -> float:
    """Return the seconds to predict `queries` when they are already on the GPU."""
    import cupy

    device_queries = cupy.asarray(queries)
    return measure_best_time(lambda: model.predict(device_queries), repeats=3, budget=4)[0]


def main() -> None:
    args = create_argument_parser(__doc__).parse_args()
    n_rows = 100_000 if args.quick else 1_000_000
    steps = [f"{step} {column}" for step in ("fit", "predict") for column in ("CPU s", "GPU s", "ratio")]
    print_header("table", "rows x features", *steps, "ratio, rows on the GPU", "score CPU", "score GPU")
    for name, X, y in iterate_datasets(args.directory, n_rows):
        model = get_estimator_class(y.dtype.kind == "f")(100, random_state=0, n_jobs=args.threads)
        queries = X[np.arange(n_rows) % len(X)]
        cpu, gpu = (
            measure_model(model.set_params(device=device), X, y, queries) for device in ("cpu", "cuda")
        )
        times = [
            value for step in (0, 1) for value in (cpu[step], gpu[step], round(cpu[step] / gpu[step], 1))
        ]
        resident_ratio = round(cpu[1] / measure_resident_prediction(model, queries), 1)
        print_row([name, f"{len(X) * 4 // 5:,} x {X.shape[1]}", *times, resident_ratio, cpu[2], gpu[2]])


if __name__ == "__main__":
    main()
