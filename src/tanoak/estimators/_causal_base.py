"""The fitted state of a causal forest, and its hooks into the stages of a fit."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Literal, get_args

import numpy as np

from tanoak._engine.inference.effects import (
    N_MOMENTS,
    compute_moments,
    estimate_standard_errors,
    solve_effects,
)
from tanoak._engine.inference.honesty import estimate_leaves
from tanoak._engine.inference.predict import predict_oob
from tanoak._engine.nested_sampling import NestedSampler
from tanoak._engine.sampling import Sampler
from tanoak._model.forest import Criterion, Forest
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats
from tanoak._utils.param_validation import (
    BOOLEAN,
    POSITIVE_INTEGER,
    Constraints,
    allow_integers,
    allow_options,
    allow_reals,
)
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.estimators._average_effect import EffectScores, EffectSummary, EffectTarget, score_effects
from tanoak.estimators._backend import get_backend
from tanoak.estimators._centering import CenteredTarget, NuisanceModel, center_target
from tanoak.estimators._ensemble import BaseTreeEnsemble
from tanoak.estimators._explained_output import ExplainedOutput
from tanoak.estimators._growth import PreparedFit
from tanoak.estimators._parameters import FOREST_CONSTRAINTS, MaxFeatures, Parameters, resolve_max_features
from tanoak.estimators._prediction import get_thread_count, require_fitted
from tanoak.estimators._training_data import TrainingData, read_training_data
from tanoak.estimators._treatment import (
    TreatmentLabels,
    encode_causal_target,
    group_copied_rows,
    split_causal_target,
    validate_treatment_varies,
)

_PER_ROW_ATTRIBUTES = ("sampler_", "oob_standard_error_", "propensity_", "_scores")
_MIN_NUISANCE_TREES, _SCORING_TREES = 50, 200


class BaseCausalForest(BaseTreeEnsemble):
    """The state and hooks of `CausalForest`. Declared on that dataclass, attributes would be parameters."""

    min_samples_leaf: int
    max_features: MaxFeatures | Literal["auto"]
    max_samples: float
    honesty: bool
    honesty_fraction: float
    local_centering: bool

    treatment_labels_: TreatmentLabels
    is_binary_treatment_: bool
    average_effect_: float
    average_effect_standard_error_: float
    overlap_message_: str | None
    oob_prediction_: Floats
    oob_standard_error_: Floats
    propensity_: Floats
    _average_effects: dict[EffectTarget, EffectSummary]
    _scores: EffectScores

    _criterion = Criterion.CAUSAL
    _param_constraints: ClassVar[Constraints] = {
        # A standard error compares at least two pairs of trees.
        "n_estimators": allow_integers(4),
        "min_samples_leaf": POSITIVE_INTEGER,
        "max_features": allow_options("auto") | FOREST_CONSTRAINTS["max_features"],
        "max_samples": allow_reals(0, 0.5, "right"),
        "honesty": BOOLEAN,
        "honesty_fraction": allow_reals(0, 1, "neither"),
        "local_centering": BOOLEAN,
    }

    def encode_training_data(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
    ) -> TrainingData:
        """Encode the arguments of `fit` again, and rebuild the sampler that drew each tree's rows.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The training features, in their original row order.
        y : array-like or dataframe of shape (n_samples, 2)
            The treatment and the outcome.
        sample_weight : array-like of shape (n_samples,), optional
            The weights that were passed to `fit`.
        groups : array-like of shape (n_samples,), optional
            The group labels that were passed to `fit`.

        Returns
        -------
        data : TrainingData
            The encoded `X` and `y`, and the `sampler`. A tree's sample includes the rows of its leaves.
        """
        data = self._read_rows(X, y, sample_weight, groups)
        return super().encode_training_data(
            X, y, sample_weight, data.sampler.groups if groups is None else groups
        )

    def _read_rows(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
    ) -> TrainingData:
        """Encode any rows as `fit` encoded its own."""
        require_fitted(self)
        _, data = read_training_data(self, self.seed_, self.schema_, X, y, sample_weight, groups, 0.0)
        return self._group_copies(data)

    def _group_copies(self, data: TrainingData) -> TrainingData:
        """Sample a row with its copies, which would otherwise choose its splits and predict its outcome."""
        sampler = data.sampler
        if sampler.groups is not None or (groups := group_copied_rows(data)) is None:
            return data
        return data._replace(sampler=self._build_sampler(sampler.seed, data.y, sampler.weights, groups, 0.0))

    def _get_fit_parameters(self) -> Parameters:
        overrides = {"bootstrap": True, "replace": False, "max_samples": 1, "max_features": None}
        # Each child needs `min_samples_leaf` rows on both sides of the mean treatment.
        return {**super()._get_fit_parameters(), **overrides, "min_samples_split": 4 * self.min_samples_leaf}

    def _encode_target(self, schema: Schema | None, y: ColumnLike) -> tuple[Schema, Array]:
        if schema is None:
            return super()._encode_target(schema, y)
        treatment, outcome = split_causal_target(y)
        return schema, encode_causal_target(treatment, outcome, self.treatment_labels_)

    def _validate_training_data(self, data: TrainingData, y: ColumnLike) -> None:
        validate_treatment_varies(data)

    def _build_sampler(
        self, seed: int, y: Array, weights: Floats | None, groups: ColumnLike | None, min_oob_fraction: float
    ) -> Sampler:
        # This sampler of one unit only encodes the groups and counts the units.
        base = super()._build_sampler(seed, y, weights, groups, min_oob_fraction)
        n_units = int(base.sampling_table.stratum_offsets[-1])
        if (sample_size := int(self.max_samples * n_units)) < 2:
            raise ValueError(
                f"max_samples={self.max_samples} of {n_units} {'rows' if groups is None else 'groups'} is "
                f"{sample_size} for each tree, but a causal tree needs at least 2."
            )
        return NestedSampler(
            seed, len(y), (sample_size,), weights=weights, groups=base.groups, outer_sizes=(n_units // 2,)
        )

    def _create_nuisance_model(self, schema: Schema, data: TrainingData) -> NuisanceModel:
        n_trees = max(_MIN_NUISANCE_TREES, self.n_estimators // 4) if self.local_centering else 0
        max_features = _resolve_max_features(self.max_features, schema)
        return NuisanceModel(data, schema, n_trees, max_features, get_thread_count(self))

    def _grow_causal_trees(self, prepared: PreparedFit, centered: CenteredTarget) -> Forest:
        """Choose each tree's splits with one part of its sample, and fill its leaves with the other."""
        data, threads = prepared.data, get_thread_count(self)
        sampler = splitting_sampler = _get_sampler(data)
        if self.honesty:
            size = min(max(1, int(self.honesty_fraction * sampler.sample_size)), sampler.sample_size - 1)
            splitting_sampler = sampler.create_inner_sampler(size)

        def select_leaf_rows(trees: range) -> Bools:
            is_in_sample = sampler.mark_rows(trees)
            return is_in_sample & ~splitting_sampler.mark_rows(trees) if self.honesty else is_in_sample

        params = replace(
            prepared.grower.params, max_features=_resolve_max_features(self.max_features, prepared.schema)
        )
        y = np.column_stack([centered.treatment, centered.outcome]) * (centered.weights > 0)[:, None]
        y = np.ldexp(y, -np.frexp(np.abs(y).max(axis=0))[1])
        mask = data.nonzero_weight_mask
        ranked_data = get_backend("cpu").rank_features(prepared.schema, data.X, y, mask, params, threads)
        grower = replace(prepared.grower, ranked_data=ranked_data, params=params, sampler=splitting_sampler)
        forest = self._grow_trees(grower, 0)
        moments = compute_moments(centered.treatment, centered.outcome, centered.weights)
        return estimate_leaves(forest, data.X, moments, select_leaf_rows, threads)

    def _compute_fitted_attributes(self, data: TrainingData) -> None:
        sampler, threads = _get_sampler(data).create_pair_sampler(), get_thread_count(self)
        means = predict_oob(self.forest_, data.X, sampler, threads)
        self.oob_prediction_ = solve_effects(means)
        self.oob_standard_error_ = estimate_standard_errors(self.forest_, data.X, means, threads, sampler)

    def _get_explained_output(self) -> ExplainedOutput:
        require_fitted(self)
        return ExplainedOutput(self.forest_, ["effect"], lambda means: solve_effects(means)[:, None])

    def _prepare_scoring(
        self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None, groups: ColumnLike | None
    ) -> tuple[Floats, Callable[..., float]]:
        """Return the centered `y`, whose columns are the treatment and the outcome, and its scorer."""
        data = self._read_rows(X, y, sample_weight, groups)
        validate_treatment_varies(data)
        # With a fixed seed and size, models that are compared on these rows get the same centering.
        data = data._replace(
            sampler=replace(data.sampler, seed=0, sample_sizes=_get_sampler(data).outer_sizes)
        )
        max_features, threads = _resolve_max_features("auto", self.schema_), get_thread_count(self)
        centered = center_target(NuisanceModel(data, self.schema_, _SCORING_TREES, max_features, threads))
        return np.column_stack([centered.treatment, centered.outcome]), score_effects

    def _get_saved_state(self) -> dict[str, object]:
        state = super()._get_saved_state()
        return {name: value for name, value in state.items() if name not in _PER_ROW_ATTRIBUTES}

    def _validate_loaded_state(self) -> None:
        super()._validate_loaded_state()
        if self.forest_.value_width != N_MOMENTS:
            raise ValueError(f"its leaves have {self.forest_.value_width} values, not {N_MOMENTS}")
        if self.treatment_labels_ is not None and [*map(type, self.treatment_labels_)] != [str, str]:
            raise ValueError(f"treatment_labels_={self.treatment_labels_!r} is not a pair of strings")
        for target, summary in self._average_effects.items():
            if target not in get_args(EffectTarget) or [*map(type, summary)] != [float, float, int]:
                raise ValueError(f"its average effect for target={target!r} is invalid")


def _get_sampler(data: TrainingData) -> NestedSampler:
    assert isinstance(data.sampler, NestedSampler)
    return data.sampler


def _resolve_max_features(max_features: MaxFeatures | Literal["auto"], schema: Schema) -> int:
    n_features = len(schema.columns)
    if max_features == "auto":
        return min(n_features, math.ceil(math.sqrt(n_features) + 20))
    return resolve_max_features(max_features, n_features)
