"""Lossless compression of a forest.

A file stores the arrays that cannot be derived: features, flags, split thresholds, and leaf weights and
values. The others are predicted, assuming the layout that growth produces. Where a prediction is wrong, as in
a pruned or imported tree, the file also stores its XOR with the actual array.
Trees are grouped into cache-sized blocks, which are packed and unpacked on several threads.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tanoak._model.forest import LEAF, Criterion, Forest, Tree
from tanoak._model.migration import migrate_state
from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.thread_pool import map_ordered, resolve_thread_count, run_for_each
from tanoak.persist._arrays import PackedArray, pack_array, view_as_unsigned
from tanoak.persist._container import BytesLike, require_valid
from tanoak.persist._node_kernels import NODE_ERRORS, assign_preorder_indices, find_node_error, sum_children

_BLOCK_NODES = 1 << 17
_CLASS_CRITERIA = (Criterion.GINI, Criterion.ENTROPY)

_StoredArrays = Mapping[str, Array]
#: Turns the prediction of the named array into the actual array, in place.
_Corrector = Callable[[str, Array], None]


def pack_forest(forest: Forest, chunks: list[BytesLike]) -> dict[str, object]:
    """Append the arrays of `forest` to `chunks`, and return its description."""
    # A block ends with the tree that takes the node count past a multiple of the block size.
    block_starts = np.flatnonzero(np.diff(forest.starts[:-1, 0] // _BLOCK_NODES, prepend=-1)).tolist()
    blocks = [forest.slice_trees(start, stop) for start, stop in pairwise([*block_starts, len(forest)])]
    return {
        "criterion": forest.criterion.name,
        "n_classes": [int(count) for count in forest.n_classes],
        "width": forest.value_width,
        "category_counts": pack_array(forest.category_counts).to_json(chunks),
        "blocks": [
            {name: column.to_json(chunks) for name, column in block.items()}
            for block in map_ordered(_pack_block, blocks, min(resolve_thread_count(None), len(blocks)))
        ],
    }


def unpack_forest(description: Mapping[str, Any], chunks: dict[int, BytesLike]) -> Forest:
    """Invert `pack_forest`. Raise for a forest that a kernel could not traverse safely."""
    description = migrate_state(Forest, description)
    blocks = [
        {name: PackedArray.from_json(column, chunks) for name, column in block.items()}
        for block in description["blocks"]
    ]
    category_counts = PackedArray.from_json(description["category_counts"], chunks).unpack_array()
    n_classes, width = tuple(description["n_classes"]), description["width"]
    criterion = Criterion[description["criterion"]]
    require_valid(
        category_counts.dtype == np.int32 and category_counts.ndim == 1 and category_counts.min() >= 0,
        "category_counts is invalid",
    )
    require_valid(
        all(type(count) is int and count > 0 for count in (width, *n_classes)), "a class count is invalid"
    )
    require_valid(
        bool(n_classes) == (criterion in _CLASS_CRITERIA), f"{criterion.name} does not match the task"
    )
    require_valid(sum(n_classes) in (0, width), f"n_classes={n_classes} does not match width={width}")

    sizes = [_read_tree_sizes(block, width) for block in blocks]
    starts = np.cumsum(np.concatenate([np.zeros((1, 3), np.int64), *sizes]), axis=0)
    require_valid(len(starts) > 1, "a forest has no trees")
    forest = Forest(_allocate_tree_arrays(starts, width), starts, category_counts, n_classes, criterion)
    block_starts = np.cumsum([0, *map(len, sizes)]).tolist()

    def unpack_block_at(index: int) -> None:
        _unpack_block(blocks[index], forest.slice_trees(block_starts[index], block_starts[index + 1]))

    run_for_each(unpack_block_at, range(len(blocks)), min(resolve_thread_count(None), len(blocks)))
    return forest


def _pack_block(forest: Forest) -> dict[str, PackedArray]:
    nodes = forest.arrays
    is_leaf = nodes.feature == LEAF
    leaves, splits = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    columns: dict[str, Array] = {
        "sizes": np.diff(forest.starts, axis=0),
        "feature": nodes.feature,
        # Zero in the most common cases: a split with no value of its own, and a leaf with a row of values.
        "value_kind": np.minimum(nodes.value_row, 0) + ~is_leaf,
        "flags": nodes.flags[splits],
        "threshold": nodes.threshold[splits],
        "weight": nodes.weight[leaves],
        "n_rows": nodes.n_rows[leaves],
        "impurity": nodes.impurity,
        "sets": nodes.sets,
    }
    if forest.n_classes and np.array_equal(columns["weight"], np.rint(columns["weight"])):
        # A class probability needs eight bytes, and the underlying count usually one.
        columns["counts"] = np.rint(nodes.values * _compute_value_weights(forest))
    else:
        columns["values"] = nodes.values

    def record_correction(name: str, predicted: Array) -> None:
        actual = getattr(nodes, name)
        if (difference := view_as_unsigned(predicted) ^ view_as_unsigned(actual)).any():
            columns[f"{name} correction"] = difference
            predicted[...] = actual

    buffers = _allocate_tree_arrays(forest.starts, forest.value_width)
    _reconstruct_arrays(
        Forest(buffers, forest.starts, forest.category_counts, forest.n_classes, forest.criterion),
        columns,
        record_correction,
    )
    return {name: pack_array(column) for name, column in columns.items()}


def _unpack_block(block: Mapping[str, PackedArray], forest: Forest) -> None:
    columns = {name: column.unpack_array() for name, column in block.items()}

    def apply_correction(name: str, predicted: Array) -> None:
        if (difference := columns.get(f"{name} correction")) is not None:
            _require_dtype_and_shape(difference, view_as_unsigned(predicted).dtype, predicted.shape)
            np.bitwise_xor(view_as_unsigned(predicted), difference, out=view_as_unsigned(predicted))

    _reconstruct_arrays(forest, columns, apply_correction)


def _reconstruct_arrays(forest: Forest, columns: _StoredArrays, apply_correction: _Corrector) -> None:
    """Fill and validate the arrays of `forest`. Saving and loading share this, so their predictions agree."""
    nodes = forest.arrays
    for name in ("feature", "impurity", "sets"):
        _copy_array(columns[name], getattr(nodes, name))
    is_split = nodes.feature != LEAF
    _copy_array(columns["value_kind"] - is_split, nodes.value_row)

    nodes.child.fill(LEAF)
    assign_preorder_indices(nodes, forest.starts, np.empty(len(nodes.child), np.int32))
    apply_correction("child", nodes.child)
    apply_correction("value_row", nodes.value_row)

    splits, leaves = np.flatnonzero(is_split), np.flatnonzero(~is_split)
    node_indices = {"threshold": splits, "flags": splits, "weight": leaves, "n_rows": leaves}
    for name, positions in node_indices.items():
        array = getattr(nodes, name)
        _require_dtype_and_shape(columns[name], array.dtype, positions.shape)
        array.fill(0)
        array[positions] = columns[name]
    sum_children(nodes, forest.starts, splits)
    for name in node_indices:
        apply_correction(name, getattr(nodes, name))
    _validate_nodes(forest, splits)

    if "counts" in columns:
        _copy_array(columns["counts"], nodes.values)
        np.divide(nodes.values, _compute_value_weights(forest), out=nodes.values)
        apply_correction("values", nodes.values)
    else:
        _copy_array(columns["values"], nodes.values)
    _validate_values(forest)


def _compute_value_weights(forest: Forest) -> Floats:
    """Return, as a column, the weight of the node that each value row belongs to, or 1 if that is less."""
    nodes = forest.arrays
    node_indices = np.flatnonzero(nodes.value_row >= 0)
    per_tree = np.diff(np.searchsorted(node_indices, forest.starts[:, 0]))
    rows = nodes.value_row[node_indices] + np.repeat(forest.starts[:-1, 1], per_tree)
    weights = np.ones(len(nodes.values))
    np.maximum.at(weights, rows, nodes.weight[node_indices])
    return weights[:, None]


def _read_tree_sizes(block: Mapping[str, PackedArray], width: int) -> Int64s:
    """Return each tree's counts of nodes, values and set words, validated before any allocation."""
    sizes = block["sizes"].unpack_array()
    _require_dtype_and_shape(sizes, np.int64, (len(sizes), 3))
    require_valid((sizes >= (1, 0, 0)).all() and (sizes < 2**31).all(), "a tree size is out of range")
    n_nodes, n_values, n_words = sizes.sum(axis=0).tolist()
    values = block["counts"] if "counts" in block else block["values"]
    shapes = (block["feature"].shape, values.shape, block["sets"].shape)
    require_valid(
        shapes == ((n_nodes,), (n_values, width), (n_words,)), "the array shapes do not match the tree sizes"
    )
    return sizes


def _allocate_tree_arrays(starts: Int64s, width: int) -> Tree:
    n_nodes, n_values, n_words = starts[-1].tolist()
    return Tree(
        feature=np.empty(n_nodes, np.int32),
        child=np.empty(n_nodes, np.int32),
        threshold=np.empty(n_nodes),
        flags=np.empty(n_nodes, np.uint8),
        weight=np.empty(n_nodes),
        n_rows=np.empty(n_nodes, np.int32),
        value_row=np.empty(n_nodes, np.int32),
        values=np.empty((n_values, width)),
        impurity=np.empty(n_values),
        sets=np.empty(n_words, np.uint64),
    )


def _require_dtype_and_shape(column: Array, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
    if column.dtype != dtype or column.shape != shape:
        raise ValueError(f"expected {np.dtype(dtype)} of shape {shape}, got {column.dtype} of {column.shape}")


def _copy_array(column: Array, target: Array) -> None:
    _require_dtype_and_shape(column, target.dtype, target.shape)
    target[...] = column


def _validate_nodes(forest: Forest, splits: Int64s) -> None:
    n_pure = forest.value_width if len(forest.n_classes) == 1 else 0
    has_parent = np.zeros(len(forest.arrays.child), np.uint8)
    error_code = find_node_error(
        forest.arrays, forest.starts, splits, forest.category_counts, n_pure, has_parent
    )
    require_valid(not error_code, NODE_ERRORS[error_code])


def _validate_values(forest: Forest) -> None:
    values = forest.arrays.values
    require_valid(np.isfinite(values).all(), "a node value is not finite")
    if forest.n_classes and len(values):
        totals = np.add.reduceat(values, np.cumsum([0, *forest.n_classes[:-1]]), axis=1)
        require_valid(
            values.min() >= 0 and np.abs(totals - 1).max() < 1e-6, "class probabilities do not sum to 1"
        )
