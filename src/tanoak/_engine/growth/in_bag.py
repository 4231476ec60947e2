"""Load one tree's sample."""

from tanoak._engine.growth.state import FIRST_WORD_BUFFER, GeneralWorkspace, TreeBuilder
from tanoak._engine.sampling import derive_tree_seed, draw_units
from tanoak._engine.splitting.feature_ranks import get_row_bins
from tanoak._jit.decorators import jit_inline
from tanoak._jit.simd import SIMD_WIDTH, gather_ints, store_lanes


@jit_inline
def load_in_bag_sample(
    builder: TreeBuilder, general: GeneralWorkspace | None, tree: int, batch_index: int
) -> int:
    """List the tree's rows in target order with their draw counts, and return their number."""
    in_bag, params, count, total_count = builder.in_bag, builder.params, 0, 0
    draw_units(builder.sampling_table, tree, in_bag.unit_counts)
    for row in range(builder.columns.n_rows):
        draw_count = in_bag.unit_counts[params.row_units[row]] * (
            params.integer_weights[row] if len(params.integer_weights) else 1
        )
        in_bag.rows[count], in_bag.draw_counts[count] = row, draw_count
        count += draw_count > 0
        total_count += draw_count
    words = params.packed_rows
    store_lanes(in_bag.rows, count, 0)
    for i in range(0, count * params.carries_words, SIMD_WIDTH):
        for word in range(words.n_words):
            index = (FIRST_WORD_BUFFER + word) * in_bag.stride + i
            store_lanes(in_bag.buffers, index, gather_ints(words.words[word:], in_bag.rows, i, words.n_words))
    in_bag.max_features = params.max_features
    if len(in_bag.row_bins):
        _select_bins(builder, batch_index, count)
    for feature in range(len(in_bag.constant_until)):
        in_bag.constant_until[feature] = 0
    in_bag.seed = derive_tree_seed(builder.sampling_table, tree)
    in_bag.weight = total_count
    in_bag.local_stop = 0
    in_bag.min_weight = max(1.0, params.min_weight_fraction * in_bag.weight)
    if general is not None and len(in_bag.real_weights):
        if params.balance_classes:
            _balance_classes(builder, count, total_count)
        in_bag.weight = 0.0
        for i in range(count):
            in_bag.weight += in_bag.draw_counts[i] * in_bag.real_weights[in_bag.rows[i]]
        in_bag.min_weight = params.min_weight_fraction * in_bag.weight
    return count


@jit_inline
def _select_bins(builder: TreeBuilder, batch_index: int, count: int) -> None:
    """Switch to the bins of the tree at `batch_index`, and copy them into the carried words."""
    in_bag, words = builder.in_bag, builder.params.packed_rows
    in_bag.first_bin = batch_index * (len(in_bag.row_bins) // len(in_bag.max_features_by_tree))
    in_bag.max_features = in_bag.max_features_by_tree[batch_index]
    for feature in range(len(words.word_index) * builder.params.carries_words):
        if builder.columns.rank_bytes[feature] == 0:
            bins, shift, mask = get_row_bins(builder, feature), words.shift[feature], words.mask[feature]
            buffer = in_bag.buffers[(FIRST_WORD_BUFFER + words.word_index[feature]) * in_bag.stride :]
            for i in range(count):
                buffer[i] = buffer[i] & ~(mask << shift) | bins[in_bag.rows[i]] << shift


@jit_inline
def _balance_classes(builder: TreeBuilder, count: int, total_count: int) -> None:
    in_bag, targets = builder.in_bag, builder.targets
    for i in range(count):
        in_bag.real_weights[in_bag.rows[i]] = builder.params.real_weights[in_bag.rows[i]]
    for statistic in range(targets.n_statistics):
        in_bag.class_counts[statistic] = 0.0
    for output in range(targets.n_outputs):
        labels, n_present = targets.values[output:], 0
        for i in range(count):
            label = int(labels[in_bag.rows[i] * targets.n_outputs])
            n_present += in_bag.class_counts[label] == 0
            in_bag.class_counts[label] += in_bag.draw_counts[i]
        for i in range(count):
            label = int(labels[in_bag.rows[i] * targets.n_outputs])
            in_bag.real_weights[in_bag.rows[i]] *= total_count / (n_present * in_bag.class_counts[label])
