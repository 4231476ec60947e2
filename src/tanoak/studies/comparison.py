"""Compare estimators on the same splits."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._evaluation.splitters import Splits
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.analysis.result import Result
from tanoak.studies._candidates import StudyCandidate, configure_estimator
from tanoak.studies._runner import StudyKwargs, build_context, document_options, run_study
from tanoak.studies._statistics import CONFIDENCE_LEVEL, compute_paired_difference
from tanoak.studies.runs import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_TEST_TABLE_SEEDS = 10


@dataclass(repr=False, eq=False)
class Differences(Result):
    """Paired score differences: for each pair of estimators, the later one minus the earlier one.

    Attributes
    ----------
    models, baselines : list of str
        The names of the later and the earlier estimator of each pair.
    mean, low, high : ndarray of shape (n_pairs,)
        The mean difference and its 95% confidence interval. The bounds are NaN if there is only one run.
    p_value : ndarray of shape (n_pairs,)
        Two-sided, and not adjusted for multiple comparisons.
    metric : str
        The label of the metric.
    """

    models: list[str]
    baselines: list[str]
    mean: Floats
    low: Floats
    high: Floats
    p_value: Floats
    metric: str

    @property
    def title(self) -> str:
        """A one-line description of the result."""
        return f"Paired differences in {self.metric}, with {CONFIDENCE_LEVEL:.0%} confidence intervals"

    def table(self) -> dict[str, Array]:
        """Tabulate the differences.

        Returns
        -------
        columns : dict of str to ndarray of shape (n_pairs,)
        """
        names = {"model": np.array(self.models), "minus": np.array(self.baselines)}
        return names | {"difference": self.mean, "low": self.low, "high": self.high, "p_value": self.p_value}

    def _draw_plot(self, ax: Axes) -> None:
        positions = np.arange(len(self.mean))[::-1]
        ax.axvline(0, color="black", linewidth=0.8)
        ax.errorbar(self.mean, positions, xerr=self.high - self.mean, fmt="o", capsize=3)
        ax.set_yticks(positions, list(map("{} − {}".format, self.models, self.baselines)))
        ax.set(xlabel=f"difference in {self.metric}", ylim=(-0.6, max(1, len(positions)) - 0.4))


@dataclass(repr=False, eq=False)
class Comparison(Study):
    """The scores of several estimators on the same runs.

    Attributes
    ----------
    differences : Differences
        The paired differences between the estimators.
    runs : Runs
        The raw scores.
    """

    @cached_property
    def differences(self) -> Differences:
        """The mean difference of each pair, with intervals corrected for the overlap of the splits."""
        runs = self.runs
        pairs = list(itertools.combinations(range(len(runs.names)), 2))
        results = [compute_paired_difference(runs, later, earlier) for earlier, later in pairs]
        mean, low, high, p_value = np.array(results).reshape(-1, 4).T
        baselines, models = ([runs.names[pair[side]] for pair in pairs] for side in (0, 1))
        return Differences(models, baselines, mean, low, high, p_value, runs.metric.label)

    @property
    def title(self) -> str:
        """A one-line description of the result."""
        return f"Mean {self.runs.metric.label} on {self.runs.design}"

    def table(self) -> dict[str, Array]:
        """Tabulate the estimators in their original order.

        Returns
        -------
        columns : dict of str to ndarray of shape (n_estimators,)
        """
        return {"model": np.array(self.runs.names), **self.runs.summarize_scores()}

    def _describe_scores(self) -> list[str]:
        """Name the best estimator, and test its difference from each of the others."""
        runs, (best, *others) = self.runs, self.runs.rank_candidates()
        verb = "has the best" if others else "has a"
        sentences = [f"{runs.names[best]} {verb} mean {runs.metric.label}: {runs.mean()[best]:.4g}."]
        for other in others:
            difference, name = compute_paired_difference(runs, best, other), runs.names[other]
            low, high = sorted(runs.metric.sign * bound for bound in (difference.low, difference.high))
            sentence = f"It outperforms {name} by {abs(difference.mean):.3g}"
            if not np.isnan(low):
                sentence += f" ({low:.3g} to {high:.3g}), which is {'' if low > 0 else 'not '}significant"
            sentences.append(f"{sentence}." if difference.mean else f"It ties with {name}.")
        return sentences

    def list_warnings(self) -> list[str]:
        """List the limitations of the scores.

        Returns
        -------
        sentences : list of str
        """
        n_runs, messages = self.runs.values.shape[1], []
        if n_runs == 1:
            messages.append("One run gives no variance estimate. Repeat it on other splits.")
        elif n_runs == self.runs.seeds:
            messages.append(
                "Only the seed changed between runs, so the variance and the intervals exclude the sampling "
                "variance of the data."
            )
        return messages + super().list_warnings()

    def _draw_plot(self, ax: Axes) -> None:
        self._draw_strip_plot(ax, np.arange(len(self.runs.names)))


@document_options
def compare(
    estimators: Mapping[str, BaseEstimator], X: TableLike, y: ColumnLike, **options: Unpack[StudyKwargs]
) -> Comparison:
    """Fit and score several estimators on the same splits, and test their differences.

    The default is ten splits that each hold out 20% of the rows; one such split if `seeds` is given; and
    ten seeds if `test` is given. Every step of a pipeline is refitted within each split.

    Parameters
    ----------
    estimators : dict of str to estimator
        Any scikit-learn estimators or pipelines, by name.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target.
    **options : StudyKwargs
        The splits, the metric and the execution options.

    Returns
    -------
    comparison : Comparison
    """
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError(
            f"estimators must be a dict such as {{'forest': RandomForestClassifier()}}. Got {estimators!r}."
        )
    candidates = [StudyCandidate(str(name), configure_estimator(estimators[name], {})) for name in estimators]
    if options.get("test") is not None and options.get("seeds") is None:
        options["seeds"] = _DEFAULT_TEST_TABLE_SEEDS
    default_cv = Splits() if options.get("seeds") in (None, 1) else Splits(repeats=1)
    return Comparison(run_study(candidates, build_context(candidates, X, y, options), options, default_cv))
