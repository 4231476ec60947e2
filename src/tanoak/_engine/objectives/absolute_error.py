"""Absolute error, whose gain needs medians and so does not follow from sums.

The rows are in a doubly linked list in target order. Removing them one at a time moves the median by about
one step, which gives the error of every prefix in linear time.
"""

from typing import Self

import numpy as np

from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.data.sorting import sort_by_key
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.constraints import (
    are_sides_large_enough,
    get_monotonic_direction,
    is_monotonic_split,
)
from tanoak._engine.objectives.relabeling import get_target
from tanoak._engine.objectives.tie_breaking import is_higher_gain
from tanoak._engine.splitting.sorted_scan import sort_by_rank
from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.intrinsics import to_sort_key
from tanoak._utils.arrays import Floats, Int32s

#: A weight within this relative tolerance of half the total counts as exactly half.
_HALF_TOLERANCE = 1e-12


class AbsoluteErrorObjective(Objective):
    """Leaves predict the weighted median."""

    #: Per output, the node's rows in the order of that output; and the inverse of one such order.
    target_orders: Int32s
    positions: Int32s
    #: The linked list, over positions in a target order.
    previous: Int32s
    following: Int32s
    #: For each side, (error, median) by the number of rows on the left.
    side_errors: Floats
    #: The midpoint of the two medians of the best split so far.
    median_midpoint: float = 0.0

    @classmethod
    def allocate_scratch(cls, training: TrainingSet) -> Self:
        size = training.columns.n_rows + 1
        positions, previous, following = np.empty((3, size), np.int32)
        orders, errors = np.empty(size * training.targets.n_outputs, np.int32), np.empty(4 * size)
        return cls(
            target_orders=orders,
            positions=positions,
            previous=previous,
            following=following,
            side_errors=errors,
        )

    @jit_inline
    def prepare_node(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> None:
        for output in range(builder.targets.n_outputs):
            self._sort_by_target(builder, output)
        self.compute_row_statistics(builder)

    @jit_function
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        sort_by_rank(builder, self)
        count, ranks, rows = builder.node.count, builder.sorter.keys, builder.sorter.items
        left, right = self.side_errors, self.side_errors[2 * count + 2 :]
        for i in range(4 * count + 4):
            self.side_errors[i] = 0.0
        for output in range(builder.targets.n_outputs):
            for step in range(-1, 2, 2):
                self._add_side_errors(builder, output, step, left if step < 0 else right)
        gain, split_rank, left_weight = builder.best.gain, NONE, 0.0
        direction = get_monotonic_direction(builder, feature)
        for i in range(1, count):
            left_weight += builder.statistics.weights[rows[i - 1]]
            candidate = max(right[0] - left[2 * i] - right[2 * i], 0.0)
            if (
                ranks[i - 1] != ranks[i]
                and is_higher_gain(builder.node, candidate, gain)
                and are_sides_large_enough(builder, float(i), left_weight)
                and (
                    not direction or is_monotonic_split(builder, direction, left[2 * i + 1], right[2 * i + 1])
                )
            ):
                gain, split_rank = candidate, ranks[i - 1]
                self.median_midpoint = (left[2 * i + 1] + right[2 * i + 1]) / 2
        return gain, split_rank

    @jit_inline
    def compute_child_bound(self, builder: TreeBuilder, split_rank: int, direction: int) -> float:
        return self.median_midpoint

    @jit_function
    def estimate_output(self, builder: TreeBuilder, output: int) -> tuple[float, float]:
        node, weights, order = builder.node, builder.statistics.weights, self._sort_by_target(builder, output)
        i, cumulative = 0, weights[order[0]]
        while 2 * cumulative < node.weight * (1 - _HALF_TOLERANCE):
            i += 1
            cumulative += weights[order[i]]
        median, error = get_target(builder, order[i], output), 0.0
        if 2 * cumulative <= node.weight * (1 + _HALF_TOLERANCE):
            median += (get_target(builder, order[i + 1], output) - median) / 2
        for row in range(node.count):
            error += weights[row] * abs(get_target(builder, row, output) - median)
        return median, error / node.weight

    @jit_function
    def _sort_by_target(self, builder: TreeBuilder, output: int) -> Int32s:
        """Store and return the order of the node's rows under one output. They already follow the first."""
        sorter, count = builder.sorter, builder.node.count
        for i in range(count):
            sorter.keys[i], sorter.items[i] = to_sort_key(get_target(builder, i, output)), i
        if output:
            sort_by_key(sorter, count)
        order = self.target_orders[output * count :]
        for i in range(count):
            order[i] = sorter.items[i]
        return order

    @jit_function
    def _add_side_errors(self, builder: TreeBuilder, output: int, step: int, results: Floats) -> None:
        """Remove rows from one end of the sorter's order, and record the (error, median) of the rest."""
        node, statistics, stride = builder.node, builder.statistics, builder.targets.n_outputs
        weights, contributions = statistics.weights, statistics.contributions[output:]
        # `end` is the list's sentinel.
        previous, following, end = self.previous, self.following, node.count
        order = self.target_orders[output * end :]
        for i in range(end):
            previous[i], following[i], self.positions[order[i]] = i - 1, i + 1, i
        previous[0], following[end] = end, 0
        # The low sums are over the rows before the median.
        total_weight, total_sum, median, low_weight, low_sum = node.weight, node.totals[output], 0, 0.0, 0.0
        n_left = end if step < 0 else 0
        for _ in range(end):
            while previous[median] != end and 2 * low_weight > total_weight:
                median = previous[median]
                low_weight -= weights[order[median]]
                low_sum -= contributions[order[median] * stride]
            while following[median] != end and 2 * (low_weight + weights[order[median]]) < total_weight:
                low_weight += weights[order[median]]
                low_sum += contributions[order[median] * stride]
                median = following[median]
            value = contributions[order[median] * stride] / weights[order[median]]
            results[2 * n_left] += total_sum - 2 * low_sum - value * (total_weight - 2 * low_weight)
            if len(builder.params.monotonic):
                # With half of the weight on each side of two adjacent rows, the median is their midpoint.
                other = order[median]
                if 2 * low_weight >= total_weight * (1 - _HALF_TOLERANCE) and previous[median] != end:
                    other = order[previous[median]]
                elif (
                    2 * (low_weight + weights[other]) <= total_weight * (1 + _HALF_TOLERANCE)
                    and following[median] != end
                ):
                    other = order[following[median]]
                value = (value + contributions[other] / weights[other]) / 2
            results[2 * n_left + 1] = statistics.mean[output] + value * statistics.scale
            row = builder.sorter.items[n_left - (step < 0)]
            removed, n_left = self.positions[row], n_left + step
            if removed == median:
                median = following[removed] if following[removed] != end else previous[removed]
                if median < removed:
                    low_weight -= weights[order[median]]
                    low_sum -= contributions[order[median] * stride]
            elif removed < median:
                low_weight, low_sum = low_weight - weights[row], low_sum - contributions[row * stride]
            total_weight, total_sum = total_weight - weights[row], total_sum - contributions[row * stride]
            following[previous[removed]], previous[following[removed]] = following[removed], previous[removed]
