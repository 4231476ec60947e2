"""Join a top tree and its subtrees, and apply the constraints that span them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tanoak._engine.growth.params import TreeParams
from tanoak._engine.growth.pruning import extract_pruned_tree, prune_forest
from tanoak._model.forest import DERIVED, IN_SET, LEAF, Criterion, Forest, Tree
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._utils.arrays import Array, Floats, Int64s

_NODE_FIELD_COUNT = Tree._fields.index("values")

#: A single leaf without a value.
EMPTY_TOP_TREE = Tree(
    feature=np.full(1, LEAF, np.int32),
    child=np.full(1, LEAF, np.int32),
    threshold=np.zeros(1),
    flags=np.zeros(1, np.uint8),
    weight=np.ones(1),
    n_rows=np.ones(1, np.int32),
    value_row=np.full(1, DERIVED, np.int32),
    values=np.empty((0, 1)),
    impurity=np.empty(0),
    sets=np.empty(0, np.uint64),
)


def remove_values(tree: Tree, value_width: int = 1) -> Tree:
    """Return only the splits of `tree`."""
    value_row = np.full_like(tree.value_row, DERIVED)
    return tree._replace(value_row=value_row, values=np.empty((0, value_width)), impurity=np.empty(0))


def compute_depths(tree: Tree) -> Int64s:
    """Return the depth of each node."""
    depths = np.zeros(len(tree.child), np.int64)
    for node in np.flatnonzero(tree.child != LEAF):
        depths[tree.child[node] : tree.child[node] + 2] = depths[node] + 1
    return depths


def graft_subtrees(top: Tree, subtrees: Mapping[int, Tree]) -> Tree:
    """Replace leaves of `top` by `subtrees`. Nodes get the builder's order, which a model file predicts."""
    top_positions = np.zeros(len(top.child), np.int32)
    parts, positions, node_count, stack = [top], [top_positions], 1, [0]
    while stack:
        node = stack.pop()
        if (left := int(top.child[node])) != LEAF:
            top_positions[left : left + 2] = node_count, node_count + 1
            node_count += 2
            stack += [left + 1, left]
        elif node in subtrees:
            parts.append(subtrees[node])
            positions.append(np.arange(len(parts[-1].child), dtype=np.int32) + node_count - 1)
            positions[-1][0] = top_positions[node]
            node_count += len(parts[-1].child) - 1
    node_arrays: Sequence[Array] = top[:_NODE_FIELD_COUNT]
    tree = Tree(
        *(np.empty_like(array, shape=node_count) for array in node_arrays),
        *map(np.concatenate, zip(*(part[_NODE_FIELD_COUNT:] for part in parts), strict=True)),
    )
    first_value = first_word = 0
    # A subtree's root overwrites the leaf of `top`.
    for part, indices in zip(parts, positions, strict=True):
        part = part._replace(
            child=np.where(part.child == LEAF, LEAF, indices[part.child]),
            threshold=np.where(part.flags & IN_SET, part.threshold + first_word, part.threshold),
            value_row=np.where(part.value_row >= 0, part.value_row + first_value, part.value_row),
        )
        for target, source in zip(tree[:_NODE_FIELD_COUNT], part, strict=False):
            target[indices] = np.asarray(source)
        first_value, first_word = first_value + len(part.values), first_word + len(part.sets)
    for node in top_positions[top.child != LEAF][::-1]:
        children = slice(tree.child[node], tree.child[node] + 2)
        tree.weight[node], tree.n_rows[node] = tree.weight[children].sum(), tree.n_rows[children].sum()
    return tree


def assemble_tree(
    top: Tree, subtrees: dict[int, Tree], template: Forest, params: TreeParams, ccp_alpha: float
) -> Forest:
    """Return a forest like `template` with one tree, given a subtree for every leaf of `top`."""
    top = remove_values(top, template.value_width)
    if any(params.monotonic or ()):
        values = _estimate_top_statistics(top, subtrees)[0][:, -1]
        subtrees = _clip_subtrees(top, subtrees, values, params.monotonic or (), bool(template.n_classes))
    if params.criterion == Criterion.ABSOLUTE_ERROR:
        # A median cannot be derived from the children, so every node stores its value.
        is_split = top.child != LEAF
        values, impurity = (array[is_split] for array in _estimate_top_statistics(top, subtrees))
        value_row = np.where(is_split, np.cumsum(is_split) - 1, DERIVED).astype(np.int32)
        top = top._replace(value_row=value_row, values=values, impurity=impurity)
    tree = graft_subtrees(top, subtrees)
    starts = np.array([[0, 0, 0], [len(tree.child), len(tree.values), len(tree.sets)]], np.int64)
    forest = replace(template, arrays=tree, starts=starts)
    if params.max_leaf_nodes or params.min_impurity_decrease:
        forest = forest.replace_trees([_prune_best_first(forest, params)])
    return prune_forest(forest, ccp_alpha, None, 1)


def _estimate_top_statistics(top: Tree, subtrees: dict[int, Tree]) -> tuple[Floats, Floats]:
    """Return each top node's mean subtree value and absolute error. Each subtree's root has a value."""
    node_count = len(top.child)
    values, errors, weights = np.zeros((node_count, top.values.shape[1])), *np.zeros((2, node_count))
    for node in range(node_count - 1, -1, -1):
        if tree := subtrees.get(node):
            row = tree.value_row[0]
            values[node], errors[node], weights[node] = tree.values[row], tree.impurity[row], tree.weight[0]
            continue
        children = slice(top.child[node], top.child[node] + 2)
        values[node], weights[node] = (
            np.average(values[children], 0, weights[children]),
            weights[children].sum(),
        )
        offsets = np.abs(values[children] - values[node]).mean(axis=1)
        errors[node] = np.average(np.hypot(errors[children], offsets), weights=weights[children])
    return values, errors


def _clip_subtrees(
    top: Tree, subtrees: dict[int, Tree], means: Floats, directions: tuple[int, ...], is_classification: bool
) -> dict[int, Tree]:
    """Separate the values on the two sides of each constrained split of `top` at their midpoint."""
    bounds, clipped = np.tile([-np.inf, np.inf], (len(top.child), 1)), {}
    for node, left in enumerate(top.child.tolist()):
        if left == LEAF:
            values = subtrees[node].values[:, -1:].clip(*bounds[node])
            values = np.hstack([1 - values, values]) if is_classification else values
            clipped[node] = subtrees[node]._replace(values=values)
            continue
        bounds[left : left + 2] = bounds[node]
        if direction := directions[top.feature[node]]:
            lower_child, upper_child = (left, left + 1)[::direction]
            bounds[lower_child, 1] = bounds[upper_child, 0] = (
                means[left : left + 2].mean().clip(*bounds[node])
            )
    return clipped


def _prune_best_first(forest: Forest, params: TreeParams) -> Tree:
    """Keep the splits that best-first growth would make: those whose path has the highest minimum gain."""
    tree, statistics = forest.get_tree(0), compute_node_statistics(forest, 0)
    priority, level = np.where(tree.child == LEAF, -np.inf, statistics.gain), np.zeros(1, np.int32)
    while len(level := level[tree.child[level] != LEAF]):
        parents, level = np.tile(level, 2), np.concatenate([tree.child[level], tree.child[level] + 1])
        priority[level] = np.minimum(priority[level], priority[parents])
    is_split = priority >= params.min_impurity_decrease * tree.weight[0]
    if params.max_leaf_nodes:
        is_split[np.argsort(-priority, stable=True)[params.max_leaf_nodes - 1 :]] = False
    is_retained = np.zeros(len(is_split), bool)
    is_retained[0] = is_retained[tree.child[is_split]] = is_retained[tree.child[is_split] + 1] = True
    return extract_pruned_tree(tree, forest.category_counts, statistics, is_retained, is_split[is_retained])
