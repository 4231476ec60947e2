"""A block of up to 64 rows, whose routing at a split is one bit per row."""

import numpy as np

from tanoak._jit.decorators import jit_inline
from tanoak._jit.simd import SIMD_WIDTH, load_lanes, to_bitmask
from tanoak._jit.struct import Struct
from tanoak._model.forest import IN_SET, MISSING_LEFT, is_routed_left
from tanoak._utils.arrays import Array, Floats
from tanoak.analysis._nodes import densify_rows
from tanoak.analysis._tree_shap.edges import GOES_RIGHT, EdgeTable

#: Blocks have 1 lane or one of these counts. A kernel is compiled for each.
SMALL_BLOCK_ROWS, MAX_BLOCK_ROWS = 16, 64


class RowBlock(Struct):
    """Encoded rows, stored by column."""

    columns: Floats  #: (feature, lane)
    n_lanes: int
    row_mask: int  #: The lanes that hold a row.


def create_row_block(X: Array, rows: slice) -> RowBlock:
    """Return `X[rows]` as a block."""
    n_rows = rows.stop - rows.start
    n_lanes = next(count for count in (1, SMALL_BLOCK_ROWS, MAX_BLOCK_ROWS) if count >= n_rows)
    columns = np.zeros((X.shape[1], n_lanes))
    columns[:, :n_rows] = densify_rows(X, rows).T
    row_mask = -1 if n_rows == MAX_BLOCK_ROWS else (1 << n_rows) - 1
    return RowBlock(columns=columns, n_lanes=n_lanes, row_mask=row_mask)


@jit_inline
def route_rows(table: EdgeTable, edge: int, block: RowBlock, n_lanes: int) -> int:
    """Return the mask of the rows whose value satisfies the condition of `edge`."""
    start, flags, threshold = table.feature[edge] * n_lanes, table.flags[edge], table.threshold[edge]
    left = 0
    if flags & IN_SET:
        for lane in range(n_lanes):
            left |= int(is_routed_left(table, edge, block.columns[start + lane])) << lane  # type: ignore[arg-type]
    else:
        right = 0
        if n_lanes == 1:
            left, right = int(block.columns[start] <= threshold), int(block.columns[start] > threshold)
        for vector in range(n_lanes // SIMD_WIDTH):
            values = load_lanes(block.columns, start + vector * SIMD_WIDTH)
            left |= to_bitmask(values <= threshold) << vector * SIMD_WIDTH
            right |= to_bitmask(values > threshold) << vector * SIMD_WIDTH
        # A missing value fails both comparisons.
        left |= ~right & -(flags & MISSING_LEFT)
    return left ^ -int(flags & GOES_RIGHT != 0)
