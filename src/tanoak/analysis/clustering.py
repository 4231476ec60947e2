"""Breiman's unsupervised forest, with spectral clustering on its proximities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tanoak._engine.inference.predict import predict_leaves
from tanoak._model.migration import MigrationMixin
from tanoak._utils.arrays import Floats, Int64s
from tanoak._utils.blas_threads import limit_blas_threads
from tanoak._utils.param_validation import POSITIVE_INTEGER, Constraints, allow_options, validate_parameters
from tanoak._utils.thread_pool import resolve_thread_count
from tanoak._utils.typing import CategoricalFeatures, FeatureMatrix, RandomStateLike, TableLike
from tanoak.analysis._fitted_model import iterate_row_leaves
from tanoak.analysis._nodes import densify_rows
from tanoak.analysis._proximity_matrix import build_leaf_indicator, compute_leading_eigenpairs
from tanoak.analysis.result import argsort_descending
from tanoak.estimators import RandomForestClassifier
from tanoak.estimators._parameters import FOREST_CONSTRAINTS, MaxFeatures
from tanoak.estimators._sampling import draw_seed
from tanoak.tables.encoding import EncodedMatrix, adapt_table, encode_features, learn_schema

_MAX_AUTO_CLUSTERS = 10


@dataclass(repr=False, eq=False, kw_only=True)
class UnsupervisedForest(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, MigrationMixin, BaseEstimator
):
    """Spectral clustering on the proximities of an unsupervised random forest.

    A classifier is trained to separate the data from a synthetic copy whose features are permuted
    independently (Breiman and Cutler), so its leaves reflect the dependence between features. The features
    need no scaling, encoding or imputation. K-means then clusters the samples along the leading
    eigenvectors of their proximities. `proximities`, `nearest_neighbors`, `outlier_scores` and
    `proximity_map` accept the fitted estimator.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of clusters. "auto" selects the number from 2 to 10 with the largest eigengap.
    n_estimators : int, default=200
        The number of trees.
    min_samples_leaf : int or float, default=0.01
        The minimum number, or fraction, of samples in a leaf. Smaller leaves resolve finer structure.
    max_features : int, float, {"sqrt", "log2"} or None, default="sqrt"
        The number of features drawn at each split, as in `RandomForestClassifier`.
    max_rows : int, default=20_000
        The size of the random subsample that is fitted. All samples are then labelled.
    categorical_features : list of str, list of int, boolean mask or "from_dtype", optional
        Numeric columns to treat as categorical, as in `RandomForestClassifier`.
    random_state : int, RandomState or Generator, optional
        The seed of the subsample and the trees.
    n_jobs : int, optional
        The number of threads. By default, all available cores.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training sample, in descending cluster size. It is not saved in a model file.
    n_clusters_ : int
        The number of clusters.
    oob_score_ : float
        The out-of-bag accuracy of `contrast_forest_`. A value near or below 0.5 indicates no structure.
        NaN for fewer than 50 trees.
    contrast_forest_ : RandomForestClassifier
        The classifier of real against synthetic samples.
    """

    n_clusters: int | Literal["auto"] = field(default="auto", kw_only=False)
    n_estimators: int = 200
    min_samples_leaf: int | float = 0.01
    max_features: MaxFeatures = "sqrt"
    max_rows: int = 20_000
    categorical_features: CategoricalFeatures = None
    random_state: RandomStateLike = None
    n_jobs: int | None = None

    _param_constraints: ClassVar[Constraints] = FOREST_CONSTRAINTS | {
        "n_clusters": allow_options("auto") | POSITIVE_INTEGER,
        "max_rows": POSITIVE_INTEGER,
    }
    _renamed_attributes: ClassVar[Mapping[str, str]] = {"leaf_positions_": "leaf_embeddings_"}

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit the forest and find the clusters.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training data.
        y : None
            Ignored.

        Returns
        -------
        self : UnsupervisedForest
            The fitted estimator.
        """
        from sklearn.cluster import KMeans  # Slow to import, and needed only here.

        validate_parameters(self)
        adapter, seed = adapt_table(X), draw_seed(self.random_state)
        schema, rng = learn_schema(adapter, self.categorical_features), np.random.default_rng(seed)
        matrix = encode_features(schema, adapter)
        X_real = densify_rows(matrix, np.sort(rng.permutation(matrix.shape[0])[: self.max_rows]))
        if len(X_real) <= (min_clusters := 2 if self.n_clusters == "auto" else self.n_clusters):
            raise ValueError(
                f"n_clusters={self.n_clusters!r} requires more than {min_clusters} samples. "
                f"Got n_samples={len(X_real)}."
            )

        self.contrast_forest_ = RandomForestClassifier(
            self.n_estimators,
            min_samples_leaf=self.min_samples_leaf,
            max_features=self.max_features,
            oob_score=self.n_estimators >= 50,
            random_state=seed,
            n_jobs=self.n_jobs,
        )
        X_contrast = EncodedMatrix(np.vstack([X_real, rng.permuted(X_real, axis=0)]), schema)
        self.contrast_forest_.fit(X_contrast, np.repeat(["real", "shuffled"], len(X_real)))
        self.oob_score_ = getattr(self.contrast_forest_, "oob_score_", float("nan"))
        self.schema_ = schema
        schema.set_input_attributes(self)

        self._fit_leaf_embedding(X_real)
        # One thread makes the summation order of K-means deterministic.
        with limit_blas_threads():
            kmeans = KMeans(self.n_clusters_, n_init=10, random_state=seed).fit(self._embed_rows(X_real))
        sizes = np.bincount(kmeans.labels_, minlength=self.n_clusters_)
        self.cluster_centers_ = kmeans.cluster_centers_[argsort_descending(sizes)]
        self.labels_ = self.predict(EncodedMatrix(matrix, schema))
        return self

    def predict(self, X: TableLike) -> Int64s:
        """Assign each sample to the nearest cluster.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples to assign.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The cluster indices.
        """
        embedding = self._embed_rows(self._encode_input(X))
        return np.asarray(cdist(embedding, self.cluster_centers_).argmin(axis=1))

    def transform(self, X: TableLike) -> Floats:
        """Compute the spectral embedding in which the clusters were found.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples to embed.

        Returns
        -------
        embedding : ndarray of shape (n_samples, max(1, n_clusters - 1))
            The coordinates of each sample.
        """
        return self._embed_rows(self._encode_input(X))

    @property
    def _n_features_out(self) -> int:
        return int(self.leaf_embeddings_.shape[1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _encode_input(self, X: TableLike) -> FeatureMatrix:
        check_is_fitted(self)
        return encode_features(self.schema_, X, model_name=type(self).__name__, expect_names=True)

    def _fit_leaf_embedding(self, X: Floats) -> None:
        """Resolve the number of clusters, and store the mean embedding of the rows in each leaf."""
        forest = self.contrast_forest_.forest_
        factor = build_leaf_indicator(forest, predict_leaves(forest, X, resolve_thread_count(self.n_jobs)))
        # Normalising by leaf size turns the proximities into the transition matrix of a random walk.
        factor.data /= np.sqrt(np.bincount(factor.indices)[factor.indices])
        if self.n_clusters == "auto":
            # After centring, k clusters give k - 1 large eigenvalues.
            eigenvalues, vectors = compute_leading_eigenpairs(factor, min(_MAX_AUTO_CLUSTERS, len(X) - 1))
            self.n_clusters_ = int(np.diff(eigenvalues).argmin()) + 2
            vectors = vectors[:, : self.n_clusters_ - 1]
        else:
            self.n_clusters_ = self.n_clusters
            _, vectors = compute_leading_eigenpairs(factor, max(1, self.n_clusters - 1))
        factor.data **= 2
        self.leaf_embeddings_ = np.asarray(factor.T @ vectors * (len(forest) * np.sqrt(len(X))))

    def _embed_rows(self, X: FeatureMatrix) -> Floats:
        """Return the mean embedding of each row's leaves."""
        forest = self.contrast_forest_.forest_
        batches = iterate_row_leaves(forest, X, resolve_thread_count(self.n_jobs))
        sums = [build_leaf_indicator(forest, leaves) @ self.leaf_embeddings_ for leaves in batches]
        return np.asarray(np.vstack(sums) / np.sqrt(len(forest)))

    def _get_saved_state(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "labels_"}

    def _validate_loaded_state(self) -> None:
        shape = self.contrast_forest_.forest_.starts[-1, 0], self.cluster_centers_.shape[1]
        if self.schema_.columns != self.contrast_forest_.schema_.columns:
            raise ValueError("schema_ is inconsistent with contrast_forest_")
        if self.leaf_embeddings_.shape != shape or not np.isfinite(self.leaf_embeddings_).all():
            raise ValueError("leaf_embeddings_ is inconsistent with contrast_forest_")
