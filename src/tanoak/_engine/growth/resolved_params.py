"""Decide, once per forest, which searches and which layout of the ranks the tree builder uses."""

from typing import TypedDict

import numpy as np

from tanoak._engine.data.dataset import TrainingSet
from tanoak._engine.data.packed_rows import PackedRows, pack_rows, plan_packed_rows
from tanoak._engine.growth.params import TreeParams
from tanoak._engine.growth.state import ResolvedParams
from tanoak._engine.objectives.formulas import get_max_constant_draws
from tanoak._engine.objectives.registry import OBJECTIVES
from tanoak._engine.sampling import Sampler
from tanoak._engine.splitting.feature_order import build_permutation_table
from tanoak._utils.arrays import Floats, Int32s

UNLIMITED = 2**62
_X_LOG_X_ENTRIES = 2**16
#: A larger total would leave too few bits for a residual beside a weight; see `NodeState.pairs`.
_MAX_INTEGER_WEIGHT_SUM = 2**20
#: About one core's L2 cache, and its part of the last-level cache.
_L2_CACHE_BYTES, _L3_CACHE_BYTES = 2**19, 2**22
#: Gathering one feature for a node costs about as much as carrying this many words through its partition.
_WORDS_PER_FEATURE = 2


class NodeLimits(TypedDict):
    """The limits on a single node, which the CPU and the GPU read alike."""

    max_constant_draws: int
    min_rows_to_split: int
    min_rows: int
    min_weight_fraction: float
    min_decrease: float


def resolve_node_limits(params: TreeParams) -> NodeLimits:
    """Return the limits on a single node."""
    return NodeLimits(
        max_constant_draws=get_max_constant_draws(params.max_features),
        min_rows_to_split=max(params.min_samples_split, 2 * params.min_samples_leaf),
        min_rows=params.min_samples_leaf,
        min_weight_fraction=float(params.min_weight_fraction_leaf),
        min_decrease=float(params.min_impurity_decrease * (1 - 1e-12)),
    )


def resolve_params(
    training: TrainingSet, params: TreeParams, sampler: Sampler, threads: int
) -> ResolvedParams:
    """Put `params` in the form that the tree builder reads."""
    objective, sampling_table = OBJECTIVES[params.criterion], sampler.sampling_table
    integer_weights, real_weights = _split_weights(training, params, sampler)
    max_weight = (
        max(sampling_table.sample_sizes.sum(), integer_weights.sum()) if sampler.groups is None else UNLIMITED
    )
    monotonic = np.array(params.monotonic if any(params.monotonic or ()) else (), np.int32)
    has_one_output, has_integer_weights = training.targets.n_outputs == 1, not len(real_weights)
    table_size = min(_X_LOG_X_ENTRIES, max_weight + 1) * (objective.uses_log_table and has_integer_weights)
    counts = np.arange(table_size, dtype=np.float64)
    packed_rows, carries_words, by_row_limit = _choose_rank_layout(training, params.max_features, threads)
    return ResolvedParams(
        splitter=params.splitter,
        is_fast_path=has_one_output and has_integer_weights and objective.supports_fast_path,
        has_segments=has_one_output and has_integer_weights and objective.supports_segments,
        max_features=params.max_features,
        **resolve_node_limits(params),
        max_depth=UNLIMITED if params.max_depth is None else min(params.max_depth, UNLIMITED),
        max_leaves=min(params.max_leaf_nodes or 0, training.columns.n_rows + 1),
        monotonic=monotonic,
        balance_classes=params.balance_each_tree,
        stores_all_values=not objective.has_derived_values or len(monotonic) > 0,
        stores_pure_values=has_one_output and not len(monotonic),
        packed_rows=packed_rows,
        carries_words=carries_words,
        by_row_limit=by_row_limit,
        permutations=build_permutation_table(training.distinct_counts, sampling_table.seed),
        row_units=sampling_table.row_units[training.order],
        integer_weights=integer_weights,
        real_weights=real_weights,
        x_log_x=counts * np.log(np.maximum(counts, 1.0)),
    )


def _split_weights(training: TrainingSet, params: TreeParams, sampler: Sampler) -> tuple[Int32s, Floats]:
    """Return the sample weights as integers or as real numbers. At least one of the two is empty."""
    no_integers = np.empty(0, np.int32)
    if sampler.weights is None or sampler.weights_are_probabilities:
        return no_integers, np.ones(training.columns.n_rows * params.balance_each_tree)
    weights = sampler.weights[training.order].astype(np.float64)
    # Integer weights are equivalent to repeated rows, which the fast path handles.
    are_small = weights.max() == 1 or (sampler.groups is None and weights.sum() <= _MAX_INTEGER_WEIGHT_SUM)
    if are_small and not params.balance_each_tree and (weights == weights.round()).all():
        return weights.astype(np.int32), np.empty(0)
    return no_integers, weights


def _choose_rank_layout(
    training: TrainingSet, max_features: int, threads: int
) -> tuple[PackedRows, bool, int]:
    """Return the packed rows, whether partitions carry them, and the largest node that reads by row."""
    columns, plan = training.columns, plan_packed_rows(training.distinct_counts)
    if not training.is_ranked:
        return plan, False, 0
    carries = not columns.is_sparse and plan.n_words <= _WORDS_PER_FEATURE * (max_features + 1)
    # Reading by row pays once a node's rows fit in the cache and no longer share a column's cache lines.
    lines_per_column = len(columns.ranks_by_column) // len(training.distinct_counts) // 64
    by_row_limit = min(_L3_CACHE_BYTES // (4 * plan.n_words), lines_per_column)
    if carries or len(columns.ranks_by_column) <= _L2_CACHE_BYTES or columns.n_rows <= 1024:
        by_row_limit = 0
    return pack_rows(training, plan, threads) if carries or by_row_limit else plan, carries, by_row_limit
