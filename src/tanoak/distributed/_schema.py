"""Learn one schema for all partitions of a table, and total their targets."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from tanoak._model.schema import Column, Schema, format_category
from tanoak._utils.arrays import Array, Floats, Int64s
from tanoak._utils.typing import CategoricalFeatures
from tanoak.distributed._partitions import TableParts, submit_per_partition
from tanoak.estimators import BaseForest
from tanoak.estimators._parameters import keeps_category_order
from tanoak.estimators._sampling import validate_sample_weight
from tanoak.tables.encoding import encode_target, learn_classes, learn_regression_target, learn_schema
from tanoak.tables.encoding._adapters import merge_category_orders
from tanoak.tables.encoding._source_types import merge_source_types
from tanoak.tables.encoding._targets import sort_labels

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client


class TargetTotals(NamedTuple):
    """The distinct rows of a target of classes, or the minimum and the maximum of a numeric one."""

    y: Array
    #: For each row of `y`, the partition that has it, its rows of positive weight there, and their weight.
    partition_indices: Int64s
    row_counts: Int64s
    weights: Floats


class TableSummary(NamedTuple):
    """The result of one pass over a partitioned table."""

    schema: Schema
    #: The row count of each partition.
    row_counts: Int64s
    targets: TargetTotals


def summarize_table(client: "Client", partitions: list["Delayed"], model: BaseForest) -> TableSummary:
    """Scan every partition, and merge the schemas that `model` would learn from them."""
    is_classification, keep_order = is_classifier(model), keeps_category_order(vars(model))

    def scan_partitions(categorical: CategoricalFeatures) -> list[TableSummary | None]:
        scan = partial(_scan_partition, categorical, is_classification, keep_order)
        return list(client.gather(submit_per_partition(client, scan, partitions)))

    summaries = scan_partitions(model.categorical_features)
    if not any(summaries):
        raise ValueError("X has no rows.")
    variants = list(zip(*(summary.schema.columns for summary in summaries if summary), strict=True))
    nominal_indices = [index for index, columns in enumerate(variants) if _is_nominal(columns)]
    if not all(column.is_nominal for index in nominal_indices for column in variants[index]):
        # A column that is text in one partition is categorical in all of them.
        summaries = scan_partitions(nominal_indices)
    schema = _merge_schemas([summary.schema for summary in summaries if summary])
    totals = [
        summary.targets._replace(
            y=encode_target(schema, summary.targets.y),
            partition_indices=summary.targets.partition_indices + index,
        )
        for index, summary in enumerate(summaries)
        if summary
    ]
    row_counts = np.array([summary.row_counts[0] if summary else 0 for summary in summaries], np.int64)
    return TableSummary(
        schema, row_counts, TargetTotals._make(map(np.concatenate, zip(*totals, strict=True)))
    )


def _merge_schemas(schemas: list[Schema]) -> Schema:
    columns = tuple(map(_merge_columns, zip(*(schema.columns for schema in schemas), strict=True)))
    outputs = zip(*(schema.classes for schema in schemas), strict=True)
    classes = tuple(sort_labels(chain(*labels)) for labels in outputs)
    merged = replace(schemas[0], columns=columns, classes=classes)
    if label_dtypes := {schema.label_dtype for schema in schemas} - {""}:
        merged = replace(merged, label_dtype=np.result_type(*label_dtypes).str)
    return merged


def _scan_partition(
    categorical: CategoricalFeatures, is_classification: bool, keep_order: bool, partition: TableParts
) -> TableSummary | None:
    n_rows = partition.X.shape[0]
    for name, values in ("y", partition.y), ("sample_weight", partition.weights):
        if values is not None and len(values) != n_rows:
            raise ValueError(
                f"A partition has {n_rows:,} rows of X but {len(values):,} of {name}. "
                "Use the same partitions for both."
            )
    if not n_rows:
        return None
    weights = np.ones(n_rows) if partition.weights is None else np.asarray(partition.weights, np.float64)
    if weights.any():
        validate_sample_weight(weights, n_rows)
    schema = learn_schema(partition.X, categorical, keep_order=keep_order)
    y: Array
    schema, y = (learn_classes if is_classification else learn_regression_target)(schema, partition.y)
    if is_classification:
        distinct, codes = np.unique(y if y.shape[1] > 1 else y[:, 0], axis=0, return_inverse=True)
        outputs = enumerate(distinct.reshape(len(distinct), -1).T.astype(np.intp))
        y = np.column_stack([schema.get_labels(output)[classes] for output, classes in outputs])
    else:
        y, codes = np.array([y.min(axis=0), y.max(axis=0)]), np.zeros(n_rows, np.intp)
    row_counts, totals = (
        np.bincount(codes[weights > 0], minlength=len(y)),
        np.bincount(codes, weights, len(y)),
    )
    return TableSummary(
        schema, np.array([n_rows]), TargetTotals(y, np.zeros(len(y), np.int64), row_counts, totals)
    )


def _is_nominal(columns: tuple[Column, ...]) -> bool:
    return any(column.kind == "category" for column in columns) and not all(c.ordered for c in columns)


def _merge_columns(columns: tuple[Column, ...]) -> Column:
    """Merge the descriptions of one column from all partitions."""
    first = columns[0]
    if first.ordered:
        return replace(
            first, categories=tuple(merge_category_orders(column.categories for column in columns))
        )
    if first.kind == "category":
        categories = {category for column in columns for category in column.categories}
        if any(isinstance(category, str) for category in categories):
            categories = set(map(format_category, categories))
        return replace(first, categories=tuple(sorted(categories)))
    if any(column.bin_edges for column in columns):
        raise ValueError(
            f"Column {first.name!r} has integers whose range exceeds float64 precision, so partitions "
            "cannot be encoded consistently. Drop it if it is an identifier; otherwise convert it to float."
        )
    # A partition with only missing values, or with coarser times, has a less specific type than the others.
    most_specific = max(columns, key=lambda c: (c.kind == "time", c.unit == "ns", bool(c.origin)))
    source_type = merge_source_types(first.name, {column.source_type for column in columns})
    return replace(most_specific, source_type=source_type)
