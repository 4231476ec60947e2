"""Divide the rows into blocks, run a kernel on each, and assemble the result."""

from itertools import pairwise

import numpy as np

from tanoak._engine.inference.predict import predict_means
from tanoak._jit.decorators import jit_kernel
from tanoak._model.forest import Forest
from tanoak._utils.arrays import Array, Floats, Int64s, allocate_aligned
from tanoak._utils.thread_pool import run_for_each
from tanoak.analysis._tree_shap.edges import get_edge_table
from tanoak.analysis._tree_shap.interventional import accumulate_interventional
from tanoak.analysis._tree_shap.path_dependent import accumulate_path_dependent
from tanoak.analysis._tree_shap.rows import MAX_BLOCK_ROWS, SMALL_BLOCK_ROWS, create_row_block

#: A block's sums should fit in the L2 cache.
_MAX_BLOCK_BYTES = 1 << 19
#: Below this number of rows times nodes, threads cost more than they save.
_MIN_PARALLEL_STEPS = 1 << 18


def compute_tree_shap(
    forest: Forest,
    X: Array,
    n_threads: int,
    *,
    groups: Array | None = None,
    background: Array | None = None,
    interactions: bool = False,
) -> tuple[Floats, Floats]:
    """Return SHAP values of shape (n_rows, n_players, forest.value_width), and the base values.

    `X` and `background` are encoded. `groups` has the player of each feature; by default each feature is one.
    With `interactions`, the shape is (n_rows, n_players, n_players, forest.value_width).
    """
    table, n_rows, width = get_edge_table(forest), X.shape[0], forest.value_width
    players = np.arange(X.shape[1], dtype=np.int32) if groups is None else np.array(groups, np.int32)
    n_players = X.shape[1] if groups is None else int(players.max()) + 1
    n_keys = (1 + n_players * interactions) * width
    values = allocate_aligned(n_rows, np.float64, (n_players, n_keys - width * interactions))
    n_terms = len(forest) * (1 if background is None else background.shape[0])

    def explain_rows(rows: slice) -> None:
        block = create_row_block(X, rows)
        sums = allocate_aligned(n_players, np.float64, (n_keys, block.n_lanes))
        sums.fill(0)
        if background is None:
            accumulate_path_dependent(table, players, block, sums)
        else:
            accumulate_interventional(table, players, block, background, sums)
        _finalize_sums(sums.reshape(n_players, -1, width, block.n_lanes), 1 / n_terms, table.first_classes)
        values[rows] = sums[:, width * interactions :, : rows.stop - rows.start].transpose(2, 0, 1)

    if background is None and n_rows * len(forest.arrays.child) <= _MIN_PARALLEL_STEPS:
        n_threads = 1
    is_wide = 8 * n_players * n_keys * MAX_BLOCK_ROWS > _MAX_BLOCK_BYTES
    run_for_each(explain_rows, _split_rows(n_rows, 0 if is_wide else n_rows // n_threads), n_threads)
    if background is None:
        base = table.base_sums / len(forest)
    else:
        base = predict_means(forest, background, n_threads).mean(axis=0)
    return values.reshape(n_rows, n_players, n_players, width) if interactions else values, base


def _split_rows(n_rows: int, rows_per_thread: int) -> list[slice]:
    """Return large blocks where they would be more than half full, and then small blocks."""
    n_large = (
        (n_rows + MAX_BLOCK_ROWS // 2 - 1) // MAX_BLOCK_ROWS if 2 * rows_per_thread > MAX_BLOCK_ROWS else 0
    )
    starts = [
        *range(0, n_large * MAX_BLOCK_ROWS, MAX_BLOCK_ROWS),
        *range(n_large * MAX_BLOCK_ROWS, n_rows, SMALL_BLOCK_ROWS),
    ]
    return [slice(*bounds) for bounds in pairwise([*starts, n_rows])]


@jit_kernel
def _finalize_sums(sums: Floats, scale: float, first_classes: Int64s) -> None:
    """Turn `sums` of shape (player, 1 + partner, component, lane) into averages, in place.

    Each player of a pair gets half of their interaction, and the diagonal has the rest of a Shapley value.
    """
    n_players, n_columns, width, n_lanes = sums.shape
    for player in range(n_players):
        for component in range(width):
            first_class = first_classes[component]
            if component == first_class:
                continue
            value = sums[player, 0, component]
            for lane in range(n_lanes):
                value[lane] *= scale
            if n_columns > 1:
                main_effect = sums[player, player + 1, component]
                for lane in range(n_lanes):
                    main_effect[lane] = value[lane]
                for partner in range(player + 1, n_players):
                    half, other_half = (
                        sums[player, partner + 1, component],
                        sums[partner, player + 1, component],
                    )
                    for lane in range(n_lanes):
                        half[lane] = other_half[lane] = (half[lane] + other_half[lane]) * (scale / 2)
                for partner in range(n_players):
                    half = sums[player, partner + 1, component]
                    for lane in range(n_lanes if partner != player else 0):
                        main_effect[lane] -= half[lane]
            for column in range(n_columns if first_class >= 0 else 0):
                derived, source = sums[player, column, first_class], sums[player, column, component]
                for lane in range(n_lanes):
                    derived[lane] -= source[lane]
