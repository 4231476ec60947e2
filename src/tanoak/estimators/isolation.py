"""The isolation forest."""

import math
import operator
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from sklearn.base import OutlierMixin

from tanoak._engine.data.unranked import SubsampleParams, wrap_table
from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._engine.inference.predict import InfinityError
from tanoak._engine.inference.shallow import predict_shallow_means
from tanoak._engine.objectives.isolation import compute_expected_depth, mark_tree_features
from tanoak._engine.sampling import Sampler
from tanoak._engine.subsampling import create_subsampler, draw_subsample
from tanoak._model.forest import Criterion
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import (
    POSITIVE_INTEGER,
    Constraints,
    allow_options,
    allow_reals,
    is_integer,
)
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, FeatureMatrix, RandomStateLike, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.estimators._backend import get_backend, to_host
from tanoak.estimators._explained_output import ExplainedOutput
from tanoak.estimators._fitting import assign_forest, validate_model_parameters
from tanoak.estimators._growth import ForestGrower
from tanoak.estimators._parameters import Parameters, resolve_max_features
from tanoak.estimators._prediction import get_thread_count, require_fitted, run_backend
from tanoak.estimators._random_trees import BaseRandomTrees
from tanoak.estimators._sampling import draw_seed, get_nonzero_weight_mask, validate_sample_weight
from tanoak.tables.encoding import adapt_table, encode_features, learn_schema, reject_infinity

#: The paper's sample size, and its boundary between normal and anomalous scores.
_AUTO_SAMPLE_SIZE, _AUTO_OFFSET = 256, -0.5
_COUNT_OR_FRACTION = POSITIVE_INTEGER | allow_reals(0, 1, "right")


@dataclass(repr=False, eq=False, kw_only=True)
class IsolationForest(OutlierMixin, BaseRandomTrees):
    """An isolation forest (Liu, Ting and Zhou, 2008): few random splits separate an anomaly from the rest.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : 'auto', int or float, default='auto'
        The number or fraction of rows drawn for each tree. 'auto' is 256, or all rows if there are fewer.
    contamination : 'auto' or float, default='auto'
        The fraction of the training rows, in (0, 0.5], that `predict` labels as anomalies. 'auto' uses the
        paper's threshold on the score.
    max_features : int or float, default=1.0
        The number or fraction of features drawn for each tree.
    bootstrap : bool, default=False
        Whether rows are drawn with replacement.
    categorical_features : list of str, list of int, boolean mask, 'from_dtype' or None, default=None
        Numeric columns to treat as categorical. String and categorical columns always are.
    n_jobs : int or None, default=None
        The number of threads. None means all available cores.
    device : {'cpu'}, default='cpu'
        The GPU is not supported.
    random_state : int, RandomState, Generator or None, default=None
        The seed. It gives the same trees for any `n_jobs`.
    verbose : int, default=0
        1 reports progress on standard error after every 10% of the trees, and 2 after every tree.
    warm_start : bool, default=False
        Whether `fit` keeps the fitted trees and adds more until there are `n_estimators`.

    Attributes
    ----------
    max_samples_ : int
        The number of rows drawn for each tree.
    offset_ : float
        The value of `score_samples` below which a row is an anomaly.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen during `fit`. Defined only if they were strings.
    """

    n_estimators: int = 100
    max_samples: Literal["auto"] | int | float = "auto"
    contamination: Literal["auto"] | float = "auto"
    max_features: int | float = 1.0
    bootstrap: bool = False
    categorical_features: CategoricalFeatures = None
    n_jobs: int | None = None
    device: Literal["cpu"] = "cpu"
    random_state: RandomStateLike = None
    verbose: int = 0
    warm_start: bool = False

    _criterion = Criterion.ISOLATION
    _param_constraints: ClassVar[Constraints] = {
        "max_samples": allow_options("auto") | _COUNT_OR_FRACTION,
        "contamination": allow_options("auto") | allow_reals(0, 0.5, "right"),
        "max_features": _COUNT_OR_FRACTION,
    }

    def fit(self, X: TableLike, y: object = None, sample_weight: ColumnLike | None = None) -> Self:
        """Grow the trees on samples of `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Numeric, string, categorical and datetime columns and missing values are supported without
            preprocessing.
        y : object, optional
            Ignored; accepted for compatibility with pipelines.
        sample_weight : array-like of shape (n_samples,), optional
            The relative sampling probability of each row. Samples of zero weight are excluded.

        Returns
        -------
        self : Self
            The fitted forest.
        """
        validate_model_parameters(self)
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        table = adapt_table(to_host(X))
        weights = validate_sample_weight(to_host(sample_weight), table.shape[0])
        mask = get_nonzero_weight_mask(weights)
        schema = (
            self.schema_ if is_warm else learn_schema(table, self.categorical_features, mask).drop_target()
        )
        matrix = encode_features(schema, table, mask is None, type(self).__name__, expect_names=True)
        if mask is not None:
            matrix = (matrix if isinstance(matrix, np.ndarray) else matrix.tocsr())[np.flatnonzero(mask)]
        seed = self.seed_ if is_warm else draw_seed(self.random_state)
        subsample = self._resolve_subsample(seed, matrix.shape, weights)
        grower = ForestGrower(
            ranked_data=wrap_table(matrix, schema.category_counts, subsample),
            params=TreeParams(self._criterion, 1, Splitter.RANDOM, _get_max_depth(subsample.sample_size)),
            sampler=Sampler(seed, subsample.sample_size, None),
            ccp_alpha=0.0,
            pruning_confidence=None,
            device="cpu",
        )
        assign_forest(self, schema, self._append_trees(grower) if is_warm else self._grow_trees(grower, 0))
        self.seed_, self.max_samples_ = seed, subsample.sample_size
        self._features_per_tree = subsample.features_per_tree
        self._row_count, self._weights = table.shape[0], weights
        self.offset_ = _AUTO_OFFSET
        if self.contamination != "auto":
            self.offset_ = float(np.percentile(self._score_matrix(matrix), 100 * self.contamination))
        return self

    def score_samples(self, X: TableLike) -> Floats:
        """Return the negative of the paper's anomaly score. Lower is more anomalous.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            `-2 ** (-mean path length / expected path length)`, in [-1, 0).
        """
        require_fitted(self)
        if type(X) is np.ndarray and X.shape == self.schema_.numeric_row_shape:
            return self._convert_path_lengths(run_backend(self, "predict_means", X))[:, 0]
        name = type(self).__name__
        return self._score_matrix(get_backend("cpu").encode_input(self.schema_, X, name, True, self.n_jobs))

    def decision_function(self, X: TableLike) -> Floats:
        """Return `score_samples` minus `offset_`, which is negative for an anomaly.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Lower is more anomalous.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: TableLike) -> Array:
        """Predict whether each sample is normal.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        is_inlier : ndarray of shape (n_samples,)
            1 for a normal sample and -1 for an anomaly.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def estimators_features_(self) -> list[Array]:
        """The sorted indices of the features that each tree may split."""
        require_fitted(self)
        is_drawn = np.empty((len(self), self.n_features_in_), np.int32)
        for tree, row in enumerate(is_drawn):
            mark_tree_features(self.seed_, tree, self._features_per_tree, row)
        return [np.flatnonzero(row) for row in is_drawn]

    @property
    def estimators_samples_(self) -> list[Array]:
        """The sorted indices of the in-bag samples of each tree, repeated as often as they were drawn."""
        require_fitted(self)
        if "_weights" not in vars(self):
            raise AttributeError("A model file does not store sample_weight, which determines the samples.")
        rows = np.arange(self._row_count) if self._weights is None else np.flatnonzero(self._weights)
        probabilities = _get_draw_probabilities(self._weights)
        sampler = create_subsampler(self.seed_, len(rows), self.max_samples_, self.bootstrap, probabilities)
        samples, distinct_rows = [], np.empty_like(sampler.draws)
        for tree in range(len(self)):
            draw_subsample(sampler, tree, distinct_rows)
            samples.append(rows[np.sort(sampler.draws)])
        return samples

    def _resolve_subsample(
        self, seed: int, shape: tuple[int, ...], weights: Floats | None
    ) -> SubsampleParams:
        n_rows, n_features = shape
        if self.max_samples == "auto":
            sample_size = min(_AUTO_SAMPLE_SIZE, n_rows)
        elif not is_integer(self.max_samples):
            sample_size = max(1, int(self.max_samples * n_rows))
        elif (sample_size := min(int(self.max_samples), n_rows)) < self.max_samples:
            warn_user(
                f"max_samples={self.max_samples} is greater than the number of samples, so each tree draws "
                f"{n_rows:,}."
            )
        if is_integer(self.max_features) and self.max_features > n_features:
            raise ValueError(f"max_features={self.max_features} exceeds the {n_features} features of X.")
        features_per_tree = resolve_max_features(self.max_features, n_features)
        probabilities = _get_draw_probabilities(weights)
        return SubsampleParams(
            seed, n_rows, sample_size, bool(self.bootstrap), probabilities, features_per_tree
        )

    def _score_matrix(self, matrix: FeatureMatrix) -> Floats:
        try:
            lengths = predict_shallow_means(self.forest_, matrix, get_thread_count(self))
        except InfinityError:
            reject_infinity(self.schema_, matrix)
            raise
        return self._convert_path_lengths(lengths)[:, 0]

    def _convert_path_lengths(self, mean_lengths: Floats) -> Floats:
        if self.max_samples_ == 1:
            return np.full_like(mean_lengths, _AUTO_OFFSET)
        # Summing over the trees must not round a path of exactly the expected length to an anomaly.
        exponents = np.round(mean_lengths / compute_expected_depth(self.max_samples_), 12)
        return -np.exp2(-exponents)

    def _get_explained_output(self) -> ExplainedOutput:
        return ExplainedOutput(self.forest_, ["score"], self._convert_path_lengths)

    def _get_fit_parameters(self) -> Parameters:
        # This class's max_samples, max_features and bootstrap differ in meaning from a forest's.
        max_depth = _get_max_depth(self.max_samples_) if self.__sklearn_is_fitted__() else None
        return {
            **super()._get_fit_parameters(),
            "max_samples": None,
            "max_features": 1,
            "max_depth": max_depth,
        }

    def _get_saved_state(self) -> dict[str, object]:
        state = super()._get_saved_state()
        if state.get("_weights") is not None:
            del state["_weights"]
        return state

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        counts = self.max_samples_, self._row_count, self._features_per_tree, self.n_features_in_
        sample_size, row_count, features_per_tree, n_features = map(operator.index, counts)
        if not (0 < sample_size <= row_count < 2**31 and 0 < features_per_tree <= n_features):
            raise ValueError(f"max_samples_={sample_size} or its number of features per tree is out of range")
        if not (math.isfinite(self.offset_) and 0 <= operator.index(self.seed_) < 2**32):
            raise ValueError(f"offset_={self.offset_!r} or seed_={self.seed_!r} is out of range")
        if vars(self).get("_weights") is not None or self.forest_.value_width != 1:
            raise ValueError("it contains per-row weights, or leaves with several values")


def _get_max_depth(sample_size: int) -> int:
    """Return the mean depth of a balanced tree, rounded up. Only shorter paths are of interest."""
    return max(1, (sample_size - 1).bit_length())


def _get_draw_probabilities(weights: Floats | None) -> Floats | None:
    """Return the positive weights relative to the largest, or None if they are equal."""
    if weights is None:
        return None
    relative = np.maximum(weights[weights > 0] / weights.max(), np.finfo(np.float64).tiny)
    return None if relative.min() == 1 else relative
