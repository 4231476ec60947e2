"""Fit a forest on a directory of Parquet files, which may be larger than the memory of any one machine."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tanoak._utils.dask_tasks import translate_worker_failures
from tanoak.analysis.data_check import DataCheck
from tanoak.distributed._memory import estimate_max_rows
from tanoak.distributed.connection import resolve_client
from tanoak.tables._dataset import read_dataset
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._readers.parquet import find_parquet_parts, list_parquet_chunks
from tanoak.tables._schema.paired_target import validate_paired_roles
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._parquet_chunks import (
    IndexedChunk,
    sample_chunks,
    wrap_table,
)
from tanoak.workflows._parquet_fit import DirectoryFitter, create_preparer
from tanoak.workflows.data_check import check_dataset
from tanoak.workflows.datasets import detect_time_order
from tanoak.workflows.fitting import (
    FitResult,
    fit_dataset,
)

if TYPE_CHECKING:
    from distributed import Client

    from tanoak._evaluation.task_inference import Task
    from tanoak._utils.arrays import Array
    from tanoak._utils.typing import PathLike
    from tanoak.estimators import BaseForest
    from tanoak.tables._dataset import TableDataset

_CHUNK_VALUES = 2**21
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 100_000, 2**23


@dataclass(frozen=True)
class ParquetFitResult(FitResult):
    """The result of `fit_parquet_directory`: a `FitResult`, and a description of the table.

    Attributes
    ----------
    target : str
        The name of the target column.
    features : list of str
        The names of the features.
    task : {"classification", "regression"}
        The specified or inferred task.
    task_reason : str
        The property of the target from which the task was inferred; empty if it was specified.
    row_count : int
        The number of rows that the forest was fitted on.
    dataset : TableDataset
        The table if it fits a worker, and otherwise the sample on which its columns were inspected.
    data_check : DataCheck
        As from `check_dataset`.
    """

    target: str
    features: list[str]
    task: Task
    task_reason: str
    row_count: int
    dataset: TableDataset
    data_check: DataCheck


def fit_parquet_directory(
    create_forest: Callable[[Task, list[str], Array], BaseForest],
    path: PathLike,
    columns: ColumnRoles,
    client: Client,
    *,
    read_options: ReadOptions = ReadOptions(),
    sample_rows: int | None = None,
) -> ParquetFitResult:
    """Prepare, check and fit a directory of Parquet files, as ``tanoak fit --scheduler`` does.

    A table that fits a worker gets the result of `load_dataset`, `fit_dataset` and `check_dataset`. For a
    larger one, the same rules inspect a sample, and the workers apply their decisions to every row.

    Parameters
    ----------
    create_forest : callable
        Called with the task, the feature names and a sample of the target. Returns the unfitted forest.
    path : str or path-like
        A directory that this process and every worker can read.
    columns : ColumnRoles
        Must have a `target`, and no `event` or `treatment`.
    client : dask.distributed.Client
        The cluster.
    read_options : ReadOptions, optional
        Overrides for the parsing of text columns.
    sample_rows : int, optional
        As in `tanoak.distributed.fit`.

    Returns
    -------
    ParquetFitResult
        The forest, its scores and the data check.
    """
    _validate_arguments(columns, sample_rows)
    # The workers may have another working directory.
    directory, client = Path(path).absolute(), resolve_client(client)
    file = open_table(directory, read_options)
    max_rows = sample_rows or estimate_max_rows(client, len(file.columns))
    target_rows = max(1, _CHUNK_VALUES // len(file.columns))
    chunks = list_parquet_chunks(
        directory, find_parquet_parts(directory), target_rows, max(max_rows, target_rows)
    )
    *first_rows, row_count = itertools.accumulate((len(chunk.rows) for chunk in chunks), initial=0)
    indexed_chunks = [item for item in map(IndexedChunk, chunks, first_rows) if item.chunk.rows]
    sample_rate = min(1, min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // len(file.columns)) / max(1, row_count))
    if is_large := row_count > max_rows:
        name = file.name if sample_rate == 1 else f"a sample of {file.name}"
        file = wrap_table(name, sample_chunks(client, indexed_chunks, sample_rate))
    dataset = detect_time_order(read_dataset(file, read_options, columns), columns)
    assert dataset.task is not None
    model = create_forest(dataset.task, dataset.X.column_names, dataset.y)
    if is_large:
        if sample_rate < 1:
            dataset.diagnostics.add_message(
                f"These notes and their counts are from {len(dataset.y):,} sampled rows"
            )
        preparer = create_preparer(model, dataset, read_options, row_count)
        fitter = DirectoryFitter(client, indexed_chunks, preparer, sample_rows, sample_rate)
        with translate_worker_failures():
            result, row_count, data_check = fitter.fit_and_check(model, dataset)
        dataset = replace(dataset, file=replace(dataset.file, name=directory.name))
    else:
        result, row_count = fit_dataset(model, dataset, client=client), len(dataset.y)
        data_check = check_dataset(dataset)
    assert dataset.task is not None and dataset.read_config.target is not None
    return ParquetFitResult(
        **vars(result),
        target=dataset.read_config.target,
        features=dataset.X.column_names,
        task=dataset.task,
        task_reason=dataset.task_reason,
        row_count=row_count,
        dataset=dataset,
        data_check=data_check,
    )


def _validate_arguments(columns: ColumnRoles, sample_rows: int | None) -> None:
    validate_paired_roles(columns)
    for name in "event", "treatment":
        if value := getattr(columns, name):
            raise ValueError(f"{name}={value!r} does not apply to a fit on a Dask cluster.")
    if columns.target is None:
        raise ValueError("columns.target is None. Specify the column to predict.")
    if sample_rows is not None and sample_rows < 1:
        raise ValueError(f"sample_rows={sample_rows} must be a positive integer.")
