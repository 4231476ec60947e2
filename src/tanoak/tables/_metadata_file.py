"""Read a metadata table, such as a tag list or a data dictionary."""

from collections.abc import Sequence

from tanoak._utils.typing import PathLike
from tanoak.tables._column_metadata import ColumnMetadata, infer_metadata
from tanoak.tables._column_names import get_name_key, normalize_name
from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.tables._readers.dispatch import open_table
from tanoak.tables.options import ReadOptions, TableError


def read_metadata_file(path: PathLike, names: Sequence[str]) -> ColumnMetadata:
    """Return the metadata of the columns `names`, from a table with one row or one column for each.

    A header is optional, because the content identifies the names, the descriptions and the units.
    """
    file = open_table(path, ReadOptions(header=0, keep_totals=True))
    table = file.read_all_rows()
    columns = [
        [
            normalize_name("" if value is None else str(value))
            for value in [name] * file.has_header + column.to_pylist()
        ]
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    names_by_text = {get_name_key(name): name for name in names} | {name: name for name in names}

    def match_names(texts: Sequence[str]) -> dict[int, str]:
        matches = (names_by_text.get(text) or names_by_text.get(get_name_key(text)) for text in texts)
        return {index: name for index, name in enumerate(matches) if name}

    rows = [list(row) for row in zip(*columns, strict=True)]
    lines, key_line = max(
        ((lines, line) for lines in (columns, rows) for line in lines[:20]),
        key=lambda candidate: len(set(match_names(candidate[1]).values())),
    )
    if not (matches := match_names(key_line)):
        raise TableError(
            f"The metadata table {file.name} names none of the columns "
            f"{format_list(map(quote_value, names))}. "
            "Give it one row per column, with the name, a description and a unit."
        )
    # A title may precede the header, and rows for other columns may follow it.
    header_index = next((index for index in range(min(matches)) if all(line[index] for line in lines)), 0)
    attributes = [
        (line[header_index] if min(matches) else "", [line[index] for index in matches])
        for line in lines
        if line is not key_line
    ]
    if not (metadata := infer_metadata(list(matches.values()), attributes)):
        raise TableError(
            f"The metadata table {file.name} has no recognizable descriptions or units. "
            "Add the header name,description,unit."
        )
    return metadata
