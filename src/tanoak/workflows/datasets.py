"""Read files as training data, or aligned to the schema of a fitted model."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator

from tanoak._evaluation.leakage import supports_groups
from tanoak._evaluation.plan import EvaluationPlan
from tanoak._evaluation.serial_dependence import is_serially_dependent
from tanoak._evaluation.stored import get_stored_evaluation
from tanoak._utils.typing import PathLike
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._dataset import TableDataset, read_dataset, read_dataset_for_schema
from tanoak.tables._evaluation_plan import infer_table_plan
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._schema.alignment import SchemaAligner, open_table_for_schema
from tanoak.tables._schema.estimator_schema import get_input_schema, get_last_step
from tanoak.tables._schema.feature_selection import resolve_time_order
from tanoak.tables.encoding import encode_features, learn_classes, learn_schema
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._estimators import get_class_labels
from tanoak.workflows._families import get_family
from tanoak.workflows.progress import track_progress


def load_dataset(
    path: PathLike, columns: ColumnRoles = ColumnRoles(), read_options: ReadOptions = ReadOptions()
) -> TableDataset:
    """Read a training file: parse its columns, drop identifiers, add date parts and infer the task.

    Parameters
    ----------
    path : str or path-like
        A delimited text, Excel, Parquet or FITS file, or a directory of spectra.
    columns : ColumnRoles, optional
        The target, the weights and the other column roles. Without a target the dataset is unlabeled.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    TableDataset
        Has the features `X` as an Arrow table, `y`, `task`, `weights`, `groups`, `times`, and
        `diagnostics`, an iterable of messages to which later workflows append.
    """
    with track_progress(f"Reading {Path(path).name}"):
        return detect_time_order(read_dataset(path, read_options, columns), columns)


def detect_time_order(dataset: TableDataset, columns: ColumnRoles) -> TableDataset:
    """Return `dataset` with the row indices as `times` if its rows are serially dependent."""
    if dataset.task is None or columns.time or dataset.times is not None or dataset.groups is not None:
        return dataset
    # A survival table is often sorted by its target, and is never a log.
    if dataset.event is not None:
        return dataset
    if not is_serially_dependent(encode_features(learn_schema(dataset.X), dataset.X), dataset.y):
        return dataset
    dataset.diagnostics.add_message(
        "Adjacent rows are autocorrelated, so the file order is taken as time order (--time none overrides)"
    )
    return dataclasses.replace(dataset, times=np.arange(len(dataset.y), dtype=np.float64))


def drop_unsupported_groups(dataset: TableDataset, model: BaseEstimator) -> TableDataset:
    """Return `dataset` without its inferred groups if `model` cannot be fitted with groups."""
    if not dataset.has_inferred_groups or supports_groups(get_last_step(model)):
        return dataset
    dataset.diagnostics.add_message("This model cannot sample groups, so its score ignores them")
    read_config = dataclasses.replace(dataset.read_config, groups=None)
    return dataclasses.replace(dataset, groups=None, has_inferred_groups=False, read_config=read_config)


def plan_dataset(dataset: TableDataset) -> EvaluationPlan:
    """Return the evaluation plan of a labeled dataset, whose time order `load_dataset` has decided."""
    if dataset.times is None:
        return infer_table_plan(dataset.X, dataset.y, groups=dataset.groups, times=False)
    plan = infer_table_plan(dataset.X, dataset.y, groups=dataset.groups, times=dataset.times)
    time = dataset.read_config.time
    return dataclasses.replace(plan, reason="in file order" if time is None else f"ordered by {time!r}")


def load_test_dataset(
    dataset: TableDataset, test_path: PathLike, read_options: ReadOptions = ReadOptions()
) -> TableDataset:
    """Read a test file with the features, types and target of a training dataset.

    Parameters
    ----------
    dataset : TableDataset
        The training data. The test file's diagnostics are appended to its own.
    test_path : str or path-like
        A labeled file with rows other than those of `dataset`.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    TableDataset
        The test rows.
    """
    schema = dataclasses.replace(learn_schema(dataset.X), read_config=dataset.read_config.to_json())
    classes = learn_classes(schema, dataset.y)[0].classes[0] if dataset.task == "classification" else ()
    test = read_dataset_for_schema(schema, list(classes), test_path, read_options, ColumnRoles(), False)
    if test.is_training_data:
        raise ValueError(f"test_path={str(test_path)!r} contains the training rows. Use held-out rows.")
    for message in test.diagnostics:
        dataset.diagnostics.add_message(f"{Path(test_path).name}: {message.removesuffix('.')}")
    return test


def load_labeled_dataset(
    model: BaseEstimator, path: PathLike, columns: ColumnRoles, read_options: ReadOptions, *, as_fitted: bool
) -> TableDataset:
    """Read a labeled file for `model`; with `as_fitted`, also the weights, groups and times of its fit."""
    schema, classes = get_input_schema(model), get_class_labels(model)
    with track_progress(f"Reading {Path(path).name}"):
        dataset = read_dataset_for_schema(schema, classes, path, read_options, columns, as_fitted)
    for role, family in ("event", "survival"), ("treatment", "causal"):
        if (get_family(model) == family) != (getattr(dataset, role) is not None):
            problem = "is required by" if get_family(model) == family else "does not apply to"
            raise ValueError(f"--{role} {problem} this {type(model).__name__}.")
    config, evaluation = dataset.read_config, get_stored_evaluation(model)
    if not as_fitted or not (config.time or (evaluation and evaluation.plan == "time_ordered")):
        return dataset
    if config.time is None:
        return dataclasses.replace(dataset, times=np.arange(len(dataset.y), dtype=np.float64))
    file, table = dataset.file, dataset.raw_table
    parser = ColumnParser(file, table, read_options, config.decimal, config.date_order)
    _, times = resolve_time_order(
        table, parser, ColumnResolver(table.column_names, file.description), config.time, {}
    )
    return dataclasses.replace(dataset, times=times)


def read_with_aligner(
    model: BaseEstimator, path: PathLike, read_options: ReadOptions, target: str | None = None
) -> tuple[pa.Table, SchemaAligner]:
    """Return the unparsed rows of a file, and the aligner that converts them to the features of `model`."""
    schema, targets = get_input_schema(model), [target] if target else []
    file = open_table_for_schema(path, read_options, schema, targets)
    raw_table = file.read_all_rows()
    targets = [
        ColumnResolver(raw_table.column_names, file.description).resolve_column(name) for name in targets
    ]
    return raw_table, SchemaAligner(schema, file, raw_table, read_options, targets)
