"""Measure how fit and predict scale with the number of threads, with 96 fully grown trees."""

from functools import partial

from benchmarks.gpu import iterate_datasets
from benchmarks.harness import create_argument_parser, measure_best_time, print_header, print_row
from tanoak import RandomForestClassifier


def main() -> None:
    args = create_argument_parser(__doc__).parse_args()
    thread_counts = sorted({1, min(4, args.threads), args.threads})
    print_header("rows x 28", "threads", "fit (s)", "speedup", "predict (s)", "speedup")
    for n_rows in (1000, 30_000) if args.quick else (1000, 30_000, 1_000_000):
        _, X, y = next(iterate_datasets(None, n_rows))
        X, y, baseline = X[:n_rows], y[:n_rows], None
        for n_threads in thread_counts:
            model = RandomForestClassifier(96, random_state=0, n_jobs=n_threads)
            # A small fit compiles or loads the kernels.
            model.fit(X[:1000], y[:1000]).predict(X[:1000])
            fit_seconds, _ = measure_best_time(partial(model.fit, X, y), repeats=3)
            predict_seconds, _ = measure_best_time(partial(model.predict, X), repeats=3)
            baseline = baseline or (fit_seconds, predict_seconds)
            fit_speedup, predict_speedup = baseline[0] / fit_seconds, baseline[1] / predict_seconds
            print_row([f"{n_rows:,}", n_threads, fit_seconds, fit_speedup, predict_seconds, predict_speedup])


if __name__ == "__main__":
    main()
