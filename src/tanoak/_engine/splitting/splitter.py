"""Draw a node's features and keep the best of their splits."""

from tanoak._engine.growth.params import Splitter
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.formulas import has_drawn_enough
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, TOLERANCE
from tanoak._engine.splitting.best_split import try_best_split
from tanoak._engine.splitting.feature_order import draw_feature_order, get_drawn_feature
from tanoak._engine.splitting.feature_ranks import gather_ranks
from tanoak._engine.splitting.multiway import add_candidate, choose_candidate
from tanoak._engine.splitting.random_split import try_random_split
from tanoak._engine.splitting.sparse_split import DECLINED, TRIED, try_sparse_split
from tanoak._jit.decorators import jit_inline


@jit_inline
def find_best_split(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace | None, only_feature: int
) -> None:
    """Set `TreeBuilder.best` to the loaded node's best split among drawn features, or of `only_feature`.

    A feature that is constant here does not count toward `max_features`, and is not read again below.
    """
    node, params, best, table = builder.node, builder.params, builder.best, builder.params.permutations
    order, in_bag = draw_feature_order(table, node.seed), builder.in_bag
    objective.prepare_node(builder, general)
    if general is not None:
        general.n_candidates = 0
    best.gain, best.feature, n_tried = FORBIDDEN, NONE, 0
    for position in range(table.n_features):
        feature = get_drawn_feature(table, order, position) if only_feature == NONE else only_feature
        if node.start >= in_bag.constant_until[feature]:
            if _try_feature(builder, objective, general, feature):
                n_tried += 1
                if only_feature != NONE or best.gain >= node.gain_upper_bound * (1 - TOLERANCE):
                    break
            elif not params.max_leaves:
                in_bag.constant_until[feature] = node.start + node.count
        n_constant = position + 1 - n_tried
        is_stuck = best.feature == NONE and params.splitter == Splitter.BEST
        if has_drawn_enough(n_tried, n_constant, is_stuck, in_bag.max_features, params.max_constant_draws):
            break
    if general is not None and params.splitter >= Splitter.ID3:
        choose_candidate(builder, general)


@jit_inline
def _try_feature(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace | None, feature: int
) -> bool:
    """Search one feature, and return False if it is constant in the node."""
    if objective.draws_splits():
        return objective.draw_split(builder, feature)
    if general is not None and builder.columns.is_sparse:
        outcome = try_sparse_split(builder, objective, general, feature)
        if outcome != DECLINED:
            return outcome == TRIED
    low, high = gather_ranks(builder, general, feature)
    if low == high:
        return False
    if general is not None and builder.params.splitter == Splitter.RANDOM:
        try_random_split(builder, objective, general, feature, low, high)
    elif general is not None and builder.params.splitter != Splitter.BEST:
        add_candidate(builder, objective, general, feature, low, high)
    else:
        try_best_split(builder, objective, general, feature, low, high)
    return True
