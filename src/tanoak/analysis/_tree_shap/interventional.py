"""TreeSHAP against background rows: a player outside the coalition takes a background row's values.

Take an explained row and a background row. On the path to an edge, let `a` players be satisfied only by the
explained row and `b` only by the background row. Unless some player is satisfied by neither, the edge is
followed if the coalition has all of the first kind and none of the second. A set of players with `i` of the
first kind and `j` of the second then has the Shapley value or interaction

    (-1)^j * integral of t^(a - i) * (1 - t)^(b - j) = (-1)^j * beta(a - i + 1, b - j + 1).

Background rows are bits, counted by `a`. Explained rows that satisfy the same players share the work.
"""

import functools

import numpy as np
from scipy.special import beta

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.intrinsics import count_set_bits, find_lowest_bit
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s
from tanoak._utils.thread_pool import split_range
from tanoak.analysis._tree_shap.edges import EdgeTable
from tanoak.analysis._tree_shap.rows import MAX_BLOCK_ROWS, RowBlock, create_row_block, route_rows


class _PairTraversal(Struct):
    """The state of a traversal with a block of explained rows and one of background rows."""

    players: Int32s  #: The player of each feature.
    positions: Int64s  #: Per player: its index in `path_players`, if it is on the path.
    # One entry per distinct player on the path. A mask has the rows that satisfy the player's splits.
    path_players: Int64s
    row_masks: Int64s
    background_masks: Int64s
    # One entry per depth.
    path_lengths: Int64s  #: The number of distinct players.
    undo_log: Int64s  #: (depth, 3): a position, and its two masks before the edge.
    active_rows: Int64s  #: The explained rows that have any `partners`.
    partners: Int64s  #: (depth, lane): the background rows with which the explained row can follow the edge.
    # Temporary, for one explained row.
    masks_by_count: Int64s  #: Its partners, by the number of players that only it satisfies.
    members: Int64s  #: The positions of the players on which it differs from a partner.
    betas: Floats  #: (a, b): beta(a + 1, b + 1).
    sums: Floats  #: (player, key, lane): the result, with the keys of `path_dependent`.
    n_keys: int


def accumulate_interventional(
    table: EdgeTable, players: Int32s, block: RowBlock, background: Array, sums: Floats
) -> None:
    """Add the attributions of all trees and `background` rows to `sums`, of shape (player, key, lane)."""
    n_players, n_keys, n_lanes = sums.shape
    n_depths, size = int(table.limits[0]) + 1, min(int(table.limits[2]), n_players) + 1
    state = _PairTraversal(
        players=players,
        positions=np.zeros(n_players, np.int64),
        path_players=np.zeros(size, np.int64),
        row_masks=np.zeros(size, np.int64),
        background_masks=np.zeros(size, np.int64),
        path_lengths=np.zeros(n_depths, np.int64),
        undo_log=np.empty((n_depths, 3), np.int64),
        active_rows=np.empty(n_depths, np.int64),
        partners=np.empty((n_depths, n_lanes), np.int64),
        masks_by_count=np.empty(size + 1, np.int64),
        members=np.empty(size, np.int64),
        betas=_get_betas(size),
        sums=sums,
        n_keys=n_keys,
    )
    for rows in split_range(background.shape[0], MAX_BLOCK_ROWS):
        _traverse_forest(table, block, create_row_block(background, rows), state)


@functools.lru_cache(4)
def _get_betas(size: int) -> Floats:
    arguments = np.arange(1.0, size + 1)
    return np.asarray(beta(arguments[:, None], arguments))


@jit_kernel
def _traverse_forest(table: EdgeTable, block: RowBlock, background: RowBlock, state: _PairTraversal) -> None:
    state.active_rows[0] = block.row_mask
    for lane in range(block.n_lanes):
        state.partners[lane] = background.row_mask
    depth = 0
    for edge in range(table.tree_starts[len(table.path_features)]):
        while depth >= table.depth[edge]:
            position = state.undo_log[3 * depth]
            state.row_masks[position] = state.undo_log[3 * depth + 1]
            state.background_masks[position] = state.undo_log[3 * depth + 2]
            depth -= 1
        if not state.active_rows[depth]:
            continue
        depth += 1
        _push_edge(table, edge, depth, block, background, state)
        rows = state.active_rows[depth] if table.delta_starts[edge + 1] > table.delta_starts[edge] else 0
        while rows:
            rows ^= _attribute_edge(table, edge, depth, rows, block.n_lanes, state)


@jit_inline
def _push_edge(
    table: EdgeTable, edge: int, depth: int, block: RowBlock, background: RowBlock, state: _PairTraversal
) -> None:
    player, path_length = state.players[table.feature[edge]], state.path_lengths[depth - 1]
    position = state.positions[player]
    if position >= path_length or state.path_players[position] != player:
        position = state.positions[player] = path_length
        state.path_players[position], state.row_masks[position], state.background_masks[position] = (
            player,
            -1,
            -1,
        )
    state.path_lengths[depth] = max(path_length, position + 1)
    state.undo_log[3 * depth] = position
    state.undo_log[3 * depth + 1] = state.row_masks[position]
    state.undo_log[3 * depth + 2] = state.background_masks[position]
    row_mask = state.row_masks[position] & route_rows(table, edge, block, block.n_lanes)
    background_mask = state.background_masks[position] & route_rows(
        table, edge, background, background.n_lanes
    )
    state.row_masks[position], state.background_masks[position] = row_mask, background_mask
    active_rows, start = 0, depth * block.n_lanes
    for lane in range(block.n_lanes):
        partners = state.partners[start - block.n_lanes + lane] & (background_mask | -(row_mask >> lane & 1))
        state.partners[start + lane] = partners
        active_rows |= int(partners != 0) << lane
    state.active_rows[depth] = active_rows & block.row_mask


@jit_inline
def _attribute_edge(
    table: EdgeTable, edge: int, depth: int, rows: int, n_lanes: int, state: _PairTraversal
) -> int:
    """Attribute `edge` for the first of `rows` and all that satisfy the same players. Return those rows."""
    lane, masks = find_lowest_bit(rows), state.masks_by_count
    partners = masks[0] = state.partners[depth * n_lanes + lane]
    n_members = max_count = 0
    for position in range(state.path_lengths[depth]):
        is_satisfied = state.row_masks[position] >> lane & 1
        rows &= state.row_masks[position] ^ is_satisfied - 1
        failing_partners = partners & ~state.background_masks[position]
        state.members[n_members] = position
        n_members += (failing_partners != 0) | (is_satisfied == 0)
        if failing_partners:
            max_count += 1
            masks[max_count] = 0
            for count in range(max_count, 0, -1):
                masks[count] = masks[count] & ~failing_partners | masks[count - 1] & failing_partners
            masks[0] &= ~failing_partners
    width, size, n_failed = len(table.base_sums), len(state.members), n_members - max_count
    for first in range(n_members):
        position = state.members[first]
        player = state.path_players[position]
        # The pair of a member with itself stands for its Shapley value.
        for second in range(0 if state.n_keys > width else first, first + 1):
            other = state.members[second]
            selected, i, j = partners, 0, 0
            for member in (position, other):
                if state.row_masks[member] >> lane & 1:
                    selected, i = selected & ~state.background_masks[member], i + 1
                else:
                    j += 1
            if second == first:
                i, j = i >> 1, j >> 1
            weight = 0.0
            for count in range(i, max_count + 1):
                weight += (
                    count_set_bits(masks[count] & selected) * state.betas[(count - i) * size + n_failed - j]
                )
            key = 0 if second == first else (state.path_players[other] + 1) * width
            sums = state.sums[(player * state.n_keys + key) * n_lanes :]
            _add_deltas(table, edge, -weight if j == 1 else weight, rows, n_lanes, sums)
    return rows


@jit_inline
def _add_deltas(table: EdgeTable, edge: int, weight: float, rows: int, n_lanes: int, sums: Floats) -> None:
    for entry in range(table.delta_starts[edge], table.delta_starts[edge + 1]):
        start, addend, remaining_rows = table.components[entry] * n_lanes, weight * table.deltas[entry], rows
        while remaining_rows:
            sums[start + find_lowest_bit(remaining_rows)] += addend
            remaining_rows &= remaining_rows - 1
