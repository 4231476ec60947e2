"""The base classes of all trees and forests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin
from sklearn.utils import Tags

from tanoak._engine.sampling import MIN_OOB_FRACTION, Sampler
from tanoak._evaluation.duplicates import group_equal_rows
from tanoak._evaluation.leakage import supports_groups
from tanoak._model.calibrator import Calibrator
from tanoak._model.forest import Criterion, Forest
from tanoak._model.migration import MigrationMixin
from tanoak._model.node_statistics import compute_impurity_importance
from tanoak._model.schema import Label, Schema
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import RANDOM_STATE, Constraints, allow_options
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, RandomStateLike, SupportsShape, TableLike
from tanoak.estimators._fitting import validate_model_parameters
from tanoak.estimators._growth import PreparedFit
from tanoak.estimators._parameters import (
    CLASS_WEIGHT,
    CLASSIFICATION_CRITERIA,
    FIT_DEFAULTS,
    FOREST_CONSTRAINTS,
    REGRESSION_CRITERIA,
    ClassificationCriterion,
    MaxFeatures,
    Parameters,
    RegressionCriterion,
)
from tanoak.estimators._prediction import (
    apply_calibrators,
    decode_classes,
    decode_predictions,
    get_calibrators,
    get_thread_count,
    require_fitted,
    run_backend,
    split_outputs,
)
from tanoak.estimators._sampling import build_sampler
from tanoak.estimators._scoring import AccuracyMixin, R2Mixin
from tanoak.estimators._training_data import TrainingData, read_training_data
from tanoak.tables.encoding import encode_target, learn_classes, learn_regression_target

#: A multi-output model returns a list. `list[Floats]` here would make type checkers reject `proba[:, 1]`.
type Probabilities = Floats | Any

_PER_ROW_ATTRIBUTES = ("oob_prediction_", "oob_decision_function_", "oob_uncalibrated_proba_")


class BaseTreeEstimator(MigrationMixin, BaseEstimator):
    """The fitted state of any estimator of trees, and its hooks into the stages of a fit.

    It is not a dataclass, on which these attributes would become parameters. Each subclass declares its own.
    """

    schema_: Schema
    forest_: Forest
    seed_: int
    sampler_: Sampler
    n_features_in_: int
    n_outputs_: int
    classes_: Array | Any
    n_classes_: int | list[int]
    calibrators_: tuple[Calibrator, ...]
    #: A digest of the training data; empty unless all trees come from one training set.
    _fingerprint: str
    #: A sample of the hashes of the training rows. Release 0.1.0 did not store it.
    _row_sketch: Array | None = None
    #: Whether the training data may have had missing values. If not, printed rules omit them.
    _has_missing_values = True
    #: Needed to regenerate the samples. Release 0.1.0 used 0 and did not store it.
    _min_oob_fraction = 0.0
    #: Whether input without the fitted feature names triggers a warning. False for the trees of a forest.
    _expects_names = True

    _renamed_attributes: ClassVar[Mapping[str, str]] = {"_saw_gaps": "_has_missing_values"}
    _param_constraints: ClassVar[Constraints] = FOREST_CONSTRAINTS
    _splitter: ClassVar[Literal["best", "random"]] = "best"
    #: The criterion of a forest family, which has no `criterion` parameter.
    _criterion: ClassVar[Criterion | None] = None

    def encode_training_data(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> TrainingData:
        """Encode the arguments of `fit` again, and rebuild the sampler that drew each tree's rows.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training features, in their original row order.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The training target.
        sample_weight : array-like of shape (n_samples,), optional
            The weights that were passed to `fit`.
        groups : array-like of shape (n_samples,), optional
            The group labels that were passed to `fit`. The groups of equal rows are implied.

        Returns
        -------
        data : TrainingData
            The encoded `X` and `y`, and the `sampler`.

        Raises
        ------
        ValueError
            If the arguments differ from those of `fit`.
        """
        require_fitted(self)
        if not self._fingerprint:
            raise ValueError(
                "This model's trees are not all from one fit, so it has no out-of-bag rows. Refit it."
            )
        _, data = read_training_data(
            self, self.seed_, self.schema_, X, y, sample_weight, groups, self._min_oob_fraction
        )
        if data.compute_fingerprint(get_thread_count(self)) != self._fingerprint:
            if groups is None and supports_groups(self):
                return self.encode_training_data(X, y, sample_weight, group_equal_rows(data.X))
            raise ValueError(
                "These are not the rows that the model was fitted on. Pass the same X, y, sample_weight and "
                "groups as to fit, in the same order, and leave the sampling parameters unchanged."
            )
        return data

    @property
    def feature_importances_(self) -> Floats:
        """The mean decrease in impurity of each feature, normalized to sum to 1."""
        require_fitted(self)
        cache = self.forest_.cache
        if "importance" not in cache:
            cache["importance"] = compute_impurity_importance(self.forest_, get_thread_count(self))
        return np.array(cache["importance"])

    @property
    def is_categorical_(self) -> Bools | None:
        """The mask of the unordered categorical features, or None if there are none."""
        require_fitted(self)
        mask = np.array([column.is_nominal for column in self.schema_.columns])
        return mask if mask.any() else None

    def __sklearn_is_fitted__(self) -> bool:
        return "forest_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _get_fit_parameters(self) -> Parameters:
        """Hook of `prepare_fit`: return the growth and sampling parameters, with the names of a forest's."""
        return FIT_DEFAULTS | vars(self)

    def _encode_target(self, schema: Schema | None, y: ColumnLike) -> tuple[Schema, Array]:
        """Hook of `prepare_fit`: encode `y` by the fitted `schema`, or else by one that it learns."""
        if schema is not None:
            return schema, encode_target(schema, y)
        learn_target = learn_classes if isinstance(self, ClassifierMixin) else learn_regression_target
        return learn_target(Schema((), has_names=False), y)

    def _build_sampler(
        self, seed: int, y: Array, weights: Floats | None, groups: ColumnLike | None, min_oob_fraction: float
    ) -> Sampler:
        """Hook of `prepare_fit`: return the sampler that draws the rows of each tree."""
        return build_sampler(self._get_fit_parameters(), seed, y, weights, groups, min_oob_fraction)

    def _validate_training_data(self, data: TrainingData, y: ColumnLike) -> None:
        """Hook of `prepare_fit`: reject training data that a subclass does not support."""

    def _evaluate_out_of_bag(self, prepared: PreparedFit) -> None:
        """Hook of `finalize_fit`: fit the calibrators and compute the out-of-bag score."""

    def _compute_fitted_attributes(self, data: TrainingData) -> None:
        """Hook of `finalize_fit`: set the attributes that need both `forest_` and the training data."""

    def _get_saved_state(self) -> dict[str, object]:
        """Exclude callables and per-row data from a model file."""
        state = {name: value for name, value in vars(self).items() if name not in _PER_ROW_ATTRIBUTES}
        for name in {"monotonic_cst", "categorical_features"} & state.keys():
            if isinstance(state[name], Mapping):
                state[name] = dict(state[name])
            elif not isinstance(state[name], str | list | tuple | np.ndarray | None):
                state[name] = np.asarray(list(state[name])).tolist()
        if callable(state.get("oob_score")):
            state["oob_score"] = True
        if isinstance(state["random_state"], np.random.Generator):
            state["random_state"] = state.get("seed_")
        sampler = state.get("sampler_")
        if sampler and any(array is not None for array in (sampler.weights, sampler.strata, sampler.groups)):
            del state["sampler_"]
        return state

    def _validate_loaded_state(self) -> None:
        """Raise ValueError for a state that no fit could have produced."""
        for name in self._get_param_names():
            # A file from an earlier release lacks newer parameters, which take the class defaults.
            setattr(self, name, getattr(self, name))
        validate_model_parameters(self)
        if self.__sklearn_is_fitted__():
            criterion = self.forest_.criterion if self.forest_.criterion.is_family else None
            if bool(self.schema_.classes) != isinstance(self, BaseClassifier) or criterion != self._criterion:
                raise ValueError(f"the task of its trees does not match {type(self).__name__}")
            if self.n_outputs_ != self.forest_.n_outputs or not isinstance(self._fingerprint, str):
                raise ValueError(
                    f"n_outputs_={self.n_outputs_!r} or the fingerprint does not match its trees"
                )
            calibrator_types = list(map(type, get_calibrators(self)))
            if calibrator_types not in ([], [Calibrator] * len(self.schema_.classes)):
                raise ValueError("calibrators_ does not have one Calibrator for each output")
            if self._fingerprint and not RANDOM_STATE.accepts(self.seed_ + 0):
                raise ValueError(f"seed_={self.seed_!r} is out of range")
            if not 0 <= self._min_oob_fraction <= MIN_OOB_FRACTION:
                raise ValueError(f"its minimum out-of-bag fraction {self._min_oob_fraction} is out of range")


# The dataclass generates the explicit `__init__` that scikit-learn inspects for parameters.
@dataclass(repr=False, eq=False, kw_only=True)
class BaseTreeModel(MultiOutputMixin, BaseTreeEstimator):
    """The base class of the trees and forests that classify or regress."""

    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: MaxFeatures = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Sequence[int] | Mapping[Any, int] | SupportsShape | None = None
    categorical_features: CategoricalFeatures = None
    random_state: RandomStateLike = None


@dataclass(repr=False, eq=False, kw_only=True)
class BaseClassifier(AccuracyMixin, BaseTreeModel):
    """The base class of classification trees and forests."""

    criterion: ClassificationCriterion = "gini"
    class_weight: (
        Mapping[Label, float]
        | Sequence[Mapping[Label, float]]
        | Literal["balanced", "balanced_subsample"]
        | None
    ) = None

    _param_constraints: ClassVar[Constraints] = {
        "criterion": allow_options(*CLASSIFICATION_CRITERIA),
        "class_weight": allow_options("balanced") | CLASS_WEIGHT,
    }

    def predict(self, X: TableLike) -> Array:
        """Predict the most probable class for `X`. A tie goes to the first of `classes_`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The labels, in the type of the training target.
        """
        return decode_classes(self, run_backend(self, "predict_classes", X))

    def predict_proba(self, X: TableLike) -> Probabilities:
        """Predict class probabilities for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes), or a list of n_outputs such arrays
            The columns follow `classes_`.
        """
        probabilities = apply_calibrators(self, run_backend(self, "predict_means", X))
        return probabilities if self.n_outputs_ == 1 else split_outputs(self.forest_, probabilities)

    def predict_log_proba(self, X: TableLike) -> Probabilities:
        """Predict the natural logarithm of the class probabilities for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        log_proba : ndarray of shape (n_samples, n_classes), or a list of n_outputs such arrays
            The columns follow `classes_`.
        """
        with np.errstate(divide="ignore"):
            log_proba = np.log(apply_calibrators(self, run_backend(self, "predict_means", X)))
        return log_proba if self.n_outputs_ == 1 else split_outputs(self.forest_, log_proba)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(repr=False, eq=False, kw_only=True)
class BaseRegressor(R2Mixin, BaseTreeModel):
    """The base class of regression trees and forests."""

    criterion: RegressionCriterion = "squared_error"

    _param_constraints: ClassVar[Constraints] = {"criterion": allow_options(*REGRESSION_CRITERIA)}

    def predict(self, X: TableLike) -> Array:
        """Predict regression targets for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            Missing values are supported.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            float64, or durations or timestamps if the training target held those.
        """
        return decode_predictions(self, run_backend(self, "predict_means", X))
