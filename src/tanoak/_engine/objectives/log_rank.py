"""The log-rank statistic of right-censored times. `y` is (time, event), so a node's rows are in time order.

At a time with a weight `d` of events among a weight `Y` at risk, the hazard is `d / Y` and the hypergeometric
variance is proportional to `w = d * (Y - d) / (Y - 1)`. Summing over the times up to its own, a row has

    residual = weight * (event - sum(d / Y)),   linear = sum(w / Y),   quadratic = sum(w / Y**2).
"""

import math
from typing import Self

import numpy as np

from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.growth.state import GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.splitting.log_rank_search import (
    LogRankWorkspace,
    allocate_log_rank_workspace,
    search_log_rank,
)
from tanoak._evaluation.survival import estimate_hazards
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.simd import select_lanes
from tanoak._utils.arrays import Array, Int32s

#: The rounding error of a split's variance, relative to the sum of the linear terms.
_VARIANCE_TOLERANCE = 1e-13


class LogRankObjective(Objective):
    """The gain is the chi-squared statistic of the log-rank test between the two sides.

    The leaves that growth stores are placeholders for those of `inference.survival_curves`.
    """

    has_derived_values = True

    #: Per training row, twice the rank of its time, plus 1 for an event.
    outcome_codes: Int32s
    workspace: LogRankWorkspace

    @classmethod
    def derive_targets(cls, y: Array) -> Array:
        """Return the log-rank scores, so that categories are ordered by their excess of events."""
        time, event = y.T
        times, hazards = estimate_hazards(time, event)
        scores: Array = event - hazards.cumsum()[np.searchsorted(times, time)]
        return scores[:, None]

    @classmethod
    def allocate_scratch(cls, training: TrainingSet) -> Self:
        time, event = training.raw_targets.T
        codes = 2 * np.cumsum(np.diff(time, prepend=time[0]) > 0) + event
        return cls(outcome_codes=codes.astype(np.int32), workspace=allocate_log_rank_workspace(len(codes)))

    @jit_inline
    def is_pure(self, builder: TreeBuilder, first_row: int, last_row: int) -> bool:
        return bool(self.outcome_codes[first_row] == self.outcome_codes[last_row])

    @jit_function
    def prepare_node(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> None:
        node, workspace, weights = builder.node, self.workspace, builder.statistics.weights
        self._compute_increments(builder, self._load_weights(builder))
        hazard = linear = quadratic = total = 0.0
        for i in range(node.count):
            hazard += workspace.residuals[i]
            linear += workspace.linear[i]
            quadratic += workspace.quadratic[i]
            total += weights[i] * linear
            workspace.residuals[i] = weights[i] * ((self.outcome_codes[node.rows[i]] & 1) - hazard)
            workspace.linear[i], workspace.quadratic[i], workspace.row_indices[i] = linear, quadratic, i
        workspace.min_variance = _VARIANCE_TOLERANCE * total
        node.gain_scale, node.tie_tolerance = 1.0, 1e-20 * total
        if total == 0:
            # No split has a variance, as in a node without events, so the node stops drawing features.
            node.gain_upper_bound = -math.inf

    @jit_inline
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        return search_log_rank(builder, self.workspace, low, high)

    @jit_inline
    def _load_weights(self, builder: TreeBuilder) -> float:
        """Fill `RowStatistics.weights`, and return the weight that counts as one subject in `Y - 1`.

        For real-valued weights that is the lowest, so that their scale changes no split.
        """
        node, real_weights, unit_weight = builder.node, builder.in_bag.real_weights, math.inf
        for i in range(node.count):
            weight = real_weights[node.rows[i]] if len(real_weights) else 1.0
            builder.statistics.weights[i], unit_weight = (
                node.draw_counts[i] * weight,
                min(unit_weight, weight),
            )
        return unit_weight

    @jit_inline
    def _compute_increments(self, builder: TreeBuilder, unit_weight: float) -> None:
        """Give the first row of each time that time's increments of the three sums, and the others zeros."""
        node, workspace, weights = builder.node, self.workspace, builder.statistics.weights
        at_risk, tied_events, code = 0.0, 0.0, self.outcome_codes[node.rows[node.count - 1]]
        for i in range(node.count - 1, -1, -1):
            earlier_code = self.outcome_codes[node.rows[max(i - 1, 0)]]
            at_risk += weights[i]
            tied_events += weights[i] * (code & 1)
            is_first = (i == 0) | (earlier_code >> 1 != code >> 1)
            events = select_lanes(is_first, tied_events, 0.0)
            tied_events, code, hazard = (
                select_lanes(is_first, 0.0, tied_events),
                earlier_code,
                events / at_risk,
            )
            linear = select_lanes(
                at_risk > unit_weight, hazard * (at_risk - events) / (at_risk - unit_weight), 0.0
            )
            workspace.residuals[i], workspace.linear[i], workspace.quadratic[i] = (
                hazard,
                linear,
                linear / at_risk,
            )
