"""Grid search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from sklearn.base import BaseEstimator

from tanoak._utils.arrays import Array
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.studies._candidates import StudyCandidate, clone_with_seed, configure_estimator, set_thread_count
from tanoak.studies._fitting import StudyContext, fit_pipeline
from tanoak.studies._grid import Grid, expand_grid
from tanoak.studies._runner import StudyKwargs, build_context, document_options, run_study
from tanoak.studies.runs import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_FOLDS = 5
_MAX_PLOTTED_SETTINGS = 20


@dataclass(repr=False, eq=False)
class Tuning(Study):
    """The scores of each parameter combination of a grid, and the best estimator.

    Attributes
    ----------
    settings : list of dict
        The parameter combinations in grid order, like the candidates of `runs`.
    best_estimator : estimator or None
        The best estimator, refitted on all of `X`; None if `refit=False`.
    runs : Runs
        The raw scores.
    """

    settings: list[dict[str, Any]]
    best_estimator: Any = None

    @property
    def best_params(self) -> dict[str, Any]:
        """The best parameter combination."""
        return self.settings[int(self.runs.rank_candidates()[0])]

    @property
    def selection_score(self) -> float:
        """The mean score of `best_params`. Selection bias makes it an optimistic estimate."""
        return float(self.runs.mean()[self.runs.rank_candidates()[0]])

    @property
    def title(self) -> str:
        """A one-line description of the result."""
        return f"{len(self.settings):,} settings by {self.runs.metric.label} on {self.runs.design}"

    def table(self) -> dict[str, Array]:
        """Tabulate the parameter combinations, the best first.

        Returns
        -------
        columns : dict of str to ndarray of shape (n_settings,)
        """
        names = dict.fromkeys(name for params in self.settings for name in params)
        columns = {
            name: self._build_column([params.get(name, "") for params in self.settings]) for name in names
        }
        order = self.runs.rank_candidates()
        return {name: column[order] for name, column in (columns | self.runs.summarize_scores()).items()}

    def _describe_scores(self) -> list[str]:
        """Name the best parameter combination and the range of the scores."""
        runs, means = self.runs, self.runs.mean()
        return [
            f"The best setting is {runs.names[runs.rank_candidates()[0]]}, selected with {runs.metric.label} "
            f"{self.selection_score:.4g}. The scores range from {np.nanmin(means):.4g} to "
            f"{np.nanmax(means):.4g}."
        ]

    def list_warnings(self) -> list[str]:
        """List the limitations of the scores.

        Returns
        -------
        sentences : list of str
        """
        selection_bias = (
            "The best score is optimistic because of selection bias: the same rows selected the setting. "
            "For an unbiased estimate, score the best model on a separate test set."
        )
        return [selection_bias] * (len(self.settings) > 1) + super().list_warnings()

    def _draw_plot(self, ax: Axes) -> None:
        self._draw_strip_plot(ax, self.runs.rank_candidates()[:_MAX_PLOTTED_SETTINGS])


@document_options
def tune(
    estimator: BaseEstimator,
    grid: Grid | Sequence[Grid],
    X: TableLike,
    y: ColumnLike,
    *,
    refit: bool = True,
    **options: Unpack[StudyKwargs],
) -> Tuning:
    """Score every parameter combination of a grid, and refit the best.

    A tanoak forest, alone or as the final step of a pipeline, is grown once for all tree counts, and each
    split is ranked once. By default, scores are out of bag if that is free from leakage, and otherwise from
    5-fold cross-validation.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator or pipeline.
    grid : dict of str to list, or a list of such dicts
        The values of each parameter. Every combination is scored.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target.
    refit : bool, default=True
        Refit the best estimator on all of `X`.
    **options : StudyKwargs
        The splits, the metric and the execution options.

    Returns
    -------
    tuning : Tuning
    """
    settings = expand_grid(grid)
    estimators = [configure_estimator(estimator, params) for params in settings]
    return tune_estimators(estimators, settings, X, y, refit, options)


def tune_estimators(
    estimators: Sequence[BaseEstimator],
    settings: list[dict[str, object]],
    X: TableLike,
    y: ColumnLike,
    refit: bool,
    options: StudyKwargs,
) -> Tuning:
    """Run `tune` on estimators that are already configured. `settings` only label them."""
    names = [", ".join(f"{name}={value}" for name, value in params.items()) for params in settings]
    candidates = [
        StudyCandidate(name or "the base estimator", model)
        for name, model in zip(names, estimators, strict=True)
    ]
    context = build_context(candidates, X, y, options)._replace(score_oob=False)
    use_oob = context.data.times is None and all(
        candidate.can_share_ranks and candidate.has_unbiased_oob(context.data) for candidate in candidates
    )
    runs = run_study(candidates, context, options, "oob" if use_oob else _DEFAULT_FOLDS)
    best = candidates[runs.rank_candidates()[0]]
    return Tuning(
        runs, settings, _refit_candidate(best, context, y, options.get("n_jobs")) if refit else None
    )


def _refit_candidate(
    candidate: StudyCandidate, context: StudyContext, y: ColumnLike, n_jobs: int | None
) -> BaseEstimator:
    model = clone_with_seed(candidate.estimator, context.seed, 0)
    model = model if n_jobs is None else set_thread_count(model, n_jobs)
    return fit_pipeline(model, context.data, y)
