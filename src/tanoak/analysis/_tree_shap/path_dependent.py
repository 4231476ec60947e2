"""Path-dependent TreeSHAP, computed as an integral that Gauss-Legendre quadrature evaluates exactly.

Let each player be in the coalition with probability t, independently. At a split on an absent player a
row follows both branches, in proportion to their training weight. It then follows an edge with probability

    probability(t) = product over the players on the path of (cover + t * (indicator - cover)),

where `cover` is the product of that player's branch weight fractions along the path, and `indicator` is 1
if the row satisfies all of its splits there. A Shapley value is the integral over t in [0, 1] of the
expected prediction's derivative with respect to that player's probability (Owen 1972), and an interaction is
the integral of the mixed second derivative.

The logarithmic derivative of a player's factor is the sum of one `slope` per edge of that player. One
depth-first traversal therefore propagates `probability` down and these sums over each subtree up:

- per component, delta times probability. Times an edge's slope, it is the edge's part of a Shapley value;
- per component and player, those parts. Times an edge's slope, it is the edge's part of an interaction.

A sum's `key` is `component` or `(player + 1) * width + component`. Most subtrees are small and have few keys.
An edge takes over the sums of its larger subtree, so only the start of a chain has to merge any.

A `grid` is an array of shape (point, lane), padded to whole vectors. A vector holds a block's rows at one
point, or a single row at eight points. Both perform the same operations, so a row's result is the same
in any batch.
"""

from tanoak._jit.decorators import jit_inline, jit_kernel
from tanoak._jit.simd import SIMD_WIDTH, Lanes, load_lanes, select_lanes, store_lanes
from tanoak._jit.wide_lanes import Width, fill_wide, load_wide, select_by_bits, store_wide
from tanoak._utils.arrays import Floats, Int32s
from tanoak.analysis._tree_shap.edges import STARTS_CHAIN, EdgeTable
from tanoak.analysis._tree_shap.rows import RowBlock, route_rows
from tanoak.analysis._tree_shap.traversal import UNLISTED, ZERO_GRID, Traversal, create_traversal


def accumulate_path_dependent(table: EdgeTable, players: Int32s, block: RowBlock, sums: Floats) -> None:
    """Add the attributions of all trees to `sums`, whose shape is (player, key, lane)."""
    width = (0,) * max(1, block.n_lanes // SIMD_WIDTH)
    _traverse_forest(table, block, width, create_traversal(table, players, sums))


@jit_inline
def _count_lanes(width: Width) -> int:
    """Return a block's `n_lanes` as a constant. The narrowest vector holds the points of a single row."""
    return 1 if len(width) == 1 else len(width) * SIMD_WIDTH


@jit_kernel
def _traverse_forest(table: EdgeTable, block: RowBlock, width: Width, state: Traversal) -> None:
    rules, n_lanes = state.rules, _count_lanes(width)
    state.indicator[0], state.cover[0] = block.row_mask, 1.0
    for point in range(rules.max_points):
        state.inverse_factor[point] = 1.0
    for tree in range(len(table.path_features)):
        rule = min(table.path_features[tree], len(rules.n_points) - 1)
        n_points, rule_start = rules.n_points[rule], rule * rules.max_points
        n_points += -n_points % SIMD_WIDTH if n_lanes == 1 else 0
        for index in range(n_points * n_lanes):
            state.probability[index] = rules.weights[rule_start + index // n_lanes]
        # A constant count removes the loops over points from the inlined code.
        if n_lanes == 1 and n_points == SIMD_WIDTH:
            _traverse_tree(table, tree, rule_start, SIMD_WIDTH, block, width, state)
        else:
            _traverse_tree(table, tree, rule_start, n_points, block, width, state)


@jit_inline
def _traverse_tree(
    table: EdgeTable,
    tree: int,
    rule_start: int,
    n_points: int,
    block: RowBlock,
    width: Width,
    state: Traversal,
) -> None:
    depth, chain, edge, stop = 0, 0, table.tree_starts[tree], table.tree_starts[tree + 1]
    while edge < stop:
        depth += 1
        chain += table.flags[edge] & STARTS_CHAIN != 0
        player = state.players[table.feature[edge]]
        previous = state.player_depth[player]
        state.edge[depth], state.previous_depth[depth], state.player_depth[player] = edge, previous, depth
        indicator = state.indicator[previous] & route_rows(table, edge, block, _count_lanes(width))
        _update_factor(depth, previous, indicator, table.fraction[edge], rule_start, n_points, width, state)
        edge += 1
        next_depth = table.depth[edge] if edge < stop else 1
        while depth >= next_depth:
            chain = _pop_edge(table, depth, chain, n_points * _count_lanes(width), width, state)
            depth -= 1


@jit_inline
def _update_factor(
    depth: int,
    previous: int,
    indicator: int,
    fraction: float,
    rule_start: int,
    n_points: int,
    width: Width,
    state: Traversal,
) -> None:
    """Set `probability` and `slope` at `depth`. A row's indicator stays 1, drops to 0, or stays 0."""
    rules, n_lanes, scratch = state.rules, _count_lanes(width), state.scratch
    old_indicator, old_cover = state.indicator[previous], state.cover[previous]
    cover, grid_size, first_point = old_cover * fraction, n_points * n_lanes, 0
    state.indicator[depth], state.cover[depth] = indicator, cover
    while first_point < n_points:
        t = load_lanes(rules.points, rule_start + first_point)
        old_inverse = load_lanes(state.inverse_factor, previous * rules.max_points + first_point)
        dropped_factor = cover * (1.0 - t)
        inverse = 1.0 / (dropped_factor + t)
        store_lanes(state.inverse_factor, depth * rules.max_points + first_point, inverse)
        store_lanes(scratch, 0, (dropped_factor + t) * old_inverse)
        store_lanes(scratch, SIMD_WIDTH, dropped_factor * old_inverse)
        store_lanes(scratch, 2 * SIMD_WIDTH, (old_cover - cover) * old_inverse * inverse)
        store_lanes(
            scratch, 3 * SIMD_WIDTH, load_lanes(rules.absent_slopes, rule_start + first_point) * old_inverse
        )
        start, n_steps = depth * grid_size + first_point * n_lanes, min(SIMD_WIDTH, n_points - first_point)
        # The masks of 16 lanes fit in the registers of any processor.
        for lane in range(0, n_lanes, 2 * SIMD_WIDTH):
            masks = (
                (-indicator, -old_indicator) if n_lanes == 1 else (indicator >> lane, old_indicator >> lane)
            )
            for step in range(1 if n_lanes == 1 else n_steps):
                index = start + step * n_lanes + lane
                ratio = _select_by_indicator(scratch[step:], masks, fraction, width[:2])
                slope = _select_by_indicator(scratch[step + 2 * SIMD_WIDTH :], masks, 0.0, width[:2])
                parent_probability = load_wide(width[:2], state.probability, index - grid_size)
                store_wide(state.probability, index, parent_probability * ratio)
                store_wide(state.slope, index, slope)
        first_point += SIMD_WIDTH


@jit_inline
def _select_by_indicator(choices: Floats, masks: tuple[int, int], default: float, width: Width) -> Lanes:
    """Select `choices[0]` where the indicator stays 1, `choices[SIMD_WIDTH]` where it drops, or `default`."""
    if _count_lanes(width) == 1:
        kept, dropped = load_wide(width, choices, 0), load_wide(width, choices, SIMD_WIDTH)
    else:
        kept, dropped = fill_wide(width, choices[0]), fill_wide(width, choices[SIMD_WIDTH])
    return select_by_bits(masks[0], kept, select_by_bits(masks[1], dropped, fill_wide(width, default)))


@jit_inline
def _pop_edge(
    table: EdgeTable, depth: int, chain: int, grid_size: int, width: Width, state: Traversal
) -> int:
    """Attribute the subtree of the edge at `depth` to its player, and return the chain of its parent."""
    edge, previous = state.edge[depth], state.previous_depth[depth]
    player, starts_chain = state.players[table.feature[edge]], int(table.flags[edge] & STARTS_CHAIN != 0)
    state.player_depth[player] = previous
    entry = table.delta_starts[edge]
    if state.only_key < 0:
        _attribute_keys(table, edge, player, depth, chain, grid_size, width, state)
        return chain - starts_chain
    # With one key, no list is needed and `offsets` is indexed by chain.
    delta = select_lanes(entry < table.delta_starts[edge + 1], table.deltas[entry], 0.0)
    source, state.offsets[chain] = state.subtree_sums[state.offsets[chain] :], ZERO_GRID
    chain -= starts_chain
    offset, state.offsets[chain] = state.offsets[chain], (chain + 1) * state.max_grid_size
    parent = state.subtree_sums[offset:], state.subtree_sums[(chain + 1) * state.max_grid_size :]
    result = (player * state.n_keys + state.only_key) * _count_lanes(width)
    _integrate_sum(source, delta, parent, None, depth, grid_size, width, result, state)
    return chain


@jit_inline
def _attribute_keys(
    table: EdgeTable,
    edge: int,
    player: int,
    depth: int,
    chain: int,
    grid_size: int,
    width: Width,
    state: Traversal,
) -> None:
    """Integrate each sum of `chain`, after adding the delta of `edge`, and pass it to the parent's chain."""
    entry, starts_chain = table.delta_starts[edge], int(table.flags[edge] & STARTS_CHAIN != 0)
    while entry < table.delta_starts[edge + 1]:
        state.deltas[table.components[entry]] = table.deltas[entry]
        _list_key(chain, table.components[entry], state)
        entry += 1
    keys, n_components = state.keys[chain * (state.n_keys + 2) :], len(state.deltas)
    for position in range(1, keys[0] + 1):
        key = keys[position]
        slot, result = chain * state.n_keys + key, (player * state.n_keys + key) * _count_lanes(width)
        source = state.subtree_sums[state.offsets[slot] :]
        if key >= n_components and not starts_chain:
            _integrate_sum(source, None, None, None, depth, grid_size, width, result, state)
            continue
        state.offsets[slot] = UNLISTED if starts_chain else ZERO_GRID
        parent = _claim_sum(chain - starts_chain, key, state)
        if key >= n_components:
            _integrate_sum(source, None, parent, None, depth, grid_size, width, result, state)
            continue
        delta, state.deltas[key] = state.deltas[key], 0.0
        if state.n_keys == n_components:
            _integrate_sum(source, delta, parent, None, depth, grid_size, width, result, state)
        else:
            parts = _claim_sum(chain - starts_chain, (player + 1) * n_components + key, state)
            _integrate_sum(source, delta, parent, parts, depth, grid_size, width, result, state)
    keys[0] *= 1 - starts_chain


@jit_inline
def _list_key(chain: int, key: int, state: Traversal) -> int:
    """Add `key` to the keys of `chain` unless it is one of them, and return the offset of its sum."""
    keys, slot = state.keys[chain * (state.n_keys + 2) :], chain * state.n_keys + key
    count, offset = keys[0], state.offsets[slot]
    keys[count + 1], keys[0], state.offsets[slot] = (
        key,
        count + (offset == UNLISTED),
        max(offset, ZERO_GRID),
    )
    return int(max(offset, ZERO_GRID))


@jit_inline
def _claim_sum(chain: int, key: int, state: Traversal) -> tuple[Floats, Floats]:
    """Return the current sum of `key` in `chain`, and the grid to which the caller must write the new one."""
    slot = chain * state.n_keys + key
    offset, new_offset = _list_key(chain, key, state), (slot + 1) * state.max_grid_size
    state.offsets[slot] = new_offset
    return state.subtree_sums[offset:], state.subtree_sums[new_offset:]


@jit_inline
def _integrate_sum(
    source: Floats,
    delta: float | None,
    parent: tuple[Floats, Floats] | None,
    parts: tuple[Floats, Floats] | None,
    depth: int,
    grid_size: int,
    width: Width,
    result: int,
    state: Traversal,
) -> None:
    """Add `total = source + delta * probability` to `parent`, and `total * slope` to `parts` and `sums`."""
    # The running integrals of 32 lanes fit in the registers of any processor.
    n_lanes, vector, start = _count_lanes(width), width[:4], depth * grid_size
    for lane in range(0, n_lanes, len(vector) * SIMD_WIDTH):
        integrals, single_integral, index = fill_wide(vector, 0.0), 0.0, lane
        while index < grid_size:
            total = load_wide(vector, source, index)
            if delta is not None:
                total += load_wide(vector, state.probability, start + index) * fill_wide(vector, delta)
            if parent is not None:
                store_wide(parent[1], index, load_wide(vector, parent[0], index) + total)
            terms = total * load_wide(vector, state.slope, start + index)
            if parts is not None:
                store_wide(parts[1], index, load_wide(vector, parts[0], index) + terms)
            integrals += terms
            if n_lanes == 1:
                store_wide(state.scratch, 0, terms)
                for point in range(SIMD_WIDTH):
                    single_integral += state.scratch[point]
            index += len(width) * SIMD_WIDTH
        if n_lanes == 1:
            state.sums[result] += single_integral
        else:
            store_wide(state.sums, result + lane, load_wide(vector, state.sums, result + lane) + integrals)
