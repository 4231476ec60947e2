"""Parse and validate a target together with its event column or its treatment column."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import format_category
from tanoak._utils.arrays import Array, Floats
from tanoak.tables._arrow_types import is_numeric_type
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._schema.cleaning import clean_column
from tanoak.tables._schema.codings import (
    EXCLUDED,
    Coding,
    extend_coding,
    learn_binary_coding,
    learn_event_coding,
    learn_treatment_coding,
)
from tanoak.tables._schema.target import drop_unlabelled_rows
from tanoak.tables.options import ColumnRoles, TableError


class TargetColumns(NamedTuple):
    """The rows that have a complete target, and its values."""

    table: pa.Table
    #: By role: "target", and "event" or "treatment" if there is one.
    values: dict[str, Array]
    #: By role. A numeric column has an empty coding.
    codings: dict[str, Coding]


def validate_paired_roles(roles: ColumnRoles) -> None:
    """Reject options of survival and of treatment effects that lack or contradict each other."""
    if roles.treatment and (roles.event or roles.task == "survival"):
        raise TableError("--treatment cannot be combined with --event or --task survival. Choose one.")
    if roles.event and roles.task not in (None, "survival"):
        raise TableError(f"--event requires --task survival, not --task {roles.task}.")
    if not roles.event and (roles.event_value or roles.task == "survival"):
        option = "--event-value" if roles.event_value else "--task survival"
        raise TableError(f"{option} requires --event: the column that says whether the event occurred.")
    if not roles.treatment and (roles.treated or roles.control):
        raise TableError("--treated and --control require --treatment: the column with those values.")
    if roles.target is None and (roles.event or roles.treatment):
        meaning = "time until the event or censoring" if roles.event else "outcome"
        raise TableError(f"--target is required: the column with the {meaning}.")


def read_paired_target(
    parser: ColumnParser,
    table: pa.Table,
    names: Mapping[str, str],
    roles: ColumnRoles,
    verbatim: Collection[str],
    stored_codings: Mapping[str, Coding],
) -> TargetColumns:
    """Parse the columns that `names` gives by role. A coding that is not in `stored_codings` is learned."""
    file, columns, codings = parser.file, {}, {}
    is_kept = np.ones(len(table), bool)
    for role, name in names.items():
        is_time = role == "target" and "event" in names
        labels = _parse_labels(parser, table, name)
        distinct = [] if is_time else sorted(pc.unique(labels).drop_null().to_pylist())
        texts = list(map(format_category, distinct))
        if role in stored_codings:
            coding = stored_codings[role] and extend_coding(role, name, texts, stored_codings[role])
        else:
            coding = _learn_coding(parser, table, role, name, texts, roles) if texts else {}
        if coding:
            codes = pa.array([coding[text] for text in texts], pa.float64())
            values = codes.take(pc.index_in(labels, pa.array(distinct, labels.type)))
        else:
            if is_time:
                _validate_time_type(parser, table, name)
            values = parser.require_finite(name, parser.parse_numeric(name, table[name]))
        # The result is not used, so that every message has the file's row numbers.
        drop_unlabelled_rows(file, name, table, values, roles.skip_unlabelled, f"--{role}")
        if not (coding or is_time or name in verbatim):
            values = clean_column(parser, name, values)
        numbers = columns[role] = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if is_time and (numbers < 0).any():
            index = int((numbers < 0).argmax())
            raise TableError(
                f"The survival time {quote_value(name)} is negative in data row {index + 1:,} "
                f"({numbers[index]:g}). Correct it, or list it in --gaps if it stands for a missing value."
            )
        is_excluded = (numbers == EXCLUDED) & bool(coding)
        file.diagnostics.add_count("Excluded rows with other treatments", int(is_excluded.sum()), "", name)
        is_kept &= ~(np.isnan(numbers) | is_excluded)
        codings[role] = coding
    if not is_kept.any():
        raise TableError(f"No row of {file.name} has both {' and '.join(map(quote_value, names.values()))}.")
    kept = {role: numbers[is_kept] for role, numbers in columns.items()}
    _validate_variation(names, kept)
    return TargetColumns(table if is_kept.all() else table.filter(is_kept), kept, codings)


def _validate_time_type(parser: ColumnParser, table: pa.Table, name: str) -> None:
    """Reject a survival time of dates, and state the unit of one of durations."""
    with parser.file.diagnostics.suppress_messages():
        parsed_type = parser.parse_inferred(name, table[name]).type
    if pa.types.is_timestamp(parsed_type) and not is_numeric_type(table[name].type):
        raise TableError(
            f"The survival time {quote_value(name)} has dates, but it must be the time since the start of "
            "follow-up. Subtract each row's start date, for a number of days."
        )
    if pa.types.is_duration(table[name].type):
        parser.file.diagnostics.add_message(
            f"{quote_value(name)} is a duration, so the median times and --at are in seconds"
        )


def _parse_labels(parser: ColumnParser, table: pa.Table, name: str) -> pa.Array:
    labels = parser.parse_categorical(table[name])
    return labels.dictionary_decode() if pa.types.is_dictionary(labels.type) else labels


def _learn_coding(
    parser: ColumnParser, table: pa.Table, role: str, name: str, labels: list[str], roles: ColumnRoles
) -> Coding:
    """Return the coding of a column of labels, or an empty one for a column of quantities."""
    if role == "event":
        return learn_event_coding(name, labels, roles.event_value)
    resolver = ColumnResolver(table.column_names, parser.file.description)
    if name in resolver.resolve_columns(roles.numeric, "--numeric"):
        return {}
    if role == "treatment":
        has_arms = len(labels) <= 2 or roles.treated or roles.control
        if has_arms or name in resolver.resolve_columns(roles.categorical, "--categorical"):
            return learn_treatment_coding(name, labels, roles.treated, roles.control)
    with parser.file.diagnostics.suppress_messages():
        if is_numeric_type(parser.parse_inferred(name, table[name]).type):
            return {}
    if role == "treatment":
        return learn_treatment_coding(name, labels, (), ())
    if (coding := learn_binary_coding(role, labels)) is None:
        raise TableError(
            f"--target {quote_value(name)} has {len(labels):,} labels, such as {quote_value(labels[0])}, but "
            "the outcome of a treatment must be numbers or two labels."
        )
    return coding


def _validate_variation(names: Mapping[str, str], values: Mapping[str, Floats]) -> None:
    if "event" in names and not values["event"].any():
        raise TableError(
            f"--event {quote_value(names['event'])} has no events: every row is censored. Check the column "
            "and --event-value."
        )
    for role in ("treatment", "target") if "treatment" in names else ():
        if values[role].min() == values[role].max():
            raise TableError(
                f"--{role} {quote_value(names[role])} is constant, so there is no effect to estimate. "
                "Choose a column with at least 2 distinct values."
            )
