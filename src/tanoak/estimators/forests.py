"""Random forests and extra trees."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, Self, overload

import numpy as np

from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import Constraints, allow_options
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak._utils.warnings import warn_user
from tanoak.estimators._backend import DeviceMixin
from tanoak.estimators._base import BaseClassifier, BaseRegressor, BaseTreeModel
from tanoak.estimators._docstrings import document_parameters
from tanoak.estimators._ensemble import BaseTreeEnsemble
from tanoak.estimators._fitting import assign_forest
from tanoak.estimators._growth import PreparedFit
from tanoak.estimators._out_of_bag import (
    collect_calibration_data,
    cross_calibrate_outputs,
    fit_calibrators,
    score_out_of_bag,
)
from tanoak.estimators._parameters import CLASS_WEIGHT, Algorithm, MaxFeatures
from tanoak.estimators._prediction import (
    decode_predictions,
    get_calibrators,
    require_fitted,
    split_outputs,
)

if TYPE_CHECKING:
    from tanoak.estimators.trees import BaseTree


@dataclass(repr=False, eq=False, kw_only=True)
class BaseForest(DeviceMixin, BaseTreeEnsemble, BaseTreeModel):
    """The base class of forests: independently randomized trees whose predictions are averaged."""

    n_estimators: int = field(default=100, kw_only=False)
    bootstrap: bool = True
    max_samples: int | float | None = None
    sampling: Literal["uniform", "stratified", "balanced"] = "uniform"
    replace: bool = True
    oob_score: bool | str | Callable[[Array, Array], float] = False
    n_jobs: int | None = None
    device: Literal["cpu", "cuda"] = "cpu"
    verbose: int = 0
    warm_start: bool = False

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
            The training features. Numeric, string, categorical and datetime columns and missing values are
            supported without preprocessing.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target.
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

    @property
    def estimator_(self) -> "BaseTree":
        """An unfitted tree with the growth parameters of this forest."""
        from tanoak.estimators._subestimators import create_tree_template

        require_fitted(self)
        return create_tree_template(self)

    @property
    def estimators_(self) -> "list[BaseTree]":
        """The trees, built on first access. Assign a list of trees to change the forest."""
        from tanoak.estimators._subestimators import get_subestimators

        require_fitted(self)
        return get_subestimators(self)

    @estimators_.setter
    def estimators_(self, trees: "list[BaseTree]") -> None:
        from tanoak.estimators._subestimators import merge_subestimators

        schema, forest = merge_subestimators(trees)
        if get_calibrators(self):
            warn_user("Assigning estimators_ discards calibrators_, so predict_proba is now uncalibrated.")
        assign_forest(self, schema, forest)

    @overload
    def __getitem__(self, index: int) -> "BaseTree": ...
    @overload
    def __getitem__(self, index: slice) -> "list[BaseTree]": ...
    def __getitem__(self, index: int | slice) -> "BaseTree | list[BaseTree]":
        return self.estimators_[index]

    def __iter__(self) -> "Iterator[BaseTree]":
        return iter(self.estimators_)

    def _evaluate_out_of_bag(self, prepared: PreparedFit) -> None:
        calibrate, data = vars(self).get("calibrate"), prepared.data
        if not (self.oob_score or calibrate):
            return
        means = self._predict_oob_means(data)
        if calibrate:
            calibration_data = collect_calibration_data(self, prepared, means)
            fit_calibrators(self, data.y, calibration_data)
            if self.oob_score:
                self.oob_uncalibrated_proba_ = means
                means = cross_calibrate_outputs(self, means, data.y, calibration_data)
        if self.oob_score:
            self._set_oob_predictions(means)
            self.oob_score_ = score_out_of_bag(self, means, data.y, data.sampler.weights)

    def _set_oob_predictions(self, means: Floats) -> None:
        raise NotImplementedError


@dataclass(repr=False, eq=False, kw_only=True)
class ForestClassifier(BaseClassifier, BaseForest):
    """The base class of classification forests."""

    max_features: MaxFeatures = "sqrt"
    voting: Literal["soft", "hard"] = "soft"
    calibrate: bool = False

    _param_constraints: ClassVar[Constraints] = {
        "class_weight": allow_options("balanced", "balanced_subsample") | CLASS_WEIGHT,
        "sampling": allow_options("uniform", "stratified", "balanced"),
    }

    def _set_oob_predictions(self, means: Floats) -> None:
        outputs = split_outputs(self.forest_, means)
        self.oob_decision_function_ = means
        if len(outputs) > 1:
            max_classes = max(self.forest_.n_classes)
            padded = [np.pad(proba, [(0, 0), (0, max_classes - proba.shape[1])]) for proba in outputs]
            self.oob_decision_function_ = np.stack(padded, axis=2)


@dataclass(repr=False, eq=False, kw_only=True)
class ForestRegressor(BaseRegressor, BaseForest):
    """The base class of regression forests."""

    max_features: MaxFeatures = 1.0

    _param_constraints: ClassVar[Constraints] = {"sampling": allow_options("uniform", "stratified")}

    def _set_oob_predictions(self, means: Floats) -> None:
        self.oob_prediction_ = decode_predictions(self, means)


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class RandomForestClassifier(ForestClassifier):
    """A random forest classifier (Breiman, 2001): each split is the best among randomly drawn features."""

    algorithm: Algorithm = "cart"
    decimals: int | None = None


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class RandomForestRegressor(ForestRegressor):
    """A random forest regressor (Breiman, 2001): each split is the best among randomly drawn features."""


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier):
    """An extremely randomized trees classifier: each drawn feature gets one random candidate split."""

    bootstrap: bool = False

    _splitter = "random"


@document_parameters
@dataclass(repr=False, eq=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor):
    """An extremely randomized trees regressor: each drawn feature gets one random candidate split."""

    bootstrap: bool = False

    _splitter = "random"
