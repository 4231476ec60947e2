"""Check a table for problems that make a model's score false."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pyarrow as pa

from tanoak._evaluation.duplicates import DuplicateRows, find_duplicate_rows
from tanoak._evaluation.splitters import SplitData
from tanoak._evaluation.task_inference import Task
from tanoak._model.schema import Schema, format_category
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import NONE, allow_options, validate_values
from tanoak._utils.text import format_count
from tanoak._utils.typing import ColumnLike, FeatureMatrix, TableLike
from tanoak.analysis._target_leakage import find_shared_censoring_times, find_target_leakage
from tanoak.analysis.result import Result, draw_bars
from tanoak.estimators._survival_target import encode_survival_target
from tanoak.tables._diagnostics import Finding, format_list, quote_value
from tanoak.tables._evaluation_plan import find_time_index
from tanoak.tables._schema.column_roles import find_identifier, infer_task
from tanoak.tables._schema.sentinels import find_sentinels
from tanoak.tables._schema.spellings import unify_spellings
from tanoak.tables.encoding import adapt_table, encode_features, learn_schema
from tanoak.tables.encoding._adapters import convert_to_array, factorize_column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["DataCheck", "Finding", "check_data"]

_MIN_CLASS_ROWS = 5
#: A class is rare below this fraction of the mean class size.
_MIN_RELATIVE_CLASS_SIZE = 0.2
_MAX_COMPARED_CLASSES = 100


@dataclass(repr=False, eq=False)
class DataCheck(Result):
    """The problems that `check_data` found.

    Attributes
    ----------
    findings : list of Finding
        Leakage and repeated rows first. Empty if nothing was found.
    """

    findings: list[Finding]

    @property
    def title(self) -> str:
        return (
            f"Data check: {format_count(len(self.findings), 'finding') if self.findings else 'no findings'}"
        )

    def table(self) -> dict[str, Array]:
        """Tabulate the findings.

        Returns
        -------
        dict of str to ndarray
            One row per finding: ``kind``, ``column``, ``count`` and ``message``.
        """
        return {
            "kind": np.array([finding.kind for finding in self.findings], str),
            "column": np.array([finding.column or "" for finding in self.findings], str),
            "count": np.array([finding.count for finding in self.findings], int),
            "message": np.array([finding.message for finding in self.findings], str),
        }

    def to_json(self) -> list[dict[str, Any]]:
        """Convert the findings to JSON values.

        Returns
        -------
        list of dict
            The attributes of each finding.
        """
        return [asdict(finding) | {"values": list(finding.values)} for finding in self.findings]

    def __repr__(self) -> str:
        return "\n".join([self.title, *(f"- {finding.message}" for finding in self.findings)])

    def _draw_plot(self, ax: Axes) -> None:
        names = [f"{finding.kind} {finding.column or ''}".strip() for finding in self.findings]
        draw_bars(ax, names, self.table()["count"])
        ax.set(xlabel="affected rows")


def check_data(
    X: TableLike, y: ColumnLike | None = None, *, task: Task | None = None, groups: ColumnLike | None = None
) -> DataCheck:
    """Find target leakage, repeated rows, identifiers, sentinels, label spellings and rare classes.

    The rules are those of ``tanoak fit``, but nothing is corrected.

    Parameters
    ----------
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The features. A sparse matrix is not checked for identifiers or sentinels.
    y : array-like of shape (n_samples,), optional
        The target, which may be a survival forest's structured array. Without it, leakage and rare classes
        are not checked.
    task : {"classification", "regression"}, optional
        By default it is inferred from the values of `y`.
    groups : array-like of shape (n_samples,), optional
        Group labels. The score without a leaking feature is then for unseen groups.

    Returns
    -------
    DataCheck
        The findings.
    """
    validate_values("check_data", {"task": task}, {"task": allow_options(*get_args(Task)) | NONE})
    schema = learn_schema(adapter := adapt_table(X))
    matrix = encode_features(schema, adapter)
    group_codes = None if groups is None else _encode_vector("groups", groups, matrix.shape[0])[1]
    findings: list[Finding | None] = []
    for index, name in enumerate(schema.names if isinstance(matrix, np.ndarray) else ()):
        if schema.columns[index].kind != "time":
            column = _decode_column(schema, index, matrix[:, index])
            findings.append(
                find_identifier(name, column)
                or find_sentinels(name, column)
                or unify_spellings(name, column)[1]
            )
    times = find_time_index(schema, matrix)
    if getattr(getattr(y, "dtype", None), "names", None):
        time, event = encode_survival_target(y).T
        time = _encode_vector("y", time, matrix.shape[0])[1]
        found = check_survival_rows(schema, matrix, time, event, ("time", "event"), None, group_codes, times)
        return DataCheck([*found, *filter(None, findings)])
    name, labels, weights = str(getattr(y, "name", None) or "y"), None, None
    if y is not None:
        target_schema, values = _encode_vector("y", y, matrix.shape[0])
        column = _decode_column(target_schema, 0, values)
        if column.null_count:
            raise ValueError(
                f"y is missing in {format_count(column.null_count, 'row')}. Drop or fill those rows."
            )
        if task == "regression" and target_schema.columns[0].kind == "category":
            raise ValueError("y has labels, but task='regression'. Pass numbers, or task='classification'.")
        task = task or infer_task(column)[0]
        column, spelling = unify_spellings(name, column)
        sentinel = find_sentinels(name, column, is_label=task == "classification")
        findings += [spelling, sentinel]
        labels = column.to_numpy(zero_copy_only=False)
        weights = np.where(np.isin(values, sentinel.values), 0.0, 1.0) if sentinel else None
    row_findings = check_rows(schema, matrix, labels, name, task, weights, group_codes, times)
    return DataCheck([*row_findings, *filter(None, findings)])


def check_rows(
    schema: Schema,
    X: FeatureMatrix,
    y: Array | None,
    target_name: str,
    task: Task | None,
    weights: Floats | None,
    groups: Array | None,
    times: Floats | None,
) -> Iterator[Finding]:
    """Yield the findings that loading cannot correct, for an encoded matrix and an unencoded target."""
    if y is None:
        yield from describe_repeats(find_duplicate_rows(X))
        return
    if is_classification := task == "classification":
        classes, y = factorize_column(y)[:2]
    duplicates = find_duplicate_rows(X, y)
    codes = duplicates.groups if groups is None else factorize_column(groups).codes
    data = SplitData(
        X, y, is_classification, weights, codes, times, has_copies=groups is None and duplicates.are_copies
    )
    if leakage := find_target_leakage(schema, X, data):
        count, score = len(leakage.is_copy), leakage.score_without
        consequence = (
            f"Without {'it' if count == 1 else f'the {count:,} such columns'}, "
            f"{'accuracy' if is_classification else 'R2'} is about {score:z.2f} (a constant scores "
            f"{leakage.baseline_score:z.2f}). Drop it unless it is known at prediction time."
        )
        for index, is_copy in leakage.is_copy.items():
            name, verb = schema.names[index], "determines" if is_copy else "nearly determines"
            evidence = f"it {verb} {quote_value(target_name)} by itself"
            message = f"{quote_value(name)} is likely target leakage: {evidence}. {consequence}"
            yield Finding("leakage", name, len(y), message, score_without=score)
    yield from describe_repeats(duplicates)
    if is_classification:
        yield from find_rare_classes(target_name, classes, np.bincount(y))


def check_survival_rows(
    schema: Schema,
    X: FeatureMatrix,
    time: Floats,
    event: Array,
    names: Sequence[str],
    *plan: *tuple[Floats | None, Array | None, Floats | None],
) -> list[Finding]:
    """Return `check_rows` of a survival table. `names` are those of `time` and `event`."""
    time_name, event_name = names
    findings = list(check_rows(schema, X, time, time_name, "regression", *plan))
    # A column such as the cause of death leaks the event and not the time.
    event_findings = check_rows(schema, X, event, event_name, "classification", *plan)
    findings += [finding for finding in event_findings if finding.kind == "leakage"]
    reported = {finding.column for finding in findings}
    shared_counts = find_shared_censoring_times(schema, X, time, event) if isinstance(X, np.ndarray) else {}
    for index, count in shared_counts.items():
        if (name := schema.names[index]) not in reported:
            message = (
                f"{quote_value(name)} is likely target leakage: it equals {quote_value(time_name)} in "
                f"{count:,} rows, as the time to another event would. Drop it unless it is known at "
                "prediction time."
            )
            findings.append(Finding("leakage", name, count, message))
    return findings


def describe_repeats(duplicates: DuplicateRows) -> Iterator[Finding]:
    """Yield a finding if the repeated rows are copies."""
    if duplicates.are_copies:
        message = (
            f"An earlier row is repeated in {format_count(duplicates.repeat_count, 'row')}. "
            "A score is valid only if the copies of a row are on one side of each split."
        )
        yield Finding("repeated_rows", None, duplicates.repeat_count, message)


def find_rare_classes(name: str, classes: list[Any], counts: Array) -> Iterator[Finding]:
    """Yield a finding if any of the row `counts` of `classes` is low."""
    is_rare = counts < max(_MIN_CLASS_ROWS, _MIN_RELATIVE_CLASS_SIZE * counts.mean())
    if not is_rare.any():
        return
    rare = sorted(np.flatnonzero(is_rare).tolist(), key=counts.__getitem__)
    common = [
        label for label, flag in zip(classes, is_rare, strict=True) if not flag and isinstance(label, str)
    ]

    def describe_class(index: int) -> str:
        label = str(classes[index])
        is_compared = counts[index] < _MIN_CLASS_ROWS and len(common) <= _MAX_COMPARED_CLASSES
        matches = get_close_matches(label, common, 1, 0.8) if is_compared and len(label) > 3 else []
        hint = f", perhaps a misspelling of {quote_value(matches[0])}" if matches else ""
        return f"{quote_value(label)} ({format_count(int(counts[index]), 'row')}{hint})"

    message = (
        f"Rare classes of {quote_value(name)} in {counts.sum():,} rows: "
        f"{format_list(map(describe_class, rare))}. "
        "Accuracy hides errors on a rare class, so check its recall."
    )
    yield Finding("rare_class", name, int(counts[is_rare].sum()), message, tuple(classes[i] for i in rare))


def _encode_vector(parameter: str, values: ColumnLike, row_count: int) -> tuple[Schema, Array]:
    array = convert_to_array(values)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"{parameter} has shape {array.shape}, but X has {row_count} rows. Pass one value per row."
        )
    schema = learn_schema(array := array.reshape(-1, 1))
    return schema, np.ravel(encode_features(schema, array))


def _decode_column(schema: Schema, index: int, encoded: Array) -> pa.Array:
    """Return an encoded column as numbers or as the text of its categories, for the rules of the loader."""
    values, column = pa.array(encoded, from_pandas=True), schema.columns[index]
    if column.kind != "category":
        return values
    return pa.array(map(format_category, column.categories), pa.string()).take(values.cast(pa.int64()))
