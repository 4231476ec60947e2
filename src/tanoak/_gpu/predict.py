"""Prediction on the device, with the interface of `_engine.inference.predict`, for any forest."""

from collections.abc import Callable, Iterator

import numpy as np

from tanoak._engine.inference.predict import select_classes
from tanoak._engine.sampling import Sampler
from tanoak._gpu.device import DEFAULT_BLOCK_SIZE, MAX_SHARED_WORDS, Device, DeviceArray, use_device
from tanoak._gpu.kernels.matrix_view import DeviceMatrix
from tanoak._gpu.kernels.traversal import (
    DeviceForest,
    RowTiles,
    SplitArrays,
    add_leaf_values,
    find_leaves,
    pack_nodes,
)
from tanoak._gpu.linker import BuildOptions
from tanoak._gpu.matrix_view import upload_matrix
from tanoak._gpu.sampling import BYTES_PER_COUNT, DeviceSampler
from tanoak._gpu.support import check_dense
from tanoak._model.forest import Forest, Tree
from tanoak._utils.arrays import Array, Floats, Int32s
from tanoak._utils.thread_pool import split_range

#: A batch of rows, or the leaves of a group of trees, may take this much or a quarter of the free memory.
_MAX_BATCH_BYTES = 2**33
#: The nodes of the trees that are traversed together should stay in the L2 cache.
_NODES_PER_GROUP = 2**21
#: A tile has at most this many rows. A larger one would leave less memory to the L1 cache.
_MAX_TILE_ROWS = 64
#: From this many rows times trees on, it pays to put similar rows in one tile.
_MIN_TRAVERSALS_TO_SORT = 2**23
_MAX_REGISTERS = 32


def predict_means(forest: Forest, X: Array | DeviceArray, threads: int) -> Floats:
    """Return each row's mean leaf value."""
    return _map_batches(
        forest, X, lambda traversal: traversal.compute_means().T, 16 * forest.value_width, threads
    )


def predict_classes(forest: Forest, X: Array | DeviceArray, threads: int) -> Int32s:
    """Return each row's first class with the highest mean, which is far less to download than the means."""
    if len(forest.n_classes) > 1:
        return select_classes(forest, predict_means(forest, X, threads))

    def find_classes(traversal: _Traversal) -> DeviceArray:
        return traversal.compute_means().argmax(axis=0).astype(np.int32)

    return _map_batches(forest, X, find_classes, 8 * forest.value_width + 16, threads)


def predict_leaves(forest: Forest, X: Array | DeviceArray, threads: int) -> Int32s:
    """Return each row's leaf in each tree."""
    return _map_batches(forest, X, lambda traversal: traversal.find_all_leaves().T, 12 * len(forest), threads)


def predict_oob(forest: Forest, X: Array | DeviceArray, sampler: Sampler, threads: int) -> Floats:
    """Return each training row's mean over the trees for which it is out of bag; NaN if there are none."""
    with use_device() as device:
        traversal = _Traversal(device, forest, upload_matrix(device, X, threads))
        means = traversal.compute_means(DeviceSampler(device, sampler, traversal.row_order))
        return device.download(traversal.restore_row_order(means.T), threads)


def cache_device_forest(device: Device, forest: Forest, arrays: Tree) -> DeviceForest:
    """Pack a forest for traversal and keep the result. `arrays` may be on the host or the device."""
    threshold, flags, sets, child, values, feature, value_row = (
        device.upload(getattr(arrays, name))
        for name in (*SplitArrays._fields, "child", "values", "feature", "value_row")
    )
    packed = DeviceForest(
        nodes=device.xp.empty(len(child), np.int64),
        splits=SplitArrays(threshold, flags, sets),
        child=child,
        values=device.xp.ascontiguousarray(values),
        tree_starts=device.upload(np.ascontiguousarray(forest.starts)),
        n_values_per_leaf=forest.value_width,
        feature_bits=_count_feature_bits(forest),
    )
    launch = device.bind_kernel(pack_nodes, packed, len(forest), feature, value_row)
    launch(device.get_grid_size(len(forest) * DEFAULT_BLOCK_SIZE))
    forest.cache[f"cuda:{device.index}"] = packed
    return packed


def _count_feature_bits(forest: Forest) -> int:
    return (len(forest.category_counts) - 1).bit_length()


def _get_batch_bytes(device: Device) -> int:
    return min(_MAX_BATCH_BYTES, device.get_free_bytes() // 4)


class _Traversal:
    """A forest and a batch of rows on the device. Results have one column per row, in `row_order`."""

    def __init__(self, device: Device, forest: Forest, matrix: DeviceMatrix) -> None:
        self._device, self._matrix, self._n_trees = device, matrix, len(forest)
        packed = forest.cache.get(f"cuda:{device.index}")
        self._forest: DeviceForest = packed or cache_device_forest(device, forest, forest.arrays)
        n_fitting_rows = 2 * MAX_SHARED_WORDS // matrix.n_features
        self._is_staged = n_fitting_rows > 0
        self._tile_bits = (
            min(n_fitting_rows or _MAX_TILE_ROWS, _MAX_TILE_ROWS, DEFAULT_BLOCK_SIZE).bit_length() - 1
        )
        self.row_order = device.xp.arange(matrix.n_rows)
        self._is_sorted = matrix.n_rows * len(forest) >= _MIN_TRAVERSALS_TO_SORT
        if self._is_sorted:
            # Leaves are numbered depth first, so rows with close leaves share most of their paths.
            self.row_order = device.xp.argsort(self._find_leaves(range(1), False)[0])

    def find_all_leaves(self) -> DeviceArray:
        """Return the leaf indices, with shape (n_trees, n_rows)."""
        return self._device.xp.concatenate([self._find_leaves(trees, False) for trees in self._group_trees()])

    def compute_means(self, sampler: DeviceSampler | None = None) -> DeviceArray:
        """Return the mean leaf values, with shape (n_values, n_rows); given a `sampler`, out of bag."""
        device, xp, n_rows = self._device, self._device.xp, self._matrix.n_rows
        sums, n_votes = xp.zeros((self._forest.n_values_per_leaf, n_rows)), xp.zeros(n_rows if sampler else 1)
        for trees in self._group_trees():
            draw_counts = sampler.draw_counts(trees) if sampler else xp.empty(0, np.int32)
            launch = device.bind_kernel(
                add_leaf_values, self._forest, self._find_leaves(trees, True), draw_counts, sums
            )
            launch(device.get_grid_size(sums.size), n_rows, trees.start, len(trees), sampler is not None)
            if sampler:
                n_votes += (draw_counts == 0).sum(axis=0)
        sums /= xp.where(n_votes > 0, n_votes, np.nan) if sampler else self._n_trees
        return sums

    def restore_row_order(self, results: DeviceArray) -> DeviceArray:
        """Reorder the first axis from `row_order` to the caller's order."""
        if not self._is_sorted:
            return results
        restored = self._device.xp.empty(results.shape, results.dtype)
        restored[self.row_order] = results
        return restored

    def _group_trees(self) -> Iterator[range]:
        n_lanes, n_rows = DEFAULT_BLOCK_SIZE >> self._tile_bits, self._matrix.n_rows
        # With few rows, no node is read often enough for the cache to matter.
        n_cached = (
            _NODES_PER_GROUP * self._n_trees // len(self._forest.nodes) if self._is_sorted else self._n_trees
        )
        n_fitting = _get_batch_bytes(self._device) // ((4 + BYTES_PER_COUNT) * n_rows)
        size = max(1, min(-(-max(1, n_cached) // n_lanes) * n_lanes, n_fitting))
        return (range(group.start, group.stop) for group in split_range(self._n_trees, size))

    def _find_leaves(self, trees: range, returns_value_rows: bool) -> DeviceArray:
        matrix, result = self._matrix, self._device.xp.empty((len(trees), self._matrix.n_rows), np.int32)
        launch = self._device.bind_kernel(
            find_leaves,
            self._forest,
            matrix,
            RowTiles(self.row_order, self._tile_bits),
            result,
            options=BuildOptions(shared_scratch=self._is_staged, max_registers=_MAX_REGISTERS),
            shared_words=self._is_staged * ((matrix.n_features << self._tile_bits) + 1) // 2,
        )
        launch((matrix.n_rows - 1 >> self._tile_bits) + 1, trees.start, len(trees), returns_value_rows)
        return result


def _map_batches(
    forest: Forest,
    X: Array | DeviceArray,
    compute: Callable[[_Traversal], DeviceArray],
    result_bytes_per_row: int,
    threads: int,
) -> Array:
    """Apply `compute` to batches of rows that fit in memory, and join its results along the first axis."""
    check_dense(X)
    results = []
    with use_device() as device:
        for rows in split_range(
            X.shape[0], max(1, _get_batch_bytes(device) // (8 * X.shape[1] + result_bytes_per_row + 32))
        ):
            traversal = _Traversal(device, forest, upload_matrix(device, X[rows], threads))
            results.append(device.download(traversal.restore_row_order(compute(traversal)), threads))
    return results[0] if len(results) == 1 else np.concatenate(results)
