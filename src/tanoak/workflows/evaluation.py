"""Score a fitted model on a labeled file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.metrics import MetricReport, compute_baseline_metrics, compute_metrics
from tanoak._evaluation.stored import get_stored_evaluation
from tanoak._utils.arrays import Array
from tanoak._utils.typing import PathLike
from tanoak.tables._dataset import TableDataset
from tanoak.tables._evaluation_plan import find_seen_rows
from tanoak.tables._schema.range_check import check_ranges
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._estimators import predict_with_probabilities
from tanoak.workflows._families import get_family
from tanoak.workflows.datasets import load_labeled_dataset

_FAMILY_FUNCTIONS = {
    "survival": "evaluate_survival_file",
    "causal": "evaluate_causal_file",
    "anomaly": "'tanoak anomalies FILE --model MODEL' or find_anomalies_file",
}


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate_file`.

    Attributes
    ----------
    scores : dict
        The metrics, with the keys of ``tanoak evaluate --json``.
    dataset : TableDataset
        All labeled rows of the file.
    notes : list of str
        Diagnostics from reading the file, and about the rows that were seen in training.
    """

    scores: MetricReport
    dataset: TableDataset
    notes: list[str]


def evaluate_file(
    model: BaseEstimator,
    path: PathLike,
    *,
    columns: ColumnRoles = ColumnRoles(),
    allow_out_of_range: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> EvaluationResult:
    """Score a model on a labeled file, as ``tanoak evaluate`` does.

    Rows that `fit_dataset` trained the model on are counted, and left out unless the file has no others.

    Parameters
    ----------
    model : fitted single-output estimator
        A tanoak or scikit-learn estimator or pipeline.
    path : str or path-like
        A file with the model's features and the true values.
    columns : ColumnRoles, optional
        Its `target`, `weights`, `drop` and `skip_unlabelled` apply. The default target is the model's.
    allow_out_of_range : bool, default=False
        Score the file even if a column is wholly outside its training range.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    EvaluationResult
        The metrics and diagnostics.
    """
    if function := _FAMILY_FUNCTIONS.get(family := get_family(model)):
        raise ValueError(f"The {family} model {type(model).__name__} has no accuracy or R2. Use {function}.")
    rows = load_scored_rows(model, path, columns, allow_out_of_range, read_options)
    dataset, scored = rows.dataset, rows.scored
    scores = score_dataset(model, scored, scored.weights)
    classes, evaluation = getattr(model, "classes_", None), get_stored_evaluation(model)
    y_train = np.array([evaluation.baseline["constant"]]) if evaluation and evaluation.baseline else scored.y
    scores |= {
        "baseline": compute_baseline_metrics(y_train, scored.y, classes, scored.weights),
        "seen_rows": rows.seen_count,
        "is_training_data": rows.is_training_data,
    }
    if classes is not None:
        for entry in scores["classes"][len(classes) :]:
            dataset.diagnostics.add_message(
                "Labels that were not in the training data count as errors", str(entry["label"])
            )
    return EvaluationResult(scores, dataset, rows.list_notes())


class ScoredRows(NamedTuple):
    """A labeled file, and the rows of it that a score may use."""

    dataset: TableDataset
    scored: TableDataset
    is_training_data: bool
    #: None if the model stores no hashes of its training rows.
    seen_count: int | None

    def list_notes(self) -> list[str]:
        """Return the file's diagnostics, and what was done with the rows seen in training."""
        notes = list(self.dataset.diagnostics)
        if self.is_training_data:
            notes.append(
                "The model was fitted on these rows, so the scores are optimistic. Use held-out rows."
            )
        elif self.seen_count:
            effect = (
                "scored, because chance explains them"
                if self.scored is self.dataset
                else "left out of the scores"
            )
            notes.append(
                f"Rows seen in training ({self.seen_count:,} of {len(self.dataset.y):,}) are {effect}."
            )
        return notes


def load_scored_rows(
    model: BaseEstimator,
    path: PathLike,
    columns: ColumnRoles,
    allow_out_of_range: bool,
    read_options: ReadOptions,
) -> ScoredRows:
    """Read a labeled file, and leave out the rows that `model` was fitted on unless there are no others."""
    dataset = load_labeled_dataset(model, path, columns, read_options, as_fitted=False)
    check_ranges(dataset.read_config, dataset.file, [dataset.X], allow_out_of_range)
    seen = find_seen_rows(model, dataset.X, dataset.y)
    scored, is_training_data = dataset, dataset.is_training_data
    if seen is not None:
        is_new = ~seen.is_excluded & (True if dataset.weights is None else dataset.weights > 0)
        # The digest only samples the rows, but unlike the hashes it identifies a very discrete table.
        is_training_data = not is_new.any() or (is_training_data and seen.row_count == len(dataset.y))
        if seen.is_excluded.any() and not is_training_data:
            scored = dataset.take_rows(np.flatnonzero(is_new))
    return ScoredRows(dataset, scored, is_training_data, None if seen is None else seen.row_count)


def score_dataset(
    model: BaseEstimator, dataset: TableDataset, sample_weight: Array | None = None
) -> MetricReport:
    """Compute the metrics of the predictions of `model` for `dataset`."""
    y_pred, y_proba = predict_with_probabilities(model, dataset.X)
    if y_pred.ndim > 1 and y_pred.shape[1] > 1:
        raise ValueError(f"The model has {y_pred.shape[1]} outputs, but a file can be scored on only one.")
    classes = model.classes_ if dataset.task == "classification" else None
    return compute_metrics(dataset.y, y_pred.ravel(), classes, y_proba, sample_weight)
