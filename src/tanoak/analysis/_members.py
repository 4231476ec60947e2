"""The inverted index from leaves to weighted items, on which proximities and quantiles are computed.

An item is a training row, or the rank of a distinct target value. The weight of an item for a query row is
the sum, over the trees, of the item's weight in the leaf that the query reaches.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Floats, Int32s, Int64s

#: The leaf index of a tree that is excluded for a row.
SKIPPED = -1

#: The leaves, items and weights of one tree, in ascending item order.
type TreeEntries = tuple[Int32s, Int32s, Floats]


# Pickles of release 0.1.0 name this module and class, and store the fields by position.
class Members(NamedTuple):
    """The items of each node, as a CSR matrix over all nodes of a forest."""

    tree_offsets: Int64s  #: The first node of each tree, then the node count.
    node_offsets: Int64s  #: The first entry of each node, then the entry count.
    items: Int32s
    weights: NDArray[np.float32]


def build_members(forest: Forest, tree_entries: Iterable[TreeEntries], capacity: int) -> Members:
    """Index at most `capacity` entries, summing the weights of duplicate items in a leaf."""
    tree_offsets = forest.starts[:, 0].copy()
    node_offsets = np.zeros(tree_offsets[-1] + 1, np.int64)
    items, weights = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    for start, stop, entries in zip(tree_offsets[:-1], tree_offsets[1:], tree_entries, strict=True):
        scratch = np.full(stop - start, -1, np.int64)
        _append_tree(*entries, scratch, node_offsets[start : stop + 1], items, weights)
    for array in (items, weights):
        array.resize(node_offsets[-1], refcheck=False)
    return Members(tree_offsets, node_offsets, items, weights)


@jit_kernel
def _append_tree(
    leaves: Int32s,
    items: Int32s,
    weights: Floats,
    scratch: Int64s,
    offsets: Int64s,
    sorted_items: Int32s,
    sorted_weights: NDArray[np.float32],
) -> None:
    """Counting-sort one tree's entries by leaf. `scratch` has one element per node, initially -1."""
    last_item = last_entry = scratch
    for i in range(len(leaves)):
        offsets[leaves[i] + 1] += last_item[leaves[i]] != items[i]
        last_item[leaves[i]] = items[i]
    for node in range(len(scratch)):
        offsets[node + 1] += offsets[node]
        last_entry[node] = offsets[node] - 1
    for i in range(len(leaves)):
        leaf = leaves[i]
        if last_entry[leaf] < offsets[leaf] or sorted_items[last_entry[leaf]] != items[i]:
            last_entry[leaf] += 1
            sorted_items[last_entry[leaf]], sorted_weights[last_entry[leaf]] = items[i], 0
        sorted_weights[last_entry[leaf]] += weights[i]


@jit_inline
def get_leaf_members(members: Members, tree: int, leaf: int) -> tuple[Int32s, NDArray[np.float32]]:
    """Return the items of one leaf and their weights."""
    node = members.tree_offsets[tree] + leaf
    start, stop = members.node_offsets[node], members.node_offsets[node + 1]
    return members.items[start:stop], members.weights[start:stop]


@jit_inline
def sum_weights(weights: NDArray[np.float32]) -> float:
    """Sum `weights` in float64."""
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    return total
