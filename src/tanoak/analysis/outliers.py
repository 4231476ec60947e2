"""Outlier scores and multidimensional scaling from the classic proximities, without forming the matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import median_abs_deviation
from sklearn.utils import check_consistent_length, column_or_1d

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import allow_integers, validate_values
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._fitted_model import AnalyzableModel, FittedModel
from tanoak.analysis._proximity_matrix import (
    build_leaf_indicator,
    compute_leading_eigenpairs,
    sum_squared_proximities,
)
from tanoak.analysis.result import Result, add_legend, argsort_descending

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND_COLORS = 10


@dataclass(repr=False, eq=False)
class OutlierScores(Result):
    """The proximity-based outlier score of each sample within its class.

    Attributes
    ----------
    scores : ndarray of shape (n_samples,)
        Robust z-scores within each class. Breiman and Cutler suggest inspecting samples above 10.
    labels : ndarray of shape (n_samples,) or None
        The class of each sample.
    """

    scores: Floats
    labels: Array | None

    @property
    def title(self) -> str:
        return f"Outlier scores of {len(self.scores):,} rows"

    def table(self) -> dict[str, Array]:
        """Tabulate the scores in descending order.

        Returns
        -------
        dict of str to ndarray
            One row per sample: its index as ``row``, its ``class`` if given, and its ``score``.
        """
        order = argsort_descending(self.scores)
        labels = {} if self.labels is None else {"class": self.labels[order]}
        return {"row": order, **labels, "score": self.scores[order]}

    def _draw_plot(self, ax: Axes) -> None:
        _draw_scatter(ax, np.arange(len(self.scores)), self.scores, self.labels)
        ax.set(xlabel="row", ylabel="outlier score")


@dataclass(repr=False, eq=False)
class ProximityMap(Result):
    """An embedding of the samples by classical multidimensional scaling of their proximities.

    Attributes
    ----------
    coordinates : ndarray of shape (n_samples, n_components)
        The embedded samples.
    eigenvalues : ndarray of shape (n_components,)
        The sum of squared coordinates along each axis.
    labels : ndarray of shape (n_samples,) or None
        The values that color the plot.
    """

    coordinates: Floats
    eigenvalues: Floats
    labels: Array | None

    @property
    def title(self) -> str:
        return f"Proximity map of {len(self.coordinates):,} rows"

    def table(self) -> dict[str, Array]:
        """Tabulate the coordinates.

        Returns
        -------
        dict of str to ndarray
            One row per sample: ``axis 1``, ``axis 2`` and so on, and its ``label`` if given.
        """
        axes = {f"axis {i + 1}": axis for i, axis in enumerate(self.coordinates.T)}
        return axes if self.labels is None else {**axes, "label": self.labels}

    def _draw_plot(self, ax: Axes) -> None:
        _draw_scatter(ax, self.coordinates[:, 0], self.coordinates[:, 1], self.labels)
        ax.set(xlabel="axis 1", ylabel="axis 2")


def outlier_scores(forest: AnalyzableModel, X: TableLike, y: ColumnLike | None = None) -> OutlierScores:
    """Compute Breiman's proximity-based outlier score of each sample within its class.

    The raw score is the reciprocal of the sum of the squared classic proximities. As in R's randomForest,
    it is then centred on its class's median and divided by the scaled median absolute deviation.

    Parameters
    ----------
    forest : fitted tanoak forest or UnsupervisedForest
        The model whose leaves define the proximities.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to score.
    y : array-like of shape (n_samples,), optional
        The class labels. If omitted, and for a regressor, all samples form one class.

    Returns
    -------
    OutlierScores
        The score of each sample.
    """
    model = FittedModel(forest)
    leaves = model.predict_leaves(X)
    labels = _validate_labels(y, leaves) if model.n_classes else None
    codes = np.zeros(len(leaves), np.int64) if labels is None else _factorize_labels(labels)[1]
    scores = 1 / sum_squared_proximities(leaves, codes, model.n_threads)
    for code in range(codes.max() + 1):
        centered = scores[codes == code] - np.median(scores[codes == code])
        # The median deviation is zero if most samples are identical; the mean deviation is the fallback.
        scale = median_abs_deviation(centered, scale="normal") or np.abs(centered).mean() * np.sqrt(np.pi / 2)
        scores[codes == code] = centered / (scale or 1)
    return OutlierScores(scores, labels)


def proximity_map(
    forest: AnalyzableModel, X: TableLike, y: ColumnLike | None = None, *, n_components: int = 2
) -> ProximityMap:
    """Embed the samples by classical multidimensional scaling (MDS) of their classic proximities.

    With all components, the squared distance between two samples is ``2 * (1 - proximity)``.

    Parameters
    ----------
    forest : fitted tanoak forest or UnsupervisedForest
        The model whose leaves define the proximities.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to embed.
    y : array-like of shape (n_samples,), optional
        Labels or numbers that color the plot. They do not affect the coordinates.
    n_components : int, default=2
        The dimension of the embedding, at least 2.

    Returns
    -------
    ProximityMap
        The coordinates of each sample.
    """
    validate_values("proximity_map", {"n_components": n_components}, {"n_components": allow_integers(2)})
    model = FittedModel(forest)
    leaves = model.predict_leaves(X)
    if len(leaves) <= n_components:
        raise ValueError(f"n_components={n_components} must be less than n_samples={len(leaves)}.")
    labels, indicator = _validate_labels(y, leaves), build_leaf_indicator(model.forest, leaves)
    eigenvalues, eigenvectors = compute_leading_eigenpairs(indicator, n_components)
    return ProximityMap(eigenvectors * np.sqrt(eigenvalues), eigenvalues, labels)


def _validate_labels(y: ColumnLike | None, leaves: Array) -> Array | None:
    if y is None:
        return None
    labels: Array = column_or_1d(y)
    check_consistent_length(leaves, labels)
    return labels


def _factorize_labels(labels: Array) -> tuple[Array, Array]:
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)


def _draw_scatter(ax: Axes, x: Array, y: Array, labels: Array | None) -> None:
    scatter = partial(ax.scatter, s=np.clip(8000 / len(x), 1, 16), linewidths=0, rasterized=len(x) > 2000)
    if labels is None:
        scatter(x, y)
        return
    names, codes = _factorize_labels(labels)
    if len(names) <= _MAX_LEGEND_COLORS:
        add_legend(ax, [scatter(x[codes == i], y[codes == i]) for i in range(len(names))], names)
    elif labels.dtype.kind in "iuf":
        ax.figure.colorbar(scatter(x, y, c=labels), ax=ax)
    else:
        scatter(x, y, c=codes % 20, cmap="tab20")
