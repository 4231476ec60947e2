"""The gradient criterion of a causal tree (Athey, Tibshirani and Wager, 2019).

A node's effect is the slope of the outcome on the treatment. A row's *pseudo-outcome* is its influence on
that slope, so a split that separates high from low pseudo-outcomes separates high from low effects.
"""

from typing import Self

import numpy as np

from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.tie_breaking import FORBIDDEN
from tanoak._engine.splitting.effect_split import (
    HIGH_COUNT,
    LOW_COUNT,
    POSITIVE_PART,
    PSEUDO_OUTCOME,
    SQUARED_TREATMENT,
    TREATMENT,
    WEIGHT,
    EffectWorkspace,
    allocate_effect_workspace,
    search_effect_split,
)
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, store_lanes, to_float_lanes
from tanoak._utils.arrays import Array, Floats

#: Pseudo-outcomes whose squares are below this fraction of the product of the variances are rounding error.
_NEGLIGIBLE_SQUARES = 1e-22


class CausalObjective(Objective):
    """`y` has two columns of about unit scale: the treatment and the outcome.

    Leaves get placeholder values, which `inference.honesty` replaces.
    """

    #: Row by row, the treatment and the outcome.
    raw_targets: Floats
    workspace: EffectWorkspace
    is_splittable: bool = False

    has_derived_values = True

    @classmethod
    def derive_targets(cls, y: Array) -> Array:
        """Return the pseudo-outcomes of the whole table, so that categories are ordered by their effects."""
        centered = y - y.mean(axis=0)
        treatment, outcome = (centered / np.abs(centered).max(axis=0).clip(min=np.finfo(float).tiny)).T
        slope = (treatment * outcome).sum() / max((treatment * treatment).sum(), 1.0)
        return np.asarray(treatment * (outcome - slope * treatment))[:, None]

    @classmethod
    def allocate_scratch(cls, training: TrainingSet) -> Self:
        """Return one thread's instance."""
        workspace = allocate_effect_workspace(training.columns.n_rows)
        return cls(raw_targets=np.ascontiguousarray(training.raw_targets, np.float64), workspace=workspace)

    @jit_inline
    def is_pure(self, builder: TreeBuilder, first_row: int, last_row: int) -> bool:
        # The rows are sorted by treatment, and a constant treatment has no slope.
        return bool(self.raw_targets[2 * first_row] == self.raw_targets[2 * last_row])

    @jit_inline
    def relabel_rows(self, builder: TreeBuilder) -> None:
        builder.node.n_statistics, builder.statistics.mean[0] = 0, 0.0

    @jit_inline
    def prepare_node(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> None:
        self.compute_row_statistics(builder)
        self.is_splittable = self._fill_workspace(builder)
        if not self.is_splittable:
            # No further feature is drawn once the best gain reaches the bound.
            builder.node.gain_upper_bound = 2 * FORBIDDEN

    @jit_inline
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        if not self.is_splittable:
            return FORBIDDEN, NONE
        return search_effect_split(builder, self.workspace, low, high)

    @jit_function
    def _fill_workspace(self, builder: TreeBuilder) -> bool:
        """Compute the sums of each row and of the node, and return whether a split can be valid."""
        node, workspace, inverse_weight = builder.node, self.workspace, 1 / builder.node.weight
        mean_treatment = mean_outcome = 0.0
        for i in range(node.count):
            weight = builder.statistics.weights[i] * inverse_weight
            mean_treatment += weight * self.raw_targets[2 * node.rows[i]]
            mean_outcome += weight * self.raw_targets[2 * node.rows[i] + 1]
        treatment_variance = outcome_variance = covariance = 0.0
        for i in range(node.count):
            weight, sums = builder.statistics.weights[i] * inverse_weight, workspace.rows[i * SIMD_WIDTH :]
            treatment = self.raw_targets[2 * node.rows[i]] - mean_treatment
            outcome = self.raw_targets[2 * node.rows[i] + 1] - mean_outcome
            store_lanes(sums, 0, 0)
            sums[WEIGHT], sums[TREATMENT] = weight, weight * treatment
            sums[SQUARED_TREATMENT] = weight * treatment * treatment
            sums[LOW_COUNT], sums[HIGH_COUNT] = treatment < 0, treatment >= 0
            sums[PSEUDO_OUTCOME] = weight * treatment * outcome
            treatment_variance += sums[SQUARED_TREATMENT]
            outcome_variance += weight * outcome * outcome
            covariance += sums[PSEUDO_OUTCOME]
        slope = covariance / treatment_variance
        for i in range(node.count):
            sums = workspace.rows[i * SIMD_WIDTH :]
            sums[PSEUDO_OUTCOME] -= slope * sums[SQUARED_TREATMENT]
            sums[POSITIVE_PART] = max(sums[PSEUDO_OUTCOME], 0.0)
        totals = to_float_lanes(0)
        for i in range(node.count):
            totals += load_lanes(workspace.rows, i * SIMD_WIDTH)
        store_lanes(workspace.totals, 0, totals)
        node.gain_scale, node.tie_tolerance = 1.0, _NEGLIGIBLE_SQUARES * treatment_variance * outcome_variance
        has_rows = (
            min(workspace.totals[LOW_COUNT], workspace.totals[HIGH_COUNT]) >= 2 * builder.params.min_rows
        )
        return bool(has_rows and workspace.totals[POSITIVE_PART] ** 2 > node.tie_tolerance)
