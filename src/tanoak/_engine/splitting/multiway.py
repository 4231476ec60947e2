"""Quinlan's splits. ID3 gives every value a branch; C4.5 does so for categories, and thresholds numbers.

A multiway split is grown as a balanced binary subtree, whose inner nodes are flagged CONTINUES.
"""

import math

from tanoak._engine.growth.params import Splitter
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.likelihood import compute_x_log_x
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, TOLERANCE, is_higher_gain, record_split
from tanoak._engine.splitting.best_split import try_thresholds
from tanoak._engine.splitting.feature_ranks import gather_ranks, get_missing_rank
from tanoak._engine.splitting.rank_sums import clear_left_sums
from tanoak._engine.splitting.sorted_scan import sort_by_rank
from tanoak._jit.decorators import jit_function, jit_inline

#: A candidate is a record of these. A multiway candidate's split rank is NONE.
_FEATURE, _GAIN, _RATIO, _SPLIT_RANK, _MISSING_LEFT, CANDIDATE_SIZE = 0, 1, 2, 3, 4, 5


@jit_function
def add_candidate(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace, feature: int, low: int, high: int
) -> None:
    """Score a feature, and keep it for `choose_candidate` if it can split the node."""
    record = general.candidates[general.n_candidates * CANDIDATE_SIZE :]
    if builder.params.splitter == Splitter.ID3 or builder.columns.n_categories[feature]:
        gain, information = _score_branches(builder, objective)
        record[_SPLIT_RANK] = NONE
    else:
        gain, information = _score_threshold(builder, objective, general, feature, low, high)
        record[_SPLIT_RANK], record[_MISSING_LEFT] = builder.best.split_rank, builder.best.missing_left
    if gain >= 0:
        record[_FEATURE], record[_GAIN], record[_RATIO] = feature, gain, gain / information
        general.n_candidates += 1


@jit_inline
def _score_branches(builder: TreeBuilder, objective: Objective) -> tuple[float, float]:
    """Return the gain and the split information of one branch per rank, both times the node's weight."""
    node = builder.node
    statistics = builder.statistics
    sorter = builder.sorter
    n_outputs = builder.targets.n_outputs
    sort_by_rank(builder, objective)
    clear_left_sums(builder)
    class_terms = branch_terms = 0.0
    start = n_large = 0
    while start < node.count:
        stop, weight = start, 0.0
        while stop < node.count and sorter.keys[stop] == sorter.keys[start]:
            weight += statistics.weights[sorter.items[stop]]
            stop += 1
        for output in range(n_outputs):
            for i in range(start, stop):
                element = sorter.items[i] * n_outputs + output
                statistics.left_sums[statistics.indices[element]] += statistics.contributions[element]
            for i in range(start, stop):
                statistic = statistics.indices[sorter.items[i] * n_outputs + output]
                class_terms += compute_x_log_x(builder, statistics.left_sums[statistic])
                statistics.left_sums[statistic] = 0.0
        branch_terms += compute_x_log_x(builder, weight)
        n_large += stop - start >= builder.params.min_rows and weight >= builder.in_bag.min_weight
        start = stop
    # As in C4.5, two branches must reach the smallest leaf size; the others may be smaller.
    gain = (
        max(class_terms - n_outputs * branch_terms - statistics.parent_term, 0.0)
        if n_large > 1
        else FORBIDDEN
    )
    return gain, compute_x_log_x(builder, node.weight) - branch_terms


@jit_inline
def _score_threshold(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace, feature: int, low: int, high: int
) -> tuple[float, float]:
    """Return the best threshold's gain minus its description length, and its split information."""
    node, best, missing_rank = builder.node, builder.best, get_missing_rank(builder, feature)
    best.gain, best.feature, builder.statistics.n_scored_splits = FORBIDDEN, NONE, 0
    try_thresholds(builder, objective, general, feature, low, high)
    if best.feature == NONE:
        return FORBIDDEN, 1.0
    left = builder.statistics.best_left_weight
    # With missing values, each threshold was scored twice.
    n_splits = max(1, builder.statistics.n_scored_splits >> (high == missing_rank))
    gain = best.gain - math.log(n_splits) * node.weight / max(node.weight, node.count)
    information = (
        compute_x_log_x(builder, node.weight)
        - compute_x_log_x(builder, left)
        - compute_x_log_x(builder, node.weight - left)
    )
    return gain if is_higher_gain(node, gain, 0.0) else FORBIDDEN, information


@jit_function
def choose_candidate(builder: TreeBuilder, general: GeneralWorkspace) -> None:
    """ID3 takes the highest gain; C4.5 the highest gain ratio among those of at least average gain."""
    node, count, average = builder.node, general.n_candidates, 0.0
    for i in range(count):
        average += general.candidates[i * CANDIDATE_SIZE + _GAIN] / count
    max_gain, builder.best.feature = 0.0, NONE
    for i in range(count):
        record = general.candidates[i * CANDIDATE_SIZE :]
        score = record[_GAIN if builder.params.splitter == Splitter.ID3 else _RATIO]
        qualifies = is_higher_gain(node, record[_GAIN], 0.0) and not is_higher_gain(
            node, average, record[_GAIN]
        )
        if qualifies and score * (1 - TOLERANCE) > max_gain:
            max_gain = score
            record_split(
                builder.best,
                record[_GAIN],
                int(record[_FEATURE]),
                int(record[_SPLIT_RANK]),
                record[_MISSING_LEFT] > 0,
            )
    if builder.best.feature != NONE and builder.best.split_rank == NONE:
        bisect_ranks(builder, general, builder.best.feature)


@jit_function
def bisect_ranks(builder: TreeBuilder, general: GeneralWorkspace, feature: int) -> bool:
    """Make the best split one step of a multiway split, unless the node has only one value."""
    low, high = gather_ranks(builder, general, feature)
    if low < high:
        record_split(builder.best, builder.best.gain, feature, (low + high) >> 1, False)
        builder.best.is_multiway = True
    return low < high
