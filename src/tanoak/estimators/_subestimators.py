"""The trees of a forest as separate estimators, for `estimators_`."""

import copy
from collections.abc import Sequence
from dataclasses import fields
from typing import NoReturn

import numpy as np

from tanoak._model.forest import Forest
from tanoak._model.schema import Schema
from tanoak.estimators._base import BaseClassifier, BaseTreeEstimator
from tanoak.estimators._fitting import assign_forest
from tanoak.estimators.trees import BaseTree, DecisionTreeClassifier, DecisionTreeRegressor


class ReadOnlyTreeList(list[BaseTree]):
    """A list that rejects mutation, which would not reach the forest."""

    def _reject_mutation(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("estimators_ cannot be changed in place. Assign a new list to it instead.")

    append = extend = insert = pop = remove = clear = sort = reverse = __setitem__ = __delitem__ = (
        _reject_mutation
    )

    def __reduce__(self) -> tuple[type[list[BaseTree]], tuple[list[BaseTree]]]:
        return list, (list(self),)


def create_tree_template(model: BaseTreeEstimator) -> BaseTree:
    """Return an unfitted tree with the growth parameters of the forest `model`."""
    tree_class: type[BaseTree] = (
        DecisionTreeClassifier if isinstance(model, BaseClassifier) else DecisionTreeRegressor
    )
    params = model._get_fit_parameters()
    shared = {field.name for field in fields(tree_class)} & params.keys() - {"class_weight"}
    return tree_class(splitter=model._splitter, **{name: params[name] for name in shared})


def get_subestimators(model: BaseTreeEstimator) -> ReadOnlyTreeList:
    """Return the trees of the forest `model`. They share its arrays and are cached with them."""
    forest, schema = model.forest_, model.schema_
    cached_schema, trees = forest.cache.get("subestimators", (None, None))
    if cached_schema is not schema:
        prototype = assign_forest(create_tree_template(model), schema, forest.slice_trees(0, 1))
        prototype._has_missing_values, prototype._expects_names = model._has_missing_values, False
        if schema.classes:
            # As in scikit-learn, a forest's tree predicts indices into the forest's `classes_`.
            indices = [np.arange(count, dtype=np.float64) for count in forest.n_classes]
            prototype.classes_ = indices if len(indices) > 1 else indices[0]
        trees = ReadOnlyTreeList(copy.copy(prototype) for _ in range(len(forest)))
        for index, tree in enumerate(trees):
            tree.forest_ = forest.slice_trees(index, index + 1)
        forest.cache["subestimators"] = schema, trees
    return ReadOnlyTreeList(trees)


def merge_subestimators(trees: Sequence[BaseTree]) -> tuple[Schema, Forest]:
    """Return the schema and nodes of the forest that has these trees."""
    if not len(trees) or not all(isinstance(tree, BaseTree) for tree in trees):
        raise ValueError("estimators_ must be a non-empty list of fitted tanoak trees.")
    schema, forest = trees[0].schema_, trees[0].forest_
    for tree in trees:
        is_same_task = (tree.forest_.criterion, tree.forest_.value_width) == (
            forest.criterion,
            forest.value_width,
        )
        if not is_same_task or (tree.schema_ is not schema and not _is_compatible(schema, tree.schema_)):
            raise ValueError(
                "Trees can share a forest only if their columns, categories, labels and criterion agree."
            )
    return schema, forest.replace_trees([tree.forest_.get_tree(0) for tree in trees])


def _is_compatible(schema: Schema, other: Schema) -> bool:
    keys = [
        (candidate.names, candidate.has_names, candidate.classes, candidate.label_dtype)
        for candidate in (schema, other)
    ]
    return keys[0] == keys[1] and schema.find_incompatible_column(other) is None
