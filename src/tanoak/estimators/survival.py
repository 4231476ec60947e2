"""The random survival forest."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from tanoak._engine.inference.survival_curves import compute_mean_curves, estimate_survival_leaves
from tanoak._evaluation.oob import compute_oob_mask
from tanoak._evaluation.survival import compute_concordance
from tanoak._model.forest import Criterion
from tanoak._model.hazard_steps import HazardSteps
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.distinct_rows import find_first_copies
from tanoak._utils.param_validation import BOOLEAN, Constraints
from tanoak._utils.thread_pool import run_for_each, split_range
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, RandomStateLike, TableLike
from tanoak.estimators._backend import to_host
from tanoak.estimators._ensemble import BaseTreeEnsemble
from tanoak.estimators._explained_output import ExplainedOutput
from tanoak.estimators._parameters import MaxFeatures
from tanoak.estimators._prediction import get_thread_count, require_fitted, run_backend
from tanoak.estimators._sampling import rescale_weights, validate_sample_weight
from tanoak.estimators._step_function import StepFunction
from tanoak.estimators._survival_target import encode_survival_target, make_survival_target
from tanoak.estimators._training_data import TrainingData

__all__ = ["RandomSurvivalForest", "StepFunction", "make_survival_target"]

#: Curves are computed in batches of about this many values, which stay in the cache.
_BATCH_SIZE = 2**17


class _SurvivalState(BaseTreeEnsemble):
    """The attributes that a fit sets. Declared on the dataclass, they would become parameters."""

    unique_times_: Floats
    is_event_time_: Bools
    oob_score_: float
    oob_prediction_: Floats
    #: None with `low_memory`.
    hazard_steps_: HazardSteps | None


@dataclass(repr=False, eq=False, kw_only=True)
class RandomSurvivalForest(_SurvivalState):
    """A random survival forest (Ishwaran and others, 2008) with scikit-survival's interface.

    Each split has the highest log-rank statistic among all splits of the drawn features.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_depth : int or None, default=None
        The maximum number of splits between the root and a leaf.
    min_samples_split : int or float, default=6
        The minimum number or fraction of distinct samples in a node that is split.
    min_samples_leaf : int or float, default=3
        The minimum number or fraction of distinct samples in a leaf.
    min_weight_fraction_leaf : float, default=0.0
        The minimum fraction of the total sample weight in a leaf.
    max_features : int, float, {'sqrt', 'log2'} or None, default='sqrt'
        The number or fraction of features drawn at each node.
    max_leaf_nodes : int or None, default=None
        The maximum number of leaves per tree. The splits with the highest statistic are kept.
    categorical_features : list of str, list of int, boolean mask, 'from_dtype' or None, default=None
        Numeric columns to treat as categorical. String and categorical columns always are.
    bootstrap : bool, default=True
        Whether each tree is fitted on a random sample of the rows instead of on all of them.
    max_samples : int, float or None, default=None
        The number or fraction of rows (or groups) drawn for each tree. None means all.
    oob_score : bool, default=False
        Whether to compute Harrell's concordance of the out-of-bag risks.
    low_memory : bool, default=False
        Whether to discard the leaves' curves, which `predict` and `score` do not need.
    warm_start : bool, default=False
        Whether `fit` on the same data keeps the fitted trees and adds more until there are `n_estimators`.
    random_state : int, RandomState, Generator or None, default=None
        The seed. It gives the same trees for any `n_jobs`.
    n_jobs : int or None, default=None
        The number of threads. None means all available cores.
    device : {'cpu'}, default='cpu'
        A GPU is not supported.
    verbose : int, default=0
        1 reports progress on standard error after every 10% of the trees, and 2 after every tree.

    Attributes
    ----------
    unique_times_ : ndarray of shape (n_times,)
        The distinct training times, of events and of censoring, in ascending order.
    is_event_time_ : ndarray of shape (n_times,)
        Whether an event occurred at each of `unique_times_`.
    oob_score_ : float
        The out-of-bag concordance, if `oob_score` is set.
    oob_prediction_ : ndarray of shape (n_samples,)
        The out-of-bag risks, if `oob_score` is set. NaN for a row that was never out of bag.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen during `fit`. Defined only if they were strings.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the variance of the risk between leaves.
    """

    n_estimators: int = field(default=100, kw_only=False)
    max_depth: int | None = None
    min_samples_split: int | float = 6
    min_samples_leaf: int | float = 3
    min_weight_fraction_leaf: float = 0.0
    max_features: MaxFeatures = "sqrt"
    max_leaf_nodes: int | None = None
    categorical_features: CategoricalFeatures = None
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: bool = False
    low_memory: bool = False
    warm_start: bool = False
    random_state: RandomStateLike = None
    n_jobs: int | None = None
    device: Literal["cpu"] = "cpu"
    verbose: int = 0

    _criterion = Criterion.LOG_RANK
    _param_constraints: ClassVar[Constraints] = {"oob_score": BOOLEAN, "low_memory": BOOLEAN}

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Grow the forest on the training set `(X, y)`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Numeric, string, categorical and datetime columns and missing values are supported.
        y : structured array of shape (n_samples,), or table of shape (n_samples, 2)
            The event indicator and then the time; see `make_survival_target`.
        sample_weight : array-like of shape (n_samples,), optional
            The relative sampling probability of each row in a bootstrap of rows, and otherwise its weight.
            Samples of zero weight are excluded.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label are drawn together, so that out-of-bag results apply to unseen groups.

        Returns
        -------
        self : Self
            The fitted forest.
        """
        return self._fit_forest(X, y, sample_weight, groups)

    def predict(self, X: TableLike) -> Floats:
        """Predict the risk: the cumulative hazard summed over the event times of the training set.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        risk : ndarray of shape (n_samples,)
            A higher risk means an earlier event.
        """
        return run_backend(self, "predict_means", X)[:, 0]

    def predict_survival_function(
        self, X: TableLike, return_array: bool = False, *, times: ArrayLike | None = None
    ) -> Array:
        """Predict the probability of no event up to each time: the mean of the leaves' Kaplan-Meier curves.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        return_array : bool, default=False
            Whether to return the values at `unique_times_` instead of functions.
        times : array-like of shape (n_times,), optional
            Return the values at these times. After the last training time a curve is constant.

        Returns
        -------
        survival : ndarray
            One `StepFunction` per sample, or values of shape (n_samples, n_times).
        """
        return self._predict_curves(X, return_array, times, is_survival=True)

    def predict_cumulative_hazard_function(
        self, X: TableLike, return_array: bool = False, *, times: ArrayLike | None = None
    ) -> Array:
        """Predict the cumulative hazard: the mean of the leaves' Nelson-Aalen curves.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        return_array : bool, default=False
            Whether to return the values at `unique_times_` instead of functions.
        times : array-like of shape (n_times,), optional
            Return the values at these times. After the last training time a curve is constant.

        Returns
        -------
        cumulative_hazard : ndarray
            One `StepFunction` per sample, or values of shape (n_samples, n_times).
        """
        return self._predict_curves(X, return_array, times, is_survival=False)

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Return Harrell's concordance index of the predicted risks.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The test samples.
        y : structured array of shape (n_samples,), or table of shape (n_samples, 2)
            The event indicator and then the time.
        sample_weight : array-like of shape (n_samples,), optional
            A pair of samples weighs the product of their weights.

        Returns
        -------
        score : float
            The fraction of the comparable pairs in which the earlier event has the higher risk.
        """
        risk, (time, event) = self.predict(X), encode_survival_target(to_host(y)).T
        if len(time) != len(risk):
            raise ValueError(f"X has {len(risk):,} rows, but y has {len(time):,}. Give one target per row.")
        weights = rescale_weights(validate_sample_weight(to_host(sample_weight), len(risk)))
        if math.isnan(concordance := compute_concordance(time, event, risk, weights)):
            raise ValueError(
                "y has no comparable pair: concordance needs an event that another row outlives."
            )
        return concordance

    @property
    def estimators_(self) -> list[Self]:
        """The trees, each as a forest of one tree that shares this forest's arrays."""
        require_fitted(self)
        trees = [copy.copy(self) for _ in range(len(self))]
        for index, tree in enumerate(trees):
            for name in "oob_score_", "oob_prediction_", "sampler_":
                tree.__dict__.pop(name, None)
            tree.n_estimators, tree._fingerprint = 1, ""
            tree.forest_ = self.forest_.slice_trees(index, index + 1)
            if self.hazard_steps_ is not None:
                tree.hazard_steps_ = self.hazard_steps_.slice_leaves(
                    *self.forest_.starts[index : index + 2, 1]
                )
        return trees

    def __getitem__(self, index: int) -> Self:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Self]:
        return iter(self.estimators_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _predict_curves(
        self, X: TableLike, return_array: bool, times: ArrayLike | None, is_survival: bool
    ) -> Array:
        require_fitted(self)
        if (steps := self.hazard_steps_) is None:
            raise NotImplementedError(
                "A forest fitted with low_memory=True has no curves. Set low_memory=False."
            )
        grid = self.unique_times_ if times is None else np.unique(times := _validate_times(times))
        columns = np.arange(len(grid)) if times is None else np.searchsorted(grid, self.unique_times_)
        leaves = run_backend(self, "predict_leaves", X)
        result = np.empty((len(leaves), len(grid)))
        # Duplicate rows share leaves that grow with the training set, so each curve is computed once.
        sources = find_first_copies(leaves)
        is_source = sources == np.arange(len(leaves))

        def compute_batch(rows: Array) -> None:
            result[rows] = compute_mean_curves(
                self.forest_, steps, leaves[rows], columns, len(grid), is_survival
            )

        def copy_batch(rows: Array) -> None:
            result[rows] = result[sources[rows]]

        batch_size = max(1, _BATCH_SIZE // (len(grid) + len(self)))
        for fill_batch, mask in (compute_batch, is_source), (copy_batch, ~is_source):
            rows = np.flatnonzero(mask)
            if batches := [rows[batch] for batch in split_range(len(rows), batch_size)]:
                run_for_each(fill_batch, batches, min(get_thread_count(self), len(batches)))
        if times is None and not return_array:
            return np.array([StepFunction(grid, curve, float(is_survival)) for curve in result])
        return result if times is None else result[:, np.searchsorted(grid, times)]

    def _encode_target(self, schema: Schema | None, y: ColumnLike) -> tuple[Schema, Array]:
        return schema or Schema((), has_names=False), encode_survival_target(y)

    def _validate_training_data(self, data: TrainingData, y: ColumnLike) -> None:
        if not data.nonzero_weight_y[:, 1].any():
            subject = "row with a positive sample_weight" if data.y[:, 1].any() else "row"
            raise ValueError(f"y has no events: every {subject} is censored. Check the event indicator.")
        is_warm_start = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm_start and data.compute_fingerprint(get_thread_count(self)) != self._fingerprint:
            raise ValueError(
                "warm_start=True needs the rows and sampling of the earlier fit, because risks are sums over "
                "its event times. Set warm_start=False."
            )

    def _compute_fitted_attributes(self, data: TrainingData) -> None:
        time, event = data.nonzero_weight_y.T
        self.unique_times_, time_indices = np.unique(time, return_inverse=True)
        self.is_event_time_ = np.bincount(time_indices, event) > 0
        self.forest_, steps = estimate_survival_leaves(
            self.forest_, *data, self.unique_times_, self.is_event_time_, get_thread_count(self)
        )
        self.hazard_steps_ = None if self.low_memory else steps
        if self.oob_score:
            self.oob_prediction_ = self._predict_oob_means(data)[:, 0]
            mask = compute_oob_mask(self.oob_prediction_, data.sampler.weights)
            time, event = data.y[mask].T
            self.oob_score_ = compute_concordance(time, event, self.oob_prediction_[mask])

    def _get_explained_output(self) -> ExplainedOutput:
        require_fitted(self)
        return ExplainedOutput(self.forest_, ["risk"])

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        times = self.unique_times_
        is_sorted = times.dtype == np.float64 and times.ndim == 1 and (np.diff(times) > 0).all()
        if not (is_sorted and len(times) and self.is_event_time_.shape == times.shape):
            raise ValueError("unique_times_ is empty or unsorted, or does not match is_event_time_")
        if self.forest_.value_width != 1:
            raise ValueError(f"its leaves have {self.forest_.value_width} values instead of one risk")
        if self.hazard_steps_ is not None:
            HazardSteps.validate_arrays(self.hazard_steps_, len(self.forest_.arrays.values), len(times))


def _validate_times(times: ArrayLike) -> Floats:
    values = np.atleast_1d(times)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not (values >= 0).all():
        raise ValueError(f"times must be a non-negative number or a sequence of them. Got {times!r}.")
    return values.astype(np.float64)
