"""Rank a model's features by an importance that does not favour columns with many distinct values."""

import copy
from collections import Counter

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.model_steps import list_steps
from tanoak._evaluation.plan import EvaluationPlan
from tanoak._utils.arrays import Array
from tanoak._utils.typing import TableLike
from tanoak.analysis.importance import unbiased_importance
from tanoak.estimators import BaseForest, BaseTreeModel, RandomForestClassifier, RandomForestRegressor
from tanoak.estimators._fitting import has_training_fingerprint
from tanoak.tables._dataset import TableDataset
from tanoak.tables._schema.estimator_schema import get_last_step
from tanoak.tables.encoding import learn_schema
from tanoak.workflows._estimators import get_fit_arguments

_PROXY_TREE_COUNT = 50
_MAX_PROXY_ROWS = 20_000
#: On a large table a few trees rank the features precisely, so the rows times the trees are bounded.
_MAX_TRAVERSALS = 2_000_000
_MIN_TREE_COUNT = 10


def rank_features(model: BaseEstimator, dataset: TableDataset, plan: EvaluationPlan) -> dict[str, float]:
    """Return the fraction of the target's impurity that each column removes out of bag.

    Any model but a bare bootstrapped forest is represented by a small forest on the same columns.
    """
    forest = final_step = get_last_step(model)
    if not (isinstance(final_step, BaseTreeModel) or _is_method(final_step)):
        return {}
    X, y, arguments = dataset.X, dataset.y, get_fit_arguments(final_step, dataset, plan)
    is_classification = dataset.task == "classification"
    keeps_groups = plan.groups is None or "groups" in arguments
    if not (
        forest is model
        and getattr(forest, "bootstrap", False)
        and keeps_groups
        and has_training_fingerprint(forest)
    ):
        rows = np.arange(len(y)) if dataset.weights is None else np.flatnonzero(dataset.weights)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_PROXY_ROWS])
        dataset = dataset.take_rows(rows)
        X, y = _prepare_columns(model, dataset.X), dataset.y
        arguments = dataset.fit_arguments | {"groups": plan.take_rows(rows).groups}
        forest = _create_proxy_forest(is_classification, getattr(final_step, "n_jobs", None)).fit(
            X, y, **arguments
        )
    forest, tree_count = copy.copy(forest), max(_MIN_TREE_COUNT, _MAX_TRAVERSALS // len(y))
    forest.forest_ = forest.forest_.slice_trees(0, min(tree_count, len(forest.forest_)))
    has_weight = True if dataset.weights is None else dataset.weights > 0
    oob_masks = (forest.sampler_.count_draws(tree) == 0 for tree in range(len(forest.forest_)))
    if not any((mask & has_weight).any() for mask in oob_masks):
        return {}
    importance = unbiased_importance(forest, X, y, **arguments)
    shares = importance.mean / (_compute_impurity(y, is_classification) or 1)
    return {
        importance.names[index]: float(shares[index]) for index in np.argsort(-importance.mean, stable=True)
    }


def _prepare_columns(model: BaseEstimator, X: TableLike) -> TableLike:
    """Run the steps that clean or select the columns, up to the first that derives new ones, such as PCA."""
    *transformers, final_step = list_steps(model)
    functions = [transformer.transform for transformer in transformers]
    functions += [final_step.features] if hasattr(final_step, "features") else []
    names = set(learn_schema(X).names)
    for function in functions:
        if not names.issuperset(learn_schema(output := function(X)).names):
            break
        X = output
    return X


def _compute_impurity(y: Array, is_classification: bool) -> float:
    if not is_classification:
        return float(y.var())
    return 1 - sum((count / len(y)) ** 2 for count in Counter(y.tolist()).values())


def _create_proxy_forest(is_classification: bool, n_jobs: int | None) -> BaseForest:
    forest_class = RandomForestClassifier if is_classification else RandomForestRegressor
    return forest_class(_PROXY_TREE_COUNT, max_features="sqrt", n_jobs=n_jobs, random_state=0)


def _is_method(estimator: BaseEstimator) -> bool:
    # The methods import much of scikit-learn, which the fit of a plain forest does not need.
    from tanoak.methods._base import BaseMethod

    return isinstance(estimator, BaseMethod)
