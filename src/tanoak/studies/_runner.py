"""Run every candidate on every split and seed, for `tune`, `compare` and `sweep`."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier

from tanoak._evaluation.splitters import CustomCV, Splits, plan_splits
from tanoak._utils.param_validation import N_JOBS, NONE, POSITIVE_INTEGER, RANDOM_STATE, validate_values
from tanoak._utils.text import format_count
from tanoak._utils.typing import ColumnLike, PathLike, RandomStateLike, TableLike
from tanoak.estimators._sampling import draw_seed
from tanoak.studies._candidates import StudyCandidate
from tanoak.studies._dataset import StudyData, read_study_data
from tanoak.studies._executor import create_executor
from tanoak.studies._fitting import CachedSplit, StudyContext, run_task
from tanoak.studies._run_tracker import RunTracker
from tanoak.studies._scoring import RunScores, Scorer, resolve_metric
from tanoak.studies.runs import Runs
from tanoak.tables._split_data import TimesLike

if TYPE_CHECKING:
    from distributed import Client

type StudyCV = Literal["oob"] | int | Splits | CustomCV

_LOGGER = logging.getLogger("tanoak")
_OPTION_CONSTRAINTS = {"seeds": POSITIVE_INTEGER | NONE, "random_state": RANDOM_STATE, "n_jobs": N_JOBS}


class StudyKwargs(TypedDict, total=False):
    """The keyword arguments of `tune`, `compare` and `sweep`.

    Attributes
    ----------
    cv : "oob", int, Splits, splitter or list of (train, test) indices, optional
        Score out of bag, on this many shuffled folds, or on these splits.
    test : tuple of (X_test, y_test), optional
        Fit on all of `X` and score on this table. Excludes `cv`. Copies of training rows are not scored.
    seeds : int, optional
        The number of fits per split, each with a different seed.
    scoring : str or callable, optional
        For classification, "accuracy" (the default), "error", or macro "precision", "recall" or "f_score".
        For regression, "r2" (the default), "error" (mean squared), "rmse", "mae" or "mape". Any
        scikit-learn scorer or scorer name is also accepted.
    sample_weight : array-like of shape (n_samples,), optional
        Weights for the fits. The scores weight all rows of positive weight equally.
    groups : array-like of shape (n_samples,), optional
        Rows with the same label are held out together. By default, the copies of a row are.
    times : array-like of shape (n_samples,) or False, optional
        Dates or numbers that order the rows, for splits that go forward in time. By default, a time order
        is inferred from a timestamp column or from autocorrelation; False disables that.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the splits, and every estimator whose `random_state` is not an integer.
    n_jobs : int, optional
        The number of cores, by default all. The scores do not depend on it.
    client : dask.distributed.Client, optional
        Run the fits on this cluster.
    checkpoint : str or path-like, optional
        Append each finished run to this file, and skip the runs that it already has for the same data,
        estimator and options.
    progress : bool or callable, default=True
        Print a line to standard error every ten seconds, or call `progress(done, total)` with run counts.
    """

    cv: StudyCV | None
    test: tuple[TableLike, ColumnLike] | None
    seeds: int | None
    scoring: str | Scorer | None
    sample_weight: ColumnLike | None
    groups: ColumnLike | None
    times: TimesLike
    random_state: RandomStateLike
    n_jobs: int | None
    client: "Client | None"
    checkpoint: PathLike | None
    progress: bool | Callable[[int, int], None]


def document_options[Function: Callable[..., object]](function: Function) -> Function:
    """Append the entries of `StudyKwargs` to the docstring, so that `help` shows them."""
    heading, _, entries = (StudyKwargs.__doc__ or "").partition("Attributes")
    indent = heading.rpartition("\n")[2]
    section = "Other Parameters" + entries.replace("-" * 10, "-" * 16, 1)
    function.__doc__ = f"{(function.__doc__ or '').rstrip()}\n\n{indent}{section}"
    return function


def build_context(
    candidates: Sequence[StudyCandidate], X: TableLike, y: ColumnLike, options: StudyKwargs
) -> StudyContext:
    """Validate the arguments of a study."""
    if unknown := options.keys() - StudyKwargs.__optional_keys__:
        known = ", ".join(sorted(StudyKwargs.__optional_keys__))
        raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}. A study accepts {known}.")
    validate_values("a study", options, _OPTION_CONSTRAINTS)
    is_classification, test = bool(is_classifier(candidates[0].estimator)), options.get("test")
    if any(is_classifier(candidate.estimator) != is_classification for candidate in candidates):
        raise ValueError("estimators must be either classifiers or regressors, not both.")
    if test is not None and options.get("cv") is not None:
        raise ValueError(f"test and cv are mutually exclusive. Got cv={options['cv']!r}.")
    if test is not None and (not isinstance(test, tuple | list) or len(test) != 2):
        raise ValueError(f"test must be a pair (X_test, y_test). Got a {type(test).__name__}.")
    weights, groups, times = options.get("sample_weight"), options.get("groups"), options.get("times")
    data = read_study_data(X, y, weights, groups, times, is_classification=is_classification)
    data, plan = data.apply_plan(infer_times=times is None)
    test_data = None
    if test is not None:
        all_test_rows = read_study_data(*test, is_classification=is_classification)
        if (test_data := all_test_rows.exclude_training_rows(data)) is None:
            raise ValueError(
                f"All {all_test_rows.n_rows:,} rows of test are training rows. Pass held-out rows."
            )
        if seen_count := all_test_rows.n_rows - test_data.n_rows:
            _LOGGER.warning(f"tanoak: excluded {format_count(seen_count, 'test row')} seen in training.")
    return StudyContext(
        data,
        test_data,
        resolve_metric(options.get("scoring"), is_classification),
        data.default_kind,
        draw_seed(options.get("random_state", 0)),
        score_oob=True,
        config=get_config(),
        plan=plan.kind,
        plan_reason=plan.reason,
    )


def run_study(
    candidates: Sequence[StudyCandidate], context: StudyContext, options: StudyKwargs, default_cv: StudyCV
) -> Runs:
    """Score the candidates. `default_cv` applies if `options` has neither `cv` nor `test`."""
    n_seeds, cv = options.get("seeds") or 1, options.get("cv")
    cv = default_cv if cv is None else cv
    ranks_by_oob = context.test is None and isinstance(cv, str) and cv == "oob"
    splits, n_splits = iter([CachedSplit(0, np.arange(context.data.n_rows), None)]), 1
    if context.test is not None:
        design = f"a test table of {context.test.n_rows:,} rows"
    elif ranks_by_oob:
        _require_unbiased_oob(candidates, context.data)
        context, design = context._replace(score_oob=True), "out-of-bag rows"
    else:
        planned_splits, n_splits, kind, design = plan_splits(cv, context.data, context.seed)
        splits = (CachedSplit(index, *split) for index, split in enumerate(planned_splits))
        context = context._replace(kind=kind)
    metric, share_ranks = context.metric, all(candidate.can_share_ranks for candidate in candidates)
    if share_ranks and metric.scorer is None and all(map(_uses_default_encoding, candidates)):
        context = context._replace(data=context.data.encode_if_numeric())

    checkpoint, progress = options.get("checkpoint"), options.get("progress", True)
    tracker = RunTracker(candidates, context, n_splits, n_seeds, checkpoint, progress)
    n_elements = math.prod(getattr(context.data.X, "shape", (context.data.n_rows,)))
    executor = create_executor(
        options.get("n_jobs"), options.get("client"), tracker.n_tasks, n_elements, releases_gil=share_ranks
    )
    baselines: list[RunScores] = []
    tasks = tracker.generate_tasks(_score_baselines(splits, context, baselines), executor.threads_per_task)
    for task_scores in executor.map_unordered(run_task, context, tasks):
        tracker.record_scores(task_scores)
    if tracker.n_resumed:
        _LOGGER.warning(
            f"tanoak: restored {tracker.n_resumed:,} of {tracker.n_runs:,} runs from the checkpoint."
        )

    scores = tracker.collect_scores()
    if ranks_by_oob:
        scores |= {name.removeprefix("oob_"): values for name, values in scores.items() if "oob_" in name}
    if np.isnan(scores.get(metric.name, np.nan)).all():
        remedy = (
            "Use folds instead of cv='oob'" if ranks_by_oob else "Use larger test sets or another scoring"
        )
        raise ValueError(f"{metric.label} is undefined in every run. {remedy}.")
    design += f", with {n_seeds:,} seeds" * (n_seeds > 1)
    names, ratio = [candidate.name for candidate in candidates], np.mean(tracker.test_train_ratios or [0])
    baseline = {name: np.array([entry[name] for entry in baselines]) for name in baselines[0]}
    return Runs(
        names,
        scores,
        metric,
        n_seeds,
        float(ratio),
        design,
        context.kind,
        context.seed,
        baseline,
        context.plan,
        context.plan_reason,
    )


def _score_baselines(
    splits: Iterable[CachedSplit], context: StudyContext, baselines: list[RunScores]
) -> Iterator[CachedSplit]:
    """Yield `splits`, which are generated lazily, and append a constant predictor's scores on each."""
    data = context.data
    for split in splits:
        y_train = data.y[split.train if data.weights is None else split.train[data.weights[split.train] > 0]]
        y_true = context.test.y if context.test else y_train if split.test is None else data.y[split.test]
        baselines.append(context.metric.score_constant(y_train, y_true))
        yield split


def _uses_default_encoding(candidate: StudyCandidate) -> bool:
    return candidate.preprocessor is None and candidate.final_step.categorical_features is None


def _require_unbiased_oob(candidates: Sequence[StudyCandidate], data: StudyData) -> None:
    for candidate in candidates:
        if not candidate.has_unbiased_oob(data):
            raise ValueError(
                f"cv='oob' requires an unbiased out-of-bag score, which {candidate.name} does not have. Use "
                "folds, or a forest with bootstrap=True that follows no step that may use y and, if the rows "
                "have groups or copies, is tanoak's with sampling='uniform'."
            )
