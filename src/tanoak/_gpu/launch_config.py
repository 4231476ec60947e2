"""Match node sizes with block sizes, and lay out each block's memory."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tanoak._gpu.device import MAX_SHARED_WORDS, Device
from tanoak._gpu.kernels.branch_and_bound import STACK_HEADER_SIZE
from tanoak._gpu.kernels.feature_ranks import Candidates
from tanoak._gpu.kernels.histogram import FIRST_STATISTIC, MIN_BINS
from tanoak._gpu.kernels.intrinsics import WARP_SIZE
from tanoak._gpu.kernels.node_summary import count_scratch_words
from tanoak._gpu.kernels.state import BlockMemory
from tanoak._gpu.linker import BuildOptions


class Tier(NamedTuple):
    """The blocks that split nodes of up to `max_rows` rows, an even number."""

    max_rows: int
    block_size: int
    #: The preferred size of a histogram in words. 0 selects the all-pairs search, which needs one warp.
    histogram_size: int
    #: The slots that shared memory holds for a node of `max_rows` rows. 0 selects global memory.
    n_shared_slots: int


TIERS = (
    Tier(40, 32, 0, 12),
    Tier(160, 32, 256, 4),
    Tier(768, 128, 1024, 5),
    Tier(8192, 256, 3000, 0),
    Tier(2**16, 512, 5000, 0),
    Tier(2**30, 1024, 5000, 0),
)

_COUNTER_WORDS = 2
#: A refinement narrows 28-bit ranks at least fourfold, and leaves at most 1.5 histograms' sums on the stack.
_HISTOGRAMS_PER_STACK = 22
#: The fraction of the free memory that one tier's stacks may take.
_STACK_MEMORY_FRACTION = 1 / 32
_RESIDENT_THREADS_PER_MULTIPROCESSOR = 1024


class LaunchConfig(NamedTuple):
    """One tier, set up for one fit."""

    node_sizes: range
    options: BuildOptions
    block_size: int
    max_grid_size: int
    memory: BlockMemory

    @property
    def shared_words(self) -> int:
        """The size of a block's shared memory."""
        return self.memory.histogram + self.memory.histogram_size


def plan_launches(
    device: Device, options: BuildOptions, n_classes: int, max_tree_rows: int, n_trees: int
) -> list[LaunchConfig]:
    """Return configurations for all node sizes up to `max_tree_rows`, in ascending order."""
    configs: list[LaunchConfig] = []
    for tier in TIERS:
        min_rows = configs[-1].node_sizes.stop if configs else 2
        if configs and min_rows > max_tree_rows:
            break
        max_nodes = max(1, max_tree_rows // min_rows * n_trees)
        configs.append(
            _plan_tier(device, tier, options, min_rows, max(2, min(n_classes, tier.max_rows)), max_nodes)
        )
    return configs


def _plan_tier(
    device: Device, tier: Tier, options: BuildOptions, min_rows: int, n_statistics: int, max_nodes: int
) -> LaunchConfig:
    is_small, n_series = tier.histogram_size == 0, FIRST_STATISTIC + n_statistics
    # Warp exchange, class fractions, class ends, candidates and counters.
    sizes = tier.block_size // WARP_SIZE, n_statistics, is_small * (n_statistics + 1) // 2
    offsets = list(accumulate([*sizes, len(Candidates._fields) * WARP_SIZE // 2, _COUNTER_WORDS]))
    available = MAX_SHARED_WORDS - offsets[-1]
    histogram_size = (
        0 if is_small else max(min(tier.histogram_size, available), (MIN_BINS + 1) * (n_series + 1))
    )
    scratch_size = count_scratch_words(tier.max_rows, tier.n_shared_slots, options.int32_sums, is_small)
    is_shared = tier.n_shared_slots > 0 and scratch_size + histogram_size <= available
    stack_size = min(
        _HISTOGRAMS_PER_STACK * histogram_size * (1 + options.int32_sums),
        tier.max_rows // 3 * (STACK_HEADER_SIZE + n_series),
    )
    max_grid_size = min(
        device.n_multiprocessors * max(1, _RESIDENT_THREADS_PER_MULTIPROCESSOR // tier.block_size),
        max_nodes,
        max(1, int(device.get_free_bytes() * _STACK_MEMORY_FRACTION) // (8 * stack_size + 1)),
    )
    memory = BlockMemory(
        class_fractions=offsets[0],
        class_ends=offsets[1],
        candidates=offsets[2],
        counters=offsets[3],
        scratch=offsets[4],
        scratch_rows=tier.max_rows,
        scratch_slots=tier.n_shared_slots,
        histogram=offsets[4] + is_shared * scratch_size,
        histogram_size=histogram_size,
        bin_stacks=device.xp.empty(max_grid_size * stack_size, np.int32 if options.int32_sums else np.int64),
        bin_stack_size=stack_size,
    )
    options = options._replace(
        single_warp=tier.block_size == WARP_SIZE, shared_scratch=is_shared, small_nodes=is_small
    )
    return LaunchConfig(range(min_rows, tier.max_rows + 1), options, tier.block_size, max_grid_size, memory)
