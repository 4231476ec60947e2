"""Create a model's report from files or datasets."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator

from tanoak._evaluation.metrics import MetricReport
from tanoak._evaluation.stored import get_stored_evaluation
from tanoak._utils.typing import PathLike
from tanoak.report import Report, model_report
from tanoak.report._column_labels import MetadataLike, resolve_metadata
from tanoak.report._row_labels import read_row_labels
from tanoak.tables._column_metadata import merge_metadata
from tanoak.tables._dataset import TableDataset
from tanoak.tables._schema.estimator_schema import convert_model_input, get_input_schema, get_last_step
from tanoak.tables._schema.range_check import check_ranges
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._families import get_family
from tanoak.workflows.data_check import check_dataset
from tanoak.workflows.datasets import drop_unsupported_groups, load_labeled_dataset, load_test_dataset
from tanoak.workflows.progress import track_progress

if TYPE_CHECKING:
    from tanoak.workflows import AnomalyResult, CausalResult, SurvivalResult


def report_file(
    model: BaseEstimator,
    path: PathLike,
    *,
    test_path: PathLike | None = None,
    target: str | None = None,
    thorough: bool = False,
    title: str | None = None,
    metadata: MetadataLike | None = None,
    read_options: ReadOptions = ReadOptions(),
) -> tuple[Report, list[str]]:
    """Create the report of a model on a labeled file, as ``tanoak report`` does.

    Parameters
    ----------
    model : fitted single-output estimator
        A tanoak or scikit-learn estimator or pipeline, or a survival, causal or isolation forest.
    path : str or path-like
        The training file, for out-of-bag results, or any other labeled file, which is scored as a test set.
    test_path : str or path-like, optional
        A test file to score as well. `path` must then be the training file.
    target : str, optional
        The column with the true values. By default, the model's target.
    thorough : bool, default=False
        Use every tree for permutation importance and strength, regardless of the table size.
    title : str, optional
        The heading of the page.
    metadata : path or mapping, optional
        The descriptions and units of columns, as for `tanoak.report.model_report`.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    report : Report
        The HTML page.
    notes : list of str
        Diagnostics from reading the files.
    """
    if get_family(model):
        if test_path:
            raise ValueError(
                f"test_path={str(test_path)!r} does not apply to a {type(model).__name__}. "
                "Pass the test file in place of the training file."
            )
        result = _evaluate_family(model, path, ColumnRoles(target=target), read_options)
        return report_result(result, title=title, metadata=metadata), result.notes
    create_report = partial(report_datasets, model, thorough=thorough, title=title, metadata=metadata)
    dataset = load_labeled_dataset(model, path, ColumnRoles(target=target), read_options, as_fitted=False)
    train = match_training_dataset(model, dataset, path, target, read_options)
    if train is None:
        if test_path:
            raise ValueError(
                f"test_path={str(test_path)!r} requires the model's training file, not {Path(path).name}."
            )
        return create_report(None, dataset), list(dataset.diagnostics)
    test = load_test_dataset(train, test_path, read_options) if test_path else None
    return create_report(train, test), list(train.diagnostics)


def report_datasets(
    model: BaseEstimator,
    train: TableDataset | None,
    test: TableDataset | None = None,
    *,
    thorough: bool = False,
    title: str | None = None,
    metadata: MetadataLike | None = None,
    forward_scores: MetricReport | None = None,
) -> Report:
    """Create the report of a model on datasets that are already loaded.

    Parameters
    ----------
    model : fitted single-output estimator
        A tanoak or scikit-learn estimator or pipeline.
    train : TableDataset or None
        The training data. Required unless `test` is given.
    test : TableDataset, optional
        Held-out rows to score.
    thorough : bool, default=False
        Use every tree for permutation importance and strength, regardless of the table size.
    title : str, optional
        The heading of the page.
    metadata : path or mapping, optional
        The descriptions and units of columns, as for `tanoak.report.model_report`.
    forward_scores : dict, optional
        The `forward_scores` of `fit_dataset`.

    Returns
    -------
    Report
        The HTML page.
    """
    if not (datasets := [dataset for dataset in (train, test) if dataset]):
        raise ValueError("train and test are both None. Pass at least one dataset.")
    train = train and drop_unsupported_groups(train, model)
    if test:
        check_ranges(test.read_config, test.file, [test.X], allow_out_of_range=True)
    names = list(dict.fromkeys([*datasets[0].raw_table.column_names, *datasets[0].X.column_names]))
    metadata = merge_metadata(
        *(dataset.file.metadata for dataset in datasets), resolve_metadata(metadata, names)
    )
    notes = list(datasets[0].diagnostics)
    # `load_test_dataset` has already added the test file's messages, after its name.
    notes += [text for text in datasets[-1].diagnostics if not any(note.endswith(text) for note in notes)]
    with track_progress("Creating the report"):
        return model_report(
            model,
            convert_model_input(model, train.X) if train else None,
            train.y if train else None,
            sample_weight=train.weights if train else None,
            groups=train.groups if train else None,
            times=train.times if train else None,
            test=(convert_model_input(model, test.X), test.y, test.weights) if test else None,
            thorough=thorough,
            target=datasets[0].read_config.target,
            title=title,
            metadata=metadata,
            row_labels=read_row_labels(train) if train else None,
            test_row_labels=read_row_labels(test) if test else None,
            source=" and ".join(dataset.file.name for dataset in datasets),
            notes=notes,
            forward=forward_scores,
            data_check=check_dataset(datasets[0]),
        )


def report_result(
    result: SurvivalResult | CausalResult | AnomalyResult,
    *,
    title: str | None = None,
    metadata: MetadataLike | None = None,
) -> Report:
    """Create the report of a survival, causal or isolation forest, as ``--report`` does.

    Parameters
    ----------
    result : SurvivalResult, CausalResult or AnomalyResult
        The result of the function that fitted the model or applied it to a file.
    title : str, optional
        The heading of the page.
    metadata : path or mapping, optional
        The descriptions and units of columns, as for `tanoak.report.model_report`.

    Returns
    -------
    Report
        The HTML page.
    """
    from tanoak.report._families import build_family_report

    with track_progress("Creating the report"):
        return build_family_report(
            result.model,
            result.summary,
            result.dataset,
            importances=getattr(result, "importances", {}),
            notes=result.notes,
            data_check=None if result.dataset.y is None else check_dataset(result.dataset),
            title=title,
            metadata=metadata,
        )


def _evaluate_family(
    model: BaseEstimator, path: PathLike, columns: ColumnRoles, read_options: ReadOptions
) -> SurvivalResult | CausalResult | AnomalyResult:
    from tanoak.workflows import evaluate_causal_file, evaluate_survival_file, find_anomalies_file

    if get_last_step(model) is not model:
        raise ValueError(
            f"A report requires a {get_family(model)} forest alone, not in a {type(model).__name__}."
        )
    if get_family(model) == "anomaly":
        return find_anomalies_file(model, path, read_options=read_options)
    evaluate = evaluate_survival_file if get_family(model) == "survival" else evaluate_causal_file
    return evaluate(model, path, columns=columns, allow_out_of_range=True, read_options=read_options)


def match_training_dataset(
    model: BaseEstimator, dataset: TableDataset, path: PathLike, target: str | None, read_options: ReadOptions
) -> TableDataset | None:
    """If `model` was fitted on `dataset`, return it with the weights, groups and times of that fit."""
    config, has_same_digest, stored = (
        ReadConfig.from_schema(get_input_schema(model)),
        dataset.is_training_data,
        get_stored_evaluation(model),
    )
    has_times = config.time or (stored and stored.plan == "time_ordered")
    if has_same_digest and (config.weights or config.groups or has_times or dataset.fit_arguments):
        dataset = load_labeled_dataset(model, path, ColumnRoles(target=target), read_options, as_fitted=True)
    if not hasattr(model, "encode_training_data"):
        return dataset if has_same_digest else None
    # The digest covers a sample of the rows. A forest has a fingerprint of all of them.
    try:
        model.encode_training_data(dataset.X, dataset.y, **dataset.fit_arguments)
    except ValueError:
        if has_same_digest:
            raise ValueError(
                f"{Path(path).name} has changed since the model was fitted on it, so it is neither the "
                "training set nor a test set. Refit the model, or use held-out rows."
            ) from None
        return None
    return dataset
