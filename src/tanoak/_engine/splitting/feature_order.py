"""The order in which a node draws its features.

The order is a function of the node's seed, and that seed is a function of the node's path from the root.
Nodes can therefore be grown in any order, and the CPU and the GPU draw the same features.

A node composes two rotated permutations from a small table. Any position of its order then costs two
loads, and no list of the remaining features is kept.
"""

from typing import NamedTuple

import numpy as np

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.random import draw_random_bits, draw_random_index
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Int32s

#: Each half of the table has at most this many entries, or one permutation, and stays in the L1 cache.
_MAX_TABLE_ENTRIES = 1024
_LOW_32_BITS = 2**32 - 1


class PermutationTable(Struct):
    """Random permutations of the features that are not constant in the training data."""

    #: `n_permutations` permutations of `range(n_features)`, and as many of the feature indices.
    positions: Int32s
    features: Int32s
    n_features: int
    #: A power of two.
    n_permutations: int


class FeatureOrder(NamedTuple):
    """One node's two permutations, as the index of their first entry, and the rotation of each."""

    positions_start: int
    positions_rotation: int
    features_start: int
    features_rotation: int


def build_permutation_table(distinct_counts: Int32s, seed: int) -> PermutationTable:
    """Return a forest's table, given each feature's number of distinct values."""
    features = np.flatnonzero(distinct_counts > 1).astype(np.int32)
    n_permutations = 1 << max(0, (_MAX_TABLE_ENTRIES // max(1, len(features))).bit_length() - 1)
    entries = np.empty((2, n_permutations, len(features)), np.int32)
    entries[0], entries[1] = np.arange(len(features)), features
    _shuffle_rows(entries.ravel(), len(features), seed)
    return PermutationTable(
        positions=entries[0].ravel(),
        features=entries[1].ravel(),
        n_features=len(features),
        n_permutations=n_permutations,
    )


@jit_kernel
def _shuffle_rows(entries: Int32s, row_length: int, seed: int) -> None:
    # Counters from 0 up are the seeds of the trees.
    table_seed = draw_random_bits(seed, -2)
    for start in range(0, len(entries), max(1, row_length)):
        for i in range(1, row_length):
            other = start + draw_random_index(draw_random_bits(table_seed, start + i), i + 1)
            entries[start + i], entries[other] = entries[other], entries[start + i]


@jit_inline
def derive_node_seed(parent_seed: int, side: int) -> int:
    """Return the seed of a node's left (0) or right (1) child. A root is the left child of its tree's seed.

    The seed has 53 bits, so that a float64 holds it exactly.
    """
    return draw_random_bits(parent_seed, side) >> 11


@jit_inline
def draw_feature_order(table: PermutationTable, node_seed: int) -> FeatureOrder:
    """Return the order in which the node with `node_seed` draws features."""
    size, mask, rotations = table.n_features, table.n_permutations - 1, draw_random_bits(node_seed, 2)
    return FeatureOrder(
        (node_seed & mask) * size,
        (rotations & _LOW_32_BITS) * size >> 32,
        (node_seed >> 16 & mask) * size,
        (rotations >> 32 & _LOW_32_BITS) * size >> 32,
    )


@jit_inline
def get_drawn_feature(table: PermutationTable, order: FeatureOrder, position: int) -> int:
    """Return the feature at `position` of an order, for 0 <= position < `table.n_features`."""
    index = _wrap_index(position + order.positions_rotation, table.n_features)
    index = table.positions[order.positions_start + index] + order.features_rotation
    return int(table.features[order.features_start + _wrap_index(index, table.n_features)])


@jit_inline
def _wrap_index(index: int, size: int) -> int:
    return index - (size & -int(index >= size))
