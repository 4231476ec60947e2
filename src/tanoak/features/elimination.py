"""Backward feature elimination by out-of-bag error (Cai and Shen 2016)."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import BOOLEAN, POSITIVE_INTEGER, Constraints, allow_options, allow_reals
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak.analysis import oob_curve, permutation_importance
from tanoak.estimators import BaseForest
from tanoak.estimators._parameters import keeps_category_order
from tanoak.features._base import TaskOption, create_generator, take_columns
from tanoak.features._selector import ForestSelector
from tanoak.tables._split_data import TimesLike
from tanoak.tables.encoding import EncodedMatrix

_MAX_DROP_ONE_FEATURES = 30


class _SubsetEvaluator:
    """Refits one forest on subsets of the features."""

    def __init__(self, forest: BaseForest, table: EncodedMatrix, y: ColumnLike, groups: Array | None) -> None:
        self._forest, self._table, self._last_subset, self._y, self._groups = forest, table, table, y, groups

    def compute_error_curve(self, feature_mask: Bools) -> Floats:
        self._last_subset = subset = take_columns(self._table, np.flatnonzero(feature_mask))
        self._forest.fit(subset, self._y, groups=self._groups)
        return oob_curve(self._forest, subset, self._y, groups=self._groups).error

    def compute_last_importances(self) -> Floats:
        return permutation_importance(self._forest, self._last_subset, self._y, groups=self._groups).mean


@dataclass(repr=False, eq=False)
class OOBFeatureEliminator(ForestSelector):
    """Remove the features whose removal lowers the out-of-bag error.

    All forests use the same bootstrap samples, so their errors differ only by the features. Selection uses
    `y`, so these errors, and the out-of-bag score of a forest fitted on the output, are biased.

    Parameters
    ----------
    forest : tanoak forest or None, default=None
        The unfitted forest that evaluates each subset. None is a random forest of 100 trees.
    mode : {"auto", "drop_one", "importance"}, default="auto"
        "drop_one" is the published method: fit without each feature in turn, and remove every feature whose
        absence lowered the error. "importance" recursively removes the least important features and keeps
        the best subset, with about `log(p)` fits instead of `p`. "auto" is "importance" above 30 features.
    step : float, default=0.3
        The fraction of the remaining features that each iteration of "importance" removes.
    min_features : int, default=1
        The minimum number of features to select.
    verify : bool, default=True
        Whether "drop_one" removes its candidates one at a time, and keeps any whose removal does not lower
        the error. This prevents removing every copy of a redundant feature. False is the published method.
    task : {"auto", "classification", "regression"}, default="auto"
        The task if `forest` is None. "auto" infers it from the values of `y`.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the forest if it has no seed.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        The mask of the selected features.
    mode_ : {"drop_one", "importance"}
        The mode that was used.
    baseline_curve_ : ndarray of shape (n_trees,)
        The out-of-bag error rate or mean squared error with all features, after each tree.
    curves_ : ndarray of shape (n_trials, n_trees)
        The same without each feature ("drop_one"), or after each iteration ("importance").
    subsets_ : ndarray of shape (n_trials, n_features)
        The feature mask of each row of `curves_`.
    """

    forest: BaseForest | None = None
    _: KW_ONLY
    mode: Literal["auto", "drop_one", "importance"] = "auto"
    step: float = 0.3
    min_features: int = 1
    verify: bool = True
    task: TaskOption = "auto"
    n_jobs: int | None = None
    random_state: RandomStateLike = None

    _param_constraints: ClassVar[Constraints] = {
        "mode": allow_options("auto", "drop_one", "importance"),
        "step": allow_reals(0, 1, closed="neither"),
        "min_features": POSITIVE_INTEGER,
        "verify": BOOLEAN,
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
        keep_order = keeps_category_order(getattr(self.forest, "__dict__", {}))
        table = self._attach_schema(self._start_fit(X, keep_order=keep_order))
        target, forest = self._prepare_target_and_forest(
            y, table.shape[0], create_generator(self.random_state)
        )
        codes = self._find_sampling_groups(table, target, forest, groups, times)
        evaluator, n_features = _SubsetEvaluator(forest, table, y, codes), self.n_features_in_
        self.mode_ = self.mode
        if self.mode == "auto":
            self.mode_ = "drop_one" if n_features <= _MAX_DROP_ONE_FEATURES else "importance"
        self.support_ = np.ones(n_features, bool)
        self.baseline_curve_ = evaluator.compute_error_curve(self.support_)
        eliminate = self._drop_each_feature if self.mode_ == "drop_one" else self._drop_least_important
        subsets, curves = eliminate(evaluator) if n_features > self.min_features else ([], [])
        self.subsets_ = np.array(subsets, bool).reshape(-1, n_features)
        self.curves_ = np.array(curves).reshape(-1, len(self.baseline_curve_))
        return self

    def _drop_each_feature(self, evaluator: _SubsetEvaluator) -> tuple[list[Bools], list[Floats]]:
        subsets = list(~np.eye(self.n_features_in_, dtype=bool))
        curves = [evaluator.compute_error_curve(subset) for subset in subsets]
        errors = np.array([curve[-1] for curve in curves])
        best_error = baseline_error = self.baseline_curve_[-1]
        for index in np.argsort(errors, kind="stable"):
            if not errors[index] < baseline_error or self.support_.sum() <= self.min_features:
                break
            subset, needs_refit = self.support_ & subsets[index], self.verify and not self.support_.all()
            error = evaluator.compute_error_curve(subset)[-1] if needs_refit else errors[index]
            if error < best_error or not self.verify:
                self.support_, best_error = subset, error
        return subsets, curves

    def _drop_least_important(self, evaluator: _SubsetEvaluator) -> tuple[list[Bools], list[Floats]]:
        subsets, curves = [], []
        indices, best_error = np.arange(self.n_features_in_), self.baseline_curve_[-1]
        while len(indices) > self.min_features:
            count = max(self.min_features, min(len(indices) - 1, round(len(indices) * (1 - self.step))))
            indices = np.sort(
                indices[np.argsort(-evaluator.compute_last_importances(), kind="stable")[:count]]
            )
            subsets.append(np.isin(np.arange(self.n_features_in_), indices))
            curves.append(evaluator.compute_error_curve(subsets[-1]))
            if curves[-1][-1] <= best_error:
                self.support_, best_error = subsets[-1], curves[-1][-1]
        return subsets, curves
