"""Causal forests (Athey, Tibshirani and Wager, 2019)."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self, get_args

import numpy as np
from scipy.special import ndtri

from tanoak._engine.inference.effects import (
    compute_split_frequencies,
    estimate_standard_errors,
    solve_effects,
)
from tanoak._engine.inference.predict import predict_means
from tanoak._utils.arrays import Floats
from tanoak._utils.param_validation import allow_options, allow_reals, validate_values
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, RandomStateLike, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.estimators._average_effect import (
    AverageEffect,
    EffectScores,
    EffectTarget,
    create_average_effect,
)
from tanoak.estimators._causal_base import BaseCausalForest
from tanoak.estimators._centering import center_target, describe_poor_overlap, estimate_treatment_variances
from tanoak.estimators._fitting import finalize_fit, prepare_fit
from tanoak.estimators._parameters import MaxFeatures
from tanoak.estimators._prediction import encode_input, get_thread_count, require_fitted, run_backend
from tanoak.estimators._treatment import encode_causal_target, learn_treatment_labels, split_causal_target

__all__ = ["AverageEffect", "CausalForest"]

_ARGUMENT_CONSTRAINTS = {
    "coverage": allow_reals(0, 1, "neither"),
    "target": allow_options(*get_args(EffectTarget)),
}


@dataclass(repr=False, eq=False, kw_only=True)
class CausalForest(BaseCausalForest):
    """A causal forest (Athey, Tibshirani and Wager, 2019): the effect of a treatment, given the features.

    The estimates are causal if the features include every common cause of the treatment and the outcome,
    and nothing that the treatment affects.

    Parameters
    ----------
    n_estimators : int, default=2000
        The number of trees, at least 4. With fewer trees, intervals are wider.
    max_depth : int or None, default=None
        The maximum number of splits between the root and a leaf.
    min_samples_leaf : int, default=5
        The minimum number of a child's splitting rows on each side of its parent's mean treatment.
    max_features : int, float, {'auto', 'sqrt', 'log2'} or None, default='auto'
        The number or fraction of features drawn at each node. 'auto' is ``sqrt(n_features) + 20``.
    max_samples : float, default=0.5
        The fraction of rows (or groups) drawn for each tree without replacement, at most 0.5.
    honesty : bool, default=True
        Whether different rows choose a tree's splits and fill its leaves. Intervals rely on this.
    honesty_fraction : float, default=0.5
        The fraction of a tree's sample that chooses its splits.
    local_centering : bool, default=True
        Whether to first subtract out-of-bag predictions from the treatment and the outcome. Without it, only
        a randomized treatment or a given `propensity` gives a valid average effect.
    categorical_features : list of str, list of int, boolean mask, 'from_dtype' or None, default=None
        Numeric columns to treat as categorical. String and categorical columns always are.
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
    average_effect_ : float
        The doubly robust average effect over the training population.
    average_effect_standard_error_ : float
        Its standard error.
    overlap_message_ : str or None
        The warning about poor overlap that `fit` issued, if any.
    is_binary_treatment_ : bool
        Whether the treatment has two distinct values.
    treatment_labels_ : tuple of str or None
        The control's label and the treated one, if the treatment was text.
    oob_prediction_ : ndarray of shape (n_samples,)
        Each training row's effect, from the trees that did not see it. Not in a model file.
    oob_standard_error_ : ndarray of shape (n_samples,)
        The standard errors of `oob_prediction_`. Not in a model file.
    propensity_ : ndarray of shape (n_samples,)
        Each training row's probability of treatment, or its expected continuous treatment. Not in a model
        file.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen during `fit`. Defined only if they were strings.
    """

    n_estimators: int = field(default=2000, kw_only=False)
    max_depth: int | None = None
    min_samples_leaf: int = 5
    max_features: MaxFeatures | Literal["auto"] = "auto"
    max_samples: float = 0.5
    honesty: bool = True
    honesty_fraction: float = 0.5
    local_centering: bool = True
    categorical_features: CategoricalFeatures = None
    random_state: RandomStateLike = None
    n_jobs: int | None = None
    device: Literal["cpu"] = "cpu"
    verbose: int = 0

    def fit(
        self,
        X: TableLike,
        treatment: ColumnLike,
        y: ColumnLike | None = None,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        *,
        propensity: float | ColumnLike | None = None,
    ) -> Self:
        """Grow the forest, and estimate the average effect. Warn if overlap is poor.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Numeric, string, categorical and datetime columns and missing values are supported.
        treatment : array-like of shape (n_samples,)
            Numbers or booleans, for the effect of one more unit. Or two labels. The control is the first of
            an ordered pandas categorical, else a label such as "no" or "placebo", else the first in order.
        y : array-like of shape (n_samples,), optional
            The outcome, as numbers or booleans. If it is omitted, `treatment` has two columns, the treatment
            and the outcome. That is the target of a `Pipeline` or a search.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's relative weight in the population. Rows of zero weight are excluded.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label are drawn together, and standard errors allow for their dependence. By
            default, a row and its copies form a group.
        propensity : float or array-like of shape (n_samples,), optional
            The known probability of treatment, or expected continuous treatment, as in an experiment.

        Returns
        -------
        self : Self
            The fitted forest.
        """
        treatment, y = split_causal_target(treatment) if y is None else (treatment, y)
        labels = learn_treatment_labels(treatment)
        prepared = prepare_fit(self, X, encode_causal_target(treatment, y, labels), sample_weight, groups)
        data = self._group_copies(prepared.data)
        prepared = replace(prepared, data=data)
        nuisance = self._create_nuisance_model(prepared.schema, data)
        centered = center_target(nuisance, propensity)
        variances = estimate_treatment_variances(centered, nuisance)
        finalize_fit(self, prepared, self._grow_causal_trees(prepared, centered))
        self.treatment_labels_, self.is_binary_treatment_ = labels, centered.is_treated is not None
        self.propensity_ = centered.propensity
        scores = self._scores = EffectScores(centered, variances, self.oob_prediction_, data.sampler.groups)
        self._average_effects = {
            target: scores.summarize_effect(target, centered.weights) for target in scores.list_targets()
        }
        self.average_effect_, self.average_effect_standard_error_, _ = self._average_effects["all"]
        self.overlap_message_ = describe_poor_overlap(centered, nuisance, variances)
        if self.overlap_message_:
            warn_user(self.overlap_message_)
        return self

    def predict(self, X: TableLike) -> Floats:
        """Predict the effect of the treatment for `X`. For the training rows, use `oob_prediction_`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        effects : ndarray of shape (n_samples,)
            The expected change in the outcome per unit of the treatment. NaN if the training rows in all
            of a row's leaves have one treatment.
        """
        return solve_effects(run_backend(self, "predict_means", X))

    def predict_standard_error(self, X: TableLike) -> Floats:
        """Estimate the standard error of `predict` for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        standard_errors : ndarray of shape (n_samples,)
            They cover the sampling of the rows and the finite number of trees, but not smoothing bias.
        """
        return self._predict_with_errors(X)[1]

    def predict_interval(self, X: TableLike, coverage: float = 0.95) -> Floats:
        """Predict a confidence interval for the effect of the treatment at each row of `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.
        coverage : float, default=0.95
            The confidence level, in (0, 1).

        Returns
        -------
        intervals : ndarray of shape (n_samples, 2)
            The lower and upper bounds.
        """
        validate_values("predict_interval", {"coverage": coverage}, _ARGUMENT_CONSTRAINTS)
        effects, standard_errors = self._predict_with_errors(X)
        margins = ndtri((1 + coverage) / 2) * standard_errors
        return np.column_stack([effects - margins, effects + margins])

    def estimate_average_effect(
        self, target: EffectTarget = "all", coverage: float = 0.95, subset: ColumnLike | None = None
    ) -> AverageEffect:
        """Estimate the average effect over a population, from doubly robust scores of the training rows.

        Parameters
        ----------
        target : {'all', 'treated', 'control', 'overlap'}, default='all'
            The population. 'overlap' weights rows by the variance of their treatment given the features, so
            it is stable under poor overlap. 'treated' and 'control' need a binary treatment.
        coverage : float, default=0.95
            The confidence level of the interval, in (0, 1).
        subset : array-like of bool of shape (n_samples,), optional
            The training rows to average over. Select them by features, not by treatment or outcome.

        Returns
        -------
        average : AverageEffect
            The `estimate`, its `standard_error`, and the `lower` and `upper` bounds.
        """
        require_fitted(self)
        arguments = {"target": target, "coverage": coverage}
        validate_values("estimate_average_effect", arguments, _ARGUMENT_CONSTRAINTS)
        if target not in self._average_effects:
            raise ValueError(f"target={target!r} needs a binary treatment. Use 'all' or 'overlap'.")
        if subset is None:
            return create_average_effect(self._average_effects[target], coverage)
        if "_scores" not in vars(self):
            raise ValueError(
                "subset needs the training rows' scores, which a model file omits. Refit the model."
            )
        return create_average_effect(self._scores.summarize_subset(target, subset), coverage)

    def score(
        self,
        X: TableLike,
        treatment: ColumnLike,
        y: ColumnLike | None = None,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> float:
        """Return the R-score (Nie and Wager, 2021) of the effects on held-out rows, after centering those.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The test samples.
        treatment : array-like of shape (n_samples,)
            Their treatments.
        y : array-like of shape (n_samples,), optional
            Their outcomes. If they are omitted, `treatment` has two columns, as in `fit`.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample.
        groups : array-like of shape (n_samples,), optional
            Labels of dependent rows, as in `fit`.

        Returns
        -------
        score : float
            Positive if the effects explain the outcomes better than one constant effect. Noise in the
            outcome keeps it far below 1.
        """
        require_fitted(self)
        treatment, y = split_causal_target(treatment) if y is None else (treatment, y)
        target = encode_causal_target(treatment, y, self.treatment_labels_)
        centered, scorer = self._prepare_scoring(X, target, sample_weight, groups)
        return scorer(self, X, centered, sample_weight)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the splits at depths 1 to 4, with the weights 1, 1/4, 1/9 and 1/16."""
        require_fitted(self)
        return compute_split_frequencies(self.forest_)

    def _predict_with_errors(self, X: TableLike) -> tuple[Floats, Floats]:
        matrix, threads = encode_input(self, X), get_thread_count(self)
        means = predict_means(self.forest_, matrix, threads)
        return solve_effects(means), estimate_standard_errors(self.forest_, matrix, means, threads)
