"""Estimate how well an imputer predicts each feature."""

import warnings
from typing import NamedTuple

import numpy as np

from tanoak._evaluation.oob import compute_oob_score, get_oob_outputs
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.typing import TableLike
from tanoak.analysis.imputer import ForestImputer
from tanoak.estimators._sampling import draw_seed
from tanoak.tables.encoding import EncodedMatrix, encode_features, encode_target

_MIN_USEFUL_SKILL = 0.05
_MAX_UNEXPLAINED_FRACTION = 1 / 3


class ImputationQuality(NamedTuple):
    """The out-of-bag score of one feature's observed values. Model files store it as a list."""

    #: "r2" or "accuracy".
    metric: str
    score: float
    #: The score of the mean or the most frequent category.
    baseline: float
    missing_fraction: float

    @property
    def skill(self) -> float:
        """The fraction of a constant's error that the forest removes; 0 if none, or without a score."""
        return (self.score - self.baseline) / (1 - self.baseline) if self.score > self.baseline else 0.0

    @property
    def is_predictable(self) -> bool:
        """Whether the other features predict this one better than a constant does."""
        return self.skill >= _MIN_USEFUL_SKILL

    @property
    def is_fillable(self) -> bool:
        """Whether the missing fraction, discounted by the skill, is small enough to impute by default."""
        return self.missing_fraction * (1 - self.skill) <= _MAX_UNEXPLAINED_FRACTION


def estimate_imputation_quality(imputer: ForestImputer, X: TableLike) -> dict[str, ImputationQuality]:
    """Score each feature that the fitted `imputer` has a forest for, on its training data `X`."""
    matrix = np.array(encode_features(imputer.schema_, X), np.float64)
    rng = np.random.default_rng(draw_seed(imputer.random_state))
    # Selected predictors look better on the rows that selected them, so only the other rows are scored.
    selection_rng = rng.spawn(1)[0]
    is_scored = selection_rng.permutation(len(matrix)) % 2 == 0
    predictors = imputer._select_predictors(matrix[~is_scored], selection_rng)
    is_scored |= predictors is None
    return {
        imputer.schema_.names[j]: _score_feature(imputer, matrix, j, predictors, is_scored, rng)
        for j in sorted(imputer.forests_)
    }


def _score_feature(
    imputer: ForestImputer,
    matrix: Floats,
    feature: int,
    predictors: Array | None,
    is_scored: Bools,
    rng: np.random.Generator,
) -> ImputationQuality:
    """The imputer's own forests cannot be scored: their inputs were imputed from the value to predict."""
    is_missing, codes = np.isnan(matrix[:, feature]), imputer.class_codes_.get(feature)
    rows = rng.permutation(np.flatnonzero(~is_missing))[: imputer.max_rows]
    (X, columns), y = imputer._extract_predictors(matrix, rows, feature, predictors), matrix[rows, feature]
    if is_missing.any():
        # Hide the values that tend to be missing together with this feature.
        patterns = matrix[np.ix_(rng.choice(np.flatnonzero(is_missing), len(rows)), columns)]
        X.table[np.isnan(patterns) & (columns != feature)] = np.nan
    # A category that the imputer never predicts counts as an error.
    is_used = np.full(len(y), True) if codes is None else np.isin(y, codes)
    score = np.nan
    if len(np.unique(y[is_used])) > 1:
        model = imputer._create_forest(codes is not None, rng).set_params(oob_score=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*never out of bag")
            model.fit(EncodedMatrix(X.table[is_used], X.schema), y[is_used])
        target, outputs = encode_target(model.schema_, y[is_used]), get_oob_outputs(model)
        assert outputs is not None
        outputs, weights = outputs.reshape(len(target), -1), is_scored[rows[is_used]]
        score = compute_oob_score(target, outputs, model.schema_.classes, weights) * is_used.mean()
    baseline = 0 if codes is None else np.bincount(y.astype(np.intp)).max() / len(y)
    return ImputationQuality(
        "r2" if codes is None else "accuracy", float(score), float(baseline), float(is_missing.mean())
    )
