"""Open a partitioned table, and align its features, target and weights."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from tanoak._utils.typing import PathLike

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    from dask.delayed import Delayed
    from distributed import Client, Future

type DaskCollection = da.Array | dd.DataFrame | dd.Series

#: The target size of a partition in uncompressed bytes, as far as the Parquet row groups allow.
_PARQUET_BLOCK_BYTES = 2**24


class TableParts(NamedTuple):
    """Features, target and weights. Each is a Dask collection, column names, or one computed partition."""

    X: Any
    y: Any
    weights: Any


def is_collection(value: object) -> TypeGuard[DaskCollection]:
    """Return whether `value` is a Dask dataframe, series or array."""
    return hasattr(type(value), "to_delayed")


def is_partitioned(X: object) -> bool:
    """Return whether `X` is a Dask collection or a path."""
    return isinstance(X, str | os.PathLike) or is_collection(X)


def open_collection(X: PathLike | DaskCollection) -> DaskCollection:
    """Return a Dask dataframe, or a Dask array that is chunked only along rows."""
    if isinstance(X, str | os.PathLike):
        import dask.dataframe

        path = os.fspath(X)
        if "://" not in path:
            # The workers may have another working directory.
            path = str(Path(path).absolute())
        try:
            return dask.dataframe.read_parquet(
                path, split_row_groups="adaptive", blocksize=_PARQUET_BLOCK_BYTES
            )
        except ValueError as error:
            cause = str(error.__cause__ or error).rstrip(".")
            raise ValueError(f"Cannot read {path} as Parquet files that end in .parquet: {cause}.") from error
    return X.rechunk({1: -1}) if hasattr(X, "rechunk") and X.ndim > 1 else X


def open_table(X: PathLike | DaskCollection, y: object, weights: object) -> TableParts:
    """Open `X`, and verify that `y` and `weights` are column names or collections aligned with it."""
    X = open_collection(X)
    y = _align_argument(X, "y", y)
    return TableParts(X, y, None if weights is None else _align_argument(X, "sample_weight", weights))


def create_partition_tasks(table: TableParts) -> list["Delayed"]:
    """Return one task per partition, which reads it as `TableParts`."""
    import dask

    def split_argument(value: object) -> list[object]:
        if not is_collection(value):
            return [value for _ in range(table.X.npartitions)]
        if hasattr(value, "rechunk"):
            return list(value.to_delayed().ravel())
        # Full optimization fuses partitions by the number of columns read, which differs between X and y.
        return list(value.simplify().to_delayed(optimize_graph=False))

    return [dask.delayed(_resolve_columns)(*parts) for parts in zip(*map(split_argument, table), strict=True)]


def submit_per_partition(
    client: "Client",
    function: Callable[..., object],
    partitions: Sequence["Delayed"],
    *arguments: Sequence[object],
) -> list["Future"]:
    """Submit `function(partition, *items)`, given a sequence of one item per partition for each argument."""
    import dask

    tasks = [dask.delayed(function)(*items) for items in zip(partitions, *arguments, strict=True)]
    return list(client.compute(tasks))


def gather_table(client: "Client", table: TableParts) -> TableParts:
    """Load the full table into this process."""
    return _resolve_columns(
        *(client.compute(part).result() if is_collection(part) else part for part in table)
    )


def _get_column_names(value: object) -> list[str]:
    """Return the column names that `value` consists of, or an empty list if it is data."""
    items = value if isinstance(value, list) else [value]
    names = [item for item in items if isinstance(item, str)]
    return names if len(names) == len(items) else []


def _align_argument(X: DaskCollection, parameter: str, value: object) -> object:
    if (names := _get_column_names(value)) and hasattr(X, "columns"):
        if absent := [name for name in names if name not in X.columns]:
            raise ValueError(f"X has no column {absent[0]!r} for {parameter}. It has {list(X.columns)}.")
        return value
    if not is_collection(value):
        raise TypeError(
            f"With a partitioned X, {parameter} must be a Dask collection or a column name, "
            f"not a {type(value).__name__}."
        )
    collection = open_collection(value)
    if all(hasattr(array, "rechunk") and not np.isnan(array.shape[0]) for array in (X, collection)):
        if len(collection) != len(X):
            raise ValueError(f"X has {len(X):,} rows, but {parameter} has {len(collection):,}.")
        collection = collection.rechunk({0: X.chunks[0]})
    if collection.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions, but {parameter} has {collection.npartitions}. "
            "Use the same partitions for both."
        )
    return collection


def _resolve_columns(X: Any, *arguments: object) -> TableParts:
    """Replace column names in `arguments` by the columns, and drop those columns from `X`."""
    names = [name for value in arguments for name in _get_column_names(value)]
    resolved = [X[value] if _get_column_names(value) else value for value in arguments]
    return TableParts(X.drop(columns=names) if names else X, *resolved)
