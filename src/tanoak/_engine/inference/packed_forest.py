"""The prediction layout of a forest, in which a traversal step is a few instructions without a branch.

A row is first converted to *keys*: one unsigned integer per *slot*, ordered like the feature value. Each
feature that the forest uses has a slot. A node is a threshold, a slot and a left child, and the step is
`child + (threshold < key)`. The same step covers the other cases:

- A leaf reads slot 0, whose key is always zero, and is its own child. Its threshold holds its value.
- A missing value has the highest key in one slot of its feature, and the lowest in a second slot. That
  doubles the keys, so a forest gets the second slots only after its first missing value.
- For a category set the threshold is a bit mask, shifted by the row's category and compared with 2^63.
- A *large* set, of more than 63 categories, is stored once after its tree's nodes, with a last word for a
  missing value. The threshold is the node's distance to that set, from which the step loads the row's mask.

Two siblings share four words: their thresholds, then their (key offset, child) pairs. A node is identified
by the index of its threshold word.
"""

import numpy as np

from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.intrinsics import float_to_bits, to_sort_key
from tanoak._jit.simd import SIMD_WIDTH, Lanes
from tanoak._jit.struct import Struct
from tanoak._model.forest import IN_SET, LEAF, MISSING_LEFT, PURE, Forest, count_set_words
from tanoak._utils.arrays import Floats, Int32s, Int64s, UInt8s, allocate_aligned
from tanoak._utils.thread_pool import run_for_each, split_range

#: The number of rows that are traversed together. Their keys are interleaved.
GROUP_SIZE = SIMD_WIDTH
SIGN_BIT = -(2**63)
#: A mask has one bit per category, and its last bit is for missing values.
MAX_MASK_CATEGORIES = 63
#: Numeric, numeric with missing values going left, mask, and large set.
N_SLOT_KINDS = 4
#: Subtracted from a word offset into a large set, whose sign then identifies the kind of slot.
OFFSET_BIAS = 2**30
_NODES_PER_TASK = 2**18


class PackedForest(Struct):
    """A forest in the prediction layout."""

    thresholds: Int64s
    #: An int32 view of `thresholds`; see `get_key_offset` and `get_left_child`.
    links: Int32s
    #: Each tree's first word. Its root is the next word.
    tree_offsets: Int64s
    #: The feature of each slot from 1 on, grouped by kind of slot.
    slot_features: Int32s
    #: The features without a slot. They are read only to detect infinity.
    unused_features: Int32s
    #: At `1 + kind * n_features + feature`, the slot's key offset, or 0 if there is no such slot.
    key_offsets: Int32s
    first_missing_left_slot: int
    first_set_slot: int
    first_large_set_slot: int
    category_counts: Int32s
    supports_missing: bool
    values: Floats
    width: int
    #: Whether a leaf's threshold is its single regression value. Otherwise it is a row of `values`.
    has_inline_values: bool
    #: The mean path length of the training rows in the first tree.
    mean_depth: float


class _PackingState(Struct):
    """The arrays of a `Forest`, and the results of the first pass over them."""

    feature: Int32s
    child: Int32s
    threshold: Floats
    flags: UInt8s
    value_row: Int32s
    sets: Int64s
    starts: Int64s
    category_counts: Int32s
    #: Becomes `PackedForest.key_offsets`.
    key_offsets: Int32s
    supports_missing: bool
    word_counts: Int64s
    #: At twice a large set's offset in `sets` plus its MISSING_LEFT flag, the last node that used it, plus 1.
    last_set_nodes: Int32s
    #: For each node that tests a large set, the set's first word within the tree.
    set_words: Int32s


@jit_inline
def get_key_offset(links: Int32s, word: int) -> int:
    """Return the offset of a node's slot within the keys of a group."""
    return int(links[2 * word + 4])


@jit_inline
def get_left_child(links: Int32s, word: int) -> int:
    """Return the word of a node's left child."""
    return int(links[2 * word + 5])


@jit_inline
def _node_to_word(node: int) -> int:
    return (node + 1 >> 1 << 2) + (node + 1 & 1)


@jit_inline
def word_to_node(word: int) -> int:
    """Return the node index of a word, both relative to the tree."""
    return (word >> 2 << 1) + (word & 1) - 1


@jit_inline
def to_unsigned_key(value: Lanes) -> Lanes:
    """Return the bits of an unsigned integer with the same ordering as the float `value`."""
    return to_sort_key(value) ^ SIGN_BIT


def get_packed_forest(forest: Forest, threads: int = 1, supports_missing: bool = False) -> PackedForest:
    """Return the prediction layout of `forest`, building and caching it if necessary."""
    packed: PackedForest | None = forest.cache.get("packed")
    if packed is None or (supports_missing and not packed.supports_missing):
        packed = forest.cache["packed"] = _build_packed_forest(forest, threads, supports_missing)
    return packed


def _build_packed_forest(forest: Forest, threads: int, supports_missing: bool) -> PackedForest:
    arrays, n_features, n_nodes = forest.arrays, len(forest.category_counts), len(forest.arrays.feature)
    state = _PackingState(
        feature=arrays.feature,
        child=arrays.child,
        threshold=arrays.threshold,
        flags=arrays.flags,
        value_row=arrays.value_row,
        sets=arrays.sets.view(np.int64),
        starts=np.ascontiguousarray(forest.starts),
        category_counts=forest.category_counts,
        key_offsets=np.zeros(N_SLOT_KINDS * n_features + 1, np.int32),
        supports_missing=supports_missing,
        word_counts=np.zeros(len(forest) + 1, np.int64),
        last_set_nodes=np.zeros(2 * len(arrays.sets), np.int32),
        set_words=np.empty(n_nodes if len(arrays.sets) else 0, np.int32),
    )
    tasks = split_range(len(forest), max(1, len(forest) * _NODES_PER_TASK // n_nodes))
    threads = min(threads, len(tasks))
    run_for_each(lambda trees: _scan_trees(state, trees.start, trees.stop), tasks, threads)
    used_slots, tree_offsets = np.flatnonzero(state.key_offsets[1:]), np.cumsum(state.word_counts)
    if tree_offsets[-1] >= 2**31:
        raise ValueError(f"The forest has {n_nodes:,} nodes, but prediction supports at most {2**30:,}.")
    state.key_offsets[used_slots + 1] = np.arange(1, len(used_slots) + 1) * GROUP_SIZE
    is_used = state.key_offsets[1:].reshape(N_SLOT_KINDS, -1).any(axis=0)
    # Alignment keeps each pair of siblings within one cache line.
    thresholds = allocate_aligned(int(tree_offsets[-1]), np.int64)
    packed = PackedForest(
        thresholds=thresholds,
        links=thresholds.view(np.int32),
        tree_offsets=tree_offsets,
        slot_features=np.concatenate([[0], used_slots % n_features]).astype(np.int32),
        unused_features=np.flatnonzero(~is_used).astype(np.int32),
        key_offsets=state.key_offsets,
        first_missing_left_slot=1 + int(np.searchsorted(used_slots, n_features)),
        first_set_slot=1 + int(np.searchsorted(used_slots, 2 * n_features)),
        first_large_set_slot=1 + int(np.searchsorted(used_slots, 3 * n_features)),
        category_counts=forest.category_counts,
        supports_missing=supports_missing,
        values=np.ascontiguousarray(arrays.values),
        width=forest.value_width,
        has_inline_values=forest.value_width == 1 and not forest.n_classes,
        mean_depth=arrays.n_rows[: forest.starts[1, 0]].sum() / max(1, arrays.n_rows[0]),
    )
    run_for_each(lambda trees: _pack_trees(state, packed, trees.start, trees.stop), tasks, threads)
    return packed


@jit_inline
def _get_slot_index(state: _PackingState, feature: int, flags: int) -> int:
    """Return a split's index in `key_offsets`. A leaf's index is in bounds, but meaningless."""
    kind = flags & MISSING_LEFT * state.supports_missing
    if flags & IN_SET and feature != LEAF:
        kind = 2 + (state.category_counts[feature] > MAX_MASK_CATEGORIES)
    return 1 + feature + kind * len(state.category_counts)


@jit_kernel
def _scan_trees(state: _PackingState, first_tree: int, stop_tree: int) -> None:
    """Mark the slots in use, and count each tree's words."""
    for tree in range(first_tree, stop_tree):
        n_words = 2 * (state.starts[3 * tree + 3] - state.starts[3 * tree] + 1)
        for node in range(state.starts[3 * tree], state.starts[3 * tree + 3]):
            index = _get_slot_index(state, state.feature[node], state.flags[node])
            # Reading before writing avoids contention for the cache line.
            if not state.key_offsets[index]:
                state.key_offsets[index] = 1
            if index > (N_SLOT_KINDS - 1) * len(state.category_counts):
                n_words = _allocate_large_set(state, tree, node, n_words)
        # A multiple of four words keeps each pair of siblings within one cache line.
        state.word_counts[tree + 1] = n_words + 3 & -4


@jit_inline
def _get_set_offset(state: _PackingState, tree: int, node: int) -> int:
    return int(state.starts[3 * tree + 2] + int(state.threshold[node]))


@jit_inline
def _allocate_large_set(state: _PackingState, tree: int, node: int, n_words: int) -> int:
    """Reserve words for the node's set, unless an earlier node shares it. Return the tree's word count."""
    index = 2 * _get_set_offset(state, tree, node) + (state.flags[node] & MISSING_LEFT)
    root = state.starts[3 * tree]
    previous_node, state.last_set_nodes[index] = root + state.last_set_nodes[index] - 1, node - root + 1
    if previous_node >= root and state.feature[previous_node] == state.feature[node]:
        state.set_words[node] = state.set_words[previous_node]
        return n_words
    state.set_words[node] = n_words
    return n_words + count_set_words(state.category_counts[state.feature[node]]) + 1


@jit_inline
def _write_node(packed: PackedForest, word: int, threshold: int, key_offset: int, child: int) -> None:
    packed.thresholds[word] = threshold
    packed.links[2 * word + 4], packed.links[2 * word + 5] = key_offset, child


@jit_kernel
def _pack_trees(state: _PackingState, packed: PackedForest, first_tree: int, stop_tree: int) -> None:
    for tree in range(first_tree, stop_tree):
        root, first_value_row = state.starts[3 * tree], state.starts[3 * tree + 1]
        n_nodes, tree_offset = state.starts[3 * tree + 3] - root, packed.tree_offsets[tree]
        next_set_word = 2 * (n_nodes + 1)
        for local_node in range(n_nodes):
            node, word = root + local_node, tree_offset + _node_to_word(local_node)
            feature, child = state.feature[node], tree_offset + _node_to_word(state.child[node])
            if feature == LEAF:
                row = state.value_row[node]
                row += first_value_row * (row > PURE)
                payload = float_to_bits(packed.values[row]) if packed.has_inline_values else row
                _write_node(packed, word, payload, 0, word)
                continue
            if not state.flags[node] & IN_SET:
                threshold = to_unsigned_key(state.threshold[node])
            elif state.category_counts[feature] <= MAX_MASK_CATEGORIES:
                threshold = _build_mask(state, tree, node)
            else:
                threshold = tree_offset + state.set_words[node] - word + OFFSET_BIAS
                if state.set_words[node] == next_set_word:
                    target = packed.thresholds[tree_offset + next_set_word :]
                    next_set_word += _copy_large_set(state, tree, node, target)
            key_offset = state.key_offsets[_get_slot_index(state, feature, state.flags[node])]
            _write_node(packed, word, threshold, key_offset, child)


@jit_function
def _build_mask(state: _PackingState, tree: int, node: int) -> int:
    members, mask = state.sets[_get_set_offset(state, tree, node)], int(state.flags[node] & MISSING_LEFT)
    for category in range(state.category_counts[state.feature[node]]):
        mask |= (members >> category & 1) << 63 - category
    return mask


@jit_function
def _copy_large_set(state: _PackingState, tree: int, node: int, target: Int64s) -> int:
    """Return the number of words written."""
    words = state.sets[_get_set_offset(state, tree, node) :]
    n_words = count_set_words(state.category_counts[state.feature[node]])
    for i in range(n_words):
        target[i] = words[i]
    target[n_words] = -(state.flags[node] & MISSING_LEFT)
    return n_words + 1
