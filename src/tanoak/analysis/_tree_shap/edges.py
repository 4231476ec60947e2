"""A forest rewritten as a sum over edges, in the order of a depth-first traversal.

Each split inherits the value of one leaf below it. A tree's prediction is then the root's value, plus the
`delta` (child minus parent) of every edge that the row follows. SHAP values are linear in those terms. A leaf
that its parent inherits from has no term, which removes about a third of the edges.
"""

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.struct import Struct
from tanoak._model.forest import IN_SET, LEAF, MISSING_LEFT, PURE, Forest, Tree
from tanoak._utils.arrays import Floats, Int32s, Int64s, UInt8s, UInt64s
from tanoak.analysis._nodes import get_class_offsets, get_tree_view

#: Flag: the edge leads to the right child.
GOES_RIGHT = 64
#: Flag: the edge leaves the root, or leads to the smaller of two subtrees, which is traversed second.
#: A path has at most `log2(n_nodes) + 1` such edges.
STARTS_CHAIN = 128


class EdgeTable(Struct):
    """The edges of all trees. `flags`, `threshold` and `sets` describe the parent's split as in a `Tree`."""

    tree_starts: Int64s  #: The first edge of each tree, then the total.
    # One entry per edge.
    depth: Int32s  #: 1 for an edge from the root.
    feature: Int32s
    flags: UInt8s
    threshold: Floats
    fraction: Floats  #: The child's share of the parent's training weight.
    delta_starts: Int64s  #: The edge's first entry in `components` and `deltas`, then the total.
    # One entry per non-zero component of a delta.
    components: Int32s
    deltas: Floats  #: With a padding entry, which an edge without deltas may read.
    sets: UInt64s
    #: Per component, the first class of its output, or -1 in regression. Class probabilities sum to one, so
    #: a first class has no deltas and is derived from the others.
    first_classes: Int64s
    base_sums: Floats  #: The expected prediction for the empty coalition, summed over the trees.
    path_features: Int32s  #: Per tree, the maximum number of distinct features on a path.
    limits: Int64s  #: The maxima over all paths of the depth, the chain count and `path_features`.


class _TreeScratch(Struct):
    """Temporary arrays of `_fill_table`."""

    # One entry per node of a tree.
    size: Int32s
    leaf: Int32s  #: The leaf that the node inherits from.
    parent: Int32s
    depth: Int32s
    chain_count: Int32s
    pending_nodes: Int32s
    # The feature of each split on the current path, and the number of such splits per feature.
    path: Int32s
    split_counts: Int32s


def get_edge_table(forest: Forest) -> EdgeTable:
    """Return the edges of `forest`, which are cached with it."""
    if "shap_edges" not in forest.cache:
        # Each split has one delta. This capacity is enough unless many deltas involve one dense leaf.
        n_splits = (len(forest.arrays.child) - len(forest)) // 2
        capacity = 2 * (n_splits + int(np.count_nonzero(forest.arrays.values)))
        table = _build_edge_table(forest, min(capacity, n_splits * forest.value_width))
        n_deltas = int(table.delta_starts[table.tree_starts[-1]])
        fits = n_deltas <= len(table.components)
        forest.cache["shap_edges"] = table if fits else _build_edge_table(forest, n_deltas)
    cached_table: EdgeTable = forest.cache["shap_edges"]
    return cached_table


def _build_edge_table(forest: Forest, max_deltas: int) -> EdgeTable:
    max_edges, max_nodes = len(forest.arrays.child), int(np.diff(forest.starts[:, 0]).max())
    first_classes = get_class_offsets(forest)[:-1].repeat(forest.n_classes)
    table = EdgeTable(
        tree_starts=np.zeros(len(forest) + 1, np.int64),
        depth=np.empty(max_edges, np.int32),
        feature=np.empty(max_edges, np.int32),
        flags=np.empty(max_edges, np.uint8),
        threshold=np.empty(max_edges),
        fraction=np.empty(max_edges),
        delta_starts=np.zeros(max_edges, np.int64),
        components=np.empty(max_deltas, np.int32),
        deltas=np.empty(max_deltas + 1),
        sets=np.array(forest.arrays.sets),
        first_classes=first_classes if forest.n_classes else np.full(forest.value_width, -1, np.int64),
        base_sums=np.zeros(forest.value_width),
        path_features=np.zeros(len(forest), np.int32),
        limits=np.zeros(3, np.int64),
    )
    scratch = _TreeScratch(
        size=np.empty(max_nodes, np.int32),
        leaf=np.empty(max_nodes, np.int32),
        parent=np.empty(max_nodes, np.int32),
        depth=np.zeros(max_nodes, np.int32),
        chain_count=np.zeros(max_nodes, np.int32),
        pending_nodes=np.empty(max_nodes, np.int32),
        path=np.empty(max_nodes, np.int32),
        split_counts=np.zeros(len(forest.category_counts), np.int32),
    )
    _fill_table(forest.arrays, forest.starts, scratch, table)
    return table


@jit_kernel
def _fill_table(trees: Tree, starts: Int64s, scratch: _TreeScratch, table: EdgeTable) -> None:
    for index in range(len(table.path_features)):
        tree = get_tree_view(trees, starts, index)
        _assign_inherited_leaves(tree, scratch)
        _add_expected_value(tree, table.base_sums)
        _append_edges(tree, index, starts[index, 2], scratch, table)


@jit_inline
def _get_larger_child(tree: Tree, node: int, scratch: _TreeScratch) -> int:
    left = int(tree.child[node])
    return left + int(scratch.size[left + 1] > scratch.size[left])


@jit_inline
def _get_sibling(tree: Tree, parent: int, child: int) -> int:
    return 2 * int(tree.child[parent]) + 1 - child


@jit_inline
def _assign_inherited_leaves(tree: Tree, scratch: _TreeScratch) -> None:
    for node in range(len(tree.child) - 1, -1, -1):
        scratch.size[node], scratch.leaf[node] = 1, node
        left = tree.child[node]
        if left != LEAF:
            scratch.size[node] += scratch.size[left] + scratch.size[left + 1]
            scratch.parent[left] = scratch.parent[left + 1] = node
            scratch.leaf[node] = scratch.leaf[
                _get_sibling(tree, node, _get_larger_child(tree, node, scratch))
            ]


@jit_inline
def _add_expected_value(tree: Tree, sums: Floats) -> None:
    for node in range(len(tree.child)):
        if tree.child[node] == LEAF:
            cover, row = tree.weight[node] / tree.weight[0], tree.value_row[node]
            if row <= PURE:
                sums[PURE - row] += cover
                continue
            for component in range(len(sums)):
                sums[component] += cover * tree.values[row, component]


@jit_inline
def _append_edges(tree: Tree, index: int, set_start: int, scratch: _TreeScratch, table: EdgeTable) -> None:
    edge, n_pending, path_length, n_features = table.tree_starts[index], 1, 0, 0
    scratch.pending_nodes[0] = 0
    while n_pending > 0:
        n_pending -= 1
        node = scratch.pending_nodes[n_pending]
        if node > 0:
            _append_edge(tree, node, edge, set_start, scratch, table)
            edge += 1
        if tree.child[node] == LEAF:
            continue
        while path_length > scratch.depth[node]:
            path_length -= 1
            scratch.split_counts[scratch.path[path_length]] -= 1
            n_features -= scratch.split_counts[scratch.path[path_length]] == 0
        scratch.path[path_length] = tree.feature[node]
        n_features += scratch.split_counts[tree.feature[node]] == 0
        scratch.split_counts[tree.feature[node]] += 1
        path_length += 1
        table.path_features[index] = max(table.path_features[index], n_features)
        larger = _get_larger_child(tree, node, scratch)
        smaller = _get_sibling(tree, node, larger)
        scratch.depth[larger] = scratch.depth[smaller] = path_length
        scratch.pending_nodes[n_pending] = smaller
        n_pending += tree.child[smaller] != LEAF
        scratch.pending_nodes[n_pending] = larger
        n_pending += 1
    for depth in range(path_length):
        scratch.split_counts[scratch.path[depth]] = 0
    table.tree_starts[index + 1] = edge
    table.limits[2] = max(table.limits[2], table.path_features[index])


@jit_inline
def _append_edge(
    tree: Tree, node: int, edge: int, set_start: int, scratch: _TreeScratch, table: EdgeTable
) -> None:
    parent = scratch.parent[node]
    left, flags = tree.child[parent], tree.flags[parent] & (IN_SET | MISSING_LEFT)
    starts_chain = parent == 0 or node != _get_larger_child(tree, parent, scratch)
    scratch.chain_count[node] = scratch.chain_count[parent] + starts_chain
    table.limits[0] = max(table.limits[0], scratch.depth[node])
    table.limits[1] = max(table.limits[1], scratch.chain_count[node])
    table.depth[edge], table.feature[edge] = scratch.depth[node], tree.feature[parent]
    table.flags[edge] = flags + GOES_RIGHT * (node - left) + STARTS_CHAIN * starts_chain
    table.threshold[edge] = tree.threshold[parent] + (set_start if flags & IN_SET else 0)
    total_weight = tree.weight[left] + tree.weight[left + 1]
    table.fraction[edge] = tree.weight[node] / total_weight if total_weight > 0 else 0.5
    table.delta_starts[edge + 1] = table.delta_starts[edge]
    row, parent_row = tree.value_row[scratch.leaf[node]], tree.value_row[scratch.leaf[parent]]
    if row == parent_row:
        return
    if max(row, parent_row) <= PURE:
        _append_delta(edge, PURE - row, 1.0, table)
        _append_delta(edge, PURE - parent_row, -1.0, table)
        return
    for component in range(len(table.base_sums)):
        delta = _get_value(tree, row, component) - _get_value(tree, parent_row, component)
        _append_delta(edge, component, delta, table)


@jit_inline
def _get_value(tree: Tree, row: int, component: int) -> float:
    return (1.0 if component == PURE - row else 0.0) if row <= PURE else float(tree.values[row, component])


@jit_inline
def _append_delta(edge: int, component: int, delta: float, table: EdgeTable) -> None:
    """Count a non-zero `delta`, and store it if the table has capacity."""
    if delta != 0 and component != table.first_classes[component]:
        index = table.delta_starts[edge + 1]
        table.delta_starts[edge + 1] += 1
        if index < len(table.components):
            table.components[index], table.deltas[index] = component, delta
