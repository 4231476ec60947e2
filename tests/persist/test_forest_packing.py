"""Packing is lossless for synthetic forests, including layouts that the tree builder never produces."""

from dataclasses import replace

import numpy as np
import pytest

from tanoak._model.forest import DERIVED, IN_SET, LEAF, PURE, Criterion, Forest, Tree
from tanoak.persist import _forests
from tanoak.persist._forests import pack_forest, unpack_forest

CATEGORY_COUNTS = np.array([0, 70, 0], np.int32)


def make_random_tree(rng, n_splits, n_classes, has_integer_weights):
    """Split leaves in any order, and scatter the value rows."""
    size = 2 * n_splits + 1
    child, open_leaves = np.full(size, LEAF, np.int32), [0]
    for left in range(1, size, 2):
        child[open_leaves.pop(rng.integers(len(open_leaves)))] = left
        open_leaves += [left, left + 1]
    is_leaf = child == LEAF
    feature = np.where(is_leaf, LEAF, rng.integers(3, size=size)).astype(np.int32)
    in_set = feature == 1
    threshold = np.where(in_set, 2 * (np.cumsum(in_set) - 1), rng.choice([-0.0, np.inf, 0.1, 1e300], size))
    value_row = np.where(is_leaf, PURE if len(n_classes) == 1 else 0, DERIVED).astype(np.int32)
    is_stored = (value_row == 0) | (rng.random(size) < 0.5)
    value_row[is_stored] = rng.permutation(is_stored.sum())
    probabilities = [rng.dirichlet(np.ones(count), is_stored.sum()) for count in n_classes]
    return Tree(
        feature,
        child,
        threshold,
        flags=(rng.integers(2, size=size) + IN_SET * in_set).astype(np.uint8),
        weight=rng.integers(1, 999, size).astype(float) if has_integer_weights else rng.random(size),
        n_rows=rng.integers(1, 2**31, size, dtype=np.int32),
        value_row=value_row,
        values=np.hstack(probabilities) if n_classes else rng.normal(size=(is_stored.sum(), 2)),
        impurity=rng.random(is_stored.sum()),
        sets=rng.integers(2**64, size=2 * in_set.sum(), dtype=np.uint64),
    )


def make_random_forest(n_classes=(3,), has_integer_weights=True):
    rng = np.random.default_rng(0)
    trees = [
        make_random_tree(rng, n_splits, n_classes, has_integer_weights) for n_splits in (30, 0, 1, 200, 0, 7)
    ]
    criterion = Criterion.GINI if n_classes else Criterion.SQUARED_ERROR
    return Forest.from_trees(trees, CATEGORY_COUNTS, n_classes, criterion)


def run_round_trip(forest):
    chunks = []
    description = pack_forest(forest, chunks)
    return unpack_forest(description, dict(enumerate(chunks)))


@pytest.mark.parametrize("block_nodes", [50, 1 << 17])
@pytest.mark.parametrize("has_integer_weights", [True, False])
@pytest.mark.parametrize("n_classes", [(), (3,), (2, 4)])
def test_a_round_trip_of_any_valid_forest_is_bit_identical(
    n_classes, has_integer_weights, block_nodes, monkeypatch
):
    monkeypatch.setattr(_forests, "_BLOCK_NODES", block_nodes)
    forest = make_random_forest(n_classes, has_integer_weights)
    loaded = run_round_trip(forest)
    for actual, expected in zip(
        (*loaded.arrays, loaded.starts), (*forest.arrays, forest.starts), strict=True
    ):
        assert (actual.dtype, actual.shape, actual.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        )
    assert (loaded.n_classes, loaded.criterion) == (forest.n_classes, forest.criterion)


def find_root(tree):
    return 0


def find_leaf(tree):
    return np.flatnonzero(tree.feature == LEAF)[0]


def find_set_split(tree):
    return np.flatnonzero(tree.flags & IN_SET)[0]


def find_numeric_split(tree):
    return np.flatnonzero(tree.feature == 0)[0]


@pytest.mark.parametrize(
    ("array", "find_node", "value", "message"),
    [
        ("child", find_root, 0, "do not form a tree"),
        ("child", find_root, 60, "do not form a tree"),
        ("child", find_root, 3, "do not form a tree"),
        ("child", find_root, -(2**31), "do not form a tree"),
        ("child", find_leaf, 59, "do not form a tree"),
        ("feature", find_root, 3, "feature that does not exist"),
        ("feature", find_root, -2, "feature that does not exist"),
        ("threshold", find_numeric_split, np.nan, "threshold or set"),
        ("threshold", find_set_split, 1e9, "threshold or set"),
        ("threshold", find_set_split, -1, "threshold or set"),
        ("threshold", find_set_split, 0.5, "threshold or set"),
        ("flags", find_numeric_split, IN_SET, "threshold or set"),
        ("flags", find_root, 8, "unknown flags"),
        ("weight", find_leaf, np.nan, "weight"),
        ("n_rows", find_leaf, -1, "row count"),
        ("value_row", find_leaf, DERIVED, "no value"),
        ("value_row", find_leaf, PURE - 3, "no value"),
        ("value_row", find_leaf, 61, "no value"),
        ("values", find_root, np.inf, "not finite"),
        ("values", find_root, 0.5, "sum to 1"),
    ],
)
def test_an_unsafe_forest_is_rejected_on_saving_and_on_loading(array, find_node, value, message, monkeypatch):
    forest = make_random_forest(has_integer_weights=False)
    forest = replace(forest, arrays=Tree(*(item.copy() for item in forest.arrays)))
    getattr(forest.arrays, array)[find_node(forest.get_tree(0))] = value
    with pytest.raises(ValueError, match=message):
        pack_forest(forest, [])
    chunks = []
    with monkeypatch.context() as patch:
        patch.setattr(_forests, "_validate_nodes", lambda *_: None)
        patch.setattr(_forests, "_validate_values", lambda *_: None)
        description = pack_forest(forest, chunks)
    with pytest.raises(ValueError, match=message):
        unpack_forest(description, dict(enumerate(chunks)))
