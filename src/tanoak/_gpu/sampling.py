"""Regenerate trees' samples on the device. They equal `Sampler.count_draws`."""

import numpy as np

from tanoak._engine.sampling import Sampler
from tanoak._gpu.device import Device, DeviceArray
from tanoak._gpu.kernels.sampling import DeviceSamplingTable, count_draws

#: The memory that `draw_counts` needs per row and tree.
BYTES_PER_COUNT = 9


class DeviceSampler:
    """A sampler's tables, uploaded once, for the rows in `row_order`."""

    def __init__(self, device: Device, sampler: Sampler, row_order: DeviceArray) -> None:
        sampling_table, self._device = sampler.sampling_table, device
        self._n_units, self._takes_all_rows = (
            int(sampling_table.stratum_offsets[-1]),
            sampler.sample_sizes is None,
        )
        self._unit_of_row = device.upload(sampling_table.row_units).take(row_order)
        self.table = DeviceSamplingTable(
            seed=sampling_table.seed,
            replace=sampling_table.replace,
            stratum_offsets=device.upload(sampling_table.stratum_offsets),
            sample_sizes=device.upload(sampling_table.sample_sizes),
            cumulative_weights=device.upload(sampling_table.cumulative_weights),
            guide_table=device.upload(sampling_table.guide_table),
            exclusion_rate=float(sampling_table.exclusion_rate),
            n_strata=len(sampling_table.sample_sizes),
            is_weighted=len(sampling_table.cumulative_weights) > 0,
        )

    def draw_counts(self, trees: range) -> DeviceArray:
        """Return how often each tree draws each row, with shape (n_trees, n_rows)."""
        device = self._device
        unit_counts = device.xp.zeros((len(trees), self._n_units + 1), np.int32)
        if self._takes_all_rows:
            unit_counts[:, :-1] = 1
        else:
            blocks_per_tree = -(-device.get_grid_size(len(trees) * self._n_units) // len(trees))
            launch = device.bind_kernel(count_draws, self.table, unit_counts)
            launch(len(trees) * blocks_per_tree, trees.start, len(trees))
        return unit_counts.take(self._unit_of_row, axis=1)
