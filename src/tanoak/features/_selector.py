"""The base class of the feature selectors."""

from typing import ClassVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tanoak._evaluation.bagging import group_time_blocks, select_sampling_groups
from tanoak._evaluation.splitters import SplitData
from tanoak._utils.arrays import Array, Bools
from tanoak._utils.param_validation import N_JOBS, NONE, RANDOM_STATE, Constraints, allow_instances
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators import BaseForest, RandomForestClassifier, RandomForestRegressor
from tanoak.features._base import (
    TASK_CONSTRAINT,
    EncodedTarget,
    TableTransformer,
    TaskOption,
    assign_seed,
    read_target,
)
from tanoak.tables._split_data import TimesLike, apply_inferred_plan, encode_groups, encode_times
from tanoak.tables.encoding import EncodedMatrix

#: For an estimator that has a `forest` parameter.
NESTED_FOREST_CONSTRAINTS: Constraints = {
    "forest": allow_instances(BaseForest) | NONE,
    "n_jobs": N_JOBS,
    "random_state": RANDOM_STATE,
}


def create_default_forest(is_classification: bool, n_estimators: int = 100) -> BaseForest:
    """Return a random forest with Breiman's `max_features`."""
    if is_classification:
        return RandomForestClassifier(n_estimators)
    return RandomForestRegressor(n_estimators, max_features=1 / 3)


class ForestSelector(TableTransformer):
    """A transformer that selects features by the out-of-bag results of a forest."""

    forest: BaseForest | None
    task: TaskOption
    n_jobs: int | None
    support_: Bools
    _param_constraints: ClassVar[Constraints] = {"task": TASK_CONSTRAINT, **NESTED_FOREST_CONSTRAINTS}
    _output_dtypes = ("float64", "float32")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def get_support(self, indices: bool = False) -> Array:
        """Return the selected features.

        Parameters
        ----------
        indices : bool, default=False
            Whether to return indices instead of a mask.

        Returns
        -------
        support : ndarray of shape (n_features,) or (n_selected,)
            A boolean mask, or the sorted indices.
        """
        check_is_fitted(self)
        return np.flatnonzero(self.support_) if indices else self.support_

    def transform[Table: TableLike](self, X: Table) -> Table | Array:
        """Reduce `X` to the selected features.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Named columns are matched by name.

        Returns
        -------
        X_new : ndarray or dataframe of shape (n_samples, n_selected)
            The selected columns in training order, with the container type and the values of `X`.
        """
        selected: Table | Array = self._select_native_columns(X, self.get_support(indices=True))
        return selected

    def _get_output_names(self, input_names: Array) -> Array:
        return input_names[self.support_]

    def _prepare_target_and_forest(
        self, y: ColumnLike, n_rows: int, rng: np.random.Generator
    ) -> tuple[EncodedTarget, BaseForest]:
        """Return the encoded target, and an unfitted forest with a fixed seed."""
        if n_rows < 2:
            raise ValueError("X has 1 sample, but feature selection requires out-of-bag samples.")
        if self.forest is None:
            target = read_target(y, n_rows, self.task)
            forest = create_default_forest(target.n_classes > 0)
        else:
            target = read_target(y, n_rows, "classification" if is_classifier(self.forest) else "regression")
            forest = clone(self.forest)
        if self.n_jobs is not None:
            forest.set_params(n_jobs=self.n_jobs)
        return target, assign_seed(forest, rng)

    @staticmethod
    def _find_sampling_groups(
        table: EncodedMatrix,
        target: EncodedTarget,
        forest: BaseForest,
        groups: ColumnLike | None,
        times: TimesLike,
    ) -> Array | None:
        """Return the units that `forest` samples: groups, copies or blocks of time. None means rows."""
        n_rows = table.shape[0]
        data = SplitData(
            table,
            target.values,
            target.n_classes > 0,
            None,
            encode_groups(groups, n_rows),
            encode_times(times, n_rows),
        )
        data, _ = apply_inferred_plan(data, infer_times=times is None)
        return select_sampling_groups(forest, group_time_blocks(data))

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        if self.support_.shape != (self.n_features_in_,) or self.support_.dtype != bool:
            raise ValueError(f"support_ is not a boolean mask of length n_features_in_={self.n_features_in_}")
