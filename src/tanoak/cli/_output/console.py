"""Print results to stdout as text or JSON, and messages and progress to stderr."""

import json
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

_CONTROL_CHARACTERS = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def print_message(message: str) -> None:
    """Print a line to stderr."""
    print(_escape_control_characters(message), file=sys.stderr)


def print_result(
    data: Mapping[str, object], lines: Iterable[str], as_json: bool, notes: Iterable[str] = ()
) -> None:
    """Print `data` as one JSON object, or else `lines`. Both forms include `notes`."""
    notes = list(notes)
    if as_json:
        print(json.dumps(_to_json_value({**data, "notes": notes}), indent=2))
        return
    lines = [*lines, *(["", "Notes", *(f"  {note}" for note in notes)] if notes else [])]
    print(_escape_control_characters("\n".join(lines)))


def format_table(rows: Iterable[Sequence[object]], header: Sequence[object] = ()) -> list[str]:
    """Format rows as indented lines, with text aligned left and numbers aligned right."""
    rows = list(rows)
    fields = [list(map(format_field, row)) for row in ([header] if header else []) + rows]
    widths = [max(map(_get_display_width, column)) for column in zip(*fields, strict=True)]
    is_text = [any(isinstance(row[index], str) for row in rows) for index in range(len(widths))]

    def pad_field(text: str, width: int, align_left: bool) -> str:
        padding = " " * (width - _get_display_width(text))
        return text + padding if align_left else padding + text

    return [("  " + "  ".join(map(pad_field, row, widths, is_text))).rstrip() for row in fields]


def format_field(value: object) -> str:
    """Format an integer in full and a float to about four significant digits."""
    if value is None:
        return "-"
    if isinstance(value, float):
        magnitude = abs(value)
        if magnitude >= 1e12 or 0 < magnitude < 1e-3:
            return f"{value:.3e}"
        return f"{value:,.{4 if magnitude < 10 else 2 if magnitude < 1000 else 0}f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return _escape_control_characters(str(value)).replace("\n", " ")


def format_written_paths(*paths: object) -> list[str]:
    """Return a confirmation line for each path that is not None."""
    return [f"Wrote {path}." for path in paths if path]


@contextmanager
def show_progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if stderr is a terminal, and yield the callback that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f}" + (f"/{total:,}" if total else "")),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(_escape_control_characters(label), total=total)
        yield lambda increment: bar.advance(task, increment)


def _escape_control_characters(text: str) -> str:
    """Prevent values and column names in a file from injecting terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _get_display_width(text: str) -> int:
    return len(text) + (0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text))


def _to_json_value(value: object) -> object:
    """Convert to strict JSON: non-finite floats become null, and paths and dates become strings."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
