"""Distribute the trees of a forest over a Dask cluster."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tanoak._model.forest import Forest
from tanoak._utils.dask_tasks import count_cluster_threads, map_on_cluster, translate_worker_failures
from tanoak._utils.param_validation import is_integer
from tanoak._utils.progress import ProgressReporter
from tanoak._utils.typing import ColumnLike, PathLike, TableLike
from tanoak.distributed._memory import estimate_max_rows
from tanoak.distributed._partitions import create_partition_tasks, gather_table, is_partitioned, open_table
from tanoak.distributed._schema import summarize_table
from tanoak.distributed._shuffled_fit import fit_shuffled
from tanoak.distributed.connection import resolve_client
from tanoak.distributed.merging import concatenate_forests
from tanoak.estimators import BaseForest
from tanoak.estimators._fitting import finalize_fit, prepare_fit, validate_model_parameters
from tanoak.estimators._growth import ForestGrower

if TYPE_CHECKING:
    from distributed import Client

#: The limit on n_trees * n_rows of one task, which holds all of its trees in memory until it finishes.
_MAX_TREE_ROWS_PER_TASK = 2**22
_PROGRESS_INTERVAL_SECONDS = 30


def fit[Estimator: BaseForest](
    estimator: Estimator,
    X: TableLike | PathLike,
    y: ColumnLike | str,
    *,
    client: "Client | None" = None,
    sample_weight: ColumnLike | str | None = None,
    groups: ColumnLike | None = None,
    sample_rows: int | None = None,
    batches: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Estimator:
    """Fit a forest on a Dask cluster.

    For an in-memory table, or a partitioned table that fits on one worker, the model is bit-identical
    to that of ``estimator.fit``. For a larger table, each tree still learns from all rows, which are
    shuffled to the leaves of its first splits. ``oob_score_`` and ``calibrators_`` then come from up to
    100,000 rows.

    Parameters
    ----------
    estimator : tanoak forest
        The forest to fit in place.
    X : array-like, dataframe, Dask collection or path, of shape (n_samples, n_features)
        A path is a directory of Parquet files that the workers can read.
    y : array-like, Dask collection, str or list of str
        The target. If `X` is a Dask dataframe or a path, it may name one or more columns of `X`.
    client : dask.distributed.Client, optional
        By default, Dask's current client.
    sample_weight : array-like, Dask collection or str, optional
        The row weights, in any form that `y` accepts.
    groups : array-like of shape (n_samples,), optional
        As in ``estimator.fit``. It requires an in-memory `X`.
    sample_rows : int, optional
        The most rows of a partitioned table that a worker grows trees on at once. By default, it follows
        from the memory of the smallest worker.
    batches : int, optional
        The number of times that a partitioned table is shuffled. The trees of a batch share their first
        splits. By default, half the square root of `n_estimators` and at least 2, or 25
        for shallow trees.
    progress : callable, optional
        Called with the number of trees completed since the previous call. By default, a long fit reports
        its progress on standard error every 30 s.

    Returns
    -------
    estimator : tanoak forest
        The fitted `estimator`.
    """
    _validate_arguments(estimator, X, groups, {"sample_rows": sample_rows, "batches": batches})
    client, progress = resolve_client(client), progress or _create_progress_callback(estimator)
    if is_partitioned(X):
        table = open_table(X, y, sample_weight)
        partitions = create_partition_tasks(table)
        with translate_worker_failures():
            summary = summarize_table(client, partitions, estimator)
            if summary.row_counts.sum() > (
                sample_rows or estimate_max_rows(client, len(summary.schema.columns) + 1)
            ):
                fit_shuffled(client, estimator, partitions, summary, sample_rows, batches, progress)
                return estimator
            X, y, sample_weight = gather_table(client, table)

    assert not isinstance(X, os.PathLike)
    prepared = prepare_fit(estimator, X, y, sample_weight, groups)
    ranges = _split_tree_range(estimator.n_estimators, count_cluster_threads(client), len(prepared.data.y))
    forests = map_on_cluster(client, _grow_trees, prepared.grower, ranges)
    return finalize_fit(estimator, prepared, concatenate_forests(forests, estimator.n_estimators, progress))


def _grow_trees(grower: ForestGrower, trees: range) -> Forest:
    return grower.grow_trees(trees, 1)


def _create_progress_callback(estimator: BaseForest) -> Callable[[int], None]:
    template, tree_count = "grown {done} of {total} trees", estimator.n_estimators
    reporter = ProgressReporter(template, min_interval=_PROGRESS_INTERVAL_SECONDS)
    if estimator.verbose:
        reporter = ProgressReporter(template, step=1 if estimator.verbose > 1 else -(-tree_count // 10))
    return reporter.make_increment_callback(0, tree_count)


def _validate_arguments(estimator: object, X: object, groups: object, counts: dict[str, int | None]) -> None:
    if not isinstance(estimator, BaseForest):
        raise TypeError(
            f"{type(estimator).__name__} cannot be fitted on Dask: estimator must be a tanoak forest that "
            "classifies or regresses. Fit it on one machine."
        )
    validate_model_parameters(estimator)
    if estimator.warm_start and estimator.__sklearn_is_fitted__():
        raise ValueError(
            "warm_start=True is not supported on a cluster. "
            "Fit the new trees with another random_state, and call merge."
        )
    if is_partitioned(X) and groups is not None:
        raise ValueError("groups requires an in-memory X, because a group may span partitions.")
    for name, count in counts.items():
        if count is not None and not (is_integer(count) and count > 0):
            raise ValueError(f"{name} must be a positive integer, got {count!r}.")
        if count is not None and not is_partitioned(X):
            raise ValueError(f"{name}={count} requires X to be a Dask collection or a directory.")


def _split_tree_range(n_trees: int, n_threads: int, n_rows: int) -> Iterator[range]:
    """Use guided self-scheduling: large tasks first for low overhead, small ones last for load balance."""
    start = 0
    while start < n_trees:
        size = max(1, min((n_trees - start) // (4 * n_threads), _MAX_TREE_ROWS_PER_TASK // n_rows))
        yield range(start, start + size)
        start += size
