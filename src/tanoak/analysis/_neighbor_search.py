"""Exact k-nearest-neighbor search under the classic proximity, with early termination.

A pure leaf can contain half of the rows. Rows with the same *signature* (their leaf in every tree) are
therefore deduplicated, and a query scans its leaves in ascending size. A row in none of the scanned leaves
can share only the remaining ones, so the search stops once the k-th neighbor reaches that bound.
"""

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.intrinsics import count_set_bits
from tanoak._jit.struct import Struct
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Floats, Int32s, Int64s
from tanoak._utils.thread_pool import run_for_each, split_range
from tanoak.analysis._members import build_members

#: A sketch stores this many low bits of each leaf index, so that 128 trees fit in a cache line.
_SKETCH_BITS = 4


class _LeafSignatures(Struct):
    """The distinct rows of a leaf-index matrix."""

    leaves: Int32s  #: (n_signatures, n_trees)
    sketches: Int64s  #: (n_signatures, n_trees / 64, _SKETCH_BITS). Their matches bound the shared leaves.
    rows: Int32s  #: Row indices, grouped by signature.
    row_offsets: Int64s  #: The offset of each signature in `rows`, then the total.


class _NeighborWorkspace(Struct):
    references: _LeafSignatures
    queries: _LeafSignatures
    n_trees: int
    n_words: int  #: The length of one sketch.
    members: Int32s
    # Per query of the block and leaf, in ascending leaf size: the range in `members`.
    member_starts: Int64s
    member_stops: Int64s
    last_query: Int32s  #: Per reference signature: the last query that visited it.
    candidates: Int32s


def find_classic_neighbors(
    forest: Forest, leaves: Int32s, query_leaves: Int32s | None, k: int, n_threads: int
) -> tuple[Int32s, Floats]:
    """Return the `k` nearest rows and their proximities. `query_leaves=None` queries `leaves` itself."""
    references, n_trees = _deduplicate_leaves(leaves), len(forest)
    queries = references if query_leaves is None else _deduplicate_leaves(query_leaves)
    items, weights = np.arange(len(references.leaves), dtype=np.int32), np.ones(len(references.leaves))
    entries = ((column.copy(), items, weights) for column in references.leaves.T)
    members = build_members(forest, entries, references.leaves.size)
    shape = len(queries.leaves), k + (query_leaves is None)
    indices, counts = np.full(shape, -1, np.int32), np.zeros(shape)

    def search_block(block: slice) -> None:
        nodes = queries.leaves[block] + members.tree_offsets[:-1]
        sizes = members.node_offsets[nodes + 1] - members.node_offsets[nodes]
        nodes = np.take_along_axis(nodes, np.argsort(sizes * n_trees + np.arange(n_trees)), axis=1)
        workspace = _NeighborWorkspace(
            references=references,
            queries=queries,
            n_trees=n_trees,
            n_words=references.sketches[0].size,
            members=members.items,
            member_starts=members.node_offsets[nodes],
            member_stops=members.node_offsets[nodes + 1],
            last_query=np.full(len(items), -1, np.int32),
            candidates=np.empty(sizes.max() + 1, np.int32),
        )
        _search_neighbors(workspace, block.start, indices[block], counts[block])

    run_for_each(search_block, split_range(len(indices), 512), n_threads)
    row_signatures = np.empty(len(queries.rows), np.intp)
    row_signatures[queries.rows] = np.arange(len(indices)).repeat(np.diff(queries.row_offsets))
    indices, counts = indices[row_signatures], counts[row_signatures]
    if query_leaves is None:
        # Drop each row from its own list, or the last entry if the list contains only its duplicates.
        keep_mask = indices != np.arange(len(indices))[:, None]
        keep_mask[keep_mask.all(axis=1), -1] = False
        indices, counts = indices[keep_mask].reshape(-1, k), counts[keep_mask].reshape(-1, k)
    return indices, counts / n_trees


def _deduplicate_leaves(leaves: Int32s) -> _LeafSignatures:
    # Sorting also makes similar signatures adjacent, which improves the cache locality of the search.
    rows = np.argsort(leaves.view(f"V{leaves.strides[0]}")[:, 0], kind="stable")
    ordered = leaves[rows]
    offsets = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1), True])
    distinct = ordered if len(offsets) > len(ordered) else ordered[offsets[:-1]]
    low_bytes = np.pad(distinct.astype(np.uint8), ((0, 0), (0, -leaves.shape[1] % 64)))
    planes = [np.packbits(low_bytes & 1 << bit, axis=1).view(np.int64) for bit in range(_SKETCH_BITS)]
    sketches = np.stack(planes, axis=2)
    return _LeafSignatures(
        leaves=distinct, sketches=sketches, rows=rows.astype(np.int32), row_offsets=offsets
    )


@jit_inline
def insert_top_k(index: int, value: float, indices: Int32s, values: Floats) -> None:
    """Insert an entry into the descending list `values` if it exceeds the last one."""
    position = len(values) - 1
    if value > values[position]:
        while position > 0 and values[position - 1] < value:
            indices[position], values[position] = indices[position - 1], values[position - 1]
            position -= 1
        indices[position], values[position] = index, value


@jit_kernel
def _search_neighbors(workspace: _NeighborWorkspace, offset: int, indices: Int32s, counts: Floats) -> None:
    references, n_trees, n_words = workspace.references, workspace.n_trees, workspace.n_words
    for query in range(len(indices)):
        leaves = workspace.queries.leaves[(offset + query) * n_trees :]
        sketch, kth_count = workspace.queries.sketches[(offset + query) * n_words :], 0
        for n_scanned in range(n_trees):
            if kth_count >= n_trees - n_scanned:
                break
            n_candidates, leaf = 0, query * n_trees + n_scanned
            for i in range(workspace.member_starts[leaf], workspace.member_stops[leaf]):
                candidate = workspace.candidates[n_candidates] = workspace.members[i]
                n_candidates += workspace.last_query[candidate] != query
            for i in range(n_candidates):
                candidate = workspace.candidates[i]
                workspace.last_query[candidate] = query
                n_mismatches = _count_mismatches(sketch, references.sketches[candidate * n_words :], n_words)
                if n_trees - n_mismatches <= kth_count:
                    continue
                candidate_leaves, count = references.leaves[candidate * n_trees :], 0
                for tree in range(n_trees):
                    count += leaves[tree] == candidate_leaves[tree]
                start = references.row_offsets[candidate]
                for j in range(start, min(references.row_offsets[candidate + 1], start + indices.shape[1])):
                    insert_top_k(references.rows[j], count, indices[query], counts[query])
                kth_count = int(counts[query, -1])


@jit_inline
def _count_mismatches(sketch: Int64s, other_sketch: Int64s, n_words: int) -> int:
    count = 0
    for word in range(0, n_words, _SKETCH_BITS):
        differences = 0
        for bit in range(_SKETCH_BITS):
            differences |= sketch[word + bit] ^ other_sketch[word + bit]
        count += count_set_bits(differences)
    return count
