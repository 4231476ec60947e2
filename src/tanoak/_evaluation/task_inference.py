"""Infer whether a target calls for classification or regression."""

from typing import Literal

Task = Literal["classification", "regression"]

_MAX_CLASS_COUNT = 20
_MIN_MEAN_CLASS_SIZE = 3


def infer_numeric_task(is_integer: bool, distinct_count: int, row_count: int) -> tuple[Task, str]:
    """Return the task of a numeric target with `row_count` non-missing values, and the reason for it."""
    if not is_integer:
        return "regression", "non-integer values"
    # A few integers that repeat are class codes.
    if distinct_count <= max(2, min(_MAX_CLASS_COUNT, row_count // _MIN_MEAN_CLASS_SIZE)):
        return "classification", f"only {distinct_count} distinct integers"
    return "regression", f"{distinct_count:,} distinct values"
