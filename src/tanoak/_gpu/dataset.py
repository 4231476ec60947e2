"""The ranked training data on the device.

Numeric data is ranked there. Data with categorical features is ranked on the host, which also bins them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tanoak._engine.data.dataset import TrainingSet, check_row_count
from tanoak._engine.data.packed_rows import PackedRows, pack_rows, plan_packed_rows
from tanoak._gpu.device import Device, DeviceArray, use_device
from tanoak._gpu.kernels.matrix_view import DeviceMatrix
from tanoak._gpu.kernels.ranking import pack_ranks
from tanoak._gpu.kernels.state import RankedTable
from tanoak._gpu.matrix_view import upload_matrix
from tanoak._utils.arrays import Array, Bools, Int32s, Int64s
from tanoak._utils.thread_pool import split_range

#: Sorting takes this much memory per element, and at most a quarter of the free memory at a time.
_SORT_BYTES_PER_ELEMENT = 48


class DeviceDataset(NamedTuple):
    """A ranked table, and what the host needs to know about it."""

    table: RankedTable
    #: On the device, the caller's row index at each position in target order.
    row_order: DeviceArray
    #: Per feature, counting missing as one value.
    distinct_counts: Int32s
    has_missing: bool


@dataclass(frozen=True, eq=False)
class NumericTrainingSet:
    """Numeric training data that is ranked on the device on first use, and again after unpickling."""

    X: Array
    y: Array
    n_classes: tuple[int, ...]
    nonzero_weight_mask: Bools | None
    threads: int

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "dataset"}

    @property
    def has_missing(self) -> bool:
        """Whether any row has a missing value."""
        return self.dataset.has_missing

    @cached_property
    def dataset(self) -> DeviceDataset:
        """The ranked data."""
        check_row_count(len(self.X))
        with use_device() as device:
            return _rank_on_device(device, self)


def upload_training_set(device: Device, training: TrainingSet, threads: int) -> DeviceDataset:
    """Upload data that the CPU engine has ranked."""
    columns, words = (
        training.columns,
        pack_rows(training, plan_packed_rows(training.distinct_counts), threads),
    )
    table = _create_table(
        device,
        words,
        packed_rows=device.upload(words.words, threads),
        distinct_values=device.upload(columns.distinct_values, threads),
        value_offsets=columns.value_offsets,
        bin_offsets=np.where(columns.rank_bytes == 0, columns.column_start[: len(columns.rank_bytes)], -1),
        targets=device.upload(training.targets.values.ravel(), threads),
        n_classes=sum(training.n_classes),
    )
    return DeviceDataset(
        table, device.upload(training.order, threads), training.distinct_counts, training.has_missing
    )


def _rank_on_device(device: Device, training: NumericTrainingSet) -> DeviceDataset:
    xp, mask, matrix = (
        device.xp,
        training.nonzero_weight_mask,
        upload_matrix(device, training.X, training.threads),
    )
    targets = device.upload(training.y.ravel(), training.threads)
    rows = xp.arange(len(targets)) if mask is None else xp.flatnonzero(device.upload(mask))
    row_order = rows.take(xp.argsort(targets.take(rows)))
    distinct_values, value_counts, has_missing = _find_distinct_values(
        device, matrix, None if mask is None else rows
    )
    distinct_counts = (value_counts + has_missing).astype(np.int32)
    words = plan_packed_rows(distinct_counts)
    table = _create_table(
        device,
        words,
        packed_rows=xp.zeros(len(row_order) * words.n_words, np.int32),
        distinct_values=distinct_values,
        value_offsets=np.cumsum([0, *value_counts], dtype=np.int64),
        bin_offsets=np.full(matrix.n_features, -1, np.int64),
        targets=targets.take(row_order).astype(np.float64),
        n_classes=sum(training.n_classes),
    )
    device.bind_kernel(pack_ranks, matrix, row_order, table)(
        device.get_grid_size(table.n_rows * table.n_features)
    )
    return DeviceDataset(table, row_order, distinct_counts, bool(has_missing.any()))


def _find_distinct_values(
    device: Device, matrix: DeviceMatrix, rows: DeviceArray | None
) -> tuple[DeviceArray, Int64s, Bools]:
    """Return the features' sorted distinct values end to end, their counts, and which have missing values."""
    xp, values, counts, has_missing = device.xp, [], [], []
    max_features = max(1, device.get_free_bytes() // 4 // (_SORT_BYTES_PER_ELEMENT * matrix.n_rows))
    for features in split_range(matrix.n_features, min(max_features, max(1, 2**30 // matrix.n_rows))):
        columns = matrix.elements.T[features]
        # NaN sorts last.
        columns = xp.sort(columns if rows is None else columns.take(rows, axis=1), axis=1)
        is_first = columns == columns
        has_missing.append(~device.download(is_first[:, -1]))
        is_first[:, 1:] &= columns[:, 1:] != columns[:, :-1]
        counts.append(device.download(is_first.sum(axis=1)))
        values.append(columns[is_first])
    return xp.concatenate(values, dtype=np.float64), np.concatenate(counts), np.concatenate(has_missing)


def _create_table(
    device: Device,
    words: PackedRows,
    packed_rows: DeviceArray,
    distinct_values: DeviceArray,
    value_offsets: Int64s,
    bin_offsets: Int64s,
    targets: DeviceArray,
    n_classes: int,
) -> RankedTable:
    return RankedTable(
        packed_rows=packed_rows,
        n_words=words.n_words,
        word_index=device.upload(words.word_index),
        shift=device.upload(words.shift),
        mask=device.upload(words.mask),
        distinct_values=distinct_values,
        value_offsets=device.upload(value_offsets),
        bin_offsets=device.upload(bin_offsets),
        targets=targets,
        class_ends=device.xp.searchsorted(targets, targets if n_classes else targets[:1], "right").astype(
            np.int32
        ),
        n_rows=len(targets),
        n_features=len(words.word_index),
        n_classes=n_classes,
    )
