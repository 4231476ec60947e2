"""Convert one tree between tanoak's node arrays and scikit-learn's."""

import numpy as np
from sklearn.tree import _tree

from tanoak._model.forest import DERIVED, IN_SET, LEAF, MISSING_LEFT, PURE, Forest, Tree
from tanoak._model.node_statistics import compute_node_statistics
from tanoak._utils.arrays import Floats, Int32s, UInt64s
from tanoak.export._sklearn.thresholds import import_thresholds

#: The values of scikit-learn's `split_kind`.
_NUMERIC_SPLIT, _BITSET_SPLIT, _HASH_SPLIT = range(3)


def export_tree(forest: Forest, tree_index: int, thresholds: Floats, depth: int) -> _tree.Tree:
    """Return one tree of `forest` in scikit-learn's format, with the same node indices."""
    tree, statistics = forest.get_tree(tree_index), compute_node_statistics(forest, tree_index)
    is_leaf, n_features = tree.child == LEAF, len(forest.category_counts)
    nodes = np.zeros(len(is_leaf), _tree.NODE_DTYPE)
    nodes["left_child"] = np.where(is_leaf, _tree.TREE_LEAF, tree.child)
    nodes["right_child"] = np.where(is_leaf, _tree.TREE_LEAF, tree.child + 1)
    nodes["feature"] = np.where(is_leaf, _tree.TREE_UNDEFINED, tree.feature)
    nodes["threshold"] = np.where(is_leaf, _tree.TREE_UNDEFINED, thresholds)
    nodes["impurity"] = statistics.impurity
    nodes["n_node_samples"] = tree.n_rows
    nodes["weighted_n_node_samples"] = tree.weight
    nodes["missing_go_to_left"] = tree.flags & MISSING_LEFT
    nodes["split_kind"] = np.where(is_leaf, _tree.TREE_LEAF, _NUMERIC_SPLIT)
    n_classes = np.array(forest.n_classes or [1] * forest.value_width, np.intp)
    values = np.zeros((len(nodes), len(n_classes), n_classes.max()))
    values[:, np.arange(n_classes.max()) < n_classes[:, None]] = statistics.values
    result = _tree.Tree(n_features, n_classes, len(n_classes), np.full(n_features, -1, np.intp))
    result.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    return result


def import_tree(source: _tree.Tree, n_categories: Int32s, is_classifier: bool, derive_values: bool) -> Tree:
    """Return `source` in tanoak's format. With `derive_values`, split nodes store no values."""
    nodes = source.__getstate__()["nodes"]
    is_split = nodes["left_child"] != _tree.TREE_LEAF
    # The children of the k-th split become nodes 2k + 1 and 2k + 2.
    splits = np.flatnonzero(is_split)
    order = np.append(0, np.column_stack([nodes["left_child"][splits], nodes["right_child"][splits]]))
    child = np.where(is_split, 2 * np.cumsum(is_split) - 1, LEAF)

    values = source.value[:, np.arange(source.max_n_classes) < source.n_classes[:, None]]
    value_row = np.where(is_split & derive_values, DERIVED, 0)
    if is_classifier and source.n_outputs == 1:
        is_pure = ~is_split & (values.max(axis=1) == 1) & (np.count_nonzero(values, axis=1) == 1)
        is_pure &= nodes["impurity"] == 0
        value_row[is_pure] = PURE - values[is_pure].argmax(axis=1)
    stored_nodes = np.flatnonzero(value_row == 0)
    value_row[stored_nodes] = np.arange(len(stored_nodes))

    threshold = np.zeros(len(nodes))
    threshold[splits] = import_thresholds(nodes["threshold"][splits])
    flags = np.where(is_split & (nodes["missing_go_to_left"] != 0), MISSING_LEFT, 0)
    set_splits = splits[n_categories[nodes["feature"][splits]] > 0]
    sets = [_decode_left_categories(node, n_categories[node["feature"]]) for node in nodes[set_splits]]
    threshold[set_splits] = np.cumsum([0, *map(len, sets)])[:-1]
    flags[set_splits] |= IN_SET
    return Tree(
        feature=np.where(is_split, nodes["feature"], LEAF)[order].astype(np.int32),
        child=child[order].astype(np.int32),
        threshold=threshold[order],
        flags=flags[order].astype(np.uint8),
        weight=nodes["weighted_n_node_samples"][order],
        n_rows=nodes["n_node_samples"][order].astype(np.int32),
        value_row=value_row[order].astype(np.int32),
        values=np.ascontiguousarray(values[stored_nodes]),
        impurity=nodes["impurity"][stored_nodes],
        sets=np.concatenate([np.zeros(0, np.uint64), *sets]),
    )


def _decode_left_categories(node: np.void, n_categories: int) -> UInt64s:
    codes = np.arange(-(-n_categories // 64) * 64, dtype=np.uint32)
    words = node["left_cat_bitset"]
    if node["split_kind"] == _HASH_SPLIT:
        # Extra trees store only a seed, and hash it with Chris Wellons's public-domain lowbias32.
        bits = codes ^ words[0]
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    else:
        bits = words[codes >> 5] >> (codes & 31)
    return np.packbits((bits & 1 == 1) & (codes < n_categories), bitorder="little").view("<u8")
