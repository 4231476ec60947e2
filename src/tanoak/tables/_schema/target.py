"""Parse, clean and validate the target column, and infer the task."""

import pyarrow as pa
import pyarrow.compute as pc

from tanoak._evaluation.task_inference import Task, infer_numeric_task
from tanoak.tables._arrow_types import is_all_null, is_numeric_type, is_string_type
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._parsing.numbers import is_integer_valued, parse_numbers
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.cleaning import clean_column
from tanoak.tables._schema.column_roles import infer_task
from tanoak.tables.options import ColumnRoles, TableError

_MIN_REJECTED_CLASS_COUNT = 50


def read_target(
    parser: ColumnParser, table: pa.Table, name: str, roles: ColumnRoles, is_verbatim: bool
) -> tuple[pa.Table, pa.Array, Task, str]:
    """Return the labelled rows, their target, the task, and the evidence for the task if it was inferred.

    With `is_verbatim`, sentinels and spellings are kept, and any values are valid classes.
    """
    assert roles.task != "survival"
    task, reason, subject = roles.task, "", f"The target {quote_value(name)} in {parser.file.description}"
    if task == "regression":
        values = parser.parse_numeric(name, table[name])
    else:
        values = parser.parse_categorical(table[name]) if task else parser.parse_inferred(name, table[name])
    if is_all_null(values):
        expected = "numbers" if task == "regression" else "values"
        raise TableError(f"{subject} has no {expected}. Change --target or --task.")
    parser.require_finite(name, values)
    if not (is_numeric_type(values.type) or is_string_type(values.type) or pa.types.is_boolean(values.type)):
        raise TableError(f"{subject} has type {values.type}. Choose a --target of labels or numbers.")
    if task is None and is_string_type(values.type) and _is_mostly_distinct(values):
        raise TableError(
            f"{subject} is text with {_describe_values(values)}. Choose another --target, or specify --task."
        )
    if task == "classification" and not is_verbatim and _is_continuous(parser, values):
        raise TableError(
            f"{subject} is continuous, with {_describe_values(values)}. Use --task regression, or add "
            f"--categorical {quote_value(name)} if each value is a class."
        )
    table, values = drop_unlabelled_rows(parser.file, name, table, values, roles.skip_unlabelled)
    if not is_verbatim:
        values = clean_column(
            parser, name, values, is_label=(task or infer_task(values)[0]) == "classification"
        )
        table, values = drop_unlabelled_rows(parser.file, name, table, values, True)
    if len(values) > 1 and pc.count_distinct(values).as_py() == 1:
        raise TableError(
            f"The target {quote_value(name)} is {quote_value(values[0])} in every row. "
            "Choose a --target with at least 2 distinct values."
        )
    if task is None:
        task, reason = infer_task(values)
    if task == "regression":
        return table, values.cast(pa.float64(), safe=False), task, reason
    labels = values if is_string_type(values.type) else parser.parse_categorical(values)
    return table, labels.cast(pa.string()) if pa.types.is_floating(labels.type) else labels, task, reason


def drop_unlabelled_rows(
    file: TableFile, name: str, table: pa.Table, y: pa.Array, skip_unlabelled: bool, option: str = ""
) -> tuple[pa.Table, pa.Array]:
    """Exclude the rows where `y` is null, or raise `TableError` unless `skip_unlabelled`.

    `option` names a column of a survival or causal model.
    """
    if not y.null_count:
        return table, y
    index = pc.index(y.is_null(), True).as_py()
    raw_value = table[name][index].as_py()
    example = f"data row {index + 1:,}" + ("" if raw_value is None else f", {quote_value(raw_value)}")
    problem = (
        f"{option or 'The target'} {quote_value(name)} is missing in {y.null_count:,} of {len(y):,} rows of "
        f"{file.name}, first in {example}."
    )
    if is_all_null(y):
        raise TableError(f"{problem} Add the values, or choose another {option or '--target'}.")
    if not skip_unlabelled:
        hint = " If that value is a label, add --task classification --gaps=''."
        hint *= raw_value is not None and not option
        raise TableError(f"{problem} Add the values, or add --skip-unlabelled to exclude those rows.{hint}")
    file.diagnostics.add_count(f"Excluded rows where {quote_value(name)} is missing", y.null_count, example)
    return table.filter(y.is_valid()), y.drop_null()


def _is_continuous(parser: ColumnParser, labels: pa.Array) -> bool:
    """Return whether `labels` are fractions too varied to be grades, or integers that rarely repeat."""
    distinct = pc.unique(labels).drop_null().cast(pa.string())
    numbers = parse_numbers(distinct, parser.options.decimal, parser.decimal_mark).values
    if 2 * numbers.null_count > len(numbers):
        return False
    if is_integer_valued(numbers):
        return _is_mostly_distinct(labels)
    return infer_numeric_task(True, len(distinct), len(labels) - labels.null_count)[0] == "regression"


def _is_mostly_distinct(values: pa.Array) -> bool:
    return bool(pc.count_distinct(values).as_py() > max(_MIN_REJECTED_CLASS_COUNT, len(values) // 2))


def _describe_values(values: pa.Array) -> str:
    return (
        f"{pc.count_distinct(values).as_py():,} distinct values in {len(values):,} rows, such as "
        f"{quote_value(values.drop_null()[0])}"
    )
