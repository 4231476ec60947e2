"""Compare the test error, 1 - accuracy or 1 - R2, of the published methods and of a random forest."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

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
from tanoak import methods
from tanoak.tables.encoding import UnseenCategoryWarning

NamedTable = tuple[str, pd.DataFrame, pd.Series]
MIN_ROWS_FOR_SINGLE_SPLIT = 1500


def iterate_tables(directory: Path | None, max_rows: int) -> Iterator[NamedTable]:
    if directory is None:
        for name in "breast_cancer", "diabetes", "digits", "wine":
            yield name, *getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
        return
    for path in sorted(directory.glob("*.parquet")):
        yield path.stem, *sample_table(directory, path.stem, max_rows, seed=1)


def compute_error(model, X: pd.DataFrame, y: pd.Series) -> float:
    y_true = y.to_numpy(np.float64) if is_regression(y) else pd.factorize(y)[0]
    if len(y) < MIN_ROWS_FOR_SINGLE_SPLIT:
        splits = list(KFold(5, shuffle=True, random_state=1).split(y_true))
    else:
        splits = [next(KFold(3, shuffle=True, random_state=1).split(y_true))]
    losses = []
    for train, test in splits:
        model.fit(X.take(train, axis=0), y_true[train])
        residuals = model.predict(X.take(test, axis=0)) - y_true[test]
        losses.append(residuals**2 / y_true.var() if is_regression(y) else residuals != 0)
    return float(np.concatenate(losses).mean())


def compare_published_methods(tables: list[NamedTable], n_threads: int) -> None:
    print_header("table", "forest", "PCA-RF", "EN-RF", "EN-RF, tuned", "KM-FCM-RF")
    for name, X, y in tables:
        params = {"random_state": 0, "n_jobs": n_threads}
        get_class = partial(get_estimator_class, is_regression(y))
        models = [
            get_class(tanoak)(**params),
            get_class(methods, "PCAForest").as_published(cv=None, **params),
            get_class(methods, "AutoencoderForest").as_published(cv=None, **params),
            get_class(methods, "AutoencoderForest")(**params),
            get_class(methods, "FeatureClusterForest").as_published(cv=None, **params),
        ]
        print_row([name, *(compute_error(model, X, y) for model in models)])


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=6000, help="the maximum number of rows per table")
    parser.add_argument("--only", nargs="+", help="table names")
    args = parser.parse_args()
    tables = list(iterate_tables(args.directory, 300 if args.quick else args.rows))
    tables = [table for table in tables if not args.only or table[0] in args.only][
        : 3 if args.quick else None
    ]
    warnings.simplefilter("ignore", UnseenCategoryWarning)
    with threadpool_limits(args.threads):
        compare_published_methods(tables, args.threads)


if __name__ == "__main__":
    main()
