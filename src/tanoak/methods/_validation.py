"""Estimate the score of a whole procedure, including its model selection."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from tanoak._evaluation.splitters import (
    CustomCV,
    TrainTestSplit,
    assign_folds,
    plan_splits,
    run_custom_cv,
    split_latest_rows,
)
from tanoak._utils.arrays import Floats
from tanoak._utils.param_validation import is_integer
from tanoak.methods._base import HeldOutOutputs, MethodData

type MethodCV = Literal["auto"] | int | CustomCV

N_FOLDS = 5
#: With this many held-out rows, the standard error of an accuracy is about 0.01 or less.
SUFFICIENT_TEST_ROWS = 2000


def make_folds(cv: MethodCV, data: MethodData, rng: np.random.Generator) -> list[TrainTestSplit]:
    """Resolve `cv` into splits.

    "auto" holds out the latest rows if there is a time order, and otherwise omits the folds after the first
    `SUFFICIENT_TEST_ROWS` rows.
    """
    is_auto = isinstance(cv, str)
    if not is_auto and not is_integer(cv):
        return run_custom_cv(cv, data.X.table, data)
    if data.times is not None:
        return list(filter(None, [split_latest_rows(data)]) if is_auto else plan_splits(cv, data, 0).splits)
    folds = assign_folds(data, int(cv) if is_integer(cv) else N_FOLDS, rng)
    sizes = np.bincount(folds)
    if len(sizes) < 2:
        return []
    count = 1 + np.count_nonzero(sizes.cumsum()[:-1] < SUFFICIENT_TEST_ROWS) if is_auto else len(sizes)
    return [TrainTestSplit(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]


def compute_error_gram(errors: Floats, weights: Floats | None) -> Floats:
    """Return the Gram matrix `G` of `errors`, which has shape (n_candidates, n_rows, n_outputs).

    A blend with candidate weights `w` has the squared error `w @ G @ w`.
    """
    flat = (errors if weights is None else errors * np.sqrt(weights)[:, None]).reshape(len(errors), -1)
    gram: Floats = flat @ flat.T
    return gram


def cross_fit_blend(
    outputs: Floats,
    data: MethodData,
    fit_weights: Callable[[Floats], Floats],
    rng: np.random.Generator,
    scored_outputs: Floats | None = None,
) -> tuple[Floats, HeldOutOutputs]:
    """Fit blend weights to the held-out `outputs` of the candidates, and return them with the blend.

    `fit_weights` maps the error Gram matrix of `scored_outputs`, by default `outputs`, to weights. To avoid
    selection bias, each fold of the rows is blended with weights that were fitted on the other folds.
    """
    has_outputs = ~np.isnan(outputs[:, :, 0]).any(axis=0)
    folds = np.where(has_outputs, assign_folds(data, N_FOLDS, rng), -1)
    fold_indices = [np.flatnonzero(folds == fold) for fold in range(N_FOLDS)]
    targets, weights = data.build_target_matrix(), data.weights
    scored = outputs if scored_outputs is None else scored_outputs
    grams = [
        compute_error_gram(scored[:, rows] - targets[rows], None if weights is None else weights[rows])
        for rows in fold_indices
    ]
    blended = np.full(targets.shape, np.nan)
    for fold, rows in enumerate(fold_indices):
        train_gram = np.sum(grams[:fold] + grams[fold + 1 :], axis=0)
        blended[rows] = np.tensordot(fit_weights(train_gram), outputs[:, rows], axes=1)
    return fit_weights(np.sum(grams, axis=0)), HeldOutOutputs(data, blended)


def select_best_candidate(gram: Floats) -> Floats:
    """Return one-hot blend weights for the candidate with the lowest squared error."""
    weights: Floats = np.eye(len(gram))[gram.diagonal().argmin()]
    return weights
