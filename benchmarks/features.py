"""Time the autoencoder against scikit-learn's MLPRegressor, and fuzzy C-means against scikit-fuzzy."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

from benchmarks.harness import create_argument_parser, measure_best_time, print_header, print_row, read_table
from tanoak.features import FuzzyCMeans, SparseDenoisingAutoencoder

EPOCHS = 3
ITERATIONS = 20
#: Rows, columns, clusters and fuzzifier.
FUZZY_CASES = (2000, 4, 3, 2), (50_000, 10, 8, 2), (7129, 72, 60, 1.1), (7129, 72, 60, 1.3)


def load_images(directory: Path | None, n_rows: int) -> np.ndarray:
    """Return MNIST, or without a `directory` scikit-learn's digits upsampled to 28 x 28."""
    if directory:
        return read_table(directory, "mnist")[0].to_numpy()[:n_rows].astype(np.float32) / 255
    digits = load_digits().images.repeat(4, axis=1).repeat(4, axis=2)[:, 2:-2, 2:-2]
    return np.resize(digits.reshape(-1, 784), (n_rows, 784)).astype(np.float32) / 16


def benchmark_autoencoder(X: np.ndarray) -> None:
    """Both train the same float32 layers with Adam. tanoak also scales, adds noise and penalizes the code."""
    print_header("layers", "batch", "tanoak s/epoch", "MLPRegressor s/epoch", "ratio")
    for width, batch in (256, 200), (256, 64), (784, 200):
        models = (
            SparseDenoisingAutoencoder(width, batch_size=batch, max_epochs=EPOCHS, early_stopping=False),
            MLPRegressor(hidden_layer_sizes=width, activation="logistic", batch_size=batch, max_iter=EPOCHS),
        )
        times = [measure_best_time(partial(model.fit, X, X))[0] / EPOCHS for model in models]
        print_row([f"784-{width}-784", batch, *times, times[1] / times[0]])


def benchmark_fuzzy_c_means() -> None:
    """Both run the same number of iterations."""
    import skfuzzy

    print_header("rows x columns", "clusters", "m", "tanoak s", "scikit-fuzzy s", "ratio")
    for n_rows, n_columns, n_clusters, fuzzifier in FUZZY_CASES:
        X = make_blobs(n_rows, n_columns, centers=n_clusters, cluster_std=12, random_state=0)[0]
        model = FuzzyCMeans(n_clusters, fuzzifier=fuzzifier, max_iter=ITERATIONS, tol=0, random_state=0)
        seconds, _ = measure_best_time(partial(model.fit, X))
        fit_peer = partial(skfuzzy.cmeans, X.T, n_clusters, fuzzifier, 0, model.n_iter_, seed=0)
        times = seconds, measure_best_time(fit_peer)[0]
        print_row([f"{n_rows:,} x {n_columns}", n_clusters, fuzzifier, *times, times[1] / times[0]])


def main() -> None:
    args = create_argument_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(args.threads):
        benchmark_autoencoder(load_images(args.directory, 10_000 if args.quick else 60_000))
        print()
        benchmark_fuzzy_c_means()


if __name__ == "__main__":
    main()
