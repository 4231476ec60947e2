"""Merge forests that were fitted separately."""

import hashlib
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np
from sklearn.base import clone

from tanoak._model.calibrator import Calibrator
from tanoak._model.forest import Forest, Tree
from tanoak._utils.arrays import Array, concatenate_chunks
from tanoak._utils.text import format_count
from tanoak.estimators import (
    BaseForest,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tanoak.estimators._fitting import assign_forest
from tanoak.estimators._prediction import get_calibrators, require_fitted

#: The forests whose fitted state is only trees and a schema. A subclass may store more.
MERGEABLE_CLASSES = RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor


def merge[Estimator: BaseForest](forests: Iterable[Estimator]) -> Estimator:
    """Combine the trees of several forests into one forest, with equal weight for each tree.

    Parameters
    ----------
    forests : iterable of fitted random forests or extra trees
        They must have the same columns, categories, classes and criterion, and must not be copies of each
        other, as the same rows and `random_state` make them. They are not modified.

    Returns
    -------
    estimator : tanoak forest
        A forest with the class and parameters of the first. It has no out-of-bag results. The parameters of
        its calibrators are the geometric means of those of `forests`, weighted by their tree counts.
    """
    if isinstance(forests, BaseForest) or not (models := list(forests)):
        raise ValueError("forests must be a non-empty list of fitted forests, as in merge([first, second]).")
    first = models[0]
    for index, model in enumerate(models):
        if type(model) not in MERGEABLE_CLASSES:
            raise TypeError(
                f"forests[{index}] must be a random forest or extra trees, not a {type(model).__name__}."
            )
        require_fitted(model)
        if reason := _find_incompatibility(first, model):
            raise ValueError(f"forests[0] and forests[{index}] cannot be merged: {reason}.")
    _reject_copies(models)
    forest = first.forest_.replace_trees([tree for model in models for tree in model.forest_])
    merged: Estimator = clone(first).set_params(n_estimators=len(forest), oob_score=False)
    assign_forest(merged, first.schema_, forest)
    if get_calibrators(first):
        parameters = np.log([list(map(astuple, get_calibrators(model))) for model in models])
        means = np.exp(np.average(parameters, axis=0, weights=list(map(len, models))))
        merged.calibrators_ = tuple(Calibrator(*output) for output in means.tolist())
    return merged


def concatenate_forests(forests: Iterator[Forest], n_trees: int, progress: Callable[[int], None]) -> Forest:
    """Concatenate `forests` incrementally, so that their trees are not held in memory twice."""
    first = next(forests)

    def iterate_arrays() -> Iterator[tuple[Array, ...]]:
        for forest in itertools.chain([first], forests):
            yield np.diff(forest.starts, axis=0), *forest.arrays
            progress(len(forest))

    sizes, *nodes = concatenate_chunks(iterate_arrays(), n_trees / len(first))
    return replace(first, arrays=Tree(*nodes), starts=np.cumsum(np.vstack([first.starts[0], sizes]), axis=0))


def _reject_copies(models: Sequence[BaseForest]) -> None:
    """Raise ValueError if most trees of one forest are also in another."""
    owners: dict[bytes, int] = {}
    for index, model in enumerate(models):
        digests = list(map(_hash_tree, model.forest_))
        for other, count in Counter(owners[digest] for digest in set(digests) & owners.keys()).items():
            other_digests = list(map(_hash_tree, models[other].forest_))
            # Small trees on few rows can be equal by chance, but then they also repeat within a forest.
            has_no_repeats = all(len(set(items)) == len(items) for items in (digests, other_digests))
            if all(map(operator.eq, digests, other_digests)) or (
                has_no_repeats and 2 * count > min(len(digests), len(other_digests))
            ):
                raise ValueError(
                    f"forests[{index}] has copies of {format_count(count, 'tree')} of forests[{other}]. "
                    "Fit each forest with another random_state, or on other rows."
                )
        owners = dict.fromkeys(digests, index) | owners


def _hash_tree(tree: Tree) -> bytes:
    digest = hashlib.sha256()
    for array in tree:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.digest()


def _find_incompatibility(first: BaseForest, other: BaseForest) -> str | None:
    expected, actual = first.schema_, other.schema_
    if expected.names != actual.names:
        return "their columns differ in name or order"
    if column := expected.find_incompatible_column(actual):
        return (
            f"column {column.name!r} differs in categories or type. Fit each forest on rows that contain "
            "every category, or fit one forest on the full table with tanoak.distributed.fit"
        )
    if not expected.classes and expected.label_dtype[:2] != actual.label_dtype[:2]:
        return "their targets differ in type"
    if expected.classes != actual.classes or first.n_outputs_ != other.n_outputs_:
        return "their classes or output counts differ. Fit each forest on rows that contain every class"
    if first.forest_.criterion != other.forest_.criterion:
        return "their criteria differ"
    if vars(first).get("voting") != vars(other).get("voting"):
        return "one has voting='hard' and the other voting='soft'"
    if len(get_calibrators(first)) != len(get_calibrators(other)):
        return "one has calibrate=True and the other calibrate=False"
    return None
