"""Operations on the proximity matrix that never materialise it densely."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Floats, Int32s, Int64s
from tanoak._utils.thread_pool import map_ordered, split_range
from tanoak.analysis._members import SKIPPED, Members, get_leaf_members, sum_weights
from tanoak.analysis._neighbor_search import insert_top_k

_BLOCK_ELEMENTS = 1 << 22


class ProximityQuery(NamedTuple):
    """Query rows and reference rows, as leaf indices of shape (n_rows, n_trees)."""

    query_leaves: Int32s
    reference_leaves: Int32s
    members: Members
    #: Whether the member weights of each leaf are normalised to sum to one (RF-GAP).
    normalize_per_leaf: bool
    #: Whether a pair is averaged over only the trees that neither row skips (OOB proximity).
    normalize_per_pair: bool
    #: Whether query `i` is reference row `i`, which is then not its own neighbor.
    is_self_query: bool


def iterate_proximity_blocks(query: ProximityQuery, n_threads: int) -> Iterator[sparse.csr_array]:
    """Yield the proximity matrix as blocks of consecutive rows."""
    n_columns = len(query.reference_leaves)

    def compute_block(rows: slice) -> sparse.csr_array:
        n_rows = rows.stop - rows.start
        indptr = np.zeros(n_rows + 1, np.int32)
        indices, values = np.empty(n_rows * n_columns + 1, np.int32), np.empty(n_rows * n_columns)
        _fill_csr_rows(query, rows.start, np.zeros(n_columns), indptr, indices, values)
        arrays = values[: indptr[-1]].copy(), indices[: indptr[-1]].copy(), indptr
        return sparse.csr_array(arrays, shape=(n_rows, n_columns))

    blocks = split_range(len(query.query_leaves), max(16, _BLOCK_ELEMENTS // n_columns))
    return map_ordered(compute_block, blocks, n_threads)


def find_top_proximities(query: ProximityQuery, k: int, n_threads: int) -> tuple[Int32s, Floats]:
    """Return each query's `k` nearest rows and their proximities, padded with -1 and 0."""
    shape, start = (len(query.query_leaves), k), 0
    indices, values = np.full(shape, -1, np.int32), np.zeros(shape)
    for block in iterate_proximity_blocks(query, n_threads):
        _select_top_k(block.indptr, block.indices, block.data, start, query.is_self_query, indices, values)
        start += block.shape[0]
    return indices, values


def sum_squared_proximities(leaves: Int32s, class_codes: Int64s, n_threads: int) -> Floats:
    """Return each row's sum of squared classic proximities to the rows of its class, itself included.

    The square of a sum over trees is a sum over pairs of trees, and each pair needs only the number of
    rows that share both leaves. The cost is therefore independent of the leaf sizes. With fewer rows
    than trees, pairs of rows are cheaper.
    """
    if len(leaves) < leaves.shape[1]:
        return _sum_row_pairs(leaves, class_codes, n_threads)
    tree_leaves = np.ascontiguousarray(leaves.T)
    n_trees, n_rows = tree_leaves.shape
    n_classes, n_nodes = class_codes.max() + 1, leaves.max() + 1

    def sum_tree_pairs(tree: int) -> Int64s:
        keys = tree_leaves[tree] * n_classes + class_codes
        order = np.argsort(keys)
        keys = keys[order]
        n_before, n_after = np.searchsorted(keys, keys), n_rows - np.searchsorted(keys, keys, side="right")
        later_sums, sums = np.zeros((2, n_rows), np.int64)
        buffers = np.empty(n_rows, np.int32), np.zeros(n_nodes, np.int64)
        _count_cooccurrences(tree_leaves[tree + 1 :], order, n_before, n_after, *buffers, later_sums)
        sums[order] = (n_rows - n_before - n_after) + 2 * later_sums
        return sums

    total = sum(map_ordered(sum_tree_pairs, range(n_trees), n_threads), np.zeros(n_rows))
    return np.asarray(total / n_trees**2)


def _sum_row_pairs(leaves: Int32s, class_codes: Int64s, n_threads: int) -> Floats:
    def sum_squared_counts(row: int) -> int:
        counts = np.count_nonzero(leaves[class_codes == class_codes[row]] == leaves[row], axis=1)
        return int(counts @ counts)

    totals = np.fromiter(map_ordered(sum_squared_counts, range(len(leaves)), n_threads), np.float64)
    return np.asarray(totals / leaves.shape[1] ** 2)


def build_leaf_indicator(forest: Forest, leaves: Int32s) -> sparse.csr_array:
    """Return the (n_rows, n_nodes) matrix Z for which Z @ Z.T is the classic proximity."""
    n_rows, n_trees = leaves.shape
    nodes = (leaves + forest.starts[:-1, 0]).ravel()
    arrays = np.full(len(nodes), n_trees**-0.5), nodes, np.arange(0, len(nodes) + 1, n_trees)
    return sparse.csr_array(arrays, shape=(n_rows, forest.starts[-1, 0]))


def compute_leading_eigenpairs(factor: sparse.csr_array, n_components: int) -> tuple[Floats, Floats]:
    """Return the largest eigenvalues of the double-centred `factor @ factor.T`, and their eigenvectors."""
    n_rows = factor.shape[0]

    def multiply_vector(vector: Floats) -> Floats:
        product: Floats = factor @ (factor.T @ (vector - vector.mean()))
        # Adding the identity preserves the eigenvectors, and lets ARPACK start when all rows are equal.
        return np.asarray(product - product.mean() + vector)

    initial_vector = np.random.default_rng(0).normal(size=n_rows)
    operator = LinearOperator((n_rows, n_rows), multiply_vector, dtype=np.float64)
    eigenvalues, eigenvectors = eigsh(operator, n_components, which="LA", v0=initial_vector, tol=1e-8)
    signs = np.sign(eigenvectors[np.abs(eigenvectors).argmax(axis=0), np.arange(n_components)])
    return np.maximum(eigenvalues[::-1] - 1, 0), (eigenvectors * signs)[:, ::-1]


@jit_kernel
def _fill_csr_rows(
    query: ProximityQuery, first_row: int, sums: Floats, indptr: Int32s, indices: Int32s, values: Floats
) -> None:
    nnz = 0
    for row in range(len(indptr) - 1):
        leaves = query.query_leaves[first_row + row]
        n_trees = 0
        for tree in range(len(leaves)):
            if leaves[tree] == SKIPPED:
                continue
            n_trees += 1
            columns, weights = get_leaf_members(query.members, tree, leaves[tree])
            scale = 1 / sum_weights(weights) if query.normalize_per_leaf else 1.0
            for i in range(len(columns)):
                indices[nnz] = columns[i]
                nnz += sums[columns[i]] == 0
                sums[columns[i]] += scale * weights[i]
        for i in range(indptr[row], nnz):
            if query.normalize_per_pair:
                reference_leaves, n_trees = query.reference_leaves[indices[i]], 0
                for tree in range(len(leaves)):
                    n_trees += (leaves[tree] != SKIPPED) & (reference_leaves[tree] != SKIPPED)
            values[i], sums[indices[i]] = sums[indices[i]] / n_trees, 0
        indptr[row + 1] = nnz


@jit_kernel
def _select_top_k(
    indptr: Int32s, columns: Int32s, data: Floats, start: int, skip_self: bool, indices: Int32s, top: Floats
) -> None:
    for row in range(start, start + len(indptr) - 1):
        for i in range(indptr[row - start], indptr[row - start + 1]):
            if not (skip_self and columns[i] == row):
                insert_top_k(columns[i], data[i], indices[row], top[row])


@jit_kernel
def _count_cooccurrences(
    tree_leaves: Int32s,
    order: Int64s,
    n_before: Int64s,
    n_after: Int64s,
    leaves: Int32s,
    counters: Int64s,
    sums: Int64s,
) -> None:
    """For each row in `order` and each tree, add the number of rows of its run that share its leaf.

    `n_before` and `n_after` count the rows outside the run. A counter that starts from that baseline
    exceeds every value left by earlier runs, so `counters` is never cleared.
    """
    n_rows = len(order)
    for tree in range(len(tree_leaves)):
        for i in range(n_rows):
            leaf = leaves[i] = tree_leaves[tree, order[i]]
            baseline = 2 * tree * n_rows + n_before[i]
            counters[leaf] = max(counters[leaf], baseline) + 1
            sums[i] += counters[leaf] - baseline
        for i in range(n_rows - 1, -1, -1):
            leaf, baseline = leaves[i], (2 * tree + 1) * n_rows + n_after[i]
            counters[leaf] = max(counters[leaf], baseline) + 1
            sums[i] += counters[leaf] - baseline - 1
