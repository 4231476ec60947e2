"""Breiman's strength and correlation (2001, section 2 and appendix II), from hard out-of-bag votes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._fitted_model import FittedModel
from tanoak.analysis._nodes import compute_leaf_predictions
from tanoak.analysis.result import Result
from tanoak.estimators import BaseTreeModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False)
class StrengthCorrelation(Result):
    """The strength of a classifier's trees, their correlation, and the resulting error bound.

    Attributes
    ----------
    strength : float
        The mean margin.
    correlation : float
        The mean correlation between the raw margins of two trees. NaN if every raw margin is constant.
    bound : float
        Breiman's upper bound on the error rate, ``correlation * (1 - strength**2) / strength**2``.
        It is infinite unless the strength is positive.
    margins : ndarray of shape (n_samples,)
        The fraction of a sample's out-of-bag votes for its true class, minus the largest fraction for
        another class. NaN for a sample that is never out of bag.
    """

    strength: float
    correlation: float
    bound: float
    margins: Floats

    @property
    def title(self) -> str:
        return "Strength and correlation of the trees"

    def table(self) -> dict[str, Array]:
        """Tabulate the summary statistics.

        Returns
        -------
        dict of str to ndarray
            One row: ``strength``, ``correlation`` and ``bound``.
        """
        return {name: np.array([getattr(self, name)]) for name in ("strength", "correlation", "bound")}

    def _draw_plot(self, ax: Axes) -> None:
        ax.hist(self.margins[~np.isnan(self.margins)], bins=40, range=(-1, 1))
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(xlabel="OOB margin (a row below 0 is misclassified)", ylabel="rows")


def strength_correlation(
    forest: BaseTreeModel,
    X: TableLike,
    y: ColumnLike,
    *,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> StrengthCorrelation:
    """Estimate the strength of a classifier's trees and their correlation out of bag (Breiman 2001).

    Parameters
    ----------
    forest : fitted tanoak forest classifier
        Fitted with ``bootstrap=True`` on one target.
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
    StrengthCorrelation
        The strength, the correlation, the error bound and each sample's margin.
    """
    model = FittedModel(forest)
    model.require_classifier("strength_correlation")
    data = model.encode_training_data(X, y, sample_weight, groups)
    y_true, all_rows = model.get_class_codes(data.y), np.arange(len(data.y))

    def iterate_votes() -> Iterator[tuple[Array, Array]]:
        for index, (rows, leaves) in enumerate(model.iterate_oob_leaves(data)):
            if len(rows):
                yield rows, compute_leaf_predictions(model.forest, index)[leaves, 0].astype(np.intp)

    votes = np.zeros((len(y_true), model.n_classes + 1))
    for rows, y_pred in iterate_votes():
        votes[rows, y_pred] += 1
    n_votes, n_correct = votes.sum(axis=1), votes[all_rows, y_true]
    votes[all_rows, y_true] = -1
    top_incorrect, is_scored = votes.argmax(axis=1), n_votes > 0
    margins = np.full(len(y_true), np.nan)
    margins[is_scored] = (n_correct - votes[all_rows, top_incorrect])[is_scored] / n_votes[is_scored]
    strength, variance = float(margins[is_scored].mean()), margins[is_scored].var()
    if strength == 1:
        return StrengthCorrelation(strength, np.nan, 0.0, margins)

    # `top_incorrect` depends on every tree, so the raw margins need a second pass.
    deviations = []
    for rows, y_pred in iterate_votes():
        p_correct, p_incorrect = np.mean(y_pred == y_true[rows]), np.mean(y_pred == top_incorrect[rows])
        deviations.append(np.sqrt(max(p_correct + p_incorrect - (p_correct - p_incorrect) ** 2, 0)))
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = float(variance / np.mean(deviations) ** 2)
    bound = correlation * (1 - strength**2) / strength**2 if strength > 0 else np.inf
    return StrengthCorrelation(strength, correlation, bound, margins)
