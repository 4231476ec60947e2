"""Read what calamine does not report about an xlsx sheet. openpyxl is slow, so it is used on demand."""

import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tanoak.tables._readers.layout import SAMPLE_ROWS
from tanoak.tables.options import NumberFormat

#: What openpyxl raises for other workbook formats, and for styles that violate the specification.
_OPENPYXL_ERRORS = (zipfile.BadZipFile, OSError, LookupError, TypeError, ValueError, SyntaxError)


def read_number_formats(
    path: Path, sheet_name: str, data_start: int, column_indices: Mapping[str, int]
) -> dict[str, NumberFormat]:
    """Return the most frequent format of each column's first numbers and dates, unless it is General."""
    from openpyxl.styles.numbers import builtin_format_id

    counts: dict[str, Counter[str]] = {name: Counter() for name in column_indices}
    with suppress(*_OPENPYXL_ERRORS), _open_worksheet(path, sheet_name) as sheet:
        width = max(column_indices.values()) + 1
        for row in sheet.iter_rows(data_start, data_start + SAMPLE_ROWS, 1, width):
            for name, index in column_indices.items():
                if row[index].value is not None and row[index].data_type in "nd":
                    counts[name][row[index].number_format] += 1
    patterns = {name: count.most_common(1)[0][0] for name, count in counts.items() if count}
    # Excel displays a built-in format, which is stored as an index, in the user's locale.
    return {
        name: builtin_format_id(pattern) or pattern
        for name, pattern in patterns.items()
        if pattern != "General"
    }


def read_last_cell(path: Path, sheet_name: str) -> str:
    """Return the address of the bottom right corner of a sheet, for an error message."""
    with suppress(*_OPENPYXL_ERRORS), _open_worksheet(path, sheet_name) as sheet:
        # The declared dimension may be wrong.
        sheet.reset_dimensions()
        return f"cell {sheet.calculate_dimension(force=True).rpartition(':')[2]}"
    return "a distant cell"


@contextmanager
def _open_worksheet(path: Path, sheet_name: str) -> Iterator[Any]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)[sheet_name]
