"""The state with which one thread grows trees.

Glossary
--------
rank        The index of a value among its feature's distinct values. A *split rank* is the last on the left.
draw count  How often a row is in the tree's sample, times any integer sample weight.
weight      The draw count times any real-valued sample weight.
statistic   A sum that the gain needs: the weight of one class, or one output's weighted residuals.
gain        The decrease in impurity that a split brings, in units of `NodeState.gain_scale`.
fast path   Gini or squared error on one output, where weights are draw counts. See `branch_and_bound`.
"""

from tanoak._engine.data.dataset import Columns, Targets
from tanoak._engine.data.packed_rows import PackedRows
from tanoak._engine.data.sorting import Sorter
from tanoak._engine.sampling import SamplingTable
from tanoak._engine.splitting.feature_order import PermutationTable
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Floats, Int32s, Int64s, UInt8s

#: `InBagSample.buffers` starts with the rows and the draw counts.
FIRST_WORD_BUFFER = 2
#: `SplitRecord.feature` before a split is found, and the split rank of a search that beat nothing.
NONE = -1


class ResolvedParams(Struct):
    """`TreeParams` as numbers, and the choices that are made once per forest."""

    splitter: int
    is_fast_path: bool
    #: Whether nodes are summarised by segments of rows, as `histogram` requires.
    has_segments: bool
    max_features: int
    #: A node stops drawing features once it has tried one and drawn this many constant ones.
    max_constant_draws: int
    max_depth: int
    min_rows_to_split: int
    min_rows: int
    min_weight_fraction: float
    min_decrease: float
    #: 0 grows depth first, without a limit.
    max_leaves: int
    monotonic: Int32s
    balance_classes: bool
    #: Whether a split's value is stored too, because it does not follow from its children's.
    stores_all_values: bool
    #: Whether a pure leaf's value is its target.
    stores_pure_values: bool
    #: Ranks are read from words that the partition carries, or else by row in nodes up to `by_row_limit`.
    packed_rows: PackedRows
    carries_words: bool
    by_row_limit: int
    permutations: PermutationTable
    row_units: Int32s
    #: Sample weights by row. At least one of the two is empty.
    integer_weights: Int32s
    real_weights: Floats
    x_log_x: Floats


class InBagSample(Struct):
    """One tree's sample. Each node owns a contiguous range of it, in target order."""

    unit_counts: Int32s
    #: The rows, their draw counts and each carried word, as buffers that start `stride` apart.
    buffers: Int32s
    n_buffers: int
    stride: int
    rows: Int32s
    draw_counts: Int32s
    #: The right side of each buffer during a partition.
    right_buffers: Int32s
    #: Real-valued weights by row; empty if there are none.
    real_weights: Floats
    class_counts: Floats
    #: Per feature, the end of the last node in which it was constant. Growing depth first and left to right,
    #: every later node that starts before that end is a descendant of that node.
    constant_until: Int32s
    #: A contiguous copy of the packed rows of one range. The third buffer has each row's index in it.
    local_words: Int32s
    local_start: int = 0
    local_stop: int = 0
    #: `TreeBins.row_bins` and `TreeBins.max_features` of the batch of trees; empty if no feature is binned.
    row_bins: UInt8s
    max_features_by_tree: Int32s
    #: The current tree's offset in `row_bins`.
    first_bin: int = 0
    max_features: int = 0
    #: Per split whose threshold is still to be computed: its node, and the distinct values on both sides.
    neighbors: Int64s
    n_neighbors: int = 0
    seed: int = 0
    weight: float = 0.0
    min_weight: float = 0.0


class NodeState(Struct):
    """The node being split. Row arrays are padded to SIMD blocks with zero-weight copies of the last row."""

    rows: Int32s
    #: Their indices in `InBagSample.local_words`, if the node reads those.
    local_rows: Int32s
    #: These three continue past the node's rows with the rows of the bins that are being refined.
    draw_counts: Int32s
    ranks: Int32s
    #: For regression, (weight + residual, residual) per row, so that one addition sums both.
    pairs: Floats
    #: The end of each class's rows; for regression, of the negative and of the other residuals.
    segment_end: Int32s
    #: Each statistic's total, and that total per unit of weight.
    totals: Floats
    fractions: Floats
    index: int = 0
    #: The offset of its rows in the in-bag sample.
    start: int = 0
    count: int = 0
    weight: float = 0.0
    n_segments: int = 0
    n_statistics: int = 0
    #: With two classes the second statistic mirrors the first, and is left out of the gain.
    n_scored: int = 0
    seed: int = 0
    #: Multiplies a gain to give the decrease in weight times impurity.
    gain_scale: float = 0.0
    #: The absolute tolerance within which gains are equal.
    tie_tolerance: float = 0.0
    gain_upper_bound: float = 0.0
    #: Monotonic constraints keep the node's value within these.
    lower: float = 0.0
    upper: float = 0.0
    has_row_statistics: bool = False


class RowStatistics(Struct):
    """The node's relabeled rows, in a form that serves every objective."""

    weights: Floats
    #: Per row and output, the statistic that it contributes to, and how much.
    indices: Int32s
    contributions: Floats
    #: Classes that are absent from the node get no statistic.
    class_of_statistic: Int32s
    statistic_of_class: Int32s
    #: The statistics on the left of a candidate split.
    left_sums: Floats
    #: Per rank: the weight, the row count and each statistic.
    rank_sums: Floats
    #: The entries of `rank_sums` that have rows.
    present_ranks: Int32s
    #: The term of a likelihood gain that depends only on the node.
    parent_term: float = 0.0
    #: A regression's contributions are weight * (target - mean) / scale.
    mean: Floats
    scale: float = 0.0
    #: For C4.5: the number of candidate splits scored, and the left weight of the best one.
    n_scored_splits: int = 0
    best_left_weight: float = 0.0


class HistogramWorkspace(Struct):
    """Scratch for the fast path."""

    row_bins: Int32s
    #: Histograms of the weights, and for regression of `NodeState.pairs`; see `histogram`.
    weights: Int32s
    pairs: Floats
    residuals: Floats
    #: The candidate splits that were scored.
    split_ranks: Int32s
    gains: Floats
    #: No split inside a bin has a higher gain than its bound.
    bounds: Floats
    #: The first and last bin of each run to refine.
    runs: Int32s
    float_ranks: Floats
    #: The row subsets that are still to be searched; see `branch_and_bound`.
    stack: Floats
    segment_ends: Int32s


class SplitRecord(Struct):
    """The best split found so far."""

    gain: float = 0.0
    feature: int = NONE
    split_rank: int = 0
    missing_left: bool = False
    #: Whether splitting on this feature continues until each value has its own branch.
    is_multiway: bool = False
    #: The threshold of a random split; NaN for the midpoint between its neighbors.
    threshold: float = 0.0


class TreeBuffer(Struct):
    """Grown trees, concatenated as in `Tree`."""

    feature: Int32s
    child: Int32s
    threshold: Floats
    flags: UInt8s
    weight: Floats
    n_rows: Int32s
    value_row: Int32s
    values: Floats
    impurity: Floats
    sets: Int64s
    #: `Forest.starts`, flattened.
    starts: Int64s
    #: The offsets and sizes of the current tree.
    first_node: int = 0
    first_value: int = 0
    first_word: int = 0
    n_nodes: int = 0
    n_values: int = 0
    n_words: int = 0
    #: Set when the current tree overflows `values` or `sets`.
    is_full: bool = False


class TreeBuilder(Struct):
    """One thread's state."""

    columns: Columns
    targets: Targets
    sampling_table: SamplingTable
    params: ResolvedParams
    in_bag: InBagSample
    node: NodeState
    statistics: RowStatistics
    histogram: HistogramWorkspace
    sorter: Sorter
    best: SplitRecord
    output: TreeBuffer
    #: The nodes that are still to be visited; see `node_queue`.
    stack: Floats
    #: Python sets this to cancel the fit.
    cancelled: Int32s


class GeneralWorkspace(Struct):
    """Scratch for everything but the default fit. Passing None in its place compiles that code out."""

    #: For best-first growth.
    heap: Floats
    heap_size: int = 0
    #: For sparse data: each row's index in the node that last held it, plus the stamp of that `visit`.
    position: Int64s
    #: Per feature, the last `visit` to a node in which it may be non-zero.
    last_seen: Int64s
    visit: int = 0
    #: For ID3 and C4.5: the best split of each drawn feature.
    candidates: Floats
    n_candidates: int = 0
