"""Apply a transformer to the numeric columns of a table, preserving the other columns and the names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin, clone

from tanoak._model.migration import MigrationMixin
from tanoak._model.schema import Column, Schema
from tanoak._utils.arrays import Array
from tanoak._utils.param_validation import ARRAY_LIKE, Constraints, allow_methods
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.features._base import TableTransformer
from tanoak.tables.encoding import EncodedMatrix


@dataclass(repr=False, eq=False)
class OnNumbers(MigrationMixin, TableTransformer):
    """Apply a transformer, such as `StandardScaler`, to the numeric columns, and pass the others through.

    Parameters
    ----------
    transformer : transformer
        It receives the numeric columns as a float64 matrix, and must implement `get_feature_names_out`.
    ignore : sequence of str, default=()
        The names of numeric columns to pass through as well.

    Attributes
    ----------
    transformer_ : transformer
        The fitted clone of `transformer`.
    numeric_mask_ : ndarray of shape (n_features,)
        The mask of the columns that `transformer_` receives.
    """

    transformer: TransformerMixin
    ignore: Sequence[str] = ()

    _param_constraints: ClassVar[Constraints] = {
        "transformer": allow_methods("fit", "transform", "get_feature_names_out"),
        "ignore": ARRAY_LIKE,
    }
    _renamed_attributes: ClassVar[Mapping[str, str]] = {"chosen_": "numeric_mask_"}
    _ignores_target = True

    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Fit the transformer on the numeric columns.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data. Categorical columns and missing values are supported.
        y : array-like of shape (n_samples,), optional
            Passed to the `fit` method of `transformer`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        encoded = self._start_fit(X)
        self.numeric_mask_ = mask = self._get_numeric_mask(self.ignore)
        if not mask.any():
            raise ValueError(
                f"X has no numeric column for transformer={self.transformer!r}. Remove this step."
            )
        self.transformer_ = clone(self.transformer).fit(encoded[:, mask].astype(np.float64, copy=False), y)
        names = self.transformer_.get_feature_names_out(np.array(self.schema_.names, object)[mask]).tolist()
        columns, outputs = self.schema_.columns, map(Column, names)
        self.in_place_ = len(names) == mask.sum()
        if self.in_place_:
            columns = tuple(next(outputs) if mask[index] else column for index, column in enumerate(columns))
        else:
            columns = (*outputs, *compress(columns, ~mask))
        self.output_schema_ = Schema(columns, has_names=True)
        return self

    def transform(self, X: TableLike) -> EncodedMatrix:
        """Transform the numeric columns of `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Categorical columns and missing values are supported.

        Returns
        -------
        X_new : EncodedMatrix of shape (n_samples, n_features_out)
            An encoded table, which every tanoak estimator accepts. The transformed columns keep their
            indices, or come first if the transformer changes their number.
        """
        encoded = self._encode_input(X)
        outputs = self.transformer_.transform(encoded[:, self.numeric_mask_].astype(np.float64, copy=False))
        if not self.in_place_:
            return EncodedMatrix(np.hstack([outputs, encoded[:, ~self.numeric_mask_]]), self.output_schema_)
        result = encoded.astype(np.float64)
        result[:, self.numeric_mask_] = outputs
        return EncodedMatrix(result, self.output_schema_)

    def _get_output_names(self, input_names: Array) -> list[str]:
        return self.output_schema_.names
