"""Read delimited or space-aligned text in blocks.

Arrow parses a block in which every line is one complete row. Other blocks fall back to the `csv` module,
which is slower but identifies the line that is short, long or misquoted.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

import pyarrow as pa
import pyarrow.csv

from tanoak.tables._diagnostics import TableDiagnostics, quote_value
from tanoak.tables._limits import MAX_LINE_CHARACTERS, check_column_count
from tanoak.tables._parsing.patterns import classify_value
from tanoak.tables._readers import layout
from tanoak.tables._readers.dialect import Dialect, detect_dialect
from tanoak.tables._readers.layout import RawRow
from tanoak.tables._readers.table_file import TableFile
from tanoak.tables._readers.text_file import TextFile
from tanoak.tables.options import ReadOptions, TableError

BLOCK_CHARACTERS = 8 << 20
_SAMPLE_CHARACTERS = 1 << 20
_COMMENT_PREFIX = re.compile(r"#+(\s|$|\S+\s)|```")
_EXCEL_SEP_DIRECTIVE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def open_delimited(
    text: TextFile, options: ReadOptions, expected_names: Collection[str], is_legacy: bool
) -> TableFile:
    """Open delimited text. `expected_names` guide header detection."""
    path, diagnostics = text.path, text.diagnostics
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines = _read_sample_lines(text, layout.SAMPLE_ROWS + (options.header or 0))
    if directive := _EXCEL_SEP_DIRECTIVE.fullmatch(lines[0]):
        lines[0] = "\n"
    if not "".join(lines).strip(' \t\n,;|"'):
        raise TableError(f"{path.name} is empty.")
    # The categories of a legacy model include their apostrophes.
    dialect = detect_dialect(lines, options.delimiter or (directive[1] if directive else None), not is_legacy)
    rows = [
        row for i, fields in dialect.iterate_records(lines) if (row := RawRow(i + 1, fields)).nonblank_fields
    ]
    if not rows:
        raise TableError(f"{path.name} is empty.")
    header, data_start = layout.detect_layout(rows, options.header, expected_names, diagnostics)
    data = [row for row in rows if row.number >= data_start]
    width = Counter(len(row.fields) for row in data or rows).most_common(1)[0][0]
    if header is not None:
        header = _align_header(header, data, width, dialect, diagnostics)
        width = max(len(header.fields), 0 if any(row.get_field(width - 1) for row in data) else width)
    check_column_count(path.name, width)
    names = layout.build_column_names(header, width, diagnostics)
    reader = _BlockReader(text, dialect, data_start, names)
    return TableFile(
        name=path.name,
        columns=names,
        iterate_batches=lambda: layout.filter_data_rows(
            reader.iterate_batches(), header, diagnostics, options.keep_totals
        ),
        diagnostics=diagnostics,
        has_header=header is not None,
        decimal_mark="." if dialect.delimiter == "," else None,
        delimiter=dialect.normalized_delimiter,
        estimated_bytes=path.stat().st_size,
        metadata=layout.read_subheaders(rows, header, data_start, names),
        encoding_hint=text.encoding_hint,
    )


def _align_header(
    header: RawRow, data: Sequence[RawRow], width: int, dialect: Dialect, diagnostics: TableDiagnostics
) -> RawRow:
    """Remove a leading "#" field from `header`, or add an unnamed field for row names."""
    fields = list(header.fields)
    if dialect.is_aligned and fields[0] == "#" and len(fields) == width + 1:
        fields.pop(0)
    is_short = len(fields) == width - 1 and any(row.get_field(width - 1) for row in data)
    if is_short and _has_row_names(data, dialect):
        diagnostics.add_message("The header is one name short, so the first column is taken to be unnamed")
        fields.insert(0, "")
    return RawRow(header.number, fields)


def _has_row_names(data: Sequence[RawRow], dialect: Dialect) -> bool:
    """Return whether the first field of `data` is a row name or a class label."""
    labels = [row.get_field(0) for row in data]
    is_text = all(classify_value(label) == "text" for label in labels)
    if dialect.delimiter == ",":
        # Otherwise the extra field may come from an unquoted comma in a number.
        has_decimal_point = any(re.fullmatch(r"-?\d*\.\d+", field) for row in data for field in row.fields)
        return has_decimal_point and (is_text or labels == [str(i + 1) for i in range(len(labels))])
    is_unique = len(set(labels)) == len(labels)
    return is_text or (is_unique and not any(re.search(r"[-/:.]\d", label) for label in labels))


def _read_sample_lines(text: TextFile, max_lines: int) -> list[str]:
    lines, character_count = [], 0
    for line in itertools.islice(text.iterate_lines(), max_lines):
        lines.append(line)
        character_count += len(line)
        if character_count >= _SAMPLE_CHARACTERS and len(lines) >= 8:
            break
    return lines or [""]


@dataclass(frozen=True)
class _BlockReader:
    text: TextFile
    dialect: Dialect
    data_start: int
    names: list[str]

    def iterate_batches(self) -> Iterator[pa.Table]:
        with self.text.open_stream() as stream:
            for _ in range(self.data_start - 1):
                stream.readline()
            line_number = self.data_start
            # Each column of each batch has a fixed cost, so a wide table needs larger blocks.
            block_size = BLOCK_CHARACTERS * min(32, 1 + len(self.names) // 2000)
            while block := stream.read(block_size) + self.text.read_line(stream):
                # Legacy Windows programs terminate a file with Ctrl-Z.
                block = block.lstrip("\ufeff").removesuffix("\x1a")
                line_count = block.count("\n") + (not block.endswith("\n"))
                batch = self._parse_with_arrow(block, line_count)
                if batch is None:
                    batch, line_count = self._parse_with_csv(block, line_count, stream, line_number)
                line_number += line_count
                yield batch

    def _parse_with_arrow(self, block: str, line_count: int) -> pa.Table | None:
        """Parse a block with one complete row per line. Return None for any other block."""
        if (
            self.dialect.skip_initial_space
            or block[block.rfind("\n", 0, -1) + 1 :].count(self.dialect.quote) % 2
        ):
            return None
        if self.dialect.is_aligned:
            block = "".join(map(self.dialect.normalize_line, block.removesuffix("\n").split("\n")))
        data = block.encode()
        try:
            batch = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=self.names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.dialect.normalized_delimiter,
                    quote_char=self.dialect.quote,
                    escape_char=self.dialect.escape or False,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return batch if batch.num_rows == line_count else None

    def _parse_with_csv(
        self, block: str, line_count: int, stream: TextIO, start: int
    ) -> tuple[pa.Table, int]:
        """Parse a block, completing its last quoted field from `stream`. Also return the lines consumed."""
        consumed_count = 0

        def iterate_lines() -> Iterator[str]:
            nonlocal consumed_count
            for line in itertools.chain(io.StringIO(block), stream):
                consumed_count += 1
                yield line

        rows, parsed_count = [], 0
        try:
            for _, fields in self.dialect.iterate_records(iterate_lines(), strict=True):
                if (row := self._resize_row(fields, start + parsed_count)) is not None:
                    rows.append(row)
                if (parsed_count := consumed_count) >= line_count:
                    break
        except csv.Error:
            raise TableError(
                f"{self.text.description}, line {start + parsed_count}: a quoted field is not closed. "
                f"Add the closing quote, and write a quote inside a quoted field as {2 * self.dialect.quote}."
            ) from None
        columns = zip(*rows, strict=True) if rows else [() for _ in self.names]
        arrays = [pa.array([field or None for field in column], pa.string()) for column in columns]
        return pa.table(arrays, names=self.names), consumed_count

    def _resize_row(self, fields: list[str], line_number: int) -> list[str] | None:
        """Return `fields` padded or trimmed to the table's width, or None for a comment line."""
        width = len(self.names)
        if len(fields) == width:
            return fields
        if not "".join(fields).strip():
            return [""] * width
        location, delimiter = f"line {line_number}", self.dialect.delimiter
        if _COMMENT_PREFIX.match(fields[0]) or (len(fields) == 1 and width > 2 and layout.is_comment(fields)):
            self.text.diagnostics.add_count(
                "Skipped comment lines", 1, f"{location}, {quote_value(fields[0])}"
            )
            return None
        # A short line of aligned text does not show which field is missing.
        if "".join(fields[width:]).strip() or self.dialect.is_aligned:
            remedy = (
                f"Quote fields that contain {delimiter!r}" if fields[width:] else "Write NA in empty fields"
            )
            raise TableError(
                f"{self.text.description}, {location} has {len(fields)} fields, but the table has {width} "
                f"columns: {quote_value(delimiter.join(fields))}. {remedy}, or specify --delimiter or "
                "--header."
            )
        if len(fields) < width:
            self.text.diagnostics.add_count("Padded short lines with missing values", 1, location)
        return (fields + [""] * width)[:width]
