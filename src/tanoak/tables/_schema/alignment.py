"""Align a table with a fitted model: the schema, not the content, determines each column's type."""

import dataclasses
import math
from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import Category, Column, Schema, format_category
from tanoak._utils.typing import PathLike
from tanoak.tables._arrow_types import ArrowColumn, is_all_null
from tanoak.tables._column_names import ColumnResolver, get_name_key, is_default_name
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._parsing.dates import DATE_PARTS, has_time_zone
from tanoak.tables._parsing.local_clock import PER_ROW_OFFSETS, convert_to_clock
from tanoak.tables._parsing.patterns import classify_value
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._readers.table_file import TableFile, drop_trailing_columns
from tanoak.tables._schema.read_config import ReadConfig
from tanoak.tables._schema.sentinels import find_unseen_sentinels, mask_sentinels
from tanoak.tables._schema.training_ranges import TrainingRange
from tanoak.tables.options import ReadOptions, TableError


def open_table_for_schema(
    path: PathLike | TableFile, options: ReadOptions, schema: Schema, extra_names: Collection[str] = ()
) -> TableFile:
    """Open a file that is expected to have the columns of `schema`, and possibly `extra_names`."""
    config = ReadConfig.from_schema(schema)
    if config.grid and options.normalize not in (None, config.grid["normalize"]):
        raise TableError(
            f"--normalize {options.normalize} conflicts with the model, which was fitted with "
            f"--normalize {config.grid['normalize']}. Remove --normalize."
        )
    role_names = filter(None, (config.target, config.event, config.treatment, config.groups))
    expected_names = [*map(config.get_source_column, schema.names), *role_names, *extra_names]
    file = open_table(path, options, expected_names, config.grid, config.is_legacy)
    header_keys = [get_name_key(name) for name in file.columns if not is_default_name(name)]
    has_no_match = set(map(get_name_key, expected_names)).isdisjoint(header_keys)
    if file.has_header and has_no_match and options.header is None and not file.is_typed:
        # A first data row of strings can be detected as a header; the model's categories identify it.
        categories = {
            format_category(category) for column in schema.columns for category in column.categories
        }
        has_values = not config.has_header and any(classify_value(name) != "text" for name in file.columns)
        if has_values or not categories.isdisjoint(file.columns):
            return open_table(
                path, dataclasses.replace(options, header=0), expected_names, config.grid, config.is_legacy
            )
    return file


class SchemaAligner:
    """Convert the batches of one file to the features of one model.

    `non_features` are the file's columns to ignore when columns are matched by position.
    """

    def __init__(
        self,
        schema: Schema,
        file: TableFile,
        first_batch: pa.Table,
        options: ReadOptions,
        non_features: Collection[str] = (),
    ) -> None:
        config = ReadConfig.from_schema(schema)
        self.schema, self.read_config, self.file = schema, config, file
        if options.gaps is None and config.gaps is not None:
            options = dataclasses.replace(options, gaps=tuple(config.gaps))
        self.parser = ColumnParser(file, first_batch, options, config.decimal, config.date_order)
        self._resolver = resolver = ColumnResolver(first_batch.column_names, file.description)
        # A naive training frame may come from `read_table`, which returns zoned timestamps as naive UTC.
        zoned_columns = [
            column.name for column in schema.annotated_columns.values() if column.source_type == "zoned"
        ]
        self._is_zoned = dict.fromkeys(zoned_columns, True) | config.zoned
        self._positional_names: dict[str, str] | None = None
        sources = [
            config.get_source_column(name) for name in schema.names if resolver.find_column(name) is None
        ]
        absent = [name for name in dict.fromkeys(sources) if resolver.find_column(name) is None]
        if absent or not file.has_header:
            self._positional_names = self._match_by_position(first_batch, non_features, absent)

    def find_source_column(self, name: str) -> str | None:
        """Return the file's name for the training column `name`, or None if the file lacks it."""
        if self._positional_names is None:
            return self._resolver.find_column(name)
        return self._positional_names.get(name)

    def align_features(
        self, batch: pa.Table, report_unseen: bool = True, names: Collection[str] | None = None
    ) -> pa.Table:
        """Return the model's features, or those in `names`, with the names and the order of its schema."""
        times: dict[str, pa.Array] = {}
        local_times: dict[str, pa.Array] = {}
        arrays, parsed = [], self.parser.parse_numeric_groups(batch)
        columns = [column for column in self.schema.columns if names is None or column.name in names]
        for column in columns:
            try:
                source = self.find_source_column(column.name)
                if column.name in self.read_config.parts and source is None:
                    name, part = self.read_config.parts[column.name]
                    if name not in times:
                        times[name] = self._parse_times(name, batch, allow_time_of_day=part == "hour")
                    if name not in local_times:
                        local_times[name] = self._convert_to_local(name, batch, times[name])
                    values = DATE_PARTS[part].extract_values(local_times[name])
                elif column.kind == "time":
                    values = times.setdefault(column.name, self._parse_times(column.name, batch))
                elif column.kind == "category":
                    values = self.align_categories(column.name, batch[source], column.categories or ("",))
                    if report_unseen:
                        self._report_unseen(column, values)
                else:
                    values = (
                        parsed[source]
                        if source in parsed
                        else self.parser.parse_numeric(column.name, batch[source])
                    )
                    values = self.mask_sentinels(column.name, self.parser.require_finite(column.name, values))
            except TableError:
                if column.source_type != "empty":
                    raise
                # The column was all missing in training, so no tree splits on it.
                values = pa.nulls(len(batch), pa.float64())
            arrays.append(restore_source_type(column, values))
        return pa.table(arrays, names=[column.name for column in columns])

    def align_categories(self, name: str, column: ArrowColumn, categories: Sequence[Category]) -> pa.Array:
        """Convert `column` to the type and spelling of `categories`. Unmatched values are unchanged."""
        if not categories or not isinstance(categories[0], str):
            return self.parser.parse_numeric(name, column)
        labels = list(map(format_category, categories))
        encoded = self.parser.parse_strings(
            column, protected=[*filter(str.strip, labels)]
        ).dictionary_encode()
        values, label_set = encoded.dictionary.to_pylist(), set(labels)
        if not label_set.issuperset(values):
            by_key: dict[float | str, str | None] = {}
            for label in labels:
                key = _get_category_key(label)
                by_key[key] = None if key in by_key else label
            values = [
                value if value in label_set else by_key.get(_get_category_key(value)) or value
                for value in values
            ]
        return pa.array(values, pa.string()).take(encoded.indices)

    def mask_sentinels(self, name: str, values: pa.Array) -> pa.Array:
        """Set the sentinels of the training column `name` to null, and those far below its training range."""
        codes = self.read_config.sentinels.get(name)
        if codes != [] and name in self.read_config.ranges and self.parser.options.gaps is None:
            bounds = TrainingRange._make(self.read_config.ranges[name])
            codes = (codes or []) + find_unseen_sentinels(values, bounds.low, bounds.high)
        return mask_sentinels(name, values, codes or [], self.file.diagnostics)

    def _report_unseen(self, column: Column, values: pa.Array) -> None:
        if unseen := [
            value for value in pc.unique(values).drop_null().to_pylist() if value not in column.category_codes
        ]:
            row_count = pc.sum(pc.is_in(values, pa.array(unseen, values.type))).as_py()
            message = "Categories not seen in training were treated as missing"
            self.file.diagnostics.add_count(message, row_count, quote_value(unseen[0]), column.name)

    def _parse_times(self, name: str, batch: pa.Table, allow_time_of_day: bool = False) -> pa.Array:
        source = batch[self.find_source_column(name)]
        times = self.parser.parse_temporal(name, source)
        if pa.types.is_time(times.type) and not allow_time_of_day:
            raise self.parser.create_error(
                name, "has times of day, but the model requires dates. Add the dates."
            )
        is_zoned = self._is_zoned.get(name)
        if is_zoned is not None and not is_all_null(times) and has_time_zone(source) != is_zoned:
            actual, expected = ("without", "with") if is_zoned else ("with", "without")
            raise self.parser.create_error(
                name,
                f"has times {actual} a time zone, but the model was fitted on times {expected} one. "
                "Use the format of the training data.",
            )
        return times

    def _convert_to_local(self, name: str, batch: pa.Table, times: pa.Array) -> pa.Array:
        source, clock = batch[self.find_source_column(name)], self.read_config.clocks.get(name)
        if clock is None or is_all_null(times):
            return times
        if clock == PER_ROW_OFFSETS and not has_time_zone(source):
            raise self.parser.create_error(
                name,
                "has no UTC offsets, but the model's date parts follow each row's local clock. "
                "Pass the times with their offsets, or use read_table(path, model=model).",
            )
        return convert_to_clock(source, times, clock)

    def _match_by_position(
        self, batch: pa.Table, non_features: Collection[str], absent: list[str]
    ) -> dict[str, str]:
        """Map training names to the file's by position. Valid only if the file or the model has no names."""
        config = self.read_config
        if self.file.has_header and self.schema.has_names and config.has_header:
            raise self._resolver.create_missing_error(absent, ", which the model requires")
        training_names = config.columns or self.schema.names
        targets = config.target, config.event, config.treatment
        names_without_target = [name for name in training_names if name not in targets]
        for names in (batch.column_names, drop_trailing_columns(batch).column_names):
            names = [name for name in names if name not in non_features or config.columns]
            for expected_names in (training_names, names_without_target):
                if len(expected_names) == len(names):
                    self.file.diagnostics.add_message("Matched the columns to the model's by position")
                    return dict(zip(expected_names, names, strict=True))
        unnamed = "the model" if self.file.has_header else self.file.name
        raise TableError(
            f"Columns are matched by position because {unnamed} has no column names, but the model requires "
            f"{len(names_without_target)} columns and {self.file.name} has {len(names)}. "
            "Provide the training columns in their original order (--drop excludes a column)."
        )


def restore_source_type(column: Column, values: pa.Array) -> pa.Array:
    """Convert the parser's naive UTC timestamps and float seconds to the column's training type."""
    if column.source_type == "zoned" and pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp(values.type.unit, "UTC"))
    if column.source_type in ("duration", "time_of_day"):
        microseconds = pc.round(pc.multiply(values.cast(pa.float64()), 1e6)).cast(pa.int64())
        return microseconds.cast(pa.duration("us") if column.source_type == "duration" else pa.time64("us"))
    return values


def _get_category_key(label: str) -> float | str:
    """Return a key that is invariant to spreadsheet conversions such as 007 to 7 and true to TRUE."""
    try:
        number = float(label)
    except ValueError:
        return get_name_key(label)
    return number if math.isfinite(number) and abs(number) < 2**53 else label.strip()
