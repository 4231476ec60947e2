"""Validation curves and learning curves: the score against one parameter or the training set size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.splitters import COUNT_OR_FRACTION, Splits
from tanoak._utils.arrays import Array
from tanoak._utils.param_validation import validate_values
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis.result import add_legend
from tanoak.studies._candidates import StudyCandidate, configure_estimator
from tanoak.studies._grid import list_parameter_values
from tanoak.studies._runner import StudyKwargs, build_context, document_options, run_study
from tanoak.studies._statistics import compute_paired_difference
from tanoak.studies.runs import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TRAIN_SIZE = "train_size"
_DEFAULT_REPEATS = 5
_SIGNIFICANCE_LEVEL = 0.05
#: Values that span more than this factor are drawn on a logarithmic axis.
_LOG_SCALE_RATIO = 30


@dataclass(repr=False, eq=False)
class Sweep(Study):
    """The scores at each value of one parameter.

    Attributes
    ----------
    parameter : str
        The parameter name, or "train_size".
    values : list
        The values, in their original order.
    runs : Runs
        The raw scores, with one candidate per value.
    """

    parameter: str
    values: list[Any]

    @property
    def title(self) -> str:
        """A one-line description of the result."""
        return f"Mean {self.runs.metric.label} against {self.parameter} on {self.runs.design}"

    def table(self) -> dict[str, Array]:
        """Tabulate the values in their original order. "train_size" is given as a number of rows.

        Returns
        -------
        columns : dict of str to ndarray of shape (n_values,)
        """
        is_size = self.parameter == TRAIN_SIZE
        values = self.runs.mean("rows").round().astype(int) if is_size else self._build_column(self.values)
        return {self.parameter: values, **self.runs.summarize_scores()}

    def _describe_scores(self) -> list[str]:
        """Name the best value, and the values whose scores do not differ from it significantly."""
        runs, (best, *others) = self.runs, self.runs.rank_candidates()
        means, values = runs.mean(), self.table()[self.parameter]
        sentences = [
            f"The {runs.metric.label} ranges from {np.nanmin(means):.4g} to {np.nanmax(means):.4g}, "
            f"and is best at {self.parameter}={values[best]}."
        ]
        p_values = {index: compute_paired_difference(runs, best, index).p_value for index in sorted(others)}
        if similar := [str(values[index]) for index in p_values if p_values[index] > _SIGNIFICANCE_LEVEL]:
            sentences.append(f"Its difference from {', '.join(similar)} is not significant.")
        return sentences

    def _draw_plot(self, ax: Axes) -> None:
        table, name = self.table(), self.runs.metric.name
        x, order = table[self.parameter], np.arange(len(self.values))
        if x.dtype.kind in "iuf":
            order = np.argsort(x)
            if 0 < x.min() * _LOG_SCALE_RATIO < x.max():
                ax.set_xscale("log")
                ax.xaxis.set_major_formatter("{x:,g}")
        else:
            ax.set_xticks(order, list(map(str, x)))
            x = order
        lines = ax.plot(x[order], table[name][order], "o-")
        if "min" in table:
            ax.fill_between(x[order], table["min"][order], table["max"][order], alpha=0.15, linewidth=0)
        if f"oob_{name}" in table:
            lines += ax.plot(x[order], table[f"oob_{name}"][order], "s--")
        add_legend(ax, lines, ["held out", "out of bag"])
        ax.set(xlabel=self.parameter, ylabel=self.runs.metric.label)


@document_options
def sweep(
    estimator: BaseEstimator,
    parameter: str,
    values: Iterable[object],
    X: TableLike,
    y: ColumnLike,
    **options: Unpack[StudyKwargs],
) -> Sweep:
    """Score an estimator at each value of one parameter, on held-out rows and out of bag.

    The default is five splits that each hold out 20% of the rows.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator or pipeline. A tanoak forest is grown once for all tree counts.
    parameter : str
        A parameter of `estimator`, or "train_size" for the number or fraction of the training rows.
        Training sets are nested. In a forward split, they consist of the latest rows.
    values : list
        The values of `parameter`.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target.
    **options : StudyKwargs
        The splits, the metric and the execution options.

    Returns
    -------
    sweep : Sweep
    """
    values = list_parameter_values(parameter, values)
    settings = [{} if parameter == TRAIN_SIZE else {parameter: value} for value in values]
    estimators = [configure_estimator(estimator, params) for params in settings]
    return sweep_estimators(estimators, parameter, values, X, y, options)


def sweep_estimators(
    estimators: Sequence[BaseEstimator],
    parameter: str,
    values: list[Any],
    X: TableLike,
    y: ColumnLike,
    options: StudyKwargs,
) -> Sweep:
    """Run `sweep` on estimators that are already configured, one for each of `values`."""
    candidates = []
    for estimator, value in zip(estimators, values, strict=True):
        validate_values("sweep", {parameter: value}, {TRAIN_SIZE: COUNT_OR_FRACTION})
        train_size = value if parameter == TRAIN_SIZE else None
        candidates.append(StudyCandidate(f"{parameter}={value}", estimator, train_size))
    context = build_context(candidates, X, y, options)
    return Sweep(run_study(candidates, context, options, Splits(repeats=_DEFAULT_REPEATS)), parameter, values)
