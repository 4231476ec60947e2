"""The decrease in a score of the whole model when columns are permuted, on rows that it was not fitted on."""

import copy
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

from tanoak._engine.inference.predict import predict_oob
from tanoak._evaluation.bagging import select_sampling_groups
from tanoak._evaluation.model_steps import list_steps
from tanoak._evaluation.oob import compute_oob_mask
from tanoak._evaluation.scorers import apply_named_scorer, is_scorer_name
from tanoak._evaluation.splitters import SplitData, TrainTestSplit, assign_folds, split_latest_rows
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.typing import ColumnLike, FeatureMatrix
from tanoak.analysis._explained_model import ExplainedModel
from tanoak.analysis._row_cache import cache_row_predictions
from tanoak.analysis._stages import apply_stages
from tanoak.analysis._table_edits import NativeTable, replace_columns, select_columns, select_rows
from tanoak.estimators import BaseTreeModel, TrainingData
from tanoak.estimators._prediction import decode_predictions, split_outputs
from tanoak.tables._split_data import apply_inferred_plan, encode_groups
from tanoak.tables.encoding import UnseenCategoryWarning
from tanoak.tables.encoding._adapters import convert_to_array, factorize_column
from tanoak.tables.encoding._matching import suggest_name
from tanoak.tables.encoding._targets import learn_classes, sort_labels
from tanoak.tables.encoding._time_targets import convert_times_to_seconds

_FOLD_COUNT = 5
#: Each fold costs a fit, so the folds after this many held-out rows are omitted.
_SUFFICIENT_TEST_ROWS = 1000

#: A scikit-learn scorer, `scorer(estimator, X, y)`. Higher is better.
type Scorer = Callable[..., float]


class PermutationPlan(NamedTuple):
    """The columns to permute together, as indices in the table, and the number of permutations of each."""

    column_groups: Sequence[list[int]]
    n_repeats: int
    rng: np.random.Generator

    def measure_decreases(self, table: NativeTable, compute_score: Callable[[NativeTable], float]) -> Floats:
        """Return the decreases of `compute_score`, with shape (n_repeats, n_groups)."""
        baseline = _validate_score(compute_score(table))
        orders = [self.rng.permutation(table.shape[0]) for _ in range(self.n_repeats)]
        decreases = np.empty((self.n_repeats, len(self.column_groups)))
        for group, columns in enumerate(self.column_groups):
            values = select_columns(table, columns)
            for repeat, order in enumerate(orders):
                permuted = replace_columns(table, columns, select_rows(values, order))
                decreases[repeat, group] = baseline - compute_score(permuted)
        return decreases


class ScoredTarget(NamedTuple):
    """A target, and how predictions of it are scored."""

    y: Any
    weights: Floats | None
    scorer: Scorer
    score_name: str

    def take_rows(self, rows: Array) -> "ScoredTarget":
        """Return the target of the rows at `rows`."""
        if hasattr(self.y, "iloc"):
            y = self.y.iloc[rows]
        else:
            y = select_rows(self.y, rows) if hasattr(self.y, "columns") else convert_to_array(self.y)[rows]
        return self._replace(y=y, weights=None if self.weights is None else self.weights[rows])

    def compute_score(self, estimator: BaseEstimator, table: NativeTable) -> float:
        """Score the predictions of `estimator` for `table`."""
        arguments = {} if self.weights is None else {"sample_weight": self.weights}
        return self.scorer(estimator, table, self.y, **arguments)


def prepare_scoring(
    estimator: BaseEstimator,
    model: ExplainedModel,
    y: ColumnLike,
    weights: Floats | None,
    groups: ColumnLike | None,
    scoring: str | Scorer | None,
) -> ScoredTarget:
    """Resolve `scoring` for `model`, which is built from `estimator`. A search defaults to its own."""
    from sklearn.metrics import check_scoring, get_scorer_names

    predictor, n_rows = model.predictor, model.table.shape[0]
    if (n_targets := len(y) if isinstance(y, Sequence) else np.shape(y)[0]) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows, but y has {n_targets:,}. Give one target per row.")
    if hasattr(predictor, "_prepare_scoring"):
        if scoring is not None:
            raise ValueError(
                f"scoring={scoring!r} does not apply to the effects of a {type(predictor).__name__}."
            )
        centered, scorer = predictor._prepare_scoring(model.transform_table(model.table), y, weights, groups)
        return ScoredTarget(centered, weights, scorer, "R-score")
    if scoring is None and hasattr(estimator, "best_estimator_"):
        scoring = (
            estimator.scoring if isinstance(estimator.scoring, str) or callable(estimator.scoring) else None
        )
    if scoring is None:
        if not hasattr(predictor, "score"):
            raise ValueError(f"{type(predictor).__name__} has no score method. Pass scoring, or omit y.")
        name = "accuracy" if is_classifier(predictor) else "R2" if is_regressor(predictor) else "score"
        return ScoredTarget(y, weights, lambda fitted, X, y, **weights: fitted.score(X, y, **weights), name)
    if callable(scoring):
        return ScoredTarget(y, weights, check_scoring(predictor, scoring), "score")
    if not isinstance(scoring, str):
        raise ValueError(f"scoring must be the name of one scorer or a callable. Got {scoring!r}.")
    if not is_scorer_name(scoring):
        hint = suggest_name(scoring, get_scorer_names())
        raise ValueError(f"scoring={scoring!r} is not the name of a scikit-learn scorer.{hint}")
    if model.final_description and is_classifier(predictor) and not isinstance(predictor.classes_, list):
        return ScoredTarget(y, weights, partial(_score_probabilities, scoring), scoring)
    return ScoredTarget(y, weights, check_scoring(predictor, scoring), scoring)


def _score_probabilities(
    name: str, classifier: BaseEstimator, X: NativeTable, y: ColumnLike, sample_weight: Floats | None = None
) -> float:
    """Apply a scorer as `oob_score` does. A label that `classifier` has not seen has probability 0."""
    fitted_schema = list_steps(classifier)[-1].schema_
    schema, y_codes = learn_classes(fitted_schema, y)
    known, (labels,) = fitted_schema.classes[0], schema.classes
    if set(known).isdisjoint(labels):
        raise ValueError(f"y has labels such as {labels[0]!r}, but none of the model's {known[:10]}.")
    classes = sort_labels([*known, *labels])
    codes = {label: code for code, label in enumerate(classes)}
    probabilities = np.zeros((len(y_codes), len(classes)))
    probabilities[:, [codes[label] for label in known]] = classifier.predict_proba(X)
    encoded = np.array([codes[label] for label in labels])[y_codes]
    return apply_named_scorer(name, encoded, probabilities, [classes], sample_weight)


def measure_output_change(model: ExplainedModel, plan: PermutationPlan, weights: Floats | None) -> Floats:
    """Return the mean squared changes of the outputs, which need no target."""
    outputs = model.predict_outputs(model.table)

    def compute_score(table: NativeTable) -> float:
        return -float(
            np.average(((model.predict_outputs(table) - outputs) ** 2).mean(axis=1), weights=weights)
        )

    return plan.measure_decreases(model.table, compute_score)


def measure_held_out(
    estimator: BaseEstimator, table: NativeTable, target: ScoredTarget, plan: PermutationPlan
) -> Floats:
    """Return the decreases of the score of `estimator` on all rows of `table`."""
    return plan.measure_decreases(
        table, partial(target.compute_score, cache_row_predictions(estimator, table))
    )


def measure_out_of_bag(
    model: ExplainedModel, data: TrainingData, target: ScoredTarget, plan: PermutationPlan
) -> Floats:
    """Return the decreases of the score when each row is predicted by the trees that did not draw it."""
    assert model.final_description is not None
    stages, forest, link, _ = model.final_description
    assert isinstance(forest, Forest)

    def predict_outputs(X: FeatureMatrix) -> Floats:
        means = predict_oob(forest, X, data.sampler, model.n_threads)
        return means if link is None else link(means)

    rows = np.flatnonzero(compute_oob_mask(predict_outputs(data.X), data.sampler.weights))
    # As in `oob_score_`, each row of positive weight counts once.
    target = target.take_rows(rows)._replace(weights=None)

    def compute_score(table: NativeTable) -> float:
        outputs = predict_outputs(apply_stages(stages, model.transform_table(table)))[rows]
        return target.compute_score(
            _substitute_predictions(model.predictor, outputs), select_rows(table, rows)
        )

    return plan.measure_decreases(model.table, compute_score)


def measure_cross_fitted(
    model: ExplainedModel, target: ScoredTarget, groups: ColumnLike | None, plan: PermutationPlan
) -> Floats:
    """Return the decreases for clones of the model, on the rows that the evaluation plan holds out."""
    predictor, n_rows = model.predictor, model.table.shape[0]
    if not (is_classifier(predictor) or is_regressor(predictor)):
        raise ValueError(
            f"X has the training rows of the {type(predictor).__name__}, but not with out-of-bag results. "
            "Pass held-out rows, or the arguments of fit in the same order if the forest samples its rows."
        )
    first_output = convert_to_array(target.y).reshape(n_rows, -1)[:, 0]
    y = (
        factorize_column(first_output).codes
        if is_classifier(predictor)
        else convert_times_to_seconds(first_output).astype(np.float64)
    )
    data = SplitData(
        model.encoded_columns, y, is_classifier(predictor), target.weights, encode_groups(groups, n_rows)
    )
    data, _ = apply_inferred_plan(data, infer_times=True)
    # A method finds the copies itself.
    finds_copies = data.has_copies and has_fit_parameter(predictor, "times")
    row_params = {
        "sample_weight": target.weights,
        "groups": None if finds_copies else select_sampling_groups(predictor, data),
    }
    decreases, sizes = [], []
    for train, test in _plan_folds(data, plan.rng):
        estimator = clone(model.build_estimator())
        prefix = f"{estimator.steps[-1][0]}__" if model.transformers else ""
        fit_params = {
            prefix + name: values[train] for name, values in row_params.items() if values is not None
        }
        estimator.fit(select_rows(model.table, train), target.take_rows(train).y, **fit_params)
        # A category that is new to a fold is not new in the user's data.
        with warnings.catch_warnings(action="ignore", category=UnseenCategoryWarning):
            decreases.append(
                measure_held_out(estimator, select_rows(model.table, test), target.take_rows(test), plan)
            )
        sizes.append(len(test))
    return np.asarray(np.average(decreases, axis=0, weights=sizes))


def _plan_folds(data: SplitData, rng: np.random.Generator) -> list[TrainTestSplit]:
    if data.times is not None and (split := split_latest_rows(data)):
        return [split]
    folds = np.where(
        True if data.weights is None else data.weights > 0, assign_folds(data, _FOLD_COUNT, rng), -1
    )
    splits: list[TrainTestSplit] = []
    for fold in np.unique(folds[folds >= 0]):
        if sum(len(split.test) for split in splits) < _SUFFICIENT_TEST_ROWS:
            splits.append(
                TrainTestSplit(np.flatnonzero((folds != fold) & (folds >= 0)), np.flatnonzero(folds == fold))
            )
    if not len(splits[0].train):
        raise ValueError(
            "X has the training rows, which form one group, so none can be held out. Pass new rows."
        )
    return splits


def _substitute_predictions(predictor: BaseEstimator, outputs: Floats) -> BaseEstimator:
    """Return a copy of `predictor` that predicts `outputs` for any input, for any scorer to score."""

    def predict(X: object) -> Array:
        return (
            decode_predictions(predictor, outputs) if isinstance(predictor, BaseTreeModel) else outputs[:, 0]
        )

    def predict_proba(X: object) -> Floats | list[Floats]:
        return outputs if predictor.n_outputs_ == 1 else split_outputs(predictor.forest_, outputs)

    substitute = copy.copy(predictor)
    substitute.predict = predict
    if is_classifier(predictor):
        substitute.predict_proba = predict_proba
    return substitute


def _validate_score(score: object) -> float:
    if not isinstance(score, int | float | np.number) or not np.isfinite(score):
        raise ValueError(
            f"scoring must return one finite number, but it returned {score!r} for the unpermuted rows."
        )
    return float(score)
