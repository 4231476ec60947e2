"""Rank rows by an isolation forest, and attribute each anomaly to the features that isolate it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from tanoak._model.forest import LEAF, Forest
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import TableLike
from tanoak.analysis._extreme_values import (
    FeatureRange,
    learn_feature_ranges,
    mark_central_values,
    score_extreme_values,
    validate_feature_ranges,
)
from tanoak.estimators import IsolationForest
from tanoak.estimators._prediction import encode_input
from tanoak.estimators._tree_arrays import build_path_matrix
from tanoak.tables._arrow_types import is_numeric_type
from tanoak.tables._schema.estimator_schema import update_read_config

_MAX_REASONS = 3
#: A reason must shorten the path by at least this fraction of what the first reason does.
_MIN_RELATIVE_EFFECT = 0.4
_ROWS_PER_BATCH = 1024
#: The key in `Schema.read_config` of the training rows' feature ranges. It is part of the file format.
_RANGES_KEY = "feature_ranges"


class AnomalyReason(NamedTuple):
    """A value that makes a row easy to isolate.

    Attributes
    ----------
    feature : str
        The name of the feature.
    value : object
        The row's value; None if it is missing.
    typical : object
        The feature's median or most frequent value; None if it has neither.
    share : float
        Its fraction of the effects of all features on the row's score.
    """

    feature: str
    value: object
    typical: object
    share: float

    def __str__(self) -> str:
        typical = "" if self.typical is None else f" (typically {_format_value(self.typical)})"
        return f"{self.feature} = {_format_value(self.value)}{typical}"


class AnomalousRow(NamedTuple):
    """One row of a ranking.

    Attributes
    ----------
    row : int
        Its index in the table, from 0.
    score : float
        Its anomaly score.
    reasons : list of AnomalyReason
        Up to three, strongest first.
    """

    row: int
    score: float
    reasons: list[AnomalyReason]


@dataclass(frozen=True, eq=False)
class AnomalySummary:
    """The anomaly scores of a table.

    Attributes
    ----------
    scores : ndarray of shape (n_samples,)
        In (0, 1]. Higher is more anomalous. It is the negative of `score_samples`, or more for a row with a
        value far outside the training range of its feature.
    threshold : float
        The score above which the model flags a row.
    is_anomaly : ndarray of bool of shape (n_samples,)
        Whether each row is flagged.
    ranking : list of AnomalousRow
        The flagged rows, and the next ones up to the requested count, in descending order of score.
    """

    scores: Floats
    threshold: float
    is_anomaly: Bools
    ranking: list[AnomalousRow]


def store_feature_ranges(model: IsolationForest, X: TableLike) -> None:
    """Make the scores of `model` include extreme values, and still flag `contamination` of its rows `X`."""
    ranges = learn_feature_ranges(np.asarray(encode_input(model, X)), model.schema_.category_counts)
    update_read_config(model, {_RANGES_KEY: ranges})
    if model.contamination != "auto":
        model.offset_ = float(np.quantile(-compute_anomaly_scores(model, X), model.contamination))


def compute_anomaly_scores(model: IsolationForest, X: TableLike) -> Floats:
    """Return each row's score by the trees, or by its most extreme value if that is higher."""
    scores = -model.score_samples(X)
    if ranges := _get_feature_ranges(model):
        for _, feature_scores in score_extreme_values(np.asarray(encode_input(model, X)), ranges):
            np.maximum(scores, feature_scores, out=scores)
    return scores


def summarize_anomalies(
    model: IsolationForest, X: pa.Table, min_count: int, typical_values: Sequence[object]
) -> AnomalySummary:
    """Score `X`, which has the model's features in order, and explain at least `min_count` rows."""
    scores, threshold = compute_anomaly_scores(model, X), -model.offset_
    is_anomaly = scores > threshold
    order = np.argsort(-scores, stable=True)[: max(min_count, np.count_nonzero(is_anomaly))]
    shortenings, ranking = _build_shortening_matrix(model.forest_), []
    for batch in split_range(len(order), _ROWS_PER_BATCH):
        table = X.take(order[batch])
        effects = _compute_effects(model, table, shortenings)
        for index, (row, row_effects) in enumerate(zip(order[batch].tolist(), effects, strict=True)):
            reasons = [
                AnomalyReason(
                    X.field(feature).name,
                    table[feature][index].as_py(),
                    typical_values[feature],
                    float(row_effects[feature] / row_effects.sum()),
                )
                for feature in np.argsort(-row_effects, stable=True)[:_MAX_REASONS].tolist()
                if row_effects[feature] > _MIN_RELATIVE_EFFECT * row_effects.max()
            ]
            ranking.append(AnomalousRow(row, float(scores[row]), reasons))
    return AnomalySummary(scores, threshold, is_anomaly, ranking)


def find_typical_values(X: pa.Table) -> list[object]:
    """Return each numeric column's median and each other's mode, as JSON values. A time has None."""
    return [_find_typical_value(column.drop_null()) for column in X.columns]


def _find_typical_value(values: pa.ChunkedArray) -> object:
    if not len(values) or pa.types.is_temporal(values.type):
        return None
    if is_numeric_type(values.type):
        return pc.quantile(values, 0.5, interpolation="lower")[0].as_py()
    labels, counts = pc.value_counts(values).flatten()
    mode = labels[int(np.argmax(counts.to_numpy()))].as_py()
    return mode if isinstance(mode, str | int | float) else str(mode)


def _get_feature_ranges(model: IsolationForest) -> list[FeatureRange]:
    stored = model.schema_.read_config.get(_RANGES_KEY, ())
    return validate_feature_ranges(stored, model.schema_.category_counts)


def _compute_effects(model: IsolationForest, X: pa.Table, shortenings: csr_array) -> Floats:
    """Return how much each value of `X` adds to its row's score, up to a factor for each row."""
    effects: Floats = (build_path_matrix(model.forest_, model.apply(X)) @ shortenings).toarray().clip(min=0)
    matrix, ranges = np.asarray(encode_input(model, X)), _get_feature_ranges(model)
    # The effect of a central value is usually noise, so it counts only as a row's strongest.
    is_strongest = effects == effects.max(axis=1, keepdims=True)
    effects[mark_central_values(matrix, ranges) & ~is_strongest] = 0
    extremes = np.zeros_like(effects)
    for feature, scores in score_extreme_values(matrix, ranges):
        extremes[:, feature] = (scores - 0.5).clip(min=0)
    # A score that an extreme value sets is not explained by the trees.
    is_extreme = extremes.max(axis=1) > (-model.score_samples(X) - 0.5).clip(min=0)
    return np.where(is_extreme[:, None], extremes, effects)


def _build_shortening_matrix(forest: Forest) -> csr_array:
    """Return how much entering each node lowers the expected path length, in its parent's feature's column.

    Summed along a path, this is Saabas's attribution. TreeSHAP would visit every leaf for each row.
    """
    expected: Array = np.concatenate(
        [compute_node_statistics(forest, i).values[:, 0] for i in range(len(forest))]
    )
    splits = np.flatnonzero(forest.arrays.feature != LEAF)
    roots = forest.starts[:-1, 0].repeat(np.diff(forest.starts[:, 0]))
    parents = np.tile(splits, 2)
    children = roots[parents] + forest.arrays.child[parents] + np.arange(2).repeat(len(splits))
    entries = expected[parents] - expected[children], (children, forest.arrays.feature[parents])
    return csr_array(entries, (len(expected), len(forest.category_counts)))


def _format_value(value: object) -> str:
    return "missing" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
