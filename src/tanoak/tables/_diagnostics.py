"""Collect the diagnostics of one file, deduplicated across batches, and format values for messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

_MAX_LISTED_ITEMS = 8
_MAX_QUOTED_CHARACTERS = 60


def quote_value(value: object) -> str:
    """Quote `value` for a message, truncated and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= _MAX_QUOTED_CHARACTERS else text[:_MAX_QUOTED_CHARACTERS] + "...")


def format_list(items: Iterable[str]) -> str:
    """Join the first `_MAX_LISTED_ITEMS` items, followed by the count of the others."""
    items = list(items)
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return ", ".join(items[:_MAX_LISTED_ITEMS]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )


@dataclass(frozen=True)
class Finding:
    """One problem that the data check found.

    Attributes
    ----------
    kind : {"leakage", "repeated_rows", "identifier", "sentinel", "spelling", "rare_class"}
        The kind of problem.
    column : str or None
        The feature or the target; None for repeated rows.
    count : int
        The number of affected rows.
    message : str
        A description for the user, in full sentences.
    values : tuple
        The sentinel codes, the less frequent spellings or the rare labels.
    score_without : float or None
        For leakage, the held-out accuracy or R2 of a small forest without the leaking columns.
    is_resolved : bool
        Whether the problem was corrected when the file was loaded.
    """

    kind: Literal["leakage", "repeated_rows", "identifier", "sentinel", "spelling", "rare_class"]
    column: str | None
    count: int
    message: str
    values: tuple[Any, ...] = ()
    score_without: float | None = None
    is_resolved: bool = False


class TableDiagnostics:
    """Messages about one file. Iteration yields them formatted, in order of first occurrence."""

    def __init__(self) -> None:
        #: message -> column name -> (count, first example)
        self._entries: dict[str, dict[str | None, tuple[int, str]]] = {}
        #: The problems that loading corrected. Each also has a message.
        self.findings: list[Finding] = []

    def add_message(self, message: str, column: str | None = None) -> None:
        """Record `message`. The columns that share a message are listed after it."""
        by_column = self._entries.setdefault(message, {})
        if column is not None:
            by_column[column] = (0, "")

    def add_count(self, message: str, count: int, example: str = "", column: str | None = None) -> None:
        """Add `count` to the number of rows or values that `message` applies to. Keep the first example."""
        if count:
            by_column = self._entries.setdefault(message, {})
            previous_count, example = by_column.get(column, (0, example))
            by_column[column] = (previous_count + count, example)

    def merge_messages(self, other: "TableDiagnostics") -> None:
        """Record the messages of `other`, and add up the counts."""
        for message, by_column in other._entries.items():
            entries = self._entries.setdefault(message, {})
            for column, (count, example) in by_column.items():
                previous_count, example = entries.get(column, (0, example))
                entries[column] = (previous_count + count, example)

    @contextmanager
    def suppress_messages(self) -> Iterator[None]:
        """Discard the messages recorded in the block, so that a second read does not double the counts."""
        saved_entries, self._entries = self._entries, {}
        try:
            yield
        finally:
            self._entries = saved_entries

    def __iter__(self) -> Iterator[str]:
        for message, by_column in self._entries.items():
            details = format_list(_format_entry(column, *entry) for column, entry in by_column.items())
            yield f"{message}: {details}." if details else f"{message}."


def _format_entry(column: str | None, count: int, example: str) -> str:
    parts = [f"{count:,}"] if count else []
    if column is not None:
        parts.append(f"in {quote_value(column)}" if count else quote_value(column))
    return " ".join([*parts, f"(such as {example})"] if example else parts)
