"""Compare AutoForest with default CatBoost, default LightGBM and a default random forest.

The error is 1 - accuracy or 1 - R2. Times are CPU seconds to fit on one thread. AutoForest was designed on
DESIGN_TABLES, and the figures in the docs are from REPORT_TABLES. It needs catboost and lightgbm installed.
"""

import statistics
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import tanoak
from benchmarks.harness import (
    create_argument_parser,
    get_estimator_class,
    is_regression,
    print_header,
    print_row,
    sample_table,
)
from tanoak.tables.encoding import UnseenCategoryWarning

DESIGN_TABLES = [
    "adult",
    "boiler_steam_zhengqi",
    "boston",
    "california_housing",
    "ccpp",
    "concrete",
    "credit_data",
    "diamonds",
    "ecoli",
    "electricity",
    "german_credit",
    "higgs_7500",
    "hpc_data",
    "ionosphere",
    "letters",
    "mlc_churn",
    "sacramento",
    "segment",
    "servo",
    "votes",
    "vowel",
    "wage",
]
REPORT_TABLES = [
    "ames",
    "bank_marketing",
    "banknote",
    "breast_cancer",
    "cells",
    "computers",
    "cps1988",
    "diabetes_pima",
    "flights",
    "gas_turbine_nox",
    "glass",
    "orange_juice",
    "titanic",
    "wa_churn",
]
PEERS = "CatBoost", "LightGBM", "RandomForest"
MAX_ROWS = 48_000
#: Lower limits, to bound CatBoost's time.
MAX_ROWS_BY_TABLE = {"letters": 6000, "diamonds": 15_000, "electricity": 24_000}
MIN_ROWS_FOR_SINGLE_SPLIT = 1400
MIN_PROBABILITY = 1e-15


class Scores(NamedTuple):
    #: Per test row. The mean is 1 - accuracy or 1 - R2.
    errors: np.ndarray
    #: Per test row; empty for regression.
    log_losses: np.ndarray
    fit_seconds: float


def load_table(directory: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return shuffled rows, and float targets or integer classes."""
    X, y = sample_table(directory, name, MAX_ROWS_BY_TABLE.get(name, MAX_ROWS), seed=1)
    return X.reset_index(drop=True), y.to_numpy(np.float64) if is_regression(y) else pd.factorize(y)[0]


def list_splits(row_count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    splits = list(KFold(3, shuffle=True, random_state=1).split(np.arange(row_count)))
    return splits if row_count < MIN_ROWS_FOR_SINGLE_SPLIT else splits[:1]


def create_model(name: str, X: pd.DataFrame, regression: bool) -> tuple[object, pd.DataFrame]:
    """Return a default model, and `X` with text in the form that the model treats as categorical."""
    text_columns = [column for column in X if X[column].dtype.kind not in "biuf"]
    if name == "CatBoost":
        import catboost

        model = get_estimator_class(regression, catboost, "CatBoost")(
            cat_features=text_columns, thread_count=1, verbose=False, allow_writing_files=False
        )
        return model, X.assign(**{column: X[column].astype(object).fillna("") for column in text_columns})
    if name == "LightGBM":
        import lightgbm

        model = get_estimator_class(regression, lightgbm, "LGBM")(n_jobs=1, verbose=-1)
        return model, X.astype(dict.fromkeys(text_columns, "category"))
    return get_estimator_class(regression, tanoak, name)(n_jobs=1, random_state=0), X


def evaluate_model(name: str, X: pd.DataFrame, y: np.ndarray) -> Scores:
    regression, splits = y.dtype.kind == "f", list_splits(len(y))
    errors, log_losses, seconds = [], [np.empty(0)], 0.0
    for train, test in splits:
        model, table = create_model(name, X, regression)
        seconds -= time.process_time()
        model.fit(table.iloc[train], y[train])
        seconds += time.process_time()
        if regression:
            errors.append((model.predict(table.iloc[test]) - y[test]) ** 2 / y.var())
            continue
        proba = np.zeros((len(test), y.max() + 1))
        proba[:, model.classes_] = model.predict_proba(table.iloc[test])
        errors.append(proba.argmax(axis=1) != y[test])
        # No model can predict a class that its training rows lack.
        true_proba = proba[np.arange(len(test)), y[test]][np.isin(y[test], y[train])]
        log_losses.append(-np.log(np.maximum(true_proba, MIN_PROBABILITY)))
    return Scores(np.concatenate(errors), np.concatenate(log_losses), seconds / len(splits))


def evaluate_cached(name: str, X: pd.DataFrame, y: np.ndarray, path: Path | None) -> Scores:
    """Read the scores from `path`, or compute and write them."""
    if path is not None and path.exists():
        with np.load(path) as stored:
            return Scores(stored["errors"], stored["log_losses"], float(stored["fit_seconds"]))
    scores = evaluate_model(name, X, y)
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **scores._asdict())
    return scores


def compute_ratios(scores: Scores, reference: Scores) -> tuple[float, float | None, float]:
    """Return the ratios of the error, the log loss and the time."""
    is_classification = len(scores.log_losses) > 0
    # Half a misclassification keeps the ratio finite and nonzero for a perfect classifier.
    smoothing = 0.5 * is_classification
    return (
        float((scores.errors.sum() + smoothing) / (reference.errors.sum() + smoothing)),
        float(scores.log_losses.sum() / reference.log_losses.sum()) if is_classification else None,
        scores.fit_seconds / reference.fit_seconds,
    )


def compute_z_score(errors: np.ndarray, reference: np.ndarray) -> float:
    differences = errors.astype(np.float64) - reference
    return float(differences.mean() / (differences.std() / len(differences) ** 0.5 or 1))


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--design", action="store_true", help="use DESIGN_TABLES")
    parser.add_argument("--only", nargs="+", help="table names")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--cache", type=Path, help="a directory that stores the peers' scores between runs")
    args = parser.parse_args()
    if args.directory is None:
        parser.error("the directory of tables is required")
    warnings.simplefilter("ignore", UnseenCategoryWarning)
    # Load the kernels of both tasks before timing.
    tanoak.AutoForestRegressor(effort=0.1).fit(*datasets.make_regression(50, 3))
    tanoak.AutoForestClassifier(effort=0.1).fit(*datasets.make_blobs(50))
    headings = [f"{metric} / {peer}" for peer in args.peers for metric in ("error", "log loss", "time")]
    print_header("table", "rows", "error", "seconds", *headings, f"z against {args.peers[-1]}")
    ratios = []
    names = args.only or (DESIGN_TABLES if args.design else REPORT_TABLES)
    for name in names[: 3 if args.quick else None]:
        X, y = load_table(args.directory, name)
        with threadpool_limits(1):
            scores = evaluate_model("AutoForest", X, y)
            references = [
                evaluate_cached(peer, X, y, args.cache and args.cache / f"{name}-{peer}.npz")
                for peer in args.peers
            ]
        ratios.append([ratio for reference in references for ratio in compute_ratios(scores, reference)])
        z_score = compute_z_score(scores.errors, references[-1].errors)
        cells = ["" if ratio is None else ratio for ratio in ratios[-1]]
        print_row([name, len(y), float(scores.errors.mean()), scores.fit_seconds, *cells, z_score])
    columns = (list(filter(None, column)) for column in zip(*ratios, strict=True))
    means = [statistics.geometric_mean(column) if column else "" for column in columns]
    print_row(["geometric mean", "", "", "", *means, ""])


if __name__ == "__main__":
    main()
