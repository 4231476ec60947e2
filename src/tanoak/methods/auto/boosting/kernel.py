"""Grow one boosted tree from histograms of the gradients.

The forests' builder needs its rows in target order, whereas boosting changes the target with every tree.

All leaves of a level take the same split, except those that it would not improve. A level draws its
features, and merges adjacent codes of each into *bins* from a random offset. The histograms thus stay small,
while the trees together can split at any code.
"""

from typing import NamedTuple

from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.random import draw_random_bits, draw_random_index, to_unit_interval
from tanoak._jit.simd import (
    SIMD_WIDTH,
    add_pair,
    load_lanes,
    load_pairs,
    reduce_sum,
    select_lanes,
    store_lanes,
    to_float_lanes,
)
from tanoak._model.forest import DERIVED, LEAF, MISSING_LEFT
from tanoak._utils.arrays import Floats
from tanoak.methods.auto.boosting.binning import MISSING_CODE
from tanoak.methods.auto.boosting.state import BoostingRows, BoostingWorkspace, UInt16s


class _Binning(NamedTuple):
    """A code is in the bin `code + offset >> shift`, and a missing value in the bin `n_bins`."""

    offset: int
    shift: int
    n_bins: int
    #: The number of leaves, padded to whole SIMD vectors.
    stride: int


@jit_kernel
def grow_boosted_tree(workspace: BoostingWorkspace, learning_rate: float, seed: int) -> int:
    """Grow a tree into `workspace.nodes`, add it to the margins, and return its number of leaves."""
    count, row_seed, rows = 0, draw_random_bits(seed, -2), workspace.rows
    for row in range(rows.n_rows):
        workspace.sampled_rows[count], workspace.row_leaves[row] = row, 0
        is_drawn = to_unit_interval(draw_random_bits(row_seed, row)) < workspace.params.sample_fraction
        count += is_drawn & (rows.weights[row] > 0)
    workspace.n_sampled, workspace.n_leaves, workspace.leaf_nodes[0] = count, 1, 0
    for level in range(workspace.params.max_depth):
        feature, code, missing_left = _find_split(workspace, draw_random_bits(seed, level))
        if feature != LEAF:
            _apply_split(workspace, feature, code, missing_left)
    for output in range(rows.n_outputs):
        _take_newton_steps(workspace, output, learning_rate)
    _complete_nodes(workspace)
    return workspace.n_leaves


@jit_inline
def _get_codes(rows: BoostingRows, feature: int) -> UInt16s:
    position = rows.category_positions[feature]
    if position < 0:
        return rows.numeric_codes[feature * rows.n_rows :]
    return rows.category_codes[position * rows.n_rows :]


@jit_function
def _find_split(workspace: BoostingWorkspace, seed: int) -> tuple[int, int, int]:
    """Return the best split's feature or LEAF, its highest left code, and 1 if missing values go left."""
    rows, features, gains = workspace.rows, workspace.features, workspace.gains
    stride = workspace.n_leaves + SIMD_WIDTH - 1 & -SIMD_WIDTH
    best_gain, best_feature, best_code, best_side = 0.0, LEAF, 0, 0
    for position in range(workspace.params.max_features):
        bits = draw_random_bits(seed, position)
        other = position + draw_random_index(bits, len(features) - position)
        feature = features[other]
        features[other], features[position] = features[position], feature
        last_code, shift = rows.code_counts[feature] - 1, 0
        while last_code >> shift >= workspace.params.max_bins:
            shift += 1
        offset, missing_left = draw_random_bits(bits, 0) & (1 << shift) - 1, int(bits < 0)
        binning = _Binning(offset, shift, (last_code + offset >> shift) + 1, stride)
        for i in range(binning.n_bins * stride):
            gains[i] = 0.0
        for start in range(0, len(rows.sketch), 2 * rows.n_rows):
            _build_histogram(workspace, _get_codes(rows, feature), rows.sketch[start:], binning)
            _add_gains(workspace, binning, missing_left)
        for bin_index in range(binning.n_bins):
            sums = to_float_lanes(0)
            for leaf in range(0, stride, SIMD_WIDTH):
                sums += load_lanes(gains, bin_index * stride + leaf)
            if reduce_sum(sums) > best_gain:
                best_gain, best_feature, best_side = reduce_sum(sums), feature, missing_left
                best_code = min((bin_index + 1 << shift) - offset - 1, last_code)
                for leaf in range(0, stride, SIMD_WIDTH):
                    store_lanes(workspace.best_gains, leaf, load_lanes(gains, bin_index * stride + leaf))
    return best_feature, best_code, best_side


@jit_inline
def _build_histogram(workspace: BoostingWorkspace, codes: UInt16s, pairs: Floats, binning: _Binning) -> None:
    histogram, rows, leaves = workspace.histogram, workspace.sampled_rows, workspace.row_leaves
    offset, shift, n_bins, stride = binning
    for i in range(2 * (n_bins + 1) * stride):
        histogram[i] = 0.0
    for i in range(workspace.n_sampled):
        row = rows[i]
        bin_index = min(codes[row] + offset >> shift, n_bins)
        add_pair(histogram, 2 * (bin_index * stride + leaves[row]), pairs, 2 * row)


@jit_inline
def _add_gains(workspace: BoostingWorkspace, binning: _Binning, missing_left: int) -> None:
    """Add each split's decrease in the second-order approximation of the loss to `gains`."""
    histogram, gains, n_bins, stride = workspace.histogram, workspace.gains, binning.n_bins, binning.stride
    penalty, min_hessian = workspace.params.l2_penalty, workspace.params.min_hessian
    for leaf in range(0, stride, SIMD_WIDTH):
        gradient, hessian = load_pairs(histogram, n_bins * stride + leaf)
        left_gradient, left_hessian = gradient * missing_left, hessian * missing_left
        for bin_index in range(n_bins):
            pair = load_pairs(histogram, bin_index * stride + leaf)
            gradient, hessian = gradient + pair[0], hessian + pair[1]
        unsplit_score = gradient * gradient / (hessian + penalty)
        for bin_index in range(n_bins):
            index = bin_index * stride + leaf
            pair = load_pairs(histogram, index)
            left_gradient, left_hessian = left_gradient + pair[0], left_hessian + pair[1]
            right_gradient, right_hessian = gradient - left_gradient, hessian - left_hessian
            left, right = left_hessian + penalty, right_hessian + penalty
            squares = left_gradient * left_gradient * right + right_gradient * right_gradient * left
            gain = squares / (left * right) - unsplit_score
            is_valid = (left_hessian > min_hessian) & (right_hessian > min_hessian) & (gain > 0)
            store_lanes(gains, index, load_lanes(gains, index) + select_lanes(is_valid, gain, 0))


@jit_function
def _apply_split(workspace: BoostingWorkspace, feature: int, code: int, missing_left: int) -> None:
    """Split the leaves that gain, and move their rows that go right to new leaves."""
    nodes, leaves, right_leaves = workspace.nodes, workspace.row_leaves, workspace.right_leaves
    for leaf in range(workspace.n_leaves):
        right_leaves[leaf] = leaf
        if workspace.best_gains[leaf] > 0:
            node, child = workspace.leaf_nodes[leaf], 2 * workspace.n_leaves - 1
            nodes.feature[node], nodes.child[node], nodes.value_row[node] = feature, child, DERIVED
            nodes.threshold[node], nodes.flags[node] = code, MISSING_LEFT * missing_left
            workspace.leaf_nodes[leaf], workspace.leaf_nodes[workspace.n_leaves] = child, child + 1
            right_leaves[leaf] = workspace.n_leaves
            workspace.n_leaves += 1
    codes = _get_codes(workspace.rows, feature)
    for row in range(workspace.rows.n_rows):
        # Adding 1 wraps the code of a missing value to the lowest.
        goes_right = codes[row] + missing_left & MISSING_CODE > code + missing_left
        leaves[row] += (right_leaves[leaves[row]] - leaves[row]) * goes_right


@jit_function
def _take_newton_steps(workspace: BoostingWorkspace, output: int, learning_rate: float) -> None:
    """Estimate one output of each leaf from all training rows, and add it to the margins."""
    rows, sums, steps, leaves = workspace.rows, workspace.histogram, workspace.gains, workspace.row_leaves
    start = output * rows.n_rows
    gradients, hessians, margins = rows.gradients[start:], rows.hessians[start:], rows.margins[start:]
    for i in range(2 * workspace.n_leaves):
        sums[i] = 0.0
    for row in range(rows.n_rows):
        sums[2 * leaves[row]] += gradients[row]
        sums[2 * leaves[row] + 1] += hessians[row]
    for leaf in range(workspace.n_leaves):
        step = learning_rate * sums[2 * leaf] / (sums[2 * leaf + 1] + workspace.params.l2_penalty)
        steps[leaf] = workspace.nodes.values[leaf * rows.n_outputs + output] = step
    for row in range(rows.n_rows):
        margins[row] += steps[leaves[row]]


@jit_function
def _complete_nodes(workspace: BoostingWorkspace) -> None:
    """Write the fields of the leaves, and the weight and the training row count of every node."""
    nodes, weights = workspace.nodes, workspace.rows.weights
    for leaf in range(workspace.n_leaves):
        node = workspace.leaf_nodes[leaf]
        nodes.feature[node] = nodes.child[node] = LEAF
        nodes.threshold[node] = nodes.flags[node] = nodes.n_rows[node] = nodes.weight[node] = 0
        nodes.value_row[node] = leaf
    for row in range(len(weights)):
        node = workspace.leaf_nodes[workspace.row_leaves[row]]
        nodes.weight[node] += weights[row]
        nodes.n_rows[node] += weights[row] > 0
    for node in range(2 * workspace.n_leaves - 2, -1, -1):
        left = nodes.child[node]
        if left != LEAF:
            nodes.weight[node] = nodes.weight[left] + nodes.weight[left + 1]
            nodes.n_rows[node] = nodes.n_rows[left] + nodes.n_rows[left + 1]
