"""Random forest proximities, and nearest neighbors under them."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import sparse

from tanoak._engine.inference.leaf_membership import iterate_leaf_membership
from tanoak._utils.arrays import Array, Floats, Int32s
from tanoak._utils.param_validation import POSITIVE_INTEGER, validate_values
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._fitted_model import AnalyzableModel, FittedModel, mark_out_of_bag
from tanoak.analysis._members import SKIPPED, TreeEntries, build_members
from tanoak.analysis._neighbor_search import find_classic_neighbors
from tanoak.analysis._proximity_matrix import ProximityQuery, find_top_proximities, iterate_proximity_blocks
from tanoak.analysis.result import Result
from tanoak.estimators import TrainingData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ProximityKind = Literal["classic", "oob", "rfgap"]

_KIND_NAMES = {"classic": "Classic", "oob": "OOB", "rfgap": "RF-GAP"}
_MAX_PLOT_RESOLUTION = 400


@dataclass(repr=False, eq=False)
class Proximities(Result):
    """The proximity of every pair of samples that share a leaf.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array of shape (n_queries, n_samples)
        The proximity of each sample to each query.
    kind : {"classic", "oob", "rfgap"}
        The definition of proximity.
    """

    matrix: sparse.csr_array
    kind: ProximityKind

    @property
    def title(self) -> str:
        n_queries, n_rows = self.matrix.shape
        return f"{_KIND_NAMES[self.kind]} proximities, {n_queries:,} x {n_rows:,}"

    def table(self) -> dict[str, Array]:
        """Tabulate the matrix in coordinate format.

        Returns
        -------
        dict of str to ndarray
            One row per nonzero element: the indices ``row`` and ``other``, and the ``proximity``.
        """
        pairs = self.matrix.tocoo(copy=False)
        return {"row": pairs.row, "other": pairs.col, "proximity": pairs.data}

    def _draw_plot(self, ax: Axes) -> None:
        n_queries, n_rows = self.matrix.shape
        row_step, column_step = (-(-size // _MAX_PLOT_RESOLUTION) for size in self.matrix.shape)
        image = self.matrix[::row_step, ::column_step].toarray()
        ax.imshow(image, cmap="Blues", aspect="auto", extent=(0, n_rows, n_queries, 0))
        ax.set(xlabel="other row", ylabel="row")


@dataclass(repr=False, eq=False)
class Neighbors(Result):
    """The nearest neighbors of each query, in descending proximity.

    Attributes
    ----------
    indices : ndarray of shape (n_queries, k)
        Row indices in ``X``, padded with -1 if fewer than ``k`` samples have a nonzero proximity.
    proximity : ndarray of shape (n_queries, k)
        The proximity of each neighbor.
    kind : {"classic", "oob", "rfgap"}
        The definition of proximity.
    """

    indices: Int32s
    proximity: Floats
    kind: ProximityKind

    @property
    def title(self) -> str:
        return f"{_KIND_NAMES[self.kind]} proximity: {self.indices.shape[1]} nearest neighbors of each row"

    def table(self) -> dict[str, Array]:
        """Tabulate the neighbors.

        Returns
        -------
        dict of str to ndarray
            One row per query and neighbor: ``row``, ``rank``, ``neighbor`` and ``proximity``.
        """
        is_valid = self.indices >= 0
        row, rank = np.nonzero(is_valid)
        neighbor, proximity = self.indices[is_valid], self.proximity[is_valid]
        return {"row": row, "rank": rank + 1, "neighbor": neighbor, "proximity": proximity}

    def _draw_plot(self, ax: Axes) -> None:
        ranks = np.arange(1, self.indices.shape[1] + 1)
        lower, median, upper = np.quantile(self.proximity, [0.1, 0.5, 0.9], axis=0)
        ax.fill_between(ranks, lower, upper, alpha=0.25)
        ax.plot(ranks, median)
        ax.set(xlabel="neighbor rank", ylabel="proximity (median, 10th and 90th percentile)")


def proximities(
    forest: AnalyzableModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    kind: ProximityKind = "classic",
    query: TableLike | None = None,
    max_pairs: int = 100_000_000,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Proximities:
    """Compute the sparse matrix of random forest proximities.

    Parameters
    ----------
    forest : fitted tanoak forest or UnsupervisedForest
        The model whose leaves define the proximities.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        Any samples for ``kind="classic"``; otherwise the training features, as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
        The training target. Required unless ``kind="classic"``.
    kind : {"classic", "oob", "rfgap"}, default="classic"
        "classic" is the fraction of trees in which two samples reach the same leaf. "oob" uses only the
        trees for which both are out of bag. "rfgap" (Rhodes, Cutler and Moon 2023) is the weight of one
        sample's target in the other's out-of-bag prediction, and is not symmetric.
    query : array-like, sparse matrix or dataframe of shape (n_queries, n_features), optional
        New samples to compare with `X`. By default, `X` itself. Not supported for ``kind="oob"``.
    max_pairs : int, default=100_000_000
        Raise ValueError if the estimated number of nonzero elements is larger. Each takes 12 bytes.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``.

    Returns
    -------
    Proximities
        The proximity of each sample of `X` to each query.
    """
    model = FittedModel(forest)
    search = _build_query(model, X, y, kind, query, sample_weight, groups)
    n_queries = len(search.query_leaves)
    if n_queries * len(search.reference_leaves) > max_pairs:
        sample = search.query_leaves[np.random.default_rng(0).permutation(n_queries)[:200]]
        blocks = iterate_proximity_blocks(search._replace(query_leaves=sample), model.n_threads)
        estimated_nnz = sum(block.nnz for block in blocks) * n_queries // len(sample)
        if estimated_nnz > max_pairs:
            raise ValueError(
                f"About {estimated_nnz:,} pairs of rows share a leaf, which exceeds max_pairs={max_pairs:,}. "
                "Use nearest_neighbors, which stores k pairs per row, or raise max_pairs."
            )
    matrix = sparse.vstack(list(iterate_proximity_blocks(search, model.n_threads)), format="csr")
    matrix.sort_indices()
    return Proximities(matrix, kind)


def nearest_neighbors(
    forest: AnalyzableModel,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    k: int = 20,
    kind: ProximityKind = "classic",
    query: TableLike | None = None,
    sample_weight: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Neighbors:
    """Find the exact `k` nearest neighbors by proximity. A sample is not its own neighbor.

    Parameters
    ----------
    forest : fitted tanoak forest or UnsupervisedForest
        The model whose leaves define the proximities.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        Any samples for ``kind="classic"``; otherwise the training features, as passed to ``fit``.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
        The training target. Required unless ``kind="classic"``.
    k : int, default=20
        The number of neighbors.
    kind : {"classic", "oob", "rfgap"}, default="classic"
        The definition of proximity; see `proximities`.
    query : array-like, sparse matrix or dataframe of shape (n_queries, n_features), optional
        New samples whose neighbors in `X` are found. By default, `X`. Not supported for ``kind="oob"``.
    sample_weight : array-like of shape (n_samples,), optional
        The weights passed to ``fit``.
    groups : array-like of shape (n_samples,), optional
        The group labels passed to ``fit``.

    Returns
    -------
    Neighbors
        The indices and proximities of each query's neighbors.
    """
    validate_values("nearest_neighbors", {"k": k}, {"k": POSITIVE_INTEGER})
    model = FittedModel(forest)
    if kind == "classic":
        leaves, query_leaves = model.predict_leaves(X), None if query is None else model.predict_leaves(query)
        return Neighbors(
            *find_classic_neighbors(model.forest, leaves, query_leaves, k, model.n_threads), kind
        )
    search = _build_query(model, X, y, kind, query, sample_weight, groups)
    return Neighbors(*find_top_proximities(search, k, model.n_threads), kind)


def _build_query(
    model: FittedModel,
    X: TableLike,
    y: ColumnLike | None,
    kind: ProximityKind,
    query: TableLike | None,
    sample_weight: ColumnLike | None,
    groups: ColumnLike | None,
) -> ProximityQuery:
    if kind not in _KIND_NAMES:
        raise ValueError(f"kind must be 'classic', 'oob' or 'rfgap'. Got {kind!r}.")
    if kind == "oob" and query is not None:
        raise ValueError("kind='oob' is defined only between training rows. Use kind='rfgap' with query.")
    if kind == "classic":
        leaves = model.predict_leaves(X)
        entries = (_select_entries(column, np.ones(len(leaves))) for column in leaves.T)
    elif y is None:
        raise ValueError(f"kind={kind!r} requires the training target, but y is None.")
    else:
        data = model.encode_training_data(X, y, sample_weight, groups)
        leaves = np.empty((len(data.y), len(model.forest)), np.int32)
        entries = _iterate_training_entries(model, data, kind, leaves)
    members = build_members(model.forest, entries, leaves.size)
    query_leaves = leaves if query is None else model.predict_leaves(query)
    return ProximityQuery(query_leaves, leaves, members, kind == "rfgap", kind == "oob", query is None)


def _iterate_training_entries(
    model: FittedModel, data: TrainingData, kind: ProximityKind, oob_leaves: Int32s
) -> Generator[TreeEntries]:
    """Yield each tree's in-bag rows for RF-GAP, or else its out-of-bag rows, and fill `oob_leaves`."""
    if kind == "rfgap":
        trees = iterate_leaf_membership(model.forest, data.X, data.y, data.sampler, model.n_threads)
        for tree, (leaves, draw_counts, weights) in enumerate(trees):
            oob_leaves[:, tree] = np.where(mark_out_of_bag(data, draw_counts), leaves, SKIPPED)
            yield _select_entries(leaves, weights)
    else:
        oob_leaves.fill(SKIPPED)
        for tree, (rows, leaves) in enumerate(model.iterate_oob_leaves(data)):
            oob_leaves[rows, tree] = leaves
            yield leaves, rows.astype(np.int32), np.ones(len(rows))


def _select_entries(leaves: Int32s, weights: Floats) -> TreeEntries:
    rows = np.flatnonzero(weights).astype(np.int32)
    return leaves[rows], rows, weights[rows]
