"""The base class of the published methods: a feature extractor or selector, followed by a forest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from tanoak._evaluation.bagging import select_sampling_groups
from tanoak._evaluation.oob import get_oob_outputs
from tanoak._evaluation.splitters import TrainTestSplit
from tanoak._evaluation.task_inference import Task
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import (
    NONE,
    Constraint,
    Constraints,
    allow_integers,
    allow_methods,
    allow_options,
    is_integer,
)
from tanoak._utils.typing import ColumnLike, RandomStateLike, TableLike
from tanoak.estimators import BaseForest
from tanoak.estimators._parameters import keeps_category_order
from tanoak.features._base import TableTransformer, assign_seed, create_generator
from tanoak.features._selector import NESTED_FOREST_CONSTRAINTS, create_default_forest
from tanoak.methods._base import BaseMethod, HeldOutOutputs, MethodData
from tanoak.methods._validation import MethodCV, cross_fit_blend, make_folds, select_best_candidate
from tanoak.tables._split_data import TimesLike
from tanoak.tables.encoding import EncodedMatrix, encode_target

# With fewer, even an unsupervised step overfits its training rows, which biases the OOB score.
_MIN_ROWS_PER_FEATURE_FOR_OOB = 10
_SCREENING_ROWS = 5000
_SPLIT_ITERABLE = Constraint(
    lambda value: isinstance(value, Iterable) and not isinstance(value, str), "an iterable of splits"
)


@dataclass(repr=False, eq=False, kw_only=True)
class ComposedForest[Step: TableTransformer](BaseMethod):
    """Fits a feature step and a forest, and validates both together on held-out rows."""

    forest: BaseForest | None = None
    cv: MethodCV | None = "auto"
    n_jobs: int | None = None
    random_state: RandomStateLike = None

    _param_constraints: ClassVar[Constraints] = {
        "cv": allow_options("auto")
        | allow_integers(2)
        | allow_methods("split", "get_n_splits")
        | _SPLIT_ITERABLE
        | NONE,
        **NESTED_FOREST_CONSTRAINTS,
    }

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        times: TimesLike = None,
    ) -> Self:
        """Fit the feature step and the forest, and compute `validation_score_`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Missing values and categorical columns are supported.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for the forest and the validation score. The feature step weights all rows of positive
            weight equally.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label are sampled and held out together. By default, the copies of a row are.
        times : array-like of shape (n_samples,) or False, optional
            Dates or numbers that order the rows, so that validation goes forward in time. By default,
            a time order is inferred from a timestamp column or from autocorrelation; False disables that.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        params = getattr(self.forest, "__dict__", {})
        data = self._read_training_data(
            X,
            y,
            sample_weight,
            groups,
            times,
            params.get("categorical_features"),
            keeps_category_order(params),
        )
        rng = create_generator(self.random_state)
        forest = assign_seed(self._create_forest(), rng)
        steps = [assign_seed(step, rng) for step in self._create_candidate_steps()]
        self.uses_labels_ = len(steps) > 1 or self._is_supervised(steps[0])
        has_oob = not self.uses_labels_ and forest.bootstrap and data.n_rows > 1
        has_oob &= data.groups is None or select_sampling_groups(forest, data) is not None
        is_tall = data.n_rows >= _MIN_ROWS_PER_FEATURE_FOR_OOB * self.n_features_in_
        prefers_oob = self.cv is None or (isinstance(self.cv, str) and is_tall)
        validates_by_oob = has_oob and prefers_oob and data.times is None
        step, held_out = steps[0], None
        if len(steps) > 1 or not (validates_by_oob or self.cv is None):
            step, held_out = self._select_step(steps, forest, data, rng)
        self.step_, self.model_ = self._fit_pipeline(step, forest, data, oob_score=has_oob)
        if validates_by_oob:
            outputs = self._align_outputs(self.model_, np.asarray(get_oob_outputs(self.model_)))
            held_out = HeldOutOutputs(replace(data, weights=None), outputs)
        self._store_validation(held_out)
        return self

    @property
    def oob_score_(self) -> float:
        """The forest's out-of-bag score. It is defined only if the feature step did not use `y`."""
        check_is_fitted(self)
        if self.uses_labels_:
            raise AttributeError(
                "oob_score_ is not available: the feature step used y, so target leakage would inflate it. "
                "Use validation_score_."
            )
        return float(self.model_.oob_score_)

    def features(self, X: TableLike) -> EncodedMatrix:
        """Transform `X` into the input of `model_`, for use with `tanoak.analysis`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Rows with the columns of the training data.

        Returns
        -------
        features : EncodedMatrix of shape (n_samples, n_model_features)
            An encoded table, which every tanoak estimator accepts.
        """
        encoded = self._encode_input(X)
        return self._apply_step(self.step_, self._attach_schema(encoded))

    def _create_candidate_steps(self) -> list[Step]:
        raise NotImplementedError

    def _is_supervised(self, step: Step) -> bool:
        return True

    def _apply_step(self, step: Step, table: EncodedMatrix) -> EncodedMatrix:
        """Return the forest's input, given a fitted step."""
        raise NotImplementedError

    def _get_task(self) -> Task:
        return "classification" if is_classifier(self) else "regression"

    def _create_forest(self) -> BaseForest:
        if self.forest is None:
            forest = create_default_forest(is_classifier(self))
        elif is_classifier(self.forest) != is_classifier(self):
            raise ValueError(
                f"{type(self).__name__} requires a {self._get_task()} forest. Got forest={self.forest!r}."
            )
        else:
            forest = clone(self.forest).set_params(categorical_features=None)
        if self.n_jobs is not None:
            forest.n_jobs = self.n_jobs
        return forest

    def _fit_pipeline(
        self, step: Step, forest: BaseForest, data: MethodData, oob_score: bool = False
    ) -> tuple[Step, BaseForest]:
        y = self.classes_[data.y] if data.is_classification else data.y
        # A selector finds the copies itself, and the forest needs their groups only for an OOB score.
        groups = None if data.has_copies else data.groups
        plan = {"groups": groups, "times": False if data.times is None else data.times}
        step = clone(step).fit(
            data.X, y, **{name: plan[name] for name in plan if has_fit_parameter(step, name)}
        )
        forest, features = clone(forest).set_params(oob_score=oob_score), self._apply_step(step, data.X)
        return step, forest.fit(features, y, data.weights, groups=data.groups if oob_score else groups)

    def _predict_pipeline(self, step: Step, forest: BaseForest, table: EncodedMatrix) -> Floats:
        features = self._apply_step(step, table)
        predict = forest.predict_proba if is_classifier(self) else forest.predict
        return self._align_outputs(forest, predict(features))

    def _align_outputs(self, forest: BaseForest, outputs: Array) -> Floats:
        """Return one column per class of this estimator, or one column of regression predictions."""
        if not is_classifier(self):
            return np.reshape(outputs, (-1, 1))
        # The forest's training rows may lack some classes. Multiplying keeps a row of NaN.
        aligned = np.repeat(outputs[:, :1] * 0.0, len(self.classes_), axis=1)
        aligned[:, encode_target(self.schema_, forest.classes_)[:, 0]] = outputs
        return aligned

    def _predict_outputs(self, encoded: Array) -> Floats:
        return self._predict_pipeline(self.step_, self.model_, self._attach_schema(encoded))

    def _select_step(
        self, steps: list[Step], forest: BaseForest, data: MethodData, rng: np.random.Generator
    ) -> tuple[Step, HeldOutOutputs | None]:
        """Return the step with the lowest held-out squared error, and the outputs of that selection."""
        folds = make_folds("auto" if self.cv is None else self.cv, data, rng)
        if not folds:
            return steps[0], None
        if len(steps) > 1 and data.n_rows > 2 * _SCREENING_ROWS:
            # A large table selects on a subsample, whose rows are then excluded from the score.
            train = folds[0].train
            subsample = np.sort(rng.choice(train, min(len(train), _SCREENING_ROWS), replace=False))
            screening_data = data.take_rows(subsample)
            if screening_folds := make_folds("auto", screening_data, rng)[:1]:
                steps = [self._cross_validate_steps(steps, forest, screening_data, screening_folds, rng)[0]]
                folds = [fold._replace(test=np.setdiff1d(fold.test, subsample)) for fold in folds]
        return self._cross_validate_steps(steps, forest, data, folds, rng)

    def _cross_validate_steps(
        self,
        steps: list[Step],
        forest: BaseForest,
        data: MethodData,
        folds: list[TrainTestSplit],
        rng: np.random.Generator,
    ) -> tuple[Step, HeldOutOutputs | None]:
        outputs = []
        for fold in folds:
            train, test = map(data.take_rows, fold)
            pipelines = (self._fit_pipeline(step, forest, train) for step in steps)
            outputs.append([self._predict_pipeline(*pipeline, test.X) for pipeline in pipelines])
        held_out = data.take_rows(np.concatenate([fold.test for fold in folds]))
        weights, blend = cross_fit_blend(np.hstack(outputs), held_out, select_best_candidate, rng)
        return steps[int(weights.argmax())], blend

    def _get_saved_state(self) -> dict[str, object]:
        # A model file holds neither per-row data, such as a list of splits, nor a splitter object.
        is_saved = self.cv is None or is_integer(self.cv)
        return {**vars(self), "cv": self.cv if is_saved else "auto"}

    def _validate_loaded_state(self) -> None:
        if self.step_.schema_.columns != self.schema_.columns:
            raise ValueError("the input columns of step_ do not match schema_")
        features = self._apply_step(
            self.step_, self._attach_schema(np.full((1, self.n_features_in_), np.nan))
        )
        if features.schema.columns != self.model_.schema_.columns:
            raise ValueError("the input columns of model_ do not match the output of step_")
