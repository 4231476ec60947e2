"""The raw scores of a study, and the base class of its results."""

from __future__ import annotations

import html
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tanoak._evaluation.plan import PlanKind, describe_plan
from tanoak._evaluation.splitters import SplitKind
from tanoak._utils.arrays import Array, Floats
from tanoak.analysis.result import Result
from tanoak.studies._scoring import StudyMetric

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Runs:
    """The scores of every candidate in every run. A run is one split with one seed.

    Attributes
    ----------
    names : list of str
        The candidate names.
    scores : dict of str to ndarray of shape (n_candidates, n_runs)
        The values of each metric, such as "accuracy", "oob_accuracy" or "mape", and of "seconds" and
        "rows" (the training set size). NaN where a value is undefined.
    metric : StudyMetric
        The ranking metric: its `name`, its `label` and its `sign` (1 if higher is better, otherwise -1).
    seeds : int
        The number of consecutive runs that share a split.
    test_train_ratio : float
        The mean ratio of test rows to training rows; 0 without splits.
    design : str
        A description of the splits.
    kind : str
        The requested or inferred kind of split.
    seed : int
        The seed drawn from the study's `random_state`.
    baseline : dict of str to ndarray of shape (n_splits,)
        The scores of a constant predictor: the most frequent class or the mean of the training rows.
    plan : {"independent", "repeated", "grouped", "time_ordered"}
        How the rows depend on each other.
    plan_reason : str
        The evidence for `plan`.
    """

    names: list[str]
    scores: dict[str, Floats]
    metric: StudyMetric
    seeds: int
    test_train_ratio: float
    design: str
    kind: SplitKind
    seed: int
    baseline: dict[str, Floats]
    plan: PlanKind
    plan_reason: str

    @property
    def values(self) -> Floats:
        """The values of the ranking metric, of shape (n_candidates, n_runs)."""
        return self.scores[self.metric.name]

    def mean(self, name: str | None = None) -> Floats:
        """Average a metric over the runs in which it is defined.

        Parameters
        ----------
        name : str, optional
            A key of `scores`. By default, the ranking metric.

        Returns
        -------
        means : ndarray of shape (n_candidates,)
        """
        values = self.scores.get(name or self.metric.name, self.values * np.nan)
        return _fill_masked(np.ma.mean(np.ma.masked_invalid(values), axis=1))

    def compute_baseline_mean(self, name: str | None = None) -> float:
        """Average a metric of the constant predictor over the splits.

        Parameters
        ----------
        name : str, optional
            A key of `baseline`. By default, the ranking metric.

        Returns
        -------
        mean : float
            NaN for a custom scorer.
        """
        values = self.baseline.get(name or self.metric.name, np.array([np.nan]))
        return float(_fill_masked(np.ma.masked_invalid(values[None]).mean(axis=1))[0])

    def rank_candidates(self) -> Array:
        """Sort the candidates by the mean of the ranking metric.

        Returns
        -------
        indices : ndarray of shape (n_candidates,)
            The best candidate first. Ties keep their original order.
        """
        # Rounding prevents the summation order from breaking a tie.
        means = np.array([float(f"{mean:.12g}") for mean in self.mean()])
        return np.argsort(-self.metric.sign * means, kind="stable")

    def summarize_scores(self) -> dict[str, Array]:
        """Compute summary statistics per candidate.

        Returns
        -------
        columns : dict of str to ndarray of shape (n_candidates,)
            The mean of the ranking metric, its variance, minimum and maximum if there are several runs,
            any out-of-bag means, and the median duration in seconds.
        """
        name, values = self.metric.name, np.ma.masked_invalid(self.values)
        columns: dict[str, Array] = {name: self.mean()}
        if values.shape[1] > 1:
            spread = {"variance": values.var(1, ddof=1), "min": values.min(1), "max": values.max(1)}
            columns |= {key: _fill_masked(column) for key, column in spread.items()}
        for key in f"oob_{name}", "oob_error":
            if key in self.scores and self.scores[key] is not self.values:
                columns[key] = self.mean(key)
        # The median excludes the import time of the first fit in a process.
        return columns | {"seconds": np.median(self.scores["seconds"], axis=1)}


@dataclass(repr=False, eq=False)
class Study(Result):
    """The base class of the results of `tune`, `compare` and `sweep`.

    Attributes
    ----------
    runs : Runs
        The raw scores.
    """

    runs: Runs

    def findings(self) -> list[str]:
        """Summarize the result, with the score of a constant predictor and the evaluation plan.

        Returns
        -------
        sentences : list of str
        """
        runs, sentences = self.runs, self._describe_scores()
        if not np.isnan(baseline := runs.compute_baseline_mean()):
            constant = "most frequent class" if runs.metric.is_classification else "training mean"
            sentences.append(f"Always predicting the {constant} gives {runs.metric.label} {baseline:.4g}.")
        if runs.plan != "independent":
            sentences.append(describe_plan(runs.plan, runs.plan_reason))
        return sentences

    @abstractmethod
    def _describe_scores(self) -> list[str]: ...

    def list_warnings(self) -> list[str]:
        """List the limitations of the scores.

        Returns
        -------
        sentences : list of str
        """
        runs, messages = self.runs, []
        if (runs.metric.sign * (runs.mean() - runs.compute_baseline_mean()) <= 1e-12).all():
            messages.append("No model outperforms the constant predictor.")
        if runs.plan == "time_ordered" and runs.kind != "forward":
            messages.append("The rows are in time order, so only forward splits estimate future scores.")
        elif runs.plan == "grouped" and runs.kind in ("random", "stratified"):
            messages.append(
                f"A {runs.kind} split divides groups, so its scores are optimistic for new groups."
            )
        if runs.kind == "forward" and "oob_error" in runs.scores:
            messages.append("Out-of-bag scores are optimistic for time-ordered rows.")
        if n_undefined := np.count_nonzero(np.isnan(runs.values)):
            messages.append(f"{n_undefined:,} of {runs.values.size:,} runs have no {runs.metric.label}.")
        return messages

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), "", *self.findings(), *self.list_warnings()])

    def _repr_html_(self) -> str:
        sentences = [*self.findings(), *self.list_warnings()]
        return super()._repr_html_() + "".join(f"<p>{html.escape(sentence)}</p>" for sentence in sentences)

    def _draw_strip_plot(self, ax: Axes, indices: Array) -> None:
        """Draw the runs and the mean of the candidates at `indices`, from top to bottom."""
        runs, positions = self.runs, np.arange(len(indices))[::-1]
        if (n_runs := runs.values.shape[1]) > 1:
            ax.plot(runs.values[indices].ravel(), positions.repeat(n_runs), "|", color="gray", alpha=0.5)
        ax.plot(runs.mean()[indices], positions, "o")
        ax.set_yticks(positions, [runs.names[index] for index in indices])
        ax.set(xlabel=runs.metric.label, ylim=(-0.6, len(indices) - 0.4))

    @staticmethod
    def _build_column(values: Sequence[object]) -> Array:
        """Return parameter values as numbers if all have one numeric type, and otherwise as strings."""
        is_numeric = len(set(map(type, values))) == 1 and isinstance(values[0], int | float | np.number)
        return np.array(values if is_numeric else list(map(str, values)))


def _fill_masked(values: Array) -> Floats:
    return np.asarray(np.ma.filled(values, np.nan))
