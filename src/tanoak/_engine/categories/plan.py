"""Present a table with categorical features to the grower as a numeric table.

Each tree maps the categories of a feature to ordered *bins* (`binning`), splits the bins as it splits
numbers, and stores each such split as a set of categories (`sets`).

One order cannot separate many classes or outputs, so a feature has one or more *projections*, each with its
own bins. Each of its `interactions` adds one more. The first projection keeps the feature's index, and the
others are appended to the table.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from tanoak._engine.categories.interactions import find_interactions
from tanoak._engine.data.dataset import Columns, Targets, TrainingSet, compute_offsets
from tanoak._engine.data.ranking import unpack_ranks
from tanoak._engine.growth.params import Splitter, TreeParams
from tanoak._jit.struct import Struct
from tanoak._utils.arrays import Int32s, Int64s

MAX_BINS = 128
MAX_PROJECTIONS = 8
#: A tree can afford the splits that isolate each of this many categories, whatever their order. The number
#: grows with the square root of the row count, from `_REFERENCE_ROW_COUNT` on.
_CATEGORIES_PER_PROJECTION, _REFERENCE_ROW_COUNT = 8, 4096
#: More classes or outputs are hashed to this many dimensions, which bounds the memory per category.
MAX_DIMENSIONS = 32


class CategoryLayout(Struct):
    """The binned features and their projections, which are numbered feature by feature."""

    #: The original table.
    columns: Columns
    targets: Targets
    #: Whether a target is a class indicator. Otherwise it is a number; two classes are the numbers 0 and 1.
    is_one_hot: bool
    n_dimensions: int
    #: Per binned feature, its index and its first projection; the latter has a final entry for the total.
    features: Int32s
    first_projection: Int64s
    #: Per binned feature, the number of categories that have training rows.
    observed_counts: Int32s
    #: Per binned feature, its first interaction, with a final entry for the total.
    first_interaction: Int64s
    #: Per interaction, the other feature and the target statistic.
    partners: Int32s
    partner_statistics: Int32s
    #: Per projection, its original feature and its offset in a tree's `TreeBins.category_bins`.
    source_feature: Int32s
    table_start: Int64s
    #: Per feature of the numeric table, its projection or -1.
    projection_of_feature: Int32s


@dataclass(frozen=True, eq=False)
class CategoryPlan:
    """The numeric table and the parameters to grow from, and their relation to the originals."""

    training: TrainingSet
    params: TreeParams
    layout: CategoryLayout
    #: By the number of appended projections that a tree uses, its `max_features`.
    max_features: Int32s


def plan_categories(training: TrainingSet, params: TreeParams) -> CategoryPlan | None:
    """Return the plan for a fit, or None if it bins no feature.

    Two categories have only one order, and ID3 and C4.5 give each category a branch.
    """
    if params.splitter >= Splitter.ID3 or training.columns.n_categories.max() <= 2:
        return None
    if "category plan" not in training.derived:
        layout = _build_layout(training)
        training.derived["category plan"] = layout, _build_numeric_table(training, layout)
    layout, numeric = training.derived["category plan"]
    n_original, n_features = len(training.distinct_counts), len(numeric.distinct_counts)
    max_features = _scale_max_features(params.max_features, n_original, n_features)
    numeric_params = replace(
        params,
        max_features=int(max_features[-1]),
        monotonic=params.monotonic and (*params.monotonic, *[0] * (n_features - n_original)),
    )
    return CategoryPlan(numeric, numeric_params, layout, max_features)


def _scale_max_features(max_features: int, n_original: int, n_features: int) -> Int32s:
    """Keep `max_features` the same power of the feature count: a square root, or all, or one."""
    exponent = math.log(max_features, n_original) if max_features < n_original else 1.0
    return np.rint(np.arange(n_original, n_features + 1) ** exponent).astype(np.int32)


def _build_layout(training: TrainingSet) -> CategoryLayout:
    targets, n_categories = training.targets, training.columns.n_categories
    features = np.flatnonzero(n_categories > 2).astype(np.int32)
    is_one_hot = targets.is_classification and training.n_classes not in ((1,), (2,))
    # The class fractions of an output sum to 1, which removes one degree of freedom.
    rank = max(1, targets.n_statistics - len(training.n_classes))
    per_projection = int(
        _CATEGORIES_PER_PROJECTION * max(1, training.columns.n_rows / _REFERENCE_ROW_COUNT) ** 0.5
    )
    counts = np.minimum(-(-n_categories[features] // per_projection), min(rank, MAX_PROJECTIONS))
    observed_counts = np.zeros(len(n_categories), np.int32)
    observed_counts[features] = [_count_observed(training.columns, f) for f in features.tolist()]
    interactions = find_interactions(training, observed_counts, is_one_hot)
    interaction_counts = np.bincount(interactions[:, 0], minlength=len(n_categories))[features]
    counts += interaction_counts
    first_projection, source_feature = compute_offsets(counts), features.repeat(counts)
    projection_of_feature = np.full(len(n_categories), -1)
    projection_of_feature[features] = first_projection[:-1]
    appended = np.delete(np.arange(len(source_feature)), first_projection[:-1])
    return CategoryLayout(
        columns=training.columns,
        targets=targets,
        is_one_hot=is_one_hot,
        n_dimensions=min(targets.n_statistics if is_one_hot else targets.n_outputs, MAX_DIMENSIONS),
        features=features,
        first_projection=first_projection,
        observed_counts=observed_counts[features],
        first_interaction=compute_offsets(interaction_counts),
        partners=interactions[:, 1].copy(),
        partner_statistics=interactions[:, 2].copy(),
        source_feature=source_feature,
        # The last entry of each table is the bin of a missing value.
        table_start=compute_offsets(n_categories[source_feature] + 1),
        projection_of_feature=np.concatenate([projection_of_feature, appended], dtype=np.int32),
    )


def _count_observed(columns: Columns, feature: int) -> int:
    column = columns.ranks_by_column[columns.column_start[feature] :]
    return int(
        np.count_nonzero(np.bincount(unpack_ranks(column, int(columns.rank_bytes[feature]), columns.n_rows)))
    )


def _build_numeric_table(training: TrainingSet, layout: CategoryLayout) -> TrainingSet:
    columns, projection = training.columns, layout.projection_of_feature
    is_binned = projection >= 0
    source = np.where(is_binned, layout.source_feature[projection], np.arange(len(projection)))
    distinct_counts = training.distinct_counts[source]
    distinct_counts[is_binned] = np.minimum(distinct_counts[is_binned], MAX_BINS)
    bin_values, offsets = np.arange(MAX_BINS, dtype=np.float64), columns.value_offsets.tolist()
    distinct_values = [
        bin_values[:count]
        if is_binned[feature]
        else columns.distinct_values[offsets[feature] : offsets[feature + 1]]
        for feature, count in enumerate(distinct_counts.tolist())
    ]
    numeric = columns.replace_fields(
        n_categories=np.zeros(len(projection), np.int32),
        distinct_values=np.concatenate(distinct_values),
        value_offsets=compute_offsets(np.array([len(values) for values in distinct_values])),
        rank_bytes=columns.rank_bytes[source] * ~is_binned,
        column_start=np.where(
            is_binned, projection.astype(np.int64) * columns.n_rows, columns.column_start[source]
        ),
    )
    return replace(training, columns=numeric, distinct_counts=distinct_counts, derived={})
