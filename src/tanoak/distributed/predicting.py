"""Predict on a Dask cluster, one partition at a time."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from tanoak._utils.arrays import Array
from tanoak._utils.dask_tasks import OpaqueValue, count_cluster_threads, map_on_cluster, submit_value
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import PathLike, SupportsShape, TableLike
from tanoak.distributed._partitions import DaskCollection, is_partitioned, open_collection
from tanoak.distributed.connection import resolve_client
from tanoak.estimators._families import reject_family
from tanoak.tables.encoding._sparse import convert_to_compressed

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client, Future

_MAX_ROWS_PER_TASK = 100_000


def predict(
    model: BaseEstimator, X: TableLike | PathLike, *, client: "Client | None" = None, method: str = "predict"
) -> Array | DaskCollection:
    """Predict on a Dask cluster. The model is sent to each worker once.

    Parameters
    ----------
    model : estimator
        A fitted estimator.
    X : array-like, dataframe, Dask collection or path, of shape (n_samples, n_features)
        A path is a directory of Parquet files that the workers can read.
    client : dask.distributed.Client, optional
        By default, Dask's current client.
    method : str, default="predict"
        The method of `model` to call, such as ``"predict_proba"``. The results of multiple outputs are
        concatenated along columns.

    Returns
    -------
    y_pred : ndarray or Dask collection of shape (n_samples,) or (n_samples, n_columns)
        An array for an in-memory `X`, and otherwise a lazy collection with the partitions of `X`. For a Dask
        dataframe or a path, it is a series named ``prediction`` or a dataframe, with the index of `X`.
    """
    check_is_fitted(model)
    reject_family(model, "a Dask cluster", "Predict without one.")
    if not callable(getattr(model, method, None)):
        raise ValueError(f"method={method!r} is not a method of {type(model).__name__}.")
    client = resolve_client(client)
    if not is_partitioned(X):
        return _predict_in_memory(client, method, model, X)

    collection, model_future = open_collection(X), submit_value(client, model)
    empty = _infer_empty_result(client, method, model_future, collection)
    arguments = method, OpaqueValue(empty)
    if hasattr(collection, "map_blocks"):
        chunks = (collection.chunks[0], *((size,) for size in empty.shape[1:]))
        drop_axis = [] if empty.ndim == 2 else [1]
        return collection.map_blocks(
            _predict_block, model_future, *arguments, chunks=chunks, drop_axis=drop_axis, meta=empty
        )
    has_class_columns = method.endswith("proba") and np.ndim(model.classes_[0]) == 0
    columns = model.classes_.tolist() if has_class_columns else None
    meta = _predict_frame(collection._meta, model, *arguments, columns)
    return collection.map_partitions(_predict_frame, model_future, *arguments, columns, meta=meta)


def _predict_in_memory(client: "Client", method: str, model: BaseEstimator, X: Any) -> Array:
    X = convert_to_compressed(X).tocsr() if issparse(X) else X
    if not (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)):
        return _call_method(method, model, X)
    chunk_size = min(n_rows // count_cluster_threads(client) + 1, _MAX_ROWS_PER_TASK)
    chunks = (_safe_indexing(X, rows) for rows in split_range(n_rows, chunk_size))
    return np.concatenate(
        list(map_on_cluster(client, functools.partial(_call_method, method), model, chunks))
    )


def _call_method(method: str, model: BaseEstimator, X: TableLike) -> Array:
    result = getattr(model, method)(X)
    return np.hstack(result) if isinstance(result, list) else np.asarray(result)


def _infer_empty_result(client: "Client", method: str, model: "Future", X: DaskCollection) -> Array:
    """Predict the first row, to get the result's dtype and width and to report invalid columns eagerly."""
    import dask

    for partition in np.ravel(X.to_delayed()) if hasattr(X, "map_blocks") else X.to_delayed():
        first_row = client.compute(dask.delayed(_take_first_row)(partition)).result()
        if first_row.shape[0]:
            future = client.submit(functools.partial(_call_method, method), model, first_row, pure=False)
            return np.asarray(future.result())[:0]
    raise ValueError("X has no rows.")


def _take_first_row(partition: SupportsShape) -> object:
    return _safe_indexing(partition, slice(0, 1))


def _predict_block(
    block: SupportsShape, model: BaseEstimator, method: str, empty: OpaqueValue[Array]
) -> Array:
    return _call_method(method, model, block) if block.shape[0] else empty.value


def _predict_frame(
    partition: "pd.DataFrame",
    model: BaseEstimator,
    method: str,
    empty: OpaqueValue[Array],
    columns: list[object] | None,
) -> "pd.DataFrame | pd.Series":
    import pandas as pd

    result = _predict_block(partition, model, method, empty)
    if result.ndim == 2:
        return pd.DataFrame(result, partition.index, columns)
    labels = getattr(model, "classes_", [None])
    is_text = result.dtype.kind in "OU" and all(isinstance(label, str) for label in labels)
    return pd.Series(result, partition.index, "str" if is_text else None, "prediction")
