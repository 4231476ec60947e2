"""Replace values with their ranks, packed row by row."""

import numpy as np

from tanoak._engine.objectives.formulas import find_split_rank
from tanoak._gpu.kernels.collectives import iterate_in_grid
from tanoak._gpu.kernels.feature_ranks import get_distinct_values, get_missing_rank
from tanoak._gpu.kernels.intrinsics import atomic_or, device_kernel
from tanoak._gpu.kernels.matrix_view import DeviceMatrix, read_element
from tanoak._gpu.kernels.state import RankedTable
from tanoak._utils.arrays import Int64s


@device_kernel
def pack_ranks(matrix: DeviceMatrix, row_order: Int64s, table: RankedTable) -> None:
    """Fill `table.packed_rows`, which starts at zero, by binary search in each feature's distinct values."""
    # Feature by feature, the values being searched stay in the cache.
    for element in iterate_in_grid(0, table.n_rows * table.n_features):
        feature, row = element // table.n_rows, element % table.n_rows
        value, rank = (
            np.float64(read_element(matrix, row_order[row], feature)),
            int(get_missing_rank(table, feature)),
        )
        if value == value:
            rank = find_split_rank(get_distinct_values(table, feature), 0, rank, value)
        if rank:
            word = row * table.n_words + table.word_index[feature]
            atomic_or(table.packed_rows, word, rank << int(table.shift[feature]))
