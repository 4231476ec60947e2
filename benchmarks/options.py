"""Time each option against scikit-learn with the same option, and ID3 and C4.5 against tanoak's own CART."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.ensemble
import sklearn.tree
from scipy import sparse

import tanoak
from benchmarks.harness import (
    create_argument_parser,
    encode_ordinal,
    measure_best_time,
    measure_peak_memory,
    print_header,
    print_row,
    read_table,
)

#: A label, the estimator's class name, its parameters, and the dataset's name.
OptionCase = tuple[str, str, dict[str, object], str]
Datasets = dict[str, tuple[np.ndarray, np.ndarray]]


def load_datasets(directory: Path | None, n_rows: int) -> Datasets:
    """Return a dataset for each target type: from `directory` if given, and otherwise synthetic."""
    rng = np.random.default_rng(0)
    if directory:
        frames = [read_table(directory, name) for name in ("letters", "california_housing")]
        classification, regression = ((encode_ordinal(X)[:n_rows], np.asarray(y)[:n_rows]) for X, y in frames)
    else:
        X = rng.normal(size=(n_rows, 16))
        signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(3 * X[:, 3]) + rng.normal(0, 0.5, n_rows)
        classification, regression = (X, np.digitize(signal, [-1, 0, 1])), (X[:, :8], signal - signal.min())
    X, y = regression
    return {
        "classification": classification,
        "regression": regression,
        "missing": (np.where(rng.random(X.shape) < 0.1, np.nan, X), y),
        "multioutput": (X[:, 1:], np.column_stack([y, X[:, 0], y * X[:, 0]])),
        "multilabel": (X[:, 1:], np.column_stack([y > np.median(y), X[:, 0] > np.median(X[:, 0])])),
    }


def generate_sparse_dataset(n_rows: int) -> tuple[sparse.csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_rows // 2), density=0.001, format="csr", dtype=np.float32, rng=rng)
    return X, X @ rng.normal(size=X.shape[1]) > 0


def iterate_cases() -> Iterator[OptionCase]:
    classifier, regressor = "RandomForestClassifier", "RandomForestRegressor"
    for task, dataset in ("Classifier", "classification"), ("Regressor", "regression"):
        for family in "RandomForest", "ExtraTrees", "DecisionTree":
            yield family + task, family + task, {}, dataset
    for name, dataset, params in (
        (classifier, "classification", {"criterion": "entropy"}),
        (regressor, "regression", {"criterion": "poisson"}),
        (regressor, "regression", {"criterion": "absolute_error"}),
        (classifier, "classification", {"max_depth": 8}),
        (regressor, "regression", {"min_samples_leaf": 5}),
        (regressor, "regression", {"min_samples_split": 20}),
        (regressor, "regression", {"min_weight_fraction_leaf": 0.001}),
        (regressor, "regression", {"min_impurity_decrease": 1e-4}),
        (regressor, "regression", {"max_leaf_nodes": 200}),
        (regressor, "regression", {"ccp_alpha": 1e-4}),
        (regressor, "regression", {"monotonic_cst": [1] + [0] * 7}),
        (classifier, "classification", {"max_samples": 0.3}),
        (classifier, "classification", {"bootstrap": False}),
        (classifier, "classification", {"class_weight": "balanced"}),
        (classifier, "classification", {"class_weight": "balanced_subsample"}),
        (classifier, "classification", {"oob_score": True}),
    ):
        yield next(f"{key}={value!r}" for key, value in params.items()), name, params, dataset
    yield "missing values", regressor, {}, "missing"
    yield "three numeric outputs", regressor, {}, "multioutput"
    yield "two label outputs", classifier, {}, "multilabel"


def create_model_pair(name: str, params: dict[str, object], n_trees: int, n_threads: int) -> list:
    """Return tanoak's estimator and scikit-learn's, with the same parameters."""
    is_tree = name.startswith("Decision")
    forest_params = {} if is_tree else {"n_estimators": n_trees, "n_jobs": n_threads}
    libraries = tanoak, sklearn.tree if is_tree else sklearn.ensemble
    return [getattr(library, name)(random_state=0, **forest_params, **params) for library in libraries]


def compare_models(label: str, models: list, X: np.ndarray | sparse.csr_array, y: np.ndarray) -> None:
    n_train = X.shape[0] * 4 // 5
    models[0].fit(X[:200], y[:200]).predict(X[:200])  # Loads the kernels.
    X_train, y_train, X_test = X[:n_train], y[:n_train], X[n_train:]
    fit_times = [measure_best_time(partial(model.fit, X_train, y_train), 3, 0.3)[0] for model in models]
    predict_times = [measure_best_time(partial(model.predict, X_test), 3, 0.1)[0] for model in models]
    scores = [float(model.score(X_test, y[n_train:])) for model in models]
    ratios = [peer_seconds / seconds for seconds, peer_seconds in (fit_times, predict_times)]
    print_row([label, fit_times[0], *ratios, *scores])


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", default="", help="run the options whose label contains this text")
    args = parser.parse_args()
    n_rows, n_trees = (8_000, 10) if args.quick else (20_000, 50)
    warnings.filterwarnings("ignore", ".*(never out of bag|do not have OOB)")
    datasets = load_datasets(args.directory, n_rows)

    print_header("option", "fit (s)", "fit ratio", "predict ratio", "score", "peer's score")
    for label, name, params, dataset in iterate_cases():
        if args.only in label:
            compare_models(label, create_model_pair(name, params, n_trees, args.threads), *datasets[dataset])
    if args.only in "sparse":
        X, y = generate_sparse_dataset(20_000 if args.quick else 100_000)
        models = create_model_pair("RandomForestClassifier", {}, 2 * args.threads, args.threads)
        models[0].fit(X[:200], y[:200])
        megabytes, _ = measure_peak_memory(partial(models[0].fit, X, y))
        compare_models(f"sparse {X.shape[0]:,} x {X.shape[1]:,}", models, X, y)
        print(
            f"\nThe sparse fit's peak: {megabytes:.0f} MB, {megabytes * 1e6 / X.nnz:.0f} bytes per non-zero."
        )

    if args.only in "algorithms":
        print()
        print_header("algorithm", "fit (s)", "ratio to CART")
        seconds, (X, y) = {}, datasets["classification"]
        for algorithm, decimals in ("cart", None), ("id3", 1), ("c45", None):
            params = {"algorithm": algorithm, "decimals": decimals, "n_jobs": args.threads}
            model = tanoak.RandomForestClassifier(n_trees, random_state=0, **params).fit(X, y)
            seconds[algorithm], _ = measure_best_time(partial(model.fit, X, y))
            print_row([algorithm, seconds[algorithm], seconds[algorithm] / seconds["cart"]])


if __name__ == "__main__":
    main()
