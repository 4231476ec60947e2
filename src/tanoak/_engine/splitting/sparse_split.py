"""A split of a sparse feature, in time proportional to its non-zeros and not to the node's rows."""

import math

from tanoak._engine.growth.params import Splitter
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.splitting.feature_ranks import get_missing_rank, list_nonzeros
from tanoak._engine.splitting.random_split import draw_threshold, find_threshold_rank, record_if_found
from tanoak._engine.splitting.sorted_scan import search_nonzeros
from tanoak._jit.decorators import jit_function

#: The outcomes of `try_sparse_split`.
CONSTANT, TRIED, DECLINED = 0, 1, 2


@jit_function
def try_sparse_split(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace, feature: int
) -> int:
    """Search a feature by its non-zeros, unless it is better searched as a dense one."""
    count = list_nonzeros(builder, general, feature)
    if count == 0:
        return CONSTANT
    params, ranks, zero = builder.params, builder.sorter.keys, builder.columns.zero_ranks[feature]
    low = high = zero
    for i in range(count):
        low, high = min(low, ranks[i]), max(high, ranks[i])
    if (
        4 * count > builder.node.count
        or high == get_missing_rank(builder, feature)
        or not objective.is_additive()
        or params.splitter > Splitter.RANDOM
    ):
        return DECLINED
    threshold, random_rank = math.nan, NONE
    if params.splitter == Splitter.RANDOM:
        threshold = draw_threshold(builder, feature, low, high)
        random_rank = find_threshold_rank(builder, feature, low, high, threshold)
        for i in range(count):
            ranks[i] = ranks[i] > random_rank
        zero = int(zero > random_rank)
    scored = search_nonzeros(builder, objective, feature, count, zero)
    record_if_found(
        builder, scored, feature, scored[1] if random_rank == NONE else random_rank, False, threshold
    )
    return TRIED
