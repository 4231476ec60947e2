"""Predict a file in batches, and write its rows with the predictions appended."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tanoak._evaluation.stored import get_stored_evaluation
from tanoak._utils.thread_pool import split_range
from tanoak.analysis.conformal import (
    get_stored_threshold,
    has_stored_scores,
    predict_conformal_intervals,
    predict_conformal_sets,
)
from tanoak.tables._column_names import ColumnResolver, deduplicate_names
from tanoak.tables._schema.alignment import SchemaAligner, open_table_for_schema
from tanoak.tables._schema.estimator_schema import get_first_step, get_input_schema
from tanoak.tables._schema.range_check import check_ranges, mark_far_rows
from tanoak.tables._writers.dispatch import (
    append_columns,
    check_output_path,
    derive_write_options,
    is_excel_path,
    write_table,
)
from tanoak.tables.options import ReadOptions
from tanoak.workflows._estimators import get_class_labels, predict_with_probabilities
from tanoak.workflows._families import get_family
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows._threshold import ThresholdRule, resolve_threshold
from tanoak.workflows.progress import track_progress

if TYPE_CHECKING:
    import pyarrow as pa
    from distributed import Client
    from sklearn.base import BaseEstimator

    from tanoak._utils.arrays import Array
    from tanoak._utils.typing import PathLike

#: A batch is split so that at most this many cells are predicted at a time: a column per class or time.
_MAX_OUTPUT_CELLS = 2**24


@dataclass(frozen=True)
class PredictionResult:
    """The result of `predict_file`.

    Attributes
    ----------
    row_count : int
        The number of rows written.
    added_columns : list of str
        The names of the appended columns.
    notes : list of str
        Diagnostics from reading and writing.
    """

    row_count: int
    added_columns: list[str]
    notes: list[str]


def predict_file(
    model: BaseEstimator,
    path: PathLike,
    output: PathLike,
    *,
    coverage: float | None = None,
    threshold: float | tuple[object, float] | None = None,
    times: Sequence[float] = (),
    drop: Sequence[str] = (),
    raw_text: bool = False,
    allow_out_of_range: bool = False,
    read_options: ReadOptions = ReadOptions(),
    client: Client | None = None,
) -> PredictionResult:
    """Write the rows of a file with predictions and class probabilities, as ``tanoak predict`` does.

    Delimited text and Parquet are processed in batches, so memory use does not grow with the file.
    If any value is far outside the range that a model from `fit_dataset` was trained on, the output gains
    the column ``out_of_range``, which names the affected features of each row.

    A survival forest adds ``risk`` and ``median_time``; a causal forest ``effect``, ``lower`` and ``upper``;
    and an isolation forest ``anomaly_score`` and ``is_anomaly``.

    Parameters
    ----------
    model : fitted estimator
        A tanoak or scikit-learn estimator or pipeline.
    path : str or path-like
        A file with the model's features.
    output : str or path-like
        The .csv, .tsv, .xlsx or .parquet file to write.
    coverage : float, optional
        Add conformal intervals or prediction sets with this coverage, in (0, 1). Requires a bootstrapped
        forest from `fit_dataset`, or a `QuantileForestRegressor`. For a `CausalForest`, the default is 0.95.
    threshold : float or (label, float), optional
        Predict the label if its probability is at least this value, and otherwise the most probable other
        class. With two classes, the default label is the second of `classes_`.
    times : sequence of float, default=()
        For a `RandomSurvivalForest`: add the probability of no event up to each of these times.
    drop : sequence of str, default=()
        Input columns to omit from the output.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    allow_out_of_range : bool, default=False
        Predict even if a whole column is outside its training range, instead of raising `TableError`.
    read_options : ReadOptions, optional
        Overrides for the detected file format.
    client : dask.distributed.Client, optional
        Predict the batches on this cluster.

    Returns
    -------
    PredictionResult
        A summary of the output file.
    """
    validate_output_paths([output], path, read_options.labels)
    check_output_path(output)
    schema = get_input_schema(model)
    file = open_table_for_schema(path, read_options, schema)
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"coverage={coverage:g} must be between 0 and 1, such as 0.9.")
    if (family := get_family(model)) != "survival" and (times := tuple(times)):
        raise ValueError(f"times={times[0]:g} requires a survival model, not a {type(model).__name__}.")
    if rule := None if threshold is None else resolve_threshold(model, threshold):
        file.diagnostics.add_message(rule.description)
    predict_batch: Callable[[pa.Table], dict[str, Array]] = functools.partial(
        _predict_columns, model, coverage, rule
    )
    if family:
        from tanoak.workflows._family_columns import create_family_predictor

        predict_batch = create_family_predictor(model, coverage, tuple(times), client is not None)
    elif coverage is not None:
        _validate_coverage(model, coverage)
        # A model with a stored evaluation is calibrated on forward errors.
        if schema.read_config.get("time") and get_stored_evaluation(model) is None:
            file.diagnostics.add_message(
                "The training rows were in time order. Under drift, coverage is below the nominal value"
            )
    dropped = ColumnResolver(file.columns, file.description).resolve_columns(drop)
    excluded = {*dropped, *file.flux_columns}
    retained = [name for name in file.columns if name not in excluded]
    column_count = len(retained) + 1 + len(get_class_labels(model))
    if is_excel_path(Path(output)):
        # Check the sheet's row limit first, since reading is much faster than predicting.
        with file.diagnostics.suppress_messages():
            for row_count in itertools.accumulate(batch.num_rows for batch in file.iterate_batches()):
                check_output_path(output, row_count, column_count)
    # A spike filter compares each row with its predecessors in time, which can be in any batch.
    needs_all_rows = hasattr(get_first_step(model), "find_spikes")
    batches = iter([file.read_all_rows()]) if needs_all_rows else file.iterate_nonempty_batches()
    first_batch = next(batches)
    aligner = SchemaAligner(schema, file, first_batch, read_options, dropped)
    far_columns = _find_far_columns(
        SchemaAligner(schema, file, first_batch, read_options, dropped),
        allow_out_of_range or family == "anomaly",
    )
    # A cluster reads ahead, so input batches are queued until their predictions arrive.
    pending: deque[tuple[pa.Table, dict[str, pa.Array]]] = deque()
    added_columns: list[str] = []
    max_batch_rows = max(1, _MAX_OUTPUT_CELLS // (1 + len(get_class_labels(model)) + len(times)))

    def iterate_features() -> Iterator[pa.Table]:
        for batch in itertools.chain([first_batch], batches):
            features = aligner.align_features(batch)
            for rows in split_range(len(batch), len(batch) if needs_all_rows else max_batch_rows):
                X, marks = features[rows], {}
                if far_columns:
                    marks["out_of_range"] = mark_far_rows(aligner.read_config, X, far_columns)
                pending.append((batch[rows], marks))
                yield X

    def iterate_output_batches() -> Iterator[pa.Table]:
        results: Iterator[dict[str, Array]] = map(predict_batch, iterate_features())
        if client is not None:
            from tanoak._utils.dask_tasks import map_on_cluster

            results = map_on_cluster(client, operator.call, predict_batch, iterate_features())
        with track_progress("Predicting rows") as advance:
            for predictions in results:
                batch, marks = pending.popleft()
                columns = predictions | marks
                added_columns[:] = deduplicate_names(list(columns), file.columns)
                yield append_columns(
                    batch.select(retained), dict(zip(added_columns, columns.values(), strict=True))
                )
                advance(batch.num_rows)

    write_options = derive_write_options(file, aligner.parser.decimal_mark, raw_text, has_all_rows=True)
    row_count = write_table(output, iterate_output_batches(), write_options, file.diagnostics)
    return PredictionResult(row_count, added_columns, list(file.diagnostics))


def _find_far_columns(aligner: SchemaAligner, allow_out_of_range: bool) -> list[str]:
    """Check the ranges in a pass of its own, so that the output's columns are known before it is written."""
    config, file = aligner.read_config, aligner.file
    if not config.ranges:
        return []

    def iterate_numeric_features() -> Iterator[pa.Table]:
        with file.diagnostics.suppress_messages():
            for batch in file.iterate_nonempty_batches():
                yield aligner.align_features(batch, names=config.ranges)

    return check_ranges(config, file, iterate_numeric_features(), allow_out_of_range)


def _validate_coverage(model: BaseEstimator, coverage: float) -> None:
    if has_stored_scores(model):
        # Raises if the calibration sample is too small for `coverage`.
        get_stored_threshold(model, coverage)
    elif not hasattr(model, "predict_interval"):
        raise ValueError(
            f"coverage={coverage:g} requires out-of-bag calibration, which the model lacks. Fit a "
            "bootstrapped forest with 'tanoak fit' or fit_dataset, or use a QuantileForestRegressor."
        )


def _predict_columns(
    model: BaseEstimator, coverage: float | None, rule: ThresholdRule | None, X: pa.Table
) -> dict[str, Array]:
    """Return the columns to append to one batch."""
    y_pred, y_proba = predict_with_probabilities(model, X)
    if rule and y_proba is not None:
        y_pred = model.classes_[rule.select_classes(y_proba)]
    if y_pred.ndim > 1:
        return {f"prediction_{number}": values for number, values in enumerate(y_pred.T, 1)}
    columns = {"prediction": y_pred}
    if y_proba is None:
        if coverage is not None:
            columns["lower"], columns["upper"] = predict_conformal_intervals(
                model, X, coverage, y_pred=y_pred
            ).T
        return columns
    if coverage is not None:
        columns["prediction_set"] = predict_conformal_sets(model, X, coverage, probabilities=y_proba).table()[
            "set"
        ]
    return columns | {
        f"probability_{label}": values
        for label, values in zip(get_class_labels(model), y_proba.T, strict=True)
    }
