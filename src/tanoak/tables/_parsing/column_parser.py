"""Parse a column to its inferred type, or to the type that a model requires."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._arrow_types import (
    ArrowColumn,
    has_match,
    is_all_null,
    is_numeric_type,
    is_string_type,
    normalize_array,
)
from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing import dates, numbers
from tanoak.tables._parsing.distinct_strings import DistinctStrings, mask_default_tokens
from tanoak.tables._parsing.patterns import COMPACT_DATE, MISSING_TOKENS, PADDING
from tanoak.tables._parsing.serial_dates import convert_serial_dates, has_date_name, has_serial_dates
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables.options import DateOrder, DecimalMark, ReadOptions, TableError

#: Digit strings that numeric conversion would alter: leading zeros, or more than 64 bits.
_DIGIT_CODE = r"^\s*(?:0\d+|\d{20,})\s*$"
_DATE_COLUMN_NAME = re.compile(r"(?i)date|datum|time|day|日期|时间")
#: Version and section numbers, which also match the date pattern.
_VERSION_NUMBER = r"^(?:\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?|\d\d\.\d\d\.\d)$"
#: Hours and minutes that cannot be a time of day.
_LONG_DURATION = r"^(?:-\d+|2[5-9]|[3-9]\d|[1-9]\d{2,}):[0-5]\d|^24:(?:0[1-9]|[1-5]\d)"
#: Below this row count Arrow's per-call overhead dominates, so columns are cast in groups.
_MIN_UNGROUPED_ROWS, _COLUMNS_PER_GROUP = 4096, 64


class ColumnParser:
    """Parse the columns of one file, with a consistent decimal mark and date order across batches.

    `decimal_mark` and `date_order` are a fitted model's. They apply where the file does not determine them.
    """

    def __init__(
        self,
        file: TableFile,
        first_batch: pa.Table,
        options: ReadOptions,
        decimal_mark: DecimalMark | None = None,
        date_order: DateOrder | None = None,
    ) -> None:
        self.file, self.options, self.date_order = file, options, date_order
        self._marks_by_column: dict[str, DecimalMark | None] = {}
        self._orders_by_column: dict[str, DateOrder] = {}
        # A column of values such as 1.234 is ambiguous, but the other columns usually determine the mark.
        columns = [
            column for column in first_batch.slice(0, 500).columns[:200] if is_string_type(column.type)
        ]
        chunks = [chunk.cast(pa.string()) for column in columns for chunk in column.chunks]
        sample = pa.chunked_array(chunks, pa.string())
        is_unambiguous = file.decimal_mark == "." and not pc.any(pc.match_substring(sample, ",")).as_py()
        detected_mark = None if is_unambiguous else numbers.detect_decimal_mark(pc.utf8_trim(sample, PADDING))
        self._default_mark = detected_mark or file.decimal_mark or decimal_mark
        self.decimal_mark = options.decimal or self._default_mark

    def parse_numeric_groups(self, batch: pa.Table) -> dict[str, pa.Array]:
        """Fast path for short, wide batches: cast groups of columns of unformatted numbers in one call.

        Other columns are omitted. Each result equals that of `parse_inferred` and `parse_numeric`.
        """
        row_count = len(batch)
        has_comma = "," in (self.decimal_mark, *self._marks_by_column.values())
        if row_count >= _MIN_UNGROUPED_ROWS or has_comma or self.options.gaps is not None:
            return {}
        string_columns = [
            (name, column)
            for name, column in zip(batch.column_names, batch.columns, strict=True)
            if column.type == pa.string() and not (_DATE_COLUMN_NAME.search(name) or has_date_name(name))
        ]
        parsed: dict[str, pa.Array] = {}
        for start in range(0, len(string_columns) - _COLUMNS_PER_GROUP + 1, _COLUMNS_PER_GROUP):
            group = string_columns[start : start + _COLUMNS_PER_GROUP]
            strings = pa.concat_arrays([chunk for _, column in group for chunk in column.chunks])
            if (values := numbers.cast_numbers(strings)) is None:
                continue
            if pa.types.is_integer(values.type):
                is_final = np.full(_COLUMNS_PER_GROUP, not has_match(strings, _DIGIT_CODE))
            else:
                # A column without fractions may be integers or digit codes, so it is parsed separately.
                matrix = values.to_numpy(zero_copy_only=False).reshape(_COLUMNS_PER_GROUP, row_count)
                is_final, values = (np.floor(matrix) < matrix).any(axis=1), normalize_array(values)
            parsed |= {group[i][0]: values.slice(i * row_count, row_count) for i in np.flatnonzero(is_final)}
        return parsed

    def parse_feature(self, name: str, column: ArrowColumn) -> pa.Array:
        """Like `parse_inferred`, but keep dictionary encoding and report a change of a declared type."""
        parsed = self.parse_inferred(name, column)
        if pa.types.is_dictionary(column.type):
            return parsed.dictionary_encode()
        if self.file.is_typed and is_string_type(column.type) and not is_string_type(parsed.type):
            self._report_column("Converted text columns to numbers, dates or booleans", name)
        return parsed

    def parse_inferred(self, name: str, column: ArrowColumn) -> pa.Array:
        """Parse a column as numbers, timestamps, times of day, booleans or strings, by its content."""
        if pa.types.is_dictionary(column.type):
            return self.parse_categorical(column)
        column = self._normalize_column(column)
        if _has_compact_dates(name, column):
            self._report_column("Parsed numbers such as 20240131 as dates (--numeric overrides)", name)
            return self.parse_temporal(name, column)
        if has_serial_dates(name, column):
            self._report_column(
                "Parsed Excel serial numbers such as 45322 as dates (--numeric overrides)", name
            )
            column = convert_serial_dates(column)
        if not is_string_type(column.type):
            return column
        if (values := self._cast_unformatted(name, column, keep_codes=True)) is not None:
            return values
        distinct = self._get_distinct(column)
        if _has_long_durations(distinct.candidates) and distinct.has_few_failures(
            seconds := numbers.parse_durations(distinct.candidates)
        ):
            self._report_column("Converted durations such as 70:46:00 to seconds", name)
            return self._finalize_values(name, distinct, seconds, "durations")
        if "date" in distinct.sample_kinds() and (times := self._infer_temporal(name, distinct)) is not None:
            return times
        if has_match(distinct.candidates, r"\p{Nd}"):
            parsed = numbers.parse_numbers(distinct.candidates, self.options.decimal, self._default_mark)
            if distinct.has_few_failures(parsed.values):
                if not _has_digit_codes(distinct.candidates, parsed.values):
                    return self._finalize_numbers(name, distinct, parsed)
                self._report_column("Read as text to preserve codes such as 007 (--numeric overrides)", name)
            elif 2 * distinct.count_rows(parsed.values) > distinct.count_rows(distinct.candidates):
                self._report_column("Read as text: too many non-numeric values (--numeric overrides)", name)
        booleans = _parse_booleans(distinct.values)
        is_boolean = distinct.count_rows(booleans) == distinct.count_rows(distinct.values) > 0
        return distinct.expand_to_rows(booleans if is_boolean else distinct.values)

    def parse_numeric(self, name: str, column: ArrowColumn) -> pa.Array:
        """Parse a column as numbers. True becomes 1; a non-numeric value becomes null and is reported."""
        column = self._normalize_column(column)
        if pa.types.is_temporal(column.type):
            raise self.create_error(
                name, "contains dates or times, but must be numeric. Convert it to numbers."
            )
        if not is_string_type(column.type):
            return column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column
        if (values := self._cast_unformatted(name, column)) is not None:
            return values
        distinct = self._get_distinct(column)
        parsed = numbers.parse_numbers(
            distinct.candidates, self.options.decimal, self._get_default_mark(name)
        )
        values = pc.coalesce(parsed.values, _parse_booleans(distinct.candidates).cast(parsed.values.type))
        if has_match(distinct.candidates, ":"):
            values = pc.coalesce(
                values.cast(pa.float64(), safe=False), numbers.parse_durations(distinct.candidates)
            )
        return self._finalize_numbers(name, distinct, parsed._replace(values=values))

    def parse_temporal(self, name: str, column: ArrowColumn) -> pa.Array:
        """Parse a column as timestamps, or as times of day if more rows match that format."""
        column = self._normalize_column(column)
        if pa.types.is_temporal(column.type):
            return column
        distinct = self._get_distinct(convert_serial_dates(column))
        parsed, times = self._parse_dates(name, distinct), dates.parse_times_of_day(distinct.candidates)
        if distinct.count_rows(times) > distinct.count_rows(parsed.values):
            return self._finalize_values(name, distinct, times, "times")
        if not distinct.count_rows(parsed.values) and "number" in distinct.sample_kinds():
            raise self.create_error(
                name,
                f"contains numbers such as {quote_value(distinct.candidates.drop_null()[0])}, but must "
                "contain dates. Format the column as dates and save the file again.",
            )
        return self._finalize_dates(name, distinct, parsed)

    def parse_strings(self, column: ArrowColumn, protected: Sequence[str] = ()) -> pa.Array:
        """Parse a column as trimmed strings. Those in `protected` are never missing-value tokens."""
        distinct = self._get_distinct(self._normalize_column(column).cast(pa.string()), protected)
        return distinct.expand_to_rows(distinct.values)

    def parse_categorical(self, column: ArrowColumn) -> pa.Array:
        """Parse a column as labels: numbers or booleans if every value is one, otherwise strings."""
        column = self._normalize_column(column)
        if is_string_type(column.type):
            strings = self.parse_strings(column)
            parsed = numbers.parse_numbers(strings, self.options.decimal, self._default_mark)
            booleans = _parse_booleans(strings)
            if strings.null_count == booleans.null_count < len(strings):
                return booleans
            if (
                parsed.unit
                or parsed.values.null_count > strings.null_count
                or has_match(strings, _DIGIT_CODE)
            ):
                return strings
            is_lossless = pc.count_distinct(strings) == pc.count_distinct(parsed.values)
            column = parsed.values if is_lossless or numbers.is_integer_valued(parsed.values) else strings
        if pa.types.is_temporal(column.type):
            return column.cast(pa.string())
        is_exact = pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) < 2**53
        return column.cast(pa.int64()) if is_exact and numbers.is_integer_valued(column) else column

    def require_finite(self, name: str, column: pa.Array) -> pa.Array:
        """Return `column`, or raise `TableError` if it contains infinity."""
        if pa.types.is_floating(column.type) and pc.any(is_infinite := pc.is_inf(column)).as_py():
            raise self.create_error(
                name,
                f"contains infinity in {pc.sum(is_infinite).as_py():,} of {len(column):,} rows. "
                "Correct the values, or add --gaps inf --gaps=-inf to treat them as missing.",
            )
        return column

    def create_error(self, name: str, problem: str) -> TableError:
        """Return a `TableError` that names the column and the file."""
        return TableError(f"Column {quote_value(name)} in {self.file.description} {problem}")

    def _report_column(self, message: str, name: str) -> None:
        self.file.diagnostics.add_message(message, name)

    def _report_invalid(self, name: str, type_name: str, row_count: int, invalid: pa.Array) -> None:
        if row_count:
            message = f"Values that are not {type_name} were treated as missing"
            self.file.diagnostics.add_count(message, row_count, quote_value(invalid.drop_null()[0]), name)

    def _get_default_mark(self, name: str) -> DecimalMark | None:
        return self._marks_by_column.get(name) or self._default_mark

    def _get_distinct(self, strings: pa.Array, protected: Sequence[str] = ()) -> DistinctStrings:
        tokens = MISSING_TOKENS if self.options.gaps is None else frozenset(map(str.lower, self.options.gaps))
        return DistinctStrings(strings, tokens - {value.strip().lower() for value in protected})

    def _normalize_column(self, column: ArrowColumn) -> pa.Array:
        """Apply `normalize_array`, and set the numeric sentinels in `options.gaps` to null."""
        column = normalize_array(column)
        if self.options.gaps and is_numeric_type(column.type):
            sentinels = numbers.parse_numbers(pa.array(self.options.gaps), None, ".").values.drop_null()
            is_missing = pc.is_in(
                column.cast(pa.float64(), safe=False), sentinels.cast(pa.float64(), safe=False)
            )
            return pc.if_else(is_missing, None, column)
        return column

    def _cast_unformatted(self, name: str, strings: pa.Array, keep_codes: bool = False) -> pa.Array | None:
        """Fast path for a column of unformatted numbers and default missing tokens. Otherwise return None."""
        if (self.options.decimal or self._get_default_mark(name)) == ",":
            if pc.any(pc.match_substring(strings, ".")).as_py():
                return None
            strings = pc.replace_substring(strings, ",", ".")
        values, invalid = numbers.cast_numbers(strings), strings[:0]
        if values is None and self.options.gaps is None:
            strings, invalid = mask_default_tokens(strings)
            values = None if is_all_null(strings) else numbers.cast_numbers(strings)
        if values is None or (keep_codes and _has_digit_codes(strings, values)):
            return None
        self._report_invalid(name, "numbers", len(invalid), invalid)
        return self._normalize_column(values)

    def _infer_temporal(self, name: str, distinct: DistinctStrings) -> pa.Array | None:
        if has_match(distinct.candidates, _VERSION_NUMBER):
            return None
        parsed = self._parse_dates(name, distinct)
        if distinct.has_few_failures(parsed.values):
            return self._finalize_dates(name, distinct, parsed)
        if 2 * distinct.count_rows(parsed.values) > distinct.count_rows(distinct.candidates):
            self._report_column("Read as text: too many values do not match one date format", name)
        times = dates.parse_times_of_day(distinct.candidates)
        return (
            self._finalize_values(name, distinct, times, "times")
            if distinct.has_few_failures(times)
            else None
        )

    def _parse_dates(self, name: str, distinct: DistinctStrings) -> dates.ParsedDates:
        default_order = self._orders_by_column.get(name, self.date_order)
        return dates.parse_dates(distinct.candidates, self.options.date_order, default_order)

    def _finalize_dates(self, name: str, distinct: DistinctStrings, parsed: dates.ParsedDates) -> pa.Array:
        example = parsed.ambiguous_value
        if parsed.order is not None and self._orders_by_column.setdefault(name, parsed.order) != parsed.order:
            example = distinct.candidates.drop_null()[0].as_py()
        if example is not None:
            raise self.create_error(
                name,
                f"has an ambiguous date order, as in {quote_value(example)}. "
                "Add --date-order dmy (day first), mdy (month first) or ymd (year first).",
            )
        self.date_order = parsed.order or self.date_order
        return self._finalize_values(name, distinct, parsed.values, "dates")

    def _finalize_numbers(
        self, name: str, distinct: DistinctStrings, parsed: numbers.ParsedNumbers
    ) -> pa.Array:
        if parsed.ambiguous_value is not None:
            raise self.create_error(
                name,
                f"has ambiguous numbers such as {quote_value(parsed.ambiguous_value)}. Add --decimal ',' if "
                "the comma is the decimal mark, or --decimal '.' if it is a thousands separator.",
            )
        self._marks_by_column[name] = parsed.decimal_mark
        if parsed.decimal_mark == "," and has_match(distinct.candidates, r"^\d+\.\d{3}$"):
            self._report_column("Parsed 1.234 as 1234: the decimal mark is ',' (--decimal overrides)", name)
        if parsed.unit == "%":
            self._report_column("Converted percentages to fractions (45% to 0.45)", name)
        elif parsed.unit:
            self._report_column(f"Removed the unit {quote_value(parsed.unit)} from numbers", name)
        return self._normalize_column(self._finalize_values(name, distinct, parsed.values, "numbers"))

    def _finalize_values(
        self, name: str, distinct: DistinctStrings, parsed: pa.Array, type_name: str
    ) -> pa.Array:
        invalid = pc.if_else(parsed.is_null(), distinct.values, None)
        self._report_invalid(name, type_name, distinct.count_rows(invalid), invalid)
        return distinct.expand_to_rows(parsed)


def _has_compact_dates(name: str, column: pa.Array) -> bool:
    if not _DATE_COLUMN_NAME.search(name) or not (
        is_string_type(column.type) or pa.types.is_integer(column.type)
    ):
        return False
    return bool(pc.all(pc.match_substring_regex(column.cast(pa.string()), COMPACT_DATE)).as_py())


def _has_long_durations(strings: pa.Array) -> bool:
    # Beside 1:02:10, the value 59:30 may be minutes and seconds.
    return has_match(strings, _LONG_DURATION) and not (
        has_match(strings, r"^\d+:\d\d$") and has_match(strings, r"^\d+:\d\d:")
    )


def _parse_booleans(strings: pa.Array) -> pa.Array:
    return pc.index_in(pc.utf8_lower(strings), pa.array(["false", "true"])).cast(pa.bool_())


def _has_digit_codes(strings: pa.Array, parsed: pa.Array) -> bool:
    return numbers.is_integer_valued(parsed) and has_match(strings, _DIGIT_CODE)
