"""The evaluation plan of a table: how its rows depend on each other, and so how they may be split."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from tanoak._evaluation.duplicates import find_duplicate_rows
from tanoak._evaluation.serial_dependence import is_serially_dependent
from tanoak._evaluation.splitters import SplitData
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.text import format_count
from tanoak._utils.typing import FeatureMatrix, TableLike

PlanKind = Literal["independent", "repeated", "grouped", "time_ordered"]


@dataclass(frozen=True, eq=False)
class EvaluationPlan:
    """The dependence between the rows of a table, which every split must respect."""

    kind: PlanKind = "independent"
    #: The evidence for `kind`, as a clause.
    reason: str = ""
    #: A label per row: the caller's groups, or else a code that copies share. None if there are neither.
    groups: Array | None = None
    #: Numbers in chronological order, NaN for a missing time. None unless `kind` is "time_ordered".
    times: Floats | None = None
    #: Whether `groups` marks copies, which a time-ordered table can have too.
    has_copies: bool = False

    def take_rows(self, indices: Array) -> Self:
        """Return the plan of the rows at `indices`."""
        groups, times = (None if values is None else values[indices] for values in (self.groups, self.times))
        return replace(self, groups=groups, times=times)

    def create_split_data(
        self, X: TableLike, y: Array, is_classification: bool, weights: Floats | None = None
    ) -> SplitData:
        """Return the argument with which the splitters follow this plan."""
        codes = None if self.groups is None else np.unique(self.groups, return_inverse=True)[1]
        return SplitData(X, y, is_classification, weights, codes, self.times, has_copies=self.has_copies)


def infer_evaluation_plan(
    X: FeatureMatrix,
    y: Array,
    *,
    groups: Array | None = None,
    times: Floats | None = None,
    detect_time_order: bool = True,
) -> EvaluationPlan:
    """Decide how to evaluate a model of the encoded matrix `X` and the 1-D target `y`.

    The caller's `times` and `groups` take precedence. With neither, and with `detect_time_order`, serially
    dependent rows are taken to be in time order.
    """
    if groups is not None and times is None:
        return EvaluationPlan("grouped", "the rows have group labels", groups)
    repeat_count, has_copies = 0, False
    if groups is None:
        repeat_count, has_copies, groups = find_duplicate_rows(X, y)
    if times is not None:
        return EvaluationPlan("time_ordered", "each row has a time", groups, times, has_copies)
    if detect_time_order and is_serially_dependent(X, y):
        times = np.arange(len(y), dtype=np.float64)
        return EvaluationPlan("time_ordered", "adjacent rows are autocorrelated", groups, times, has_copies)
    repeats = describe_repeat_count(repeat_count)
    if has_copies:
        return EvaluationPlan("repeated", repeats, groups, has_copies=True)
    if repeat_count:
        return EvaluationPlan(reason=f"{repeats}, as expected in so discrete a table")
    return EvaluationPlan(reason="there are no repeats, groups or time order")


def describe_repeat_count(repeat_count: int) -> str:
    """Return the `EvaluationPlan.reason` for repeated rows."""
    return f"an earlier row is repeated in {format_count(repeat_count, 'row')}"


def describe_plan(kind: PlanKind, reason: str) -> str:
    """Return a sentence that names a plan and its evidence."""
    return f"Evaluation plan: {kind.replace('_', '-')} rows ({reason})."
