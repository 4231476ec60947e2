"""Iterative imputation with one forest per feature: missForest (Stekhoven and Bühlmann 2012)."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, overload

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tanoak._engine.inference.predict import predict_means
from tanoak._model.forest import Forest
from tanoak._model.migration import MigrationMixin
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import (
    BOOLEAN,
    POSITIVE_INTEGER,
    Constraints,
    is_integer,
    validate_parameters,
)
from tanoak._utils.thread_pool import resolve_thread_count
from tanoak._utils.typing import CategoricalFeatures, RandomStateLike, SupportsShape, TableLike
from tanoak.analysis._imputed_table import build_imputed_table, find_type_examples
from tanoak.analysis._predictor_selection import select_predictors
from tanoak.analysis.result import argsort_descending
from tanoak.estimators import RandomForestClassifier, RandomForestRegressor
from tanoak.estimators._parameters import FOREST_CONSTRAINTS, MaxFeatures
from tanoak.estimators._sampling import draw_seed
from tanoak.tables.encoding import EncodedMatrix, TableAdapter, adapt_table, encode_features, learn_schema

#: A missing category is imputed with one of this many most frequent categories.
_MAX_CLASSES = 100
_SERIALIZABLE_MODULES = frozenset({"builtins", "datetime", "decimal", "numpy", "pandas", "uuid"})


@dataclass(repr=False, eq=False, kw_only=True)
class ForestImputer(OneToOneFeatureMixin, TransformerMixin, MigrationMixin, BaseEstimator):
    """Impute missing values with one random forest per feature (missForest).

    Missing values are initialised to the median or the mode of their feature. Each iteration then refits
    every incomplete feature on the others and imputes it again. The final forests are stored, and impute
    new data in the same way.

    Parameters
    ----------
    n_estimators : int, default=50
        The number of trees per feature.
    max_iter : int, default=4
        The number of iterations over the features.
    skip_complete : bool, default=False
        Fit no forest for a feature without missing values in `fit`, which saves time on wide data.
        `transform` then imputes that feature with its median or mode.
    max_rows : int, default=20_000
        The size of the random subsample on which each forest is fitted.
    max_predictors : int, default=100
        The number of other features that each forest is fitted on. If there are more, those most associated
        with the imputed feature are selected. An integer `max_features` is a lower bound on it.
    max_features : int, float, {"sqrt", "log2"} or None, default=0.5
        The number of features drawn at each split, as in `RandomForestRegressor`.
    min_samples_leaf : int or float, default=3
        The minimum number, or fraction, of samples in a leaf.
    categorical_features : list of str, list of int, boolean mask or "from_dtype", optional
        Numeric columns to treat as categorical, as in `RandomForestClassifier`.
    random_state : int, RandomState or Generator, optional
        The seed of the subsample and the trees.
    n_jobs : int, optional
        The number of threads. By default, all available cores.

    Attributes
    ----------
    forests_ : dict of int to Forest
        The trees that predict each feature, by feature index.
    n_iter_ : int
        The number of iterations in `fit`; 1 if at most one feature had missing values.
    """

    n_estimators: int = field(default=50, kw_only=False)
    max_iter: int = 4
    skip_complete: bool = False
    max_rows: int = 20_000
    max_predictors: int = 100
    max_features: MaxFeatures = 0.5
    min_samples_leaf: int | float = 3
    categorical_features: CategoricalFeatures = None
    random_state: RandomStateLike = None
    n_jobs: int | None = None

    _param_constraints: ClassVar[Constraints] = FOREST_CONSTRAINTS | {
        "max_iter": POSITIVE_INTEGER,
        "max_rows": POSITIVE_INTEGER,
        "max_predictors": POSITIVE_INTEGER,
        "skip_complete": BOOLEAN,
    }
    _renamed_attributes: ClassVar[Mapping[str, str]] = {
        "first_guess_": "initial_values_",
        "choices_": "class_codes_",
        "ticks_": "time_grids_",
        "examples_": "type_examples_",
    }

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit a forest that predicts each feature from the others.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The training data.
        y : None
            Ignored, so that the target cannot leak into the imputed values.

        Returns
        -------
        self : ForestImputer
            The fitted imputer.
        """
        validate_parameters(self)
        adapter, seed = _adapt_dense_table(X), draw_seed(self.random_state)
        schema = self.schema_ = learn_schema(adapter, self.categorical_features)
        schema.set_input_attributes(self)
        matrix = np.array(encode_features(schema, adapter), np.float64, order="F")
        is_missing = np.isnan(matrix)
        n_missing = is_missing.sum(axis=0)
        if empty_names := [schema.names[j] for j in np.flatnonzero(n_missing == len(matrix))]:
            names = ", ".join(map(repr, empty_names))
            warnings.warn(f"Column {names} of X has no observed values, so it is not imputed.", stacklevel=2)

        self.class_codes_: dict[int, Floats] = {}  # The categories that each classifier predicts.
        self.time_grids_: dict[
            int, tuple[float, float]
        ] = {}  # The origin and resolution of each time feature.
        self.initial_values_ = np.full(len(n_missing), np.nan)
        for j in np.flatnonzero(n_missing < len(matrix)).tolist():
            column, observed = schema.columns[j], matrix[~is_missing[:, j], j]
            if column.kind == "category" or column.unit == "bool":
                codes, counts = np.unique(observed, return_counts=True)
                self.class_codes_[j] = np.sort(codes[argsort_descending(counts)[:_MAX_CLASSES]])
                self.initial_values_[j] = codes[counts.argmax()]
            else:
                self.initial_values_[j] = np.median(observed)
            if column.kind == "time":
                resolution = np.gcd.reduce((observed - observed[0]).astype(np.int64))
                self.time_grids_[j] = observed[0], float(max(1, resolution))
        self.type_examples_ = {
            j: examples
            for j, kind in enumerate(adapter.dtype_kinds)
            if kind == "O"
            and (
                examples := find_type_examples(
                    schema.columns[j], adapter.get_column(j), self.class_codes_.get(j)
                )
            )
        }
        predictors = self._select_predictors(matrix, np.random.default_rng(seed))
        np.copyto(matrix, self.initial_values_, where=is_missing)

        self.forests_: dict[int, Forest] = {}
        order = np.argsort(n_missing, kind="stable").tolist()
        incomplete = [j for j in order if 0 < n_missing[j] < len(matrix)]
        self.n_iter_ = self.max_iter if len(incomplete) > 1 else 1
        for j in incomplete * self.n_iter_:
            self.forests_[j] = self._fit_feature(matrix, ~is_missing[:, j], j, predictors, seed)
            self._impute_feature(matrix, is_missing[:, j], j)
        for j in [] if self.skip_complete else np.flatnonzero(n_missing == 0).tolist():
            self.forests_[j] = self._fit_feature(matrix, ~is_missing[:, j], j, predictors, seed)
        return self

    @overload
    def transform[Table: SupportsShape](self, X: Table) -> Table: ...
    @overload
    def transform(self, X: list[Any]) -> Array: ...
    def transform(self, X: TableLike) -> object:
        """Impute the missing values of `X`.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_samples, n_features)
            The data to complete. It is not modified.

        Returns
        -------
        X_imputed : ndarray or dataframe of shape (n_samples, n_features)
            The fitted features, with the container type, column types and observed values of `X`.
        """
        check_is_fitted(self)
        adapter, name = _adapt_dense_table(X), type(self).__name__
        encoded = encode_features(self.schema_, adapter, warn=False, model_name=name, expect_names=True)
        matrix = np.array(encoded, np.float64)
        # An unseen category is also imputed, as an input for the other features, but is not written back.
        is_missing = np.isnan(matrix)
        np.copyto(matrix, self.initial_values_, where=is_missing)
        incomplete = [j for j in self.forests_ if is_missing[:, j].any()]
        for j in incomplete * (self.max_iter if len(incomplete) > 1 else 1):
            self._impute_feature(matrix, is_missing[:, j], j)
        for j, (origin, resolution) in self.time_grids_.items():
            rows = is_missing[:, j]
            matrix[rows, j] = origin + resolution * np.rint((matrix[rows, j] - origin) / resolution)
        return build_imputed_table(
            adapter, self.schema_, matrix, is_missing, getattr(self, "type_examples_", {})
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _select_predictors(self, matrix: Floats, rng: np.random.Generator) -> Array | None:
        """Return the indices of each feature's predictors, or None if all other features are used."""
        count = max(self.max_predictors, self.max_features if is_integer(self.max_features) else 0)
        return select_predictors(matrix, int(count), rng) if count < matrix.shape[1] - 1 else None

    def _extract_predictors(
        self, matrix: Floats, rows: Array, feature: int, predictors: Array | None
    ) -> tuple[EncodedMatrix, Array]:
        """Return a copy of the `rows` from which to predict `feature`, and the indices of its columns."""
        schema = self.schema_.drop_target()
        if predictors is not None:
            columns = predictors[feature]
            return EncodedMatrix(
                matrix[np.ix_(rows, columns)], schema.select_columns(columns.tolist())
            ), columns
        X = matrix[rows]
        # A constant column is never split on, so the other columns keep their indices.
        X[:, feature] = 0
        return EncodedMatrix(X, schema), np.arange(X.shape[1])

    def _fit_feature(
        self, matrix: Floats, is_observed: Bools, feature: int, predictors: Array | None, seed: int
    ) -> Forest:
        rng, codes = np.random.default_rng([seed, feature]), self.class_codes_.get(feature)
        rows = np.flatnonzero(
            is_observed if codes is None else is_observed & np.isin(matrix[:, feature], codes)
        )
        if len(rows) > self.max_rows:
            rows = rng.choice(rows, self.max_rows, replace=False)
        (X, columns), y = self._extract_predictors(matrix, rows, feature, predictors), matrix[rows, feature]
        if codes is not None:
            # Only the categories in the subsample become classes.
            self.class_codes_[feature] = np.unique(y)
        forest = self._create_forest(codes is not None, rng).fit(X, y).forest_
        # With the indices of the whole table, the forest predicts from complete rows.
        features = forest.arrays.feature
        arrays = forest.arrays._replace(
            feature=np.where(features < 0, features, columns[features]).astype(np.int32)
        )
        return replace(forest, arrays=arrays, category_counts=self.schema_.category_counts)

    def _create_forest(
        self, is_categorical: bool, rng: np.random.Generator
    ) -> RandomForestClassifier | RandomForestRegressor:
        return (RandomForestClassifier if is_categorical else RandomForestRegressor)(
            self.n_estimators,
            max_features=self.max_features,
            min_samples_leaf=self.min_samples_leaf,
            random_state=rng,
            n_jobs=self.n_jobs,
        )

    def _impute_feature(self, matrix: Floats, rows: Bools, feature: int) -> None:
        means = predict_means(self.forests_[feature], matrix[rows], resolve_thread_count(self.n_jobs))
        codes = self.class_codes_.get(feature)
        matrix[rows, feature] = means[:, 0] if codes is None else codes[means.argmax(axis=1)]

    def _get_saved_state(self) -> dict[str, object]:
        """Omit instances of user-defined classes. The loaded imputer uses their string form instead."""
        state = dict(vars(self))
        if "type_examples_" in state:
            state["type_examples_"] = {
                j: {
                    code: value
                    for code, value in values.items()
                    if type(value).__module__.partition(".")[0] in _SERIALIZABLE_MODULES
                }
                for j, values in self.type_examples_.items()
            }
        return state

    def _validate_loaded_state(self) -> None:
        n_nominal, n_categories = (
            self.schema_.category_counts,
            [len(column.categories) for column in self.schema_.columns],
        )
        stored_codes = [*enumerate(self.initial_values_), *self.class_codes_.items()]
        if (
            self.initial_values_.shape != n_nominal.shape
            or any(n_categories[j] and np.any((c < 0) | (c >= n_categories[j])) for j, c in stored_codes)
            or not all(np.array_equal(forest.category_counts, n_nominal) for forest in self.forests_.values())
            or any(n_categories[j] and j not in self.class_codes_ for j in self.forests_)
        ):
            raise ValueError("forests_, initial_values_ or class_codes_ is inconsistent with schema_")


def _adapt_dense_table(X: TableLike) -> TableAdapter:
    adapter = adapt_table(X)
    if sparse.issparse(adapter.table):
        raise TypeError(
            "ForestImputer does not support a sparse X. Pass X.toarray(), with NaN where missing."
        )
    return adapter
