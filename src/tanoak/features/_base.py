"""Base classes and helpers shared by the transformers and the composite forests."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tanoak._evaluation.leakage import add_leakage_tag
from tanoak._evaluation.task_inference import Task, infer_numeric_task
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import allow_options, validate_parameters
from tanoak._utils.typing import ColumnLike, RandomStateLike, SupportsShape, TableLike
from tanoak.estimators._backend import to_host
from tanoak.estimators._sampling import draw_seed, get_nonzero_weight_mask, validate_sample_weight
from tanoak.features.numeric import NumericView
from tanoak.tables.encoding import (
    EncodedMatrix,
    adapt_table,
    encode_features,
    learn_classes,
    learn_regression_target,
    learn_schema,
)
from tanoak.tables.encoding._adapters import convert_to_array
from tanoak.tables.encoding._matching import match_columns
from tanoak.tables.encoding._time_targets import convert_times_to_seconds

TaskOption = Literal["auto"] | Task
TASK_CONSTRAINT = allow_options("auto", "classification", "regression")


class EncodedTarget(NamedTuple):
    """A single-output target."""

    #: Class codes, or regression values.
    values: Array
    #: 0 for regression.
    n_classes: int

    def to_matrix(self) -> Floats:
        """Return the one-hot classes, or the standardized regression values as one column."""
        if self.n_classes:
            return np.asarray(self.values[:, None] == np.arange(self.n_classes), np.float64)
        centered: Floats = self.values[:, None] - self.values.mean()
        return centered / (centered.std() or 1.0)


def read_target(y: ColumnLike | None, n_rows: int, task: TaskOption) -> EncodedTarget:
    """Encode `y`. With task="auto", infer the task from its values."""
    schema = Schema((), has_names=False)
    if task == "classification" or (task == "auto" and y is not None and not _is_continuous(y)):
        schema, values = learn_classes(schema, y)
        return EncodedTarget(get_single_output(values, n_rows), len(schema.classes[0]))
    return EncodedTarget(get_single_output(learn_regression_target(schema, y)[1], n_rows), 0)


def _is_continuous(y: ColumnLike) -> bool:
    values = convert_times_to_seconds(convert_to_array(y))
    if values.dtype.kind not in "iuf":
        return any(isinstance(value, float) and not value.is_integer() for value in values.flat)
    distinct = np.unique(values)
    is_integer = bool((distinct == distinct.round()).all())
    return infer_numeric_task(is_integer, len(distinct), len(values))[0] == "regression"


def get_single_output(values: Array, n_rows: int) -> Array:
    """Return the only column of an encoded target."""
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows but y has {len(values):,}. Pass one target per row.")
    if values.shape[1] != 1:
        raise ValueError(f"y has {values.shape[1]} columns, but this estimator is single-output.")
    return values[:, 0]


def create_generator(random_state: RandomStateLike) -> np.random.Generator:
    """Create a generator from scikit-learn's `random_state` parameter."""
    return np.random.default_rng(draw_seed(random_state))


def assign_seed[Estimator: BaseEstimator](estimator: Estimator, rng: np.random.Generator) -> Estimator:
    """Set the `random_state` of `estimator` if it is None. Either way, `rng` advances by one draw."""
    seed = int(rng.integers(2**31))
    if getattr(estimator, "random_state", 0) is None:
        estimator.set_params(random_state=seed)
    return estimator


def take_rows(table: EncodedMatrix, rows: Array | slice) -> EncodedMatrix:
    return EncodedMatrix(table.table[rows], table.schema)


def take_columns(table: EncodedMatrix, indices: Array) -> EncodedMatrix:
    return EncodedMatrix(table.table[:, indices], table.schema.select_columns(indices.tolist()))


class TableEstimator(BaseEstimator):
    """An estimator that accepts categorical columns and missing values, and matches columns by name."""

    schema_: Schema
    #: Attributes with one value per training row, which are excluded from model files.
    _unsaved_attributes: ClassVar[tuple[str, ...]] = ()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _start_fit(
        self,
        X: TableLike,
        categorical: Sequence[int | str] | SupportsShape | None = None,
        keep_order: bool = True,
        sample_weight: ColumnLike | None = None,
    ) -> Array:
        """Validate the parameters, clear the fitted state, learn the schema and return `X` encoded."""
        validate_parameters(self)
        source = adapt_table(self._require_dense(X))
        nonzero_weight_mask = get_nonzero_weight_mask(validate_sample_weight(sample_weight, source.shape[0]))
        schema = learn_schema(source, categorical, nonzero_weight_mask, keep_order)
        encoded: Array = encode_features(schema, source, warn=nonzero_weight_mask is None)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.schema_ = schema
        schema.set_input_attributes(self)
        return encoded

    def _encode_input(self, X: TableLike, warn: bool = True) -> Array:
        check_is_fitted(self)
        encoded: Array = encode_features(
            self.schema_, self._require_dense(X), warn, type(self).__name__, expect_names=True
        )
        return encoded

    def _attach_schema(self, encoded: Array) -> EncodedMatrix:
        """Wrap `encoded` so that other estimators do not encode it again."""
        return EncodedMatrix(encoded, self.schema_.drop_target())

    def _require_dense(self, X: TableLike) -> TableLike:
        if issparse(X):
            raise TypeError(f"X is sparse, but {type(self).__name__} requires dense data. Pass X.toarray().")
        return to_host(X)

    def _get_saved_state(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in self._unsaved_attributes}


class TableTransformer(TransformerMixin, TableEstimator):
    """The base class of the transformers."""

    _output_dtypes: ClassVar[tuple[str, ...]] = ("float64",)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = list(self._output_dtypes)
        # `_ignores_target` is not inherited, because a subclass may use `y` in its own `fit`.
        return add_leakage_tag(tags, vars(type(self)).get("_ignores_target", False))

    def get_feature_names_out(self, input_features: Sequence[str] | Array | None = None) -> Array:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), optional
            The input column names. They must equal `feature_names_in_` if that is defined.

        Returns
        -------
        feature_names_out : ndarray of str of shape (n_features_out,)
            One name per column of the output of `transform`.
        """
        check_is_fitted(self)
        fitted_names = list(getattr(self, "feature_names_in_", self.schema_.names))
        names = np.array(fitted_names if input_features is None else input_features, dtype=object)
        if len(names) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to {self.n_features_in_}, got {len(names)}."
            )
        if hasattr(self, "feature_names_in_") and names.tolist() != fitted_names:
            raise ValueError(f"input_features is not equal to feature_names_in_, got {names.tolist()}.")
        return np.asarray(self._get_output_names(names), dtype=object)

    def _get_output_names(self, input_names: Array) -> Array | list[str]:
        return input_names

    def _get_numeric_mask(self, ignore: Sequence[str | None]) -> Bools:
        """Return a mask of the numeric columns that need no encoding, except those named in `ignore`."""
        ignored = set(ignore) - {None}
        if unknown := ignored - set(self.schema_.names):
            raise ValueError(f"The parameters of {self!r} name column {unknown.pop()!r}, which is not in X.")
        return np.array(
            [c.is_passthrough and not c.unit and c.name not in ignored for c in self.schema_.columns]
        )

    def _select_native_columns(self, X: TableLike, indices: Array) -> Any:
        """Return the fitted columns at `indices`, with the container type and the values of `X`."""
        check_is_fitted(self)
        if isinstance(X, EncodedMatrix):
            return take_columns(X, indices)
        source = adapt_table(self._require_dense(X))
        self._encode_input(source, warn=False)  # Raises for invalid values and absent columns.
        if (input_indices := match_columns(self.schema_, source, type(self).__name__)) is not None:
            indices = np.array(input_indices)[indices]
        if isinstance(source.table, np.ndarray):
            return source.table[:, indices]
        if nw.dependencies.is_pandas_dataframe(source.table):
            return source.table.take(indices, axis=1)
        return nw.from_native(source.table, eager_only=True)[:, indices.tolist()].to_native()

    def _validate_loaded_state(self) -> None:
        if self.n_features_in_ != len(self.schema_.columns):
            raise ValueError(f"n_features_in_={self.n_features_in_} does not match the schema's column count")


class FeatureExtractor(TableTransformer):
    """A transformer that computes new features from a `NumericView` of its input."""

    view_: NumericView
    _n_features_out: int
    _output_prefix: ClassVar[str]

    def transform(self, X: TableLike) -> Array:
        """Compute the new features of `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            Categorical columns and missing values are supported.

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_features_out)
            The codes, component scores or cluster memberships.
        """
        return self._extract_features(self._encode_input(X))

    def _get_output_names(self, input_names: Array) -> list[str]:
        return [f"{self._output_prefix}{index}" for index in range(self._n_features_out)]

    def _extract_features(self, encoded: Array) -> Array:
        raise NotImplementedError

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        if (index := self.view_.input_indices.max()) >= self.n_features_in_:
            raise ValueError(f"view_ reads column {index}, but n_features_in_={self.n_features_in_}")


def extract_features(extractor: FeatureExtractor, encoded: Array) -> Array:
    """Transform rows that are already encoded. Unlike `transform`, this ignores `set_output`."""
    return extractor._extract_features(encoded)
