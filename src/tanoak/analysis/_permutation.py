"""Kernels for out-of-bag permutation importance, for all feature groups in one pass.

Each tree permutes its out-of-bag rows once, which pairs every row with a *donor* row. With one feature
group taken from the donor, a row keeps its decision path down to the first split on that group that routes
the donor the other way. One traversal of the *original path* therefore finds every *permuted path*, and
only those are traversed again. Paths are interleaved and steps are branch-free, to hide memory latency.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tanoak._engine.data.matrix_view import MatrixView, create_matrix_view, read_element
from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.intrinsics import float_to_bits
from tanoak._jit.random import draw_random_bits, draw_random_index
from tanoak._jit.struct import Struct
from tanoak._model.forest import IN_SET, LEAF, MISSING_LEFT, Forest, Tree
from tanoak._utils.arrays import Array, Bools, Floats, Int32s, Int64s, UInt8s, allocate_aligned
from tanoak.analysis._nodes import get_class_offsets, get_leaf_prediction, get_tree_view
from tanoak.analysis._zero_paths import ZeroPaths, allocate_zero_paths, find_next_split, index_zero_paths

#: A packed node is eight int32 fields (half a cache line). The float64 threshold occupies the first two.
_FEATURE, _CHILD, _GROUP, _MISSING_RIGHT, _SET_WORD, _CATEGORY_MASK, _NODE_SIZE = range(2, 9)
#: The traversal is compiled per layout: dense numeric, dense with missing values or categories, and sparse.
_NUMERIC, _MIXED, _SPARSE = range(3)
#: Rows per block, chosen so that they and their donors stay in L1 cache.
_BLOCK_ROWS = 64
#: Searching a zero path for this many stored values takes about as long as one step of a path.
_STORED_VALUES_PER_STEP = 8


class PermutationContext(Struct):
    """The training data and its feature groups."""

    matrix: MatrixView  #: The dense matrix, or the stored values of a CSR matrix as one column.
    indptr: Int64s  #: Empty unless the matrix is sparse.
    column_indices: Int32s
    layout: int
    y: Floats
    n_outputs: int
    class_codes: Int64s
    feature_groups: Int32s  #: Per feature. Features that are never permuted are in group `n_groups`.
    n_groups: int
    seed: int


class PermutationLosses(NamedTuple):
    """The results for a batch of trees."""

    increase: Floats  #: (n_trees, n_classes, n_groups): the loss increase, summed over rows.
    oob_counts: Floats  #: (n_trees, n_classes): the number of out-of-bag rows.
    row_increase: Floats  #: (n_rows, n_groups), summed over trees; empty unless requested.


class _PermutationWorkspace(Struct):
    """One thread's buffers. A block's original paths come first, then its permuted paths."""

    context: PermutationContext
    # The current tree. A node is identified by its offset in `nodes`, and a leaf is its own child.
    nodes: Int32s
    thresholds: Floats  #: A view of `nodes`.
    right_sets: Int64s  #: A zero word, then the tree's category sets, inverted.
    predictions: Floats  #: (n_nodes, n_outputs)
    zero_paths: ZeroPaths  #: Filled only for a sparse matrix.
    # Per out-of-bag row.
    rows: Int64s
    donors: Int64s
    # Two per original path.
    row_offsets: Int64s  #: The offsets in `matrix` of the row and of its donor.
    last_steps: Int32s  #: The node just left, and the child that the donor is routed to.
    # Per path.
    node: Int32s
    origin: Int32s  #: The original path that a permuted path diverged from.
    group: Int32s
    active: Int32s
    has_diverged: UInt8s  #: Per original path and group.


def create_permutation_context(
    forest: Forest, X: Array, y: Array, class_codes: Int64s, feature_groups: Int32s, n_groups: int, seed: int
) -> PermutationContext:
    """Store `X` in row-major order, so that one path reads few cache lines."""
    if sparse.issparse(X):
        csr = sparse.csr_array(X).sorted_indices()
        values, indptr, indices, layout = np.append(csr.data, 0)[:, None], csr.indptr, csr.indices, _SPARSE
    else:
        values, indptr, indices = np.ascontiguousarray(X), np.zeros(0), np.zeros(0)
        layout = _MIXED if len(forest.arrays.sets) or np.isnan(values.min()) else _NUMERIC
    return PermutationContext(
        matrix=create_matrix_view(values),
        indptr=indptr.astype(np.int64),
        column_indices=indices.astype(np.int32),
        layout=layout,
        y=np.array(y, np.float64, order="C"),
        n_outputs=y.shape[1],
        class_codes=class_codes,
        feature_groups=feature_groups,
        n_groups=n_groups,
        seed=seed,
    )


def accumulate_permutation_losses(
    forest: Forest, context: PermutationContext, first_tree: int, oob_mask: Bools, losses: PermutationLosses
) -> None:
    """Fill `losses` for the trees from `first_tree` on. `oob_mask` has shape (n_trees, n_rows)."""
    n_nodes, _, n_words = np.diff(forest.starts[first_tree:][: len(oob_mask) + 1], axis=0).max(axis=0)
    has_diverged = np.zeros((_BLOCK_ROWS, context.n_groups + 1), np.uint8)
    has_diverged[:, -1] = 1
    thresholds = allocate_aligned(int(n_nodes) * _NODE_SIZE // 2, np.float64)
    rows, donors = np.empty((2, oob_mask.shape[1] + 1), np.int64)
    node, origin, group, active = np.empty((4, has_diverged.size + _BLOCK_ROWS + 1), np.int32)
    workspace = _PermutationWorkspace(
        context=context,
        nodes=thresholds.view(np.int32),
        thresholds=thresholds,
        right_sets=np.zeros(n_words + 1, np.int64),
        predictions=np.empty(n_nodes * context.n_outputs),
        zero_paths=allocate_zero_paths(n_nodes * (context.layout == _SPARSE), len(forest.category_counts)),
        rows=rows,
        donors=donors,
        row_offsets=np.empty(2 * _BLOCK_ROWS, np.int64),
        last_steps=np.empty(2 * _BLOCK_ROWS, np.int32),
        node=node,
        origin=origin,
        group=group,
        active=active,
        has_diverged=has_diverged,
    )
    class_offsets = get_class_offsets(forest)
    _evaluate_trees(forest.arrays, forest.starts, class_offsets, first_tree, oob_mask, workspace, losses)


@jit_kernel
def _evaluate_trees(
    trees: Tree,
    starts: Int64s,
    class_offsets: Int64s,
    first_tree: int,
    oob_mask: Bools,
    workspace: _PermutationWorkspace,
    losses: PermutationLosses,
) -> None:
    context, is_classifier = workspace.context, len(class_offsets) > 1
    for index in range(len(oob_mask)):
        tree = get_tree_view(trees, starts, first_tree + index)
        _pack_tree(tree, class_offsets, workspace)
        if context.layout == _SPARSE:
            index_zero_paths(tree, workspace.zero_paths)
        seed = draw_random_bits(context.seed, first_tree + index)
        n_oob = _draw_donors(oob_mask[index], seed, workspace.rows, workspace.donors)
        for i in range(n_oob):
            losses.oob_counts[index, context.class_codes[workspace.rows[i]]] += 1
        for start in range(0, n_oob, _BLOCK_ROWS):
            n_rows = min(_BLOCK_ROWS, n_oob - start)
            for path in range(n_rows, _traverse_block(workspace, start, n_rows)):
                origin, group = workspace.origin[path], workspace.group[path]
                workspace.has_diverged[origin * (context.n_groups + 1) + group] = 0
                row = workspace.rows[start + origin]
                increase = _compute_loss(workspace, workspace.node[path], row, is_classifier)
                increase -= _compute_loss(workspace, workspace.node[origin], row, is_classifier)
                losses.increase[index, context.class_codes[row], group] += increase
                if len(losses.row_increase):
                    losses.row_increase[row, group] += increase


@jit_inline
def _pack_tree(tree: Tree, class_offsets: Int64s, workspace: _PermutationWorkspace) -> None:
    n_outputs = workspace.context.n_outputs
    for word in range(len(tree.sets)):
        workspace.right_sets[word + 1] = ~np.int64(tree.sets[word])
    for node in range(len(tree.child)):
        fields, is_leaf = workspace.nodes[node * _NODE_SIZE :], tree.child[node] == LEAF
        is_set = not is_leaf and tree.flags[node] & IN_SET != 0
        workspace.thresholds[node * _NODE_SIZE // 2] = np.inf if is_leaf or is_set else tree.threshold[node]
        fields[_FEATURE] = max(tree.feature[node], 0)
        fields[_CHILD] = max(tree.child[node], node) * _NODE_SIZE
        fields[_GROUP] = workspace.context.feature_groups[fields[_FEATURE]]
        fields[_MISSING_RIGHT] = not (is_leaf or tree.flags[node] & MISSING_LEFT)
        fields[_SET_WORD] = int(tree.threshold[node]) + 1 if is_set else 0
        fields[_CATEGORY_MASK] = 2**31 - 1 if is_set else 0
        for output in range(n_outputs if is_leaf else 0):
            prediction = get_leaf_prediction(tree, class_offsets, node, output)
            workspace.predictions[node * n_outputs + output] = prediction


@jit_inline
def _draw_donors(oob_mask: Bools, seed: int, rows: Int64s, donors: Int64s) -> int:
    """Write the out-of-bag rows to `rows` and a Fisher-Yates permutation to `donors`. Return their count."""
    n_oob = 0
    for row in range(len(oob_mask)):
        rows[n_oob] = row
        n_oob += oob_mask[row]
    for i in range(n_oob):
        j = draw_random_index(draw_random_bits(seed, i), i + 1)
        donors[i] = donors[j]
        donors[j] = rows[i]
    return n_oob


@jit_function
def _read_sparse_element(context: PermutationContext, row: int, feature: int) -> float:
    matrix, start, stop = context.matrix, context.indptr[row], context.indptr[row + 1]
    while start < stop:
        middle = (start + stop) >> 1
        if context.column_indices[middle] == feature:
            return float(read_element(matrix.data, matrix.dtype_index, middle * matrix.row_stride))
        start, stop = (middle + 1, stop) if context.column_indices[middle] < feature else (start, middle)
    return 0.0


@jit_function
def _skip_zero_splits(workspace: _PermutationWorkspace, node: int, origin: int) -> int:
    """Advance along the zero path of `node`, at most to the first split on a value of the row or donor."""
    paths, indptr, features = workspace.zero_paths, workspace.context.indptr, workspace.context.column_indices
    row, donor = workspace.row_offsets[2 * origin], workspace.row_offsets[2 * origin + 1]
    row_size, donor_size = indptr[row + 1] - indptr[row], indptr[donor + 1] - indptr[donor]
    start, cost = int(paths.positions[node >> 3]), (row_size + donor_size) // _STORED_VALUES_PER_STEP + 1
    stop = int(paths.leaf_positions[start])
    # One search per `cost` steps bounds the overhead for rows with many stored values.
    if stop - start <= 2 * cost or start % cost:
        return node
    stop = find_next_split(paths, features[indptr[row] :], row_size, start, stop)
    stop = find_next_split(paths, features[indptr[donor] :], donor_size, start, stop)
    return int(paths.nodes[stop]) * _NODE_SIZE


@jit_inline
def _select_child(
    workspace: _PermutationWorkspace, node: int, row_offset: int, dtype_index: int, stride: int, layout: int
) -> int:
    """Return the child that `is_routed_left` selects for the row at `row_offset`, without branching."""
    fields, context = workspace.nodes[node:], workspace.context
    if layout != _SPARSE:
        value = read_element(context.matrix.data, dtype_index, row_offset + fields[_FEATURE] * stride)
    else:
        value = _read_sparse_element(context, row_offset, fields[_FEATURE])
    is_right = int(value > workspace.thresholds[node >> 1])
    if layout != _NUMERIC:
        # Adding 2**52 moves an integer into the low mantissa bits. The mask is zero for a numeric split.
        code = float_to_bits(value + 2.0**52) & fields[_CATEGORY_MASK] & (int(value != value) - 1)
        is_right |= workspace.right_sets[fields[_SET_WORD] + (code >> 6)] >> (code & 63) & 1
        is_right = fields[_MISSING_RIGHT] if value != value else is_right
    return int(fields[_CHILD] + is_right * _NODE_SIZE)


@jit_function
def _traverse_block(workspace: _PermutationWorkspace, start: int, n_rows: int) -> int:
    """Traverse the original and permuted paths of `n_rows` rows. Return the total number of paths."""
    context = workspace.context
    row_stride = 1 if context.layout == _SPARSE else context.matrix.row_stride
    for path in range(n_rows):
        workspace.node[path], workspace.active[path] = 0, path
        workspace.row_offsets[2 * path] = workspace.rows[start + path] * row_stride
        workspace.row_offsets[2 * path + 1] = workspace.donors[start + path] * row_stride
    if context.layout == _NUMERIC:
        return _traverse_permuted(
            workspace, n_rows, _traverse_original(workspace, n_rows, _NUMERIC), _NUMERIC
        )
    if context.layout == _MIXED:
        return _traverse_permuted(workspace, n_rows, _traverse_original(workspace, n_rows, _MIXED), _MIXED)
    return _traverse_permuted(workspace, n_rows, _traverse_original(workspace, n_rows, _SPARSE), _SPARSE)


@jit_inline
def _traverse_original(workspace: _PermutationWorkspace, n_rows: int, layout: int) -> int:
    """Traverse the original paths, and start a permuted path at each group's first divergence."""
    dtype_index, stride = workspace.context.matrix.dtype_index, workspace.context.matrix.column_stride
    nodes, origins, groups = workspace.node, workspace.origin, workspace.group
    n_active, n_paths, width = n_rows, n_rows, workspace.context.n_groups + 1
    while n_active:
        n_divergences = 0
        for i in range(n_active):
            origin, step = workspace.active[i], workspace.last_steps[2 * i :]
            node, offsets = int(nodes[origin]), workspace.row_offsets[2 * origin :]
            if layout == _SPARSE:
                node = _skip_zero_splits(workspace, node, origin)
            nodes[origin] = _select_child(workspace, node, offsets[0], dtype_index, stride, layout)
            step[0], step[1] = node, _select_child(workspace, node, offsets[1], dtype_index, stride, layout)
        # Writing unconditionally and advancing the count conditionally avoids unpredictable branches.
        n_previous, n_active = n_active, 0
        for i in range(n_previous):
            node, donor_child = workspace.last_steps[2 * i], workspace.last_steps[2 * i + 1]
            origin, path = workspace.active[i], n_paths + n_divergences
            child = nodes[origin]
            nodes[path], origins[path], groups[path] = donor_child, origin, workspace.nodes[node + _GROUP]
            workspace.active[n_active] = origin
            n_divergences += child != donor_child
            n_active += child != node
        for path in range(n_paths, n_paths + n_divergences):
            origin, group = origins[path], groups[path]
            nodes[n_paths], origins[n_paths], groups[n_paths] = nodes[path], origin, group
            n_paths += 1 - workspace.has_diverged[origin * width + group]
            workspace.has_diverged[origin * width + group] = 1
    return n_paths


@jit_inline
def _traverse_permuted(workspace: _PermutationWorkspace, n_rows: int, n_paths: int, layout: int) -> int:
    """Traverse the permuted paths to their leaves, four at a time."""
    dtype_index, stride = workspace.context.matrix.dtype_index, workspace.context.matrix.column_stride
    active, nodes, n_active = workspace.active, workspace.node, n_paths - n_rows
    for i in range(n_active):
        active[i] = n_rows + i
    while n_active:
        for i in range(n_active, n_active + 3):
            active[i] = active[n_active - 1]
        for i in range(0, n_active, 4):
            a, b, c, d = active[i], active[i + 1], active[i + 2], active[i + 3]
            node_a, node_b, node_c, node_d = int(nodes[a]), int(nodes[b]), int(nodes[c]), int(nodes[d])
            for _ in range(3):
                node_a = _advance_path(workspace, a, node_a, dtype_index, stride, layout)
                node_b = _advance_path(workspace, b, node_b, dtype_index, stride, layout)
                node_c = _advance_path(workspace, c, node_c, dtype_index, stride, layout)
                node_d = _advance_path(workspace, d, node_d, dtype_index, stride, layout)
            nodes[a], nodes[b], nodes[c], nodes[d] = node_a, node_b, node_c, node_d
        n_previous, n_active = n_active, 0
        for i in range(n_previous):
            path = active[n_active] = active[i]
            n_active += workspace.nodes[nodes[path] + _CHILD] != nodes[path]
    return n_paths


@jit_inline
def _advance_path(
    workspace: _PermutationWorkspace, path: int, node: int, dtype_index: int, stride: int, layout: int
) -> int:
    """Return the next node of a permuted path, which reads the donor's value at splits on its group."""
    if layout == _SPARSE:
        node = _skip_zero_splits(workspace, node, int(workspace.origin[path]))
    is_permuted = workspace.nodes[node + _GROUP] == workspace.group[path]
    row_offset = int(workspace.row_offsets[2 * workspace.origin[path] + is_permuted])
    return _select_child(workspace, node, row_offset, dtype_index, stride, layout)


@jit_inline
def _compute_loss(workspace: _PermutationWorkspace, leaf: int, row: int, is_classifier: bool) -> float:
    loss, n_outputs, y = 0.0, workspace.context.n_outputs, workspace.context.y
    for output in range(n_outputs):
        error = workspace.predictions[(leaf >> 3) * n_outputs + output] - y[row * n_outputs + output]
        loss += min(error * error, 1.0) if is_classifier else error * error
    return loss / n_outputs
