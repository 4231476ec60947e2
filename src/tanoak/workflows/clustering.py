"""Cluster the rows of a file, and write them with their cluster labels."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import pyarrow as pa

from tanoak._utils.arrays import Array, Bools
from tanoak._utils.typing import PathLike
from tanoak.analysis import ProximityMap, UnsupervisedForest, outlier_scores, proximity_map
from tanoak.estimators._prediction import encode_input
from tanoak.tables._writers.dispatch import (
    append_columns,
    check_output_path,
    derive_write_options,
    write_table,
)
from tanoak.tables.options import ColumnRoles, ReadOptions
from tanoak.workflows._estimators import fit_estimator, store_read_config
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows.datasets import load_dataset

_MAX_TYPICAL_FEATURES = 3
_MAX_SUMMARY_ROWS = 20_000
_MAX_MAP_ROWS = 5000
#: Below this out-of-bag accuracy, the forest barely separates the data from its column-wise permutation.
_MIN_CONTRAST_ACCURACY = 0.55


class ClusterSummary(TypedDict):
    """A cluster's label, its size, and its median or mode in the features that most distinguish it."""

    cluster: int
    rows: int
    typical: dict[str, object]


@dataclass(frozen=True)
class ClusteringResult:
    """The result of `cluster_file`.

    Attributes
    ----------
    model : UnsupervisedForest
        The fitted model. `predict_file` assigns new rows to its clusters.
    clusters : list of dict
        For each cluster, its label as "cluster", its size as "rows", and as "typical" its median or mode in
        the three features that most distinguish it.
    map : ProximityMap or None
        The embedding of up to 5,000 rows, if requested.
    source : str
        The name of the file.
    notes : list of str
        Diagnostics from reading, clustering and writing.
    """

    model: UnsupervisedForest
    clusters: list[ClusterSummary]
    map: ProximityMap | None
    source: str
    notes: list[str]


def cluster_file(
    estimator: UnsupervisedForest,
    path: PathLike,
    output: PathLike,
    *,
    outliers: bool = False,
    compute_map: bool = False,
    raw_text: bool = False,
    columns: ColumnRoles = ColumnRoles(),
    read_options: ReadOptions = ReadOptions(),
) -> ClusteringResult:
    """Write the rows of a file with a `cluster` column, as ``tanoak cluster`` does.

    Parameters
    ----------
    estimator : UnsupervisedForest
        Fitted in place.
    path : str or path-like
        A delimited text, Excel, Parquet or FITS file, or a directory of spectra.
    output : str or path-like
        The .csv, .tsv, .xlsx or .parquet file to write.
    outliers : bool, default=False
        Also append an `outlier_score` column.
    compute_map : bool, default=False
        Also compute the proximity map.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    columns : ColumnRoles, optional
        Selects and types the features. It must have no target.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    ClusteringResult
        The model and a summary of each cluster.
    """
    validate_output_paths([output], path, read_options.labels)
    check_output_path(output)
    dataset = load_dataset(path, replace(columns, time="none"), read_options)
    X, raw_table = dataset.X, dataset.raw_table.drop_columns(list(dataset.file.flux_columns))
    check_output_path(output, raw_table.num_rows, raw_table.num_columns + 2)
    fit_estimator(estimator, dataset)
    labels, embedding = estimator.labels_, None
    added_columns: dict[str, Array] = {"cluster": labels}
    if outliers:
        added_columns["outlier_score"] = outlier_scores(estimator, X, labels).scores
    write_options = derive_write_options(dataset.file, dataset.read_config.decimal, raw_text)
    write_table(output, append_columns(raw_table, added_columns), write_options, dataset.diagnostics)
    if compute_map:
        rows = np.random.default_rng(0).permutation(len(labels))[:_MAX_MAP_ROWS]
        embedding = proximity_map(estimator, X.take(rows), labels[rows])
    if estimator.oob_score_ < _MIN_CONTRAST_ACCURACY:
        dataset.diagnostics.add_message(
            "The features are nearly independent, so the clusters may be spurious"
        )
    clusters = [
        ClusterSummary(cluster=label, rows=size, typical=_find_typical_values(estimator, X, labels == label))
        for label, size in enumerate(np.bincount(labels).tolist())
        if size
    ]
    store_read_config(estimator, dataset.read_config)
    return ClusteringResult(estimator, clusters, embedding, dataset.file.name, list(dataset.diagnostics))


def _find_typical_values(model: UnsupervisedForest, X: pa.Table, is_member: Bools) -> dict[str, object]:
    """Return a cluster's median or mode in the features where it differs most from the other rows."""
    rows = np.arange(0, len(X), -(-len(X) // _MAX_SUMMARY_ROWS))
    matrix, is_member = np.asarray(encode_input(model.contrast_forest_, X.take(rows))), is_member[rows]
    candidates = []
    for column, values in zip(model.schema_.columns, matrix.T, strict=True):
        members, others = (np.sort(values[mask & ~np.isnan(values)]) for mask in (is_member, ~is_member))
        if not len(members) or not len(others):
            continue
        if column.kind == "category":
            typical = np.bincount(members.astype(np.intp)).argmax()
            effect_size = np.mean(members == typical) - np.mean(others == typical)
        else:
            typical = members[len(members) // 2]
            # Cliff's delta: P(member > other) - P(member < other).
            rank_sums = np.searchsorted(others, members) + np.searchsorted(others, members, "right")
            effect_size = abs(rank_sums.mean() / len(others) - 1)
        value = column.decode_value(float(typical))
        is_integer = isinstance(value, float) and value.is_integer()
        candidates.append((effect_size, column.name, int(value) if is_integer else value))
    candidates.sort(key=lambda candidate: -candidate[0])
    return {name: value for _, name, value in candidates[:_MAX_TYPICAL_FEATURES]}
