"""The timestamps, identifiers and file names by which a report refers to rows."""

import datetime
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tanoak._model.schema import format_category
from tanoak._utils.arrays import Array
from tanoak._utils.typing import ColumnLike, TableLike
from tanoak.report._column_labels import ColumnLabels, is_unnamed
from tanoak.report._formatting import format_timestamps
from tanoak.studies._dataset import StudyData
from tanoak.tables._dataset import TableDataset
from tanoak.tables._parsing.column_parser import ColumnParser
from tanoak.tables._parsing.dates import has_time_zone
from tanoak.tables._schema.column_roles import is_identifier_column
from tanoak.tables._split_data import TimesLike
from tanoak.tables.encoding import EncodedMatrix
from tanoak.tables.encoding._adapters import convert_to_array
from tanoak.tables.options import ReadOptions

#: Identifiers are looked for in this many unused columns, since each is parsed.
_MAX_CANDIDATES = 20


class TimeAxis(NamedTuple):
    """A name, and a timestamp or a number for each row."""

    name: str
    values: Array
    is_utc: bool = False

    def get_heading(self, columns: ColumnLabels) -> str:
        """Return the label of an axis or of a table column."""
        return columns.get_name(self.name) + " (UTC)" * self.is_utc


class RowLabels(NamedTuple):
    """What identifies each row to the reader."""

    #: Positions among the data rows, from 1.
    numbers: Array
    time: TimeAxis | None = None
    #: The name and the values of an identifier column.
    identifier: tuple[str, Array] | None = None

    @property
    def axis(self) -> TimeAxis:
        """`time`, or the row numbers if no row has a time."""
        return (
            self.time if self.time and not np.isnan(self.time.values).all() else TimeAxis("row", self.numbers)
        )

    def take_rows(self, indices: Array) -> "RowLabels":
        """Return the labels of the rows at `indices`."""
        time, identifier = self.time, self.identifier
        return RowLabels(
            self.numbers[indices],
            time and time._replace(values=time.values[indices]),
            identifier and (identifier[0], identifier[1][indices]),
        )

    def format_columns(self, columns: ColumnLabels) -> list[tuple[str, list[object]]]:
        """Return the heading and the values of each table column that identifies the rows."""
        table: list[tuple[str, list[object]]] = [("row", self.numbers.tolist())]
        if self.time:
            table.append((self.time.get_heading(columns), _format_labels(self.time.values)))
        if self.identifier:
            name, values = self.identifier
            table.append(("identifier" if is_unnamed(name) else name, _format_labels(values)))
        return table


@dataclass(frozen=True, eq=False, kw_only=True)
class LabeledData(StudyData):
    """Rows that keep their labels through every split."""

    labels: RowLabels

    def replace_rows(self, X: TableLike, indices: Array) -> Self:
        return replace(super().replace_rows(X, indices), labels=self.labels.take_rows(indices))


def label_rows(
    data: StudyData, encoded: EncodedMatrix, labels: ColumnLike | RowLabels | None, times: TimesLike = None
) -> LabeledData:
    """Attach `labels`, or else a dataframe's index, and `times`, or else the first timestamp feature."""
    if isinstance(labels, RowLabels):
        return LabeledData(**vars(data), labels=labels)
    index = getattr(data.X, "index", None)
    if labels is None and hasattr(index, "dtype") and type(index).__name__ != "RangeIndex":
        labels = index
    identifier = None if labels is None else _read_column(labels, "identifier")[:2]
    if identifier and identifier[1].shape != (data.n_rows,):
        raise ValueError(f"row_labels has shape {identifier[1].shape}, but there are {data.n_rows:,} rows.")
    time = None if times is None or times is False else _read_column(times, "time")
    if identifier and identifier[1].dtype.kind == "M":
        time, identifier = time or _read_column(labels, "time"), None
    if time is None or time.values.dtype.kind not in "Miuf":
        time = _find_time_feature(encoded)
    return LabeledData(**vars(data), labels=RowLabels(np.arange(1, data.n_rows + 1), time, identifier))


def read_row_labels(dataset: TableDataset) -> RowLabels:
    """Return the time column of a file, and its file names or its first identifier that is not a feature."""
    config, file, table = dataset.read_config, dataset.file, dataset.raw_table
    parser = ColumnParser(file, table, ReadOptions(), config.decimal, config.date_order)
    features = {config.get_source_column(name) for name in dataset.X.column_names}
    used = {*features, config.target, config.event, config.treatment, config.weights, *file.flux_columns}
    unused = [name for name in table.column_names if name not in used]
    unused = sorted(unused, key=lambda name: name != config.time)[:_MAX_CANDIDATES]
    with file.diagnostics.suppress_messages():
        parsed = {name: _parse_column(parser, name, table[name]) for name in unused}
    parsed |= {name: dataset.X[name] for name in dataset.X.column_names if name in features}
    timestamps = (name for name, values in parsed.items() if pa.types.is_timestamp(values.type))
    time_name, time = config.time if config.time in parsed else next(timestamps, None), None
    if time_name is not None and (values := np.asarray(parsed[time_name])).dtype.kind in "Miuf":
        is_zoned = (
            values.dtype.kind == "M" and time_name in table.column_names and has_time_zone(table[time_name])
        )
        time = TimeAxis(time_name, values, is_zoned)
    names = [name for name in unused if name != time_name]
    names = [name for name in names if is_identifier_column(name, parsed[name]) or name == config.groups]
    name = "file" if file.flux_columns else next(iter(names), None)
    identifier = None if name is None else (name, np.asarray(table[name].cast(pa.string())))
    return RowLabels(dataset.row_numbers, time, identifier)


def _format_labels(values: Array) -> list[object]:
    if values.dtype.kind == "M":
        return [*format_timestamps(values)]
    return ["" if value is None else format_category(value) for value in values.tolist()]


def _parse_column(parser: ColumnParser, name: str, column: pa.ChunkedArray) -> pa.Array:
    try:
        return parser.parse_inferred(name, column)
    except ValueError:
        # The model does not read this column, so it may be ambiguous.
        return parser.parse_strings(column)


def _read_column(values: object, default_name: str) -> TimeAxis:
    name, array = getattr(values, "name", None), convert_to_array(values)
    first = array.flat[0] if array.size else None
    if isinstance(first, datetime.date):
        array = np.asarray(pa.array(array, from_pandas=True))
    is_utc = getattr(first, "tzinfo", None) is not None
    return TimeAxis(name if name and isinstance(name, str) else default_name, array, is_utc)


def _find_time_feature(X: EncodedMatrix) -> TimeAxis | None:
    for index, column in X.schema.annotated_columns.items():
        if column.kind == "time" and not column.bin_edges and isinstance(X.table, np.ndarray):
            is_missing = np.isnan(offsets := X.table[:, index].astype(np.float64))
            values = (np.where(is_missing, 0, offsets).astype(np.int64) + column.origin).astype(
                f"M8[{column.unit}]"
            )
            values[is_missing] = "NaT"
            return TimeAxis(column.name, values, column.source_type == "zoned")
    return None
