"""Fuzzy C-means as a scikit-learn clusterer and transformer."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import (
    ARRAY_LIKE,
    NON_NEGATIVE_REAL,
    POSITIVE_INTEGER,
    RANDOM_STATE,
    Constraints,
    allow_options,
    allow_reals,
)
from tanoak._utils.typing import RandomStateLike, TableLike
from tanoak.features._base import FeatureExtractor, create_generator
from tanoak.features._fuzzy_partition import compute_memberships, fit_fuzzy_partition
from tanoak.features.numeric import NumericView

_MAX_INITIALIZATION_ROWS = 2000


@dataclass(repr=False, eq=False)
class FuzzyCMeans(ClusterMixin, FeatureExtractor):
    """Fuzzy C-means clustering (Bezdek 1981), in which each row has a membership in every cluster.

    Missing values are mean-imputed, and categories are one-hot encoded. Numeric columns are not scaled.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    fuzzifier : float, default=2.0
        The exponent `m`, above 1. The limit at 1 is K-means. In high dimensions, 2 makes the centers
        coincide and emits a `ConvergenceWarning`; use about 1.1 there.
    init : "k-means++" or array-like of shape (n_clusters, n_inputs), default="k-means++"
        The initialization method, or the initial centers.
    n_init : int, default=1
        The number of initializations. The result with the lowest objective is kept.
    max_iter : int, default=300
        The maximum number of iterations per initialization.
    tol : float, default=1e-4
        Stop when no center moves by more than this fraction of the rows' RMS distance from their mean.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initialization.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_inputs)
        The centers, over the columns after one-hot encoding.
    center_names_ : list of str
        The names of those columns.
    memberships_ : ndarray of shape (n_samples, n_clusters)
        The memberships of the training rows. Not saved in model files.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each training row's highest membership. Not saved in model files.
    objective_ : float
        The sum of `membership ** m * distance ** 2`.
    crispness_ : float
        The rescaled partition coefficient: 0 for uniform memberships, 1 for hard ones.
    n_iter_ : int
        The number of iterations run.
    """

    n_clusters: int = 8
    _: KW_ONLY
    fuzzifier: float = 2.0
    init: Literal["k-means++"] | ArrayLike = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    random_state: RandomStateLike = None

    _param_constraints: ClassVar[Constraints] = {
        "n_clusters": POSITIVE_INTEGER,
        "fuzzifier": allow_reals(1, closed="neither"),
        "init": allow_options("k-means++") | ARRAY_LIKE,
        "n_init": POSITIVE_INTEGER,
        "max_iter": POSITIVE_INTEGER,
        "tol": NON_NEGATIVE_REAL,
        "random_state": RANDOM_STATE,
    }
    _output_prefix = "cluster"
    _unsaved_attributes = ("memberships_", "labels_")

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Compute the cluster centers.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data. Categorical columns and missing values are supported.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        encoded = self._start_fit(X)
        if len(encoded) < self.n_clusters:
            raise ValueError(f"n_samples={len(encoded)} must be at least n_clusters={self.n_clusters}.")
        self.view_ = NumericView.from_encoded(encoded, self.schema_.columns, "none")
        inputs = self.view_.transform_rows(encoded, np.float64)
        partitions = (
            fit_fuzzy_partition(inputs, centers, self.fuzzifier, self.max_iter, self.tol)
            for centers in self._initialize_centers(inputs)
        )
        best = min(partitions, key=lambda partition: partition.objective)
        self.cluster_centers_ = best.centers + self.view_.mean
        self.center_names_ = self.view_.get_output_names(self.schema_.columns)
        self.memberships_, self.labels_ = best.memberships, best.memberships.argmax(axis=1)
        self.objective_, self.crispness_, self.n_iter_ = best.objective, best.crispness, best.n_iter
        self._n_features_out = self.n_clusters
        if best.collapsed:
            message = f"Fuzzy C-means collapsed to uniform memberships at fuzzifier={self.fuzzifier}."
            warnings.warn(
                f"{message} Use a value closer to 1, such as 1.1.", ConvergenceWarning, stacklevel=2
            )
        elif not best.converged:
            message = f"Fuzzy C-means did not converge within max_iter={self.max_iter}. Increase max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: TableLike) -> Array:
        """Predict the cluster of each row.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Categorical columns and missing values are supported.

        Returns
        -------
        labels : ndarray of int of shape (n_samples,)
            The index of the cluster with the highest membership.
        """
        labels: Array = self._extract_features(self._encode_input(X)).argmax(axis=1)
        return labels

    def _extract_features(self, encoded: Array) -> Floats:
        inputs = self.view_.transform_rows(encoded, np.float64)
        return compute_memberships(inputs, self.cluster_centers_ - self.view_.mean, self.fuzzifier)

    def _initialize_centers(self, inputs: Floats) -> list[Floats]:
        if not isinstance(self.init, str):
            centers, shape = np.asarray(self.init, dtype=np.float64), (self.n_clusters, inputs.shape[1])
            if centers.shape != shape or not np.isfinite(centers).all():
                raise ValueError(f"init must be finite and of shape {shape}, got shape {centers.shape}.")
            return [centers - self.view_.mean]
        rng = create_generator(self.random_state)
        if len(inputs) > (max_rows := max(_MAX_INITIALIZATION_ROWS, 20 * self.n_clusters)):
            inputs = inputs[rng.choice(len(inputs), max_rows, replace=False)]
        seeds = rng.integers(2**31, size=self.n_init).tolist()
        return [kmeans_plusplus(inputs, self.n_clusters, random_state=seed)[0] for seed in seeds]

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        centers = self.cluster_centers_
        if centers.shape[1:] != (len(self.view_),) or not np.isfinite(centers).all():
            raise ValueError(f"cluster_centers_ is not a finite matrix of {len(self.view_)} columns")
