"""Allocate the growth kernels' arrays, and work out how many trees fit in memory at once."""

from collections.abc import Sequence

import numpy as np

from tanoak._gpu.device import Device
from tanoak._gpu.kernels.intrinsics import WARP_SIZE
from tanoak._gpu.kernels.node_queue import NodeQueues
from tanoak._gpu.kernels.state import InBagRows, NodePool, RankedTable, Scratch, count_mask_words
from tanoak._gpu.launch_config import LaunchConfig
from tanoak._gpu.sampling import BYTES_PER_COUNT

#: The candidates that a node in global memory gathers at once.
MAX_GLOBAL_SLOTS = 8
#: Per in-bag row: its own arrays, and two nodes each in the pool, the output indices, the output and the
#: packed forest.
_BYTES_PER_IN_BAG_ROW = 44 + 2 * (41 + 12 + 33 + 8) + 24
#: More rows keep no GPU any busier, and the pool has 32-bit indices.
_MAX_ROWS_PER_BATCH = 2**27
_BATCH_MEMORY_FRACTION = 0.8


def count_global_slots(max_features: int) -> int:
    """Return `Scratch.n_slots`."""
    return min(max_features, MAX_GLOBAL_SLOTS, WARP_SIZE)


def choose_batch_size(
    device: Device,
    table: RankedTable,
    max_features: int,
    max_tree_rows: int,
    bins_per_tree: int,
    n_trees: int,
) -> int:
    """Return how many trees to grow at once, so that the batches are of even size."""
    bytes_per_row = _BYTES_PER_IN_BAG_ROW + 4 * count_global_slots(max_features)
    bytes_per_row += 2 * count_mask_words(table.n_features) + 4 * table.n_classes
    bytes_per_tree = max_tree_rows * bytes_per_row + table.n_rows * BYTES_PER_COUNT + bins_per_tree
    free_bytes = device.get_free_bytes()
    if bytes_per_tree > free_bytes * _BATCH_MEMORY_FRACTION:
        raise MemoryError(
            f"The GPU has too little free memory: one tree needs "
            f"{bytes_per_tree / _BATCH_MEMORY_FRACTION / 1e6:,.1f} MB besides the training data, and "
            f"{free_bytes / 1e6:,.1f} MB is free. Free some, lower max_samples, or use device='cpu'."
        )
    max_trees = min(
        int(free_bytes * _BATCH_MEMORY_FRACTION) // bytes_per_tree, _MAX_ROWS_PER_BATCH // table.n_rows
    )
    n_batches = -(-n_trees // max(1, max_trees))
    return -(-n_trees // n_batches)


def allocate_scratch(device: Device, in_bag: InBagRows, n_classes: int, max_features: int) -> Scratch:
    """Allocate the scratch arrays in global memory."""
    xp, size, n_slots = device.xp, len(in_bag.rows), count_global_slots(max_features)
    int32_sums, statistic_indices = in_bag.weights.dtype == np.int32, xp.empty(size, np.int32)
    int64_weights = xp.empty(0 if int32_sums else size, np.int64)
    return Scratch(
        size=size,
        ranks=xp.empty(n_slots * size, np.int32),
        n_slots=n_slots,
        row_lists=xp.empty(2 * size, np.int32),
        statistic_indices=statistic_indices,
        fixed_weights=in_bag.weights if int32_sums else int64_weights,
        contributions=int64_weights if n_classes else xp.empty(size, np.int64),
        weight_buffer=statistic_indices if int32_sums else int64_weights.view(np.float64),
    )


def allocate_pool(device: Device, n_nodes: int) -> NodePool:
    """Allocate a pool of `n_nodes` nodes."""
    dtypes = np.int32, np.int32, np.float64, np.int64, np.int32, np.int32, np.float64, np.uint8
    return NodePool(*(device.xp.empty(n_nodes, dtype) for dtype in dtypes))


def allocate_queues(
    device: Device, n_in_bag_rows: int, n_trees: int, configs: Sequence[LaunchConfig]
) -> NodeQueues:
    """Allocate the longest queues that one depth can have. The pool's size starts at the number of roots."""
    min_rows = np.array(
        [*(config.node_sizes.start for config in configs), configs[-1].node_sizes.stop], np.int64
    )
    offsets = np.cumsum([0, *n_in_bag_rows // min_rows[:-1]], dtype=np.int64)
    return NodeQueues(
        nodes=device.xp.empty(int(offsets[-1]), np.int32),
        offsets=device.upload(offsets),
        min_rows=device.upload(min_rows),
        n_tiers=len(configs),
        counters=device.upload(np.array([n_trees] + [0, 0] * len(configs), np.int32)),
    )
