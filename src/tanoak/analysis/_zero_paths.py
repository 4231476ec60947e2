"""An index of one tree that lets sparse rows skip the splits on features that they do not store.

A *zero path* starts at the root, or at a child that zero is not routed to, and follows zero to a leaf. The
zero paths partition the nodes. In a tree on sparse data their length grows with the number of training rows.
"""

import numpy as np

from tanoak._jit.decorators import jit_function, jit_inline
from tanoak._jit.struct import Struct
from tanoak._model.forest import LEAF, Tree, is_routed_left
from tanoak._utils.arrays import Int32s


class ZeroPaths(Struct):
    """The concatenated zero paths of a tree. A *position* is an index in that concatenation."""

    positions: Int32s  #: Per node.
    nodes: Int32s  #: Per position.
    leaf_positions: Int32s  #: Per position: the end of its path.
    # The positions of each feature's splits in ascending order, as a CSR matrix.
    feature_offsets: Int32s
    split_positions: Int32s


def allocate_zero_paths(n_nodes: int, n_features: int) -> ZeroPaths:
    """Return an uninitialized index for trees of up to `n_nodes` nodes."""
    positions, nodes, leaf_positions, split_positions = np.empty((4, n_nodes), np.int32)
    return ZeroPaths(
        positions=positions,
        nodes=nodes,
        leaf_positions=leaf_positions,
        feature_offsets=np.empty(n_features + 2, np.int32),
        split_positions=split_positions,
    )


@jit_function
def index_zero_paths(tree: Tree, paths: ZeroPaths) -> None:
    """Fill `paths` for `tree`, in which a parent precedes its children."""
    n_nodes, offsets, stop = len(tree.child), paths.feature_offsets, 0
    for node in range(n_nodes):
        paths.positions[node] = -1
    for feature in range(len(offsets)):
        offsets[feature] = 0
    for first_node in range(n_nodes):
        node, start = first_node, stop
        while paths.positions[node] < 0:
            paths.positions[node], paths.nodes[stop] = stop, node
            stop += 1
            if tree.child[node] != LEAF:
                offsets[tree.feature[node] + 2] += 1
                node = tree.child[node] + 1 - int(is_routed_left(tree, node, 0.0))
        for position in range(start, stop):
            paths.leaf_positions[position] = stop - 1
    # In this counting sort, `offsets[feature + 1]` advances from the feature's start to its end.
    for feature in range(2, len(offsets)):
        offsets[feature] += offsets[feature - 1]
    for position in range(n_nodes):
        if tree.child[paths.nodes[position]] != LEAF:
            feature = tree.feature[paths.nodes[position]]
            paths.split_positions[offsets[feature + 1]] = position
            offsets[feature + 1] += 1


@jit_inline
def find_next_split(paths: ZeroPaths, features: Int32s, count: int, start: int, stop: int) -> int:
    """Return the first position in [start, stop) that splits on one of `features[:count]`, or `stop`."""
    for i in range(count):
        low, high = int(paths.feature_offsets[features[i]]), int(paths.feature_offsets[features[i] + 1])
        while low < high:
            middle = (low + high) >> 1
            if paths.split_positions[middle] < start:
                low = middle + 1
            else:
                stop, high = min(stop, int(paths.split_positions[middle])), middle
    return stop
