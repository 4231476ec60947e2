"""Error curves and staged predictions against the number of trees, each in one pass over the forest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tanoak._engine.inference.predict import iterate_tree_leaves
from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import Tree
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._fitted_model import FittedModel, LeafAssignment
from tanoak.analysis._nodes import add_leaf_values, find_argmax, get_class_offsets
from tanoak.analysis.result import Result, add_legend
from tanoak.estimators import BaseTreeModel
from tanoak.estimators._base import Probabilities
from tanoak.estimators._prediction import apply_calibrators, decode_predictions, split_outputs
from tanoak.estimators._sampling import validate_sample_weight
from tanoak.tables.encoding import encode_target

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False)
class ErrorCurve(Result):
    """The error of the first 1, 2, ..., n_estimators trees.

    Attributes
    ----------
    n_trees : ndarray of shape (n_estimators,)
        The number of trees at each point.
    error : ndarray of shape (n_estimators,)
        The error rate of a classifier or the mean squared error of a regressor, averaged over the outputs.
    per_class : ndarray of shape (n_estimators, n_classes) or None
        The error rate within each class, for a single-output classifier.
    classes : ndarray of shape (n_classes,) or None
        The class labels.
    measure : str
        The name of the metric in `error`.
    """

    n_trees: Int64s
    error: Floats
    per_class: Floats | None
    classes: Array | None
    measure: str

    @property
    def title(self) -> str:
        return f"{self.measure}: {self.error[-1]:.4g} with {len(self.error):,} trees"

    def table(self) -> dict[str, Array]:
        """Tabulate the curve.

        Returns
        -------
        dict of str to ndarray
            One row per tree count: ``trees``, ``error`` and one column per class.
        """
        table: dict[str, Array] = {"trees": self.n_trees, "error": self.error}
        if self.classes is not None and self.per_class is not None:
            table |= {f"error of {label}": self.per_class[:, i] for i, label in enumerate(self.classes)}
        return table

    def _draw_plot(self, ax: Axes) -> None:
        lines = ax.plot(self.n_trees, self.error, color="black", zorder=3)
        if self.classes is not None and len(self.classes) <= 10 and self.per_class is not None:
            lines += ax.plot(self.n_trees, self.per_class, linewidth=0.8)
            add_legend(ax, lines, ["all rows", *self.classes])
        ax.set(xlabel="trees", ylabel=self.measure)


def oob_curve(
    forest: BaseTreeModel,
    X: TableLike,
    y: ColumnLike,
    *,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> ErrorCurve:
    """Compute the out-of-bag error against the number of trees.

    A sample is scored from the first tree for which it is out of bag. As in ``oob_score_``, all samples
    of positive weight count equally.

    Parameters
    ----------
    forest : fitted tanoak forest
        Fitted with ``bootstrap=True``.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The training features, as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The training target, as passed to ``fit``.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``.

    Returns
    -------
    ErrorCurve
        The out-of-bag error after each tree.
    """
    model = FittedModel(forest)
    data = model.encode_training_data(X, y, sample_weight, groups)
    return _compute_curve(model, data.y, None, model.iterate_oob_leaves(data), "OOB")


def holdout_curve(
    forest: BaseTreeModel, X: TableLike, y: ColumnLike, *, sample_weight: ColumnLike | None = None
) -> ErrorCurve:
    """Compute the error on test data against the number of trees.

    Parameters
    ----------
    forest : fitted tanoak forest
        The model to evaluate.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The test features.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The test target.
    sample_weight : array-like of shape (n_samples,), optional
        The weight of each test sample in the error.

    Returns
    -------
    ErrorCurve
        The test error after each tree.
    """
    model = FittedModel(forest)
    matrix, target = model.encode_input(X), encode_target(model.schema, y)
    if target.shape != (expected := (matrix.shape[0], model.forest.n_outputs)):
        raise ValueError(f"y has shape {target.shape}, but X and forest require {expected}.")
    rows, weights = np.arange(len(target)), validate_sample_weight(sample_weight, len(target))
    tree_leaves = iterate_tree_leaves(model.forest, matrix, model.n_threads)
    return _compute_curve(
        model, target, weights, (LeafAssignment(rows, item) for item in tree_leaves), "Test"
    )


def staged_predict(forest: BaseTreeModel, X: TableLike, *, proba: bool = False) -> Iterator[Array]:
    """Predict with the first 1, 2, ..., n_estimators trees.

    Parameters
    ----------
    forest : fitted tanoak forest
        The model whose trees are added one at a time.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to predict.
    proba : bool, default=False
        Yield a classifier's probabilities instead of labels.

    Returns
    -------
    iterator of ndarray
        The result of ``predict``, or of ``predict_proba``, after each tree. As in ``predict_proba``, the
        probabilities of a multi-output classifier are a list of arrays.
    """
    model = FittedModel(forest)
    if proba and not model.forest.n_classes:
        raise ValueError("proba=True requires a classifier, but forest is a regressor.")
    matrix = model.encode_input(X)

    def iterate_stages() -> Iterator[Probabilities]:
        sums = np.zeros((matrix.shape[0], model.forest.value_width))
        for index, leaves in enumerate(iterate_tree_leaves(model.forest, matrix, model.n_threads)):
            accumulate_leaves(model.forest.get_tree(index), leaves, sums)
            means = sums / (index + 1)
            if not proba:
                yield decode_predictions(model.estimator, means)
            else:
                means = apply_calibrators(model.estimator, means)
                yield means if model.forest.n_outputs == 1 else split_outputs(model.forest, means)

    return iterate_stages()


def _compute_curve(
    model: FittedModel, y: Array, weights: Floats | None, assignments: Iterable[LeafAssignment], subset: str
) -> ErrorCurve:
    forest, n_rows, y = model.forest, len(y), np.array(y, np.float64)
    weights = np.ones(n_rows) if weights is None else weights
    sums, tree_counts, losses = np.zeros((n_rows, forest.value_width)), np.zeros(n_rows), np.zeros(n_rows)
    # The extra column is for the rows whose label is not one of the model's classes.
    loss_sums, weight_sums = np.zeros((2, len(forest), model.n_classes + 1))
    class_codes, class_offsets = model.get_class_codes(y), get_class_offsets(forest)
    for index, (tree, (rows, leaves)) in enumerate(zip(forest, assignments, strict=True)):
        _update_losses(tree, class_offsets, rows, leaves, y, sums, tree_counts, losses)
        _sum_per_class(class_codes, weights, tree_counts, losses, loss_sums[index], weight_sums[index])
    with np.errstate(invalid="ignore"):
        error = loss_sums.sum(axis=1) / weight_sums.sum(axis=1)
        per_class = loss_sums[:, :-1] / weight_sums[:, :-1] if model.n_classes else None
    n_trees = np.arange(1, len(forest) + 1)
    return ErrorCurve(n_trees, error, per_class, model.classes, f"{subset} {model.loss_name}")


@jit_kernel
def accumulate_leaves(tree: Tree, leaves: Int32s, sums: Floats) -> None:
    """Add the value of each row's leaf to its row of `sums`."""
    for row in range(len(leaves)):
        add_leaf_values(tree, leaves[row], sums[row])


@jit_kernel
def _update_losses(
    tree: Tree,
    class_offsets: Int64s,
    rows: Int64s,
    leaves: Int32s,
    y: Floats,
    sums: Floats,
    tree_counts: Floats,
    losses: Floats,
) -> None:
    for i in range(len(rows)):
        row = rows[i]
        add_leaf_values(tree, leaves[i], sums[row])
        tree_counts[row] += 1
        loss = 0.0
        for output in range(y.shape[1]):
            if len(class_offsets) > 1:
                start, stop = class_offsets[output], class_offsets[output + 1]
                loss += find_argmax(sums[row, start:stop]) != y[row, output]
            else:
                loss += (sums[row, output] / tree_counts[row] - y[row, output]) ** 2
        losses[row] = loss / y.shape[1]


@jit_kernel
def _sum_per_class(
    codes: Int64s,
    weights: Floats,
    tree_counts: Floats,
    losses: Floats,
    loss_sums: Floats,
    weight_sums: Floats,
) -> None:
    for row in range(len(codes)):
        loss_sums[codes[row]] += weights[row] * losses[row]
        weight_sums[codes[row]] += weights[row] * (tree_counts[row] > 0)
