"""SHAP values and SHAP interaction values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, overload

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import FeatureMatrix, TableLike
from tanoak.analysis._model_shap import ShapEstimator, explain_model
from tanoak.analysis._nodes import densify_rows
from tanoak.analysis.result import Result, argsort_descending, draw_bars
from tanoak.tables.encoding._targets import format_label

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    import shap
    from matplotlib.axes import Axes


@dataclass(repr=False, eq=False)
class ShapValues(Result):
    """SHAP values. ``base + values.sum(axis=1)`` is the prediction, or the class probabilities.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        The contribution of each feature. A classifier or a multi-output model has the last axis.
    base : float or ndarray of shape (n_outputs,)
        The expected prediction over the training data, or over the background data.
    names : list of str
        The names of the columns of the explained samples.
    output_names : list of str
        The name of each class or output.
    data : ndarray or sparse matrix of shape (n_samples, n_features)
        The explained samples after encoding, with categories as integer codes.
    index : pandas.Index or None
        The index of the explained samples, if they were a pandas dataframe.
    estimator : {"exact", "propagated", "sampled"}
        "propagated" values are exact in the trees, and estimated through a calibrator, another link or a step
        that mixes columns. "sampled" values are those of a model that has a step of unknown structure.
    """

    values: Floats
    base: float | Floats
    names: list[str]
    output_names: list[str]
    data: FeatureMatrix
    index: pd.Index | None = None
    estimator: ShapEstimator = "exact"
    _schema: Schema | None = None

    @property
    def title(self) -> str:
        return f"SHAP values of {len(self.values):,} rows"

    @property
    def mean_absolute(self) -> Floats:
        """The mean absolute SHAP value of each feature, over the samples and outputs."""
        return np.asarray(np.abs(np.atleast_3d(self.values)).mean(axis=(0, 2)))

    def table(self) -> dict[str, Array]:
        """Tabulate the mean absolute SHAP values in descending order.

        Returns
        -------
        dict of str to ndarray
            One row per feature: ``feature`` and ``mean |SHAP|``.
        """
        means = self.mean_absolute
        order = argsort_descending(means)
        return {"feature": np.array(self.names)[order], "mean |SHAP|": means[order]}

    @overload
    def to_row_frame(self, backend: Literal["pandas"] = "pandas", output: object = None) -> pd.DataFrame: ...
    @overload
    def to_row_frame(self, backend: Literal["polars"], output: object = None) -> pl.DataFrame: ...
    @overload
    def to_row_frame(self, backend: Literal["pyarrow"], output: object = None) -> pa.Table: ...
    def to_row_frame(
        self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas", output: object = None
    ) -> object:
        """Convert the values to a dataframe with one row per sample and one column per contribution.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, default="pandas"
            The dataframe library. A pandas dataframe keeps `index`.
        output : label or str, optional
            A class label, or one of `output_names`. By default, a model with several has a column named
            ``"feature [output]"`` for each.

        Returns
        -------
        pandas.DataFrame, polars.DataFrame or pyarrow.Table
            A row's columns for one output add up to its prediction minus `base`.
        """
        import narwhals

        outputs = dict(enumerate(self.output_names))
        if output is not None:
            if format_label(output) not in self.output_names:
                raise ValueError(f"output={output!r} is not one of {self.output_names}.")
            outputs = {self.output_names.index(format_label(output)): format_label(output)}
        names, values = self._get_contributions()
        columns = {
            f"{name} [{output_name}]" if len(outputs) > 1 else name: values[:, i, component]
            for component, output_name in outputs.items()
            for i, name in enumerate(names)
        }
        if len(columns) < len(names) * len(outputs):
            raise ValueError("Two columns would have the same name. Rename the features, or use values.")
        frame = narwhals.from_dict(columns, backend=backend).to_native()
        return frame.set_axis(self.index) if backend == "pandas" and self.index is not None else frame

    def to_explanation(self) -> shap.Explanation:
        """Convert the values for the plots of the shap package, which must be installed.

        Returns
        -------
        shap.Explanation
            The values, base values, encoded data and names. Its ``display_data`` has categories as text.
        """
        import shap

        data = densify_rows(self.data, slice(None))
        return shap.Explanation(
            self.values,
            base_values=np.repeat(np.array([self.base]), len(self.values), axis=0),
            data=data,
            display_data=self._schema and _decode_categories(self._schema, data),
            feature_names=self.names,
            output_names=self.output_names if np.ndim(self.base) else None,
        )

    def _get_contributions(self) -> tuple[list[str], Floats]:
        """Return the names of the terms of a prediction, and their values of shape (row, term, output)."""
        return self.names, np.atleast_3d(self.values)

    def _draw_plot(self, ax: Axes) -> None:
        draw_bars(ax, self.names, self.mean_absolute)
        ax.set_xlabel("mean absolute SHAP value")


@dataclass(repr=False, eq=False)
class ShapInteractionValues(ShapValues):
    """SHAP interaction values. ``values.sum(axis=2)`` has the SHAP values.

    `values` has shape (n_samples, n_features, n_features), with a last axis of outputs for a classifier or
    a multi-output model. Entries ``[i, j]`` and ``[j, i]`` each have half of the interaction of two
    features, and ``[i, i]`` has a feature's main effect. The other attributes are those of `ShapValues`.
    In `to_row_frame`, column ``"a"`` has a main effect and column ``"a * b"`` a whole interaction.
    """

    @property
    def title(self) -> str:
        return f"SHAP interaction values of {len(self.values):,} rows"

    @property
    def mean_absolute(self) -> Floats:
        """The mean absolute value of each entry of the matrix, over the samples and outputs."""
        return np.asarray(np.abs(self._get_matrices()).mean(axis=(0, 3)))

    def table(self) -> dict[str, Array]:
        """Tabulate the pairs of features in descending order of their interaction.

        Returns
        -------
        dict of str to ndarray
            One row per pair: ``feature``, ``other feature`` and ``mean |interaction|``, over both halves.
        """
        first, second = np.triu_indices(len(self.names), 1)
        means, names = 2 * self.mean_absolute[first, second], np.array(self.names)
        order = argsort_descending(means)
        return {
            "feature": names[first[order]],
            "other feature": names[second[order]],
            "mean |interaction|": means[order],
        }

    def _get_matrices(self) -> Floats:
        return self.values if self.values.ndim == 4 else self.values[..., None]

    def _get_contributions(self) -> tuple[list[str], Floats]:
        matrices, features = self._get_matrices(), np.arange(len(self.names))
        first, second = np.triu_indices(len(self.names), 1)
        pair_names = [f"{self.names[i]} * {self.names[j]}" for i, j in zip(first, second, strict=True)]
        values = np.concatenate([matrices[:, features, features], 2 * matrices[:, first, second]], axis=1)
        return self.names + pair_names, values

    def _draw_plot(self, ax: Axes) -> None:
        features, others, means = self.table().values()
        draw_bars(ax, [f"{a} * {b}" for a, b in zip(features, others, strict=True)], means)
        ax.set_xlabel("mean absolute SHAP interaction")


def _decode_categories(schema: Schema, data: Floats) -> Array | None:
    """Return `data` with the text of each category code, or None if it has no categorical column."""
    columns = {
        index: column for index, column in schema.annotated_columns.items() if column.kind == "category"
    }
    if not columns:
        return None
    decoded = data.astype(object)
    for index, column in columns.items():
        labels = np.array([*map(format_label, column.categories), "missing"], object)
        decoded[:, index] = labels[np.nan_to_num(data[:, index], nan=-1).astype(np.intp)]
    return decoded


def shap_values(forest: BaseEstimator, X: TableLike, *, background: TableLike | None = None) -> ShapValues:
    """Compute the SHAP values of the columns of `X`, by exact TreeSHAP (Lundberg et al. 2020) in the trees.

    Parameters
    ----------
    forest : fitted estimator
        A tanoak forest, tree or method, a pipeline or a search.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to explain. The run time is proportional to n_samples times the number of nodes.
    background : array-like, sparse matrix or dataframe of shape (n_background, n_features), optional
        A feature outside the coalition takes its value from each of these samples in turn (interventional
        SHAP). All are used, and the run time is proportional to their number. By default, such a feature
        follows both branches of its splits, in proportion to their training weight (path-dependent SHAP).

    Returns
    -------
    ShapValues
        The contribution of each feature to each prediction.
    """
    return _explain_rows(ShapValues, forest, X, background)


def shap_interaction_values(
    forest: BaseEstimator, X: TableLike, *, background: TableLike | None = None
) -> ShapInteractionValues:
    """Divide each SHAP value into a main effect and interactions with the other features.

    Parameters
    ----------
    forest : fitted estimator
        A tanoak forest, tree or method, a pipeline or a search.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples to explain. The result has n_samples * n_features ** 2 values per output.
    background : array-like, sparse matrix or dataframe of shape (n_background, n_features), optional
        As for `shap_values`.

    Returns
    -------
    ShapInteractionValues
        A symmetric matrix per sample, whose rows add up to its SHAP values.
    """
    return _explain_rows(ShapInteractionValues, forest, X, background)


def _explain_rows[Values: ShapValues](
    result_class: type[Values], forest: BaseEstimator, X: TableLike, background: TableLike | None
) -> Values:
    explanation = explain_model(forest, X, background, result_class is ShapInteractionValues)
    values, base, names, output_names, data, estimator = explanation
    index = getattr(X, "index", None) if hasattr(X, "iloc") else None
    fields = names, output_names, data.table, index, estimator, data.schema
    if len(base) == 1 and not is_classifier(forest):
        return result_class(values[..., 0], float(base[0]), *fields)
    return result_class(values, base, *fields)
