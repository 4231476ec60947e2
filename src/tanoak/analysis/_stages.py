"""A description of a fitted model as stages, forests and links, through which SHAP values are propagated.

The layers above this one register their own estimators with `describe_transformer` and `describe_predictor`.
"""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._engine.inference.predict import predict_means
from tanoak._evaluation.model_steps import list_steps
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats
from tanoak.estimators import BaseTreeModel
from tanoak.estimators._prediction import apply_calibrators, encode_input, get_calibrators, get_voting_forest

#: Maps a table to a table, in any container.
type TableFunction = Callable[[Any], Any]


class ColumnMap(NamedTuple):
    """A stage whose output `k` depends on only the input `sources[k]`."""

    function: TableFunction
    sources: Array


class ColumnBins(NamedTuple):
    """A stage whose output `bins[j]` averages the input `j` with the others of that bin."""

    function: TableFunction
    bins: Array


class AffineMap(NamedTuple):
    """The stage `(X - center) @ weights + offset`."""

    weights: Array
    #: A typical input, such as the training mean.
    center: Array
    offset: Array
    #: If known, the training inputs are about `center` plus standard normal noise times this: a standard
    #: deviation per input, or a matrix.
    spread: Array | None = None

    def function(self, X: Array) -> Floats:
        outputs: Floats = (X - self.center) @ self.weights + self.offset
        return outputs


class Branch(NamedTuple):
    """Stages that compute the output columns at `outputs`."""

    stages: "list[Stage]"
    outputs: Array


class BranchedMap(NamedTuple):
    """A stage that `function` computes exactly, and whose `branches` reproduce up to rounding."""

    function: TableFunction
    branches: list[Branch]


type Stage = ColumnMap | ColumnBins | AffineMap | BranchedMap


class WeightedSum(NamedTuple):
    """The weighted sum of several predictors of one input."""

    weights: list[float]
    terms: "list[Predictor]"


class Predictor(NamedTuple):
    """The function `link(head(stages(X)))`. A forest stands for its mean leaf value."""

    stages: list[Stage]
    head: Forest | AffineMap | WeightedSum
    #: A row-wise function of the outputs. None is the identity.
    link: Callable[[Floats], Floats] | None = None
    #: Returns the mean output on the training data, where a link or an estimator would give another base.
    compute_mean: Callable[[], Floats | None] = lambda: None

    def predict_outputs(self, table: Any, n_threads: int) -> Floats:
        """Return an array of shape (n_rows, n_outputs)."""
        margins = self.predict_margins(apply_stages(self.stages, table), n_threads)
        return margins if self.link is None else self.link(margins)

    def predict_margins(self, features: Any, n_threads: int) -> Floats:
        """Return the input of `link`, given the output of `stages`."""
        if isinstance(self.head, Forest):
            return predict_means(self.head, features, n_threads)
        if isinstance(self.head, AffineMap):
            return self.head.function(features)
        terms = zip(*self.head, strict=True)
        return np.asarray(sum(weight * term.predict_outputs(features, n_threads) for weight, term in terms))


def apply_stages(stages: Sequence[Stage], table: Any) -> Any:
    """Run `stages` on `table` in order."""
    for stage in stages:
        table = stage.function(table)
    return table


def count_outputs(stages: Sequence[Stage], n_inputs: int) -> int:
    """Return the number of columns that `stages` produce from `n_inputs` columns."""
    match stages[-1] if stages else None:
        case ColumnMap(sources=sources):
            return len(sources)
        case ColumnBins(bins=bins):
            return int(bins.max()) + 1
        case AffineMap(offset=offset):
            return len(offset)
        case BranchedMap(branches=branches):
            return sum(len(branch.outputs) for branch in branches)
    return n_inputs


def find_sources(stages: Sequence[Stage], n_inputs: int) -> Array | None:
    """Return the input on which each output depends, or None if some output depends on several."""
    sources = np.arange(n_inputs)
    for stage in stages:
        if not isinstance(stage, ColumnMap):
            return None
        sources = sources[stage.sources]
    return sources


def join_branches(function: TableFunction, branches: list[Branch], n_inputs: int) -> Stage:
    """Return a stage for `branches`, which is a `ColumnMap` if each of them is column-wise."""
    sources = np.empty(sum(len(branch.outputs) for branch in branches), np.intp)
    for stages, outputs in branches:
        if (branch_sources := find_sources(stages, n_inputs)) is None:
            return BranchedMap(function, branches)
        sources[outputs] = branch_sources
    return ColumnMap(function, sources)


def concatenate_branches(function: TableFunction, chains: list[list[Stage]], n_inputs: int) -> Stage:
    """Return a stage whose output has the columns of each of `chains` in turn."""
    stops = np.cumsum([count_outputs(stages, n_inputs) for stages in chains])
    outputs = np.split(np.arange(stops[-1]), stops[:-1])
    return join_branches(function, list(map(Branch, chains, outputs)), n_inputs)


def select_inputs(indices: Array) -> ColumnMap:
    """Return the stage that selects the columns at `indices` of a matrix."""
    return ColumnMap(lambda X: X[:, indices], indices)


@singledispatch
def describe_transformer(transformer: BaseEstimator, n_inputs: int) -> list[Stage] | None:
    """Return the stages of a fitted transformer, or None if its structure is unknown.

    The inputs of a transformer that has a `schema_` are the columns of that schema.
    """
    from tanoak.analysis._sklearn_stages import describe_sklearn_transformer

    return describe_sklearn_transformer(transformer, n_inputs)


@singledispatch
def describe_predictor(predictor: Any) -> Predictor | None:
    """Return the description of a fitted final step, or None if it is not a tanoak model."""
    if not isinstance(predictor, BaseTreeModel) and not hasattr(predictor, "_get_explained_output"):
        return None
    stages: list[Stage] = [
        ColumnMap(partial(encode_input, predictor), np.arange(len(predictor.schema_.columns)))
    ]
    if not isinstance(predictor, BaseTreeModel):
        forest, _, link = predictor._get_explained_output()
        return Predictor(stages, forest, link)
    forest = get_voting_forest(predictor)
    if not get_calibrators(predictor):
        return Predictor(stages, forest)
    # Calibrated probabilities average to the class frequencies, as the forest's own do.
    return Predictor(
        stages, forest, partial(apply_calibrators, predictor), partial(_compute_mean_value, forest)
    )


def _compute_mean_value(forest: Forest) -> Floats:
    """Return the mean over the trees of their leaf values, weighted by their training rows."""
    from tanoak.analysis._tree_shap import compute_tree_shap

    return compute_tree_shap(forest, np.empty((0, len(forest.category_counts))), 1)[1]


def describe_steps(estimator: BaseEstimator | str, n_inputs: int) -> list[Stage] | None:
    """Return the stages of a transformer or a pipeline of them, or None if one has an unknown structure."""
    stages: list[Stage] = []
    for step in list_steps(estimator):
        stages += derive_schema_columns(step)
        if (step_stages := describe_transformer(step, count_outputs(stages, n_inputs))) is None:
            return None
        stages += step_stages
    return stages


def derive_schema_columns(step: BaseEstimator) -> list[Stage]:
    """Return the stage from the training columns of `step` to those of a prepared `schema_`, if any."""
    config = step.schema_.read_config if hasattr(step, "schema_") else {}
    if not config.get("columns") or config.get("digest"):
        return []
    indices = {name: index for index, name in enumerate(config["columns"])}
    sources = [indices[config["parts"].get(name, [name])[0]] for name in step.schema_.names]
    return [ColumnMap(lambda table: table, np.array(sources))]
