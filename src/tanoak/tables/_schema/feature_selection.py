"""Select and derive the features of a new model, and resolve the time order of its rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tanoak.tables._arrow_types import is_all_null, is_numeric_type, is_opaque_type
from tanoak.tables._column_names import ColumnResolver, deduplicate_names
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._parsing.dates import DATE_PARTS, MICROSECONDS_PER_DAY, has_time_zone
from tanoak.tables._parsing.local_clock import convert_to_clock, infer_clock
from tanoak.tables._schema.cleaning import clean_column
from tanoak.tables._schema.column_roles import find_identifier, is_time_index
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._schema.training_ranges import compute_training_ranges
from tanoak.tables.options import ColumnRoles, TableError

#: The Arrow metadata key that marks the output of `derive_features`, so that it is not prepared twice.
PREPARED_KEY = b"tanoak.prepared"


def select_features(
    table: pa.Table,
    parser: ColumnParser,
    resolver: ColumnResolver,
    roles: ColumnRoles,
    reserved: set[str | None],
    for_anomalies: bool = False,
) -> dict[str, pa.Array]:
    """Parse the feature columns, other than `reserved`. Report each column that is excluded automatically.

    `for_anomalies` keeps sentinels and odd spellings, which are anomalies, and excludes timestamps, whose
    first and last values are not.
    """
    file, diagnostics = parser.file, parser.file.diagnostics
    drop, keep, features, categorical, numeric = (
        set(resolver.resolve_columns(getattr(roles, role), f"--{role}"))
        for role in ("drop", "keep", "features", "categorical", "numeric")
    )
    explicit = keep | features | categorical | numeric
    # The metadata that a survey pipeline stores with a spectrum would leak the label.
    candidates = (features or set(file.flux_columns or table.column_names)) | keep
    if file.flux_columns and not features:
        diagnostics.add_message("Only the flux columns are used as features (--keep adds a column)")
    columns, parsed = {}, {} if file.is_typed else parser.parse_numeric_groups(table)
    for name in table.column_names:
        if name in reserved or name in drop or name not in candidates:
            continue
        if name in categorical:
            column = parser.parse_categorical(table[name]).dictionary_encode()
        elif name in parsed:
            column = parsed[name]
        elif name in numeric:
            column = parser.parse_numeric(name, table[name])
        elif getattr(table[name].type, "ordered", False):
            column = table[name].combine_chunks()
            # Categories must have the spelling that parsing gives them at prediction.
            if pa.types.is_temporal(column.type.value_type):
                categories = parser.parse_categorical(column.dictionary)
                column = pa.DictionaryArray.from_arrays(column.indices, categories, ordered=True)
        else:
            column = parser.parse_feature(name, table[name])
        if is_all_null(column):
            diagnostics.add_message("Excluded columns with no values", name)
        elif is_opaque_type(column.type):
            diagnostics.add_message("Excluded columns of lists or binary data", name)
        elif name not in explicit and not file.flux_columns and (finding := find_identifier(name, column)):
            diagnostics.findings.append(finding)
            diagnostics.add_message("Excluded columns that only identify rows (--keep overrides)", name)
        elif for_anomalies and name not in explicit and pa.types.is_temporal(column.type):
            diagnostics.add_message("Excluded dates and times (--keep overrides)", name)
        else:
            column = parser.require_finite(name, column)
            columns[name] = column if name in keep or for_anomalies else clean_column(parser, name, column)
    if not columns:
        message = f"{file.name} has no column left to use as a feature. Check --drop, --features and --keep."
        raise TableError(" ".join([message, *diagnostics]))
    return columns


def resolve_time_order(
    table: pa.Table,
    parser: ColumnParser,
    resolver: ColumnResolver,
    time: str | None,
    features: dict[str, pa.Array],
) -> tuple[str | None, NDArray[np.float64] | None]:
    """Return the name of the time column and each row's sort key. `time` is `ColumnRoles.time`."""
    if time in ("none", "rows") and resolver.find_column(time) is None:
        return None, None if time == "none" else np.arange(len(table), dtype=np.float64)
    if time is None:
        time = next((name for i, name in enumerate(features) if is_time_index(features[name], i == 0)), None)
        if time is None:
            return None, None
    time = resolver.resolve_column(time, "--time")
    column = features[time] if time in features else parser.parse_inferred(time, table[time])
    if not is_numeric_type(column.type) and not pa.types.is_temporal(column.type):
        raise TableError(
            f"--time {quote_value(time)} has type {column.type}. Choose a column of dates or numbers."
        )
    column = column if is_numeric_type(column.type) else column.cast(pa.int64())
    return time, column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def derive_features(
    columns: dict[str, pa.Array], table: pa.Table, parser: ColumnParser
) -> tuple[pa.Table, ReadConfig]:
    """Return `columns` with date parts, and the rules that derive the same features from another table.

    `table` has the unparsed rows.
    """
    file, gaps = parser.file, parser.options.gaps
    config = ReadConfig(
        columns=[] if file.grid else table.column_names,
        has_header=file.has_header,
        ranges={} if file.grid else compute_training_ranges(columns),
        sentinels={
            str(finding.column): list(finding.values)
            for finding in file.diagnostics.findings
            if finding.kind == "sentinel"
        },
        metadata=file.metadata,
        date_order=parser.date_order,
        decimal=parser.decimal_mark,
        gaps=None if gaps is None else list(gaps),
        grid=file.grid,
    )
    features: dict[str, pa.Array] = {}
    for name, column in columns.items():
        if not pa.types.is_time(column.type):
            features[name] = column
        if pa.types.is_timestamp(column.type):
            config.zoned[name] = has_time_zone(table[name])
            if config.zoned[name]:
                config.clocks[name] = infer_clock(table[name], column)
                column = convert_to_clock(table[name], column, config.clocks[name])
        if pa.types.is_temporal(column.type) and (parts := _extract_date_parts(column)):
            part_names = deduplicate_names([f"{name} ({part})" for part in parts], table.column_names)
            for part_name, part in zip(part_names, parts, strict=True):
                features[part_name], config.parts[part_name] = parts[part], [name, part]
            file.diagnostics.add_message(f"Added date parts as features ({', '.join(parts)})", name)
    return pa.table(features, metadata={PREPARED_KEY: ""}), config


def _extract_date_parts(times: pa.Array) -> dict[str, pa.Array]:
    """Return the non-constant parts whose period the data span."""
    if pa.types.is_time(times.type):
        return {"hour": DATE_PARTS["hour"].extract_values(times)}
    span_days = (pc.max(times).value - pc.min(times).value) / float(MICROSECONDS_PER_DAY)
    parts = {
        name: part.extract_values(times) for name, part in DATE_PARTS.items() if span_days >= part.period_days
    }
    return {name: values for name, values in parts.items() if pc.count_distinct(values).as_py() > 1}
