"""The ONNX TreeEnsemble operator, which sums the leaf values of trees.

An ONNX leaf adds one weight to one target. A tree whose leaves have up to `k` nonzero values is therefore
written as `k` layers: layer `i` gives each leaf's `i`-th value, and omits subtrees where no leaf has one.
Nearly all leaves of a fully grown classifier are pure, so it needs little more than one layer.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from tanoak._model.forest import LEAF
from tanoak._utils.arrays import Array, Bools, Floats, Int64s
from tanoak.export._common import group_splits_by_depth
from tanoak.export._onnx.graph import ML_DOMAIN, Tensor

#: Includes the average size of the leaves.
_BYTES_PER_SPLIT = 40
_BRANCH_LEQ = 0


class FlatTrees(NamedTuple):
    """Trees of threshold splits, in arrays that share one node numbering."""

    # One element per node. A right child follows its left sibling.
    left: Int64s
    feature: Int64s
    threshold: Floats
    is_missing_left: Bools
    entry_offset: Int64s
    entry_count: Int64s
    # One element per entry, which is a nonzero value of a leaf.
    entry_target: Int64s
    entry_value: Floats


def add_tree_ensemble(trees: FlatTrees, roots: Int64s, features: Tensor, target_count: int) -> Tensor:
    """Return the sums of the leaf values of the trees at `roots`, with shape (n_rows, target_count)."""
    left, splits_by_depth = trees.left, group_splits_by_depth(roots, trees.left)
    # A node is in as many layers as the largest leaf below it has entries.
    n_layers = trees.entry_count.copy()
    for splits in reversed(splits_by_depth):
        n_layers[splits] = np.maximum(n_layers[left[splits]], n_layers[left[splits] + 1])
    n_copies = np.where(left == LEAF, 0, n_layers)
    # ONNX has no single-leaf tree, so every root is written as a split, in at least one layer.
    n_copies[roots] = np.maximum(n_layers[roots], 1)
    # Roots come first; see `_assign_leaf_ids`.
    order = np.append(roots, np.sort(np.concatenate([roots[:0], *splits_by_depth[1:]])))
    features.graph.reserve_bytes(_BYTES_PER_SPLIT * int(n_copies[order].sum()))
    first_copy = np.zeros(len(left), np.int64)
    first_copy[order] = np.cumsum(n_copies[order]) - n_copies[order]
    node = np.repeat(order, n_copies[order])
    layer = np.arange(len(node)) - first_copy[node]
    n_roots = int(n_copies[roots].sum())

    is_single_leaf = left[node] == LEAF
    child = np.where(is_single_leaf, node, [left[node], left[node] + 1])
    is_leaf = (layer >= n_copies[child]) | is_single_leaf
    leaf_id = _assign_leaf_ids(is_leaf, n_roots)
    # The entry -1 is a zero.
    entries = np.where(layer < trees.entry_count[child], trees.entry_offset[child] + layer, -1)
    entry = np.empty(np.count_nonzero(is_leaf), np.int64)
    entry[leaf_id[is_leaf]] = entries[is_leaf]
    child_id = np.where(is_leaf, leaf_id, first_copy[child] + layer)

    operator = features.graph.add_node(
        "TreeEnsemble",
        [features],
        domain=ML_DOMAIN,
        n_targets=target_count,
        nodes_modes=numpy_helper.from_array(np.full(len(node), _BRANCH_LEQ, np.uint8)),
        nodes_splits=numpy_helper.from_array(trees.threshold[node]),
        leaf_weights=numpy_helper.from_array(np.append(trees.entry_value, 0)[entry]),
    )
    integer_attributes: dict[str, Array] = {
        "tree_roots": np.arange(n_roots),
        "nodes_featureids": np.maximum(trees.feature[node], 0),
        "nodes_missing_value_tracks_true": trees.is_missing_left[node],
        "nodes_truenodeids": child_id[0],
        "nodes_trueleafs": is_leaf[0],
        "nodes_falsenodeids": child_id[1],
        "nodes_falseleafs": is_leaf[1],
        "leaf_targetids": np.append(trees.entry_target, 0)[entry],
    }
    for name, values in integer_attributes.items():
        # `make_node` would check the type of each of up to millions of elements.
        attribute = operator.attribute.add(name=name, type=onnx.AttributeProto.INTS)
        attribute.ints.extend(values.astype(np.int64).tolist())
    return Tensor(features.graph, operator.output[0])


def _assign_leaf_ids(is_leaf: Bools, n_roots: int) -> Int64s:
    """Assign an ID to each branch that ends in a leaf.

    Some releases of ONNX Runtime treat a root as a leaf if its two branches have the same ID, even if one
    is a leaf ID and the other a node ID. A root's only leaf therefore gets an ID below `n_roots`.
    """
    is_first = np.zeros_like(is_leaf)
    is_first[:, :n_roots] = is_leaf[:, :n_roots] & ~is_leaf[::-1, :n_roots]
    leaf_id = np.zeros(is_leaf.shape, np.int64)
    leaf_id[is_first] = np.arange(np.count_nonzero(is_first))
    leaf_id[is_leaf & ~is_first] = np.arange(np.count_nonzero(is_first), np.count_nonzero(is_leaf))
    return leaf_id
