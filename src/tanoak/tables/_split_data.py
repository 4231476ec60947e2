"""Validate a caller's `groups` and `times`, and apply the evaluation plan to the data of a splitter."""

from dataclasses import replace
from typing import Literal

import numpy as np

from tanoak._evaluation.plan import EvaluationPlan
from tanoak._evaluation.splitters import SplitData
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike
from tanoak.tables._evaluation_plan import infer_table_plan
from tanoak.tables.encoding import encode_features, learn_schema
from tanoak.tables.encoding._adapters import convert_to_array

#: Dates or numbers that order the rows. None infers a time order, and False rules one out.
type TimesLike = ColumnLike | Literal[False] | None


def encode_groups(groups: ColumnLike | None, n_rows: int) -> Array | None:
    """Return an integer code per row."""
    if groups is None:
        return None
    codes = _encode_column(groups, "groups", n_rows)
    if (is_missing := np.isnan(codes)).any():
        raise ValueError(f"groups has a missing value at index {is_missing.argmax()}.")
    return codes.astype(np.int64)


def encode_times(times: TimesLike, n_rows: int) -> Floats | None:
    """Return numbers in chronological order, with NaN for a missing time."""
    return None if times is None or times is False else _encode_column(times, "times", n_rows)


def apply_inferred_plan[Data: SplitData](data: Data, infer_times: bool) -> tuple[Data, EvaluationPlan]:
    """Return `data` with the copies and the time order that its rows have, and the plan."""
    times: Floats | Literal[False] | None = data.times if data.times is not None or infer_times else False
    plan = infer_table_plan(data.X, data.y, groups=data.groups, times=times)
    return replace(data, groups=plan.groups, times=plan.times, has_copies=plan.has_copies), plan


def _encode_column(values: ColumnLike, name: str, n_rows: int) -> Floats:
    column = convert_to_array(values)
    if column.shape != (n_rows,):
        raise ValueError(f"{name} has shape {column.shape}, but X has {n_rows:,} rows. Pass one per row.")
    schema = learn_schema(column[:, None], [0] if name == "groups" else None)
    if name == "times" and schema.columns[0].kind == "category":
        raise ValueError(f"times must hold dates or numbers. Got text such as {column[:1].tolist()}.")
    return np.asarray(encode_features(schema, column[:, None]), np.float64)[:, 0]
