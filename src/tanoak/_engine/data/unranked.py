"""A table that the isolation objective reads in place.

An isolation tree reads about 2,000 values, so ranking the table would take longer than growing the forest.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tanoak._engine.data.dataset import Columns, Targets, TrainingSet, check_row_count, compute_offsets
from tanoak._engine.data.matrix_view import (
    EMPTY_MATRIX,
    EMPTY_SPARSE_ROWS,
    MatrixView,
    SparseRows,
    create_matrix_view,
    create_sparse_rows,
)
from tanoak._utils.arrays import Floats, Int32s
from tanoak._utils.typing import FeatureMatrix

_NO_INT32S, _NO_INT64S = np.empty(0, np.int32), np.empty(0, np.int64)
_NO_TARGETS = Targets(
    n_outputs=1,
    n_statistics=1,
    is_classification=False,
    values=np.empty(0),
    group=_NO_INT32S,
    group_end=_NO_INT32S,
)


@dataclass(frozen=True)
class SubsampleParams:
    """The rows and features that each tree draws."""

    seed: int
    n_rows: int
    sample_size: int
    replace: bool
    #: Positive draw probabilities up to a factor, or None if they are equal.
    weights: Floats | None
    features_per_tree: int


@dataclass(frozen=True, eq=False, kw_only=True)
class UnrankedTrainingSet(TrainingSet):
    """A table without a target. `Columns.n_rows` is the sample size, by which the builder allocates."""

    #: One of these two is empty.
    matrix: MatrixView
    sparse_rows: SparseRows
    subsample: SubsampleParams

    is_ranked: ClassVar[bool] = False


def wrap_table(X: FeatureMatrix, n_categories: Int32s, subsample: SubsampleParams) -> UnrankedTrainingSet:
    """Wrap an encoded matrix. A category's entry in `Columns.distinct_values` is its log frequency."""
    check_row_count(X.shape[0])
    log_frequencies = [
        compute_log_frequencies(X, feature, n_categories[feature])
        for feature in np.flatnonzero(n_categories).tolist()
    ]
    columns = Columns(
        n_rows=subsample.sample_size,
        n_categories=n_categories,
        distinct_values=np.concatenate([np.empty(0), *log_frequencies]),
        value_offsets=compute_offsets(n_categories + (n_categories > 0)),
        rank_bytes=_NO_INT32S,
        ranks_by_column=np.empty(0, np.uint8),
        column_start=_NO_INT64S,
        is_sparse=False,
        stored_rows=_NO_INT32S,
        stored_ranks=_NO_INT32S,
        zero_ranks=_NO_INT32S,
        row_start=_NO_INT64S,
        stored_features=_NO_INT32S,
        ranks_by_row=_NO_INT32S,
    )
    return UnrankedTrainingSet(
        columns=columns,
        targets=_NO_TARGETS,
        n_classes=(),
        order=_NO_INT64S,
        # Any feature may vary. A node that finds one constant draws another.
        distinct_counts=np.full(X.shape[1], 2, np.int32),
        has_missing=False,
        raw_targets=np.empty(0),
        matrix=create_matrix_view(X) if isinstance(X, np.ndarray) else EMPTY_MATRIX,
        sparse_rows=EMPTY_SPARSE_ROWS if isinstance(X, np.ndarray) else _sort_sparse_rows(X),
        subsample=subsample,
    )


def _sort_sparse_rows(X: FeatureMatrix) -> SparseRows:
    assert not isinstance(X, np.ndarray)
    rows = X.tocsr()
    return create_sparse_rows(rows if rows.has_sorted_indices else rows.sorted_indices())


def compute_log_frequencies(X: FeatureMatrix, feature: int, n_categories: int) -> Floats:
    """Return the log row count of each category and then of missing values, each counted at least once."""
    codes = X[:, feature] if isinstance(X, np.ndarray) else X[:, [feature]].toarray()[:, 0]
    counts = np.bincount(np.nan_to_num(codes, nan=n_categories).astype(np.intp), minlength=n_categories + 1)
    return np.log(np.maximum(counts, 1.0))
