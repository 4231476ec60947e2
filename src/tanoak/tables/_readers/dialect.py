"""Detect the delimiter and the quote character of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tanoak.tables._diagnostics import quote_value
from tanoak.tables._parsing.patterns import classify_value
from tanoak.tables.options import TableError

#: A field of space-aligned text: a token; a token or a date with its time; tokens joined by single spaces.
_TOKEN, _TOKEN_OR_TIMESTAMP, _PHRASE = r"\S+", r"\d+[-/.]\w+[-/.]\d+ \d+:\S+|\S+", r"\S+(?: \S+)*"
#: Two numbers within one field, other than the digit groups of 1 234.
_ADJACENT_NUMBERS = re.compile(r"\d\.? {2,}[-+.]?\d|\d\.\d+ [-+.]?\d")


@dataclass(frozen=True)
class Dialect:
    """How lines are split into fields."""

    delimiter: str
    #: Whether there is a space between a delimiter and an opening quote.
    skip_initial_space: bool = False
    quote: str = '"'
    #: The character that escapes a quote, if the quote is not doubled.
    escape: str | None = None
    #: The pattern of one unquoted field, if the delimiter is a space.
    field_pattern: str = _TOKEN

    @property
    def is_aligned(self) -> bool:
        return self.delimiter == " "

    @property
    def normalized_delimiter(self) -> str:
        """The delimiter in the output of `normalize_line`."""
        return "\t" if self.is_aligned else self.delimiter

    def normalize_line(self, line: str) -> str:
        """Convert a space-aligned line to a tab-delimited one. In other dialects return `line`."""
        if not self.is_aligned:
            return line
        if self.field_pattern == _TOKEN and self.quote not in line:
            return "\t".join(line.split()) + "\n"
        quoted = f"{self.quote}(?:[^{self.quote}]|{2 * self.quote})*{self.quote}(?!\\S)"
        pattern = _PHRASE if self.field_pattern == _PHRASE else f"{quoted}|{self.field_pattern}"
        return "\t".join(re.findall(pattern, line)) + "\n"

    def iterate_records(self, lines: Iterable[str], strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield the 0-based index of each record's first line, and the record's fields."""
        reader = csv.reader(
            map(self.normalize_line, lines),
            delimiter=self.normalized_delimiter,
            skipinitialspace=self.skip_initial_space,
            quotechar=self.quote,
            escapechar=self.escape,
            strict=strict,
        )
        line_index = 0
        for fields in reader:
            yield line_index, fields
            line_index = reader.line_num


def detect_dialect(lines: Sequence[str], delimiter: str | None, allow_apostrophes: bool) -> Dialect:
    """Return the dialect that splits most `lines` into equally many fields. `delimiter` restricts it."""
    lines = [line for line in lines if line.strip()]
    text = "".join(lines)

    def create_dialect(character: str, field_pattern: str = _TOKEN) -> Dialect:
        quote = "'" if allow_apostrophes and _has_apostrophe_quotes(text, character) else '"'
        escape = "\\" if quote == "'" and "\\'" in text else None
        has_initial_space = character != " " and f"{character} {quote}" in text
        return Dialect(character, has_initial_space, quote, escape, field_pattern)

    aligned_dialects = (create_dialect(" ", pattern) for pattern in (_TOKEN, _TOKEN_OR_TIMESTAMP, _PHRASE))
    if delimiter is not None:
        character = {"tab": "\t", "\\t": "\t", "space": " "}.get(delimiter, delimiter)
        if len(character) != 1 or not character.isascii() or character in '"\r\n':
            raise TableError(
                f"--delimiter {quote_value(delimiter)} is invalid. Use 'tab', 'space' or one ASCII character "
                "other than a double quote or a line break."
            )
        return _select_dialect(aligned_dialects, lines)[0] if character == " " else create_dialect(character)
    # The comma loses ties, because it also occurs in the numbers of files with other delimiters.
    best, (consistency, value_fraction) = _select_dialect(map(create_dialect, "\t;|,"), lines)
    has_mixed_delimiters = best.delimiter == "\t" and 2 * sum(
        bool(_ADJACENT_NUMBERS.search(line)) for line in lines
    ) > len(lines)
    if consistency == 1 and not has_mixed_delimiters:
        return best
    aligned, (aligned_consistency, aligned_fraction) = _select_dialect(aligned_dialects, lines)
    if not consistency:
        # One column may have spaces too: in timestamps, or in values such as "Unit 1" below a single name.
        has_dates = 2 * sum(classify_value(line) == "date" for line in lines) >= len(lines)
        has_one_name = len(lines[0].split()) == 1 and aligned_fraction <= 0.5 and '"' not in text
        if has_dates or (has_one_name and "  " not in text):
            return best
    # Free text also has spaces, so splitting on them must yield more numbers or dates.
    is_plausible = aligned_fraction > value_fraction or (not consistency and aligned_consistency == 1)
    is_consistent = aligned_consistency > max(consistency, 0.5)
    if has_mixed_delimiters and aligned_consistency >= consistency:
        return aligned
    return aligned if is_plausible and is_consistent else best


def _has_apostrophe_quotes(text: str, delimiter: str) -> bool:
    """Return whether fields start with apostrophes, all of which are closed, and none with a double quote."""
    if "'" not in text:
        return False
    start, end = (pattern.format(re.escape(delimiter)) for pattern in ("(?m)(?:^|{}) ?", " ?(?:{}|$)"))
    unquoted, count = re.subn(rf"{start}'(?:[^'\\\n]|\\.|'')*'(?={end})", "", text)
    return count > 0 and not re.search(f"{start}['\"]", unquoted)


def _select_dialect(dialects: Iterable[Dialect], lines: Sequence[str]) -> tuple[Dialect, tuple[float, float]]:
    return max(((dialect, _score_dialect(dialect, lines)) for dialect in dialects), key=lambda pair: pair[1])


def _score_dialect(dialect: Dialect, lines: Sequence[str]) -> tuple[float, float]:
    """Return the fraction of records with the modal width, and of fields that are numbers or dates."""
    records = [fields for _, fields in dialect.iterate_records(lines)]
    width = Counter(map(len, records[len(records) // 2 :])).most_common(1)[0][0]
    if width < 2:
        return 0, 0
    kinds = [classify_value(field) for record in records[-20:] for field in record[:20]]
    consistency = sum(len(record) == width for record in records) / len(records)
    return consistency, (kinds.count("number") + kinds.count("date")) / len(kinds)
