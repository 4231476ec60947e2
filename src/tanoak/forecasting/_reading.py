"""Find the time, group, target and other columns of a table, and parse them into a panel."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak._model.schema import Category, Schema
from tanoak._utils.arrays import Floats, Int64s
from tanoak._utils.typing import PathLike, TableLike
from tanoak.forecasting._panel import Panel
from tanoak.forecasting._period_labels import parse_period_labels
from tanoak.forecasting._roles import (
    combine_codes,
    find_time_column,
    find_time_of_day,
    find_undeclared_group,
    is_usable_column,
)
from tanoak.tables._arrow_types import (
    is_all_null,
    is_numeric_type,
    is_string_type,
    normalize_array,
)
from tanoak.tables._column_names import ColumnResolver
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._parsing.dates import has_time_zone
from tanoak.tables._parsing.local_clock import PER_ROW_OFFSETS, infer_clock
from tanoak.tables._parsing.patterns import MISSING_TOKENS
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._schema.cleaning import clean_column
from tanoak.tables._schema.column_roles import is_identifier_column
from tanoak.tables._schema.dataframes import open_dataframe
from tanoak.tables._schema.sentinels import mask_sentinels
from tanoak.tables._schema.training_ranges import convert_to_floats
from tanoak.tables.encoding import encode_features, learn_schema
from tanoak.tables.options import DateOrder, DecimalMark, ReadOptions, TableError

type SeriesSource = TableLike | PathLike | TableFile


class RequestedRoles(NamedTuple):
    """The parameters of `ForestForecaster` that name columns."""

    target: str | None
    time: str | None
    groups: list[str]
    known: list[str]
    drop: list[str]


@dataclass(frozen=True)
class SeriesColumns:
    """The roles of a table's columns, and the rules that parse a later table in the same way."""

    target: str
    #: None if the rows are in time order.
    time: str | None
    #: A column of times of day, which complete the dates in `time`.
    time_of_day: str | None
    groups: list[str]
    known_count: int
    #: The columns of `Panel.values`.
    schema: Schema
    is_timestamp: bool
    zone: str | None
    sentinels: dict[str, list[float]]
    decimal: DecimalMark | None
    date_order: DateOrder | None

    @property
    def category_counts(self) -> list[int]:
        """The number of categories of each column of `Panel.values`; 0 for a numeric one."""
        return [len(column.categories) for column in self.schema.columns]


class SeriesReader:
    """Reads one table, which is a dataframe, a path or an open file."""

    def __init__(
        self, source: SeriesSource, options: ReadOptions, fitted: SeriesColumns | None = None
    ) -> None:
        if isinstance(source, str | os.PathLike):
            source = open_table(source, options)
        self.file = source if isinstance(source, TableFile) else open_dataframe(_reset_time_index(source))
        self._table = self.file.read_all_rows()
        self._resolver = ColumnResolver(self._table.column_names, self.file.description)
        formats = (fitted.decimal, fitted.date_order) if fitted else ()
        self._parser = ColumnParser(self.file, self._table, options, *formats)

    def read_training_panel(self, requested: RequestedRoles) -> tuple[Panel, SeriesColumns]:
        """Find the roles that were not requested, and parse the rows."""
        parser, table = self._parser, self._table
        target, time, groups, known, drop = self._resolve_roles(requested)
        labels, series = self._encode_groups(groups)
        assigned = {target, *groups, *known, *drop}
        others = {
            name: parser.parse_feature(name, table[name])
            for name in table.column_names
            if name not in assigned
        }
        if requested.time is None:
            time = find_time_column(others, series)
        time_values = parse_period_labels(others.pop(time)) if time else None
        time_of_day = find_time_of_day(time_values, others)
        times, zone = self._parse_times(time, time_of_day, series, time_values)
        others = {name: values for name, values in others.items() if is_usable_column(values)}
        target = target or self._find_target(others)
        others.pop(target, None)
        if group := find_undeclared_group(others, series, times):
            raise TableError(
                f"Times repeat in {self.file.name}, with different values of {quote_value(group)}. Add "
                f"--groups {quote_value(group)} for one series each, or --drop it to average the rows."
            )
        values = {target: self._parse_target(target)} | {
            name: parser.parse_feature(name, table[name]) for name in known
        }
        values |= {name: column for name, column in others.items() if not is_identifier_column(name, column)}
        cleaned = pa.table({name: self._clean_values(name, column) for name, column in values.items()})
        findings = self.file.diagnostics.findings
        columns = SeriesColumns(
            target=target,
            time=time,
            time_of_day=time_of_day,
            groups=groups,
            known_count=len(known),
            schema=learn_schema(cleaned),
            is_timestamp=time_values is not None and pa.types.is_timestamp(time_values.type),
            zone=zone,
            sentinels={str(item.column): list(item.values) for item in findings if item.kind == "sentinel"},
            decimal=parser.decimal_mark,
            date_order=parser.date_order,
        )
        return self._create_panel(labels, series, times, encode_features(columns.schema, cleaned)), columns

    def read_later_panel(self, columns: SeriesColumns) -> Panel:
        """Parse the rows for a fitted model. Rows of the future need only the columns known in advance."""
        parser, table, resolve_name = self._parser, self._table, self._resolver.resolve_column
        labels, series = self._encode_groups(list(map(resolve_name, columns.groups)))
        time, time_of_day = (name and resolve_name(name) for name in (columns.time, columns.time_of_day))
        time_values = parse_period_labels(parser.parse_inferred(time, table[time])) if time else None
        if time and columns.is_timestamp:
            time_values = parser.parse_temporal(time, time_values)
        times, zone = self._parse_times(time, time_of_day, series, time_values)
        if time and (zone is None) != (columns.zone is None):
            problem = "has no time zone, but had one" if zone is None else "has a time zone, but had none"
            raise parser.create_error(time, f"{problem} in training. Use the same form.")
        required = list(columns.schema.columns)
        target = self._resolver.find_column(columns.target)
        if columns.known_count and (target is None or is_all_null(parser.parse_strings(table[target]))):
            required = required[1 : 1 + columns.known_count]
        values = dict.fromkeys(columns.schema.names, pa.nulls(len(table), pa.float64()))
        for column in required:
            name, codes = resolve_name(column.name), columns.sentinels.get(column.name, [])
            parse = parser.parse_numeric if column.kind == "number" else parser.parse_feature
            parsed = mask_sentinels(name, parse(name, table[name]), codes, self.file.diagnostics)
            values[column.name] = self._clean_values(name, parsed)
        return self._create_panel(labels, series, times, encode_features(columns.schema, pa.table(values)))

    def _resolve_roles(self, requested: RequestedRoles) -> RequestedRoles:
        """Return the names of the requested columns as the table spells them."""
        resolver = self._resolver
        time = None if requested.time == "rows" and not resolver.find_column("rows") else requested.time
        roles = RequestedRoles(
            requested.target and resolver.resolve_column(requested.target, "--target"),
            time and resolver.resolve_column(time, "--time"),
            *(
                resolver.resolve_columns(getattr(requested, role), f"--{role}")
                for role in ("groups", "known", "drop")
            ),
        )
        names = [
            name for name in (roles.target, roles.time, *roles.groups, *roles.known, *roles.drop) if name
        ]
        if len(set(names)) < len(names):
            raise TableError(
                f"Column {quote_value(max(names, key=names.count))} has two roles. Give it only one."
            )
        return roles

    def _find_target(self, columns: dict[str, pa.Array]) -> str:
        numeric = [name for name, values in columns.items() if is_numeric_type(values.type)]
        if len(numeric) != 1:
            raise TableError(f"{self.file.name} has {len(numeric)} numeric columns. Specify the target.")
        return numeric[0]

    def _parse_target(self, name: str) -> pa.Array:
        raw = self._table[name]
        values = self._parser.parse_numeric(name, raw)
        if is_all_null(values) or 2 * values.null_count > len(raw) + raw.null_count:
            raise self._parser.create_error(name, "must contain numbers. Choose another --target.")
        return values

    def _clean_values(self, name: str, values: pa.Array) -> pa.Array:
        return clean_column(self._parser, name, self._parser.require_finite(name, values))

    def _create_panel(
        self, labels: list[tuple[Category, ...]], series: Int64s, times: Floats, values: Floats
    ) -> Panel:
        has_time = ~np.isnan(times)
        self.file.diagnostics.add_count("Excluded rows without a time", int((~has_time).sum()))
        if not has_time.any():
            raise TableError(f"No row of {self.file.name} has a time. Choose another --time.")
        return Panel(labels, series, times, np.asarray(values, np.float64)).take_rows(has_time)

    def _encode_groups(self, names: list[str]) -> tuple[list[tuple[Category, ...]], Int64s]:
        """Return the sorted distinct labels of the group columns, and each row's index in them."""
        series, columns = np.zeros(len(self._table), np.int64), []
        for name in names:
            if is_string_type((values := normalize_array(self._table[name])).type):
                # A label such as NA (North America) is not a missing value here.
                values = self._parser.parse_strings(
                    self._table[name], [token for token in MISSING_TOKENS if token]
                )
            if (index := pc.index(values.is_null(), True).as_py()) >= 0:
                raise self._parser.create_error(
                    name, f"is empty in data row {index + 1:,}. Give every row a group."
                )
            columns.append(self._clean_values(name, values) if is_string_type(values.type) else values)
            series = combine_codes(series, columns[-1])
        first_rows = np.unique(series, return_index=True)[1]
        return list(zip(*(column.take(first_rows).to_pylist() for column in columns), strict=True)) or [
            ()
        ], series

    def _parse_times(
        self, time: str | None, time_of_day: str | None, series: Int64s, values: pa.Array
    ) -> tuple[Floats, str | None]:
        """Return each row's time, and the time zone."""
        if time is None:
            self.file.diagnostics.add_message("The rows are taken as equal steps in time (--time overrides)")
            order, times = np.argsort(series, kind="stable"), np.empty(len(series))
            times[order] = np.arange(1, len(series) + 1) - np.searchsorted(series[order], series[order])
            return times, None
        if is_numeric_type(values.type):
            return convert_to_floats(self._parser.require_finite(time, values)), None
        if not pa.types.is_timestamp(values.type):
            raise self._parser.create_error(
                time, "contains neither dates nor numbers. Use another --time, or --time rows."
            )
        times = convert_to_floats(values.cast(pa.int64()))
        if time_of_day:
            times = times + convert_to_floats(
                self._parser.parse_temporal(time_of_day, self._table[time_of_day]).cast(pa.int64())
            )
        if is_all_null(values) or not has_time_zone(self._table[time]):
            return times, None
        zone = infer_clock(self._table[time], values)
        return times, "UTC" if zone == PER_ROW_OFFSETS else zone


def _reset_time_index(X: Any) -> Any:
    """Turn a series into a table, and a pandas index of times or groups into columns."""
    if nw.dependencies.is_pandas_series(X):
        X = X.to_frame("value" if X.name is None else X.name)
    if nw.dependencies.is_pandas_dataframe(X):
        X = X.to_timestamp() if hasattr(X.index, "to_timestamp") else X
        if X.index.dtype.kind == "M" and X.index.name is None:
            X = X.rename_axis("time")
        return X.reset_index(drop=not any(X.index.names) or X.index.name in X.columns)
    if not hasattr(X, "columns") and np.ndim(X) == 1:
        return pa.table({"value": pa.array(np.asarray(X), from_pandas=True)})
    return X
