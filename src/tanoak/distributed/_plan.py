"""The inputs that all tasks of a shuffled fit share, resolved for the whole table."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tanoak._engine.growth.params import TreeParams
from tanoak._model.schema import Schema
from tanoak._utils.arrays import Array, Bools, Floats, Int32s, Int64s
from tanoak.distributed._partitions import TableParts
from tanoak.distributed._schema import TableSummary
from tanoak.estimators import BaseForest
from tanoak.estimators._parameters import Parameters, build_tree_params, validate_target
from tanoak.estimators._sampling import (
    apply_class_weight,
    draw_seed,
    rescale_weights,
    resolve_max_samples,
    validate_sample_weight,
)
from tanoak.tables.encoding import encode_features, encode_target

_MAX_SCORING_ROWS, _MAX_SCORING_VALUES = 100_000, 2**24


class RowBlock(NamedTuple):
    """Encoded rows of positive weight."""

    X: Array
    y: Array
    #: The sample weights, without the class weights.
    weights: Floats
    #: Each row's index in the scoring sample, or -1.
    scoring_indices: Int32s
    #: Each row's leaf in the top trees, once it has been routed.
    leaves: Int32s

    @classmethod
    def concatenate_blocks(cls, blocks: list[Self]) -> Self:
        return cls._make(map(np.concatenate, zip(*blocks, strict=True)))

    def take_rows(self, rows: Array) -> Self:
        return type(self)._make(array[rows] for array in self)


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    """With the partitions, it determines the result of every task."""

    schema: Schema
    seed: int
    #: The estimator's parameters.
    params: Parameters
    tree_params: TreeParams
    #: The maximum row count of a task that grows trees.
    sample_rows: int
    #: Per partition, the number of rows, and of those with a positive weight.
    row_counts: Int64s
    positive_counts: Int64s
    #: Per output, the factor of each class. Weights are also divided by `weight_unit`.
    class_weights: list[Floats]
    weight_unit: float
    #: Per class of the first output, or once for regression: the rows of positive weight, and their weight.
    stratum_counts: Floats
    stratum_weights: Floats
    #: The size of a whole tree's sample.
    draw_count: int
    #: The size of the sample that gives the out-of-bag score. The top trees do not see these rows.
    scoring_row_count: int

    def encode_partition(self, index: int, partition: TableParts | RowBlock) -> RowBlock:
        """Encode the partition at `index`, which is not empty, unless it is encoded already."""
        if isinstance(partition, RowBlock):
            return partition
        if (row_count := partition.X.shape[0]) != self.row_counts[index]:
            raise ValueError(
                f"Partition {index} of X changed from {self.row_counts[index]:,} to {row_count:,} rows. "
                "Write X to Parquet files first."
            )
        X, y = encode_features(self.schema, partition.X), encode_target(self.schema, partition.y)
        weights = np.ones(row_count) if partition.weights is None else np.asarray(partition.weights, float)
        block = RowBlock(X, y, weights, np.full(row_count, -1, np.int32), np.zeros(row_count, np.int32))
        if self.positive_counts[index] < row_count:
            block = block.take_rows(self.compute_weights(block) > 0)
        sizes = allocate_sample(self.positive_counts, self.scoring_row_count)
        rows = np.random.default_rng([self.seed, 0, index]).choice(len(block.y), sizes[index], replace=False)
        block.scoring_indices[np.sort(rows)] = sizes[:index].sum() + np.arange(sizes[index])
        return block

    def compute_weights(self, block: RowBlock) -> Floats:
        """Return the sample weights times the class weights."""
        return _multiply_class_weights(self.class_weights, block.y, block.weights) / self.weight_unit

    def compute_tree_fractions(self, block: RowBlock) -> Floats:
        """Return each row's expected fraction of the weight in a tree's sample."""
        totals: Floats = self.stratum_weights.sum(keepdims=True)
        if self.params["sampling"] == "balanced":
            totals = self.stratum_weights[block.y[:, 0]] * np.count_nonzero(self.stratum_weights)
        return self.compute_weights(block) / totals


def allocate_sample(row_counts: Array, sample_size: int) -> Int64s:
    """Divide `sample_size` among partitions in proportion to `row_counts`, with an exact total."""
    cumulative_counts = np.cumsum(row_counts, dtype=np.int64)
    sizes: Int64s = np.diff(cumulative_counts * sample_size // cumulative_counts[-1], prepend=0)
    return sizes


def create_plan(model: BaseForest, summary: TableSummary, sample_rows: int) -> FitPlan:
    """Draw the seed, and resolve the parameters that depend on the whole table."""
    schema, targets = summary.schema, summary.targets
    # A scorer or a generator need not be picklable, and no task uses them.
    params = model.get_params() | {"oob_score": False, "random_state": None}
    if params["sampling"] != "uniform" and targets.y.shape[1] > 1:
        raise ValueError(f"sampling={params['sampling']!r} cannot be combined with several outputs.")
    # These raise the errors of a local fit.
    apply_class_weight(params, schema, targets.y, validate_sample_weight(targets.weights, len(targets.y)))
    class_weights = _resolve_class_weights(params, summary)
    weights = _multiply_class_weights(class_weights, targets.y, targets.weights)
    is_positive: Bools = weights > 0
    counts = targets.row_counts * is_positive
    row_count, strata = int(counts.sum()), targets.y[:, 0] if schema.classes else np.zeros(len(counts), int)
    stratum_counts = np.bincount(strata, counts).astype(np.float64)
    tree_params = build_tree_params(params, model._splitter, schema, row_count, None)
    validate_target(tree_params, schema, targets.y)

    # A sample with replacement has the weight of its draws, which a leaf that is sampled by group must match.
    mean_weight = np.array([weights.sum() / row_count])
    has_draws = params["bootstrap"] and params["replace"]
    weight_unit = (mean_weight / (1 if has_draws else np.asarray(rescale_weights(mean_weight)))).item()
    available_count = row_count
    if params["sampling"] == "balanced":
        present_counts = stratum_counts[stratum_counts > 0]
        available_count = int(present_counts.min()) * len(present_counts)
    is_by_weight = has_draws and params["sampling"] == "uniform" and not tree_params.balance_each_tree
    total_weight = float(weights.sum()) if is_by_weight and (weights != counts).any() else None
    return FitPlan(
        schema=schema,
        seed=draw_seed(model.random_state),
        params=params,
        tree_params=replace(tree_params, balance_each_tree=False),
        sample_rows=sample_rows,
        row_counts=summary.row_counts,
        positive_counts=np.bincount(targets.partition_indices, counts, len(summary.row_counts)).astype(int),
        class_weights=class_weights,
        weight_unit=weight_unit,
        stratum_counts=stratum_counts,
        stratum_weights=np.bincount(strata, weights) / weight_unit,
        draw_count=resolve_max_samples(params, available_count, total_weight),
        scoring_row_count=min(row_count // 2, _MAX_SCORING_ROWS, _MAX_SCORING_VALUES // len(schema.columns)),
    )


def _resolve_class_weights(params: Parameters, summary: TableSummary) -> list[Floats]:
    """Return each output's class factors. A sample of a large table has nearly its class frequencies."""
    class_weight, targets = params.get("class_weight"), summary.targets
    if class_weight is None:
        return []
    factors = []
    for output, labels in enumerate(summary.schema.classes):
        totals = np.bincount(targets.y[:, output], targets.weights, len(labels))
        entry = class_weight[output] if isinstance(class_weight, list) else class_weight
        if isinstance(entry, str):
            factors.append(totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf))
        else:
            factors.append(np.array([entry.get(label, 1.0) for label in labels], np.float64))
    return factors


def _multiply_class_weights(class_weights: list[Floats], y: Array, weights: Floats) -> Floats:
    for output, factors in enumerate(class_weights):
        weights = weights * factors[y[:, output]]
    return weights
