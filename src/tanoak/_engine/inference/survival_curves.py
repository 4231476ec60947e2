"""The leaf estimator of a survival forest, and the mean of its leaves' curves."""

from dataclasses import replace

import numpy as np

from tanoak._engine.inference.leaf_membership import LeafMembership, iterate_leaf_membership
from tanoak._engine.sampling import Sampler
from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import Forest
from tanoak._model.hazard_steps import HazardSteps
from tanoak._utils.arrays import Array, Bools, Floats, Int32s, Int64s, concatenate_chunks
from tanoak._utils.thread_pool import map_ordered

#: With fewer rows, a tree takes less time than handing it to a thread.
_MIN_PARALLEL_ROWS = 2**13


def estimate_survival_leaves(
    forest: Forest, X: Array, y: Floats, sampler: Sampler, times: Floats, is_event_time: Bools, threads: int
) -> tuple[Forest, HazardSteps]:
    """Return `forest` with each leaf's risk as its value, and the leaves' steps at the distinct `times`.

    `y` is (time, event). The risk is the cumulative hazard summed over the event times.
    """
    order = np.lexsort((y[:, 1], -y[:, 0]))
    time_indices, is_event = np.searchsorted(times, y[order, 0]).astype(np.int32), y[order, 1] > 0
    n_remaining_times = is_event_time[::-1].cumsum()[::-1]

    def estimate_tree(tree_index: int, membership: LeafMembership) -> tuple[Array, ...]:
        tree, in_bag = forest.get_tree(tree_index), np.flatnonzero((membership.draw_counts > 0)[order])
        rows, n_leaves = order[in_bag], len(tree.values)
        leaves = tree.value_row[membership.leaves[rows]]
        counts, step_times, hazards = _estimate_steps(
            leaves, time_indices[in_bag], is_event[in_bag], membership.weights[rows], n_leaves
        )
        risks = np.bincount(
            np.arange(n_leaves).repeat(counts), hazards * n_remaining_times[step_times], n_leaves
        )
        return risks.astype(np.float64), counts, step_times, hazards

    memberships = enumerate(iterate_leaf_membership(forest, X, y, sampler, threads))
    chunks = map_ordered(
        lambda item: estimate_tree(*item), memberships, threads if len(y) >= _MIN_PARALLEL_ROWS else 1
    )
    risks, counts, step_times, hazards = concatenate_chunks(chunks, len(forest))
    forest = replace(forest, arrays=forest.arrays._replace(values=risks[:, None]))
    return forest, HazardSteps(np.append(0, counts.cumsum()), step_times, hazards)


def _estimate_steps(
    leaves: Int32s, time_indices: Int32s, is_event: Bools, weights: Floats, n_leaves: int
) -> tuple[Int64s, Int32s, Floats]:
    """Return each leaf's number of steps, and the time index and hazard of each step.

    The rows are in descending order of time, and at one time the censored rows come first.
    """
    steps = HazardSteps(
        np.zeros(n_leaves + 1, np.int64), np.empty(len(leaves), np.int32), np.empty(len(leaves))
    )
    _fill_steps(
        leaves, time_indices, is_event, weights, np.full(n_leaves, -1), np.zeros((n_leaves, 2)), steps
    )
    n_steps = steps.offsets[-1]
    return np.diff(steps.offsets), steps.time_indices[:n_steps], steps.hazards[:n_steps]


@jit_kernel
def _fill_steps(
    leaves: Int32s,
    time_indices: Int32s,
    is_event: Bools,
    weights: Floats,
    scratch: Int64s,
    sums: Floats,
    steps: HazardSteps,
) -> None:
    """`scratch` has an element per leaf, initially -1, and `sums` its weights at risk and of tied events."""
    last_time = last_step = scratch
    for i in range(len(leaves)):
        if is_event[i]:
            steps.offsets[leaves[i] + 1] += last_time[leaves[i]] != time_indices[i]
            last_time[leaves[i]] = time_indices[i]
    for leaf in range(len(scratch)):
        steps.offsets[leaf + 1] += steps.offsets[leaf]
        last_step[leaf] = steps.offsets[leaf + 1]
    for i in range(len(leaves)):
        leaf = leaves[i]
        sums[leaf, 0] += weights[i]
        if is_event[i]:
            step = last_step[leaf]
            if step == steps.offsets[leaf + 1] or steps.time_indices[step] != time_indices[i]:
                step -= 1
                last_step[leaf], steps.time_indices[step], sums[leaf, 1] = step, time_indices[i], 0.0
            sums[leaf, 1] += weights[i]
            steps.hazards[step] = sums[leaf, 1] / sums[leaf, 0]


def compute_mean_curves(
    forest: Forest, steps: HazardSteps, leaves: Int32s, columns: Int64s, n_columns: int, is_survival: bool
) -> Floats:
    """Return each row's mean Kaplan-Meier estimate, or else its mean Nelson-Aalen estimate.

    `leaves` has shape (n_rows, n_trees). A step at time index `i` applies from column `columns[i]` on.
    """
    starts, curves = forest.starts[:-1], np.zeros((len(leaves), n_columns))
    value_rows = forest.arrays.value_row[leaves + starts[:, 0]] + starts[:, 1]
    _fill_curves(steps, value_rows, columns, is_survival, curves)
    return curves


@jit_kernel
def _fill_curves(
    steps: HazardSteps, value_rows: Int64s, columns: Int64s, is_survival: bool, curves: Floats
) -> None:
    """Add the leaves' jumps to a row of zeros and accumulate them, so that no leaf costs a whole curve."""
    n_trees, n_columns = value_rows.shape[1], curves.shape[1]
    for row in range(len(curves)):
        for tree in range(n_trees):
            leaf, survival = value_rows[row, tree], 1.0
            for step in range(steps.offsets[leaf], steps.offsets[leaf + 1]):
                column = columns[steps.time_indices[step]]
                if column == n_columns:
                    break
                jump = steps.hazards[step] * survival
                curves[row, column] += jump
                survival -= jump * is_survival
        total = 0.0
        for column in range(n_columns):
            total += curves[row, column]
            curves[row, column] = max(1 - total / n_trees, 0.0) if is_survival else total / n_trees
