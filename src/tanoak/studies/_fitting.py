"""One task of a study: fit on one split with one seed, and score. It runs in any thread or process."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.validation import has_fit_parameter

from tanoak._engine.inference.predict import predict_oob
from tanoak._evaluation.bagging import compute_oob_weights, select_sampling_groups
from tanoak._evaluation.oob import select_oob_predictions
from tanoak._evaluation.plan import PlanKind
from tanoak._evaluation.splitters import SplitKind, subsample_rows
from tanoak._utils.arrays import Array
from tanoak._utils.typing import ColumnLike
from tanoak.estimators._fitting import assign_forest, prepare_fit, rebuild_grower
from tanoak.estimators._growth import PreparedFit
from tanoak.estimators._out_of_bag import collect_calibration_data, cross_calibrate_outputs, fit_calibrators
from tanoak.estimators._prediction import get_voting_forest
from tanoak.studies._candidates import StudyCandidate, clone_with_seed, set_thread_count
from tanoak.studies._dataset import StudyData
from tanoak.studies._scoring import RunScores, StudyMetric
from tanoak.tables.encoding import EncodedMatrix, UnseenCategoryWarning, encode_features

#: Scores by candidate index and run index.
TaskScores = dict[tuple[int, int], RunScores]


class StudyContext(NamedTuple):
    """The inputs that all tasks of a study share."""

    data: StudyData
    #: A separate test table.
    test: StudyData | None
    metric: StudyMetric
    kind: SplitKind
    seed: int
    score_oob: bool
    #: scikit-learn's configuration, which a new thread or process does not inherit.
    config: dict[str, object]
    plan: PlanKind
    plan_reason: str


class PreparedSplit(NamedTuple):
    """The rows of a split after the preprocessor and, if the candidate can share ranks, after ranking."""

    train: StudyData
    test: StudyData | None
    prepared_fit: PreparedFit | None
    seconds: float


@dataclass(eq=False)
class CachedSplit:
    """Row indices that cache their latest `PreparedSplit` for later tasks in the same process."""

    index: int
    train: Array
    #: None if the scores are out of bag or from a separate test table.
    test: Array | None

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._cache: dict[Hashable, PreparedSplit] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return CachedSplit, (self.index, self.train, self.test)

    def get_prepared(self, key: Hashable, prepare_split: Callable[[], PreparedSplit]) -> PreparedSplit:
        """Return the cached value for `key`, or replace the cache with the result of `prepare_split`."""
        with self._lock:
            if key not in self._cache:
                self._cache.clear()
                self._cache[key] = prepare_split()
            return self._cache[key]


class FitTask(NamedTuple):
    """The candidates that one fit can score, by their indices in the study."""

    candidates: dict[int, StudyCandidate]
    split: CachedSplit
    run_index: int
    #: The index of this run among the runs of `split`.
    seed_index: int
    n_threads: int


def run_task(context: StudyContext, task: FitTask) -> TaskScores:
    """Fit and score the candidates of `task`."""
    candidate = next(iter(task.candidates.values()))
    score_candidates = _score_forest_prefixes if candidate.can_share_ranks else _score_estimator
    try:
        with config_context(**context.config):
            scores = list(score_candidates(context, task, candidate))
    except ValueError as error:
        raise ValueError(f"{candidate.name} failed on split {task.split.index + 1}: {error}") from error
    return dict(zip(((index, task.run_index) for index in task.candidates), scores, strict=True))


def fit_pipeline(estimator: BaseEstimator, data: StudyData, y: ColumnLike) -> BaseEstimator:
    """Fit an estimator or pipeline under the plan of `data`."""
    prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
    params = _get_fit_params(StudyCandidate("", estimator), data)
    return estimator.fit(data.X, y, **{prefix + name: value for name, value in params.items()})


def _get_fit_params(candidate: StudyCandidate, data: StudyData) -> dict[str, Any]:
    """Return the keyword arguments for `fit` of the final step."""
    model = candidate.final_step
    params: dict[str, Any] = {"groups": select_sampling_groups(model, data), "sample_weight": data.weights}
    if not candidate.can_share_ranks:
        if data.weights is not None and not has_fit_parameter(model, "sample_weight"):
            raise ValueError(f"{type(model).__name__} does not support sample_weight.")
        if has_fit_parameter(model, "times"):
            # A method finds the copies itself.
            params["groups"] = None if data.has_copies else params["groups"]
            params["times"] = False if data.times is None else data.times
    return {name: value for name, value in params.items() if value is not None}


def _clone_for_task(estimator: BaseEstimator, context: StudyContext, task: FitTask) -> BaseEstimator:
    seeded = clone_with_seed(estimator, context.seed + task.run_index, task.seed_index)
    return set_thread_count(seeded, task.n_threads)


def _prepare_split(
    context: StudyContext, task: FitTask, candidate: StudyCandidate, model: BaseEstimator
) -> PreparedSplit:
    data, split, start_time = context.data, task.split, perf_counter()
    indices, prepared_fit = split.train, None
    if candidate.train_size is not None:
        seed = [context.seed, split.index, 1]
        indices = subsample_rows(data, indices, candidate.train_size, context.kind, seed)
    train, test = data.take_rows(indices), context.test if split.test is None else data.take_rows(split.test)
    if candidate.preprocessor is not None:
        preprocessor = _clone_for_task(candidate.preprocessor, context, task)
        train = replace(train, X=preprocessor.fit_transform(train.X, train.y))
        test = test and replace(test, X=preprocessor.transform(test.X))
    if candidate.can_share_ranks:
        params = _get_fit_params(candidate, train)
        prepared_fit = prepare_fit(model, train.X, train.y, params.get("sample_weight"), params.get("groups"))
        # A custom scorer may read the original table.
        if test and context.metric.scorer is None:
            schema = prepared_fit.schema
            test = replace(test, X=EncodedMatrix(encode_features(schema, test.X, warn=False), schema))
    return PreparedSplit(train, test, prepared_fit, perf_counter() - start_time)


def _score_forest_prefixes(
    context: StudyContext, task: FitTask, candidate: StudyCandidate
) -> Iterator[RunScores]:
    """Grow the largest forest once. Each smaller forest is a prefix of its trees."""
    model = clone_with_seed(candidate.final_step, context.seed + task.run_index, task.seed_index)
    model.n_jobs = task.n_threads
    # The output of a preprocessor may depend on the run's seed.
    cache_key = candidate.ranking_key, candidate.preprocessor is not None and task.run_index
    train, test, prepared_fit, setup_seconds = task.split.get_prepared(
        cache_key, lambda: _prepare_split(context, task, candidate, model)
    )
    assert prepared_fit is not None
    tree_counts = [getattr(each.final_step, "n_estimators", 1) for each in task.candidates.values()]
    start_time = perf_counter()
    grower = rebuild_grower(model, prepared_fit, _get_fit_params(candidate, train).get("groups"))
    forest = grower.grow_trees(range(max(tree_counts)), task.n_threads)
    seconds_per_tree = (perf_counter() - start_time) / len(forest)
    for n_trees in tree_counts:
        start_time, data = perf_counter(), prepared_fit.data
        assign_forest(
            model, prepared_fit.schema, forest if n_trees == len(forest) else forest.slice_trees(0, n_trees)
        )
        score_oob = context.score_oob and candidate.has_unbiased_oob(context.data)
        # The built-in metrics depend only on labels, which calibration does not change.
        calibrate = vars(model).get("calibrate") and context.metric.scorer is not None
        if score_oob or calibrate:
            outputs = predict_oob(get_voting_forest(model), data.X, grower.sampler, task.n_threads)
        if calibrate:
            refit = replace(prepared_fit, data=data._replace(sampler=grower.sampler), grower=grower)
            calibration_data = collect_calibration_data(model, refit, outputs)
            fit_calibrators(model, data.y, calibration_data)
            if score_oob:
                outputs = cross_calibrate_outputs(model, outputs, data.y, calibration_data)
        scores = context.metric.score_model(model, test.X, test.y) if test else {}
        if score_oob:
            classes = getattr(model, "classes_", None)
            weights = compute_oob_weights(train, grower.sampler.groups is not None, data.sampler.weights)
            if predictions := select_oob_predictions(train.y, outputs, classes, weights):
                scores |= _add_oob_prefix(context.metric.score_oob_predictions(predictions))
        seconds = setup_seconds + n_trees * seconds_per_tree + perf_counter() - start_time
        yield scores | {"seconds": seconds, "rows": train.n_rows}


def _score_estimator(context: StudyContext, task: FitTask, candidate: StudyCandidate) -> list[RunScores]:
    """Fit through the scikit-learn interface. All candidates of `task` are identical."""
    model = _clone_for_task(candidate.final_step, context, task)
    score_oob = context.score_oob and candidate.has_unbiased_oob(context.data)
    if score_oob and hasattr(model, "oob_score"):
        model.oob_score = True
    with warnings.catch_warnings():
        # A rare category is expected to occur only in the test rows of some split.
        warnings.simplefilter("ignore", UnseenCategoryWarning)
        train, test, _, setup_seconds = _prepare_split(context, task, candidate, model)
        start_time = perf_counter()
        model.fit(train.X, train.y, **_get_fit_params(candidate, train))
        scores = context.metric.score_model(model, test.X, test.y) if test else {}
    if score_oob and hasattr(model, "oob_score_"):
        scores |= _add_oob_prefix(context.metric.derive_scores(float(model.oob_score_), train.y))
    scores |= {"seconds": setup_seconds + perf_counter() - start_time, "rows": train.n_rows}
    return [scores] * len(task.candidates)


def _add_oob_prefix(scores: RunScores) -> RunScores:
    return {f"oob_{name}": value for name, value in scores.items()}
