"""Heuristics for the role of a column: target type, row identifier or time index."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._evaluation.task_inference import Task, infer_numeric_task
from tanoak._utils.arrays import Array
from tanoak.tables._arrow_types import is_numeric_type, is_string_type
from tanoak.tables._column_names import get_default_name
from tanoak.tables._diagnostics import Finding, quote_value
from tanoak.tables._parsing.dates import MICROSECONDS_PER_DAY
from tanoak.tables._parsing.numbers import is_integer_valued
from tanoak.tables._schema.training_ranges import convert_to_floats

_MIN_IDENTIFIER_ROWS = 10
#: An identifier may repeat, as a sample's does in its replicates. A category has fewer values or more rows.
_MIN_REPEATED_IDENTIFIERS, _MAX_ROWS_PER_IDENTIFIER = 20, 5
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|no|nr|index|idx|key|serial|rownames?|obsid|uuid)\.?$|^id[\W_]|^__index_level_|^#$)"
    r"|[a-z](Id|ID|No)$|(序号|编号|学号|工号|单号|账号|卡号|证号|编码|ID)$"
)
#: Unlike "UV index" or "NO", these cannot name a measurement.
_UNAMBIGUOUS_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_])|[a-z](Id|ID)$|(编号|学号|工号|单号)$")
_ENTITY_NAME = re.compile(
    r"(?i)^(sample|specimen|subject|patient|participant|record|serial)[\W_]*(id|no\.?|nr\.?|num|number|code|name)?$"
)
_QUANTITY_NAME = re.compile(r"(?i)^[xt]$|year|date|day|week|month|hour|time|\bage\b|[年月日天时]")


def infer_task(target: pa.Array) -> tuple[Task, str]:
    """Return the task for an Arrow `target`, and the evidence for it."""
    distinct_count = pc.count_distinct(target).as_py()
    if not is_numeric_type(target.type):
        return "classification", f"{distinct_count:,} labels"
    return infer_numeric_task(is_integer_valued(target), distinct_count, len(target) - target.null_count)


def find_identifier(name: str, column: pa.Array) -> Finding | None:
    """Describe `column` if it is an identifier."""
    if not is_identifier_column(name, column):
        return None
    row_count = len(column) - column.null_count
    message = (
        f"{quote_value(name)} is an identifier, with {pc.count_distinct(column).as_py():,} distinct values "
        f"in {row_count:,} rows. As a feature it would let a model memorize rows."
    )
    return Finding("identifier", name, row_count, message)


def is_identifier_column(name: str, column: pa.Array) -> bool:
    """Return whether `column` labels rows or small groups of rows, by its name or by its sequence."""
    is_text = is_string_type(column.type)
    if not is_text and not (is_numeric_type(column.type) and is_integer_valued(column)):
        return False
    has_entity_name = bool(_ENTITY_NAME.search(name))
    has_identifier_name = bool(_IDENTIFIER_NAME.search(name))
    valid_count = len(column) - column.null_count
    if valid_count < (3 if has_identifier_name else _MIN_IDENTIFIER_ROWS) or 2 * valid_count < len(column):
        return False
    if not is_text and not _QUANTITY_NAME.search(name) and _is_serial_number(column):
        return True
    if not (is_text or has_identifier_name or has_entity_name or _is_unnamed_index(name, column)):
        return False
    distinct_count = pc.count_distinct(column).as_py()
    if distinct_count >= (0.95 if is_text and not has_identifier_name else 0.9) * valid_count:
        return True
    if distinct_count < _MIN_REPEATED_IDENTIFIERS:
        return False
    has_few_rows = valid_count <= _MAX_ROWS_PER_IDENTIFIER * distinct_count
    if has_few_rows and _UNAMBIGUOUS_NAME.search(name):
        return True
    run_lengths = _compute_run_lengths(column.drop_null().dictionary_encode().indices.to_numpy())
    if len(run_lengths) > distinct_count:
        return False
    # Codes have digits. Words with equal row counts are the categories of a panel, such as countries.
    is_code = not is_text or pc.all(pc.match_substring_regex(column, r"\d")).as_py()
    return has_entity_name or (is_code and _has_equal_replicates(run_lengths))


def _is_serial_number(integers: pa.Array) -> bool:
    """Return whether `integers` count through the rows, perhaps with omitted numbers or equal replicates.

    Sorted measurements differ: if they are this dense, their values repeat irregularly.
    """
    valid = integers.drop_null() if integers.null_count else integers
    # Nearly every column fails on its first rows, which matters in a table of thousands of columns.
    if (head := valid[:8].to_pylist()) not in (ascending := sorted(head), ascending[::-1]):
        return False
    steps = np.diff(values := convert_to_floats(valid))
    if not integers.null_count and (steps == 1).all():
        return True
    if steps.min() < 0 < steps.max():
        return False
    steps = np.abs(steps[steps != 0])
    # A designed sweep, such as 20 to 80 degrees, and a range of years have the same steps.
    low, high = values.min(), values.max()
    if (
        len(steps) + 1 < _MIN_REPEATED_IDENTIFIERS
        or not (0 <= low <= 1 or low >= 1000)
        or 1700 < low < high < 2200
    ):
        return False
    return bool(np.mean(steps == 1) >= 0.5) and _has_equal_replicates(_compute_run_lengths(values))


def _compute_run_lengths(values: Array) -> Array:
    return np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]))


def _has_equal_replicates(run_lengths: Array) -> bool:
    counts = np.bincount(run_lengths)
    return bool(counts.argmax() <= _MAX_ROWS_PER_IDENTIFIER and counts.max() >= 0.9 * len(run_lengths))


def _is_unnamed_index(name: str, numbers: pa.Array) -> bool:
    """Return whether an unnamed first column is a shuffled dataframe index or a serial number."""
    if name != get_default_name(0) or len(numbers) < 100 or pc.min(numbers).as_py() < 0:
        return False
    return bool(pc.count_distinct(numbers).as_py() == len(numbers) or pc.min(numbers).as_py() >= 10_000)


def is_time_index(column: pa.Array, is_first_column: bool) -> bool:
    """Return whether `column` has nearly monotonic timestamps, or is a first column with times of day."""
    if not pa.types.is_timestamp(column.type) or 10 * column.null_count > len(column):
        return False
    microseconds = column.drop_null().cast(pa.int64()).to_numpy()
    signs = np.sign(np.diff(microseconds))
    if (change_count := np.count_nonzero(signs)) < 4:
        return False
    has_time_of_day = (microseconds % MICROSECONDS_PER_DAY).any()
    return bool(abs(signs.sum()) >= 0.9 * change_count or (is_first_column and has_time_of_day))
