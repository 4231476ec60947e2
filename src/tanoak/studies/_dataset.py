"""Validate and index the data of a study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from tanoak._evaluation.plan import EvaluationPlan, infer_evaluation_plan
from tanoak._evaluation.seen_rows import TrainingRowIndex
from tanoak._evaluation.splitters import SplitData
from tanoak._utils.arrays import Array
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators._sampling import validate_sample_weight
from tanoak.tables._split_data import TimesLike, apply_inferred_plan, encode_groups, encode_times
from tanoak.tables.encoding import EncodedMatrix, adapt_table, encode_features, learn_schema
from tanoak.tables.encoding._sparse import convert_to_compressed
from tanoak.tables.encoding._targets import read_target_array
from tanoak.tables.encoding._time_targets import convert_times_to_seconds


class StudyData(SplitData):
    """The user's table, with its validated target, weights, groups and times."""

    def take_rows(self, indices: Array) -> Self:
        """Return the rows at `indices`."""
        if len(indices) == self.n_rows and (np.diff(indices) == 1).all():
            return self
        if isinstance(self.X, EncodedMatrix):
            return self.replace_rows(EncodedMatrix(self.X.table[indices], self.X.schema), indices)
        return self.replace_rows(_safe_indexing(self.X, indices), indices)

    def encode_if_numeric(self) -> Self:
        """Encode a numeric table once for all splits. The encoding of any other is learned per split."""
        table = adapt_table(self.X)
        if "O" in table.dtype_kinds or (schema := learn_schema(table)).encoded_indices:
            return self
        return replace(self, X=EncodedMatrix(encode_features(schema, table), schema))

    def apply_plan(self, infer_times: bool) -> tuple[Self, EvaluationPlan]:
        """Return this data with its copies and its time order, and the plan."""
        try:
            return apply_inferred_plan(self, infer_times)
        except (TypeError, ValueError):
            # Another library's pipeline may take an input that is not a table, such as a list of documents.
            return self, infer_evaluation_plan(
                np.arange(self.n_rows)[:, None],
                self.y,
                groups=self.groups,
                times=self.times,
                detect_time_order=False,
            )

    def exclude_training_rows(self, train: Self) -> Self | None:
        """Return these test rows without the copies of rows of `train`, or None if that leaves none."""
        try:
            schema = learn_schema(train.X)
            X_train, X_test = (encode_features(schema, data.X, warn=False) for data in (train, self))
        except (TypeError, ValueError):
            return self
        y = np.unique(np.concatenate([train.y, self.y]), return_inverse=True)[1]
        rows = np.arange(train.n_rows) if train.weights is None else np.flatnonzero(train.weights)
        index = TrainingRowIndex.from_rows(X_train[rows], y[rows])
        is_excluded = index.find_seen_rows(X_test, y[train.n_rows :]).is_excluded
        return None if is_excluded.all() else self.take_rows(np.flatnonzero(~is_excluded))


def read_study_data(
    X: TableLike,
    y: ColumnLike,
    weights: ColumnLike | None = None,
    groups: ColumnLike | None = None,
    times: TimesLike = None,
    *,
    is_classification: bool,
) -> StudyData:
    """Validate the lengths of the arguments. A regression target of durations or times becomes seconds."""
    n_rows, target = len(X) if isinstance(X, Sequence) else np.shape(X)[0], read_target_array(y)
    if target.dtype.names:
        raise ValueError(
            f"y has the fields {target.dtype.names}, but a study needs class labels or numbers. For a "
            "survival forest, use scikit-learn's cross_validate or GridSearchCV."
        )
    if target.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"y has shape {target.shape}, but X has {n_rows:,} rows. Pass one target per row.")
    return StudyData(
        convert_to_compressed(X).tocsr() if issparse(X) else X,
        target.ravel() if is_classification else convert_times_to_seconds(target.ravel()),
        is_classification,
        validate_sample_weight(weights, n_rows),
        encode_groups(groups, n_rows),
        encode_times(times, n_rows),
    )
