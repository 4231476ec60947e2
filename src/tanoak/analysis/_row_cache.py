"""Reuse a forest's predictions for the rows of a sparse table that a permutation leaves unchanged."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from tanoak._utils.arrays import Array
from tanoak.analysis._table_edits import NativeTable
from tanoak.estimators import BaseTreeModel

type _Predict = Callable[[NativeTable], Array]


def cache_row_predictions(estimator: BaseEstimator, table: NativeTable) -> BaseEstimator:
    """Return an equivalent of `estimator` that traverses only the rows that differ from those of `table`."""
    if not (sparse.issparse(table) and isinstance(estimator, BaseTreeModel)):
        return estimator
    cached: Any = copy.copy(estimator)
    cached.predict = _cache_rows(estimator.predict, table)
    if hasattr(estimator, "predict_proba") and estimator.n_outputs_ == 1:
        cached.predict_proba = _cache_rows(estimator.predict_proba, table)
    return cached


def _cache_rows(predict: _Predict, table: NativeTable) -> _Predict:
    predict_table = cache(lambda: predict(table))

    def predict_changed_rows(X: NativeTable, *args: object, **kwargs: object) -> Array:
        if args or kwargs or not sparse.issparse(X) or X.shape != table.shape:
            return predict(X, *args, **kwargs)
        X, predictions = X.tocsr(), predict_table().copy()
        if len(rows := np.unique((table != X).nonzero()[0])):
            predictions[rows] = predict(X[rows])
        return predictions

    # scikit-learn's scorers interpret a prediction by the name of its method.
    predict_changed_rows.__name__ = predict.__name__
    return predict_changed_rows
