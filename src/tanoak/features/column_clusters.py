"""Cluster the features, and select the most relevant ones of each cluster (Luo and Peng 2022)."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import davies_bouldin_score

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import (
    ARRAY_LIKE,
    NONE,
    POSITIVE_INTEGER,
    Constraints,
    allow_options,
    allow_reals,
)
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak.analysis import permutation_importance
from tanoak.estimators import BaseForest
from tanoak.features._base import EncodedTarget, TaskOption, create_generator
from tanoak.features._fuzzy_partition import fit_fuzzy_partition
from tanoak.features._selector import ForestSelector
from tanoak.features.numeric import NumericView
from tanoak.tables._split_data import TimesLike

# This many rows estimate a correlation with a standard error of about 0.01.
_MAX_CLUSTERING_ROWS = 10_000
_MAX_DEFAULT_CLUSTER_COUNTS = 6
_MAX_FUZZIFIER_ATTEMPTS = 5


class Candidate(NamedTuple):
    """A clustering that `FeatureClusterSelector` evaluated.

    Attributes
    ----------
    method : {"kmeans", "fuzzy"}
        The clustering algorithm.
    n_clusters : int
        The number of clusters.
    fuzzifier : float or None
        The fuzzifier of fuzzy C-means. None for K-means.
    davies_bouldin : float
        The Davies-Bouldin index; lower is better. Infinite for a collapsed partition.
    """

    method: str
    n_clusters: int
    fuzzifier: float | None
    davies_bouldin: float


@dataclass(repr=False, eq=False)
class FeatureClusterSelector(ForestSelector):
    """The feature selection of KM-FCM-RF.

    Features are clustered by K-means and by fuzzy C-means, and the clustering with the lowest Davies-Bouldin
    index is used. From each cluster, the features most correlated with the target are selected. They are
    ordered round-robin over the clusters, by out-of-bag permutation importance.

    Selection uses `y`, so the out-of-bag score of a forest fitted on its output is optimistically biased.

    Parameters
    ----------
    threshold : float, default=1.0
        Select a feature whose relevance exceeds its cluster's mean by this many standard deviations.
        The most relevant feature of each cluster is always selected.
    n_clusters : int, sequence of int or None, default=None
        The cluster counts to evaluate. None is up to six from `sqrt(p) / 2` to `sqrt(p)`, for `p` features.
    method : {"both", "kmeans", "fuzzy"}, default="both"
        The clustering algorithms to evaluate.
    fuzzifier : float, default=2.0
        The initial fuzzifier of fuzzy C-means. It is lowered toward 1 while the partition collapses.
    max_features : int or None, default=None
        The maximum number of features to select, from the start of the order.
    forest : tanoak forest or None, default=None
        The unfitted forest that computes the importances. None is a random forest of 100 trees.
    task : {"auto", "classification", "regression"}, default="auto"
        The task if `forest` is None. "auto" infers it from the values of `y`.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the clustering, and the forest if it has no seed.

    Attributes
    ----------
    clusters_ : ndarray of shape (n_features,)
        The cluster index of each feature; -1 for a constant feature.
    order_ : ndarray of shape (n_selected,)
        The indices of the selected features, best first.
    support_ : ndarray of shape (n_features,)
        The mask of the selected features.
    relevance_ : ndarray of shape (n_features,)
        The maximum absolute correlation with the target, over one-hot classes and categories.
    importances_ : ndarray of shape (n_features,)
        The out-of-bag permutation importances.
    candidates_ : list of Candidate
        Every evaluated clustering, with its Davies-Bouldin index.
    clustering_ : Candidate or None
        The best candidate. None if the features form a single cluster.
    """

    threshold: float = 1.0
    _: KW_ONLY
    n_clusters: int | Sequence[int] | None = None
    method: Literal["both", "kmeans", "fuzzy"] = "both"
    fuzzifier: float = 2.0
    max_features: int | None = None
    forest: BaseForest | None = None
    task: TaskOption = "auto"
    n_jobs: int | None = None
    random_state: RandomStateLike = None

    _param_constraints: ClassVar[Constraints] = {
        "threshold": allow_reals(),
        "n_clusters": POSITIVE_INTEGER | ARRAY_LIKE | NONE,
        "method": allow_options("both", "kmeans", "fuzzy"),
        "fuzzifier": allow_reals(1, closed="neither"),
        "max_features": POSITIVE_INTEGER | NONE,
    }

    def fit(
        self, X: TableLike, y: ColumnLike, groups: ColumnLike | None = None, times: TimesLike = None
    ) -> Self:
        """Select the features.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data. Categorical columns and missing values are supported.
        y : array-like of shape (n_samples,)
            Class labels or regression targets.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label are out of bag together. By default, the copies of a row are.
        times : array-like of shape (n_samples,) or False, optional
            Dates or numbers that order the rows, so that blocks of time are out of bag together. By
            default, a time order is inferred from a timestamp column or autocorrelation; False disables that.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        encoded, rng = self._start_fit(X), create_generator(self.random_state)
        target, forest = self._prepare_target_and_forest(y, len(encoded), rng)
        table = self._attach_schema(encoded)
        groups = self._find_sampling_groups(table, target, forest, groups, times)
        forest.fit(table, y, groups=groups)
        self.importances_ = permutation_importance(forest, table, y, groups=groups).mean
        if len(encoded) > _MAX_CLUSTERING_ROWS:
            rows = np.sort(rng.choice(len(encoded), _MAX_CLUSTERING_ROWS, replace=False))
            encoded, target = encoded[rows], target._replace(values=target.values[rows])
        vectors, self.relevance_ = self._compute_feature_vectors(encoded, target)
        nonconstant_mask = vectors.any(axis=1)
        self.clusters_ = np.full(self.n_features_in_, -1)
        seed = int(rng.integers(2**31))
        self.clusters_[nonconstant_mask] = self._find_best_clustering(vectors[nonconstant_mask], seed)
        self.order_ = self._select_round_robin()[: self.max_features]
        self.support_ = np.isin(np.arange(self.n_features_in_), self.order_)
        return self

    def _compute_feature_vectors(self, encoded: Array, target: EncodedTarget) -> tuple[Floats, Floats]:
        """Return each feature as a centered unit vector, and its relevance.

        A categorical feature is represented by its most relevant one-hot column.
        """
        view = NumericView.from_encoded(encoded, self.schema_.columns, "standard")
        vectors, targets = _normalize_rows(view.transform_rows(encoded, np.float64).T), target.to_matrix()
        relevance = np.abs(vectors @ _normalize_rows((targets - targets.mean(axis=0)).T).T).max(axis=1)
        order = np.lexsort((-relevance, view.input_indices))
        best = order[np.unique(view.input_indices[order], return_index=True)[1]]
        return vectors[best], relevance[best]

    def _find_best_clustering(self, vectors: Floats, seed: int) -> Array:
        self.candidates_: list[Candidate] = []
        self.clustering_: Candidate | None = None
        best_labels = np.zeros(len(vectors), np.intp)
        if not (counts := self._resolve_cluster_counts(len(vectors))):
            return best_labels
        for candidate, labels in self._generate_candidates(_reduce_dimension(vectors), counts, seed):
            self.candidates_.append(candidate)
            if candidate.davies_bouldin < (self.clustering_.davies_bouldin if self.clustering_ else math.inf):
                self.clustering_, best_labels = candidate, np.unique(labels, return_inverse=True)[1]
        return best_labels

    def _resolve_cluster_counts(self, n_features: int) -> list[int]:
        if self.n_clusters is None:
            root = math.sqrt(n_features)
            grid = np.linspace(math.ceil(root / 2), math.floor(root), _MAX_DEFAULT_CLUSTER_COUNTS)
            return sorted({max(round(value), 2) for value in grid.tolist()} & set(range(n_features)))
        counts = np.atleast_1d(self.n_clusters)
        if counts.dtype.kind not in "iu" or counts.min() < 1 or counts.max() >= max(n_features, 2):
            raise ValueError(
                f"n_clusters={self.n_clusters!r} must contain positive integers below {n_features}, "
                "the number of non-constant features."
            )
        return [count for count in counts.tolist() if count > 1]

    def _generate_candidates(
        self, vectors: Floats, counts: list[int], seed: int
    ) -> Iterator[tuple[Candidate, Array]]:
        fuzzifier = float(self.fuzzifier)
        for count in counts:
            centers = kmeans_plusplus(vectors, count, random_state=seed)[0]
            if self.method != "fuzzy":
                # Duplicate features can leave fewer distinct vectors than clusters, which is harmless.
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    labels = KMeans(count, init=centers, n_init=1).fit_predict(vectors)
                yield Candidate("kmeans", count, None, _score_clustering(vectors, labels)), labels
            for _ in range(_MAX_FUZZIFIER_ATTEMPTS if self.method != "kmeans" else 0):
                partition = fit_fuzzy_partition(vectors, centers, fuzzifier, max_iter=50, tol=3e-3)
                labels = partition.memberships.argmax(axis=1)
                # Coincident centers leave clusters empty, which the Davies-Bouldin index would favor.
                if not partition.collapsed and len(np.unique(labels)) == count:
                    yield Candidate("fuzzy", count, fuzzifier, _score_clustering(vectors, labels)), labels
                    break
                yield Candidate("fuzzy", count, fuzzifier, math.inf), labels
                fuzzifier = 1 + max((fuzzifier - 1) / 3, 1e-3)

    def _select_round_robin(self) -> Array:
        """Return the selected features, sorted by importance rank within their cluster."""
        selected: list[int] = []
        ranks: list[int] = []
        for cluster in range(self.clusters_.max() + 1):
            members = np.flatnonzero(self.clusters_ == cluster)
            relevance = self.relevance_[members]
            keep_mask = relevance > relevance.mean() + self.threshold * relevance.std() + 1e-12
            keep_mask[relevance.argmax()] = True
            members = members[keep_mask]
            selected += members[np.argsort(-self.importances_[members], kind="stable")].tolist()
            ranks += range(len(members))
        # A forest requires one feature, even if all are constant.
        if not selected:
            return np.zeros(1, np.intp)
        return np.array(selected)[np.lexsort((-self.importances_[selected], np.array(ranks)))]


def _normalize_rows(rows: Floats) -> Floats:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    normalized: Floats = rows / np.where(norms > 0, norms, 1)
    return normalized


def _reduce_dimension(vectors: Floats) -> Floats:
    """Center `vectors` and embed them isometrically in at most `len(vectors)` dimensions."""
    centered: Floats = vectors - vectors.mean(axis=0)
    if vectors.shape[1] > len(vectors):
        eigenvalues, eigenvectors = np.linalg.eigh(centered @ centered.T)
        centered = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return np.ascontiguousarray(centered)


def _score_clustering(vectors: Floats, labels: Array) -> float:
    return float(davies_bouldin_score(vectors, labels)) if labels.min() < labels.max() else math.inf
