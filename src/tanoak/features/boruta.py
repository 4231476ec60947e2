"""All-relevant feature selection by comparison with permuted features (Kursa and Rudnicki 2010)."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import bdtr

from tanoak._utils.param_validation import POSITIVE_INTEGER, Constraints, allow_reals
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.estimators import BaseForest
from tanoak.estimators._parameters import keeps_category_order
from tanoak.features._base import TaskOption, create_generator
from tanoak.features._selector import ForestSelector
from tanoak.features._shadows import ShadowTrial
from tanoak.tables._split_data import TimesLike

_MIN_TREES = 100
#: A wider table gets more trees, so that each feature is drawn at about as many roots.
_TREES_PER_SQRT_FEATURE = 20


@dataclass(repr=False, eq=False)
class BorutaSelector(ForestSelector):
    """Select every feature that is more important than chance, redundant ones included.

    Each iteration grows a forest on the remaining features and on *shadows*, which are copies of all features
    with their rows permuted. A feature scores a hit if the z-score of its out-of-bag permutation importance
    exceeds that of every shadow. A binomial test on the hits confirms or rejects it. The table is ranked once
    for all iterations. Selection uses `y`, so the out-of-bag score of a forest on the output is biased.

    Parameters
    ----------
    forest : tanoak forest or None, default=None
        The unfitted forest of each iteration, which is grown on the CPU with `bootstrap=True`. None is a
        random forest of `max(100, 20 * sqrt(n_features))` trees, with `min_samples_leaf=5` for regression.
    alpha : float, default=0.01
        The level of each test, before a Bonferroni correction for the number of features.
    max_iter : int, default=100
        The maximum number of iterations. A feature that is undecided by then is tentative, and not selected.
    task : {"auto", "classification", "regression"}, default="auto"
        The task if `forest` is None. "auto" infers it from the values of `y`.
    n_jobs : int or None, default=None
        The number of threads. None keeps the setting of `forest`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the shadows and the forests.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        The mask of the confirmed features.
    tentative_ : ndarray of shape (n_features,)
        The mask of the undecided features.
    hit_rates_ : ndarray of shape (n_features,)
        The fraction of a feature's iterations in which it was more important than every shadow.
    importances_ : ndarray of shape (n_features,)
        The mean z-score of a feature over its iterations.
    n_iter_ : int
        The number of iterations.
    """

    forest: BaseForest | None = None
    _: KW_ONLY
    alpha: float = 0.01
    max_iter: int = 100
    task: TaskOption = "auto"
    n_jobs: int | None = None
    random_state: RandomStateLike = None

    _param_constraints: ClassVar[Constraints] = {
        "alpha": allow_reals(0, 0.5, closed="neither"),
        "max_iter": POSITIVE_INTEGER,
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
        params, rng = getattr(self.forest, "__dict__", {}), create_generator(self.random_state)
        table = self._attach_schema(
            self._start_fit(X, params.get("categorical_features"), keeps_category_order(params))
        )
        (n_rows, n_features) = table.shape
        target, forest = self._prepare_target_and_forest(y, n_rows, rng)
        forest.set_params(bootstrap=True, device="cpu", categorical_features=None, monotonic_cst=None)
        if self.forest is None:
            n_trees = max(_MIN_TREES, round(_TREES_PER_SQRT_FEATURE * math.sqrt(n_features)))
            forest.set_params(n_estimators=n_trees, min_samples_leaf=1 if target.n_classes else 5)
        if self.random_state is None:
            # A seeded `forest` then makes the selection reproducible, as it does for the other selectors.
            rng = create_generator(forest.random_state)
        trial = ShadowTrial(
            forest, table, y, self._find_sampling_groups(table, target, forest, groups, times)
        )
        is_confirmed, is_undecided = np.zeros(n_features, bool), np.ones(n_features, bool)
        hits, trials, sums = np.zeros((3, n_features))
        while is_undecided.any() and (n_iter := int(trials.max()) + 1) <= self.max_iter:
            features = np.flatnonzero(is_confirmed | is_undecided)
            z_scores, shadow_scores = trial.compute_importances(features, rng)
            hits[features] += z_scores > max(shadow_scores.max(), 0)
            trials[features] += 1
            sums[features] += z_scores
            level = self.alpha / n_features
            is_confirmed |= is_undecided & (bdtr(n_iter - hits, n_iter, 0.5) < level)
            is_undecided &= ~is_confirmed & (bdtr(hits, n_iter, 0.5) >= level)
        self.support_, self.tentative_, self.n_iter_ = is_confirmed, is_undecided, int(trials.max())
        self.hit_rates_, self.importances_ = hits / trials, sums / trials
        if not is_confirmed.any():
            warn_user(
                f"BorutaSelector confirmed no feature in {self.n_iter_} iterations, so transform returns no "
                f"columns. The number of tentative features is {np.count_nonzero(is_undecided):,}."
            )
        return self

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        for name in "tentative_", "hit_rates_", "importances_":
            if getattr(self, name).shape != self.support_.shape:
                raise ValueError(
                    f"{name} does not have one value for each of n_features_in_={self.n_features_in_}"
                )
