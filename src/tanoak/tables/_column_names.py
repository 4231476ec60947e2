"""Normalise, generate and resolve column names."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tanoak.tables._diagnostics import format_list, quote_value
from tanoak.tables.options import TableError

_INVISIBLE_CHARACTER = re.compile("[\0\u200b\ufeff]")
_DEFAULT_NAME = re.compile(r"column_\d+")
_PANDAS_DEFAULT_NAME = re.compile(r"Unnamed: (\d+)")


def normalize_name(name: str) -> str:
    """Remove padding and invisible characters from `name`, and collapse its whitespace."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE_CHARACTER.sub("", name)).split())


def get_name_key(name: str) -> str:
    """Return a lookup key for `name` that ignores case, whitespace, underscores and inner hyphens."""
    if match := _PANDAS_DEFAULT_NAME.fullmatch(name):
        name = get_default_name(int(match[1]))
    name = unicodedata.normalize("NFKC", _INVISIBLE_CHARACTER.sub("", name))
    return re.sub(r"[\s_]+|\b-\b", "", name).casefold()


def get_default_name(index: int) -> str:
    """Return the name for an unnamed column at the 0-based `index`."""
    return f"column_{index + 1}"


def is_default_name(name: str) -> bool:
    """Return whether `name` has the form of `get_default_name`."""
    return bool(_DEFAULT_NAME.fullmatch(name))


def deduplicate_names(names: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """Append _2, _3, ... to each name that repeats an earlier one or is in `reserved`."""
    used_names, original_names = set(reserved), set(names)
    last_suffix: dict[str, int] = {}
    unique_names = []
    for name in names:
        candidate = name
        while candidate in used_names or (candidate != name and candidate in original_names):
            last_suffix[name] = last_suffix.get(name, 1) + 1
            candidate = f"{name}_{last_suffix[name]}"
        used_names.add(candidate)
        unique_names.append(candidate)
    return unique_names


def resolve_sheet(file_name: str, sheets: Sequence[str], specifier: str) -> int:
    """Return the index of a sheet name or of a position from 1. An exact match takes precedence."""
    for sheet in sorted(sheets, key=specifier.__ne__):
        if get_name_key(sheet) == get_name_key(specifier):
            return sheets.index(sheet)
    if specifier.isdecimal() and 1 <= int(specifier) <= len(sheets):
        return int(specifier) - 1
    choices = format_list(map(quote_value, sheets))
    raise TableError(f"--sheet {quote_value(specifier)} is not a sheet of {file_name}. Use one of {choices}.")


class ColumnResolver:
    """Look up columns by exact name, then by `get_name_key`. `table_name` is used in error messages."""

    def __init__(self, names: Sequence[str], table_name: str) -> None:
        self._names, self._name_set, self._table_name = list(names), set(names), table_name
        self._names_by_key: dict[str, list[str]] = {}
        for name in names:
            self._names_by_key.setdefault(get_name_key(name), []).append(name)

    def find_column(self, name: str) -> str | None:
        """Return the column that matches `name`, or None."""
        if name in self._name_set:
            return name
        matches = self._names_by_key.get(get_name_key(name), [])
        if len(matches) > 1:
            raise TableError(
                f"The column name {quote_value(name)} is ambiguous in {self._table_name}: it matches "
                f"{format_list(map(quote_value, matches))}. Use the exact name."
            )
        return matches[0] if matches else None

    def resolve_column(self, specifier: str, option: str = "") -> str:
        """Resolve a name, a position from 1 (negative from the end) or 'last'. Errors name `option`."""
        if (name := self.find_column(specifier)) is not None:
            return name
        if specifier != "last" and not re.fullmatch(r"-?\d{1,9}", specifier):
            problem = str(self.create_missing_error([specifier]))
        elif 1 <= abs(position := -1 if specifier == "last" else int(specifier)) <= len(self._names):
            return self._names[position - 1 if position > 0 else position]
        else:
            problem = (
                f"{self._table_name} has no column {position}. Use a position from 1 to {len(self._names)}."
            )
        raise TableError(f"{option}: {problem}" if option else problem)

    def resolve_columns(self, specifiers: Iterable[str], option: str = "") -> list[str]:
        """Resolve several specifiers. One that is not a column name may be a comma-separated list."""
        names = []
        for specifier in specifiers:
            items = [specifier] if self.find_column(specifier) else re.split("[,，]", specifier)
            names += [self.resolve_column(item.strip(), option) for item in items if item.strip()]
        return list(dict.fromkeys(names))

    def create_missing_error(self, names: Sequence[str], reason: str = "") -> TableError:
        """Return the error for the absent columns `names`. Without a `reason`, suggest the closest name."""
        key = get_name_key(names[0])
        close_keys = [other for other in self._names_by_key if key and other.startswith(key)]
        close_keys = close_keys or difflib.get_close_matches(key, self._names_by_key, n=1, cutoff=0.75)
        if close_keys and not reason:
            hint = f"Did you mean {quote_value(self._names_by_key[close_keys[0]][0])}?"
        else:
            hint = f"Its columns are {format_list(map(quote_value, self._names))}."
        return TableError(
            f"{self._table_name} has no column {format_list(map(quote_value, names))}{reason}. {hint}"
        )
