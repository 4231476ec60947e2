"""Partial dependence (Friedman 2001) and individual conditional expectation (ICE) curves."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from tanoak._model.schema import Column, Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.param_validation import NONE, POSITIVE_INTEGER, is_integer, validate_values
from tanoak._utils.thread_pool import split_range
from tanoak._utils.typing import TableLike
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._fitted_model import FeatureSelection
from tanoak.analysis._table_edits import (
    NativeTable,
    build_column,
    convert_to_floats,
    replace_columns,
    select_columns,
    select_rows,
)
from tanoak.analysis.result import Result, add_legend, argsort_descending
from tanoak.tables.encoding import EncodedMatrix, encode_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import XAxis, YAxis

_ELEMENTS_PER_BATCH = 1 << 22
_MAX_PLOTTED_CURVES = 50


@dataclass(repr=False, eq=False)
class PartialDependence(Result):
    """The predictions of a model when one or two features are set to each point of a grid.

    Attributes
    ----------
    names : list of str
        The names of the one or two features.
    grids : list of ndarray
        The grid values of each feature.
    average : ndarray of shape (n_values,) or (n_values, n_second_values)
        The mean prediction. A classifier or a multi-output model adds a last axis, like `output_names`.
    individual : ndarray of shape (n_samples, ...)
        The individual conditional expectation (ICE) curve of each sample, shaped like `average`.
    rows : ndarray of shape (n_samples,)
        The indices in ``X`` of those samples.
    output_names : list of str
        The name of each class probability or output.
    """

    names: list[str]
    grids: list[Array]
    average: Floats
    individual: Floats
    rows: Array
    output_names: list[str]

    @property
    def grid(self) -> Array:
        """The grid values of the first feature."""
        return self.grids[0]

    @property
    def title(self) -> str:
        return f"Partial dependence on {' and '.join(self.names)}"

    def table(self) -> dict[str, Array]:
        """Tabulate the partial dependence.

        Returns
        -------
        dict of str to ndarray
            One row per grid point: the feature values and the mean predictions.
        """
        points = [axis.ravel() for axis in np.meshgrid(*self.grids, indexing="ij")]
        means = self.average.reshape(len(points[0]), -1).T
        headers = [*self.names, *(f"mean {name}" for name in self.output_names)]
        return dict(zip(headers, [*points, *means], strict=True))

    def _draw_plot(self, ax: Axes) -> None:
        x, average = _configure_axis(ax.xaxis, self.grid), self.average.reshape(*map(len, self.grids), -1)
        ax.set_xlabel(self.names[0])
        if len(self.grids) == 2:
            y = _configure_axis(ax.yaxis, self.grids[1])
            ax.figure.colorbar(ax.pcolormesh(x, y, average[:, :, -1].T, shading="nearest"), ax=ax)
            ax.set(ylabel=self.names[1], title=f"mean {self.output_names[-1]}")
            return
        style = ".-" if _is_continuous(self.grid) else "o"
        if average.shape[1] > 2 or (average.shape[1] == 2 and not np.allclose(average.sum(axis=1), 1)):
            add_legend(ax, ax.plot(x, average, style), self.output_names)
            ax.set_ylabel("mean prediction")
            return
        # For binary classification, the second probability determines the first.
        curves = np.atleast_3d(self.individual)[:: -(-len(self.rows) // _MAX_PLOTTED_CURVES), :, -1]
        ax.plot(x, curves.T, style[-1], color="gray", alpha=0.25, linewidth=0.6, markersize=2)
        ax.plot(x, average[:, -1], style, linewidth=2)
        ax.set_ylabel(self.output_names[-1])


def partial_dependence(
    forest: BaseEstimator,
    X: TableLike,
    features: FeatureSelection,
    *,
    grid: int | Iterable[object] = 30,
    max_rows: int | None = 2000,
    random_state: int = 0,
) -> PartialDependence:
    """Compute the partial dependence of the predictions on one or two features.

    Parameters
    ----------
    forest : fitted estimator
        A tanoak forest, tree or method, a pipeline or a search.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The samples over which the predictions are averaged.
    features : str or int, or a pair of them
        The names or indices of columns of `X`.
    grid : int or list, default=30
        The maximum number of values per feature: evenly spaced quantiles, or the most frequent unordered
        categories. Duplicate quantiles are replaced by other values of the feature. A list gives the
        values explicitly; for a pair of features, pass one list per feature.
    max_rows : int or None, default=2000
        The size of the random subsample of `X` that is used. None uses all samples.
    random_state : int, default=0
        The seed of that subsample.

    Returns
    -------
    PartialDependence
        The mean and the individual predictions at each grid point.
    """
    validate_values("partial_dependence", {"max_rows": max_rows}, {"max_rows": POSITIVE_INTEGER | NONE})
    model = ExplainedModel.from_encoded_rows(forest, X)
    indices = model.resolve_features(features)
    if len(set(indices)) != len(indices) or len(indices) not in (1, 2):
        raise ValueError(f"features must be one feature or two distinct features. Got {features!r}.")
    n_rows, n_columns = model.table.shape
    rows = np.arange(n_rows)
    if max_rows is not None and n_rows > max_rows:
        rows = np.sort(np.random.default_rng(random_state).choice(rows, max_rows, replace=False))
    grid_specs = list(grid) if isinstance(grid, Iterable) and len(indices) == 2 else [grid] * len(indices)
    if len(grid_specs) != len(indices):
        raise ValueError(f"For two features, grid must be an integer or two lists of values. Got {grid!r}.")
    axes = [_build_axis(model, *pair) for pair in zip(indices, grid_specs, strict=True)]
    grids = [labels for labels, _ in axes]

    points = np.indices([*map(len, grids)]).reshape(len(grids), -1)
    batches = []
    for batch in split_range(len(rows), max(1, _ELEMENTS_PER_BATCH // (n_columns * points.shape[1]))):
        table = select_rows(model.table, rows[batch].repeat(points.shape[1]))
        for index, (_, column), offsets in zip(indices, axes, points, strict=True):
            values = select_rows(column, np.tile(offsets, len(rows[batch])))
            table = replace_columns(table, [model.positions[index]], values)
        batches.append(model.predict_outputs(table))
    curves = np.concatenate(batches)
    output_names, is_classification = model.list_output_names(curves.shape[1]), is_classifier(model.predictor)
    output_shape = curves.shape[1:] if is_classification or len(output_names) > 1 else ()
    individual = curves.reshape(len(rows), *map(len, grids), *output_shape)
    output_names = [f"P({name})" if is_classification else name for name in output_names]
    names = [model.names[index] for index in indices]
    return PartialDependence(names, grids, individual.mean(axis=0), individual, rows, output_names)


def _build_axis(model: ExplainedModel, index: int, grid: object) -> tuple[Array, NativeTable]:
    """Return the grid of a user's column for display, and as a column of the type that `model` reads."""
    encoded = select_columns(model.encoded_columns, [index])
    schema, values = encoded.schema, convert_to_floats(encoded)[:, 0]
    source = select_columns(model.table, [model.positions[index]])
    if not isinstance(grid, Iterable):
        points = _choose_grid(schema.columns[0], values, grid)
    else:
        grid = np.fromiter(grid, object)
        if schema.columns[0].kind == "category" and not hasattr(model.steps[0], "schema_"):
            # The categories were learned from `X`, but an encoder may know others.
            known = [
                *schema.columns[0].categories,
                *model.schema.columns[model.schema.names.index(model.names[index])].categories,
            ]
            schema = replace(
                schema, columns=[replace(schema.columns[0], categories=tuple(dict.fromkeys(known)))]
            )
        points = _encode_grid(schema, grid)
    labels = np.array([*map(schema.columns[0].decode_value, points.tolist())])
    if isinstance(source, EncodedMatrix):
        return labels, points[:, None]
    # Copying cells of `X` keeps their type and spelling, such as a date in text.
    distinct, first_rows = np.unique(values, return_index=True)
    if np.isin(points, distinct).all():
        return labels, select_rows(source, first_rows[np.searchsorted(distinct, points)])
    return labels, build_column(source, labels)


def _choose_grid(column: Column, values: Floats, grid: object) -> Floats:
    """Return at most `grid` of the encoded `values` of `column`."""
    if not (is_integer(grid) and grid >= 2):
        raise ValueError(f"grid must be an integer >= 2 or a list of values. Got {grid!r}.")
    values = values[~np.isnan(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if not len(distinct):
        raise ValueError(f"Column {column.name!r} of X has only missing values. Pass its values as grid.")
    if column.is_nominal or len(distinct) <= grid:
        return np.sort(distinct[argsort_descending(counts)[:grid]])
    quantiles = np.unique(np.quantile(values, (np.arange(grid) + 0.5) / grid, method="inverted_cdf"))
    # A frequent value, such as zero, equals many quantiles. Other distinct values replace the duplicates.
    remaining = np.setdiff1d(distinct, quantiles, assume_unique=True)
    indices = np.linspace(len(remaining) - 1, 0, grid - len(quantiles)).round().astype(np.intp)
    return np.union1d(quantiles, remaining[indices])


def _encode_grid(schema: Schema, values: Array) -> Floats:
    # `PartialDependence.grid` has durations in seconds and zoned times in UTC, and can be passed back.
    is_typed = not all(isinstance(value, np.datetime64 | float | int) for value in values)
    schema = replace(schema, has_names=False, has_source_types=is_typed and schema.has_source_types)
    encoded: Floats = np.asarray(encode_features(schema, values[:, None], warn=False), np.float64)[:, 0]
    if np.isnan(encoded).any():
        invalid = values[np.isnan(encoded).argmax()]
        raise ValueError(f"grid contains {invalid!r}, which is not a value of column {schema.names[0]!r}.")
    return encoded


def _is_continuous(grid: Array) -> bool:
    return grid.dtype.kind in "fM"


def _configure_axis(axis: XAxis | YAxis, grid: Array) -> Array:
    """Return the coordinates of `grid` along `axis`, and set tick labels for categories."""
    if _is_continuous(grid):
        return grid
    is_rotated = axis.axis_name == "x" and sum(len(str(value)) for value in grid) > 40
    axis.set_ticks(range(len(grid)), list(map(str, grid)), rotation=90 if is_rotated else 0)
    axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(grid) - 0.5)})
    return np.arange(len(grid))
