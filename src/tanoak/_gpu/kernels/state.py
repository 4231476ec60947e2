"""The data that the growth kernels read and write.

Glossary
--------
rank          The index of a value among its feature's distinct values. A missing value has the next index.
split rank    The highest rank that goes left.
fixed weight  A row's weight as an integer, so that a sum does not depend on the order of its terms.
statistic     A sum that the gain needs: the weight of one class, or the weighted residuals.
contribution  What a row adds to its statistic: its fixed weight, or its weighted residual as an integer.
candidate     A drawn feature whose ranks occupy one *slot* of the scratch memory.
"""

from typing import NamedTuple

from tanoak._gpu.kernels.intrinsics import (
    INT32_SUMS,
    get_shared_float64,
    get_shared_int32,
    offset_pointer,
    to_sum_type,
)
from tanoak._utils.arrays import Array, Floats, Int32s, Int64s, UInt8s

#: `NodePool.feature` of a leaf whose rows have one target, and of any other leaf.
PURE_LEAF, MIXED_LEAF = -1, -2
#: Higher than any rank.
NO_RANK = 2**31 - 1


class RankedTable(NamedTuple):
    """The training data. Rows are numbered in target order, which every partition preserves."""

    #: The rank of feature `f` is `packed_rows[row * n_words + word_index[f]] >> shift[f] & mask[f]`.
    packed_rows: Int32s
    n_words: int
    word_index: Int32s
    shift: Int32s
    mask: Int32s
    #: Feature `f` has the distinct values from `value_offsets[f]` to `value_offsets[f + 1]`.
    distinct_values: Floats
    value_offsets: Int64s
    #: Per feature, the offset of its ranks in a tree's `InBagRows.category_bins`, or -1 if it is numeric.
    bin_offsets: Int64s
    #: Per row, its class index or target value, and the end of the rows that share it.
    targets: Floats
    class_ends: Int32s
    n_rows: int
    n_features: int
    #: 0 for regression.
    n_classes: int


class DevicePermutations(NamedTuple):
    """`_engine.feature_order.PermutationTable`."""

    positions: Int32s
    features: Int32s
    n_features: int
    n_permutations: int


class GrowthParams(NamedTuple):
    """The hyperparameters that the kernels read."""

    max_constant_draws: int
    max_depth: int
    min_rows_to_split: int
    min_rows: int
    min_weight_fraction: float
    min_decrease: float
    has_integer_weights: int
    permutations: DevicePermutations


class InBagRows(NamedTuple):
    """The samples of a batch of trees, `stride` entries apart. Each node owns a contiguous range."""

    rows: Int32s
    #: int32 if `INT32_SUMS`, and otherwise float64.
    weights: Array
    stride: int
    #: See `get_constant_mask`.
    constant_masks: Int32s
    #: Per tree, as in `_engine.category_bins.TreeBins`.
    max_features: Int32s
    category_bins: UInt8s
    bins_per_tree: int


class Scratch(NamedTuple):
    """A search's arrays with one entry per row: indexed like `InBagRows`, or in shared memory."""

    size: int
    #: `n_slots` arrays of `size` entries. In shared memory a smaller node divides them into more slots.
    ranks: Int32s
    n_slots: int
    #: Two arrays of `size` entries, for the rows of the bins that are being refined.
    row_lists: Int32s
    statistic_indices: Int32s
    #: If `INT32_SUMS`, these are the weights, and `contributions` is unused.
    fixed_weights: Array
    contributions: Int64s
    #: A buffer for the partition. It aliases an array that the search no longer needs.
    weight_buffer: Array


class NodePool(NamedTuple):
    """The nodes of a batch, depth by depth and in no fixed order within a depth. The roots come first."""

    start: Int32s
    n_rows: Int32s
    weight: Floats
    seed: Int64s
    feature: Int32s
    child: Int32s
    threshold: Floats
    flags: UInt8s


class BlockMemory(NamedTuple):
    """The offsets in words of a block's shared arrays, and the blocks' stacks in global memory."""

    class_fractions: int
    class_ends: int
    candidates: int
    counters: int
    scratch: int
    scratch_rows: int
    scratch_slots: int
    histogram: int
    histogram_size: int
    bin_stacks: Array
    bin_stack_size: int


class Context(NamedTuple):
    """All that a block needs to split a node."""

    table: RankedTable
    params: GrowthParams
    in_bag: InBagRows
    scratch: Scratch
    pool: NodePool
    memory: BlockMemory


class NodeSummary(NamedTuple):
    """A node whose rows are entries `start` to `stop` of the scratch arrays."""

    start: int
    stop: int
    #: Added to a scratch index, this gives the index in `InBagRows`.
    in_bag_offset: int
    tree: int
    seed: int
    fixed_weight: int
    min_fixed_weight: int
    #: These convert a fixed weight and a contribution to fractions of the node's weight.
    weight_scale: float
    contribution_scale: float
    #: The statistics in the gain. Of two classes only the first counts, as the second mirrors it.
    n_scored: int
    #: Multiplies a gain to give the decrease in weight times impurity.
    gain_scale: float
    #: The absolute tolerance of a tie, under the name that `_engine.gains` reads.
    tie_tolerance: float
    gain_upper_bound: float


class CandidateSplit(NamedTuple):
    """A split of the candidate in `slot`, which is -1 if none was found."""

    gain: float
    slot: int
    split_rank: int
    missing_left: bool


class BestSplit(NamedTuple):
    """A node's best split so far. `feature` is -1 if there is none."""

    gain: float
    feature: int
    split_rank: int
    missing_left: bool
    has_missing: bool
    #: NaN unless the threshold was drawn at random.
    threshold: float


def is_classification(context: Context) -> bool:
    """Return whether the targets are classes."""
    return INT32_SUMS or context.table.n_classes > 0


def get_contribution(context: Context, index: int) -> int:
    """Return the contribution of the row at a scratch index."""
    scratch = context.scratch
    return to_sum_type(scratch.fixed_weights[index] if INT32_SUMS else scratch.contributions[index])


def get_class_fractions(context: Context) -> Floats:
    """Return each statistic's total per unit of the node's weight."""
    return offset_pointer(get_shared_float64(), context.memory.class_fractions)


def get_shared_int32_at(word: int) -> Int32s:
    """Return the int32 array that starts at a word of shared memory."""
    return offset_pointer(get_shared_int32(), 2 * word)


def count_mask_words(n_features: int) -> int:
    """Return how many 32-bit words hold one bit per feature."""
    return n_features + 31 >> 5


def get_constant_mask(context: Context, in_bag_start: int) -> Int32s:
    """Return one bit per feature that is known to be constant in the node that starts at `in_bag_start`.

    Only nodes of two or more rows have a mask, so half of the start is unique within a depth.
    """
    offset = int(in_bag_start >> 1) * count_mask_words(context.table.n_features)
    return offset_pointer(context.in_bag.constant_masks, offset)
