"""The feature preparation of `tanoak fit`, as a transformer of dataframes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self, get_args

import narwhals.stable.v2 as nw
import numpy as np
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from tanoak._model.schema import Column, Schema
from tanoak._utils.arrays import Array
from tanoak._utils.param_validation import ARRAY_LIKE, NONE, Constraints, allow_options, validate_parameters
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.features._base import TableTransformer
from tanoak.tables.encoding import EncodedMatrix, TableAdapter, adapt_table, learn_schema
from tanoak.tables.encoding._matching import match_columns, reject_duplicate_names, warn_missing_names
from tanoak.tables.options import ColumnRoles, DateOrder, DecimalMark, ReadOptions

_ROLES = ("keep", "drop", "categorical", "numeric")


@dataclasses.dataclass(repr=False, eq=False, kw_only=True)
class TablePreparer(TableTransformer):
    """Prepare a dataframe as ``tanoak fit`` prepares a file, so that both give the same model.

    Text is parsed to numbers and dates, row identifiers and empty columns are excluded, and each timestamp
    column gains its hour, weekday, day and month on the local clock. An array, which has no names or column
    types, passes through unchanged, and so does the `X` of `tanoak.workflows.load_dataset`.

    Parameters
    ----------
    keep : sequence of str, default=()
        Columns to retain even if they are detected as row identifiers.
    drop : sequence of str, default=()
        Columns to exclude.
    categorical : sequence of str, default=()
        Columns to treat as categorical even if their values are numbers.
    numeric : sequence of str, default=()
        Columns to parse as numbers. Non-numeric values become missing.
    date_order : {"dmy", "mdy", "ymd"} or None, default=None
        The order of day, month and year, for ambiguous text such as 01/02/2024.
    decimal : {".", ","} or None, default=None
        The decimal mark, for ambiguous text such as 1,234.

    Attributes
    ----------
    notes_ : list of str
        The columns that were converted, excluded or added, as ``tanoak fit`` reports them.
    """

    keep: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None

    _param_constraints: ClassVar[Constraints] = dict.fromkeys(_ROLES, ARRAY_LIKE) | {
        "date_order": allow_options(*get_args(DateOrder)) | NONE,
        "decimal": allow_options(*get_args(DecimalMark)) | NONE,
    }
    _ignores_target = True
    _output_dtypes = ("float64", "float32")

    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Select the columns of `X`, and learn their types and calendar features.

        Parameters
        ----------
        X : dataframe or array-like of shape (n_samples, n_features)
            A pandas, polars or Arrow table, without the target.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        validate_parameters(self)
        source = adapt_table(self._require_dense(X))
        roles = ColumnRoles(**{role: tuple(map(str, getattr(self, role))) for role in _ROLES})  # type: ignore[arg-type]
        if source.names is None and roles != ColumnRoles():
            raise ValueError(f"The parameters of {self!r} name columns, but X has no column names.")
        if source.names is None or isinstance(source, EncodedMatrix):
            self._start_fit(source)
            self.notes_: list[str] = []
            self.is_passthrough_ = True
            return self
        from tanoak.tables._schema.dataframes import prepare_dataframe

        reject_duplicate_names(source.names)
        options = ReadOptions(date_order=self.date_order, decimal=self.decimal)
        features, config, self.notes_ = prepare_dataframe(source.table, source.names, roles, options)
        # As in a model from the command, the schema has the prepared columns and the rules that derive them.
        self.schema_ = dataclasses.replace(learn_schema(features), read_config=config.to_json())
        self.is_passthrough_, self.n_features_in_ = False, source.shape[1]
        self.feature_names_in_ = np.array(source.names, dtype=object)
        return self

    def transform(self, X: TableLike) -> Any:
        """Return the prepared features of `X`.

        Parameters
        ----------
        X : dataframe or array-like of shape (n_samples, n_features)
            Columns are matched by name, and the excluded ones need not be present.

        Returns
        -------
        X_new : dataframe or ndarray of shape (n_samples, n_features_out)
            A table of the same library as `X`.
        """
        check_is_fitted(self)
        if self.is_passthrough_:
            return self._select_native_columns(X, np.arange(self.n_features_in_))
        from tanoak.tables._schema.dataframes import align_dataframe, convert_to_polars, restore_column_types

        source = adapt_table(self._require_dense(X))
        if isinstance(source, EncodedMatrix):
            self._encode_input(source)  # Raises unless it has the prepared columns.
            return source
        names = source.names or self._match_by_position(source)
        features = restore_column_types(self.schema_, align_dataframe(self.schema_, source.table, names))
        library = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        is_pandas = nw.dependencies.is_pandas_dataframe(source.table)
        if library == "pandas" or (library == "default" and is_pandas):
            return features.to_pandas().set_axis(source.table.index if is_pandas else range(len(features)))
        if library == "polars" or nw.dependencies.is_polars_dataframe(source.table):
            return convert_to_polars(self.schema_, features)
        return features

    def _match_by_position(self, source: TableAdapter) -> list[str]:
        """Return the training names for an input that has none."""
        names: list[str] = self.feature_names_in_.tolist()
        match_columns(Schema(list(map(Column, names)), has_names=False), source, type(self).__name__)
        warn_missing_names(type(self).__name__)
        return names

    def _get_output_names(self, input_names: Array) -> Array | list[str]:
        return input_names if self.is_passthrough_ else self.schema_.names

    def _validate_loaded_state(self) -> None:
        if self.is_passthrough_:
            super()._validate_loaded_state()
        elif self.feature_names_in_.shape != (self.n_features_in_,):
            raise ValueError(f"n_features_in_={self.n_features_in_} does not match feature_names_in_")
