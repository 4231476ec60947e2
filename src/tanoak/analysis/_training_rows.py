"""Recognize a model's training rows, on which a score of the model itself would be optimistic."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import nbdtr
from sklearn.base import is_outlier_detector

from tanoak._engine.inference.predict import predict_leaves
from tanoak._evaluation.leakage import has_supervised_preprocessing, list_estimators
from tanoak._model.forest import LEAF, Forest, Tree
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._utils.arrays import Int32s
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._fitted_model import has_out_of_bag_rows
from tanoak.analysis._stages import Predictor, WeightedSum, apply_stages
from tanoak.estimators import BaseTreeModel, TrainingData
from tanoak.estimators._base import BaseTreeEstimator
from tanoak.estimators._hashing import hash_rows
from tanoak.estimators._row_sketch import overlaps_row_sketch
from tanoak.tables.encoding import encode_features, encode_target

#: The expected number of underfilled leaves from which the test is conclusive, and at which it stops.
_MIN_EXPECTED_LEAVES, _SUFFICIENT_EXPECTED_LEAVES = 30, 300
#: Training rows underfill a few leaves, because a rare category has another bin in growth than in prediction.
_MAX_UNDERFILLED_RATIO = 0.1
#: A table with more rows than this per in-bag row fills the leaves of a tree even if it is new.
_MAX_ROWS_PER_IN_BAG_ROW = 3
_TREES_PER_BATCH = 8


def find_oob_data(
    model: ExplainedModel, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
) -> TrainingData | None:
    """Return the final forest's training data, if the arguments are that and no step has leaked `y`."""
    if has_supervised_preprocessing(model.build_estimator()):
        return None
    data = _match_fingerprint(model, y, sample_weight, groups)
    return data if data is not None and has_out_of_bag_rows(data, len(model.predictor.forest_)) else None


def contains_training_rows(
    model: ExplainedModel, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
) -> bool:
    """Return whether the rows of `model` include those on which its final step learned from a target."""
    predictor, description = model.predictor, model.final_description
    if description is None or is_outlier_detector(predictor):
        return False
    if _match_fingerprint(model, y, sample_weight, groups) is not None:
        return True
    features = model.transform_table(model.table)
    if _overlaps_training_rows(predictor, features, y):
        return True
    has_target_encoder = any(
        type(step).__name__ == "TargetEncoder" for step in list_estimators(model.build_estimator())
    )
    return (has_target_encoder and _has_training_target(predictor, y)) or _fills_leaves(
        description, features, model.n_threads
    )


def _overlaps_training_rows(predictor: Any, features: TableLike, y: ColumnLike) -> bool:
    if (sketch := getattr(predictor, "_row_sketch", None)) is None:
        return False
    schema, X = predictor.schema_, encode_features(predictor.schema_, features, warn=False)
    try:
        is_forest = isinstance(predictor, BaseTreeEstimator)
        target = predictor._encode_target(schema, y)[1] if is_forest else encode_target(schema, y)
    except ValueError:
        return False
    return len(target) == X.shape[0] and overlaps_row_sketch(sketch, hash_rows(X, 1), target)


def _match_fingerprint(
    model: ExplainedModel, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
) -> TrainingData | None:
    forest = model.predictor
    if not isinstance(forest, BaseTreeEstimator) or is_outlier_detector(forest):
        return None
    features = model.transform_table(model.table)
    try:
        return forest.encode_training_data(features, y, sample_weight, groups)
    except ValueError:
        return None


def _fills_leaves(predictor: Predictor, table: Any, n_threads: int) -> bool:
    """Return whether nearly every leaf gets at least its in-bag row count, as it does from the training rows.

    New rows underfill many leaves, unless the leaves are so large that the model hardly overfits. Unlike a
    hash, this tolerates a step such as PCA, whose `transform` rounds differently from its `fit_transform`.
    """
    observed_count, expected_count = 0, 0.0
    for tree, leaves in _iterate_leaves(predictor, table, n_threads):
        is_leaf = (tree.child == LEAF) & (tree.n_rows > 0)
        sizes = tree.n_rows[is_leaf]
        if len(leaves) > _MAX_ROWS_PER_IN_BAG_ROW * sizes.sum():
            continue
        observed_count += int(np.count_nonzero(np.bincount(leaves, minlength=len(is_leaf))[is_leaf] < sizes))
        # The number of new rows in a leaf is about negative binomial.
        expected_count += nbdtr(sizes - 1, sizes, sizes.sum() / (sizes.sum() + len(leaves))).sum()
        if expected_count >= _SUFFICIENT_EXPECTED_LEAVES:
            break
    return bool(
        expected_count >= _MIN_EXPECTED_LEAVES and observed_count <= _MAX_UNDERFILLED_RATIO * expected_count
    )


def _iterate_leaves(predictor: Predictor, table: Any, n_threads: int) -> Iterator[tuple[Tree, Int32s]]:
    head, features = predictor.head, apply_stages(predictor.stages, table)
    if isinstance(head, Forest):
        for batch in split_range(len(head), _TREES_PER_BATCH):
            trees = head.slice_trees(batch.start, batch.stop)
            yield from zip(trees, predict_leaves(trees, features, n_threads).T, strict=True)
    elif isinstance(head, WeightedSum):
        for term in head.terms:
            yield from _iterate_leaves(term, features, n_threads)


def _has_training_target(forest: object, y: ColumnLike) -> bool:
    """Compare the root values with `y`, because a target encoder cannot reproduce its training output."""
    sampler = getattr(forest, "sampler_", None)
    if not isinstance(forest, BaseTreeModel) or not sampler or not sampler.sample_sizes:
        return False
    try:
        target = encode_target(forest.schema_, y)[:, 0]
    except ValueError:
        return False
    if len(target) != sampler.n_rows:
        return False
    scale = 1 if sampler.weights is None or sampler.weights_are_probabilities else sampler.weights
    for index in range(min(len(forest.forest_), _TREES_PER_BATCH)):
        root = compute_node_statistics(forest.forest_, index).values[0, 0]
        mean = np.average(
            target == 0 if forest.schema_.classes else target, weights=sampler.count_draws(index) * scale
        )
        if not np.isclose(root, mean, rtol=1e-12, atol=1e-9 * target.std()):
            return False
    return True
