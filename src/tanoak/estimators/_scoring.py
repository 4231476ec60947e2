"""The `score` methods. They compare encoded targets, so they accept every target that `fit` does."""

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from tanoak._evaluation.metrics import compute_r2
from tanoak._model.schema import Schema
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators._backend import to_host
from tanoak.estimators._sampling import validate_sample_weight
from tanoak.tables.encoding import encode_target
from tanoak.tables.encoding._targets import compare_labels


class AccuracyMixin(ClassifierMixin):
    """A classifier whose `score` is the accuracy."""

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Return the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The test samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true target.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample.

        Returns
        -------
        score : float
            The weighted fraction of samples whose outputs are all predicted correctly.
        """
        is_correct = compare_labels(to_host(y), self.predict(X))
        return float(
            np.average(is_correct, weights=validate_sample_weight(to_host(sample_weight), len(is_correct)))
        )


class R2Mixin(RegressorMixin):
    """A regressor whose `score` is R squared."""

    schema_: Schema

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Return the coefficient of determination (R squared) of the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The test samples.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true target.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample.

        Returns
        -------
        score : float
            The mean over the outputs.
        """
        y_pred = self.predict(X)
        y_true, y_pred = (encode_target(self.schema_, values) for values in (to_host(y), y_pred))
        return compute_r2(y_true, y_pred, validate_sample_weight(to_host(sample_weight), len(y_true)))
