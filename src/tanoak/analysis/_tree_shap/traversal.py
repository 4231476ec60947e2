"""The working memory of `path_dependent`, which defines the terms."""

import numpy as np

from tanoak._jit.simd import SIMD_WIDTH
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, Int64s, allocate_aligned
from tanoak.analysis._tree_shap.edges import EdgeTable
from tanoak.analysis._tree_shap.quadrature import QuadratureRules, get_quadrature_rules

#: The `offsets` of a key that a chain does not list, and of a listed key whose sum is zero.
UNLISTED, ZERO_GRID = -1, 0


class Traversal(Struct):
    """The state of a traversal. Depth 0 is the root, and the sums of its chain 0 are discarded."""

    rules: QuadratureRules
    players: Int32s  #: The player of each feature.
    player_depth: Int64s  #: Per player: the depth of its deepest edge on the path, or 0.
    # One entry per depth.
    edge: Int64s
    previous_depth: Int64s  #: The depth of the previous edge of the same player, or 0.
    indicator: Int64s  #: One bit per row.
    cover: Floats
    inverse_factor: Floats  #: (depth, point): the inverse of the player's factor where `indicator` is 1.
    probability: Floats  #: (depth, grid), times the quadrature weights.
    slope: Floats  #: (depth, grid)
    # One entry per chain on the path.
    subtree_sums: Floats  #: A grid of zeros, then (chain, key, grid).
    offsets: Int64s  #: (chain, key): the start of the sum in `subtree_sums`.
    keys: Int64s  #: (chain, n_keys + 2): their count, the listed keys, and a padding entry.
    deltas: Floats  #: Per component: the delta of the edge that is being popped.
    scratch: Floats  #: Four SIMD vectors.
    sums: Floats  #: (player, key, lane): the result.
    n_keys: int
    only_key: int  #: For the values of a single target or of two classes, the only key; otherwise -1.
    max_grid_size: int


def create_traversal(table: EdgeTable, players: Int32s, sums: Floats) -> Traversal:
    """Return the state of a traversal that adds to `sums`, whose shape is (player, key, lane)."""
    (n_players, n_keys, n_lanes), (max_depth, max_chains, path_features) = sums.shape, table.limits.tolist()
    rules = get_quadrature_rules(min(path_features, n_players))
    n_depths, n_chains = max_depth + 1, max_chains + 1
    grid_size = rules.max_points if n_lanes == 1 else int(rules.n_points[-1]) * n_lanes
    path_size, factors_size = n_depths * grid_size, n_depths * rules.max_points
    buffer = allocate_aligned(2 * path_size + factors_size + (1 + n_chains * n_keys) * grid_size, np.float64)
    subtree_sums = buffer[2 * path_size + factors_size :]
    subtree_sums[:grid_size] = 0
    has_one_key = n_keys == 1 or (n_keys == 2 and table.first_classes.tolist() == [0, 0])
    return Traversal(
        rules=rules,
        players=players,
        player_depth=np.zeros(n_players, np.int64),
        edge=np.empty(n_depths, np.int64),
        previous_depth=np.empty(n_depths, np.int64),
        indicator=np.empty(n_depths, np.int64),
        cover=np.empty(n_depths),
        probability=buffer[:path_size],
        slope=buffer[path_size : 2 * path_size],
        inverse_factor=buffer[2 * path_size : 2 * path_size + factors_size],
        subtree_sums=subtree_sums,
        offsets=np.full(n_chains * n_keys, ZERO_GRID if has_one_key else UNLISTED, np.int64),
        keys=np.zeros(n_chains * (n_keys + 2), np.int64),
        deltas=np.zeros(len(table.base_sums)),
        scratch=allocate_aligned(4 * SIMD_WIDTH, np.float64),
        sums=sums,
        n_keys=n_keys,
        only_key=n_keys - 1 if has_one_key else -1,
        max_grid_size=grid_size,
    )
