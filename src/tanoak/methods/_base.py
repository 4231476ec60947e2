"""The training data and the prediction methods that all composite methods share."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import column_or_1d

from tanoak._evaluation.metrics import compute_default_score
from tanoak._evaluation.splitters import SplitData, split_latest_rows
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import CategoricalFeatures, ColumnLike, TableLike
from tanoak.estimators._hashing import hash_rows
from tanoak.estimators._row_sketch import create_row_sketch
from tanoak.estimators._sampling import validate_sample_weight
from tanoak.estimators._scoring import AccuracyMixin, R2Mixin
from tanoak.features._base import EncodedTarget, TableEstimator, get_single_output, take_rows
from tanoak.tables._split_data import TimesLike, apply_inferred_plan, encode_groups, encode_times
from tanoak.tables.encoding import EncodedMatrix, decode_target, learn_classes, learn_regression_target
from tanoak.tables.encoding._adapters import convert_to_array


@dataclass(frozen=True, eq=False)
class MethodData(SplitData):
    """Encoded training rows. `y` holds class codes or regression values."""

    X: EncodedMatrix
    #: 0 for regression.
    n_classes: int = 0

    def take_rows(self, indices: Array) -> Self:
        """Return the rows at `indices`."""
        return self.replace_rows(take_rows(self.X, indices), indices)

    def build_target_matrix(self) -> Floats:
        """Return the one-hot classes, or the regression values as one column."""
        return EncodedTarget(self.y, self.n_classes).to_matrix() if self.n_classes else self.y[:, None]

    def score_outputs(self, outputs: Floats) -> float:
        """Return the accuracy or R2 of the rows whose outputs are not NaN."""
        mask = ~np.isnan(outputs[:, 0])
        if np.count_nonzero(mask) < 2:
            return np.nan
        y_pred = outputs[mask].argmax(axis=1) if self.is_classification else outputs[mask, 0]
        weights = None if self.weights is None else self.weights[mask]
        return compute_default_score(self.y[mask], y_pred, weights, is_classification=self.is_classification)


class HeldOutOutputs(NamedTuple):
    """Validation rows, and the outputs of models that were not fitted on them; NaN where there is none."""

    data: MethodData
    outputs: Floats


class BaseMethod(TableEstimator):
    """A single-output classifier or regressor that is built from forests."""

    def _read_training_data(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None,
        groups: ColumnLike | None,
        times: TimesLike,
        categorical: CategoricalFeatures = None,
        keep_order: bool = True,
    ) -> MethodData:
        """Start a fit, and return the encoded rows of positive weight, under their evaluation plan."""
        encoded = self._start_fit(X, categorical, keep_order, sample_weight)
        values: Array
        if is_classifier(self):
            self.schema_, values = learn_classes(self.schema_, y)
            self.classes_ = self.schema_.get_labels()
        else:
            self.schema_, values = learn_regression_target(self.schema_, y)
        if values.shape[1] == 1 and convert_to_array(y).ndim == 2:
            column_or_1d(values, warn=True)
        n_rows, n_classes = len(encoded), len(getattr(self, "classes_", ()))
        target, weights = get_single_output(values, n_rows), validate_sample_weight(sample_weight, n_rows)
        self._row_sketch = create_row_sketch(hash_rows(encoded, 1), values, weights)
        table, row_keys = (
            self._attach_schema(encoded),
            (encode_groups(groups, n_rows), encode_times(times, n_rows)),
        )
        data = MethodData(table, target, n_classes > 0, weights, *row_keys, n_classes=n_classes)
        data = data if weights is None or weights.all() else data.take_rows(np.flatnonzero(weights))
        data, _ = apply_inferred_plan(data, infer_times=times is None)
        return data if data.times is None or split_latest_rows(data) else replace(data, times=None)

    def _store_validation(self, held_out: HeldOutOutputs | None) -> None:
        """Set `validation_score_` and, for a classifier, the recall and the row count of each class."""
        self.validation_score_ = np.nan if held_out is None else held_out.data.score_outputs(held_out.outputs)
        if held_out is not None and (n_classes := held_out.data.n_classes):
            is_scored = ~np.isnan(held_out.outputs[:, 0])
            y_true, y_pred = held_out.data.y[is_scored], held_out.outputs[is_scored].argmax(axis=1)
            self.validation_support_ = support = np.bincount(y_true, minlength=n_classes)
            self.validation_recall_ = np.bincount(y_true, y_true == y_pred, n_classes) / np.maximum(
                support, 1
            )

    def _predict_outputs(self, encoded: Array) -> Floats:
        """Return one column of probabilities per class, or one column of regression predictions."""
        raise NotImplementedError


class BaseMethodClassifier(AccuracyMixin, BaseMethod):
    """The prediction methods of a classifier."""

    def predict_proba(self, X: TableLike) -> Floats:
        """Predict class probabilities for `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Missing values and categorical columns are supported.

        Returns
        -------
        y_proba : ndarray of shape (n_samples, n_classes)
            The columns follow `classes_`.
        """
        return self._predict_outputs(self._encode_input(X))

    def predict(self, X: TableLike) -> Array:
        """Predict the most probable class for each row of `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Missing values and categorical columns are supported.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
        """
        class_codes = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_codes])


class BaseMethodRegressor(R2Mixin, BaseMethod):
    """The prediction method of a regressor."""

    def predict(self, X: TableLike) -> Array:
        """Predict regression targets for `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Missing values and categorical columns are supported.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
        """
        outputs = self._predict_outputs(self._encode_input(X))
        return decode_target(self.schema_, outputs[:, 0])
