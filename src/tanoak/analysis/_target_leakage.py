"""Find features that give the target away.

The screen sorts a sample of rows by one feature and compares the targets of adjacent rows, as Chatterjee's
correlation does. Their disagreement, relative to that of random rows, is the impurity that the feature
leaves. It detects any function of the feature, in O(n log n) and without a model.
"""

from typing import NamedTuple

import numpy as np

from tanoak._evaluation.metrics import compute_default_score
from tanoak._evaluation.splitters import SplitData, split_latest_rows
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import FeatureMatrix
from tanoak.estimators import RandomForestClassifier, RandomForestRegressor
from tanoak.tables.encoding import EncodedMatrix

_MAX_SAMPLED_ROWS = 2000
_VALUES_PER_BLOCK = 2**18
_TREE_COUNT = 50
#: The fractions of impurity that a feature must explain to be a copy of the classes, or of a numeric target.
_MIN_CLASS_COPY_SCORE, _MIN_NUMERIC_COPY_SCORE = 0.99, 0.999
#: A proxy is a category, or the presence of a value, that nearly determines the class.
_MIN_PROXY_SCORE = 0.85
#: A proxy is leakage only if all other features together remove less than this fraction of the errors.
_MAX_REMAINING_SKILL = 0.6
#: The disagreeing pairs that chance must predict; more for a threshold, which can separate few rows by luck.
_MIN_EXPECTED_PAIRS, _MIN_EXPECTED_THRESHOLD_PAIRS = 9, 40
#: A feature shares the follow-up of a survival time if it equals it in this fraction of the censored rows,
#: beyond what chance explains, and in at least this many.
_MIN_SHARED_TIME_FRACTION, _MIN_SHARED_TIME_ROWS = 0.5, 20


class TargetLeakage(NamedTuple):
    """The result of `find_target_leakage`."""

    #: The index of each leaking feature -> whether it is a copy, as opposed to a proxy.
    is_copy: dict[int, bool]
    #: The held-out accuracy or R2 without those features, and that of a constant predictor.
    score_without: float
    baseline_score: float


def find_target_leakage(schema: Schema, X: FeatureMatrix, data: SplitData) -> TargetLeakage | None:
    """Find the leaking columns of the encoded matrix `X`. `data.y` has class codes or numbers."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(data.n_rows)
    rows = rows if data.weights is None else rows[data.weights[rows] > 0]
    copies, proxies = _screen_features(schema, X, data, _balance_classes(rows, data)[:_MAX_SAMPLED_ROWS], rng)
    rows = np.sort(rows[:_MAX_SAMPLED_ROWS])
    for suspects in (copies | proxies, copies):
        others = np.flatnonzero(~suspects)
        if suspects.any() and len(others):
            sample = EncodedMatrix(X[rows][:, others], schema.select_columns(others.tolist()))
            score, baseline = _score_held_out_rows(sample, data.replace_rows(sample, rows))
            if (suspects == copies).all() or score - baseline < _MAX_REMAINING_SKILL * (1 - baseline):
                return TargetLeakage(
                    {int(i): bool(copies[i]) for i in np.flatnonzero(suspects)}, score, baseline
                )
    return None


def find_shared_censoring_times(schema: Schema, X: Array, time: Floats, event: Array) -> dict[int, int]:
    """Find the features that are the time to another endpoint, and count the rows in which they equal `time`.

    A row that reaches neither endpoint is censored at the same time in both.
    """
    rng, shared_counts = np.random.default_rng(0), {}
    rows = np.flatnonzero(event == 0)
    censoring_times, shuffled_times = time[rows], rng.permutation(time[rows])
    for index in np.flatnonzero(schema.category_counts == 0).tolist():
        values = X[rows, index]
        chance_count = np.count_nonzero(values == shuffled_times)
        excess_count = np.count_nonzero(values == censoring_times) - chance_count
        if excess_count >= max(_MIN_SHARED_TIME_ROWS, _MIN_SHARED_TIME_FRACTION * (len(rows) - chance_count)):
            shared_counts[index] = int(np.count_nonzero(X[:, index] == time))
    return shared_counts


def _balance_classes(rows: Array, data: SplitData) -> Array:
    """Reorder `rows` to take from each class in turn, so that a prefix includes the rare classes."""
    if not data.is_classification or len(rows) <= _MAX_SAMPLED_ROWS:
        return rows
    rows = rows[np.argsort(data.y[rows], kind="stable")]
    positions = np.arange(len(rows)) - np.searchsorted(data.y[rows], data.y[rows])
    # Four rows at a time, so that adjacent rows can agree even with thousands of classes.
    return np.asarray(rows[np.argsort(positions // 4, kind="stable")])


def _screen_features(
    schema: Schema, X: FeatureMatrix, data: SplitData, rows: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return masks of the features that are copies of the target, and proxies for it."""
    # Equal feature values stay in the order of `rows`, which must therefore be random.
    rows = rng.permutation(rows)
    y: Array
    _, y, counts = np.unique(data.y[rows], return_inverse=True, return_counts=True)
    if data.is_classification:
        chance = 1 - (counts**2).sum() / len(rows) ** 2
    else:
        y = (counts.cumsum() - counts / 2)[y]
        chance = 2 * y.var()
    groups = np.arange(len(rows)) if data.groups is None else data.groups[rows]

    def compute_losses(ordered: Array) -> Array:
        steps = np.diff(ordered)
        return steps != 0 if data.is_classification else steps**2

    unavoidable = compute_losses(np.sort(y)).sum()

    def score_features(values: Floats, min_pair_counts: Array | int) -> Floats:
        order = np.argsort(values, kind="stable")
        # Rows of one group, or copies of a row, agree whatever the feature is.
        is_compared = np.diff(groups[order]) != 0
        pair_counts = is_compared.sum(axis=1)
        expected = chance * pair_counts - unavoidable
        has_evidence = (expected if data.is_classification else pair_counts / 2) >= min_pair_counts
        excess = (compute_losses(y[order]) * is_compared).sum(axis=1) - unavoidable
        return np.where(has_evidence & (expected > 0), 1 - excess / np.maximum(expected, 1e-9), 0)

    X, is_nominal = X[rows], schema.category_counts > 0
    copies, proxies = np.zeros((2, X.shape[1]), bool)
    indices = np.arange(X.shape[1]) if isinstance(X, np.ndarray) else np.unique(X.nonzero()[1])
    X = X if isinstance(X, np.ndarray) else X.tocsc()
    # Adjacent rows in time agree in any slowly changing target.
    times = [index for index, column in schema.annotated_columns.items() if column.kind == "time"]
    indices = np.setdiff1d(indices, times)
    for part in split_range(len(indices), max(1, _VALUES_PER_BLOCK // len(rows))):
        block = indices[part]
        values = np.ascontiguousarray((X[:, block] if isinstance(X, np.ndarray) else X[:, block].toarray()).T)
        if not data.is_classification:
            copies[block] = score_features(values, _MIN_EXPECTED_PAIRS) >= _MIN_NUMERIC_COPY_SCORE
            continue
        ordered = np.sort(values)
        is_code = is_nominal[block] | ((ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) < len(counts))
        scores = score_features(values, np.where(is_code, _MIN_EXPECTED_PAIRS, _MIN_EXPECTED_THRESHOLD_PAIRS))
        copies[block], proxies[block] = (
            scores >= _MIN_CLASS_COPY_SCORE,
            is_code & (scores >= _MIN_PROXY_SCORE),
        )
        has_missing = np.isnan(ordered[:, -1])
        presence_scores = score_features(np.isnan(values[has_missing]), _MIN_EXPECTED_PAIRS)
        proxies[block[has_missing]] |= presence_scores >= _MIN_PROXY_SCORE
    return copies, proxies


def _score_held_out_rows(X: EncodedMatrix, data: SplitData) -> tuple[float, float]:
    """Return the scores of a forest and of a constant: forward in time if possible, else out of bag."""
    forest_type = RandomForestClassifier if data.is_classification else RandomForestRegressor
    forest, y = forest_type(_TREE_COUNT, random_state=0), data.y
    if data.times is not None and (split := split_latest_rows(data)):
        y_train, y_true = y[split.train], y[split.test]
        forest.fit(EncodedMatrix(X.table[split.train], X.schema), y_train)
        score = forest.score(EncodedMatrix(X.table[split.test], X.schema), y_true)
    else:
        y_train = y_true = y
        score = forest.set_params(oob_score=True).fit(X, y, groups=data.groups).oob_score_
    constant = np.full(
        len(y_true), np.bincount(y_train).argmax() if data.is_classification else y_train.mean()
    )
    return float(score), compute_default_score(y_true, constant, is_classification=data.is_classification)
