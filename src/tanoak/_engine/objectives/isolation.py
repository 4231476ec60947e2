"""Isolation (Liu, Ting and Zhou, 2008): a split is one uniform threshold, and a leaf is a path length.

A categorical feature is split like a number: a category's *position* is its log frequency plus uniform noise
that each node draws anew. A rare category is therefore an extreme value, and equally frequent categories are
divided at random. A set of many categories is too large to store for each split, so such a feature draws its
noise once per tree and rounds its positions to a few integers, at each of which the splits share one set.
"""

import math
from typing import Self

import numpy as np

from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.data.matrix_view import MatrixView, SparseRows, read_element
from tanoak._engine.data.unranked import UnrankedTrainingSet
from tanoak._engine.growth.partition import create_children
from tanoak._engine.growth.state import NONE, GeneralWorkspace, TreeBuilder
from tanoak._engine.objectives.base import Objective
from tanoak._engine.objectives.formulas import derive_feature_seed, interpolate_threshold
from tanoak._engine.objectives.tie_breaking import FORBIDDEN, record_split
from tanoak._engine.sampling import select_units
from tanoak._engine.subsampling import Subsampler, create_subsampler, draw_distinct_rows
from tanoak._jit.decorators import jit_function, jit_inline, jit_kernel
from tanoak._jit.random import draw_random_bits, to_unit_interval
from tanoak._jit.simd import (
    SIMD_WIDTH,
    load_lanes,
    reduce_max,
    reduce_min,
    select_lanes,
    select_max,
    select_min,
    store_lanes,
    to_bitmask,
    to_float_lanes,
    to_int_lanes,
)
from tanoak._model.forest import IN_SET, MISSING_LEFT, count_set_words
from tanoak._utils.arrays import Floats, Int32s, Int64s

#: In `InBagSample.constant_until`, this keeps every node from drawing a feature.
_EXCLUDED = 2**31 - 1
#: A set of up to this many categories is one word. More are rounded to this many steps per unit of position.
_MAX_UNSHARED_CATEGORIES, _STEPS_PER_UNIT = 64, 4


@jit_inline
def compute_expected_depth(n_rows: int) -> float:
    """Return the paper's c(n), the mean depth at which a random tree isolates one of `n_rows` rows."""
    if n_rows <= 2:
        return n_rows - 1.0
    return 2 * (math.log(n_rows - 1.0) + np.euler_gamma) - 2 * (n_rows - 1.0) / n_rows


@jit_inline
def _mark_tree_features(seed: int, tree: int, n_drawn: int, is_drawn: Int32s) -> None:
    select_units(draw_random_bits(draw_random_bits(seed, tree), -3), n_drawn, len(is_drawn), is_drawn, 0)


@jit_kernel
def mark_tree_features(seed: int, tree: int, n_drawn: int, is_drawn: Int32s) -> None:
    """Set `is_drawn` to 1 for the `n_drawn` features that `tree` may split, and to 0 for the others."""
    _mark_tree_features(seed, tree, n_drawn, is_drawn)


class IsolationObjective(Objective):
    """Reads an `UnrankedTrainingSet`. `InBagSample.rows` are rows of its matrix."""

    matrix: MatrixView
    sparse_rows: SparseRows
    sampler: Subsampler
    features_per_tree: int
    #: The node's values or category positions of the feature that was drawn last.
    values: Floats
    has_missing: bool = False
    row_offsets: Int64s
    node_depths: Int32s
    #: The feature, the rounded threshold and the offset of each of the tree's shared sets.
    shared_sets: Int64s
    n_shared_sets: int = 0

    has_derived_values = True

    @classmethod
    def allocate_scratch(cls, training: TrainingSet) -> Self:
        assert isinstance(training, UnrankedTrainingSet)
        params, size = training.subsample, training.subsample.sample_size
        return cls(
            matrix=training.matrix,
            sparse_rows=training.sparse_rows,
            sampler=create_subsampler(params.seed, params.n_rows, size, params.replace, params.weights),
            features_per_tree=params.features_per_tree,
            values=np.empty(size + SIMD_WIDTH),
            row_offsets=np.empty(SIMD_WIDTH, np.int64),
            node_depths=np.zeros(2 * size, np.int32),
            shared_sets=np.empty((size, 3), np.int64),
        )

    @jit_inline
    def load_sample(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, tree: int, batch_index: int
    ) -> int:
        in_bag, constant_until = builder.in_bag, builder.in_bag.constant_until
        # As in scikit-learn, a row that is drawn twice counts once.
        count = draw_distinct_rows(self.sampler, tree, in_bag.rows)
        for i in range(count):
            in_bag.draw_counts[i] = 1
        _mark_tree_features(self.sampler.seed, tree, self.features_per_tree, constant_until)
        for feature in range(len(constant_until)):
            constant_until[feature] = (1 - constant_until[feature]) * _EXCLUDED
        in_bag.seed, self.n_shared_sets = draw_random_bits(self.sampler.seed, tree), 0
        in_bag.max_features, in_bag.weight, in_bag.min_weight = 1, count, 1.0
        return count

    @jit_inline
    def is_pure(self, builder: TreeBuilder, first_row: int, last_row: int) -> bool:
        return False

    @jit_inline
    def compute_row_statistics(self, builder: TreeBuilder) -> None:
        """There is no target to summarise."""

    @jit_inline
    def search_feature(
        self, builder: TreeBuilder, general: GeneralWorkspace | None, feature: int, low: int, high: int
    ) -> tuple[float, int]:
        return FORBIDDEN, NONE

    @jit_inline
    def draws_splits(self) -> bool:
        return True

    @jit_inline
    def draw_split(self, builder: TreeBuilder, feature: int) -> bool:
        seed, count = derive_feature_seed(builder.node.seed, feature), builder.node.count
        self._gather_values(builder, feature)
        for i in range(count + SIMD_WIDTH - 1 & -SIMD_WIDTH if builder.columns.n_categories[feature] else 0):
            self.values[i] = _compute_position(builder, feature, self.values[i])
        lows, highs, observed = to_float_lanes(math.inf), to_float_lanes(-math.inf), -1
        for i in range(0, count, SIMD_WIDTH):
            values = load_lanes(self.values, i)
            lows, highs = select_min(values, lows), select_max(values, highs)
            observed &= to_bitmask(values == values)
        low, high = reduce_min(lows), reduce_max(highs)
        self.has_missing = observed != (1 << SIMD_WIDTH) - 1
        if low > high or (low == high and not self.has_missing):
            return False
        # Missing values take a random side, unless they are all that distinguishes the rows.
        record_split(builder.best, 0.0, feature, 0, seed < 0 and low < high)
        threshold = interpolate_threshold(low, high, to_unit_interval(seed))
        builder.best.threshold = threshold if low < high else math.inf
        return True

    @jit_inline
    def _gather_values(self, builder: TreeBuilder, feature: int) -> None:
        """Fill `values` up to a whole SIMD block, in which `NodeState.rows` repeats the last row."""
        node, matrix = builder.node, self.matrix
        if len(self.sparse_rows.indptr):
            for i in range(node.count):
                self.values[i] = _read_sparse_element(self.sparse_rows, node.rows[i], feature)
            store_lanes(self.values, node.count, self.values[node.count - 1])
            return
        column = matrix.data[feature * matrix.column_stride :]
        for i in range(0, node.count, SIMD_WIDTH):
            for lane in range(SIMD_WIDTH):
                self.row_offsets[lane] = node.rows[i + lane] * matrix.row_stride
            store_lanes(
                self.values, i, read_element(column, matrix.dtype_index, load_lanes(self.row_offsets, 0))
            )

    @jit_inline
    def apply_split(self, builder: TreeBuilder, general: GeneralWorkspace | None) -> int:
        node, best, output = builder.node, builder.best, builder.output
        for i in range(0, node.count, SIMD_WIDTH):
            values = load_lanes(self.values, i)
            sides = select_lanes(values <= best.threshold, to_int_lanes(0), 1)
            store_lanes(node.ranks, i, select_lanes(values == values, sides, 1 - best.missing_left))
        create_children(builder, 0)
        index, left = output.first_node + node.index, output.n_nodes
        self.node_depths[left] = self.node_depths[left + 1] = self.node_depths[node.index] + 1
        if builder.columns.n_categories[best.feature]:
            is_missing_left = _compute_position(builder, best.feature, math.nan) <= best.threshold
            output.flags[index] = IN_SET | MISSING_LEFT * is_missing_left
            output.threshold[index] = self._find_set(builder)
        else:
            # A missing value that this node never saw follows the larger child.
            is_left_larger = 2 * output.n_rows[output.first_node + left] > node.count
            output.flags[index] = MISSING_LEFT * (best.missing_left if self.has_missing else is_left_larger)
            output.threshold[index] = best.threshold
        return 0

    @jit_function
    def _find_set(self, builder: TreeBuilder) -> int:
        """Return the offset of the best split's set in its tree, and store the set if it is new."""
        feature, step = builder.best.feature, int(builder.best.threshold)
        if builder.columns.n_categories[feature] <= _MAX_UNSHARED_CATEGORIES:
            return _write_set(builder)
        for index in range(self.n_shared_sets):
            if self.shared_sets[3 * index] == feature and self.shared_sets[3 * index + 1] == step:
                return int(self.shared_sets[3 * index + 2])
        entry = self.shared_sets[3 * self.n_shared_sets :]
        entry[0], entry[1], entry[2] = feature, step, _write_set(builder)
        self.n_shared_sets += 1
        return int(entry[2])

    @jit_inline
    def estimate_output(self, builder: TreeBuilder, output: int) -> tuple[float, float]:
        return int(self.node_depths[builder.node.index]) + compute_expected_depth(builder.node.count), 0.0


@jit_inline
def _read_sparse_element(matrix: SparseRows, row: int, feature: int) -> float:
    entry, size = matrix.indptr[row], matrix.indptr[row + 1] - matrix.indptr[row]
    while size > 1:
        entry += size >> 1 & -int(matrix.indices[entry + (size >> 1)] <= feature)
        size -= size >> 1
    return float(matrix.data[entry]) if size and matrix.indices[entry] == feature else 0.0


@jit_inline
def _compute_position(builder: TreeBuilder, feature: int, code: float) -> float:
    """Return the position of a category in the node. A missing value is one more category."""
    n_categories = int(builder.columns.n_categories[feature])
    category, is_shared = int(code) if code == code else n_categories, n_categories > _MAX_UNSHARED_CATEGORIES
    # A root is child 0 of its tree's seed, so child 1 belongs to no node.
    seed = derive_feature_seed(
        draw_random_bits(builder.in_bag.seed, 1) if is_shared else builder.node.seed, feature
    )
    log_frequency = builder.columns.distinct_values[builder.columns.value_offsets[feature] + category]
    position = float(log_frequency + to_unit_interval(draw_random_bits(seed, category)))
    return float(int(position * _STEPS_PER_UNIT)) if is_shared else position


@jit_function
def _write_set(builder: TreeBuilder) -> int:
    """Store the categories whose position is at most the threshold, and return the set's offset."""
    output, feature, threshold = builder.output, builder.best.feature, builder.best.threshold
    n_categories, first_word = builder.columns.n_categories[feature], output.first_word + output.n_words
    n_words = count_set_words(n_categories)
    if first_word + n_words > len(output.sets):
        output.is_full = True
        return 0
    for word in range(n_words):
        output.sets[first_word + word] = 0
    for category in range(n_categories):
        is_left = _compute_position(builder, feature, float(category)) <= threshold
        output.sets[first_word + (category >> 6)] |= int(is_left) << (category & 63)
    output.n_words += n_words
    return output.n_words - n_words
