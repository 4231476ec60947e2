"""The exportable estimators, and forest-wide node indexing for the exporters."""

from typing import get_args

import numpy as np

from tanoak._model.forest import LEAF, Forest
from tanoak._utils.arrays import Int64s
from tanoak.estimators import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tanoak.estimators._prediction import get_voting_forest

#: The estimators whose prediction is the mean of their leaf values. scikit-learn uses the same names.
ExportableModel = (
    RandomForestClassifier
    | RandomForestRegressor
    | ExtraTreesClassifier
    | ExtraTreesRegressor
    | DecisionTreeClassifier
    | DecisionTreeRegressor
)
EXPORTABLE_CLASSES: dict[str, type[ExportableModel]] = {
    cls.__name__: cls for cls in get_args(ExportableModel)
}


class ExportError(ValueError):
    """The destination format cannot represent the model exactly."""


def create_unsupported_error(model: object, format_name: str, supported: str) -> ExportError:
    """Return the error for a predictor that has no converter. `supported` describes those that do."""
    cls = type(model)
    if cls.__module__.startswith(("sklearn.ensemble._forest", "sklearn.tree")):
        return ExportError(f"model is scikit-learn's {cls.__name__}. Convert it with from_sklearn first.")
    if getattr(model, "refit", None) is False:
        return ExportError(f"model is a {cls.__name__} with refit=False, so it has no best_estimator_.")
    return ExportError(f"Cannot export {cls.__name__} to {format_name}. The predictor must be {supported}.")


def get_exportable_forest(model: ExportableModel, format_name: str) -> Forest:
    """Return the forest whose mean leaf value is the prediction of `model`."""
    if type(model) not in EXPORTABLE_CLASSES.values():
        raise create_unsupported_error(model, format_name, f"one of {', '.join(EXPORTABLE_CLASSES)}")
    return get_voting_forest(model)


def compute_global_children(forest: Forest) -> Int64s:
    """Return each node's left child as an index into the arrays of the whole forest, or LEAF."""
    child, tree_offsets = forest.arrays.child, forest.starts[:, 0]
    return np.where(child == LEAF, LEAF, child + np.repeat(tree_offsets[:-1], np.diff(tree_offsets)))


def find_tree_indices(forest: Forest, nodes: Int64s) -> Int64s:
    """Return the index of the tree that contains each of `nodes`."""
    return np.searchsorted(forest.starts[:, 0], nodes, side="right") - 1


def group_splits_by_depth(roots: Int64s, left: Int64s) -> list[Int64s]:
    """Return the indices of the split nodes of the trees at `roots`, with one array per depth."""
    groups, nodes = [], roots
    while len(splits := nodes[left[nodes] != LEAF]):
        groups.append(splits)
        nodes = np.concatenate([left[splits], left[splits] + 1])
    return groups
