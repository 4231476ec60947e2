"""Quantile regression forests, with conformal prediction intervals calibrated out of bag."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, column_or_1d

from tanoak._engine.inference.leaf_membership import LeafMembership, iterate_leaf_membership
from tanoak._model.forest import LEAF
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis._fitted_model import iterate_row_leaves
from tanoak.analysis._leaf_quantiles import LeafQuantiles
from tanoak.analysis._members import SKIPPED, Members, TreeEntries, build_members
from tanoak.analysis.conformal import select_score_threshold
from tanoak.estimators import TrainingData
from tanoak.estimators._docstrings import document_parameters
from tanoak.estimators._prediction import encode_input, get_thread_count, require_fitted
from tanoak.estimators.forests import ForestRegressor
from tanoak.tables.encoding import decode_target

#: An interval scales the distances from the median to the outer two of these quantiles.
_INTERVAL_QUANTILES = np.array([0.1, 0.5, 0.9])
#: This many rows give the coverage a standard error of about 0.002.
_MAX_CALIBRATION_ROWS = 20_000


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class QuantileForestRegressor(ForestRegressor):
    """A quantile regression forest (Meinshausen, 2006), with conformal prediction intervals.

    Each leaf stores the targets of its in-bag samples. The model and its file therefore contain every
    distinct training target, but no training features.
    """

    min_samples_leaf: int | float = 5

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"least_spread_": "min_half_width_"}

    def predict(self, X: TableLike, quantiles: ArrayLike | None = None) -> Array:
        """Predict conditional quantiles of the target, or its mean.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples to predict.
        quantiles : float or array-like of shape (n_quantiles,), optional
            Probabilities in [0, 1]. A quantile is the smallest training target at which the estimated
            conditional distribution function reaches the probability. By default, the mean is predicted.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_quantiles)
            The predictions, with a second axis if `quantiles` is array-like.
        """
        if quantiles is None:
            return super().predict(X)
        values = np.asarray(quantiles)
        if values.dtype.kind not in "iuf" or values.ndim > 1 or not ((values >= 0) & (values <= 1)).all():
            raise ValueError(f"quantiles must be a number in [0, 1], or a list of them. Got {quantiles!r}.")
        self._require_members()
        y_pred = decode_target(self.schema_, self._predict_quantiles(X, values.astype(np.float64).ravel()))
        return y_pred if values.ndim else y_pred[:, 0]

    def predict_interval(self, X: TableLike, coverage: float = 0.9) -> Array:
        """Predict conformal intervals whose width adapts to each sample.

        The 0.1, 0.5 and 0.9 quantiles set the location and asymmetry of an interval, and the out-of-bag
        nonconformity scores set its scale. The coverage is marginal, and assumes that new and training
        samples are exchangeable.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples to predict.
        coverage : float, default=0.9
            The probability that an interval contains the target, in (0, 1).

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2)
            The lower and upper bounds, clipped to the range of the training targets unless ``tanoak fit``
            calibrated them forward in time.
        """
        self._require_members()
        scale = select_score_threshold(self.calibration_scores_, coverage)
        median, lower_width, upper_width = self._compute_half_widths(
            self._predict_quantiles(X, _INTERVAL_QUANTILES)
        )
        # The tolerance includes a target that is exactly on a bound, which is common for integers.
        bounds = median[:, None] + np.column_stack([-lower_width, upper_width]) * (scale * (1 + 1e-12))
        if not getattr(self, "is_forward_calibrated_", False):
            bounds = np.clip(bounds, self.targets_[0], self.targets_[-1])
        return decode_target(self.schema_, bounds)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _validate_training_data(self, data: TrainingData, y: ColumnLike) -> None:
        if data.y.shape[1] > 1:
            raise ValueError(f"y has {data.y.shape[1]} columns. Fit one quantile forest for each.")
        # This emits scikit-learn's DataConversionWarning for a column vector.
        column_or_1d(np.empty(np.asarray(y).shape), warn=True)

    def _compute_fitted_attributes(self, data: TrainingData) -> None:
        """Index the training targets by leaf, and calibrate the intervals."""
        forest, y, mask = self.forest_, data.y[:, 0], data.nonzero_weight_mask
        rows = np.arange(len(y)) if mask is None else np.flatnonzero(mask)
        calibration_rows = np.random.default_rng(self.seed_).permutation(rows)[:_MAX_CALIBRATION_ROWS]
        rows = rows[np.argsort(y[rows])]
        self.targets_ = np.unique(y[rows])
        ranks = np.searchsorted(self.targets_, y[rows]).astype(np.int32)
        oob_leaves = np.empty((len(forest), len(calibration_rows)), np.int32)

        def collect_entries(tree: int, membership: LeafMembership) -> TreeEntries:
            leaves, draw_counts, weights = membership
            oob_leaves[tree] = np.where(draw_counts[calibration_rows] == 0, leaves[calibration_rows], SKIPPED)
            in_bag = np.flatnonzero(draw_counts[rows])
            return leaves[rows[in_bag]], ranks[in_bag], weights[rows[in_bag]]

        memberships = iterate_leaf_membership(forest, data.X, data.y, data.sampler, get_thread_count(self))
        capacity = int(forest.arrays.n_rows[forest.starts[:-1, 0]].sum())
        self.members_ = build_members(forest, map(collect_entries, range(len(forest)), memberships), capacity)
        oob_quantiles = self._create_leaf_quantiles(_INTERVAL_QUANTILES).compute_quantiles(oob_leaves.T)
        self._calibrate_intervals(oob_quantiles, y[calibration_rows], np.bincount(ranks)[[0, -1]])

    def _predict_quantiles(self, X: TableLike, quantiles: Floats) -> Floats:
        batches = iterate_row_leaves(self.forest_, encode_input(self, X), get_thread_count(self))
        return np.concatenate(list(map(self._create_leaf_quantiles(quantiles).compute_quantiles, batches)))

    def _create_leaf_quantiles(self, quantiles: Floats) -> LeafQuantiles:
        return LeafQuantiles(self.members_, self.targets_, quantiles, get_thread_count(self))

    def _compute_half_widths(self, quantiles: Floats) -> tuple[Floats, Floats, Floats]:
        lower, median, upper = quantiles.T
        return median, median - lower + self.min_half_width_, upper - median + self.min_half_width_

    def _calibrate_intervals(self, oob_quantiles: Floats, y: Floats, extreme_counts: Array) -> None:
        """Store each row's nonconformity score: its absolute error divided by its half-width."""
        has_oob = ~np.isnan(oob_quantiles[:, 0])
        oob_quantiles, y = oob_quantiles[has_oob], y[has_oob]
        errors = np.abs(y - oob_quantiles[:, 1])
        # A minimum lets an interval widen even where all three quantiles are equal.
        self.min_half_width_ = 0.05 * float(errors.sum()) / max(1, len(y))
        median, lower_width, upper_width = self._compute_half_widths(oob_quantiles)
        scores = errors / np.where(errors == 0, 1, np.where(y < median, lower_width, upper_width))
        # An interval is clipped to the range of the other targets, so it cannot cover a unique extreme.
        scores[np.isin(y, self.targets_[[0, -1]][extreme_counts == 1])] = np.inf
        self.calibration_scores_ = np.sort(scores)

    def _standardize_forward_errors(self, earlier_model: Self, X: TableLike, y: Floats) -> Floats:
        """Adapt the half-widths to drift, and return the errors of `earlier_model` in their units."""
        quantiles = earlier_model._predict_quantiles(X, _INTERVAL_QUANTILES)
        errors = y - quantiles[:, 1]
        # The spread within leaves does not reflect drift, so a narrow one must not shrink an interval much.
        self.min_half_width_, self.is_forward_calibrated_ = float(np.abs(errors).mean()), True
        _, lower_width, upper_width = self._compute_half_widths(quantiles)
        return errors / np.where(errors == 0, 1, np.where(errors < 0, lower_width, upper_width))

    def _require_members(self) -> None:
        require_fitted(self)
        if "members_" not in vars(self):
            raise ValueError("This model's trees are not all from one fit, so it has no quantiles. Refit it.")

    def _get_saved_state(self) -> dict[str, object]:
        state = super()._get_saved_state()
        return state | ({"members_": tuple(self.members_[1:])} if "members_" in state else {})

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        if "members_" not in vars(self):
            return
        offsets, items, weights = vars(self)["members_"]
        self.members_ = Members(self.forest_.starts[:, 0].copy(), offsets, items, weights)
        arrays = (offsets, items, weights, self.targets_, self.calibration_scores_)
        if not (
            [array.dtype.str[1:] for array in arrays] == ["i8", "i4", "f4", "f8", "f8"]
            and all(array.ndim == 1 for array in arrays)
            and (offsets[0], offsets[-1], len(weights)) == (0, len(items), len(items))
            and np.all((offsets >= 0) & (offsets <= len(items)))
            and np.array_equal(np.sign(np.diff(offsets)), self.forest_.arrays.child == LEAF)
            and 0 <= items.min() <= items.max() < len(self.targets_)
            and np.all(np.isfinite(weights) & (weights > 0))
            and np.all(np.diff(self.targets_) > 0)
            and self.min_half_width_ >= 0
        ):
            raise ValueError("members_ or targets_ is inconsistent with forest_")
