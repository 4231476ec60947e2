"""Locate the header and the data rows in a text file or a sheet.

Rows above the data may be a title, export metadata, group names, the header and units. The data may
contain blank rows and repeated headers, and may be followed by totals and comments.
"""

import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import filterfalse, pairwise
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tanoak.tables._column_metadata import ColumnMetadata, infer_subheader_metadata
from tanoak.tables._column_names import deduplicate_names, get_default_name, get_name_key, normalize_name
from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables._parsing.patterns import PADDING, PLAIN_NUMBER, ValueKind, classify_value
from tanoak.tables._readers.summary_rows import drop_summary_rows
from tanoak.tables._readers.summary_search import MAX_FOOTER_ROWS
from tanoak.tables.options import TableError

SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 40
_MAX_HEADER_ROWS = 8
_NONMISSING_KINDS: tuple[ValueKind, ...] = ("number", "date", "text")


class RawRow(NamedTuple):
    """The unparsed fields of one row, and its line or row number from 1."""

    number: int
    fields: Sequence[str]

    @property
    def nonblank_fields(self) -> list[str]:
        return list(filter(None, map(str.strip, self.fields)))

    def get_field(self, index: int) -> str:
        """Return the trimmed field at `index`, or "" beyond the end of the row."""
        return self.fields[index].strip() if index < len(self.fields) else ""


class _DataProfile:
    """The width and the column kinds of the data, estimated from the second half of the sampled rows."""

    def __init__(self, rows: Sequence[RawRow]) -> None:
        self._all_rows, self._data_rows = rows, rows[len(rows) // 2 :]
        self.nonblank_count = statistics.median_high(len(row.nonblank_fields) for row in self._data_rows)
        self.width = max(len(row.fields) for row in self._data_rows)
        self.kinds: dict[int, ValueKind] = {}
        # Identifiers and labels are in the first and last columns of a wide table.
        for index in (i for i in range(self.width) if min(i, self.width - 1 - i) < _SAMPLE_COLUMNS // 2):
            counts = Counter(classify_value(row.get_field(index)) for row in self._data_rows)
            kind = max(_NONMISSING_KINDS, key=counts.__getitem__)
            self.kinds[index] = kind if counts[kind] else "missing"
        self.non_text_columns = [index for index, kind in self.kinds.items() if kind in ("number", "date")]

    def is_dense(self, row: RawRow) -> bool:
        return 2 * len(row.nonblank_fields) > self.nonblank_count

    def count_votes(self, row: RawRow) -> tuple[int, int]:
        """Count the fields of `row` that resemble their column's data, and those that resemble a name."""
        if self.non_text_columns:
            # A copy of the row, or a row near the top, may be part of the header.
            start = min(len(self._all_rows) // 2, _MAX_HEADER_ROWS)
            other_rows = [other for other in self._all_rows[start:] if other.fields != row.fields]
        else:
            other_rows = [other for other in self._all_rows if other is not row]
        data_votes = header_votes = 0
        for index, column_kind in self.kinds.items():
            kind = classify_value(row.get_field(index))
            if "missing" in (kind, column_kind):
                continue
            column_values = {other.get_field(index) for other in other_rows}
            if row.get_field(index) in column_values or kind == column_kind != "text":
                data_votes += 1
            elif column_kind != "text" or 2 * len(column_values) <= len(other_rows):
                header_votes += 1
        return data_votes, header_votes

    def is_data(self, row: RawRow) -> bool:
        data_votes, header_votes = self.count_votes(row)
        return self.is_dense(row) and data_votes > header_votes

    def is_numeric_header(self, row: RawRow) -> bool:
        """Return whether `row` names the columns with numbers: wavelengths, years or 0, 1, 2."""
        numbers = self._extract_numbers(row)
        if not _is_monotonic(numbers):
            return False
        monotonic_count = sum(_is_monotonic(self._extract_numbers(other)) for other in self._data_rows)
        if 4 * monotonic_count > 3 * len(self._data_rows):
            return False
        is_consecutive = all(after - before == 1 for before, after in pairwise(numbers))
        has_years = is_consecutive and 1900 <= numbers[0] <= 2100
        has_names = len(numbers) >= 3 and self.count_votes(row)[1] > 0
        return has_years or has_names or len(numbers) >= (4 if is_consecutive and numbers[0] == 0 else 10)

    def is_title(self, row: RawRow) -> bool:
        return is_comment(row.fields) or (
            len(row.nonblank_fields) == 1 and classify_value(row.get_field(0)) == "text" != self.kinds[0]
        )

    def is_subheader(self, row: RawRow) -> bool:
        """Return whether `row` is a separator line, or has text in the numeric and date columns."""
        if all(re.fullmatch(r"[-=:+ ]+", field) for field in row.nonblank_fields):
            return True
        label = row.get_field(0)
        if self.kinds[0] == "date" and label.rstrip(":.").isalpha() and classify_value(label) == "text":
            return True
        has_text = any(classify_value(row.get_field(index)) == "text" for index in self.non_text_columns)
        return has_text and not self.count_votes(row)[0]

    def _extract_numbers(self, row: RawRow) -> list[float]:
        return [float(field) for field in map(row.get_field, self.kinds) if re.match(PLAIN_NUMBER, field)]


def _is_monotonic(numbers: Sequence[float]) -> bool:
    steps = [after - before for before, after in pairwise(numbers)]
    return bool(steps) and (min(steps) > 0 or max(steps) < 0)


def detect_layout(
    rows: Sequence[RawRow],
    header_number: int | None,
    expected_names: Collection[str],
    diagnostics: TableDiagnostics,
) -> tuple[RawRow | None, int]:
    """Return the header, if any, and the number of the first data row, given the first non-blank `rows`.

    `header_number` is `ReadOptions.header`. A row that contains `expected_names` is preferred as the header.
    """
    profile = _DataProfile(rows)
    if header_number is None:
        header = _detect_header(rows, profile, set(map(get_name_key, expected_names)))
    else:
        header = next((row for row in rows if row.number == header_number), None)
        if header_number and header is None:
            raise TableError(
                f"--header {header_number} refers to a row that is blank or out of range. "
                "Give the number of the row with the column names, or 0 if there is no header."
            )
    data = [row for row in rows if header is None or row.number > header.number]
    if header is None:
        diagnostics.add_message("There is no header, so columns are named by position (--header overrides)")
        while len(data) > 1 and profile.nonblank_count > 1 and profile.is_title(data[0]):
            data.pop(0)
    else:
        while (
            len(data) > 2
            and data[0].number <= header.number + _MAX_HEADER_ROWS
            and profile.is_subheader(data[0])
        ):
            data.pop(0)
    data_start = data[0].number if data else rows[-1].number + 1
    if skipped := [row for row in rows if row.number < data_start and row is not header]:
        example = f"row {skipped[0].number}, {quote_value(' '.join(skipped[0].nonblank_fields))}"
        diagnostics.add_count("Skipped rows above the data that are not the header", len(skipped), example)
    return header, data_start


def _detect_header(rows: Sequence[RawRow], profile: _DataProfile, expected_keys: set[str]) -> RawRow | None:
    def count_expected(row: RawRow) -> int:
        # A numeric match is no evidence, since it may be a data value.
        names = filterfalse(re.compile(PLAIN_NUMBER).match, row.nonblank_fields)
        return len(expected_keys.intersection(map(get_name_key, names))) if expected_keys else 0

    data_indices = (i for i in range(len(rows)) if all(map(profile.is_data, rows[i : i + 2])))
    # An all-text table has no type contrast, so only its first dense row can be the header.
    start = next(data_indices, None) if profile.non_text_columns else None
    if start is None:
        start = next(i for i, row in enumerate(rows) if profile.is_dense(row)) + 1
    candidates = [
        row
        for row in rows[:start]
        if count_expected(row) or (profile.is_dense(row) and not profile.is_data(row))
    ]
    if not any(count_expected(row) and profile.is_dense(row) for row in candidates):
        candidates += [
            row for row in rows[start : start + 1] if count_expected(row) or profile.is_numeric_header(row)
        ]
    last_block_start = max((b.number for a, b in pairwise(candidates) if b.number > a.number + 1), default=0)

    def score_candidate(row: RawRow) -> tuple[int, ...]:
        # A title may have more fields than the table. Group names and units repeat or are blank.
        name_count = len(set(row.nonblank_fields) - {"#"})
        return count_expected(row), name_count <= profile.width, name_count, row.number >= last_block_start

    return max(candidates, key=score_candidate, default=None)


def is_comment(fields: Sequence[str]) -> bool:
    """Return whether a row is a single field of free text, such as a title or a footnote."""
    nonblank = RawRow(0, fields).nonblank_fields
    if len(nonblank) != 1 or classify_value(nonblank[0]) != "text":
        return False
    return len(fields) == 1 or bool(re.search(r"[:：#`]|\s\S+\s|[^\x00-\x7f]{8}", nonblank[0]))


def build_column_names(header: RawRow | None, width: int, diagnostics: TableDiagnostics) -> list[str]:
    """Return `width` unique names, with default names where `header` has none."""
    names = [
        (normalize_name(header.get_field(i)) if header else "") or get_default_name(i) for i in range(width)
    ]
    unique_names = deduplicate_names(names)
    for name, unique_name in zip(names, unique_names, strict=True):
        if unique_name != name:
            diagnostics.add_message("Renamed columns with duplicate names", unique_name)
    return unique_names


def read_subheaders(
    rows: Sequence[RawRow], header: RawRow | None, data_start: int, names: Sequence[str]
) -> ColumnMetadata:
    """Return the descriptions and the units in those of `rows` that are between `header` and the data."""
    subheaders = [row.fields for row in rows if header and header.number < row.number < data_start]
    return infer_subheader_metadata(names, subheaders) if subheaders else {}


def filter_data_rows(
    batches: Iterable[pa.Table], header: RawRow | None, diagnostics: TableDiagnostics, keep_totals: bool
) -> Iterator[pa.Table]:
    """Yield string batches without blank rows, repeated headers, footnotes and summary rows."""
    rows = _drop_layout_rows(batches, header, diagnostics)
    return rows if keep_totals else drop_summary_rows(rows, diagnostics)


def _drop_layout_rows(
    batches: Iterable[pa.Table], header: RawRow | None, diagnostics: TableDiagnostics
) -> Iterator[pa.Table]:
    pending = None
    for batch in batches:
        batch = _drop_equal_rows(batch, [""] * batch.num_columns, "Skipped blank rows", diagnostics)
        if header is not None and batch.num_columns > 1:
            names = [header.get_field(index) for index in range(batch.num_columns)]
            batch = _drop_equal_rows(batch, names, "Skipped rows that repeat the header", diagnostics)
        if pending is not None and batch.num_rows <= MAX_FOOTER_ROWS:
            batch = pa.concat_tables([pending, batch])
        elif pending is not None:
            yield pending
        pending = batch
    if pending is not None:
        yield _drop_footnotes(pending, diagnostics)


def _drop_equal_rows(
    batch: pa.Table, fields: list[str], message: str, diagnostics: TableDiagnostics
) -> pa.Table:
    """Drop the rows that equal `fields`. The loop nearly always exits at the first column."""
    row_mask = None
    for index, field in enumerate(fields):
        is_equal = pc.equal(pc.utf8_trim(pc.fill_null(batch.column(index), ""), PADDING), field)
        row_mask = is_equal if row_mask is None else pc.and_(row_mask, is_equal)
        if not pc.any(row_mask).as_py():
            return batch
    diagnostics.add_count(message, pc.sum(row_mask).as_py())
    return batch.filter(pc.invert(row_mask))


def _drop_footnotes(batch: pa.Table, diagnostics: TableDiagnostics) -> pa.Table:
    while batch.num_rows > 1 and batch.num_columns > 2:
        fields = [(column[-1].as_py() or "").strip() for column in batch.columns]
        label = max(fields)
        if not (is_comment(fields) or _is_lone_label(fields, batch.column(fields.index(label)))):
            break
        diagnostics.add_count("Skipped comments below the data", 1, quote_value(label))
        batch = batch.slice(0, batch.num_rows - 1)
    return batch


def _is_lone_label(fields: list[str], column: pa.ChunkedArray) -> bool:
    """Return whether the last row is one word that is foreign to `column`, as for formulas without values."""
    if sum(map(bool, fields)) > 1 or classify_value(max(fields)) != "text":
        return False
    above = column[:-1][-SAMPLE_ROWS:].drop_null().to_pylist()
    names = {value for value in above if classify_value(value) == "text"}
    return 2 * len(names) <= len(above) and pc.index(column, column[-1]).as_py() == len(column) - 1
