"""Local centering: remove from the treatment and the outcome what the features predict, and check overlap."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from tanoak._engine.data.dataset import TrainingSet, rank_table
from tanoak._engine.growth.forest_builder import grow_forest
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.inference.predict import predict_oob
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import LEAF, Criterion
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Floats
from tanoak._utils.text import format_count
from tanoak._utils.typing import ColumnLike
from tanoak.estimators._training_data import TrainingData

#: The minimum leaf sizes of the two forests that estimate an expected value.
_LEAF_SIZES = (5, 40)
#: Overlap is poor where an arm's probability is below this fraction of its overall one, such as 5% of 50%,
_MIN_PROBABILITY_RATIO = 0.1
#: or where a continuous treatment keeps less than this fraction of its variance.
_MIN_VARIANCE_RATIO = 0.05
#: Fewer rows of poor overlap than this fraction can be noise of the estimates.
_MAX_POOR_FRACTION = 0.01
#: Fewer rows of one treatment cannot show the variance of its outcomes.
_MIN_ARM_SIZE = 10
#: Doubly robust scores divide by a variance, which is kept above this fraction of its mean.
_VARIANCE_FLOOR = 0.04


class CenteredTarget(NamedTuple):
    """The treatment and the outcome less their expected values given the features. Arrays are per row."""

    treatment: Floats
    outcome: Floats
    #: The probability of the higher of two treatments, or the expected value of a continuous one.
    propensity: Floats
    #: Whether a row has the higher of two treatments; None for a continuous one.
    is_treated: Floats | None
    #: The sample weights, scaled to a maximum of 1.
    weights: Floats


@dataclass(frozen=True)
class NuisanceModel:
    """Estimates expected values given the features, from trees that did not see the row."""

    data: TrainingData
    schema: Schema
    #: The number of trees for one target. 0 ignores the features.
    n_trees: int
    max_features: int
    threads: int

    def predict_expected(self, target: Floats, stream: int) -> Floats:
        """Return out-of-bag estimates of `target`. Each `stream` has its own random numbers.

        A forest shrinks a strong signal, which leaves confounding, and adds noise to a weak one, which
        inflates inverse propensities. Regressing `target` on a fine and a coarse forest corrects both.
        """
        weights = get_row_weights(self.data)
        is_used = weights > 0
        mean, scale = compute_mean(target, weights), np.ptp(target[is_used])
        if not self.n_trees or not scale:
            return np.full(len(target), mean)
        deviations = np.where(is_used, target - mean, 0.0) / scale
        predictions = self._predict_out_of_bag(deviations, stream)
        centered = predictions - [compute_mean(column, weights) for column in predictions.T]
        row_scales = np.sqrt(weights[is_used])
        coefficients = nnls(centered[is_used] * row_scales[:, None], deviations[is_used] * row_scales)[0]
        # The clip keeps a probability in [0, 1].
        bounds = predictions[is_used].min(), predictions[is_used].max()
        return np.asarray(mean + scale * (centered * coefficients).sum(axis=1).clip(*bounds))

    def describe_treatment_predictor(self) -> str:
        """Return a sentence that names the feature whose best split explains most of the treatment."""
        training = self._rank_table(np.ascontiguousarray(self.data.y[:, 0]))
        params = TreeParams(Criterion.SQUARED_ERROR, len(self.schema.columns), max_depth=1)
        sampler = Sampler(0, len(self.data.y), None, False, self.data.sampler.weights)
        feature = grow_forest(training, params, sampler, range(1), 1).arrays.feature[0]
        return "" if feature == LEAF else f" The treatment depends most on {self.schema.names[feature]!r}."

    def _rank_table(self, target: Floats) -> TrainingSet:
        mask = self.data.nonzero_weight_mask
        return rank_table(self.data.X, self.schema.category_counts, target, (), self.threads, mask)

    def _predict_out_of_bag(self, target: Floats, stream: int) -> Floats:
        """Return one column for each of `_LEAF_SIZES`."""
        X, base, threads = self.data.X, self.data.sampler, self.threads
        training = self._rank_table(target)
        sample_sizes = tuple(-(-size // 2) for size in base.sample_sizes or ())
        columns = []
        for index, leaf_size in enumerate(_LEAF_SIZES):
            seed = base.seed + ((1 + stream * len(_LEAF_SIZES) + index) << 32)
            sampler = Sampler(seed, base.n_rows, sample_sizes, False, base.weights, groups=base.groups)
            params = TreeParams(Criterion.SQUARED_ERROR, self.max_features, min_samples_leaf=leaf_size)
            forest = grow_forest(training, params, sampler, range(self.n_trees // len(_LEAF_SIZES)), threads)
            columns.append(predict_oob(forest, X, sampler, threads)[:, 0])
        return np.nan_to_num(np.column_stack(columns))


def get_row_weights(data: TrainingData) -> Floats:
    """Return the sample weights, scaled to a maximum of 1."""
    weights = data.sampler.weights
    return np.ones(len(data.y)) if weights is None else weights / weights.max()


def compute_mean(values: Array, weights: Floats) -> float:
    """Return the weighted mean, which rows of zero weight do not change even by rounding."""
    return float(np.average(values[weights > 0], weights=weights[weights > 0]))


def center_target(nuisance: NuisanceModel, propensity: ColumnLike | None = None) -> CenteredTarget:
    """Center the two columns of `nuisance.data.y`. `propensity` replaces the estimate for the treatment."""
    treatment, outcome = np.ascontiguousarray(nuisance.data.y.T)
    weights = get_row_weights(nuisance.data)
    observed = treatment[weights > 0]
    low, high = observed.min(), observed.max()
    is_treated = (treatment == high).astype(np.float64) if np.isin(observed, (low, high)).all() else None
    target, scale = (treatment, 1.0) if is_treated is None else (is_treated, high - low)
    if propensity is None:
        expected = nuisance.predict_expected(target, 0)
    else:
        expected = _validate_propensity(propensity, len(target), is_treated is not None)
    residuals = (target - expected) * scale
    if np.abs(residuals[weights > 0]).max() <= 1e-12 * (high - low):
        raise ValueError(
            "There is no overlap: the features determine the treatment, so no two comparable rows differ "
            f"in it.{nuisance.describe_treatment_predictor()} Drop any feature that encodes the treatment."
        )
    outcome = outcome - nuisance.predict_expected(outcome, 1)
    return CenteredTarget(residuals, outcome, expected, is_treated, weights)


def estimate_treatment_variances(centered: CenteredTarget, nuisance: NuisanceModel) -> Floats:
    """Return the variance of each row's treatment given its features."""
    if centered.is_treated is None:
        variances = nuisance.predict_expected(centered.treatment**2, 2)
    else:
        treatment_range = np.ptp(nuisance.data.nonzero_weight_y[:, 0])
        variances = centered.propensity * (1 - centered.propensity) * treatment_range**2
    return variances.clip(min=_VARIANCE_FLOOR * compute_mean(variances, centered.weights))


def describe_poor_overlap(centered: CenteredTarget, nuisance: NuisanceModel, variances: Floats) -> str | None:
    """Return a message if the features nearly determine the treatment of a part of the rows."""
    treatment, weights = nuisance.data.y[:, 0], centered.weights
    if centered.is_treated is None:
        variance = compute_mean((treatment - compute_mean(treatment, weights)) ** 2, weights)
        is_poor = variances < _MIN_VARIANCE_RATIO * variance
        evidence = f"the features explain over {1 - _MIN_VARIANCE_RATIO:.0%} of the variance of the treatment"
    elif (arm_size := np.unique(treatment[weights > 0], return_counts=True)[1].min()) < _MIN_ARM_SIZE:
        return (
            f"Poor overlap: one of the two treatments has only {format_count(int(arm_size), 'row')}, so the "
            "effects and their standard errors are unreliable."
        )
    else:
        rate = compute_mean(centered.is_treated, weights)
        low, high = _MIN_PROBABILITY_RATIO * rate, 1 - _MIN_PROBABILITY_RATIO * (1 - rate)
        is_poor = (centered.propensity < low) | (centered.propensity > high)
        evidence = f"the probability of treatment is below {low:.3g} or above {high:.3g}"
    if (fraction := compute_mean(is_poor, weights)) < _MAX_POOR_FRACTION:
        return None
    return (
        f"Poor overlap: for {fraction:.0%} of the rows, {evidence}. The effects of such rows are "
        "extrapolated, so they and the average effect may be far outside their intervals. Drop those rows, "
        f"or use estimate_average_effect(target='overlap').{nuisance.describe_treatment_predictor()}"
    )


def _validate_propensity(propensity: ColumnLike, n_rows: int, is_binary: bool) -> Floats:
    try:
        values = np.array(np.broadcast_to(np.asarray(propensity, np.float64), n_rows))
    except (TypeError, ValueError):
        raise ValueError(
            f"propensity must be a number, or one number for each of the {n_rows:,} rows."
        ) from None
    if not (is_valid := (values > 0) & (values < 1) if is_binary else np.isfinite(values)).all():
        expected = "a probability in (0, 1) for a binary treatment" if is_binary else "finite"
        row = is_valid.argmin()
        raise ValueError(f"propensity must be {expected}, but it is {values[row]:g} in row {row} (0-based).")
    return values
