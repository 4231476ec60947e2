"""The tree builder's main loop: visit each node, and split it or make it a leaf."""

import math

from tanoak._engine.growth.leaf_values import store_pure_value, store_value
from tanoak._engine.growth.node_queue import (
    NodeWorkItem,
    pop_heap,
    push_heap,
    read_work_item,
    write_work_item,
)
from tanoak._engine.growth.node_summary import load_node_rows
from tanoak._engine.growth.partition import write_thresholds
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.constraints import find_child_bound, get_monotonic_direction
from tanoak._engine.splitting.feature_order import derive_node_seed
from tanoak._engine.splitting.feature_ranks import index_sparse_rows, localize_packed_rows
from tanoak._engine.splitting.multiway import bisect_ranks
from tanoak._engine.splitting.splitter import find_best_split
from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import CONTINUES, DERIVED, LEAF

#: The action on a node.
_PURE_LEAF, _MIXED_LEAF, _SPLIT, _CONTINUE_MULTIWAY, _DEFER = range(5)


@jit_kernel
def grow_trees(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace | None, first: int, stop: int
) -> int:
    """Grow trees `first` to `stop` into an empty `TreeBuffer` while they fit, and return how many did."""
    output = builder.output
    output.first_node = output.first_value = output.first_word = 0
    output.is_full = False
    for i in range(stop - first):
        # A tree that overflows `values` overwrites the last row, which must not be a finished tree's.
        has_value_row = output.first_value < len(output.impurity)
        if not has_value_row or output.first_node + 2 * builder.columns.n_rows > len(output.feature):
            return i
        output.n_rows[output.first_node] = objective.load_sample(builder, general, first + i, i)
        output.weight[output.first_node] = builder.in_bag.weight
        output.n_nodes, output.n_values, output.n_words = 1, 0, 0
        _grow_from_root(builder, objective, general)
        write_thresholds(builder)
        if output.is_full or builder.cancelled[0]:
            return i
        output.starts[3 * i + 3] = output.first_node = output.first_node + output.n_nodes
        output.starts[3 * i + 4] = output.first_value = output.first_value + output.n_values
        output.starts[3 * i + 5] = output.first_word = output.first_word + output.n_words
    return stop - first


@jit_inline
def _grow_from_root(builder: TreeBuilder, objective: Objective, general: GeneralWorkspace | None) -> None:
    output, stack_size, root_seed = builder.output, 1, derive_node_seed(builder.in_bag.seed, 0)
    write_work_item(builder.stack, 0, NodeWorkItem(0, 0, 0, root_seed, NONE, -math.inf, math.inf, 0.0))
    if general is not None:
        general.heap_size = 0
    while not builder.cancelled[0]:
        if stack_size:
            stack_size -= 1
            item = read_work_item(builder.stack, stack_size)
        elif general is not None and general.heap_size:
            item = pop_heap(general)
        else:
            return
        index, action = output.first_node + item.node, _choose_action(builder, objective, general, item)
        output.feature[index] = output.child[index] = LEAF
        output.threshold[index], output.flags[index], output.value_row[index] = 0.0, 0, DERIVED
        if action == _PURE_LEAF:
            store_pure_value(builder, item.node, builder.in_bag.rows[item.start])
        elif action == _MIXED_LEAF or (builder.params.stores_all_values and action != _DEFER):
            store_value(builder, objective)
        if action == _SPLIT or action == _CONTINUE_MULTIWAY:
            _push_children(builder, objective, general, item, action == _CONTINUE_MULTIWAY, stack_size)
            stack_size += 2


@jit_inline
def _choose_action(
    builder: TreeBuilder, objective: Objective, general: GeneralWorkspace | None, item: NodeWorkItem
) -> int:
    """Load the node unless it is pure, search it if it may split, and return the action on it."""
    node, params, output = builder.node, builder.params, builder.output
    count, rows = output.n_rows[output.first_node + item.node], builder.in_bag.rows[item.start :]
    is_pure, only_feature = objective.is_pure(builder, rows[0], rows[count - 1]), item.feature
    if is_pure and item.feature == NONE and params.stores_pure_values:
        return _PURE_LEAF
    load_node_rows(builder, item.start, count)
    node.index, node.weight = item.node, output.weight[output.first_node + item.node]
    node.seed, node.lower, node.upper = item.seed, item.lower, item.upper
    if count <= params.by_row_limit:
        localize_packed_rows(builder)
    if general is not None:
        if builder.columns.is_sparse:
            index_sparse_rows(builder, general)
        if not params.max_leaves and item.feature != NONE:
            objective.compute_row_statistics(builder)
            if bisect_ranks(builder, general, item.feature):
                return _CONTINUE_MULTIWAY
            only_feature = NONE
    if is_pure:
        return _PURE_LEAF if params.stores_pure_values else _MIXED_LEAF
    if (
        count < params.min_rows_to_split
        or item.depth >= params.max_depth
        or node.weight < 2 * builder.in_bag.min_weight
        or output.n_nodes + 1 == 2 * params.max_leaves
    ):
        return _MIXED_LEAF
    find_best_split(builder, objective, general, only_feature)
    feature, decrease = builder.best.feature, builder.best.gain * node.gain_scale
    if feature == NONE or decrease < params.min_decrease * builder.in_bag.weight:
        return _MIXED_LEAF
    if general is not None and params.max_leaves and only_feature == NONE:
        # If the node is popped from the heap, its split is found again from its feature alone.
        index, start, depth, seed, _, lower, upper, _ = item
        push_heap(general, NodeWorkItem(index, start, depth, seed, feature, lower, upper, decrease))
        return _DEFER
    return _SPLIT


@jit_inline
def _push_children(
    builder: TreeBuilder,
    objective: Objective,
    general: GeneralWorkspace | None,
    parent: NodeWorkItem,
    continues: bool,
    stack_size: int,
) -> None:
    """Split the node, and push its children with the left one on top."""
    output, best, left = builder.output, builder.best, builder.output.n_nodes
    split_rank = objective.apply_split(builder, general)
    output.n_nodes += 2
    output.flags[output.first_node + parent.node] |= CONTINUES * continues
    left_lower = right_lower = parent.lower
    left_upper = right_upper = parent.upper
    if general is not None and get_monotonic_direction(builder, best.feature) > 0:
        left_upper = right_lower = find_child_bound(builder, objective, split_rank, 1)
    elif general is not None and get_monotonic_direction(builder, best.feature) < 0:
        left_lower = right_upper = find_child_bound(builder, objective, split_rank, -1)
    depth, feature = parent.depth + 1 - continues, best.feature if best.is_multiway else NONE
    left_seed, right_seed = derive_node_seed(parent.seed, 0), derive_node_seed(parent.seed, 1)
    right_start = parent.start + output.n_rows[output.first_node + left]
    right_item = NodeWorkItem(
        left + 1, right_start, depth, right_seed, feature, right_lower, right_upper, 0.0
    )
    left_item = NodeWorkItem(left, parent.start, depth, left_seed, feature, left_lower, left_upper, 0.0)
    write_work_item(builder.stack, stack_size, right_item)
    write_work_item(builder.stack, stack_size + 1, left_item)
