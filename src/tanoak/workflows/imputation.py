"""Impute the missing values of a file, and leave its other values as they were written."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import Column
from tanoak._utils.typing import PathLike
from tanoak.analysis import ForestImputer
from tanoak.analysis._imputation_quality import ImputationQuality, estimate_imputation_quality
from tanoak.tables._arrow_types import (
    has_match,
    is_numeric_type,
    is_string_type,
    join_flagged_names,
    normalize_array,
)
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._parsing.dates import has_time_zone
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.alignment import restore_source_type
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._writers.delimited import format_durations
from tanoak.tables._writers.dispatch import (
    append_columns,
    check_output_path,
    derive_write_options,
    write_table,
)
from tanoak.tables.options import ColumnRoles, DecimalMark, ReadOptions
from tanoak.workflows._estimators import fit_estimator, store_read_config
from tanoak.workflows._paths import validate_output_paths
from tanoak.workflows.datasets import load_dataset, read_with_aligner
from tanoak.workflows.progress import track_progress

_MAX_DECIMALS = 12
_UNFILLED_NOTE = "Columns that are often missing and poorly predicted were not imputed (--fill-all overrides)"
_UNPREDICTABLE_NOTE = "Imputed values are no more accurate than a constant in these columns"


@dataclass(frozen=True)
class ImputationResult:
    """The result of `fit_impute_file` or `impute_file`.

    Attributes
    ----------
    row_count : int
        The number of rows written.
    imputed_counts : dict of str to int
        The number of imputed values in each column that had any.
    notes : list of str
        Diagnostics from reading and writing.
    unfilled_counts : dict of str to int
        The number of values left missing in each column that is often missing and poorly predicted.
    quality : dict of str to dict
        For each column in either count: the ``metric`` ("r2" or "accuracy"), its out-of-bag ``score`` on the
        observed values, a constant's ``baseline``, and the ``missing_fraction`` in training.
    """

    row_count: int
    imputed_counts: dict[str, int]
    notes: list[str]
    unfilled_counts: dict[str, int]
    quality: dict[str, dict[str, float | str]]


def fit_impute_file(
    imputer: ForestImputer,
    path: PathLike,
    output: PathLike,
    *,
    fill_all: bool = False,
    raw_text: bool = False,
    columns: ColumnRoles = ColumnRoles(),
    read_options: ReadOptions = ReadOptions(),
) -> ImputationResult:
    """Fit an imputer on a file and write the imputed rows, as ``tanoak impute`` does.

    If any value is imputed, the output gains the column ``imputed``, which names each row's imputed columns.

    Parameters
    ----------
    imputer : ForestImputer
        Fitted in place, for later use with `impute_file`.
    path : str or path-like
        A delimited text, Excel, Parquet or FITS file, or a directory of spectra.
    output : str or path-like
        The .csv, .tsv, .xlsx or .parquet file to write.
    fill_all : bool, default=False
        Also impute the columns that are often missing and poorly predicted.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    columns : ColumnRoles, optional
        Selects and types the features. The `target` is neither used nor imputed.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    ImputationResult
        A summary of the output file.
    """
    validate_output_paths([output], path, read_options.labels)
    check_output_path(output)
    if columns.target is not None:
        # The target is read as a dropped column, so that rows without a label are retained.
        file = open_table(path, read_options, [columns.target])
        target = ColumnResolver(file.columns, file.description).resolve_column(columns.target, "--target")
        columns = replace(columns, target=None, drop=(*columns.drop, target))
    dataset = load_dataset(path, replace(columns, time="none"), read_options)
    X, raw_table, read_config = dataset.X, dataset.raw_table, dataset.read_config
    check_output_path(output, *raw_table.shape)
    fit_estimator(imputer, dataset)
    sources = {name: name for name in X.column_names if name not in read_config.parts}
    with track_progress("Scoring the imputed columns"):
        quality = estimate_imputation_quality(imputer, X)
    read_config = replace(read_config, imputation_quality={name: list(quality[name]) for name in quality})
    result = _write_imputed(
        imputer, X, sources, dataset.file, raw_table, read_config, output, fill_all, raw_text
    )
    store_read_config(imputer, read_config)
    return result


def impute_file(
    imputer: ForestImputer,
    path: PathLike,
    output: PathLike,
    *,
    fill_all: bool = False,
    raw_text: bool = False,
    read_options: ReadOptions = ReadOptions(),
) -> ImputationResult:
    """Impute a file with a fitted imputer, as ``tanoak impute --model`` does.

    Parameters
    ----------
    imputer : ForestImputer
        A fitted imputer.
    path : str or path-like
        A file with the imputer's features.
    output : str or path-like
        The .csv, .tsv, .xlsx or .parquet file to write.
    fill_all : bool, default=False
        Also impute the columns that are often missing and poorly predicted.
    raw_text : bool, default=False
        In CSV output, do not escape text that a spreadsheet would evaluate as a formula.
    read_options : ReadOptions, optional
        Overrides for the detected file format.

    Returns
    -------
    ImputationResult
        A summary of the output file.
    """
    validate_output_paths([output], path, read_options.labels)
    if not isinstance(imputer, ForestImputer):
        raise ValueError(
            f"The model is a {type(imputer).__name__}, not a ForestImputer from 'tanoak impute --save'."
        )
    raw_table, aligner = read_with_aligner(imputer, path, read_options)
    X = aligner.align_features(raw_table, report_unseen=False)
    sources = {name: source for name in X.column_names if (source := aligner.find_source_column(name))}
    read_config = replace(aligner.read_config, decimal=aligner.parser.decimal_mark)
    return _write_imputed(
        imputer, X, sources, aligner.file, raw_table, read_config, output, fill_all, raw_text
    )


def _write_imputed(
    imputer: ForestImputer,
    X: pa.Table,
    sources: dict[str, str],
    file: TableFile,
    raw_table: pa.Table,
    config: ReadConfig,
    output: PathLike,
    fill_all: bool,
    raw_text: bool,
) -> ImputationResult:
    """Write `raw_table` with the imputed values. `sources` maps the features of `X` to its columns."""
    with track_progress("Imputing missing values"):
        imputed = imputer.transform(X)
    counts, unfilled_counts, qualities, masks = {}, {}, {}, {}
    for feature, source in sources.items():
        if not (count := X[feature].null_count - imputed[feature].null_count):
            continue
        # An imputer that was fitted in Python, or by an earlier release, has no scores.
        if fields := config.imputation_quality.get(feature):
            quality = ImputationQuality._make(fields)
            qualities[source] = quality._asdict()
            if not (quality.is_fillable or fill_all):
                unfilled_counts[source] = count
                file.diagnostics.add_message(_UNFILLED_NOTE, source)
                continue
            if not quality.is_predictable:
                file.diagnostics.add_message(_UNPREDICTABLE_NOTE, source)
        counts[source], masks[source] = count, np.asarray(X[feature].is_null())
        merged = _merge_imputed_values(raw_table[source], X[feature], imputed[feature], config.decimal)
        raw_table = raw_table.set_column(raw_table.column_names.index(source), source, merged)
    if masks:
        raw_table = append_columns(raw_table, {"imputed": join_flagged_names(masks)})
    write_table(
        output,
        raw_table,
        derive_write_options(file, config.decimal, raw_text, has_all_rows=True),
        file.diagnostics,
    )
    return ImputationResult(raw_table.num_rows, counts, list(file.diagnostics), unfilled_counts, qualities)


def _merge_imputed_values(
    raw: pa.ChunkedArray, parsed: pa.ChunkedArray, imputed: pa.ChunkedArray, decimal_mark: DecimalMark | None
) -> pa.Array:
    """Return `raw`, with the value of `imputed` wherever `parsed` is null."""
    values, raw = normalize_array(imputed), raw.combine_chunks()
    if pa.types.is_floating(values.type):
        # Round imputed values to the precision of the observed ones.
        observed = normalize_array(parsed).drop_null().to_numpy()
        for decimals in range(_MAX_DECIMALS + 1):
            if len(observed) and (observed.round(decimals) == observed).all():
                values = pa.array(np.round(values.to_numpy(zero_copy_only=False), decimals))
                break
    if pa.types.is_dictionary(raw.type):
        raw = raw.dictionary_decode()
    if is_string_type(raw.type):
        raw = raw.cast(pa.string())
        values = _format_like_column(values, raw.filter(parsed.is_valid().combine_chunks()), decimal_mark)
    elif pa.types.is_duration(raw.type):
        values = restore_source_type(Column("", source_type="duration"), values)
    elif raw.null_count == len(raw) or is_string_type(values.type):
        return values
    return pc.if_else(parsed.is_null().combine_chunks(), values.cast(raw.type, safe=False), raw)


def _format_like_column(values: pa.Array, observed: pa.Array, decimal_mark: DecimalMark | None) -> pa.Array:
    """Format `values` so that they keep their meaning when parsed together with the `observed` strings."""
    if pa.types.is_timestamp(values.type):
        times = values.to_numpy(zero_copy_only=False)
        if has_time_zone(observed):
            return pa.array(np.datetime_as_string(times, unit="s", timezone="UTC"))
        return pa.array(np.datetime_as_string(times, unit="auto"))
    if not is_numeric_type(values.type):
        return values.cast(pa.string())
    if has_match(observed, ":"):
        return format_durations(pc.round(values.fill_null(0)).cast(pa.int64()).cast(pa.duration("s")))
    if has_match(observed, "[%\uff05]"):
        strings = pa.array([f"{value * 100:.12g}%" for value in values.fill_null(0).to_pylist()])
    else:
        strings = values.cast(pa.string())
    return pc.replace_substring(strings, ".", decimal_mark or ".")
